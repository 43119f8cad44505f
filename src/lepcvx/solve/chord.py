"""The chord method: problems that each omit one study, all solved with the Hessian at the full optimum.

Forming the Hessian dominates the cost of a Newton step, and here it is formed once. Each step is then a
quadratic program in x >= 0, solved by a primal-dual active-set method. Each result is certified by (7).
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve import settings
from lepcvx.solve.certificate import compute_certificate
from lepcvx.solve.column_generation import update_working_set
from lepcvx.solve.driver import Optimum
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import BorderedSystem
from lepcvx.solve.terms.objective import build_convex_terms

# Above these sizes, the dense Hessian costs more than restarting the interior-point method.
MAX_ENTRIES = 2500
MAX_SEPARATOR_VALUES = 100
# A wide clique gains this many batches of the best-priced outcomes.
EXTRA_BATCHES = 4
# Five steps are usual, with a few changes of the active set in all.
MAX_CHORD_STEPS = 40
MAX_PIVOTS = 30
# Freeing more entries at once could make the Hessian on the free entries singular.
MAX_ENTERING = 8
# With a smaller Cholesky pivot, relative to the root of its diagonal element, the optimum may not be unique.
MIN_RELATIVE_PIVOT = 1e-4
# An omitted study keeps this fraction of its weight, so that every array keeps its shape.
OMITTED_WEIGHT_FACTOR = 1e-30


@dataclass(frozen=True, eq=False)
class ChordSolver:
    """The optimum of a convex problem, on a working set with extra entries that similar problems may need."""

    iterate: Iterate

    @classmethod
    def from_optimum(cls, optimum: Optimum) -> ChordSolver | None:
        """Return None unless the problem is convex, has unique tables, and is within the size limits."""
        working_set = optimum.iterate.working_set
        if (
            not optimum.nonconvex_terms.is_empty
            or not optimum.face.has_unique_tables
            or len(working_set.consistency_constraints[1]) > MAX_SEPARATOR_VALUES
        ):
            return None
        extended_set = update_working_set(optimum.interior, -np.inf, EXTRA_BATCHES).working_set
        if len(extended_set) > MAX_ENTRIES:
            return None
        x = extended_set.gather_entries(working_set.to_tables(optimum.iterate.x))
        return cls(optimum.iterate.move_to(x, extended_set))

    @cached_property
    def _consistency_matrix(self) -> FloatArray:
        return self.iterate.working_set.consistency_constraints[0].toarray()

    @cached_property
    def _hessian(self) -> FloatArray:
        rows, diagonal = _compute_curvature(self.iterate)
        # Every step is consistent, so adding this Gram matrix changes no step. It makes the Hessian definite.
        return rows.T @ rows + np.diag(diagonal) + self._consistency_matrix.T @ self._consistency_matrix

    def solve_without(self, omitted_parts: Sequence[int]) -> Iterate | None:
        """Return the certified optimum without `omitted_parts`, or None if it is not found or not unique."""
        working_set = self.iterate.working_set
        model = working_set.model
        x = self.iterate.x
        weights = model.parts.weights.copy()
        omitted_model = model.select_parts(omitted_parts)
        omitted_terms = build_convex_terms(omitted_model, weights=weights[omitted_parts])
        omitted = Iterate.from_tables(WorkingSet(omitted_model, working_set.outcomes), x, omitted_terms)
        weights[omitted_parts] *= OMITTED_WEIGHT_FACTOR
        gap_tolerance = settings.GAP_TOLERANCE * weights.sum()
        term_pairs = zip(build_convex_terms(model, weights=weights), self.iterate.terms, strict=True)
        iterate = Iterate(working_set, x, tuple(new.move_to(old.z, old.y) for new, old in term_pairs))
        program = _QuadraticProgram(
            self._hessian, *_compute_curvature(omitted), self._consistency_matrix, x > 0
        )
        totals = working_set.consistency_constraints[1]
        with suppress(ConvergenceError):
            for _ in range(MAX_CHORD_STEPS):
                x, dual_slacks = program.solve_step(iterate.x, iterate.prices, totals)
                iterate = Iterate.from_tables(working_set, x, iterate.terms)
                max_price = working_set.compute_reduced_costs(iterate.prices)[1]
                if max_price - iterate.prices @ x < gap_tolerance:
                    is_unique = (dual_slacks[x == 0] > settings.TIE_TOLERANCE).all()
                    return (
                        iterate if is_unique and compute_certificate(iterate).gap <= gap_tolerance else None
                    )
        return None


def _compute_curvature(iterate: Iterate) -> tuple[FloatArray, FloatArray]:
    """Return dense rows and a diagonal with Hessian = rows' rows + diag(diagonal).

    An inequality counts as an equation if its multiplier is positive, and is ignored otherwise.
    """
    working_set = iterate.working_set
    rows = [np.zeros((0, len(working_set)))]
    diagonal = np.zeros(len(working_set))
    for term in iterate.terms:
        slack_ratios = (term.y[term.bound_indices] <= 0) / settings.MIN_DIVISOR
        block = term.build_newton_block(working_set, slack_ratios, settings.DAMPING)
        diagonal += block.diagonal
        if block.rows is not None:
            rows.append(block.rows.to_dense())
    return np.concatenate(rows), diagonal


class _QuadraticProgram:
    """Steps in x >= 0 with the Hessian full_hessian - omitted_rows' omitted_rows - diag(omitted_diagonal).

    The factorisation is reused while the set of free entries is unchanged.
    """

    def __init__(
        self,
        full_hessian: FloatArray,
        omitted_rows: FloatArray,
        omitted_diagonal: FloatArray,
        consistency: FloatArray,
        is_free: BoolArray,
    ) -> None:
        self.full_hessian = full_hessian
        self.omitted_rows = omitted_rows
        self.omitted_diagonal = omitted_diagonal
        self.consistency = consistency
        self._factorize_free_block(is_free)

    def _factorize_free_block(self, is_free: BoolArray) -> None:
        free = np.flatnonzero(is_free)
        self.is_free = is_free
        self.free_indices = free
        self.free_rows = self.full_hessian[free]
        omitted_rows = self.omitted_rows[:, free]
        matrix = self.free_rows.take(free, axis=1) - omitted_rows.T @ omitted_rows
        diagonal = np.diag(matrix) - self.omitted_diagonal[free]
        np.fill_diagonal(matrix, diagonal)
        factor, status = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
        if status != 0 or (np.diag(factor) < MIN_RELATIVE_PIVOT * np.sqrt(diagonal)).any():
            raise ConvergenceError("the free entries are not determined")
        self.system = BorderedSystem(
            lambda rhs: lapack.dpotrs(factor, rhs, lower=1)[0], self.consistency[:, free]
        )

    def _multiply_omitted(self, x: FloatArray) -> FloatArray:
        """Return the product of the omitted study's Hessian and `x`."""
        return (self.omitted_rows @ x) @ self.omitted_rows + self.omitted_diagonal * x

    def solve_step(
        self, start: FloatArray, prices: FloatArray, totals: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the next x, with consistency @ x = `totals`, and its dual slacks.

        `prices` is the negative gradient at `start`, which must be zero outside the free entries.
        """
        rhs = prices + start[self.free_indices] @ self.free_rows - self._multiply_omitted(start)
        for _ in range(MAX_PIVOTS):
            free = self.free_indices
            x = np.zeros(len(start))
            x[free], multipliers = self.system.solve_system(rhs[free], totals)
            slacks = (
                x[free] @ self.free_rows - self._multiply_omitted(x) - rhs - multipliers @ self.consistency
            )
            candidates = np.argsort(slacks)[:MAX_ENTERING]
            is_entering = (slacks[candidates] < -settings.ROUNDING_ERROR) & ~self.is_free[candidates]
            is_free = x > 0
            is_free[candidates[is_entering]] = True
            if (is_free == self.is_free).all():
                return x, slacks
            self._factorize_free_block(is_free)
        raise ConvergenceError("the active set did not settle")
