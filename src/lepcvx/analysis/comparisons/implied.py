"""A query's value in studies that fix it through published ratios, or through several samples together.

Each figure on the query's variables is taken as an independent normal measurement on its transformed scale.
The query is fixed if its gradient lies in the span of theirs. Its value is that of the weighted least-squares
fit, and its variance follows by the delta method. Studies that report the same quantities are fitted at once.
"""

from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

import numpy as np

from lepcvx.analysis.comparisons.counts import EventCounter
from lepcvx.analysis.comparisons.transform import evaluate_transformed
from lepcvx.analysis.problem import PoolingProblem
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.estimators.effect_sizes import compute_log_odds
from lepcvx.evidence import AtLeast, Figure, Formula, Probability, Quantity, collect_formulas, iter_atoms
from lepcvx.evidence.formula import conjoin_formulas
from lepcvx.model.domain import Domain, FloatArray, Scope
from lepcvx.model.study_parts import ContrastEstimate, StudyPart

# A query on more outcomes gets its direct estimate from counts alone.
MAX_OUTCOMES = 4096
MAX_ITERATIONS = 100
# The largest change of a log mass in one Gauss-Newton step, and the change below which a fit has converged.
MAX_STEP = 1.0
STEP_TOLERANCE = 1e-9
# Smaller singular values, relative to the largest, are zero. The span test has the square root of this.
RANK_TOLERANCE = 1e-10

type _Measurement = ContrastEstimate | tuple[StudyPart, Figure]


def iter_implied_values(
    problem: PoolingProblem, function: QuantityFunction, excluded_studies: Collection[int]
) -> Iterator[tuple[int, float, float]]:
    """Yield the index, transformed value and variance of each study whose figures fix `function`."""
    domain = problem.model.domain
    scope = domain.get_scope(collect_formulas(function.quantity))
    if domain.count_outcomes(scope) > MAX_OUTCOMES:
        return
    excluded_studies = {*excluded_studies, *_iter_decided_studies(problem, function)}
    cutoffs = _collect_cutoffs(collect_formulas(function.quantity))
    for quantities, studies in _group_by_pattern(problem, scope, excluded_studies).items():
        formulas = [formula for quantity in quantities for formula in collect_formulas(quantity)]
        if domain.get_scope(formulas) != scope or not cutoffs <= _collect_cutoffs(formulas):
            continue
        pattern = _LogLinearFit(domain, scope, [function, *map(QuantityFunction, quantities)])
        if not pattern.is_identified():
            continue
        columns = zip(quantities, zip(*studies.values(), strict=True), strict=True)
        observations = [_read_measurements(problem, quantity, column) for quantity, column in columns]
        observed, variances = np.array(observations).transpose(1, 2, 0)
        values, value_variances = pattern.fit_studies(observed, variances)
        for study_index, value, variance in zip(studies, values, value_variances, strict=True):
            if np.isfinite(value) and 0 < variance < np.inf:
                yield study_index, float(value), float(variance)


def _iter_decided_studies(problem: PoolingProblem, function: QuantityFunction) -> Iterator[int]:
    """Yield the studies for which `EventCounter` is exact, so that no fit can find a value that it missed."""
    parts = problem.model.parts
    term_counts = np.bincount(parts.study_indices).tolist()
    is_linear = isinstance(function.quantity, Probability)
    for part in parts.members:
        feasible_set = part.feasible_set
        is_exact = not feasible_set.rounding_note and (
            is_linear or feasible_set.fixed_distribution is not None
        )
        if is_exact and term_counts[part.study_index] == 1:
            yield part.study_index


def _collect_cutoffs(formulas: Sequence[Formula]) -> set[tuple[str, Fraction]]:
    atoms = (atom for formula in formulas for atom in iter_atoms(formula))
    return {(atom.variable, atom.cut) for atom in atoms if isinstance(atom, AtLeast)}


def _group_by_pattern(
    problem: PoolingProblem, scope: Scope, excluded_studies: Collection[int]
) -> dict[tuple[Quantity, ...], dict[int, list[_Measurement]]]:
    """Return the measurements within `scope`, by the quantities that a study measured and then by study."""
    domain = problem.model.domain
    parts = problem.model.parts
    variables = set(scope)
    # Keyed by id(), since parsed figures share their quantity objects.
    is_within_scope: dict[int, bool] = {}
    by_study: dict[int, list[tuple[Quantity, _Measurement]]] = {}
    for part in parts.members:
        cohort = part.study.within
        if part.study_index in excluded_studies or variables.isdisjoint(part.scope):
            continue
        if not variables.issuperset(
            part.scope if part.feasible_set.is_saturated else domain.get_scope([cohort])
        ):
            continue
        for figure in part.study.figures:
            quantity = figure.quantity
            if id(quantity) not in is_within_scope:
                is_within_scope[id(quantity)] = variables.issuperset(
                    domain.get_scope(collect_formulas(quantity))
                )
            if is_within_scope[id(quantity)] and figure.is_equality and isinstance(quantity, Probability):
                measured = Probability(quantity.event, conjoin_formulas(quantity.given, cohort))
                by_study.setdefault(part.study_index, []).append((measured, (part, figure)))
    for contrast in parts.contrasts:
        if contrast.study_index not in excluded_studies and variables.issuperset(contrast.scope):
            by_study.setdefault(contrast.study_index, []).append((contrast.contrast, contrast))
    patterns: dict[tuple[Quantity, ...], dict[int, list[_Measurement]]] = {}
    for study_index, pairs in by_study.items():
        quantities, measurements = zip(*pairs, strict=True)
        patterns.setdefault(quantities, {})[study_index] = list(measurements)
    return patterns


def _read_measurements(
    problem: PoolingProblem, quantity: Quantity, measurements: Sequence[_Measurement]
) -> FloatArray:
    """Return the transformed values of `quantity` and their variances, with shape (2, studies)."""
    if not isinstance(quantity, Probability):
        contrasts = [item for item in measurements if isinstance(item, ContrastEstimate)]
        return np.array([(item.target, item.figure.standard_error**2) for item in contrasts]).T
    counter = EventCounter(problem, [quantity])
    pairs = [item for item in measurements if isinstance(item, tuple)]
    totals = np.array([counter.get_denominator(part, 0) for part, _ in pairs])
    events = totals * [float(figure.low or 0) for _, figure in pairs]
    log_odds, variances = compute_log_odds(events, totals)
    return np.array([log_odds, np.where(totals > 0, variances, np.inf)])


class _LogLinearFit:
    """`functions` of the log masses of the cells that they distinguish. The first is the query."""

    def __init__(self, domain: Domain, scope: Scope, functions: Sequence[QuantityFunction]) -> None:
        self._functions = functions
        leaves = [leaf for function in functions for leaf in function.leaves]
        formulas = [formula for leaf in leaves for formula in (leaf.event, leaf.given)]
        masks = np.array([domain.evaluate_formula(formula, scope).ravel() for formula in formulas])
        masks[::2] &= masks[1::2]
        cell_masks = np.unique(masks, axis=1).astype(float)
        self._events = cell_masks[::2]
        self._conditions = cell_masks[1::2]

    def is_identified(self) -> bool:
        """Return whether the other functions determine the query near a generic distribution."""
        log_masses = np.random.default_rng(0).uniform(-1, 1, (1, self._events.shape[1]))
        _, jacobians = self._linearize_functions(log_masses)
        return bool(_is_in_span(jacobians[:, 0], np.nan_to_num(jacobians[:, 1:], posinf=0, neginf=0))[0])

    def fit_studies(self, observed: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the query's value and variance in each study. The value is NaN if a study does not fix it.

        `observed` and `variances` have shape (studies, measurements).
        """
        precisions = variances**-0.5
        log_masses = np.zeros((len(observed), self._events.shape[1]))
        for _ in range(MAX_ITERATIONS):
            values, jacobians = self._linearize_functions(log_masses)
            design = np.nan_to_num(jacobians[:, 1:], posinf=0, neginf=0) * precisions[..., None]
            inverse = np.linalg.pinv(design, RANK_TOLERANCE)
            residuals = np.nan_to_num(observed - values[:, 1:], posinf=0, neginf=0) * precisions
            steps = np.matvec(inverse, residuals)
            step_sizes = np.abs(steps).max(axis=1)
            if step_sizes.max() < STEP_TOLERANCE:
                break
            log_masses += steps / np.maximum(step_sizes / MAX_STEP, 1)[:, None]
        influences = np.vecmat(jacobians[:, 0], inverse)
        is_fixed = (step_sizes < STEP_TOLERANCE) & _is_in_span(jacobians[:, 0], design)
        return np.where(is_fixed, values[:, 0], np.nan), np.vecdot(influences, influences)

    @np.errstate(all="ignore")
    def _linearize_functions(self, log_masses: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the transformed values, shape (studies, functions), and their gradients in the cells."""
        masses = np.exp(log_masses)
        condition_masses = masses @ self._conditions.T
        leaf_values = masses @ self._events.T / condition_masses
        residuals = self._events - leaf_values[..., None] * self._conditions
        leaf_gradients = residuals * masses[:, None] / condition_masses[..., None]
        values = []
        gradients = []
        start = 0
        for function in self._functions:
            block = slice(start, start + len(function.leaves))
            value, gradient = evaluate_transformed(function, leaf_values[:, block])
            values.append(value)
            gradients.append(np.vecmat(gradient, leaf_gradients[:, block]))
            start = block.stop
        return np.stack(values, axis=1), np.stack(gradients, axis=1)


def _is_in_span(rows: FloatArray, matrices: FloatArray) -> np.ndarray:
    """Return whether each of `rows` lies in the row space of the corresponding item of `matrices`."""
    residuals = rows - np.vecmat(np.vecmat(rows, np.linalg.pinv(matrices, RANK_TOLERANCE)), matrices)
    return np.vecdot(residuals, residuals) < RANK_TOLERANCE * np.vecdot(rows, rows)
