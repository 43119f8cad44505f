"""A count of 0 is one figure: it does not measure the outcomes that it excludes."""

import pytest
from pytest import approx

import lepcvx
from lepcvx.formats import parse_query
from validation.brute import DenseProblem
from validation.optimal_set import compute_identified_range

SECOND_COHORT = "198; P(Ill) = 86/198; P(A | Ill) = 66/86; P(B | Ill) = 64/86"
QUERIES = ("A | Ill", "B | Ill", "A & B | Ill", "B | Ill & ~A", "A OR B | Ill", "Ill & ~A & B")


def pool_two_cohorts(make_evidence, positive_count):
    first = f"225; P(Ill) = 55/225; P(A | Ill) = {positive_count}/55; P(B | Ill) = 45/55"
    return lepcvx.pool(make_evidence("Ill, A, B", first, SECOND_COHORT), intervals=False)


def test_range_of_uncrossed_tests_equals_frechet_bounds(make_evidence):
    result = pool_two_cohorts(make_evidence, 55)
    expected = ((121 + 109 - 141) / 141, 109 / 141)
    assert result.range("A & B | Ill") == approx(expected, abs=1e-8)
    quantity = parse_query("A & B | Ill", result.evidence.variables).quantity
    dense_range = compute_identified_range(DenseProblem(result.evidence), result.distribution, quantity)
    assert dense_range == approx(expected, abs=1e-7)


@pytest.mark.parametrize("positive_count", [0, 1, 54, 55])
def test_fixed_queries_and_df_do_not_depend_on_zero_count(make_evidence, positive_count):
    result = pool_two_cohorts(make_evidence, positive_count)
    assert [result.answer(query).fixed for query in QUERIES] == [True, True, False, False, False, False]
    assert result.summary.heterogeneity.df == 3


def test_zero_counts_that_determine_a_study_do_not_cross_its_variables(make_evidence):
    evidence = make_evidence("A, B", "50; P(A) = 0/50; P(B) = 0/50", "150; P(A) = 60/150; P(B) = 80/150")
    result = lepcvx.pool(evidence, intervals=False)
    assert result.range("A & B") == approx((0, 0.3), abs=1e-8)
    assert result.summary.heterogeneity.df == 2


def test_pooled_value_of_one_fixes_the_conjunction(make_evidence):
    evidence = make_evidence("A, B", "50; P(A) = 50/50; P(B) = 20/50", "50; P(A) = 50/50; P(B) = 30/50")
    assert lepcvx.pool(evidence, intervals=False).range("A & B") == approx((0.5, 0.5))


def test_cells_omitted_from_a_recruited_table_are_measured(make_evidence):
    table = "40; recruited within: Ill; P(A & B) = 30/40; P(A & ~B) = 10/40"
    other = "60; recruited within: Ill; P(A & B) = 20/60; P(A & ~B) = 10/60; P(~A & B) = 18/60"
    result = lepcvx.pool(make_evidence("Ill, A, B", table, other), intervals=False)
    assert result.range("~A & B | Ill") == approx((0.18, 0.18))
    assert result.summary.heterogeneity.df == 3


def test_bounds_without_slack_are_all_equalities(make_evidence):
    evidence = make_evidence("A, B", "50; P(A) >= 1/2; P(~A & B) >= 1/2", "50; P(B | A) = 1/2")
    assert lepcvx.pool(evidence, intervals=False).range("~A & B") == approx((0.5, 0.5))
