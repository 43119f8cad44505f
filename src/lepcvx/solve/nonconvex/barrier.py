"""A trust-region barrier method (13), for the convex terms plus any smooth functions of cell masses.

Every accepted step lowers the barrier objective, so the method converges whatever the curvature. The barrier
keeps each probability positive, and selects the centre along a direction that the objective leaves flat.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.solve import settings
from lepcvx.solve.column_generation import compute_price_excess, update_working_set
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.newton_model import BarrierHessian, NewtonModel, SmoothExpansion
from lepcvx.solve.terms.objective import TangentTerm

log = logging.getLogger(__name__)

# A step reduces no entry by more than this fraction.
MAX_RELATIVE_DECREASE = 0.99
# Each product of an entry and its dual slack stays between these multiples of the barrier weight.
MIN_PRODUCT_RATIO = 0.1
MAX_PRODUCT_RATIO = 1e6
# A step multiplies a dual slack by at most this.
MAX_DUAL_GROWTH = 30.0
# A warm start keeps its gap unless the new one is larger by this factor.
MIN_GAP_INCREASE = 10.0
# The trust region shrinks if a step achieves less than the first fraction of its predicted decrease, and
# grows if it achieves more than the second, by RADIUS_FACTOR.
POOR_AGREEMENT = 0.2
GOOD_AGREEMENT = 0.7
RADIUS_FACTOR = 3.0
# Added to each decrease, so that rounding error rejects no step. It cannot keep a poor step's radius.
ROUNDING_ALLOWANCE = settings.ROUNDING_ERROR / 10
# A failed step is corrected if it raised the objective by less than this multiple of its squared norm.
MAX_CORRECTABLE_INCREASE = 0.05
# Three to ten trial steps are usual. Following a curved valley to the boundary can take a few hundred.
MAX_TRIAL_STEPS = 600
# A smaller price excess is rounding error between tied outcomes, and is within the certificate's tolerance.
MIN_PRICE_EXCESS = settings.GAP_TOLERANCE / 2


class SmoothFunction(Protocol):
    """A twice differentiable function of the masses of the cells of `partitions`."""

    @property
    def partitions(self) -> PartitionStack: ...

    def expand_at(self, masses: FloatArray) -> SmoothExpansion: ...


@dataclass(frozen=True, eq=False)
class BarrierState:
    """A positive `iterate` with the convex terms only, the smooth `functions`, and the dual slacks of x."""

    iterate: Iterate
    functions: Sequence[SmoothFunction]
    dual_slacks: FloatArray
    # The complementarity gap that the barrier is set for.
    gap: float

    @classmethod
    def from_iterate(cls, iterate: Iterate, functions: Sequence[SmoothFunction], gap: float) -> BarrierState:
        """Return a state near `iterate` that is centred for a complementarity `gap`."""
        iterate = _add_required_entries(iterate, functions)
        working_set = iterate.working_set
        x = working_set.normalize_marginals(np.where(iterate.x > 0, iterate.x, gap / len(working_set)))
        state = cls(Iterate.from_tables(working_set, x, iterate.terms), functions, x, gap)
        reduced_costs, _ = working_set.compute_reduced_costs(-state.gradient)
        weight = state.weight
        x = working_set.normalize_marginals(np.maximum(x, weight / (reduced_costs + 1)))
        dual_slacks = np.clip(
            reduced_costs, weight / np.maximum(x, np.sqrt(weight)), MAX_PRODUCT_RATIO * weight / x
        )
        return cls(Iterate.from_tables(working_set, x, state.iterate.terms), functions, dual_slacks, gap)

    def with_functions(self, functions: Sequence[SmoothFunction], gap: float) -> BarrierState:
        """Return this minimum as a start for other `functions`, with a complementarity `gap` at least."""
        iterate = _add_required_entries(self.iterate, functions)
        if len(iterate.x) > len(self.iterate.x):
            return BarrierState.from_iterate(iterate, functions, gap)
        if gap > MIN_GAP_INCREASE * self.gap:
            raised = replace(self._raise_gap(gap), functions=functions)
            if np.isfinite(raised.value):
                return raised
        return replace(self, functions=functions)

    def _raise_gap(self, gap: float) -> BarrierState:
        """Return this minimum moved back along the central path, to the complementarity `gap`.

        Each entry grows as a power of the gap, which Tapia's indicator gives: 1 if the entry vanishes at the
        optimum, 1/2 if its dual slack vanishes too, and 0 otherwise.
        """
        iterate = self.iterate
        weight = gap / len(iterate.x)
        affine_step, _, _ = self.hessian.build_model(self.gradient).compute_step()
        factors = (gap / self.gap) ** np.clip(-affine_step / iterate.x, 0, 1)
        x = iterate.working_set.normalize_marginals(np.clip(np.sqrt(weight), iterate.x, factors * iterate.x))
        return BarrierState(
            Iterate.from_tables(iterate.working_set, x, iterate.terms), self.functions, weight / x, gap
        )

    @property
    def weight(self) -> float:
        """The coefficient of each logarithm in the barrier."""
        return self.gap / len(self.iterate.x)

    @cached_property
    def expansions(self) -> list[SmoothExpansion]:
        return [
            function.expand_at(self.iterate.compute_masses(function.partitions))
            for function in self.functions
        ]

    @property
    def value(self) -> float:
        return self.iterate.lagrangian_value + sum(expansion.value for expansion in self.expansions)

    @cached_property
    def gradient(self) -> FloatArray:
        """The gradient of `value` in x."""
        gradient = -self.iterate.prices
        for expansion in self.expansions:
            marginalization = self.iterate.working_set.get_marginalization(expansion.partitions)
            gradient += marginalization.transposed @ expansion.gradient
        return gradient

    @cached_property
    def hessian(self) -> BarrierHessian:
        """The primal-dual Hessian of the barrier objective."""
        return BarrierHessian(self.iterate, self.expansions, self.dual_slacks / self.iterate.x)

    def build_model(self, gap: float) -> NewtonModel:
        """Return the quadratic model of the barrier objective for the complementarity `gap`."""
        x = self.iterate.x
        return self.hessian.build_model(self.gradient - gap / len(x) / x)

    def take_step(
        self, dx: FloatArray, newton_dx: FloatArray, gap: float, is_multiplicative: bool
    ) -> BarrierState:
        """Return the state after the change `dx`, which is shortened separately in each entry.

        The dual slacks follow the undamped `newton_dx`, which shows the entries that should vanish.
        A linear step keeps sums of entries exactly as `dx` does, and a multiplicative one keeps their ratios.
        """
        iterate = self.iterate
        weight = gap / len(dx)
        relative_step = dx / iterate.x
        factors = 1 + relative_step
        if is_multiplicative:
            factors = np.exp(np.minimum(relative_step, 1)) * np.maximum(relative_step, 1)
        x = iterate.working_set.normalize_marginals(
            iterate.x * np.maximum(factors, 1 - MAX_RELATIVE_DECREASE)
        )
        dual_slacks = np.minimum(
            weight / iterate.x - self.dual_slacks * newton_dx / iterate.x,
            weight / iterate.x + MAX_DUAL_GROWTH * self.dual_slacks,
        )
        dual_slacks = np.clip(dual_slacks, MIN_PRODUCT_RATIO * weight / x, MAX_PRODUCT_RATIO * weight / x)
        return BarrierState(
            Iterate.from_tables(iterate.working_set, x, iterate.terms), self.functions, dual_slacks, gap
        )


def minimize_barrier(state: BarrierState, gap: float, accuracy: float = 0.1) -> BarrierState:
    """Return a local minimum of the objective - Σ log x * `gap` / len(x), over all possible outcomes.

    Its objective is within about `gap` of a local minimum without the barrier. The last step
    predicts a gain below `accuracy` times `gap`.
    """
    for _ in range(settings.MAX_PRICING_ROUNDS):
        state = _minimize_on_working_set(state, gap, accuracy)
        iterate = state.iterate
        if len(iterate.x) == iterate.working_set.model.possible_entry_count:
            return state
        tangents = (TangentTerm(term.partitions, term.gradient) for term in state.expansions)
        priced = iterate.replace_terms(len(iterate.terms), tangents)
        excess = compute_price_excess(priced)
        if excess <= max(gap, MIN_PRICE_EXCESS):
            return state
        extended = update_working_set(priced)
        extended = replace(extended, terms=extended.terms[: len(iterate.terms)])
        state = BarrierState.from_iterate(extended, state.functions, max(excess / 10, gap))
    raise ConvergenceError("the barrier method's working set did not converge")


def _add_required_entries(iterate: Iterate, functions: Sequence[SmoothFunction]) -> Iterate:
    """Return `iterate` on a working set that has an entry in every possible cell of `functions`."""
    working_set = iterate.working_set
    if not working_set.model.wide_clique_ranks or all(
        working_set.get_marginalization(function.partitions).entry_counts.all() for function in functions
    ):
        return iterate
    terms = (TangentTerm(term.partitions, np.zeros(term.partitions.cell_count)) for term in functions)
    extended = update_working_set(iterate.replace_terms(len(iterate.terms), terms), batches=0)
    return replace(extended, terms=extended.terms[: len(iterate.terms)])


def _minimize_on_working_set(state: BarrierState, final_gap: float, accuracy: float) -> BarrierState:
    """Take trust-region steps while the gap falls to `final_gap`, until one predicts a negligible gain."""
    tolerance = accuracy * max(final_gap, settings.ROUNDING_ERROR)
    gap = max(state.gap, final_gap)
    radius = np.inf
    is_multiplicative = False
    model = None

    def compute_decrease(trial: BarrierState) -> float:
        barrier_decrease = trial.weight * float(np.log(trial.iterate.x / state.iterate.x).sum())
        decrease = state.value - trial.value + barrier_decrease
        return decrease + ROUNDING_ALLOWANCE if np.isfinite(decrease) else -np.inf

    for _ in range(MAX_TRIAL_STEPS):
        model = model or state.build_model(gap)
        newton_dx, _, newton_norm = model.compute_step()
        dx, predicted, norm = model.compute_step(radius)
        if not np.isfinite(predicted):
            raise ConvergenceError("the barrier step is not finite")
        trial = state.take_step(dx, newton_dx, gap, is_multiplicative)
        decrease = compute_decrease(trial)
        if decrease < POOR_AGREEMENT * predicted and predicted > tolerance:
            # The step left a curved valley. Try the other curve, and then a Newton step back into the valley.
            alternative = state.take_step(dx, newton_dx, gap, not is_multiplicative)
            if compute_decrease(alternative) > decrease:
                trial = alternative
                is_multiplicative = not is_multiplicative
            decrease = compute_decrease(trial)
            # The model has no curvature for a study's inequality until a step has crossed it.
            has_new_bound = (trial.iterate.bound_multipliers[state.iterate.bound_multipliers == 0] > 0).any()
            min_decrease = -np.inf if has_new_bound else -MAX_CORRECTABLE_INCREASE * norm**2
            if min_decrease < decrease < POOR_AGREEMENT * predicted:
                corrector = trial.build_model(gap)
                correction, _, _ = corrector.compute_step(2 * np.sqrt(2 * (predicted - decrease)))
                corrected = trial.take_step(correction, corrector.compute_step()[0], gap, is_multiplicative)
                trial = max(trial, corrected, key=compute_decrease)
                decrease = compute_decrease(trial)
        log.debug("gap %.0e: predicted %.1e, decrease %.1e, norm %.1e", gap, predicted, decrease, norm)
        if decrease > 0:
            state = trial
            model = None
        if gap == final_gap and predicted <= (tolerance if norm == newton_norm else tolerance / 10):
            return state
        if decrease > GOOD_AGREEMENT * predicted:
            radius *= RADIUS_FACTOR
        elif decrease - ROUNDING_ALLOWANCE < POOR_AGREEMENT * predicted:
            radius = norm / RADIUS_FACTOR
        # The gap falls only once the step gains less than it, or steps would stall at the boundary.
        if gap > final_gap and predicted < gap:
            gap = max(gap / 100, min(gap / 10, predicted / 2), final_gap)
            radius *= RADIUS_FACTOR
            model = None
    raise ConvergenceError("the barrier method did not converge")
