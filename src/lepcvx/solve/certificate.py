"""The duality gap (7). It alone decides whether an iterate is the optimum of a convex program."""

from dataclasses import dataclass

import numpy as np

from lepcvx.solve.iterate import Iterate
from lepcvx.solve.settings import GAP_TOLERANCE, ROUNDING_ERROR


@dataclass(frozen=True, eq=False)
class Certificate:
    """The objective `value` at an iterate, and the `gap` that bounds its distance from the minimum."""

    value: float
    gap: float

    @property
    def is_optimal(self) -> bool:
        return self.gap <= GAP_TOLERANCE


def compute_certificate(iterate: Iterate, *dual_candidates: Iterate) -> Certificate:
    """Return the objective and the gap (7) at `iterate`. A gap that is not a number becomes infinite.

    Any multipliers give a lower bound, so the best of `iterate` and `dual_candidates` is used.
    """
    value = iterate.objective_value
    gap = np.inf
    for candidate in (iterate, *dual_candidates):
        gap = min(gap, value - compute_lower_bound(candidate))
        if gap <= ROUNDING_ERROR:
            break
    gap = abs(gap) + compute_infeasibility(iterate)
    return Certificate(value, float(gap) if np.isfinite(gap) else np.inf)


def compute_infeasibility(iterate: Iterate) -> float:
    """Return the largest violation of the consistency constraints, of x >= 0, or of a term's constraints."""
    matrix, totals = iterate.working_set.consistency_constraints
    residual = np.abs(matrix @ iterate.x - totals).max()
    return float(np.max([residual, -iterate.x.min(), *(term.violation for term in iterate.terms)]))


def compute_lower_bound(iterate: Iterate) -> float:
    """Return the bound (6). It requires inequality multipliers >= 0, so negative ones are set to 0."""
    if (iterate.bound_multipliers < 0).any():
        iterate = iterate.with_bound_multipliers(np.maximum(iterate.bound_multipliers, 0))
    return sum(term.dual_value for term in iterate.terms) - iterate.max_price
