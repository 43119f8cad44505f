"""A basis of interaction terms for tables on a few variables each, shared where their scopes overlap.

A term is the indicator that some variables each take a given level other than their first. However many
studies report on a few variables at a time, their rows are linear combinations of the same few terms.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lepcvx.model.domain import BoolArray, Domain, FloatArray, IntArray, Scope
from lepcvx.model.polytope_batch import PolytopeBatch, concatenate_flat

# A polytope with more outcomes than this is not expanded, since it has many more terms than rows.
MAX_EXPANDED_OUTCOMES = 256
# Costs in dense matrix-product flops: of one sparse or memory-bound operation, and of condensing at all.
SPARSE_OPERATION_COST = 100
CONDENSATION_OVERHEAD = 10**8


@dataclass(frozen=True, eq=False)
class InteractionBasis:
    """The interaction terms of one clique's polytopes. `polytopes_by_scope` indexes `polytope_batch`."""

    domain: Domain
    polytope_batch: PolytopeBatch
    clique: Scope
    polytopes_by_scope: dict[Scope, list[int]]

    @cached_property
    def _expanded_by_scope(self) -> dict[Scope, list[int]]:
        return {
            scope: indices
            for scope, indices in self.polytopes_by_scope.items()
            if self.domain.count_outcomes(scope) <= MAX_EXPANDED_OUTCOMES
        }

    @cached_property
    def _expanded_polytopes(self) -> list[int]:
        return [index for indices in self._expanded_by_scope.values() for index in indices]

    @cached_property
    def _expanded_row_count(self) -> int:
        return self.polytope_batch.count_rows(self._expanded_polytopes)

    @cached_property
    def row_count(self) -> int:
        return sum(map(self.polytope_batch.count_rows, self.polytopes_by_scope.values()))

    @property
    def max_required_cells(self) -> int:
        """The largest number of cells that any one polytope requires the working set to reach."""
        return max(
            int(self.polytope_batch.polytopes[index].required_mask.sum())
            for indices in self.polytopes_by_scope.values()
            for index in indices
        )

    @cached_property
    def _gram_cost(self) -> int:
        return SPARSE_OPERATION_COST * sum(
            self.polytope_batch.count_rows(indices) * self.domain.count_outcomes(scope) ** 2
            for scope, indices in self._expanded_by_scope.items()
        )

    @cached_property
    def _scope_terms(self) -> list[IntArray]:
        """Each expanded scope's terms. A term is identified by the first clique outcome at which it is 1."""
        shape = self.domain.get_shape(self.clique)
        offsets = {
            variable: np.arange(shape[axis]) * self.domain.count_outcomes(self.clique[axis + 1 :])
            for axis, variable in enumerate(self.clique)
        }
        return [
            np.ravel(sum(np.ix_(*(offsets[variable] for variable in scope))))
            for scope in self._expanded_by_scope
        ]

    @cached_property
    def _terms(self) -> IntArray:
        return np.unique(concatenate_flat([np.zeros(1, np.intp), *self._scope_terms]))

    @cached_property
    def rank(self) -> int:
        """An upper bound on the rank of the polytopes' rows."""
        return min(self._expanded_row_count, len(self._terms)) + sum(
            min(self.polytope_batch.count_rows(indices), self.domain.count_outcomes(scope))
            for scope, indices in self.polytopes_by_scope.items()
            if scope not in self._expanded_by_scope
        )

    def should_condense(self, entry_count: int) -> bool:
        """Return whether a Newton step on `entry_count` entries is cheaper with one row per term."""

        def estimate_dense_cost(row_count: int) -> float:
            return row_count * entry_count * (min(row_count, entry_count) + SPARSE_OPERATION_COST)

        budget = estimate_dense_cost(self._expanded_row_count) - CONDENSATION_OVERHEAD
        if budget < 0:
            return False
        term_count = len(self._terms)
        factorization_cost = term_count**2 * (term_count / 3 + entry_count)
        return self._gram_cost + factorization_cost + estimate_dense_cost(term_count) < budget

    @cached_property
    def spanned_row_mask(self) -> BoolArray:
        """The rows of the batch that are linear combinations of these terms."""
        return np.isin(self.polytope_batch.row_polytopes, self._expanded_polytopes)

    @cached_property
    def cell_expansion(self) -> sparse.csr_array:
        """Each cell's indicator as a combination of terms, shape (cells of the batch, terms)."""
        batch = self.polytope_batch
        rows = []
        columns = []
        signs = []
        for (scope, indices), terms in zip(self._expanded_by_scope.items(), self._scope_terms, strict=True):
            outcomes, term_indices, term_signs = _expand_outcomes(self.domain.get_shape(scope))
            rows += [
                batch.cell_offsets[index] + batch.polytopes[index].outcome_cells[outcomes]
                for index in indices
            ]
            columns += [np.searchsorted(self._terms, terms)[term_indices]] * len(indices)
            signs += [term_signs] * len(indices)
        coordinates = (concatenate_flat(rows), concatenate_flat(columns))
        shape = (len(batch.cell_polytopes), len(self._terms))
        return sparse.csr_array((concatenate_flat(signs), coordinates), shape)

    def evaluate_terms(self, outcomes: IntArray) -> BoolArray:
        """Return every term's value at `outcomes` of the clique, shape (terms, outcomes)."""
        shape = self.domain.get_shape(self.clique)
        values = np.ones((len(self._terms), len(outcomes)), dtype=bool)
        for level_count, term_levels, outcome_levels in zip(
            shape, np.unravel_index(self._terms, shape), np.unravel_index(outcomes, shape), strict=True
        ):
            for level in range(1, level_count):
                values[term_levels == level] &= outcome_levels == level
        return values


@lru_cache(maxsize=256)
def _expand_outcomes(shape: tuple[int, ...]) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each outcome's indicator as a signed sum of terms, in (outcome, term, sign) triplets."""
    matrix: NDArray = np.ones((1, 1))
    for level_count in shape:
        # The first level's indicator is 1 minus those of the other levels.
        level_matrix = np.eye(level_count)
        level_matrix[0, 1:] = -1
        matrix = np.kron(matrix, level_matrix)
    outcomes, terms = np.nonzero(matrix)
    return outcomes, terms, matrix[outcomes, terms]
