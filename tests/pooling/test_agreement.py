"""The agreement score, against closed forms and across solvers."""

import math

import pytest
from pytest import approx
from scipy.stats import norm

import lepcvx
from lepcvx.analysis import agreement, linear_program
from lepcvx.model import model
from validation.references import generate_mixed_review
from validation.reviews import generate_shaped_review


def test_agreement_of_two_proportions_is_difference_over_sum_of_errors(make_evidence):
    evidence = make_evidence("A, B", "100; P(A) = 20/100; P(B) = 50/100", "400; P(A) = 200/400")
    actual = lepcvx.pool(evidence, agreement=True).summary.agreement
    assert actual.score == approx(0.3 / (0.04 + 0.025), rel=1e-7)
    assert [figure.source.line for _, figure in actual.forcing] == [4, 8]


@pytest.mark.parametrize(
    ("first", "second", "score"),
    [
        ("P(A) in [0.1, 0.3]", "P(A) in [0.5, 0.9]", 0.5 / 0.3),
        ("P(B | A) = 20/100", "P(B | A) = 50/100", 0.3 / 0.09),  # P(A) = 0 is not feasible.
        ("P(A) = 0.3", "P(B | A) = 0.9", 0),
    ],
)
def test_agreement_with_bounds_and_conditions(make_evidence, first, second, score):
    result = lepcvx.pool(make_evidence("A, B", f"100; {first}", f"100; {second}"), agreement=True)
    assert result.summary.agreement.score == approx(score, abs=1e-6)


def test_agreement_approaches_zero_as_condition_vanishes(make_evidence):
    evidence = make_evidence("A, B", "100; P(A) = 0/100", "100; P(B | A) = 20/100")
    for case in (evidence, generate_mixed_review(103)):
        assert lepcvx.pool(case, agreement=True).summary.agreement.score < 1e-4


@pytest.mark.parametrize("case", [425, 465, "dense_11x30", "band_12x24"])
def test_agreement_and_range_are_independent_of_solver(monkeypatch, case):
    evidence = (
        generate_mixed_review(case) if isinstance(case, int) else lepcvx.parse(generate_shaped_review(case))
    )
    query = lepcvx.P(*(variable.is_(variable.levels[0]) for variable in evidence.variables[:2]))

    def solve_with_limits(max_simplex_rows, initial_row_count, max_narrow_entries):
        monkeypatch.setattr(linear_program, "MAX_SIMPLEX_ROWS", max_simplex_rows)
        monkeypatch.setattr(agreement, "INITIAL_ROW_COUNT", initial_row_count)
        monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", max_narrow_entries)
        result = lepcvx.pool(evidence, agreement=True)
        return result.summary.agreement.score, *result.range(query)

    assert solve_with_limits(0, 4, 512) == approx(solve_with_limits(10**9, 10**9, 10**9), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("studies", "expected"),
    [
        (["100; P(A) = 3/10; P(B | A) = 1/2; P(A & B) = 3/20"], False),
        (["100; P(A) = 3/10", "100; P(B | A) = 9/10"], False),
        (["100; P(A) = 3/10", "100; P(B) = 4/10", "1; OR(B | A) = 2 (1-4)"], False),
        (["100; P(A) = 3/10", "100; P(~A) = 7/10"], True),
        (["100; P(A) = 0/100", "50; P(A) = 0/50"], True),
        (["100; P(A) = 3/10", "100; P(A) <= 1/2"], True),
        (["100; P(A) = 3/10", "100; P(B | A) = 1/2", "100; P(A & B) = 3/20"], True),
        (["100; P(A) = 3/10", "100; P(A & B) = 1/2"], True),
    ],
)
def test_agreement_is_checkable_only_with_redundant_or_conflicting_figures(make_evidence, studies, expected):
    result = lepcvx.pool(make_evidence("A, B", *studies), agreement=True, intervals=False)
    assert result.summary.agreement.checkable == expected


@pytest.mark.parametrize("order", [1, -1])
def test_agreement_converges_beside_narrow_unrelated_ratios(make_evidence, order):
    studies = [
        "1; OR(Ill | Smoker) = 2 (1-4)",
        "1; OR(Ill | Smoker) = 3 (2-4.5)",
        "218; P(Ill) = 1/218",
        "1; OR(Ill | Stage = II vs Stage = I) = 1.36 (1.28-1.44); "
        "OR(Ill | Stage = III vs Stage = I) = 1.91 (1.80-2.03)",
    ]
    evidence = make_evidence("Ill, Smoker\nStage in {I, II, III}", *studies[::order])
    expected = math.log(1.5) / (math.log(2) + math.log(1.5)) * norm.ppf(0.975)
    assert lepcvx.pool(evidence, agreement=True).summary.agreement.score == approx(expected, rel=1e-5)
