"""The forest plot of an effect-size analysis, with raw data, weights, subgroups and heterogeneity."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np

from lepcvx.effects.fit_data import AccuracyData, BayesianData, ConventionalData, FitData
from lepcvx.effects.output import formatting
from lepcvx.effects.output.formatting import (
    capitalize_first,
    format_fraction,
    get_measure_name,
    to_display_scale,
)
from lepcvx.effects.output.pages import split_panels
from lepcvx.effects.readers.row_effects import get_group_sizes
from lepcvx.effects.studies import RATE_KINDS, Studies
from lepcvx.errors import InputError, format_count, validate_type
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import number_format
from lepcvx.report.plots import canvas
from lepcvx.report.plots.forest import ForestPanel, ForestRow, draw_forest_panels
from lepcvx.summary import Interval

_BLANK_ROW = ForestRow("")
# The title of each panel of test accuracy, and the heading of its counts.
_ACCURACY_HEADINGS = (("Sensitivity", "TP/with\ncondition"), ("Specificity", "TN/without\ncondition"))
_ACCURACY_DECIMALS = 2


def forest_plot(fit: FitData, ax: Axes | Sequence[Axes] | None = None) -> PlotFigure:
    """Plot each study's data, estimate and weight, with the pooled effect of each subgroup and overall.

    fit: a result of `analyse`. Bayesian shrunken effects are drawn as bars behind the studies.
    ax: an axis to draw on, with space on both sides for the text columns. Test accuracy needs two.
    """
    panels = _build_panels(fit)
    axes = None if ax is None else np.ravel(np.array(ax, object)).tolist()
    if axes is not None and len(axes) != len(panels):
        raise InputError(f"this plot needs {format_count(len(panels), 'axis', 'axes')}", option="ax")
    return draw_forest_panels(panels, axes, title=fit.studies.title)


def draw_forest_pages(fit: FitData) -> list[PlotFigure]:
    """Return the `forest_plot` of `fit` as one figure per page. A plot of up to 100 rows has one page."""
    return [draw_forest_panels(page, title=fit.studies.title) for page in split_panels(_build_panels(fit))]


def _build_panels(fit: FitData) -> list[ForestPanel]:
    validate_type("fit", fit, FitData, "a result of analyse")
    if fit.studies.kind == "accuracy":
        return [_build_accuracy_panel(fit, panel_index) for panel_index in (0, 1)]
    return [_build_effect_panel(fit)]


def _assemble_rows(
    fit: FitData,
    build_study_rows: Callable[[FitData], list[ForestRow]],
    iter_summary_rows: Callable[[FitData, bool], Iterator[ForestRow]],
) -> list[ForestRow]:
    """Return the rows of a panel: each subgroup with its subtotal, any remaining studies, then the total.

    build_study_rows: returns one row per study of a fit.
    iter_summary_rows: yields the rows below a fit's studies. Its flag is true for the overall fit.
    """
    rows = []
    subgroup_lines: set[int] = set()
    for name, subgroup in fit.subgroups.items():
        rows += [ForestRow(name, kind="heading"), *build_study_rows(subgroup)]
        if len(subgroup.studies.names) > 1:
            rows += iter_summary_rows(subgroup, False)
        rows.append(_BLANK_ROW)
        subgroup_lines.update(subgroup.studies.line_numbers)
    remaining_rows = [
        row
        for row, line in zip(build_study_rows(fit), fit.studies.line_numbers, strict=True)
        if line not in subgroup_lines
    ]
    if remaining_rows and not subgroup_lines:
        rows += [*remaining_rows, _BLANK_ROW]
    elif remaining_rows and isinstance(fit, ConventionalData | BayesianData | AccuracyData):
        rows += [ForestRow("In the total only", kind="heading"), *remaining_rows, _BLANK_ROW]
    # A regression has no single pooled effect.
    if not fit.studies.covariate_names:
        rows += iter_summary_rows(fit, True)
    if fit.subgroup_test:
        rows.append(ForestRow(formatting.format_subgroup_test(fit.subgroup_test), kind="note"))
    return rows[:-1] if rows[-1] is _BLANK_ROW else rows


def _build_effect_panel(fit: FitData) -> ForestPanel:
    studies = fit.studies
    level = number_format.format_level(fit.level)
    measure_name = capitalize_first(get_measure_name(studies))
    weights = _get_weights(fit)
    decimals = _choose_decimals(fit)
    header = ForestRow(
        "Study",
        left_cells=_build_data_headings(studies),
        text=f"{textwrap.fill(measure_name, 18)}\n({level} {'CI' if weights else 'interval'})",
        right_cells=("Weight",) if weights else (),
    )
    rows = _assemble_rows(
        fit, partial(_build_effect_rows, weights, decimals), partial(_iter_effect_summary, weights, decimals)
    )
    has_shrunken_bars = any(row.range and not row.is_pooled for row in rows)
    return ForestPanel(
        rows,
        header,
        f"{measure_name} (log scale)" if studies.is_log_scale else measure_name,
        studies.is_log_scale,
        to_display_scale(studies, 0.0) if studies.has_null_value else None,
        studies.side_labels or _build_default_side_labels(studies),
        range_name=f"Shrunken effect, {level} interval" if has_shrunken_bars else "",
    )


def _build_default_side_labels(studies: Studies) -> tuple[str, str] | None:
    """Return neutral labels, because the data do not say whether the outcome is a benefit or a harm."""
    if studies.kind not in ("counts", "means", "rates"):
        return None
    treated_label = studies.arm_labels[0].replace("Treatment", "treatment")
    return f"Lower with {treated_label}", f"Higher with {treated_label}"


def _build_data_headings(studies: Studies) -> tuple[str, ...]:
    treated, control = (textwrap.fill(canvas.format_label(label, 45), 16) for label in studies.arm_labels)
    scale_name = capitalize_first(get_measure_name(studies, analysed=True))
    return {
        "counts": (f"{treated}\nevents/total", f"{control}\nevents/total"),
        "means": (f"{treated}\nmean (SD)", "n", f"{control}\nmean (SD)", "n"),
        "rates": (f"{treated}\nevents/time", f"{control}\nevents/time"),
        "single means": ("Mean (SD)", "n"),
        "single rates": ("Events/\nperson-time",),
        "proportions": ("Events/total",),
        "correlations": ("n",),
        None: (textwrap.fill(scale_name, 12), "SE"),
    }[studies.kind]


def _get_weights(fit: FitData) -> dict[int, float]:
    """Return each row's weight by line number: in the overall fit if there is one, else in its subgroup."""
    if isinstance(fit, ConventionalData):
        return dict(zip(fit.studies.line_numbers, fit.weights, strict=True))
    return {
        line: weight for subgroup in fit.subgroups.values() for line, weight in _get_weights(subgroup).items()
    }


def _choose_decimals(fit: FitData) -> int:
    """Return the decimals of the estimate column: usually two, and more if the intervals are narrow."""
    studies = fit.studies
    study_widths = [
        to_display_scale(studies, high) - to_display_scale(studies, low)
        for _, (low, high) in formatting.compute_study_intervals(studies, fit.level)
    ]
    width = float(np.median(study_widths))
    if isinstance(fit, ConventionalData):
        pooled_width = float(np.ptp([to_display_scale(studies, limit) for limit in fit.effect.interval]))
        width = min(width, 3 * pooled_width or width)
    return max(2 if width < 50 else 0, 1 - int(np.floor(np.log10(width or 1))))


def _build_estimate_row(
    studies: Studies, label: str, estimate: float | None, interval: Interval, decimals: int
) -> ForestRow:
    """Return a row for values on the analysis scale. With no `estimate`, it is a prediction interval."""

    def format_value(value: float) -> str:
        return number_format.format_column_value(value, decimals, is_ratio=studies.is_log_scale)

    low, high = (to_display_scale(studies, limit) for limit in interval)
    interval_text = f"({format_value(low)} to {format_value(high)})"
    if estimate is None:
        return ForestRow(label, range=(low, high), text=interval_text, is_pooled=True)
    centre = to_display_scale(studies, estimate or 0.0)  # `or` turns -0.0 into 0.0.
    return ForestRow(label, centre, (low, high), text=f"{format_value(centre)} {interval_text}")


def _build_effect_rows(weights: dict[int, float], decimals: int, fit: FitData) -> list[ForestRow]:
    studies = fit.studies
    rows = []
    for index, (estimate, interval) in enumerate(formatting.compute_study_intervals(studies, fit.level)):
        weight = weights.get(studies.line_numbers[index])
        row = replace(
            _build_estimate_row(studies, studies.names[index], estimate, interval, decimals),
            left_cells=_format_data_cells(studies, index),
            right_cells=() if weight is None else (number_format.format_percent(weight),),
            weight=weight,
        )
        if isinstance(fit, BayesianData):
            # This weight only sizes the marker.
            tau = fit.tau.median if fit.tau else 0
            row = replace(row, weight=1 / (studies.variance[index] + tau**2))
            if fit.pooling == "partial":
                low, high = (to_display_scale(studies, limit) for limit in fit.shrunken[index].interval)
                row = replace(row, range=(low, high))
        rows.append(row)
    return rows


def _format_data_cells(studies: Studies, index: int) -> tuple[str, ...]:
    """Return the raw data of row `index`, or its estimate and standard error if there are none."""
    if studies.kind is None:
        se = float(studies.variance[index] ** 0.5)
        median_se = float(np.median(studies.variance) ** 0.5)
        cells = formatting.format_values([studies.estimate[index], se], (0, median_se))
        return tuple(map(_replace_hyphens, cells))
    values = studies.raw_data[index].tolist()
    if studies.kind in ("means", "single means"):
        return tuple(
            cell
            for mean, sd, size in batched(values, 3, strict=True)
            for cell in (_replace_hyphens(f"{mean:.5g} ({sd:.4g})"), f"{size:,.0f}")
        )
    if studies.kind == "correlations":
        return (f"{values[1]:,.0f}",)
    return tuple(map(format_fraction, values[::2], values[1::2], strict=True))


def _replace_hyphens(number_text: str) -> str:
    """Return `number_text` with typographic minus signs."""
    return number_text.replace("-", "−")


def _format_total_cells(studies: Studies) -> tuple[str, ...]:
    """Return the column totals for `_format_data_cells`."""
    raw_data = studies.raw_data
    if studies.kind is None:
        return ()
    if studies.kind in ("counts", "proportions", *RATE_KINDS):
        events = raw_data[:, ::2].sum(axis=0)
        totals = raw_data[:, 1::2].sum(axis=0)
        return tuple(map(format_fraction, events, totals, strict=True))
    sizes = [f"{size:,.0f}" for size in get_group_sizes(studies.kind, raw_data).sum(axis=0)]
    if studies.kind == "correlations":
        return tuple(sizes)
    return tuple(cell for size in sizes for cell in ("", size))


def _iter_effect_summary(
    weights: dict[int, float], decimals: int, fit: FitData, is_overall: bool
) -> Iterator[ForestRow]:
    studies = fit.studies

    def build_pooled_row(label: str, estimate: float, interval: Interval) -> ForestRow:
        total_weight = sum(weights.get(line, 0) for line in studies.line_numbers)
        return replace(
            _build_estimate_row(studies, label if is_overall else "Subtotal", estimate, interval, decimals),
            is_pooled=True,
            left_cells=_format_total_cells(studies),
            right_cells=(number_format.format_percent(total_weight),) if total_weight else (),
        )

    if isinstance(fit, BayesianData) and fit.mu:
        yield build_pooled_row("Mean effect", fit.mu.median, fit.mu.interval)
        if fit.new_study and is_overall:
            yield _build_estimate_row(studies, "New study", None, fit.new_study.interval, decimals)
        if fit.tau:
            tau = formatting.format_estimate(fit.tau.median, fit.tau.interval)
            yield ForestRow(f"Between-study SD: τ = {tau}", kind="note")
    elif isinstance(fit, ConventionalData):
        model_name = formatting.CONVENTIONAL_MODEL_NAMES[fit.model]
        yield build_pooled_row(model_name, fit.effect.estimate, fit.effect.interval)
        if fit.prediction_interval and is_overall:
            yield _build_estimate_row(studies, "Prediction interval", None, fit.prediction_interval, decimals)
        if fit.q_p_value is not None:
            tau2 = f"τ² = {number_format.format_significant(fit.tau2, 2)}; " if fit.tau_method else ""
            q_test = formatting.format_q_test(fit.q, fit.df, fit.q_p_value)
            yield ForestRow(f"{tau2}I² = {fit.i2:.0f}%; {q_test}", kind="note")
        if fit.effect.p_value is not None and is_overall:
            p_value = number_format.format_p_value(fit.effect.p_value)
            yield ForestRow(f"Test of the overall effect: {p_value}", kind="note")


def _build_accuracy_panel(fit: FitData, panel_index: int) -> ForestPanel:
    """Return the panel of sensitivity (`panel_index` 0) or specificity (1)."""
    title, counts_heading = _ACCURACY_HEADINGS[panel_index]
    level = number_format.format_level(fit.level)
    header = ForestRow("Study", left_cells=(counts_heading,), text=f"{title}\n({level} CI)")
    rows = _assemble_rows(
        fit, partial(_build_accuracy_rows, panel_index), partial(_iter_accuracy_summary, panel_index)
    )
    return ForestPanel(rows, header, title, limits=(0, 1))


def _build_accuracy_rows(panel_index: int, fit: FitData) -> list[ForestRow]:
    proportions = formatting.compute_study_accuracy(fit.studies, fit.level)[panel_index]
    rows = []
    for name, proportion in zip(fit.studies.names, proportions, strict=True):
        if proportion is None:
            rows.append(ForestRow(name, text="not studied"))
            continue
        fraction_text, estimate, interval = proportion
        text = formatting.format_proportion(estimate, interval, _ACCURACY_DECIMALS)
        rows.append(ForestRow(name, estimate, interval, text=text, left_cells=(fraction_text,)))
    return rows


def _iter_accuracy_summary(panel_index: int, fit: FitData, is_overall: bool) -> Iterator[ForestRow]:
    if not isinstance(fit, AccuracyData):
        return
    pooled = fit.pooled.proportions[panel_index]
    label = "Bivariate model" if is_overall else "Subtotal"
    text = formatting.format_proportion(pooled.estimate, pooled.interval, _ACCURACY_DECIMALS)
    yield ForestRow(label, pooled.estimate, pooled.interval, text=text, is_pooled=True)
    # The panels must have the same rows, so both get this one if either has a prediction interval.
    if is_overall and any(proportion.prediction_interval for proportion in fit.pooled.proportions):
        interval = pooled.prediction_interval
        text = f"({formatting.format_proportion(None, interval, _ACCURACY_DECIMALS)})" if interval else ""
        yield ForestRow("Prediction interval", range=interval, text=text, is_pooled=True)
