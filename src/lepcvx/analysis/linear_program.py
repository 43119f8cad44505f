"""Linear programs, solved by HiGHS with warm starts or, if they have many rows, by Clarabel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from lepcvx.errors import SolveError
from lepcvx.model.domain import BoolArray, FloatArray

# The running time of the simplex method is quadratic in the row count.
MAX_SIMPLEX_ROWS = 2_500
# The tolerance passed to both solvers.
SOLVER_TOLERANCE = 1e-9
# A solution is accepted if its constraint violation and its relative duality gap are within these limits.
MAX_VIOLATION = 1e-7
MAX_DUALITY_GAP = 1e-6
# HiGHS treats smaller coefficients as zero, and accepts no lower setting.
MIN_COEFFICIENT = 1e-12
# The HiGHS `simplex_strategy`. The basis stays primal feasible when only the cost changes, so the primal
# method needs a tenth of the iterations of the dual method.
PRIMAL_SIMPLEX = 4
# The variables of a cell with less mass than this are rescaled.
MAX_RARE_MASS = 1e-3

type PrimalDualPair = tuple[FloatArray, FloatArray]


def compute_cell_scale(masses: FloatArray) -> FloatArray:
    """Return the unit of each cell's variables: the square root of its mass if it is rare, and otherwise 1.

    A rare cell may stay near its mass or grow to order 1. Their geometric mean keeps both cases well above
    SOLVER_TOLERANCE.
    """
    return np.sqrt(np.where((masses > 0) & (masses < MAX_RARE_MASS), masses, 1))


def compute_entry_scale(marginalization: sparse.csr_array, cell_scale: FloatArray) -> FloatArray:
    """Return the least `cell_scale`, at most 1, of the cells (rows) that contain each entry (column)."""
    rare_cells = np.flatnonzero(cell_scale < 1)
    pairs = marginalization[rare_cells].tocoo()
    entry_scale = np.ones(marginalization.shape[1])
    np.minimum.at(entry_scale, pairs.col, cell_scale[rare_cells[pairs.row]])
    return entry_scale


def compute_row_scale(matrix: sparse.csr_array) -> FloatArray:
    """Return the factors that give each nonzero row of `matrix` a largest magnitude of 1."""
    row_maxima = abs(matrix).max(axis=1).toarray().ravel()
    return 1 / np.where(row_maxima > 0, row_maxima, 1)


class LinearProgram:
    """The constraints `matrix @ z >= rhs`, with equality on `equality_mask`, and z >= 0 outside `free_mask`.

    `force_simplex` selects the simplex method at any size, which gives a vertex solution.
    """

    def __init__(
        self,
        matrix: sparse.sparray,
        rhs: FloatArray,
        equality_mask: BoolArray,
        free_mask: BoolArray | None = None,
        force_simplex: bool = False,
    ) -> None:
        self.matrix = sparse.csc_array(matrix)
        self.rhs = rhs
        self.equality_mask = equality_mask
        self.free_mask = np.zeros(matrix.shape[1], dtype=bool) if free_mask is None else free_mask
        self.uses_simplex = force_simplex or len(rhs) <= MAX_SIMPLEX_ROWS
        self._highs: Any = None
        # The coefficients of the normalization row that `_highs` currently has.
        self._normalization: FloatArray = np.zeros(0)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_highs": None}

    def add_columns(self, columns: sparse.csc_array) -> None:
        """Append nonnegative variables with the constraint coefficients `columns`."""
        free_mask = np.zeros(columns.shape[1], dtype=bool)
        self.matrix = sparse.hstack([self.matrix, columns], format="csc")
        self.free_mask = np.append(self.free_mask, free_mask)
        if self._highs:
            self._add_highs_columns(columns, free_mask)

    def minimize_cost(self, cost: FloatArray, normalization: FloatArray | None = None) -> PrimalDualPair:
        """Return the z that minimizes `cost @ z`, and the dual value of each row.

        `normalization` adds the last row `normalization @ z = 1`. If one solver fails, the other is tried.
        """
        solvers = [self._iter_highs_solutions, self._iter_clarabel_solutions]
        for iter_solutions in solvers if self.uses_simplex else reversed(solvers):
            for z, duals in iter_solutions(cost, normalization):
                residuals = self.rhs - self.matrix @ z
                violations = np.where(self.equality_mask, np.abs(residuals), residuals)
                row_magnitudes = np.maximum(abs(self.matrix) @ np.abs(z), max(1, z.max()))
                if (violations <= MAX_VIOLATION * row_magnitudes).all():
                    return z, duals
        raise SolveError("a linear program could not be solved to the accuracy needed.")

    def _add_highs_columns(self, columns: sparse.csc_array, free_mask: BoolArray) -> None:
        count = len(free_mask)
        cost = np.zeros(count)
        lower = np.where(free_mask, -np.inf, 0)
        upper = np.full(count, np.inf)
        self._highs.addCols(
            count, cost, lower, upper, columns.nnz, columns.indptr[:-1], columns.indices, columns.data
        )

    def _initialize_highs(self, method: str, has_normalization: bool) -> None:
        import highspy

        highs = highspy.Highs()
        highs.silent()
        # "threads" is not set: HiGHS has one scheduler per thread, and fails if that option changes.
        highs.setOptionValue("solver", method)
        highs.setOptionValue("presolve", "on" if method == "choose" else "off")
        highs.setOptionValue("primal_feasibility_tolerance", SOLVER_TOLERANCE)
        highs.setOptionValue("dual_feasibility_tolerance", SOLVER_TOLERANCE)
        highs.setOptionValue("small_matrix_value", MIN_COEFFICIENT)
        if method == "simplex":
            highs.setOptionValue("simplex_strategy", PRIMAL_SIMPLEX)
        row_count = len(self.rhs)
        upper = np.where(self.equality_mask, self.rhs, np.inf)
        highs.addRows(row_count, self.rhs, upper, 0, np.zeros(row_count, np.int32), [], [])
        self._highs = highs
        self._add_highs_columns(self.matrix, self.free_mask)
        self._normalization = np.zeros(0)
        if has_normalization:
            highs.addRow(1, 1, 0, [], [])

    def _iter_highs_solutions(
        self, cost: FloatArray, normalization: FloatArray | None
    ) -> Iterator[PrimalDualPair]:
        """Yield solutions from the last basis, from a cold start, and by HiGHS's interior-point method."""
        import highspy

        for method in ("simplex", "choose", "ipm"):
            if self._highs is None:
                self._initialize_highs(method, normalization is not None)
            highs = self._highs
            if normalization is not None:
                previous = np.pad(self._normalization, (0, len(normalization) - len(self._normalization)))
                for column in np.flatnonzero(previous != normalization).tolist():
                    highs.changeCoeff(len(self.rhs), column, normalization[column])
                self._normalization = normalization
            highs.changeColsCost(len(cost), np.arange(len(cost)), cost)
            highs.run()
            if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                solution = highs.getSolution()
                yield np.array(solution.col_value), np.array(solution.row_dual)
            # Reached only if the solve failed or the caller rejected its solution.
            self._highs = None

    def _iter_clarabel_solutions(
        self, cost: FloatArray, normalization: FloatArray | None
    ) -> Iterator[PrimalDualPair]:
        """Yield Clarabel's solution if it is accurate."""
        import clarabel

        matrix = self.matrix.tocsr()
        rhs = self.rhs
        equality_mask = self.equality_mask
        if normalization is not None:
            matrix = sparse.vstack([matrix, normalization[None]], format="csr")
            rhs = np.append(rhs, 1)
            equality_mask = np.append(equality_mask, True)

        row_order = np.argsort(~equality_mask, kind="stable")
        nonnegativity_rows = sparse.eye_array(len(cost), format="csr")[~self.free_mask]
        cone_matrix = sparse.csc_matrix(-sparse.vstack([matrix[row_order], nonnegativity_rows]))
        cone_rhs = np.pad(-rhs[row_order], (0, nonnegativity_rows.shape[0]))
        equality_count = int(equality_mask.sum())
        cones = [
            clarabel.ZeroConeT(equality_count),
            clarabel.NonnegativeConeT(len(cone_rhs) - equality_count),
        ]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_threads = 1
        settings.equilibrate_enable = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = SOLVER_TOLERANCE
        quadratic_cost = sparse.csc_matrix((len(cost), len(cost)))
        solution = clarabel.DefaultSolver(
            quadratic_cost, cost, cone_matrix, cone_rhs, cones, settings
        ).solve()

        # Clarabel often stops just above its tolerance, so the residuals are tested instead of the status.
        gap = abs(solution.obj_val - solution.obj_val_dual) / (1 + abs(solution.obj_val))
        is_feasible = all(residual <= 2 * MAX_VIOLATION for residual in (solution.r_prim, solution.r_dual))
        if gap <= MAX_DUALITY_GAP and is_feasible:
            yield np.array(solution.x), np.array(solution.z)[np.argsort(row_order)]
