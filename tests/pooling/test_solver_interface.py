"""What callers of the solver rely on: its convergence error, and the interface of the non-convex terms."""

from unittest.mock import DEFAULT, Mock

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import lepcvx
from lepcvx.model.build import build_model
from lepcvx.solve.driver import find_optimum
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.kkt.elimination import factorize_gram
from lepcvx.solve.kkt.sparse_system import SparseSystem
from lepcvx.solve.kkt.system import BorderedSystem
from lepcvx.solve.nonconvex.approximation import NonconvexTerms

RATIOS = """Ill, E, F
study
odds ratio(Ill | E) = 2 (1-4)
study
risk ratio(Ill | F) = 3 (2-4.5)
study
risk difference(Ill | E) = -0.02 (95% CI -0.05 to 0.01)
"""


def test_bordered_system_with_dependent_rows_raises_convergence_error():
    system = BorderedSystem(lambda rhs: rhs, np.ones((2, 3)))
    with pytest.raises(ConvergenceError, match="Singular"):
        system.solve_system(np.ones(3), 0.0)


def test_factorize_gram_with_indefinite_matrix_raises_convergence_error():
    with pytest.raises(ConvergenceError, match="not positive definite"):
        factorize_gram(np.eye(2), -2.0)


def test_sparse_system_with_indefinite_matrix_raises_convergence_error():
    system = SparseSystem(np.full(2, -2.0), sparse.csr_array(np.ones((1, 2))))
    system.uses_cg = False
    with pytest.raises(ConvergenceError):
        system.solve_system(np.ones(2))


def test_route_falls_back_when_a_factorization_fails(load_example, monkeypatch, caplog):
    expected = lepcvx.pool(load_example("vte")).distribution
    cholesky = Mock(wraps=np.linalg.cholesky)
    cholesky.side_effect = [np.linalg.LinAlgError("not definite"), *[DEFAULT] * 1000]
    monkeypatch.setattr(np.linalg, "cholesky", cholesky)
    with caplog.at_level("INFO", "lepcvx"):
        result = lepcvx.pool(load_example("vte"))
    assert (result.distribution, result.route) == (approx(expected, abs=1e-9), "interior point")
    assert caplog.messages == ["The conic route failed: not definite"]


def test_approximation_of_convex_problem_is_empty(load_example):
    optimum = find_optimum(build_model(load_example("toy"))[1])
    approximation = optimum.nonconvex_terms.approximate_at(optimum.iterate)
    assert approximation.is_exact
    assert (approximation.value, approximation.terms, approximation.vanishing_groups) == (0, (), [])
    assert approximation.residuals.size == approximation.equivalent_sizes.size == 0
    assert approximation.group_probabilities.tolist() == [1, 1]
    assert approximation.build_contrast_jacobian(column_offset=3).shape == (0, 3)
    assert optimum.convex_interior.terms == optimum.interior.terms


def test_contrast_jacobian_matches_central_differences():
    terms = NonconvexTerms(build_model(lepcvx.parse(RATIOS))[1])
    masses = np.linspace(0.1, 0.4, terms.partitions.cell_count)
    step = 1e-6
    differences = [
        terms.approximate_at_masses(masses + offset).contrasts
        - terms.approximate_at_masses(masses - offset).contrasts
        for offset in step * np.eye(len(masses))
    ]
    expected = np.array(differences).T / (2 * step)
    approximation = terms.approximate_at_masses(masses)
    assert approximation.build_contrast_jacobian().toarray() == approx(expected, abs=1e-7)
    selected = approximation.build_contrast_jacobian([2, 0], column_offset=2)
    assert selected.toarray() == approx(np.pad(expected[[2, 0]], [(0, 0), (2, 0)]), abs=1e-7)
