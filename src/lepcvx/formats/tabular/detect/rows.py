"""Detection that all shapes and `effects` share: the study, year and design columns, and the data rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from lepcvx.errors import InputError, format_count, quote_excerpt
from lepcvx.formats.tabular.cells import is_missing_number, is_number, is_summary_label, normalize_heading
from lepcvx.formats.tabular.design import CASE_CONTROL_PATTERN, COHORT_PATTERN
from lepcvx.formats.tabular.detect.totals import find_totals
from lepcvx.formats.tabular.grid import SAMPLE_ROWS, Grid, GridRow
from lepcvx.formats.tabular.headings import (
    ARM_HEADINGS,
    AUTHOR_HEADINGS,
    CONTROL_LABELS,
    LABEL_HEADINGS,
    STUDY_HEADINGS,
    YEAR_HEADINGS,
)
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable
from lepcvx.formats.tabular.tokens import tokenize_cell

_DESIGN_HEADING = re.compile(
    r"\w*design\w{0,5}|(study)?type(ofstudy)?|studientyp|diseño\w*|typedétude|recruitment|sampling"
)
# A name's stem, and its last word with any brackets or a trailing "arm" or "group" removed.
_ARM_SUFFIX = re.compile(r"(?i)(.{0,200}?[^\W_])[\W_]{1,4}([^\W_]+)(?: arm| group)?\W{0,2}")


def open_table(
    grid: Grid,
    header: GridRow,
    options: TableOptions,
    reserved_columns: Collection[int | None] = (),
    rows_are_studies: bool = True,
) -> DataTable:
    """Return the rows below `header` that `options` do not exclude, with the study and year columns.

    Args:
        reserved_columns: The columns that have another role, besides those that `options` name.
        rows_are_studies: False for subjects or counts. Their study needs a heading such as `study`.
    """
    rows = tuple(grid.iter_rows_below(header))
    reserved_columns = {*reserved_columns, *options.find_reserved_columns(header)}
    free_header = header.mask_columns(reserved_columns)
    study_column = options.find_column(header, "study")
    if study_column is None:
        study_column = _find_study_column(free_header, rows, reserved_columns, rows_are_studies)
    # If another column holds the arms, `group` can only be the study.
    if study_column is None and not set(header.keys).isdisjoint(ARM_HEADINGS) and rows_are_studies:
        study_column = free_header.find_column(["group"])
    # The year distinguishes one author's studies. Numeric identifiers are unique without it.
    year_column = options.find_column(header, "year")
    if (
        year_column is None
        and study_column is not None
        and not all(row[study_column].isdecimal() for row in rows if row[study_column])
    ):
        year_column = free_header.find_column(YEAR_HEADINGS)
    table = DataTable(grid, header, rows, options, study_column, year_column)
    if options.skip_rows:
        table = table.exclude_rows(
            (row for row in rows if table.has_label(row, options.skip_rows)), "rows on request"
        )
    hidden_rows = [row for row in table.rows if row.line in grid.hidden_lines and not row.is_remark]
    if hidden_rows and not options.hidden_rows:
        raise build_question(
            f"the sheet hides {format_count(len(hidden_rows), 'row')}: {table.format_rows(hidden_rows)}",
            hidden_rows[0].source,
            Remedy("To leave hidden rows out", "hidden_rows", ["skip"]),
            Remedy("To include them", "hidden_rows", ["read"]),
        )
    return table.exclude_rows(hidden_rows if options.hidden_rows == "skip" else (), "hidden rows")


def select_data_rows(
    table: DataTable, figure_columns: Collection[int], count_columns: Collection[int] = ()
) -> DataTable:
    """Exclude remarks, empty rows and totals from a table in which a row is a study or part of one.

    `count_columns` are the columns that a totals row would sum. Call `confirm_row_labels` afterwards.
    """
    lines = [row.line for row in table.rows]
    empty_rows = [row for row in table.rows if _has_no_figures(table, row, figure_columns)]
    table = table.exclude_rows(empty_rows, "rows with no figures")
    index_by_line = {row.line: index for index, row in enumerate(table.rows)}
    section_starts = {
        index_by_line[line]
        for previous_line, line in pairwise(lines)
        if previous_line not in index_by_line and line in index_by_line
    }
    labels = [get_row_label(table, row) for row in table.rows]
    return table.exclude_rows(
        _find_total_rows(table, table.rows, labels, count_columns, section_starts), "totals"
    )


def exclude_labelled_totals(
    table: DataTable,
    labels: Mapping[GridRow, str],
    count_columns: Collection[int],
    groups: Iterable[Sequence[GridRow]],
) -> DataTable:
    """Exclude the rows in `labels` that sum others of their group in `count_columns`. Ask about the rest."""
    for rows in groups if labels else ():
        totals = _find_total_rows(table, rows, list(map(labels.get, rows)), count_columns)
        table = table.exclude_rows(filter(labels.__contains__, totals), "totals")
    for row in filter(labels.__contains__, table.rows):
        if not table.has_label(row, table.options.keep_rows):
            raise build_row_question(row, labels[row])
    return table


def _find_total_rows(
    table: DataTable,
    rows: Sequence[GridRow],
    labels: Sequence[str | None],
    count_columns: Collection[int],
    section_starts: Collection[int] = (),
) -> list[GridRow]:
    counts = [[_parse_leading_count(table, row, column) for column in count_columns] for row in rows]
    totals = (rows[index] for index in sorted(find_totals(labels, counts, section_starts)))
    return [row for row in totals if not table.has_label(row, table.options.keep_rows)]


def confirm_row_labels(table: DataTable) -> None:
    """Ask about any remaining row whose label, and nothing else, suggests a total or a comment."""
    for row in table.rows:
        label = get_row_label(table, row) or ""
        is_comment = re.match(r"#(?!\s*\d)", label)
        if (is_comment or (is_summary_label(label) and len(table.rows) > 1)) and not table.has_label(
            row, table.options.keep_rows
        ):
            raise build_row_question(
                row,
                label,
                "could be a comment or a spreadsheet error, but has figures" if is_comment else None,
            )


def confirm_unlabelled_arms(table: DataTable, shape: str) -> None:
    """Ask about names such as "Ames drug" and "Ames placebo", unless the options give a `shape`."""
    if table.options.shape or table.study_column is None:
        return
    rows_by_stem: dict[str, dict[str, GridRow]] = {}
    for row in table.rows:
        if match := _ARM_SUFFIX.fullmatch(row[table.study_column]):
            rows_by_stem.setdefault(match[1].casefold(), {}).setdefault(normalize_heading(match[2]), row)
    for rows in rows_by_stem.values():
        if len(rows) > 1 and (label := next((key for key in rows if key in CONTROL_LABELS), None)):
            raise build_question(
                f"{quote_excerpt(rows[label][table.study_column])} seems to be one arm of a trial, and this "
                "reading would pool it with the other arms",
                rows[label].source,
                Remedy("To pool every row as one group", "shape", [shape]),
                advice="To compare the arms, move them to a column headed `arm`, and use `lepcvx effects`",
            )


def build_row_question(row: GridRow, label: str, problem: str | None = None) -> InputError:
    """Return the question whether to read `row`, and the others with its `label`."""
    return build_question(
        f"{quote_excerpt(label)} {problem or 'could be a total, but the figures do not confirm it'}",
        row.source,
        Remedy("If it holds subjects of its own", "keep_rows", [label]),
        Remedy("To leave it out", "skip_rows", [label]),
    )


def get_row_label(table: DataTable, row: GridRow) -> str | None:
    """Return the study's name or else the first cell, where a total may be labelled."""
    first_cell = "" if tokenize_cell(row[0]) or is_missing_number(row[0]) else row[0]
    return table.get_study_name(row) or first_cell or (None if table.study_column is None else "")


def find_design_column(table: DataTable, columns: Iterable[int]) -> int | None:
    """Return the first of `columns` that distinguishes case-control studies from cohorts."""
    if (option_column := table.options.find_column(table.header, "design")) is not None:
        return option_column
    for column in columns:
        title = normalize_heading(table.header[column])
        if CASE_CONTROL_PATTERN.fullmatch(title):
            return column
        values = set(map(normalize_heading, {row[column] for row in table.rows}))
        # Under any other heading, a cell must be no more than the design's name.
        if _DESIGN_HEADING.fullmatch(title):
            if any(CASE_CONTROL_PATTERN.search(value) or COHORT_PATTERN.search(value) for value in values):
                return column
        elif column != table.study_column and any(map(CASE_CONTROL_PATTERN.fullmatch, values - {"cc"})):
            return column
    return None


def _find_study_column(
    header: GridRow, rows: Sequence[GridRow], reserved_columns: Collection[int | None], rows_are_studies: bool
) -> int | None:
    spellings = (*STUDY_HEADINGS, *AUTHOR_HEADINGS, *(LABEL_HEADINGS if rows_are_studies else ()))
    candidates = [column for spelling in spellings if (column := header.find_column([spelling])) is not None]
    if not rows_are_studies:
        return next(iter(candidates), None)
    candidates = [column for column in candidates if any(row[column] for row in rows)]
    sample = [row for row in rows[:SAMPLE_ROWS] if not row.is_remark]

    def has_names(column: int) -> bool:
        cells = [row[column] for row in sample if not is_missing_number(row[column])]
        return 2 * sum(not is_number(cell) and not tokenize_cell(cell) for cell in cells) > len(cells)

    def count_distinct(column: int) -> int:
        return len({row[column] for row in sample})

    def has_row_numbers(column: int) -> bool:
        return all(row[column].isdecimal() for row in sample) and count_distinct(column) == len(sample)

    # Prefer an author to a serial number, but not a column with few values, such as a publication type.
    if candidates:
        varied = (
            column for column in candidates if 2 * count_distinct(column) > count_distinct(candidates[0])
        )
        return next(filter(has_names, varied), candidates[0])
    # Without a known heading, the names are in the first column, or follow a column of row numbers.
    if 0 not in reserved_columns and has_names(0):
        return 0
    if not {0, 1} & {*reserved_columns} and has_names(1) and 2 * count_distinct(1) >= len(sample):
        return 1
    column = header.find_column(["id"])
    return None if column is None or has_row_numbers(column) else column


def _has_no_figures(table: DataTable, row: GridRow, figure_columns: Collection[int]) -> bool:
    if row[0].startswith("#") and not row[0][1:2].isdigit():
        return not any(tokenize_cell(row[column]) for column in figure_columns)
    if row.is_remark and not tokenize_cell(row.cells[-1]):
        return True
    return all(table.is_blank(table.grid.get_cell(row, column)) for column in figure_columns)


def _parse_leading_count(table: DataTable, row: GridRow, column: int) -> int | None:
    """Return 12 for "12", "12/40" or "12 (30%)", and None for a cell without a count."""
    text = re.split(r"[(/]", row[column])[0].strip()
    try:
        return None if table.is_blank(text) else table.grid.parse_integer(text, "", row.source)
    except InputError:
        return None
