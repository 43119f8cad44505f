"""The junction tree: one table per clique of linked variables, consistent on the separators."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lepcvx.errors import LimitError
from lepcvx.model.domain import Domain, FloatArray, Scope, get_reduction_axes

MAX_CLIQUE_OUTCOMES = 2**22
MAX_TREE_OUTCOMES = 2**23
# Eliminating a separator costs the cube of its size, so cliques with a larger one are merged if they fit.
MAX_UNMERGED_SEPARATOR_OUTCOMES = 128
MAX_SEPARATOR_FLOPS = 10**10


@dataclass(frozen=True)
class JunctionTree:
    """A forest of cliques, with children before parents. Each connected component has its own root."""

    domain: Domain
    cliques: tuple[Scope, ...]
    parents: tuple[int | None, ...]

    @cached_property
    def separators(self) -> tuple[Scope, ...]:
        """The variables that each clique shares with its parent."""
        return tuple(
            ()
            if parent is None
            else tuple(variable for variable in scope if variable in self.cliques[parent])
            for scope, parent in zip(self.cliques, self.parents, strict=True)
        )

    @cached_property
    def _cliques_by_variable(self) -> dict[int, list[int]]:
        """The cliques that contain each variable, smallest first."""
        cliques_by_variable: dict[int, list[int]] = {}
        sizes = [self.domain.count_outcomes(scope) for scope in self.cliques]
        for clique in sorted(range(len(sizes)), key=sizes.__getitem__):
            for variable in self.cliques[clique]:
                cliques_by_variable.setdefault(variable, []).append(clique)
        return cliques_by_variable

    @cached_property
    def _widest_clique(self) -> int:
        return max(range(len(self.cliques)), key=lambda clique: len(self.cliques[clique]))

    @cached_property
    def variables(self) -> Scope:
        return tuple(sorted(self._cliques_by_variable))

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.cliques]
        for clique, parent in enumerate(self.parents):
            if parent is not None:
                children[parent].append(clique)
        return children

    @cached_property
    def roots(self) -> list[int]:
        """The root of each clique's connected component."""
        roots = list(range(len(self.cliques)))
        for clique, parent in reversed(list(enumerate(self.parents))):
            roots[clique] = clique if parent is None else roots[parent]
        return roots

    def get_adjacent_separators(self, clique: int) -> list[Scope]:
        """Return the separators between `clique` and its parent and children."""
        return [self.separators[index] for index in (clique, *self.children[clique])]

    def find_spanning_cliques(self, cliques: Iterable[int]) -> list[int]:
        """Return `cliques` together with the cliques on the paths between them, ascending."""
        spanning = set(cliques)
        for root in {self.roots[clique] for clique in spanning}:
            frontier = {clique for clique in spanning if self.roots[clique] == root}
            while len(frontier) > 1:
                # Children precede parents, so the lowest index is not the root.
                clique = min(frontier)
                parent = self.parents[clique] or 0
                frontier.remove(clique)
                frontier.add(parent)
                spanning.add(parent)
        return sorted(spanning)

    def order_breadth_first(self, cliques: Sequence[int]) -> list[int]:
        """Return `cliques` followed by all cliques connected to them, nearest first."""
        order = list(cliques)
        visited = set(cliques)
        for clique in order:
            for neighbour in (*self.children[clique], self.parents[clique]):
                if neighbour is not None and neighbour not in visited:
                    visited.add(neighbour)
                    order.append(neighbour)
        return order

    def extract_subtree(self, cliques: Sequence[int]) -> JunctionTree:
        """Return the tree induced by the ascending indices `cliques`."""
        new_indices: dict[int | None, int] = {clique: index for index, clique in enumerate(cliques)}
        parents = tuple(new_indices.get(self.parents[clique]) for clique in cliques)
        return JunctionTree(self.domain, tuple(self.cliques[clique] for clique in cliques), parents)

    def find_clique(self, scope: Scope) -> int | None:
        """Return the smallest clique that contains `scope`, or None. An empty scope gives the widest."""
        if not scope:
            return self._widest_clique
        candidates = min((self._cliques_by_variable.get(variable, []) for variable in scope), key=len)
        return next((clique for clique in candidates if set(scope).issubset(self.cliques[clique])), None)

    def collect_messages(
        self, tables: Sequence[FloatArray], reduction: np.ufunc
    ) -> tuple[list[FloatArray], list[FloatArray]]:
        """Run the upward pass on additive `tables`, eliminating variables with `reduction`.

        Return each table plus its children's messages, and each clique's message to its parent.
        """
        tables = list(tables)
        messages = []
        for clique, (parent, separator) in enumerate(zip(self.parents, self.separators, strict=True)):
            axes = get_reduction_axes(self.cliques[clique], separator)
            message = reduction.reduce(tables[clique], axes, keepdims=True)
            messages.append(message)
            if parent is not None:
                expanded = self.domain.expand_dims(message, separator, self.cliques[parent])
                tables[parent] = tables[parent] + expanded
        return tables, messages

    def propagate_messages(self, tables: Sequence[FloatArray], reduction: np.ufunc) -> list[FloatArray]:
        """Return, per entry, the `reduction` of the tables' sum over its component's matching outcomes."""
        tables, messages = self.collect_messages(tables, reduction)
        for clique in reversed(range(len(tables))):
            parent = self.parents[clique]
            if parent is not None:
                axes = get_reduction_axes(self.cliques[parent], self.separators[clique])
                belief = reduction.reduce(tables[parent], axes)
                message = messages[clique]
                tables[clique] = tables[clique] + (
                    belief.reshape(message.shape) - np.where(np.isinf(message), 0, message)
                )
        return tables

    def maximize_sum(self, tables: Sequence[FloatArray]) -> float:
        """Return the maximum over all outcomes of the sum of `tables`."""
        _, messages = self.collect_messages(tables, np.maximum)
        return sum(
            message.item() for message, parent in zip(messages, self.parents, strict=True) if parent is None
        )


def build_junction_tree(
    domain: Domain, scopes: Iterable[Scope], variables: Iterable[int] | None = None
) -> JunctionTree:
    """Return a tree on `variables` (default: all) in which each of `scopes` lies within one clique.

    Raises LimitError before any table is allocated if the tree would be too large.
    """
    if variables is None:
        variables = range(len(domain.variables))
    eliminations = _eliminate_variables(domain, set(scopes), variables)
    steps = {variable: step for step, (variable, _) in enumerate(eliminations)}
    cliques = [{variable, *neighbours} for variable, neighbours in eliminations]
    parents = [min((steps[other] for other in neighbours), default=None) for _, neighbours in eliminations]

    # A clique that is a subset of one of its children is not maximal.
    superset_children = {
        parent: child
        for child, parent in enumerate(parents)
        if parent is not None and cliques[parent] <= cliques[child]
    }
    cliques, parents = _merge_cliques(domain, cliques, parents, set(superset_children.values()))
    wide_children = {
        child
        for child, parent in enumerate(parents)
        if parent is not None
        and domain.count_outcomes(cliques[child] & cliques[parent]) > MAX_UNMERGED_SEPARATOR_OUTCOMES
    }
    cliques, parents = _merge_cliques(domain, cliques, parents, wide_children)
    tree = JunctionTree(domain, tuple(tuple(sorted(clique)) for clique in cliques), tuple(parents))
    if (
        sum(map(domain.count_outcomes, tree.cliques)) > MAX_TREE_OUTCOMES
        or sum(domain.count_outcomes(separator) ** 3 for separator in tree.separators) > MAX_SEPARATOR_FLOPS
    ):
        largest_clique = max(tree.cliques, key=domain.count_outcomes)
        raise _build_width_error(domain, largest_clique, "and many other groups are nearly as large")
    return tree


def _eliminate_variables(
    domain: Domain, scopes: set[Scope], variables: Iterable[int]
) -> list[tuple[int, set[int]]]:
    """Return each variable with its neighbours when it is eliminated, in minimum fill-in order."""
    graph: dict[int, set[int]] = {variable: set() for variable in variables}
    for scope in scopes:
        for variable in scope:
            graph[variable].update(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)

    def compute_priority(variable: int) -> tuple[float, int, int]:
        neighbours = graph[variable]
        # The clique would exceed the limit, and its fill-in is slow to count.
        if len(neighbours) >= MAX_CLIQUE_OUTCOMES.bit_length():
            return np.inf, len(neighbours), variable
        return sum(len(neighbours - graph[other]) - 1 for other in neighbours), len(neighbours), variable

    priorities = {variable: compute_priority(variable) for variable in graph}
    queue = sorted(priorities.values())
    eliminations = []
    while queue:
        priority = heapq.heappop(queue)
        fill_in, _, variable = priority
        if priorities.get(variable) != priority:
            continue
        del priorities[variable]
        neighbours = graph.pop(variable)
        clique = {variable, *neighbours}
        if domain.count_outcomes(clique) > MAX_CLIQUE_OUTCOMES:
            raise _build_width_error(domain, clique, f"past the limit of {MAX_CLIQUE_OUTCOMES:,} outcomes")
        eliminations.append((variable, neighbours))
        affected = set(neighbours)
        for neighbour in neighbours:
            graph[neighbour].discard(variable)
            for new_neighbour in neighbours - graph[neighbour] - {neighbour} if fill_in else ():
                affected |= graph[neighbour] & graph[new_neighbour]
                graph[neighbour].add(new_neighbour)
        for other in affected - {variable}:
            priorities[other] = compute_priority(other)
            heapq.heappush(queue, priorities[other])
    return eliminations


def _merge_cliques(
    domain: Domain, cliques: list[set[int]], parents: list[int | None], children: set[int]
) -> tuple[list[set[int]], list[int | None]]:
    """Merge `children` into their parents, wherever the whole connected union fits in one clique."""
    targets = list(range(len(cliques)))
    unions = [set(clique) for clique in cliques]
    for child in sorted(children, reverse=True):
        targets[child] = targets[parents[child] or 0]
        unions[targets[child]] |= cliques[child]
    mergeable = {
        target for target in set(targets) if domain.count_outcomes(unions[target]) <= MAX_CLIQUE_OUTCOMES
    }
    targets = [target if target in mergeable else clique for clique, target in enumerate(targets)]
    new_indices = {target: index for index, target in enumerate(sorted(set(targets)))}
    old_parents = [parents[target] for target in new_indices]
    return (
        [unions[target] if target in mergeable else cliques[target] for target in new_indices],
        [None if parent is None else new_indices[targets[parent]] for parent in old_parents],
    )


def _build_width_error(domain: Domain, clique: Scope | set[int], reason: str) -> LimitError:
    return LimitError(
        f"the evidence links {len(clique)} variables into one table ({domain.format_names(clique)}), "
        f"{reason}. Pool fewer variables at a time, or leave out the studies that link the most."
    )
