"""The direct estimate: a conventional random-effects fit to the studies whose own figures fix a query."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from lepcvx.analysis.comparisons.counts import EventCounter, EventCounts
from lepcvx.analysis.comparisons.implied import MAX_OUTCOMES, iter_implied_values
from lepcvx.analysis.comparisons.transform import evaluate_transformed, get_transform
from lepcvx.analysis.problem import PoolingProblem
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.estimators.binomial_regression import fit_binomial_regression
from lepcvx.estimators.effect_sizes import compute_log_odds
from lepcvx.estimators.inverse_variance import fit_inverse_variance
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.estimators.pooled_effect import PooledEffect
from lepcvx.evidence import Contrast, Quantity
from lepcvx.model.domain import Domain
from lepcvx.summary import DirectEstimate

# This is added to every count of a study that has a zero, as `effects` does by default.
CONTINUITY_CORRECTION = 0.5


def compute_direct_estimate(problem: PoolingProblem, quantity: Quantity) -> DirectEstimate | None:
    """Return the direct estimate of `quantity`, or None if no study fixes it.

    Raises InputError or SolveError if the model cannot be fitted.
    """
    function = QuantityFunction(quantity)
    is_probability = function.kind == "probability"
    rows = _collect_counts(problem, function) if is_probability else _collect_values(problem, function)
    if not rows:
        return None
    study_indices = sorted(rows)
    first_column, second_column = np.array([rows[index] for index in study_indices]).T
    has_several = len(rows) > 1
    level = problem.options.level
    fit: PooledEffect
    means: tuple[float, ...] = ()
    if is_probability:
        means = float(first_column.sum() / second_column.sum()), float(np.mean(first_column / second_column))
        effects = ObservedEffects(*compute_log_odds(first_column, second_column))
        fit = fit_binomial_regression(
            first_column, second_column, effects, random_effects=has_several, level=level
        )
    else:
        effects = ObservedEffects(first_column, second_column)
        fit = fit_inverse_variance(
            effects, tau_method="reml" if has_several else None, level=level, summary_only=True
        )
    with np.errstate(over="ignore"):
        values = get_transform(function.kind).inverse([fit.effect.estimate, *fit.effect.interval])
    estimate, low, high = np.clip(values, function.scale.low, function.scale.high).tolist()
    weights = dict(zip(study_indices, fit.weights, strict=True))
    return DirectEstimate(len(rows), estimate, (low, high), fit.tau2, fit.i2, fit.model_se, weights, means)


def _collect_counts(problem: PoolingProblem, function: QuantityFunction) -> dict[int, tuple[float, float]]:
    """Return (events, subjects) of a probability by study index."""
    counts = EventCounter(problem, function.leaves).count_by_study()
    rows = {index: (float(item.events[0]), float(item.totals[0])) for index, item in counts.items()}
    for index, log_odds, variance in iter_implied_values(problem, function, counts):
        # The binomial sample with the same log odds and variance.
        total = float((2 + 2 * np.cosh(log_odds)) / variance)
        rows[index] = float(expit(log_odds)) * total, total
    return rows


def _collect_values(problem: PoolingProblem, function: QuantityFunction) -> dict[int, tuple[float, float]]:
    """Return the transformed value of `function` and its variance by study index."""
    rows: dict[int, tuple[float, float]] = {}
    counted_studies: set[int] = set()
    for form in _iter_equivalent_forms(problem.model.domain, function):
        counts = {
            index: item
            for index, item in EventCounter(problem, form.leaves).count_by_study().items()
            if item.totals.all() and index not in counted_studies
        }
        counted_studies.update(counts)
        rows.update(_iter_delta_method_values(form, counts))
    for index, value, variance in iter_implied_values(problem, function, counted_studies):
        rows[index] = value, variance
    return rows


def _iter_equivalent_forms(domain: Domain, function: QuantityFunction) -> Iterator[QuantityFunction]:
    """Yield `function` and, for an odds ratio, that of the exposure, which a case-control study counts."""
    yield function
    quantity = function.quantity
    if isinstance(quantity, Contrast) and quantity.kind == "odds ratio":
        exposed, reference = (risk.given for risk in quantity.risks)
        scope = domain.get_scope([exposed, reference])
        if domain.count_outcomes(scope) <= MAX_OUTCOMES and not domain.evaluate_bitset(
            exposed & reference, scope
        ):
            cases, controls = (event & (exposed | reference) for event in (quantity.event, ~quantity.event))
            yield QuantityFunction(Contrast("odds ratio", exposed, cases, controls))


def _iter_delta_method_values(
    function: QuantityFunction, counts: dict[int, EventCounts]
) -> Iterator[tuple[int, tuple[float, float]]]:
    """Yield each study's index, transformed value and variance. A study whose value is 0/0 is skipped."""
    if not counts:
        return
    events = np.array([item.events for item in counts.values()])
    totals = np.array([item.totals for item in counts.values()])
    has_zero = ((events == 0) | (events == totals)).any(axis=1, keepdims=True)
    correction = CONTINUITY_CORRECTION * has_zero
    corrected_totals = totals + 2 * correction
    proportions = (events + correction) / corrected_totals
    raw_values, _ = evaluate_transformed(function, events / totals)
    values, gradients = evaluate_transformed(function, proportions)
    if function.kind != "ratio" and not isinstance(function.quantity, Contrast):
        values = np.where(np.isfinite(raw_values), raw_values, values)

    contributions = gradients * np.sqrt(proportions * (1 - proportions) / corrected_totals)
    independent_variances = np.vecdot(contributions, contributions)
    cross_products = np.array([item.cross_products for item in counts.values()])
    norms = np.sqrt(np.diagonal(cross_products, axis1=1, axis2=2).clip(0))
    standardized = np.divide(contributions, norms, out=np.zeros_like(norms), where=norms > 0)
    off_diagonal = cross_products * (1 - np.eye(len(function.leaves)))
    variances = independent_variances + np.vecdot(standardized, np.matvec(off_diagonal, standardized))
    # Two tests that never disagree would have variance 0. The floor is that of about one discordant subject.
    variances = np.maximum(variances, independent_variances / corrected_totals.min(axis=1))
    is_valid = ~np.isnan(raw_values) & np.isfinite(values) & (variances > 0)
    for index, value, variance, is_included in zip(counts, values, variances, is_valid, strict=True):
        if is_included:
            yield index, (float(value), float(variance))
