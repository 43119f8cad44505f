"""A table as rows of text cells with their source lines, and the parsing of numeric cells."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from lepcvx.errors import InputError, Source, quote_excerpt, suggest_spelling
from lepcvx.evidence.number import ReportedNumber
from lepcvx.formats.numerals import detect_decimal_mark, scan_number
from lepcvx.formats.tabular.cells import (
    collapse_whitespace,
    is_missing_number,
    normalize_heading,
    strip_annotations,
)

# The header must be within this many rows of the start. Titles and remarks may precede it.
MAX_HEADER_ROWS = 50
SAMPLE_ROWS = 200
# Absorbs the rounding error of spreadsheet formulas, as in 0.07 * 100 = 7.000000000000001.
_INTEGER_TOLERANCE = Fraction(1, 10**9)
_FIGURE = re.compile(r"[-\d.,\s]*\d(?: ?[/(\[±](?:[\W\d]|to)+)?")


@dataclass(frozen=True, slots=True, eq=False)
class GridRow:
    """Stripped cells, without trailing empty ones. A column past the end reads as ""."""

    cells: tuple[str, ...]
    source: Source

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_remark(self) -> bool:
        """Whether the row is a comment or a single text cell, such as a title, subheading or footnote."""
        return self[0].startswith("# ") or (
            not any(self.cells[:-1]) and not _FIGURE.fullmatch(self.cells[-1])
        )

    @property
    def line(self) -> int:
        return self.source.line

    @property
    def keys(self) -> list[str]:
        """The cells as normalized headings."""
        return [normalize_heading(cell) for cell in self.cells]

    def find_column(self, spellings: Iterable[str]) -> int | None:
        """Return the column headed by the earliest of `spellings`. A duplicate heading is an error."""
        keys = self.keys
        for spelling in map(normalize_heading, spellings):
            if keys.count(spelling) > 1:
                name = quote_excerpt(self[keys.index(spelling)])
                raise InputError(f"two columns are named {name}; rename or remove one", self.source)
            if spelling in keys:
                return keys.index(spelling)
        return None

    def mask_columns(self, columns: Collection[int | None]) -> GridRow:
        """Return a copy with `columns` blank, so that `find_column` skips them."""
        cells = tuple("" if column in columns else cell for column, cell in enumerate(self.cells))
        return GridRow(cells, self.source)

    def lookup_column(self, name: str) -> int | None:
        """Return the column `name`. An exact match has priority, to distinguish `Fever %` from `Fever`."""
        exact_matches = [
            column
            for column, cell in enumerate(self.cells)
            if collapse_whitespace(cell) == collapse_whitespace(name)
        ]
        return exact_matches[0] if len(exact_matches) == 1 else self.find_column([name])

    def lookup_columns(self, names: Iterable[str]) -> list[int]:
        """Return the columns of those `names` that this header has."""
        return [column for column in map(self.lookup_column, names) if column is not None]

    def require_column(self, name: str) -> int:
        """Return the column `name`, or raise InputError."""
        column = self.lookup_column(name)
        if column is None:
            headings = quote_excerpt(", ".join(self.cells))
            hint = suggest_spelling(name, self.cells) or f" The header is {headings}."
            raise InputError(f"there is no column {quote_excerpt(name)}.{hint}", self.source)
        return column


@dataclass(frozen=True)
class Grid:
    """The non-empty rows of one table. The parsing methods name the value as `label` in their errors."""

    name: str
    rows: tuple[GridRow, ...]
    # None for a workbook or a data frame.
    delimiter: str | None = None
    # The error message for each workbook cell, by (line, column), that is invalid if it is used.
    cell_errors: Mapping[tuple[int, int], str] = field(default_factory=dict)
    # The workbook cells, by (line, column), that were filled from a merged cell above them.
    merged_cells: frozenset[tuple[int, int]] = frozenset()
    hidden_lines: frozenset[int] = frozenset()
    # The categories of each ordered categorical column of a data frame.
    ordered_levels: Mapping[int, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if the table's numbers determine it."""
        cells = {cell for row in self.rows for cell in row.cells}
        marks = set(map(detect_decimal_mark, cells)) - {None}
        return marks.pop() if len(marks) == 1 else None

    def iter_rows_below(self, header: GridRow) -> Iterator[GridRow]:
        """Yield the rows below `header`, skipping repetitions of it."""
        end = next(index for index, row in enumerate(self.rows) if row.source.line == header.source.line)
        # A header that was joined from two rows has the line of the second.
        start = end if self.rows[end] is header else end - 1
        header_cells = {row.cells for row in self.rows[start : end + 1]}
        width = len(header.cells)
        for row in self.rows[end + 1 :]:
            # An unquoted delimiter shifts every later cell, so a row that is too wide is unreliable.
            if len(row.cells) > width and self.delimiter and not row[0].startswith("#"):
                raise InputError(
                    f"this row has {len(row.cells)} cells, but the header has {width}; name "
                    f"every column, and put double quotes round a cell that holds {self.delimiter!r}",
                    row.source,
                )
            if row.cells not in header_cells:
                yield row

    def sample_rows_below(self, header: GridRow) -> list[GridRow]:
        """Return the first `SAMPLE_ROWS` rows below `header`, by which its columns are classified."""
        return [row for row in self.rows[: MAX_HEADER_ROWS + SAMPLE_ROWS] if row.line > header.line][
            :SAMPLE_ROWS
        ]

    def get_cell(self, row: GridRow, column: int) -> str:
        """Return a cell's text, or raise its entry in `cell_errors`."""
        if self.cell_errors and (message := self.cell_errors.get((row.source.line, column))):
            raise InputError(message, row.source)
        return row[column]

    def parse_number(self, row: GridRow, column: int, label: str) -> Fraction:
        return self.parse_decimal(self.get_cell(row, column), label, row.source).value

    def parse_decimal(self, text: str, label: str, source: Source) -> ReportedNumber:
        """Parse `text`, which is a cell or part of one, as a number with its rounding."""
        decimal_mark = self.decimal_mark if re.search(r"[.,]\d{3}", text) else None
        return _parse_single_number(text, label, source, decimal_mark)

    def parse_count(self, row: GridRow, column: int, label: str) -> int:
        """Parse a cell as a number of subjects who belong to `row` alone."""
        if self.merged_cells and (row.source.line, column) in self.merged_cells:
            problem = f"{label} is merged with the row above, so its subjects would count twice"
            raise InputError(f"{problem}; unmerge it, and give each row its own", row.source)
        return self.parse_integer(self.get_cell(row, column), label, row.source)

    def parse_integer(self, text: str, label: str, source: Source) -> int:
        """Parse `text`, which is a cell or part of one, as a non-negative integer."""
        if text.isdecimal() and len(text) < 16:
            return int(text)
        decimal_mark = self.decimal_mark or "count"
        # Semicolon-delimited files use decimal commas, so the only integer reading of 1.250 is 1250.
        if not self.decimal_mark and self.delimiter == ";":
            decimal_mark = "," if "." in text or text.endswith(",000") else "."
            if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
                raise InputError(f"{label} is {text}, which could be in thousands; drop the mark", source)
        value = _parse_single_number(text, label, source, decimal_mark).value
        if value < 0 or abs(value - round(value)) > _INTEGER_TOLERANCE or re.search("[%/]", text):
            raise InputError(f"{label} is {quote_excerpt(text)}; give a whole number of subjects", source)
        return round(value)


def _parse_single_number(text: str, label: str, source: Source, decimal_mark: str | None) -> ReportedNumber:
    if is_missing_number(text):
        raise InputError(f"{label} is missing; fill it in, or remove the row", source)
    try:
        number, remainder = scan_number(strip_annotations(text), decimal_mark) or (None, "")
    except InputError as error:
        raise error.with_prefix(f"{label}: ").with_source(source) from None
    if number is None or remainder:
        raise InputError(f"{label} is {quote_excerpt(text)}; give a number alone", source)
    return number
