"""Parse and validate the numeric cells of an effect-size table."""

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from lepcvx.errors import InputError, LimitError, quote_excerpt
from lepcvx.estimators.numerics import FloatArray
from lepcvx.evidence.number import ReportedNumber
from lepcvx.formats.tabular.detect.units import split_heading
from lepcvx.formats.tabular.effect_columns import ROLES_BY_SHAPE
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.proportions import parse_events
from lepcvx.formats.tabular.table import DataTable
from lepcvx.formats.tabular.tokens import CellTokens, tokenize_cell

MAX_COUNT = 10**10
COUNT_ROLES = ("a", "b", "c", "d", "n1", "n2", "events", "n")
_EVENT_AND_TOTAL_ROLES = (("a", "n1"), ("c", "n2"), ("events", "n"))
_NON_NEGATIVE_ROLES = ("sd", "sd1", "sd2", "se", "variance", "t1", "t2", "person_time")


def parse_values(
    table: DataTable, roles: Mapping[str, int], shape: str, *, allow_zero_variance: bool = False
) -> FloatArray:
    """Return the numbers in `table`, with one column per numeric role of `shape`.

    A row with a blank cell is all NaN. The shape "cells" (a b c d) is converted to a n1 c n2.

    roles: the column index of each role.
    allow_zero_variance: accept a standard error or variance of 0, which RevMan writes for a blank.
    """
    columns = {role: roles[role] for role in ROLES_BY_SHAPE[shape] if role != "arm"}
    positive_roles = {"ratio", "lower"} if "ratio" in columns else set()
    if not allow_zero_variance:
        positive_roles |= {"se", "variance"}
    values = np.full((len(table.rows), len(columns)), np.nan)
    for index, row in enumerate(table.rows):
        if not any(table.is_blank(table.grid.get_cell(row, column)) for column in columns.values()):
            values[index] = _parse_row(table, row, columns, positive_roles)
    if shape == "cells":
        values[:, 1::2] += values[:, ::2]
    return values


def _parse_row(
    table: DataTable, row: GridRow, columns: Mapping[str, int], positive_roles: set[str]
) -> list[float]:
    values: dict[str, float] = {}
    for events_role, total_role in _EVENT_AND_TOTAL_ROLES:
        if events_role in columns and total_role in columns:
            events, total = parse_events(
                table,
                row,
                columns[events_role],
                columns[total_role],
                100 if split_heading(table.header[columns[events_role]])[1] == "%" else None,
            )
            values[events_role] = events
            values[total_role] = total
    for role, column in columns.items():
        heading = table.header[column]
        if role not in values and role in COUNT_ROLES:
            values[role] = table.grid.parse_count(row, column, heading)
        value = float(values[role] if role in values else parse_role(table, row, columns, role).value)
        if role in COUNT_ROLES and value > MAX_COUNT:
            raise LimitError(f"{heading} is past the limit of {MAX_COUNT:,} subjects", row.source)
        if (role in positive_roles and value <= 0) or (role in _NON_NEGATIVE_ROLES and value < 0):
            raise InputError(f"{heading} is {value:g}, and must be above 0", row.source)
        if role == "r" and not -1 < value < 1:
            raise InputError(
                f"{heading} is {value:g}, and a correlation must lie between -1 and 1", row.source
            )
        values[role] = value
    if "lower" in columns:
        _validate_limits(table, row, columns, values)
    return [values[role] for role in columns]


def parse_role(table: DataTable, row: GridRow, columns: Mapping[str, int], role: str) -> ReportedNumber:
    """Return the number for `role`. If roles share a column, it is one part of a cell such as 10.2 (3.1)."""
    column = columns[role]
    heading = table.header[column]
    text = cell = table.grid.get_cell(row, column)
    tokens = tokenize_cell(cell)
    if sum(other == column for other in columns.values()) > 1:
        tokens = tokens or CellTokens()
        if role in ("lower", "upper"):
            part = getattr(tokens, role)
        elif role in _NON_NEGATIVE_ROLES:
            part = tokens.spread or (tokens.number and "%" not in cell and tokens.percent)
        else:
            part = tokens.number or tokens.percent
        if not part or tokens.total:
            problem = f"{heading} is {quote_excerpt(cell)}, which gives no {role}"
            raise InputError(f"{problem}; write it like 0.8 (0.64 to 1.0), or like 10.2 (3.1)", row.source)
        text = part + "%" * bool(re.search(r"\d ?%(?! ?C)", cell))
    return table.grid.parse_decimal(text, heading, row.source)


def _validate_limits(
    table: DataTable, row: GridRow, columns: Mapping[str, int], values: Mapping[str, float]
) -> None:
    """Raise InputError unless lower <= estimate <= upper and lower < upper."""
    estimate_role = next(iter(columns))
    for pair in pairwise(("lower", estimate_role, "upper")):
        if values[pair[0]] > values[pair[1]]:
            first, second = (f"{table.header[columns[role]]} ({values[role]:.10g})" for role in pair)
            raise InputError(f"{first} is more than {second}; check these two cells", row.source)
    if values["lower"] == values["upper"]:
        raise InputError("the two limits are equal; give them with more digits", row.source)


def validate_any_events(rates: FloatArray, level: float) -> None:
    """Reject rows of (events, person-time) with no event, whose pooled rate would be the correction's."""
    events, person_time = rates.sum(axis=0)
    if not events:
        upper_limit = -np.log((1 - level) / 2) / person_time
        raise InputError(
            "no study has an event, so there is no log rate to pool. Over all the person-time together, the "
            f"rate is 0, with an exact {100 * level:g}% interval of 0 to {upper_limit:.3g}"
        )
