"""Ranges over the optimal face and the identified set, against closed forms and brute force."""

import numpy as np
import pytest
from pytest import approx

import lepcvx
from lepcvx.analysis import linear_program
from lepcvx.analysis.ranges import subtree
from lepcvx.model import model
from validation.brute import DenseProblem
from validation.optimal_set import OptimalSet, compute_identified_range
from validation.references import choose_query
from validation.reviews import generate_shaped_review

# The two studies have disjoint supports, so P(A) = 1/2 and P(B | A) = 0.3 at every optimum, and P(B | ~A)
# is free. The pooled P(B) is 0.15 + P(B | ~A) / 2, and 0.4 at the maximum-entropy optimum.
DISJOINT_STUDIES = ("100; P(A) = 1; P(B) = 3/10", "100; P(A) = 0")


def test_range_from_two_margins_equals_frechet_bounds(make_evidence):
    result = lepcvx.pool(make_evidence("A, B", "10; P(A) = 0.7", "10; P(B) = 0.6"))
    assert result.range("A & B") == approx((0.3, 0.6), abs=1e-9)
    assert result.range("A | B") == approx((0.5, 1), abs=1e-9)
    assert result.probability("A & B") == approx(0.42, abs=1e-12)
    assert (result.answer("A").fixed, result.answer("A & B").fixed) == (True, False)


@pytest.mark.parametrize("link_count", [30, 300])
def test_range_across_long_chain_equals_union_bound(make_evidence, link_count):
    # Each link flips 1 subject in 1,000, and at the minimum no subject flips twice.
    links = [f"10; P(X{i}) = 1/2; P(X{i + 1}) = 1/2; P(X{i} & ~X{i + 1}) = 1/2000" for i in range(link_count)]
    result = lepcvx.pool(make_evidence(" ".join(f"X{i}" for i in range(link_count + 1)), *links))
    assert result.probability(f"X{link_count} | X0") == approx((1 + 0.998**link_count) / 2, abs=1e-10)
    assert result.range(f"X{link_count} | X0") == approx((1 - link_count / 1000, 1), abs=1e-7)


@pytest.mark.parametrize(("case", "max_simplex_rows"), [(1, 0), (1, 10**9), (2, 0)])
def test_range_includes_outcomes_added_by_column_generation(
    monkeypatch, read_regression, case, max_simplex_rows
):
    monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", 8)
    monkeypatch.setattr(linear_program, "MAX_SIMPLEX_ROWS", max_simplex_rows)
    evidence = read_regression(f"late_outcomes_{case}")
    result = lepcvx.pool(evidence)
    query = choose_query(evidence, 2)
    dense = DenseProblem(evidence)
    endpoints = OptimalSet(dense, result.distribution).range(query.quantity)
    endpoints += compute_identified_range(dense, result.distribution, query.quantity)
    assert result.range(query) == approx(
        (min(endpoints), max(endpoints)), abs=1e-9 if max_simplex_rows else 1e-6
    )


def test_margin_is_not_fixed_without_determining_figures(make_evidence):
    margins = lepcvx.pool(make_evidence("A, B, C", "10; P(A) = 0.3; P(B | A) = 0.5")).summary.margins
    assert [margin.fixed for margin in margins] == [True, False, False]


def test_conditional_is_not_fixed_by_heterogeneous_margins(make_evidence):
    studies = [
        f"1000; P(E) = {exposed}/1000; P(Ill) = {ill}/1000"
        for exposed, ill in ((200, 260), (500, 350), (800, 440))
    ]
    assert not lepcvx.pool(make_evidence("Ill, E", *studies)).answer("Ill | E").fixed


def test_range_is_omitted_with_note_for_too_many_variables():
    result = lepcvx.pool(lepcvx.parse(generate_shaped_review("star_30x29")))
    hub, *others = (variable.name for variable in result.evidence.variables)
    answer = result.answer(f"{' OR '.join(others)} | {hub}")
    all_false_probability = np.prod([result.probability(f"NOT {name} | {hub}") for name in others])
    assert answer.estimate == approx(1 - all_false_probability, abs=1e-12)
    assert answer.range is None and "Ask about fewer" in answer.note


@pytest.mark.parametrize("method", ["conic", "iterative"])
def test_range_of_undefined_conditional_is_omitted_with_note(make_evidence, method):
    evidence = make_evidence("A, B", "50; P(B | A) = 45/50", "50; P(B | A) = 30/50")
    answer = lepcvx.pool(evidence, method=method, as_written=True).answer("B | A")
    assert (answer.estimate, answer.range, answer.interval) == (None, None, None)
    assert "A figure for P(A) would settle it" in answer.note


def test_conditional_table_cell_is_unbounded_for_unobserved_combination(load_example):
    table = lepcvx.pool(load_example("risk_factors"), table="Disease | FactorA, FactorB").summary.table
    ranges = {levels: answer.range for levels, _, answer in table.rows}
    assert len(ranges) == 4
    assert ranges["true", "true"] == (0, 1)
    assert ranges["false", "false"] == approx((0.192, 0.192), abs=0.003)


def test_range_of_reported_figure_covers_all_optima(make_evidence):
    result = lepcvx.pool(make_evidence("A, B", *DISJOINT_STUDIES), as_written=True)
    assert result.range("B") == approx((0.15, 0.65), abs=1e-7)
    assert [margin.fixed for margin in result.summary.margins] == [True, False]


def test_range_of_function_of_reported_figures_covers_all_optima(make_evidence):
    result = lepcvx.pool(make_evidence("A, B", *DISJOINT_STUDIES), as_written=True)
    assert result.range("P(B) - P(A)") == approx((-0.35, 0.15), abs=1e-7)


def test_range_of_unreported_probability_covers_all_optima(make_evidence):
    # The Frechet bounds are (0.3, 0.4) at P(B) = 0.4, and widen as P(B) runs from 0.15 to 0.65.
    result = lepcvx.pool(make_evidence("A, B, C", *DISJOINT_STUDIES, "100; P(C) = 9/10"), as_written=True)
    assert result.range("B & C") == approx((0.05, 0.65), abs=1e-7)


def test_range_of_function_at_stationary_point_is_not_fixed(make_evidence):
    # With t = P(A & B) in [0, 1/2], the function is t (1/2 - t), and the estimate is its maximum.
    result = lepcvx.pool(make_evidence("A, B", "100; P(A) = 1/2", "100; P(B) = 1/2"), intervals=False)
    answer = result.answer("P(A & B) * P(A & ~B)")
    assert answer.estimate == approx(1 / 16)
    assert answer.range == approx((0, 1 / 4), abs=1e-7)
    assert not answer.sharp


def test_range_of_function_is_fixed_when_its_probabilities_are_not(make_evidence):
    result = lepcvx.pool(make_evidence("A, B", "100; P(A) = 3/10", "100; P(B) = 6/10"), intervals=False)
    answer = result.answer("P(A & B) + P(A & ~B)")
    assert answer.fixed
    assert answer.range == approx((0.3, 0.3))


def test_margin_constant_on_optima_is_not_fixed_unless_identified(make_evidence):
    # Every optimum has P(A) = 0, which no figure reports.
    evidence = make_evidence("A, B, C", "50; P(B | A) = 45/50", "50; P(B | A) = 30/50", "50; P(C) = 1/2")
    margins = lepcvx.pool(evidence, as_written=True).summary.margins
    assert [margin.fixed for margin in margins] == [False, False, True]


def test_margins_of_markov_chain_are_fixed_beyond_one_subtree(make_evidence, monkeypatch):
    # P(X0) and the transition probabilities determine every margin, but no subtree without X0 does.
    monkeypatch.setattr(subtree, "LARGE_TREE_SEPARATOR_SIZE", 0)
    transitions = [f"100; P(X{i + 1} | X{i}) = 0.9; P(X{i + 1} | ~X{i}) = 0.1" for i in range(20)]
    evidence = make_evidence(" ".join(f"X{i}" for i in range(21)), "100; P(X0) = 3/10", *transitions)
    margins = lepcvx.pool(evidence, as_written=True).summary.margins
    assert all(margin.fixed for margin in margins)


@pytest.mark.parametrize(
    ("figures", "query", "expected"),
    [
        ("P(B | A) = 9/10; P(B | ~A) = 2/10", "A | B", "and so would one that reports P(A)."),
        ("P(A) = 3/10; P(B) = 6/10", "A & B", "as would a table that crosses"),
    ],
)
def test_note_suggests_margin_only_if_it_fixes_query(make_evidence, figures, query, expected):
    result = lepcvx.pool(make_evidence("A, B", f"100; {figures}"), as_written=True, intervals=False)
    assert expected in result.answer(query).note


@pytest.mark.parametrize("order", [1, -1])
def test_bound_without_multiplier_does_not_fix_its_probability(make_evidence, order):
    studies = [
        "100; P(Ill) = 3/100; sensitivity(Scan, Ill) = 3/3; specificity(Scan, Ill) = 91/97",
        "1; OR(Ill | Smoker) = 1.46 (95% CI 0.99 to 2.17)",
        "897; P(Scan) = 134/897; P(Ill | Scan) = 35/134",
        "64; P(Smoker) <= 0.38",
    ]
    evidence = make_evidence(", ".join(["Ill", "Scan", "Smoker"][::order]), *studies[::order])
    assert lepcvx.pool(evidence, intervals=False).range("Smoker") == approx((0, 0.38), abs=1e-7)


def test_margin_and_query_agree_where_two_contrasts_are_nearly_dependent(make_evidence):
    evidence = make_evidence(
        "Ill, Smoker",
        "297; P(Ill) = 131/297",
        "1; RD(Ill | Smoker) = -15.547% (-37.548% to 6.454%)",
        "1; OR(Ill | Smoker) = 0.59 (95% CI 0.56 to 0.63)",
    )
    result = lepcvx.pool(evidence, intervals=False)
    assert result.summary.margins[1].fixed == result.answer("Smoker").fixed
