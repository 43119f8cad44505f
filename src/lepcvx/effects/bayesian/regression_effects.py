"""The posterior of each study's true effect in the logit model with covariates.

At each tau, the density of an effect is that of the normal approximation, times the conditional expectation
of the ratios of the studies' likelihoods to their normal sites. To keep the time linear in the number of
studies, only those whose predictors covary most with the effect contribute a ratio.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lepcvx.effects.bayesian.density import QuadratureDensity, build_product_rule
from lepcvx.effects.bayesian.joint_posterior import build_density
from lepcvx.effects.bayesian.log_concave import LogCurves, tabulate_curves
from lepcvx.estimators.numerics import FloatArray, IndexArray, compute_log_sum_exp, compute_normal_log_density

_MAX_RELATED_STUDIES = 20
# The rule has about this many nodes divided by the number of pairs of a study and a related one.
_NODE_BUDGET = 60_000
_MAX_AXIS_NODES = 11
_GRID_NODE_COUNT = 28


class ConditionalFit(NamedTuple):
    """The normal approximation at one `tau`, in terms of a standard normal vector z."""

    tau: float
    # Each study's linear predictor is predictor_mean + predictor_loading @ z, and mu is likewise.
    predictor_mean: FloatArray
    predictor_loading: FloatArray
    mu_mean: float
    mu_loading: FloatArray
    # Each study's likelihood of its predictor, and the slope and minus the curvature of the logarithm of its
    # site at `predictor_mean`.
    predictor_likelihoods: LogCurves
    site_slope: FloatArray
    site_precision: FloatArray


@dataclass(frozen=True)
class RescaledDensities:
    """The distributions of `location + scale * x`, where x has the distributions of `standardised`."""

    standardised: QuadratureDensity
    location: FloatArray
    scale: FloatArray

    @property
    def mean(self) -> FloatArray:
        return self.location + self.scale * self.standardised.mean

    @property
    def sd(self) -> FloatArray:
        return self.scale * self.standardised.sd

    def quantile(self, p: FloatArray) -> FloatArray:
        return self.location + self.scale * self.standardised.quantile(p)


def compute_study_posteriors(
    theta_likelihoods: LogCurves, fits: Sequence[ConditionalFit], weights: FloatArray, at_covariates: bool
) -> RescaledDensities:
    """Return the posterior of each study's theta - x beta, or with `at_covariates` of its theta."""
    curves = [_tabulate_effects(theta_likelihoods, fit, at_covariates) for fit in fits]
    means, variances = np.array([curve.compute_moments() for curve in curves]).transpose(1, 0, 2)
    location = weights @ means
    scale = np.sqrt(weights @ (variances + (means - location) ** 2))
    studies = np.arange(len(location))

    def compute_log_density(x: FloatArray) -> FloatArray:
        points = location[:, None] + np.outer(scale, x)
        log_terms = [
            curve.interpolate_rows(studies, points) + (np.log(weight) - curve.log_integrals)[:, None]
            for curve, weight in zip(curves, weights, strict=True)
        ]
        return compute_log_sum_exp(np.array(log_terms), axis=0)

    return RescaledDensities(build_density(compute_log_density, 0, 1), location, scale)


def _tabulate_effects(theta_likelihoods: LogCurves, fit: ConditionalFit, at_covariates: bool) -> LogCurves:
    """Return the unnormalised density of each study's effect given `fit.tau`."""
    study_count, dimension = fit.predictor_loading.shape
    related_count = min(study_count - 1, _MAX_RELATED_STUDIES)
    axis_count = int((_NODE_BUDGET / (study_count * (related_count + 1))) ** (1 / dimension))
    nodes, log_weights = build_product_rule(dimension, min(max(axis_count, 2), _MAX_AXIS_NODES))

    # The effect is theta minus a covariate term. Under the approximation it is mean + loading @ z + noise.
    term_mean = (fit.predictor_mean - fit.mu_mean) * (not at_covariates)
    term_loading = (fit.predictor_loading - fit.mu_loading) * (not at_covariates)
    shrinkage = 1 - fit.site_precision * fit.tau**2
    theta_mean = fit.predictor_mean + fit.tau**2 * fit.site_slope
    mean = theta_mean - term_mean
    loading = shrinkage[:, None] * fit.predictor_loading - term_loading
    noise_sd = fit.tau * np.sqrt(shrinkage)
    sd = np.hypot(np.linalg.norm(loading, axis=1), noise_sd)
    covariances = loading @ fit.predictor_loading.T
    relatedness = np.abs(covariances)
    np.fill_diagonal(relatedness, -1)
    related_studies = np.argsort(-relatedness, axis=1, kind="stable")[:, :related_count]

    def compute_log_density(study: int, x: FloatArray) -> FloatArray:
        direction = loading[study] / sd[study]
        contraction = np.outer(direction, direction @ nodes) / (1 + noise_sd[study] / sd[study])
        # The nodes of z given each value of x, with shape (dimension, len(x) * nodes).
        centres = np.outer(direction, (x - mean[study]) / sd[study])
        z = (centres[..., None] + (nodes - contraction)[:, None]).reshape(dimension, -1)
        related = related_studies[study]
        change = fit.predictor_loading[related] @ z
        log_ratios = fit.predictor_likelihoods.interpolate_rows(
            related, fit.predictor_mean[related, None] + change
        )
        log_ratio = log_ratios.sum(axis=0) - fit.site_slope[related] @ change
        log_ratio += fit.site_precision[related] @ change**2 / 2
        # The study's own site, as a function of theta, has the same slope and a greater precision.
        theta = x.repeat(len(log_weights)) + term_mean[study] + term_loading[study] @ z
        theta_change = theta - theta_mean[study]
        log_ratio += theta_likelihoods.interpolate_rows(np.array([study]), theta[None])[0]
        theta_precision = fit.site_precision[study] / shrinkage[study]
        log_ratio -= theta_change * (fit.site_slope[study] - theta_precision * theta_change / 2)
        log_correction = compute_log_sum_exp(log_ratio.reshape(len(x), -1) + log_weights)
        return compute_normal_log_density(x, mean[study], sd[study]) + log_correction

    def compute_log_densities(studies: IndexArray, x: FloatArray) -> FloatArray:
        return np.array(list(map(compute_log_density, studies.tolist(), x, strict=True)))

    curves = tabulate_curves(compute_log_densities, mean, 3 * sd, mean, sd, _GRID_NODE_COUNT)
    return replace(curves, has_quadratic_tails=True)
