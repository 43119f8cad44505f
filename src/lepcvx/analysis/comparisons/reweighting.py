"""Random-effects weights: the problem (1) in which study i has the size n_i / (1 + (n_i - 1) ρ)."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

from scipy.special import chdtri, erf, erfinv

from lepcvx.analysis.intervals.calculator import QuantityIntervals
from lepcvx.analysis.problem import PoolingProblem, get_quantity_scopes
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.single_study import find_linked_parts
from lepcvx.evidence import Quantity
from lepcvx.model.model import Model
from lepcvx.model.study_parts import ContrastEstimate, StudyPart
from lepcvx.summary import Interval

# At this intraclass correlation every study already counts as one subject.
MAX_CORRELATION = 1.0


@dataclass(frozen=True, eq=False)
class ReweightedProblem(PoolingProblem):
    """The problem with random-effects weights for one quantity, which is the only one that it answers."""

    # The same quantity's problem with size weights.
    size_weighted: PoolingProblem = field(kw_only=True)
    # ρ, and the factor by which each study's size was multiplied, by study index.
    correlation: float = field(kw_only=True)
    size_factors: dict[int, float] = field(kw_only=True)
    _reweighted_intervals: dict[Quantity, QuantityIntervals | None] = field(default_factory=dict, init=False)

    def compute_intervals(self, quantity: Quantity) -> QuantityIntervals | None:
        """Return the intervals of `quantity`, with the ρ that the weights already include."""
        if quantity not in self._reweighted_intervals:
            self._reweighted_intervals[quantity] = self._profile_quantity(quantity)
        return self._reweighted_intervals[quantity]

    def _profile_quantity(self, quantity: Quantity) -> QuantityIntervals | None:
        original = self.size_weighted.compute_intervals(quantity)
        assert original and original.dispersion
        dispersion = original.dispersion
        inflation = 1 + (dispersion.inflation - 1) * self.correlation / dispersion.correlation
        chi_squared = float(chdtri(1, 1 - self.options.level))
        sampling = self.compute_sampling_interval(quantity, chi_squared)
        interval = self.compute_sampling_interval(
            quantity, max(dispersion.confidence / inflation, chi_squared)
        )
        if not sampling or not interval:
            return None
        weights = None
        if original.weights:
            scaled = {
                index: weight * self.size_factors.get(index, 0.0)
                for index, weight in original.weights.items()
            }
            total = sum(scaled.values()) or 1.0
            weights = {index: weight / total for index, weight in scaled.items()}
        prediction = original.prediction and self._recentre_interval(quantity, original.prediction)
        return replace(
            original,
            sampling=sampling,
            default=interval,
            prediction=prediction and (min(prediction[0], interval[0]), max(prediction[1], interval[1])),
            weights=weights,
        )

    def _recentre_interval(self, quantity: Quantity, interval: Interval) -> Interval:
        """Shift each bound on the link scale, as far as reweighting moved that of the range."""
        scale = QuantityFunction(quantity).scale
        old_range = self.size_weighted.compute_range(quantity)
        new_range = self.compute_range(quantity)
        if not old_range or not new_range:
            return interval

        def shift_bound(bound: float, old: float, new: float) -> float:
            shift = scale.to_link(new) - scale.to_link(old)
            return scale.from_link(scale.to_link(bound) + shift) if math.isfinite(shift) else bound

        low, high = map(shift_bound, interval, old_range.span, new_range.span, strict=True)
        return low, high


def reweight_problem(problem: PoolingProblem, quantity: Quantity) -> PoolingProblem:
    """Return `problem` with the random-effects weights of `quantity`, or itself if ρ is 0."""
    intervals = problem.compute_intervals(quantity)
    if not (
        intervals and intervals.dispersion and intervals.study_sizes and intervals.dispersion.correlation
    ):
        return problem
    correlation = min(intervals.dispersion.correlation, MAX_CORRELATION)
    model = extract_linked_model(problem, quantity)
    sizes = _get_part_sizes(model) | intervals.study_sizes
    factors = {index: 1 / (1 + max(size - 1, 0) * correlation) for index, size in sizes.items()}
    parts = replace(
        model.parts,
        members=tuple(_scale_part(part, factors[part.study_index]) for part in model.parts.members),
        contrasts=tuple(_scale_contrast(item, factors[item.study_index]) for item in model.parts.contrasts),
    )
    return ReweightedProblem(
        replace(model, parts=parts),
        replace(problem.options, method="conic"),
        size_weighted=problem,
        correlation=correlation,
        size_factors=factors,
    )


def extract_linked_model(problem: PoolingProblem, quantity: Quantity) -> Model:
    """Return a model with the same answer to `quantity`, without the parts on unrelated variables."""
    model = problem.get_covering_problem(quantity).model
    scopes = get_quantity_scopes(model.domain, quantity)
    part_count = len(model.parts.scopes)
    linked = find_linked_parts(model, range(part_count), scopes)
    # A bias and the centre tie-break depend on all variables.
    if problem.options.rule in ("bias", "centre") or len(linked) in (0, part_count):
        return model
    return model.extract_submodel(linked, scopes)


def _get_part_sizes(model: Model) -> dict[int, float]:
    """Return the largest size among each study's parts, which is n_i if the query gives none."""
    parts = model.parts
    sizes = [*parts.sizes.tolist(), *(contrast.effective_size for contrast in parts.contrasts)]
    return dict(sorted(zip(parts.study_indices.tolist(), sizes, strict=True)))


def _scale_part(part: StudyPart, factor: float) -> StudyPart:
    return replace(part, study=replace(part.study, size=Fraction(float(part.study.size) * factor)))


def _scale_contrast(estimate: ContrastEstimate, factor: float) -> ContrastEstimate:
    """Return `estimate` with its variance divided by `factor`: the same limits, at a lower level."""
    level = erf(erfinv(float(estimate.figure.level)) * math.sqrt(factor))
    return replace(estimate, figure=replace(estimate.figure, level=Fraction(float(level))))
