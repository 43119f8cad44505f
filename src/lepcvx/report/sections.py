"""Build the document sections of a summary, for both the terminal and the HTML report.

`max_rows` limits the rows of a table, and None means no limit. A line below the table counts the hidden rows.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from lepcvx.errors import format_count
from lepcvx.evidence import AtLeast, Figure
from lepcvx.formats import format_expression
from lepcvx.report import files, messages
from lepcvx.report.document import DocumentBlock, DocumentSection, TableBlock
from lepcvx.report.number_format import (
    ColumnFormat,
    format_percent,
    format_point_value,
    format_sample_size,
    format_significant,
)
from lepcvx.report.subgroup_messages import describe_subgroup_tests
from lepcvx.summary import Answer, LeaveOneOutResult, MarginalProbability, Summary

TRUNCATION_PREFIX = "... and"
BRACKETS_NOTE = (
    "A value in brackets is that of the pooled distribution, and only one of many that the figures allow."
)


def build_queries_section(summary: Summary) -> DocumentSection:
    paragraphs = [messages.describe_answer(answer, summary) for answer in summary.queries]
    return DocumentSection("Queries", [*paragraphs, *messages.explain_intervals(summary)])


def build_subgroups_section(summary: Summary) -> DocumentSection:
    """Return a table of the subgroups for each query, with the test of their difference."""
    blocks: list[DocumentBlock] = []
    level = messages.format_confidence_level(summary)
    for answer in summary.queries:
        if not answer.subgroups:
            continue
        column_format = ColumnFormat.from_answers(answer)
        rows = [
            (
                subgroup.name,
                f"{len(subgroup.studies):,}" if subgroup.studies else "-",
                column_format.format_answer(subgroup.answer),
                column_format.format_direct(subgroup.answer),
            )
            for subgroup in answer.subgroups
        ]
        has_intervals = any(subgroup.answer.interval for subgroup in answer.subgroups)
        pooled_title = f"Pooled ({level} interval)" if has_intervals else "Pooled"
        header = (answer.name, "Studies", pooled_title, f"Direct ({level} interval)")
        blocks += [TableBlock(header, rows, "lrll"), describe_subgroup_tests(answer)]
        blocks += [
            f"{subgroup.name}: {subgroup.answer.note}"
            for subgroup in answer.subgroups
            if subgroup.answer.note
        ]
    answers = [subgroup.answer for answer in summary.queries for subgroup in answer.subgroups]
    if any(answer.conflict for answer in answers):
        blocks.append(messages.CONFLICT_FOOTNOTE)
    return DocumentSection(f"Subgroups by {summary.subgroup}", blocks)


def build_margins_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    """Return the table of marginal probabilities. A numeric variable gets at most a third of `max_rows`."""
    fixed_text = "fixed by the evidence, then moved by the bias" if summary.bias else "fixed by the evidence"
    candidates: list[MarginalProbability] = []
    for _, group in groupby(summary.margins, lambda margin: margin.variable):
        variable_margins = list(group)
        if max_rows and isinstance(variable_margins[0].event, AtLeast):
            variable_margins = _sample_evenly(variable_margins, max_rows // 3)
        candidates += variable_margins
    visible_margins = candidates[:max_rows]
    rows = [
        (
            margin.name,
            format_point_value(margin.probability, margin.fixed),
            fixed_text if margin.fixed else "not fixed by the evidence",
        )
        for margin in visible_margins
    ]
    hidden_count = len(summary.margins) - len(visible_margins)
    hidden_noun = "cut-off" if visible_margins == candidates else "margin"
    blocks: list[DocumentBlock] = [
        TableBlock((), rows, "lll"),
        *describe_hidden_items(hidden_count, hidden_noun),
    ]
    if not all(margin.fixed for margin in visible_margins):
        blocks.append(f"{BRACKETS_NOTE} Ask for it as a query to see its range.")
    return DocumentSection("Margins" if summary.weights == "size" else "Margins, with size weights", blocks)


def _sample_evenly(margins: list[MarginalProbability], max_count: int) -> list[MarginalProbability]:
    """Return at most `max_count` evenly spaced `margins`, including the first and the last."""
    step = max((len(margins) - 1) / (max_count - 1), 1)
    return [margins[round(index * step)] for index in range(min(max_count, len(margins)))]


def build_studies_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    """Return the heterogeneity test and the study table. Truncation retains the largest shares."""
    studies = list(summary.studies)
    if max_rows is not None and len(studies) > max_rows:
        studies = sorted(studies, key=lambda study: (-study.share, -study.weight))[:max_rows]
    # If the statistic is zero, its shares are only round-off error.
    is_heterogeneous = summary.heterogeneity.statistic > 1e-6
    divergence_format = "z.1e" if is_heterogeneous and summary.objective < 1e-4 else "z.6f"
    rows = [
        (
            study.name,
            format_sample_size(study.size) if study.size or not study.weight else "-",
            format_percent(study.weight),
            "off" if study.divergence is None else format(study.divergence, divergence_format),
            format_percent(study.share) if is_heterogeneous and study.divergence is not None else "-",
        )
        for study in studies
    ]
    table = TableBlock(("Study", "Size", "Weight", "Divergence", "Share of heterogeneity"), rows, "lrrrr")
    truncation_lines = _describe_truncation(
        summary.studies, max_rows, "study", "studies", ", with smaller shares of the heterogeneity"
    )
    return DocumentSection("Studies", [messages.describe_heterogeneity(summary), table, *truncation_lines])


def build_fit_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    """Return the table of reported and pooled values, worst fit first."""
    format_source = _make_source_formatter(summary)
    rows = [
        (
            figure_fit.study,
            format_expression(figure_fit.figure.quantity),
            _format_reported_value(figure_fit.figure),
            "undefined" if figure_fit.pooled is None else format_significant(figure_fit.pooled, 3),
            "-" if figure_fit.residual is None else f"{figure_fit.residual:+z.1f}",
            format_source(figure_fit.figure),
        )
        for figure_fit in summary.fit[:max_rows]
    ]
    blocks: list[DocumentBlock] = [
        TableBlock(("Study", "Figure", "Reported", "Pooled", "Residual", "Line"), rows, "llrrrr"),
        *_describe_truncation(summary.fit, max_rows, "figure", suffix=", which fit better"),
    ]
    return DocumentSection("Reported against pooled, worst fit first", blocks if rows else [])


def _format_reported_value(figure: Figure) -> str:
    low, high = (
        None if bound is None else format_significant(float(bound), 3) for bound in (figure.low, figure.high)
    )
    if low and high:
        return low if figure.is_equality else f"{low} to {high}"
    return f"at least {low}" if low else f"at most {high}"


def build_influence_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    """Return a leave-one-out table for each query, or no blocks if that analysis was not run."""
    omissions = summary.leave_one_out or ()

    def format_row(label: str, answer: Answer, change_text: str) -> tuple[str, ...]:
        estimate_text = format_point_value(answer.estimate, answer.fixed and answer.informed)
        return label, estimate_text, change_text, messages.describe_status(answer, summary)

    blocks: list[DocumentBlock] = []
    for query_index, baseline in enumerate(summary.queries if omissions else ()):
        rows = [format_row("(all studies)", baseline, "")]
        for omission in rank_by_influence(summary, query_index, max_rows):
            answer = omission.queries[query_index]
            rows.append(format_row(omission.without, answer, _format_change(baseline, answer)))
        blocks.append(TableBlock(("Without", baseline.name, "Change", ""), rows, "lrrl"))
        blocks += _describe_truncation(omissions, max_rows, "omission", suffix=", which matter less")
        if baseline.conflict:
            blocks.append(
                "These are pooled estimates. They do not show how the direct estimate, which is the one to "
                "report, depends on each study."
            )
    return DocumentSection("Leaving one out, most influential first", blocks)


def rank_by_influence(summary: Summary, query_index: int, max_count: int | None) -> list[LeaveOneOutResult]:
    """Return the `max_count` omissions with the largest influence on a query.

    Omissions after which a fixed query is no longer fixed come first. The rest are ordered by the change in
    the estimate or, if the query is not nearly fixed, by the larger change in a bound of its range.
    """
    baseline = summary.queries[query_index]

    def compute_influence(omission: LeaveOneOutResult) -> tuple[bool, float]:
        answer = omission.queries[query_index]
        change = abs(_compute_change(baseline, answer))
        if not baseline.nearly_fixed and baseline.range and answer.range:
            # The equality test avoids NaN when both bounds are infinite.
            bound_pairs = zip(baseline.range, answer.range, strict=True)
            change = max(abs(old - new) if old != new else 0.0 for old, new in bound_pairs)
        return baseline.fixed and not answer.fixed, round(change, 9)

    return sorted(summary.leave_one_out or (), key=compute_influence, reverse=True)[:max_count]


def _compute_change(baseline: Answer, answer: Answer) -> float:
    """Return the change in the estimate from `baseline` to `answer`, or infinity if it is undefined."""
    if baseline.estimate is None or answer.estimate is None or math.isinf(baseline.estimate):
        return math.inf
    return answer.estimate - baseline.estimate


def _format_change(baseline: Answer, answer: Answer) -> str:
    change = _compute_change(baseline, answer)
    # An estimate that the tie-break selected does not measure the study's influence.
    if math.isinf(change) or not (baseline.nearly_fixed and answer.nearly_fixed):
        return "-"
    sign = "+" if change > 1e-9 else ""
    return sign + format_significant(round(change, 9), 2)


def build_conditional_table_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    table = summary.table
    if table is None:
        return DocumentSection("", [])
    has_outcome_levels = any(level is not None for _, level, _ in table.rows)
    header = [*table.parents, *([table.outcome] if has_outcome_levels else []), "Probability", ""]
    rows = [
        [
            *given,
            *([] if level is None else [level]),
            format_point_value(answer.estimate, answer.fixed),
            messages.describe_status(answer, summary),
        ]
        for given, level, answer in table.rows[:max_rows]
    ]
    blocks: list[DocumentBlock] = [
        TableBlock(header, rows, "l" * len(header)),
        *_describe_truncation(table.rows, max_rows, "row"),
    ]
    answers = [answer for _, _, answer in table.rows]
    if any(answer.estimate is not None and not answer.fixed for answer in answers):
        blocks.append(BRACKETS_NOTE)
    if any(answer.estimate is None for answer in answers):
        blocks.append(
            "A row is undefined where the pooled distribution gives its combination no probability."
        )
    condition_text = f" | {', '.join(table.parents)}" if table.parents else ""
    return DocumentSection(f"Table of P({table.outcome}{condition_text})", blocks)


def build_agreement_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    if summary.agreement is None:
        return DocumentSection("", [])
    score = summary.agreement.score
    forcing_figures = summary.agreement.forcing
    if not summary.agreement.checkable:
        paragraph = (
            "No figure can be checked against another: no two studies measured the same thing, directly or "
            "through other figures. The score of 0 is therefore no sign that they agree."
        )
    elif math.isinf(score):
        paragraph = "No distribution meets every figure, however far their uncertainties are stretched."
    elif score < 1e-6:
        paragraph = "Score 0: one distribution meets every figure exactly."
    else:
        paragraph = (
            f"Score {format_significant(score, 3)}: to agree with one distribution, the figures must move "
            "by up to that many times their uncertainty (a standard error, or the stated bounds)."
        )
    format_source = _make_source_formatter(summary)
    rows = [
        (study_name, format_expression(figure), format_source(figure))
        for study_name, figure in forcing_figures[:max_rows]
    ]
    blocks: list[DocumentBlock] = [paragraph]
    if rows:
        blocks.append(TableBlock(("Study", "Figure that forces this", "Line"), rows, "llr"))
    blocks += _describe_truncation(forcing_figures, max_rows, "figure")
    return DocumentSection("Agreement", blocks)


def build_notes_section(summary: Summary, max_rows: int | None) -> DocumentSection:
    truncation_lines = _describe_truncation(summary.notes, max_rows, "note")
    return DocumentSection("Notes", [*summary.notes[:max_rows], *truncation_lines])


def _make_source_formatter(summary: Summary) -> Callable[[Figure], str]:
    """Return a function that formats a figure's line number, with its file if there are several inputs."""
    has_multiple_files = len(files.get_source_paths(summary.evidence)) > 1

    def format_source(figure: Figure) -> str:
        if not figure.source:
            return ""
        return str(figure.source if has_multiple_files else figure.source.line)

    return format_source


def describe_hidden_items(hidden_count: int, noun: str, plural: str = "", suffix: str = "") -> list[str]:
    """Return a line such as "... and 3 more rows.", or no line unless `hidden_count` is positive."""
    count_text = format_count(hidden_count, f"more {noun}", plural and f"more {plural}")
    return [f"{TRUNCATION_PREFIX} {count_text}{suffix}."] if hidden_count > 0 else []


def _describe_truncation(
    items: Sequence[object], max_rows: int | None, noun: str, plural: str = "", suffix: str = ""
) -> list[str]:
    """Return the line that counts the `items` beyond `max_rows`, if there are any."""
    return describe_hidden_items(len(items) - len(items[:max_rows]), noun, plural, suffix)
