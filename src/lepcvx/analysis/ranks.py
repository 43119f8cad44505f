"""The number of independent quantities that study parts measured, separately and together.

A part index refers to `model.parts.scopes`, which lists the ratios after the parts.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from lepcvx.analysis.ranges.measurements import MeasurementSet
from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.model.domain import FloatArray, IntArray
from lepcvx.model.model import MAX_NARROW_CLIQUE_ENTRIES
from lepcvx.model.presolve.feasible_set import TightnessTest
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import scale_sparse_rows
from lepcvx.solve.optimal_face import eliminate_singleton_rows, find_row_basis

# The pivot tolerance for the rank of a Gram matrix, relative to its largest diagonal element.
PIVOT_TOLERANCE = 1e-11


class _GenericSupport(OptimumSupport):
    """The parts at a random interior point with every bound active, where no rank depends on the values."""

    @cached_property
    def iterate(self) -> Iterate:
        working_set = self.optimum.interior.working_set
        x = np.random.default_rng(0).uniform(1, 3, len(working_set))
        return Iterate(working_set, working_set.normalize_marginals(x), ())

    def make_tightness_test(self, part_index: int) -> TightnessTest:
        return lambda row: True


def has_redundant_figures(optimum: Optimum) -> bool:
    """Return whether some quantity is measured twice: by one part, and by the other parts together."""
    support = _GenericSupport(optimum)
    part_indices = range(len(support.model.parts.scopes))
    if len(part_indices) < 2:
        return False
    rank_sum = sum(compute_part_rank(support, index) for index in part_indices)
    return rank_sum > int(compute_joint_ranks(support, part_indices).sum())


def compute_part_rank(support: OptimumSupport, part_index: int) -> int:
    """Return the number of independent quantities that one part measured. It is 1 for a ratio."""
    members = support.model.parts.members
    if part_index >= len(members):
        return 1
    part = members[part_index]
    outcomes, masses = support.get_marginal(part.scope)
    is_tight = support.make_tightness_test(part_index)
    direct_count, rows = part.feasible_set.split_measurements(outcomes, masses, is_tight)
    return direct_count + _compute_rank(rows) - 1


def compute_joint_ranks(support: OptimumSupport, part_indices: Sequence[int]) -> IntArray:
    """Return the rank of the parts' combined rows on the support, indexed by root clique."""
    iterate = support.iterate
    working_set = iterate.working_set
    tree = support.model.tree
    measurements = MeasurementSet(support, part_indices)
    constraints = measurements.build_constraints(iterate, measurements.ratio_indices)
    marginalization = working_set.get_marginalization(measurements.partitions).matrix
    rows = sparse.csr_array(constraints.rows[constraints.equality_mask] @ marginalization)
    rows = scale_sparse_rows(rows, np.maximum(rows.power(2) @ iterate.x, np.finfo(float).tiny) ** -0.5)
    ranks = np.zeros(len(tree.cliques), np.intp)
    # Subject-level data give thousands of rows on one isolated clique, nearly all of them singletons.
    for clique, link in enumerate(working_set.links):
        is_isolated = link.parent is None and not tree.children[clique]
        if is_isolated and len(link.separator_indices) > MAX_NARROW_CLIQUE_ENTRIES:
            row_mask = np.diff(rows[:, link.span].indptr) > 0
            determined, remainder = eliminate_singleton_rows(rows[row_mask][:, link.span])
            block = np.vstack([remainder[:, ~determined].toarray(), np.ones(np.count_nonzero(~determined))])
            ranks[clique] = determined.sum() + _compute_rank(block) - 1
            rows = rows[~row_mask]
    blocks = [(clique, block) for clique, _, block in working_set.iter_dense_blocks(rows)]
    for clique, basis in find_row_basis(working_set, iterate.x, blocks):
        ranks[tree.roots[clique]] += len(basis)
    return ranks


def _compute_rank(rows: FloatArray) -> int:
    """Return the numerical rank of `rows`, by pivoted Cholesky factorization of the Gram matrix."""
    if not rows.size:
        return 0
    unit_rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny)
    gram = unit_rows @ unit_rows.T if len(rows) < rows.shape[1] else unit_rows.T @ unit_rows
    return int(lapack.dpstrf(gram, tol=PIVOT_TOLERANCE * gram.diagonal().max(), overwrite_a=1)[2])
