"""The result that the inverse-variance, Mantel-Haenszel and binomial estimators share."""

from dataclasses import dataclass, field, replace

import scipy

from lepcvx.estimators.intervals import ConfidenceLimits, IntervalEstimate
from lepcvx.estimators.numerics import FloatArray


@dataclass(frozen=True)
class PooledEffect:
    """A pooled effect and its heterogeneity statistics, on the scale of the input effect sizes."""

    # With covariates, this is the intercept.
    effect: IntervalEstimate
    # The standard error of `effect` before any adjustment for the uncertainty in tau².
    model_se: float
    # Cochran's Q, of the residuals if there are covariates, and I² in percent.
    q: float
    df: int
    q_p_value: float | None
    i2: float
    # One per row. They sum to 1.
    weights: tuple[float, ...]
    tau_method: str | None = None
    tau2: float = 0.0
    tau2_interval: ConfidenceLimits | None = None
    # For the three-level model, the components of tau² between and within studies.
    tau2_levels: tuple[float, float] | None = None
    prediction_interval: ConfidenceLimits | None = None
    # For each row, the best linear unbiased prediction of its true effect, and its standard error.
    shrunken: tuple[tuple[float, float], ...] = ()
    slopes: dict[str, IntervalEstimate] = field(default_factory=dict)
    # The joint test of the slopes: statistic (chi-squared, or F under Knapp-Hartung) and p-value.
    slopes_test: tuple[float, float] | None = None
    # The percentage of tau² that the covariates explain.
    r2: float | None = None


def build_pooled_effect(effect: IntervalEstimate, q: float, df: int, weights: FloatArray) -> PooledEffect:
    """Combine `effect` with the test and I² of `q` on `df` degrees of freedom, and normalise `weights`."""
    q_p_value = float(scipy.special.chdtrc(df, q)) if df > 0 else None
    i2 = 100 * (q - df) / q if q > df > 0 else 0.0
    return PooledEffect(effect, effect.se, q, df, q_p_value, i2, tuple((weights / weights.sum()).tolist()))


def add_slopes(
    pooled: PooledEffect, slopes: dict[str, IntervalEstimate], wald_statistic: float, df: int
) -> PooledEffect:
    """Attach `slopes` and their joint test: F with `df` denominator degrees, or chi-squared if `df` is 0."""
    slope_count = len(slopes)
    statistic = float(wald_statistic / slope_count if df else wald_statistic)
    if df:
        p_value = scipy.special.fdtrc(slope_count, df, statistic)
    else:
        p_value = scipy.special.chdtrc(slope_count, statistic)
    return replace(pooled, slopes=slopes, slopes_test=(statistic, float(p_value)))
