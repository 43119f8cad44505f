"""Render document sections as plain text."""

import io
import textwrap
from collections.abc import Iterable, Sequence

from lepcvx.report.document import (
    DocumentBlock,
    DocumentSection,
    TableBlock,
    VerbatimBlock,
    escape_unprintable,
)

# Widths are in terminal cells.
LINE_WIDTH = 100
COLUMN_GAP = 2
# A wider cell wraps, so that one long name does not widen its column in every row.
MAX_COLUMN_WIDTH = 48


def render_sections(sections: Iterable[DocumentSection]) -> str:
    """Return `sections` as text, with control characters escaped."""
    section_texts = []
    for section in sections:
        indent = "  " if section.title else ""
        lines: list[str] = []
        has_table = False
        for block in section.blocks:
            if isinstance(block, TableBlock):
                if has_table:
                    lines.append("")
                has_table = True
            lines += [(indent + line).rstrip() for line in _render_block(block)]
        if lines:
            title_lines = [escape_unprintable(section.title)] if section.title else []
            section_texts.append("\n".join(title_lines + lines))
    return "\n\n".join(section_texts) + "\n"


def _render_block(block: DocumentBlock) -> Iterable[str]:
    if isinstance(block, str):
        paragraph = escape_unprintable(block)
        lines = textwrap.wrap(paragraph, LINE_WIDTH - 4, break_on_hyphens=False, subsequent_indent="  ")
        return lines or [""]
    if isinstance(block, TableBlock):
        return _render_table(block)
    if isinstance(block, VerbatimBlock):
        return map(escape_unprintable, block.text.splitlines())
    return ()


def _render_table(table: TableBlock) -> list[str]:
    from rich.cells import cell_len

    rows = [[escape_unprintable(cell) for cell in row] for row in (table.header, *table.rows) if row]
    widths = [min(max(map(cell_len, column)), MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        paddings = [width - cell_len(cell) for cell, width in zip(row, widths, strict=True)]
        if min(paddings) < 0:
            lines += _wrap_row(row, widths, table.align)
            continue
        # A rich table is much slower for a row that only needs padding.
        padded_cells = (
            " " * padding + cell if alignment == "r" else cell + " " * padding
            for cell, padding, alignment in zip(row, paddings, table.align, strict=False)
        )
        lines.append((" " * COLUMN_GAP).join(padded_cells))
    return lines


def _wrap_row(row: Sequence[str], widths: Sequence[int], alignments: str) -> list[str]:
    """Return the lines of a `row` in which some cell is wider than its column."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, COLUMN_GAP, 0, 0))
    for width, alignment in zip(widths, alignments, strict=False):
        grid.add_column(justify="right" if alignment == "r" else "left", width=width, overflow="fold")
    # Text objects stop rich from parsing brackets and colons as markup.
    grid.add_row(*map(Text, row))
    # Fixed console settings give the same layout on every terminal and in a file.
    buffer = io.StringIO()
    total_width = sum(widths) + COLUMN_GAP * len(widths)
    console = Console(
        file=buffer, width=total_width, color_system=None, force_jupyter=False, legacy_windows=False
    )
    console.print(grid)
    return buffer.getvalue().splitlines()
