"""The objective (3) as a sum of terms.

A new term needs a subclass of `ObjectiveTerm`, a line in `build_convex_terms`, and its CVXPY form in
`lepcvx.solve.conic`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lepcvx.model.domain import BoolArray, FloatArray, sum_by_group
from lepcvx.model.model import Model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.kkt.system import BlockRows, scale_sparse_rows
from lepcvx.solve.settings import COUNT_MULTIPLIER_FACTOR, MIN_DIVISOR
from lepcvx.solve.terms.base import CellRequirement, NewtonBlock, ObjectiveTerm
from lepcvx.solve.terms.divergence import DivergenceTerm


def build_convex_terms(
    model: Model, bias: float = 0.0, weights: FloatArray | None = None
) -> tuple[ObjectiveTerm, ...]:
    """Return the convex terms of `model`, with the `bias` of (2).

    `weights` has one value per study part, and defaults to each part's fraction of the subjects.
    """
    parts = model.parts
    weights = parts.weights if weights is None else weights
    terms: list[ObjectiveTerm] = []
    if parts.polytope_indices:
        terms.append(DivergenceTerm.from_cells(parts.polytope_batch, weights[parts.polytope_indices]))
    if tables := parts.fixed_distributions:
        weighted_masses = weights[tables.part_indices] * tables.probabilities
        negative_entropy = float(weighted_masses @ np.log(tables.probabilities))
        cell_weights = sum_by_group(tables.cell_indices, weighted_masses)
        terms.append(CountsTerm(tables.partitions, cell_weights, negative_entropy))
    if bias:
        terms.append(_build_bias_term(model, bias))
    return tuple(terms)


def _build_bias_term(model: Model, bias: float) -> CountsTerm:
    """Return the uniform distribution as one more study, clique by clique. All cliques must be roots."""
    supports = [np.flatnonzero(table == 0) for table in model.log_support]
    uniform = np.concatenate([np.full(len(support), 1 / len(support)) for support in supports])
    partitions = PartitionStack.from_partitions(
        map(Partition.from_outcomes, model.tree.cliques, supports, strict=True)
    )
    weight = bias / (1 - bias)
    return CountsTerm(partitions, weight * uniform, weight * float(uniform @ np.log(uniform)))


@dataclass(frozen=True, eq=False)
class CountsTerm(ObjectiveTerm):
    """constant - sum(weights * log z): the studies with a full table (4), or the bias. y holds the prices."""

    weights: FloatArray
    constant: float = 0.0

    def move_to(self, z: FloatArray, y: FloatArray) -> Self:
        # A cell whose entries have just joined the working set has no mass yet, and keeps its price.
        optimal_y = np.divide(self.weights, z, out=y.copy(), where=z > 0)
        y = np.clip(y, optimal_y / COUNT_MULTIPLIER_FACTOR, optimal_y * COUNT_MULTIPLIER_FACTOR)
        return replace(self, z=z, y=y)

    def fit_multipliers(self, z: FloatArray) -> Self:
        return replace(self, z=z, y=np.divide(self.weights, z, out=np.ones(len(z)), where=z > 0))

    @cached_property
    def value(self) -> float:
        return self.constant - float(self.weights @ np.log(self.z))

    @property
    def prices(self) -> FloatArray:
        return self.y

    @property
    def dual_value(self) -> float:
        return self.constant + float(self.weights @ (np.log(self.y / self.weights) + 1))

    def build_newton_block(
        self, working_set: WorkingSet, slack_ratios: FloatArray, damping: float
    ) -> NewtonBlock:
        marginalization = working_set.get_marginalization(self.partitions)
        z = np.maximum(self.z, MIN_DIVISOR)
        optimal_y = self.weights / z
        curvature = self.y / z
        diagonal = marginalization.transposed @ (curvature * (marginalization.entry_counts == 1))
        if marginalization.is_sparse:
            cells, cell_rows = marginalization.multi_entry_rows
            rows = BlockRows(working_set, sparse_rows=scale_sparse_rows(cell_rows, np.sqrt(curvature[cells])))
        else:
            scales = np.sqrt(curvature)[:, None]
            blocks = [
                (clique, block * scales[cells]) for clique, cells, block in marginalization.multi_entry_blocks
            ]
            rows = BlockRows(working_set, blocks)
        return NewtonBlock(
            lambda _: optimal_y, lambda dz, *_: optimal_y - self.y - curvature * dz, rows, diagonal
        )

    def compute_tilt_change(self, dy: FloatArray) -> FloatArray:
        # The mass must converge as well as the price, and (8) gives its change from dy.
        mass_change = self.weights / np.maximum(self.z, MIN_DIVISOR) - self.y - dy
        return np.maximum(np.abs(dy), np.abs(mass_change)) / self.y

    @property
    def tilt_weights(self) -> FloatArray:
        return self.y * self.z

    @property
    def negligible_mass(self) -> float:
        return float(self.z.min()) / COUNT_MULTIPLIER_FACTOR**4

    def get_required_cells(self) -> list[CellRequirement]:
        return [(partition, None) for partition in self.partitions.members]

    def build_face_constraints(
        self, working_set: WorkingSet, active_bounds: BoolArray
    ) -> tuple[BlockRows, BlockRows]:
        marginalization = working_set.get_marginalization(self.partitions)
        rows = scale_sparse_rows(marginalization.matrix.tocsr(), np.maximum(self.z, MIN_DIVISOR) ** -0.5)
        if marginalization.is_sparse:
            return BlockRows(working_set, sparse_rows=rows), BlockRows(working_set)
        blocks = [(clique, block) for clique, _, block in working_set.iter_dense_blocks(rows)]
        return BlockRows(working_set, blocks), BlockRows(working_set)


@dataclass(frozen=True, eq=False)
class LinearTerm(ObjectiveTerm):
    """constant + costs . z: for example the tangent of the terms outside a subtree."""

    costs: FloatArray
    constant: float = 0.0

    @property
    def value(self) -> float:
        return self.constant + float(self.costs @ self.z)

    @property
    def prices(self) -> FloatArray:
        return -self.costs

    @property
    def dual_value(self) -> float:
        return self.constant


@dataclass(frozen=True, eq=False)
class TangentTerm(LinearTerm):
    """The tangent of a smooth function, which needs a positive mass in each of its cells."""

    def get_required_cells(self) -> list[CellRequirement]:
        return [(partition, None) for partition in self.partitions.members]
