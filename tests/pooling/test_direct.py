"""Tests of the direct estimate, against closed forms and the estimators of `effects`."""

import math

import numpy as np
import pandas
import pytest

import lepcvx
from lepcvx import effects
from lepcvx.analysis.comparisons import evaluator

Z = 1.959963984540054
# Ill and well among smokers, then among the others. Each odds ratio is near 1.5, and that of the sum is 0.59.
COHORTS = [(130, 1870, 22, 478), (140, 360, 410, 1590), (110, 1390, 25, 475), (120, 280, 400, 1400)]
CELLS = ("Smoker & Ill", "Smoker & NOT Ill", "NOT Smoker & Ill", "NOT Smoker & NOT Ill")


def write_table(counts):
    size = sum(counts)
    figures = (f"P({cell}) = {count}/{size}" for cell, count in zip(CELLS, counts, strict=True))
    return "; ".join([str(size), *figures])


def get_direct(evidence, query):
    return lepcvx.pool(evidence, intervals=False).answer(query).direct


def get_standard_error(direct, transform=float):
    return (transform(direct.interval[1]) - transform(direct.interval[0])) / (2 * Z)


def test_confounded_cohorts_conflict_with_direct_estimate(make_evidence):
    result = lepcvx.pool(make_evidence("Smoker, Ill", *map(write_table, COHORTS)))
    answer = result.answer("OR(Ill | Smoker)")
    assert answer.estimate == pytest.approx(500 * 3943 / (3900 * 857))
    assert answer.conflict
    assert (answer.direct.studies, answer.direct.estimate) == (4, pytest.approx(1.504889205))
    assert answer.interval == result.interval("OR(Ill | Smoker)")
    assert answer.interval[1] >= answer.direct.estimate


@pytest.mark.parametrize("measure", ["OR", "RR", "RD"])
def test_contrast_matches_effects_with_zero_cells(make_evidence, measure):
    tables = [(12, 88, 5, 95), (0, 40, 6, 44), (30, 70, 8, 112), (0, 30, 0, 30)]
    name = {"OR": "odds ratio", "RR": "risk ratio", "RD": "risk difference"}[measure]
    direct = get_direct(make_evidence("Smoker, Ill", *map(write_table, tables)), f"{name}(Ill | Smoker)")
    fit = effects.analyse(pandas.DataFrame(tables, columns=["ai", "bi", "ci", "di"]), measure=measure)
    expected = np.array([fit.effect.estimate, *fit.effect.interval])
    assert direct.studies == (4 if measure == "RD" else 3)
    assert [direct.estimate, *direct.interval] == pytest.approx(
        expected if measure == "RD" else np.exp(expected)
    )


def test_probability_matches_binomial_model_in_every_notation(make_evidence):
    evidence = make_evidence(
        "A, B",
        "200; P(B) = 50/200; P(A | B) = 1/5",  # A reduced fraction of 10/50.
        "300; P(NOT A | B) = 42/60",
        "100; P(B) = 0.8; P(A & B) = 0.4",
        "90; recruited within: B; P(A) = 9/90",
        "500; P(A) = 0.3; P(B) = 0.4",  # It only bounds the query.
    )
    direct = get_direct(evidence, "A | B")
    expected = effects.proportion([10, 18, 40, 9], [50, 60, 80, 90])
    assert direct.studies == 4
    assert [direct.estimate, *direct.interval] == pytest.approx([expected.estimate, *expected.interval])


def test_odds_ratio_combines_cohorts_case_control_studies_and_published_limits():
    evidence = lepcvx.parse(
        "Smoker, Ill\nstudy\nsize = " + write_table((20, 80, 10, 90)).replace("; ", "\n") + "\n"
        "study\nsize = 250\nrecruited by: Ill\nP(Smoker | Ill) = 60/100\nP(Smoker | NOT Ill) = 50/150\n"
        "study\nOR(Smoker | Ill) = 2 (95% CI 1 to 4)\n"
        "study\nOR(Ill | NOT Smoker) = 0.25 (95% CI 0.125 to 0.5)\n"
        "study\nRR(Ill | Smoker) = 9 (95% CI 6 to 13.5)\n"  # It does not fix the odds ratio.
    )
    published_variance = (math.log(2) / Z) ** 2
    rows = {
        "yi": np.log([2.25, 3, 2, 4]),
        "vi": [
            1 / 20 + 1 / 80 + 1 / 10 + 1 / 90,
            1 / 60 + 1 / 40 + 1 / 50 + 1 / 100,
            *[published_variance] * 2,
        ],
    }
    expected = effects.analyse(pandas.DataFrame(rows)).effect
    direct = get_direct(evidence, "OR(Ill | Smoker)")
    assert direct.studies == 4
    assert np.log([direct.estimate, *direct.interval]) == pytest.approx(
        [expected.estimate, *expected.interval]
    )


def test_published_ratio_and_baseline_risk_fix_exposed_risk(make_evidence):
    study = "400; P(Ill | NOT Smoker) = 40/400; RR(Ill | Smoker) = 2 (95% CI 1 to 4)"
    direct = get_direct(make_evidence("Smoker, Ill", study), "Ill | Smoker")
    log_variance = 0.9 / 40 + (math.log(2) / Z) ** 2
    assert direct.estimate == pytest.approx(0.2)
    assert get_standard_error(direct, lambda p: math.log(p / (1 - p))) == pytest.approx(
        log_variance**0.5 / 0.8
    )


def test_difference_has_paired_variance_only_if_crossed(make_evidence):
    crossed = get_direct(make_evidence("Smoker, Ill", write_table((50, 20, 5, 25))), "P(Smoker) - P(Ill)")
    margins = make_evidence("Smoker, Ill", "100; P(Smoker) = 70/100; P(Ill) = 55/100")
    uncrossed = get_direct(margins, "P(Smoker) - P(Ill)")
    assert [crossed.estimate, uncrossed.estimate] == pytest.approx([0.15, 0.15])
    assert get_standard_error(crossed) ** 2 == pytest.approx((0.25 - 0.15**2) / 100)
    assert get_standard_error(uncrossed) ** 2 == pytest.approx((0.7 * 0.3 + 0.55 * 0.45) / 100)


def test_recruited_study_fixes_neither_prevalence_nor_predictive_value(make_evidence):
    evidence = make_evidence(
        "Ill, Test",
        "250; sensitivity(Test, Ill) = 118/130; specificity(Test, Ill) = 110/120",
        "2000; P(Ill) = 80/2000",
    )
    result = lepcvx.pool(evidence, intervals=False)
    answer = result.answer("ppv(Test, Ill)")
    assert (answer.fixed, answer.direct, answer.conflict) == (True, None, False)
    assert result.answer("Ill").direct.weights == {1: 1}


def test_zero_count_does_not_enter_stricter_cut_off():
    rows = [("A", 3, 40, 0, 10, 50), ("B", 5, 30, 5, 20, 45), ("C", 5, 25, 8, 25, 42)]
    evidence = lepcvx.read(
        pandas.DataFrame(rows, columns=["study", "cutoff", "TP", "FP", "FN", "TN"]), cutoff="cutoff"
    )
    answer = lepcvx.pool(evidence, intervals=False).by_study("specificity(Test >= 5, Condition)")
    assert set(answer.direct.weights) == {1, 2}
    assert [study and study.counts for study in answer.by_study] == [None, ((45, 50),), ((42, 50),)]


def test_paired_study_keeps_counts_of_specificity():
    rows = [("A", "New", 65, 20, 35, 180), ("A", "Old", 50, 30, 50, 170)]
    evidence = lepcvx.read(pandas.DataFrame(rows, columns=["study", "test", "TP", "FP", "FN", "TN"]))
    answer = lepcvx.pool(evidence, intervals=False).by_study("specificity(Old, Condition)")
    assert answer.by_study[0].counts == ((170, 200),)


def test_unfittable_model_costs_only_direct_estimate(make_evidence):
    answer = lepcvx.pool(make_evidence("A", "10; P(A) = 0", "30; P(A) = 1")).answer("A")
    assert (answer.estimate, answer.direct) == (pytest.approx(0.75), None)
    assert answer.interval
    assert answer.note.startswith("No direct estimate is given: every study's proportion is 0% or 100%")


def test_direct_estimate_solves_no_program(make_evidence, monkeypatch):
    result = lepcvx.pool(make_evidence("Smoker, Ill", *map(write_table, COHORTS * 10)), intervals=False)
    monkeypatch.setattr(evaluator.PoolingProblem, "__init__", lambda *_: pytest.fail("a problem was built"))
    assert result.answer("RR(Ill | Smoker)").direct.studies == 40


def test_query_on_many_variables_builds_no_truth_table(make_evidence):
    names = [f"V{index}" for index in range(40)]
    evidence = make_evidence(", ".join(names), *(f"100; P({name}) = 0.9" for name in names))
    answer = lepcvx.pool(evidence, intervals=False).answer(f"OR(V0 | {' & '.join(names[1:])})")
    assert answer.direct is None
