"""Tests for subgroup differences and small-study effects, and checks on the rows to be pooled."""

from collections.abc import Iterable

import numpy as np
import scipy

from lepcvx.effects.fit_data import AccuracyData, ConventionalData, EggerTest, FitData, SubgroupTest
from lepcvx.effects.studies import Studies
from lepcvx.estimators.intervals import build_interval_estimate
from lepcvx.estimators.numerics import FloatArray
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.regression import WeightedRegression
from lepcvx.estimators.tau2 import estimate_tau2

# With fewer studies, Egger's test has too little power to be informative.
MIN_STUDIES_FOR_EGGER = 10


def compute_subgroup_test(fits: Iterable[FitData]) -> SubgroupTest | None:
    """Test whether `fits` share one effect. Return None for Bayesian fits, or a proportion of 0% or 100%."""
    means = []
    covariances = []
    for fit in fits:
        if isinstance(fit, ConventionalData):
            means.append(np.array([fit.effect.estimate]))
            covariances.append(np.array([[fit.model_se**2]]))
        elif isinstance(fit, AccuracyData):
            means.append(fit.pooled.means)
            covariances.append(np.array(fit.pooled.covariance))
    if len(means) < 2 or not np.isfinite(np.array(means)).all():
        return None
    precisions = np.linalg.inv(np.array(covariances))
    common_mean = np.linalg.solve(precisions.sum(axis=0), np.einsum("gij,gj->i", precisions, means))
    deviations = np.array(means) - common_mean
    q = float(np.einsum("gi,gij,gj", deviations, precisions, deviations))
    df = deviations[1:].size
    return SubgroupTest(q, df, float(scipy.special.chdtrc(df, q)))


def compute_egger_test(studies: Studies) -> EggerTest | None:
    """Regress each study's effect on its standard error and any covariates, with inverse-variance weights.

    Return None if each standard error is a function of its estimate, which biases the test.
    """
    if studies.study_count < MIN_STUDIES_FOR_EGGER or studies.has_dependent_errors:
        return None
    studies = studies.merge_clusters()
    predictors = np.column_stack([np.sqrt(studies.variance), studies.covariates])
    if not has_independent_columns(predictors) or len(predictors) < predictors.shape[1] + 2:
        return None
    regression = WeightedRegression(ObservedEffects(studies.estimate, studies.variance, predictors))
    # If the regression fits exactly, the residual variance is only rounding error.
    if regression.q < 1e-20 * (studies.estimate**2 / studies.variance).sum() or not regression.q:
        return None
    se = np.sqrt(regression.covariance[1, 1] * regression.q / regression.df)
    bias = build_interval_estimate(regression.coefficients[1], se, 0.95, regression.df)
    return EggerTest(bias.estimate, bias.se, regression.df, bias.p_value or 0.0)


def has_independent_columns(columns: FloatArray) -> bool:
    """Return whether `columns` and an intercept are linearly independent."""
    if not columns.size:
        return True
    normalized = (columns - columns[0]) / np.maximum(np.abs(columns).max(axis=0), 1e-300)
    return bool(np.linalg.matrix_rank(normalized, 1e-10) == columns.shape[1])


def has_trailing_summary_row(studies: Studies) -> bool:
    """Return whether the last of four or more estimates is the common, DL or REML pooling of the others."""
    if studies.kind or len(studies.names) < 4:
        return False
    effects = studies.select_rows(np.arange(len(studies.names) - 1)).to_observed_effects()
    return is_pooled_effect(studies.estimate[-1], studies.variance[-1], effects)


def is_pooled_effect(estimate: float, variance: float, effects: ObservedEffects) -> bool:
    """Return whether `estimate` and `variance` are those of the common, DL or REML pooling of `effects`."""
    common_fit = WeightedRegression(effects)
    for tau2 in (0, estimate_tau2(effects, common_fit, "dl"), estimate_tau2(effects, common_fit, "reml")):
        regression = WeightedRegression(effects, tau2)
        se = np.sqrt(regression.covariance[0, 0])
        # The tolerances allow for rounding to two decimals.
        estimate_matches = abs(regression.coefficients[0] - estimate) < 0.12 * se
        if estimate_matches and abs(np.sqrt(variance) / se - 1) < 0.06:
            return True
    return False
