"""The iterative method (15): project onto every study, average, and repeat. It takes no Newton step on v."""

from time import perf_counter

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.model import Model
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.certificate import compute_certificate
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.approximation import NonconvexTerms
from lepcvx.solve.solution import CertifiedSolution, compute_contributions
from lepcvx.solve.terms.objective import build_convex_terms
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.summary import ProgressCallback, StartRecord, TraceRecord

# The lower limit of a vanishing entry, which avoids slow arithmetic on subnormal numbers.
MIN_ENTRY = 1e-80
# The interval between checks of the gap is the iteration count divided by this.
CHECK_INTERVAL_DIVISOR = 25


@limit_blas_threads()
def solve_iteratively(
    model: Model, bias: float, max_iterations: int, progress: ProgressCallback
) -> CertifiedSolution:
    """Iterate until the gap is within tolerance. After `max_iterations`, the returned gap may be larger."""
    start_time = perf_counter()
    model = model.merge_cliques("the iterative method")
    working_set = WorkingSet.from_possible_outcomes(model)
    convex_terms = build_convex_terms(model, bias)
    nonconvex_terms = NonconvexTerms(model)
    x = working_set.build_uniform_point()
    trace = []
    next_check = 1
    for iteration in range(1, max_iterations + 1):
        iterate = Iterate.from_tables(working_set, x, convex_terms)
        convex_terms = iterate.terms  # Their multipliers are the start of the next projection.
        approximation = nonconvex_terms.approximate_at(iterate)
        if approximation.terms:
            iterate = iterate.replace_terms(len(convex_terms), approximation.terms)
        if iteration in (next_check, max_iterations):
            certificate = compute_certificate(iterate)
            objective = float(compute_contributions(iterate, nonconvex_terms).sum())
            trace.append(TraceRecord(iteration, perf_counter() - start_time, objective, certificate.gap))
            progress(f"Iterating, gap {certificate.gap:.0e}", iteration, None)
            if certificate.is_optimal:
                break
            next_check += 1 + iteration // CHECK_INTERVAL_DIVISOR
        x = average_projections(iterate)
    starts = () if nonconvex_terms.is_empty else (StartRecord("even", objective),)
    return CertifiedSolution(iterate, certificate, tuple(trace), "iterative", approximation, starts)


def average_projections(iterate: Iterate) -> FloatArray:
    """Return the weighted mean of the studies' projections, x times its price. All cliques must be roots."""
    offset = sum(term.compute_price_offset(iterate.working_set) for term in iterate.terms)
    x = np.maximum(iterate.x * (iterate.prices + offset), MIN_ENTRY)
    return iterate.working_set.normalize_marginals(x)
