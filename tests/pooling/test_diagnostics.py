"""Residuals, leave-one-out analysis, and the heterogeneity test for sparse tables."""

from dataclasses import replace

import pytest
from pytest import approx
from scipy.stats import chi2

import lepcvx
from validation import legacy, sparse_em
from validation.reviews import generate_random_review


def test_fit_lists_mistyped_figure_first():
    text = legacy.read_example("vte").replace("P(CA) = 21/288", "P(CA) = 81/288")
    worst = lepcvx.pool(lepcvx.parse(text)).summary.fit[0]
    assert text.splitlines()[worst.figure.source.line - 1] == "P(CA) = 81/288"
    assert worst.residual > 5


def test_leave_one_out_omits_grouped_rows_together(make_evidence):
    evidence = make_evidence("A", "10; group: g; P(A) = 0.1", "30; P(A) = 0.5", "10; group: G; P(A) = 0.3")
    omissions = lepcvx.pool(evidence, queries="A", leave_one_out=True).summary.leave_one_out
    assert [(omission.without, omission.queries[0].estimate) for omission in omissions] == [
        ("g", approx(0.5)),
        ("2", approx(0.2)),
    ]


@pytest.mark.parametrize(("seed", "bias"), [(3, 0), (7, 0), (35, 0.01)])
def test_leave_one_out_equals_pooling_remaining_studies(seed, bias):
    evidence = lepcvx.parse(generate_random_review(seed))
    omissions = lepcvx.pool(evidence, queries="A", bias=bias, leave_one_out=True).summary.leave_one_out
    for index, omission in enumerate(omissions):
        remaining = replace(evidence, studies=evidence.studies[:index] + evidence.studies[index + 1 :])
        expected = lepcvx.pool(remaining, bias=bias)
        (actual,) = omission.queries
        assert (actual.estimate, *actual.range) == approx(
            (expected.probability("A"), *expected.range("A")), abs=1e-7
        )


def test_heterogeneity_inflation_is_unchanged_by_missing_values():
    def compute_inflation(table):
        test = lepcvx.pool(lepcvx.read(table)).summary.heterogeneity
        return test.statistic / chi2.isf(test.p_value, test.df)

    table = sparse_em.generate_subjects(300, 4, missing=0.05).assign(study=list("ABCDEF") * 50)
    complete = compute_inflation(table[(table != "").all(axis=1)])
    assert complete > 1.05
    assert compute_inflation(table) == approx(complete, abs=0.03)
