"""From the end of the central path to the exact optimum: identify the active set, then polish without it."""

import logging
from dataclasses import replace

import numpy as np

from lepcvx.model.domain import BoolArray
from lepcvx.solve import settings
from lepcvx.solve.certificate import compute_infeasibility
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.interior_point import NewtonStep, PrimalDualState, iter_central_path
from lepcvx.solve.iterate import Iterate

log = logging.getLogger(__name__)


def solve_active_set(start: PrimalDualState) -> tuple[Iterate, BoolArray, list[Iterate]]:
    """Return an exact optimum, the mask of `primal` that is 0 at all optima, and the end of the path.

    That is the last interior iterate, followed by the earlier ones that are within the gap's tolerance.
    """
    path_end: list[Iterate] = []
    state, is_negligible, is_degenerate = _identify_active_set(start, path_end)
    iterate, is_zero = _polish_iterate(state, is_negligible | is_degenerate)
    if (is_degenerate & ~is_negligible).any():
        increase = iterate.objective_value - state.iterate.objective_value
        if not max(increase, compute_infeasibility(iterate)) <= 10 * settings.ROUNDING_ERROR:
            log.debug("A tiny entry only seemed to vanish, and a study needs it: keeping it")
            iterate, is_zero = _polish_iterate(state, is_negligible)
    return iterate, is_zero, [state.iterate, *path_end[-2::-1]]


def _identify_active_set(
    start: PrimalDualState, path_end: list[Iterate]
) -> tuple[PrimalDualState, BoolArray, BoolArray]:
    """Follow the path until Tapia's indicator, the predictor's relative step, classifies every pair.

    Returns the last state and two masks. A pair is negligible if its primal is tiny and still decreasing.
    It is degenerate if its dual decreases too: both then vanish only as the square root of the
    complementarity gap, and would not become negligible within the accuracy of the path.
    The iterates within the gap's tolerance are appended to `path_end`.
    """
    is_degenerate = np.zeros(len(start.primal), dtype=bool)
    for state in iter_central_path(start):
        iterate = state.iterate
        if state.estimated_error < settings.GAP_TOLERANCE:
            path_end.append(iterate)
        indicator = state.predictor.primal / state.primal
        threshold = min([settings.NEGLIGIBLE_MASS, *(term.negligible_mass for term in iterate.terms)])
        is_small = state.primal < threshold
        is_decreasing = indicator < -settings.VANISHING_INDICATOR
        is_degenerate |= (
            is_decreasing
            & (state.primal < settings.DEGENERATE_ENTRY)
            & (state.dual < settings.DEGENERATE_SLACK)
        )
        is_negligible = is_small & (is_decreasing | is_degenerate)
        is_classified = is_small | is_degenerate | (np.abs(indicator) < settings.CONVERGED_INDICATOR)
        if state.estimated_error < settings.ROUNDING_ERROR and is_classified.all():
            support = ~(is_negligible | is_degenerate)[: len(iterate.x)]
            if _compute_max_tilt_change(iterate, state.predictor, support) < settings.CONVERGED_INDICATOR:
                break
        if state.complementarity_gap < settings.MIN_COMPLEMENTARITY_GAP:
            break
    return state, is_negligible, is_degenerate


def _polish_iterate(interior: PrimalDualState, is_zero: BoolArray) -> tuple[Iterate, BoolArray]:
    """Set the pairs in `is_zero` to zero, and solve the remaining equations by Newton's method.

    Returns the solution, and `is_zero` extended by the entries that no remaining outcome contains.
    """
    working_set = interior.iterate.working_set
    entry_count = len(interior.iterate.x)
    support = working_set.prune_mask(~is_zero[:entry_count])
    if not support.any():
        raise ConvergenceError("the path kept no outcome")
    is_zero = np.concatenate([~support, is_zero[entry_count:]])
    primal = np.where(is_zero, 0, interior.primal)
    dual = np.where(is_zero, np.maximum(interior.dual, 1), 0)
    primal[:entry_count] = working_set.normalize_marginals(primal[:entry_count])
    max_price = max((np.abs(term.prices).max(initial=0) for term in interior.iterate.terms), default=0)
    dual[:entry_count][support] = settings.POLISH_RELATIVE_DAMPING * max_price / primal[:entry_count][support]
    multipliers = interior.iterate.bound_multipliers * is_zero[entry_count:]
    iterate = interior.iterate.move_to(primal[:entry_count]).with_bound_multipliers(multipliers)
    # Without the barrier, only the damping keeps rounding error from moving x along the optimal face.
    state = PrimalDualState(iterate, primal, dual, 10 * settings.DAMPING)
    previous_size = np.inf
    for _ in range(settings.MAX_POLISH_STEPS):
        step = state.predictor
        step_size = _compute_max_tilt_change(state.iterate, step, support)
        if not step_size < min(previous_size / 2, 1):
            break
        masked_step = replace(step, primal=step.primal * ~is_zero)
        state = replace(state.take_step(masked_step, 1), dual=dual)
        previous_size = step_size
        if step_size < settings.POLISH_TOLERANCE:
            break
    return state.iterate, is_zero


def _compute_max_tilt_change(iterate: Iterate, step: NewtonStep, support: BoolArray) -> float:
    """Return the largest relative change by `step` in the tilt of a cell with entries in `support`."""
    changes = [0.0]
    for term, dy in zip(iterate.terms, step.dy, strict=True):
        if len(term.tilt_weights):
            matrix = iterate.working_set.get_marginalization(term.partitions).matrix
            cell_mask = (matrix @ support > 0) & (term.tilt_weights > 0)
            changes.append(np.abs(term.compute_tilt_change(dy)[cell_mask]).max(initial=0))
    return float(np.max(changes))
