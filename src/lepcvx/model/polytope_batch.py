"""All polytopes' cells and rows as a few padded arrays, so that no solver step loops over studies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lepcvx.model.domain import BoolArray, FloatArray, IntArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.presolve.polytope import Polytope

# One array of shape (polytopes, rows, cells) per bucket.
type BlockList = list[FloatArray]

# The dimensions of the smallest bucket. Those of the others double.
BUCKET_BASE_HEIGHT = 12
BUCKET_BASE_WIDTH = 16


@dataclass(frozen=True, eq=False)
class PolytopeBatch:
    """The layout of one vector over all cells and one over all rows of `polytopes`.

    Polytopes of similar size share a bucket, padded with zero rows and with cells outside the support.
    A polytope's first row is its normalization, sum(q) = 1, and the rows of its matrix follow.
    """

    polytopes: tuple[Polytope, ...]

    @cached_property
    def buckets(self) -> list[tuple[list[int], int, int]]:
        """For each bucket, its polytope indices and its padded numbers of rows and cells."""
        heights = [len(polytope.matrix) + 1 for polytope in self.polytopes]
        widths = [polytope.partition.cell_count for polytope in self.polytopes]
        buckets: dict[tuple[int, int], list[int]] = {}
        for index, (height, width) in enumerate(zip(heights, widths, strict=True)):
            height_class = ((height - 1) // BUCKET_BASE_HEIGHT).bit_length()
            width_class = ((width - 1) // BUCKET_BASE_WIDTH).bit_length()
            buckets.setdefault((height_class, width_class), []).append(index)
        return [
            (indices, max(heights[index] for index in indices), max(widths[index] for index in indices))
            for indices in buckets.values()
        ]

    @cached_property
    def cell_polytopes(self) -> IntArray:
        """The polytope index of each cell."""
        return np.concatenate([np.repeat(indices, width) for indices, _, width in self.buckets])

    @cached_property
    def row_polytopes(self) -> IntArray:
        """The polytope index of each row."""
        return np.concatenate([np.repeat(indices, height) for indices, height, _ in self.buckets])

    @cached_property
    def cell_offsets(self) -> IntArray:
        """The index of each polytope's first cell."""
        return np.unique(self.cell_polytopes, return_index=True)[1]

    @cached_property
    def row_offsets(self) -> IntArray:
        """The index of each polytope's first row."""
        return np.unique(self.row_polytopes, return_index=True)[1]

    @cached_property
    def flat_row_offsets(self) -> IntArray:
        """The start of each row in the flattened blocks."""
        widths = np.concatenate(
            [np.full(len(indices) * height, width) for indices, height, width in self.buckets]
        )
        return np.cumsum(widths) - widths

    @cached_property
    def partitions(self) -> PartitionStack:
        members = tuple(polytope.partition for polytope in self.polytopes)
        return PartitionStack(members, self.cell_offsets, len(self.cell_polytopes))

    @cached_property
    def row_blocks(self) -> BlockList:
        return self.stack_matrices(
            [np.vstack([polytope.support_mask, polytope.matrix]) for polytope in self.polytopes]
        )

    @cached_property
    def support_mask(self) -> BoolArray:
        return concatenate_flat(block[:, 0] for block in self.row_blocks) > 0

    @cached_property
    def right_hand_side(self) -> FloatArray:
        """1 for each normalization row, and 0 for the other rows."""
        values = np.zeros(len(self.row_polytopes))
        values[self.row_offsets] = 1
        return values

    @cached_property
    def row_mask(self) -> BoolArray:
        """The rows that are not padding."""
        heights = np.array([len(polytope.matrix) + 1 for polytope in self.polytopes])
        return np.arange(len(self.row_polytopes)) < (self.row_offsets + heights)[self.row_polytopes]

    @cached_property
    def inequality_rows(self) -> IntArray:
        """The indices of the rows with row @ q >= 0."""
        return np.array(
            [
                offset + 1 + index
                for offset, polytope in zip(self.row_offsets, self.polytopes, strict=True)
                for index, row in enumerate(polytope.constraint_rows)
                if row.sign
            ],
            dtype=np.intp,
        )

    def count_rows(self, polytope_indices: Iterable[int]) -> int:
        """Return the number of rows of these polytopes, without padding."""
        return sum(len(self.polytopes[index].matrix) + 1 for index in polytope_indices)

    def stack_matrices(self, matrices: Sequence[NDArray]) -> BlockList:
        """Return `matrices`, one per polytope, as zero-padded blocks."""
        blocks = []
        for indices, height, width in self.buckets:
            block = np.zeros((len(indices), height, width))
            for slot, index in enumerate(indices):
                matrix = matrices[index]
                block[slot, : matrix.shape[0], : matrix.shape[1]] = matrix
            blocks.append(block)
        return blocks

    def split_cell_vector(self, vector: NDArray) -> Iterator[NDArray]:
        """Yield one view of shape (polytopes, 1, cells) per bucket."""
        start = 0
        for indices, _, width in self.buckets:
            stop = start + len(indices) * width
            yield vector[start:stop].reshape(-1, 1, width)
            start = stop

    def split_row_vector(self, vector: NDArray) -> Iterator[NDArray]:
        """Yield one view of shape (polytopes, rows, 1) per bucket."""
        start = 0
        for indices, height, _ in self.buckets:
            stop = start + len(indices) * height
            yield vector[start:stop].reshape(-1, height, 1)
            start = stop

    def apply_blocks(self, blocks: BlockList, masses: FloatArray) -> FloatArray:
        """Multiply the block-diagonal matrix by `masses`, a vector over cells."""
        views = self.split_cell_vector(masses)
        return concatenate_flat(block @ view.mT for block, view in zip(blocks, views, strict=True))

    def apply_transpose(self, blocks: BlockList, multipliers: FloatArray) -> FloatArray:
        """Multiply the transposed block-diagonal matrix by `multipliers`, a vector over rows."""
        views = self.split_row_vector(multipliers)
        return concatenate_flat(view.mT @ block for block, view in zip(blocks, views, strict=True))

    def scale_columns(self, blocks: BlockList, factors: NDArray) -> BlockList:
        """Return `blocks` with each cell's column multiplied by its element of `factors`."""
        return [block * view for block, view in zip(blocks, self.split_cell_vector(factors), strict=True)]

    def compute_log_tilts(self, multipliers: FloatArray) -> FloatArray:
        """Return log r = y @ h, each study's exponential tilt per cell. It is -inf outside the support."""
        return np.where(self.support_mask, self.apply_transpose(self.row_blocks, multipliers), -np.inf)

    def sum_by_polytope(self, values: NDArray) -> NDArray:
        """Sum `values`, a vector over cells, within each polytope."""
        return np.bincount(self.cell_polytopes, values, len(self.polytopes))

    def to_sparse(self, blocks: BlockList) -> sparse.csr_array:
        """Return the block-diagonal matrix, shape (all rows, all cells)."""
        values = concatenate_flat(blocks)
        indptr = np.append(self.flat_row_offsets, len(values))
        shifts = np.repeat(self.cell_offsets[self.row_polytopes] - self.flat_row_offsets, np.diff(indptr))
        shape = (len(self.row_polytopes), len(self.cell_polytopes))
        matrix = sparse.csr_array((values, np.arange(len(values)) + shifts, indptr), shape)
        matrix.eliminate_zeros()
        return matrix


def concatenate_flat(arrays: Iterable[NDArray]) -> NDArray:
    """Flatten and concatenate `arrays`. With no arrays, return an empty float array."""
    return np.concatenate([array.ravel() for array in arrays] or [np.zeros(0)])
