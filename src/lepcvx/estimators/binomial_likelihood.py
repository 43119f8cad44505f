"""The marginal likelihood of binomial counts whose log odds are x beta + L z, with z standard normal.

L is lower triangular. The integral over z is by adaptive Gauss-Hermite quadrature, and the derivatives are
Louis's (1982).
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial.hermite_e import hermegauss

from lepcvx.estimators.numerics import (
    LOG_SQRT_2PI,
    FloatArray,
    IndexArray,
    compute_binomial_log_likelihood,
    compute_log_sum_exp,
)

# Quadrature nodes per axis, by the number of outcomes.
NODE_COUNTS = {1: 81, 2: 25}
_TRIANGLE_INDICES = {size: np.tril_indices(size) for size in NODE_COUNTS}
# Rows times nodes that are integrated at once. Larger arrays leave the CPU cache and cause page faults.
_BATCH_SIZE = 6_000


class BinomialRows(NamedTuple):
    """`events` and `non_events` have shape (rows, outcomes), and `design` has shape (rows, terms)."""

    events: FloatArray
    non_events: FloatArray
    design: FloatArray

    def select_rows(self, rows: IndexArray) -> BinomialRows:
        return BinomialRows(self.events[rows], self.non_events[rows], self.design[rows])


class RowIntegrals(NamedTuple):
    """For each row: the log likelihood, its derivatives, and the conditional moments of the log odds."""

    values: FloatArray
    scores: FloatArray
    information: FloatArray
    conditional_mean: FloatArray
    conditional_sd: FloatArray


def build_cholesky(parameters: FloatArray, outcome_count: int, term_count: int) -> FloatArray:
    """Return L. The last axis of `parameters` holds beta, then any entries of the lower triangle of L."""
    entries = parameters[..., outcome_count * term_count :]
    cholesky = np.zeros((*parameters.shape[:-1], outcome_count, outcome_count))
    if entries.size:
        cholesky[..., *_TRIANGLE_INDICES[outcome_count]] = entries
    return cholesky


def integrate_rows(
    data: BinomialRows, parameters: FloatArray, node_counts: IndexArray | int, varies_cholesky: bool = True
) -> RowIntegrals:
    """Integrate each row of `data` over z.

    parameters: as for `build_cholesky`, either one vector or one for each row.
    node_counts: the quadrature nodes per axis, either one count or one for each row.
    varies_cholesky: whether the derivatives include those in L, or only those in beta.
    """
    row_count, outcome_count = data.events.shape
    parameters = np.broadcast_to(parameters, (row_count, parameters.shape[-1]))
    counts = np.broadcast_to(node_counts, row_count)
    row_batches = []
    results = []
    for node_count in np.unique(counts).tolist():
        rows = np.flatnonzero(counts == node_count)
        batch_size = _BATCH_SIZE // node_count**outcome_count
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            row_batches.append(batch)
            results.append(
                _integrate_batch(data.select_rows(batch), parameters[batch], node_count, varies_cholesky)
            )
    order = np.argsort(np.concatenate(row_batches))
    return RowIntegrals(*(np.concatenate(arrays)[order] for arrays in zip(*results, strict=True)))


def _integrate_batch(
    data: BinomialRows, parameters: FloatArray, node_count: int, varies_cholesky: bool
) -> RowIntegrals:
    """The axes of intermediate arrays are rows, outcomes or parameters, and nodes."""
    events, non_events, design = data
    outcome_count = events.shape[1]
    term_count = design.shape[1]
    coefficient_count = outcome_count * term_count
    cholesky = build_cholesky(parameters, outcome_count, term_count)
    coefficients = parameters[:, :coefficient_count].reshape(-1, outcome_count, term_count)
    predictor = (coefficients * design[:, None]).sum(axis=2)
    mode, curvature = _find_modes(events, non_events, predictor, cholesky)
    node_scale = np.linalg.cholesky(_invert_curvature(curvature))
    nodes, log_weights = _build_hermite_rule(outcome_count, node_count)
    z = mode[..., None] + node_scale @ nodes
    log_odds = predictor[..., None] + cholesky @ z
    log_binomial = compute_binomial_log_likelihood(events[..., None], non_events[..., None], log_odds)
    log_terms = (log_binomial - z**2 / 2).sum(axis=1) + log_weights
    log_total = compute_log_sum_exp(log_terms)
    weights = np.exp(log_terms - log_total[:, None])[:, None]

    # Each parameter enters the log odds of one outcome, multiplied by a design column or an entry of z.
    entry_count = varies_cholesky * (parameters.shape[1] - coefficient_count)
    entry_rows, entry_columns = (index[:entry_count] for index in _TRIANGLE_INDICES[outcome_count])
    outcome_index = np.concatenate([np.repeat(np.arange(outcome_count), term_count), entry_rows])
    design_columns = np.tile(design, outcome_count)[..., None].repeat(z.shape[2], axis=2)
    jacobian = np.concatenate([design_columns, z[:, entry_columns]], axis=1)
    p = scipy.special.expit(log_odds)
    n = (events + non_events)[..., None]
    node_scores = (events[..., None] - n * p)[:, outcome_index] * jacobian
    score = (weights * node_scores).sum(axis=2)
    node_scores -= score[..., None]
    is_same_outcome = np.equal.outer(outcome_index, outcome_index)
    complete_information = (
        (weights * (n * p * (1 - p))[:, outcome_index] * jacobian) @ jacobian.mT * is_same_outcome
    )
    information = complete_information - (weights * node_scores) @ node_scores.mT

    mean = (weights * log_odds).sum(axis=2)
    sd = np.sqrt((weights * (log_odds - mean[..., None]) ** 2).sum(axis=2))
    log_determinant = np.log(np.diagonal(node_scale, axis1=1, axis2=2)).sum(axis=1)
    return RowIntegrals(log_total + log_determinant, score, information, mean, sd)


def _find_modes(
    events: FloatArray, non_events: FloatArray, predictor: FloatArray, cholesky: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's conditional mode of z, and the negative Hessian of its log density there."""
    totals = events + non_events
    identity = np.eye(events.shape[1])
    # The normal approximation to the likelihood gives the first iterate.
    observed, precision = approximate_log_odds(events, non_events)
    curvature = cholesky.mT * precision[:, None] @ cholesky + identity
    z = np.matvec(_invert_curvature(curvature), np.vecmat(precision * (observed - predictor), cholesky))
    for _ in range(100):
        p = scipy.special.expit(predictor + np.matvec(cholesky, z))
        curvature = cholesky.mT * (totals * p * (1 - p))[:, None] @ cholesky + identity
        gradient = np.vecmat(events - totals * p, cholesky) - z
        step = np.matvec(_invert_curvature(curvature), gradient)
        # Within one unit of log odds, the curvature changes too little for a step to overshoot.
        z += step / np.maximum(np.abs(np.matvec(cholesky, step)).max(axis=1, keepdims=True), 1)
        if np.abs(step).max() < 1e-5:
            break
    return z, curvature


def approximate_log_odds(events: FloatArray, non_events: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the continuity-corrected log odds, and its precision, which is 0 for a total of 0."""
    totals = events + non_events
    proportion = (events + 0.5) / (totals + 1)
    return scipy.special.logit(proportion), totals * proportion * (1 - proportion)


def _invert_curvature(curvature: FloatArray) -> FloatArray:
    """Invert symmetric 1x1 or 2x2 matrices. For these sizes, LAPACK's overhead exceeds the arithmetic."""
    if curvature.shape[1] == 1:
        return 1 / curvature
    determinant = curvature[:, 0, 0] * curvature[:, 1, 1] - curvature[:, 0, 1] ** 2
    return curvature[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]]) / determinant[:, None, None]


@cache
def _build_hermite_rule(dimension: int, node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return tensor-product Gauss-Hermite nodes, and log weights with the weight function divided out."""
    nodes, weights = hermegauss(node_count)
    index = np.array(list(product(range(node_count), repeat=dimension))).T
    return nodes[index], (np.log(weights) + nodes**2 / 2 - LOG_SQRT_2PI)[index].sum(axis=0)


def invert_information(information: FloatArray) -> FloatArray:
    """Invert with absolute eigenvalues, so that a Newton step ascends where the likelihood is not concave."""
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    return eigenvectors / np.maximum(np.abs(eigenvalues), 1e-8)[..., None, :] @ eigenvectors.mT
