"""The set of all optima (9): the entries in its support, and the linear constraints on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.errors import convert_linalg_error
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.elimination import compress_rows, split_by_separator
from lepcvx.solve.kkt.system import BlockRows, factorize_kkt, scale_sparse_rows
from lepcvx.solve.settings import PENALTY_VARIANCE, RANK_TOLERANCE

# Each pass multiplies an equation's residual by about PENALTY_VARIANCE. Weak equations need this many.
PROJECTION_PASSES = 4


@dataclass(frozen=True, eq=False)
class OptimalFace:
    """The consistent x >= 0 on the working set of `iterate` that satisfy `equations` and `inequalities`.

    `iterate` is in the relative interior: every entry is positive, and so is the slack of every inequality
    that is not in `active_bounds`.
    """

    iterate: Iterate
    active_bounds: BoolArray
    # The same face at another iterate, whose equations are reused.
    equivalent_face: OptimalFace | None = None

    @cached_property
    def _term_constraints(self) -> tuple[BlockRows, BlockRows]:
        """The equations and the inequalities of all terms."""
        iterate = self.iterate
        equations = BlockRows(iterate.working_set)
        inequalities = BlockRows(iterate.working_set)
        for term, is_active in zip(iterate.terms, iterate.split_by_term(self.active_bounds), strict=True):
            term_equations, term_inequalities = term.build_face_constraints(iterate.working_set, is_active)
            equations += term_equations
            inequalities += term_inequalities
        return equations, inequalities

    @cached_property
    def equations(self) -> BlockRows:
        """Rows whose product with x is constant on the face. The dense ones are linearly independent."""
        if self.equivalent_face:
            return self.equivalent_face.equations
        working_set = self.iterate.working_set
        x = self.iterate.x
        rows = self._term_constraints[0]
        basis = find_row_basis(working_set, x, rows.blocks)
        if rows.sparse_rows is None:
            return BlockRows(working_set, basis)
        is_determined, remaining_rows = eliminate_singleton_rows(rows.sparse_rows)
        unit_rows = sparse.eye_array(len(x), format="csr")[is_determined]
        sparse_rows = sparse.vstack([unit_rows, remaining_rows], format="csr")
        sparse_rows = scale_sparse_rows(sparse_rows, (sparse_rows.power(2) @ x) ** -0.5)
        return BlockRows(working_set, basis, sparse_rows)

    @cached_property
    def inequalities(self) -> BlockRows:
        """Rows whose product with x is non-negative on the face."""
        return self._term_constraints[1] if len(self.active_bounds) else BlockRows(self.iterate.working_set)

    @cached_property
    def has_unique_tables(self) -> bool:
        """Whether all optima have the same clique tables."""
        working_set = self.iterate.working_set
        if self.equations.sparse_rows is None:
            consistency_count = sum(link.separator_size for link in working_set.links)
            return len(working_set) == consistency_count + len(self.equations)
        return bool(self.is_negligible_change(self._projected_direction, self.iterate.x).all())

    @cached_property
    def _projected_direction(self) -> FloatArray:
        """A random vector, projected onto the null space of `equations`."""
        x = self.iterate.x
        penalty_rows = self.equations.scale_rows(np.full(len(self.equations), PENALTY_VARIANCE**-0.5))
        solver = factorize_kkt(x, penalty_rows)
        direction = np.random.default_rng(0).standard_normal(len(x)) * np.sqrt(x)
        for _ in range(PROJECTION_PASSES):
            direction = solver(direction / x)
        return direction

    @property
    def random_direction(self) -> FloatArray:
        """A random direction in the face. A linear function that is constant along it is so on the face."""
        return np.zeros(len(self.iterate.x)) if self.has_unique_tables else self._projected_direction

    def is_constant(self, row: FloatArray) -> bool:
        """Return whether row . x is the same at every optimum."""
        return bool(self.is_negligible_change(row @ self.random_direction, row**2 @ self.iterate.x))

    @staticmethod
    def is_negligible_change(change: FloatArray, mean_square: FloatArray) -> BoolArray:
        """Return whether each `change` along `random_direction` is rounding error, given row² . x."""
        return np.abs(change) <= 10 * RANK_TOLERANCE * np.sqrt(mean_square)

    @cached_property
    def has_unique_joint(self) -> bool:
        """Whether the clique tables are unique, and only one joint distribution has them as marginals."""
        if not self.has_unique_tables:
            return False
        working_set = self.iterate.working_set
        tree = working_set.model.tree
        if len(tree.cliques) == 1:
            return True
        # The messages are logarithms of outcome counts, so a value above log(1.5) means more than one.
        threshold = np.log(1.5)
        log_support = working_set.to_tables(np.zeros(len(working_set)), -np.inf)
        _, messages = tree.collect_messages(log_support, np.logaddexp)
        # Where the outcomes on both sides of a separator value can vary, so can their dependence.
        varying_root_count = 0
        for clique, log_counts in enumerate(tree.propagate_messages(log_support, np.logaddexp)):
            subtree_counts = messages[clique]
            if tree.parents[clique] is None:
                varying_root_count += int(subtree_counts.item() > threshold)
                continue
            summed_axes = tuple(axis for axis, size in enumerate(subtree_counts.shape) if size == 1)
            total_counts = np.logaddexp.reduce(log_counts, summed_axes, keepdims=True)
            if ((subtree_counts > threshold) & (total_counts > subtree_counts + threshold)).any():
                return False
        return varying_root_count <= 1


def eliminate_singleton_rows(rows: sparse.csr_array) -> tuple[BoolArray, sparse.csr_array]:
    """Repeatedly eliminate each column that is the only nonzero of some row.

    Returns the mask of those columns, and the remaining nonzero `rows` with those columns set to zero.
    """
    is_determined = np.zeros(rows.shape[1], dtype=bool)
    pattern = (rows != 0).astype(float)
    while True:
        is_singleton = pattern @ ~is_determined == 1
        is_new = (is_singleton @ pattern > 0) & ~is_determined
        if not is_new.any():
            break
        is_determined |= is_new
    if not is_determined.any():
        return is_determined, rows
    remaining_rows = sparse.csr_array(rows[pattern @ ~is_determined > 0] * ~is_determined)
    remaining_rows.eliminate_zeros()
    return is_determined, remaining_rows


def find_row_basis(
    working_set: WorkingSet, x: FloatArray, blocks: Iterable[tuple[int, FloatArray]]
) -> list[tuple[int, FloatArray]]:
    """Return a basis of the rows in `blocks`, as functions of the outcome up to a constant.

    The rows have unit length in the metric of `x`, and each basis row lies in one clique. Combinations that
    depend only on a clique's separator pass to its parent. All transformations are orthogonal, so rounding
    error is not amplified above RANK_TOLERANCE.
    """
    blocks_by_clique: list[list[FloatArray]] = [[] for _ in working_set.links]
    for clique, block in blocks:
        blocks_by_clique[clique].append(block)
    basis = []
    for clique, (link, clique_blocks) in enumerate(zip(working_set.links, blocks_by_clique, strict=True)):
        if not sum(map(len, clique_blocks)):
            continue
        rows = compress_rows(clique_blocks)
        clique_blocks.clear()
        table = x[link.span]
        split = split_by_separator(link, table, rows)
        with convert_linalg_error():
            _, singular_values, rotation = linalg.svd(
                compress_rows([split.within.T]), check_finite=False, lapack_driver="gesvd"
            )
        rank = int((singular_values > RANK_TOLERANCE).sum())
        basis_rows = rotation[:rank] @ rows
        basis_rows = basis_rows - (basis_rows @ table)[:, None]
        if rank:
            basis.append((clique, basis_rows / np.sqrt(basis_rows**2 @ table)[:, None]))
        if link.parent is not None:
            message = compress_rows([rotation[rank:] @ split.between])
            blocks_by_clique[link.parent].append(message.take(link.parent_separator_indices, axis=1))
    return basis
