"""Partitions of outcomes into cells. Objective terms and queries depend on v only through cell masses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lepcvx.evidence import Formula, Probability
from lepcvx.model.domain import Domain, FloatArray, IntArray, Scope
from lepcvx.model.junction_tree import JunctionTree

# The label of an outcome that belongs to no cell.
NO_CELL = -1
# On a clique with more outcomes than this, listing each cell's outcomes is faster than a dense label table.
MAX_DENSE_CLIQUE_OUTCOMES = 256
# On a clique with at most this many outcomes, tables on its subsets are summed by direct broadcasting.
MAX_DIRECT_SUM_OUTCOMES = 4096


@dataclass(frozen=True, eq=False)
class Partition:
    """An assignment of the outcomes on `scope` to `cell_count` cells.

    `labels` holds each outcome's cell. If `is_sparse`, it holds each cell's single outcome instead, in
    ascending order, which is much shorter for subject-level data on many variables.
    """

    scope: Scope
    cell_count: int
    labels: IntArray
    is_sparse: bool = False

    @classmethod
    def from_probability(cls, domain: Domain, probability: Probability) -> Self:
        """Partition the condition into cell 0, without the event, and cell 1, with it."""
        scope = domain.get_scope([probability.event, probability.given])
        event_mask = domain.evaluate_formula(probability.event, scope).ravel()
        condition_mask = domain.evaluate_formula(probability.given, scope).ravel()
        return cls(scope, 2, np.where(condition_mask, event_mask, NO_CELL))

    @classmethod
    def from_event(cls, domain: Domain, event: Formula) -> Self:
        """Return the partition whose only cell is `event`."""
        scope = domain.get_scope([event])
        return cls(scope, 1, np.where(domain.evaluate_formula(event, scope).ravel(), 0, NO_CELL))

    @classmethod
    def from_scope(cls, domain: Domain, scope: Scope) -> Self:
        """Return the partition with one cell per outcome on `scope`."""
        outcome_count = domain.count_outcomes(scope)
        return cls(scope, outcome_count, np.arange(outcome_count))

    @classmethod
    def from_outcomes(cls, scope: Scope, outcomes: IntArray) -> Self:
        """Return the partition with one cell for each of the ascending `outcomes`."""
        return cls(scope, len(outcomes), outcomes, is_sparse=True)

    def get_outcome_cells(self, domain: Domain) -> IntArray:
        """Return the cell of every outcome on the scope, or NO_CELL."""
        if not self.is_sparse:
            return self.labels
        cells = np.full(domain.count_outcomes(self.scope), NO_CELL)
        cells[self.labels] = np.arange(self.cell_count)
        return cells


@dataclass(frozen=True, eq=False)
class PartitionStack:
    """Partitions whose cells share one vector of length `cell_count`. Member i starts at `offsets[i]`."""

    members: tuple[Partition, ...]
    offsets: IntArray
    cell_count: int

    @classmethod
    def from_partitions(cls, partitions: Iterable[Partition]) -> Self:
        members = tuple(partitions)
        offsets = np.cumsum([0, *(member.cell_count for member in members)])
        return cls(members, offsets[:-1], int(offsets[-1]))

    def get_slice(self, member_index: int) -> slice:
        start = self.offsets[member_index]
        return slice(start, start + self.members[member_index].cell_count)


@dataclass(frozen=True, eq=False)
class MarginalGroup:
    """The members of a stack that share a scope."""

    scope: Scope
    member_indices: list[int]
    # Indices into the stack's vector, shape (members, outcomes). NO_CELL becomes the stack's `cell_count`.
    cells: IntArray


@dataclass(frozen=True, eq=False)
class CliqueAssignment:
    """The assignment of each partition to the smallest clique of `tree` that contains its scope."""

    partitions: PartitionStack
    tree: JunctionTree

    @cached_property
    def _member_groups(self) -> dict[tuple[int, Scope, bool], list[int]]:
        """The member indices, keyed by clique, scope and whether to use the sparse representation."""
        domain = self.tree.domain
        groups: dict[tuple[int, Scope, bool], list[int]] = {}
        for index, member in enumerate(self.partitions.members):
            clique = self.tree.find_clique(member.scope) or 0
            clique_size = domain.count_outcomes(self.tree.cliques[clique])
            scope_size = domain.count_outcomes(member.scope)
            is_sparse = (
                member.is_sparse
                and clique_size > MAX_DENSE_CLIQUE_OUTCOMES
                and (4 * member.cell_count < scope_size or clique_size < 64 * scope_size)
            )
            groups.setdefault((clique, member.scope, is_sparse), []).append(index)
        return groups

    @cached_property
    def marginal_groups(self) -> dict[int, list[MarginalGroup]]:
        """For each clique, the partitions that are evaluated on a marginal of its table."""
        stack = self.partitions
        groups: dict[int, list[MarginalGroup]] = {}
        for (clique, scope, is_sparse), indices in self._member_groups.items():
            if not is_sparse:
                labels = np.array(
                    [stack.members[index].get_outcome_cells(self.tree.domain) for index in indices]
                )
                cells = np.where(labels == NO_CELL, stack.cell_count, labels + stack.offsets[indices, None])
                groups.setdefault(clique, []).append(MarginalGroup(scope, indices, cells))
        return groups

    @cached_property
    def sparse_pairs(self) -> dict[int, tuple[IntArray, IntArray]]:
        """For each clique, the other partitions as parallel arrays of cells and the clique's outcomes."""
        stack = self.partitions
        domain = self.tree.domain
        pairs: dict[int, list[IntArray]] = {}
        for (clique, scope, is_sparse), indices in self._member_groups.items():
            if is_sparse:
                clique_scope = self.tree.cliques[clique]
                free_scope = tuple(variable for variable in clique_scope if variable not in scope)
                free_offsets = domain.embed_outcomes(
                    np.arange(domain.count_outcomes(free_scope)), free_scope, clique_scope
                )
                for index in indices:
                    member = stack.members[index]
                    outcomes = (
                        domain.embed_outcomes(member.labels, scope, clique_scope)[:, None] + free_offsets
                    )
                    cells = np.repeat(stack.offsets[index] + np.arange(member.cell_count), len(free_offsets))
                    pairs.setdefault(clique, []).append(np.array([cells, outcomes.ravel()]))
        return {clique: tuple(np.concatenate(arrays, axis=1)) for clique, arrays in pairs.items()}

    def add_cell_values(self, tables: Sequence[FloatArray], values: FloatArray) -> None:
        """Add each cell's element of `values` to the entries of its outcomes in `tables`, in place."""
        padded_values = np.append(values, 0)
        for clique, groups in self.marginal_groups.items():
            subtables = {group.scope: padded_values[group.cells].sum(axis=0) for group in groups}
            tables[clique][...] += _sum_tables(self.tree.domain, subtables, self.tree.cliques[clique])
        for clique, (cells, outcomes) in self.sparse_pairs.items():
            np.add.at(tables[clique].reshape(-1), outcomes, values[cells])


def _sum_tables(domain: Domain, tables: dict[Scope, FloatArray], clique_scope: Scope) -> FloatArray | float:
    """Return the broadcast sum of `tables`, which are on subsets of `clique_scope`."""
    if domain.count_outcomes(clique_scope) <= MAX_DIRECT_SUM_OUTCOMES or len(tables) < 3:
        return sum((domain.expand_dims(table, scope, clique_scope) for scope, table in tables.items()), 0.0)
    # Tables without the first variable are summed once, on the smaller scope.
    first_variable = clique_scope[0]
    remaining_scope = clique_scope[1:]
    shared_sum = _sum_tables(
        domain,
        {scope: table for scope, table in tables.items() if first_variable not in scope},
        remaining_scope,
    )
    total = np.empty(domain.get_shape(clique_scope))
    for level in range(len(total)):
        slices = {
            scope[1:]: table.reshape(len(total), -1)[level]
            for scope, table in tables.items()
            if first_variable in scope
        }
        total[level] = shared_sum + _sum_tables(domain, slices, remaining_scope)
    return total
