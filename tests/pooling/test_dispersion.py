"""Critical values adjusted for between-study dispersion (20), against closed forms and a grid search."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import rel_entr
from scipy.stats import chi2, f

from lepcvx.analysis.intervals.dispersion import adjust_critical_values, extrapolate_bound
from lepcvx.analysis.intervals.study_scores import StudyScores
from lepcvx.analysis.quantity import LinkScale

LEVEL = 0.95
CHI2_QUANTILE = chi2.ppf(LEVEL, 1)
# In a balanced design of equal studies, (20) is the usual dispersion Q / (k - 1).
STUDY_COUNT = 8
STUDY_SIZE = 100.0
STUDY_INFORMATION = 20.0
DF = STUDY_COUNT - 1


def adjust_studies(shifts, information, sizes, df, proportion=None):
    """Return the adjusted critical values of studies that shift the quantity by `shifts`."""
    study_scores = StudyScores(np.arange(len(shifts)), shifts * information, information, sizes)
    return adjust_critical_values(study_scores, df, proportion, CHI2_QUANTILE, LEVEL)


def adjust_balanced_studies(dispersion, df=DF, proportion=None, mean_shift=0.0):
    """Return the adjusted critical values of equal studies whose Q / (k - 1) is `dispersion`."""
    deviation = np.sqrt(dispersion * DF / (STUDY_COUNT * STUDY_INFORMATION))
    shifts = mean_shift + deviation * np.resize([-1, 1], STUDY_COUNT)
    information = np.full(STUDY_COUNT, STUDY_INFORMATION)
    return adjust_studies(shifts, information, np.full(STUDY_COUNT, STUDY_SIZE), df, proportion)


@pytest.mark.parametrize("dispersion", [0.8, 1.5, 6.0])
def test_critical_value_is_dispersion_times_f_quantile(dispersion):
    expected = dispersion * f.ppf(LEVEL, 1, DF)
    assert adjust_balanced_studies(dispersion).confidence == approx(expected, rel=1e-5)


def test_critical_value_is_at_least_chi2_quantile():
    assert adjust_balanced_studies(0.1).confidence == CHI2_QUANTILE


def test_critical_value_of_proportion_uses_variance_at_study_mean():
    # A shift of 0.5 in log odds moves 0.2 to 0.28, to first order.
    expected = 4 * (0.2 * 0.8) / (0.28 * 0.72) * f.ppf(LEVEL, 1, DF)
    assert adjust_balanced_studies(4, proportion=0.2, mean_shift=0.5).confidence == approx(expected, rel=1e-5)


@pytest.mark.parametrize(("dispersion", "max_inflation"), [(2, 1 + STUDY_INFORMATION), (11, 1 + 4 * 10)])
def test_critical_value_is_capped_at_one_degree_of_freedom(dispersion, max_inflation):
    # The cap is 1 + n max(m, 4 rho), where n m is the information and n rho is dispersion - 1.
    expected = CHI2_QUANTILE * max_inflation
    assert adjust_balanced_studies(dispersion, df=1).confidence == approx(expected, rel=1e-5)


def test_critical_value_of_unequal_studies_matches_grid_search():
    sizes = np.array([50.0, 400, 120, 80, 900, 200, 60, 300, 150, 700, 250, 90])
    unit_information = np.array([0.2] * 9 + [0.05, 0.02, 0.1])
    shifts = np.array([0.5, -0.3, 0.1, 0.6, -0.1, 0.4, -0.7, 0.2, -0.4, 1.5, -2.0, 0.9])
    information = sizes * unit_information
    relevance = np.minimum(1, unit_information / np.average(unit_information, weights=information))

    correlations = np.linspace(0, 0.2, 20_001)
    weights = information / (1 + np.outer(correlations, sizes))
    fractions = weights / weights.sum(axis=1, keepdims=True)
    scatter = (weights * (shifts - (fractions @ shifts)[:, None]) ** 2) @ relevance
    root = np.argmin(np.abs(scatter / ((1 - fractions) @ relevance) - 1))
    df = (relevance @ (1 - fractions[root])) ** 2 / (relevance**2 @ (1 - fractions[root]))
    expected = (1 + np.average(sizes, weights=information) * correlations[root]) * f.ppf(LEVEL, 1, df)
    assert adjust_studies(shifts, information, sizes, 11).confidence == approx(expected, rel=5e-4)


def test_prediction_critical_value_adds_variance_of_new_population():
    dispersion = 3
    inflation = 1 + (STUDY_COUNT + 1) * (dispersion - 1 + np.sqrt(2 / DF))
    expected = inflation * f.ppf(LEVEL, 1, DF)
    assert adjust_balanced_studies(dispersion).prediction == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("information", "has_prediction"), [([20, 20], False), ([20, 20, 20], True), ([20, 20, 1], False)]
)
def test_prediction_requires_three_relevant_studies(information, has_prediction):
    count = len(information)
    shifts = np.linspace(-0.5, 0.5, count)
    adjusted = adjust_studies(shifts, np.array(information, float), np.full(count, STUDY_SIZE), count - 1)
    assert (adjusted.prediction is not None) == has_prediction
    assert adjusted.has_few_studies != has_prediction


@pytest.mark.parametrize(
    ("scale", "endpoint", "bound", "expected"),
    [
        pytest.param(LinkScale(0, np.inf), 2.0, 3.0, 2 * 1.5**2, id="quadratic in logs"),
        pytest.param(LinkScale(-np.inf, np.inf), 2.0, -1.0, 2 - 3 * 2, id="quadratic"),
        pytest.param(LinkScale(0, np.inf), 0.0, 0.5, 0.5 * 4, id="linear from zero"),
    ],
)
def test_extrapolate_bound_on_unbounded_scale(scale, endpoint, bound, expected):
    assert extrapolate_bound(scale, endpoint, bound, 4.0) == approx(expected)


@pytest.mark.parametrize("bound", [0.2, 0.45])
def test_extrapolate_bound_multiplies_binomial_deviance(bound):
    def compute_divergence(probability):
        return rel_entr(0.3, probability) + rel_entr(0.7, 1 - probability)

    extrapolated = extrapolate_bound(LinkScale(0, 1), 0.3, bound, 4.0)
    assert compute_divergence(extrapolated) == approx(4 * compute_divergence(bound))
    assert (extrapolated > 0.3) == (bound > 0.3)
