"""The header row of a grid, which may span two rows."""

import re
from collections.abc import Callable, Sequence

from lepcvx.formats.tabular.cells import is_missing_number, is_number
from lepcvx.formats.tabular.grid import MAX_HEADER_ROWS, Grid, GridRow

# Headings in the lower row that are meaningless without the heading above them.
_SUBHEADING = re.compile(r"\(?(?:n|%|n/n)\)?|no|n ?\(%\)|events|total|mean|sd|yes")


def find_header(grid: Grid, is_header: Callable[[GridRow], object]) -> GridRow | None:
    """Return the first row that satisfies `is_header`. Two stacked header rows are joined into one."""
    for index, row in enumerate(grid.rows[:MAX_HEADER_ROWS]):
        joined_row = _join_stacked_rows(grid.rows[index : index + 5])
        if joined_row and is_header(joined_row):
            return joined_row
        if is_header(row):
            return row
    return None


def _join_stacked_rows(rows: Sequence[GridRow]) -> GridRow | None:
    """Join the first two `rows` into a header, if neither is complete alone and numbers follow them."""
    if len(rows) < 3 or not any(rows[0].cells[1:]) or any(map(is_number, rows[0].cells + rows[1].cells)):
        return None
    upper, lower, *data_rows = rows
    width = max(len(upper.cells), len(lower.cells))
    labels = [
        cell
        for column, cell in enumerate(lower.cells)
        if cell[:1].isalpha() or cell[:1] in ("%", "(")
        if not is_missing_number(cell) and any(row[column][:1].isdigit() for row in data_rows)
    ]
    repeated_labels = {label for label in labels if lower.cells.count(label) > 1}
    # A single word in a numeric row is more likely a data entry error.
    if len(labels) < 2 and not any("%" in label for label in labels):
        return None
    if lower[0] not in ("", upper[0]) and all(upper[column] for column in range(width)):
        return None
    if not repeated_labels and all(lower[column] for column in range(width)):
        return None
    cells = []
    prefix = ""
    for column in range(width):
        # An upper heading spans the blank cells to its right.
        prefix = upper[column] or prefix
        # A dash in a row of units means that the column has none.
        label = "" if lower[column] in ("-", "–") and "+" not in lower.cells else lower[column]
        label = "" if label and upper[column].endswith(f" {label}") else label
        needs_prefix = label != prefix and (
            label in repeated_labels or _SUBHEADING.fullmatch(label.casefold())
        )
        cells.append(f"{prefix} {label}".strip() if needs_prefix else label or upper[column])
        prefix = prefix if label else ""
    return GridRow(tuple(cells), lower.source)
