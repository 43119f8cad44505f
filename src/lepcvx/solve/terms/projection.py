"""The KL projection of one distribution onto every study's polytope, by Newton's method on (5)."""

import numpy as np

from lepcvx.model.domain import FloatArray
from lepcvx.model.polytope_batch import BlockList, PolytopeBatch, concatenate_flat
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.settings import DAMPING

# From a poor start each step changes a tilt by a factor of e or more, and a tilt can be 1e-60.
MAX_NEWTON_STEPS = 200
# Logarithms of trial masses are clipped here: such a step is too long, and exp has not yet overflowed.
MAX_LOG_MASS = 50
# A row with less curvature than this is padding, or lies on empty cells.
MIN_ROW_CURVATURE = 1e-100
# A multiplier is fixed at zero by adding this curvature to its row.
FIXING_CURVATURE = 1e30
# A long step must achieve this fraction of its predicted gain.
ARMIJO_FRACTION = 0.25
# Convergence is quadratic, so a full step is the last one if its change in log tilts and its predicted gain
# are below these tolerances. Cells below MIN_SIGNIFICANT_MASS are ignored.
CHANGE_TOLERANCE = 1e-6
GAIN_TOLERANCE = 1e-11
MIN_SIGNIFICANT_MASS = 1e-30
# A predicted gain below this counts as zero.
MIN_GAIN = 1e-26
# A predicted gain below this that has stopped decreasing is rounding error.
MAX_ROUNDING_GAIN = 1e-18


def compute_whitening(
    batch: PolytopeBatch, masses: FloatArray, extra_diagonal: FloatArray, ridge: float
) -> BlockList:
    """Return for each polytope, with rows H, a W with W' W = inv(H diag(masses) H' + diag(extra_diagonal)).

    Rows become dependent where cells vanish. The relative `ridge` keeps rounding error from moving y in
    their null space.
    """
    whitening = []
    for rows, weighted_rows, extra in zip(
        batch.row_blocks,
        batch.scale_columns(batch.row_blocks, masses),
        batch.split_row_vector(extra_diagonal),
        strict=True,
    ):
        hessian = weighted_rows @ rows.mT
        diagonal = np.einsum("sii->si", hessian)
        diagonal += ridge * diagonal + extra[..., 0]
        diagonal[diagonal < MIN_ROW_CURVATURE] = 1
        scale = diagonal[:, None] ** -0.5
        try:  # This is the innermost loop, where `convert_linalg_error` would add measurable overhead.
            whitening.append(np.linalg.inv(np.linalg.cholesky(hessian * scale * scale.mT)) * scale)
        except np.linalg.LinAlgError as error:
            raise ConvergenceError(str(error)) from error
    return whitening


def apply_inverse_hessian(batch: PolytopeBatch, whitening: BlockList, vector: FloatArray) -> FloatArray:
    """Return W' W `vector` for each polytope's W in `whitening`. `vector` has one value per row."""
    pairs = zip(whitening, batch.split_row_vector(vector), strict=True)
    return concatenate_flat(matrix.mT @ (matrix @ segment) for matrix, segment in pairs)


def project_onto_polytopes(batch: PolytopeBatch, z: FloatArray, y: FloatArray) -> FloatArray:
    """Return the multipliers that tilt the pooled cell masses `z` onto every polytope, starting from `y`."""
    bounds = batch.inequality_rows
    has_mass = batch.support_mask & (z > 0)
    log_z = np.log(z, where=has_mass, out=np.full(len(z), -np.inf))
    y = y.copy()
    y[bounds] = np.maximum(y[bounds], 0)
    previous_gain = np.inf
    for _ in range(MAX_NEWTON_STEPS + len(bounds)):
        log_masses = log_z + batch.apply_transpose(batch.row_blocks, y)
        masses = np.exp(np.minimum(log_masses, MAX_LOG_MASS))
        gradient = batch.right_hand_side - batch.apply_blocks(batch.row_blocks, masses)
        step, lengths, blocking_lengths = _compute_feasible_step(batch, masses, gradient, y)
        change = batch.apply_transpose(batch.row_blocks, step) * has_mass
        gains = np.bincount(batch.row_polytopes, gradient * step)
        # A step that changes no tilt by more than a factor e always raises the dual. Backtrack on the others.
        while np.abs(trial_change := change * lengths[batch.cell_polytopes]).max() > 1:
            trial_masses = np.exp(np.minimum(log_masses + trial_change, MAX_LOG_MASS))
            losses = batch.sum_by_polytope(trial_masses - masses * (1 + trial_change))
            is_long = batch.sum_by_polytope(np.abs(trial_change) > 1) > 0
            is_rejected = (losses > (1 - ARMIJO_FRACTION) * lengths * gains) & is_long
            if not is_rejected.any():
                break
            lengths[is_rejected] /= 3
        y += step * lengths[batch.row_polytopes]
        y[bounds[blocking_lengths <= lengths[batch.row_polytopes[bounds]]]] = 0
        max_gain = gains.max()
        max_change = np.abs(change[masses > MIN_SIGNIFICANT_MASS]).max(initial=0)
        has_converged = max_change < CHANGE_TOLERANCE and max_gain < GAIN_TOLERANCE and lengths.min() == 1
        if has_converged or not max_gain > MIN_GAIN or previous_gain / 4 < max_gain < MAX_ROUNDING_GAIN:
            break
        previous_gain = max_gain
    return y


def _compute_feasible_step(
    batch: PolytopeBatch, masses: FloatArray, gradient: FloatArray, y: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the Newton step in `y`, each polytope's step length, and each inequality's blocking length.

    At its blocking length the multiplier of an inequality reaches zero.
    """
    bounds = batch.inequality_rows
    is_fixed = np.zeros(len(y), dtype=bool)
    is_fixed[bounds] = (y[bounds] == 0) & (gradient[bounds] <= 0)
    while True:
        whitening = compute_whitening(batch, masses, FIXING_CURVATURE * is_fixed, DAMPING)
        step = apply_inverse_hessian(batch, whitening, gradient * ~is_fixed) * ~is_fixed
        blocked_rows = bounds[(y[bounds] == 0) & (step[bounds] < 0)]
        if not len(blocked_rows):
            break
        is_fixed[blocked_rows] = True
    blocking_lengths = np.full(len(bounds), np.inf)
    np.divide(y[bounds], -step[bounds], where=step[bounds] < 0, out=blocking_lengths)
    lengths = np.ones(len(batch.polytopes))
    np.minimum.at(lengths, batch.row_polytopes[bounds], blocking_lengths)
    return step, lengths, blocking_lengths
