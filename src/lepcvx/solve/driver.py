"""The solver's entry point: try each route in turn until one is certified, and log those that fail."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

import numpy as np

from lepcvx.errors import SolveError
from lepcvx.model.domain import FloatArray
from lepcvx.model.model import Model
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve import settings
from lepcvx.solve.active_set import solve_active_set
from lepcvx.solve.certificate import Certificate, compute_certificate
from lepcvx.solve.column_generation import build_initial_working_set, generate_columns, update_working_set
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.interior_point import PrimalDualState, initialize_state
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.iterative_method import average_projections
from lepcvx.solve.nonconvex.approximation import NonconvexTerms
from lepcvx.solve.nonconvex.multistart import solve_multistart
from lepcvx.solve.optimal_face import OptimalFace
from lepcvx.solve.solution import CertifiedSolution
from lepcvx.solve.terms.base import ObjectiveTerm
from lepcvx.solve.terms.objective import build_convex_terms
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.solve.tie_break import select_optimum
from lepcvx.summary import ProgressCallback, SolverRoute, StartRecord, TieBreak, TraceRecord, ignore_progress

log = logging.getLogger(__name__)

# An optimum is central enough to scale a linear program once a step changes no entry by a larger fraction.
CENTRALITY_TOLERANCE = 0.2
# However inaccurate the prices, an outcome whose price is further below the maximum is in no optimum.
MAX_TIE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Optimum(CertifiedSolution):
    """The certified optimum that the tie-break selected from `face`."""

    face: OptimalFace
    # The last iterate of the central path, which is a warm start for similar problems.
    interior: Iterate
    # Whether the non-convex terms leave some mass undetermined. `face` holds such a mass constant.
    is_flat: bool

    @property
    def convex_interior(self) -> Iterate:
        """`interior` without the terms of `approximation`."""
        return self.interior.replace_terms(len(self.interior.terms) - len(self.approximation.terms), ())

    @cached_property
    def max_price_tables(self) -> list[FloatArray]:
        """For each element of each clique table, the maximum price of an outcome that contains it."""
        return self.joint.tree.propagate_messages(self.interior.price_tables, np.maximum)

    @cached_property
    def central_iterate(self) -> Iterate:
        """An optimum at which every entry is of the order of its maximum over `face`."""
        try:
            with np.errstate(all="ignore"):
                return select_optimum(self.face, "centre", tolerance=CENTRALITY_TOLERANCE)
        except ConvergenceError:
            raise SolveError("the set of optima could not be explored") from None


@limit_blas_threads()
@np.errstate(all="ignore")
def find_optimum(
    model: Model,
    rule: TieBreak = "maxent",
    bias: float = 0.0,
    progress: ProgressCallback = ignore_progress,
    warm_start: Iterate | None = None,
) -> Optimum:
    """Return a certified optimum of `model`, or raise `SolveError`.

    `rule` is the tie-break (10), and `bias` is b of (2). `warm_start` is an interior iterate of a similar
    problem on the same junction tree.
    """
    if bias or rule == "centre":
        model = model.merge_cliques("a bias" if bias else "the `centre` tie-break")
    start_time = perf_counter()
    terms = build_convex_terms(model, bias)
    working_set = (
        WorkingSet.from_possible_outcomes(model) if bias else build_initial_working_set(model, terms)
    )
    if warm_start:
        warm_start = Iterate(WorkingSet(model, warm_start.working_set.outcomes), warm_start.x, ())

    start_gap = settings.WARM_START_GAP
    nonconvex_terms = NonconvexTerms(model)
    if nonconvex_terms.is_empty:
        approximation = nonconvex_terms.approximate_at_masses(np.zeros(0))
        starts: tuple[StartRecord, ...] = ()
        is_flat = False
    else:
        try:
            local_optimum, starts = solve_multistart(
                working_set, terms, nonconvex_terms, warm_start, progress
            )
        except ConvergenceError:
            raise SolveError(
                "no answer could be certified: the search for a local optimum did not converge."
            ) from None
        approximation = local_optimum.approximation
        is_flat = local_optimum.is_flat
        warm_start = local_optimum.iterate
        # A larger gap would move the start away from the masses of a rare group.
        start_gap = nonconvex_terms.min_mass / 100
    terms = (*terms, *approximation.terms)

    min_gap = np.inf
    for route, build_start in _iter_routes(working_set, terms, warm_start, start_gap, progress):
        try:
            state = build_start()
            initial = compute_certificate(state.iterate)
            first_record = TraceRecord(1, perf_counter() - start_time, initial.value, initial.gap)
            iterate, certificate, face, interior = _finalize_optimum(state, rule, progress)
        except ConvergenceError as error:
            log.info("The %s route failed: %s", route, error)
            continue
        if certificate.is_optimal:
            last_record = TraceRecord(2, perf_counter() - start_time, certificate.value, certificate.gap)
            trace = (first_record, last_record)
            return Optimum(iterate, certificate, trace, route, approximation, starts, face, interior, is_flat)
        log.info("The %s route ended at a gap of %.1e", route, certificate.gap)
        min_gap = min(min_gap, certificate.gap)
    raise SolveError(
        "no answer could be certified"
        + (f" (the smallest gap reached was {min_gap:.1e})" if np.isfinite(min_gap) else "")
        + ". Figures or study sizes that differ by more than twelve orders of magnitude are the usual cause: "
        "write a negligible figure as 0, and leave out a negligible study."
    )


def _is_conic_size(working_set: WorkingSet, terms: Sequence[ObjectiveTerm]) -> bool:
    """Return whether the program is within the size limits of the conic route."""
    cell_count = sum(
        int(np.count_nonzero(working_set.get_marginalization(term.partitions).entry_counts)) for term in terms
    )
    return (
        max(table.size for table in working_set.model.log_support) <= settings.CONIC_MAX_CLIQUE_SIZE
        and len(working_set) <= settings.CONIC_MAX_ENTRIES
        and 0 < cell_count <= settings.CONIC_MAX_CELLS
    )


def _iter_routes(
    working_set: WorkingSet,
    terms: Sequence[ObjectiveTerm],
    warm_start: Iterate | None,
    start_gap: float,
    progress: ProgressCallback,
) -> Iterator[tuple[SolverRoute, Callable[[], PrimalDualState]]]:
    """Yield each route's name and the builder of its initial state, in order of preference."""
    if warm_start:
        yield "interior point", lambda: initialize_state(warm_start.replace_terms(0, terms), start_gap)
    if _is_conic_size(working_set, terms):
        yield "conic", lambda: _build_conic_start(working_set, terms, progress)
    yield "interior point", lambda: _build_cold_start(working_set, terms)


def _build_conic_start(
    working_set: WorkingSet, terms: Sequence[ObjectiveTerm], progress: ProgressCallback
) -> PrimalDualState:
    from lepcvx.solve import conic

    progress("Solving the conic program", 0, None)
    return initialize_state(conic.solve_program(working_set, terms), settings.CONIC_START_GAP)


def _build_cold_start(working_set: WorkingSet, terms: Sequence[ObjectiveTerm]) -> PrimalDualState:
    iterate = Iterate.from_tables(working_set, working_set.build_uniform_point(), terms)
    if working_set.model.parts.polytope_indices or len(working_set.links) > 1 or not terms:
        return initialize_state(iterate, settings.COLD_START_GAP)
    # Full tables in one clique need no projections, so these sweeps cost less than one Newton step.
    for _ in range(settings.INITIAL_SWEEPS):
        iterate = Iterate.from_tables(working_set, average_projections(iterate), iterate.terms)
    return initialize_state(iterate, settings.SWEPT_START_GAP, changed=True)


def _finalize_optimum(
    state: PrimalDualState, rule: TieBreak, progress: ProgressCallback
) -> tuple[Iterate, Certificate, OptimalFace, Iterate]:
    """Return the optimum that `rule` selects, its certificate, the face, and the last interior iterate."""
    progress("Taking Newton steps", 0, None)
    face, path_end = _find_optimal_face(generate_columns(state, settings.TIE_TOLERANCE / 100, progress))
    progress("Choosing among the optima", 0, None)
    iterate = select_optimum(face, rule)
    # Earlier iterates have a margin in their prices, which covers the rounding error of a steep tangent.
    certificate = compute_certificate(iterate, face.iterate, *path_end)
    if iterate is not face.iterate:
        # The tie-break may have moved along directions below RANK_TOLERANCE, which changes the multipliers.
        refitted = iterate.refit_multipliers()
        refitted_certificate = compute_certificate(refitted, face.iterate, *path_end)
        if refitted_certificate.gap < certificate.gap:
            iterate = refitted
            certificate = refitted_certificate
        # Entries that were added late are still tiny in `face.iterate`, and would hide feasible directions.
        midpoint = face.iterate.move_to((face.iterate.x + iterate.x) / 2)
        face = OptimalFace(midpoint, face.active_bounds, face)
    return iterate, certificate, face, path_end[0]


def _find_optimal_face(state: PrimalDualState) -> tuple[OptimalFace, list[Iterate]]:
    """Return the optimal face and the last interior iterates, adding every outcome of maximum price."""
    for _ in range(settings.MAX_PRICING_ROUNDS):
        iterate, is_zero, path_end = solve_active_set(state)
        interior = path_end[0]
        working_set = interior.working_set
        entry_count = len(working_set)
        if entry_count < working_set.model.possible_entry_count:
            # Only accurate prices identify the ties, so take those with the smaller gap.
            gap, dual = min(
                ((compute_certificate(candidate).gap, candidate) for candidate in (iterate, interior)),
                key=lambda pair: pair[0],
            )
            tolerance = min(settings.TIE_TOLERANCE + 100 * gap, MAX_TIE_TOLERANCE)
            extended = update_working_set(interior, -tolerance, batches=np.inf, prices=dual.price_tables)
            if len(extended.x) > entry_count:
                state = initialize_state(extended, settings.CONIC_START_GAP)
                continue
        support = ~is_zero[:entry_count]
        restricted = iterate.move_to(iterate.x[support], working_set.select_entries(support))
        return OptimalFace(restricted, is_zero[entry_count:]), path_end
    raise ConvergenceError("outcomes went on tying with the best")
