"""The identified set: all distributions that give every reported figure its pooled value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.analysis.ranges.measurements import MeasurementSet
from lepcvx.analysis.ranges.polyhedron import Polyhedron
from lepcvx.analysis.ranges.subtree import Subtree, compute_subtree_span, is_large_tree
from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.model.domain import FloatArray, Scope
from lepcvx.model.model import Model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.summary import Interval


@dataclass(frozen=True, eq=False)
class IdentifiedSet:
    """Polyhedra for the identified set of an optimum. They are exact if every reported ratio is linear."""

    support: OptimumSupport

    @property
    def model(self) -> Model:
        return self.support.model

    @cached_property
    def measurements(self) -> MeasurementSet:
        return MeasurementSet(self.support, range(len(self.model.parts.scopes)))

    @cached_property
    def linearized_polyhedron(self) -> Polyhedron:
        """The set with every ratio linearized. It determines which quantities are fixed, but not ranges."""
        return self._build_polyhedron(self.measurements, self.measurements.ratio_indices)

    @cached_property
    def outer_approximation(self) -> tuple[Polyhedron, list[int]]:
        """The set with only the ratios that the other figures make linear, and the indices of those."""
        polyhedron = self.linearized_polyhedron
        ratio_indices = self.measurements.ratio_indices
        ratios = self.model.parts.contrasts
        while ratio_indices:
            index_by_contrast = {ratios[index].contrast: index for index in ratio_indices}
            linear_contrasts = {
                contrast
                for contrast, index in index_by_contrast.items()
                if self._is_ratio_linear(polyhedron, index)
            }
            if len(linear_contrasts) == len(index_by_contrast):
                break
            ratio_indices = [index for index in ratio_indices if ratios[index].contrast in linear_contrasts]
            polyhedron = self._build_polyhedron(self.measurements, ratio_indices)
        return polyhedron, ratio_indices

    def compute_span(
        self, partitions: PartitionStack, numerator: FloatArray, denominator: FloatArray
    ) -> tuple[Interval | None, bool]:
        """Return the range of a quotient on the cells of one partition, and whether that range is sharp.

        The range is None if it is a point.
        """

        def compute_span_on(polyhedron: Polyhedron) -> Interval:
            return polyhedron.compute_span(partitions, numerator, denominator)

        if self.uses_subtrees:
            outer, inner = self.build_subtree_polyhedra(partitions.members[0].scope)
            if span := compute_subtree_span(outer, inner, compute_span_on):
                return None if outer.is_point(span) else span, True
        span = compute_span_on(self.linearized_polyhedron)
        if self.linearized_polyhedron.is_point(span):
            return None, True
        outer, linear_ratio_indices = self.outer_approximation
        if len(linear_ratio_indices) == len(self.measurements.ratio_indices):
            return span, True
        return compute_span_on(outer), False

    @property
    def uses_subtrees(self) -> bool:
        """Whether to try a subtree before the whole tree. The polyhedra of a subtree omit the ratios."""
        return is_large_tree(self.model.tree) and not self.measurements.ratio_indices

    def build_subtree_polyhedra(self, scope: Scope) -> tuple[Polyhedron, Polyhedron]:
        """Return the outer and the inner approximation on the subtree around `scope`."""
        subtree = Subtree.from_scope(self.support.optimum.interior.working_set, scope)
        measurements = MeasurementSet(self.support, subtree.part_indices.tolist())
        outer = self._build_polyhedron(measurements, [], (), subtree.working_set)
        inner = self._build_polyhedron(measurements, [], subtree.boundary_separators, subtree.working_set)
        return outer, inner

    def build_with_marginal(self, variable_index: int) -> Polyhedron:
        """Return the linearized set with the marginal of one variable also fixed at its pooled value."""
        return self._build_polyhedron(self.measurements, self.measurements.ratio_indices, [(variable_index,)])

    def _build_polyhedron(
        self,
        measurements: MeasurementSet,
        ratio_indices: list[int],
        fixed_scopes: Sequence[Scope] = (),
        working_set: WorkingSet | None = None,
    ) -> Polyhedron:
        """Return the set that fixes `measurements`, the given ratios and the marginals on `fixed_scopes`."""
        optimum = self.support.optimum
        constraints = measurements.build_constraints(optimum.iterate, ratio_indices)
        if working_set is None:
            working_set = optimum.interior.working_set
        if not fixed_scopes:
            return constraints.build_polyhedron(working_set)
        fixed_partitions = [Partition.from_scope(self.model.domain, scope) for scope in fixed_scopes]
        marginals = np.concatenate([optimum.joint.compute_marginal(scope).ravel() for scope in fixed_scopes])
        return Polyhedron(
            working_set,
            sparse.block_diag([constraints.rows, sparse.eye_array(len(marginals))], "csr"),
            np.append(constraints.constants, -marginals),
            np.append(constraints.equality_mask, np.ones(len(marginals), dtype=bool)),
            PartitionStack.from_partitions([*measurements.partitions.members, *fixed_partitions]),
            constraints.compute_column_scale(working_set),
        )

    def _is_ratio_linear(self, polyhedron: Polyhedron, ratio_index: int) -> bool:
        """Return whether fixing a ratio is a linear constraint on `polyhedron`.

        It is linear if the baseline risk is fixed or, except for an odds ratio, if the group sizes are.
        """
        nonconvex_terms = self.support.optimum.nonconvex_terms
        partitions = nonconvex_terms.risk_partitions
        # Indicator rows: exposed without and with the event, then baseline without and with the event.
        cells = np.eye(partitions.cell_count)[nonconvex_terms.ratio_cells[ratio_index]]
        quotients = [(cells[3], cells[2] + cells[3])]
        if self.model.parts.contrasts[ratio_index].contrast.kind != "odds ratio":
            quotients.append((cells[0] + cells[1], cells.sum(axis=0)))
        return any(
            polyhedron.is_point(polyhedron.compute_span(partitions, numerator, denominator))
            for numerator, denominator in quotients
        )
