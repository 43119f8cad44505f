"""The description of a table's layout: the result of `detect`, and the input of `apply`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lepcvx.evidence import Variable
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.options import SCALE_BY_ROLE

SHAPES = ("prevalences", "accuracy", "counts", "subjects")
UNUSED_ROLE = "unused"
CELL_ROLES = ("tp", "fn", "fp", "tn")
# Each count is the sum of two others: (sum, first term, second term).
SUM_ROLES = (("diseased", "tp", "fn"), ("healthy", "tn", "fp"), ("total", "diseased", "healthy"))
# Each rate is the ratio of two counts: (numerator, denominator).
RATE_ROLES = {
    "prevalence": ("diseased", "total"),
    "sensitivity": ("tp", "diseased"),
    "specificity": ("tn", "healthy"),
}


class ExcludedRow(NamedTuple):
    """A row that is not read. `reason` completes "left out ...", as "totals" does."""

    row: GridRow
    reason: str


@dataclass(frozen=True)
class VariableColumn:
    """A column of a table of counts or subjects whose cells are the levels of `variable`."""

    column: int
    variable: Variable
    # The levels that occur in the column, or () for a boolean.
    observed_levels: tuple[str, ...]
    # From a cell's text to its level, or to None if the cell means "not measured".
    level_by_cell: Mapping[str, str | None]


@dataclass(frozen=True)
class Characteristic:
    """The columns of a prevalence sheet that give the proportion of subjects with one characteristic."""

    name: str
    column: int
    # The divisor of a bare number in `column`: 100 for percentages, 1 for proportions, None for counts.
    scale: int | None = None
    # At most one of these is set. It replaces the study's size in the denominator.
    assessed_column: int | None = None
    non_events_column: int | None = None


@dataclass(frozen=True)
class ColumnMapping:
    """A table's shape, the role of each column, and the rows that are excluded. Column indices are 0-based.

    Attributes:
        shape: One of `SHAPES`, or a shape of `effects`.
        header: The header row, with two stacked rows joined into one.
        roles: The column of each role that takes one column. Every shape may have study and year.
            Subjects add design, and counts add design and count. Prevalences add total, subgroup and
            characteristic. Accuracy adds test, cutoff, design, subgroup, `SUM_ROLES` and `RATE_ROLES`.
        excluded_rows: The rows below `header` that are not read, in the order of the notes.
        variables: The variables of a table of counts or subjects.
        characteristics: The characteristics of a prevalence sheet.
        attributes: The other columns that describe each study, and give no figure.
        percent_roles: The `RATE_ROLES` of an accuracy table whose bare numbers are percentages.
    """

    shape: str
    header: GridRow
    roles: Mapping[str, int]
    excluded_rows: tuple[ExcludedRow, ...] = ()
    variables: tuple[VariableColumn, ...] = ()
    characteristics: tuple[Characteristic, ...] = ()
    attributes: tuple[int, ...] = ()
    percent_roles: frozenset[str] = frozenset()

    @property
    def column_roles(self) -> tuple[str, ...]:
        """The role of each column of `header`, which is `UNUSED_ROLE` for a column that is not read."""
        roles: dict[int | None, str] = dict.fromkeys(self.attributes, "attribute")
        # A column such as `HR (95% CI)` has several roles, of which the first is its main one.
        roles |= {column: role for role, column in reversed(list(self.roles.items()))}
        role_by_scale = {scale: role for role, scale in SCALE_BY_ROLE.items()}
        roles |= {variable.column: "variable" for variable in self.variables}
        for characteristic in self.characteristics:
            roles[characteristic.column] = role_by_scale[characteristic.scale]
            roles[characteristic.assessed_column] = "assessed"
            roles[characteristic.non_events_column] = "non_events"
        return tuple(roles.get(column, UNUSED_ROLE) for column in range(len(self.header.cells)))

    @property
    def attribute_columns(self) -> list[int]:
        """The columns that become attributes of a study, which include some with another role."""
        roles = ("attribute", "year", "design", "subgroup")
        return [column for column, role in enumerate(self.column_roles) if role in roles]
