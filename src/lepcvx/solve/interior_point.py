"""A primal-dual interior-point method: Newton steps (8) on the optimality conditions (5) to (7).

Each entry x is complementary to its dual slack s, the reduced cost. Each inequality's slack is complementary
to its weighted multiplier. The vectors `primal` and `dual` hold the pairs of the entries and then of the
inequalities, and their products are driven to zero together. This central path ends in the relative interior
of the optimal face, where a variable is zero only if it is zero at every optimum.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.solve import settings
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import BlockRows, LinearSolver, factorize_kkt
from lepcvx.solve.settings import MIN_DIVISOR
from lepcvx.solve.terms.base import NewtonBlock

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """The changes in a state's `primal` and `dual`, and in the multipliers y of each term."""

    primal: FloatArray
    dual: FloatArray
    dy: list[FloatArray]


@dataclass(frozen=True, eq=False)
class PrimalDualState:
    """An iterate with its complementary pairs. The first len(iterate.x) values of `primal` are x."""

    iterate: Iterate
    primal: FloatArray
    dual: FloatArray
    damping: float = settings.DAMPING

    @cached_property
    def complementarity_gap(self) -> float:
        """The approximate distance of the objective from its minimum, if the other conditions hold."""
        return float(self.primal @ self.dual)

    @cached_property
    def _newton_blocks(self) -> list[NewtonBlock]:
        iterate = self.iterate
        entry_count = len(iterate.x)
        slack_ratios = self.primal[entry_count:] / np.maximum(self.dual[entry_count:], MIN_DIVISOR)
        return [
            term.build_newton_block(iterate.working_set, ratios, self.damping)
            for term, ratios in zip(iterate.terms, iterate.split_by_term(slack_ratios), strict=True)
        ]

    @cached_property
    def kkt(self) -> LinearSolver:
        """The factorised system (8)."""
        x = self.iterate.x
        blocks = self._newton_blocks
        damped_slacks = self.dual[: len(x)] + self.damping
        weights = x / (damped_slacks + x * sum(block.diagonal for block in blocks)) + MIN_DIVISOR
        term_rows = (block.rows for block in blocks if block.rows is not None)
        rows = reduce(add, term_rows, BlockRows(self.iterate.working_set))
        return factorize_kkt(weights, rows)

    def compute_step(self, products: FloatArray) -> NewtonStep:
        """Return the Newton step (8) towards primal * dual = `products`."""
        iterate = self.iterate
        entry_count = len(iterate.x)
        marginalizations = [
            iterate.working_set.get_marginalization(term.partitions) for term in iterate.terms
        ]
        bound_duals = np.maximum(self.dual[entry_count:], MIN_DIVISOR)
        target_slacks = iterate.split_by_term(products[entry_count:] / bound_duals)
        term_data = list(zip(self._newton_blocks, marginalizations, target_slacks, strict=True))

        barrier_prices = products[:entry_count] / np.maximum(iterate.x, MIN_DIVISOR)
        rhs = barrier_prices
        for block, marginalization, slacks in term_data:
            rhs = rhs + marginalization.transposed @ block.compute_prices(slacks)
        dx = self.kkt(rhs)

        dy = [
            block.compute_multiplier_step(marginalization.matrix @ dx, slacks)
            for block, marginalization, slacks in term_data
        ]
        ds = barrier_prices - self.dual[:entry_count] * (1 + dx / np.maximum(iterate.x, MIN_DIVISOR))
        if len(self.primal) == entry_count:
            return NewtonStep(dx, ds, dy)

        multiplier_step = concatenate_flat(
            term.bound_weights * term_dy[term.bound_indices]
            for term, term_dy in zip(iterate.terms, dy, strict=True)
        )
        new_multipliers = self.dual[entry_count:] + multiplier_step
        slack_step = (products[entry_count:] - self.primal[entry_count:] * new_multipliers) / bound_duals
        return NewtonStep(np.concatenate([dx, slack_step]), np.concatenate([ds, multiplier_step]), dy)

    @cached_property
    def predictor(self) -> NewtonStep:
        """The affine-scaling step, whose target products are zero."""
        return self.compute_step(np.zeros(len(self.primal)))

    @cached_property
    def decrement(self) -> float:
        """The Newton decrement: the linearisation error of the predictor, in units of the objective."""
        pairs = zip(self.iterate.terms, self.predictor.dy, strict=True)
        return sum(float(term.tilt_weights @ term.compute_tilt_change(dy) ** 2) for term, dy in pairs)

    @property
    def estimated_error(self) -> float:
        return self.complementarity_gap + self.decrement

    def compute_max_step(self, step: NewtonStep) -> float:
        """Return the step length at which the first value of `primal` or `dual` reaches zero."""
        return 1 / max((-step.primal / self.primal).max(), (-step.dual / self.dual).max(), MIN_DIVISOR)

    def take_step(self, step: NewtonStep, length: float) -> PrimalDualState:
        working_set = self.iterate.working_set
        entry_count = len(self.iterate.x)
        primal = self.primal + length * step.primal
        # Only the polish, which takes full steps, can overshoot zero.
        min_x = settings.MIN_CENTERING**1.5 * self.iterate.x
        x = working_set.normalize_marginals(np.maximum(primal[:entry_count], min_x))
        primal[:entry_count] = x
        terms = (
            term.move_to(working_set.get_marginalization(term.partitions).matrix @ x, term.y + length * dy)
            for term, dy in zip(self.iterate.terms, step.dy, strict=True)
        )
        iterate = Iterate(working_set, x, tuple(terms))
        return replace(self, iterate=iterate, primal=primal, dual=self.dual + length * step.dual)


def initialize_state(iterate: Iterate, gap: float, changed: bool = False) -> PrimalDualState:
    """Return a well-centred state near `iterate`, with a complementarity gap of about `gap`.

    A step can only about double an entry, so an entry that is zero starts larger. With `changed` all entries
    do: `iterate` then comes from another problem, and the optimum may need any of them.
    """
    working_set = iterate.working_set
    mean_product = gap / (len(working_set) + len(iterate.bound_multipliers))
    reduced_costs, _ = working_set.compute_reduced_costs(iterate.prices)
    cost_offsets = np.where(
        (iterate.x == 0) | changed,
        np.sqrt(settings.MIN_REDUCED_COST * mean_product),
        settings.MIN_REDUCED_COST,
    )
    x = working_set.normalize_marginals(np.maximum(iterate.x, mean_product / (reduced_costs + cost_offsets)))
    dual_slacks = np.clip(reduced_costs, mean_product / x, settings.MAX_PRODUCT_RATIO * mean_product / x)
    iterate = iterate.move_to(x)
    if not len(iterate.bound_multipliers):
        return PrimalDualState(iterate, x, dual_slacks)
    bound_slacks = np.maximum(concatenate_flat(term.bound_slacks for term in iterate.terms), 0)
    weights = concatenate_flat(term.bound_weights for term in iterate.terms)
    multipliers = np.maximum(
        iterate.bound_multipliers, mean_product / (bound_slacks + np.sqrt(mean_product / weights))
    )
    primal = np.concatenate([x, np.maximum(bound_slacks, mean_product / multipliers)])
    dual = np.concatenate([dual_slacks, multipliers])
    return PrimalDualState(iterate.with_bound_multipliers(multipliers), primal, dual)


def iter_central_path(state: PrimalDualState) -> Iterator[PrimalDualState]:
    """Yield `state` and its successors by Mehrotra's predictor-corrector method, up to MAX_PATH_STEPS."""
    short_step_count = 0
    for _ in range(settings.MAX_PATH_STEPS):
        if not np.isfinite(state.decrement):
            raise ConvergenceError("the Newton step overflowed")
        yield state
        step, length = _compute_corrector(state)
        short_step_count = short_step_count + 1 if length < settings.STALL_STEP_LENGTH else 0
        if short_step_count < settings.STALL_STEP_COUNT:
            state = state.take_step(step, length)
        else:
            log.debug("Jammed against the boundary at slack %.1e: backing away", state.complementarity_gap)
            restart_gap = min(settings.STALL_RESTART_FACTOR * state.estimated_error, 1)
            state = initialize_state(state.iterate.refit_multipliers(), restart_gap)
            short_step_count = 0


def _compute_corrector(state: PrimalDualState) -> tuple[NewtonStep, float]:
    """Return Mehrotra's corrector step and its length."""
    predictor = state.predictor
    gap = state.complementarity_gap
    mean_product = gap / len(state.primal)
    length = min(state.compute_max_step(predictor), 1)
    predicted_gap = (state.primal + length * predictor.primal) @ (state.dual + length * predictor.dual)
    centering = max(float(predicted_gap / gap) ** 3, settings.DECREMENT_FRACTION * state.decrement / gap)
    centering = min(max(centering, settings.MIN_CENTERING), 1)
    step = state.compute_step(centering * mean_product - length * predictor.primal * predictor.dual)
    interior_length = state.compute_max_step(step) * (1 - min(settings.BOUNDARY_MARGIN, centering))
    trusted_lengths = (
        term.compute_max_step(dy, mean_product) for term, dy in zip(state.iterate.terms, step.dy, strict=True)
    )
    return step, min(1, interior_length, *trusted_lengths)


def advance_to_tolerance(start: PrimalDualState, tolerance: float) -> PrimalDualState:
    """Return the first state on the path with an estimated error within `tolerance`, or else the last."""
    for state in iter_central_path(start):
        if state.estimated_error <= tolerance:
            break
    return state
