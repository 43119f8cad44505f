"""Each fast path gives the same result as the general method."""

from dataclasses import dataclass

import numpy as np
import pytest
from pytest import approx

import lepcvx
from lepcvx.analysis import influence
from lepcvx.analysis.intervals import subtree_problem
from lepcvx.analysis.ranges import subtree
from lepcvx.model import partition, study_parts
from lepcvx.model.build import build_model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.solve import conic, driver
from lepcvx.solve.terms import objective
from lepcvx.solve.terms.base import ObjectiveTerm
from validation import sparse_em
from validation.reviews import generate_shaped_review


def generate_evidence(name):
    return lepcvx.parse(generate_shaped_review(name))


def test_chord_method_matches_closed_form_leave_one_out(make_evidence, caplog):
    counts = np.random.default_rng(0).binomial(200, [0.3, 0.6], (influence.MIN_CHORD_STUDIES + 4, 2))
    evidence = make_evidence(
        "A, B", *(f"200; P(A) = {a}/200; P(B) = {b}/200; P(A & B) = {a // 2}/200" for a, b in counts)
    )
    with caplog.at_level("DEBUG", "lepcvx.analysis.influence"):
        summary = lepcvx.pool(evidence, queries="A | B", leave_one_out=True).summary
    expected = ((counts[:, 0] // 2).sum() - counts[:, 0] // 2) / (counts[:, 1].sum() - counts[:, 1])
    assert [omission.queries[0].estimate for omission in summary.leave_one_out] == approx(expected, abs=1e-7)
    assert not caplog.messages


@pytest.mark.parametrize("spans_cliques", [False, True])
def test_range_on_subtree_matches_full_tree(monkeypatch, spans_cliques):
    evidence = generate_evidence("band_40x80")
    names = [variable.name for variable in evidence.variables]
    query = " & ".join(names[20 : 23 if spans_cliques else 21])
    expected = lepcvx.pool(evidence).range(query)
    monkeypatch.setattr(subtree, "LARGE_TREE_SEPARATOR_SIZE", 0)
    assert lepcvx.pool(evidence).range(query) == approx(expected, abs=1e-6)


def test_interval_on_subtree_matches_full_tree(monkeypatch):
    evidence = generate_evidence("tree_150x300")
    query = evidence.variables[75].name
    actual = lepcvx.pool(evidence).answer(query).sampling_interval
    monkeypatch.setattr(subtree_problem, "INITIAL_CLIQUE_COUNT", 1000)
    assert actual == approx(lepcvx.pool(evidence).answer(query).sampling_interval, abs=1e-4)


def test_recursive_price_summation_matches_direct_sum(monkeypatch):
    expected = lepcvx.pool(generate_evidence("dense_9x20"))
    monkeypatch.setattr(partition, "MAX_DIRECT_SUM_OUTCOMES", 4)
    assert lepcvx.pool(generate_evidence("dense_9x20")).distribution == approx(
        expected.distribution, abs=1e-8
    )


def test_tables_solved_as_polytopes_match_counts_term(monkeypatch):
    expected = lepcvx.pool(generate_evidence("dense_6x30"), queries="V_aaa").summary
    monkeypatch.setattr(study_parts, "MIN_CONDENSED_POLYTOPES", 1)
    actual = lepcvx.pool(generate_evidence("dense_6x30"), queries="V_aaa").summary
    assert actual.queries[0].interval == approx(expected.queries[0].interval, abs=1e-5)
    assert (actual.objective, actual.heterogeneity.df) == (
        approx(expected.objective),
        expected.heterogeneity.df,
    )


def test_sparse_subject_table_matches_em():
    evidence = lepcvx.read(sparse_em.generate_subjects(20_000, 9))
    assert lepcvx.pool(evidence).distribution == approx(sparse_em.run_em(evidence), abs=1e-7)


@pytest.mark.parametrize("route", ["conic", "interior point"])
def test_custom_term_is_solved_by_both_routes(make_evidence, monkeypatch, route):
    @dataclass(frozen=True, eq=False)
    class PenaltyTerm(ObjectiveTerm):
        value = property(lambda self: float(self.z[0]))
        prices = property(lambda self: np.array([-1.0]))
        dual_value = 0.0

    @conic.formulate_term.register(PenaltyTerm)
    def formulate_penalty(term, z, has_entries, scale):
        return conic.ConicTerm(scale * z[0])

    evidence = make_evidence("A", "10; P(A) = 5/10")
    model = build_model(evidence)[1]
    cell = PartitionStack.from_partitions(
        [Partition.from_event(model.domain, evidence.studies[0].figures[0].quantity.event)]
    )
    monkeypatch.setattr(driver, "_is_conic_size", lambda *_: route == "conic")
    monkeypatch.setattr(
        driver,
        "build_convex_terms",
        lambda *arguments: (*objective.build_convex_terms(*arguments), PenaltyTerm(cell)),
    )
    optimum = driver.find_optimum(model)
    assert optimum.route == route
    # The minimiser of p - log(p (1 - p)) / 2.
    assert optimum.iterate.compute_masses(cell) == approx([1 - np.sqrt(0.5)], abs=1e-9)
