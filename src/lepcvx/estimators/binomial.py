"""Maximum likelihood for binomial counts whose log odds are normal across studies.

The model has one outcome for a proportion, and two for sensitivity with specificity. The log odds are
x beta + L z, with z standard normal and L lower triangular. Newton's method starts from each local maximum
of a profile over the variances. L is unconstrained, so a variance of 0 or a correlation of 1 is an interior
point.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lepcvx.errors import InputError, SolveError
from lepcvx.estimators.binomial_likelihood import (
    NODE_COUNTS,
    BinomialRows,
    RowIntegrals,
    approximate_log_odds,
    build_cholesky,
    integrate_rows,
    invert_information,
)
from lepcvx.estimators.binomial_profile import find_starting_points
from lepcvx.estimators.numerics import FloatArray, IndexArray

# Both apply to the increase in log likelihood that the next Newton step predicts. Iteration stops below the
# first. If quadrature error stops the line search earlier, the fit is accepted up to the second.
_CONVERGENCE_TOLERANCE = 1e-12
_STALL_TOLERANCE = 1e-3
# A smaller increase is within the rounding error of the log likelihood, so no line search can verify it.
_LINE_SEARCH_TOLERANCE = 1e-9
_MAX_ITERATIONS = 200
_MAX_STEP_HALVINGS = 12
# A parameter of larger magnitude means that the maximum is at infinity.
_MAX_PARAMETER = 50


class NewtonStart(NamedTuple):
    """Parameters near the global maximum, and the quadrature nodes per axis that each row needs there."""

    parameters: FloatArray
    node_counts: IndexArray


@dataclass(frozen=True, eq=False)
class BinomialModelFit:
    """Maximum-likelihood estimates, on the log-odds scale."""

    # Ordered by outcome, then by column of the design.
    coefficients: FloatArray
    covariance: FloatArray
    # Of the random effects, with shape (outcomes, outcomes).
    between_covariance: FloatArray
    # The conditional mean and SD of the true log odds, with shape (rows, outcomes).
    shrunken: FloatArray
    shrunken_sd: FloatArray


def fit_binomial_model(
    events: FloatArray,
    non_events: FloatArray,
    design: FloatArray,
    random_effects: bool = True,
    study_index: IndexArray | None = None,
    start: NewtonStart | None = None,
) -> BinomialModelFit:
    """Find the global maximum of the marginal likelihood.

    events, non_events: shape (rows, outcomes).
    design: shape (rows, terms), with a first column of ones.
    study_index: each row's study. If given, variances are raised to the cluster-robust sandwich estimate.
    start: replaces the search for local maxima. It applies to a design with no covariates.
    """
    if random_effects and not (events * non_events).any(axis=0).all():
        raise InputError("every study's proportion is 0% or 100%, so their spread cannot be estimated")
    outcome_count = events.shape[1]
    coefficient_count = outcome_count * design.shape[1]
    # Orthogonal columns make the steps independent of the units of the covariates.
    basis, r_factor = np.linalg.qr(design / np.sqrt(len(design)))
    basis *= np.sqrt(len(design))
    # With a positive diagonal, the first coefficient of the basis is the mean log odds and not its negative.
    signs = np.sign(np.diag(r_factor))
    r_factor *= signs[:, None]
    data = BinomialRows(events, non_events, basis * signs)
    if start:
        optimum = _maximize_locally(LikelihoodIterate(data, *start))
    else:
        optimum = find_local_maxima(data, random_effects)[0]
    if not optimum.has_converged:
        raise SolveError("the binomial model could not be fitted, as too many studies are at 0% or 100%")

    covariance = invert_information(optimum.information)
    if study_index is not None:
        covariance = _widen_to_sandwich(covariance, optimum.rows.scores, study_index, design.shape[1])
    basis_to_design = np.kron(np.eye(outcome_count), np.linalg.inv(r_factor))
    cholesky = build_cholesky(optimum.parameters, outcome_count, design.shape[1])
    between_covariance = cholesky @ cholesky.T
    between_covariance[np.abs(between_covariance) < 1e-9] = 0
    return BinomialModelFit(
        basis_to_design @ optimum.parameters[:coefficient_count],
        basis_to_design @ covariance[:coefficient_count, :coefficient_count] @ basis_to_design.T,
        between_covariance,
        optimum.rows.conditional_mean,
        optimum.rows.conditional_sd,
    )


def find_local_maxima(data: BinomialRows, random_effects: bool = True) -> list[LikelihoodIterate]:
    """Return the result of Newton's method from each starting point, the highest first."""
    if random_effects:
        starts = find_starting_points(data)
    else:
        observed = approximate_log_odds(data.events, data.non_events)[0]
        starts = (observed.T @ data.design).reshape(1, -1) / len(observed)
    # With no random effects the integrand is a normal density, for which one node is exact.
    node_count = NODE_COUNTS[data.events.shape[1]] if random_effects else 1
    maxima = [_maximize_locally(LikelihoodIterate(data, parameters, node_count)) for parameters in starts]
    # Runs that end at one maximum differ by quadrature error, and those that have converged are preferred.
    return sorted(maxima, key=lambda iterate: -iterate.value - _STALL_TOLERANCE * iterate.has_converged)


def _maximize_locally(current: LikelihoodIterate) -> LikelihoodIterate:
    for _ in range(_MAX_ITERATIONS):
        if current.predicted_increase < _CONVERGENCE_TOLERANCE:
            break
        step = current.newton_step / max(1, np.abs(current.newton_step).max() / 2)
        if current.predicted_increase < _LINE_SEARCH_TOLERANCE and np.abs(step).max() < 1e-3:
            return LikelihoodIterate(current.data, current.parameters + step, current.node_counts)
        for halving_count in range(_MAX_STEP_HALVINGS):
            trial_parameters = current.parameters + step / 2**halving_count
            trial = LikelihoodIterate(current.data, trial_parameters, current.node_counts)
            if trial.value > current.value:
                current = trial
                break
        else:
            break
    return current


def _widen_to_sandwich(
    covariance: FloatArray, scores: FloatArray, study_index: IndexArray, term_count: int
) -> FloatArray:
    """Rescale `covariance` so that no variance is below its cluster-robust estimate."""
    influences = np.array([np.bincount(study_index, column) for column in (scores @ covariance).T])
    study_count = influences.shape[1]
    sandwich = influences @ influences.T * study_count / max(study_count - term_count, 1)
    variance_ratios: np.ndarray = np.diag(sandwich) / np.diag(covariance)
    se_factors = np.sqrt(np.maximum(variance_ratios, 1))
    return covariance * np.outer(se_factors, se_factors)


class LikelihoodIterate:
    """The log likelihood and its derivatives at `parameters`. The arguments are those of `integrate_rows`."""

    def __init__(self, data: BinomialRows, parameters: FloatArray, node_counts: IndexArray | int) -> None:
        self.data = data
        self.parameters = parameters
        self.node_counts = node_counts
        self.rows: RowIntegrals = integrate_rows(data, parameters, node_counts)
        self.value = self.rows.values.sum()
        self.gradient = self.rows.scores.sum(axis=0)
        self.information = self.rows.information.sum(axis=0)

    @cached_property
    def newton_step(self) -> FloatArray:
        return invert_information(self.information) @ self.gradient

    @property
    def predicted_increase(self) -> float:
        return float(self.newton_step @ self.gradient / 2)

    @property
    def has_converged(self) -> bool:
        max_parameter = float(np.abs(self.parameters).max())
        return self.predicted_increase <= _STALL_TOLERANCE and max_parameter <= _MAX_PARAMETER
