"""The profile likelihood (19): the minimum of the objective with a target constrained to a position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from lepcvx.analysis.intervals.subtree_problem import SubtreeProblem
from lepcvx.analysis.intervals.target import PositionExpansion, SmoothTarget
from lepcvx.model.domain import FloatArray
from lepcvx.model.partition import PartitionStack
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.nonconvex.barrier import BarrierState, SmoothFunction, minimize_barrier
from lepcvx.solve.nonconvex.multistart import MassFloor
from lepcvx.solve.nonconvex.newton_model import SmoothExpansion

# The complementarity gap of the centre, relative to the critical increase of the objective.
CENTRE_GAP = 1e-3
# The complementarity gap at the start of a step as long as the distance to the bound, in the same units.
START_GAP = 0.3
# A residual gradient couples flat directions to the others, so the centre's Hessian needs a tight solve.
CENTRE_ACCURACY = 1e-5


@dataclass(frozen=True, eq=False)
class PositionPenalty:
    """The augmented Lagrangian of the constraints that each of `pieces` is at least at `position`.

    `position`, `multipliers` and `stiffness` are on the scale that `SmoothTarget` softens at `reference`.
    """

    pieces: Sequence[SmoothTarget]
    reference: float
    position: float
    multipliers: FloatArray
    stiffness: float

    @classmethod
    def from_position(
        cls,
        pieces: Sequence[SmoothTarget],
        reference: float,
        position: float,
        slopes: FloatArray,
        stiffness: float,
    ) -> PositionPenalty:
        """Return the penalty for a `position`, expected `slopes` and a `stiffness` on the link scale."""
        softened_position = -float(np.logaddexp(-position, -reference))
        # The derivative of the softened position is 1/2 at `reference`.
        derivative = max(float(expit(reference - position)), 0.25)
        return cls(pieces, reference, softened_position, slopes / derivative, stiffness / derivative**2)

    @property
    def partitions(self) -> PartitionStack:
        return self.pieces[0].partitions

    def update_multipliers(self, positions: FloatArray) -> FloatArray:
        """Return the force on each piece at `positions`, which is its next multiplier.

        The piece with the largest force is active even if that is negative, so that one piece has no kink.
        """
        forces = self.multipliers + self.stiffness * (self.position - positions)
        is_largest = np.arange(len(forces)) == np.argmax(forces)
        return np.where(is_largest, forces, np.maximum(forces, 0))

    def expand_at(self, masses: FloatArray) -> SmoothExpansion:
        expansions = [piece.expand_at(masses, self.reference) for piece in self.pieces]
        forces = self.update_multipliers(np.array([expansion.position for expansion in expansions]))
        active: list[tuple[float, PositionExpansion]] = [
            (force, expansion) for force, expansion in zip(forces, expansions, strict=True) if force
        ]
        gradients = np.reshape([expansion.gradient for _, expansion in active], (len(active), len(masses)))
        # Far from the constraint, the force overestimates the multiplier that weights the curvature.
        max_force = 2 * self.multipliers.sum()

        def multiply_hessian(dz: FloatArray) -> FloatArray:
            products = self.stiffness * gradients.T @ (gradients @ dz)
            for force, expansion in active:
                products -= min(max(force, -max_force), max_force) * expansion.multiply_hessian(dz)
            return products

        return SmoothExpansion(
            self.partitions,
            float(forces @ forces) / (2 * self.stiffness),
            -forces[forces != 0] @ gradients,
            multiply_hessian,
            self.stiffness * (gradients**2).sum(axis=0),
        )


@dataclass(frozen=True, eq=False)
class ProfilePoint:
    """The minimum `state` of the objective among distributions with a target at `position`."""

    state: BarrierState
    position: float
    # The increase of the objective and its derivative by `position`, both relative to the critical increase.
    increase: float
    slope: float
    # Each piece's share of `slope`, and how far the lowest piece is below `position`.
    shares: FloatArray
    violation: float


@dataclass(frozen=True, eq=False)
class ProfileLikelihood:
    """The profiles of `problem`, with objectives in units of the increase at the confidence bound."""

    problem: SubtreeProblem
    critical_value: float
    # Whether a vanishing group is held at a mass that linear programs can resolve.
    has_mass_floor: bool = False

    @property
    def critical_increase(self) -> float:
        return self.critical_value / (2 * self.problem.model.parts.total_size)

    @cached_property
    def centre(self) -> BarrierState:
        """A positive distribution next to the optimum, which is central where the optimum is not unique."""
        terms = self.problem.nonconvex_terms
        gap = CENTRE_GAP * self.critical_increase
        functions: list[SmoothFunction] = [] if terms.is_empty else [terms]
        if functions and self.has_mass_floor:
            functions.append(MassFloor(terms.partitions, terms.min_mass))
        state = BarrierState.from_iterate(self.problem.start, functions, gap)
        return minimize_barrier(state, gap, CENTRE_ACCURACY)

    def compute_direction(self, target: SmoothTarget) -> tuple[FloatArray, float]:
        """Return the cheapest change in x per unit of position at `centre`, and the distance to the bound.

        Both are to first order. The distance is 0 if `target` cannot move.
        """
        iterate = self.centre.iterate
        gradient = target.expand_at(iterate.compute_masses(target.partitions)).gradient
        gradient = iterate.working_set.get_marginalization(target.partitions).transposed @ gradient
        if not np.isfinite(gradient).all():
            return 0 * iterate.x, 0.0
        direction, _, _ = self.centre.hessian.build_model(-gradient).compute_step()
        variance = float(gradient @ direction)
        if not variance > 0:
            return 0 * iterate.x, 0.0
        return direction / variance, float(np.sqrt(2 * self.critical_increase * variance))

    def evaluate_point(
        self, start: BarrierState, penalty: PositionPenalty, change: float, gap: float
    ) -> ProfilePoint:
        """Minimise the objective plus `penalty`, from `start`. `penalty` and `gap` are in relative units.

        The minimum is on the profile whatever the penalty, at a position near the one requested.
        `change` is the square of the step in position, relative to the distance to the bound.
        """
        unit = self.critical_increase
        penalty = replace(penalty, multipliers=unit * penalty.multipliers, stiffness=unit * penalty.stiffness)
        objective_functions = self.centre.functions
        # The barrier starts in proportion to the change in the objective that the new position needs.
        start_gap = max(START_GAP * min(change, 1), gap)
        start = start.with_functions([*objective_functions, penalty], start_gap * unit)
        state = minimize_barrier(start, gap * unit)
        positions = np.array(
            [piece.compute_position(state.iterate, penalty.reference) for piece in penalty.pieces]
        )
        forces = penalty.update_multipliers(positions)
        shares = forces / forces.sum() if forces.any() else np.eye(len(forces))[np.argmin(positions)]
        # Undo the softening, of the weighted mean position and of the lowest one.
        softened = np.array([shares[shares != 0] @ positions[shares != 0], positions.min()])
        derivatives = np.maximum(-np.expm1(softened - penalty.reference), 0)
        position, min_position = softened - np.log(derivatives)
        violation = position - min_position if position < np.inf else 0.0
        slope = forces.sum() / unit * derivatives[0]
        return ProfilePoint(state, position, self._compute_increase(state), slope, shares, violation)

    def interpolate_points(self, start: ProfilePoint, end: ProfilePoint) -> ProfilePoint:
        """Return `end` with its distribution moved halfway to that of `start`. It is not on the profile."""
        iterate = end.state.iterate
        working_set = iterate.working_set
        start_iterate = start.state.iterate
        start_x = working_set.gather_entries(start_iterate.working_set.to_tables(start_iterate.x))
        x = working_set.normalize_marginals(start_x + iterate.x)
        state = replace(end.state, iterate=Iterate.from_tables(working_set, x, iterate.terms))
        return replace(end, state=state, increase=self._compute_increase(state))

    def _compute_increase(self, state: BarrierState) -> float:
        """Return the relative increase of the objective at `state`, whose last function is a penalty."""
        objective = state.iterate.lagrangian_value + sum(term.value for term in state.expansions[:-1])
        return (objective - self.problem.min_objective) / self.critical_increase
