"""The Mantel-Haenszel estimators for 2x2 tables."""

import numpy as np

from lepcvx.estimators.effect_sizes import split_cells
from lepcvx.estimators.intervals import build_interval_estimate
from lepcvx.estimators.numerics import FloatArray
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.pooled_effect import PooledEffect, build_pooled_effect


def fit_mantel_haenszel(
    counts: FloatArray, measure: str, effects: ObservedEffects, level: float
) -> PooledEffect | None:
    """Pool `counts` as given. Return None if zeros leave the estimate or its variance undefined.

    counts: shape (rows, 4), the events and total of the treated arm, then those of the control arm.
    measure: "OR", "RR" or "RD". Ratios are returned on the log scale.
    effects: the effect size of each row, which only Cochran's Q uses.
    """
    a, b, c, d = split_cells(counts)
    n1 = a + b
    n2 = c + d
    n = a + b + c + d
    with np.errstate(divide="ignore", invalid="ignore"):
        if measure == "OR":  # Robins, Breslow and Greenland (1986)
            numerators = a * d / n
            weights = b * c / n
            concordance = (a + d) / n
            r = numerators.sum()
            s = weights.sum()
            value = np.log(r / s)
            variance = (concordance / r + (1 - concordance) / s) @ (numerators / r + weights / s) / 2
        elif measure == "RR":  # Greenland and Robins (1985)
            weights = c * n1 / n
            r = (a * n2 / n).sum()
            s = weights.sum()
            value = np.log(r / s)
            variance = ((n1 * n2 * (a + c) - a * c * n) / n**2).sum() / (r * s)
        else:  # Sato (1989)
            weights = n1 * n2 / n
            value = ((a * n2 - c * n1) / n).sum() / weights.sum()
            slope = ((n1**2 * c - n2**2 * a + n1 * n2 * (n2 - n1) / 2) / n**2).sum()
            variance = (value * slope + ((a * d + b * c) / (2 * n)).sum()) / weights.sum() ** 2
    if not (np.isfinite(value) and variance > 0):
        return None
    # A table in which every subject had the same outcome carries no information about heterogeneity.
    is_informative = (a + c > 0) & (b + d > 0)
    q = float(((effects.estimate - value) ** 2 / effects.variance)[is_informative].sum())
    effect = build_interval_estimate(value, np.sqrt(variance), level)
    return build_pooled_effect(effect, q, int(is_informative.sum()) - 1, weights)
