"""Diagnostic plots of the evidence: the variables that each study reports, and the fit of its figures."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from lepcvx.errors import format_count
from lepcvx.evidence import Probability, collect_variable_names
from lepcvx.formats import format_expression
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import messages
from lepcvx.report.number_format import ROUNDOFF_TOLERANCE
from lepcvx.report.plots import canvas
from lepcvx.report.plots.canvas import BLUE, GREY, TEXT_STYLE, VERMILION
from lepcvx.summary import FigureFit, Summary

# A larger evidence map is drawn as an image without labels, with at most MAX_MAP_BINS bins per side.
MAX_STUDIES = 100
MAX_VARIABLES = 40
MAX_MAP_BINS = 200
# The minimum absolute residual of an outlier, in standard errors.
LARGE_RESIDUAL = 2.0
# One marker for each labelled outlier, which limits their number.
OUTLIER_MARKERS = "^sDvp"

# (variable index, study index)
type _MapCell = tuple[int, int]


class _FitPoint(NamedTuple):
    figure_fit: FigureFit
    pooled: float
    reported: float


def plot_evidence_map(summary: Summary, ax: Axes | None = None) -> PlotFigure:
    """Plot studies against their reported variables. Marker area is proportional to the figure count."""
    figure_counts, measured_cells = _count_figures(summary)
    variable_count = len(summary.evidence.variables)
    study_count = len(summary.studies)
    if variable_count > MAX_VARIABLES or study_count > MAX_STUDIES:
        return _plot_binned_map(list(figure_counts), variable_count, study_count, ax)

    variable_labels = [
        canvas.format_label(messages.format_formula_label(variable.name), 28)
        for variable in summary.evidence.variables
    ]
    study_labels = [
        canvas.format_label(messages.format_study_label(study.name)) + ("" if study.weight else " (off)")
        for study in summary.studies
    ]
    # Lengths are in inches.
    variable_label_width = canvas.CHARACTER_WIDTH * max(map(len, variable_labels))
    study_label_width = canvas.CHARACTER_WIDTH * max(map(len, study_labels))
    is_rotated = variable_count * (variable_label_width + 0.15) > 3.6
    column_width = 0.19 if is_rotated else variable_label_width + 0.15
    content_width = max(variable_count * column_width, 2.6) + study_label_width
    height = 0.8 + 0.19 * study_count + (variable_label_width if is_rotated else 0)
    figure, ax = canvas.prepare_axes(ax, height, 0.4 + content_width)

    max_count = max(figure_counts.values(), default=1)
    for label, marker, face_color, cells in (
        ("Measured", "s", BLUE, sorted(measured_cells)),
        ("Only as a condition", "o", "white", sorted(figure_counts.keys() - measured_cells)),
    ):
        if cells:
            x, y = np.transpose(cells)
            areas = [max(8, 80 * figure_counts[cell] / max_count) for cell in cells]
            ax.scatter(x, y, s=areas, marker=marker, color=face_color, edgecolors=BLUE, label=label)
    ax.set_xticks(range(variable_count), variable_labels, rotation=90 if is_rotated else 0, **TEXT_STYLE)
    ax.set_yticks(range(study_count), study_labels, **TEXT_STYLE)
    ax.set(xlim=(-0.5, variable_count - 0.5), ylim=(study_count - 0.5, -0.5), axisbelow=True)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.grid(color="#e2e2e2", linewidth=0.6)
    if figure_counts:
        canvas.add_legend_below(ax, ax.get_legend_handles_labels()[0], gap=0.8)
    return figure


def _count_figures(summary: Summary) -> tuple[Counter[_MapCell], set[_MapCell]]:
    """Return the figure count of each cell, and the cells that are measured, not only conditioned on."""
    evidence = summary.evidence
    variable_indices = {variable.name: index for index, variable in enumerate(evidence.variables)}
    figure_counts: Counter[_MapCell] = Counter()
    measured_cells: set[_MapCell] = set()
    for study_index, study_fit in enumerate(summary.studies):
        for evidence_index in study_fit.evidence_indices:
            study = evidence.studies[evidence_index]
            if not study.is_enabled:
                continue
            for figure in study.figures:
                event_names = set(collect_variable_names(figure.quantity.event))
                names = event_names.union(
                    collect_variable_names(figure.quantity.given), collect_variable_names(study.within)
                )
                figure_counts.update((variable_indices[name], study_index) for name in names)
                measured_cells.update(
                    (variable_indices[name], study_index) for name in event_names if name not in study.by
                )
    return figure_counts, measured_cells


def _plot_binned_map(
    cells: list[_MapCell], variable_count: int, study_count: int, ax: Axes | None
) -> PlotFigure:
    """Plot the evidence map as an image, merging adjacent rows and columns beyond MAX_MAP_BINS."""
    from matplotlib.colors import ListedColormap

    figure, ax = canvas.prepare_axes(ax, 4.6)
    x, y = np.reshape(cells, (-1, 2)).T
    bin_counts = (min(study_count, MAX_MAP_BINS), min(variable_count, MAX_MAP_BINS))
    histogram = np.histogram2d(y, x, bin_counts, [(0, study_count), (0, variable_count)])[0]
    extent = (0.5, variable_count + 0.5, study_count + 0.5, 0.5)
    colormap = ListedColormap(["white", BLUE])
    ax.imshow(histogram > 0, colormap, aspect="auto", interpolation="none", vmin=0, vmax=1, extent=extent)
    ax.locator_params(integer=True)
    ax.set_xlabel(f"{format_count(variable_count, 'variable')}, in order", **TEXT_STYLE)
    ax.set_ylabel(f"{format_count(study_count, 'study', 'studies')}, in order", **TEXT_STYLE)
    return figure


def plot_fit(summary: Summary, ax: Axes | None = None) -> PlotFigure:
    """Plot each reported probability against its pooled value, and label the largest outliers."""
    points = _collect_fit_points(summary)
    outlier_indices = _find_outliers(points)
    coordinates = np.reshape([(point.pooled, point.reported) for point in points], (-1, 2))
    figure, ax = canvas.prepare_axes(ax, 4.4 + 0.2 * len(outlier_indices))
    x, y = np.delete(coordinates, outlier_indices, axis=0).T
    ax.scatter(x, y, s=20, color=BLUE, alpha=0.55, linewidths=0, rasterized=len(points) > 1000)
    for marker, index in zip(OUTLIER_MARKERS, outlier_indices, strict=False):
        figure_fit, pooled, reported = points[index]
        study_label = canvas.format_label(messages.format_study_label(figure_fit.study), 24)
        quantity_label = messages.format_formula_label(format_expression(figure_fit.figure.quantity))
        ax.scatter(
            pooled,
            reported,
            s=48,
            marker=marker,
            color="none",
            edgecolors=VERMILION,
            label=f"{study_label}: {canvas.format_label(quantity_label, 44)}",
            linewidths=1.4,
        )
    limits = _configure_fit_scale(ax, coordinates)
    ax.plot(limits, limits, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    ax.set(xlim=limits, ylim=limits)
    ax.set_xlabel("Pooled probability", **TEXT_STYLE)
    ax.set_ylabel("Reported probability", **TEXT_STYLE)
    if outlier_indices:
        canvas.add_legend_below(ax, ax.get_legend_handles_labels()[0], gap=4.6, column_count=1, font_size=8)
    return figure


def _collect_fit_points(summary: Summary) -> list[_FitPoint]:
    """Return a point for each probability figure. A reported range gives its value nearest the pooled one."""
    points = []
    for figure_fit in summary.fit:
        figure = figure_fit.figure
        if figure_fit.pooled is not None and isinstance(figure.quantity, Probability):
            low = figure.low or 0
            high = 1 if figure.high is None else figure.high
            reported = float(min(max(figure_fit.pooled, low), high))
            points.append(_FitPoint(figure_fit, figure_fit.pooled, reported))
    return points


def _find_outliers(points: list[_FitPoint]) -> list[int]:
    """Return the indices of the outliers to label. `points` is sorted worst fit first."""
    # Only one point per study is labelled, so that a single outlying study cannot use every marker.
    index_by_study: dict[str, int] = {}
    for index, point in enumerate(points):
        if abs(point.figure_fit.residual or 0) >= LARGE_RESIDUAL:
            index_by_study.setdefault(point.figure_fit.study, index)
    return list(index_by_study.values())[: len(OUTLIER_MARKERS)]


def _configure_fit_scale(ax: Axes, coordinates: np.ndarray) -> tuple[float, float]:
    """Use symlog scales if the positive `coordinates` span a ratio above 300. Return the common limits."""
    positive_values = coordinates[coordinates > ROUNDOFF_TOLERANCE]
    max_value = positive_values.max() if positive_values.size else 1.0
    if not positive_values.size or max_value <= 300 * positive_values.min():
        return -0.04 * max_value, 1.06 * max_value
    # The scale is linear below the smallest positive value, so that an exact zero can be plotted.
    linear_threshold = 10.0 ** math.floor(math.log10(positive_values.min()))
    ax.set_xscale("symlog", linthresh=linear_threshold)
    ax.set_yscale("symlog", linthresh=linear_threshold)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axis.set_major_formatter("{x:g}")
    has_zero = positive_values.size < coordinates.size
    return (-0.2 if has_zero else 0.9) * linear_threshold, 1.4 * max_value
