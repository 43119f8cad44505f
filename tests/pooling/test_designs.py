"""Case-control studies, subgroup cohorts and published ratios, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

import lepcvx
from lepcvx.model.build import build_model

NORMAL_QUANTILE = norm.ppf(0.975)
CASE_CONTROL = """Cancer, Smoker
study
recruited by: Cancer
size = 1298
P(Smoker | Cancer) = 647/649
P(Smoker | NOT Cancer) = 622/649
"""


def pool_text(text, **options):
    return lepcvx.pool(lepcvx.parse(text.replace("; ", "\n")), **options)


def test_case_control_study_fixes_odds_ratio_and_bounds_risk_ratio():
    result = pool_text(CASE_CONTROL)
    odds_ratio = 647 * 27 / (2 * 622)
    assert result.answer("odds ratio(Cancer | Smoker)").estimate == approx(odds_ratio)
    assert result.range("Cancer") == approx((0, 1), abs=1e-6)
    assert result.range("risk ratio(Cancer | Smoker)") == approx((1, odds_ratio))


def test_prevalence_comes_from_survey_not_recruited_cases():
    result = pool_text(CASE_CONTROL + "study; size = 100; P(Cancer) = 2/100")
    assert result.probability("Cancer") == approx(0.02, abs=1e-8)
    assert result.probability("Cancer | Smoker") == approx(2 * 647 / (2 * 647 + 98 * 622), abs=1e-8)
    assert not result.summary.convex
    assert "Local optimum" in result.to_text()


def test_recruited_groups_pool_by_group_size():
    result = pool_text(
        "Ill, T; study; size = 110; recruited by: Ill; P(T | Ill) = 5/10; P(T | NOT Ill) = 10/100; "
        "study; size = 90; recruited within: Ill; P(T) = 81/90"
    )
    assert (result.probability("T | Ill"), result.probability("T | NOT Ill")) == approx((0.86, 0.1))


@pytest.mark.parametrize("kind", ["odds ratio", "risk ratio"])
def test_published_ratios_pool_by_inverse_variance(kind):
    query = f"{kind}(Ill | E)"
    answer = pool_text(f"Ill, E; study; {query} = 2 (1-4); study; {query} = 3 (2-4.5)").answer(query)
    weights = (NORMAL_QUANTILE / np.log([2, 1.5])) ** 2
    mean = weights @ np.log([2, 3]) / weights.sum()
    half_width = NORMAL_QUANTILE * weights.sum() ** -0.5
    assert answer.estimate == approx(np.exp(mean))
    assert answer.sampling_interval == approx(np.exp([mean - half_width, mean + half_width]), rel=1e-3)


def test_ratio_interval_is_unchanged_by_prevalence():
    result = pool_text("Ill, E; study; OR(Ill | E) = 2.1 (1.4-3.15); study; size = 5000; P(Ill) = 300/5000")
    assert result.interval("odds ratio(Ill | E)") == approx((1.4, 3.15), rel=1e-3)


def test_heterogeneity_detects_ratio_implying_risk_above_one():
    result = pool_text(
        "Ill, E; study; RR(Ill | E) = 5.0 (4.0-6.25); "
        "study; size = 1000; P(Ill | NOT E) = 150/500; P(E) = 500/1000"
    )
    assert result.summary.heterogeneity.df == 1
    assert result.summary.heterogeneity.p_value < 0.01


def test_number_needed_to_treat_is_unbounded_if_difference_may_be_zero():
    result = pool_text(
        "Ill, E; study; risk difference(Ill | E) = -0.02 (95% CI -0.05 to 0.01); "
        "study; size = 1000; P(Ill | NOT E) = 100/500; P(E) = 500/1000"
    )
    answer = result.answer("1 / risk difference(Ill | E)")
    assert (answer.estimate, answer.interval) == (approx(-50), (-np.inf, np.inf))


def test_iterative_method_matches_default_for_recruited_study():
    text = (
        CASE_CONTROL
        + "study; size = 300; P(Cancer) = 30/300; P(Smoker | Cancer) = 27/30; P(Smoker) = 200/300"
    )
    assert pool_text(text, method="iterative").objective == approx(pool_text(text).objective, abs=1e-8)


# `min_loss` is the minimum that `validation.designs` finds by dense maximum likelihood, for `size` subjects.
@pytest.mark.parametrize(
    ("name", "min_loss", "size"),
    [("boundary_infimum_1", 0.0770391824, 1347), ("boundary_infimum_2", 15.1031457274, 2626)],
)
def test_infimum_on_the_boundary_reaches_the_maximum_likelihood(read_regression, name, min_loss, size):
    evidence = read_regression(name)
    loss = lepcvx.pool(evidence).objective * build_model(evidence)[1].parts.total_size
    assert loss == approx(min_loss, abs=1e-6 * size)


@pytest.mark.parametrize("name", ["uninformed_range_1", "uninformed_range_2"])
def test_sampling_interval_is_unit_interval_for_uninformed_range(read_regression, name):
    assert lepcvx.pool(read_regression(name)).answer("Test | Ill").sampling_interval == approx((0, 1))


@pytest.mark.parametrize("name", ["boundary_stall", "boundary_stall_reordered"])
def test_final_solve_starts_from_the_converged_point(read_regression, name, caplog):
    with caplog.at_level("INFO", "lepcvx"):
        result = lepcvx.pool(read_regression(name))
    assert result.gap < 1e-9
    assert result.objective == approx(0.007246083, abs=1e-8)
    assert "route" not in caplog.text
