"""Split a long forest plot into pages, and encode the pages as files."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from lepcvx.lazy_types import PlotFigure
from lepcvx.report.plots import canvas
from lepcvx.report.plots.forest import ForestPanel, ForestRow, compute_axis_limits

# A plot of more rows than this is split.
MAX_UNSPLIT_ROWS = 100
# This many rows give a page about the proportions of A4.
_PAGE_ROWS = 55


def split_panels(panels: Sequence[ForestPanel]) -> list[list[ForestPanel]]:
    """Return the panels of each page. All pages have the same axis limits and the same marker scale."""
    row_count = len(panels[0].rows)
    if row_count <= MAX_UNSPLIT_ROWS:
        return [list(panels)]
    page_ranges = list(pairwise([*_find_page_starts(panels[0].rows), row_count]))
    pages_by_panel = [list(_iter_panel_pages(panel, page_ranges)) for panel in panels]
    return [list(page) for page in zip(*pages_by_panel, strict=True)]


def _find_page_starts(rows: Sequence[ForestRow]) -> list[int]:
    """Return the index of each page's first row. A heading or a summary row is never parted from a study."""
    is_study = [row.kind == "data" and bool(row.label) and not row.is_pooled for row in rows]
    allowed_starts = [
        index
        for index, row in enumerate(rows)
        if index == 0 or row.kind == "heading" or (is_study[index] and is_study[index - 1])
    ]
    page_count = math.ceil(len(rows) / _PAGE_ROWS)
    even_starts = (len(rows) * page / page_count for page in range(page_count))
    return sorted({min(allowed_starts, key=lambda index: abs(index - start)) for start in even_starts})


def _iter_panel_pages(panel: ForestPanel, page_ranges: Sequence[tuple[int, int]]) -> Iterator[ForestPanel]:
    limits = panel.limits or compute_axis_limits(panel.rows, panel.reference, panel.is_log_scale)
    # Markers are scaled to the largest weight in a panel, so each page has a blank row that holds it.
    scale_row = ForestRow("", weight=max(row.weight or 0 for row in panel.rows))
    for page_number, (start, end) in enumerate(page_ranges, 1):
        rows = list(panel.rows[start:end])
        heading = next((row for row in reversed(panel.rows[:start]) if row.kind == "heading"), None)
        if heading and rows[0].kind != "heading":
            rows.insert(0, replace(heading, label=f"{heading.label} (continued)"))
        note = f"Page {page_number} of {len(page_ranges)}"
        yield replace(panel, rows=[*rows, scale_row], limits=limits, notes=[*panel.notes, note])


def list_page_paths(path: str, page_count: int) -> list[str]:
    """Return the files for a plot of `page_count` pages: `path`, then NAME-page-2.png and so on.

    A PDF file holds all the pages.
    """
    if canvas.get_image_format(path) == "pdf":
        return [path]
    first_path = Path(path)
    numbers = range(2, page_count + 1)
    return [path, *(str(first_path.with_stem(f"{first_path.stem}-page-{number}")) for number in numbers)]


def render_pages(
    figures: Sequence[PlotFigure], image_format: str, report_page: Callable[[int], None]
) -> list[bytes]:
    """Return the content of each file of `list_page_paths`. `report_page` receives each page's index."""
    if image_format == "pdf" and len(figures) > 1:
        return [_render_pdf(figures, report_page)]
    contents = []
    for index, figure in enumerate(figures):
        report_page(index)
        contents.append(canvas.render_image(figure, image_format))
    return contents


def _render_pdf(figures: Sequence[PlotFigure], report_page: Callable[[int], None]) -> bytes:
    from matplotlib.backends.backend_pdf import PdfPages

    buffer = io.BytesIO()
    with canvas.apply_save_settings("pdf"), PdfPages(buffer, metadata={"CreationDate": None}) as document:
        for index, figure in enumerate(figures):
            report_page(index)
            document.savefig(figure)
    return buffer.getvalue()
