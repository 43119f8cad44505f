"""The choice (10) of one optimum, by Newton's method on an augmented Lagrangian of the face's equations."""

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.working_set import WorkingSet
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import factorize_kkt
from lepcvx.solve.optimal_face import OptimalFace
from lepcvx.solve.settings import MAX_MULTIPLIER_UPDATES, MAX_TIE_BREAK_STEPS, MIN_DIVISOR, PENALTY_VARIANCE
from lepcvx.summary import TieBreak

# The complementarity gap of the inequalities: at the start, and at convergence.
INITIAL_GAP = 1e-2
FINAL_GAP = 1e-18
# The largest factor by which a step near convergence multiplies that gap.
MAX_CENTERING = 0.1
# A step goes this fraction of the distance to the nearest inequality.
FRACTION_TO_BOUNDARY = 0.99
# The largest decrease in the logarithm of an entry in one step.
MAX_LOG_DECREASE = 10.0
# The convergence test ignores smaller entries.
MIN_SIGNIFICANT_ENTRY = 1e-30
# The last step changes no entry by RELATIVE_STEP_TOLERANCE, or has stopped shrinking below MAX_ROUNDING_STEP.
RELATIVE_STEP_TOLERANCE = 1e-12
MAX_ROUNDING_STEP = 1e-10


def select_optimum(face: OptimalFace, rule: TieBreak, tolerance: float = 0.0) -> Iterate:
    """Return the point of `face` that maximises the entropy ("maxent") or the sum of logarithms ("centre").

    "centre" sums over entries, which are outcomes only if every clique is a root. The search stops early once
    a step changes no entry by more than the fraction `tolerance`.
    """
    if face.has_unique_tables:
        return face.iterate
    working_set = face.iterate.working_set
    x = face.iterate.x
    rows = face.inequalities + face.equations
    squared_rows = rows.square_elements()
    bound_count = len(face.inequalities)
    bounds = slice(bound_count)
    targets = rows @ x
    slacks = targets[bounds].copy()
    targets[bounds] = 0
    multipliers = np.zeros(len(rows))
    multipliers[bounds] = INITIAL_GAP / max(bound_count, 1) / slacks
    previous_size = np.inf
    decrement = np.inf
    for step_index in range(MAX_TIE_BREAK_STEPS):
        gradient, weights = _compute_rule_derivatives(rule, working_set, x)
        variances = PENALTY_VARIANCE * (squared_rows @ weights)
        variances[bounds] += slacks / multipliers[bounds]
        gap = float(slacks @ multipliers[bounds])
        target_gap = gap
        if previous_size < 1 / 2:
            # The gap falls no faster than the Newton decrement, or the steps would stall at the inequalities.
            target_gap = min(gap, max(min(MAX_CENTERING, previous_size) * gap, MAX_CENTERING * decrement))
        target_product = target_gap / max(bound_count, 1)
        residuals = targets - rows @ x
        residuals[bounds] += target_product / multipliers[bounds]

        solver = factorize_kkt(weights, rows.scale_rows(variances**-0.5), conditional=rule == "maxent")
        step = solver(gradient + rows.multiply_transposed(multipliers + residuals / variances))
        multiplier_step = (residuals - rows @ step) / variances
        if step_index > MAX_MULTIPLIER_UPDATES:
            multiplier_step[bound_count:] = 0
        slack_step = (target_product - slacks * (multipliers + multiplier_step)[bounds]) / multipliers[bounds]
        length = FRACTION_TO_BOUNDARY / np.max(
            [FRACTION_TO_BOUNDARY, *(-slack_step / slacks), *(-multiplier_step[bounds] / multipliers[bounds])]
        )

        relative_step = length * step / x
        step_size = np.abs(step / x)[x > MIN_SIGNIFICANT_ENTRY].max(initial=0)
        # A linear increase and an exponential decrease never overshoot, and keep x positive.
        decrease_factors = np.exp(np.clip(relative_step, -MAX_LOG_DECREASE, 0))
        x = x * np.where(relative_step > 0, 1 + relative_step, decrease_factors)
        x = np.maximum(working_set.normalize_marginals(x), MIN_DIVISOR)
        slacks = slacks + length * slack_step
        multipliers = multipliers + length * multiplier_step

        is_rounding_error = step_size > previous_size / 2 and np.abs(step).max() < MAX_ROUNDING_STEP
        has_converged = gap < FINAL_GAP and (step_size < RELATIVE_STEP_TOLERANCE or is_rounding_error)
        if has_converged or step_size < tolerance:
            return face.iterate.move_to(x)
        previous_size = step_size
        decrement = float(step @ (step / weights))
    raise ConvergenceError("the tie-break did not settle")


def _compute_rule_derivatives(
    rule: TieBreak, working_set: WorkingSet, x: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient of the function that `rule` maximises, and the inverse of its curvature."""
    if rule == "maxent":
        groups = working_set.separator_indices
        return -np.log(x / np.bincount(groups, x)[groups]), x
    return 1 / (x * working_set.clique_sizes), x * x * working_set.clique_sizes
