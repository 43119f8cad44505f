"""A polyhedral set of distributions, and the linear-fractional program (16) over it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lepcvx.analysis.linear_program import MAX_DUALITY_GAP, SOLVER_TOLERANCE, LinearProgram, compute_row_scale
from lepcvx.errors import SolveError
from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.settings import MAX_PRICING_ROUNDS
from lepcvx.summary import Interval

# One pricing round adds at most BASE_BATCH_SIZE + BATCH_SIZE_PER_ROW * rows columns per wide clique.
BASE_BATCH_SIZE = 50
BATCH_SIZE_PER_ROW = 0.5
# A range is a point if its relative width is within this multiple of the solver's accuracy.
POINT_WIDTH_FACTOR = 100
# Below this value, a quotient is maximized directly and not through its complement.
MAX_RARE_QUOTIENT = 1e-6


@dataclass(frozen=True, eq=False)
class QuotientMinimum:
    """The minimizer of a quotient, scaled so that the denominator is 1. Its masses sum to `total_mass`."""

    value: float
    total_mass: float
    compute_masses: Callable[[PartitionStack], FloatArray]
    # The dual value of each row of the polyhedron.
    duals: FloatArray


class Polyhedron:
    """The consistent clique tables x >= 0 with `rows @ x + constants >= 0`, or = 0 on `equality_mask`.

    The total mass is an extra variable, so that fixing a denominator at 1 makes a quotient linear (the
    Charnes-Cooper transformation). If `partitions` is given, `rows` act on its cell masses, and outcomes of
    wide cliques are added by column generation. Otherwise `rows` act on the entries of `working_set`. The
    variables are x / `column_scale`.
    """

    def __init__(
        self,
        working_set: WorkingSet,
        rows: sparse.csr_array,
        constants: FloatArray,
        equality_mask: BoolArray,
        partitions: PartitionStack | None = None,
        column_scale: FloatArray | None = None,
    ) -> None:
        self.model = working_set.model
        self.rows = rows
        self.partitions = partitions
        self.batches = [working_set]
        self.column_scale = np.ones(len(working_set)) if column_scale is None else column_scale
        tree = self.model.tree
        # The program has one consistency row per separator outcome, followed by `rows`.
        self.separator_offsets = np.cumsum([0, *map(tree.domain.count_outcomes, tree.separators)])
        self.consistency_row_count = self.separator_offsets[-1]

        root_coefficients = np.zeros(self.consistency_row_count)
        root_coefficients[self.separator_offsets[:-1][[parent is None for parent in tree.parents]]] = -1
        total_mass_column = np.append(root_coefficients, constants)[:, None]
        columns = sparse.csr_array(self._build_columns(working_set) * self.column_scale)
        matrix = sparse.hstack([total_mass_column, columns], format="csr")
        # A row on rare outcomes has tiny coefficients and is scaled up. No row is scaled down, since the
        # tolerance would then let a ratio with a rare group move.
        self.row_scale = np.maximum(compute_row_scale(matrix), 1)
        equality_mask = np.append(np.ones(self.consistency_row_count, dtype=bool), equality_mask)
        rhs = np.zeros(len(equality_mask))
        self.program = LinearProgram(matrix * self.row_scale[:, None], rhs, equality_mask)

    @property
    def accuracy(self) -> float:
        return SOLVER_TOLERANCE if self.program.uses_simplex else MAX_DUALITY_GAP

    @property
    def _absolute_tolerance(self) -> float:
        # A simplex vertex is much more accurate than the solver's tolerance.
        return SOLVER_TOLERANCE / POINT_WIDTH_FACTOR if self.program.uses_simplex else MAX_DUALITY_GAP

    def minimize_quotient(
        self, partitions: PartitionStack, numerator: FloatArray, denominator: FloatArray | None = None
    ) -> QuotientMinimum:
        """Minimize `numerator @ z / denominator @ z`, where z are the cell masses of `partitions`.

        The default `denominator` is the total mass.
        """

        def expand_row(cell_row: FloatArray, total_mass_coefficient: float) -> FloatArray:
            entry_row = concatenate_flat(
                batch.get_marginalization(partitions).transposed @ cell_row for batch in self.batches
            )
            return np.append(total_mass_coefficient, entry_row * self.column_scale)

        denominator_row = 0 * numerator if denominator is None else denominator
        for _ in range(MAX_PRICING_ROUNDS):
            cost = expand_row(numerator, 0)
            normalization = expand_row(denominator_row, denominator is None)
            # Both rows are tiny if all their outcomes are rare.
            cost_unit = min(np.abs(cost).max(), 1) or 1
            normalization_unit = min(normalization.max(), 1) or 1
            solution, duals = self.program.minimize_cost(cost / cost_unit, normalization / normalization_unit)
            solution = solution / normalization_unit
            row_duals = duals[:-1] * cost_unit * self.row_scale
            minimum = duals[-1] * cost_unit / normalization_unit
            if not self._generate_columns(row_duals, partitions, minimum * denominator_row - numerator):
                break
        else:
            raise SolveError(f"column generation did not converge in {MAX_PRICING_ROUNDS} rounds.")

        batch_ends = np.cumsum([len(batch) for batch in self.batches])
        batch_values = np.split(solution[1:] * self.column_scale, batch_ends[:-1])
        batch_solutions = list(zip(self.batches, batch_values, strict=True))

        def compute_masses(cells: PartitionStack) -> FloatArray:
            batch_masses = (batch.get_marginalization(cells).matrix @ x for batch, x in batch_solutions)
            return sum(batch_masses, np.zeros(cells.cell_count))

        return QuotientMinimum(
            float(cost @ solution),
            float(solution[0]),
            compute_masses,
            row_duals[self.consistency_row_count :],
        )

    def compute_span(
        self,
        partitions: PartitionStack,
        numerator: FloatArray,
        denominator: FloatArray,
        reference_masses: FloatArray | None = None,
    ) -> Interval:
        """Return the minimum and the maximum of a quotient whose values lie in [0, 1].

        With `reference_masses`, the cell masses at a central point, each endpoint is computed relative to
        the value at that point.
        """

        def compute_minimum(row: FloatArray) -> float:
            if reference_masses is None:
                row_mass = denominator_mass = 1.0
                tolerance = self._absolute_tolerance
            else:
                row_mass = float(row @ reference_masses)
                denominator_mass = denominator @ reference_masses
                tolerance = POINT_WIDTH_FACTOR * self.accuracy
            if not row_mass:
                return 0.0
            minimum = self.minimize_quotient(partitions, row / row_mass, denominator / denominator_mass).value
            return float(minimum * row_mass / denominator_mass) if minimum > tolerance else 0.0

        def compute_maximum(row: FloatArray) -> float:
            return min(max(-self.minimize_quotient(partitions, -row, denominator).value, 0.0), 1.0)

        low = compute_minimum(numerator)
        high = 1 - compute_minimum(denominator - numerator)
        # The complement of a rare event has reduced costs below the tolerance, so use the event itself.
        if 0 < high < MAX_RARE_QUOTIENT:
            high = compute_maximum(numerator)
        elif 0 < 1 - low < MAX_RARE_QUOTIENT:
            low = 1 - compute_maximum(denominator - numerator)
        return low, high

    def is_point(self, span: Interval) -> bool:
        """Return whether the width of `span` is within the solver's accuracy."""
        low, high = span
        tolerance = POINT_WIDTH_FACTOR * self.accuracy * min(high, 1 - low) + self._absolute_tolerance
        return bool(high - low <= tolerance)

    def _build_columns(self, batch: WorkingSet) -> sparse.csc_array:
        """Return the coefficients of the entries of `batch` in the consistency rows and in `self.rows`."""
        tree = self.model.tree
        row_indices = []
        column_indices = []
        signs = []
        for clique, children in enumerate(tree.children):
            columns = np.arange(batch.offsets[clique], batch.offsets[clique + 1])
            for separator in (clique, *children):
                outcomes = batch.project_entries(clique, tree.separators[separator])
                row_indices.append(self.separator_offsets[separator] + outcomes)
                column_indices.append(columns)
                signs.append(np.full(len(columns), 1.0 if separator == clique else -1.0))
        consistency_rows = sparse.csc_array(
            (concatenate_flat(signs), (concatenate_flat(row_indices), concatenate_flat(column_indices))),
            (self.consistency_row_count, len(batch)),
        )
        rows = self.rows
        if self.partitions is not None:
            rows = rows @ batch.get_marginalization(self.partitions).matrix
        return sparse.vstack([consistency_rows, rows], format="csc")

    def _generate_columns(
        self, duals: FloatArray, partitions: PartitionStack, cell_prices: FloatArray
    ) -> bool:
        """Add outcomes of wide cliques with a negative reduced cost, and return whether there were any.

        `cell_prices` is the contribution of the objective and the normalization, per cell of `partitions`.
        """
        model = self.model
        tree = model.tree
        if self.partitions is None or not model.wide_clique_ranks:
            return False
        constraint_prices = duals[self.consistency_row_count :] @ self.rows
        # A gain is the negative of a reduced cost.
        gain_tables = model.build_clique_tables(
            [(partitions, cell_prices), (self.partitions, constraint_prices)]
        )
        max_count = int(BATCH_SIZE_PER_ROW * self.rows.shape[0]) + BASE_BATCH_SIZE
        new_outcomes = [np.zeros(0, np.intp)] * len(gain_tables)
        for clique in model.wide_clique_ranks:
            gains = gain_tables[clique]
            for separator in (clique, *tree.children[clique]):
                start, stop = self.separator_offsets[separator : separator + 2]
                signed_duals = duals[start:stop] * (1 if separator == clique else -1)
                gains += tree.domain.expand_dims(
                    signed_duals, tree.separators[separator], tree.cliques[clique]
                )
            gains = gains.ravel()
            gains[concatenate_flat(batch.outcomes[clique] for batch in self.batches)] = 0
            candidates = np.flatnonzero(gains > 10 * self.accuracy)
            if len(candidates) > max_count:
                candidates = np.sort(candidates[np.argpartition(-gains[candidates], max_count)[:max_count]])
            new_outcomes[clique] = candidates
        batch = WorkingSet(model, tuple(new_outcomes))
        if not len(batch):
            return False
        self.batches.append(batch)
        self.column_scale = np.append(self.column_scale, np.ones(len(batch)))
        self.program.add_columns(sparse.csc_array(self._build_columns(batch) * self.row_scale[:, None]))
        return True
