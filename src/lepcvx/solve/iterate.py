"""The candidate solution that the solvers exchange."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lepcvx.model.distribution import JointDistribution
from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.terms.base import ObjectiveTerm


@dataclass(frozen=True, eq=False)
class Iterate:
    """Clique tables `x`, one value per entry of `working_set`, with the `terms` evaluated at x."""

    working_set: WorkingSet
    x: FloatArray
    terms: tuple[ObjectiveTerm, ...]

    @classmethod
    def from_tables(cls, working_set: WorkingSet, x: FloatArray, terms: Iterable[ObjectiveTerm]) -> Iterate:
        """Evaluate `terms` at `x`, with the multipliers that are optimal for that x."""
        fitted_terms = (
            term.fit_multipliers(working_set.get_marginalization(term.partitions).matrix @ x)
            for term in terms
        )
        return cls(working_set, x, tuple(fitted_terms))

    def move_to(self, x: FloatArray, working_set: WorkingSet | None = None) -> Iterate:
        """Return the iterate at `x` with the same multipliers, on `working_set` if that is given."""
        working_set = self.working_set if working_set is None else working_set
        terms = (
            term.move_to(working_set.get_marginalization(term.partitions).matrix @ x, term.y)
            for term in self.terms
        )
        return Iterate(working_set, x, tuple(terms))

    def refit_multipliers(self) -> Iterate:
        """Return the iterate with the multipliers that are optimal for its x."""
        return Iterate.from_tables(self.working_set, self.x, self.terms)

    def replace_terms(self, start: int, terms: Iterable[ObjectiveTerm]) -> Iterate:
        """Return the iterate with `self.terms[start:]` replaced by `terms`, which are fitted at x."""
        new_terms = Iterate.from_tables(self.working_set, self.x, terms).terms
        return Iterate(self.working_set, self.x, self.terms[:start] + new_terms)

    def compute_masses(self, partitions: PartitionStack) -> FloatArray:
        """Return z = M x, the mass of each cell of `partitions`."""
        return self.working_set.get_marginalization(partitions).matrix @ self.x

    def split_by_term(self, values: np.ndarray) -> list[np.ndarray]:
        """Split `values`, one per inequality of all the terms, into one view per term."""
        views = []
        start = 0
        for term in self.terms:
            stop = start + len(term.bound_indices)
            views.append(values[start:stop])
            start = stop
        return views

    def with_bound_multipliers(self, multipliers: FloatArray) -> Iterate:
        """Return the iterate whose `bound_multipliers` are `multipliers`."""
        if not len(multipliers):
            return self
        terms = []
        for term, term_multipliers in zip(self.terms, self.split_by_term(multipliers), strict=True):
            y = term.y.copy()
            y[term.bound_indices] = term_multipliers / term.bound_weights
            terms.append(term.move_to(term.z, y))
        return Iterate(self.working_set, self.x, tuple(terms))

    @cached_property
    def bound_multipliers(self) -> FloatArray:
        """The multiplier of each inequality, times the weight of its study."""
        return concatenate_flat(term.bound_weights * term.y[term.bound_indices] for term in self.terms)

    @property
    def objective_value(self) -> float:
        return sum(term.value for term in self.terms)

    @cached_property
    def lagrangian_value(self) -> float:
        """The sum of the terms, with an error of second order in that of multipliers fitted at x."""
        return sum(term.dual_value - float(term.prices @ term.z) for term in self.terms)

    @cached_property
    def prices(self) -> FloatArray:
        """Each entry's contribution to the price (6) of the outcomes that contain it."""
        term_prices = (
            self.working_set.get_marginalization(term.partitions).transposed @ term.prices
            for term in self.terms
        )
        return sum(term_prices, np.zeros(len(self.x)))

    @cached_property
    def price_tables(self) -> list[FloatArray]:
        """One table per clique. They sum to the price of every outcome, in the working set or not."""
        model = self.working_set.model
        return model.build_clique_tables((term.partitions, term.prices) for term in self.terms)

    @cached_property
    def max_price(self) -> float:
        """The maximum price over all possible outcomes."""
        model = self.working_set.model
        if len(self.working_set) == model.possible_entry_count:
            return self.working_set.compute_reduced_costs(self.prices)[1]
        return model.tree.maximize_sum(self.price_tables)

    @cached_property
    def joint(self) -> JointDistribution:
        return JointDistribution(self.working_set.model.tree, tuple(self.working_set.to_tables(self.x)))
