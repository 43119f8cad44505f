"""Forest plots of a query, of its leave-one-out analysis, and of all prevalences."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lepcvx.errors import InputError, format_count
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import messages, sections
from lepcvx.report.number_format import ColumnFormat, choose_shared_decimals, format_significant
from lepcvx.report.plots import canvas, forest_rows, titles
from lepcvx.report.plots.forest import ForestPanel, ForestRow, draw_forest_panels
from lepcvx.report.plots.forest_rows import MAX_STUDIES
from lepcvx.report.subgroup_messages import describe_subgroup_tests
from lepcvx.report.views import PrevalenceView
from lepcvx.summary import Answer, Summary

# The count columns are omitted for an expression with more probabilities than this.
MAX_COUNT_COLUMNS = 4


def plot_forest(
    summary: Summary, answer: Answer, ax: Axes | None = None, max_studies: int = MAX_STUDIES
) -> PlotFigure:
    """Plot each study's value of a query, from `answer.by_study`, above the pooled and direct estimates."""
    column_format = ColumnFormat.from_answers(answer)
    if answer.subgroups:
        rows = _build_subgroup_rows(summary, answer, column_format, max_studies)
    else:
        (rows,) = forest_rows.build_study_rows(summary, [answer], max_studies)
        rows += forest_rows.build_summary_rows("Pooled", answer, summary, column_format)
    count_titles = titles.format_count_titles(answer)
    if len(count_titles) > MAX_COUNT_COLUMNS:
        rows = [replace(row, left_cells=()) for row in rows]
    measure_name = titles.get_measure_name(answer)
    header = forest_rows.build_header(summary, rows, titles.wrap_column_title(measure_name), count_titles)
    notes = [*_list_comparison_notes(answer), *forest_rows.list_plot_notes(summary, [answer])]
    # Only a conflict gives a row a second weight.
    if any(len(row.right_cells) > 1 for row in rows):
        header = replace(header, right_cells=("Weight,\npooled", "Weight,\ndirect"))
        notes += ["The weights are within each subgroup."] if answer.subgroups else []
    elif header.right_cells and answer.subgroups:
        header = replace(header, right_cells=("Weight in\nsubgroup",))
    panel = forest_rows.build_panel(rows, header, measure_name, answer, notes)
    return _draw_panel(panel, ax, titles.format_title(answer))


def _build_subgroup_rows(
    summary: Summary, answer: Answer, column_format: ColumnFormat, max_studies: int
) -> list[ForestRow]:
    """Return each subgroup's heading, studies and diamonds, followed by the diamonds of all studies."""
    rows = []
    studies_per_subgroup = max(max_studies // len(answer.subgroups), 1)
    if sum(len(subgroup.studies) for subgroup in answer.subgroups) <= max_studies:
        studies_per_subgroup = max_studies
    for subgroup in answer.subgroups:
        subgroup_summary = replace(summary, studies=subgroup.studies)
        subgroup_answer = replace(subgroup.answer, prediction_interval=None)
        (study_rows,) = forest_rows.build_study_rows(
            subgroup_summary, [subgroup_answer], studies_per_subgroup, column_format
        )
        rows += [
            ForestRow(
                f"{messages.format_formula_label(summary.subgroup or '')}: {subgroup.name}", kind="heading"
            ),
            *study_rows,
            *forest_rows.build_summary_rows("Pooled", subgroup_answer, subgroup_summary, column_format),
            ForestRow(""),
        ]
    overall_rows = forest_rows.build_summary_rows("Pooled", answer, summary, column_format)
    return [
        *rows,
        ForestRow("All studies", kind="heading"),
        *(replace(row, right_cells=()) for row in overall_rows),
    ]


def _list_comparison_notes(answer: Answer) -> list[str]:
    """Return the notes on the subgroup test, the direct estimate and any conflict with it."""
    notes = [describe_subgroup_tests(answer)] if answer.subgroups else []
    if answer.direct and answer.direct.studies > 1:
        tau2 = format_significant(answer.direct.tau2, 2)
        scale = {"probability": " in log odds", "ratio": " in logs"}.get(answer.kind, "")
        notes.append(
            f"Direct: random-effects model of the studies that measured it; τ² = {tau2}{scale}, "
            f"I² = {answer.direct.i2:.0f}%."
        )
    if answer.conflict:
        notes.append(
            f"The pooled estimate lies outside the direct interval. {messages.explain_conflict(answer)}"
        )
    elif any(subgroup.answer.conflict for subgroup in answer.subgroups):
        notes.append("Where the direct estimate comes first, the pooled estimate lies outside its interval.")
    return notes


def plot_influence(summary: Summary, query_index: int, ax: Axes | None = None) -> PlotFigure:
    """Plot a query's estimate or range with each study omitted, most influential first."""
    if summary.leave_one_out is None:
        raise InputError(
            "an influence plot needs the leave-one-out analysis. Pool with leave_one_out=True.",
            option="leave_one_out",
        )
    baseline = replace(summary.queries[query_index], prediction_interval=None)
    column_format = ColumnFormat.from_answers(baseline)
    # Most omissions change the estimate by less than the last digit that its interval justifies.
    column_format = replace(column_format, decimals=column_format.decimals + 1)
    omissions = sections.rank_by_influence(summary, query_index, None)
    influential = [
        omission for omission in omissions if not _is_unchanged(baseline, omission.queries[query_index])
    ]
    rows = [
        forest_rows.build_answer_row(
            messages.format_study_label(omission.without), omission.queries[query_index], column_format
        )
        for omission in influential[:MAX_STUDIES]
    ]
    if hidden_count := len(influential) - len(rows):
        rows.append(ForestRow(f"{hidden_count:,} less influential", text="not drawn"))
    if unchanged_count := len(omissions) - len(influential):
        label = format_count(unchanged_count, "other study", "other studies")
        rows.append(ForestRow(label if influential else "Any one study", text="no change"))
    rows += forest_rows.build_pooled_rows("All studies", baseline, summary, column_format)
    measure_name = titles.get_measure_name(baseline)
    header = forest_rows.build_header(summary, rows, titles.wrap_column_title(measure_name), ())
    header = replace(header, label="Study left out")
    notes = forest_rows.list_plot_notes(summary)
    if baseline.conflict and baseline.direct:
        direct_text = column_format.format_with_interval(baseline.direct.estimate, baseline.direct.interval)
        notes.insert(
            0, f"These are pooled estimates. The direct estimate, {direct_text}, conflicts with them."
        )
    panel = forest_rows.build_panel(rows, header, measure_name, baseline, notes)
    if panel.range_name:
        panel = replace(panel, range_name="Range left open")
    return _draw_panel(panel, ax, f"{titles.format_title(baseline)}, without each study")


def _is_unchanged(baseline: Answer, answer: Answer) -> bool:
    if not (baseline.range and answer.range):
        return False
    return all(
        math.isclose(old, new, rel_tol=1e-7) for old, new in zip(baseline.range, answer.range, strict=True)
    )


def plot_prevalences(
    summary: Summary, prevalences: Sequence[PrevalenceView], ax: Axes | None = None
) -> PlotFigure:
    """Plot each pooled prevalence with its confidence interval, over a bar for its prediction interval."""
    column_format = ColumnFormat(choose_shared_decimals(prevalence.answer for prevalence in prevalences))
    rows = []
    unmeasured_names = []
    for prevalence in prevalences:
        if prevalence.answer.range == (0, 1) and not prevalence.counts:
            unmeasured_names.append(messages.format_formula_label(prevalence.name))
        else:
            rows.append(_build_prevalence_row(prevalence, column_format))

    notes = []
    if unmeasured_names:
        notes.append(
            f"No study gives information on: {canvas.format_label(', '.join(unmeasured_names), 70)}."
        )
    hidden_count = len(summary.margins) - len(prevalences)
    if hidden_count:
        notes.append(f"Not drawn: {hidden_count:,} more, which fewer studies report.")
    if any(prevalence.answer.few_studies for prevalence in prevalences):
        notes.append("With one or two studies, an interval may not show how much populations differ.")

    if any(prevalence.answer.conflict for prevalence in prevalences):
        notes.append(
            "* The direct estimate, from a random-effects model, because the pooled one lies outside its "
            "interval."
        )

    # Only a conflict gives a row a second cell on the right.
    right_titles = ("Prediction\ninterval", "Pooled, where\nit conflicts")
    used_titles = [
        title * any(row.right_cells[index] for row in rows) for index, title in enumerate(right_titles)
    ]
    header = replace(
        forest_rows.build_header(summary, rows, "Prevalence", ("Studies", "Events/total")),
        label="Characteristic",
        right_cells=tuple(used_titles),
    )
    # The limits always contain the intervals of pooled rows.
    _, upper_limit = forest_rows.compute_probability_limits([replace(row, is_pooled=True) for row in rows])
    level = messages.format_confidence_level(summary)
    panel = ForestPanel(
        rows,
        header,
        xlabel="Prevalence",
        limits=(0.0, upper_limit),
        interval_name=f"{level} CI",
        range_name=f"{level} prediction interval",
        notes=notes + forest_rows.list_plot_notes(summary),
    )
    return _draw_panel(panel, ax, "")


def _build_prevalence_row(prevalence: PrevalenceView, column_format: ColumnFormat) -> ForestRow:
    answer = prevalence.answer
    counts = prevalence.counts
    prediction_interval = None if answer.conflict else answer.prediction_interval
    label = messages.format_formula_label(prevalence.name)
    row = replace(
        forest_rows.build_answer_row(
            label[:1].upper() + label[1:] if label.islower() else label, answer, column_format
        ),
        range=prediction_interval,
        left_cells=(f"{len(counts):,}", forest_rows.format_total_counts(counts)) if counts else (),
        right_cells=(column_format.format_bounds(prediction_interval) if prediction_interval else "", ""),
    )
    if not (answer.conflict and answer.direct):
        return row
    text = column_format.format_direct(answer)
    return replace(
        row,
        point=answer.direct.estimate,
        interval=answer.direct.interval,
        text=text,
        right_cells=("", row.text),
    )


def _draw_panel(panel: ForestPanel, ax: Axes | None, title: str) -> PlotFigure:
    return draw_forest_panels([panel], [ax] if ax else None, title=title)
