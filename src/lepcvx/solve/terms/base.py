"""The interface of a convex term.

The Newton steps, the certificate and the iterative method use terms through this interface only. The CVXPY
form of each term is in `lepcvx.solve.conic`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lepcvx.model.domain import BoolArray, FloatArray, IntArray
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.presolve.polytope import Polytope
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.kkt.system import BlockRows

# A partition whose cells need entries in the working set: all of them, or enough to meet a polytope's rows.
type CellRequirement = tuple[Partition, Polytope | None]

EMPTY = np.zeros(0)


@dataclass(frozen=True, eq=False)
class NewtonBlock:
    """A term's contribution to the KKT system (8).

    `slacks` is the slack that the step should leave in each of the term's inequalities.
    `compute_prices(slacks)` returns the price of each cell for dx = 0.
    `compute_multiplier_step(dz, slacks)` returns dy.
    The curvature in x is rows' rows + diag(diagonal).
    """

    compute_prices: Callable[[FloatArray], FloatArray]
    compute_multiplier_step: Callable[[FloatArray, FloatArray], FloatArray]
    rows: BlockRows | None = None
    diagonal: FloatArray | float = 0.0


@dataclass(frozen=True, eq=False)
class ObjectiveTerm(ABC):
    """A convex function of the cell masses z = M x of `partitions`, evaluated at `z` with multipliers `y`."""

    partitions: PartitionStack
    z: FloatArray = field(default_factory=lambda: EMPTY, kw_only=True)
    y: FloatArray = field(default_factory=lambda: EMPTY, kw_only=True)
    # The indices in y of the inequality multipliers, which must not be negative, and the weight of each.
    bound_indices: IntArray = field(default_factory=lambda: np.zeros(0, np.intp), kw_only=True)
    bound_weights: FloatArray = field(default_factory=lambda: EMPTY, kw_only=True)

    def move_to(self, z: FloatArray, y: FloatArray) -> Self:
        return replace(self, z=z, y=y)

    def fit_multipliers(self, z: FloatArray) -> Self:
        """Return the term at `z`, with the multipliers that are optimal for that z."""
        return replace(self, z=z)

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def prices(self) -> FloatArray:
        """The decrease of the term per unit of mass in each cell, as estimated from y."""

    @property
    @abstractmethod
    def dual_value(self) -> float:
        """A lower bound of term(z) + prices . z over all z, as in (6)."""

    @property
    def violation(self) -> float:
        """The residual of the term's constraints, weighted by their multipliers."""
        return 0.0

    def build_newton_block(
        self, working_set: WorkingSet, slack_ratios: FloatArray, damping: float
    ) -> NewtonBlock:
        """Linearise the term. `slack_ratios` is each inequality's slack over its weighted multiplier."""
        return NewtonBlock(lambda _: self.prices, lambda *_: 0 * self.y)

    @property
    def bound_slacks(self) -> FloatArray:
        """The slack of each inequality."""
        return EMPTY

    def compute_tilt_change(self, dy: FloatArray) -> FloatArray:
        """Return the relative change that `dy` makes in each price that is not linear in y."""
        return EMPTY

    @property
    def tilt_weights(self) -> FloatArray:
        """The weight of each value of `compute_tilt_change` in the Newton decrement."""
        return EMPTY

    def compute_max_step(self, dy: FloatArray, mean_product: float) -> float:
        """Return the step length along `dy` within which the Newton block is trusted.

        The limit is relaxed for a cell whose weight is below `mean_product`, the mean primal-dual product.
        """
        return np.inf

    @property
    def negligible_mass(self) -> float:
        """The value below which an entry of x does not affect the term."""
        return np.inf

    def compute_price_offset(self, working_set: WorkingSet) -> float:
        """Return the constant that the iterative method adds to make the term's entry prices non-negative."""
        entry_prices = working_set.get_marginalization(self.partitions).transposed @ self.prices
        return max(0.0, -float(entry_prices.min()))

    def get_required_cells(self) -> list[CellRequirement]:
        """Return one requirement per partition, or none if the term is finite on every working set."""
        return []

    def build_face_constraints(
        self, working_set: WorkingSet, active_bounds: BoolArray
    ) -> tuple[BlockRows, BlockRows]:
        """Return the rows that are constant on the optimal face (9), and those that are >= 0 on it."""
        return BlockRows(working_set), BlockRows(working_set)
