"""Finite mixtures of normal distributions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike

from lepcvx.effects.bayesian.density import solve_quantiles
from lepcvx.estimators.numerics import FloatArray, IndexArray, compute_normal_log_density


@dataclass(frozen=True)
class NormalMixture:
    """Normal mixtures with shared `weights`. The last axis of `means` and `sds` indexes the components."""

    weights: FloatArray
    means: FloatArray
    sds: FloatArray

    @cached_property
    def mean(self) -> FloatArray:
        return self.means @ self.weights

    @cached_property
    def sd(self) -> FloatArray:
        return np.sqrt(((self.means - self.mean[..., None]) ** 2 + self.sds**2) @ self.weights)

    def pdf(self, x: ArrayLike) -> FloatArray:
        log_densities = compute_normal_log_density(np.asarray(x)[..., None], self.means, self.sds)
        return np.exp(log_densities) @ self.weights

    def cdf(self, x: ArrayLike) -> FloatArray:
        return scipy.special.ndtr((np.asarray(x)[..., None] - self.means) / self.sds) @ self.weights

    def quantile(self, p: FloatArray) -> FloatArray:
        """Return one row for each probability in `p`."""
        means = self.means.reshape(-1, len(self.weights))
        sds = self.sds.reshape(means.shape)

        def compute_probit_error(x: FloatArray, mixture_index: IndexArray, probit: FloatArray) -> FloatArray:
            cdf = NormalMixture(self.weights, means[mixture_index], sds[mixture_index]).cdf(x)
            return scipy.special.ndtri(np.clip(cdf, 1e-300, 1 - 1e-16)) - probit

        p = p.reshape(-1, *[1] * np.ndim(self.mean))
        # Cantelli's inequality gives the bracket, and the probit scale makes the equation nearly linear.
        lower = self.mean - self.sd * np.sqrt(1 / p)
        upper = self.mean + self.sd * np.sqrt(1 / (1 - p))
        mixture_index = np.arange(len(means)).reshape(np.shape(self.mean))
        return solve_quantiles(compute_probit_error, lower, upper, mixture_index, scipy.special.ndtri(p))
