"""Parsing of an output.txt from meta-analysis or lepcvx, and comparison of its echo with the evidence."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lepcvx.errors import InputError, Source, quote_excerpt
from lepcvx.evidence import (
    And,
    AtLeast,
    Evidence,
    Figure,
    Formula,
    Is,
    Not,
    Probability,
    Variable,
    collect_variable_names,
)
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.files import FilePath, read_text
from lepcvx.formats.text.figures import parse_figure
from lepcvx.formats.text.function_names import CALL_PATTERN
from lepcvx.formats.text.quantities import QuantityParser
from lepcvx.formats.text.writer import format_expression

# Both programs save probabilities to seven decimals, and weights to four.
PROBABILITY_ROUNDING = 5e-8
_WEIGHT_ROUNDING = 5.1e-5
_NUMBER_PATTERN = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class SavedStudy:
    """A study's share of the total size, and its figure lines, as echoed."""

    weight: float
    figures: tuple[str, ...]


@dataclass(frozen=True)
class SavedOutput:
    """The input that a program echoed to the file `name`, and its result.

    distribution: empty if the program stopped without a result.
    warning: the program's last warning, if any.
    """

    name: str
    by_lepcvx: bool
    variables: tuple[str, ...]
    size: float
    impossible: tuple[str, ...]
    studies: tuple[SavedStudy, ...]
    distribution: tuple[float, ...]
    warning: str | None


def read_saved_output(path: FilePath) -> SavedOutput:
    name = os.fspath(path)
    lines = [line.strip() for line in read_text(path).splitlines()]
    if "CHECK INPUT:" not in lines:
        raise InputError(
            "this has no CHECK INPUT: heading; give the output.txt that meta-analysis or lepcvx wrote",
            Source(name, 1),
        )
    variables: list[str] = []
    size = math.nan
    impossible: list[str] = []
    studies: list[tuple[float, list[str]]] = []
    distribution: tuple[float, ...] = ()
    warning = None
    for line_number, line in enumerate(lines, 1):
        if line.startswith("The resulting distribution"):
            distribution = _parse_distribution(line, Source(name, line_number))
            break
        if match := re.fullmatch(r"The \d+ variables [\w ]*\[(.*)\]", line):
            variables = [quoted[1] for quoted in re.findall(r"""(['"])(.*?)\1(?:, |$)""", match[1])]
        elif match := re.match(rf"The pooled sample size is ({_NUMBER_PATTERN})", line):
            size = float(match[1])
        elif match := re.match(rf"Study \d+ with weight ({_NUMBER_PATTERN})", line):
            studies.append((float(match[1]), []))
        elif line.startswith("Warning: "):
            warning = line.removeprefix("Warning: ")
        elif line.startswith("impossible: "):
            impossible.append(line.removeprefix("impossible: "))
        elif studies and re.match(CALL_PATTERN, line):
            studies[-1][1].append(line)
    return SavedOutput(
        name=name,
        by_lepcvx="lepcvx" in lines[0],
        variables=tuple(variables),
        size=size,
        impossible=tuple(impossible),
        studies=tuple(SavedStudy(weight, tuple(figures)) for weight, figures in studies),
        distribution=distribution,
        warning=warning,
    )


def _parse_distribution(line: str, source: Source) -> tuple[float, ...]:
    """Return the bracketed list of probabilities in `line`, which must sum to 1 within their rounding."""
    items = [item.strip() for item in line.partition("[")[2].removesuffix("]").split(",")]
    if not line.endswith("]"):
        raise InputError(
            "the list of probabilities is cut short; copy the whole file, or run it again", source
        )
    if items == [""]:
        raise InputError("this output lists no distribution, so there is nothing to compare", source)
    for item in items:
        # meta-analysis can print -0.0000000.
        if not re.fullmatch(rf"-0\.0+|{_NUMBER_PATTERN}", item):
            raise InputError(
                f"{quote_excerpt(item)} is not a probability; give the file as it was saved", source
            )
    values = tuple(abs(float(item)) for item in items)
    if abs(sum(values) - 1) > 1e-4 + PROBABILITY_ROUNDING * len(values):
        raise InputError(f"the probabilities sum to {sum(values):.6g}; give the file as it was saved", source)
    return values


def match_saved_variables(saved: SavedOutput, evidence: Evidence) -> list[Variable | None]:
    """Return the variable of `evidence` for each one in `saved`, or None. meta-analysis has booleans only."""
    unmatched = {
        normalize_name(variable.name): variable
        for variable in evidence.variables
        if variable.is_boolean or saved.by_lepcvx
    }
    return [unmatched.pop(normalize_name(name), None) for name in saved.variables]


def iter_discrepancies(saved: SavedOutput, evidence: Evidence) -> Iterator[str]:
    """Yield a sentence for each difference between the input echoed in `saved` and `evidence`."""
    matches = match_saved_variables(saved, evidence)
    for variable in evidence.variables:
        if variable not in matches:
            yield f"The saved output lacks the variable {variable.name}."
    for name, match in zip(saved.variables, matches, strict=True):
        if match is None:
            yield f"The saved output has a yes-or-no variable {name}, which the file does not declare."
    rules = [format_expression(rule.formula) for rule in evidence.impossible]
    yield from (
        f"The saved output ignores impossible: {rule}." for rule in rules if rule not in saved.impossible
    )
    yield from (
        f"The saved output adds impossible: {rule}." for rule in saved.impossible if rule not in rules
    )

    size = sum(study.size for study in evidence.studies)
    parser = QuantityParser(evidence.variables)
    if not math.isclose(saved.size, size, rel_tol=1e-12):
        yield f"The sizes add up to {float(size):.15g}, but to {saved.size:.15g} in the saved output."
    if len(saved.studies) != len(evidence.studies):
        yield f"The saved output counts {len(saved.studies)} studies, and the file {len(evidence.studies)}."
        figures = [figure for study in evidence.studies for figure in study.figures]
        lines = [line for study in saved.studies for line in study.figures]
        yield from _iter_figure_discrepancies("Some study", figures, lines, evidence, parser)
        return
    for study, saved_study in zip(evidence.studies, saved.studies, strict=True):
        weight = float(study.size / size)
        label = f"Study {quote_excerpt(study.name)}"
        if abs(weight - saved_study.weight) > _WEIGHT_ROUNDING:
            yield f"{label} has weight {weight:.4f}, but {saved_study.weight:.4f} in the saved output."
        yield from _iter_figure_discrepancies(label, study.figures, saved_study.figures, evidence, parser)


def _iter_figure_discrepancies(
    label: str, figures: Sequence[Figure], lines: Sequence[str], evidence: Evidence, parser: QuantityParser
) -> Iterator[str]:
    """Yield a sentence for each of `figures` and of the echoed `lines` that has no match in the other."""
    missing = list(figures)
    extra_lines = []
    for line in lines:
        try:
            echoed = parse_figure(line, parser, Source("", 0))
            missing.remove(next(figure for figure in missing if _are_equivalent(figure, echoed, evidence)))
        except InputError, StopIteration:
            extra_lines.append(line)
    clauses = [f"{figure.source or label} has {format_expression(figure)}" for figure in missing]
    if len(clauses) == len(extra_lines):
        yield from map("{}, but the saved output echoes {}.".format, clauses, extra_lines, strict=True)
    else:
        yield from (f"{clause}, which the saved output does not echo." for clause in clauses)
        yield from (f"{label} has {line} in the saved output, but not in the file." for line in extra_lines)


def _are_equivalent(first: Figure, second: Figure, evidence: Evidence) -> bool:
    """Compare by truth table, since meta-analysis reorders terms and echoes P(A | B) as P(A & B | B)."""
    for bound, other in ((first.low, second.low), (first.high, second.high)):
        if bound != other and (
            bound is None or other is None or not math.isclose(bound, other, rel_tol=1e-12)
        ):
            return False
    left = first.quantity
    right = second.quantity
    if left == right or not (isinstance(left, Probability) and isinstance(right, Probability)):
        return left == right
    names = set(collect_variable_names(And((left.event, left.given, right.event, right.given))))
    variables = [variable for variable in evidence.variables if variable.name in names]
    # Each band of a numeric variable is represented by its lower end.
    domains = [
        (-math.inf, *variable.cuts) if variable.is_number else variable.levels for variable in variables
    ]
    for values in itertools.product(*domains):
        outcome = {variable.name: value for variable, value in zip(variables, values, strict=True)}
        is_given = _evaluate_formula(left.given, outcome)
        if is_given != _evaluate_formula(right.given, outcome):
            return False
        if is_given and _evaluate_formula(left.event, outcome) != _evaluate_formula(right.event, outcome):
            return False
    return True


def _evaluate_formula(formula: Formula, outcome: dict[str, Any]) -> bool:
    """Return the truth value of `formula`, where `outcome` maps each variable name to its value."""
    if isinstance(formula, AtLeast):
        return bool(outcome[formula.variable] >= formula.cut)
    if isinstance(formula, Is):
        return outcome[formula.variable] in formula.levels
    if isinstance(formula, Not):
        return not _evaluate_formula(formula.operand, outcome)
    values = (_evaluate_formula(operand, outcome) for operand in formula.operands)
    return all(values) if isinstance(formula, And) else any(values)
