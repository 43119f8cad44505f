"""The quadratic model of a barrier step (13), diagonalised on a basis of consistent changes in x.

A small problem uses a basis of all consistent changes. A large one uses a Krylov basis, preconditioned by
the KKT system (8) of the convex part, so that its cost follows the width of the junction tree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy import sparse

from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve import settings
from lepcvx.solve.errors import convert_linalg_error
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import BlockRows, factorize_kkt

# Up to this many entries, a complete basis is faster than a Krylov basis.
MAX_DENSE_ENTRIES = 96
MAX_KRYLOV_DIMENSION = 40
# The Krylov basis is complete once a vector raises the predicted decrease by less than this fraction twice,
# or once orthogonalisation leaves less than BREAKDOWN_TOLERANCE of it.
KRYLOV_TOLERANCE = 1e-4
BREAKDOWN_TOLERANCE = 1e-6
# The preconditioner is damped by this fraction of the diagonal, which limits its rounding error to 1e-6.
PRECONDITIONER_DAMPING = 1e-10
# The lower limit of a scaled eigenvalue. A smaller one would turn rounding error in the gradient into a step.
MIN_EIGENVALUE = 1e-11
# Newton iterations on the secular equation of the trust region. Its solution need not be accurate.
SECULAR_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class SmoothExpansion:
    """The value and derivatives of a smooth function at the masses z of the cells of `partitions`."""

    partitions: PartitionStack
    value: float
    gradient: FloatArray
    # Maps changes in z, of shape (cells, k), to their products with the Hessian.
    multiply_hessian: Callable[[FloatArray], FloatArray]
    # The order of magnitude of the Hessian's diagonal, which scales the trust region.
    diagonal_scale: FloatArray
    # Returns rows R, each within one clique, such that R'R approximates the convex part of the Hessian.
    build_convex_rows: Callable[[], sparse.csr_array] | None = None


@dataclass(frozen=True, eq=False)
class NewtonModel:
    """The model slopes . u + eigenvalues . u² / 2 of the change dx = directions @ u."""

    directions: FloatArray
    slopes: FloatArray
    # In absolute value, so that a direction of negative curvature is a direction of descent.
    eigenvalues: FloatArray

    def compute_step(self, radius: float = np.inf) -> tuple[FloatArray, float, float]:
        """Return the minimiser dx subject to |u| <= `radius`, its predicted decrease, and |u|."""
        eigenvalues = self.eigenvalues
        for _ in range(SECULAR_ITERATIONS):
            coefficients = -self.slopes / eigenvalues
            norm = float(np.sqrt(coefficients @ coefficients))
            if not norm > 1.1 * radius:
                break
            shift = (norm / radius - 1) * norm**2 / (coefficients @ (coefficients / eigenvalues))
            eigenvalues = eigenvalues + shift
        decrease = -float(coefficients @ (self.slopes + self.eigenvalues * coefficients / 2))
        return self.directions @ coefficients, decrease, norm


class BarrierHessian:
    """The Hessian in x of the convex terms of `iterate`, of `expansions`, and of the barrier."""

    def __init__(
        self, iterate: Iterate, expansions: Sequence[SmoothExpansion], barrier_diagonal: FloatArray
    ) -> None:
        self.x = iterate.x
        self.working_set = working_set = iterate.working_set
        self.expansions = [
            (expansion, working_set.get_marginalization(expansion.partitions)) for expansion in expansions
        ]
        # The multipliers are exact, so each inequality is either an equation or absent.
        slack_ratios = np.where(iterate.bound_multipliers > 0, 0, 1 / settings.MIN_DIVISOR)
        blocks = [
            term.build_newton_block(working_set, ratios, settings.DAMPING)
            for term, ratios in zip(iterate.terms, iterate.split_by_term(slack_ratios), strict=True)
        ]
        self.rows = reduce(add, (block.rows for block in blocks if block.rows), BlockRows(working_set))
        self.diagonal = barrier_diagonal + sum(block.diagonal for block in blocks)
        # The metric of the trust region.
        self.metric = self.diagonal + self.rows.sum_squared_rows()
        for expansion, marginalization in self.expansions:
            self.metric += marginalization.transposed @ expansion.diagonal_scale

    def build_model(self, gradient: FloatArray) -> NewtonModel:
        """Return the quadratic model with this Hessian and `gradient`, which has one value per entry."""
        if len(self.x) > MAX_DENSE_ENTRIES:
            return self._build_krylov_model(gradient)
        basis = _build_null_space(self.working_set, self.x)
        rows = self.rows.to_dense() @ basis
        hessian = rows.T @ rows + (basis.T * self.diagonal) @ basis
        for expansion, marginalization in self.expansions:
            cell_basis = marginalization.matrix @ basis
            hessian += cell_basis.T @ expansion.multiply_hessian(cell_basis)
        scale = (self.metric @ basis**2) ** -0.5
        return _diagonalize_model(basis * scale, hessian * scale * scale[:, None], gradient)

    def _multiply_vector(self, dx: FloatArray) -> FloatArray:
        product = self.diagonal * dx + self.rows.multiply_transposed(self.rows @ dx)
        for expansion, marginalization in self.expansions:
            dz = marginalization.matrix @ dx
            product += marginalization.transposed @ expansion.multiply_hessian(dz[:, None])[:, 0]
        return product

    @cached_property
    def _preconditioner(self) -> Callable[[FloatArray], FloatArray]:
        rows = self.rows
        for expansion, marginalization in self.expansions:
            if expansion.build_convex_rows:
                matrix = sparse.csr_array(expansion.build_convex_rows() @ marginalization.matrix)
                blocks = [(clique, block) for clique, _, block in self.working_set.iter_dense_blocks(matrix)]
                rows += BlockRows(self.working_set, blocks)
        return factorize_kkt(1 / (self.diagonal + PRECONDITIONER_DAMPING * self.metric), rows)

    def _restore_consistency(self, dx: FloatArray) -> FloatArray:
        """Remove from `dx` the disagreement between cliques that cancellation has amplified."""
        links = self.working_set.links
        for link in reversed(links):
            groups = link.separator_indices
            excess = np.bincount(groups, dx[link.span])
            if link.parent is not None:
                excess -= np.bincount(link.parent_separator_indices, dx[links[link.parent].span])
            table = self.x[link.span]
            dx[link.span] -= table * (excess / np.bincount(groups, table))[groups]
        return dx

    def _build_krylov_model(self, gradient: FloatArray) -> NewtonModel:
        """Run the preconditioned Lanczos process, orthogonalising fully in the trust region's metric."""
        basis = np.zeros((0, len(self.x)))
        products = basis
        model = NewtonModel(basis.T, np.zeros(0), np.zeros(0))
        decreases = [0.0, 0.0]
        rhs = gradient
        for _ in range(MAX_KRYLOV_DIMENSION):
            vector = self._preconditioner(rhs)
            initial_norm = np.sqrt(self.metric @ vector**2)
            for _ in range(2):
                vector -= (basis @ (self.metric * vector)) @ basis
            vector = self._restore_consistency(vector)
            norm = np.sqrt(self.metric @ vector**2)
            if not norm > BREAKDOWN_TOLERANCE * initial_norm:
                break
            basis = np.vstack([basis, vector / norm])
            rhs = self._multiply_vector(basis[-1])
            products = np.vstack([products, rhs])
            model = _diagonalize_model(basis.T, basis @ products.T, gradient)
            decreases.append(float(model.slopes @ (model.slopes / model.eigenvalues)))
            if np.ptp(decreases[-3:]) < KRYLOV_TOLERANCE * decreases[-1]:
                break
        return model


def _build_null_space(working_set: WorkingSet, x: FloatArray) -> FloatArray:
    """Return integer columns that span the consistent changes in `x`.

    Each column raises one entry. The largest entry at each separator value compensates, so that no small
    entry changes by a large fraction.
    """
    groups = working_set.separator_indices
    order = np.lexsort((-x, groups))
    is_basic = np.zeros(len(x), dtype=bool)
    is_basic[order[np.diff(groups[order], prepend=-1) > 0]] = True
    constraints = working_set.consistency_constraints[0].toarray()
    basis = np.eye(len(x))[:, ~is_basic]
    basis[is_basic] = -np.linalg.solve(constraints[:, is_basic], constraints[:, ~is_basic])
    return basis


def _diagonalize_model(basis: FloatArray, hessian: FloatArray, gradient: FloatArray) -> NewtonModel:
    """`hessian` is on the columns of `basis`, which have unit length in the trust region's metric."""
    with convert_linalg_error():
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    slopes = (gradient @ basis) @ eigenvectors
    return NewtonModel(basis @ eigenvectors, slopes, np.abs(eigenvalues) + MIN_EIGENVALUE)
