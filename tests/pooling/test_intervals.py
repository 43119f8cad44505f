"""Intervals for proportions, functions of probabilities, ranges and heterogeneous studies."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq, minimize_scalar
from scipy.special import rel_entr
from scipy.stats import chi2, chi2_contingency, f

import lepcvx
from lepcvx.analysis.intervals import confidence_bound
from lepcvx.evidence import collect_variable_names
from lepcvx.model import model
from validation import references, suite
from validation.reviews import generate_shaped_review

CRITICAL_VALUE = chi2.ppf(0.95, 1)


def compute_deviance(count, size, probability):
    return 2 * (rel_entr(count, size * probability) + rel_entr(size - count, size * (1 - probability)))


def find_minimum(function, low, high):
    return minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-10}).fun


@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
@pytest.mark.parametrize(("count", "size"), [(7, 70), (1, 10**6), (0, 25)])
def test_interval_of_one_proportion_is_likelihood_ratio_interval(make_evidence, count, size, level):
    low, high = lepcvx.pool(make_evidence("A", f"{size}; P(A) = {count}/{size}"), level=level).interval("A")
    assert compute_deviance(count, size, high) == approx(chi2.ppf(level, 1), rel=2e-4)
    assert compute_deviance(count, size, low) == approx(chi2.ppf(level, 1) if count else 0, rel=2e-4)
    assert low <= count / size < high


@pytest.mark.parametrize("power", [10, 11, 13])
def test_interval_of_tiny_proportion_equals_that_of_zero_events(make_evidence, power):
    interval = lepcvx.pool(make_evidence("A", f"1000; P(A) = 1/{10**power}")).sampling_interval("A")
    assert interval == approx((0, 1 - np.exp(-3.841459 / 2000)), abs=1e-7)


@pytest.mark.parametrize(
    ("query", "solve_for_a"),
    [("P(A) - P(B)", lambda value, b: value + b), ("P(A) / P(B)", lambda value, b: value * b)],
)
def test_interval_of_function_is_profile_likelihood_interval(make_evidence, query, solve_for_a):
    answer = lepcvx.pool(make_evidence("A, B", "100; P(A) = 30/100", "200; P(B) = 40/200")).answer(query)
    for bound in answer.sampling_interval:
        increase = find_minimum(
            lambda b, bound=bound: (
                compute_deviance(30, 100, solve_for_a(bound, b)) + compute_deviance(40, 200, b)
            ),
            0.1,
            0.3,
        )
        assert increase == approx(CRITICAL_VALUE, rel=2e-3)


def test_interval_of_range_profiles_its_endpoints(make_evidence):
    # P(A & B) is at most the smaller margin, so its upper bound is the largest that both margins allow.
    answer = lepcvx.pool(make_evidence("A, B", "100; P(A) = 30/100", "100; P(B) = 32/100")).answer("A & B")
    high = brentq(
        lambda p: compute_deviance(30, 100, p) + compute_deviance(32, 100, p) - CRITICAL_VALUE, 0.32, 0.6
    )
    assert answer.range == approx((0, 0.3), abs=1e-7)
    assert answer.sampling_interval == approx((0, high), abs=2e-4)


def test_interval_of_range_excludes_points_that_violate_constraint(make_evidence):
    evidence = make_evidence(
        "A, B, C", "100; P(A) = 3/10; P(B) = 6/10", "40; P(A) = 3/10", "60; P(C | A) = 1/4; P(A) = 3/10"
    )
    # At the upper endpoint A implies B, so this is the bound for 60 events in 200.
    high = lepcvx.pool(evidence).interval("A & B")[1]
    assert compute_deviance(60, 200, high) == approx(chi2.ppf(0.95, 1), rel=2e-4)


@pytest.mark.parametrize("count", [52, 56, 60, 64, 68])
def test_interval_reaches_zero_only_if_margins_can_sum_to_one(make_evidence, count):
    answer = lepcvx.pool(make_evidence("A, B", *(f"100; P({name}) = {count}/100" for name in "AB"))).answer(
        "B | A"
    )

    def evaluate_profile(value):
        return find_minimum(
            lambda a: compute_deviance(count, 100, a) + compute_deviance(count, 100, 1 - a + value * a),
            0.3,
            0.8,
        )

    low = (
        0
        if evaluate_profile(0) < CRITICAL_VALUE
        else brentq(lambda value: evaluate_profile(value) - CRITICAL_VALUE, 0, answer.range[0])
    )
    assert answer.sampling_interval[0] == approx(low, abs=2e-4)


@pytest.mark.parametrize(("number", "query_kind"), [(1, 0), (2, 1), (3, 0), (4, 2), (5, 2), (6, 80)])
def test_interval_of_nonsmooth_range_contains_dense_profile(read_regression, number, query_kind):
    evidence = read_regression(f"nonsmooth_range_{number}")
    query = references.choose_query(evidence, query_kind)
    deviations = references.compare_with_dense_profile(suite.pool_as_written, evidence, query)
    assert deviations["not fixed, too narrow"] < 2e-4


def test_interval_with_column_generation_equals_full_working_set(monkeypatch):
    result = lepcvx.pool(lepcvx.parse(generate_shaped_review("dense_10x25", 3)))
    actual = result.sampling_interval("V_aac")
    monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", 10**6)
    assert actual == approx(lepcvx.pool(result.evidence).sampling_interval("V_aac"), abs=1e-6)


@pytest.mark.parametrize("name", ["rare_condition_1", "rare_condition_2"])
def test_interval_given_rare_condition_uses_expected_subject_count(read_regression, name):
    evidence = read_regression(name)
    result = lepcvx.pool(evidence)
    pair = {"V_aaa", "V_aab"}
    size = sum(
        study.size
        for study in evidence.studies
        if pair <= set(collect_variable_names(study.figures[0].quantity.event))
    )
    count, subjects = (float(size) * result.probability(event) for event in ("V_aaa & V_aab", "V_aaa"))
    assert subjects < 3
    high = result.sampling_interval("V_aab | V_aaa")[1]
    assert compute_deviance(count, subjects, high) == approx(chi2.ppf(0.95, 1), rel=0.01)


def test_interval_is_omitted_with_note_if_search_does_not_converge(load_example, monkeypatch):
    monkeypatch.setattr(confidence_bound, "MAX_NEWTON_STEPS", 1)
    answer = lepcvx.pool(load_example("vte")).answer("REC | CA")
    assert (answer.interval, answer.sampling_interval, answer.fixed) == (None, None, True)
    assert "did not converge" in answer.note


def test_heterogeneity_equals_g_test_and_widens_interval(make_evidence):
    table = np.array([[10, 90], [45, 155], [9, 21], [12, 138]])
    result = lepcvx.pool(make_evidence("A", *(f"{a + b}; P(A) = {a}/{a + b}" for a, b in table)))
    test = result.summary.heterogeneity
    expected = chi2_contingency(table, lambda_="log-likelihood")
    assert (test.statistic, test.df) == approx((expected.statistic, 3))
    # One cell expects under five subjects, which raises the mean of G² by about 1%.
    assert expected.pvalue < test.p_value < 1.2 * expected.pvalue
    low, high = (compute_deviance(76, 480, bound) for bound in result.interval("A"))
    assert low == approx(high, rel=1e-3) and low > 3 * f.ppf(0.95, 1, 3)
    fractions = [compute_deviance(a, a + b, 76 / 480) / test.statistic for a, b in table]
    assert [study.share for study in result.summary.studies] == approx(fractions)


def test_interval_is_not_narrowed_by_large_outlying_study(make_evidence):
    small_studies = [f"100; P(A) = {count}/100" for count in (20, 25, 30, 35, 28)]
    answer = lepcvx.pool(make_evidence("A", *small_studies, "100000; P(A) = 40000/100000")).answer("A")
    assert np.ptp(answer.sampling_interval) < 0.01 < 0.15 < np.ptp(answer.interval)
    assert (
        answer.prediction_interval[0]
        < answer.interval[0]
        < answer.interval[1]
        < answer.prediction_interval[1]
    )


def test_interval_at_unreported_cut_off_is_widened_by_heterogeneity(make_evidence):
    rows = [
        f"200; P(Ill) = 100/200; P(Score >= {cut} | Ill) = {count}/100"
        for cut, counts in ((1, (60, 95, 80, 70)), (3, (20, 60, 35, 45)))
        for count in counts
    ]
    answer = lepcvx.pool(make_evidence("Ill; Score in {0, 1, 2, 3}", *rows)).answer("Score >= 2 | Ill")
    assert answer.range == approx((0.4, 0.7625), abs=1e-7)
    assert answer.interval[0] < answer.sampling_interval[0] - 0.05
    assert answer.interval[1] > answer.sampling_interval[1] + 0.03
