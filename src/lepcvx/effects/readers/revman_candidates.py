"""Infer how RevMan analysed an outcome, by recomputing the effects that its export reports.

A candidate is the effects under one analysis that RevMan offers. The candidate that reproduces the
reported effects and limits identifies the review's analysis.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lepcvx.effects.readers.row_effects import RowEffects
from lepcvx.effects.studies import MEASURES_BY_KIND, RATIO_MEASURES
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.effect_sizes import compute_revman_smd, split_cells
from lepcvx.estimators.numerics import FloatArray

SWAPPED_EVENTS_NOTE = "The review counted those without the event, and so does this analysis."
# The relative difference from a reported effect, on the analysis scale, that is allowed beyond rounding.
_RELATIVE_TOLERANCE = 0.005
# Candidates whose errors differ by less than this, per row, differ only by rounding.
_TIE_TOLERANCE = 1e-4
_REVMAN_LEVELS = (0.9, 0.95, 0.99)


class ReportedEffects(NamedTuple):
    """The effects in an export, on the display scale and NaN where absent. `limits` has shape (2, rows)."""

    estimate: FloatArray
    rounding_error: FloatArray
    limits: FloatArray


class _CandidateScore(NamedTuple):
    mismatch_count: int
    error: float
    mismatch_mask: np.ndarray


def iter_candidates(values_by_shape: Mapping[str, FloatArray]) -> Iterator[RowEffects]:
    """Yield the effects under every analysis that RevMan could have applied, simplest first."""
    arm_candidates = list(_iter_arm_candidates(values_by_shape))
    yield from arm_candidates
    if "observed" in values_by_shape:
        yield RowEffects.from_observed(values_by_shape["observed"], "RATIO")
    if "errors" not in values_by_shape:
        return
    estimate, se = values_by_shape["errors"].T
    variance = se**2
    # Some studies may give their arms, and the others only an estimate on the same scale.
    for candidate in arm_candidates:
        # A row that has both may have been analysed from either.
        for uses_arms in filter(np.any, (candidate.usable_mask, candidate.usable_mask & ~(variance > 0))):
            yield RowEffects.from_estimates(
                np.where(uses_arms, candidate.estimate, estimate),
                np.where(uses_arms, candidate.variance, variance),
                candidate.measure,
            ).with_notes(*candidate.notes)
    yield RowEffects.from_estimates(estimate, variance, None)
    yield RowEffects.from_estimates(estimate, variance, "RATIO")
    yield RowEffects.from_estimates(compute_log_or_nan(estimate), variance, "RATIO")


def _iter_arm_candidates(values_by_shape: Mapping[str, FloatArray]) -> Iterator[RowEffects]:
    if "means" in values_by_shape:
        for measure in MEASURES_BY_KIND["means"]:
            yield compute_mean_effects(values_by_shape["means"], measure)
    if "counts" in values_by_shape:
        events = values_by_shape["counts"]
        for counts, notes in ((events, []), (_swap_events(events), [SWAPPED_EVENTS_NOTE])):
            for measure in MEASURES_BY_KIND["counts"]:
                yield compute_count_effects(counts, measure, 0.5, is_peto=False).with_notes(*notes)
            yield compute_count_effects(counts, "OR", 0, is_peto=True).with_notes(*notes)


def select_candidate(
    candidates: Sequence[RowEffects], reported: ReportedEffects
) -> tuple[RowEffects, np.ndarray]:
    """Return the candidate with the fewest rows that differ from `reported`, and a mask of those rows.

    A tie is broken by the error against the reported limits, and then by the order of `candidates`.
    """
    scores = [_score_candidate(candidate, reported) for candidate in candidates]
    best_score = min(scores, key=lambda score: (score.mismatch_count, score.error))
    max_error = best_score.error + _TIE_TOLERANCE * len(reported.estimate)
    return next(
        (candidate, score.mismatch_mask)
        for candidate, score in zip(candidates, scores, strict=True)
        if score.mismatch_count == best_score.mismatch_count and score.error <= max_error
    )


def _score_candidate(candidate: RowEffects, reported: ReportedEffects) -> _CandidateScore:
    is_ratio = candidate.measure in RATIO_MEASURES
    with np.errstate(all="ignore"):
        estimate = np.exp(candidate.estimate) if is_ratio else candidate.estimate
        # The derivative of the display scale with respect to the analysis scale.
        slope = estimate if is_ratio else 1
        tolerance = reported.rounding_error + _RELATIVE_TOLERANCE * np.abs(candidate.estimate) * slope + 1e-6
        difference = np.abs(estimate - reported.estimate)
        mismatch_mask = ~np.isnan(reported.estimate) & ~(candidate.usable_mask & (difference <= tolerance))

        # The export does not state the level of its limits, so the best-fitting level is used.
        lower, upper = np.log(reported.limits) if is_ratio else reported.limits
        implied_critical_values = (upper - lower) / (2 * np.sqrt(candidate.variance))
        is_reported = ~np.isnan(reported.estimate + reported.limits.sum(axis=0))
        width_errors = [
            np.abs(implied_critical_values / compute_critical_value(level) - 1)[is_reported]
            for level in _REVMAN_LEVELS
        ]
        width_error = min(np.fmin(errors, 1).sum() for errors in width_errors)
        error = width_error + np.nansum(difference / tolerance) / 100
    return _CandidateScore(int(mismatch_mask.sum()), float(error), mismatch_mask)


def compute_count_effects(
    counts: FloatArray, measure: str | None, correction: float, *, is_peto: bool
) -> RowEffects:
    """Compute effects from rows of a n1 c n2 as RevMan does."""
    effects = RowEffects.from_raw_data("counts", counts, measure, correction, is_peto)
    if measure != "RD":
        return effects
    # RevMan applies the zero-cell correction to a risk difference's variance, and not to its estimate.
    return replace(effects, estimate=RowEffects.from_raw_data("counts", counts, "RD", 0).estimate)


def compute_mean_effects(arms: FloatArray, measure: str | None) -> RowEffects:
    """Compute effects from rows of m1 sd1 n1 m2 sd2 n2 as RevMan does."""
    effects = RowEffects.from_raw_data("means", arms, measure, 0)
    if measure != "SMD":
        return effects
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate, variance = compute_revman_smd(arms)
    return replace(effects, estimate=estimate, variance=variance)


def compute_log_or_nan(values: FloatArray) -> FloatArray:
    """Return the logarithm of `values`, or NaN where they are not positive."""
    return np.log(np.where(values > 0, values, np.nan))


def _swap_events(counts: FloatArray) -> FloatArray:
    """Return rows of a n1 c n2 with the non-events in place of the events."""
    swapped = counts.copy()
    swapped[:, ::2] = split_cells(counts)[1::2].T
    return swapped
