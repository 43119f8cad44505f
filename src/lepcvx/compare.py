"""An iterative answer, computed now or saved earlier, set beside the certified optimum."""

import importlib
import itertools
import math
from collections.abc import Iterator
from functools import partial
from os import PathLike
from time import perf_counter
from typing import TYPE_CHECKING, Literal

from lepcvx.api import build_options, pool, validate_evidence
from lepcvx.errors import InputError, LimitError, Source, describe_option, validate_type
from lepcvx.evidence import And, Evidence, Is, Not, Probability, Variable
from lepcvx.formats import format_expression
from lepcvx.formats.files import FilePath
from lepcvx.formats.text.saved_output import (
    PROBABILITY_ROUNDING,
    SavedOutput,
    iter_discrepancies,
    match_saved_variables,
    read_saved_output,
)
from lepcvx.report.messages import describe_certificate
from lepcvx.result import Result
from lepcvx.summary import Comparison, ProgressCallback, TieBreak

if TYPE_CHECKING:
    import numpy as np

MAX_OUTCOMES = 65_536
MAX_MISREADINGS = 50
# Fewer than `pool` allows: the comparison measures progress, and the method may never converge.
DEFAULT_MAX_ITERATIONS = 10_000
# Two certified answers differ in objective by less than this.
OBJECTIVE_TOLERANCE = 2e-9
# The objective is quadratic near the optimum, so that much excess still moves the fifth decimal.
PROBABILITY_TOLERANCE = 1e-4


def compare(
    evidence: Evidence,
    output: FilePath | None = None,
    *,
    bias: float | None = None,
    tie_break: TieBreak = "maxent",
    max_iterations: int | None = None,
    as_written: bool = False,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """How far the iterative method, or the output.txt at `output`, is from the optimum.

    evidence, bias, tie_break, as_written, progress: as for `pool`.
    max_iterations: where the iterative method gives up, if no output is given. The default is 10,000.

    A saved output is read as favourably as its seven decimals allow. With a bias, the excess is that of
    the biased objective, which is what both methods then minimise. meta-analysis infers no study design, so
    its output is compared with the optimum of the evidence as written, and a note says where that matters.
    """
    validate_type("output", output, str | PathLike | None, "a path")
    validate_evidence(evidence)
    saved = None if output is None else read_saved_output(output)
    inferred_studies = _describe_inferred_studies(evidence) if saved and not as_written else None
    notes = []
    if saved and inferred_studies and not saved.by_lepcvx:
        as_written = True
        notes.append(
            f"By default, lepcvx infers the design of {inferred_studies}, which meta-analysis cannot. "
            f"This comparison is therefore with the answer under {describe_option('as_written', True)}, "
            "and not with the default answer."
        )
    solve = partial(
        pool,
        evidence,
        bias=bias,
        tie_break=tie_break,
        intervals=False,
        as_written=as_written,
        progress=progress,
    )
    # One iteration validates the input. With the import, it excludes module loading from both timings.
    if solve(method="iterative", max_iterations=1).distribution is None:
        raise LimitError(
            f"compare needs the full distribution, which is limited to {MAX_OUTCOMES:,} outcomes."
        )
    saved_table = _align_distribution(saved, evidence) if saved else None
    importlib.import_module("cvxpy")
    start_time = perf_counter()
    result = solve()
    optimum = _get_table(result)
    seconds = perf_counter() - start_time

    misreadings = tuple[str, ...]()
    rival_seconds = None
    tolerance = OBJECTIVE_TOLERANCE
    if saved and saved_table is not None:
        rival, rounding_excess = _remove_rounding(saved_table, optimum)
        objective = result.objective_at(rival)
        tolerance = tolerance + rounding_excess
        if misreadings := _truncate_messages(iter_discrepancies(saved, evidence)):
            notes.append("More iterations would not mend a difference that comes from a misreading.")
    else:
        start_time = perf_counter()
        iteration_limit = DEFAULT_MAX_ITERATIONS if max_iterations is None else max_iterations
        iterated = solve(method="iterative", max_iterations=iteration_limit)
        rival = _get_table(iterated)
        objective = iterated.objective
        rival_seconds = perf_counter() - start_time
        ending = (
            "reached the certificate"
            if iterated.certified
            else "ran out of iterations (see --max-iterations)"
        )
        steps = iterated.trace[-1].iteration
        notes.append(f"The iterative method {ending} at step {steps:,}, with a gap of {iterated.gap:.1e}.")

    if not result.convex:
        notes.append(
            f"The conic method's answer is not proved to be the best. {describe_certificate(result.summary)}"
        )
    excess = objective - result.objective
    if weight := float(evidence.settings.bias if bias is None else bias):
        excess = (1 - weight) * excess + weight * _compute_bias_excess(rival, optimum)
        notes.append(f"The excess is that of the objective with its bias of {weight:g}.")
    differences = abs(rival - optimum).round(12)
    outcome = _build_conjunction(
        evidence.variables, next(zip(*(differences == differences.max()).nonzero(), strict=True))
    )
    max_difference, levels = _find_max_conjunction(rival - optimum)
    conjunction = _build_conjunction(evidence.variables, levels)
    verdict = _choose_verdict(excess <= tolerance, max_difference, result.unique)
    if OBJECTIVE_TOLERANCE < excess <= tolerance:
        notes.append(f"Saved to seven decimals, an optimum can show an excess of up to {tolerance:.0e}.")
    if max_difference > 1.01 * differences.max() + PROBABILITY_ROUNDING:
        notes.append(
            f"Over sums of outcomes, the largest difference is {max_difference:.2g}, "
            f"in {format_expression(conjunction)}."
        )
    if verdict != "same optimum" and inferred_studies and not as_written:
        notes.append(
            f"The design of {inferred_studies} was inferred. If the output was saved with "
            f"{describe_option('as_written', True)}, compare it with that option too."
        )
    if verdict != "same optimum" and not result.unique:
        notes += _describe_range(result, conjunction)
    return Comparison(
        rival=saved.name if saved else "iterative method",
        verdict=verdict,
        objective=result.objective,
        excess_objective=max(excess, 0.0),
        largest_difference=float(differences.max()),
        largest_difference_at=format_expression(outcome),
        unique=result.unique,
        seconds=seconds,
        rival_seconds=rival_seconds,
        misreadings=misreadings,
        notes=tuple(notes),
    )


def _describe_inferred_studies(evidence: Evidence) -> str | None:
    """Return the names of the studies whose design `pool` infers by default, or None if there are none."""
    from lepcvx.analysis.problem_cache import ProblemCache
    from lepcvx.model.design.decomposition import format_study_names

    names = ProblemCache.from_evidence(evidence, build_options(evidence)).parts.inferred_names
    return format_study_names(names) if names else None


def _choose_verdict(
    is_optimal: bool, difference: float, unique: bool
) -> Literal["same optimum", "another optimum", "not converged"]:
    if is_optimal and difference <= PROBABILITY_TOLERANCE:
        return "same optimum"
    return "another optimum" if is_optimal and not unique else "not converged"


def _describe_range(result: Result, conjunction: Probability) -> list[str]:
    bounds = result.range(conjunction)
    if not bounds or bounds[1] - bounds[0] <= 2 * PROBABILITY_ROUNDING:
        return []
    return [
        f"The evidence leaves {format_expression(conjunction)} "
        f"anywhere from {bounds[0]:z.7f} to {bounds[1]:z.7f}."
    ]


def _truncate_messages(messages: Iterator[str]) -> tuple[str, ...]:
    first = tuple(itertools.islice(messages, MAX_MISREADINGS))
    return (*first, "There are more. Is this the output of another file?") if any(messages) else first


def _get_table(result: Result) -> np.ndarray:
    assert result.distribution is not None
    return result.distribution.reshape([len(variable.levels) for variable in result.evidence.variables])


def _align_distribution(saved: SavedOutput, evidence: Evidence) -> np.ndarray:
    """Return the distribution of `saved` with one axis for each variable of `evidence`.

    An extra variable in `saved` is summed out, and a missing one is uniform.
    """
    import numpy as np

    source = Source(saved.name, 1)
    shared = match_saved_variables(saved, evidence)
    if not saved.distribution and not saved.warning:
        raise InputError("this output ends before its answer: it is cut short, or the program failed", source)
    if not saved.distribution:
        causes = itertools.islice(iter_discrepancies(saved, evidence), 3 if saved.studies else 0)
        message = f"this output holds no answer. The program stopped with: {saved.warning!r}"
        raise InputError(" ".join([message, *causes]), source)
    shape = [2 if variable is None else len(variable.levels) for variable in shared]
    matched = [variable for variable in shared if variable is not None]
    if not matched or math.prod(shape) != len(saved.distribution):
        raise InputError(
            f"this output has {len(saved.distribution):,} probabilities on the variables "
            f"{list(saved.variables[:20])}, which do not fit the evidence; give the output of the same file",
            source,
        )
    extra_axes = tuple(axis for axis, variable in enumerate(shared) if variable is None)
    table = np.reshape(saved.distribution, shape).sum(extra_axes)
    table = table.transpose(
        [matched.index(variable) for variable in evidence.variables if variable in matched]
    )
    for axis, variable in enumerate(evidence.variables):
        if variable not in matched:
            table = np.stack([table / len(variable.levels)] * len(variable.levels), axis)
    return table


def _remove_rounding(saved_table: np.ndarray, optimum: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the table nearest `optimum` that rounds to `saved_table`, and the excess that rounding can add.

    The gradient of the objective vanishes on the support of an optimum, and its curvature is at most 1 / v.
    """
    nearest = optimum.clip((saved_table - PROBABILITY_ROUNDING).clip(0), saved_table + PROBABILITY_ROUNDING)
    clipped = nearest[nearest != optimum]
    return nearest / nearest.sum(), float(
        (2 * PROBABILITY_ROUNDING**2 / clipped.clip(PROBABILITY_ROUNDING)).sum()
    )


def _compute_bias_excess(rival: np.ndarray, optimum: np.ndarray) -> float:
    """KL(u | rival) - KL(u | optimum). With a bias, the optimum is positive on every possible outcome."""
    import numpy as np

    possible = optimum > 0
    ratios: np.ndarray = optimum[possible] / rival[possible]
    return float(np.log(ratios).mean())


def _find_max_conjunction(difference: np.ndarray) -> tuple[float, tuple[int, ...]]:
    """Return the largest absolute sum of `difference` over a conjunction, and its level on each axis.

    Level -1 marks an axis that is summed out.
    """
    import numpy as np

    if difference.size > 4096 and difference.ndim > 1:
        # One slice at a time, as sixteen booleans have 43 million conjunctions.
        candidates = [_find_max_conjunction(part) for part in (difference.sum(0), *difference)]
        index = max(range(len(candidates)), key=lambda index: candidates[index][0])
        return candidates[index][0], (index - 1, *candidates[index][1])
    for axis in range(difference.ndim):
        difference = np.concatenate([difference.sum(axis, keepdims=True), difference], axis)
    # Rounding breaks ties in favour of the first index, which omits the variable.
    differences = np.abs(difference).round(12)
    return float(differences.max()), tuple(
        int(index) - 1 for index in np.unravel_index(differences.argmax(), differences.shape)
    )


def _build_conjunction(variables: tuple[Variable, ...], levels: tuple[int, ...]) -> Probability:
    terms = [
        Not(Is(variable.name))
        if variable.is_boolean and not level
        else Is(variable.name, (variable.levels[level],))
        for variable, level in zip(variables, levels, strict=True)
        if level >= 0
    ]
    return Probability(terms[0] if len(terms) == 1 else And(tuple(terms)))
