"""Many studies on one clique: the condensation of their rows, and the size of the working set."""

import numpy as np
import pytest
from pytest import approx

import lepcvx
from lepcvx.model.build import build_model
from lepcvx.model.interactions import InteractionBasis
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.driver import find_optimum
from lepcvx.solve.kkt.elimination import factorize_gram
from lepcvx.solve.terms.condensation import condense_rows
from validation.reviews import generate_random_review


def generate_many_studies(seed):
    options = {"levels": seed % 2 == 1, "bounds": seed % 3 == 0, "impossible": seed % 4 == 0}
    return lepcvx.parse(generate_random_review(seed, variables=4, studies=60, **options))


@pytest.fixture
def forced_condensation(monkeypatch):
    monkeypatch.setattr(InteractionBasis, "should_condense", lambda self, working_set: True)


@pytest.mark.parametrize("seed", range(6))
def test_interaction_basis_reproduces_every_cell(seed):
    model = build_model(generate_many_studies(seed), as_written=True)[1]
    working_set = WorkingSet.from_possible_outcomes(model)
    basis = model.interactions[0]
    batch = model.parts.polytope_batch
    matrix = working_set.get_marginalization(batch.partitions).matrix.toarray()
    assert (basis.cell_expansion @ basis.evaluate_terms(working_set.outcomes[0]) == matrix).all()
    assert np.linalg.matrix_rank(batch.to_sparse(batch.row_blocks) @ matrix) <= basis.rank


def test_condense_rows_with_huge_row_preserves_gram_matrix(forced_condensation):
    model = build_model(generate_many_studies(2), as_written=True)[1]
    working_set = WorkingSet.from_possible_outcomes(model)
    batch = model.parts.polytope_batch
    marginalization = working_set.get_marginalization(batch.partitions)
    factors = np.ones(len(batch.support_mask))
    factors[np.argmax(marginalization.entry_counts == 1)] = 1e9
    blocks = batch.scale_columns(batch.row_blocks, factors)
    rows = (batch.to_sparse(blocks) @ marginalization.matrix).toarray()[batch.row_mask]
    condensed = np.concatenate(
        [block for _, block in condense_rows(working_set, blocks, batch.row_mask, factorize_gram)]
    )
    assert len(condensed) < len(rows) / 4
    norms = np.linalg.norm(rows, axis=0)
    expected = (rows / norms).T @ (rows / norms)
    assert (condensed / norms).T @ (condensed / norms) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_pool_with_condensation_matches_uncondensed(request, seed):
    uncondensed = lepcvx.pool(generate_many_studies(seed))
    expected_df = uncondensed.summary.heterogeneity.df
    request.getfixturevalue("forced_condensation")
    condensed = lepcvx.pool(generate_many_studies(seed))
    assert condensed.distribution == approx(uncondensed.distribution, abs=1e-9)
    assert condensed.summary.heterogeneity.df == expected_df


def test_column_generation_does_not_cycle_when_studies_agree(read_regression):
    is_pricing_round = []
    evidence = read_regression("working_set_cycling")
    optimum = find_optimum(
        build_model(evidence)[1],
        progress=lambda stage, *_: is_pricing_round.append(stage == "Pricing outcomes"),
    )
    assert optimum.objective == approx(0, abs=1e-12)
    assert sum(is_pricing_round) < 30


def test_active_set_keeps_tiny_required_entry(read_regression):
    result = lepcvx.pool(read_regression("tiny_required_entry"))
    assert result.gap < 1e-12
    assert result.objective == approx(2.50620856011e-4, abs=1e-12)
