"""The matrix M that sums the working set's entries into cell masses, in the forms that the solver needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.model.domain import FloatArray, IntArray
from lepcvx.model.entry_layout import EntryLayout
from lepcvx.model.partition import CliqueAssignment
from lepcvx.model.polytope_batch import concatenate_flat

# Up to this many flops, a sparse factorisation gains nothing over a dense one.
MAX_DENSE_FLOPS = 2 * 10**7
# A sparse factorisation costs one solve and some accuracy per separator value. On a tree it is therefore
# used only with few separator values, and only if a clique is too wide to be dense.
MAX_SEPARATOR_VALUES = 128
MAX_DENSE_WIDTH = 1024


@dataclass(frozen=True, eq=False)
class MarginalizationMatrix:
    """The 0/1 matrix from the entries of `layout` to the cells of `assignment.partitions`."""

    layout: EntryLayout
    assignment: CliqueAssignment

    @cached_property
    def entry_cells(self) -> dict[int, tuple[list[int], IntArray]]:
        """For each clique, its marginal groups' member indices, and their cells, shape (members, entries)."""
        entry_cells = {}
        for clique, groups in self.assignment.marginal_groups.items():
            member_indices = [index for group in groups for index in group.member_indices]
            cells = [group.cells[:, self.layout.project_entries(clique, group.scope)] for group in groups]
            entry_cells[clique] = (member_indices, np.concatenate(cells))
        return entry_cells

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """M, shape (cells, entries)."""
        layout = self.layout
        cell_count = self.assignment.partitions.cell_count
        member_counts = np.zeros(len(layout.outcomes), np.intp)
        cell_blocks = [np.zeros(0, np.intp)]
        for clique, (member_indices, cells) in sorted(self.entry_cells.items()):
            member_counts[clique] = len(member_indices)
            cell_blocks.append(cells.T)
        indices = concatenate_flat(cell_blocks)
        indptr = np.append(0, np.cumsum(np.repeat(member_counts, np.diff(layout.offsets))))
        has_cell = indices < cell_count
        if not has_cell.all():
            indices = indices[has_cell]
            indptr = np.append(0, np.cumsum(has_cell))[indptr]
        matrix = sparse.csc_array((np.ones(len(indices)), indices, indptr), (cell_count, len(layout)))
        for clique, (cells, outcomes) in self.assignment.sparse_pairs.items():
            entries = np.searchsorted(layout.outcomes[clique], outcomes)
            is_present = np.append(layout.outcomes[clique], -1)[entries] == outcomes
            coordinates = (cells[is_present], layout.offsets[clique] + entries[is_present])
            matrix = matrix + sparse.csc_array((np.ones(is_present.sum()), coordinates), matrix.shape)
        return matrix

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.matrix.T

    @cached_property
    def entry_counts(self) -> IntArray:
        """The number of entries in each cell."""
        return np.bincount(self.matrix.indices, minlength=self.matrix.shape[0])

    @cached_property
    def is_sparse(self) -> bool:
        """Whether M is large and sparse enough to need a sparse factorisation."""
        row_count = int(np.count_nonzero(self.entry_counts))
        links = self.layout.links
        width = max(map(len, self.layout.outcomes))
        separator_values = sum(link.separator_size for link in links if link.parent is not None)
        return bool(
            row_count * width * min(row_count, width) > MAX_DENSE_FLOPS
            and self.entry_counts @ self.entry_counts < 10 * row_count * width
            and len(links) + separator_values <= MAX_SEPARATOR_VALUES
            and (not separator_values or width > MAX_DENSE_WIDTH)
        )

    @cached_property
    def multi_entry_rows(self) -> tuple[IntArray, sparse.csr_array]:
        """The cells with more than one entry, and their rows of M."""
        cells = np.flatnonzero(self.entry_counts > 1)
        return cells, self.matrix.tocsr()[cells]

    @cached_property
    def multi_entry_blocks(self) -> list[tuple[int, IntArray, FloatArray]]:
        """`multi_entry_rows` as (clique, cells, dense block) triples."""
        cells, rows = self.multi_entry_rows
        return [
            (clique, cells[row_indices], block)
            for clique, row_indices, block in self.layout.iter_dense_blocks(rows)
        ]
