"""Cells that give a proportion of a study's subjects: 12, 30%, 12/40 or 12 (30%)."""

import re
from fractions import Fraction

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence.number import ZERO, ReportedNumber
from lepcvx.formats.tabular.cells import normalize_value
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.mapping import Characteristic
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable
from lepcvx.formats.tabular.tokens import CellTokens, tokenize_cell

# Each row's number of subjects, or None if it gives none.
type RowSizes = dict[GridRow, int | None]

_BARE_RATE = re.compile(r"[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*(?:$|[(\[*†‡])")


def tokenize_column(table: DataTable, column: int) -> dict[GridRow, CellTokens | None]:
    """Tokenize the non-blank cells of `column`. A cell that cannot be a proportion gives None."""
    return {row: _tokenize_proportion(row[column]) for row in table.rows if not table.is_blank(row[column])}


def _tokenize_proportion(cell: str) -> CellTokens | None:
    tokens = tokenize_cell(cell)
    is_unsigned = tokens and re.match(r"[\d.,]", tokens.number or tokens.percent or "")
    return tokens if tokens and is_unsigned and not tokens.spread else None


def parse_sizes(table: DataTable, column: int | None) -> RowSizes:
    grid = table.grid
    sizes: RowSizes = dict.fromkeys(table.rows)
    for row in table.rows:
        if column is not None and not table.is_blank(row[column]):
            sizes[row] = grid.parse_integer(grid.get_cell(row, column), table.header[column], row.source)
    return sizes


def parse_characteristic(
    table: DataTable, row: GridRow, characteristic: Characteristic, size: int | None
) -> ReportedNumber:
    """Return the proportion with `characteristic`, out of its own denominator or else `size`."""

    def parse_count(column: int) -> int:
        return table.grid.parse_count(row, column, table.header[column])

    assessed_column = characteristic.assessed_column
    non_events_column = characteristic.non_events_column
    if assessed_column is not None and not table.is_blank(row[assessed_column]):
        size = parse_count(assessed_column)
    elif non_events_column is not None and not table.is_blank(row[non_events_column]):
        size = parse_count(non_events_column) + parse_count(characteristic.column)
    return _parse_proportion(table, row, characteristic.column, size, characteristic.scale)


def parse_events(
    table: DataTable, row: GridRow, events: int, total: int, scale: int | None = None
) -> tuple[int, int]:
    """Return the event count and the group size, which may be 0. For 12/40, `total` may be `events`."""
    size = None if total == events else table.grid.parse_count(row, total, table.header[total])
    if not size and normalize_value(row[events]) == ("0" if size == 0 else "0/0"):
        return 0, 0
    value, _, out_of = _parse_proportion(table, row, events, size, scale, is_required=True)
    group_size = out_of or size or 0
    return round(value * group_size), group_size


def parse_rate(table: DataTable, row: GridRow, column: int) -> ReportedNumber:
    """Parse a rate such as a sensitivity, ignoring any interval after it."""
    text = re.split(r"\s*[(\[]", table.grid.get_cell(row, column))[0]
    return table.grid.parse_decimal(text, table.header[column], row.source)


def is_bare_rate(cell: str) -> bool:
    """Return whether the rate in `cell` has neither a percent sign nor a denominator."""
    return bool(_BARE_RATE.match(cell))


def is_consistent_with_count(proportion: ReportedNumber, count: int, total: int) -> bool:
    """Return whether `proportion` is count/total to one unit of its last digit, since papers may truncate."""
    return abs(proportion.value * total - count) <= (2 * proportion.rounding + Fraction(1, 10**12)) * total


def _parse_proportion(
    table: DataTable,
    row: GridRow,
    column: int,
    size: int | None,
    scale: int | None = None,
    is_required: bool = False,
) -> ReportedNumber:
    """Parse a cell as a proportion of `size` subjects.

    A bare number is a count, or is divided by `scale` if that is given. Unless `is_required`, an error also
    suggests that the column may not hold counts.
    """
    grid = table.grid
    title = table.header[column]
    cell = grid.get_cell(row, column)
    tokens = _tokenize_proportion(cell)

    def parse_decimal(text: str, divisor: int) -> ReportedNumber:
        value, rounding, _ = grid.parse_decimal(text + "%" * (divisor == 100), title, row.source)
        return ReportedNumber(value, rounding)

    def build_error(problem: str) -> InputError:
        if is_required:
            return InputError(problem, row.source)
        remedies = [Remedy("If the column does not count subjects", "ignore", [title])]
        if tokens and tokens.is_bare:
            remedies.insert(0, Remedy.from_role("If it holds percentages", "percent", title))
        return build_question(problem, row.source, *remedies)

    if tokens is None or (tokens.lower and not tokens.percent and not scale):
        # Only a cell among proportions can be a code for a missing one.
        is_exception = tokens is None and any(tokenize_column(table, column).values())
        raise build_question(
            f"{title} is {quote_excerpt(cell)}; write a count as 12, 12/40 or 12 (30%), "
            "or a percentage as 30%",
            row.source,
            *[Remedy("If it was not reported", "missing", [cell])] * is_exception,
        )
    if scale and tokens.number and tokens.percent and not tokens.total and "%" not in cell:
        # Under a heading such as "% (n)", the percentage comes first.
        tokens = CellTokens(tokens.percent, None, tokens.number)
    if tokens.number is None or (scale and tokens.is_bare):
        proportion = parse_decimal(
            tokens.percent or tokens.number or "", 100 if tokens.percent else scale or 1
        )
        if proportion.value > 1:
            raise InputError(f"{title} is {quote_excerpt(cell)}, which is above 100%; correct it", row.source)
        return proportion
    if tokens.is_bare:
        count = grid.parse_count(row, column, title)
    else:
        count = grid.parse_integer(tokens.number, title, row.source)
    total = grid.parse_integer(tokens.total, title, row.source) if tokens.total else size
    if total is None:
        raise InputError(
            f"the number of subjects is missing; fill it in, or write {title} as {count}/N", row.source
        )
    if count > total or not total:
        raise build_error(f"{title} is {count}, in a group of {total}; correct it")
    if tokens.percent and not tokens.total:
        stated = parse_decimal(tokens.percent, 100)
        if not is_consistent_with_count(stated, count, total):
            implied = f"{count}/{round(count / stated.value)}" if stated.value else f"{count}/N"
            raise build_error(
                f"{title} is {quote_excerpt(cell)}, but {count} of {total} is {count / total:.1%}; write "
                f"{count} alone, or {implied} if that many were assessed"
            )
    return ReportedNumber(Fraction(count, total), ZERO, total)
