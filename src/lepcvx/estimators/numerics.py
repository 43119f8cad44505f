"""Array types and numerical functions that the estimators share."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
# A local maximum on a grid is refined if its log likelihood is within this of the highest. The count is
# limited because a flat ridge gives many that are equivalent.
_MAX_CANDIDATE_DROP = 2.0
_MAX_CANDIDATES = 6


def compute_normal_log_density(x: FloatArray, mean: FloatArray | float, sd: FloatArray | float) -> FloatArray:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - LOG_SQRT_2PI


def compute_binomial_log_likelihood(
    events: FloatArray, non_events: FloatArray, log_odds: FloatArray
) -> FloatArray:
    """Return the binomial log likelihood at `log_odds`, without the binomial coefficient."""
    softplus_remainder = np.log1p(np.exp(-np.abs(log_odds)))
    return (
        events * np.minimum(log_odds, 0)
        - non_events * np.maximum(log_odds, 0)
        - (events + non_events) * softplus_remainder
    )


def find_grid_maxima(log_likelihood: FloatArray) -> IndexArray:
    """Return the flat indices of the local maxima that may be near the global one, the highest first."""
    is_candidate = log_likelihood >= log_likelihood.max() - _MAX_CANDIDATE_DROP
    for axis in range(log_likelihood.ndim):
        differences = np.diff(log_likelihood, axis=axis, prepend=-np.inf, append=-np.inf)
        is_candidate &= (np.delete(differences, -1, axis) > 0) & (np.delete(differences, 0, axis) <= 0)
    indices = np.flatnonzero(is_candidate)
    return indices[np.argsort(-log_likelihood.ravel()[indices], kind="stable")][:_MAX_CANDIDATES]


def compute_log_sum_exp(log_values: FloatArray, axis: int = -1) -> FloatArray:
    """Return log(sum(exp(log_values))). The inner loops call it, and SciPy's is four times slower."""
    maximum = log_values.max(axis=axis, keepdims=True)
    return np.log(np.exp(log_values - maximum).sum(axis=axis)) + maximum.squeeze(axis)
