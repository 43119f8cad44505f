"""Ranges and the agreement score where some probability is far below the solvers' tolerance."""

import pytest
from pytest import approx

import lepcvx
from lepcvx.analysis.ranges import calculator

populations = pytest.mark.parametrize("size", [10**7, 10**9, 10**10])


def make_rare_cohorts(make_evidence, size):
    cohorts = [f"{size}; P(Ill) = 10/{size}; P(A | Ill) = {count}/10; P(B | Ill) = 8/10" for count in (9, 5)]
    return make_evidence("Ill, A, B", *cohorts)


@populations
def test_range_within_rare_condition_equals_frechet_bounds(make_evidence, size):
    result = lepcvx.pool(make_rare_cohorts(make_evidence, size), intervals=False)
    assert result.range("A & B | Ill") == approx((0.5, 0.7), rel=1e-6)
    assert result.range("Ill & A & B") == approx((5 / size, 7 / size), rel=1e-5, abs=0)
    assert result.answer("Ill & A").fixed


@populations
def test_rare_conditional_and_its_complement_are_not_fixed(make_evidence, size):
    result = lepcvx.pool(make_rare_cohorts(make_evidence, size), intervals=False)
    assert result.range("Ill | A") == approx((7 / size, 1), rel=1e-5, abs=0)
    assert result.range("~Ill | A") == approx((0, 1 - 7 / size), abs=1e-12)


@populations
def test_agreement_does_not_depend_on_rarity_of_condition(make_evidence, size):
    result = lepcvx.pool(make_rare_cohorts(make_evidence, size), agreement=True, intervals=False)
    assert result.summary.agreement.score == approx(0.4 / (0.009**0.5 + 0.025**0.5), rel=1e-5)


@pytest.mark.parametrize("size", [10**5, 10**8])
def test_risk_is_fixed_by_two_ratios_with_rare_reference_group(size):
    text = (
        f"Ill, Smoker\nstudy\nsize = {size}\nP(~Smoker) = 2/{size}\nstudy\nsize = 100\nP(Ill) = 6/100\n"
        "study\nRR(Ill | Smoker) = 1.2 (95% CI 0.6 to 2.4)\n"
        "study\nRD(Ill | Smoker) = 0.01 (95% CI -0.03 to 0.05)\n"
    )
    result = lepcvx.pool(lepcvx.parse(text), intervals=False)
    assert all(result.answer(query).fixed for query in ("Ill | Smoker", "~Ill | Smoker", "Ill | ~Smoker"))
    # Both contrasts are those of the risks 0.06 and 0.05.
    assert result.range("Ill | Smoker") == approx((0.06, 0.06), rel=1e-4)
    assert result.range("Ill | ~Smoker") == approx((0.05, 0.05), rel=1e-4)


def test_margin_and_query_agree_when_only_a_rare_group_is_free(make_evidence):
    size = 10**9
    evidence = make_evidence("Ill, A", f"{size}; P(Ill) = 1/{size}", "100; P(A | ~Ill) = 40/100")
    result = lepcvx.pool(evidence, intervals=False, as_written=True)
    assert result.answer("A").fixed
    assert [margin.fixed for margin in result.summary.margins] == [True, True]


def test_linear_program_and_random_direction_agree_on_margins(make_evidence, monkeypatch):
    monkeypatch.setattr(calculator, "MIN_VARYING_CHANGE", 1e9)
    evidence = make_evidence("A, B", "100; P(A) = 1; P(B) = 3/10", "100; P(A) = 0")
    margins = lepcvx.pool(evidence, as_written=True).summary.margins
    assert [margin.fixed for margin in margins] == [True, False]
