"""The KKT system (8) of a Newton step: its rows, and the choice of a factorisation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lepcvx.model.domain import FloatArray, sum_by_group
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.errors import convert_linalg_error
from lepcvx.solve.kkt.elimination import BlockElimination
from lepcvx.solve.kkt.sparse_system import SparseSystem

# A factorised matrix, as the map from a right-hand side to the solution.
type LinearSolver = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True, eq=False)
class BlockRows:
    """A matrix with one column per entry: dense (clique, block) pairs, followed by `sparse_rows`."""

    working_set: WorkingSet
    blocks: Sequence[tuple[int, FloatArray]] = ()
    sparse_rows: sparse.csr_array | None = None

    def __len__(self) -> int:
        sparse_count = 0 if self.sparse_rows is None else self.sparse_rows.shape[0]
        return sum(len(block) for _, block in self.blocks) + sparse_count

    def __add__(self, other: BlockRows) -> BlockRows:
        """Return the rows of both matrices."""
        matrices = [rows.sparse_rows for rows in (self, other) if rows.sparse_rows is not None]
        sparse_rows = (
            sparse.vstack(matrices, format="csr") if len(matrices) == 2 else next(iter(matrices), None)
        )
        return BlockRows(self.working_set, [*self.blocks, *other.blocks], sparse_rows)

    def __matmul__(self, x: FloatArray) -> FloatArray:
        links = self.working_set.links
        products = [block @ x[links[clique].span] for clique, block in self.blocks]
        products.append(np.zeros(0) if self.sparse_rows is None else self.sparse_rows @ x)
        return concatenate_flat(products)

    def _split_by_block(self, vector: FloatArray) -> list[FloatArray]:
        """Split `vector`, one value per row, into a segment per block and a last one for `sparse_rows`."""
        return np.split(vector, np.cumsum([len(block) for _, block in self.blocks], dtype=np.intp))

    def multiply_transposed(self, weights: FloatArray) -> FloatArray:
        """Return the sum of the rows, each multiplied by its value in `weights`."""
        *segments, sparse_weights = self._split_by_block(weights)
        if self.sparse_rows is None:
            total = np.zeros(len(self.working_set))
        else:
            total = sparse_weights @ self.sparse_rows
        for (clique, block), segment in zip(self.blocks, segments, strict=True):
            total[self.working_set.links[clique].span] += segment @ block
        return total

    def scale_rows(self, factors: FloatArray) -> BlockRows:
        *segments, sparse_factors = self._split_by_block(factors)
        pairs = zip(self.blocks, segments, strict=True)
        blocks = [(clique, block * segment[:, None]) for (clique, block), segment in pairs]
        if self.sparse_rows is None:
            return BlockRows(self.working_set, blocks)
        return BlockRows(self.working_set, blocks, scale_sparse_rows(self.sparse_rows, sparse_factors))

    def square_elements(self) -> BlockRows:
        blocks = [(clique, block**2) for clique, block in self.blocks]
        sparse_rows = None if self.sparse_rows is None else self.sparse_rows.power(2)
        return BlockRows(self.working_set, blocks, sparse_rows)

    def sum_squared_rows(self) -> FloatArray:
        """Return the diagonal of the Gram matrix, with one value per entry."""
        total = np.zeros(len(self.working_set))
        if (rows := self.sparse_rows) is not None:
            total += sum_by_group(rows.indices, rows.data**2, len(total))
        for clique, block in self.blocks:
            total[self.working_set.links[clique].span] += np.einsum("ij,ij->j", block, block)
        return total

    def to_dense(self) -> FloatArray:
        matrix = np.zeros((len(self), len(self.working_set)))
        start = 0
        for clique, block in self.blocks:
            matrix[start : start + len(block), self.working_set.links[clique].span] = block
            start += len(block)
        if self.sparse_rows is not None:
            matrix[start:] = self.sparse_rows.toarray()
        return matrix

    def to_sparse(self) -> sparse.csr_array:
        offsets = self.working_set.offsets
        # The leading 0 makes the cumulative sum a CSR index pointer.
        row_lengths = concatenate_flat(
            [np.zeros(1, np.intp), *(np.full(*block.shape) for _, block in self.blocks)]
        )
        columns = [
            np.tile(np.arange(offsets[clique], offsets[clique + 1]), len(block))
            for clique, block in self.blocks
        ]
        values = concatenate_flat(block for _, block in self.blocks)
        matrix = sparse.csr_array(
            (values, concatenate_flat([np.zeros(0, np.intp), *columns]), np.cumsum(row_lengths)),
            (len(row_lengths) - 1, len(self.working_set)),
        )
        return matrix if self.sparse_rows is None else sparse.vstack([matrix, self.sparse_rows], format="csr")


def scale_sparse_rows(rows: sparse.csr_array, factors: FloatArray) -> sparse.csr_array:
    """Return diag(factors) @ rows, with the same sparsity structure."""
    values = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def factorize_kkt(weights: FloatArray, rows: BlockRows, conditional: bool = False) -> LinearSolver:
    """Return the map from `rhs` to the step dx that keeps the cliques consistent and minimises (8):

    sum(dx² / weights) / 2 + |rows @ dx|² / 2 - rhs . dx.

    With `conditional`, the first sum counts only the change in each table given its separator. That is the
    curvature of the entropy of the joint distribution.
    """
    working_set = rows.working_set
    if rows.sparse_rows is None:
        return BlockElimination(working_set.links, weights, rows.blocks, conditional).solve_system
    consistency, totals = working_set.consistency_constraints
    dense_rows = BlockRows(working_set, rows.blocks)
    border_rows = [dense_rows.to_dense(), consistency.toarray()]
    border_variances = [np.ones(len(dense_rows)), np.zeros(len(totals))]
    if conditional:
        separator_values = np.flatnonzero(totals == 0)
        border_rows.append(working_set.separator_indices == separator_values[:, None])
        border_variances.append(-sum_by_group(working_set.separator_indices, weights)[separator_values])
    sparse_system = SparseSystem(weights, rows.sparse_rows)
    system = BorderedSystem(
        sparse_system.solve_system, np.concatenate(border_rows), np.concatenate(border_variances)
    )

    def solve_centered(rhs: FloatArray) -> FloatArray:
        # A component of `rhs` that is constant on a clique does not change dx, and would only cost accuracy.
        cliques = working_set.entry_cliques
        inverse_diagonal = sparse_system.scale**2
        means = sum_by_group(cliques, rhs * inverse_diagonal) / sum_by_group(cliques, inverse_diagonal)
        return system.solve_system(rhs - means[cliques], 0.0)[0]

    return solve_centered


class BorderedSystem:
    """A factorised system with a few added equations, rows @ dx + variances * multipliers = targets."""

    def __init__(
        self, solver: LinearSolver, rows: Iterable[FloatArray], variances: FloatArray | float = 0.0
    ) -> None:
        self.solver = solver
        self.rows = np.array(rows)
        self.row_solutions = np.array([solver(row) for row in self.rows])
        if len(self.rows):
            self.schur_complement = self.rows @ self.row_solutions.T + np.eye(len(self.rows)) * variances

    def solve_system(self, rhs: FloatArray, targets: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return the step dx and the multipliers of the added equations."""
        step = self.solver(rhs)
        if not len(self.rows):
            return step, np.zeros(0)
        with convert_linalg_error():
            multipliers = np.linalg.solve(self.schur_complement, targets - self.rows @ step)
        return step + multipliers @ self.row_solutions, multipliers
