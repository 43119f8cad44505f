"""The duality gap (7) accepts an optimum, and rejects suboptimal, infeasible and dual infeasible iterates.

Each iterate is built from a closed form, so that no solver takes part, and has one defect only.
"""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.special import rel_entr

from lepcvx.model.build import build_model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.certificate import (
    Certificate,
    compute_certificate,
    compute_infeasibility,
    compute_lower_bound,
)
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.terms.objective import LinearTerm, build_convex_terms


def compute_binary_divergence(first, second):
    return rel_entr(first, second) + rel_entr(1 - first, 1 - second)


# The minimum of the objective for equal studies with P(A) = 0.5 and P(A) = 0.2. It is at P(A) = 0.35.
MINIMUM = (compute_binary_divergence(0.5, 0.35) + compute_binary_divergence(0.2, 0.35)) / 2


@pytest.fixture
def build_iterate(make_evidence):
    """Return a builder of iterates with fitted multipliers. For one variable, x is [P(NOT A), P(A)]."""

    def build_fitted_iterate(x, *figures, variables="A"):
        evidence = make_evidence(variables, *(f"50; {figure}" for figure in figures))
        model = build_model(evidence, as_written=True)[1]
        return Iterate.from_tables(
            WorkingSet.from_possible_outcomes(model), np.array(x), build_convex_terms(model)
        )

    return build_fitted_iterate


def build_outcome_cells(iterate):
    """Return a partition with one cell per outcome of the first variable."""
    return PartitionStack.from_partitions([Partition.from_scope(iterate.working_set.model.domain, (0,))])


def add_term(iterate, term):
    return iterate.replace_terms(len(iterate.terms), [term])


def tilt_polytope(iterate, probability):
    """Return `iterate` with the multipliers that give its one polytope study P(A) = `probability`."""
    divergence, *other_terms = iterate.terms
    cell_of_outcome = divergence.partitions.members[0].labels
    masses = np.zeros(2)
    masses[cell_of_outcome] = 1 - probability, probability
    y = np.linalg.solve(divergence.batch.row_blocks[0][0].T, np.log(masses / divergence.z))
    return replace(iterate, terms=(divergence.move_to(divergence.z, y), *other_terms))


@pytest.mark.parametrize(
    ("gap", "expected"), [(0.0, True), (1e-9, True), (1.01e-9, False), (np.inf, False), (np.nan, False)]
)
def test_certificate_threshold_is_the_documented_gap(gap, expected):
    assert Certificate(0.0, gap).is_optimal == expected


@pytest.mark.parametrize("figure", ["P(A) = 10/50", "P(A) <= 0.2"])
def test_certificate_accepts_optimum(build_iterate, figure):
    iterate = build_iterate([0.65, 0.35], "P(A) = 25/50", figure)
    certificate = compute_certificate(iterate)
    assert certificate.is_optimal
    assert (certificate.value, compute_lower_bound(iterate)) == approx((MINIMUM, MINIMUM), abs=1e-13)


@pytest.mark.parametrize("figure", ["P(A) = 10/50", "P(A) <= 0.2"])
@pytest.mark.parametrize("probability", [0.01, 0.3, 0.35 - 1e-8, 0.35 + 1e-8, 0.99])
def test_certificate_rejects_suboptimal_iterate(build_iterate, figure, probability):
    iterate = build_iterate([1 - probability, probability], "P(A) = 25/50", figure)
    certificate = compute_certificate(iterate)
    assert compute_infeasibility(iterate) < 1e-12
    assert not certificate.is_optimal
    assert certificate.gap >= certificate.value - MINIMUM


def test_certificate_rejects_optimum_of_incomplete_working_set(build_iterate):
    # The iterate is optimal over NOT A alone, but the excluded outcome A has a price that is higher by 1.
    iterate = build_iterate([0.5, 0.5], "P(A) <= 0.7")
    iterate = add_term(iterate, LinearTerm(build_outcome_cells(iterate), np.array([0.0, -1.0])))
    working_set = iterate.working_set.select_entries(np.array([True, False]))
    restricted = Iterate.from_tables(working_set, np.ones(1), iterate.terms)
    assert compute_infeasibility(restricted) < 1e-12
    assert compute_certificate(restricted).gap == approx(1)


def test_certificate_rejects_table_with_wrong_total(build_iterate):
    # With no terms the objective equals the lower bound, so only the infeasibility shows the defect.
    iterate = replace(build_iterate([0.5, 0.5], "P(A) = 25/50"), x=np.array([0.5, 0.501]), terms=())
    assert compute_certificate(iterate).gap == approx(1e-3)


def test_certificate_rejects_negative_entry(build_iterate):
    iterate = replace(build_iterate([0.5, 0.5], "P(A) = 25/50"), x=np.array([1.001, -0.001]), terms=())
    assert compute_certificate(iterate).gap == approx(1e-3)


def test_certificate_rejects_cliques_that_disagree_on_separator(build_iterate):
    figures = "P(A | B) <= 0.9", "P(C | B) <= 0.9"
    assert compute_certificate(build_iterate([0.25] * 8, *figures, variables="A, B, C")).is_optimal
    iterate = build_iterate([0.25] * 4 + [0.4, 0.2, 0.2, 0.2], *figures, variables="A, B, C")
    assert iterate.terms[0].violation < 1e-12
    assert compute_certificate(iterate).gap == approx(0.1)


@pytest.mark.parametrize("figure", ["P(A | B) = 0.2", "P(A | B) <= 0.2", "P(A | B) >= 0.8"])
def test_certificate_rejects_study_distribution_outside_its_polytope(build_iterate, figure):
    # With multipliers of 0 the study's distribution is x, and the objective equals the lower bound.
    iterate = build_iterate([0.25] * 4, figure, variables="A, B")
    iterate = replace(iterate, terms=tuple(term.move_to(term.z, 0 * term.y) for term in iterate.terms))
    certificate = compute_certificate(iterate)
    assert certificate.value == compute_lower_bound(iterate) == 0
    assert certificate.gap > 0.1


def test_certificate_does_not_cancel_infeasibility_against_negative_gap(build_iterate):
    # An x that sums to more than 1 has an objective below the minimum, by about its infeasibility.
    optimum = build_iterate([0.65, 0.35], "P(A) = 25/50", "P(A) = 10/50")
    certificate = compute_certificate(optimum.move_to(optimum.x * (1 + 1e-6)))
    assert certificate.value == approx(MINIMUM - 1e-6, abs=1e-11)
    assert certificate.gap == approx(2e-6, rel=1e-4)


def test_certificate_rejects_negative_bound_multiplier(build_iterate):
    # P(A) = 0.6 would be optimal if the bound were the equality P(A) = 0.7. The true minimum is 0, at 0.5.
    iterate = tilt_polytope(build_iterate([0.4, 0.6], "P(A) = 25/50", "P(A) <= 0.7"), 0.7)
    certificate = compute_certificate(iterate)
    assert (iterate.bound_multipliers < 0).all()
    assert compute_infeasibility(iterate) < 1e-12
    unclipped_bound = sum(term.dual_value for term in iterate.terms) - iterate.max_price
    assert unclipped_bound == approx(certificate.value, abs=1e-13)
    assert compute_lower_bound(iterate) <= 0
    assert certificate.gap >= certificate.value > 0.01


@pytest.mark.parametrize("seed", range(20))
def test_lower_bound_holds_for_multipliers_of_any_sign(build_iterate, seed):
    optimum = build_iterate([0.65, 0.35], "P(A) = 25/50", "P(A) in [0.1, 0.2]")
    random = np.random.default_rng(seed)
    terms = tuple(term.move_to(term.z, term.y + random.normal(0, 0.5, len(term.y))) for term in optimum.terms)
    assert compute_lower_bound(replace(optimum, terms=terms)) <= MINIMUM


def test_certificate_uses_best_of_dual_candidates(build_iterate):
    optimum = build_iterate([0.65, 0.35], "P(A) = 25/50", "P(A) = 10/50")
    poor_dual = replace(optimum, terms=tuple(term.move_to(term.z, term.y * [2, 1]) for term in optimum.terms))
    assert not compute_certificate(poor_dual).is_optimal
    assert compute_certificate(poor_dual, optimum, poor_dual).is_optimal
    # Exact multipliers give the exact excess of a suboptimal iterate, and do not hide it.
    certificate = compute_certificate(
        Iterate.from_tables(optimum.working_set, np.array([0.5, 0.5]), optimum.terms), optimum, poor_dual
    )
    assert certificate.gap == approx(certificate.value - MINIMUM, abs=1e-13)


def test_certificate_accepts_optimum_with_linear_term(build_iterate):
    iterate = build_iterate([0.8, 0.2], "P(A) = 25/50")
    linear = LinearTerm(build_outcome_cells(iterate), np.array([0.5 / 0.8, 0.5 / 0.2]), constant=3.0)
    assert compute_certificate(add_term(iterate, linear)).is_optimal


@pytest.mark.parametrize("x", [[np.nan, 0.5], [1.0, 0.0]])
@np.errstate(all="ignore")
def test_certificate_gap_is_infinite_for_non_finite_objective(build_iterate, x):
    assert compute_certificate(build_iterate(x, "P(A) = 25/50")).gap == np.inf
