"""The range of a probability over the optimal face (9)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.analysis.ranges.polyhedron import Polyhedron
from lepcvx.analysis.ranges.subtree import Subtree, compute_subtree_span, is_large_tree
from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.driver import Optimum
from lepcvx.solve.kkt.system import BlockRows
from lepcvx.summary import Interval

# The face's equations are only as accurate as the multipliers, so a relative width up to this is a point.
MAX_POINT_WIDTH = 3e-6


@dataclass(frozen=True, eq=False)
class OptimalFaceRanges:
    """Linear programs over the optimal face of `optimum`."""

    optimum: Optimum

    def compute_span(
        self, partitions: PartitionStack, numerator: FloatArray, denominator: FloatArray
    ) -> Interval | None:
        """Return the range of a quotient on the cells of one partition, or None if it is a point."""
        face = self.optimum.face
        working_set = face.iterate.working_set
        if is_large_tree(working_set.model.tree) and face.equations.sparse_rows is None:
            subtree = Subtree.from_scope(working_set, partitions.members[0].scope)
            outer, inner = self._build_subtree_polyhedra(subtree)
            masses = face.iterate.compute_masses(partitions)
            span = compute_subtree_span(
                outer,
                inner,
                lambda polyhedron: polyhedron.compute_span(partitions, numerator, denominator, masses),
            )
            if span:
                return None if _is_point(outer, span) else span
        polyhedron = self._full_polyhedron
        central_masses = self.optimum.central_iterate.compute_masses(partitions)
        span = polyhedron.compute_span(partitions, numerator, denominator, central_masses)
        return None if _is_point(polyhedron, span) else span

    @cached_property
    def _full_polyhedron(self) -> Polyhedron:
        face = self.optimum.face
        # Scaling by a central optimum makes every variable of order 1, even for a rare outcome.
        return _build_polyhedron(
            face.iterate.working_set,
            face.equations.to_sparse(),
            face.inequalities,
            face.iterate.x,
            self.optimum.central_iterate.x,
        )

    def _build_subtree_polyhedra(self, subtree: Subtree) -> tuple[Polyhedron, Polyhedron]:
        """Return the outer and the inner approximation of the face on `subtree`."""
        face = self.optimum.face
        working_set = subtree.working_set
        local_indices = {clique: index for index, clique in enumerate(subtree.cliques)}

        def restrict_rows(rows: BlockRows) -> BlockRows:
            blocks = [
                (local_indices[clique], block) for clique, block in rows.blocks if clique in local_indices
            ]
            return BlockRows(working_set, blocks)

        x = face.iterate.x[np.isin(face.iterate.working_set.entry_cliques, subtree.cliques)]
        inequalities = restrict_rows(face.inequalities)
        boundary = PartitionStack.from_partitions(
            Partition.from_scope(working_set.model.domain, scope) for scope in subtree.boundary_separators
        )
        outer_rows = restrict_rows(face.equations).to_sparse()
        inner_rows = sparse.vstack([outer_rows, working_set.get_marginalization(boundary).matrix], "csr")
        return (
            _build_polyhedron(working_set, outer_rows, inequalities, x, x),
            _build_polyhedron(working_set, inner_rows, inequalities, x, x),
        )


def _is_point(polyhedron: Polyhedron, span: Interval) -> bool:
    low, high = span
    return polyhedron.is_point(span) or high - low <= MAX_POINT_WIDTH * min(high, 1 - low)


def _build_polyhedron(
    working_set: WorkingSet,
    equations: sparse.csr_array,
    inequalities: BlockRows,
    x: FloatArray,
    column_scale: FloatArray,
) -> Polyhedron:
    """Return the set on which `equations` have their values at `x` and `inequalities` are nonnegative."""
    constants = np.pad(-(equations @ x), (0, len(inequalities)))
    rows = sparse.vstack([equations, inequalities.to_sparse()], "csr")
    equality_mask = np.arange(len(constants)) < equations.shape[0]
    return Polyhedron(working_set, rows, constants, equality_mask, column_scale=column_scale)
