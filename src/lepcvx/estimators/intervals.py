"""Confidence intervals and their tests."""

from dataclasses import dataclass

import numpy as np
import scipy

from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.numerics import FloatArray

type ConfidenceLimits = tuple[float, float]


@dataclass(frozen=True)
class IntervalEstimate:
    """An estimate with its confidence interval. `rule` is its method: "wald", "knha", "t" or "exact"."""

    estimate: float
    se: float
    interval: ConfidenceLimits
    # Two-sided, against an effect of 0. None for a proportion, which has no such test.
    p_value: float | None
    rule: str = "wald"


def build_interval_estimate(
    value: float, se: float, level: float, df: int = 0, rule: str = "t"
) -> IntervalEstimate:
    """Return Student's t interval on `df` degrees of freedom, labelled `rule`, or Wald's if `df` is 0."""
    statistic = (value / se) ** 2 if se else 1e300 * bool(value)
    p_value = scipy.special.fdtrc(1, df, statistic) if df else scipy.special.chdtrc(1, statistic)
    interval = build_symmetric_interval(value, compute_critical_value(level, df) * se)
    return IntervalEstimate(float(value), float(se), interval, float(p_value), rule if df else "wald")


def build_symmetric_interval(value: float, half_width: float) -> ConfidenceLimits:
    return float(value - half_width), float(value + half_width)


def compute_exact_interval(
    events: FloatArray | np.float64, totals: FloatArray | np.float64, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the Clopper-Pearson limits at `level` for each proportion `events / totals`."""
    non_events = totals - events
    tail_probability = (1 - level) / 2
    lower = scipy.special.betaincinv(events, non_events + 1, tail_probability)
    upper = scipy.special.betaincinv(events + 1, non_events, 1 - tail_probability)
    return np.where(events > 0, lower, 0.0), np.where(non_events > 0, upper, 1.0)
