"""Common-effect and random-effects pooling by inverse variance, with meta-regression."""

from dataclasses import replace

import numpy as np

from lepcvx.estimators.intervals import IntervalEstimate, build_interval_estimate
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.pooled_effect import PooledEffect, add_slopes, build_pooled_effect
from lepcvx.estimators.regression import WeightedRegression
from lepcvx.estimators.tau2 import (
    compute_i2,
    compute_tau2_interval,
    estimate_tau2,
    estimate_variance_components,
)


def fit_inverse_variance(
    effects: ObservedEffects,
    *,
    tau_method: str | None = "reml",
    interval_rule: str = "wider",
    level: float = 0.95,
    summary_only: bool = False,
) -> PooledEffect:
    """Pool `effects`. Random effects need more rows than coefficients.

    effects: if they have a `study_index`, the random-effects model has three levels.
    tau_method: "reml", "ml", "dl" or "pm", or None for the common effect. Three levels take "reml" or "ml".
    interval_rule: "wald", "knha" (Knapp-Hartung, or Student's t with three levels), or the "wider" of them.
    level: the confidence level of every interval.
    summary_only: whether to compute only the effect, the weights, Q, tau² and I².
    """
    common_fit = WeightedRegression(effects)
    has_three_levels = bool(tau_method) and effects.study_index is not None
    row_tau2, study_tau2 = _estimate_variances(effects, common_fit, tau_method) if tau_method else (0.0, 0.0)
    tau2 = row_tau2 + study_tau2
    regression = WeightedRegression(effects, row_tau2, study_tau2 if has_three_levels else None)
    # The Knapp-Hartung factor applies to two levels. With three, Student's t alone allows for few studies.
    se_factor = 1.0 if has_three_levels or not tau_method else np.sqrt(regression.q / regression.df)
    dfs = [regression.df] * len(regression.coefficients)
    if has_three_levels:
        dfs = effects.count_degrees_of_freedom()

    def select_interval(value: float, se: float, df: int, extra_variance: float = 0.0) -> IntervalEstimate:
        wald = build_interval_estimate(value, np.sqrt(se**2 + extra_variance), level)
        if interval_rule == "wald" or not tau_method:
            return wald
        adjusted_se = np.sqrt((se * se_factor) ** 2 + extra_variance)
        adjusted = build_interval_estimate(value, adjusted_se, level, df, "t" if has_three_levels else "knha")
        return adjusted if interval_rule == "knha" or adjusted.interval[1] > wald.interval[1] else wald

    standard_errors = np.sqrt(np.diag(regression.covariance))
    effect, *slopes = map(select_interval, regression.coefficients, standard_errors, dfs, strict=True)
    pooled = build_pooled_effect(effect, common_fit.q, common_fit.df, regression.weights)
    pooled = replace(pooled, model_se=float(standard_errors[0]))
    if tau_method:
        pooled = replace(
            pooled,
            tau_method=tau_method,
            tau2=tau2,
            i2=compute_i2(tau2, common_fit),
            tau2_levels=(study_tau2, row_tau2) if has_three_levels else None,
        )
    if summary_only:
        return pooled
    if slopes:
        slopes_df = 0 if slopes[0].rule == "wald" else min(dfs[1:])
        statistic = regression.slopes_statistic / (max(se_factor**2, 1e-300) if slopes_df else 1)
        named_slopes = dict(zip(effects.covariate_names, slopes, strict=True))
        pooled = add_slopes(pooled, named_slopes, statistic, slopes_df)
    if not tau_method:
        return pooled

    if slopes:
        pooled = replace(pooled, r2=_compute_r2(effects, tau2, tau_method))
    else:
        prediction = select_interval(effect.estimate, standard_errors[0], dfs[0], tau2)
        pooled = replace(pooled, prediction_interval=prediction.interval)
    return replace(
        pooled,
        shrunken=_predict_true_effects(effects, regression),
        tau2_interval=None if has_three_levels else compute_tau2_interval(effects, common_fit, level),
    )


def _estimate_variances(
    effects: ObservedEffects, common_fit: WeightedRegression, tau_method: str
) -> tuple[float, float]:
    """Return the variance of each row's random effect, and of the one that a study's rows share."""
    if effects.study_index is not None:
        return estimate_variance_components(effects, restricted=tau_method == "reml")
    return estimate_tau2(effects, common_fit, tau_method), 0.0


def _compute_r2(effects: ObservedEffects, residual_tau2: float, tau_method: str) -> float:
    """Return the percentage by which the covariates reduce tau²."""
    intercept_only = replace(effects, covariates=None, covariate_names=())
    total_tau2 = sum(_estimate_variances(intercept_only, WeightedRegression(intercept_only), tau_method))
    return 100 * max(0.0, 1 - residual_tau2 / total_tau2) if total_tau2 else 0.0


def _predict_true_effects(
    effects: ObservedEffects, regression: WeightedRegression
) -> tuple[tuple[float, float], ...]:
    """Return each row's best linear unbiased prediction and its standard error."""
    predictions = effects.estimate - effects.variance * regression.weighted_residuals
    variance_ratio = np.maximum(1 - effects.variance * regression.compute_precision_diagonal(), 0)
    standard_errors = np.sqrt(effects.variance * variance_ratio)
    return tuple(zip(predictions.tolist(), standard_errors.tolist(), strict=True))
