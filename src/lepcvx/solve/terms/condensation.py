"""The polytopes' rows as functions of x. Many overlapping rows become a few with the same Gram matrix."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.polytope_batch import BlockList, concatenate_flat
from lepcvx.model.working_set import WorkingSet

# A row on a nearly empty cell is huge. Expanded in interaction terms that cancel, its rounding error would
# reach all other cells, so a row with a larger sum of absolute coefficients is not condensed.
MAX_COEFFICIENT_SUM = 1e3


def condense_rows(
    working_set: WorkingSet,
    blocks: BlockList,
    row_mask: BoolArray,
    factorize: Callable[[sparse.csr_array], FloatArray],
) -> list[tuple[int, FloatArray]]:
    """Return the rows of `blocks` that `row_mask` selects, as (clique, dense block over its entries) pairs.

    `factorize(A)` returns an upper triangular U with U' U = A' A.
    """
    model = working_set.model
    values = concatenate_flat(blocks)
    condensed_blocks = []
    if working_set.interaction_values:
        matrix = model.parts.polytope_batch.to_sparse(blocks)
    for clique, interaction_values in working_set.interaction_values.items():
        basis = model.interactions[clique]
        spanned_rows = np.flatnonzero(row_mask & basis.spanned_row_mask)
        coefficients = matrix[spanned_rows] @ basis.cell_expansion
        is_well_scaled = abs(coefficients).sum(axis=1) < MAX_COEFFICIENT_SUM
        factor = factorize(coefficients[is_well_scaled])
        condensed_blocks.append((clique, blas.dtrmm(1.0, factor, interaction_values.T, side=1, trans_a=1).T))
        row_mask = row_mask.copy()
        row_mask[spanned_rows[is_well_scaled]] = False
    gather_indices = working_set.get_gather_indices(row_mask)
    return condensed_blocks + [(clique, values.take(indices)) for clique, indices in gather_indices]
