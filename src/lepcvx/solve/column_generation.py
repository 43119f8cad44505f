"""Column generation for wide cliques: solve on a working set, price all outcomes by (6), and add the best."""

from collections.abc import Iterable, Sequence

import numpy as np

from lepcvx.model.domain import BoolArray, FloatArray, IntArray, get_reduction_axes
from lepcvx.model.model import Model
from lepcvx.model.partition import NO_CELL, Partition
from lepcvx.model.presolve.feasibility import solve_nonnegative_least_squares
from lepcvx.model.presolve.polytope import Polytope
from lepcvx.model.working_set import WorkingSet, validate_working_set_size
from lepcvx.solve import settings
from lepcvx.solve.certificate import compute_certificate
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.interior_point import (
    PrimalDualState,
    advance_to_tolerance,
    initialize_state,
    iter_central_path,
)
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.terms.base import CellRequirement, ObjectiveTerm
from lepcvx.summary import ProgressCallback, ignore_progress

# A Newton step costs the square of the entry count, so a batch of new entries is only BATCH_FRACTION of those
# in use, plus MIN_BATCH_SIZE.
BATCH_FRACTION = 2 / 3
MIN_BATCH_SIZE = 20
# A batch is selected from this many times as many of the best-priced outcomes.
CANDIDATE_FACTOR = 10
# After a round, the tolerance is the price excess over this factor. With no excess, it falls by the square.
TOLERANCE_FACTOR = 10
# A price excess that is below all previous ones by this factor shows that the rounds are not cycling.
PROGRESS_FACTOR = 5
# A polytope with more covered cells per row than this is tested for whether they suffice.
MIN_CELLS_PER_ROW = 4
# That test spreads a mass of about 1 / INTERIOR_MASS_DIVISOR over the covered cells.
INTERIOR_MASS_DIVISOR = 100


def build_initial_working_set(model: Model, terms: Sequence[ObjectiveTerm]) -> WorkingSet:
    """Return all possible entries of narrow cliques, and a subset on which `terms` are finite of wide ones.

    A wide clique starts with the outcomes that its tables list, or else with a random sample.
    """
    masks = [table == 0 for table in model.log_support]
    random = np.random.default_rng(0)
    # Check the size limit before any solve. During the rounds, a wide clique may grow to twice its rank.
    max_counts = [
        min(int(mask.sum()), 2 * model.wide_clique_ranks.get(clique, mask.size))
        for clique, mask in enumerate(masks)
    ]
    validate_working_set_size(model, max_counts)
    for clique in model.wide_clique_ranks:
        scores = model.log_support[clique] + random.random(masks[clique].shape)
        listed_outcomes = model.get_sparse_outcomes(clique)
        masks[clique] = _select_largest(scores, 0 if len(listed_outcomes) else settings.INITIAL_ENTRY_COUNT)
        masks[clique].flat[listed_outcomes] = scores.flat[listed_outcomes] > -np.inf
        _add_required_entries(model, clique, masks[clique], scores, terms)
    return WorkingSet.from_masks(model, masks)


def solve_to_tolerance(start: PrimalDualState, tolerance: float, max_gap: float) -> PrimalDualState:
    """Return a state with an estimated error within `tolerance` and a duality gap (7) within `max_gap`."""
    for _ in range(settings.MAX_PRICING_ROUNDS):
        for state in iter_central_path(generate_columns(start, min(tolerance, max_gap / 2))):
            if state.estimated_error <= tolerance:
                if max_gap == np.inf or compute_certificate(state.iterate).gap <= max_gap:
                    return state
                # Prices keep changing along the path, and may require more outcomes.
                if compute_price_excess(state.iterate) > max_gap / 2:
                    start = state
                    break
        else:
            break
    raise ConvergenceError("the path did not reach a certified point")


def generate_columns(
    state: PrimalDualState, tolerance: float, progress: ProgressCallback = ignore_progress
) -> PrimalDualState:
    """Alternate solving and updating the working set, until the price excess is within `tolerance`."""
    if len(state.iterate.working_set) == state.iterate.working_set.model.possible_entry_count:
        return state
    round_tolerance = max(state.complementarity_gap, tolerance)
    min_excess = np.inf
    is_decreasing = True
    for round_index in range(settings.MAX_PRICING_ROUNDS):
        progress("Pricing outcomes", round_index, None)
        state = advance_to_tolerance(state, round_tolerance)
        excess = compute_price_excess(state.iterate)
        if excess <= round_tolerance:
            if round_tolerance <= tolerance:
                break
            round_tolerance = max(round_tolerance / TOLERANCE_FACTOR**2, tolerance)
            continue
        round_tolerance = max(min(round_tolerance, excess / TOLERANCE_FACTOR), tolerance)
        # To prevent cycling, entries are dropped only while the excess keeps decreasing. After an increase,
        # they are dropped only when it falls below its minimum by PROGRESS_FACTOR.
        is_decreasing &= excess < 2 * min_excess
        should_drop = is_decreasing or excess < min_excess / PROGRESS_FACTOR
        min_excess = min(min_excess, excess)
        iterate = update_working_set(state.iterate, drop_below=-excess / 2 if should_drop else -np.inf)
        if iterate is not state.iterate:
            state.iterate.working_set.clear_cache()
        state = initialize_state(iterate, max(excess / np.sqrt(TOLERANCE_FACTOR), round_tolerance))
    return state


def compute_price_excess(iterate: Iterate) -> float:
    """Return the maximum price over all outcomes, less the maximum over the working set."""
    return iterate.max_price - iterate.working_set.compute_reduced_costs(iterate.prices)[1]


def compute_price_gains(working_set: WorkingSet, price_tables: list[FloatArray]) -> list[FloatArray]:
    """Return each table element's maximum outcome price, less the maximum over `working_set`."""
    tree = working_set.model.tree
    restricted_tables = working_set.to_tables(working_set.gather_entries(price_tables), -np.inf)
    restricted_maxima = tree.propagate_messages(restricted_tables, np.maximum)
    maxima = tree.propagate_messages(price_tables, np.maximum)
    return [table - restricted.max() for table, restricted in zip(maxima, restricted_maxima, strict=True)]


def update_working_set(
    iterate: Iterate,
    add_above: float = 0.0,
    batches: float = 1,
    drop_below: float = -np.inf,
    prices: list[FloatArray] | None = None,
) -> Iterate:
    """Return `iterate` on a new working set, or `iterate` itself if that is unchanged.

    Each wide clique gains up to `batches` batches of the entries whose price gain exceeds `add_above`, and
    loses the unused entries whose gain is below `drop_below`. `prices` defaults to `iterate.price_tables`.
    """
    working_set = iterate.working_set
    model = working_set.model
    masks = working_set.to_tables(np.ones(len(working_set), dtype=bool))
    tables = working_set.to_tables(iterate.x)
    gain_tables = compute_price_gains(working_set, prices or iterate.price_tables)
    for clique, rank in model.wide_clique_ranks.items():
        gains = gain_tables[clique]
        mask = masks[clique]
        is_used = mask & (tables[clique] >= -gains)
        batch_size = BATCH_FRACTION * min(rank / 2, int(is_used.sum())) + MIN_BATCH_SIZE
        candidate_gains = np.where(mask | (gains <= add_above), -np.inf, gains)
        is_added = _select_local_maxima(candidate_gains, batches * batch_size)
        masks[clique] = is_added | is_used | mask & (gains >= drop_below)
        _add_required_entries(model, clique, masks[clique], gains + tables[clique], iterate.terms)
    updated_set = WorkingSet.from_masks(model, masks)
    if all(map(np.array_equal, updated_set.outcomes, working_set.outcomes, strict=True)):
        return iterate
    return iterate.move_to(updated_set.gather_entries(tables), updated_set)


def _select_largest(scores: FloatArray, count: float) -> BoolArray:
    """Return the mask of at most `count` of the largest `scores`, excluding -inf."""
    indices = np.flatnonzero(scores > -np.inf)
    if len(indices) > count:
        indices = indices[np.argpartition(-scores.ravel()[indices], int(count))[: int(count)]]
    mask = np.zeros(scores.shape, dtype=bool)
    mask.flat[indices] = True
    return mask


def _select_local_maxima(scores: FloatArray, count: float) -> BoolArray:
    """Return the mask of `count` high `scores`, preferring outcomes with few better neighbours.

    Neighbours differ in one variable. An outcome adds little to a working set that has better neighbours.
    """
    mask = _select_largest(scores, CANDIDATE_FACTOR * count)
    candidates = np.flatnonzero(mask)
    if len(candidates) > count:
        candidate_scores = scores.flat[candidates]
        coordinates = np.unravel_index(candidates, scores.shape)
        better_counts = np.zeros(len(candidates))
        for axis, level_count in enumerate(scores.shape):
            for level in range(level_count):
                neighbours: list[IntArray | int] = [*coordinates[:axis], level, *coordinates[axis + 1 :]]
                better_counts += scores[tuple(neighbours)] > candidate_scores
        ranking = np.lexsort((-candidate_scores, better_counts))
        mask.flat[candidates[ranking[int(count) :]]] = False
    return mask


def _add_required_entries(
    model: Model, clique: int, mask: BoolArray, scores: FloatArray, terms: Iterable[ObjectiveTerm]
) -> None:
    """Extend `mask` by the highest `scores`, until `terms` are finite and each separator is covered."""
    domain = model.domain
    clique_scope = model.tree.cliques[clique]
    requirements: list[CellRequirement] = []
    for term in terms:
        assignment = model.get_assignment(term.partitions)
        term_requirements = term.get_required_cells()
        if not term_requirements:
            continue
        for group in assignment.marginal_groups.get(clique, ()):
            requirements += [term_requirements[index] for index in group.member_indices]
        if clique in assignment.sparse_pairs:
            cells, outcomes = assignment.sparse_pairs[clique]
            is_missing = np.bincount(cells, mask.flat[outcomes])[cells] == 0
            missing_outcomes = outcomes[is_missing]
            _mark_best_per_cell(mask, cells[is_missing], missing_outcomes, scores.flat[missing_outcomes])
    for separator in set(model.tree.get_adjacent_separators(clique)):
        requirements.append((Partition.from_scope(domain, separator), None))

    coordinates = np.array(np.unravel_index(np.flatnonzero(mask), mask.shape))
    for partition, polytope in requirements:
        scope = partition.scope
        if not scope:
            continue
        axes = [clique_scope.index(variable) for variable in scope]
        outcome_cells = partition.get_outcome_cells(domain)
        # The extra last element receives NO_CELL.
        is_covered = np.zeros(partition.cell_count + 1, dtype=bool)
        is_covered[outcome_cells[np.ravel_multi_index(coordinates[axes], domain.get_shape(scope))]] = True
        is_missing = _find_missing_cells(polytope, is_covered[:-1]) if polytope else ~is_covered[:-1]
        if is_missing.any():
            axis_order = [*axes, *get_reduction_axes(clique_scope, scope)]
            score_matrix = scores.transpose(axis_order).reshape(len(outcome_cells), -1)
            rows = np.flatnonzero(is_missing[outcome_cells] & (outcome_cells != NO_CELL))
            best_indices = rows * score_matrix.shape[1] + score_matrix[rows].argmax(axis=1)
            _mark_best_per_cell(
                mask.transpose(axis_order), outcome_cells[rows], best_indices, score_matrix.flat[best_indices]
            )
            coordinates = np.array(np.unravel_index(np.flatnonzero(mask), mask.shape))


def _mark_best_per_cell(mask: BoolArray, cells: IntArray, outcomes: IntArray, scores: FloatArray) -> None:
    """Set `mask` at the possible outcome with the highest score in each cell. The arrays are parallel."""
    ranking = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)]
    first_per_cell = np.unique(cells[ranking], return_index=True)[1]
    mask.flat[outcomes[ranking[first_per_cell]]] = True


def _find_missing_cells(polytope: Polytope, is_covered: BoolArray) -> BoolArray:
    """Return the cells to add to `is_covered` so that `polytope` has a strictly feasible point on them."""
    is_missing = polytope.required_mask & ~is_covered
    is_covered = is_covered & polytope.support_mask
    if not is_missing.any() or is_covered.sum() <= MIN_CELLS_PER_ROW * (len(polytope.matrix) + 1):
        return is_missing
    rows = np.vstack([polytope.support_mask, polytope.matrix])
    slack_columns = -np.eye(len(rows))[:, [False, *(row.sign != 0 for row in polytope.constraint_rows)]]
    # Every covered cell gets a small mass. If the remainder needs one column per row, the rank is full.
    random_masses = np.random.default_rng(0).random(len(is_covered))
    interior_masses = random_masses * is_covered / is_covered.sum() / INTERIOR_MASS_DIVISOR
    remainder = (np.arange(len(rows)) == 0) - rows @ interior_masses
    for cells in map(np.flatnonzero, (is_covered, polytope.support_mask)):
        matrix = np.hstack([rows[:, cells], slack_columns])
        masses, residual = solve_nonnegative_least_squares(matrix, remainder)
        is_feasible = residual < 10 * settings.ROUNDING_ERROR
        if is_feasible and np.count_nonzero(masses > settings.TIE_TOLERANCE) == len(rows):
            return np.isin(np.arange(len(is_covered)), cells[masses[: len(cells)] > 0]) & ~is_covered
    return is_missing
