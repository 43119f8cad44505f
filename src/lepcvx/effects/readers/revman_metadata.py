"""Metadata in a RevMan export: settings, labels, reported effects, and which rows the review pooled."""

import os
from typing import Literal

import numpy as np

from lepcvx.effects.readers.outcomes import OutcomeRows, get_optional_cell
from lepcvx.errors import InputError, Source
from lepcvx.estimators.numerics import FloatArray
from lepcvx.formats.tabular.cells import normalize_heading
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.table import DataTable

# What a review pooled: all of its studies, only those within each subgroup, or none.
type PoolingScope = Literal["all", "subgroups", "nothing"]

EFFECT_HEADINGS = ("Mean", "Effect Estimate")
_DATA_ROWS_HINT = "give the file in its analysis-data directory whose name ends in data-rows.csv"
_HINTS_BY_SUFFIX = {
    ".rm5": "give the CSV file that RevMan 5 writes under File, Export, Data and analyses",
    ".zip": f"this is an archive; unpack it, and if it is a Cochrane data package, {_DATA_ROWS_HINT}",
}
_METADATA_KEY_PREFIXES = (
    "analysis",
    "comparison",
    "outcome",
    "subgroup",
    "applicability",
    "datatype",
    "effect",
    "totals",
    "swap",
    "entered",
    "statistical",
    "weight",
    "ci",
)
# In percentage points. The weights of one pooled set of rows sum to 100 within this tolerance.
_WEIGHT_SUM_TOLERANCE = 2.0
# RevMan drops trailing zeros, so a number with few decimals is assumed to be at least this precise.
_MAX_ROUNDING_ERROR = 0.005


def validate_file_type(table: object) -> None:
    """Raise InputError if `table` is the path of a RevMan 5 review or of a data package's archive."""
    path = os.fspath(table) if isinstance(table, str | os.PathLike) else ""
    if hint := _HINTS_BY_SUFFIX.get(path[-4:].lower()):
        raise InputError(hint, Source(path, 1))


def validate_package_file(grid: Grid) -> None:
    """Raise InputError if `grid` is a file of a Cochrane data package that has no study rows."""
    header = grid.rows[0]
    if "analysisnumber" in header.keys and "study" not in header.keys:
        raise InputError(
            f"this file of the data package holds pooled results and no studies; {_DATA_ROWS_HINT}",
            header.source,
        )


def get_setting(table: DataTable, outcome: OutcomeRows, *headings: str) -> str:
    """Return the RevMan 5 setting under the first of `headings` that exists, or "" if there is none."""
    return get_optional_cell(outcome.settings_row, table.header.find_column(headings))


def get_arm_labels(table: DataTable, outcome: OutcomeRows) -> tuple[str, str] | None:
    return _get_setting_pair(table, outcome, ("Group Label 1", "Group Label 2"))


def get_side_labels(table: DataTable, outcome: OutcomeRows) -> tuple[str, str] | None:
    """Return the review's labels for the left and right of its forest plot."""
    return _get_setting_pair(table, outcome, ("Left Graph Label", "Right Graph Label"))


def _get_setting_pair(
    table: DataTable, outcome: OutcomeRows, headings: tuple[str, str]
) -> tuple[str, str] | None:
    first, second = (get_setting(table, outcome, heading) for heading in headings)
    return (first, second) if first and second else None


def infer_pooling_scope(table: DataTable, outcome: OutcomeRows) -> PoolingScope:
    """Return what the review pooled, from RevMan 5's Totals setting or else from the weights."""
    if totals := get_setting(table, outcome, "Totals").casefold():
        if totals.startswith("sub"):
            return "subgroups"
        return "nothing" if totals.startswith("no") else "all"
    weights = np.nan_to_num(parse_numeric_column(table, "Weight")[0])
    applicability = np.array([get_applicability(table, row) for row in table.rows])
    has_weight_column = table.header.find_column(["Weight"]) is not None
    if not has_weight_column or np.isnan(parse_numeric_column(table, *EFFECT_HEADINGS)[0]).all():
        return "subgroups" if (applicability == "subgroup").all() else "all"
    if not weights.any():
        return "nothing"
    if weights[applicability == "overall"].any():
        return "all"
    subgroups = np.array([outcome.subgroups.get(row.source.line, "") for row in table.rows])
    subgroup_sums = [weights[subgroups == name].sum() for name in set(subgroups[weights > 0])]
    if len(subgroup_sums) > 1 and all(abs(total - 100) < _WEIGHT_SUM_TOLERANCE for total in subgroup_sums):
        return "subgroups"
    overall_sum = weights[applicability != "subgroup"].sum()
    return "all" if 0 < overall_sum < 100 + _WEIGHT_SUM_TOLERANCE else "subgroups"


def get_applicability(table: DataTable, row: GridRow) -> str:
    """Return which pooled effects include `row`: "subgroup", "overall" or "both".

    If RevMan Web splits a study between subgroups, it adds an "overall" row with the arms combined.
    """
    value = normalize_heading(get_optional_cell(row, table.header.find_column(["Applicability"])))
    return value.removesuffix("only") if value.endswith("only") else "both"


def find_metadata_columns(header: GridRow) -> list[int]:
    """Return the columns that describe the review's analysis, so that they are not reported as unused."""
    return [
        column
        for column, key in enumerate(header.keys)
        if key.startswith(_METADATA_KEY_PREFIXES) or key == "mean"
    ]


def parse_numeric_column(table: DataTable, *headings: str) -> tuple[FloatArray, FloatArray]:
    """Return the values under the first of `headings` that exists, and a bound on their rounding errors.

    Both are NaN for a blank cell or a missing column.
    """
    column = table.header.find_column(headings)
    values = np.full(len(table.rows), np.nan)
    rounding_errors = np.full(len(table.rows), np.nan)
    for index, row in enumerate(table.rows):
        if column is not None and not table.is_blank(row[column]):
            number = table.grid.parse_decimal(row[column], table.header[column], row.source)
            values[index] = number.value
            rounding_errors[index] = min(number.rounding or 1, _MAX_ROUNDING_ERROR)
    return values, rounding_errors
