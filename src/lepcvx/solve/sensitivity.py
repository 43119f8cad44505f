"""The objective by study part: each part's fitted distribution, and its derivatives along a direction."""

import numpy as np

from lepcvx.model.domain import FloatArray, IntArray, sum_by_group
from lepcvx.model.partition import PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.approximation import NonconvexTerms
from lepcvx.solve.settings import DAMPING, MIN_DIVISOR, ROUNDING_ERROR
from lepcvx.solve.terms.divergence import DivergenceTerm, find_divergence_term
from lepcvx.solve.terms.projection import apply_inverse_hessian, compute_whitening


def compute_study_masses(iterate: Iterate) -> FloatArray:
    """Return each study part's distribution q over its cells at `iterate`, concatenated in part order."""
    parts = iterate.working_set.model.parts
    distributions = [part.feasible_set.fixed_distribution for part in parts.members]
    if term := find_divergence_term(iterate.terms):
        for polytope_index, part_index in enumerate(parts.polytope_indices):
            distributions[part_index] = term.masses[term.partitions.get_slice(polytope_index)]
    return concatenate_flat(masses for masses in distributions if masses is not None)


def compute_directional_derivatives(
    nonconvex_terms: NonconvexTerms, base: Iterate, direction: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the scores, expected information and sizes of (20) at `base`, along the change `direction` in x.

    Each array has one value per study part and then one per published ratio. A size is in subjects of the
    whole population. The information is what a part would have if it agreed with the pooled figures. The
    observed information depends on the part's residual, and can be negative where the path has a kink.
    """
    parts = base.working_set.model.parts
    part_count = len(parts.members)
    approximation = nonconvex_terms.approximate_at(base)
    group_probabilities = approximation.group_probabilities
    tangent = Iterate(base.working_set, direction, ())
    nonconvex_change = nonconvex_terms.approximate_at(tangent).masses
    relative_group_change = np.zeros(part_count)
    relative_group_change[parts.recruited_indices] = (nonconvex_change / approximation.masses)[
        nonconvex_terms.group_cells
    ]
    scores = np.zeros(part_count)
    information = np.zeros(part_count)

    def accumulate_cells(
        partitions: PartitionStack, cells: IntArray, cell_parts: IntArray, study_masses: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Add the scores of `cells`, and the information in the cells that each part rules out.

        Returns the change in the conditional mass of each of `cells`, and that mass.
        """
        masses = base.compute_masses(partitions)[cells] / group_probabilities[cell_parts]
        change = tangent.compute_masses(partitions)[cells] / group_probabilities[cell_parts]
        change -= masses * relative_group_change[cell_parts]
        cell_scores = study_masses * change / np.maximum(masses, MIN_DIVISOR)
        scores[:] += sum_by_group(cell_parts, cell_scores, part_count)
        excluded_masses = np.maximum(1 - sum_by_group(cell_parts, masses, part_count), ROUNDING_ERROR)
        information[:] += sum_by_group(cell_parts, change, part_count) ** 2 / excluded_masses
        return change, masses

    if tables := parts.fixed_distributions:
        change, masses = accumulate_cells(
            tables.partitions, tables.cell_indices, tables.part_indices, tables.probabilities
        )
        information += sum_by_group(tables.part_indices, change**2 / masses, part_count)
    if term := find_divergence_term(base.terms):
        cells = np.flatnonzero(term.batch.support_mask)
        cell_parts = np.array(parts.polytope_indices)[term.batch.cell_polytopes[cells]]
        change, masses = np.zeros((2, len(term.z)))
        change[cells], masses[cells] = accumulate_cells(
            term.partitions, cells, cell_parts, term.masses[cells]
        )
        information[parts.polytope_indices] += _compute_polytope_information(term, change, masses)

    contrast_change = (
        approximation.build_contrast_jacobian() @ nonconvex_change / nonconvex_terms.standard_errors
    )
    return (
        np.append(scores * parts.sizes, approximation.residuals * contrast_change),
        np.append(information * parts.sizes, contrast_change**2),
        np.append(parts.sizes / group_probabilities, approximation.equivalent_sizes),
    )


def _compute_polytope_information(term: DivergenceTerm, change: FloatArray, masses: FloatArray) -> FloatArray:
    """Return each polytope's information per subject about a `change` in its cell `masses`.

    Only the component of `change` that its equations and active inequalities measure counts.
    """
    batch = term.batch
    row_change = batch.apply_blocks(batch.row_blocks, change)
    is_inactive = term.y[term.bound_indices] < term.bound_slacks
    extra_diagonal = np.zeros(len(term.y))
    extra_diagonal[term.bound_indices] = is_inactive / ROUNDING_ERROR
    whitening = compute_whitening(batch, masses, extra_diagonal, DAMPING)
    return sum_by_group(batch.row_polytopes, row_change * apply_inverse_hessian(batch, whitening, row_change))
