"""The binomial models, against metafor 4.8 and lme4, closed forms and a dense grid."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from scipy.special import expit, logit

from lepcvx import InputError
from lepcvx.effects import analyse, bivariate, proportion

# Pritz 1997, and Kriston et al. 2008.
EVENTS = [16, 10, 4, 43, 10, 25, 13, 12, 22, 4, 5, 18, 58, 6]
TOTALS = [17, 12, 8, 58, 10, 42, 14, 12, 41, 5, 6, 23, 68, 10]
TP = [47, 126, 19, 36, 130, 84, 68, 752, 59, 142, 137, 57, 34, 152]
FP = [101, 272, 12, 78, 211, 68, 112, 3226, 55, 571, 107, 103, 21, 88]
FN = [9, 51, 10, 3, 19, 2, 0, 0, 5, 50, 24, 3, 1, 51]
TN = [738, 1543, 192, 276, 959, 89, 423, 2977, 136, 2788, 358, 437, 56, 264]


def test_proportion_matches_metafor():
    fit = proportion(EVENTS, TOTALS)
    assert (logit(fit.estimate), fit.tau2) == approx((1.3765875, 0.5892999), abs=1e-4)


def test_proportion_of_homogeneous_studies_matches_binomial():
    fit = proportion([10, 20, 30], [50, 100, 150])
    half_width = stats.t.ppf(0.975, 2) / np.sqrt(300 * 0.2 * 0.8)
    assert (fit.estimate, fit.tau2) == approx((0.2, 0))
    assert logit(fit.interval) == approx(logit(0.2) + np.array([-half_width, half_width]))


def test_proportion_without_events_has_exact_interval():
    fit = proportion([0, 0, 0], [10, 20, 30])
    assert (fit.estimate, *fit.interval) == approx((0, 0, stats.beta.ppf(0.975, 1, 60)))


def test_bivariate_fit_maximizes_dense_grid_likelihood():
    fit = bivariate(TP, FP, FN, TN)
    # lme4 uses Laplace's approximation, which is accurate to this tolerance.
    assert (fit.sensitivity.estimate, fit.specificity.estimate) == approx((0.92482, 0.78180), abs=2e-4)
    sensitivity_log_odds = np.arange(-8, 14, 0.1)
    specificity_log_odds = np.arange(-3, 5, 0.02)
    diseased_likelihood = stats.binom.pmf(np.c_[TP], np.c_[TP] + np.c_[FN], expit(sensitivity_log_odds))
    healthy_likelihood = stats.binom.pmf(np.c_[TN], np.c_[TN] + np.c_[FP], expit(specificity_log_odds))
    grid = np.dstack(np.meshgrid(sensitivity_log_odds, specificity_log_odds, indexing="ij"))

    def compute_log_likelihood(x):
        density = stats.multivariate_normal(x[:2], [x[2:4], x[3:]]).pdf(grid)
        return np.log((diseased_likelihood @ density * healthy_likelihood).sum(axis=1)).sum()

    def compute_gradient(x):
        return (
            np.array(
                [compute_log_likelihood(x + h) - compute_log_likelihood(x - h) for h in 1e-4 * np.eye(5)]
            )
            / 2e-4
        )

    optimum = np.array([*fit.means, *fit.between[0], fit.between[1][1]])
    assert compute_gradient(optimum) == approx(0, abs=1e-3)
    covariance = -np.linalg.inv(optimize.approx_fprime(optimum, compute_gradient, 1e-4))
    assert np.array(fit.covariance) == approx(covariance[:2, :2], rel=2e-3)


def test_bivariate_regions_have_f_quantile_radius():
    fit = bivariate(TP, FP, FN, TN)
    for prediction, matrix in ((False, fit.covariance), (True, np.add(fit.covariance, fit.between))):
        deviations = logit(fit.region(prediction)) - fit.means
        assert (deviations @ np.linalg.inv(matrix) * deviations).sum(axis=1) == approx(
            2 * stats.f.ppf(0.95, 2, 12)
        )


def test_bivariate_with_perfect_sensitivity_fits_specificity_alone():
    fit = bivariate(TP, FP, [0] * 14, TN)
    assert fit.sensitivity.estimate == 1 and fit.region() is None
    assert fit.specificity == proportion(TN, np.add(TN, FP))


@pytest.mark.parametrize(
    ("events", "totals", "message"),
    [
        ([1, 2], [5], "same length"),
        ([6], [5], "more events"),
        ([0, 5], [5, 5], "0% or 100%"),
        ([], [], "no study"),
    ],
)
def test_proportion_rejects_invalid_counts(events, totals, message):
    with pytest.raises(InputError, match=message):
        proportion(events, totals)


def test_analyse_matches_proportion_and_bivariate():
    fit = analyse(pd.DataFrame({"events": EVENTS, "n": TOTALS}))
    direct_fit = proportion(EVENTS, TOTALS)
    assert expit([*fit.effect.interval, *fit.prediction_interval]) == approx(
        [*direct_fit.interval, *direct_fit.prediction_interval]
    )
    fit = analyse(pd.DataFrame({"tp": TP, "fp": FP, "fn": FN, "tn": TN}))
    assert fit.pooled == bivariate(TP, FP, FN, TN)
    ratio = fit.pooled.sensitivity.estimate / (1 - fit.pooled.specificity.estimate)
    assert fit.ratios["lr_positive"].estimate == approx(np.log(ratio))


def test_common_proportion_with_covariate_matches_logistic_regression():
    fit = analyse(
        pd.DataFrame({"events": [10, 30], "n": [50, 60], "x": [5, 7]}), model="common", covariates="x"
    )
    slope = np.log(4) / 2
    se = np.sqrt(1 / 10 + 1 / 40 + 2 / 30) / 2
    assert (fit.slopes["x"].estimate, fit.slopes["x"].se) == approx((slope, se), abs=1e-5)


def test_duplicated_rows_do_not_narrow_interval():
    table = pd.DataFrame({"study": range(14), "events": EVENTS, "n": TOTALS})
    original, triplicated = (analyse(pd.concat([table] * copy_count)).effect for copy_count in (1, 3))
    assert (
        triplicated.estimate == approx(original.estimate)
        and original.se <= triplicated.se < 1.15 * original.se
    )


@pytest.mark.parametrize("level", [0, 1, 95, float("nan"), "0.95"])
def test_invalid_level_names_parameter(level):
    with pytest.raises(InputError, match=r"level`? must be"):
        proportion(EVENTS, TOTALS, level=level)
    with pytest.raises(InputError, match=r"level`? must be"):
        bivariate(TP, FP, FN, TN, level=level)
