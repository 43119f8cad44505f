"""The pooling problem restricted to the cliques near a query, for the solves of a profile likelihood."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lepcvx.model.domain import IntArray, get_reduction_axes
from lepcvx.model.model import Model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.approximation import ConvexApproximation, NonconvexTerms
from lepcvx.solve.terms.objective import LinearTerm, build_convex_terms

# The first subtree has this many cliques besides those that span the query.
INITIAL_CLIQUE_COUNT = 12
# The ratio between the clique counts of successive subtrees.
GROWTH_FACTOR = 3


@dataclass(frozen=True, eq=False)
class SubtreeProblem:
    """The objective on a subtree, which may be the whole tree."""

    # An optimum. Its terms are the convex terms only.
    start: Iterate
    nonconvex_terms: NonconvexTerms
    # The index of each part in the full model.
    part_indices: IntArray

    @classmethod
    def from_optimum(cls, optimum: Optimum) -> SubtreeProblem:
        """Return the problem on the whole tree."""
        part_indices = np.arange(len(optimum.objective_contributions))
        return cls(optimum.convex_interior, optimum.nonconvex_terms, part_indices)

    @property
    def model(self) -> Model:
        return self.start.working_set.model

    def build_approximation(self, iterate: Iterate) -> ConvexApproximation:
        return self.nonconvex_terms.approximate_at(iterate)

    @cached_property
    def min_objective(self) -> float:
        iterate = self.start.refit_multipliers()
        return iterate.lagrangian_value + self.build_approximation(iterate).value


def iter_subtree_problems(optimum: Optimum, cliques: Iterable[int]) -> Iterator[SubtreeProblem]:
    """Yield problems on growing subtrees around `cliques`. The last has their whole connected components."""
    tree = optimum.iterate.working_set.model.tree
    spanning_cliques = tree.find_spanning_cliques(cliques)
    order = tree.order_breadth_first(spanning_cliques)
    clique_count = len(spanning_cliques) + INITIAL_CLIQUE_COUNT
    while GROWTH_FACTOR * clique_count < len(order):
        yield _truncate_problem(optimum, sorted(order[:clique_count]))
        clique_count *= GROWTH_FACTOR
    if len(order) == len(tree.cliques):
        yield SubtreeProblem.from_optimum(optimum)
    else:
        yield _restrict_problem(optimum, sorted(order))


def _restrict_problem(optimum: Optimum, cliques: list[int]) -> SubtreeProblem:
    """Return the problem with only the parts in `cliques`."""
    full_set = optimum.interior.working_set
    model, part_indices = full_set.model.restrict_to_cliques(cliques)
    working_set = WorkingSet(model, tuple(full_set.outcomes[clique] for clique in cliques))
    x = optimum.interior.x[np.isin(full_set.entry_cliques, cliques)]
    start = Iterate.from_tables(working_set, x, build_convex_terms(model))
    return SubtreeProblem(start, NonconvexTerms(model), part_indices)


def _truncate_problem(optimum: Optimum, cliques: list[int]) -> SubtreeProblem:
    """Return the problem on `cliques`, with the rest of the objective replaced by its tangent.

    The tangent is a lower bound, so it can only widen an interval.
    """
    problem = _restrict_problem(optimum, cliques)
    start = problem.start
    model = problem.model
    tree = model.tree
    term_count = len(start.terms)
    full_size = optimum.interior.working_set.model.parts.total_size
    local_prices = start.replace_terms(term_count, problem.build_approximation(start).terms).price_tables
    cost_tables = []
    for index, clique in enumerate(cliques):
        max_prices = optimum.max_price_tables[clique]
        axes = get_reduction_axes(tree.cliques[index], tree.separators[index])
        relative_prices = max_prices - max_prices.max(axes, keepdims=True)
        costs = local_prices[index] - relative_prices * full_size / model.parts.total_size
        cost_tables.append(np.where(model.log_support[index] == 0, costs, 0).ravel())
    partitions = PartitionStack.from_partitions(
        Partition.from_scope(model.domain, scope) for scope in tree.cliques
    )
    tangent = LinearTerm(partitions, np.concatenate(cost_tables))
    return replace(problem, start=start.replace_terms(term_count, [tangent]))
