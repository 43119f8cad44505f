"""The normal model: y ~ N(theta + x beta, se²), theta ~ N(mu, tau²).

Given tau it is a linear regression with a closed-form posterior, so only tau is integrated numerically.
"""

import numpy as np

from lepcvx.effects.bayesian.mixture import NormalMixture
from lepcvx.effects.bayesian.priors import Prior
from lepcvx.effects.studies import Studies
from lepcvx.estimators.numerics import LOG_SQRT_2PI, FloatArray


class NormalModel:
    """The likelihood and conditional posteriors of the normal model.

    In every method, `tau` holds quadrature nodes and `weights` their posterior weights. A `mean_prior` with
    scale 0 fixes mu at its location, which is the null model of the Bayes factor.
    """

    def __init__(self, studies: Studies, slope_priors: tuple[Prior, ...]) -> None:
        self._studies = studies
        self._slope_priors = slope_priors
        merged = studies.merge_clusters()
        self.estimate = merged.estimate
        self.variance = merged.variance
        # The augmented design [1, x, y], with one row per study.
        self._study_design = np.column_stack([np.ones_like(self.estimate), merged.covariates, self.estimate])
        # Differences between the rows of one study inform the slopes independently of tau.
        row_design = np.column_stack([np.ones_like(studies.estimate), studies.covariates, studies.estimate])
        deviations = row_design - self._study_design[studies.group_rows()[1]]
        self._within_factor = np.linalg.qr(deviations / np.sqrt(studies.variance)[:, None], mode="r")
        log_variance_ratio = np.log(self.variance).sum() - np.log(studies.variance).sum()
        self._log_constant = log_variance_ratio / 2 - len(row_design) * LOG_SQRT_2PI

    def compute_log_likelihood(self, tau: FloatArray, mean_prior: Prior) -> FloatArray:
        """Return the log likelihood of each `tau`, with mu and the slopes integrated out."""
        variance = self.variance + tau[:, None] ** 2
        diagonal = np.abs(np.diagonal(self._factorize_design(variance, mean_prior), axis1=1, axis2=2))
        half_log_determinant = np.log(diagonal[:, :-1]).sum(axis=1) + np.log(variance).sum(axis=1) / 2
        return self._log_constant - half_log_determinant - diagonal[:, -1] ** 2 / 2

    def compute_mean_and_predictive(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> tuple[NormalMixture, NormalMixture]:
        """Return the posteriors of mu and of the effect in a new study."""
        means, covariance_root = self._solve_coefficients(tau, mean_prior)
        sd = np.linalg.norm(covariance_root[:, 0], axis=1)
        return NormalMixture(weights, means[:, 0], sd), NormalMixture(weights, means[:, 0], np.hypot(sd, tau))

    def compute_slope_posteriors(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> list[NormalMixture]:
        means, covariance_root = self._solve_coefficients(tau, mean_prior)
        sds = np.linalg.norm(covariance_root, axis=2)
        return [NormalMixture(weights, means[:, term], sds[:, term]) for term in range(1, means.shape[1])]

    def compute_effect_posteriors(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior, at_covariates: bool = False
    ) -> NormalMixture:
        """Return the posterior of each study's theta, or with `at_covariates` each row's theta + x beta."""
        coefficient_means, covariance_root = self._solve_coefficients(tau, mean_prior)
        study_index = self._studies.group_rows()[1] if at_covariates else slice(None)
        variance = self.variance[study_index]
        shrinkage = variance / (variance + tau[:, None] ** 2)
        data_weight = shrinkage * tau[:, None] ** 2 / variance
        # Given the coefficients, theta = shrinkage mu + data_weight (y - x beta), plus independent noise.
        covariates = self._studies.covariates if at_covariates else 0
        slope_loading = covariates - data_weight[..., None] * self._study_design[study_index, 1:-1]
        loading = np.dstack([shrinkage, slope_loading])
        means = data_weight * self.estimate[study_index] + (loading @ coefficient_means[..., None])[..., 0]
        sds = np.sqrt(data_weight * variance + ((loading @ covariance_root) ** 2).sum(axis=2))
        return NormalMixture(weights, means.T, sds.T)

    def _factorize_design(self, variance: FloatArray, mean_prior: Prior) -> FloatArray:
        """Return R of the augmented design for each row of `variance`, in prior-standardised coefficients."""
        locations, scales = self._stack_priors(mean_prior)
        term_count = len(scales)
        transform = np.diag([*scales, 1.0])
        transform[:term_count, term_count] = -locations
        constant_rows = np.vstack([self._within_factor @ transform, np.eye(term_count, term_count + 1)])
        study_rows = (self._study_design @ transform) / np.sqrt(variance)[..., None]
        repeated_rows = np.broadcast_to(constant_rows, (len(variance), *constant_rows.shape))
        return np.asarray(np.linalg.qr(np.concatenate([study_rows, repeated_rows], axis=1), mode="r"))

    def _solve_coefficients(self, tau: FloatArray, mean_prior: Prior) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean of (mu, beta) given each `tau`, and a square root of its covariance."""
        locations, scales = self._stack_priors(mean_prior)
        factor = self._factorize_design(self.variance + tau[:, None] ** 2, mean_prior)
        covariance_root = scales[:, None] * np.linalg.inv(factor[:, :-1, :-1])
        return locations + (covariance_root @ factor[:, :-1, -1:])[..., 0], covariance_root

    def _stack_priors(self, mean_prior: Prior) -> FloatArray:
        """Return the prior locations and scales of (mu, beta) as two rows."""
        priors = (mean_prior, *self._slope_priors)
        return np.array([(prior.location, prior.scale) for prior in priors], float).T
