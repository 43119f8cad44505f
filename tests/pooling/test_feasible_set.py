"""A full table and the polytope of the same figures give the same answers through FeasibleSet."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from lepcvx.model.domain import Domain
from lepcvx.model.presolve.full_table import FullTableDetector
from lepcvx.model.presolve.polytope_builder import build_polytopes

# A pooled marginal on two booleans A and B, in row-major order.
OUTCOMES = np.arange(4)
MASSES = np.array([0.1, 0.2, 0.3, 0.4])


def build_polytope(evidence):
    return build_polytopes(Domain(evidence.variables), list(evidence.studies), [(0, 1)], {(0, 1): 0b1111})[0]


def compute_rank(feasible_set, is_tight):
    count, rows = feasible_set.split_measurements(OUTCOMES, MASSES, is_tight)
    return count + (np.linalg.matrix_rank(rows) if rows.size else 0)


@pytest.mark.parametrize("representation", ["table", "polytope"])
def test_feasible_set_of_a_complete_table(make_evidence, representation):
    evidence = make_evidence(
        "A, B", "10; P(A & B) = 1/10; P(NOT A & B) = 3/10; P(A & NOT B) = 2/10; P(NOT A & NOT B) = 4/10"
    )
    domain = Domain(evidence.variables)
    if representation == "table":
        feasible_set = FullTableDetector(domain).detect_table(evidence.studies[0])
    else:
        feasible_set = build_polytope(evidence)
    rows = feasible_set.build_figure_rows()
    values, row_indices, cells = rows.numerator
    numerators = sparse.coo_array((values, (row_indices, cells)))
    expected = np.array([0.1, 0.3, 0.2, 0.4])
    assert numerators @ feasible_set.fixed_distribution == approx(expected)
    assert feasible_set.figure_bounds == approx(np.column_stack([expected, expected]))
    assert rows.is_unconditional.all()
    assert feasible_set.figure_efficiencies.tolist() == [1] * 4
    assert feasible_set.find_active_figures(pytest.fail).all()
    assert not feasible_set.has_inequalities
    assert sorted(feasible_set.compute_cohort_masses(OUTCOMES, MASSES)) == approx(MASSES)
    assert compute_rank(feasible_set, pytest.fail) == 4
    centred_indicator = np.array([[-0.6, 0.4]])
    assert feasible_set.find_measured_tables(domain, (1,), centred_indicator, OUTCOMES, MASSES, pytest.fail)


@pytest.mark.parametrize("is_tight", [False, True])
def test_polytope_measures_an_inequality_only_if_tight(make_evidence, is_tight):
    evidence = make_evidence("A, B", "10; P(A) = 7/10; P(B) >= 6/10")
    polytope = build_polytope(evidence)
    # The indicators of A and of B, centred at their pooled means.
    tables = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) - np.array([[0.7], [0.6]])
    measured = polytope.find_measured_tables(
        Domain(evidence.variables), (0, 1), tables, OUTCOMES, MASSES, lambda _: is_tight
    )
    assert polytope.has_inequalities
    assert polytope.figure_bounds.tolist() == [[0.7, 0.7], [0.6, np.inf]]
    assert measured.tolist() == polytope.find_active_figures(lambda _: is_tight).tolist() == [True, is_tight]
    assert compute_rank(polytope, lambda _: is_tight) == 2 + is_tight
