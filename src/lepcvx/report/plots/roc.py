"""The ROC plot of the studies, the pooled point or curve, and the bivariate model.

Plot coordinates are (x, y) = (1 - specificity, sensitivity). Drawing functions return their legend handles.
"""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from lepcvx.errors import format_count
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import messages
from lepcvx.report.number_format import ColumnFormat
from lepcvx.report.plots import canvas
from lepcvx.report.plots.accuracy import describe_direct_estimates
from lepcvx.report.plots.canvas import (
    BLACK,
    BLUE,
    LIGHT_BLUE,
    LIGHT_GREY,
    SMALL_TEXT_STYLE,
    TEXT_STYLE,
    VERMILION,
)
from lepcvx.report.plots.forest_rows import get_point_estimate, list_plot_notes
from lepcvx.report.view_sections import describe_replacement
from lepcvx.report.views import AccuracyPair, AccuracyView, BestCutOff, BivariateFitView, RocPoints
from lepcvx.summary import Interval, Summary

if TYPE_CHECKING:
    from matplotlib.artist import Artist

# Lengths are in inches.
AXES_SIZE = 3.9
LEFT_MARGIN = 0.7
TITLE_MARGIN = 0.4
XLABEL_MARGIN = 0.65
LINE_HEIGHT = 0.165
# Areas are in square points.
MAX_MARKER_AREA = 260.0
MIN_MARKER_AREA = 12.0
# A cut-off is not labelled if it is within this (x, y) distance of a labelled one.
MIN_LABEL_DISTANCE = (0.13, 0.045)
# The x range and the y range of a cut-off's label, relative to its point.
LABEL_EXTENT = ((0.02, 0.1), (-0.06, -0.02))
# Widths are in characters.
MAX_LEGEND_WIDTH = 64
MAX_CUT_OFF_LENGTH = 16

_LEGEND_FORMAT = ColumnFormat(2)


def plot_roc(summary: Summary, accuracy: AccuracyView, ax: Axes | None = None) -> PlotFigure:
    """Plot `accuracy` in ROC space."""
    is_new_figure = ax is None
    level = messages.format_confidence_level(summary)
    figure, ax = canvas.prepare_axes(ax, AXES_SIZE)
    handles = _draw_curve(ax, accuracy, level) if accuracy.curve else []
    if accuracy.has_chosen_cut_off:
        handles += _draw_studies(ax, summary, accuracy.pairs[0])
        name = "Summary" if accuracy.pairs[0].conflicts else "Pooled"
        handles += draw_pooled_accuracy(ax, accuracy.pairs[0], level, name)
    if accuracy.bivariate:
        handles += _draw_bivariate_fit(ax, accuracy.bivariate, level)
    finish_roc_axes(ax, summary, accuracy.name, handles, figure if is_new_figure else None)
    return figure


def finish_roc_axes(
    ax: Axes, summary: Summary, name: str, handles: Sequence[Artist], new_figure: PlotFigure | None
) -> None:
    """Add the diagonal, labels, title `name` and legend to `ax`, and size `new_figure` to fit them."""
    ax.plot([0, 1], [0, 1], color=LIGHT_GREY, linewidth=0.7, zorder=0)
    handles = [
        *handles,
        *(handle for note in list_plot_notes(summary) for handle in draw_legend_note(ax, note)),
    ]
    ticks = np.linspace(0, 1, 6)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=ticks, yticks=ticks, aspect="equal")
    ax.set_xlabel("1 − specificity", **TEXT_STYLE)
    ax.set_ylabel("Sensitivity", **TEXT_STYLE)
    title = textwrap.fill(canvas.format_label(messages.format_formula_label(name), 90), 48)
    ax.set_title(title, loc="left", pad=10, fontweight="bold", **TEXT_STYLE)
    if handles:
        canvas.add_legend_below(ax, handles, gap=4.6, column_count=1, font_size=SMALL_TEXT_STYLE["fontsize"])
    if new_figure:
        legend_line_count = sum(1 + str(handle.get_label()).count("\n") for handle in handles)
        axes_y = XLABEL_MARGIN + LINE_HEIGHT * legend_line_count
        width = AXES_SIZE + 1.6 * LEFT_MARGIN
        height = axes_y + AXES_SIZE + TITLE_MARGIN + LINE_HEIGHT * title.count("\n")
        new_figure.set_layout_engine("none")
        new_figure.set_size_inches(width, height)
        ax.set_position((LEFT_MARGIN / width, axes_y / height, AXES_SIZE / width, AXES_SIZE / height))


def get_study_points(pair: AccuracyPair) -> dict[int, tuple[float, float]]:
    """Return (sensitivity, specificity) by study index, for each study that gives both."""
    points = {}
    study_answers = zip(pair.sensitivity.by_study, pair.specificity.by_study, strict=False)
    for study_index, answers in enumerate(study_answers):
        sensitivity, specificity = map(get_point_estimate, answers)
        if sensitivity is not None and specificity is not None:
            points[study_index] = sensitivity, specificity
    return points


def to_coordinates(points: RocPoints) -> tuple[list[float], list[float]]:
    """Return the x values and the y values of `points`."""
    return [1 - specificity for _, specificity in points], [sensitivity for sensitivity, _ in points]


def _get_bounding_box(pair: AccuracyPair) -> tuple[Interval, Interval]:
    """Return the x range and the y range that the evidence allows."""
    sensitivity_range, specificity_range = (answer.range or (0.0, 1.0) for answer in pair.answers)
    return (1 - specificity_range[1], 1 - specificity_range[0]), sensitivity_range


def _get_pooled_point(pair: AccuracyPair) -> tuple[float, float] | None:
    """Return the pooled (x, y), or None unless both values are nearly fixed."""
    return pair.point and (1 - pair.point[1], pair.point[0])


def _format_legend_label(heading: str, value_texts: Sequence[str]) -> str:
    return f"{heading}:\nsensitivity {value_texts[0]}, specificity {value_texts[1]}"


def draw_legend_note(ax: Axes, text: str) -> list[Artist]:
    return [*ax.plot([], [], " ", label=textwrap.fill(text, MAX_LEGEND_WIDTH))]


def _draw_studies(ax: Axes, summary: Summary, pair: AccuracyPair) -> list[Artist]:
    """Draw a circle for each study that gives both values, with an area proportional to its size."""
    from matplotlib.lines import Line2D

    points = get_study_points(pair)
    if not points:
        return []
    sizes = []
    for study_index in points:
        study_answers = [answer.by_study[study_index] for answer in pair.answers]
        group_sizes = [answer.counts[0][1] for answer in study_answers if answer and answer.counts]
        has_both_groups = len(group_sizes) == len(study_answers)
        sizes.append(sum(group_sizes) if has_both_groups else summary.studies[study_index].size)
    areas = np.maximum(MAX_MARKER_AREA * np.array(sizes) / (max(sizes) or 1), MIN_MARKER_AREA)
    x, y = to_coordinates(tuple(points.values()))
    ax.scatter(x, y, s=areas, zorder=3, clip_on=False, facecolors="none", edgecolors=BLACK, linewidths=0.7)
    label = f"Studies that give both values ({len(points):,}), with area by size"
    return [Line2D([], [], lw=0, marker="o", mfc="none", mec=BLACK, mew=0.7, label=label)]


def draw_pooled_accuracy(
    ax: Axes, pair: AccuracyPair, level: str, name: str, color: str = BLUE, marker: str = "D"
) -> list[Artist]:
    """Draw the summary point of one test. On a conflict, it is at the direct estimates."""
    handles = _draw_point(ax, pair.with_direct_estimates(), level, name, color, marker)
    if pair.conflicts:
        test_name = canvas.format_label(messages.format_formula_label(pair.positive_label))
        handles += draw_legend_note(ax, describe_replacement(pair, test_name, _LEGEND_FORMAT))
    return handles


def _draw_point(ax: Axes, pair: AccuracyPair, level: str, name: str, color: str, marker: str) -> list[Artist]:
    """Draw the point of `pair`, or the hatched rectangle of allowed values if it is not fixed."""
    if any(answer.estimate is None or not answer.informed for answer in pair.answers):
        return draw_legend_note(
            ax, _format_legend_label(name, [_LEGEND_FORMAT.format_answer(answer) for answer in pair.answers])
        )
    point = _get_pooled_point(pair)
    if point:
        has_error_bars = _add_error_bars(ax, pair, point, color)
        value_texts = [
            _LEGEND_FORMAT.format_with_interval(answer.estimate or 0, answer.interval)
            for answer in pair.answers
        ]
        label = _format_legend_label(f"{name}, with {level} CIs" if has_error_bars else name, value_texts)
        return [*ax.plot(*point, marker, color=color, mec="white", mew=0.6, ms=8, zorder=6, label=label)]
    value_texts = [
        _LEGEND_FORMAT.format_value(answer.estimate or 0)
        if answer.nearly_fixed
        else _LEGEND_FORMAT.format_bounds(answer.range or (0, 1))
        for answer in pair.answers
    ]
    label = _format_legend_label(f"{name}, not fixed. The evidence allows", value_texts)
    (x_min, x_max), (y_min, y_max) = _get_bounding_box(pair)
    x = [x_min, x_max, x_max, x_min]
    y = [y_min, y_min, y_max, y_max]
    return [*ax.fill(x, y, fc="none", ec=color, lw=1.5, hatch="////", zorder=6, label=label)]


def _add_error_bars(ax: Axes, pair: AccuracyPair, point: tuple[float, float], color: str) -> bool:
    """Draw both confidence intervals through `point` if both exist, and return whether they do."""
    if not pair.sensitivity.interval or not pair.specificity.interval:
        return False
    x, y = point
    x_bounds = 1 - np.array(pair.specificity.interval)
    ax.plot([x, x], pair.sensitivity.interval, x_bounds, [y, y], color=color, lw=1.3, zorder=5)
    return True


def _draw_bivariate_fit(ax: Axes, fit: BivariateFitView, level: str) -> list[Artist]:
    value_texts = [
        _LEGEND_FORMAT.format_with_interval(proportion.estimate, proportion.interval)
        for proportion in (fit.sensitivity, fit.specificity)
    ]
    label = _format_legend_label("Bivariate model", value_texts)
    point = (1 - fit.specificity.estimate, fit.sensitivity.estimate)
    handles: list[Artist] = [*ax.plot(*point, "s", color=VERMILION, ms=7.5, zorder=5.5, label=label)]
    for region, line_style, name in (
        (fit.confidence_region, "--", "confidence"),
        (fit.prediction_region, ":", "prediction"),
    ):
        if region:
            label = f"Its {level} {name} region"
            handles += ax.plot(*to_coordinates(region), line_style, color=VERMILION, lw=1, label=label)
    return handles


def _draw_curve(ax: Axes, accuracy: AccuracyView, level: str) -> list[Artist]:
    """Draw the pooled ROC curve of a numeric test, over the band of curves that the evidence allows."""
    handles = draw_pooled_curve(ax, accuracy, level) + _draw_curve_band(ax, accuracy.curve)
    if accuracy.has_chosen_cut_off:
        return handles
    handles = _draw_study_curves(ax, accuracy.study_curves) + handles + _draw_cut_offs(ax, accuracy)
    return handles + (_draw_best_cut_off(ax, accuracy.best_cut_off, level) if accuracy.best_cut_off else [])


def draw_pooled_curve(
    ax: Axes,
    accuracy: AccuracyView,
    level: str,
    name: str = "Pooled",
    color: str = BLUE,
    marker: str = ".",
) -> list[Artist]:
    """Draw the pooled point at each cut-off, and the segments to the corners that the area includes."""
    label = f"{name}, at each cut-off"
    points = [point for point in map(_get_pooled_point, accuracy.curve) if point]
    if area := accuracy.area:
        interval_text = f" ({level} CI)" if area.nearly_fixed and area.interval else ""
        label += f"\nArea under the curve{interval_text}: {_LEGEND_FORMAT.format_answer(area)}"
        if points:
            for segment in ([(0, 0), points[0]], [points[-1], (1, 1)]):
                ax.plot(*np.transpose(segment), ":", color=color, lw=1.3, zorder=4)
    x, y = np.reshape(points, (-1, 2)).T
    return [*ax.plot(x, y, marker=marker, color=color, lw=1.3, ms=3.5, zorder=4, label=label)]


def _draw_study_curves(ax: Axes, study_curves: Sequence[tuple[int, RocPoints]]) -> list[Artist]:
    from matplotlib.lines import Line2D

    style: dict[str, Any] = {"color": "#b4b4b4", "lw": 0.5, "marker": "o", "ms": 2.5, "mew": 0}
    for _, points in study_curves:
        ax.plot(*to_coordinates(points), zorder=2, **style)
    count_text = format_count(len(dict(study_curves)), "study", "studies")
    return (
        [Line2D([], [], label=f"Each cohort at its own cut-offs ({count_text})", **style)]
        if study_curves
        else []
    )


def _draw_curve_band(ax: Axes, curve: Sequence[AccuracyPair]) -> list[Artist]:
    # Both coordinates are non-decreasing along the curve, so between two adjacent cut-offs it stays within
    # the rectangle that their bounding boxes span.
    boxes = [((0.0, 0.0), (0.0, 0.0)), *map(_get_bounding_box, curve), ((1.0, 1.0), (1.0, 1.0))]
    upper_edge = []
    lower_edge = []
    for (x_range, y_range), (next_x_range, next_y_range) in pairwise(boxes):
        upper_edge += [(x_range[0], next_y_range[1]), (next_x_range[0], next_y_range[1])]
        lower_edge += [(x_range[1], y_range[0]), (next_x_range[1], y_range[0])]
    x, y = np.transpose([(0.0, 0.0), *upper_edge, (1.0, 1.0), *lower_edge[::-1]])
    label = "Where the curve may run between cut-offs (not a CI)"
    return [*ax.fill(x, y, color=LIGHT_BLUE, alpha=0.5, lw=0, zorder=1, label=label)]


def _draw_cut_offs(ax: Axes, accuracy: AccuracyView) -> list[Artist]:
    """Mark and label the cut-offs in order of study count, skipping any whose label would overlap."""
    best = accuracy.best_cut_off
    labelled_points: list[tuple[float, float]] = []
    for pair in sorted(accuracy.pairs, key=lambda pair: -pair.study_count):
        point = _get_pooled_point(pair)
        if not point or (best and (pair.point == best.pair.point or _hides_error_bars(point, best.pair))):
            continue
        if all((abs(np.subtract(point, other)) > MIN_LABEL_DISTANCE).any() for other in labelled_points):
            labelled_points.append(point)
            _add_point_label(ax, pair.cut_off_label or "", point, BLACK, side=1)
    if not labelled_points:
        return []
    label = "Cut-offs that most studies used"
    return [*ax.plot(*np.transpose(labelled_points), "D", color=BLUE, ms=4.5, zorder=6, label=label)]


def _hides_error_bars(point: tuple[float, float], pair: AccuracyPair) -> bool:
    """Return whether the label of `point` would overlap an error bar of `pair`."""
    centre = _get_pooled_point(pair)
    if not (centre and pair.sensitivity.interval and pair.specificity.interval):
        return False
    x, y = centre
    x_bounds = 1 - pair.specificity.interval[1], 1 - pair.specificity.interval[0]
    left, right = np.add(point[0], LABEL_EXTENT[0])
    bottom, top = np.add(point[1], LABEL_EXTENT[1])
    return any(
        x_min < right and left < x_max and y_min < top and bottom < y_max
        for (x_min, x_max), (y_min, y_max) in ((x_bounds, (y, y)), ((x, x), pair.sensitivity.interval))
    )


def _draw_best_cut_off(ax: Axes, best: BestCutOff, level: str) -> list[Artist]:
    cut_off_label = canvas.format_label(best.pair.cut_off_label or "", MAX_CUT_OFF_LENGTH)
    name = f"Greatest Youden index ({_LEGEND_FORMAT.format_value(best.youden_index)}), at {cut_off_label}"
    handles = _draw_point(ax, best.pair, level, name, VERMILION, "s")
    handles += (
        handle for text in describe_direct_estimates([best.pair]) for handle in draw_legend_note(ax, text)
    )
    point = _get_pooled_point(best.pair)
    assert point
    # Near the left or the top edge, there is no space for a label on that side.
    has_space = point[0] > MIN_LABEL_DISTANCE[0] and point[1] < 1 - MIN_LABEL_DISTANCE[1]
    _add_point_label(ax, cut_off_label, point, VERMILION, side=-1 if has_space else 1)
    count_text = format_count(best.pair.study_count, "study", "studies")
    return handles + draw_legend_note(
        ax, f"This cut-off, used by {count_text}, was chosen from these data, which overstates its accuracy."
    )


def _add_point_label(ax: Axes, text: str, point: tuple[float, float], color: str, side: int) -> None:
    """Draw `text` below and to the right of `point` if `side` is 1, and above and to the left if it is -1."""
    ax.annotate(
        canvas.format_label(text, MAX_CUT_OFF_LENGTH),
        point,
        (6 * side, -6 * side),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        va="top" if side > 0 else "bottom",
        color=color,
        bbox={"fc": "white", "ec": "none", "alpha": 0.85, "pad": 0.8},
        zorder=7,
        **SMALL_TEXT_STYLE,
    )
