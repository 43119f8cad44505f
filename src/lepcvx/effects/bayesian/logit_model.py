"""The logit model without covariates: binomial arms, whose log odds ratio theta is N(mu, tau²).

The integrals are nested: each study's baseline, then its effect theta, then mu, then tau. All but the last
have log-concave integrands, and each is tabulated for the next.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lepcvx.effects.bayesian.convolution import convolve_curves, convolve_mixtures
from lepcvx.effects.bayesian.density import QuadratureDensity
from lepcvx.effects.bayesian.joint_posterior import JointPosterior, build_density
from lepcvx.effects.bayesian.log_concave import LogCurves, find_significant_range, tabulate_curves
from lepcvx.effects.bayesian.priors import Prior
from lepcvx.effects.bayesian.study_likelihoods import StudyLikelihoods, split_batches
from lepcvx.estimators.numerics import FloatArray, IndexArray, compute_log_sum_exp, compute_normal_log_density
from lepcvx.summary import ProgressCallback, ignore_progress

_MU_NODE_COUNT = 32
# Without one study, the grid in mu is still used if the log density at its ends is this far below the mode.
_MIN_OMISSION_LOG_DROP = 14.0


class LogitModel:
    """The likelihood and posteriors of the logit model.

    In every method, `tau` holds quadrature nodes and `weights` their posterior weights. A `mean_prior` with
    scale 0 fixes mu at its location, which is the null model of the Bayes factor.
    """

    def __init__(self, likelihoods: StudyLikelihoods, progress: ProgressCallback) -> None:
        self._progress = progress
        self._likelihoods = likelihoods
        self.estimate = likelihoods.estimate
        self.variance = likelihoods.variance
        # By tau: the centre, scale, start and step of a grid in mu, then the log likelihood on that grid.
        # An entry excludes the prior of mu, so it can often be reused for another prior.
        self._mu_likelihood_cache: dict[float, FloatArray] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the progress callback, which may not pickle. A pickled fit includes this model."""
        return self.__dict__ | {"_progress": ignore_progress}

    def compute_log_likelihood(self, tau: FloatArray, mean_prior: Prior) -> FloatArray:
        """Return the log likelihood of each `tau`, with mu integrated out."""
        if mean_prior.scale == 0:
            return self._sum_log_likelihoods(np.full((len(tau), 1), mean_prior.location), tau)[:, 0]
        return self._tabulate_mu(tau, mean_prior).log_integrals

    def compute_omission_log_likelihoods(self, tau: FloatArray, mean_prior: Prior) -> FloatArray:
        """Return `compute_log_likelihood` without each study, with shape (studies, len(tau)).

        Each study's term is subtracted on the grid in mu of all the studies. If the posterior without that
        study extends beyond the grid, it is tabulated separately.
        """
        curves = self._tabulate_mu(tau, mean_prior)
        log_masses = curves.log_masses - self._integrate_theta(
            np.arange(len(self.estimate)), curves.nodes, tau
        )
        log_likelihoods = compute_log_sum_exp(log_masses)
        is_truncated = log_masses[..., [0, -1]].max(axis=2) > log_masses.max(axis=2) - _MIN_OMISSION_LOG_DROP
        for study in np.flatnonzero(is_truncated.any(axis=1)).tolist():
            self._progress("leaving one out", study, len(self.estimate))
            model = LogitModel(self._likelihoods.omit_study(study), ignore_progress)
            columns = is_truncated[study]
            log_likelihoods[study, columns] = model.compute_log_likelihood(tau[columns], mean_prior)
        return log_likelihoods

    def compute_mean_and_predictive(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> tuple[QuadratureDensity, QuadratureDensity]:
        """Return the posteriors of mu and of the effect in a new study."""
        joint = JointPosterior(self._tabulate_mu(tau, mean_prior), tau, weights)
        return joint.build_marginal(), joint.build_predictive()

    def iter_effect_posteriors(
        self, tau: FloatArray, weights: FloatArray, mean_prior: Prior
    ) -> Iterator[tuple[IndexArray, QuadratureDensity]]:
        """Yield batches of study indices with the posteriors of their effects.

        Each is the predictive density from the other studies, times the study's likelihood.
        """
        joint = None
        centre = mean_prior.location
        predictive_sd = tau[0]
        if mean_prior.scale:
            posterior = JointPosterior(self._tabulate_mu(tau, mean_prior), tau, weights)
            joint = posterior.curves
            centre = posterior.mode
            predictive_sd = posterior.predictive_sd

        def compute_log_density(rows: IndexArray, log_cavity: FloatArray | None, x: FloatArray) -> FloatArray:
            points = np.broadcast_to(x, (len(rows), len(x)))
            log_likelihood = self._likelihoods.curves.interpolate_rows(rows, points)
            if joint is None or log_cavity is None:
                return log_likelihood + compute_normal_log_density(x, centre, predictive_sd)
            return log_likelihood + convolve_mixtures(joint, log_cavity, tau, x)

        data_weight = predictive_sd**2 / (predictive_sd**2 + self.variance)
        means = centre + data_weight * (self.estimate - centre)
        sds = np.sqrt(data_weight * self.variance)
        # Effects of similar location and width share their nodes.
        width = 2 ** np.round(np.log2(sds))
        location = np.round((means - centre) / (8 * width))
        bin_index = np.unique([width, location], axis=1, return_inverse=True)[1]
        completed_count = 0
        for bin_number in range(bin_index.max() + 1):
            for rows in split_batches(np.flatnonzero(bin_index == bin_number)):
                self._progress("each study's effect", completed_count, len(means))
                completed_count += len(rows)
                # The cavity distribution is the joint posterior of mu and tau without one study.
                log_cavity = None
                if joint is not None:
                    log_cavity = joint.log_values - self._integrate_theta(rows, joint.nodes, tau)
                log_density = partial(compute_log_density, rows, log_cavity)
                yield rows, build_density(log_density, means[rows].mean(), sds[rows].max())

    def _integrate_theta(self, rows: IndexArray, mu: FloatArray, tau: FloatArray) -> FloatArray:
        """Return the log likelihood of each study in `rows`. `mu` has one row of values for each `tau`."""
        return convolve_curves(self._likelihoods.curves, self.estimate, np.sqrt(self.variance), rows, mu, tau)

    def _sum_log_likelihoods(self, mu: FloatArray, tau: FloatArray) -> FloatArray:
        self._progress("integrating over tau", len(self._mu_likelihood_cache), None)
        batches = split_batches(np.arange(len(self.estimate)))
        return np.sum([self._integrate_theta(rows, mu, tau).sum(axis=0) for rows in batches], axis=0)

    def _tabulate_mu(self, tau: FloatArray, mean_prior: Prior) -> LogCurves:
        """Return the joint density of the data and mu, as one curve in mu for each `tau`."""
        cache = self._mu_likelihood_cache
        compute_log_prior = partial(compute_normal_log_density, mean=mean_prior.location, sd=mean_prior.scale)

        def load_cached_curves() -> LogCurves:
            entries = np.array([cache.get(value, np.ones(4 + _MU_NODE_COUNT)) for value in tau])
            curves = LogCurves(entries[:, 0], entries[:, 1], entries[:, 2], entries[:, 3], entries[:, 4:])
            return replace(curves, log_values=curves.log_values + compute_log_prior(curves.nodes))

        def compute_log_joint(rows: IndexArray, mu: FloatArray) -> FloatArray:
            return self._sum_log_likelihoods(mu, missing_tau[rows]) + compute_log_prior(mu)

        _, _, needs_adjustment = find_significant_range(load_cached_curves().log_values)
        missing_tau = tau[needs_adjustment | ~np.isin(tau, list(cache))]
        # The normal approximation positions the initial grids.
        weights = 1 / (self.variance + missing_tau[:, None] ** 2)
        precision = weights.sum(axis=1) + mean_prior.scale**-2
        mean = (weights @ self.estimate + mean_prior.location * mean_prior.scale**-2) / precision
        sd = precision**-0.5
        curves = tabulate_curves(compute_log_joint, mean, 3 * sd, mean, sd, _MU_NODE_COUNT)
        log_likelihoods = curves.log_values - compute_log_prior(curves.nodes)
        entries = np.column_stack([curves.centre, curves.scale, curves.start, curves.step, log_likelihoods])
        cache.update(zip(missing_tau, entries, strict=True))
        return load_cached_curves()
