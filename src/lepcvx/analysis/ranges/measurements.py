"""The quantities that the studies measured, as linear constraints for ranges and degrees of freedom."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lepcvx.analysis.linear_program import compute_cell_scale, compute_entry_scale
from lepcvx.analysis.quotients import QuotientBuilder, QuotientSystem
from lepcvx.analysis.ranges.polyhedron import Polyhedron, QuotientMinimum
from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.model.domain import BoolArray, FloatArray, IntArray, Scope
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.model.study_parts import StudyPart
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import scale_sparse_rows

# On a scope with more outcomes, only those with positive probability get a row.
MAX_ENUMERATED_OUTCOMES = 256


class _MeasurementRows(NamedTuple):
    quotients: QuotientSystem
    # Per row: the bounds of an inactive inequality, infinite if absent, and NaN for every other row.
    lower_bounds: FloatArray
    upper_bounds: FloatArray
    # The index of the first cell of the ratios' risk partitions.
    ratio_cell_offset: int


@dataclass(frozen=True, eq=False)
class MeasurementSet:
    """The figures and reported ratios of some parts. Each outcome that a table omits is a figure too."""

    support: OptimumSupport
    # Indices into `model.parts.scopes`, which lists the ratios after the parts.
    part_indices: Sequence[int]

    @property
    def partitions(self) -> PartitionStack:
        return self._rows.quotients.partitions

    @cached_property
    def ratio_indices(self) -> list[int]:
        """Indices into `model.parts.contrasts`."""
        part_count = len(self.support.model.parts.members)
        return [index - part_count for index in self.part_indices if index >= part_count]

    @cached_property
    def _rows(self) -> _MeasurementRows:
        parts = self.support.model.parts.members
        builder = QuotientBuilder()
        saturated_scopes = set()
        inactive_bounds = []
        for index in self.part_indices:
            if index >= len(parts):
                continue
            feasible_set = parts[index].feasible_set
            if feasible_set.is_saturated:
                saturated_scopes.add(parts[index].scope)
                continue
            inactive = ~feasible_set.find_active_figures(self.support.make_tightness_test(index))
            if inactive.any():
                row_indices = builder.row_count + np.flatnonzero(inactive)
                inactive_bounds.append((row_indices, feasible_set.figure_bounds[inactive]))
            self._add_part_rows(builder, parts[index])
        # A full table determines every table on a subset of its variables.
        for scope in _iter_maximal_scopes(saturated_scopes):
            builder.add_cell_rows(_add_outcome_cells(builder, scope, self._list_outcomes(scope)))

        ratio_cell_offset = builder.cell_count
        for partition in self.support.optimum.nonconvex_terms.risk_partitions.members:
            builder.add_partition(partition)
        bounds = np.full((2, builder.row_count), np.nan)
        for row_indices, figure_bounds in inactive_bounds:
            bounds[:, row_indices] = figure_bounds.T
        return _MeasurementRows(builder.build_system(), bounds[0], bounds[1], ratio_cell_offset)

    def _add_part_rows(self, builder: QuotientBuilder, part: StudyPart) -> None:
        """Add a row for each figure of `part`, and for each outcome that it omits from a table."""
        feasible_set = part.feasible_set
        cohort_mask = feasible_set.cohort_mask
        cell_offset = builder.add_partition(part.partition)
        builder.add_rows(cell_offset, feasible_set.build_figure_rows())
        unlisted_mask = feasible_set.unlisted_mask
        if unlisted_mask.any():
            outcomes = self._list_outcomes(part.scope)
            outcome_cells = part.partition.get_outcome_cells(self.support.model.domain)
            cells = _add_outcome_cells(builder, part.scope, outcomes[unlisted_mask[outcome_cells[outcomes]]])
            builder.add_cell_rows(
                cells, None if cohort_mask.all() else cell_offset + np.flatnonzero(cohort_mask)
            )

    def _list_outcomes(self, scope: Scope) -> IntArray:
        outcome_count = self.support.model.domain.count_outcomes(scope)
        if outcome_count <= MAX_ENUMERATED_OUTCOMES:
            return np.arange(outcome_count)
        return self.support.get_marginal(scope)[0]

    def build_constraints(self, iterate: Iterate, ratio_indices: Collection[int]) -> FigureConstraints:
        """Return the constraints on distributions with the same figures as `iterate`.

        Each ratio in `ratio_indices` adds its linearization at `iterate`.
        """
        quotients, lower_bounds, upper_bounds, ratio_cell_offset = self._rows
        masses = iterate.compute_masses(quotients.partitions)
        values = quotients.evaluate_quotients(masses)
        is_defined = ~np.isnan(values)
        equality_rows = np.flatnonzero(np.isnan(lower_bounds) & is_defined)
        lower_rows = np.flatnonzero((lower_bounds > -np.inf) & is_defined)
        upper_rows = np.flatnonzero((upper_bounds < np.inf) & is_defined)
        row_indices = concatenate_flat([equality_rows, lower_rows, upper_rows])
        # An inactive bound stays an inequality, and is relaxed if `iterate` violates it.
        levels = concatenate_flat(
            [
                values[equality_rows],
                np.minimum(lower_bounds, values)[lower_rows],
                np.maximum(upper_bounds, values)[upper_rows],
            ]
        )
        signs = np.repeat([1.0, 1.0, -1.0], [len(equality_rows), len(lower_rows), len(upper_rows)])
        equality_mask = np.arange(len(row_indices)) < len(equality_rows)
        tracking_mask = levels == values[row_indices]
        numerator = quotients.numerator[row_indices]
        denominator = quotients.denominator[row_indices]
        unconditional = quotients.unconditional[row_indices]

        if ratio_indices:
            nonconvex_terms = self.support.optimum.nonconvex_terms
            approximation = nonconvex_terms.approximate_at_masses(masses[ratio_cell_offset:])
            jacobian = approximation.build_contrast_jacobian(
                list(ratio_indices), column_offset=ratio_cell_offset
            )
            numerator = sparse.vstack([numerator, jacobian], "csr")
            denominator = sparse.vstack([denominator, sparse.csr_array(jacobian.shape)], "csr")
            unconditional, signs, equality_mask, tracking_mask = (
                np.pad(vector, (0, len(ratio_indices)), constant_values=1)
                for vector in (unconditional, signs, equality_mask, tracking_mask)
            )
            levels = np.pad(levels, (0, len(ratio_indices)))
        system = QuotientSystem(quotients.partitions, numerator, denominator, unconditional)
        return FigureConstraints(system, masses, levels, signs, equality_mask, tracking_mask)


@dataclass(frozen=True, eq=False)
class FigureConstraints:
    """The constraints `signs * (quotients - levels) >= 0`, with equality on `equality_mask`."""

    quotients: QuotientSystem
    # The cell masses of the iterate at which the constraints were built.
    masses: FloatArray
    levels: FloatArray
    signs: FloatArray
    equality_mask: BoolArray
    # The rows whose level is the quotient's value at `masses`, and therefore a function of them.
    tracking_mask: BoolArray

    @cached_property
    def rows(self) -> sparse.csr_array:
        return scale_sparse_rows(self.quotients.build_centred_rows(self.levels), self.signs)

    @property
    def constants(self) -> FloatArray:
        return -self.levels * self.quotients.unconditional * self.signs

    def build_polyhedron(self, working_set: WorkingSet) -> Polyhedron:
        return Polyhedron(
            working_set,
            self.rows,
            self.constants,
            self.equality_mask,
            self.quotients.partitions,
            self.compute_column_scale(working_set),
        )

    def compute_column_scale(self, working_set: WorkingSet) -> FloatArray:
        """Return the unit of each entry of `working_set` in a linear program with these constraints."""
        marginalization = working_set.get_marginalization(self.quotients.partitions).matrix
        return compute_entry_scale(marginalization, compute_cell_scale(self.masses))

    def compute_gradient(self, minimum: QuotientMinimum) -> tuple[FloatArray, float]:
        """Return the first-order change (17) of `minimum.value` in the cell masses: a row and a constant."""
        quotients = self.quotients
        minimizer_masses = minimum.compute_masses(quotients.partitions)
        denominators = quotients.evaluate_denominators(minimizer_masses, minimum.total_mass)
        weights = (
            minimum.duals * self.tracking_mask * denominators / quotients.evaluate_denominators(self.masses)
        )
        return weights @ self.rows, float(weights @ self.constants)


def _add_outcome_cells(builder: QuotientBuilder, scope: Scope, outcomes: IntArray) -> IntArray:
    """Add one cell per outcome to `builder`, and return the cell indices."""
    return builder.add_partition(Partition.from_outcomes(scope, outcomes)) + np.arange(len(outcomes))


def _iter_maximal_scopes(scopes: Iterable[Scope]) -> Iterator[Scope]:
    """Yield the `scopes` that are not a subset of another, largest first."""
    maximal_by_variable: dict[int, list[set[int]]] = {}
    for scope in sorted(scopes, key=lambda scope: (-len(scope), scope)):
        if not any(other.issuperset(scope) for other in maximal_by_variable.get(scope[0], ())):
            for variable_index in scope:
                maximal_by_variable.setdefault(variable_index, []).append(set(scope))
            yield scope
