"""The layout of selected clique-table entries in one vector x, and message passing on that vector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lepcvx.model.domain import BoolArray, FloatArray, IntArray, Scope
from lepcvx.model.model import Model
from lepcvx.model.polytope_batch import concatenate_flat


@dataclass(frozen=True, eq=False)
class CliqueLink:
    """One clique's slice of x, and the separator value of each of its own and its parent's entries."""

    span: slice
    parent: int | None
    separator_indices: IntArray
    parent_separator_indices: IntArray
    # The number of separator values in use.
    separator_size: int


@dataclass(frozen=True, eq=False)
class EntryLayout:
    """`outcomes` holds each clique's ascending outcomes in use. Neighbours use the same separator values."""

    model: Model
    outcomes: tuple[IntArray, ...]

    @cached_property
    def offsets(self) -> list[int]:
        """The start of each clique in x, followed by the length of x."""
        return np.cumsum([0, *map(len, self.outcomes)]).tolist()

    def __len__(self) -> int:
        return self.offsets[-1]

    @cached_property
    def entry_cliques(self) -> IntArray:
        """The clique of each entry."""
        return np.repeat(np.arange(len(self.outcomes)), np.diff(self.offsets))

    @cached_property
    def clique_sizes(self) -> IntArray:
        """For each entry, the number of entries of its clique."""
        return np.diff(self.offsets)[self.entry_cliques]

    @cached_property
    def _entry_levels(self) -> list[dict[int, IntArray]]:
        """For each clique, each variable's level at every entry."""
        domain = self.model.domain
        return [
            dict(zip(scope, np.unravel_index(outcomes, domain.get_shape(scope)), strict=True))
            for scope, outcomes in zip(self.model.tree.cliques, self.outcomes, strict=True)
        ]

    def project_entries(self, clique: int, scope: Scope) -> IntArray:
        """Return the outcome on `scope`, a subset of `clique`, of each of that clique's entries."""
        if not scope:
            return np.zeros(len(self.outcomes[clique]), dtype=np.intp)
        levels = self._entry_levels[clique]
        shape = self.model.domain.get_shape(scope)
        return np.ravel_multi_index([levels[variable] for variable in scope], shape)

    @cached_property
    def links(self) -> list[CliqueLink]:
        tree = self.model.tree
        links = []
        for clique, (parent, separator) in enumerate(zip(tree.parents, tree.separators, strict=True)):
            outcomes = self.project_entries(clique, separator)
            parent_outcomes = outcomes[:0] if parent is None else self.project_entries(parent, separator)
            # Number the separator outcomes in use consecutively.
            indices = np.cumsum(np.bincount(outcomes) > 0) - 1
            span = slice(self.offsets[clique], self.offsets[clique + 1])
            links.append(
                CliqueLink(span, parent, indices[outcomes], indices[parent_outcomes], int(indices[-1]) + 1)
            )
        return links

    @cached_property
    def separator_indices(self) -> IntArray:
        """The separator value of each entry, numbered across the whole tree."""
        offsets = np.cumsum([0, *(link.separator_size for link in self.links)])
        return concatenate_flat(
            offset + link.separator_indices for offset, link in zip(offsets[:-1], self.links, strict=True)
        )

    @cached_property
    def consistency_constraints(self) -> tuple[sparse.csr_array, FloatArray]:
        """A and b of A x = b: each root sums to 1, and neighbours have equal separator marginals."""
        rows = [self.separator_indices]
        columns = [np.arange(len(self))]
        right_hand_sides = []
        row_count = 0
        for link in self.links:
            if link.parent is not None:
                rows.append(row_count + link.parent_separator_indices)
                columns.append(np.arange(self.offsets[link.parent], self.offsets[link.parent + 1]))
            right_hand_sides.append(np.full(link.separator_size, float(link.parent is None)))
            row_count += link.separator_size
        coordinates = (concatenate_flat(rows), concatenate_flat(columns))
        signs = np.where(np.arange(len(coordinates[0])) < len(self), 1.0, -1.0)
        matrix = sparse.csr_array((signs, coordinates), (row_count, len(self)))
        return matrix, concatenate_flat(right_hand_sides)

    def iter_dense_blocks(self, matrix: sparse.csr_array) -> Iterator[tuple[int, IntArray, FloatArray]]:
        """Yield (clique, row indices, dense block) for `matrix`, whose rows each lie within one clique."""
        nonzero_counts = np.diff(matrix.indptr)
        nonempty_rows = np.flatnonzero(nonzero_counts)
        row_cliques = self.entry_cliques[matrix.indices[matrix.indptr[nonempty_rows]]]
        order = nonempty_rows[np.argsort(row_cliques, kind="stable")]
        cliques, heights = np.unique(row_cliques, return_counts=True)
        clique_offsets = np.array(self.offsets)[cliques]
        widths = np.repeat(np.diff(self.offsets)[cliques], heights)
        # Scatter all rows into one buffer, of which the blocks are views.
        row_ends = np.cumsum(widths)
        row_shifts = np.zeros(len(nonzero_counts), np.intp)
        row_shifts[order] = row_ends - widths - np.repeat(clique_offsets, heights)
        buffer = np.zeros(widths.sum())
        buffer[np.repeat(row_shifts, nonzero_counts) + matrix.indices] = matrix.data
        for clique, stop, height in zip(cliques.tolist(), np.cumsum(heights), heights, strict=True):
            block = buffer[row_ends[stop - 1] - height * widths[stop - 1] : row_ends[stop - 1]]
            yield clique, order[stop - height : stop], block.reshape(height, -1)

    def normalize_marginals(self, x: FloatArray) -> FloatArray:
        """Return `x` rescaled so that each root sums to 1 and each other clique agrees with its parent."""
        x = x.copy()
        for link in reversed(self.links):
            marginal = np.bincount(link.separator_indices, x[link.span])
            target = (
                1.0
                if link.parent is None
                else np.bincount(link.parent_separator_indices, x[self.links[link.parent].span])
            )
            x[link.span] *= (target / np.maximum(marginal, 1e-300))[link.separator_indices]
        return x

    def build_uniform_point(self) -> FloatArray:
        """Return the consistent x in which each clique is uniform given its separator."""
        return self.normalize_marginals(np.ones(len(self)))

    def compute_reduced_costs(self, values: FloatArray) -> tuple[FloatArray, float]:
        """Return nonnegative reduced costs per entry, and the maximum over outcomes of the sum of `values`.

        At every outcome, the reduced costs sum to the maximum minus the sum of `values`.
        """
        costs = values.copy()
        maximum = 0.0
        for link in self.links:
            message = np.full(link.separator_size, -np.inf)
            np.maximum.at(message, link.separator_indices, costs[link.span])
            costs[link.span] = message[link.separator_indices] - costs[link.span]
            if link.parent is None:
                maximum += message[0]
            else:
                costs[self.links[link.parent].span] += message[link.parent_separator_indices]
        return costs, maximum

    def to_tables(self, x: NDArray, fill_value: float = 0) -> list[NDArray]:
        """Return `x` as full clique tables, with `fill_value` at the entries not in use."""
        tables = []
        for support, outcomes, offset in zip(
            self.model.log_support, self.outcomes, self.offsets[:-1], strict=True
        ):
            table = np.full(support.shape, fill_value, dtype=x.dtype)
            table.flat[outcomes] = x[offset : offset + len(outcomes)]
            tables.append(table)
        return tables

    def gather_entries(self, tables: Sequence[NDArray]) -> NDArray:
        """Return the entries in use of the clique `tables`. The inverse of `to_tables`."""
        return concatenate_flat(
            table.ravel()[outcomes] for table, outcomes in zip(tables, self.outcomes, strict=True)
        )

    def prune_mask(self, mask: BoolArray) -> BoolArray:
        """Return the entries of `mask` that extend to a joint outcome whose entries are all in `mask`."""
        if mask.all() or len(self.links) == 1:
            return mask
        tables = self.to_tables(np.where(mask, 0, -np.inf), -np.inf)
        return self.gather_entries(self.model.tree.propagate_messages(tables, np.maximum)) == 0
