"""Each study's likelihood of its log odds ratio theta, with its baseline b integrated out.

The arms are a ~ Bin(n1, expit(b + theta/2)) and c ~ Bin(n2, expit(b - theta/2)). The baseline is midway
between them, so that its prior is symmetric in them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from lepcvx.effects.bayesian.log_concave import LogCurves, tabulate_curves
from lepcvx.effects.bayesian.priors import BASELINE_PRIOR
from lepcvx.effects.studies import Studies
from lepcvx.estimators.effect_sizes import compute_count_effects, split_cells
from lepcvx.estimators.numerics import (
    FloatArray,
    IndexArray,
    compute_binomial_log_likelihood,
    compute_normal_log_density,
)
from lepcvx.summary import ProgressCallback

# Each study's likelihood is tabulated to this distance from its estimate, and is negligible beyond it.
_THETA_HALF_RANGE = 250.0
_THETA_NODE_COUNT = 121
# Studies integrated at once. This bounds memory use.
_BATCH_SIZE = 500


class StudyLikelihoods(NamedTuple):
    """One curve in theta for each study, with its approximate mode and variance, and its covariates."""

    curves: LogCurves
    estimate: FloatArray
    variance: FloatArray
    covariates: FloatArray

    def omit_study(self, index: int) -> StudyLikelihoods:
        rows = np.delete(np.arange(len(self.estimate)), index)
        return StudyLikelihoods(
            self.curves.select_rows(rows), self.estimate[rows], self.variance[rows], self.covariates[rows]
        )


def tabulate_likelihoods(studies: Studies, progress: ProgressCallback) -> StudyLikelihoods:
    """Tabulate the likelihood of each study in `studies`, whose rows share one theta."""
    assert studies.counts is not None
    # The continuity-corrected estimates only position the initial grids.
    estimate, variance = compute_count_effects(studies.counts, "OR", 0.5)
    merged = replace(studies, estimate=estimate, variance=variance).merge_clusters()
    scale = 2 * np.minimum(np.sqrt(merged.variance), 1)
    max_u = np.arcsinh(_THETA_HALF_RANGE / scale)
    log_values = np.zeros((len(max_u), _THETA_NODE_COUNT))
    grid = LogCurves(merged.estimate, scale, -max_u, 2 * max_u / (_THETA_NODE_COUNT - 1), log_values)
    cells = split_cells(studies.counts)
    study_index = studies.group_rows()[1]
    has_zero = ~cells.all(axis=0)
    # A zero cell gives a plateau as wide as the baseline prior with a sharp edge, which takes more nodes.
    for row_mask, node_count in ((~has_zero, 32), (has_zero, 128)):
        for rows in split_batches(np.flatnonzero(row_mask)):
            progress("each study's likelihood", 0, None)
            theta = grid.nodes[study_index[rows]]
            np.add.at(log_values, study_index[rows], _integrate_baseline(cells[:, rows], theta, node_count))
    return StudyLikelihoods(
        replace(grid, log_values=log_values), merged.estimate, merged.variance, merged.covariates
    )


def split_batches(rows: IndexArray) -> list[IndexArray]:
    return [rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE)]


def _integrate_baseline(cells: FloatArray, theta: FloatArray, node_count: int) -> FloatArray:
    """Return each table's log likelihood at its row of `theta`, with the baseline integrated out.

    `cells` has shape (4, tables), and each integral uses `node_count` nodes.
    """
    repeated_cells = np.repeat(cells, theta.shape[1], axis=1)
    a, b, c, d = repeated_cells
    half_theta = theta.ravel() / 2

    def compute_log_integrand(rows: IndexArray, baseline: FloatArray) -> FloatArray:
        offset = half_theta[rows, None]
        treated = compute_binomial_log_likelihood(a[rows, None], b[rows, None], baseline + offset)
        control = compute_binomial_log_likelihood(c[rows, None], d[rows, None], baseline - offset)
        return treated + control + compute_normal_log_density(baseline, 0, BASELINE_PRIOR.scale)

    # Bisect for each mode, which may be distant from the observed log odds of both arms.
    mode = np.zeros_like(half_theta)
    upper = np.abs(half_theta) + 30
    lower = -upper
    for _ in range(20):
        p = scipy.special.expit(mode + half_theta)
        q = scipy.special.expit(mode - half_theta)
        is_increasing = a + c - (a + b) * p - (c + d) * q > mode / BASELINE_PRIOR.scale**2
        lower = np.where(is_increasing, mode, lower)
        upper = np.where(is_increasing, upper, mode)
        mode = (lower + upper) / 2
    sd = ((a + b) * p * (1 - p) + (c + d) * q * (1 - q) + BASELINE_PRIOR.scale**-2) ** -0.5
    curves = tabulate_curves(compute_log_integrand, mode, np.full_like(mode, 100), mode, sd, node_count)
    log_coefficients = scipy.special.gammaln([a + b + 1, c + d + 1]).sum(axis=0) - scipy.special.gammaln(
        repeated_cells + 1
    ).sum(axis=0)
    return (curves.log_integrals + log_coefficients).reshape(theta.shape)
