"""Estimators of the heterogeneity variance tau².

`common_fit` is always the regression of `effects` at tau² = 0.
"""

from typing import NamedTuple

import numpy as np
import scipy

from lepcvx.errors import SolveError, describe_option
from lepcvx.estimators.intervals import ConfidenceLimits
from lepcvx.estimators.numerics import FloatArray, find_grid_maxima
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.regression import WeightedRegression

# Both apply to the decrease in deviance that the next Newton step predicts. Iteration stops below the first.
# If rounding error stops the line search earlier, the fit is accepted up to the second.
_CONVERGENCE_TOLERANCE = 1e-13
_STALL_TOLERANCE = 1e-4
_MAX_ITERATIONS = 500
_MAX_STEP_HALVINGS = 30
# In u = log(1 + tau² / smallest variance): the spacing of the search for local maxima, and the absolute
# tolerance of a root.
_GRID_STEP = 0.4
_ROOT_TOLERANCE = 1e-15
# The points on each axis of the three-level model's grid.
_COMPONENT_GRID_SIZE = 20


def estimate_tau2(effects: ObservedEffects, common_fit: WeightedRegression, method: str) -> float:
    """Estimate tau² by `method`: "dl" (DerSimonian-Laird), "pm" (Paule-Mandel), "reml" or "ml"."""
    if method == "dl":
        return max(0.0, float((common_fit.q - common_fit.df) / common_fit.compute_precision_diagonal().sum()))
    if method == "pm":
        return _solve_q_equation(effects, common_fit, common_fit.df)
    return _maximize_likelihood(effects, common_fit, restricted=method == "reml")


def compute_tau2_interval(
    effects: ObservedEffects, common_fit: WeightedRegression, level: float
) -> ConfidenceLimits:
    """Return the Q-profile interval for tau² at `level` (Viechtbauer 2007)."""
    lower, upper = (
        _solve_q_equation(effects, common_fit, scipy.special.chdtri(common_fit.df, tail_probability))
        for tail_probability in ((1 - level) / 2, (1 + level) / 2)
    )
    return lower, upper


def compute_i2(tau2: float, common_fit: WeightedRegression) -> float:
    """Return I², the percentage that `tau2` is of itself plus the typical sampling variance."""
    return float(100 * tau2 / (tau2 + common_fit.df / common_fit.compute_precision_diagonal().sum()))


def _maximize_likelihood(effects: ObservedEffects, common_fit: WeightedRegression, restricted: bool) -> float:
    """Return the global maximiser in tau². There can be several local maxima, so a grid brackets them all."""
    scale = effects.variance.min()
    max_tau2 = 4 * ((common_fit.residuals**2).sum() / common_fit.df + effects.variance.max())

    def compute_score(u: float) -> float:
        return WeightedRegression(effects, scale * np.expm1(u)).compute_score(restricted)

    grid = np.arange(0, np.log1p(max_tau2 / scale) + _GRID_STEP, _GRID_STEP)
    is_increasing = np.array([compute_score(u) > 0 for u in grid])
    brackets = np.flatnonzero(is_increasing[:-1] & ~is_increasing[1:])
    maxima = [
        scipy.optimize.brentq(compute_score, grid[index], grid[index + 1], xtol=_ROOT_TOLERANCE)
        for index in brackets
    ]
    candidates = [float(scale * np.expm1(u)) for u in [0.0, *maxima]]
    return min(candidates, key=lambda tau2: WeightedRegression(effects, tau2).compute_deviance(restricted))


def _solve_q_equation(effects: ObservedEffects, common_fit: WeightedRegression, target_q: float) -> float:
    """Return the tau² at which the generalised Q equals `target_q`, or 0 if Q never exceeds it."""
    if common_fit.q <= target_q:
        return 0.0
    scale = effects.variance.min()
    max_tau2 = 2 * (common_fit.residuals**2).sum() / target_q

    def compute_log_ratio(u: float) -> float:
        return np.log(WeightedRegression(effects, scale * np.expm1(u)).q / target_q)

    root = scipy.optimize.brentq(compute_log_ratio, 0, np.log1p(max_tau2 / scale), xtol=_ROOT_TOLERANCE)
    return float(scale * np.expm1(root))


class _VarianceIterate(NamedTuple):
    deviance: float
    # Within studies, then between them.
    variances: FloatArray
    regression: WeightedRegression


def estimate_variance_components(effects: ObservedEffects, restricted: bool) -> tuple[float, float]:
    """Return tau² within and between studies for the three-level model, by REML if `restricted`, else ML.

    Newton's method starts from each local maximum on a grid. `effects.study_index` must be given.
    """
    # The lower bound keeps one very precise row from making the grid coarse.
    scale = max(effects.variance.min(), 1e-4 * np.median(effects.variance))
    max_tau2 = 4 * (effects.estimate.var() + np.median(effects.variance))
    grid = scale * np.expm1(np.linspace(0, np.log1p(max_tau2 / scale), _COMPONENT_GRID_SIZE))
    deviances = _tabulate_deviance(effects, grid, restricted)
    starts = np.column_stack(np.unravel_index(find_grid_maxima(-deviances / 2), deviances.shape))
    minima = [_minimize_deviance(effects, grid[start], restricted) for start in starts]
    # Runs that end at one minimum differ by rounding error, and those that have converged are preferred.
    best, has_converged = min(minima, key=lambda result: result[0].deviance - _STALL_TOLERANCE * result[1])
    if not has_converged:
        raise SolveError(
            "the three-level model could not be fitted; "
            f"{describe_option('tau', 'pm')} combines each study's rows first"
        )
    return float(best.variances[0]), float(best.variances[1])


def _tabulate_deviance(effects: ObservedEffects, grid: FloatArray, restricted: bool) -> FloatArray:
    """Return the deviance, up to a constant, with tau² within studies by row and between them by column.

    The regression separates into deviations within studies and the studies' weighted means, and only the
    weights of those means depend on tau² between studies.
    """
    study_index = effects.study_index
    assert study_index is not None
    columns = np.column_stack([effects.build_design_matrix(), effects.estimate])
    deviances = []
    for row_tau2 in grid:
        weights = 1 / (effects.variance + row_tau2)
        study_weights = np.bincount(study_index, weights)
        sums = np.column_stack([np.bincount(study_index, weights * column) for column in columns.T])
        means = sums / study_weights[:, None]
        within = np.linalg.qr(np.sqrt(weights)[:, None] * (columns - means[study_index]), mode="r")
        inflation = 1 + np.outer(grid, study_weights)
        between = np.sqrt(study_weights / inflation)[..., None] * means
        stacked = np.concatenate([between, np.broadcast_to(within, (len(grid), *within.shape))], axis=1)
        diagonal = np.abs(np.diagonal(np.linalg.qr(stacked, mode="r"), axis1=1, axis2=2))
        log_determinant = np.log(inflation).sum(axis=1) - np.log(weights).sum()
        log_design_determinant = 2 * np.log(diagonal[:, :-1]).sum(axis=1)
        deviances.append(diagonal[:, -1] ** 2 + log_determinant + restricted * log_design_determinant)
    return np.array(deviances)


def _minimize_deviance(
    effects: ObservedEffects, initial_variances: FloatArray, restricted: bool
) -> tuple[_VarianceIterate, bool]:
    """Return the last iterate of Newton's method, and whether it has converged."""
    scale = float(np.median(effects.variance))

    def evaluate_variances(variances: FloatArray) -> _VarianceIterate:
        regression = WeightedRegression(effects, variances[0], variances[1])
        return _VarianceIterate(regression.compute_deviance(restricted), variances, regression)

    current = evaluate_variances(initial_variances)
    for _ in range(_MAX_ITERATIONS):
        variances = current.variances
        gradient, information = current.regression.compute_derivatives(restricted)
        is_free = (variances > 0) | (gradient > 0)
        # The ridge lets a step reach the boundary when the two variances are not separately identified.
        information += np.diag(1e-6 * np.diag(information) + 1e-9 / (scale + variances.sum()) ** 2)
        step = np.zeros(2)
        step[is_free] = np.linalg.solve(information[np.ix_(is_free, is_free)], gradient[is_free])
        if ((variances == 0) & (step < 0)).any():
            step = is_free * gradient / np.diag(information)
        predicted_decrease = step @ gradient / 2
        if predicted_decrease < _CONVERGENCE_TOLERANCE:
            break
        # Truncate the step just past the boundary, so that clipping gives a variance of exactly 0.
        step *= min([1.0, *(-variances[step < 0] / step[step < 0] * (1 + 1e-12))])
        for halving_count in range(_MAX_STEP_HALVINGS):
            trial = evaluate_variances(np.maximum(variances + step / 2**halving_count, 0))
            if trial.deviance < current.deviance:
                current = trial
                break
        else:
            break
    return current, bool(predicted_decrease <= _STALL_TOLERANCE)
