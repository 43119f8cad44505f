"""A CSV, TSV or XLSX file, or a data frame, as a `Grid`."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from lepcvx.errors import InputError, LimitError, Source
from lepcvx.formats.files import (
    UNSUPPORTED_WORKBOOK_SUFFIXES,
    WORKBOOK_SUFFIXES,
    read_text,
    validate_text_size,
)
from lepcvx.formats.names import strip_invisible_characters
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.load.delimited import detect_delimiter, iter_records

MAX_COLUMNS = 10_000


def load_grid(
    table: Any, sheet: str | None = None, input_number: int = 1, encoding: str | None = None
) -> Grid:
    """Load `table`, a path or a data frame. `sheet` selects a worksheet, and `input_number` names a frame."""
    if not isinstance(table, str | os.PathLike):
        return _convert_frame(table, "<data frame>" if input_number == 1 else f"<data frame {input_number}>")
    name = os.fspath(table)
    if name.lower().endswith(UNSUPPORTED_WORKBOOK_SUFFIXES):
        raise InputError("this kind of workbook cannot be read; save it as .xlsx or .csv", Source(name, 1))
    if name.lower().endswith(WORKBOOK_SUFFIXES):
        # Imported lazily, since openpyxl is slow to import.
        from lepcvx.formats.tabular.load.workbook import read_worksheet

        content = read_worksheet(name, sheet)
        rows = _build_rows(name, content.rows.items())
        return Grid(name, rows, None, content.cell_errors, content.merged_cells, content.hidden_lines)
    return parse_delimited(read_text(name, encoding), name)


def parse_delimited(text: str, name: str) -> Grid:
    """Parse the CSV or TSV `text` of the file `name`."""
    text = strip_invisible_characters(text)
    validate_text_size(text, name)
    delimiter, text = detect_delimiter(text, name)
    return Grid(name, _build_rows(name, iter_records(text, delimiter, name)), delimiter)


def _convert_frame(frame: Any, name: str) -> Grid:
    if not hasattr(frame, "itertuples"):
        raise InputError(f"expected a file's path or a pandas data frame, not {type(frame).__name__}")
    if any(level is not None for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    records = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    ordered_levels = {
        column: tuple(_format_value(category).strip() for category in dtype.categories)
        for column, dtype in enumerate(frame.dtypes)
        if getattr(dtype, "ordered", False)
    }
    rows = _build_rows(name, enumerate([list(frame.columns), *records], 1))
    return Grid(name, rows, ordered_levels=ordered_levels)


def _build_rows(name: str, records: Iterable[tuple[int, Sequence[object]]]) -> tuple[GridRow, ...]:
    """Convert (line, values) `records` to rows of text, dropping the empty ones."""
    rows = []
    for line, values in records:
        cells = [value.strip() if isinstance(value, str) else _format_value(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > MAX_COLUMNS:
            raise LimitError(
                f"a table may have at most {MAX_COLUMNS:,} columns; split it", Source(name, line)
            )
        if cells:
            rows.append(GridRow(tuple(cells), Source(name, line)))
    if not rows:
        raise InputError("the table is empty; give a header row and a row of data", Source(name, 1))
    return tuple(rows)


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if value.is_integer():
        return str(int(value))
    # A trailing zero prevents 1.125 from being parsed as 1125 with a thousands separator.
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(float(value)))
