"""Locate every local maximum of the binomial likelihood, from its profile on a grid of variances.

The likelihood is concave in beta but not in the variances. One large study can give it a local maximum at
tau² = 0, apart from the one that the small studies support.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from lepcvx.estimators.binomial_likelihood import (
    BinomialRows,
    approximate_log_odds,
    integrate_rows,
    invert_information,
)
from lepcvx.estimators.numerics import FloatArray, find_grid_maxima

# The grid only ranks starting points, so its quadrature is coarse. Keyed by the number of outcomes.
_NODE_COUNTS = {1: 9, 2: 5}
# The spacing of the grid in log SD, and the ratio of its largest SD to its smallest at most.
_LOG_SD_STEP = 0.35
_MAX_SD_RATIO = 1000
# The grid of two outcomes has up to this many SDs of each, within this log likelihood of its own maximum.
_MAX_JOINT_SDS = 7
_MAX_MARGINAL_DROP = 5.0
# A correlation of exactly -1 or 1 is a stationary point, which Newton's method would never leave.
_CORRELATIONS = (-0.97, -0.6, 0.0, 0.6, 0.97)
# A line through two precise rows is a starting point if it is within this log likelihood of the grid's best.
_MAX_RANK_ONE_DROP = 2.0
# The profile is final when a Newton step in beta predicts a smaller increase in log likelihood than this.
_PROFILE_TOLERANCE = 0.02
_MAX_ITERATIONS = 20
# Grid points times rows times squared coefficients that are held at once. This bounds memory use.
_BATCH_SIZE = 1_000_000


class VarianceProfile(NamedTuple):
    """The log likelihood at each grid point, maximised over beta, and the parameters there."""

    values: FloatArray
    parameters: FloatArray


def find_starting_points(data: BinomialRows) -> FloatArray:
    """Return one row of parameters near each local maximum that may be the global one."""
    profiles = [compute_marginal_profile(data, outcome) for outcome in range(data.events.shape[1])]
    if len(profiles) == 1:
        return profiles[0].parameters[find_grid_maxima(profiles[0].values)]
    first_axis, second_axis = map(_select_plausible_points, profiles)
    grid = [
        [
            *first[:-1],
            *second[:-1],
            first[-1],
            correlation * second[-1],
            (1 - correlation**2) ** 0.5 * second[-1],
        ]
        for first, second, correlation in product(first_axis, second_axis, _CORRELATIONS)
    ]
    joint = _maximize_over_coefficients(data, np.array(grid))
    maxima = find_grid_maxima(joint.values.reshape(len(first_axis), len(second_axis), -1))
    # The smallest SD of the second outcome is small enough to stand for 0.
    lines = _build_rank_one_grid(data, residual_sd=profiles[1].parameters[0, -1])
    line_profile = _maximize_over_coefficients(data, lines)
    best_line = line_profile.values.argmax()
    if line_profile.values[best_line] < joint.values.max() - _MAX_RANK_ONE_DROP:
        return joint.parameters[maxima]
    return np.vstack([joint.parameters[maxima], line_profile.parameters[best_line]])


def _build_rank_one_grid(data: BinomialRows, residual_sd: float) -> FloatArray:
    """Return parameters whose random effects lie along the line through two of the most precise rows.

    Such rows can give a maximum at a correlation of -1 or 1 that is too narrow for the regular grid.
    """
    observed, precision = approximate_log_odds(data.events, data.non_events)
    # The columns of the design are orthogonal, with a mean square of 1.
    coefficients = (observed.T @ data.design).ravel() / len(observed)
    precise_rows = np.argsort(-precision.prod(axis=1), kind="stable")[:3]
    return np.array(
        [
            [*coefficients, *(multiple * (first - second)), residual_sd]
            for first, second in combinations(observed[precise_rows], 2)
            for multiple in (0.4, 0.8, 1.6, 3.2)
        ]
    )


def compute_marginal_profile(data: BinomialRows, outcome: int) -> VarianceProfile:
    """Return the profile of one `outcome` alone, on an increasing grid of SDs."""
    data = BinomialRows(data.events[:, [outcome]], data.non_events[:, [outcome]], data.design)
    observed, precision = (array[:, 0] for array in approximate_log_odds(data.events, data.non_events))
    max_sd = np.ptp(observed) + 2
    min_sd = max(0.4 / np.sqrt(max(precision.max(), 1)), max_sd / _MAX_SD_RATIO)
    sds = np.geomspace(min_sd, max_sd, int(np.log(max_sd / min_sd) / _LOG_SD_STEP) + 2)
    # Weighted least squares gives the initial coefficients.
    weighted_design = (precision / (1 + np.outer(sds**2, precision)))[:, None] * data.design.T
    coefficients = np.matvec(invert_information(weighted_design @ data.design), weighted_design @ observed)
    return _maximize_over_coefficients(data, np.column_stack([coefficients, sds]))


def _select_plausible_points(profile: VarianceProfile) -> FloatArray:
    """Return the parameters of evenly spaced grid points that span the plausible SDs of `profile`."""
    plausible = np.flatnonzero(profile.values > profile.values.max() - _MAX_MARGINAL_DROP)
    point_count = min(_MAX_JOINT_SDS, int(plausible[-1] - plausible[0]) + 1)
    return profile.parameters[np.linspace(plausible[0], plausible[-1], point_count).round().astype(int)]


def _maximize_over_coefficients(data: BinomialRows, grid: FloatArray) -> VarianceProfile:
    """Apply Newton's method to beta in each row of `grid`, holding its Cholesky factor fixed."""
    row_count, outcome_count = data.events.shape
    coefficient_count = outcome_count * data.design.shape[1]
    batch_size = max(1, _BATCH_SIZE // (row_count * coefficient_count**2))
    parameters = grid.copy()
    values = np.empty(len(grid))
    for start in range(0, len(grid), batch_size):
        points = np.arange(start, min(start + batch_size, len(grid)))
        for _ in range(_MAX_ITERATIONS):
            repeated_data = data.select_rows(np.tile(np.arange(row_count), len(points)))
            repeated_parameters = parameters[points].repeat(row_count, axis=0)
            integrals = integrate_rows(
                repeated_data, repeated_parameters, _NODE_COUNTS[outcome_count], varies_cholesky=False
            )
            value, gradient, information = (
                array.reshape(len(points), row_count, *array.shape[1:]).sum(axis=1) for array in integrals[:3]
            )
            step = np.matvec(invert_information(information), gradient)
            predicted_increase = np.vecdot(step, gradient) / 2
            is_final = predicted_increase < _PROFILE_TOLERANCE
            values[points] = value + is_final * predicted_increase
            parameters[points, :coefficient_count] += step / np.maximum(np.abs(step).max(axis=1), 1)[:, None]
            points = points[~is_final]
            if not points.size:
                break
    return VarianceProfile(values, parameters)
