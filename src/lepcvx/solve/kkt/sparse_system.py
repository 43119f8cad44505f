"""The KKT system (8) of a table of subjects, which has many rows with few nonzeros."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from lepcvx.model.domain import FloatArray, sum_by_group
from lepcvx.solve.errors import ConvergenceError, convert_linalg_error
from lepcvx.solve.kkt.elimination import DIAGONAL_SHIFTS

# With a larger fraction of nonzeros, a sparse factor fills in and a dense one is faster.
MAX_SPARSE_DENSITY = 0.02
# Where most outcomes were observed completely, conjugate gradients converge in about 12 iterations.
CG_TOLERANCE = 1e-5
MAX_CG_ITERATIONS = 50


class SparseSystem:
    """diag(1 / weights) + rows' rows, scaled to a unit diagonal.

    A system whose factor would be dense is solved by conjugate gradients, until they fail to converge once.
    """

    def __init__(self, weights: FloatArray, rows: sparse.csr_array) -> None:
        self.scale = (1 / weights + sum_by_group(rows.indices, rows.data**2, len(weights))) ** -0.5
        self.rows = sparse.csr_array(
            (rows.data * self.scale[rows.indices], rows.indices, rows.indptr), rows.shape
        )
        self.transposed = self.rows.T
        self.diagonal = self.scale**2 / weights + DIAGONAL_SHIFTS[0]
        row_lengths = np.diff(rows.indptr).astype(float)
        self.is_dense = bool(row_lengths @ row_lengths > MAX_SPARSE_DENSITY * len(weights) ** 2)
        self.uses_cg = self.is_dense

    def solve_system(self, rhs: FloatArray) -> FloatArray:
        from scipy.sparse.linalg import LinearOperator, cg

        if self.uses_cg:
            operator = LinearOperator(
                (len(rhs), len(rhs)),
                lambda x: self.diagonal * x + self.transposed @ (self.rows @ x),
                dtype=float,
            )
            step, status = cg(operator, self.scale * rhs, rtol=CG_TOLERANCE, maxiter=MAX_CG_ITERATIONS)
            if status == 0:
                return self.scale * step
            self.uses_cg = False
        return self.scale * self._direct_solver(self.scale * rhs)

    @cached_property
    def _direct_solver(self) -> Callable[[FloatArray], FloatArray]:
        from scipy.sparse.linalg import splu

        gram = self.transposed @ self.rows + sparse.diags_array(self.diagonal)
        if self.is_dense:
            with convert_linalg_error():
                factor = linalg.cho_factor(gram.toarray(order="F"), overwrite_a=True, check_finite=False)
            return lambda rhs: linalg.cho_solve(factor, rhs, check_finite=False)
        try:
            factor = splu(gram.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError as error:  # SuperLU's report of a singular matrix.
            raise ConvergenceError(str(error)) from error
        return factor.solve
