"""The exponential-cone program (3) in CVXPY, and its solution by Clarabel.

    minimise    the sum of the terms, each a function of its cell masses z = M x
    subject to  x >= 0, each root table sums to 1, and neighbouring tables agree on their separator

`formulate_program` states this, and the four functions after `formulate_term` state the terms. Importing this
module imports CVXPY, so callers import it lazily.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch

import cvxpy as cp
import numpy as np
from scipy import sparse

from lepcvx.model.domain import BoolArray, FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.polytope_batch import BlockList, PolytopeBatch, concatenate_flat
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.terms.base import ObjectiveTerm
from lepcvx.solve.terms.divergence import DivergenceTerm
from lepcvx.solve.terms.objective import CountsTerm, LinearTerm

# Added to each cell's mass. CVXPY evaluates the objective at the solution, and must not divide by zero.
DOMAIN_MARGIN = 1e-30
# The overhead of a separate variable for a shared marginal, in nonzeros per outcome of the marginal.
MARGINAL_VARIABLE_COST = 4


@dataclass(frozen=True, eq=False)
class ConicTerm:
    """A term in CVXPY. After the solve, `read_multipliers` returns its y. If None, y is fitted to z."""

    objective: cp.Expression | float
    constraints: Sequence[cp.Constraint] = ()
    read_multipliers: Callable[[], FloatArray] | None = None


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """The CVXPY `problem` in the variable `x`, which has one element per entry of `working_set`."""

    working_set: WorkingSet
    problem: cp.Problem
    x: cp.Variable
    conic_terms: list[ConicTerm]


def formulate_program(
    working_set: WorkingSet, terms: Sequence[ObjectiveTerm], scale: float = 1.0
) -> ConicProgram:
    """Return the program (3) that minimises `scale` times the sum of `terms`."""
    x = cp.Variable(len(working_set), name="clique_tables", nonneg=True)
    consistency, totals = working_set.consistency_constraints
    constraints = [consistency @ x == totals]
    conic_terms = []
    for term in terms:
        z, marginal_constraints = _formulate_masses(working_set, term.partitions, x)
        has_entries = working_set.get_marginalization(term.partitions).entry_counts > 0
        conic_term = formulate_term(term, z, has_entries, scale)
        conic_terms.append(conic_term)
        constraints += [*marginal_constraints, *conic_term.constraints]
    objective = cp.Minimize(sum(conic_term.objective for conic_term in conic_terms))
    return ConicProgram(working_set, cp.Problem(objective, constraints), x, conic_terms)


@singledispatch
def formulate_term(term: ObjectiveTerm, z: cp.Expression, has_entries: BoolArray, scale: float) -> ConicTerm:
    """Return `scale` times `term`, as a function of the cell masses `z`, which are 0 unless `has_entries`."""
    raise NotImplementedError(f"{type(term).__name__} is not registered with formulate_term")


@formulate_term.register(DivergenceTerm)
def _formulate_divergence(
    term: DivergenceTerm, z: cp.Expression, has_entries: BoolArray, scale: float
) -> ConicTerm:
    """sum(weight * KL(q | z)), with each study's distribution q constrained to its polytope."""
    batch = term.batch
    cells = np.flatnonzero(batch.support_mask & has_entries)
    blocks, shifts = _sparsify_rows(batch)
    rows = batch.to_sparse(blocks)[:, cells]
    rhs = batch.right_hand_side - shifts
    inequalities = term.bound_indices
    equalities = np.setdiff1d(np.flatnonzero(batch.row_mask), inequalities)

    q = cp.Variable(len(cells), name="study_cells", nonneg=True)
    objective = (scale * term.cell_weights[cells]) @ cp.rel_entr(q, z[cells])
    constraints = [rows[equalities] @ q == rhs[equalities]]
    if len(inequalities):
        constraints.append(rows[inequalities] @ q >= rhs[inequalities])

    def read_multipliers() -> FloatArray:
        """Convert CVXPY's duals to the y of (5): undo its signs, the shifts and the weights."""
        y = np.zeros(len(rhs))
        y[equalities] = -constraints[0].dual_value
        if len(inequalities):
            y[inequalities] = constraints[1].dual_value
        y[batch.row_offsets] -= np.bincount(batch.row_polytopes, y * shifts)
        return y / (scale * term.row_weights) - batch.right_hand_side

    return ConicTerm(objective, constraints, read_multipliers)


@formulate_term.register(CountsTerm)
def _formulate_counts(term: CountsTerm, z: cp.Expression, has_entries: BoolArray, scale: float) -> ConicTerm:
    return ConicTerm(scale * (term.constant - term.weights @ cp.log(z)))


@formulate_term.register(LinearTerm)
def _formulate_linear(term: LinearTerm, z: cp.Expression, has_entries: BoolArray, scale: float) -> ConicTerm:
    return ConicTerm(scale * (term.constant + term.costs @ z))


def solve_program(working_set: WorkingSet, terms: Sequence[ObjectiveTerm]) -> Iterate:
    """Return Clarabel's solution at its default tolerance, or raise `ConvergenceError`."""
    # Clarabel is most reliable when a typical study has a weight near 1.
    program = formulate_program(working_set, terms, scale=max(len(working_set.model.parts.members), 1))
    options = {"max_threads": 1}
    data, chain, inverse_data = program.problem.get_problem_data(cp.CLARABEL, solver_opts=options)
    # `problem.solve` would warn the user of an inaccurate solution, although another route follows.
    solution = chain.solve_via_data(program.problem, data, solver_opts=options)
    if str(solution.status) != "Solved":
        raise ConvergenceError(f"Clarabel stopped as {solution.status}")
    program.problem.unpack_results(solution, chain, inverse_data)
    x = np.maximum(program.x.value, 0)
    solved_terms = []
    for term, conic_term in zip(terms, program.conic_terms, strict=True):
        z = working_set.get_marginalization(term.partitions).matrix @ x
        if conic_term.read_multipliers:
            solved_terms.append(term.move_to(z, conic_term.read_multipliers()))
        else:
            solved_terms.append(term.fit_multipliers(z))
    return Iterate(working_set, x, tuple(solved_terms))


# The remaining functions reduce the number of nonzeros, and do not change the solution.


def _formulate_masses(
    working_set: WorkingSet, partitions: PartitionStack, x: cp.Variable
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """Return z = M x for `partitions`, and the constraints that define the marginals that studies share."""
    to_marginals, to_cells = _factor_shared_marginals(working_set, partitions)
    z = to_cells[:, : len(working_set)] @ x + DOMAIN_MARGIN
    if not to_marginals.shape[0]:
        return z, []
    marginals = cp.Variable(to_marginals.shape[0], name="shared_margins", nonneg=True)
    return z + to_cells[:, len(working_set) :] @ marginals, [marginals == to_marginals @ x]


def _factor_shared_marginals(
    working_set: WorkingSet, partitions: PartitionStack
) -> tuple[sparse.csr_array, sparse.csc_array]:
    """Return S and C with M x = C [x, S x]. S computes the marginals that several studies share."""
    marginalization = working_set.get_marginalization(partitions)
    s_rows, s_columns, c_rows, c_columns = ([np.zeros(0, np.intp)] for _ in range(4))
    marginal_size = 0
    for clique, groups in marginalization.assignment.marginal_groups.items():
        entries = np.arange(working_set.offsets[clique], working_set.offsets[clique + 1])
        for group in groups:
            study_count, outcome_count = group.cells.shape
            factored_cost = len(entries) + outcome_count * (study_count + MARGINAL_VARIABLE_COST)
            if len(entries) * study_count > factored_cost:
                s_rows.append(marginal_size + working_set.project_entries(clique, group.scope))
                s_columns.append(entries)
                c_rows.append(group.cells)
                c_columns.append(np.tile(marginal_size + np.arange(outcome_count), study_count))
                marginal_size += outcome_count
    rows = concatenate_flat(s_rows)
    to_marginals = sparse.csr_array(
        (np.ones(len(rows)), (rows, concatenate_flat(s_columns))), (marginal_size, len(working_set))
    )
    if not marginal_size:
        return to_marginals, marginalization.matrix
    cells = concatenate_flat(c_rows)
    in_cell = cells < partitions.cell_count
    from_marginals = sparse.csc_array(
        (np.ones(in_cell.sum()), (cells[in_cell], concatenate_flat(c_columns)[in_cell])),
        (partitions.cell_count, marginal_size),
    )
    from_entries = marginalization.matrix * (from_marginals.sum(axis=1) == 0)[:, None]
    from_entries.eliminate_zeros()
    return to_marginals, sparse.hstack([from_entries, from_marginals], format="csc")


def _sparsify_rows(batch: PolytopeBatch) -> tuple[BlockList, FloatArray]:
    """Return the rows less a shift, and the shifts. A shift is the most frequent of 0 and a row's extremes.

    Since sum(q) = 1, a shift moves to the right-hand side. The row of an unconditional probability is then
    nonzero only on its event's cells.
    """
    blocks = []
    shifts = []
    for block in batch.row_blocks:
        support = block[:, :1] > 0
        shift = np.zeros((*block.shape[:2], 1))
        for candidate in (block.min(axis=2, keepdims=True), block.max(axis=2, keepdims=True)):
            counts = [((block == value) & support).sum(axis=2, keepdims=True) for value in (candidate, shift)]
            shift = np.where(counts[0] > counts[1], candidate, shift)
        shift[:, 0] = 0
        blocks.append((block - shift) * support)
        shifts.append(shift)
    return blocks, concatenate_flat(shifts)
