"""A normal approximation to the coefficients of the logit model given tau (Minka 2001).

Each study's likelihood of its linear predictor is replaced by a normal "site", which gives the posterior the
same mean and variance as the likelihood itself does. The approximation positions the quadrature nodes.
"""

from dataclasses import dataclass

import numpy as np

from lepcvx.effects.bayesian.convolution import tabulate_products
from lepcvx.effects.bayesian.study_likelihoods import StudyLikelihoods
from lepcvx.errors import SolveError
from lepcvx.estimators.numerics import FloatArray

# The sites are updated together, which oscillates unless each update is damped.
_DAMPING = 0.7
# Iteration stops when no predictor's mean or SD changes by more than this fraction of its SD.
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 200
# The variance of theta is raised to this, so that a normal density represents a point mass.
_MIN_VARIANCE = 1e-10


@dataclass(frozen=True)
class NormalApproximation:
    """The coefficients are `mean + root @ z`, with z standard normal. The first axis of each array is tau."""

    mean: FloatArray
    root: FloatArray
    # Each study's site is exp(shift * eta - precision * eta² / 2), in eta = design @ g.
    precision: FloatArray
    shift: FloatArray


def approximate_posterior(
    likelihoods: StudyLikelihoods, offset: FloatArray, design: FloatArray, tau: FloatArray
) -> NormalApproximation:
    """Approximate the posterior of g, where g ~ N(0, I) and theta ~ N(offset + design @ g, tau²)."""
    tau2 = tau[:, None] ** 2
    precision = 1 / (likelihoods.variance + tau2)
    shift = precision * (likelihoods.estimate - offset)
    rows = np.tile(np.arange(len(design)), len(tau))
    identity = np.tile(np.eye(design.shape[1]), (len(tau), 1, 1))
    previous_moments: np.ndarray | float = np.inf
    for iteration in range(_MAX_ITERATIONS):
        stacked = np.concatenate([np.sqrt(precision)[..., None] * design, identity], axis=1)
        root = np.linalg.inv(np.asarray(np.linalg.qr(stacked, mode="r")))
        mean = np.matvec(root, np.vecmat(shift @ design, root))
        predictor_mean = mean @ design.T
        predictor_variance = ((design @ root) ** 2).sum(axis=2)
        # The cavity is the distribution of a study's predictor given only the other studies.
        cavity_share = np.maximum(1 - precision * predictor_variance, 1e-14)
        cavity_variance = predictor_variance / cavity_share
        cavity_mean = (predictor_mean - predictor_variance * shift) / cavity_share
        moments = np.array([predictor_mean, np.sqrt(predictor_variance)])
        if (np.abs(moments - previous_moments) <= _TOLERANCE * moments[1]).all():
            return NormalApproximation(mean, root, precision, shift)
        previous_moments = moments

        theta_mean = offset + cavity_mean
        theta_variance = np.maximum(cavity_variance + tau2, _MIN_VARIANCE)
        tilted = tabulate_products(
            likelihoods.curves,
            likelihoods.estimate,
            np.sqrt(likelihoods.variance),
            rows,
            theta_mean.ravel(),
            np.sqrt(theta_variance).ravel(),
        )
        tilted_mean, tilted_variance = (
            moment.reshape(theta_mean.shape) for moment in tilted.compute_moments()
        )
        # The slope and minus the curvature of the log normalising constant, in the cavity's mean.
        slope = (tilted_mean - theta_mean) / theta_variance
        curvature = np.maximum(1 - tilted_variance / theta_variance, 0) / theta_variance
        variance_ratio = 1 - cavity_variance * curvature
        damping = _DAMPING / (1 + iteration // 20)
        precision += damping * (curvature / variance_ratio - precision)
        shift += damping * ((slope + cavity_mean * curvature) / variance_ratio - shift)
    raise SolveError("the logit model could not be integrated; try narrower priors or fewer covariates")
