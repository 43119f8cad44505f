"""Tests of random-effects weights, of `where`, and of subgroups."""

import math
import pickle

import numpy as np
import pandas
import pytest
from scipy.special import logit

import lepcvx
from lepcvx.analysis.comparisons import evaluator

Z = 1.959963984540054
SIZES = np.array([461000, 17500, 3000, 7500, 5500])
EVENTS = np.array([65800, 1560, 150, 470, 390])
REGISTRY = pandas.DataFrame({"study": list("ABCDE"), "n": SIZES, "Ill": EVENTS})
SETTINGS = pandas.DataFrame(
    {
        "study": list("ABCDEF"),
        "year": [2012, 2016, 2018, 2021, 2022, 2023],
        "setting": ["clinic", "ward"] * 3,
        "n": [200, 300, 150, 250, 400, 120],
        "Fever": [20, 90, 21, 80, 44, 31],
    }
)


@pytest.fixture(scope="module")
def registry_result():
    return lepcvx.pool(lepcvx.read(REGISTRY), queries="Ill", weights="random", leave_one_out=True)


def test_random_weights_give_mean_under_effective_sizes(registry_result):
    answer = registry_result.by_study(0)
    effective_sizes = SIZES / (1 + (SIZES - 1) * answer.correlation)
    assert answer.correlation > 0
    assert answer.weights == pytest.approx(effective_sizes / effective_sizes.sum())
    assert answer.estimate == pytest.approx(np.average(EVENTS / SIZES, weights=effective_sizes))
    assert registry_result.probability("NOT Ill") == pytest.approx(1 - answer.estimate, rel=1e-4)
    bounds = [answer.prediction_interval[0], answer.interval[0], answer.sampling_interval[0], answer.estimate]
    assert bounds == sorted(bounds)


def test_random_weights_leave_distribution_unchanged(registry_result):
    assert registry_result.distribution[1] == pytest.approx(EVENTS.sum() / SIZES.sum())


def test_omission_under_random_weights_equals_pooling_without_study(registry_result):
    expected = lepcvx.pool(lepcvx.read(REGISTRY[1:]), weights="random").probability("Ill")
    assert registry_result.summary.leave_one_out[0].queries[0].estimate == pytest.approx(expected, rel=1e-6)


def test_reweighted_result_can_be_pickled(registry_result):
    assert pickle.loads(pickle.dumps(registry_result)).answer("Ill") == registry_result.answer("Ill")


def test_random_weights_equal_size_weights_without_dispersion(make_evidence):
    evidence = make_evidence("A", "100; P(A) = 21/100", "400; P(A) = 80/400", "5000; P(A) = 1000/5000")
    size, random = (lepcvx.pool(evidence, weights=weights).answer("A") for weights in ("size", "random"))
    assert (random.estimate, random.interval, random.correlation) == (size.estimate, size.interval, 0)


def test_random_weights_ignore_unrelated_variables():
    expected = lepcvx.pool(lepcvx.read(REGISTRY), weights="random").answer("Ill")
    evidence = lepcvx.read(REGISTRY.assign(Male=[1000, 9000, 2900, 100, 2000]))
    answer = lepcvx.pool(evidence, weights="random").answer("Ill")
    assert [answer.estimate, *answer.interval] == pytest.approx(
        [expected.estimate, *expected.interval], rel=1e-3
    )


def test_random_weights_add_one_variance_to_each_published_ratio():
    ratios = np.array([1.2, 3, 4, 2.5])
    factors = np.array([1.05, 1.5, 1.4, 1.6])
    lines = [
        f"study\nOR(A | B) = {r} (95% CI {r / f:.6f} to {r * f:.6f})"
        for r, f in zip(ratios, factors, strict=True)
    ]
    answer = lepcvx.pool(lepcvx.parse("\n".join(["A, B", *lines])), weights="random").by_study("OR(A | B)")
    weights = np.array(answer.weights)
    assert math.log(answer.estimate) == pytest.approx(weights @ np.log(ratios), rel=1e-4)
    # Each reciprocal weight is proportional to the study's variance plus a common positive term.
    slope, intercept = np.polyfit((np.log(factors) / Z) ** 2, 1 / weights, 1)
    assert slope * (np.log(factors) / Z) ** 2 + intercept == pytest.approx(1 / weights, rel=1e-3)
    assert intercept / slope == pytest.approx(answer.direct.tau2, rel=0.5)


def test_failed_reweighting_gives_no_size_weighted_estimate(monkeypatch):
    def raise_solve_error(*_):
        raise lepcvx.SolveError("the solver stalled.")

    monkeypatch.setattr(evaluator, "reweight_problem", raise_solve_error)
    result = lepcvx.pool(lepcvx.read(REGISTRY), queries="Ill", weights="random", leave_one_out=True)
    answer = result.summary.queries[0]
    assert (answer.estimate, answer.failed, answer.direct.studies) == (None, True, 5)
    assert "P(Ill) is not computed. No answer is given, because the solver stalled." in result.to_text()


def test_unknown_weights_are_rejected():
    with pytest.raises(lepcvx.InputError, match="size or random"):
        lepcvx.pool(lepcvx.read(REGISTRY), weights="equal")


def test_where_pools_only_selected_studies():
    result = lepcvx.pool(lepcvx.read(SETTINGS), where=["year>=2017", "setting=ward"])
    assert result.probability("Fever") == pytest.approx(111 / 370)


def test_subgroup_test_is_cochran_q_in_log_odds():
    answer = lepcvx.pool(lepcvx.read(SETTINGS), subgroup="setting").answer("Fever")
    clinic, ward = (subgroup.answer for subgroup in answer.subgroups)
    assert [subgroup.name for subgroup in answer.subgroups] == ["clinic", "ward"]
    assert [clinic.estimate, ward.estimate] == pytest.approx([85 / 750, 201 / 670])
    # The studies agree within each subgroup, so the variances are binomial.
    expected = (logit(85 / 750) - logit(201 / 670)) ** 2 / (1 / 85 + 1 / 665 + 1 / 201 + 1 / 469)
    assert (answer.subgroup_test.q, answer.subgroup_test.df) == (pytest.approx(expected, rel=0.01), 1)


@pytest.mark.parametrize("weights", ["size", "random"])
def test_subgroup_test_allows_for_dispersion_within_subgroups(weights):
    frame = SETTINGS.assign(n=1000, Fever=[100, 150, 300, 350, 500, 550])
    answer = lepcvx.pool(lepcvx.read(frame), subgroup="setting", weights=weights).answer("Fever")
    # Welch's t on these proportions is 0.31, where the binomial statistic is 17.
    assert answer.subgroup_test.q == pytest.approx(0.31**2, rel=0.2)


def test_subgroup_without_estimate_is_left_out_of_test():
    frame = SETTINGS.assign(setting=["clinic", "ward"] * 2 + ["home"] * 2, Fever=[20, 90, 21, 80, 0, 0])
    result = lepcvx.pool(lepcvx.read(frame), queries="Fever", subgroup="setting")
    assert result.summary.queries[0].subgroup_test.names == ("clinic", "ward")
    assert 'pooled estimates (without "home")' in " ".join(result.to_text().split())
