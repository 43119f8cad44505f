"""The range of a quantity over the union of the optimal face and the identified set."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.ranges.identified_set import IdentifiedSet
from lepcvx.analysis.ranges.optimal_set import OptimalFaceRanges
from lepcvx.analysis.ranges.polyhedron import POINT_WIDTH_FACTOR
from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.evidence import Probability
from lepcvx.model.domain import BoolArray, Domain, FloatArray
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.solve.driver import Optimum
from lepcvx.summary import Interval

# Rows on the two cells of a probability's partition: the condition without the event, and with it.
COMPLEMENT_ROW = np.array([1.0, 0.0])
EVENT_ROW = np.array([0.0, 1.0])
CONDITION_ROW = np.array([1.0, 1.0])
# With more undecided events, two programs on the whole tree are cheaper than four per event on subtrees.
MAX_SUBTREE_EVENTS = 30
# A probability's change along a random direction of the face, relative to the root of its mean square, shows
# that it is constant if below the first value, and that it varies if above the second. In between, the result
# would depend on the direction, and hence on the order of the input, so a linear program decides.
MAX_CONSTANT_CHANGE = 1e-8
MIN_VARYING_CHANGE = 5e-3


@dataclass(frozen=True)
class QuantityRange:
    span: Interval
    # Whether the quantity is constant on the identified set. It may still vary on the optimal face.
    is_identified: bool
    # False if `span` is only an outer bound.
    is_sharp: bool = True

    @property
    def is_fixed(self) -> bool:
        return self.span[0] == self.span[1]


@dataclass(frozen=True, eq=False)
class RangeCalculator:
    """Ranges at one optimum. Each probability of a quantity must lie within one clique of its tree."""

    support: OptimumSupport
    _leaf_ranges: dict[Probability, QuantityRange] = field(default_factory=dict, init=False)

    @property
    def optimum(self) -> Optimum:
        return self.support.optimum

    @property
    def domain(self) -> Domain:
        return self.support.model.domain

    @cached_property
    def identified_set(self) -> IdentifiedSet:
        return IdentifiedSet(self.support)

    @cached_property
    def _face_ranges(self) -> OptimalFaceRanges:
        return OptimalFaceRanges(self.optimum)

    def compute_range(self, function: QuantityFunction, leaf_values: FloatArray) -> QuantityRange:
        """Return the range of `function`, whose leaves have `leaf_values` at the optimum."""
        leaf_ranges = list(map(self._compute_leaf_range, function.leaves, leaf_values.tolist(), strict=True))
        if isinstance(function.quantity, Probability):
            return leaf_ranges[0]
        estimate = function.evaluate_at(leaf_values) or 0.0
        if all(leaf_range.is_fixed for leaf_range in leaf_ranges):
            return QuantityRange((estimate, estimate), is_identified=True)

        # A function, such as an odds ratio, can be fixed although its leaves are not.
        partitions = function.build_partitions(self.domain)
        gradient = function.compute_gradient(self.optimum.face.iterate.compute_masses(partitions))
        are_leaves_identified = all(leaf_range.is_identified for leaf_range in leaf_ranges)
        is_identified = are_leaves_identified or self._is_identified(function, estimate, partitions)
        if is_identified and self._is_constant_on_face(partitions, gradient):
            return QuantityRange((estimate, estimate), is_identified=True)
        low, high = function.compute_bounds([leaf_range.span for leaf_range in leaf_ranges])
        return QuantityRange((min(low, estimate), max(high, estimate)), is_identified, is_sharp=False)

    def _is_constant_on_face(self, partitions: PartitionStack, row: FloatArray) -> bool:
        """Return whether a linear function of the cell masses is constant on the optimal face."""
        face = self.optimum.face
        return face.is_constant(face.iterate.working_set.get_marginalization(partitions).transposed @ row)

    def _is_identified(self, function: QuantityFunction, estimate: float, partitions: PartitionStack) -> bool:
        """Return whether `function` equals `estimate` on the whole identified set."""
        polyhedron = self.identified_set.linearized_polyhedron
        masses = self.optimum.iterate.compute_masses(partitions)
        gradient = function.compute_gradient(masses)
        tolerance = POINT_WIDTH_FACTOR * polyhedron.accuracy
        gradient_norm = np.abs(gradient) @ masses
        if not gradient_norm:
            return False
        for sign in (1, -1):
            if polyhedron.minimize_quotient(partitions, sign * gradient / gradient_norm).value < -tolerance:
                return False
        if self.identified_set.measurements.ratio_indices:
            return True
        # The optimum may be a stationary point of a non-constant function, so test a second point.
        random_cost = np.random.default_rng(0).standard_normal(len(gradient))
        midpoint = masses + polyhedron.minimize_quotient(partitions, random_cost).compute_masses(partitions)
        value = function.evaluate_at(midpoint[1::2] / (midpoint[::2] + midpoint[1::2]))
        return value is not None and abs(value - estimate) <= tolerance * (1 + abs(estimate))

    def _compute_leaf_range(self, probability: Probability, value: float) -> QuantityRange:
        """Return the range of `probability`, whose pooled value is `value`. The result is cached."""
        if probability in self._leaf_ranges:
            return self._leaf_ranges[probability]
        partitions = QuantityFunction(probability).build_partitions(self.domain)
        span = None
        is_sharp = True
        if not self.support.is_measured(probability, value):
            span, is_sharp = self.identified_set.compute_span(partitions, EVENT_ROW, CONDITION_ROW)
        endpoints = [value, *(span or ())]
        masses = self.optimum.face.iterate.compute_masses(partitions)
        centred_row = EVENT_ROW - masses[1] / masses.sum()
        change = abs(centred_row @ self._compute_face_direction(partitions))
        is_constant = change <= MAX_CONSTANT_CHANGE * np.sqrt(centred_row**2 @ masses)
        if not is_constant and span != (0, 1) and (not span or self._figures_vary_on_face):
            endpoints += self._face_ranges.compute_span(partitions, EVENT_ROW, CONDITION_ROW) or ()
        self._leaf_ranges[probability] = QuantityRange((min(endpoints), max(endpoints)), not span, is_sharp)
        return self._leaf_ranges[probability]

    @cached_property
    def _figures_vary_on_face(self) -> bool:
        """Whether the optima differ in a pooled figure. If not, the face is within the identified set."""
        face = self.optimum.face
        measurements = self.identified_set.measurements
        constraints = measurements.build_constraints(face.iterate, measurements.ratio_indices)
        rows = constraints.rows
        mass_changes = self._compute_face_direction(measurements.partitions)
        return not face.is_negligible_change(rows @ mass_changes, rows.power(2) @ constraints.masses).all()

    def _compute_face_direction(self, partitions: PartitionStack) -> FloatArray:
        """Return the change in the cell masses along a random direction in the optimal face."""
        face = self.optimum.face
        return face.iterate.working_set.get_marginalization(partitions).matrix @ face.random_direction

    def find_fixed_events(self, events: list[tuple[int, FloatArray]]) -> list[BoolArray]:
        """Return, for each item of `events`, a mask of the events whose probabilities are fixed.

        An item is a variable's index and an indicator matrix of shape (events, levels).
        """
        partitions = PartitionStack.from_partitions(
            Partition.from_scope(self.domain, (variable_index,)) for variable_index, _ in events
        )
        rows = sparse.block_diag([sparse.coo_array(indicators) for _, indicators in events], "csr")
        offsets = np.cumsum([0, *(len(indicators) for _, indicators in events)])
        values = rows @ self.optimum.iterate.compute_masses(partitions)
        changes = np.abs(rows @ self._compute_face_direction(partitions))

        def get_event(row: int) -> tuple[Partition, FloatArray]:
            item = int(np.searchsorted(offsets, row, "right")) - 1
            return partitions.members[item], events[item][1][row - offsets[item]]

        fixed = changes <= MIN_VARYING_CHANGE * np.sqrt(values)
        for row in np.flatnonzero(fixed & (changes > MAX_CONSTANT_CHANGE * np.sqrt(values))).tolist():
            partition, indicator = get_event(row)
            cells = PartitionStack.from_partitions([partition])
            fixed[row] = not self._face_ranges.compute_span(cells, indicator, np.ones_like(indicator))

        # An event that is constant on the face is fixed if one part measured it. The rest need programs.
        undecided = fixed.copy()
        for (variable_index, indicators), offset in zip(events, offsets, strict=False):
            block = slice(offset, offset + len(indicators))
            centred_rows = indicators - values[block, None]
            undecided[block] &= ~self.support.find_measured_tables((variable_index,), centred_rows)

        if undecided.sum() <= MAX_SUBTREE_EVENTS and self.identified_set.uses_subtrees:
            for row in np.flatnonzero(undecided).tolist():
                is_outer_point, is_inner_point = self._check_on_subtree(*get_event(row))
                fixed[row] = is_inner_point
                undecided[row] = is_inner_point and not is_outer_point

        fixed = fixed & ~self._find_varying_rows(partitions, rows, undecided)
        return np.split(fixed, offsets[1:-1])

    def _check_on_subtree(self, partition: Partition, indicator: FloatArray) -> list[bool]:
        """Return whether an event's probability is constant on the outer and on the inner approximation."""
        partitions = PartitionStack.from_partitions([partition])
        return [
            polyhedron.is_point(polyhedron.compute_span(partitions, indicator, np.ones_like(indicator)))
            for polyhedron in self.identified_set.build_subtree_polyhedra(partition.scope)
        ]

    def _find_varying_rows(
        self, partitions: PartitionStack, rows: sparse.csr_array, candidates: BoolArray
    ) -> BoolArray:
        """Return a mask of the `candidates` among `rows` that vary on the identified set.

        A random combination of rows is constant only if every row is. Otherwise its minimizer and maximizer
        reveal some varying rows, and the test is repeated on the others.
        """
        rng = np.random.default_rng(0)
        undecided = candidates
        while undecided.any():
            polyhedron = self.identified_set.linearized_polyhedron
            cost = (rng.standard_normal(len(undecided)) * undecided) @ rows
            extremes = [
                rows @ polyhedron.minimize_quotient(partitions, sign * cost).compute_masses(partitions)
                for sign in (1, -1)
            ]
            varying = undecided & [
                not polyhedron.is_point((min(row_values), max(row_values)))
                for row_values in zip(*extremes, strict=True)
            ]
            if not varying.any():
                break
            undecided = undecided & ~varying
        return candidates & ~undecided

    def is_fixed_by_marginal(self, probability: Probability, variable_index: int) -> bool:
        """Return whether additionally fixing the marginal of one variable would identify `probability`."""
        polyhedron = self.identified_set.build_with_marginal(variable_index)
        partitions = QuantityFunction(probability).build_partitions(self.domain)
        return polyhedron.is_point(polyhedron.compute_span(partitions, EVENT_ROW, CONDITION_ROW))
