"""The best local optimum of a non-convex problem, by the barrier method (13) from several starts."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve import settings
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.approximation import ConvexApproximation, NonconvexTerms
from lepcvx.solve.nonconvex.barrier import BarrierState, minimize_barrier
from lepcvx.solve.nonconvex.newton_model import SmoothExpansion
from lepcvx.solve.terms.base import ObjectiveTerm
from lepcvx.summary import ProgressCallback, StartRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LocalOptimum:
    """A stationary `iterate` with the convex terms only, and the `approximation` (14) at that point."""

    approximation: ConvexApproximation
    iterate: Iterate
    # Whether some mass of the non-convex terms can change without changing the objective.
    is_flat: bool


@dataclass(frozen=True, eq=False)
class MassFloor:
    """The penalty floor³ / 2 z² on each cell, which holds a vanishing mass z near `floor`.

    It makes the minimum attained where the fit improves as a group is emptied. Its force on a mass of a
    thousand times `floor` is a billionth of that mass.
    """

    partitions: PartitionStack
    floor: float

    def expand_at(self, masses: FloatArray) -> SmoothExpansion:
        penalties = self.floor * (self.floor / masses) ** 2
        curvatures = 3 * penalties / masses**2
        return SmoothExpansion(
            self.partitions,
            float(penalties.sum()) / 2,
            -penalties / masses,
            lambda dz: curvatures[:, None] * dz,
            curvatures,
        )


def solve_multistart(
    working_set: WorkingSet,
    convex_terms: Sequence[ObjectiveTerm],
    nonconvex_terms: NonconvexTerms,
    warm_start: Iterate | None,
    progress: ProgressCallback,
) -> tuple[LocalOptimum, tuple[StartRecord, ...]]:
    """Return the best local optimum and each start's objective. With `warm_start`, stop at the first."""
    functions = nonconvex_terms, MassFloor(nonconvex_terms.partitions, nonconvex_terms.min_mass)
    states: dict[str, BarrierState] = {}
    for index, (name, start, gap) in enumerate(_iter_starts(working_set, convex_terms, warm_start)):
        progress("Trying starts", index, None)
        try:
            states[name] = minimize_barrier(
                BarrierState.from_iterate(start, functions, gap), settings.BARRIER_FINAL_GAP
            )
        except ConvergenceError as error:
            log.info("The start from %s failed: %s", name, error)
            continue
        # The objective is never negative, so no other start can improve on a value of 0.
        if warm_start or states[name].value < settings.GAP_TOLERANCE / 100:
            break
    if not states:
        raise ConvergenceError("no start converged")
    min_value = min(state.value for state in states.values())
    best = next(state for state in states.values() if state.value <= min_value + settings.GAP_TOLERANCE)
    approximation = nonconvex_terms.approximate_at(best.iterate)
    records = tuple(StartRecord(name, max(state.value, 0.0)) for name, state in states.items())
    return LocalOptimum(approximation, best.iterate, _has_flat_direction(best, approximation)), records


def _iter_starts(
    working_set: WorkingSet, convex_terms: Sequence[ObjectiveTerm], warm_start: Iterate | None
) -> Iterator[tuple[str, Iterate, float]]:
    """Yield each start, with the name that the output shows for it and its first complementarity gap."""
    # A barrier of about one subject leaves every start in its own basin.
    local_gap = min(1 / working_set.model.parts.total_size, settings.BARRIER_START_GAP)
    if warm_start:
        yield "the optimum of all studies", warm_start.replace_terms(0, convex_terms), local_gap
    uniform = working_set.build_uniform_point()
    yield "even", Iterate.from_tables(working_set, uniform, convex_terms), settings.BARRIER_START_GAP
    # The skew depends on the levels alone, so the order of the studies and variables cannot change it.
    model = working_set.model
    level_fractions = np.zeros(len(working_set))
    for clique, (scope, link) in enumerate(zip(model.tree.cliques, working_set.links, strict=True)):
        for variable in scope:
            levels = working_set.project_entries(clique, (variable,))
            level_fractions[link.span] += levels / max(model.domain.level_counts[variable] - 1, 1)
    for name, sign in (("skewed one way", 1), ("skewed the other way", -1)):
        x = working_set.normalize_marginals(np.exp(sign * settings.START_LOG_SKEW * level_fractions))
        yield name, Iterate.from_tables(working_set, x, convex_terms), local_gap


def _has_flat_direction(state: BarrierState, approximation: ConvexApproximation) -> bool:
    """Return whether a random force on the masses of `approximation` meets no curvature at `state`."""
    stiffness = approximation.stiffness
    force = (
        np.random.default_rng(0).standard_normal(len(stiffness)) * np.sqrt(stiffness) / approximation.masses
    )
    marginalization = state.iterate.working_set.get_marginalization(approximation.nonconvex_terms.partitions)
    model = state.hessian.build_model(marginalization.transposed @ force)
    return model.compute_step()[1] * settings.MIN_RELATIVE_CURVATURE > 1
