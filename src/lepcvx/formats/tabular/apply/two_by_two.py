"""The rows of a test accuracy table as 2x2 tables, completed from group sizes and rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.formats.tabular.cells import collapse_whitespace, is_number, strip_annotations
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.mapping import CELL_ROLES, RATE_ROLES, SUM_ROLES, ColumnMapping
from lepcvx.formats.tabular.proportions import is_bare_rate, parse_rate
from lepcvx.formats.tabular.table import DataTable

_SIZE_ROLES = ("diseased", "healthy", "total")
# Papers report a rate to a whole percent at worst, and may truncate it.
_RATE_TOLERANCE = Fraction(1, 100)


@dataclass(frozen=True, slots=True)
class TwoByTwo:
    """One row's counts. Two of them are None if the study has one group or one test result only."""

    row: GridRow
    study: str
    tp: int | None
    fn: int | None
    fp: int | None
    tn: int | None
    # The cell's text, or "" if the table has no such column.
    test: str = ""
    cutoff: str = ""

    @property
    def line(self) -> int:
        return self.row.source.line

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of subjects with and without the condition."""
        return (self.tp or 0) + (self.fn or 0), (self.fp or 0) + (self.tn or 0)

    @property
    def has_one_result(self) -> bool:
        """Whether only the test positives, or only the test negatives, were verified."""
        return (self.tp is None) != (self.fn is None)


def parse_two_by_twos(table: DataTable, mapping: ColumnMapping) -> list[TwoByTwo]:
    """Return the counts of each row."""
    has_labels = not mapping.roles.keys().isdisjoint(("test", "cutoff"))
    figure_columns = {
        role: column
        for role, column in mapping.roles.items()
        if role in (*CELL_ROLES, *_SIZE_ROLES, *RATE_ROLES)
    }
    # With a test or cut-off column, a study is often named in its first row only.
    names = table.list_study_names(forward_fill=has_labels and table.study_column is not None)
    records = []
    for row, name in zip(table.rows, names, strict=True):
        counts = _derive_counts(table, row, figure_columns, mapping.percent_roles)
        test, cutoff = (
            collapse_whitespace(table.grid.get_cell(row, mapping.roles[role]))
            if role in mapping.roles
            else ""
            for role in ("test", "cutoff")
        )
        tp, fn, fp, tn = map(counts.get, CELL_ROLES)
        records.append(TwoByTwo(row, name, tp, fn, fp, tn, test, cutoff))
    return records


def _derive_counts(
    table: DataTable, row: GridRow, columns: Mapping[str, int], percent_roles: frozenset[str]
) -> dict[str, int]:
    """Return the counts of `row`. Sizes and rates are read only if a count is blank."""
    grid = table.grid
    filled = {role: column for role, column in columns.items() if not table.is_blank(row[column])}
    counts = {
        role: grid.parse_count(row, filled[role], role.upper()) for role in CELL_ROLES if role in filled
    }
    if len(counts) == len(CELL_ROLES):
        _reject_swapped_counts(table, row, filled, counts)
        return counts
    for role in _SIZE_ROLES:
        # A column headed Controls or Sample may hold a description instead of a size.
        if role in filled and is_number(strip_annotations(row[filled[role]])):
            cell = grid.get_cell(row, filled[role])
            counts[role] = grid.parse_integer(cell, table.header[filled[role]], row.source)
    rates = {role: filled[role] for role in RATE_ROLES if role in filled}
    for rate, column in rates.items():
        if "/" in row[column] and (out_of := parse_rate(table, row, column).out_of):
            counts.setdefault(RATE_ROLES[rate][1], out_of)
    for _ in SUM_ROLES:
        _propagate_sums(row, counts)
        for rate, column in rates.items():
            numerator, denominator = RATE_ROLES[rate]
            if denominator in counts and numerator not in counts:
                counts[numerator] = _convert_rate(
                    table, row, rate, column, counts[denominator], rate in percent_roles
                )
    unknown = [role for role in CELL_ROLES if role not in counts]
    # A study may lack the diseased, the healthy, or the subjects with one test result.
    if unknown and unknown not in (["tp", "fn"], ["fp", "tn"], ["fn", "tn"], ["tp", "fp"]):
        role = next((role for role in columns if role not in filled and role not in counts), unknown[0])
        label = role.upper() if role in CELL_ROLES else table.header[columns[role]]
        raise InputError(f"{label} is missing; fill it in, or remove the row", row.source)
    for rate in rates:
        if RATE_ROLES[rate][0] in unknown:
            raise InputError(
                f"the {rate} has no number of subjects; fill it in, or remove the row", row.source
            )
    return counts


def _propagate_sums(row: GridRow, counts: dict[str, int]) -> None:
    """Add to `counts` the third member of each relation in `SUM_ROLES` of which two are known."""
    for total, first, second in SUM_ROLES:
        if first in counts and second in counts:
            counts.setdefault(total, counts[first] + counts[second])
        for term, other in ((first, second), (second, first)):
            if (
                total in counts
                and term in counts
                and counts.setdefault(other, counts[total] - counts[term]) < 0
            ):
                problem = f"{counts[term]} subjects cannot be among {counts[total]}"
                raise InputError(f"{problem}; check this row's counts against its totals", row.source)


def _reject_swapped_counts(
    table: DataTable, row: GridRow, columns: Mapping[str, int], counts: Mapping[str, int]
) -> None:
    """Reject a row whose rates match its counts only with FP and FN swapped. Papers use both orders."""
    try:
        stated = [parse_rate(table, row, columns[rate]).value for rate in ("sensitivity", "specificity")]
    except KeyError, InputError:  # The rates are optional if all counts are given.
        return
    rates = [rate / 100 if max(stated) > 1 else rate for rate in stated]

    def compute_max_error(fn: int, fp: int) -> Fraction:
        groups = (counts["tp"], fn), (counts["tn"], fp)
        return max(
            abs(Fraction(correct, correct + incorrect or 1) - rate)
            for (correct, incorrect), rate in zip(groups, rates, strict=True)
        )

    swapped_error = compute_max_error(counts["fp"], counts["fn"])
    if swapped_error <= _RATE_TOLERANCE < compute_max_error(counts["fn"], counts["fp"]) / 2:
        raise InputError(
            "this row's sensitivity and specificity fit its counts only with FP and FN exchanged; check "
            "which is which, and correct the counts or the rates",
            row.source,
        )


def _convert_rate(table: DataTable, row: GridRow, role: str, column: int, size: int, is_percent: bool) -> int:
    """Return the count out of `size` that gives the rate in `column`."""
    title = table.header[column]
    cell = row[column]
    value = parse_rate(table, row, column).value
    # A prevalence can be below 1%, whereas a sensitivity of 0.9 means 90% even under a heading with %.
    is_percent_heading = role == "prevalence" and "%" in title
    if (is_percent or is_percent_heading) and is_bare_rate(cell):
        if 0 < value <= 1 and not is_percent_heading:
            problem = f"{title} is {cell} here, and a percentage in other rows"
            raise InputError(f"{problem}; write them all alike, or add a % sign", row.source)
        value /= 100
    if not 0 <= value <= 1:
        raise InputError(f"{title} is {quote_excerpt(cell)}; give a share from 0 to 100%", row.source)
    count = round(value * size)
    if size and abs(Fraction(count, size) - value) > _RATE_TOLERANCE:
        raise InputError(
            f"{title} is {quote_excerpt(cell)}, which no count of {size} subjects gives (the nearest is "
            f"{count}/{size} = {count / size:.1%}); check the group's size, or write {count}/{size} there",
            row.source,
        )
    return count
