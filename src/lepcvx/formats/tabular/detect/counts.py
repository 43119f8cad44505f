"""The `ColumnMapping` of a table of counts or subjects: a column per variable, and optionally a count."""

import math
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from lepcvx.errors import InputError, LimitError, quote_excerpt
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.files import MAX_CELLS
from lepcvx.formats.tabular.cells import is_boolean, is_total_label, normalize_value
from lepcvx.formats.tabular.detect.accounting import account_columns, is_constant
from lepcvx.formats.tabular.detect.levels import detect_variable, reject_implicit_labels
from lepcvx.formats.tabular.detect.margins import find_margins
from lepcvx.formats.tabular.detect.rows import exclude_labelled_totals, find_design_column, open_table
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.headings import COUNT_HEADINGS, TOTAL_KEYS
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

_NON_VARIABLE_KEY = re.compile(
    r"(subject|patient|participant|record|row|case)(id|no|number)|id|subject|patient|participant"
    r"|notes?|comments?|remarks?|unnamed\d+|(cum|cumulative|valid)?(percent|percentage|pct)|%|"
)
# These head counts as often as they head row numbers.
_NUMBER_KEYS = ("number", "no", "nr", "num", "#")
_COUNT_KEYS = {"cases", "numberofcases", "anzahl", "häufigkeit", "nombre", "frecuencia", "aantal"}
_COUNT_KEYS |= {*_NUMBER_KEYS, *TOTAL_KEYS} - {"size", "sample"}


def detect_counts(grid: Grid, header: GridRow, options: TableOptions) -> ColumnMapping:
    """Return a mapping of shape "counts", or of shape "subjects" if there is no count column."""
    if len(header.cells) * len(grid.rows) > MAX_CELLS:
        raise LimitError(
            f"a table may span at most {MAX_CELLS:,} cells; give counts, not subjects", header.source
        )
    keys = header.keys
    reserved_columns = options.find_reserved_columns(header)
    selected_columns = options.find_selected_columns(header)
    table = open_table(grid, header, options, rows_are_studies=False)
    count_column = None
    if options.shape != "subjects":
        count_column = options.find_column(header, "count", (*COUNT_HEADINGS, "n"))
    reserved = (*reserved_columns, table.study_column, table.year_column, count_column)
    free_columns = [
        column
        for column, key in enumerate(keys)
        if column not in reserved and not _NON_VARIABLE_KEY.fullmatch(key)
    ]
    table = _exclude_remarks(table, count_column)
    design_column = None if table.study_column is None else find_design_column(table, free_columns)
    free_columns = [column for column in free_columns if column != design_column]
    if count_column is None and options.shape != "subjects":
        count_column = _find_count_column(table, [*selected_columns, *free_columns], selected_columns)
    if count_column is None and options.shape == "counts":
        remedies = (
            Remedy.from_role(f"If {header[column]} does", "count", header[column])
            for column in free_columns[-3:]
        )
        raise build_question(
            "no heading such as `count` gives each row's number of subjects", header.source, *remedies
        )
    if (
        count_column is not None
        and keys[count_column] == "n"
        and not (options.shape or "count" in options.role_headings)
    ):
        cells = {row[count_column] for row in table.rows}
        if all(is_boolean(cell) or not cell[:1].isdigit() for cell in cells):
            raise _build_count_question(table, count_column)
    if options.columns:
        columns = options.require_selected_columns(header)
    else:
        columns = [
            column for column in free_columns if column != count_column and keys[column] not in _NUMBER_KEYS
        ]
        columns = sorted([*columns, *selected_columns])
        _reject_unnamed_columns(table)
    table = _exclude_non_data_rows(table, columns, count_column, selected_columns)
    attribute_columns = set(_find_attribute_columns(table, columns)).difference(selected_columns)
    columns = [column for column in columns if column not in attribute_columns]
    variables = tuple(
        variable
        for column in columns
        if (variable := detect_variable(table, column, count_column is not None, column in selected_columns))
    )
    if len({normalize_name(column.variable.name) for column in variables}) < len(variables):
        raise InputError("two columns have the same name; rename or remove one", header.source)
    if not variables:
        raise InputError("nothing is measured under this header; give rows of data", header.source)
    mapping = ColumnMapping(
        "subjects" if count_column is None else "counts",
        header,
        table.collect_roles({"count": count_column, "design": design_column}),
        table.excluded_rows,
        variables=variables,
    )
    return account_columns(table, mapping)


def _find_count_column(
    table: DataTable, columns: Sequence[int], selected_columns: Collection[int]
) -> int | None:
    """Return the one of `columns` that holds counts, if no heading such as `count` identifies it.

    In a table of counts, the combinations of levels are distinct, and at least half of all possible ones
    occur. Neither holds for a table of subjects.
    """
    header = table.header
    keys = header.keys
    rows = [row for row in table.rows if not row.is_remark]
    if rows and any(map(is_total_label, rows[-1].cells)):
        rows.pop()
    names = [table.get_study_name(row) for row in rows]
    numeric_columns = [
        column
        for column in reversed(columns)
        if column not in selected_columns
        and all(re.fullmatch(r"\d[\d.,]{0,14}", row[column]) for row in rows)
        and not all(is_boolean(row[column]) for row in rows)
    ]
    for column in sorted(numeric_columns, key=lambda column: keys[column] not in _COUNT_KEYS):
        values = [int(re.sub(r"\D", "", normalize_value(row[column]))) for row in rows]
        factors = [[row[other] for row in rows] for other in columns if other != column]
        is_distinct = len(set(zip(names, *factors, strict=True))) == len(rows)
        is_dense = (
            is_distinct and bool(factors) and 2 * len(rows) >= math.prod(len(set(cells)) for cells in factors)
        )
        is_increasing = all(first < second for first, second in pairwise(values))
        if keys[column] in _NUMBER_KEYS:
            is_identifier = len(set(zip(names, values, strict=True))) == len(rows)
            if (is_increasing and not is_dense) or (is_identifier and not is_distinct):
                continue
            if is_distinct and not is_increasing:
                return column
        elif keys[column] in _COUNT_KEYS:
            if is_distinct:
                return column
        elif not (is_dense and len(rows) > 2):
            continue
        raise _build_count_question(table, column)
    return None


def _find_attribute_columns(table: DataTable, columns: Sequence[int]) -> list[int]:
    """Return those of `columns` that have one value in each study. A boolean remains a variable."""
    groups = [] if table.study_column is None else table.group_rows_by_study().values()
    constant_columns = [column for column in columns if is_constant(table, groups, column)]
    if len(groups) < 2 or len(constant_columns) == len(columns):
        return []
    return [
        column
        for column in constant_columns
        if not all(is_boolean(row[column]) or table.is_missing(row[column]) for row in table.rows)
    ]


def _exclude_remarks(table: DataTable, count_column: int | None) -> DataTable:
    remarks = [row for row in table.rows if row.is_remark] if len(table.header.cells) > 1 else []
    if not remarks:
        return table
    values = {cell for row in table.rows if not row.is_remark for cell in row.cells}

    def is_level(cell: str) -> bool:
        """Return whether a row's only cell is the level of the only variable that was measured."""
        return (
            cell in values
            or is_boolean(cell)
            or (count_column is None and bool(re.fullmatch(r"\w\S*", cell)))
        )

    return table.exclude_rows((row for row in remarks if not is_level(row.cells[-1])), "rows with no figures")


def _build_count_question(table: DataTable, column: int) -> InputError:
    title = table.header[column]
    return build_question(
        f"{quote_excerpt(title)} could be a count or a variable",
        table.header.source,
        Remedy.from_role("If it counts each row's subjects", "count", title),
        Remedy("If each row is one subject", "shape", ["subjects"]),
    )


def _reject_unnamed_columns(table: DataTable) -> None:
    for column, title in enumerate(table.header.cells):
        # An unnamed first column holds row numbers.
        if column and not title and any(row[column] for row in table.rows):
            raise InputError(
                f"column {column + 1} holds data but has no name; give it one", table.header.source
            )


def _exclude_non_data_rows(
    table: DataTable, columns: Sequence[int], count_column: int | None, selected_columns: Collection[int]
) -> DataTable:
    """Exclude totals, and rows in which all variable `columns` are missing."""
    # `find_margins` tests the labels of a table of counts, but only those of its variables and studies.
    label_rows = (
        table.rows[-1:] if count_column is None else () if 0 in (*columns, table.study_column) else table.rows
    )
    labels = {
        row: cell
        for row in label_rows
        for column, cell in enumerate(row.cells if count_column is None else row.cells[:1])
        if column not in selected_columns and is_total_label(cell)
        if count_column is not None or sum(other[column] == cell for other in table.rows) == 1
    }
    count_columns = range(len(table.header.cells)) if count_column is None else [count_column]
    table = exclude_labelled_totals(table, labels, count_columns, [table.rows])
    if table.study_column is not None and table.rows and not table.get_study_name(table.rows[0]):
        raise InputError("the study's name is missing; fill it in", table.rows[0].source)
    empty_rows = [row for row in table.rows if all(table.is_missing(row[column]) for column in columns)]
    table = table.exclude_rows(empty_rows, "rows with nothing measured")
    if count_column is None:
        return table
    table = table.exclude_rows(find_margins(table, columns, count_column, selected_columns), "totals")
    if table.rows:
        reject_implicit_labels(table, columns)
    return table
