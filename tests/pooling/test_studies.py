"""Presolve of a single study: exact feasibility, rounding intervals and linearized contrasts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

import lepcvx
from lepcvx.model.presolve.tableau import Tableau

row_strategy = st.lists(st.lists(st.integers(-3, 3), min_size=5, max_size=5), max_size=4)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(row_strategy)
def test_tableau_strict_feasibility_matches_linprog(rows):
    equations = [[*row, 0] for row in rows] + [[1] * 6]
    matrix = np.array(equations)[:, :-1]
    right_hand_side = np.array(equations)[:, -1]
    # With q = s + t and s >= 0, maximising t maximises the smallest entry of q.
    solution = linprog(
        [0] * 5 + [-1], A_eq=np.column_stack([matrix, matrix.sum(axis=1)]), b_eq=right_hand_side
    )
    tableau = Tableau(equations)
    assert (tableau.find_blocking_row() is None) == (solution.status == 0 and -solution.fun > 1e-9)
    if tableau.find_blocking_row() is None:
        point = tableau.find_interior_point()
        assert min(point) > 0
        assert (matrix.astype(object) @ point).tolist() == right_hand_side.tolist()


def test_infeasibility_error_names_minimum_subset(make_evidence):
    evidence = make_evidence("A, B, C", "10; P(C) = 1/2; P(A) = 1/5; P(B) = 1/2; P(A & B) = 3/10")
    with pytest.raises(
        lepcvx.InputError, match=r"\(line 5\) and .* \(line 7\) cannot both hold"
    ) as error_info:
        lepcvx.pool(evidence)
    assert error_info.value.source.line == 7


@pytest.mark.parametrize(
    "figures",
    [
        "P(B | A) = 1/2; P(A) = 0",
        "P(B | A) = 1/2; P(B | A) = 1/3",
        "P(A & NOT A) = 0.1",
        "P(A) = 1/3; P(A) = 333333333333333/1000000000000000",
        "P(A) = 1; P(NOT A) = 0.1",
        "P(A) < 1/2; P(A) >= 1/2",
        # These meet only at 0.25, which is not strictly within the rounding of either.
        "P(A) = 0.2; P(A) = 0.3",
    ],
)
def test_infeasible_figures_are_rejected(make_evidence, figures):
    with pytest.raises(lepcvx.InputError, match="cannot"):
        lepcvx.pool(make_evidence("A, B", f"10; {figures}"))


def test_rounding_relaxes_only_conflicting_figures(make_evidence):
    result = lepcvx.pool(
        make_evidence("A, B, C", "90; P(A & B) = 0.22; P(A & NOT B) = 0.33; P(A) = 0.56; P(C) = 0.1")
    )
    assert result.range("A") == approx((0.555, 0.56), abs=1e-9)
    assert result.range("C") == approx((0.1, 0.1), abs=1e-12)
    assert "within their rounding" in result.summary.notes[0]


def test_infeasibility_error_names_impossible_rule(make_evidence):
    with pytest.raises(lepcvx.InputError, match="`impossible:`"):
        lepcvx.pool(make_evidence("A, B; impossible: A & B", "10; P(A & B) = 0.1"))


def test_rules_excluding_every_outcome_are_rejected(make_evidence):
    with pytest.raises(lepcvx.InputError, match="rule out every outcome"):
        lepcvx.pool(make_evidence("A, B; impossible: A; impossible: NOT A", "10; P(B) = 0.1"))


@pytest.mark.parametrize(
    "figures",
    [
        "P(X) = 1/4; P(Y) = 3/10; risk ratio(Y | X) = 3",
        "P(X) = 1/4; P(Y) = 3/10; risk difference(Y | X) = 2/5",
        "P(X) = 1/4; P(Y) = 3/10; odds ratio(Y | X) = 6",
        "P(Y | NOT X) = 1/5; risk ratio(Y | X) = 3",
        "P(Y | NOT X) = 1/5; risk difference(Y | X) = 2/5",
        "P(Y | NOT X) = 1/5; odds ratio(Y | X) = 6",
    ],
)
def test_linearized_contrast_recovers_source_table(make_evidence, figures):
    result = lepcvx.pool(make_evidence("X, Y", f"100; {figures}"))
    assert [result.probability("Y | X"), result.probability("Y | NOT X")] == approx([0.6, 0.2], abs=1e-12)
    assert result.range("odds ratio(Y | X)") == approx((6, 6), abs=1e-9)


def test_nonlinear_contrast_error_names_missing_figures(make_evidence):
    with pytest.raises(lepcvx.InputError, match=r"Add P\(Y \| NOT X\), or both P\(X\) and P\(Y\)"):
        lepcvx.pool(make_evidence("X, Y", "100; P(X) = 1/4; odds ratio(Y | X) = 6"))
