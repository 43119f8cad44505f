"""The pooled value and the residual of each reported figure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isnan

import numpy as np
from scipy.special import rel_entr

from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.quotients import QuotientBuilder, QuotientSystem
from lepcvx.evidence import ALWAYS, And, Contrast, Figure
from lepcvx.model.domain import FloatArray, IntArray
from lepcvx.model.study_parts import PartCollection
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.sensitivity import compute_study_masses
from lepcvx.solve.settings import MIN_DIVISOR, ROUNDING_ERROR


@dataclass(frozen=True, eq=False)
class ReportedFigures:
    """The figures of all parts as quotients, in order. The ratios in `parts.contrasts` are not included."""

    parts: PartCollection
    figures: list[Figure]
    quotients: QuotientSystem
    # The lower and the upper bounds, shape (2, figures). Infinite if absent.
    bounds: FloatArray
    efficiencies: FloatArray
    part_indices: IntArray

    @classmethod
    def from_parts(cls, parts: PartCollection) -> ReportedFigures:
        feasible_sets = [part.feasible_set for part in parts.members]
        builder = QuotientBuilder()
        figures: list[Figure] = []
        bounds = [np.zeros((0, 2))]
        efficiencies = [np.zeros(0)]
        for feasible_set in feasible_sets:
            builder.add_rows(builder.add_partition(feasible_set.partition), feasible_set.build_figure_rows())
            figures += feasible_set.figures
            bounds.append(feasible_set.figure_bounds)
            efficiencies.append(feasible_set.figure_efficiencies)
        figure_counts = np.array([len(feasible_set.figures) for feasible_set in feasible_sets], np.intp)
        return cls(
            parts,
            figures,
            builder.build_system(),
            np.concatenate(bounds).T,
            np.concatenate(efficiencies),
            np.arange(len(feasible_sets)).repeat(figure_counts),
        )

    def compute_effective_sizes(self, iterate: Iterate) -> FloatArray:
        """Return the effective sample size of each figure under its study's distribution at `iterate`."""
        condition_masses = self.quotients.evaluate_denominators(compute_study_masses(iterate))
        return self.parts.sizes[self.part_indices] * self.efficiencies * condition_masses


def iter_figure_fits(
    reported: ReportedFigures, optimum: Optimum
) -> Iterator[tuple[int, Figure, float | None, float | None]]:
    """Yield (study index, figure, pooled value, residual in standard errors) for each figure and ratio.

    The last two are None if the figure's condition has probability 0.
    """
    iterate = optimum.iterate
    parts = reported.parts
    quotients = reported.quotients
    pooled = np.minimum(quotients.evaluate_quotients(iterate.compute_masses(quotients.partitions)), 1)
    # A deviance residual, measured from the nearest value that the figure allows.
    nearest = np.clip(pooled, *reported.bounds)
    interior = np.clip(pooled, MIN_DIVISOR, np.nextafter(1, 0))
    divergences = rel_entr(nearest, interior) + rel_entr(1 - nearest, 1 - interior)
    deviances = 2 * reported.compute_effective_sizes(iterate) * divergences
    differences = nearest - pooled
    is_nonzero = np.abs(differences) > 10 * ROUNDING_ERROR
    residuals = np.sign(differences) * np.sqrt(np.maximum(deviances, 0)) * is_nonzero

    for figure, part_index, value, residual in zip(
        reported.figures, reported.part_indices.tolist(), pooled.tolist(), residuals.tolist(), strict=True
    ):
        part = parts.members[part_index]
        if isnan(value):
            yield part.study_index, figure, None, None
        elif isinstance(figure.quantity, Contrast):
            contrast = figure.quantity
            if part.study.within != ALWAYS:
                exposed, reference = (And((risk.given, part.study.within)) for risk in contrast.risks)
                contrast = replace(contrast, given=exposed, reference=reference)
            yield part.study_index, figure, QuantityFunction(contrast).evaluate_joint(optimum.joint), residual
        else:
            yield part.study_index, figure, value, residual

    ratio_residuals = optimum.nonconvex_terms.approximate_at(iterate).residuals
    for ratio, residual in zip(parts.contrasts, ratio_residuals.tolist(), strict=True):
        ratio_value = QuantityFunction(ratio.contrast).evaluate_joint(optimum.joint)
        yield ratio.study_index, ratio.figure, ratio_value, residual
