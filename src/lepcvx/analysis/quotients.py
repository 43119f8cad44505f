"""Sparse systems of quotients of cell masses, the common form of all reported probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lepcvx.model.domain import FloatArray, IntArray
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.model.presolve.feasible_set import SparseQuotientRows, Triplets
from lepcvx.solve.kkt.system import scale_sparse_rows


@dataclass(frozen=True, eq=False)
class QuotientSystem:
    """The quotients `numerator @ z / (denominator @ z + unconditional)` of cell masses z.

    For an unconditional probability, `unconditional` is 1 and the `denominator` row is empty, for sparsity.
    """

    partitions: PartitionStack
    numerator: sparse.csr_array
    denominator: sparse.csr_array
    unconditional: FloatArray

    def evaluate_denominators(self, masses: FloatArray, total_mass: float = 1.0) -> FloatArray:
        return self.denominator @ masses + self.unconditional * total_mass

    def evaluate_quotients(self, masses: FloatArray) -> FloatArray:
        """Return each quotient at `masses`, with NaN if its denominator is 0."""
        denominators = self.evaluate_denominators(masses)
        values = np.full(len(denominators), np.nan)
        return np.divide(self.numerator @ masses, denominators, out=values, where=denominators > 0)

    def build_centred_rows(self, values: FloatArray) -> sparse.csr_array:
        """Return rows such that `rows @ z = values * unconditional` where the quotients equal `values`."""
        return self.numerator - scale_sparse_rows(self.denominator, values)


class QuotientBuilder:
    """Accumulates partitions and rows over their cells into a `QuotientSystem`."""

    def __init__(self) -> None:
        self.cell_count = 0
        self.row_count = 0
        self._partitions: list[Partition] = []
        empty = np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp)
        self._numerator: list[Triplets] = [empty]
        self._denominator: list[Triplets] = [empty]
        self._unconditional: list[np.ndarray] = [np.zeros(0)]

    def add_partition(self, partition: Partition) -> int:
        """Append the cells of `partition`, and return the index of the first."""
        cell_offset = self.cell_count
        self._partitions.append(partition)
        self.cell_count += partition.cell_count
        return cell_offset

    def add_rows(self, cell_offset: int, rows: SparseQuotientRows) -> None:
        """Append `rows`, whose cell indices are relative to `cell_offset`."""
        for blocks, triplets in ((self._numerator, rows.numerator), (self._denominator, rows.denominator)):
            values, row_indices, cells = triplets
            blocks.append((values, self.row_count + row_indices, cell_offset + cells))
        self._unconditional.append(rows.is_unconditional)
        self.row_count += len(rows.is_unconditional)

    def add_cell_rows(self, cells: IntArray, condition_cells: IntArray | None = None) -> None:
        """Append one row for the probability of each of `cells`, given `condition_cells` if specified."""
        row_indices = self.row_count + np.arange(len(cells))
        self._numerator.append((np.ones(len(cells)), row_indices, cells))
        if condition_cells is not None:
            columns = np.tile(condition_cells, len(cells))
            self._denominator.append(
                (np.ones(len(columns)), row_indices.repeat(len(condition_cells)), columns)
            )
        self._unconditional.append(np.full(len(cells), condition_cells is None))
        self.row_count += len(cells)

    def build_system(self) -> QuotientSystem:
        return QuotientSystem(
            PartitionStack.from_partitions(self._partitions),
            self._assemble_matrix(self._numerator),
            self._assemble_matrix(self._denominator),
            concatenate_flat(self._unconditional),
        )

    def _assemble_matrix(self, blocks: list[Triplets]) -> sparse.csr_array:
        values, row_indices, cells = map(concatenate_flat, zip(*blocks, strict=True))
        return sparse.csr_array((values, (row_indices, cells)), (self.row_count, self.cell_count))
