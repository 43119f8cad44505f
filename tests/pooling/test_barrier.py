"""The barrier method on optima at the boundary, flat directions and rare conditions."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.special import expit
from scipy.stats import binom, chi2

import lepcvx
from lepcvx.analysis.intervals.target import SmoothTarget
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.formats import parse_query
from lepcvx.model.build import build_model
from lepcvx.solve.column_generation import compute_price_excess
from lepcvx.solve.nonconvex import barrier, newton_model
from lepcvx.solve.nonconvex.approximation import NonconvexTerms

CONFLICTING_SURVEYS = "study\nsize = 4000\nP(Ill) = 100/4000\nstudy\nsize = 4000\nP(Ill) = 600/4000\n"
BOUNDARY_REVIEW = """Ill, Smoker
study
size = 2000
P(Ill) = 93/2000
study
OR(Ill | Smoker) = 1.49 (95% CI 1.28 to 1.75)
study
risk difference(Ill | Smoker) = 2.6% (1.0% to 4.2%)
"""


def assert_derivatives_match(expand, get_value, masses):
    offsets = 1e-6 * np.eye(len(masses))
    pairs = [(expand(masses + offset), expand(masses - offset)) for offset in offsets]
    expansion = expand(masses)
    gradient = [(get_value(upper) - get_value(lower)) / 2e-6 for upper, lower in pairs]
    hessian = np.array([(upper.gradient - lower.gradient) / 2e-6 for upper, lower in pairs])
    assert expansion.gradient == approx(gradient, abs=1e-7)
    assert expansion.multiply_hessian(np.eye(len(masses))) == approx(hessian, abs=1e-6)


def test_nonconvex_expansion_matches_central_differences():
    text = (
        BOUNDARY_REVIEW
        + "study\nRR(Smoker | Ill) = 2 (1-4)\nstudy\nrecruited within: Ill\nsize 900\nSmoker 1/3"
    )
    terms = NonconvexTerms(build_model(lepcvx.parse(text))[1])
    masses = np.linspace(0.1, 0.4, terms.partitions.cell_count)
    assert_derivatives_match(terms.expand_at, lambda expansion: expansion.value, masses)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(
    "query",
    ["Ill | Smoker", "OR(Ill | Smoker)", "RD(Ill | Smoker)", "1 - RR(Ill | Smoker)", "1 / RD(Ill | Smoker)"],
)
def test_target_expansion_matches_central_differences(query, side):
    evidence = lepcvx.parse(BOUNDARY_REVIEW)
    function = QuantityFunction(parse_query(query, evidence.variables).quantity)
    target = SmoothTarget.from_function(function, build_model(evidence)[1].domain, side)
    masses = np.array([0.1, 0.4, 0.35, 0.15])[: target.partitions.cell_count]
    value = function.evaluate_at(masses[1::2] / (masses[::2] + masses[1::2]))
    assert target.expand_at(masses).position == approx(side * function.scale.to_link(value))
    assert_derivatives_match(lambda z: target.expand_at(z, 0.5), lambda expansion: expansion.position, masses)


def test_krylov_basis_gives_the_answer_of_the_complete_basis(load_example, monkeypatch):
    def compute_values():
        result = lepcvx.pool(load_example("risk_model"))
        return result.objective, *result.interval("Diabetes | Obese")

    expected = compute_values()
    monkeypatch.setattr(newton_model, "MAX_DENSE_ENTRIES", 0)
    assert compute_values() == approx(expected, abs=1e-6)


def test_published_ratio_is_not_widened_by_conflicting_surveys():
    text = "Ill, Smoker\nstudy\nRR(Ill | Smoker) = 3.0 (95% CI 2.4 to 3.75)\n" + CONFLICTING_SURVEYS
    result = lepcvx.pool(lepcvx.parse(text + "study\nsize = 5000\nP(Smoker) = 1000/5000"))
    assert result.interval("RR(Ill | Smoker)") == approx((2.4, 3.75), rel=0.01)


def test_optimum_on_the_boundary_leaves_its_margin_uninformed():
    result = lepcvx.pool(lepcvx.parse(BOUNDARY_REVIEW))
    assert result.interval("Smoker") == (0, 1)
    assert not result.answer("Smoker").informed


def test_infinite_odds_ratio_has_the_profile_lower_limit(make_evidence):
    evidence = make_evidence(
        "Ill, Test", "300; P(Ill) = 30/300; P(Test | Ill) = 30/30; P(Test | NOT Ill) = 27/270"
    )
    answer = lepcvx.pool(evidence).answer("OR(Test | Ill)")
    low, high = answer.sampling_interval

    def compute_deviance(log_odds):
        fitted = binom.logpmf([30, 27], [30, 270], expit([log_odds + np.log(low), log_odds])).sum()
        return 2 * (binom.logpmf(27, 270, 0.1) - fitted)

    assert (answer.estimate, high) == (None, np.inf)
    assert minimize_scalar(compute_deviance, (-3, -2)).fun == approx(chi2.ppf(0.95, 1), rel=1e-4)


def test_vanishing_cohort_keeps_its_own_proportion(read_regression):
    result = lepcvx.pool(read_regression("vanishing_cohort"), intervals=False, leave_one_out=True)
    assert result.probability("Ill | Icu") == approx(3 / 700, rel=1e-3)
    assert not any(answer.failed for omission in result.summary.leave_one_out for answer in omission.queries)


def test_vanishing_condition_keeps_the_case_control_odds_ratio(read_regression):
    result = lepcvx.pool(read_regression("vanishing_condition"))
    assert result.probability("OR(Ill | Obese)") == approx(0.83, rel=1e-4)
    assert result.probability("Smoker | Ill") == approx(7 / 19, rel=1e-4)


def test_survey_without_cases_does_not_widen_a_sensitivity(read_regression):
    answer = lepcvx.pool(read_regression("vanishing_prevalence")).answer("Scan | Ill")
    assert answer.estimate == approx((212 + 53) / (223 + 59), rel=1e-4)
    assert answer.prediction_interval is None


def test_ratio_of_a_rare_outcome_is_the_inverse_variance_mean(read_regression):
    errors = np.log([11.68 / 2.00, 4.42 / 3.23])
    expected = np.exp(np.average(np.log([4.83, 3.78]), weights=errors**-2))
    actual = lepcvx.pool(read_regression("rare_outcome_ratios")).probability("OR(Ill | Obese)")
    assert actual == approx(expected, rel=0.005)


def test_small_outlier_widens_a_ratio_by_a_bounded_factor(read_regression):
    answer = lepcvx.pool(read_regression("small_outlier")).answer("odds ratio(Scan | Ill)")
    assert np.abs(np.log(answer.interval) - np.log(answer.estimate)) == approx([4, 4], abs=0.01)


def test_range_given_a_vanishing_condition_has_an_interval(read_regression):
    assert lepcvx.pool(read_regression("vanishing_cohort_range")).answer("Obese | Ill").interval == (0, 1)


def test_interval_at_a_bound_is_independent_of_order(read_regression):
    evidence = read_regression("bound_at_centre")
    reordered = replace(evidence, variables=evidence.variables[::-1], studies=evidence.studies[::-1])
    first, second = (lepcvx.pool(item).interval("RR(Ill | Smoker)") for item in (evidence, reordered))
    assert first == approx(second, rel=1e-4)


def test_wide_clique_converges_despite_rounding_error_in_prices(monkeypatch):
    names = [f"V{index}" for index in range(9)]
    margins = "".join(f"P({name}) = {20 + 5 * index}/100\n" for index, name in enumerate(names))
    ratios = "".join(
        f"study\nOR(V0 | V1) = {ratio} (95% CI {ratio / 2} to {ratio * 2})\n" for ratio in (2, 8)
    )
    evidence = lepcvx.parse(f"{', '.join(names)}\nstudy\nsize = 100\n{margins}{ratios}")
    monkeypatch.setattr("lepcvx.model.model.MAX_NARROW_CLIQUE_ENTRIES", 256)
    monkeypatch.setattr("lepcvx.solve.settings.MAX_PRICING_ROUNDS", 20)
    excesses = []

    def compute_inexact_excess(iterate):
        excesses.append(compute_price_excess(iterate))
        return excesses[-1] + 1e-10

    monkeypatch.setattr(barrier, "compute_price_excess", compute_inexact_excess)
    result = lepcvx.pool(evidence)
    assert excesses
    # Two odds ratios of equal precision pool to their geometric mean.
    assert result.answer("OR(V0 | V1)").estimate == approx(4, rel=1e-5)


def test_step_whose_decrease_is_rounding_error_shrinks_the_radius(read_regression):
    # No study relates Ill to Smoker, so the centre's objective is flat beside a million subjects.
    assert lepcvx.pool(read_regression("stalled_radius")).interval("Ill | Smoker") == approx((0, 1), abs=1e-6)
