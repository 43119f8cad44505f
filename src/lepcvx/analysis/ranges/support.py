"""The support of an optimum, the figures that are active at it, and what each study part measured."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lepcvx.evidence import Probability
from lepcvx.model.domain import BoolArray, FloatArray, IntArray, Scope, sum_by_group
from lepcvx.model.model import Model
from lepcvx.model.partition import Partition
from lepcvx.model.presolve.feasible_set import TightnessTest
from lepcvx.solve.driver import Optimum
from lepcvx.solve.iterate import Iterate

# A tight bound with a smaller multiplier does not bind: the solver merely stopped on it, in a flat direction.
MIN_BINDING_MULTIPLIER = 1e-9


@dataclass(frozen=True, eq=False)
class OptimumSupport:
    """Queries on the study parts at `optimum`. A part index refers to `model.parts.members`."""

    optimum: Optimum
    _marginals: dict[Scope, tuple[IntArray, FloatArray]] = field(default_factory=dict, init=False)

    @property
    def model(self) -> Model:
        return self.optimum.iterate.working_set.model

    @property
    def iterate(self) -> Iterate:
        """The point whose marginals and support are reported."""
        return self.optimum.iterate

    def get_marginal(self, scope: Scope) -> tuple[IntArray, FloatArray]:
        """Return the outcomes on `scope` with positive probability, and their probabilities."""
        if scope not in self._marginals:
            iterate = self.iterate
            working_set = iterate.working_set
            clique = self.model.tree.find_clique(scope) or 0
            outcomes, groups = np.unique(working_set.project_entries(clique, scope), return_inverse=True)
            self._marginals[scope] = outcomes, sum_by_group(groups, iterate.x[working_set.links[clique].span])
        return self._marginals[scope]

    @cached_property
    def _tight_rows(self) -> set[int]:
        """The inequality rows of the polytope batch that are tight on the optimal face, and bind."""
        parts = self.model.parts
        if not parts.polytope_indices:
            return set()
        face = self.optimum.face
        rows = parts.polytope_batch.inequality_rows
        weights = parts.weights[parts.polytope_indices][parts.polytope_batch.row_polytopes[rows]]
        has_multiplier = face.iterate.bound_multipliers > MIN_BINDING_MULTIPLIER * weights
        return set(rows[face.active_bounds & has_multiplier].tolist())

    @cached_property
    def _row_offsets(self) -> dict[int, int]:
        """The first row in the polytope batch, by part index. That row is the normalization."""
        parts = self.model.parts
        if not parts.polytope_indices:
            return {}
        return dict(zip(parts.polytope_indices, parts.polytope_batch.row_offsets.tolist(), strict=True))

    def make_tightness_test(self, part_index: int) -> TightnessTest:
        """Return a predicate on the part's inequality rows. It computes the optimal face only if called."""
        return lambda row: self._row_offsets.get(part_index, 0) + 1 + row in self._tight_rows

    def is_measured(
        self, probability: Probability, value: float, part_indices: Iterable[int] | None = None
    ) -> bool:
        """Return whether a single part measured `probability`, whose pooled value is `value`."""
        partition = Partition.from_probability(self.model.domain, probability)
        centred_table = np.array([-value, 1 - value, 0])[partition.labels]
        return bool(self.find_measured_tables(partition.scope, centred_table[None], part_indices)[0])

    def find_measured_tables(
        self, scope: Scope, tables: FloatArray, part_indices: Iterable[int] | None = None
    ) -> BoolArray:
        """Return a mask of the rows of `tables` whose mean a single part measured.

        `tables` has shape (tables, outcomes on `scope`), and each row has pooled mean 0. `part_indices`
        defaults to all parts whose scope contains `scope`.
        """
        parts = self.model.parts
        mask = np.zeros(len(tables), dtype=bool)
        for index in parts.iter_covering_parts(scope) if part_indices is None else part_indices:
            part = parts.members[index]
            outcomes, masses = self.get_marginal(part.scope)
            mask |= part.feasible_set.find_measured_tables(
                self.model.domain, scope, tables, outcomes, masses, self.make_tightness_test(index)
            )
            if mask.all():
                break
        return mask
