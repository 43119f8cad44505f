"""One proportion as a pooled effect on the log-odds scale, with meta-regression."""

from dataclasses import replace

import numpy as np
import scipy

from lepcvx.estimators.binomial import fit_binomial_model
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.intervals import (
    IntervalEstimate,
    build_interval_estimate,
    build_symmetric_interval,
    compute_exact_interval,
)
from lepcvx.estimators.numerics import FloatArray
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.pooled_effect import PooledEffect, add_slopes, build_pooled_effect
from lepcvx.estimators.proportions import MIN_STUDIES_FOR_PREDICTION
from lepcvx.estimators.regression import WeightedRegression
from lepcvx.estimators.tau2 import compute_i2


def fit_binomial_regression(
    events: FloatArray,
    totals: FloatArray,
    effects: ObservedEffects,
    *,
    random_effects: bool = True,
    use_wald: bool = False,
    level: float = 0.95,
) -> PooledEffect:
    """Pool the log odds of `events / totals`, both of shape (rows,), by the binomial model.

    effects: the covariates and study of each row, and its observed log odds, which by convention give Q.
    use_wald: whether a random-effects fit gives Wald intervals rather than Student's t.
    """
    common_fit = WeightedRegression(effects)
    if events.sum() in (0, totals.sum()):
        lower, upper = scipy.special.logit(compute_exact_interval(events.sum(), totals.sum(), level)).tolist()
        effect = IntervalEstimate(np.inf if events.any() else -np.inf, np.inf, (lower, upper), None, "exact")
        return build_pooled_effect(effect, 0.0, 0, totals)
    fit = fit_binomial_model(
        events[:, None],
        (totals - events)[:, None],
        effects.build_design_matrix(),
        random_effects,
        effects.study_index if random_effects else None,
    )
    tau2 = float(fit.between_covariance[0, 0])
    standard_errors = np.sqrt(np.diag(fit.covariance))
    dfs = effects.count_degrees_of_freedom()
    if use_wald or not random_effects:
        dfs = [0] * len(dfs)
    effect, *slopes = (
        build_interval_estimate(value, se, level, df)
        for value, se, df in zip(fit.coefficients, standard_errors, dfs, strict=True)
    )
    # The model has no weights. These are each row's contribution to the information about the mean.
    weights = 1 / (tau2 + (2 + 2 * np.cosh(fit.shrunken[:, 0])) / totals)
    pooled = build_pooled_effect(replace(effect, p_value=None), common_fit.q, common_fit.df, weights)
    if random_effects:
        shrunken = tuple(zip(fit.shrunken[:, 0].tolist(), fit.shrunken_sd[:, 0].tolist(), strict=True))
        i2 = compute_i2(tau2, common_fit)
        pooled = replace(pooled, tau_method="ml", tau2=tau2, i2=i2, shrunken=shrunken if tau2 > 0 else ())
    if slopes:
        statistic = float(
            fit.coefficients[1:] @ np.linalg.solve(fit.covariance[1:, 1:], fit.coefficients[1:])
        )
        named_slopes = dict(zip(effects.covariate_names, slopes, strict=True))
        return add_slopes(pooled, named_slopes, statistic, min(dfs[1:]))
    if random_effects and effects.study_count >= MIN_STUDIES_FOR_PREDICTION:
        half_width = compute_critical_value(level, dfs[0]) * np.sqrt(tau2 + standard_errors[0] ** 2)
        pooled = replace(pooled, prediction_interval=build_symmetric_interval(effect.estimate, half_width))
    return pooled
