"""The function that a profile likelihood constrains: a quantity, or one endpoint of its range."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.quotients import QuotientSystem
from lepcvx.analysis.ranges.calculator import COMPLEMENT_ROW, CONDITION_ROW, EVENT_ROW, RangeCalculator
from lepcvx.model.domain import Domain, FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.solve.iterate import Iterate

# Gradient signs are evaluated with each leaf at least this far from 0 and 1, where ratios are finite.
INTERIOR_MARGIN = 1e-6
# The relative tolerance for matching an endpoint. It is well above the accuracy of the linear programs.
ENDPOINT_TOLERANCE = 1e-6
# Up to this many elements, a dense matrix multiplies faster than a sparse one.
MAX_DENSE_ELEMENTS = 20_000

type Matrix = FloatArray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class PositionExpansion:
    """A position on the link scale, with its derivatives in the cell masses."""

    position: float
    gradient: FloatArray
    # Maps changes in the masses, of shape (cells, k), to their products with the Hessian.
    multiply_hessian: Callable[[FloatArray], FloatArray]


@dataclass(frozen=True, eq=False)
class SmoothTarget:
    """`side` times the link of `function`, whose leaves are `offsets + weights @ quotients`.

    With `side` = -1 or 1, the position always increases away from the estimate.
    """

    function: QuantityFunction
    side: int
    quotients: QuotientSystem
    # Shape (leaves, quotients).
    weights: FloatArray
    offsets: FloatArray

    @classmethod
    def from_function(cls, function: QuantityFunction, domain: Domain, side: int) -> SmoothTarget:
        """Return the target whose leaves are the probabilities of `function` themselves."""
        identity = np.eye(len(function.leaves))
        quotients = QuotientSystem(
            function.build_partitions(domain),
            sparse.csr_array(np.kron(identity, EVENT_ROW)),
            sparse.csr_array(np.kron(identity, CONDITION_ROW)),
            np.zeros(len(identity)),
        )
        return cls(function, side, quotients, identity, np.zeros(len(identity)))

    @property
    def partitions(self) -> PartitionStack:
        return self.quotients.partitions

    @cached_property
    def _matrices(self) -> tuple[Matrix, Matrix]:
        matrices = self.quotients.numerator, self.quotients.denominator
        if np.prod(matrices[0].shape) <= MAX_DENSE_ELEMENTS:
            return matrices[0].toarray(), matrices[1].toarray()
        return matrices

    def expand_at(self, masses: FloatArray, reference: float = np.inf) -> PositionExpansion:
        """Return the position s at `masses`, softened to -log(exp(-s) + exp(-`reference`)).

        A linearized leaf can pass through 0 or 1, where s is infinite and the softened position is smooth.
        """
        numerator, denominator = self._matrices
        divisors = denominator @ masses + self.quotients.unconditional
        values = numerator @ masses / divisors
        leaves = self.offsets + self.weights @ values
        position, slopes, curvatures = self._expand_leaves(leaves, reference)
        scaled_weights = self.weights / divisors
        # The gradient of each leaf, shape (leaves, cells).
        jacobian = scaled_weights @ numerator - (scaled_weights * values) @ denominator
        quotient_slopes = slopes @ scaled_weights

        def multiply_hessian(dz: FloatArray) -> FloatArray:
            relative_changes = (denominator @ dz) / divisors[:, None]
            quotient_changes = (numerator @ dz) / divisors[:, None] - values[:, None] * relative_changes
            first = quotient_slopes[:, None] * relative_changes
            second = values[:, None] * first - quotient_slopes[:, None] * quotient_changes
            leaf_products = jacobian.T @ (curvatures @ (jacobian @ dz))
            return leaf_products - numerator.T @ first + denominator.T @ second

        return PositionExpansion(position, slopes @ jacobian, multiply_hessian)

    def _expand_leaves(self, leaves: FloatArray, reference: float) -> tuple[float, FloatArray, FloatArray]:
        """Return the softened position, with its gradient and Hessian in the `leaves`."""
        scale = self.function.scale
        value, gradient, hessian = self.function.expand_at(leaves)
        remainder, slope, curvature = scale.expand_remainder(value, self.side)
        total = remainder + np.exp(-reference)
        if not 0 < total < np.inf:
            # The function is past a limit of its scale. The clipped leaves show which.
            value, _, _ = self.function.expand_at(np.clip(leaves, 0, 1))
            return (
                (np.inf if self.side * scale.to_link(value) == np.inf else -np.inf),
                0 * gradient,
                0 * hessian,
            )
        slope /= total
        curvature = slope**2 - curvature / total
        return -np.log(total), -slope * gradient, curvature * gradient * gradient[:, None] - slope * hessian

    def compute_position(self, iterate: Iterate, reference: float = np.inf) -> float:
        return self.expand_at(iterate.compute_masses(self.partitions), reference).position


@dataclass(frozen=True, eq=False)
class RangeEndpoint:
    """The function of `target` with each leaf at one endpoint of its range. It is piecewise smooth."""

    target: SmoothTarget
    range_calculator: RangeCalculator
    # Per leaf: -1 for its lower endpoint, 1 for its upper endpoint, and 0 if the leaf is identified.
    leaf_sides: tuple[int, ...]

    @classmethod
    def from_target(
        cls, range_calculator: RangeCalculator, target: SmoothTarget, endpoint: float
    ) -> RangeEndpoint | None:
        """Return the endpoint on the side of `target`, or None if the leaves' endpoints do not attain it."""
        function = target.function
        leaf_values = function.evaluate_leaves(range_calculator.optimum.joint)
        leaf_ranges = [
            range_calculator.compute_range(QuantityFunction(leaf), leaf_values[index : index + 1])
            for index, leaf in enumerate(function.leaves)
        ]
        midpoints = [np.mean(leaf_range.span) for leaf_range in leaf_ranges]
        signs = target.side * function.compute_gradient_signs(
            np.clip(midpoints, INTERIOR_MARGIN, 1 - INTERIOR_MARGIN)
        )
        signed_ranges = list(zip(leaf_ranges, signs.astype(int).tolist(), strict=True))
        vertex = np.array([leaf_range.span[sign > 0] for leaf_range, sign in signed_ranges])
        value = function.evaluate_at(vertex)
        if value is None or not abs(value - endpoint) <= ENDPOINT_TOLERANCE * (1 + abs(value)):
            return None
        leaf_sides = tuple(0 if leaf_range.is_identified else sign for leaf_range, sign in signed_ranges)
        return cls(target, range_calculator, leaf_sides)

    @cached_property
    def partitions(self) -> PartitionStack:
        figure_partitions = self.range_calculator.identified_set.measurements.partitions
        return PartitionStack.from_partitions([*self.target.partitions.members, *figure_partitions.members])

    @cached_property
    def _partitions_by_leaf(self) -> list[PartitionStack]:
        return [PartitionStack.from_partitions([member]) for member in self.target.partitions.members]

    def linearize_at(self, iterate: Iterate) -> SmoothTarget:
        """Return the smooth piece at `iterate`: each leaf to first order in the figures (17)."""
        identified_set = self.range_calculator.identified_set
        _, ratio_indices = identified_set.outer_approximation
        constraints = identified_set.measurements.build_constraints(iterate, ratio_indices)
        polyhedron = constraints.build_polyhedron(iterate.working_set)
        figures = constraints.quotients
        figure_count = len(constraints.levels) - len(ratio_indices)
        leaf_count = len(self.leaf_sides)
        figure_weights = np.zeros((leaf_count, len(constraints.levels)))
        # A ratio's row depends on the masses too. That effect is one linear row per leaf.
        ratio_rows = np.zeros((leaf_count, len(constraints.masses)))
        endpoints = np.zeros(leaf_count)
        for index, side in enumerate(self.leaf_sides):
            if not side:
                continue
            numerator = EVENT_ROW if side < 0 else COMPLEMENT_ROW
            minimum = polyhedron.minimize_quotient(self._partitions_by_leaf[index], numerator, CONDITION_ROW)
            endpoints[index] = np.clip(minimum.value if side < 0 else 1 - minimum.value, 0, 1)
            minimizer_masses = minimum.compute_masses(figures.partitions)
            duals = -side * minimum.duals * constraints.tracking_mask * constraints.signs
            denominators = figures.evaluate_denominators(minimizer_masses, minimum.total_mass)
            figure_weights[index, :figure_count] = (duals * denominators)[:figure_count]
            if ratio_indices:
                ratio_rows[index] = -self._multiply_ratio_hessians(
                    constraints.masses, ratio_indices, duals[figure_count:], minimizer_masses
                )

        used = np.flatnonzero(figure_weights.any(axis=0))
        leaves = self.target.quotients
        is_identified = np.array(self.leaf_sides) == 0
        weights = np.hstack([np.diag(is_identified), figure_weights[:, used], np.eye(leaf_count)])
        quotients = QuotientSystem(
            self.partitions,
            sparse.block_diag(
                [leaves.numerator, sparse.vstack([figures.numerator[used], ratio_rows])], "csr"
            ),
            sparse.block_diag(
                [leaves.denominator, sparse.vstack([figures.denominator[used], 0 * ratio_rows])], "csr"
            ),
            np.concatenate([leaves.unconditional, figures.unconditional[used], np.ones(leaf_count)]),
        )
        values = quotients.evaluate_quotients(iterate.compute_masses(self.partitions))
        offsets = np.where(is_identified, 0, endpoints - weights @ values)
        return SmoothTarget(self.target.function, self.target.side, quotients, weights, offsets)

    def _multiply_ratio_hessians(
        self, masses: FloatArray, ratio_indices: list[int], weights: FloatArray, change: FloatArray
    ) -> FloatArray:
        """Return the Hessian of `weights` . contrasts, times `change`. The ratios' cells come last."""
        terms = self.range_calculator.optimum.nonconvex_terms
        offset = len(masses) - terms.risk_partitions.cell_count
        ratio_weights = np.zeros(terms.ratio_count)
        ratio_weights[ratio_indices] = weights
        approximation = terms.approximate_at_masses(masses[offset:])
        return np.pad(approximation.multiply_contrast_hessians(ratio_weights, change[offset:]), (offset, 0))
