"""Exact feasibility of one study's constraints, and their relaxation to rounding intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from lepcvx.model.domain import FloatArray
from lepcvx.model.presolve.constraints import LinearForm, RatioConstraint
from lepcvx.model.presolve.tableau import Tableau

# Bounds closer than this have no usable interior in floating point, and become an equality.
MIN_BOUND_WIDTH = Fraction(1, 10**9)
# With more cells than this, feasibility is first tried on a subset of them.
MAX_DIRECT_CELLS = 256
# The number of tableau entries that the search for a minimum infeasible subset may visit.
SEARCH_BUDGET = 300_000


@dataclass(frozen=True, slots=True)
class ConstraintRow:
    """One row of a constraint: its ratio is equal to (`sign` 0), at least (1) or at most (-1) `value`."""

    constraint_index: int
    value: Fraction
    sign: int


@dataclass(frozen=True)
class PresolvedConstraints:
    """Feasible constraints, reduced to the cells that can be positive and to independent rows."""

    cells: list[int]
    constraint_rows: list[ConstraintRow]
    # The constraints that hold with equality at every feasible point, including the dependent ones.
    equality_indices: list[int]
    # The certificate of feasibility, and the cell of each of its columns other than slacks.
    tableau: Tableau
    columns: list[int]

    @property
    def basic_cells(self) -> list[int]:
        """A small set of cells on which the constraints are feasible."""
        return [self.columns[column] for column in self.tableau.basis.values() if column < len(self.columns)]


@dataclass(frozen=True)
class InfeasibleSubset:
    """Constraints that cannot all hold while their conditions have positive probability."""

    constraint_indices: frozenset[int]


type PresolveResult = PresolvedConstraints | InfeasibleSubset


def presolve_constraints(
    constraints: Sequence[RatioConstraint], possible_cells: LinearForm
) -> PresolveResult:
    """Remove the cells forced to zero and the dependent rows, and turn tight inequalities into equalities."""
    cells = [cell for cell, is_possible in enumerate(possible_cells) if is_possible]
    rows = _list_constraint_rows(constraints)
    equations = [constraints[row.constraint_index].build_equation(row.value) for row in rows]
    # The constraints used so far to remove cells or slacks.
    involved_indices: set[int] = set()
    # Figures of 0 and 1 are common, and need no tableau.
    for row in rows:
        if row.value.denominator == 1 and (row.value, row.sign) in ((0, 0), (0, -1), (1, 0), (1, 1)):
            coefficients = constraints[row.constraint_index].build_row(row.value)
            if not min(coefficients) < 0 < max(coefficients):
                cells = [cell for cell in cells if not coefficients[cell]]
                involved_indices.add(row.constraint_index)
    if len(cells) > max(MAX_DIRECT_CELLS, 8 * len(rows)):
        presolved = _presolve_on_cell_subset(constraints, rows, cells)
        if presolved is not None:
            return presolved
    while True:
        for index, constraint in enumerate(constraints):
            if not all(any(map(condition.__getitem__, cells)) for condition in constraint.conditions):
                return InfeasibleSubset(frozenset({index, *involved_indices}))
        inequalities = [index for index, row in enumerate(rows) if row.sign]
        tableau_rows = []
        for index, equation in enumerate(equations):
            slacks = [-rows[index].sign * (index == inequality) for inequality in inequalities]
            tableau_rows.append([*map(equation.__getitem__, cells), *slacks, equation[-1]])
        normalization = [1] * len(cells) + [0] * len(inequalities) + [1]
        # The normalization comes last so that sparse rows stay sparse.
        tableau = Tableau([*tableau_rows, normalization])
        blocking_index = tableau.find_blocking_row()
        if blocking_index is None:
            independent = sorted(tableau.basis)
            if independent[-1] < len(rows):  # The rows imply the normalization, so one of them is redundant.
                independent = sorted(index - 1 for index in Tableau([normalization, *tableau_rows]).basis)
            independent_rows = [rows[index] for index in independent if 0 <= index < len(rows)]
            equality_indices = [row.constraint_index for row in rows if not row.sign]
            return PresolvedConstraints(cells, independent_rows, equality_indices, tableau, cells)
        origins = tableau.origins[blocking_index]
        involved_indices.update(
            row.constraint_index for index, row in enumerate(rows) if origins >> index & 1
        )
        blocking_row = tableau.rows[blocking_index]
        slack_coefficients = blocking_row[len(cells) : -1]
        tight = [index for index, value in zip(inequalities, slack_coefficients, strict=True) if value]
        if blocking_row[-1] or any(
            constraints[rows[index].constraint_index].figure.strict for index in tight
        ):
            return InfeasibleSubset(frozenset(involved_indices))
        cells = [cell for cell, value in zip(cells, blocking_row, strict=False) if not value]
        for index in tight:
            rows[index] = replace(rows[index], sign=0)


def presolve_with_rounding(
    constraints: Sequence[RatioConstraint], possible_cells: LinearForm
) -> tuple[list[RatioConstraint], PresolveResult, list[int]]:
    """Presolve, relaxing the rounded figures of each infeasible subset to their rounding intervals.

    Return the final constraints, the result of their presolve, and the indices of the relaxed ones.
    """
    constraints = list(constraints)
    relaxed_indices: list[int] = []
    while isinstance(result := presolve_constraints(constraints, possible_cells), InfeasibleSubset):
        subset = _minimize_infeasible_subset(constraints, possible_cells, result)
        rounded_indices = [
            index
            for index in subset.constraint_indices
            if constraints[index].figure.rounding and index not in relaxed_indices
        ]
        if not rounded_indices:
            return constraints, subset, relaxed_indices
        for index in rounded_indices:
            constraints[index] = _relax_constraint(constraints[index])
        relaxed_indices += rounded_indices
    narrow_indices = [index for index, constraint in enumerate(constraints) if _is_narrow(constraint)]
    if narrow_indices:
        # Fixing them all at one interior point keeps them feasible together.
        point = dict(zip(result.columns, result.tableau.find_interior_point(), strict=False))
        for index in narrow_indices:
            numerator, denominator = (
                sum(form[cell] * mass for cell, mass in point.items() if form[cell])
                for form in (constraints[index].numerator, constraints[index].denominator)
            )
            value = Fraction(numerator) / denominator
            constraints[index] = replace(constraints[index], low=value, high=value)
        result = presolve_constraints(constraints, possible_cells)
    return constraints, result, sorted(relaxed_indices)


def solve_nonnegative_least_squares(matrix: FloatArray, target: ArrayLike) -> tuple[FloatArray, float]:
    """Return the x >= 0 that minimises |matrix @ x - target|, and that norm; (0, inf) without convergence."""
    from scipy.optimize import nnls

    try:
        return nnls(matrix, target, maxiter=100 * len(matrix))
    except RuntimeError:
        return np.zeros(matrix.shape[1]), np.inf


def _presolve_on_cell_subset(
    constraints: Sequence[RatioConstraint], rows: list[ConstraintRow], cells: list[int]
) -> PresolvedConstraints | None:
    """Try to prove feasibility on a few of `cells`.

    If the rows are independent and feasible there, a small mass can be moved onto all the other cells.
    """
    matrix = np.array([constraints[row.constraint_index].build_row(row.value) for row in rows], dtype=float)
    matrix = matrix[:, cells]
    rows = [row for row, coefficients in zip(rows, matrix, strict=True) if coefficients.any() or row.sign]
    matrix = matrix[matrix.any(axis=1)]
    # Floating point only proposes the subset. The exact tableau decides.
    matrix = np.vstack([matrix / np.abs(matrix).max(axis=1, keepdims=True), np.ones(len(cells))])
    masses, _ = solve_nonnegative_least_squares(matrix, np.arange(len(matrix)) == len(matrix) - 1)
    subset_mask = masses > 0
    subset_mask[np.random.default_rng(0).integers(len(cells), size=3 * len(matrix))] = True
    subset_cells = np.zeros(len(constraints[0].numerator), dtype=int)
    subset_cells[np.array(cells)[subset_mask]] = 1
    result = presolve_constraints(constraints, tuple(subset_cells.tolist()))
    if isinstance(result, PresolvedConstraints) and result.constraint_rows == rows:
        return replace(result, cells=cells)
    return None


def _list_constraint_rows(constraints: Sequence[RatioConstraint]) -> list[ConstraintRow]:
    rows = []
    for index, constraint in enumerate(constraints):
        if constraint.low is not None and constraint.low == constraint.high:
            rows.append(ConstraintRow(index, constraint.low, 0))
        else:
            bounds = ((constraint.low, 1), (constraint.high, -1))
            rows += [ConstraintRow(index, value, sign) for value, sign in bounds if value is not None]
    return rows


def _is_narrow(constraint: RatioConstraint) -> bool:
    return (
        constraint.low != constraint.high
        and constraint.low is not None
        and constraint.high is not None
        and constraint.high - constraint.low < MIN_BOUND_WIDTH
    )


def _relax_constraint(constraint: RatioConstraint) -> RatioConstraint:
    """Return `constraint` widened to the open rounding interval of its figure."""
    figure = constraint.figure
    low = None if figure.low is None else constraint.rescale(figure.low - figure.rounding)
    high = None if figure.high is None else constraint.rescale(figure.high + figure.rounding)
    return replace(constraint, figure=replace(figure, strict=True), low=low, high=high)


def _minimize_infeasible_subset(
    constraints: Sequence[RatioConstraint], possible_cells: LinearForm, subset: InfeasibleSubset
) -> InfeasibleSubset:
    """Shrink `subset` by a deletion filter, then by enumerating smaller sets, within SEARCH_BUDGET."""

    def is_infeasible(indices: Sequence[int]) -> bool:
        result = presolve_constraints([constraints[index] for index in indices], possible_cells)
        return isinstance(result, InfeasibleSubset)

    budget = SEARCH_BUDGET // len(possible_cells)
    indices = sorted(subset.constraint_indices)
    if len(indices) ** 2 <= 10 * budget:
        for deleted_index in indices.copy():
            remaining_indices = [index for index in indices if index != deleted_index]
            if is_infeasible(remaining_indices):
                indices = remaining_indices
    for size in range(1, len(indices)):
        budget -= comb(len(constraints), size) * size
        if budget < 0:
            break
        for candidate in combinations(range(len(constraints)), size):
            if is_infeasible(candidate):
                return InfeasibleSubset(frozenset(candidate))
    return InfeasibleSubset(frozenset(indices))
