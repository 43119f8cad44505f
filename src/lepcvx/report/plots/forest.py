"""Draw a forest plot from generic rows and text columns, in one panel or several side by side."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report.plots import canvas
from lepcvx.report.plots.canvas import (
    BLACK,
    BLUE,
    GREY,
    LIGHT_BLUE,
    LIGHT_GREY,
    POINTS_PER_INCH,
    SMALL_TEXT_STYLE,
    TEXT_STYLE,
)
from lepcvx.report.plots.text_columns import TextColumns, TextRow, draw_text, make_offset_transform
from lepcvx.summary import Interval

# Lengths are in points.
ROW_HEIGHT = 13.5
LINE_HEIGHT = 11.0
FIGURE_MARGIN = 8.0
SINGLE_AXES_WIDTH = 170.0
# Areas are in square points. The minimum keeps a study with a very small weight visible.
MAX_MARKER_AREA = 90.0
MIN_MARKER_AREA = 5.0


@dataclass(frozen=True)
class ForestRow:
    """One row of a forest plot. Values are on the display scale: ratios, not log ratios.

    interval: drawn as a thin line, or as a diamond if `is_pooled`.
    range: drawn as a thick bar. It also serves for a prediction interval.
    weight: the marker area is proportional to it. None gives a default area.
    text: the first column to the right of the axes.
    is_pooled: whether this is a summary row, which is bold and blue.
    left_cells: the columns between `label` and the axes. Trailing cells may be omitted.
    right_cells: the columns after `text`. Trailing cells may be omitted.
    is_secondary: whether this is the lesser of two summary rows, with a hollow diamond and plain text.
    kind: a heading is bold and a note is grey. The label of either extends across the left columns.
    """

    label: str
    point: float | None = None
    interval: Interval | None = None
    range: Interval | None = None
    weight: float | None = None
    text: str = ""
    is_pooled: bool = False
    left_cells: tuple[str, ...] = ()
    right_cells: tuple[str, ...] = ()
    kind: Literal["data", "heading", "note"] = "data"
    is_secondary: bool = False


@dataclass(frozen=True)
class ForestPanel:
    """The rows and options of one axes.

    header: the column titles, in the text fields of a row. A title may contain newlines.
    reference: the x value of a vertical reference line.
    side_labels: the labels to the left and to the right of `reference`.
    limits: the x limits, or None to compute them. An arrow marks a value beyond them.
    interval_name, range_name: the legend labels of lines and of bars. An empty one has no legend entry.
    notes: the lines below the figure. Only those of the first panel are drawn.
    """

    rows: Sequence[ForestRow]
    header: ForestRow | None = None
    xlabel: str = ""
    is_log_scale: bool = False
    reference: float | None = None
    side_labels: tuple[str, str] | None = None
    limits: Interval | None = None
    interval_name: str = ""
    range_name: str = ""
    notes: Sequence[str] = ()


class _FooterLayout(NamedTuple):
    """Distances below the axes, in points."""

    xlabel_offset: float
    legend_offset: float
    height: float


def draw_forest_panels(
    panels: Sequence[ForestPanel], axes: Sequence[Axes] | None = None, *, title: str = ""
) -> PlotFigure:
    """Draw `panels` side by side, on `axes` or on a new figure.

    All panels have the same number of rows, and only the first shows the row labels.
    """
    title = canvas.format_label(title, 120)
    panel_columns = [_build_text_columns(panel, has_labels=index == 0) for index, panel in enumerate(panels)]
    header_height = LINE_HEIGHT * max(len(columns.header_rows) for columns in panel_columns) + 4
    footer_height = max(_compute_footer_layout(panel).height for panel in panels)
    axes = axes or _create_axes(panels[0], panel_columns, header_height, footer_height, title)
    for panel, columns, ax in zip(panels, panel_columns, axes, strict=True):
        figure, _ = canvas.prepare_axes(ax, 0)
        limits = _configure_axes(ax, panel)
        _draw_points(ax, panel.rows, limits)
        _draw_intervals(ax, panel.rows, limits)
        _draw_footer(ax, panel, limits)
        columns.draw_columns(ax)
        if columns is panel_columns[0]:
            title_text = ax.set_title(title, loc="left", y=1, fontweight="bold", **TEXT_STYLE)
            title_text.set_transform(make_offset_transform(ax, -columns.left_width, header_height + 8))
            for index, note in enumerate(panel.notes):
                y_offset = footer_height + LINE_HEIGHT * (index + 0.7)
                draw_text(ax, note, (0, 0), (-columns.left_width, -y_offset), color=GREY)
    return figure


def compute_axis_limits(rows: Sequence[ForestRow], reference: float | None, is_log_scale: bool) -> Interval:
    """Return x limits that contain `reference`, every point, and every pooled interval and range.

    A bound of a study or of a secondary row is included only if it is within 1.5 times that extent, so
    that one wide interval does not compress the rest.
    """

    def to_axis_scale(values: Iterable[float | None]) -> list[float]:
        finite_values = [value for value in values if value is not None and math.isfinite(value)]
        return [math.log(value) for value in finite_values if value > 0] if is_log_scale else finite_values

    def collect_bounds(is_pooled: bool) -> list[float]:
        return to_axis_scale(
            bound
            for row in rows
            if (row.is_pooled and not row.is_secondary) == is_pooled
            for bound in (*(row.interval or ()), *(row.range or ()))
        )

    points = to_axis_scale([reference, *(row.point for row in rows)])
    required_values = points + collect_bounds(is_pooled=True) or [0.0]
    low = min(required_values)
    high = max(required_values)
    max_extension = 1.5 * (high - low) or math.inf
    visible_values = required_values + [
        bound
        for bound in collect_bounds(is_pooled=False)
        if low - max_extension <= bound <= high + max_extension
    ]
    low = min(visible_values)
    high = max(visible_values)
    padding = 0.06 * (high - low) if high - low > 1e-6 * abs(high) else 0.2 * abs(high) or 0.1
    low -= padding
    high += padding
    # Clamping prevents overflow and underflow in exp.
    return (math.exp(max(low, -690)), math.exp(min(high, 690))) if is_log_scale else (low, high)


def set_log_axis(ax: Axes, limits: Interval) -> None:
    """Give `ax` a logarithmic x axis, with a tick density that suits `limits`."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    ax.set_xscale("log")
    decades = math.log10(limits[1]) - math.log10(limits[0])
    if decades < 0.8:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2 else (1,), numticks=6))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _build_text_columns(panel: ForestPanel, has_labels: bool) -> TextColumns:
    def to_text_row(row: ForestRow) -> TextRow:
        is_empty = row.point is None and not row.interval and not row.range
        is_bold = row.kind == "heading" or (row.is_pooled and row.point is not None and not row.is_secondary)
        return TextRow(
            label=row.label if has_labels else "",
            left_cells=row.left_cells,
            right_cells=(row.text, *row.right_cells),
            is_bold=is_bold,
            color=GREY if is_empty and not (is_bold or row.is_pooled) else BLACK,
            spans_columns=row.kind != "data",
        )

    header = to_text_row(panel.header) if panel.header else None
    return TextColumns([to_text_row(row) for row in panel.rows], header)


def _create_axes(
    first_panel: ForestPanel,
    panel_columns: Sequence[TextColumns],
    header_height: float,
    footer_height: float,
    title: str,
) -> list[Axes]:
    """Return one axes per panel, on a new figure that is sized to fit the surrounding text."""
    from matplotlib.figure import Figure

    axes_width = SINGLE_AXES_WIDTH if len(panel_columns) == 1 else 0.7 * SINGLE_AXES_WIDTH
    panel_widths = [
        columns.left_width + axes_width + columns.right_width + FIGURE_MARGIN for columns in panel_columns
    ]
    title_width = canvas.measure_text_width(title, TEXT_STYLE["fontsize"], is_bold=True)
    note_widths = [
        canvas.measure_text_width(note, SMALL_TEXT_STYLE["fontsize"]) for note in first_panel.notes
    ]
    figure_width = max(sum(panel_widths), max([title_width, *note_widths]) + FIGURE_MARGIN) + FIGURE_MARGIN
    axes_y = FIGURE_MARGIN + footer_height + LINE_HEIGHT * len(first_panel.notes)
    axes_height = ROW_HEIGHT * (len(first_panel.rows) + 0.4)
    title_height = 2 * LINE_HEIGHT if title else 0
    figure_height = axes_y + axes_height + header_height + title_height + FIGURE_MARGIN
    figure = Figure(figsize=(figure_width / POINTS_PER_INCH, figure_height / POINTS_PER_INCH))
    figure.set_layout_engine("none")
    axes = []
    panel_x = FIGURE_MARGIN
    for columns, panel_width in zip(panel_columns, panel_widths, strict=True):
        rectangle = (
            (panel_x + columns.left_width) / figure_width,
            axes_y / figure_height,
            axes_width / figure_width,
            axes_height / figure_height,
        )
        axes.append(figure.add_axes(rectangle))
        panel_x += panel_width
    return axes


def _compute_footer_layout(panel: ForestPanel) -> _FooterLayout:
    xlabel_offset = 18 + LINE_HEIGHT * bool(panel.side_labels)
    legend_offset = xlabel_offset + (LINE_HEIGHT + 3) * bool(panel.xlabel)
    height = legend_offset + LINE_HEIGHT * bool(panel.interval_name or panel.range_name)
    return _FooterLayout(xlabel_offset, legend_offset, height)


def _configure_axes(ax: Axes, panel: ForestPanel) -> Interval:
    """Set the scale, ticks and limits, draw the reference line, and return the x limits."""
    limits = panel.limits or compute_axis_limits(panel.rows, panel.reference, panel.is_log_scale)
    if panel.is_log_scale:
        set_log_axis(ax, limits)
    else:
        ax.locator_params(axis="x", nbins=5 if limits[1] - limits[0] > 0.05 else 3)
        # Format each tick in full, since matplotlib's shared offset text is easy to overlook.
        ax.xaxis.set_major_formatter("{x:zg}")
    ax.set(xlim=limits, ylim=(len(panel.rows) - 0.3, -0.7), facecolor="none")
    ax.tick_params(axis="x", labelsize=SMALL_TEXT_STYLE["fontsize"])
    ax.spines["left"].set_visible(False)
    if panel.reference is not None and limits[0] <= panel.reference <= limits[1]:
        ax.axvline(panel.reference, color=GREY, linewidth=0.7, zorder=1.5)
    return limits


def _draw_points(ax: Axes, rows: Sequence[ForestRow], limits: Interval) -> None:
    max_weight = max((row.weight or 0 for row in rows if not row.is_pooled), default=0) or 1

    def compute_area(row: ForestRow) -> float:
        if row.is_pooled:
            return 36.0
        if row.weight is None:
            return 20.0
        return max(MIN_MARKER_AREA, MAX_MARKER_AREA * row.weight / max_weight)

    # Squares are grey, so that an interval narrower than its square remains visible.
    for is_pooled, marker, color in ((False, "s", "#8c8c8c"), (True, "D", BLUE)):
        points = [
            (row.point, y, compute_area(row))
            for y, row in enumerate(rows)
            if row.is_pooled == is_pooled and not _is_diamond(row)
            if row.point is not None and limits[0] <= row.point <= limits[1]
        ]
        if points:
            x_values, y_values, areas = zip(*points, strict=True)
            ax.scatter(
                x_values,
                y_values,
                s=areas,
                marker=marker,
                facecolors=[color] * len(points),
                edgecolors=color if is_pooled else GREY,
                linewidths=0.6,
                zorder=3,
                clip_on=False,
            )


def _draw_intervals(ax: Axes, rows: Sequence[ForestRow], limits: Interval) -> None:
    """Draw the range bar, the interval and the overflow arrows of each row."""
    from matplotlib.collections import LineCollection

    segments = []
    segment_colors = []
    for y, row in enumerate(rows):
        color = BLUE if row.is_pooled else BLACK
        if row.range:
            _draw_range_bar(ax, row.range, y, row.is_pooled, limits)
        if row.interval and _is_diamond(row):
            low, high, centre = (_clip_value(x, limits) for x in (*row.interval, row.point or 0.0))
            y_values = [y, y - 0.36, y, y + 0.36]
            ax.fill(
                [low, centre, high, centre],
                y_values,
                fc="white" if row.is_secondary else BLUE,
                ec=BLUE,
                lw=0.8,
                zorder=3,
            )
        elif row.interval:
            segments.append([(_clip_value(bound, limits), y) for bound in row.interval])
            segment_colors.append(color)
        values = [*(row.range or ()), *(row.interval or ()), *(() if row.point is None else (row.point,))]
        if values and min(values) < limits[0]:
            ax.plot(limits[0], y, marker="<", markersize=4, color=color, clip_on=False)
        if values and max(values) > limits[1]:
            ax.plot(limits[1], y, marker=">", markersize=4, color=color, clip_on=False)
    lines = LineCollection(segments, colors=segment_colors, linewidths=0.9, zorder=4)
    ax.add_collection(lines, autolim=False)


def _draw_range_bar(ax: Axes, bounds: Interval, y: int, is_pooled: bool, limits: Interval) -> None:
    x_values = [_clip_value(bound, limits) for bound in bounds]
    bar_color = LIGHT_BLUE if is_pooled else LIGHT_GREY
    ax.plot(x_values, [y, y], solid_capstyle="butt", color=bar_color, linewidth=6, zorder=1)
    # End markers keep a very narrow bar visible.
    visible_bounds = [bound for bound in bounds if limits[0] <= bound <= limits[1]]
    if visible_bounds:
        ax.plot(
            visible_bounds, [y] * len(visible_bounds), "|", color=BLUE if is_pooled else GREY, markersize=6
        )


def _draw_footer(ax: Axes, panel: ForestPanel, limits: Interval) -> None:
    """Draw the side labels, the x label and the legend."""
    layout = _compute_footer_layout(panel)
    if panel.side_labels and panel.reference is not None:
        reference = _clip_value(panel.reference, limits)
        x_fraction = ax.transLimits.transform(ax.transScale.transform((reference, 0)))[0]
        left_label, right_label = (canvas.format_label(label, 40) for label in panel.side_labels)
        draw_text(ax, f"← {left_label}", (x_fraction, 0), (-4, -23), ha="right")
        draw_text(ax, f"{right_label} →", (x_fraction, 0), (4, -23))
    ax.set_xlabel(
        canvas.format_label(panel.xlabel, 60), labelpad=layout.xlabel_offset - 15, **SMALL_TEXT_STYLE
    )
    _draw_legend(ax, panel, layout.legend_offset)


def _draw_legend(ax: Axes, panel: ForestPanel, y_offset: float) -> None:
    from matplotlib.lines import Line2D

    handles = []
    if panel.interval_name and any(row.interval for row in panel.rows):
        style: dict[str, Any] = {"color": BLUE, "lw": 0, "marker": "D"}
        if any(row.interval and not row.is_pooled for row in panel.rows):
            style = {"color": BLACK, "lw": 0.9}
        handles.append(Line2D([], [], label=panel.interval_name, **style))
    if panel.range_name and any(row.range for row in panel.rows):
        color = LIGHT_GREY if any(row.range and not row.is_pooled for row in panel.rows) else LIGHT_BLUE
        handles.append(Line2D([], [], color=color, lw=6, solid_capstyle="butt", label=panel.range_name))
    if handles:
        font_size = SMALL_TEXT_STYLE["fontsize"]
        canvas.add_legend_below(ax, handles, y_offset / font_size, font_size=font_size)


def _is_diamond(row: ForestRow) -> bool:
    return row.is_pooled and row.point is not None and row.interval is not None


def _clip_value(value: float, limits: Interval) -> float:
    return min(max(value, limits[0]), limits[1])
