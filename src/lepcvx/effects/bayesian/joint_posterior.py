"""The joint posterior of one coefficient and tau, as a curve in the coefficient at each node in tau."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lepcvx.effects.bayesian.convolution import convolve_mixtures
from lepcvx.effects.bayesian.density import QuadratureDensity
from lepcvx.effects.bayesian.log_concave import LogCurves
from lepcvx.estimators.numerics import FloatArray, compute_log_sum_exp


class JointPosterior:
    """Normalises each of `curves` to the posterior weight of its node in `tau`."""

    def __init__(self, curves: LogCurves, tau: FloatArray, weights: FloatArray) -> None:
        log_values = curves.log_values + (np.log(weights) - curves.log_integrals)[:, None]
        self.curves = replace(curves, log_values=log_values, has_quadratic_tails=True)
        self._tau = tau
        # These approximations position the quadrature panels.
        modal_row = weights.argmax()
        self.mode = float(curves.nodes[modal_row, log_values[modal_row].argmax()])
        self._sd = float(np.ptp(curves.nodes[modal_row])) / 16
        self.predictive_sd = float(np.hypot(self._sd, tau[modal_row]))

    def build_marginal(self) -> QuadratureDensity:
        return build_density(partial(_compute_marginal_log_density, self.curves), self.mode, self._sd)

    def build_predictive(self) -> QuadratureDensity:
        """Return the distribution of the coefficient plus a N(0, tau²) deviate."""
        log_density = partial(_compute_predictive_log_density, self.curves, self._tau)
        return build_density(log_density, self.mode, self.predictive_sd)


def _compute_marginal_log_density(joint: LogCurves, x: FloatArray) -> FloatArray:
    tau_count = len(joint.log_values)
    return compute_log_sum_exp(
        joint.interpolate_rows(np.arange(tau_count), np.tile(x, (tau_count, 1))), axis=0
    )


def _compute_predictive_log_density(joint: LogCurves, tau: FloatArray, x: FloatArray) -> FloatArray:
    return convolve_mixtures(joint, joint.log_values[None], tau, x)[0]


def build_density(
    log_density: Callable[[FloatArray], FloatArray], mean: float, sd: float
) -> QuadratureDensity:
    """Integrate `log_density`, starting from its approximate `mean` and `sd`."""
    return QuadratureDensity(log_density, mean, 2 * sd, (mean - 8 * sd, mean + 8 * sd))
