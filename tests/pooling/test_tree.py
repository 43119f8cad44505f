"""The junction tree and the distributions on it, against sums over every outcome."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from lepcvx.evidence import And, Is, Not, Or, Variable
from lepcvx.model.distribution import JointDistribution
from lepcvx.model.domain import Domain, get_reduction_axes
from lepcvx.model.junction_tree import build_junction_tree

DOMAIN = Domain((*map(Variable, "ABCDEF"), Variable("G", ("x", "y", "z"))))
FULL_SCOPE = tuple(range(7))
scope_strategy = st.sets(st.sampled_from(FULL_SCOPE), min_size=1, max_size=3).map(
    lambda variables: tuple(sorted(variables))
)
formula_strategy = st.recursive(
    st.sampled_from([*map(Is, "ABCDEF"), Is("G", ("x", "z"))]),
    lambda operand: (
        operand.map(Not) | st.tuples(operand, operand).map(And) | st.tuples(operand, operand).map(Or)
    ),
    max_leaves=6,
)
deterministic_settings = settings(derandomize=True, deadline=None, max_examples=60)


def generate_random_tables(tree):
    """Return a random table per clique, and their sum at every outcome."""
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=DOMAIN.get_shape(clique)) for clique in tree.cliques]
    return tables, sum(
        DOMAIN.expand_dims(*pair, FULL_SCOPE) for pair in zip(tables, tree.cliques, strict=True)
    )


@deterministic_settings
@given(st.lists(scope_strategy, max_size=8))
def test_junction_tree_covers_scopes_with_running_intersection(scopes):
    tree = build_junction_tree(DOMAIN, scopes)
    assert all(set(scope) <= set(tree.cliques[tree.find_clique(scope)]) for scope in scopes)
    assert all(parent is None or parent > child for child, parent in enumerate(tree.parents))
    introduced = [
        set(clique) - set(separator) for clique, separator in zip(tree.cliques, tree.separators, strict=True)
    ]
    assert sorted(index for variables in introduced for index in variables) == list(FULL_SCOPE)


@deterministic_settings
@given(st.lists(scope_strategy, max_size=8))
def test_maximize_sum_matches_enumeration(scopes):
    tree = build_junction_tree(DOMAIN, scopes)
    tables, total = generate_random_tables(tree)
    assert tree.maximize_sum(tables) == approx(total.max(), abs=1e-12)


@deterministic_settings
@given(st.lists(scope_strategy, max_size=8), scope_strategy, formula_strategy)
def test_joint_distribution_matches_enumeration_across_cliques(scopes, query_scope, event):
    tree = build_junction_tree(DOMAIN, scopes)
    tables, total = generate_random_tables(tree)
    joint = JointDistribution.from_log_potentials(tree, tables)
    expected = np.exp(total) / np.exp(total).sum()
    assert joint.compute_marginal(query_scope) == approx(
        expected.sum(get_reduction_axes(FULL_SCOPE, query_scope)), abs=1e-13
    )
    assert joint.compute_probability(event) == approx(
        expected[DOMAIN.evaluate_formula(event, FULL_SCOPE)].sum(), abs=1e-13
    )
