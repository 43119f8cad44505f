"""The objective at a given distribution, and the set of optima around it, from dense arrays.

Clarabel's six or seven digits cannot judge a tie-break or a range. Projections by Newton's method
can: they give the ratios w_i / v, which all optima share, and so the optimal set as a polytope.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog, lsq_linear
from scipy.special import logsumexp

from lepcvx.evidence import ALWAYS, Probability, Study
from validation.brute import DensePolytope, DenseProblem

# A probability below this is zero, and so is a multiplier or singular value below RANK_TOLERANCE.
ZERO_PROBABILITY = 1e-12
RANK_TOLERANCE = 1e-7
LINPROG_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True)
class Projection:
    divergence: float
    # w / v, for the study's distribution w that is closest to v.
    ratios: np.ndarray
    # The inequalities that have a multiplier.
    binding: np.ndarray


def _find_reachable_outcomes(study: DensePolytope, support: np.ndarray) -> np.ndarray:
    """Return the mask of the outcomes in `support` that some distribution of `study` uses."""
    rows = np.vstack([study.equalities, -study.equalities, study.inequalities])[:, support]
    columns, column_indices = np.unique(rows, axis=1, return_inverse=True)
    count = columns.shape[1]
    # With w = t + s unscaled and 0 <= t <= 1, the greatest sum of t marks every usable outcome.
    solution = linprog(
        np.repeat([-1, 0], count),
        A_ub=np.hstack([columns, columns]),
        b_ub=np.zeros(len(columns)),
        bounds=[(0, 1)] * count + [(0, None)] * count,
    )
    reachable = support.copy()
    reachable[support] = solution.x[column_indices.ravel()] > 0.5
    return reachable


def project_onto_polytope(study: DensePolytope, v: np.ndarray) -> Projection:
    """Project `v` onto `study`: min KL(w | v) = -log min Σ v exp(θ·rows), with θ <= 0 on inequalities."""
    rows = np.vstack([study.equalities, study.inequalities])
    equality_count = len(study.equalities)
    if not len(rows):
        return Projection(0.0, np.ones(len(v)), np.zeros(0, bool))
    support = _find_reachable_outcomes(study, v > 0)
    ratios = np.zeros(len(v))
    theta = np.zeros(len(rows))
    if not support.any():
        return Projection(np.inf, ratios, theta[equality_count:] < 0)
    rows = rows[:, support]
    log_v = np.log(v[support])
    max_theta = np.where(np.arange(len(rows)) < equality_count, np.inf, 0)
    value = logsumexp(log_v)
    for _ in range(200):
        # Newton's step is the d with the least Σ w (1 + d·rows)². The ridge is for redundant rows.
        root = np.exp((log_v + theta @ rows - value) / 2)
        scale = np.linalg.norm(rows * root, axis=1) + 1e-100
        matrix = np.vstack([(rows * root).T / scale, 1e-6 * np.eye(len(rows))])
        target = np.concatenate([-root, np.zeros(len(rows))])
        step = lsq_linear(matrix, target, (-np.inf, (max_theta - theta) * scale), "bvls", 1e-15).x / scale
        length = np.abs(step @ rows).max()
        step /= max(1, length / 5)
        while logsumexp(log_v + (theta + step) @ rows) > value + 1e-14:
            step /= 2
        theta = np.minimum(theta + step, max_theta)
        value = logsumexp(log_v + theta @ rows)
        if length < 1e-11:
            break
    ratios[support] = np.exp(theta @ rows - value)
    return Projection(-float(value), ratios, theta[equality_count:] < -RANK_TOLERANCE)


def evaluate_objective(dense: DenseProblem, distribution: np.ndarray) -> float:
    v = distribution[dense.possible]
    return sum(study.weight * project_onto_polytope(study, v).divergence for study in dense.polytopes)


def compute_prices(dense: DenseProblem, optimum: np.ndarray) -> np.ndarray:
    """Return R = Σ λ w / v on each possible outcome. If R <= 1 on all, no optimum uses one with R < 1."""
    v = np.maximum(optimum[dense.possible], 1e-30)
    return np.sum(
        [study.weight * project_onto_polytope(study, v).ratios for study in dense.polytopes], axis=0
    )


class OptimalSet:
    """The optima that use no other outcomes than a given one, as v + directions @ z within limits."""

    def __init__(self, dense: DenseProblem, optimum: np.ndarray) -> None:
        self._dense = dense
        self._support = optimum[dense.possible] > ZERO_PROBABILITY
        self._v = optimum[dense.possible][self._support]
        equalities = [np.ones((1, len(self._v)))]
        inactive_rows = [np.zeros((0, len(self._v)))]
        for study in dense.polytopes:
            projection = project_onto_polytope(study, optimum[dense.possible] * self._support)
            ratios = projection.ratios[self._support]
            active_rows = np.vstack([study.equalities, study.inequalities[projection.binding]])
            equalities += [ratios[None], active_rows[:, self._support] * ratios]
            inactive_rows.append(study.inequalities[~projection.binding][:, self._support] * ratios)
        self._equalities = np.vstack(equalities)
        self._inactive_rows = np.vstack(inactive_rows)

    def _compute_null_space(self) -> np.ndarray:
        """Return an orthonormal basis of the null space of the equalities, scaled by sqrt(v)."""
        rows = self._equalities * np.sqrt(self._v)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return null_space(rows / np.where(lengths > 0, lengths, 1), rcond=RANK_TOLERANCE)

    def measure_distance(self, rule: str) -> float:
        """Return the distance from the given optimum to the one that the tie-break `rule` selects.

        It is the largest component of the Newton step, which is exact to second order.
        """
        directions = self._compute_null_space()
        if not directions.size:
            return 0.0
        v = self._v
        basis_vectors = directions * np.sqrt(self._v)[:, None]
        gradient, curvature = (np.log(v), 1 / v) if rule == "maxent" else (-1 / v, 1 / v**2)
        # Whiten by the curvature, so that the step is a projection on a cone.
        basis, _ = np.linalg.qr(basis_vectors * np.sqrt(curvature)[:, None])
        basis_vectors = basis / np.sqrt(curvature)[:, None]
        step = -basis_vectors.T @ gradient
        inequalities = (
            self._inactive_rows[self._inactive_rows @ v > -1e-8 * (np.abs(self._inactive_rows) @ v)]
            @ basis_vectors
        )
        inequalities = inequalities[np.linalg.norm(inequalities, axis=1) > 1e-9]
        if len(inequalities):
            inequalities /= np.linalg.norm(inequalities, axis=1, keepdims=True)
            step -= inequalities.T @ lsq_linear(inequalities.T, step, (0, np.inf), "bvls", 1e-15).x
        return float(np.abs(basis_vectors @ step).max())

    def range(self, quantity: Probability) -> tuple[float, float] | None:
        """The least and greatest value, by linear programs on t·v + null_space @ z with P(given) = 1."""
        numerator, denominator = (row[self._support] for row in self._dense.build_indicators(quantity))
        if not denominator.any():
            return None
        span = np.column_stack([self._v, self._compute_null_space() * np.sqrt(self._v)[:, None]])
        inequalities = np.vstack([-span / np.sqrt(self._v)[:, None], self._inactive_rows @ span])
        low, high = (
            linprog(
                sign * numerator @ span,
                inequalities,
                np.zeros(len(inequalities)),
                [denominator @ span],
                [1],
                (None, None),
            ).fun
            for sign in (1, -1)
        )
        return low, -high


def compute_identified_range(
    dense: DenseProblem, optimum: np.ndarray, quantity: Probability
) -> tuple[float, float] | None:
    """Return the range of `quantity` over all distributions that give every figure its pooled value."""
    v = optimum[dense.possible]
    numerator, denominator = dense.build_indicators(quantity)
    equality_rows = [denominator]
    inequality_rows = [0 * v]
    for study, polytope in zip(dense.studies, dense.polytopes, strict=True):
        projection = project_onto_polytope(polytope, v)
        equality_rows += [row - row @ v for row in _list_omitted_outcomes(dense, study)]
        # A bound is active if it has a multiplier, or if the study's other figures leave it no slack.
        binding = iter(
            [
                has_multiplier or not _has_slack(polytope, row)
                for has_multiplier, row in zip(projection.binding, polytope.inequalities, strict=True)
            ]
        )
        for figure in study.figures:
            figure_numerator, figure_denominator = dense.build_indicators(figure.quantity)
            bounds = [
                (bound, sign) for bound, sign in ((figure.high, 1), (figure.low, -1)) if bound is not None
            ]
            is_active = figure.is_equality or sum(next(binding) for _ in bounds) > 0
            if figure_denominator @ v > 0:
                value = figure_numerator @ v / (figure_denominator @ v)
                if is_active:
                    equality_rows.append(figure_numerator - value * figure_denominator)
                else:
                    inequality_rows += [
                        sign * figure_numerator - max(sign * float(bound), sign * value) * figure_denominator
                        for bound, sign in bounds
                    ]
    if not denominator @ v > 0:
        return None
    scaled = [row / max(np.abs(row) @ v, 1e-6) for row in equality_rows[1:]]
    # The set may be a single point, which the presolve or tighter tolerances can lose in rounding.
    low, high = (
        linprog(
            sign * numerator,
            inequality_rows,
            np.zeros(len(inequality_rows)),
            [denominator, *scaled],
            np.eye(len(equality_rows))[0],
            options={"presolve": False},
        ).fun
        for sign in (1, -1)
    )
    return low, -high


def _list_omitted_outcomes(dense: DenseProblem, study: Study) -> list[np.ndarray]:
    """Return the indicators of the outcomes that `study` omits, if it is a table.

    A table gives proportions of disjoint events that sum to 1: two or more, or that of a single outcome.
    """
    figures = study.figures
    indicators = [dense.build_indicators(figure.quantity) for figure in figures]
    are_proportions = all(figure.is_equality and figure.quantity.given == ALWAYS for figure in figures)
    if not are_proportions or sum(figure.low or 0 for figure in figures) != 1:
        return []
    listed_counts = np.sum([event for event, _ in indicators], axis=0)
    outcomes = dense.build_outcome_indicators(study)
    omitted = [row for row in outcomes if not row @ listed_counts]
    is_table = listed_counts.max() == 1 and (len(figures) > 1 or len(omitted) == len(outcomes) - 1)
    return omitted if is_table else []


def _has_slack(study: DensePolytope, row: np.ndarray) -> bool:
    equality_rows = np.vstack([np.ones(len(row)), study.equalities])
    solution = linprog(
        row,
        study.inequalities,
        np.zeros(len(study.inequalities)),
        equality_rows,
        np.eye(len(equality_rows))[0],
        options=LINPROG_OPTIONS,
    )
    return bool(solution.fun < -ZERO_PROBABILITY)
