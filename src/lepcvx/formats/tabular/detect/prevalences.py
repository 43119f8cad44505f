"""Whether a table is a prevalence sheet, and its `ColumnMapping`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.formats.names import BOOLEAN_SPELLINGS
from lepcvx.formats.tabular import headings
from lepcvx.formats.tabular.cells import normalize_heading, normalize_value, strip_annotations
from lepcvx.formats.tabular.detect import accounting, prevalence_rows
from lepcvx.formats.tabular.detect.characteristics import find_characteristics
from lepcvx.formats.tabular.detect.descriptive import (
    is_descriptive_heading,
    is_measurement_heading,
    is_per_thousand_heading,
)
from lepcvx.formats.tabular.detect.rows import confirm_row_labels, open_table, select_data_rows
from lepcvx.formats.tabular.detect.units import PERCENT_HEADINGS
from lepcvx.formats.tabular.grid import MAX_HEADER_ROWS, SAMPLE_ROWS, Grid, GridRow
from lepcvx.formats.tabular.mapping import Characteristic, ColumnMapping
from lepcvx.formats.tabular.options import SCALE_BY_ROLE, TableOptions
from lepcvx.formats.tabular.proportions import parse_sizes, tokenize_column
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable
from lepcvx.formats.tabular.tokens import has_token

_EVENT_KEYS = frozenset(map(normalize_heading, headings.EVENT_HEADINGS))
_NON_STUDY_KEYS = (
    headings.TOTAL_KEYS | _EVENT_KEYS | frozenset(map(normalize_heading, headings.CHARACTERISTIC_HEADINGS))
)
# These also head a size, unless the column holds only 0 and 1.
_ASSESSED_KEY = re.compile(r"(?:n|no|number|total)?(?:tested|examined|assessed|analy[sz]ed|evaluable)|denom")


def is_prevalence_sheet(grid: Grid, header: GridRow, options: TableOptions) -> bool:
    """Return whether the rows are studies with proportions, as opposed to combinations of levels."""
    if options.find_column(header, "total") is not None or options.find_role_columns(header, *SCALE_BY_ROLE):
        return True
    if options.find_role_columns(header, "count", "variable"):
        return False
    # Duplicates and remarks say nothing about the shape.
    table = _open_sheet(replace(grid, rows=grid.rows[: MAX_HEADER_ROWS + SAMPLE_ROWS]), header, options)
    table = replace(table, rows=tuple({row.cells: row for row in table.rows if not row.is_remark}.values()))
    keys = header.keys
    names = {table.get_study_name(row) for row in table.rows}
    has_study_heading = table.study_column is not None and (
        keys[table.study_column] in headings.STUDY_NAME_KEYS or "study" in options.role_headings
    )
    has_unique_names = table.study_column is not None and len(names) == len(table.rows)
    is_study_list = has_study_heading and has_unique_names
    total_column = next(iter(_find_total_columns(table)), None)
    if options.find_column(header, "count", headings.COUNT_HEADINGS) is not None and (
        total_column is None or not is_study_list
    ):
        return False
    # A table of counts may also give each count as a percentage.
    columns = [
        column
        for column in _find_candidate_columns(table)
        if column != total_column
        and tokenize_column(table, column)
        and (keys[column] not in PERCENT_HEADINGS or is_study_list)
    ]
    numeric_columns = [column for column in columns if not _is_boolean_column(table, column)]
    has_events = any(keys[column] in _NON_STUDY_KEYS for column in numeric_columns)
    has_booleans = any(_is_boolean_column(table, column, min_value_count=2) for column in range(len(keys)))
    if total_column is None:
        if table.study_column is not None and any(
            has_token(table.rows, column, "total") for column in columns
        ):
            return True
        if not has_booleans and (has_unique_names or (has_events and table.study_column is not None)):
            _reject_unknown_total(table, numeric_columns)
        return False
    if any(
        tokens and not tokens.is_bare
        for column in columns
        for tokens in tokenize_column(table, column).values()
    ):
        return True
    if _is_boolean_column(table, total_column):
        return False
    if is_study_list and (
        numeric_columns or len(columns) == 1 or any(map(is_per_thousand_heading, header.cells))
    ):
        return True
    # In a table of only `Dose` and `n`, the numbers are levels unless their heading names events.
    is_sole_factor = len(numeric_columns) == 1 and not has_unique_names and (len(names) == 1 or has_booleans)
    return any(
        _has_event_counts(table, column, total_column, is_sole_factor, has_booleans)
        for column in numeric_columns
    )


def detect_prevalences(grid: Grid, header: GridRow, options: TableOptions) -> ColumnMapping:
    if options.recruited_by:
        remedy = "write the studies in an evidence file, with `recruited by:`"
        raise InputError(
            f"a prevalence sheet has no groups to recruit by; {remedy}", header.source, option="recruited_by"
        )
    table = _open_sheet(grid, header, options)
    total_column, columns = _find_figure_columns(table)
    count_columns = [
        column for column in (total_column, *columns) if column is not None and "%" not in header[column]
    ]
    table = select_data_rows(table, columns, count_columns)
    confirm_row_labels(table)
    prevalence_rows.reject_arm_rows(table)
    sizes = parse_sizes(table, total_column)
    characteristics, restating_columns = find_characteristics(table, columns, sizes)
    data_rows = {
        row
        for characteristic in characteristics
        for row in tokenize_column(table, characteristic.column)
        if sizes[row] != 0
    }
    if not data_rows:
        raise InputError(
            "no column gives counts or percentages of the subjects; add one, with (n) or (%) in its heading",
            header.source,
        )
    table = table.exclude_rows((row for row in table.rows if row not in data_rows), "rows with no figures")
    prevalence_rows.reject_case_control_rows(table)
    if not options.roles and not options.shape:
        prevalence_rows.reject_cross_tabulation(table, characteristics, sizes)
    label_column, subgroup_column = _find_label_columns(table, characteristics)
    accounting.validate_disjoint_subgroups(table, subgroup_column)
    if label_column is None and table.study_column is not None:
        prevalence_rows.reject_summed_rows(table, characteristics, sizes)
    roles = table.collect_roles(
        {"total": total_column, "characteristic": label_column, "subgroup": subgroup_column}
    )

    def list_remedies(title: str, label: str) -> list[Remedy]:
        return [
            *prevalence_rows.list_selection_remedies(table, header.cells.index(title), label),
            Remedy.from_role("If it names what each row counts", "characteristic", title),
            Remedy.from_role("If it counts subjects", "events", title),
            Remedy.from_role(
                "If its rows are different subjects, and not the arms of a trial", "subgroup", title
            ),
        ]

    mapping = ColumnMapping(
        "prevalences", header, roles, table.excluded_rows, characteristics=tuple(characteristics)
    )
    return accounting.account_columns(table, mapping, list_remedies, figure_columns=restating_columns)


def _open_sheet(grid: Grid, header: GridRow, options: TableOptions) -> DataTable:
    return open_table(
        grid, header, options, {column for column, key in enumerate(header.keys) if key in _NON_STUDY_KEYS}
    )


def _find_figure_columns(table: DataTable) -> tuple[int | None, list[int]]:
    """Return the column of sizes, and the columns that may hold proportions."""
    header = table.header
    option_column = table.options.find_column(header, "total")
    total_columns = _find_total_columns(table)
    candidates = _find_candidate_columns(table)
    columns = [column for column in candidates if column not in total_columns]
    total_column = next(iter(total_columns), None) if option_column is None else option_column
    if not columns:
        # Every heading is that of a size, as with `n` out of `N`.
        return total_column, [column for column in candidates if column != total_column]
    if option_column is None and len(total_columns) > 1:
        titles = [header[column] for column in total_columns]
        if len(set(titles)) == 1:
            raise InputError(
                f"several columns are headed {quote_excerpt(titles[0])}; give each its own heading. For "
                "two-arm trials, head them a, n1, c and n2, and use `lepcvx effects`",
                header.source,
            )
        remedies = (Remedy.from_role(f"If {title} does", "total", title) for title in titles)
        raise build_question("several columns could give the number of subjects", header.source, *remedies)
    return total_column, columns


def _find_label_columns(
    table: DataTable, characteristics: Sequence[Characteristic]
) -> tuple[int | None, int | None]:
    """Return the columns that name each row's characteristic and subgroup."""
    options = table.options
    header = table.header.mask_columns({table.study_column, *(item.column for item in characteristics)})
    # A heading alone gives the role only if some study has several rows.
    has_parts = bool(accounting.group_unexplained_rows(table, forward_fill=True))
    label_column = options.find_column(
        header, "characteristic", headings.CHARACTERISTIC_HEADINGS if has_parts else ()
    )
    if label_column is not None and (
        len(characteristics) > 1
        or ("characteristic" not in options.role_headings and _is_numeric_column(table, label_column))
    ):
        label_column = None
    return label_column, options.find_column(
        header, "subgroup", headings.SUBGROUP_HEADINGS if has_parts else ()
    )


def _find_candidate_columns(table: DataTable) -> list[int]:
    """Return the columns that the user selected, and unless `columns` lists all, the other numeric ones."""
    options = table.options
    if options.columns:
        return options.require_selected_columns(table.header)
    reserved = {*options.find_reserved_columns(table.header), table.study_column, table.year_column}
    selected_columns = options.find_selected_columns(table.header)
    return [
        column
        for column, title in enumerate(table.header.cells)
        if column in selected_columns
        or (
            title
            and column not in reserved
            and not is_descriptive_heading(title)
            and _is_numeric_column(table, column)
        )
    ]


def _find_total_columns(table: DataTable) -> list[int]:
    """Return the columns headed as sizes, in descending order of their sums."""
    header = table.header.mask_columns(table.options.find_reserved_columns(table.header))
    keys = [
        normalize_heading(re.sub(r"\(.*\)|,\s*[nN]$", "", title).replace("%", "pc")) for title in header.cells
    ]
    columns = [
        column
        for column, key in enumerate(keys)
        if key in headings.TOTAL_KEYS
        or (_ASSESSED_KEY.fullmatch(key) and any(_scan_integer(row[column]) > 1 for row in table.rows))
        if _is_numeric_column(table, column) and tokenize_column(table, column)
    ]
    return sorted(columns, key=lambda column: -sum(_scan_integer(row[column]) for row in table.rows))


def _has_event_counts(
    table: DataTable, column: int, total_column: int, is_sole_factor: bool, has_booleans: bool
) -> bool:
    """Return whether `column` counts events. Levels repeat, are consecutive, or exceed the row's total."""
    rows = tokenize_column(table, column)
    values = {normalize_value(row[column]) for row in rows}
    if values <= set(map(str, range(len(values) + 1))):
        return False
    key = table.header.keys[column]
    if key in _EVENT_KEYS or (key in headings.TOTAL_KEYS and not has_booleans):
        return True
    excess_count = sum(_scan_integer(row[column]) > _scan_integer(row[total_column]) > 0 for row in rows)
    return not is_sole_factor and 2 * len(values) > len(rows) and 5 * excess_count <= len(rows)


def _is_numeric_column(table: DataTable, column: int) -> bool:
    """Return whether at least half of the non-blank cells can be proportions. True for an empty column."""
    cells = tokenize_column(table, column)
    return 2 * sum(tokens is not None for tokens in cells.values()) >= len(cells)


def _is_boolean_column(table: DataTable, column: int, min_value_count: int = 1) -> bool:
    values = {
        BOOLEAN_SPELLINGS.get(normalize_value(row[column]))
        for row in table.rows
        if not table.is_blank(row[column])
    }
    return None not in values and len(values) >= min_value_count


def _scan_integer(cell: str) -> int:
    """Return the integer that starts `cell`, or 0. Thousands separators are ignored."""
    match = re.match(r"[1-9]\d{0,2}(?:[ ,.]\d{3}){1,4}(?!\d)|\d{1,15}", strip_annotations(cell))
    return int(re.sub(r"\D", "", match[0])) if match else 0


def _reject_unknown_total(table: DataTable, columns: Sequence[int]) -> None:
    """Ask which of the numeric `columns` has the sizes, if a row seems to be a study and no heading tells."""
    header = table.header
    count_columns = [
        column for column in columns if not any("%" in row[column] for row in (header, *table.rows))
    ]
    if not columns or (len(count_columns) == len(columns) == 1) or len(table.rows) < 2:
        return
    count_columns.sort(key=lambda column: -sum(_scan_integer(row[column]) for row in table.rows))
    titles = [
        header[column]
        for column in count_columns[:2]
        if header.keys[column] not in _EVENT_KEYS and not is_measurement_heading(header[column])
    ]
    raise build_question(
        "no heading such as `n` gives each study's number of subjects",
        header.source,
        *(Remedy.from_role(f"If {quote_excerpt(title)} does", "total", title) for title in titles),
        advice="Otherwise add that column. For two-arm trials or rates, use `lepcvx effects`",
    )
