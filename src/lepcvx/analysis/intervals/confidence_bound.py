"""One bound of a sampling interval (19), by safeguarded Newton steps on the profile.

A position is a value on the link scale, signed so that it increases away from the estimate.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lepcvx.analysis.intervals.profile import PositionPenalty, ProfileLikelihood, ProfilePoint
from lepcvx.analysis.intervals.target import SmoothTarget
from lepcvx.solve.errors import ConvergenceError

log = logging.getLogger(__name__)

# The last Newton step is below this fraction of the distance to the bound. Its error is the square of that.
STEP_TOLERANCE = 3e-3
# The complementarity gap of a first solve, relative to the critical increase.
INITIAL_GAP = 1e-2
# The penalty's curvature, as a multiple of the profile's. It grows by the second factor after a trial that
# achieves less than half of its step.
STIFFNESS_RATIO = 4.0
STIFFNESS_GROWTH = 10.0
# A bound beyond BOUNDARY_POSITION and more than BOUNDARY_DISTANCE from the estimate is rounded to the limit
# of the quantity's scale.
BOUNDARY_POSITION = 16.0
BOUNDARY_DISTANCE = 10.0
# The longest first step, and the longest later one.
MAX_FIRST_STEP = 2.0
MAX_STEP = 4.0
# Three trials are usual.
MAX_NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class BoundSearch:
    """The search for the position at which the profile reaches its critical value, beyond `origin`."""

    profile: ProfileLikelihood
    # The target's position at the centre of `profile`.
    origin: float
    boundary_position: float = BOUNDARY_POSITION

    @property
    def max_position(self) -> float:
        return max(self.boundary_position, self.origin + BOUNDARY_DISTANCE)

    def compute_length_scale(self, position: float) -> float:
        """Return the distance over which the profile changes by about its critical value near `position`."""
        return float(np.clip(position - self.origin, 1e-12, 1))

    def find_root(
        self,
        pieces: Sequence[SmoothTarget],
        start: ProfilePoint,
        position: float,
        tolerance: float = STEP_TOLERANCE,
        min_position: float = -np.inf,
    ) -> tuple[float, ProfilePoint]:
        """Return the bound of the minimum of `pieces`, and the last point. The first trial is at `position`.

        `tolerance` is for the last step, relative to the distance. The search stops early once the bound is
        known to be below `min_position`.
        """
        point = start
        lower = self.origin
        lower_point = None
        upper = np.inf
        final_gap = min(tolerance**2, INITIAL_GAP)
        # A start near the bound needs a smaller gap.
        gap = float(np.clip(INITIAL_GAP * abs(1 - start.increase), final_gap, INITIAL_GAP))
        stiffness = 2 * STIFFNESS_RATIO
        slope = (
            start.slope
            if start.increase > 0.5 and start.slope > 0
            else 2 / self.compute_length_scale(position)
        )
        for _ in range(MAX_NEWTON_STEPS):
            length = self.compute_length_scale(position)
            reference = min(point.position, position) if point.increase < 1 else position
            penalty = PositionPenalty.from_position(
                pieces, reference, position, slope * point.shares, stiffness / length**2
            )
            requested_step = position - point.position
            previous = point
            point = self.profile.evaluate_point(point.state, penalty, (requested_step / length) ** 2, gap)
            log.debug(
                "gap %.0e, position %.6f: %.6f, increase %.6f, slope %.3g",
                gap,
                position,
                point.position,
                point.increase,
                point.slope,
            )
            if abs(point.position - position) > max(abs(requested_step) / 2, STEP_TOLERANCE * length):
                stiffness *= STIFFNESS_GROWTH
            if point.position == np.inf and point.increase > 1:
                # A linearized leaf overshot 0 or 1, so the trial is repeated with the stiffer penalty.
                point = previous
                continue
            requested_position = position
            position = point.position
            length = self.compute_length_scale(position)

            # The barrier raises the objective by up to `gap`.
            if point.increase + point.slope * point.violation < 1:
                lower = position
                lower_point = point
                upper = upper if position < upper else np.inf
            elif point.increase > 1 + 2 * gap:
                upper = position if point.slope > 0 else min(position, requested_position)
                lower = lower if lower < upper else self.origin
            if lower >= self.max_position - 1:
                return np.inf, point
            if upper <= min_position:
                return upper, point

            step = self._compute_newton_step(point)
            error = max(abs(1 - point.increase) / max(point.slope, 1e-12), point.violation) / length
            if gap <= final_gap and error <= tolerance:
                return position + step, point
            if upper - lower <= STEP_TOLERANCE * length / 10:  # The profile jumps between local minima.
                return lower, point
            gap = max(min(gap, error**2 / 100), final_gap)
            next_position = min(position + step, self.max_position)
            if next_position < lower and lower_point and lower_point.position == lower:
                # `point` is a worse local minimum than `lower_point`, so the search continues from that.
                point = lower_point
                error = np.inf
            if not lower <= next_position < upper:
                next_position = (max(lower, upper - 2 * MAX_STEP) + min(upper, lower + 2 * MAX_STEP)) / 2
            slope = 2 / self.compute_length_scale(next_position)
            if error < 0.3 and point.increase > INITIAL_GAP:
                # The slope of the same power law at its root.
                slope = (
                    point.slope / point.increase * (position - self.origin) / (next_position - self.origin)
                )
            elif error < 0.3:
                slope = point.slope
            position = next_position
        raise ConvergenceError("the search for a confidence bound did not converge")

    def _compute_newton_step(self, point: ProfilePoint) -> float:
        """Return the step to the root of the power of the distance from `origin` that matches `point`."""
        distance = point.position - self.origin
        if not (point.slope > 0 and distance > 0):
            return MAX_STEP if point.increase < 1 else -MAX_STEP
        linear_step = (1 - point.increase) / point.slope
        if point.increase < INITIAL_GAP:
            return min(linear_step, MAX_STEP)
        exponent = point.slope * distance / point.increase
        return float(np.clip(distance * np.expm1(-np.log(point.increase) / exponent), -MAX_STEP, MAX_STEP))

    @property
    def centre_point(self) -> ProfilePoint:
        return ProfilePoint(self.profile.centre, self.origin, 0.0, 0.0, np.ones(1), 0.0)


def find_target_bound(profile: ProfileLikelihood, target: SmoothTarget, distance: float) -> float:
    """Return the position of the bound of `target`. `distance` estimates how far it is from the centre."""
    origin = target.compute_position(profile.centre.iterate)
    if not distance:
        return origin
    search = BoundSearch(profile, origin)
    return search.find_root([target], search.centre_point, origin + min(distance, MAX_FIRST_STEP))[0]


def extend_bound(profile: ProfileLikelihood, target: SmoothTarget, position: float) -> float:
    """Return the larger of `position` and the bound of `target`.

    The search on a range endpoint is local, and a quantity always lies within its range.
    """
    origin = target.compute_position(profile.centre.iterate)
    if not np.isfinite(position - origin):
        return position
    search = BoundSearch(profile, min(origin, position - 1e-9))
    return max(position, search.find_root([target], search.centre_point, position, min_position=position)[0])
