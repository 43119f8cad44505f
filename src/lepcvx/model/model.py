"""The problem to solve: presolved study parts, assigned to the cliques of a junction tree."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import Impossible
from lepcvx.model.distribution import JointDistribution
from lepcvx.model.domain import Domain, FloatArray, IntArray, Scope
from lepcvx.model.interactions import InteractionBasis
from lepcvx.model.junction_tree import JunctionTree, build_junction_tree
from lepcvx.model.partition import CliqueAssignment, PartitionStack
from lepcvx.model.study_parts import PartCollection

MAX_SINGLE_TABLE_OUTCOMES = 2**16
# A clique with at most this many entries is always used in full, without column generation.
MAX_NARROW_CLIQUE_ENTRIES = 256
# Sparse cells stay sparse while the sum of their squared outcome counts is at most this.
MAX_SPARSE_NONZEROS = 2 * 10**7


@dataclass(frozen=True, eq=False)
class Model:
    """The pooled parts, and a junction tree in which each part's scope lies within one clique."""

    parts: PartCollection
    impossible: tuple[Impossible, ...]
    tree: JunctionTree
    # For each clique, 0 at the entries that extend to a possible outcome, and -inf at the others.
    log_support: tuple[FloatArray, ...]
    _assignments: dict[PartitionStack, CliqueAssignment] = field(default_factory=dict, init=False, repr=False)

    @property
    def domain(self) -> Domain:
        return self.tree.domain

    def get_assignment(self, partitions: PartitionStack) -> CliqueAssignment:
        if partitions not in self._assignments:
            self._assignments[partitions] = CliqueAssignment(partitions, self.tree)
        return self._assignments[partitions]

    def build_clique_tables(
        self, cell_values: Iterable[tuple[PartitionStack, FloatArray]]
    ) -> list[FloatArray]:
        """Return tables whose sum at an outcome is the total of its cells' values, or -inf if impossible."""
        tables = [table.copy() for table in self.log_support]
        for partitions, values in cell_values:
            self.get_assignment(partitions).add_cell_values(tables, values)
        return tables

    @cached_property
    def part_cliques(self) -> IntArray:
        """The clique assigned to each element of `parts.scopes`."""
        return np.array([self.tree.find_clique(scope) or 0 for scope in self.parts.scopes], np.intp)

    @cached_property
    def possible_entry_count(self) -> int:
        return sum(int(np.count_nonzero(table == 0)) for table in self.log_support)

    @cached_property
    def interactions(self) -> dict[int, InteractionBasis]:
        """The interaction basis of each clique that has polytopes."""
        if not self.parts.polytope_indices:
            return {}
        batch = self.parts.polytope_batch
        return {
            clique: InteractionBasis(
                self.domain,
                batch,
                self.tree.cliques[clique],
                {group.scope: group.member_indices for group in groups},
            )
            for clique, groups in self.get_assignment(batch.partitions).marginal_groups.items()
        }

    def _count_fixed_cells(self, clique: int) -> tuple[list[int], IntArray]:
        """Return the clique's cells per dense partition and outcomes per sparse cell, of the fixed parts."""
        fixed = self.parts.fixed_distributions
        if fixed is None:
            return [], np.zeros(0, np.intp)
        assignment = self.get_assignment(fixed.partitions)
        cell_counts = [
            fixed.partitions.members[index].cell_count
            for group in assignment.marginal_groups.get(clique, ())
            for index in group.member_indices
        ]
        if clique not in assignment.sparse_pairs:
            return cell_counts, np.zeros(0, np.intp)
        cell_sizes = np.bincount(assignment.sparse_pairs[clique][0])
        return cell_counts, cell_sizes[cell_sizes > 0]

    def get_sparse_outcomes(self, clique: int) -> IntArray:
        """Return the clique's outcomes in observed sparse cells, or none if those cells are too large."""
        fixed = self.parts.fixed_distributions
        _, cell_sizes = self._count_fixed_cells(clique)
        if fixed is None or not 0 < cell_sizes @ cell_sizes <= MAX_SPARSE_NONZEROS:
            return cell_sizes[:0]
        return np.unique(self.get_assignment(fixed.partitions).sparse_pairs[clique][1])

    @cached_property
    def dense_row_counts(self) -> list[int]:
        """The number of dense rows of each clique."""
        row_counts = []
        for clique in range(len(self.log_support)):
            cell_counts, cell_sizes = self._count_fixed_cells(clique)
            polytope_rows = self.interactions[clique].row_count if clique in self.interactions else 0
            densified_rows = len(cell_sizes) if cell_sizes @ cell_sizes > MAX_SPARSE_NONZEROS else 0
            row_counts.append(polytope_rows + sum(cell_counts) + densified_rows)
        return row_counts

    @cached_property
    def wide_clique_ranks(self) -> dict[int, int]:
        """A bound on the row rank of each wide clique. Some optimum uses no more entries than that."""
        ranks = {}
        for clique, table in enumerate(self.log_support):
            if table.size > MAX_NARROW_CLIQUE_ENTRIES:
                separators = self.tree.get_adjacent_separators(clique)
                separator_rows = sum(map(self.domain.count_outcomes, separators))
                cell_counts, cell_sizes = self._count_fixed_cells(clique)
                basis = self.interactions.get(clique)
                required_cells = basis.max_required_cells if basis else 0
                if table.size > 3 * max(separator_rows, len(cell_sizes), required_cells, *cell_counts):
                    rank = (basis.rank if basis else 0) + sum(cell_counts) + len(cell_sizes) + separator_rows
                    ranks[clique] = min(rank, table.size)
        return ranks

    @cached_property
    def uniform_distribution(self) -> JointDistribution:
        """The uniform distribution on the possible outcomes."""
        return JointDistribution.from_log_potentials(self.tree, self.log_support)

    def join_scopes(self, *scopes: Scope) -> Model:
        """Return the same problem on a tree in which each of `scopes` lies within one clique."""
        if all(self.tree.find_clique(scope) is not None for scope in scopes):
            return self
        return self._rebuild_tree(self.parts, scopes, self.tree.variables)

    def _rebuild_tree(
        self, parts: PartCollection, scopes: Sequence[Scope], variables: Iterable[int] = ()
    ) -> Model:
        all_scopes = [*scopes, *parts.scopes, *get_rule_scopes(self.domain, self.impossible)]
        tree = build_junction_tree(self.domain, all_scopes, {*variables}.union(*all_scopes))
        return Model(parts, self.impossible, tree, compute_log_support(tree, self.impossible))

    def join_scopes_if_cheap(self, scopes: Sequence[Scope]) -> Model:
        """Join `scopes` if the larger tree costs less than a second solve would, else return self."""
        with suppress(LimitError):
            joined = self.join_scopes(*scopes)
            if joined.possible_entry_count <= 2 * self.possible_entry_count + MAX_NARROW_CLIQUE_ENTRIES:
                return joined
        return self

    def merge_cliques(self, purpose: str) -> Model:
        """Return the same problem with one clique for all mentioned variables.

        `purpose` names the feature that needs it, for the LimitError raised if that clique is too large.
        """
        rule_scopes = get_rule_scopes(self.domain, self.impossible)
        scope = tuple(sorted(set().union(*self.parts.scopes, *rule_scopes)))
        if self.domain.count_outcomes(scope) > MAX_SINGLE_TABLE_OUTCOMES:
            raise LimitError(
                f"{purpose} needs one table of all {len(scope)} variables that the studies mention, "
                f"and the limit is {MAX_SINGLE_TABLE_OUTCOMES:,} outcomes (16 booleans). "
                "Do without it, or pool fewer variables."
            )
        if any(self.tree.separators):
            return self._rebuild_tree(self.parts, [scope], self.tree.variables)
        return self.join_scopes(scope)

    def select_parts(self, indices: Collection[int]) -> Model:
        """Keep only these `indices` into `parts.scopes`, on the same tree so that queries keep a clique."""
        return Model(self.parts.select_parts(indices), self.impossible, self.tree, self.log_support)

    def extract_submodel(self, indices: Collection[int], scopes: Sequence[Scope] = ()) -> Model:
        """Keep only these `indices` into `parts.scopes`, on a new tree for them, `scopes` and the rules."""
        return self._rebuild_tree(self.parts.select_parts(indices), scopes)

    def restrict_to_cliques(self, cliques: Sequence[int]) -> tuple[Model, IntArray]:
        """Return the problem on the ascending `cliques`, and the indices into `parts.scopes` that remain."""
        indices = np.flatnonzero(np.isin(self.part_cliques, cliques))
        parts = self.parts.select_parts(indices.tolist())
        log_support = tuple(self.log_support[clique] for clique in cliques)
        return Model(parts, self.impossible, self.tree.extract_subtree(cliques), log_support), indices


def get_rule_scopes(domain: Domain, rules: Sequence[Impossible]) -> list[Scope]:
    return [domain.get_scope([rule.formula]) for rule in rules]


def compute_log_support(tree: JunctionTree, rules: Sequence[Impossible]) -> tuple[FloatArray, ...]:
    """Return `Model.log_support` for these `impossible:` rules. Raises InputError if no outcome remains."""
    domain = tree.domain
    tables = [np.zeros(domain.get_shape(clique)) for clique in tree.cliques]
    if not rules:
        return tuple(tables)
    for rule, scope in zip(rules, get_rule_scopes(domain, rules), strict=True):
        clique = tree.find_clique(scope) or 0
        log_indicator = np.where(domain.evaluate_formula(rule.formula, scope), -np.inf, 0)
        tables[clique] = tables[clique] + domain.expand_dims(log_indicator, scope, tree.cliques[clique])
    if tree.maximize_sum(tables) < 0:
        raise InputError(
            "the `impossible:` lines together rule out every outcome. Remove or narrow one of them.",
            rules[-1].source,
        )
    return tuple(tree.propagate_messages(tables, np.maximum))
