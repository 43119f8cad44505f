"""Several tests on one ROC plot, with the points of each comparative study joined."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lepcvx.errors import InputError, format_count
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import messages
from lepcvx.report.plots import canvas, roc
from lepcvx.report.plots.canvas import BLACK, BLUE, GREY, VERMILION
from lepcvx.report.views import AccuracyView, ReportViews, RocPoints
from lepcvx.summary import Summary

if TYPE_CHECKING:
    from matplotlib.artist import Artist

# An Okabe-Ito colour and a marker for each test, so that tests differ in greyscale too.
TEST_STYLES = (
    (BLUE, "o"),
    (VERMILION, "s"),
    ("#009e73", "^"),
    ("#cc79a7", "D"),
    ("#e69f00", "v"),
    (BLACK, "P"),
)
MAX_TESTS = len(TEST_STYLES)


def plot_tests(summary: Summary, views: ReportViews, ax: Axes | None = None) -> PlotFigure:
    """Plot the studies and the pooled accuracy of the first MAX_TESTS tests in `views`."""
    accuracies = views.accuracies[:MAX_TESTS]
    if not accuracies:
        raise InputError('the evidence names no test to plot. Ask a query such as "sensitivity(Scan, Clot)".')
    is_new_figure = ax is None
    figure, ax = canvas.prepare_axes(ax, roc.AXES_SIZE)
    level = messages.format_confidence_level(summary)
    has_one_condition = len({accuracy.condition for accuracy in accuracies}) == 1
    handles: list[Artist] = []
    for accuracy, (color, marker) in zip(accuracies, TEST_STYLES, strict=False):
        name = messages.format_formula_label(accuracy.test if has_one_condition else accuracy.name)
        study_count = _draw_study_points(ax, accuracy, color, marker)
        name = f"{canvas.format_label(name, 30)} ({format_count(study_count, 'study', 'studies')})"
        if accuracy.has_chosen_cut_off:
            handles += roc.draw_pooled_accuracy(ax, accuracy.pairs[0], level, name, color, marker)
        else:
            handles += roc.draw_pooled_curve(ax, accuracy, level, name, color, marker)
    label = "Open marks are studies, and filled marks their summaries"
    handles += ax.plot([], [], "o", mfc="none", mec=GREY, mew=0.7, ms=4.5, label=label)
    handles += _draw_links(ax, accuracies)
    if views.test_count > len(accuracies):
        handles += roc.draw_legend_note(
            ax, f"These are the first {len(accuracies)} of {views.test_count:,} tests."
        )
    title = f"Tests for {accuracies[0].condition}" if has_one_condition else "Tests"
    roc.finish_roc_axes(ax, summary, title, handles, figure if is_new_figure else None)
    return figure


def _get_points_by_study(accuracy: AccuracyView) -> dict[int, RocPoints]:
    """Return the points of each study by its index: one at a chosen cut-off, or else one per cut-off."""
    if accuracy.has_chosen_cut_off:
        return {index: (point,) for index, point in roc.get_study_points(accuracy.pairs[0]).items()}
    points_by_study: dict[int, RocPoints] = {}
    for index, points in accuracy.study_curves:
        points_by_study[index] = points_by_study.get(index, ()) + points
    return points_by_study


def _draw_study_points(ax: Axes, accuracy: AccuracyView, color: str, marker: str) -> int:
    """Draw the points of all studies of `accuracy`, and return the number of those studies."""
    points_by_study = _get_points_by_study(accuracy)
    x, y = roc.to_coordinates(tuple(point for points in points_by_study.values() for point in points))
    # A study may have dozens of cut-offs, whose marks must not hide the curves.
    area, opacity = (22, 1.0) if accuracy.has_chosen_cut_off else (9, 0.45)
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": color, "linewidths": 0.7, "alpha": opacity}
    ax.scatter(x, y, s=area, marker=marker, zorder=3, clip_on=False, **style)
    return len(points_by_study)


def _draw_links(ax: Axes, accuracies: Sequence[AccuracyView]) -> list[Artist]:
    """Join the points that one study gives for different tests of one condition, if it gives one for each."""
    from matplotlib.lines import Line2D

    points_by_study: dict[tuple[int, str], list[RocPoints]] = {}
    for accuracy in accuracies:
        for index, points in _get_points_by_study(accuracy).items():
            points_by_study.setdefault((index, accuracy.condition), []).append(points)
    style: dict[str, Any] = {"color": GREY, "lw": 0.6, "linestyle": "--"}
    linked_indices = set()
    for (index, _), test_points in points_by_study.items():
        single_points = tuple(points[0] for points in test_points if len(points) == 1)
        if len(single_points) > 1:
            ax.plot(*roc.to_coordinates(single_points), zorder=2, **style)
            linked_indices.add(index)
    handles: list[Artist] = []
    if linked_indices:
        handles.append(
            Line2D([], [], label=f"Tests compared in one study ({len(linked_indices):,})", **style)
        )
    test_counts = Counter(accuracy.condition for accuracy in accuracies)
    if any(len(points) < test_counts[condition] for (_, condition), points in points_by_study.items()):
        caution = "The summaries rest on different studies, whose subjects may differ."
        if linked_indices:
            caution += " Compare the tests by the dashed lines."
        handles += roc.draw_legend_note(ax, caution)
    return handles
