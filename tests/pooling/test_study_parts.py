"""Sizes, weights and indexing of the pooled parts, checked against closed forms."""

from math import log

import numpy as np
import pytest
from pytest import approx

import lepcvx
from lepcvx.model.build import build_model

# The 97.5% quantile of the standard normal distribution.
NORMAL_QUANTILE = 1.959963984540054
FULL_TABLE = "P(A & B) = 1/10; P(A & NOT B) = 2/10; P(NOT A & B) = 3/10; P(NOT A & NOT B) = 4/10"


def build_parts(evidence):
    return build_model(evidence)[1].parts


@pytest.mark.parametrize("kind", ["odds ratio", "risk ratio", "risk difference"])
def test_effective_size_recovers_a_balanced_table(make_evidence, kind):
    # Wald limits of a 2x2 table with 100 subjects in each cell.
    variance = {
        "odds ratio": 4 / 100,
        "risk ratio": 2 * (1 / 100 - 1 / 200),
        "risk difference": 2 * 0.25 / 200,
    }[kind]
    limits = np.array([0, -1, 1]) * NORMAL_QUANTILE * variance**0.5
    value, low, high = limits if kind == "risk difference" else np.exp(limits)
    figure = f"{kind}(B | A) = {value:.8f} ({low:.8f} to {high:.8f})"
    parts = build_parts(make_evidence("A, B", "100; P(A) = 1/2", f"1; {figure}"))
    assert parts.contrasts[0].effective_size == approx(400, rel=1e-5)
    assert parts.total_size == approx(500, rel=1e-5)
    assert parts.weights == approx([0.2], rel=1e-5)
    assert parts.study_indices.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("figure", "expected"),
    [("OR(B | A) = 2 (1-4)", log(2)), ("RR(B | A) = 2 (1-4)", log(2)), ("RD(B | A) = 0.2 (0.1-0.3)", 0.2)],
)
def test_contrast_target_is_on_the_scale_of_its_standard_error(make_evidence, figure, expected):
    assert build_parts(make_evidence("A, B", f"1; {figure}")).contrasts[0].target == approx(expected)


def test_total_size_counts_a_factored_study_once(make_evidence):
    names = [f"V{index}" for index in range(11)]
    figures = "; ".join(f"P({name}) = 1/3" for name in names)
    parts = build_parts(make_evidence(", ".join(names), f"60; {figures}", "40; P(V0) = 1/2"))
    assert len(parts.members) == 12
    assert parts.total_size == 100
    assert parts.weights[:2] == approx([0.6, 0.4])


def test_quotients_are_scaled_to_a_unit_denominator(make_evidence):
    part = build_parts(make_evidence("X, Y", "100; P(X) = 1/4; risk difference(Y | X) = 2/5")).members[0]
    # P(X) = 1/4, P(Y | NOT X) = 1/5 and P(Y | X) = 3/5, in row-major order.
    masses = np.bincount(part.partition.labels, [0.6, 0.15, 0.1, 0.15])
    numerators, denominators = part.feasible_set.quotients
    assert denominators @ masses == approx([1, 1])
    assert numerators @ masses == approx([1 / 4, (1 + 2 / 5) / 2])


def test_covering_parts_mention_every_variable_and_list_full_tables_first(make_evidence):
    parts = build_parts(make_evidence("A, B", "10; P(A) = 1/2", "10; P(B | A) = 1/2", f"10; {FULL_TABLE}"))
    assert list(parts.iter_covering_parts((0,))) == [2, 0, 1]
    assert list(parts.iter_covering_parts((0, 1))) == [2, 1]
    assert list(parts.iter_covering_parts(())) == []


@pytest.mark.parametrize(
    ("figures", "expected"),
    [("P(B | A) = 1/2", True), ("recruited within: A; P(B) = 1/2", False), ("OR(B | A) = 2 (1-4)", False)],
)
def test_convexity_requires_no_recruited_part_and_no_contrast(make_evidence, figures, expected):
    assert build_parts(make_evidence("A, B", "10; P(A) = 1/2", f"10; {figures}")).is_convex == expected


def test_part_selection_indexes_contrasts_after_members(make_evidence):
    parts = build_parts(
        make_evidence(
            "A, B", "10; P(A) = 1/2", "1; OR(B | A) = 2 (1-4)", "30; P(B) = 1/2", "1; RR(B | A) = 2 (1-4)"
        )
    )
    assert parts.study_indices.tolist() == [0, 2, 1, 3]
    assert parts.select_parts([1, 2]).study_indices.tolist() == [2, 1]
    assert parts.select_parts([0, 3]).study_indices.tolist() == [0, 3]


def test_fixed_distributions_with_different_cells_on_one_scope(make_evidence):
    evidence = make_evidence("A in {x, y, z}", "100; P(A = x) = 1/5", "100; P(A = y) = 3/10")
    result = lepcvx.pool(evidence)
    # The two figures are compatible, so the optimum reproduces both.
    assert [result.probability(f"A = {level}") for level in "xyz"] == approx([0.2, 0.3, 0.5])


def test_fixed_distributions_with_different_zero_cells(make_evidence):
    evidence = make_evidence(
        "A, B",
        "10; P(A & B) = 1/10; P(A & NOT B) = 9/10",
        "30; P(A & B) = 10/30; P(NOT A & B) = 20/30; P(NOT A & NOT B) = 0",
    )
    assert build_parts(evidence).fixed_distributions.partitions.cell_count == 3
    result = lepcvx.pool(evidence)
    events = ["A & B", "A & NOT B", "NOT A & B", "NOT A & NOT B"]
    assert list(map(result.probability, events)) == approx([11 / 40, 9 / 40, 20 / 40, 0])
