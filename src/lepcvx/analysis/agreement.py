"""The agreement score: the minimum, over distributions, of the largest standardized deviation of a figure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lepcvx.analysis.deviations import DeviationRows
from lepcvx.analysis.fit import ReportedFigures
from lepcvx.analysis.linear_program import (
    SOLVER_TOLERANCE,
    LinearProgram,
    compute_cell_scale,
    compute_entry_scale,
    compute_row_scale,
)
from lepcvx.errors import SolveError
from lepcvx.evidence import Figure
from lepcvx.model.domain import FloatArray, IntArray, sum_by_group
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve import column_generation
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import scale_sparse_rows
from lepcvx.solve.settings import MAX_PRICING_ROUNDS
from lepcvx.summary import ProgressCallback

INITIAL_ROW_COUNT = 200
# Convergence is fast, unless the infimum is only approached as the probability of a condition tends to 0.
SCORE_TOLERANCE = 3e-7
# A figure is binding if its dual value exceeds this.
MIN_BINDING_DUAL = 1e-5
# With ratios, the starting point is the optimum plus at most this multiple of the uniform distribution.
START_UNIFORM_WEIGHT = 1e-5
# The trust radius bounds the change in the logarithm of each mass of a linearized ratio in one step.
MAX_TRUST_RADIUS = 1.0
# The radius doubles if a step attains more than the first fraction of its predicted decrease, and is divided
# by 4 if it attains less than the second.
GOOD_STEP_FRACTION = 0.6
POOR_STEP_FRACTION = 0.2
# The number of second-order corrections of one step.
MAX_CORRECTIONS = 3


class _MarginSolution(NamedTuple):
    x: FloatArray
    masses: FloatArray
    margin: float
    row_duals: FloatArray
    cell_prices: FloatArray


def compute_agreement_score(
    reported: ReportedFigures, optimum: Optimum, progress: ProgressCallback
) -> tuple[float, list[tuple[int, Figure]]]:
    """Return the score, and (study index, figure) for each binding figure.

    This is Dinkelbach's method: each linear program finds a distribution with a strictly lower score. A
    strict decrease requires each figure's condition to have positive probability, so none can vanish. Few
    figures are binding, so rows are added only when they are violated. Ratios are linearized within a trust
    region, so with them the minimum is local.
    """
    parts = reported.parts
    study_figures = [
        (parts.members[part_index].study_index, figure)
        for part_index, figure in zip(reported.part_indices, reported.figures, strict=True)
    ]
    study_figures += [(ratio.study_index, ratio.figure) for ratio in parts.contrasts]
    if not study_figures:
        return 0.0, []

    system = DeviationRows.from_figures(reported, optimum)
    search = _ScoreSearch.from_optimum(system, optimum)
    binding = None
    previous_margin = np.inf
    for iteration in range(MAX_PRICING_ROUNDS):
        progress("Finding the agreement score", iteration, None)
        if search.score < 10 * SCORE_TOLERANCE:
            return 0.0, []
        active = search.active
        working_set = search.working_set
        tolerance = search.tolerance
        solution, trial_masses = search.compute_step()
        deviations = system.compute_deviations(trial_masses)
        violated = np.flatnonzero(deviations > deviations[active].max())
        decrease = search.score - deviations.max()
        # At a margin of 0 a condition may have vanished, and the duals are then uninformative.
        if binding is None or decrease > tolerance:
            binding = system.figure_indices[active[solution.row_duals > MIN_BINDING_DUAL]]
        if decrease > 0:
            search.score = float(deviations.max())
            search.masses = trial_masses

        price_tables = working_set.model.build_clique_tables([(system.partitions, solution.cell_prices)])
        working_set_price = working_set.compute_reduced_costs(working_set.gather_entries(price_tables))[1]
        price_excess = working_set.model.tree.maximize_sum(price_tables) - working_set_price
        is_margin_zero = solution.margin <= tolerance
        # A margin is proportional to the masses that the step changes, so a tiny one can grow again.
        is_growing = previous_margin > tolerance or solution.margin > 2 * previous_margin
        may_recover = decrease > 0 and solution.margin > SOLVER_TOLERANCE and is_growing
        previous_margin = solution.margin
        is_stalled = decrease <= tolerance and not (is_margin_zero and may_recover)
        if is_stalled and price_excess <= tolerance and (is_margin_zero or not len(violated)):
            if is_margin_zero or (search.force_simplex and system.is_linear):
                return search.score, [study_figures[index] for index in np.unique(binding)]
            # The margin is positive, but the interior-point solution was too inaccurate to attain it.
            search.force_simplex = True
        search.active = np.concatenate([active, violated[np.argsort(-deviations[violated])[: len(active)]]])
        if price_excess > tolerance:
            iterate = Iterate(working_set, solution.x, ())
            search.working_set = column_generation.update_working_set(
                iterate, prices=price_tables
            ).working_set
    raise SolveError(f"its linear programs did not converge in {MAX_PRICING_ROUNDS} steps.")


@dataclass
class _ScoreSearch:
    """The cell `masses` with the least `score` so far, and the settings of the next linear program."""

    system: DeviationRows
    working_set: WorkingSet
    # The rows of `system` that the program includes.
    active: IntArray
    masses: FloatArray
    score: float
    trust_radius: float = MAX_TRUST_RADIUS
    force_simplex: bool = False

    @classmethod
    def from_optimum(cls, system: DeviationRows, optimum: Optimum) -> _ScoreSearch:
        working_set = optimum.interior.working_set
        pooled_masses = system.pooled_masses
        start = working_set.build_uniform_point()
        if not system.is_linear:
            # A linearized ratio is only accurate locally, so the search starts near the optimum.
            uniform_weight = pooled_masses.min(initial=START_UNIFORM_WEIGHT, where=pooled_masses > 0)
            start = working_set.normalize_marginals(optimum.interior.x + uniform_weight * start)
        masses = working_set.get_marginalization(system.partitions).matrix @ start
        active = np.argsort(-system.compute_deviations(pooled_masses))[:INITIAL_ROW_COUNT]
        return cls(system, working_set, active, masses, float(system.compute_deviations(masses).max()))

    @property
    def tolerance(self) -> float:
        return SCORE_TOLERANCE * (1 + self.score)

    def compute_step(self) -> tuple[_MarginSolution, FloatArray]:
        """Return the program's solution and the cell masses to try, and adapt the trust radius.

        A second-order correction solves the program again, with the ratios' linearization error at the last
        solution. Without it, steps along a curved ratio are no longer than its standard error allows.
        """
        solution = self._maximize_margin(self.masses)
        trial_masses = solution.masses
        if self.system.is_linear or solution.margin <= self.tolerance:
            return solution, trial_masses

        def compute_attained_fraction(masses: FloatArray) -> float:
            trial_score = self.system.compute_deviations(masses)[self.active].max()
            return float(self.score - trial_score) / min(solution.margin, self.score)

        fraction = compute_attained_fraction(trial_masses)
        for _ in range(MAX_CORRECTIONS):
            if not -np.inf < fraction <= GOOD_STEP_FRACTION:
                break
            corrected_masses = self._maximize_margin(trial_masses).masses
            corrected_fraction = compute_attained_fraction(corrected_masses)
            if corrected_fraction <= fraction:
                break
            trial_masses = corrected_masses
            fraction = corrected_fraction
        if fraction > GOOD_STEP_FRACTION:
            self.trust_radius = min(2 * self.trust_radius, MAX_TRUST_RADIUS)
        elif fraction < POOR_STEP_FRACTION:
            self.trust_radius /= 4
        return solution, trial_masses

    def _maximize_margin(self, trial_masses: FloatArray) -> _MarginSolution:
        """Maximize the least margin of the active rows, whose ratios are exact at `trial_masses`."""
        system = self.system
        working_set = self.working_set
        rows, constants = system.build_margin_rows(self.score, self.masses, trial_masses)
        rows = rows[self.active]
        marginalization = working_set.get_marginalization(system.partitions).matrix
        # The trust region keeps a ratio's cells near their masses, so those are their units.
        ratio_cells = np.arange(system.ratio_cell_offset, len(self.masses))
        cell_scale = compute_cell_scale(system.pooled_masses)
        cell_scale[ratio_cells] = self.masses[ratio_cells]
        entry_scale = compute_entry_scale(marginalization, cell_scale)

        # The variables are x, the masses of the cells in `used_cells`, and the margin.
        used_cells = np.union1d(rows.indices, ratio_cells)
        identity = sparse.eye_array(len(used_cells), format="csr")
        consistency_rows, consistency_rhs = working_set.consistency_constraints
        equations = sparse.block_array(
            [[consistency_rows, None], [marginalization[used_cells], -identity]], format="csr"
        ) @ sparse.diags_array(np.append(entry_scale, cell_scale[used_cells]))
        equation_scale = compute_row_scale(equations)
        ratio_selector = identity[np.searchsorted(used_cells, ratio_cells)]
        cell_rows = sparse.vstack(
            [rows[:, used_cells] * cell_scale[used_cells], ratio_selector, -ratio_selector]
        )
        inequalities = sparse.hstack([sparse.csr_array((cell_rows.shape[0], len(working_set))), cell_rows])
        margin_column = np.pad(-np.ones(len(self.active)), (0, 2 * len(ratio_cells)))[:, None]
        matrix = sparse.block_array(
            [[scale_sparse_rows(equations, equation_scale), None], [inequalities, margin_column]]
        )
        rhs = np.concatenate(
            [
                np.pad(consistency_rhs, (0, len(used_cells))) * equation_scale,
                -constants[self.active],
                np.repeat([np.exp(-self.trust_radius), -np.exp(self.trust_radius)], len(ratio_cells)),
            ]
        )
        equation_count = len(equation_scale)
        cost = np.append(np.zeros(len(working_set) + len(used_cells)), -1)
        program = LinearProgram(
            matrix,
            rhs,
            equality_mask=np.arange(len(rhs)) < equation_count,
            free_mask=np.arange(len(cost)) >= len(working_set),
            force_simplex=self.force_simplex,
        )
        solution, duals = program.minimize_cost(cost)
        x = working_set.normalize_marginals(np.maximum(solution[: len(working_set)], 0) * entry_scale)
        cell_duals = (duals[:equation_count] * equation_scale)[len(consistency_rhs) :]
        return _MarginSolution(
            x=x,
            masses=marginalization @ x,
            margin=float(solution[-1]),
            row_duals=duals[equation_count:][: len(self.active)],
            cell_prices=sum_by_group(used_cells, cell_duals, len(self.masses)),
        )
