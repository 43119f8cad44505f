"""A solution with its certificate, and each study part's contribution to the objective."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lepcvx.errors import InputError
from lepcvx.model.distribution import JointDistribution
from lepcvx.model.domain import FloatArray, get_reduction_axes
from lepcvx.model.model import Model
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.certificate import Certificate, compute_infeasibility
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.approximation import ConvexApproximation, NonconvexTerms
from lepcvx.solve.settings import GAP_TOLERANCE
from lepcvx.solve.terms.divergence import find_divergence_term
from lepcvx.solve.terms.objective import build_convex_terms
from lepcvx.summary import SolverRoute, StartRecord, TraceRecord

# A distribution that was saved to a few decimals sums to 1 within this.
SUM_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class CertifiedSolution:
    """An iterate with its certificate, and a record of how it was found.

    The certificate is that of the convex program with `approximation` in place of the non-convex terms. For a
    convex problem, `approximation` and `starts` are empty.
    """

    iterate: Iterate
    certificate: Certificate
    trace: tuple[TraceRecord, ...]
    route: SolverRoute
    approximation: ConvexApproximation
    starts: tuple[StartRecord, ...]

    @property
    def joint(self) -> JointDistribution:
        return self.iterate.joint

    @property
    def nonconvex_terms(self) -> NonconvexTerms:
        return self.approximation.nonconvex_terms

    @cached_property
    def objective_contributions(self) -> FloatArray:
        return compute_contributions(self.iterate, self.nonconvex_terms)

    @property
    def objective(self) -> float:
        """f of (1), without any bias."""
        return float(self.objective_contributions.sum())


def compute_contributions(iterate: Iterate, nonconvex_terms: NonconvexTerms) -> FloatArray:
    """Return the contribution to f at `iterate` of each study part, and then of each published ratio."""
    parts = iterate.working_set.model.parts
    divergences = np.zeros(len(parts.members))
    if divergence_term := find_divergence_term(iterate.terms):
        divergences[parts.polytope_indices] = divergence_term.divergences
    if tables := parts.fixed_distributions:
        pooled_masses = iterate.compute_masses(tables.partitions)[tables.cell_indices]
        cell_divergences = tables.probabilities * np.log(tables.probabilities / pooled_masses)
        divergences += np.bincount(tables.part_indices, cell_divergences, len(divergences))
    approximation = nonconvex_terms.approximate_at(iterate)
    divergences += np.log(approximation.group_probabilities)
    ratio_contributions = approximation.residuals**2 / 2 / parts.total_size
    return np.concatenate([parts.weights * np.maximum(divergences, 0), ratio_contributions])


def evaluate_objective(model: Model, distribution: ArrayLike) -> float:
    """Return f at `distribution` over all outcomes, or inf if a study is infeasible on its support."""
    domain = model.domain
    joint = np.asarray(distribution, dtype=float)
    all_variables = tuple(range(len(domain.variables)))
    outcome_count = domain.count_outcomes(all_variables)
    if not (joint.size == outcome_count and (joint >= 0).all() and abs(joint.sum() - 1) < SUM_TOLERANCE):
        raise InputError(f"expected {outcome_count:,} probabilities that sum to 1.")
    joint = joint.reshape(domain.level_counts) / joint.sum()
    tables = [np.asarray(joint.sum(get_reduction_axes(all_variables, scope))) for scope in model.tree.cliques]
    working_set = WorkingSet.from_masks(model, [table > 0 for table in tables])
    with np.errstate(all="ignore"):
        iterate = Iterate.from_tables(
            working_set, working_set.gather_entries(tables), build_convex_terms(model)
        )
        value = float(compute_contributions(iterate, NonconvexTerms(model)).sum())
        return value if compute_infeasibility(iterate) < GAP_TOLERANCE and value < np.inf else np.inf
