"""The `ColumnMapping` of a test accuracy table."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice, permutations

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.formats.tabular import headings
from lepcvx.formats.tabular.cells import normalize_heading
from lepcvx.formats.tabular.detect.accounting import account_columns, validate_disjoint_subgroups
from lepcvx.formats.tabular.detect.rows import (
    confirm_row_labels,
    find_design_column,
    open_table,
    select_data_rows,
)
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.mapping import CELL_ROLES, RATE_ROLES, SUM_ROLES, ColumnMapping
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.proportions import is_bare_rate, parse_rate, tokenize_column
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

_CELL_HEADING = re.compile(
    r"(?:n|no|num|number)??(?:of)?(t|f)(?:rue|alse)?(p|n)(?:os|ositive|eg|egative|ve)?s?(?:\1\2|[ni]|count)?"
)
# French, Spanish, Portuguese, Italian and German.
_TRANSLATED_CELL_HEADING = re.compile(
    r"(?:([vr])(?:rais?|erdad\w+?|er[oi]|ichtig)?|f(?:aux|als\w+?))(p|n)(?:ositi\w+|[eé]gati\w+)?"
)
_CONDITION = "(?:the)?(?:target)?(?:diseased?|condition|dis|ill|sick|cases?)"
_GROUP_PATTERNS = {
    "diseased": rf"np|n1|tpposfn|npos|dpos|(?:with)?{_CONDITION}(?:pos|positive|present)?"
    "|malades|kranke?|enfermos",
    "healthy": rf"nn|n[02]|tnposfp|fppostn|nneg|dneg|(?:no[nt]?|without){_CONDITION}"
    rf"|{_CONDITION}(?:neg|negative|absent|free)|healthy|controls?|sains|gesunde?|sanos",
}
_FIGURE_HEADINGS = {
    "total": headings.TOTAL_HEADINGS,
    "prevalence": ("prevalence", "prev"),
    "sensitivity": headings.SENSITIVITY_HEADINGS,
    "specificity": headings.SPECIFICITY_HEADINGS,
}
_LABEL_HEADINGS = {"test": headings.TEST_HEADINGS, "cutoff": headings.CUTOFF_HEADINGS}
# A question offers at most this many assignments of columns to the absent roles.
_MAX_COLUMN_CHOICES = 4


def is_accuracy_header(header: GridRow, options: TableOptions) -> bool:
    """Return whether `header` belongs to an accuracy table, possibly one that lacks a required column."""
    roles = _find_figure_columns(header, options).keys()
    return (
        len(roles & set(CELL_ROLES)) >= 3
        or any(roles >= pair for pair in ({"tp", "fn"}, {"sensitivity", "specificity"}))
        or bool(roles & {"tp", "fn"} and roles & {"tn", "fp"} and roles & _GROUP_PATTERNS.keys())
    )


def detect_accuracy(grid: Grid, header: GridRow, options: TableOptions) -> ColumnMapping:
    table, mapping = detect_accuracy_roles(grid, header, options)

    def list_remedies(title: str, _: str) -> list[Remedy]:
        return [
            Remedy.from_role("If it names the tests", "test", title),
            Remedy.from_role("If it holds cut-offs", "cutoff", title),
            Remedy.from_role("If its rows are different subjects", "subgroup", title),
        ]

    validate_disjoint_subgroups(table, mapping.roles.get("subgroup"))
    return account_columns(table, mapping, list_remedies)


def detect_accuracy_roles(
    grid: Grid, header: GridRow, options: TableOptions
) -> tuple[DataTable, ColumnMapping]:
    """Return the data rows of an accuracy table, and its mapping without the attributes."""
    figure_columns = _find_figure_columns(header, options)
    option_columns = options.find_reserved_columns(header)
    stems = _strip_heading_suffixes(header).mask_columns(option_columns)
    label_columns = {
        role: _find_role_column(header, stems, options, role, spellings)
        for role, spellings in _LABEL_HEADINGS.items()
    }
    table = open_table(grid, header, options, {*figure_columns.values(), *label_columns.values()})
    assigned = {
        *figure_columns.values(),
        *label_columns.values(),
        *option_columns,
        table.study_column,
        table.year_column,
    }
    free_columns = [column for column in range(len(header.cells)) if column not in assigned]
    _validate_sufficient_columns(table, figure_columns, free_columns)
    result_roles = (*CELL_ROLES, "sensitivity", "specificity")
    cell_columns = [figure_columns[role] for role in CELL_ROLES if role in figure_columns]
    table = select_data_rows(
        table,
        [column for role, column in figure_columns.items() if role in result_roles],
        cell_columns or [column for role, column in figure_columns.items() if role not in RATE_ROLES],
    )
    rate_rows = [row for row in table.rows if _has_rates_only(table, row, figure_columns)]
    if len(rate_rows) < len(table.rows):
        table = table.exclude_rows(rate_rows, "rows with rates but no numbers of subjects")
    if not table.rows:
        raise InputError("there are no counts under this header; give one study a row", header.source)
    confirm_row_labels(table)
    percent_roles = frozenset(
        role
        for role in RATE_ROLES
        if role in figure_columns and _has_percentages(table, figure_columns[role])
    )
    subgroup_columns = options.find_role_columns(header, "subgroup") + [
        column for column in free_columns if header.keys[column] in headings.SUBGROUP_HEADINGS
    ]
    context_columns = {
        "design": find_design_column(table, free_columns),
        "subgroup": next(iter(subgroup_columns), None),
    }
    roles = table.collect_roles({**label_columns, **figure_columns, **context_columns})
    return table, ColumnMapping("accuracy", header, roles, table.excluded_rows, percent_roles=percent_roles)


def _has_rates_only(table: DataTable, row: GridRow, columns: Mapping[str, int]) -> bool:
    """Return whether `row` gives no count, and nothing from which the two groups' sizes follow."""
    cells = {role: row[column] for role, column in columns.items() if not table.is_blank(row[column])}
    other_roles = cells.keys() - {"sensitivity", "specificity"}
    return other_roles in (set(), {"total"}, {"prevalence"}) and not any(
        "/" in cell for cell in cells.values()
    )


def _strip_heading_suffixes(header: GridRow) -> GridRow:
    """Remove units and remarks, as in `Cut-off (ng/mL)` and `Sensitivity, % (95% CI)`."""
    return GridRow(tuple(re.split(r"(?<=\w)\s*[(\[,（]", cell)[0] for cell in header.cells), header.source)


def _find_role_column(
    header: GridRow, stems: GridRow, options: TableOptions, role: str, spellings: tuple[str, ...]
) -> int | None:
    """Return the column that `options` give for `role`, or else the first of `spellings` in `stems`."""
    if (column := options.find_column(header, role)) is not None:
        return column
    keys = stems.keys
    return next((keys.index(key) for key in map(normalize_heading, spellings) if key in keys), None)


def _find_figure_columns(header: GridRow, options: TableOptions) -> dict[str, int]:
    """Return the columns of the counts, the group sizes and the rates, by role."""
    option_columns = {role: options.find_column(header, role) for role in (*CELL_ROLES, *_GROUP_PATTERNS)}
    columns = {role: column for role, column in option_columns.items() if column is not None}
    free_header = header.mask_columns(options.find_reserved_columns(header))
    keys = [
        normalize_heading(re.sub(r"-(?:ve|\s*$)", "neg", cell).replace("+", "pos").replace("%", "pc"))
        for cell in free_header.cells
    ]
    for column, match in enumerate(map(_CELL_HEADING.fullmatch, keys)):
        if not match:
            continue
        role = match[1] + match[2]
        if option_columns[role] is None and columns.setdefault(role, column) != column:
            titles = header[columns[role]], header[column]
            raise build_question(
                f"{' and '.join(map(quote_excerpt, titles))} both look like {role.upper()}",
                header.source,
                *(Remedy.from_role(f"To read {title}", role, title) for title in titles),
                advice="Otherwise rename one",
            )
    for column, key in enumerate(keys):
        if match := _TRANSLATED_CELL_HEADING.fullmatch(key):
            columns.setdefault(("t" if match[1] else "f") + match[2], column)
        # "No disease" is a negation, whereas "No. diseased" abbreviates "number".
        key = f"n{key[2:]}" if free_header[column].casefold().startswith("no.") else key
        for role in ("healthy", "diseased"):
            pattern = rf"(?:n|no|number|total)?(?:of)?(?:patients|subjects)?(?:{_GROUP_PATTERNS[role]})n?"
            if re.fullmatch(pattern, key):
                columns.setdefault(role, column)
                break
    stems = _strip_heading_suffixes(free_header)
    for role, spellings in _FIGURE_HEADINGS.items():
        if (role_column := _find_role_column(header, stems, options, role, spellings)) is not None:
            columns[role] = role_column
    return columns


def _validate_sufficient_columns(
    table: DataTable, columns: Mapping[str, int], free_columns: Sequence[int]
) -> None:
    """Reject a header from which no row's counts can be derived."""
    derivable = set(columns)
    for rate in derivable & RATE_ROLES.keys():
        if any(re.match(r"\d+\s*/", row[columns[rate]]) for row in table.rows):
            derivable.add(RATE_ROLES[rate][1])
    for _ in SUM_ROLES:
        derivable |= {
            role for roles in SUM_ROLES if len(derivable.intersection(roles)) == 2 for role in roles
        }
        derivable |= {count for rate, (count, size) in RATE_ROLES.items() if {rate, size} <= derivable}
    absent = [role for role in CELL_ROLES if role not in derivable]
    # Other numeric columns may hold the absent roles.
    titles = [
        table.header[column]
        for column in free_columns
        if (tokens := tokenize_column(table, column).values()) and 2 * sum(map(bool, tokens)) > len(tokens)
    ]
    is_declared = table.options.role_headings.keys() >= {"tp", "fn"}
    if not absent or (
        absent == ["fp", "tn"] and "specificity" not in derivable and (len(titles) < 2 or is_declared)
    ):
        return
    problem = f"this accuracy table has no {' or '.join(map(str.upper, absent))} column"
    if "sensitivity" in columns and not columns.keys() & set(CELL_ROLES):
        problem = "sensitivity and specificity need the numbers of subjects with and without the condition"
        absent = [role for role in _GROUP_PATTERNS if role not in derivable]
    remedies = [
        Remedy(
            f"If the table has {' and '.join(absent)} under {' and '.join(choice)}",
            "roles",
            [f"{role}={title}" for role, title in zip(absent, choice, strict=True)],
        )
        for choice in islice(permutations(titles, len(absent)), _MAX_COLUMN_CHOICES)
    ]
    if absent == ["fp", "tn"]:
        pairs = [f"{role}={table.header[columns[role]]}" for role in ("tp", "fn") if role in columns]
        remedies.append(Remedy("If all subjects have the condition", "roles", pairs))
    raise build_question(problem, table.header.source, *remedies, advice="Otherwise add what is missing")


def _has_percentages(table: DataTable, column: int) -> bool:
    return any(parse_rate(table, row, column).value > 1 for row in table.rows if is_bare_rate(row[column]))
