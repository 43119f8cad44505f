"""Likelihoods with several local maxima in their variances, against brute force."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

from lepcvx.effects import analyse, bivariate, proportion
from lepcvx.estimators.binomial_omissions import compute_omission_starts
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.tau2 import estimate_variance_components


def compute_binomial_log_likelihood(events, totals, means, cholesky):
    """Integrate by a trapezoid rule over a z with one entry for each column of `cholesky`."""
    axis = np.linspace(-6, 6, 4001 if cholesky.shape[1] == 1 else 301)
    z = np.array(np.meshgrid(*[axis] * cholesky.shape[1])).reshape(cholesky.shape[1], -1)
    p = special.expit(np.array(means)[:, None] + cholesky @ z)
    weights = (stats.norm.pdf(z) * (axis[1] - axis[0])).prod(axis=0)
    likelihoods = stats.binom.pmf(np.array(events)[..., None], np.array(totals)[..., None], p[:, None])
    return np.log(likelihoods.prod(axis=0) @ weights).sum()


def test_proportion_passes_local_maximum_at_zero():
    events, totals = [13, 0, 0, 0, 2], [5188, 71, 11, 21, 39]
    fit = proportion(events, totals)

    def compute_loss(x):
        return -compute_binomial_log_likelihood([events], [totals], x[:1], np.array([x[1:]]))

    local, best = (optimize.minimize(compute_loss, [-5.8, sd], method="Nelder-Mead") for sd in (0.05, 1.5))
    assert abs(local.x[1]) < 1e-3 and best.fun < local.fun
    assert (special.logit(fit.estimate), fit.tau2) == approx((best.x[0], best.x[1] ** 2), abs=1e-3)


def test_bivariate_finds_maximum_at_zero():
    # There is a local maximum with a correlation of -1.
    events = np.array([[30, 0, 1], [8, 1, 1]])
    totals = np.array([[660, 9, 61], [630, 11, 16]])
    fit = bivariate(events[0], (totals - events)[1], (totals - events)[0], events[1])
    assert np.ravel(fit.between) == approx(0)
    assert special.expit(fit.means) == approx(events.sum(axis=1) / totals.sum(axis=1))


def test_bivariate_finds_narrow_maximum_at_perfect_correlation():
    events = np.array([[4757, 15, 22, 6], [2380, 5, 7, 0]])
    totals = np.array([[6300, 39, 23, 10], [3000, 19, 10, 11]])
    fit = bivariate(events[0], (totals - events)[1], (totals - events)[0], events[1])
    assert fit.correlation == approx(1)
    value = compute_binomial_log_likelihood(events, totals, fit.means, np.sqrt(np.diag(fit.between))[:, None])
    interior_cholesky = np.array([[1.052, 0], [1.204, 1.234]])
    assert value > compute_binomial_log_likelihood(events, totals, [0.798, -0.35], interior_cholesky) + 0.8


@pytest.mark.parametrize("restricted", [False, True])
def test_three_level_variances_beat_a_dense_grid(restricted):
    y = np.array([-0.145, -0.192, -6.311, 1.0, -0.046, 3.55, -0.489])
    variance = np.array([0.002, 0.003, 1.733, 0.209, 0.002, 2.443, 0.027])
    study_index = np.array([0, 0, 0, 1, 1, 1, 0])

    def compute_deviance(within, between):
        covariance = np.diag(variance + within) + between * np.equal.outer(study_index, study_index)
        precision = np.linalg.inv(covariance)
        residuals = y - (precision @ y).sum() / precision.sum()
        log_determinant = np.linalg.slogdet(covariance)[1] + restricted * np.log(precision.sum())
        return residuals @ precision @ residuals + log_determinant

    grid = [0, *np.geomspace(1e-4, 30, 30)]
    estimate = estimate_variance_components(ObservedEffects(y, variance, study_index=study_index), restricted)
    assert compute_deviance(*estimate) <= min(compute_deviance(a, b) for a in grid for b in grid) + 1e-9


def test_bivariate_leave_one_out_matches_separate_fits():
    generator = np.random.default_rng(3)
    totals = generator.integers(30, 300, (32, 2))
    events = generator.binomial(totals, special.expit(generator.normal(1, 0.5, (32, 2))))
    events[0] = totals[0] // 20
    starts = compute_omission_starts(1.0 * events, 1.0 * (totals - events), np.arange(32))
    assert starts[0] is None and starts[1] is not None
    table = pd.DataFrame(np.hstack([events, totals - events]), columns=["tp", "tn", "fn", "fp"])
    omissions = analyse(table, leave_one_out=True).leave_one_out
    for index in (0, 1, 31):
        expected = analyse(table.drop(index)).pooled
        actual = omissions[index][1]
        assert actual.sensitivity.interval == approx(expected.sensitivity.interval, abs=1e-6)
        assert np.ravel(actual.between) == approx(np.ravel(expected.between), abs=1e-5)
