"""The logit model with covariates: binomial arms, whose log odds ratio theta is N(mu + x beta, tau²).

Given tau, the posterior of (mu, beta) is log-concave. It is integrated by a Gauss-Hermite product rule,
centred and scaled by expectation propagation. The marginal of one coefficient is tabulated on a grid, with
that rule over the others.
"""

from functools import partial

import numpy as np

from lepcvx.effects.bayesian.convolution import convolve_adaptively
from lepcvx.effects.bayesian.density import QuadratureDensity, build_product_rule, reduce_rule
from lepcvx.effects.bayesian.expectation_propagation import (
    approximate_posterior,
)
from lepcvx.effects.bayesian.joint_posterior import JointPosterior
from lepcvx.effects.bayesian.log_concave import LogCurves, tabulate_curves
from lepcvx.effects.bayesian.priors import Prior
from lepcvx.effects.bayesian.regression_effects import (
    ConditionalFit,
    RescaledDensities,
    compute_study_posteriors,
)
from lepcvx.effects.bayesian.study_likelihoods import StudyLikelihoods
from lepcvx.estimators.numerics import (
    FloatArray,
    IndexArray,
    compute_log_sum_exp,
    compute_normal_log_density,
)
from lepcvx.summary import ProgressCallback, ignore_progress

# The rule has about this many nodes divided by the number of studies, since more studies make the posterior
# more nearly normal. The nodes per axis are within the bounds.
_NODE_BUDGET = 20_000
_MIN_AXIS_NODES = 3
_MAX_AXIS_NODES = 21
# The nodes of a marginal's grid, and those in tau over which the marginals are mixed.
_GRID_NODE_COUNT = 32
_TAU_NODE_COUNT = 12
_EFFECT_TAU_NODE_COUNT = 6
# Likelihood values that are interpolated at once: few enough for the CPU cache.
_BATCH_SIZE = 12_000


class LogitRegression:
    """The likelihood and posteriors of the logit model with covariates. The methods are `NormalModel`'s.

    Internally the coefficients are standardised by their priors, to g ~ N(0, I).
    """

    def __init__(
        self, likelihoods: StudyLikelihoods, slope_priors: tuple[Prior, ...], progress: ProgressCallback
    ) -> None:
        self._likelihoods = likelihoods
        self._slope_priors = slope_priors
        self._progress = progress
        self.estimate = likelihoods.estimate
        self.variance = likelihoods.variance
        self._design = np.column_stack([np.ones_like(self.estimate), likelihoods.covariates])
        self._predictor_likelihoods: dict[float, LogCurves] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the cache, and the progress callback, which may not pickle. A pickled fit has this model."""
        return self.__dict__ | {"_progress": ignore_progress, "_predictor_likelihoods": {}}

    def compute_log_likelihood(self, tau: FloatArray, mean_prior: Prior) -> FloatArray:
        """Return the log likelihood of each `tau`, with mu and the slopes integrated out."""
        offset, design = self._standardise_design(mean_prior)
        normal = approximate_posterior(self._likelihoods, offset, design, tau)
        nodes, log_weights = _build_rule(design.shape[1], len(design))
        log_terms = [
            self._compute_log_joint(value, offset, design, mean[:, None] + root @ nodes) + log_weights
            for value, mean, root in zip(tau, normal.mean, normal.root, strict=True)
        ]
        return compute_log_sum_exp(np.array(log_terms)) + np.linalg.slogdet(normal.root)[1]

    def compute_mean_and_predictive(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> tuple[QuadratureDensity, QuadratureDensity]:
        """Return the posteriors of mu and of the effect in a new study."""
        (joint,) = self._tabulate_coefficients(tau, weights, mean_prior, [0])
        return joint.build_marginal(), joint.build_predictive()

    def compute_slope_posteriors(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> list[QuadratureDensity]:
        terms = list(range(1, self._design.shape[1]))
        return [
            joint.build_marginal() for joint in self._tabulate_coefficients(tau, weights, mean_prior, terms)
        ]

    def compute_effect_posteriors(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior, at_covariates: bool = False
    ) -> RescaledDensities:
        """Return the posterior of each study's theta - x beta, or with `at_covariates` of its theta."""
        self._progress("each study's effect", 0, None)
        tau, weights = self._reduce_tau_rule(tau, weights, _EFFECT_TAU_NODE_COUNT)
        offset, design = self._standardise_design(mean_prior)
        normal = approximate_posterior(self._likelihoods, offset, design, tau)
        fits = [
            ConditionalFit(
                tau=value,
                predictor_mean=offset + design @ normal.mean[row],
                predictor_loading=design @ normal.root[row],
                mu_mean=mean_prior.location + mean_prior.scale * normal.mean[row, 0],
                mu_loading=mean_prior.scale * normal.root[row, 0],
                predictor_likelihoods=self._tabulate_predictor_likelihoods(value),
                site_slope=normal.shift[row] - normal.precision[row] * (design @ normal.mean[row]),
                site_precision=normal.precision[row],
            )
            for row, value in enumerate(tau.tolist())
        ]
        return compute_study_posteriors(self._likelihoods.curves, fits, weights, at_covariates)

    def _standardise_design(self, mean_prior: Prior) -> tuple[FloatArray, FloatArray]:
        """Return the offset and the design of g. If `mean_prior` has scale 0, mu has no column."""
        locations, scales = self._stack_priors(mean_prior)
        return self._design @ locations, (self._design * scales)[:, scales > 0]

    def _stack_priors(self, mean_prior: Prior) -> FloatArray:
        return np.array(
            [(prior.location, prior.scale) for prior in (mean_prior, *self._slope_priors)], float
        ).T

    def _reduce_tau_rule(
        self, tau: FloatArray, weights: FloatArray, node_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return a shorter rule for the posterior of tau, on a scale that is logarithmic in its tail."""
        scale = float(np.sqrt(self.variance.min()))
        nodes, reduced_weights = reduce_rule(np.arcsinh(tau / scale), weights, node_count)
        return scale * np.sinh(nodes), reduced_weights

    def _tabulate_coefficients(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior, terms: list[int]
    ) -> list[JointPosterior]:
        """Return the joint posterior of tau and each of `terms`, which index (mu, beta)."""
        tau, weights = self._reduce_tau_rule(tau, weights, _TAU_NODE_COUNT)
        locations, scales = self._stack_priors(mean_prior)
        offset, design = self._standardise_design(mean_prior)
        normal = approximate_posterior(self._likelihoods, offset, design, tau)
        nodes, log_weights = _build_rule(design.shape[1] - 1, len(design))

        def compute_log_marginal(term: int, roots: FloatArray, rows: IndexArray, x: FloatArray) -> FloatArray:
            column = term - (not mean_prior.scale)
            log_values = []
            for row, values in zip(rows, (x - locations[term]) / scales[term], strict=True):
                root = roots[row]
                z = (values - normal.mean[row, column]) / root[column, 0]
                centres = normal.mean[row, :, None] + np.outer(root[:, 0], z)
                points = centres[..., None] + (root[:, 1:] @ nodes)[:, None]
                log_joint = self._compute_log_joint(tau[row], offset, design, points.reshape(len(root), -1))
                log_values.append(compute_log_sum_exp(log_joint.reshape(len(z), -1) + log_weights))
            return np.array(log_values)

        posteriors = []
        for term in terms:
            column = term - (not mean_prior.scale)
            # Rotate z so that only its first entry moves this coefficient.
            roots = normal.root @ np.linalg.qr(normal.root[:, column, :, None], mode="complete")[0]
            mean = locations[term] + scales[term] * normal.mean[:, column]
            sd = scales[term] * np.abs(roots[:, column, 0])
            log_marginal = partial(compute_log_marginal, term, roots)
            curves = tabulate_curves(log_marginal, mean, 3 * sd, mean, sd, _GRID_NODE_COUNT)
            posteriors.append(JointPosterior(curves, tau, weights))
        return posteriors

    def _compute_log_joint(
        self, tau: float, offset: FloatArray, design: FloatArray, points: FloatArray
    ) -> FloatArray:
        """Return the log density of the data and g given `tau`, for each column of `points`."""
        self._progress("integrating over tau", len(self._predictor_likelihoods), None)
        curves = self._tabulate_predictor_likelihoods(tau)
        studies = np.arange(len(design))
        batch_size = max(1, _BATCH_SIZE // len(design))
        predictors = (
            offset[:, None] + design @ points[:, start : start + batch_size]
            for start in range(0, points.shape[1], batch_size)
        )
        log_likelihood = np.concatenate(
            [curves.interpolate_rows(studies, eta).sum(axis=0) for eta in predictors]
        )
        return log_likelihood + compute_normal_log_density(points, 0, 1).sum(axis=0)

    def _tabulate_predictor_likelihoods(self, tau: float) -> LogCurves:
        """Return each study's likelihood of mu + x beta, with its theta integrated out."""
        curves = self._likelihoods.curves
        if not tau:
            return curves
        if tau not in self._predictor_likelihoods:
            # A convolution is smoother than the curve, so every second node is enough.
            nodes = curves.nodes[:, ::2]
            sd = np.maximum(tau, 1e-7 * np.maximum(np.abs(nodes), 1))
            log_values = self._convolve_likelihoods(np.arange(len(nodes))[:, None], nodes, sd)
            self._predictor_likelihoods[tau] = LogCurves(
                curves.centre, curves.scale, curves.start, 2 * curves.step, log_values
            )
        return self._predictor_likelihoods[tau]

    def _convolve_likelihoods(self, studies: IndexArray, mean: FloatArray, sd: FloatArray) -> FloatArray:
        """Return the log likelihood of `studies` if theta is N(`mean`, `sd`²), broadcast to `mean`."""
        rows = np.broadcast_to(studies, mean.shape).ravel()
        sds = np.broadcast_to(sd, mean.shape).ravel()
        curves = self._likelihoods.curves
        log_values = convolve_adaptively(
            curves, self.estimate, np.sqrt(self.variance), rows, mean.ravel(), sds
        )
        return log_values.reshape(mean.shape)


def _build_rule(dimension: int, study_count: int) -> tuple[FloatArray, FloatArray]:
    """Return Gauss-Hermite nodes as columns, and log weights with the normal density divided out."""
    axis_count = int((_NODE_BUDGET / study_count) ** (1 / max(dimension, 1)))
    nodes, log_weights = build_product_rule(dimension, min(max(axis_count, _MIN_AXIS_NODES), _MAX_AXIS_NODES))
    return nodes, log_weights - compute_normal_log_density(nodes, 0, 1).sum(axis=0)
