"""The counts that each study gives for some probabilities, by linear algebra on its presolved parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lepcvx.analysis.problem import PoolingProblem
from lepcvx.evidence import Figure, Formula, Probability
from lepcvx.model.domain import BoolArray, FloatArray, IntArray
from lepcvx.model.partition import NO_CELL, Partition
from lepcvx.model.presolve.polytope import select_polytopes
from lepcvx.model.study_parts import StudyPart

# Two vectors are parallel if the residual of one on the other is at most this fraction of the latter's norm.
PARALLEL_TOLERANCE = 1e-8
# A smaller norm is the rounding error of a zero vector.
MIN_NORM = 1e-12
# A count that is computed from proportions is an integer if it is within this distance of one.
INTEGER_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class EventCounts:
    """Counts for each of a sequence of probabilities. A total is 0 where the probability is not fixed.

    is_imputed: whether the total relies on the pooled probability of the condition, for lack of the study's.
    cross_products: the sums over subjects of the products of two probabilities' residuals, shape
        (probabilities, probabilities). An entry is 0 if the figures do not cross the two.
    """

    events: FloatArray
    totals: FloatArray
    is_imputed: BoolArray
    cross_products: FloatArray

    def __add__(self, other: EventCounts) -> EventCounts:
        return EventCounts(
            self.events + other.events,
            self.totals + other.totals,
            self.is_imputed | other.is_imputed,
            self.cross_products + other.cross_products,
        )

    def to_integer_pairs(self) -> tuple[tuple[float, float], ...] | None:
        """Return (events, subjects) for each probability, or None unless all are the study's own integers."""
        pairs = np.column_stack([self.events, self.totals])
        rounded = pairs.round()
        if self.is_imputed.any() or not self.totals.all() or abs(pairs - rounded).max() > INTEGER_TOLERANCE:
            return None
        return tuple(map(tuple, rounded.tolist()))


class _CellIndicators(NamedTuple):
    """Each probability on the cells of one partition. All arrays have shape (probabilities, cells)."""

    # The cell contains an outcome with the condition and the event, and one with the condition.
    events: BoolArray
    conditions: BoolArray
    # The cell's outcomes differ in one of those two respects, or the probability is not measurable.
    is_split: BoolArray


class EventCounter:
    """Counts the events of `probabilities` in the parts of `problem`."""

    def __init__(self, problem: PoolingProblem, probabilities: Sequence[Probability]) -> None:
        self._problem = problem
        self._domain = problem.model.domain
        self._probabilities = probabilities
        self._indicators: dict[object, _CellIndicators] = {}
        # Keyed by id(), since parsed figures share their quantity objects.
        self._matches: dict[int, list[int]] = {}
        self._pooled_masses: dict[Formula, float] = {}

    @cached_property
    def _partitions(self) -> list[Partition]:
        return [Partition.from_probability(self._domain, item) for item in self._probabilities]

    def count_by_study(self) -> dict[int, EventCounts]:
        """Return the counts by study index, summed over each study's parts that fix a probability.

        The result is empty if no part covers one of the probabilities, whose truth table may then be huge.
        """
        parts = self._problem.model.parts
        scopes = {self._domain.get_scope([item.event, item.given]) for item in self._probabilities}
        if any(next(parts.iter_covering_parts(scope), None) is None for scope in scopes):
            return {}
        counts: dict[int, EventCounts] = {}
        for index in sorted({index for scope in scopes for index in parts.iter_covering_parts(scope)}):
            part = parts.members[index]
            part_counts = self._count_part(part)
            if part_counts.totals.any():
                previous = counts.get(part.study_index)
                counts[part.study_index] = previous + part_counts if previous else part_counts
        return counts

    def get_denominator(self, part: StudyPart, index: int) -> float:
        """Return the number of subjects of `part` with the condition of the probability at `index`."""
        return float(self._count_part(part).totals[index]) or self._impute_total(part, index)

    def _count_part(self, part: StudyPart) -> EventCounts:
        support_mask = part.feasible_set.support_mask
        indicators = self._get_indicators(part.partition)
        # A recruited part measures a probability only if the condition implies its cohort.
        is_outside = indicators.conditions & ~part.feasible_set.cohort_mask
        is_fixed = ~((indicators.is_split & support_mask) | is_outside).any(axis=1)
        count = len(is_fixed)
        totals = np.zeros(count)
        is_imputed = np.zeros(count, dtype=bool)
        if not is_fixed.any():
            return EventCounts(totals, totals, is_imputed, np.zeros((count, count)))

        feasible_span = _FeasibleSpan(part)
        events = indicators.events[:, support_mask].astype(float)
        conditions = indicators.conditions[:, support_mask].astype(float)
        values = feasible_span.compute_quotients(events, conditions)
        is_fixed &= np.isfinite(values)
        values = np.where(is_fixed, values.clip(0, 1), 0).round(14)
        size = float(part.study.size)
        implied_totals = size * feasible_span.compute_means(conditions)
        reported = dict(self._iter_reported_figures(part, values[is_fixed]))
        for index in np.flatnonzero(is_fixed).tolist():
            totals[index] = _choose_denominator(reported.get(index), float(implied_totals[index]), size)
            if np.isnan(totals[index]):
                totals[index] = self._impute_total(part, index)
                is_imputed[index] = True
        residuals = (events - values[:, None] * conditions) * is_fixed[:, None]
        products = feasible_span.compute_means(residuals[:, None] * residuals)
        return EventCounts(
            values * totals, totals, is_imputed, size * np.where(np.isnan(products), 0, products)
        )

    def _impute_total(self, part: StudyPart, index: int) -> float:
        """Return the size of `part` times the pooled probability of the condition within its cohort."""
        formulas = self._probabilities[index].given, part.study.within
        for formula in formulas:
            if formula not in self._pooled_masses:
                self._pooled_masses[formula] = self._problem.optimum.joint.compute_probability(formula)
        condition_mass, cohort_mass = map(self._pooled_masses.__getitem__, formulas)
        return float(part.study.size) * condition_mass / cohort_mass if condition_mass else 0.0

    def _iter_reported_figures(self, part: StudyPart, values: FloatArray) -> Iterator[tuple[int, Figure]]:
        """Yield the index of each probability that `part` reports as a fraction, or as its complement.

        Figures that equal none of the probabilities' `values` are skipped, since matching formulas is slow.
        """
        if part.feasible_set.is_saturated:
            return
        distances = abs(values - 0.5).tolist()
        for figure in part.study.figures:
            quantity = figure.quantity
            if not (figure.out_of and figure.is_equality and isinstance(quantity, Probability)):
                continue
            distance = abs(float(figure.low or 0) - 0.5)
            if any(abs(distance - other) <= PARALLEL_TOLERANCE for other in distances):
                if id(quantity) not in self._matches:
                    self._matches[id(quantity)] = self._find_matches(quantity)
                yield from ((index, figure) for index in self._matches[id(quantity)])

    def _find_matches(self, probability: Probability) -> list[int]:
        scope = self._domain.get_scope([probability.event, probability.given])
        candidates = [index for index, partition in enumerate(self._partitions) if partition.scope == scope]
        if not candidates:
            return []
        labels = Partition.from_probability(self._domain, probability).labels
        spellings = labels.tobytes(), np.where(labels == NO_CELL, NO_CELL, 1 - labels).tobytes()
        return [index for index in candidates if self._partitions[index].labels.tobytes() in spellings]

    def _get_indicators(self, partition: Partition) -> _CellIndicators:
        # Studies with one measurement pattern share one dense `labels` array.
        key = partition.scope, partition.labels.tobytes() if partition.is_sparse else id(partition.labels)
        if key not in self._indicators:
            self._indicators[key] = self._build_indicators(partition)
        return self._indicators[key]

    def _build_indicators(self, partition: Partition) -> _CellIndicators:
        positions = np.arange(len(partition.labels))
        outcomes: IntArray = partition.labels if partition.is_sparse else positions
        cells = positions if partition.is_sparse else partition.labels
        level_indices = np.unravel_index(outcomes, self._domain.get_shape(partition.scope))
        levels = dict(zip(partition.scope, level_indices, strict=True))
        # The last axis is indexed by a probability's label: without the event, with it, and NO_CELL.
        has_label = np.zeros((len(self._partitions), partition.cell_count, 3), dtype=bool)
        for index, target in enumerate(self._partitions):
            if self._is_measurable(target, partition):
                table = target.labels.reshape(self._domain.get_shape(target.scope))
                has_label[index, cells, table[tuple(levels[variable] for variable in target.scope)]] = True
        return _CellIndicators(has_label[..., 1], has_label[..., :2].any(axis=2), has_label.sum(axis=2) != 1)

    def _is_measurable(self, target: Partition, partition: Partition) -> bool:
        """Return whether `partition` has every variable and every cut-off that `target` has.

        A zero count fixes every stricter cut-off too. To use only such studies there would bias the result.
        """
        if not set(target.scope).issubset(partition.scope):
            return False
        if partition.is_sparse:
            return True
        target_table, table = (
            item.labels.reshape(self._domain.get_shape(item.scope)) for item in (target, partition)
        )
        return all(
            (
                _find_distinctions(target_table, axis)
                <= _find_distinctions(table, partition.scope.index(variable))
            ).all()
            for axis, variable in enumerate(target.scope)
            if target_table.shape[axis] > 2
        )


class _FeasibleSpan:
    """The linear span of the distributions that satisfy a part's equalities, on its supported cells."""

    def __init__(self, part: StudyPart) -> None:
        feasible_set = part.feasible_set
        distribution = feasible_set.fixed_distribution
        self._distribution = None if distribution is None else distribution[feasible_set.support_mask, None]
        if distribution is None:
            polytope = select_polytopes([feasible_set])[0]
            equality_mask = np.array([not row.sign for row in polytope.constraint_rows], dtype=bool)
            self._normals = np.linalg.qr(polytope.matrix[equality_mask][:, polytope.support_mask].T)[0]

    def compute_quotients(self, numerators: FloatArray, denominators: FloatArray) -> FloatArray:
        """Return (numerator @ q) / (denominator @ q) for each pair of rows, or NaN if it depends on q."""
        numerators = self._project_rows(numerators)
        denominators = self._project_rows(denominators)
        norms = np.vecdot(denominators, denominators)
        quotients = np.vecdot(numerators, denominators) / np.maximum(norms, MIN_NORM**2)
        residuals = numerators - quotients[..., None] * denominators
        is_parallel = np.vecdot(residuals, residuals) <= PARALLEL_TOLERANCE**2 * norms
        return np.where(is_parallel & (norms > MIN_NORM**2), quotients, np.nan)

    def compute_means(self, rows: FloatArray) -> FloatArray:
        """Return row @ q for each of `rows`, or NaN if it depends on q."""
        if self._distribution is not None:
            return rows @ self._distribution[:, 0]
        return self.compute_quotients(rows, np.ones(rows.shape[-1]))

    def _project_rows(self, rows: FloatArray) -> FloatArray:
        if self._distribution is not None:
            return rows @ self._distribution
        return rows - rows @ self._normals @ self._normals.T


def _choose_denominator(figure: Figure | None, implied_total: float, size: float) -> float:
    """Return the denominator of `figure` if it is a count, and otherwise `implied_total`, which may be NaN.

    It is not a count if it exceeds what the other figures allow, or if the fraction may have been reduced.
    """
    if not (figure and figure.out_of) or figure.out_of > min(size, implied_total):
        return implied_total
    multiple = implied_total / figure.out_of
    is_lowest_terms = (figure.low or Fraction(0)).denominator == figure.out_of
    if is_lowest_terms and abs(multiple - np.round(multiple)) <= INTEGER_TOLERANCE:
        return implied_total
    return float(figure.out_of)


def _find_distinctions(table: IntArray, axis: int) -> BoolArray:
    """Return whether `table` differs anywhere between each level on `axis` and the next."""
    return np.diff(table, axis=axis).any(axis=tuple(other for other in range(table.ndim) if other != axis))
