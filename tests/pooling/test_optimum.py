"""The optimum, its certificate and its tie-breaks."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from threadpoolctl import threadpool_info

import lepcvx
from lepcvx.model import model
from lepcvx.model.build import build_model
from lepcvx.solve import conic, settings
from lepcvx.solve.certificate import compute_certificate
from lepcvx.solve.driver import find_optimum
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.terms import projection
from lepcvx.solve.terms.objective import build_convex_terms
from validation import references, suite
from validation.reviews import generate_random_review, generate_shaped_review, get_known_answer

TOY_OPTIMUM = [143 / 272, 429 / 1360, 0, 27 / 170]


def test_pool_toy_example_matches_closed_form(load_example):
    result = lepcvx.pool(load_example("toy"))
    assert result.distribution == approx(TOY_OPTIMUM, abs=1e-13)
    assert result.distribution[2] == 0
    assert (result.unique, result.certified, result.rule) == (True, True, "maxent")


def test_pool_vte_example_matches_reference(load_example):
    result = lepcvx.pool(load_example("vte"))
    assert result.probability("CA") == approx(0.0780615, abs=5e-8)
    assert result.objective == approx(0.0251554228, abs=5e-11)
    assert result.gap < 1e-12


def test_pool_impossible_outcomes_have_zero_probability(load_example):
    result = lepcvx.pool(load_example("vte_impossible"))
    assert result.probability("REC & NOT CA") == result.probability("ESC & NOT ESS") == 0


@pytest.mark.parametrize(("bound", "expected"), [("<= 0.2", 0.35), ("<= 0.7", 0.5), ("in [0.6, 0.9]", 0.55)])
def test_inequality_affects_optimum_only_if_active(make_evidence, bound, expected):
    result = lepcvx.pool(make_evidence("A", "50; P(A) = 0.5", f"50; P(A) {bound}"))
    assert result.probability("A") == approx(expected, abs=1e-12)
    assert result.summary.heterogeneity.df == (expected != 0.5)


def test_pool_rare_events_and_small_studies_keep_relative_accuracy(make_evidence):
    result = lepcvx.pool(make_evidence("A, B", "1000000000; P(A) = 1e-9", "10; P(A) = 3e-9; P(B | A) = 1/4"))
    assert result.probability("A") == approx((1 + 3e-8) / (1e9 + 10), rel=1e-6)
    assert result.probability("B | A") == approx(0.25, abs=1e-6)


# The weight of each value of A is the exponential of its entropy (maxent), or its outcome count (centre).
@pytest.mark.parametrize(
    ("rule", "expected"), [("maxent", 1 / (1 + 2 * 0.25**0.25 * 0.75**0.75)), ("centre", 1 / 2)]
)
def test_tie_break_single_conditional_matches_closed_form(make_evidence, rule, expected):
    result = lepcvx.pool(make_evidence("A, B", "1; P(B | A) = 1/4"), tie_break=rule)
    assert (result.probability("A"), result.unique, result.rule) == (approx(expected, abs=1e-11), False, rule)


def test_bias_acts_as_uniform_study(make_evidence):
    result = lepcvx.pool(make_evidence("A", "1; P(A) = 0.1"), bias=0.25)
    assert (result.probability("A"), result.rule) == (approx(0.2, abs=1e-12), "bias")
    assert result.objective == approx(0.1 * np.log(0.1 / 0.2) + 0.9 * np.log(0.9 / 0.8), abs=1e-12)
    assert result.range("A") == approx((0.1, 0.1))


@pytest.mark.parametrize(("given_b", "unique"), [("1/2", False), ("1", True)])
def test_unique_joint_requires_one_deterministic_side_per_separator_value(make_evidence, given_b, unique):
    evidence = make_evidence(
        "A, B, C",
        f"1; P(B) = 1/2; P(A | B) = {given_b}; P(A | NOT B) = 1/2",
        "1; P(B) = 1/2; P(C | B) = 1/2; P(C | NOT B) = 0",
    )
    assert lepcvx.pool(evidence).unique == unique


@pytest.mark.parametrize("name", ["chain_40x80", "sparse_30x60"])
def test_pool_network_matches_closed_form(name):
    result = lepcvx.pool(lepcvx.parse(generate_shaped_review(name)))
    expected = get_known_answer(name)
    assert result.objective == approx(expected.objective, abs=1e-11)
    assert list(map(result.probability, expected.margins)) == approx(
        list(expected.margins.values()), abs=5e-8
    )
    assert result.distribution is None


@pytest.mark.parametrize("name", ["dense_11x30", "wide_11x3"])
def test_column_generation_matches_full_working_set(monkeypatch, name):
    evidence = lepcvx.parse(generate_shaped_review(name))
    assert build_model(evidence)[1].wide_clique_ranks
    generated = lepcvx.pool(evidence)
    interval = generated.sampling_interval("V_aab | V_aaa")
    monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", 10**6)
    expected = lepcvx.pool(evidence)
    assert generated.distribution == approx(expected.distribution, abs=1e-9)
    assert interval == approx(expected.sampling_interval("V_aab | V_aaa"), abs=1e-5)


def test_column_generation_finds_all_tied_outcomes(monkeypatch, read_regression):
    evidence = read_regression("tied_outcomes")
    monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", 10**6)
    expected = lepcvx.pool(evidence).distribution
    monkeypatch.setattr(model, "MAX_NARROW_CLIQUE_ENTRIES", 8)
    assert lepcvx.pool(evidence).distribution == approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_gap_bounds_suboptimality_at_random_iterate(seed):
    optimum = find_optimum(build_model(references.generate_mixed_review(seed))[1])
    working_set = optimum.interior.working_set
    x = working_set.normalize_marginals(np.random.default_rng(seed).uniform(0.1, 1, len(working_set)))
    certificate = compute_certificate(
        Iterate.from_tables(working_set, x, build_convex_terms(working_set.model))
    )
    assert -1e-12 <= certificate.value - optimum.objective <= certificate.gap + 1e-12


@pytest.mark.parametrize("name", ["toy", "crime", "vte", "risk_factors"])
def test_conic_route_solves_examples_before_polishing(load_example, name):
    result = lepcvx.pool(load_example(name))
    assert (result.route, json.loads(result.to_json())["route"]) == ("conic", "conic")
    assert result.trace[0].objective == approx(result.objective, abs=1e-5)
    interior = find_optimum(build_model(load_example(name))[1]).interior
    conic_iterate = conic.solve_program(interior.working_set, interior.terms)
    for actual, expected in zip(conic_iterate.terms, interior.terms, strict=True):
        assert actual.prices * expected.z == approx(expected.prices * expected.z, abs=1e-4)


def test_route_is_interior_point_for_wide_clique():
    assert lepcvx.pool(lepcvx.parse(generate_shaped_review("dense_11x30"))).route == "interior point"


def test_certificate_rejects_untilted_multipliers(load_example):
    iterate = find_optimum(build_model(load_example("toy"))[1]).iterate
    untilted = tuple(replace(term, y=0 * term.y + 1e-9) for term in iterate.terms)
    assert not compute_certificate(replace(iterate, terms=untilted)).is_optimal


def test_route_falls_back_and_logs_when_clarabel_stalls(load_example, monkeypatch, caplog):
    monkeypatch.setattr(conic, "solve_program", Mock(side_effect=ConvergenceError("stalled")))
    with caplog.at_level("INFO", "lepcvx"):
        result = lepcvx.pool(load_example("toy"))
    assert (result.distribution, result.route) == (approx(TOY_OPTIMUM, abs=1e-12), "interior point")
    assert caplog.messages == ["The conic route failed: stalled"]


def test_pool_raises_solve_error_without_certificate(load_example, monkeypatch):
    monkeypatch.setattr(settings, "MAX_POLISH_STEPS", 0)
    monkeypatch.setattr(settings, "MAX_PATH_STEPS", 1)
    with pytest.raises(lepcvx.SolveError, match="no answer could be certified"):
        lepcvx.pool(load_example("vte"))


# Each of these once stalled the polish or the tie-break.
@pytest.mark.parametrize(
    "name",
    [
        *(f"polish_stall_{number}" for number in range(1, 10)),
        # The tie-break reaches its iteration limit, and the multipliers are fitted again for the certificate.
        "tie_break_iteration_limit",
        # A Cholesky factor needs a larger shift.
        "cholesky_shift_1",
        "cholesky_shift_2",
    ],
)
def test_pool_regression_matches_brute_force(read_regression, name):
    deviations = references.compare_with_brute_force(suite.pool_as_written, read_regression(name))
    for check, deviation in deviations.items():
        assert deviation <= suite.BRUTE_FORCE_TOLERANCES[check]


def test_iterative_method_stops_on_certificate(load_example):
    result = lepcvx.pool(load_example("toy"), method="iterative")
    assert (result.certified, result.rule) == (True, "iterative")
    assert result.distribution == approx(TOY_OPTIMUM, abs=1e-7)
    assert result.trace[-1].gap <= 1e-9 < result.trace[-2].gap
    assert not lepcvx.pool(load_example("toy"), method="iterative", max_iterations=5).certified


def test_projection_step_count_stays_low_as_outcomes_vanish(load_example, monkeypatch):
    step_spy = Mock(wraps=projection._compute_feasible_step)
    monkeypatch.setattr(projection, "_compute_feasible_step", step_spy)
    lepcvx.pool(load_example("vte"), method="iterative", max_iterations=400)
    assert step_spy.call_count < 4 * 400


def test_formulate_accepts_additional_constraint(load_example, make_evidence):
    program = lepcvx.formulate(load_example("toy"))
    assert program.problem.solve(cp.CLARABEL) == approx(0.0095018018, abs=1e-7)
    program = lepcvx.formulate(make_evidence("A", "1; P(A) = 0.1"))
    problem = cp.Problem(
        program.problem.objective, [*program.problem.constraints, program.probability("A") >= 0.2]
    )
    assert problem.solve(cp.CLARABEL) == approx(0.1 * np.log(0.1 / 0.2) + 0.9 * np.log(0.9 / 0.8), abs=1e-7)


def test_formulate_large_program_supports_declared_queries():
    evidence = lepcvx.parse(generate_shaped_review("tree_15x14"))
    with pytest.raises(lepcvx.InputError, match="queries="):
        lepcvx.formulate(evidence).probability("V_aah & V_aao")
    assert lepcvx.formulate(evidence, queries="V_aah & V_aao").probability("V_aah & V_aao").is_affine()


def test_pool_in_threads_matches_serial_and_restores_blas_limits():
    def compute_estimates(seed):
        result = lepcvx.pool(lepcvx.parse(generate_random_review(seed)))
        return [*result.distribution, *result.interval("A")]

    expected = np.concatenate(list(map(compute_estimates, range(8))))
    initial_limits = threadpool_info()
    with ThreadPoolExecutor(4) as executor:
        assert np.concatenate(list(executor.map(compute_estimates, range(8)))) == approx(expected, abs=1e-9)
    assert threadpool_info() == initial_limits
