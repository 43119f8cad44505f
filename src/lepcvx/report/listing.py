"""Render the output.txt listing, in the layout that scripts written for `meta-analysis` parse."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lepcvx.evidence import Variable
from lepcvx.formats import format_expression
from lepcvx.formats.text.writer import format_design_lines
from lepcvx.report import messages
from lepcvx.report.document import escape_unprintable
from lepcvx.summary import Answer, Interval, Summary

# Ten booleans have 3**10 - 1 conjunctions. Fewer variables reach that count if they have more levels.
MAX_VARIABLES = 10
MAX_CONJUNCTIONS = 3**10


def render_listing(summary: Summary) -> str:
    """Return the listing of `summary`. Raise SolveError if it is not certified."""
    messages.require_optimum(summary)
    lines = [
        "Studies pooled by lepcvx.",
        "",
        "CHECK INPUT:",
        "",
        *_iter_input_lines(summary),
        "OUTPUT:",
        "",
        *_iter_output_lines(summary),
    ]
    return "\n".join(map(escape_unprintable, lines)) + "\n"


def _iter_input_lines(summary: Summary) -> Iterator[str]:
    evidence = summary.evidence
    names = [variable.name for variable in evidence.variables]
    yield f"The {len(names)} variables in {len(evidence.studies)} studies are {names}"
    yield f"The pooled sample size is {summary.subjects:.15g}."
    yield from (f"impossible: {format_expression(rule.formula)}" for rule in evidence.impossible)
    yield ""
    total_size = sum(study.size for study in evidence.studies) or 1
    for index, study in enumerate(evidence.studies):
        yield f"Study {index} with weight {float(study.size / total_size):.4f} constraints:"
        yield f"# {study.name}, size {float(study.size):.15g}"
        yield from (f"# {line}" for line in format_design_lines(study))
        yield from map(format_expression, study.figures)
        yield ""


def _iter_output_lines(summary: Summary) -> Iterator[str]:
    variables = summary.evidence.variables
    if summary.distribution is None:
        yield "The resulting distribution has too many outcomes to list: []"
    else:
        yield f"The resulting distribution is [{', '.join(map(_format_decimal, summary.distribution))}]"
    yield f"The weighted sum of KL-divergences, which is minimised, is: {summary.objective!r}"
    yield messages.describe_certificate(summary)
    yield messages.describe_selection_rule(summary)
    yield from (f"Note: {note}" for note in summary.notes)
    yield ""
    conjunction_count = math.prod(len(variable.levels) + 1 for variable in variables[: MAX_VARIABLES + 1])
    if summary.distribution is not None and conjunction_count <= MAX_CONJUNCTIONS:
        yield from _iter_conjunction_lines(variables, summary.distribution)
    else:
        yield from _iter_margin_lines(summary)
    unfixed_variables = dict.fromkeys(margin.variable for margin in summary.margins if not margin.fixed)
    if unfixed_variables:
        yield from ("", f"Margins that the evidence does not fix: {', '.join(unfixed_variables)}")
    if summary.queries:
        yield from ("", "QUERIES:", "")
        yield from (_format_query_line(answer, summary) for answer in summary.queries)


def _iter_conjunction_lines(
    variables: tuple[Variable, ...], distribution: tuple[float, ...]
) -> Iterator[str]:
    """Yield the probability of every conjunction: by length, then variable order, then true before false."""
    joint_table = np.reshape(distribution, [len(variable.levels) for variable in variables])
    all_axes = range(len(variables))
    literals = [_list_literals(variable) for variable in variables]
    for length in range(1, len(variables) + 1):
        for selected_axes in itertools.combinations(all_axes, length):
            marginal = joint_table.sum(axis=tuple(axis for axis in all_axes if axis not in selected_axes))
            for conjunction in itertools.product(*(literals[axis] for axis in selected_axes)):
                names, index = zip(*conjunction, strict=True)
                yield f"P( {' & '.join(names)} ) = {_format_decimal(marginal[index])}"


def _list_literals(variable: Variable) -> list[tuple[str, int]]:
    """Return (text, level index) for each level of `variable`, in listing order."""
    if variable.is_boolean:
        return [(variable.name, 1), (f"NOT {variable.name}", 0)]
    return [(f"{variable.name} = {level}", index) for index, level in enumerate(variable.levels)]


def _iter_margin_lines(summary: Summary) -> Iterator[str]:
    for margin in summary.margins:
        if margin.level is None:
            yield f"P( {margin.variable} ) = {_format_decimal(margin.probability)}"
            yield f"P( NOT {margin.variable} ) = {_format_decimal(1 - margin.probability)}"
        else:
            event_text = margin.name.removeprefix("P(").removesuffix(")")
            yield f"P( {event_text} ) = {_format_decimal(margin.probability)}"


def _format_query_line(answer: Answer, summary: Summary) -> str:
    if answer.estimate is None:
        return f"query: {messages.describe_answer(answer, summary)}"
    intervals: dict[str, Interval | None] = {
        "range": answer.range,
        f"{messages.format_confidence_level(summary)} interval": answer.interval,
        "sampling interval": answer.sampling_interval,
        "prediction interval": answer.prediction_interval,
    }
    clauses = [
        f"{name} {_format_decimal(bounds[0])} to {_format_decimal(bounds[1])}"
        for name, bounds in intervals.items()
        if bounds
    ]
    # The text after the colon would repeat the range.
    status = messages.describe_status(answer, summary).partition(":")[0]
    if direct := answer.direct:
        low, high = map(_format_decimal, direct.interval)
        label = "conflicts with the direct estimate" if answer.conflict else "direct estimate"
        clauses.append(f"{label} {_format_decimal(direct.estimate)} ({low} to {high})")
    clauses += filter(None, [status, answer.note])
    return f"query: {answer.name} = {_format_decimal(answer.estimate)}; {'; '.join(clauses)}"


def _format_decimal(value: float) -> str:
    return f"{value:z.7f}"
