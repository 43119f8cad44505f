"""The standardized deviation of each reported figure from a distribution, and its linear rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lepcvx.analysis.fit import ReportedFigures
from lepcvx.analysis.quotients import QuotientSystem
from lepcvx.model.domain import FloatArray, IntArray
from lepcvx.model.partition import PartitionStack
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import scale_sparse_rows
from lepcvx.solve.nonconvex.approximation import NonconvexTerms

# The floor on the probability of a condition in the row scaling, unless its pooled probability is lower.
MIN_CONDITION_MASS = 1e-6


@dataclass(frozen=True, eq=False)
class DeviationRows:
    """One row per finite bound of each figure or ratio. Its deviation is sign * (target - value) / unit."""

    quotients: QuotientSystem
    nonconvex_terms: NonconvexTerms
    # The cells of `quotients`, followed by those of the ratios.
    partitions: PartitionStack
    # Indices into the figures followed by the ratios.
    figure_indices: IntArray
    signs: FloatArray
    targets: FloatArray
    units: FloatArray
    # The masses of the cells of `partitions` at the optimum.
    pooled_masses: FloatArray

    @classmethod
    def from_figures(cls, reported: ReportedFigures, optimum: Optimum) -> DeviationRows:
        terms = optimum.nonconvex_terms
        lows, highs, units = _compute_targets(reported, optimum.iterate)
        lows = np.append(lows, terms.reported_contrasts)
        highs = np.append(highs, terms.reported_contrasts)
        units = np.append(units, terms.standard_errors)
        low_indices = np.flatnonzero(np.isfinite(lows))
        high_indices = np.flatnonzero(np.isfinite(highs))
        figure_indices = np.concatenate([low_indices, high_indices])
        members = [*reported.quotients.partitions.members, *terms.risk_partitions.members]
        partitions = PartitionStack.from_partitions(members)
        return cls(
            reported.quotients,
            terms,
            partitions,
            figure_indices,
            np.repeat([1.0, -1.0], [len(low_indices), len(high_indices)]),
            np.concatenate([lows[low_indices], highs[high_indices]]),
            units[figure_indices],
            optimum.iterate.compute_masses(partitions),
        )

    @property
    def is_linear(self) -> bool:
        return not self.nonconvex_terms.ratio_count

    @property
    def ratio_cell_offset(self) -> int:
        return self.quotients.partitions.cell_count

    def compute_deviations(self, masses: FloatArray) -> FloatArray:
        """Return each row's deviation at `masses`, which is infinite if the figure is undefined."""
        approximation = self.nonconvex_terms.approximate_at_masses(masses[self.ratio_cell_offset :])
        with np.errstate(all="ignore"):
            figure_values = self.quotients.evaluate_quotients(masses[: self.ratio_cell_offset])
            values = np.append(figure_values, approximation.contrasts)
        deviations = self.signs * (self.targets - values[self.figure_indices]) / self.units
        return np.nan_to_num(deviations, nan=np.inf, posinf=np.inf)

    def build_margin_rows(
        self, score: float, masses: FloatArray, trial_masses: FloatArray
    ) -> tuple[sparse.csr_array, FloatArray]:
        """Return rows and constants with `rows @ z + constants > 0` where a deviation is below `score`.

        The rows are scaled at `masses`. A ratio has its slope at `masses`, and is exact at `trial_masses`.
        """
        numerator = self.quotients.numerator
        denominator = self.quotients.denominator
        unconditional = self.quotients.unconditional
        constants = 0 * unconditional
        if not self.is_linear:
            approximation = self.nonconvex_terms.approximate_at_masses(masses[self.ratio_cell_offset :])
            jacobian = approximation.build_contrast_jacobian()
            numerator = sparse.block_diag([numerator, jacobian], "csr")
            denominator = sparse.block_diag([denominator, 0 * jacobian], "csr")
            unconditional = np.append(unconditional, np.ones(self.nonconvex_terms.ratio_count))
            trial_cells = trial_masses[self.ratio_cell_offset :]
            trial_contrasts = self.nonconvex_terms.approximate_at_masses(trial_cells).contrasts
            constants = np.append(constants, trial_contrasts - jacobian @ trial_cells)
        denominator = denominator[self.figure_indices]
        unconditional = unconditional[self.figure_indices]
        levels = self.targets - self.signs * score * self.units
        pooled_conditions = denominator @ self.pooled_masses
        floors = np.where(pooled_conditions > 0, pooled_conditions, 1).clip(max=MIN_CONDITION_MASS)
        row_scale = self.signs / self.units / np.maximum(denominator @ masses + unconditional, floors)
        rows = numerator[self.figure_indices] - scale_sparse_rows(denominator, levels)
        constants = constants[self.figure_indices] - levels * unconditional
        return scale_sparse_rows(rows, row_scale), constants * row_scale


def _compute_targets(
    reported: ReportedFigures, iterate: Iterate
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each figure's lower and upper bound at score 0, and its unit of deviation.

    The unit is the half-width of a reported interval, and otherwise the binomial standard error.
    """
    lows, highs = reported.bounds.copy()
    sizes = reported.compute_effective_sizes(iterate)
    part_sizes = reported.parts.sizes[reported.part_indices]
    for index, (figure, part_size) in enumerate(zip(reported.figures, part_sizes, strict=True)):
        if figure.out_of or not sizes[index]:
            sizes[index] = min(figure.out_of or part_size, part_size)
    proportions = np.clip(np.where(np.isfinite(lows), lows, highs), 0, 1)
    # A continuity correction of half a subject gives a proportion of 0 or 1 a positive standard error.
    proportions = np.where((proportions == 0) | (proportions == 1), 0.5 / (sizes + 1), proportions)
    units = np.sqrt(proportions * (1 - proportions) / sizes)
    is_inequality = np.array([not figure.is_equality for figure in reported.figures], dtype=bool)
    is_interval = is_inequality & np.isfinite(highs - lows) & (highs > lows)
    units[is_interval] = (highs[is_interval] - lows[is_interval]) / 2
    lows[is_interval] = highs[is_interval] = lows[is_interval] + units[is_interval]
    return lows, highs, units
