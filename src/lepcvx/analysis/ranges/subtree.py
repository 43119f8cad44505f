"""Restriction of a range's linear programs to the cliques nearest to a query on a large junction tree.

On a subtree, a set of distributions has an outer approximation, which drops the rest of the tree, and an
inner approximation, which fixes the marginals on the boundary separators. If a range is equal on both, it is
the range on the whole tree. That is the usual case.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lepcvx.analysis.ranges.polyhedron import POINT_WIDTH_FACTOR, Polyhedron
from lepcvx.model.domain import IntArray, Scope
from lepcvx.model.junction_tree import JunctionTree
from lepcvx.model.working_set import WorkingSet
from lepcvx.summary import Interval

# A tree is large if its separators have more outcomes than this in total.
LARGE_TREE_SEPARATOR_SIZE = 1000
SUBTREE_CLIQUE_COUNT = 16


@dataclass(frozen=True, eq=False)
class Subtree:
    """A connected set of cliques. `cliques` and `part_indices` are indices into the full model."""

    cliques: list[int]
    working_set: WorkingSet
    part_indices: IntArray
    boundary_separators: list[Scope]

    @classmethod
    def from_scope(cls, working_set: WorkingSet, scope: Scope) -> Subtree:
        """Return the subtree of the cliques nearest to `scope` in the model of `working_set`."""
        tree = working_set.model.tree
        cliques = sorted(tree.order_breadth_first([tree.find_clique(scope) or 0])[:SUBTREE_CLIQUE_COUNT])
        model, part_indices = working_set.model.restrict_to_cliques(cliques)
        # A separator has the index of its child clique.
        boundary = [clique for clique in cliques if tree.parents[clique] not in (None, *cliques)]
        boundary += [child for clique in cliques for child in tree.children[clique] if child not in cliques]
        restricted_set = WorkingSet(model, tuple(working_set.outcomes[clique] for clique in cliques))
        return cls(cliques, restricted_set, part_indices, [tree.separators[index] for index in boundary])


def is_large_tree(tree: JunctionTree) -> bool:
    return (
        len(tree.cliques) > SUBTREE_CLIQUE_COUNT
        and sum(map(tree.domain.count_outcomes, tree.separators)) > LARGE_TREE_SEPARATOR_SIZE
    )


def compute_subtree_span(
    outer: Polyhedron, inner: Polyhedron, compute_span: Callable[[Polyhedron], Interval]
) -> Interval | None:
    """Return the range on the whole tree, or None if it differs between `outer` and `inner`."""
    outer_span = compute_span(outer)
    tolerance = POINT_WIDTH_FACTOR * inner.accuracy
    if outer.is_point(outer_span) or np.allclose(outer_span, compute_span(inner), rtol=0, atol=tolerance):
        return outer_span
    return None
