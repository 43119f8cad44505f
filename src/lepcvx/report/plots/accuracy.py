"""Paired forest plots of sensitivity and specificity."""

from collections.abc import Sequence
from dataclasses import replace

from lepcvx.errors import InputError
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import messages
from lepcvx.report.number_format import ColumnFormat
from lepcvx.report.plots import forest_rows
from lepcvx.report.plots.forest import ForestPanel, ForestRow, draw_forest_panels
from lepcvx.report.views import AccuracyPair, AccuracyView
from lepcvx.summary import Summary

# One entry per panel, in the order of `AccuracyPair.answers`.
MEASURE_NAMES = ("Sensitivity", "Specificity")
COUNT_TITLES = ("TP/with\ncondition", "TN/without\ncondition")


def plot_accuracy(summary: Summary, accuracy: AccuracyView, axes: Sequence[Axes] | None = None) -> PlotFigure:
    """Plot one row per study, or one per cut-off for a numeric test with no chosen cut-off."""
    if axes is not None and (not hasattr(axes, "__len__") or len(axes) != len(MEASURE_NAMES)):
        raise InputError("this plot needs two axes, such as those of figure.subplots(1, 2).", option="ax")
    if accuracy.has_chosen_cut_off:
        panels = _build_study_panels(summary, accuracy.pairs[0])
    else:
        panels = [_build_cut_off_panel(summary, accuracy, index) for index in range(len(MEASURE_NAMES))]
    title = messages.format_formula_label(accuracy.name)
    return draw_forest_panels(panels, None if axes is None else list(axes), title=title)


def describe_direct_estimates(pairs: Sequence[AccuracyPair]) -> list[str]:
    """Return a note with the direct estimates that conflict with the cut-offs in `pairs`, if any do."""
    texts = [
        f"{measure} at {pair.cut_off_label}, "
        f"{ColumnFormat(2).format_with_interval(answer.direct.estimate, answer.direct.interval)}"
        for pair in pairs
        for measure, answer in pair.conflicts.items()
        if answer.direct
    ]
    note = f"The studies that used the cut-off give, by themselves, a conflicting {'; '.join(texts)}."
    return [note] if texts else []


def _build_study_panels(summary: Summary, pair: AccuracyPair) -> list[ForestPanel]:
    column_format = ColumnFormat.from_answers(*pair.answers)
    study_rows = forest_rows.build_study_rows(summary, pair.answers, forest_rows.MAX_STUDIES)
    summary_rows = [
        forest_rows.build_summary_rows("Pooled", answer, summary, column_format) for answer in pair.answers
    ]
    # The panels share their labels, so each gets an empty row for a label that only the other has.
    ranks = {"Prediction": 1, "Direct": -1 if pair.conflicts else 2}
    unique_labels = dict.fromkeys(row.label for rows in summary_rows for row in rows)
    labels = sorted(unique_labels, key=lambda label: ranks.get(label.split()[0], 0))
    notes = [
        f"The pooled {measure} lies outside the direct interval. {messages.explain_conflict(answer)}"
        for measure, answer in pair.conflicts.items()
    ]
    if any(label.startswith("Direct") for label in labels):
        notes.insert(0, "Direct: random-effects model of the studies that measured it.")
    notes += forest_rows.list_plot_notes(summary, pair.answers)
    panels = []
    for index, answer in enumerate(pair.answers):
        measure_name = MEASURE_NAMES[index]
        rows_by_label = {row.label: row for row in summary_rows[index]}
        rows = study_rows[index] + [
            rows_by_label.get(label, ForestRow(label, is_pooled=True)) for label in labels
        ]
        # Weights are shown only as marker areas, so that both panels fit the page width.
        rows = [replace(row, right_cells=()) for row in rows]
        header = forest_rows.build_header(summary, rows, measure_name, [COUNT_TITLES[index]])
        panel = forest_rows.build_panel(rows, header, measure_name, answer, notes)
        panels.append(replace(panel, xlabel=measure_name, is_log_scale=False, limits=(0, 1)))
    return panels


def _build_cut_off_panel(summary: Summary, accuracy: AccuracyView, panel_index: int) -> ForestPanel:
    measure_name = MEASURE_NAMES[panel_index]
    column_format = ColumnFormat(2)
    best = accuracy.best_cut_off
    rows = []
    for pair in accuracy.pairs:
        label = messages.format_formula_label(pair.positive_label)
        if best and pair.positive_label == best.pair.positive_label:
            label += " *"
        row = forest_rows.build_answer_row(label, pair.answers[panel_index], column_format)
        rows.append(replace(row, left_cells=(f"{pair.study_count:,}",) if panel_index == 0 else ()))
    notes = []
    if best:
        notes.append("* Greatest Youden index. Chosen from these data, so its accuracy is likely overstated.")
    if accuracy.cut_off_count > len(rows):
        notes.append(
            f"Of {accuracy.cut_off_count:,} cut-offs, "
            f"{'the others' if best else 'these'} are those that most studies used."
        )
    if any(pair.study_count < len(summary.studies) for pair in accuracy.pairs):
        notes.append("Studies: those that used the cut-off. Estimates also draw on other cut-offs.")
    header = forest_rows.build_header(summary, rows, f"Pooled {measure_name.lower()}", ["Studies"])
    return ForestPanel(
        rows,
        replace(header, label="Cut-off"),
        xlabel=measure_name,
        limits=(0, 1),
        range_name="Range left open" if any(row.range for row in rows) else "",
        notes=forest_rows.wrap_notes(
            [*notes, *describe_direct_estimates(accuracy.pairs), *forest_rows.list_plot_notes(summary)]
        ),
    )
