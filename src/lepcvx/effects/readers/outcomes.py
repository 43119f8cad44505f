"""Select the rows of one outcome from a table that may contain several."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lepcvx.errors import InputError, describe_option, quote_excerpt, suggest_spelling
from lepcvx.formats.tabular.cells import collapse_whitespace, normalize_value
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.table import DataTable

_MAX_LISTED_OUTCOMES = 200


@dataclass
class OutcomeRows:
    """The table rows of one outcome. Only a RevMan export has `number`, `subgroups` and `settings_row`."""

    name: str = ""
    # Such as "1.2".
    number: str = ""
    rows: list[GridRow] = field(default_factory=list)
    # The subgroup's name for each line number.
    subgroups: dict[int, str] = field(default_factory=dict)
    # The row that starts an outcome in RevMan 5, and holds its analysis settings.
    settings_row: GridRow | None = None

    def __str__(self) -> str:
        return f"{self.number} {self.name}".strip()


def select_outcome(table: DataTable, outcome_column: int | None, requested: str | None) -> OutcomeRows:
    """Return the outcome whose name or number is `requested`, or the only outcome if that is None."""
    keys = set(table.header.keys)
    is_revman5 = keys & {"outcomenumber", "datatype"} and keys & {"name", "comparisonnumber"}
    outcomes = _group_revman5_rows(table) if is_revman5 else _group_rows_by_column(table, outcome_column)
    outcomes = [outcome for outcome in outcomes if outcome.rows]
    if not outcomes:
        raise InputError("the table has no row of data under this header")
    if requested is None:
        if len(outcomes) == 1:
            return outcomes[0]
        problem = f"the table holds {len(outcomes)} outcomes."
        if not outcomes[0].number:
            problem += f" To pool them all, use {describe_option('columns', {'outcome': ''}, flag='column')}."
        raise _build_choice_error(problem, outcomes)

    key = collapse_whitespace(requested).casefold()
    matches = [
        outcome
        for outcome in outcomes
        if key in (outcome.name.casefold(), outcome.number, str(outcome).casefold())
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise _build_choice_error(f"the table holds {len(matches)} outcomes of that name.", matches)
    if not str(outcomes[0]):
        raise InputError(f"this table names no outcomes; drop {describe_option('outcome')}", option="outcome")
    hint = suggest_spelling(requested, (outcome.name for outcome in outcomes))
    raise _build_choice_error(f"there is no outcome {quote_excerpt(requested)}.{hint}", outcomes)


def _build_choice_error(problem: str, outcomes: Sequence[OutcomeRows]) -> InputError:
    listing = "".join(f"\n  {outcome}" for outcome in outcomes[:_MAX_LISTED_OUTCOMES])
    return InputError(f"{problem} Choose one with {describe_option('outcome')}:{listing}", option="outcome")


def _group_rows_by_column(table: DataTable, outcome_column: int | None) -> list[OutcomeRows]:
    """Group the rows by RevMan Web's analysis number, or else by the name in `outcome_column`."""
    group_column = table.header.find_column(["Analysis group"])
    number_column = table.header.find_column(["Analysis number"])
    subgroup_column = None if number_column is None else table.header.find_column(["Subgroup"])
    number_columns = [column for column in (group_column, number_column) if column is not None]
    outcomes: dict[str, OutcomeRows] = {}
    subgroup_spellings: dict[str, str] = {}
    name = ""
    for row in table.rows:
        if outcome_column is not None:
            # Forward-fill the name, which is blank below the first row of a merged cell.
            name = collapse_whitespace(row[outcome_column]) or name
        number = ".".join(normalize_value(row[column]) for column in number_columns if row[column])
        outcome = outcomes.setdefault(number or normalize_value(name), OutcomeRows(name, number))
        outcome.rows.append(row)
        if subgroup_column is not None and not table.is_missing(row[subgroup_column]):
            subgroup = row[subgroup_column]
            outcome.subgroups[row.source.line] = subgroup_spellings.setdefault(
                normalize_value(subgroup), collapse_whitespace(subgroup)
            )
    # A group with no numbers, such as the rows above the first outcome, consists of titles.
    return [outcome for outcome in outcomes.values() if not all(row.is_remark for row in outcome.rows)]


def _group_revman5_rows(table: DataTable) -> list[OutcomeRows]:
    """Group a RevMan 5 export, where each comparison, outcome and subgroup starts with a row of totals."""
    number_headings = ("Comparison Number", "Outcome Number", "Subgroup Number")
    number_columns = [table.header.find_column([heading]) for heading in number_headings]
    name_column = table.header.find_column(["Name"])
    type_column = table.header.find_column(["Data Type"])
    outcomes: list[OutcomeRows] = []
    previous_numbers = None
    subgroup_name = ""
    for row in table.rows:
        numbers = tuple(normalize_value(get_optional_cell(row, column)) for column in number_columns)
        starts_block = numbers != previous_numbers
        previous_numbers = numbers
        comparison_number, outcome_number, subgroup_number = numbers
        if outcome_number == "0" or row.is_remark:
            continue
        number = f"{comparison_number}.{outcome_number}".strip(".")
        is_in_subgroup = subgroup_number not in ("", "0")
        is_settings_row = starts_block if type_column is None else bool(row[type_column])
        if is_settings_row and not is_in_subgroup:
            name = collapse_whitespace(get_optional_cell(row, name_column))
            outcomes.append(OutcomeRows(name, number, settings_row=row))
        elif not outcomes or outcomes[-1].number != number:
            raise InputError(
                "this row stands under no outcome; export it again, and do not sort it", row.source
            )
        elif starts_block and is_in_subgroup:
            subgroup_name = collapse_whitespace(get_optional_cell(row, name_column)) or subgroup_number
        else:
            outcomes[-1].rows.append(row)
            if is_in_subgroup:
                outcomes[-1].subgroups[row.source.line] = subgroup_name
    return outcomes


def get_optional_cell(row: GridRow | None, column: int | None) -> str:
    """Return `row[column]`, or "" if either is None."""
    return "" if row is None or column is None else row[column]
