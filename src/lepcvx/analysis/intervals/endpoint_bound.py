"""The confidence bound of a range endpoint, by a cutting-plane method.

The endpoint is piecewise smooth, and is modelled by the minimum of its linearizations (17). Each root of the
model is checked by linear programs, so the result is always attained by a distribution within the bound.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from lepcvx.analysis.intervals.confidence_bound import MAX_FIRST_STEP, MAX_STEP, STEP_TOLERANCE, BoundSearch
from lepcvx.analysis.intervals.profile import ProfileLikelihood, ProfilePoint
from lepcvx.analysis.intervals.target import RangeEndpoint, SmoothTarget

log = logging.getLogger(__name__)

# The model must predict less than this gain, relative to the distance to the bound.
GAIN_TOLERANCE = 1e-4
# The accuracy of the root of a model that has not been checked yet.
COARSE_TOLERANCE = 0.1
# A linearized leaf is a difference of figures, which cannot be resolved as close to 0 as a probability.
ENDPOINT_BOUNDARY_POSITION = 12.0
# Two to four rounds are usual.
MAX_ROUNDS = 16
MAX_BACKTRACKS = 6


@dataclass(frozen=True, eq=False)
class CheckedPoint:
    """A `point` at which the endpoint has `position`, and `piece` is active."""

    point: ProfilePoint
    piece: SmoothTarget
    position: float

    @classmethod
    def from_point(cls, endpoint: RangeEndpoint, point: ProfilePoint) -> CheckedPoint:
        piece = endpoint.linearize_at(point.state.iterate)
        return cls(point, piece, piece.compute_position(point.state.iterate))

    @property
    def feasible_position(self) -> float:
        """`position`, moved back to first order if the objective is past its critical value."""
        excess = self.point.increase - 1
        return self.position - 2 * excess / max(self.point.slope, 1e-12) if excess > 0 else self.position

    def satisfies_piece(self, piece: SmoothTarget, tolerance: float) -> bool:
        """Return whether `piece` is at least `position` at this point, within `tolerance`."""
        return piece.compute_position(self.point.state.iterate) >= self.position - tolerance


def find_endpoint_bound(
    profile: ProfileLikelihood, endpoint: RangeEndpoint, first_piece: SmoothTarget, distance: float
) -> float:
    """Return the position of the bound of `endpoint`, which has `first_piece` active at the centre.

    `distance` estimates how far the bound is from the centre.
    """
    search = BoundSearch(
        profile, first_piece.compute_position(profile.centre.iterate), ENDPOINT_BOUNDARY_POSITION
    )
    if not distance:
        return search.origin
    best = CheckedPoint(search.centre_point, first_piece, search.origin)
    pieces = [first_piece]
    point = best.point
    position = search.origin + min(distance, MAX_FIRST_STEP)
    tolerance = COARSE_TOLERANCE
    for _ in range(MAX_ROUNDS):
        root, point = search.find_root(pieces, point, position, tolerance)
        trial = CheckedPoint.from_point(endpoint, point)
        if trial.position >= search.max_position - (2 if root == np.inf else 0):
            return np.inf
        error = trial.position - min(piece.compute_position(point.state.iterate) for piece in pieces)
        log.debug("Root %.6f of %d pieces, with error %.1e", root, len(pieces), error)
        length = search.compute_length_scale(min(root, trial.position + MAX_STEP))
        min_gain = GAIN_TOLERANCE * length
        if abs(error) <= min_gain and tolerance == STEP_TOLERANCE:
            return max(root + error, best.feasible_position)
        tolerance = float(np.clip(abs(error) / length / 10, STEP_TOLERANCE, COARSE_TOLERANCE))
        if abs(error) <= min_gain:
            position = root
            best = max(best, trial, key=lambda checked: checked.feasible_position)
            continue

        # Where the endpoint is not concave, a distant piece can cut off the best point. Take a nearer one.
        for _ in range(MAX_BACKTRACKS):
            best = max(best, trial, key=lambda checked: checked.feasible_position)
            if best.satisfies_piece(trial.piece, min_gain):
                break
            trial = CheckedPoint.from_point(endpoint, profile.interpolate_points(best.point, trial.point))
        else:
            break
        if (error < 0 and root - best.feasible_position <= min_gain) or best.position == np.inf:
            break
        pieces = [piece for piece in pieces if best.satisfies_piece(piece, min_gain)] + [trial.piece]
        point = replace(best.point, position=best.position, shares=np.full(len(pieces), 1 / len(pieces)))
        position = best.position + min((root - best.position) / 2, MAX_FIRST_STEP)
    return best.feasible_position
