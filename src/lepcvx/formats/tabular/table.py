"""The data rows of a grid, with their study names and the notes on how they were read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lepcvx.errors import format_count
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.tabular.cells import (
    collapse_whitespace,
    is_missing,
    is_missing_number,
    is_number,
    normalize_value,
)
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.mapping import UNUSED_ROLE, ColumnMapping, ExcludedRow
from lepcvx.formats.tabular.options import TableOptions

_MAX_LISTED_ITEMS = 12
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class DataTable:
    """The rows below `header`, partitioned into `rows` and `excluded_rows`.

    Detection starts from `detect.rows.open_table` and excludes rows step by step. `from_mapping` gives the
    same table from the resulting `ColumnMapping`.
    """

    grid: Grid
    header: GridRow
    rows: tuple[GridRow, ...]
    options: TableOptions
    study_column: int | None = None
    year_column: int | None = None
    excluded_rows: tuple[ExcludedRow, ...] = ()

    @classmethod
    def from_mapping(cls, grid: Grid, mapping: ColumnMapping, options: TableOptions) -> DataTable:
        excluded_lines = {row.source.line for row, _ in mapping.excluded_rows}
        rows = [row for row in grid.iter_rows_below(mapping.header) if row.source.line not in excluded_lines]
        return cls(
            grid,
            mapping.header,
            tuple(rows),
            options,
            mapping.roles.get("study"),
            mapping.roles.get("year"),
            mapping.excluded_rows,
        )

    def collect_roles(self, columns: Mapping[str, int | None]) -> dict[str, int]:
        """Return `ColumnMapping.roles`: the study and year columns, and those of `columns` that exist."""
        roles = {"study": self.study_column, "year": self.year_column, **columns}
        return {role: column for role, column in roles.items() if column is not None}

    def is_missing(self, cell: str) -> bool:
        """Return whether `cell` is a missing value in a categorical column."""
        codes = self.options.missing_codes
        return is_missing(cell) or (bool(codes) and normalize_value(cell) in codes)

    def is_blank(self, cell: str) -> bool:
        """Return whether `cell` is a missing value in a numeric column."""
        return is_missing_number(cell) or self.is_missing(cell)

    def get_study_name(self, row: GridRow) -> str:
        """Return the study name in `row` with its year, or "" if there is none."""
        name = "" if self.study_column is None else collapse_whitespace(row[self.study_column])
        if self.year_column is None or self.is_blank(row[self.year_column]):
            return name
        year = normalize_value(row[self.year_column])
        return f"{name} {year}" if name and year not in name else name

    def has_label(self, row: GridRow, labels: Iterable[str]) -> bool:
        """Return whether one of `labels` is the study's name in `row`, or a cell that is not a number."""
        cells = [self.get_study_name(row), *(cell for cell in row.cells if not is_number(cell))]
        return not set(map(normalize_value, labels)).isdisjoint(map(normalize_value, filter(None, cells)))

    def list_study_names(self, forward_fill: bool = False) -> list[str]:
        """Return each row's study name, in its first spelling.

        An unnamed row takes the name above it if `forward_fill` is set, or if the first row is named and
        several are not. Otherwise it is named after its line, since one blank name may be an omission.
        """
        if not forward_fill and self.rows and self.get_study_name(self.rows[0]):
            forward_fill = sum(not self.get_study_name(row) for row in self.rows) > 1
        # An excluded row, such as a subheading, may name the study of the rows below it.
        subheadings = [
            row
            for row, reason in self.excluded_rows
            if forward_fill and reason != "totals" and self.get_study_name(row)
        ]
        name_by_line: dict[int, str] = {}
        spellings: dict[str, str] = {}
        previous_name = ""
        for row in sorted((*self.rows, *subheadings), key=lambda row: row.source.line):
            name = self.get_study_name(row) or previous_name or f"line {row.source.line}"
            name = spellings.setdefault(normalize_value(name), name)
            name_by_line[row.source.line] = name
            previous_name = name if forward_fill else ""
        return [name_by_line[row.source.line] for row in self.rows]

    def collect_labels(self, rows: Iterable[GridRow], column: int) -> dict[str, str]:
        """Return a spelling of each normalized value that `rows` have in `column`."""
        cells = dict.fromkeys(row[column] for row in rows)
        return {normalize_value(cell): cell for cell in cells if not self.is_missing(cell)}

    def collect_attributes(
        self, rows: Sequence[GridRow], columns: Iterable[int]
    ) -> tuple[tuple[str, str], ...]:
        """Return the heading and the value of each of `columns` in which `rows` have one value."""
        attributes: dict[str, tuple[str, str]] = {}
        for column in columns:
            values = self.collect_labels(rows, column)
            if len(values) == 1 and (heading := collapse_whitespace(self.header[column])):
                attributes.setdefault(
                    normalize_name(heading), (heading, collapse_whitespace(*values.values()))
                )
        return tuple(attributes.values())

    def group_rows_by_study(self, forward_fill: bool = True) -> dict[str, list[GridRow]]:
        """Return the rows of each study. `forward_fill` is as for `list_study_names`."""
        groups: dict[str, list[GridRow]] = {}
        for row, name in zip(self.rows, self.list_study_names(forward_fill), strict=True):
            groups.setdefault(name, []).append(row)
        return groups

    def exclude_rows(self, rows: Iterable[GridRow], reason: str) -> DataTable:
        """Return a copy with `rows` moved to `excluded_rows`."""
        exclusions = {row.source.line: ExcludedRow(row, reason) for row in rows}
        if not exclusions:
            return self
        remaining_rows = tuple(row for row in self.rows if row.source.line not in exclusions)
        return replace(self, rows=remaining_rows, excluded_rows=(*self.excluded_rows, *exclusions.values()))

    def format_notes(
        self, description: str, mapping: ColumnMapping, study_count: int, subject_count: int | None
    ) -> list[str]:
        """Return the note on the shape and the columns of `mapping`, then those on excluded rows."""
        size = format_count(study_count, "study", "studies")
        if subject_count is not None:
            size += f" and {format_count(subject_count, 'subject')}"
        titles: dict[str, list[str]] = {"Columns used": [], "Attributes": [], "Left out": []}
        for cell, role in zip(self.header.cells, mapping.column_roles, strict=True):
            if title := collapse_whitespace(cell):
                label = {"attribute": "Attributes", UNUSED_ROLE: "Left out"}.get(role, "Columns used")
                titles[label].append(f'"{title}"' if "," in title else title)
        sentences = [f"read as {description}, with {size}."]
        sentences += [f"{label}: {format_list(items)}." for label, items in titles.items() if items]
        if any(len(items) > _MAX_LISTED_ITEMS + 1 for items in titles.values()):
            sentences.append("`lepcvx inspect` lists every column.")
        return [f"{self.grid.name}: {' '.join(sentences)}", *self.format_exclusions()]

    def format_exclusions(self) -> list[str]:
        """Return a note for each reason for which rows were excluded."""
        rows_by_reason: dict[str, list[GridRow]] = {}
        for row, reason in self.excluded_rows:
            rows_by_reason.setdefault(reason, []).append(row)
        return [
            f"{self.grid.name}: left out {reason}: {self.format_rows(rows)}."
            for reason, rows in rows_by_reason.items()
        ]

    def format_rows(self, rows: Iterable[GridRow]) -> str:
        """Format `rows` for a note, as in "line 4 (Smith 2004), line 9"."""
        names = ((row.source.line, _truncate_name(self.get_study_name(row))) for row in rows)
        return format_list([f"line {line} ({name})" if name else f"line {line}" for line, name in names])


def format_list(items: Sequence[str]) -> str:
    """Join `items` with commas, and abbreviate a long list."""
    excess = len(items) - _MAX_LISTED_ITEMS
    return ", ".join(items) if excess < 2 else f"{', '.join(items[:_MAX_LISTED_ITEMS])} and {excess:,} more"


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 3] + "..."
