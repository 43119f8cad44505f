"""Columns of text on both sides of a plot. Lengths are in points, independent of the axes size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest
from typing import TYPE_CHECKING, Any

from lepcvx.lazy_types import Axes
from lepcvx.report.plots import canvas
from lepcvx.report.plots.canvas import SMALL_TEXT_STYLE

if TYPE_CHECKING:
    from matplotlib.transforms import Transform

COLUMN_GAP = 10.0


@dataclass(frozen=True)
class TextRow:
    """The text of one plot row. If `spans_columns`, its `label` may extend across the left columns."""

    label: str
    left_cells: tuple[str, ...]
    right_cells: tuple[str, ...]
    is_bold: bool
    color: str
    spans_columns: bool

    @property
    def style(self) -> dict[str, Any]:
        return {"fontweight": "bold" if self.is_bold else "normal", "color": self.color}

    def measure_width(self, text: str) -> float:
        """Return the width of `text` in this row's font."""
        return canvas.measure_text_width(text, SMALL_TEXT_STYLE["fontsize"], self.is_bold)


class TextColumns:
    """Left-aligned labels and right-aligned cells, in columns that are sized to their content.

    header_rows: one row for each line of the column titles.
    left_width, right_width: the total width to the left and to the right of the axes.
    """

    def __init__(self, rows: Sequence[TextRow], header: TextRow | None) -> None:
        self._rows = [
            replace(
                row,
                label=canvas.format_label(row.label, 90 if row.spans_columns else 34),
                left_cells=tuple(canvas.format_label(cell, 44) for cell in row.left_cells),
                right_cells=tuple(canvas.format_label(cell, 44) for cell in row.right_cells),
            )
            for row in rows
        ]
        self.header_rows = _split_header(header) if header else []
        all_rows = [*self.header_rows, *self._rows]
        left_widths = _compute_column_widths(
            [list(map(row.measure_width, row.left_cells)) for row in all_rows]
        )
        right_widths = _compute_column_widths(
            [list(map(row.measure_width, row.right_cells)) for row in all_rows]
        )
        left_total = sum(left_widths)
        self.left_width = COLUMN_GAP + max(
            row.measure_width(row.label) + (0 if row.spans_columns else left_total) for row in all_rows
        )
        self.right_width = max(sum(right_widths), COLUMN_GAP)
        # The offset of each column's right edge from the nearer side of the axes.
        self._left_offsets = [edge - left_total - COLUMN_GAP for edge in accumulate(left_widths)]
        self._right_offsets = list(accumulate(right_widths))

    def draw_columns(self, ax: Axes) -> None:
        """Draw the header and the rows. Row `i` is at the data coordinate y = `i`."""
        labels = [row.label for row in self._rows]
        ax.set_yticks(range(len(labels)), labels, ha="left", **SMALL_TEXT_STYLE)
        ax.tick_params(axis="y", length=0, pad=self.left_width)
        for y, (row, tick_label) in enumerate(zip(self._rows, ax.get_yticklabels(), strict=True)):
            tick_label.set(**row.style)
            self._draw_cells(ax, row, y, 0, "data")
        for index, row in enumerate(reversed(self.header_rows)):
            y_offset = 8 + 10 * index
            draw_text(ax, row.label, (0, 1), (-self.left_width, y_offset), **row.style)
            self._draw_cells(ax, row, 1, y_offset, "axes fraction")
        if self.header_rows:
            self._draw_header_line(ax)

    def _draw_cells(self, ax: Axes, row: TextRow, y: float, y_offset: float, y_coordinates: str) -> None:
        sides = ((0, row.left_cells, self._left_offsets), (1, row.right_cells, self._right_offsets))
        for x, cells, x_offsets in sides:
            # A row may have fewer cells than there are columns.
            for cell, x_offset in zip(cells, x_offsets, strict=False):
                draw_text(ax, cell, (x, y), (x_offset, y_offset), y_coordinates, ha="right", **row.style)

    def _draw_header_line(self, ax: Axes) -> None:
        """Draw a horizontal line below the header, across the axes and all the columns."""
        from matplotlib.patches import ConnectionPatch

        start = make_offset_transform(ax, -self.left_width)
        end = make_offset_transform(ax, self.right_width)
        ax.add_artist(
            ConnectionPatch((0, 1), (1, 1), start, end, color=canvas.BLACK, linewidth=0.7, clip_on=False)
        )


def draw_text(
    ax: Axes,
    text: str,
    anchor: tuple[float, float],
    offset: tuple[float, float],
    y_coordinates: str = "axes fraction",
    **style: Any,
) -> None:
    """Draw `text` at `offset` points from `anchor`, given as (axes fraction, `y_coordinates`)."""
    if text:
        ax.annotate(
            text,
            anchor,
            offset,
            xycoords=("axes fraction", y_coordinates),
            textcoords="offset points",
            annotation_clip=False,
            va="center_baseline",
            **SMALL_TEXT_STYLE | style,
        )


def make_offset_transform(ax: Axes, x_offset: float, y_offset: float = 0) -> Transform:
    """Return `ax.transAxes` translated by the offsets, in points."""
    from matplotlib.transforms import offset_copy

    return offset_copy(ax.transAxes, ax.figure.figure, x_offset, y_offset, units="points")


def _split_header(header: TextRow) -> list[TextRow]:
    """Split the multi-line titles of `header` into one row per line, aligned at their last lines."""
    titles = (header.label, *header.left_cells, *header.right_cells)
    reversed_lines = zip_longest(*(title.split("\n")[::-1] for title in titles), fillvalue="")
    lines = [tuple(map(canvas.format_label, cells)) for cells in reversed_lines][::-1]
    right_start = 1 + len(header.left_cells)
    return [
        TextRow(
            label=cells[0],
            left_cells=cells[1:right_start],
            right_cells=cells[right_start:],
            is_bold=True,
            color=canvas.BLACK,
            spans_columns=False,
        )
        for cells in lines
    ]


def _compute_column_widths(cell_widths: Sequence[Sequence[float]]) -> list[float]:
    """Return each column's maximum cell width plus COLUMN_GAP, or 0 for an empty column."""
    max_widths = map(max, zip_longest(*cell_widths, fillvalue=0.0))
    return [width + COLUMN_GAP if width else width for width in max_widths]
