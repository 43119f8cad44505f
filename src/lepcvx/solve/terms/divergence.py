"""The term for studies whose figures define a polytope: the minimum over q of sum(weight * KL(q | z))."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.polytope_batch import PolytopeBatch, concatenate_flat
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.kkt.elimination import factorize_gram, factorize_gram_by_qr
from lepcvx.solve.kkt.system import BlockRows
from lepcvx.solve.settings import NEGLIGIBLE_MASS, TILT_TRUST_RADIUS
from lepcvx.solve.terms.base import CellRequirement, NewtonBlock, ObjectiveTerm
from lepcvx.solve.terms.condensation import condense_rows
from lepcvx.solve.terms.projection import apply_inverse_hessian, compute_whitening, project_onto_polytopes


@dataclass(frozen=True, eq=False)
class DivergenceTerm(ObjectiveTerm):
    """All polytopes of `batch`. y has one multiplier per row, by which each study tilts z, as in (5).

    `weights` has one value per polytope. `cell_weights` and `row_weights` repeat it per cell and per row.
    """

    batch: PolytopeBatch
    weights: FloatArray
    cell_weights: FloatArray
    row_weights: FloatArray

    @classmethod
    def from_cells(cls, batch: PolytopeBatch, weights: FloatArray) -> DivergenceTerm:
        row_weights = weights[batch.row_polytopes]
        return cls(
            batch.partitions,
            batch,
            weights,
            weights[batch.cell_polytopes],
            row_weights,
            y=np.zeros(len(row_weights)),
            bound_indices=batch.inequality_rows,
            bound_weights=row_weights[batch.inequality_rows],
        )

    def fit_multipliers(self, z: FloatArray) -> Self:
        return replace(self, z=z, y=project_onto_polytopes(self.batch, z, self.y))

    @cached_property
    def log_tilts(self) -> FloatArray:
        return self.batch.compute_log_tilts(self.y)

    @cached_property
    def tilts(self) -> FloatArray:
        """r of (5), per cell."""
        return np.exp(self.log_tilts)

    @cached_property
    def masses(self) -> FloatArray:
        """q = r z: each study's distribution over its cells."""
        return self.tilts * self.z

    @cached_property
    def row_values(self) -> FloatArray:
        return self.batch.apply_blocks(self.batch.row_blocks, self.masses)

    @cached_property
    def divergences(self) -> FloatArray:
        """KL(q | z), per polytope."""
        return self.batch.sum_by_polytope(self.masses * np.where(self.batch.support_mask, self.log_tilts, 0))

    @property
    def value(self) -> float:
        return float(self.weights @ self.divergences)

    @cached_property
    def prices(self) -> FloatArray:
        # r - 1 instead of r avoids cancellation when the studies agree.
        return self.cell_weights * np.expm1(self.log_tilts)

    @property
    def dual_value(self) -> float:
        return float(self.weights @ self.y[self.batch.row_offsets])

    @property
    def violation(self) -> float:
        residuals = self.row_values - self.batch.right_hand_side
        residuals[self.bound_indices] = np.minimum(residuals[self.bound_indices], 0)
        return float((np.abs(residuals) * (1 + self.row_weights * np.abs(self.y))).max())

    def build_newton_block(
        self, working_set: WorkingSet, slack_ratios: FloatArray, damping: float
    ) -> NewtonBlock:
        batch = self.batch
        barrier_diagonal = np.zeros(len(self.y))
        barrier_diagonal[self.bound_indices] = self.bound_weights * slack_ratios
        whitening = compute_whitening(batch, self.masses, barrier_diagonal, damping)
        blocks = [matrix @ rows for matrix, rows in zip(whitening, batch.row_blocks, strict=True)]
        blocks = batch.scale_columns(blocks, self.tilts * np.sqrt(self.cell_weights))

        def compute_multiplier_step(dz: FloatArray | None, slacks: FloatArray) -> FloatArray:
            residuals = batch.right_hand_side - self.row_values
            residuals[self.bound_indices] += slacks
            if dz is not None:
                residuals -= batch.apply_blocks(batch.row_blocks, self.tilts * dz)
            return apply_inverse_hessian(batch, whitening, residuals)

        def compute_prices(slacks: FloatArray) -> FloatArray:
            tilt_change = self.compute_tilt_change(compute_multiplier_step(None, slacks))
            return self.prices + self.cell_weights * self.tilts * tilt_change

        rows = BlockRows(working_set, condense_rows(working_set, blocks, batch.row_mask, factorize_gram))
        return NewtonBlock(compute_prices, compute_multiplier_step, rows)

    @property
    def bound_slacks(self) -> FloatArray:
        return self.row_values[self.bound_indices]

    def compute_tilt_change(self, dy: FloatArray) -> FloatArray:
        return self.batch.apply_transpose(self.batch.row_blocks, dy)

    @cached_property
    def tilt_weights(self) -> FloatArray:
        # The logarithm of a tilt that tends to zero never converges, and its cell becomes irrelevant.
        return self.cell_weights * self.masses * (self.tilts > NEGLIGIBLE_MASS)

    def compute_max_step(self, dy: FloatArray, mean_product: float) -> float:
        change = self.compute_tilt_change(dy)
        # The logarithm of the factor by which each cell's weighted mass is below `mean_product`.
        log_margin = np.log(mean_product / self.cell_weights / self.z) - self.log_tilts
        max_change = np.where(
            change > 0,
            TILT_TRUST_RADIUS + np.maximum(log_margin, 0),
            np.maximum(TILT_TRUST_RADIUS, np.exp(log_margin)),
        )
        return float(np.min(max_change / np.abs(change), where=change != 0, initial=np.inf))

    @property
    def negligible_mass(self) -> float:
        # Only a study with under a thousandth of the subjects can need an entry below NEGLIGIBLE_MASS.
        return 1e3 * NEGLIGIBLE_MASS * float(self.weights.min())

    def compute_price_offset(self, working_set: WorkingSet) -> float:
        return float(self.weights.sum())

    def get_required_cells(self) -> list[CellRequirement]:
        return list(zip(self.partitions.members, self.batch.polytopes, strict=True))

    def build_face_constraints(
        self, working_set: WorkingSet, active_bounds: BoolArray
    ) -> tuple[BlockRows, BlockRows]:
        batch = self.batch
        is_inactive = np.zeros(len(self.y), dtype=bool)
        is_inactive[self.bound_indices[~active_bounds]] = True
        blocks = batch.scale_columns(batch.row_blocks, np.where(self.z > 0, self.tilts, 0))
        norms = np.sqrt(batch.apply_blocks([block**2 for block in blocks], self.z))
        divisors = batch.split_row_vector(norms + (norms == 0))
        unit_blocks = [block / divisor for block, divisor in zip(blocks, divisors, strict=True)]
        equations = condense_rows(working_set, unit_blocks, (norms > 0) & ~is_inactive, factorize_gram_by_qr)
        values = concatenate_flat(unit_blocks)
        inequalities = [
            (clique, values.take(indices))
            for clique, indices in working_set.get_gather_indices((norms > 0) & is_inactive)
        ]
        return BlockRows(working_set, equations), BlockRows(working_set, inequalities)


def find_divergence_term(terms: Iterable[ObjectiveTerm]) -> DivergenceTerm | None:
    """Return the one `DivergenceTerm` in `terms`, or None if no study part is solved as a polytope."""
    return next((term for term in terms if isinstance(term, DivergenceTerm)), None)
