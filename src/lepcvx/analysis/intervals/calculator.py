"""The sampling interval, the dispersion-adjusted interval and the prediction interval of a quantity."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from lepcvx.analysis.heterogeneity import HeterogeneityAnalysis
from lepcvx.analysis.intervals.confidence_bound import extend_bound, find_target_bound
from lepcvx.analysis.intervals.dispersion import (
    AdjustedCriticalValues,
    adjust_critical_values,
    extrapolate_bound,
)
from lepcvx.analysis.intervals.endpoint_bound import find_endpoint_bound
from lepcvx.analysis.intervals.profile import ProfileLikelihood
from lepcvx.analysis.intervals.study_scores import compute_study_scores
from lepcvx.analysis.intervals.subtree_problem import SubtreeProblem, iter_subtree_problems
from lepcvx.analysis.intervals.target import RangeEndpoint, SmoothTarget
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.ranges.calculator import QuantityRange, RangeCalculator
from lepcvx.model.domain import FloatArray
from lepcvx.solve.errors import convert_convergence_error
from lepcvx.solve.settings import MIN_DIVISOR
from lepcvx.summary import Interval

SIDES = (-1, 1)
# The subtree stops growing when neither bound changes by more than this fraction of the interval's width.
SUBTREE_TOLERANCE = 2e-4
# A sampling bound beyond this multiple of its first-order distance lies on a plateau of the profile. The
# scores say nothing of that plateau, so dispersion scales only this much of the distance.
MAX_DISTANCE_RATIO = 4.0


@dataclass(frozen=True, eq=False)
class SamplingInterval:
    """The values `span` with 2 N (f - f*) below the critical value of `profile`."""

    span: Interval
    profile: ProfileLikelihood
    # The change in x per unit of the link scale: for an identified quantity, or for each endpoint that moves.
    directions: list[FloatArray]


@dataclass(frozen=True, eq=False)
class QuantityIntervals:
    # Allows for sampling error only.
    sampling: Interval
    # Also allows for between-study dispersion.
    default: Interval
    prediction: Interval | None = None
    has_few_studies: bool = False
    # The fraction of the information by study index. None unless the quantity is fixed.
    weights: dict[int, float] | None = None
    # For a quantity that is not fixed, that of the endpoint with the larger critical value.
    dispersion: AdjustedCriticalValues | None = None
    # n of (20) by study index: the size of a sample of the whole population with the same information.
    study_sizes: dict[int, float] | None = None


@convert_convergence_error()
def compute_intervals(
    range_calculator: RangeCalculator,
    heterogeneity: HeterogeneityAnalysis,
    function: QuantityFunction,
    quantity_range: QuantityRange,
    level: float,
) -> QuantityIntervals:
    """Return the intervals at `level` for `function`, whose range is `quantity_range`."""
    critical_value = float(chdtri(1, 1 - level))
    scale = function.scale
    low, _ = quantity_range.span
    interval = compute_sampling_interval(range_calculator, function, quantity_range, critical_value)
    sampling = interval.span
    problem = interval.profile.problem
    centre = interval.profile.centre.iterate
    endpoint_scores = [compute_study_scores(problem, centre, direction) for direction in interval.directions]
    if not endpoint_scores:
        return QuantityIntervals(sampling, sampling)
    _, df = heterogeneity.select_statistics(problem.part_indices)
    proportion = low if quantity_range.is_fixed and function.kind == "probability" and 0 < low < 1 else None
    adjustments = [
        adjust_critical_values(study_scores, df, proportion, critical_value, level)
        for study_scores in endpoint_scores
    ]

    def widen_bound(index: int, adjusted_value: float) -> float:
        endpoint = quantity_range.span[index]
        distance = abs(scale.to_link(sampling[index]) - scale.to_link(endpoint))
        information = float(endpoint_scores[index].information.sum())
        excess = adjusted_value / critical_value - 1
        if 0 < distance < np.inf and information:
            excess *= min(1, MAX_DISTANCE_RATIO**2 * critical_value / information / distance**2)
        return extrapolate_bound(scale, endpoint, sampling[index], 1 + excess)

    def widen_interval(adjusted_values: list[float]) -> Interval:
        if function.has_pole and max(adjusted_values) > critical_value:
            # The profile cannot be extrapolated across a pole, so it is solved again.
            return compute_sampling_interval(
                range_calculator, function, quantity_range, max(adjusted_values)
            ).span
        return widen_bound(0, adjusted_values[0]), widen_bound(-1, adjusted_values[-1])

    weights = None
    if quantity_range.is_fixed:
        information = endpoint_scores[0].information
        fractions = information / max(information.sum(), MIN_DIVISOR)
        weights = dict(zip(endpoint_scores[0].study_indices.tolist(), fractions.tolist(), strict=True))
    widest = int(np.argmax([adjustment.confidence for adjustment in adjustments]))
    prediction_values = [adjustment.prediction for adjustment in adjustments if adjustment.prediction]
    return QuantityIntervals(
        sampling,
        widen_interval([adjustment.confidence for adjustment in adjustments]),
        widen_interval(prediction_values) if len(prediction_values) == len(adjustments) else None,
        any(adjustment.has_few_studies for adjustment in adjustments),
        weights,
        adjustments[widest],
        dict(
            zip(
                endpoint_scores[widest].study_indices.tolist(),
                endpoint_scores[widest].sizes.tolist(),
                strict=True,
            )
        ),
    )


@convert_convergence_error()
@np.errstate(all="ignore")
def compute_sampling_interval(
    range_calculator: RangeCalculator,
    function: QuantityFunction,
    quantity_range: QuantityRange,
    critical_value: float,
) -> SamplingInterval:
    """Return the interval around `quantity_range` on which 2 N (f - f*) is at most `critical_value`."""
    profile_quantity = _profile_identified if quantity_range.is_identified else _profile_endpoints
    interval = profile_quantity(range_calculator, function, quantity_range.span, critical_value)
    # If a divisor can change sign, the confidence set wraps around through infinity.
    if function.has_pole and np.isinf(interval.span).any():
        return replace(interval, span=(-np.inf, np.inf))
    return interval


def _profile_endpoints(
    range_calculator: RangeCalculator, function: QuantityFunction, span: Interval, critical_value: float
) -> SamplingInterval:
    """Profile each endpoint of `span`, the range of a quantity that is not identified."""
    profile = ProfileLikelihood(
        SubtreeProblem.from_optimum(range_calculator.optimum), critical_value, has_mass_floor=True
    )
    positions = []
    directions = []
    for value, side in zip(span, SIDES, strict=True):
        target = SmoothTarget.from_function(function, range_calculator.domain, side)
        position = np.inf
        if side * function.scale.to_link(value) < np.inf and (
            endpoint := RangeEndpoint.from_target(range_calculator, target, value)
        ):
            piece = endpoint.linearize_at(profile.centre.iterate)
            direction, distance = profile.compute_direction(piece)
            position = extend_bound(profile, target, find_endpoint_bound(profile, endpoint, piece, distance))
            if distance and position < np.inf:
                directions.append(side * direction)
        positions.append(position)
    return SamplingInterval(_to_span(function, span, positions), profile, directions)


def _profile_identified(
    range_calculator: RangeCalculator, function: QuantityFunction, span: Interval, critical_value: float
) -> SamplingInterval:
    """Profile an identified quantity on growing subtrees, until its bounds converge."""
    model = range_calculator.support.model
    upper_target = SmoothTarget.from_function(function, model.domain, 1)
    targets = replace(upper_target, side=-1), upper_target
    cliques = [model.tree.find_clique(partition.scope) or 0 for partition in upper_target.partitions.members]
    previous_span = np.nan, np.nan
    for problem in iter_subtree_problems(range_calculator.optimum, cliques):
        profile = ProfileLikelihood(problem, critical_value)
        direction, distance = profile.compute_direction(upper_target)
        positions = [
            find_target_bound(profile, target, distance)
            if target.side * function.scale.to_link(value) < np.inf
            else np.inf
            for target, value in zip(targets, span, strict=True)
        ]
        bounds = _to_span(function, span, positions)
        if np.isfinite(positions).all() and np.allclose(
            bounds, previous_span, rtol=0, atol=SUBTREE_TOLERANCE * np.ptp(bounds)
        ):
            break
        previous_span = bounds
    return SamplingInterval(bounds, profile, [direction] if distance and min(positions) < np.inf else [])


def _to_span(function: QuantityFunction, span: Interval, positions: list[float]) -> Interval:
    """Return the values at the lower and the upper bound's `positions`, widened to contain `span`."""
    scale = function.scale
    return min(scale.from_link(-positions[0]), span[0]), max(scale.from_link(positions[1]), span[1])
