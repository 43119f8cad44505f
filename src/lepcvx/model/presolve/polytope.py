"""The feasible set of a study whose figures are general linear constraints."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lepcvx.evidence import Figure
from lepcvx.model.domain import BoolArray, Domain, FloatArray, IntArray, Scope, sum_by_group
from lepcvx.model.partition import Partition
from lepcvx.model.presolve.constraints import RatioConstraint
from lepcvx.model.presolve.feasibility import ConstraintRow
from lepcvx.model.presolve.feasible_set import FeasibleSet, SparseQuotientRows, TightnessTest, Triplets

# A row lies in a span if its least-squares residual is at most this fraction of its largest entry.
SPAN_TOLERANCE = 1e-9
# The residual must also be below this fraction of the least nonzero entry, which is a rare event's value.
SMALL_ENTRY_TOLERANCE = 1e-4
# From this value on, an unconditional figure keeps its denominator row. Its centred row then measures the
# rare complement directly, and not as a difference from the total mass.
MIN_NEAR_CERTAIN = 0.999


@dataclass(frozen=True, eq=False)
class Polytope(FeasibleSet):
    """The distributions q over a study's cells with q = 0 outside `support_mask` and matrix @ q = or >= 0."""

    partition: Partition
    figures: tuple[Figure, ...]
    fixed_distribution: FloatArray | None
    support_mask: BoolArray
    cohort_mask: BoolArray
    unlisted_mask: BoolArray
    rounding_note: str | None
    # The cells of the cohort that `impossible:` allows.
    possible_mask: BoolArray
    # The cells that a working set must reach: all of them or, if there are more than MAX_DIRECT_CELLS,
    # a subset on which the figures can hold.
    required_mask: BoolArray
    # One constraint per figure.
    constraints: tuple[RatioConstraint, ...]
    # The figures that hold with equality at every feasible point.
    equality_mask: BoolArray
    constraint_rows: tuple[ConstraintRow, ...]
    # Shape (constraint rows, cells). The equalities are linearly independent, and some q satisfies all the
    # inequalities strictly.
    matrix: FloatArray

    @property
    def scope(self) -> Scope:
        return self.partition.scope

    @property
    def outcome_cells(self) -> IntArray:
        """The cell index of each outcome on the scope."""
        return self.partition.labels

    @property
    def is_saturated(self) -> bool:
        return False

    @property
    def has_inequalities(self) -> bool:
        return any(row.sign for row in self.constraint_rows)

    @cached_property
    def figure_bounds(self) -> FloatArray:
        bounds = [
            (
                -np.inf if constraint.low is None else constraint.low,
                np.inf if constraint.high is None else constraint.high,
            )
            for constraint in self.constraints
        ]
        return np.array(bounds, dtype=float).reshape(-1, 2)

    @property
    def figure_efficiencies(self) -> FloatArray:
        return np.array([constraint.efficiency for constraint in self.constraints], dtype=float)

    @cached_property
    def quotients(self) -> tuple[FloatArray, FloatArray]:
        """The numerators and denominators, shape (figures, cells). A denominator is 1 on its condition."""
        forms = np.array(
            [(constraint.numerator, constraint.denominator) for constraint in self.constraints], dtype=float
        )
        numerators, denominators = forms.reshape(-1, 2, self.partition.cell_count).transpose(1, 0, 2)
        scale = denominators.max(axis=1, keepdims=True, initial=1)
        return numerators / scale, denominators / scale

    def build_figure_rows(self) -> SparseQuotientRows:
        numerators, denominators = self.quotients
        is_unconditional = (denominators == 1).all(axis=1) & (self.figure_bounds[:, 0] < MIN_NEAR_CERTAIN)
        return SparseQuotientRows(
            _to_triplets(numerators),
            _to_triplets(denominators * ~is_unconditional[:, None]),
            is_unconditional,
        )

    def find_active_figures(self, is_tight: TightnessTest) -> BoolArray:
        active_mask = self.equality_mask.copy()
        for row_index, row in enumerate(self.constraint_rows):
            if row.sign and is_tight(row_index):
                active_mask[row.constraint_index] = True
        return active_mask

    def compute_cohort_masses(self, outcomes: IntArray, masses: FloatArray) -> FloatArray:
        return self._sum_into_cells(outcomes, masses)[self.cohort_mask]

    def split_measurements(
        self, outcomes: IntArray, masses: FloatArray, is_tight: TightnessTest
    ) -> tuple[int, FloatArray]:
        cell_masses = self._sum_into_cells(outcomes, masses)
        positive_mask = (cell_masses > 0) & self.cohort_mask & ~self.unlisted_mask
        unlisted_count = int(self.unlisted_mask[self.outcome_cells[outcomes]].sum())
        # Figures that determine the distribution need not distinguish the cells that they force to zero.
        if self.fixed_distribution is not None and self.support_mask[positive_mask].all():
            return unlisted_count + int(np.count_nonzero(positive_mask)), self.matrix[:0]
        return unlisted_count, self._build_measurement_rows(cell_masses, is_tight) * positive_mask

    def find_measured_tables(
        self,
        domain: Domain,
        scope: Scope,
        tables: FloatArray,
        outcomes: IntArray,
        masses: FloatArray,
        is_tight: TightnessTest,
    ) -> BoolArray:
        column_count = tables.shape[1]
        outcome_columns = np.broadcast_to(
            domain.expand_dims(np.arange(column_count), scope, self.scope), domain.get_shape(self.scope)
        ).ravel()
        # An impossible outcome has no mass, and one that a table omits is measured individually.
        fitted_mask = ((self.possible_mask & ~self.unlisted_mask) | ~self.cohort_mask)[self.outcome_cells]
        pairs = np.unique((self.outcome_cells * column_count + outcome_columns)[fitted_mask])
        cells, columns = np.divmod(pairs, column_count)
        basis = self._build_measurement_rows(self._sum_into_cells(outcomes, masses), is_tight)[:, cells].T
        targets = tables[:, columns].T
        residuals = targets - basis @ np.linalg.lstsq(basis, targets)[0]
        magnitudes = np.abs(tables)
        tolerances = np.minimum(
            SPAN_TOLERANCE * magnitudes.max(axis=1),
            SMALL_ENTRY_TOLERANCE * magnitudes.min(axis=1, initial=1, where=magnitudes > 0),
        )
        return np.abs(residuals).max(axis=0) <= tolerances

    def _sum_into_cells(self, outcomes: IntArray, masses: FloatArray) -> FloatArray:
        return sum_by_group(self.outcome_cells[outcomes], masses, self.partition.cell_count)

    def _build_measurement_rows(self, cell_masses: FloatArray, is_tight: TightnessTest) -> FloatArray:
        """Return the active figures' rows, centred at their pooled values, and the cohort's indicator."""
        active_mask = self.find_active_figures(is_tight)
        numerators, denominators = (forms[active_mask] for forms in self.quotients)
        condition_masses = denominators @ cell_masses
        values = numerators @ cell_masses / np.where(condition_masses > 0, condition_masses, 1)
        rows = numerators - values[:, None] * denominators
        return np.vstack([rows[condition_masses > 0], self.cohort_mask])


def select_polytopes(feasible_sets: Iterable[FeasibleSet]) -> dict[int, Polytope]:
    """Return the sets that have a constraint matrix, keyed by their index in `feasible_sets`."""
    return {
        index: feasible_set
        for index, feasible_set in enumerate(feasible_sets)
        if isinstance(feasible_set, Polytope)
    }


def _to_triplets(matrix: FloatArray) -> Triplets:
    rows, cells = np.nonzero(matrix)
    return matrix[rows, cells], rows, cells
