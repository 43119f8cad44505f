"""Between-study dispersion of one quantity (20), and the resulting adjustment of its interval."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, fdtri, rel_entr

from lepcvx.analysis.intervals.study_scores import StudyScores
from lepcvx.analysis.quantity import LinkScale
from lepcvx.model.domain import FloatArray
from lepcvx.solve.settings import MIN_DIVISOR

# The F quantile is very large at 1 or 2 degrees of freedom, so the critical value is capped. The cap assumes
# the larger of this standard deviation of the log odds and this multiple of the estimated correlation.
CAP_LOG_ODDS_SD = 1.0
CAP_CORRELATION_FACTOR = 4.0
# A study is ignored if its information is below this fraction of the maximum.
MIN_RELATIVE_INFORMATION = 1e-9
# Below the smaller of this information and this fraction of the total, a study expects too few events to
# show any disagreement, and its relevance falls in proportion.
NEGLIGIBLE_INFORMATION = 1e-2
NEGLIGIBLE_FRACTION = 1e-3
# Dispersion adds at most this much to the logarithm of a ratio's bound, in quadrature. It is the 95% limit of
# populations whose log ratios have a standard deviation of 2.
MAX_LOG_RATIO_WIDENING = 4.0
# A study measures the quantity if its information per subject exceeds this fraction of the mean.
MIN_RELEVANCE = 0.1
# With fewer such studies, dispersion is indistinguishable from chance, and there is no prediction interval.
MIN_RELEVANT_STUDIES = 3
# The upper bracket for the intraclass correlation, whose estimate can exceed 1.
MAX_CORRELATION = 1e3
# A bound with larger absolute log odds is rounded to 0 or 1.
MAX_LOG_ODDS = 40.0


@dataclass(frozen=True)
class AdjustedCriticalValues:
    """The critical values of 2 N (f - f*) for the confidence interval and the prediction interval."""

    confidence: float
    prediction: float | None = None
    # ρ of (20), and the variance inflation 1 + n̄ ρ.
    correlation: float = 0.0
    inflation: float = 1.0

    @property
    def has_few_studies(self) -> bool:
        return self.prediction is None


def adjust_critical_values(
    study_scores: StudyScores, df: int, proportion: float | None, sampling_critical_value: float, level: float
) -> AdjustedCriticalValues:
    """Return the critical values at `level` that allow for between-study dispersion.

    `df` is the degrees of freedom of G² on all variables linked to the quantity. `proportion` is the estimate
    if `study_scores` are on its log-odds scale, and otherwise None. `sampling_critical_value` is the critical
    value for sampling error alone.
    """
    max_information = study_scores.information.max(initial=0)
    informative = study_scores.information > MIN_RELATIVE_INFORMATION * max_information
    if not df or not informative.any():
        return AdjustedCriticalValues(sampling_critical_value)
    information = study_scores.information[informative]
    sizes = study_scores.sizes[informative]
    shifts = study_scores.scores[informative] / information
    unit_information = information / sizes
    total_information = float(information.sum())
    mean_unit_information = float(information @ unit_information) / total_information
    mean_size = float(information @ sizes) / total_information
    relevance = np.minimum(unit_information / mean_unit_information, 1)
    relevance *= np.minimum(
        information / min(NEGLIGIBLE_INFORMATION, NEGLIGIBLE_FRACTION * total_information), 1
    )

    def compute_dispersion(correlation: float) -> tuple[float, FloatArray]:
        """Return κ(ρ) of (20), and each study's degrees of freedom."""
        weights = information / (1 + sizes * correlation)
        study_df = relevance * (1 - weights / weights.sum())
        mean_shift = weights @ shifts / weights.sum()
        sum_of_squares = (relevance * weights) @ (shifts - mean_shift) ** 2
        if proportion:
            # Use the binomial variance at the studies' mean, which small studies can shift substantially.
            mean = proportion + mean_shift * proportion * (1 - proportion)
            mean = np.clip(mean, proportion / 2, (1 + proportion) / 2)
            sum_of_squares *= proportion * (1 - proportion) / (mean * (1 - mean))
        # Where one study alone informs the quantity, both sums tend to 0.
        return float(sum_of_squares / max(study_df.sum(), 1)), study_df

    if compute_dispersion(0)[0] <= 1:
        correlation = 0.0
    elif compute_dispersion(MAX_CORRELATION)[0] >= 1:
        correlation = MAX_CORRELATION
    else:
        correlation = brentq(lambda rho: 1 / compute_dispersion(rho)[0] - 1, 0, MAX_CORRELATION, rtol=1e-6)
    dispersion, study_df = compute_dispersion(correlation)
    effective_df = np.clip(study_df.sum() ** 2 / max(relevance @ study_df, MIN_DIVISOR), 1, df)
    quantile = min(dispersion, 1) * float(fdtri(1, effective_df, level))
    cap_correlation = max(mean_unit_information * CAP_LOG_ODDS_SD**2, CAP_CORRELATION_FACTOR * correlation)

    def compute_critical_value(size: float, correlation: float) -> float:
        cap = sampling_critical_value * (1 + size * max(cap_correlation, correlation))
        return max(sampling_critical_value, min(quantile * (1 + size * correlation), cap))

    confidence = compute_critical_value(mean_size, correlation)
    inflation = 1 + mean_size * correlation
    if np.count_nonzero(relevance > MIN_RELEVANCE) < MIN_RELEVANT_STUDIES:
        return AdjustedCriticalValues(confidence, None, correlation, inflation)
    # Small studies can mask real heterogeneity, so a prediction adds the standard error of ρ at ρ = 0.
    correlation_error = float(np.sqrt(2 / effective_df)) / mean_size
    prediction_size = mean_size + total_information / mean_unit_information
    prediction = compute_critical_value(prediction_size, correlation + correlation_error)
    return AdjustedCriticalValues(confidence, prediction, correlation, inflation)


def extrapolate_bound(scale: LinkScale, endpoint: float, bound: float, factor: float) -> float:
    """Return the value at which the deviance increase is `factor` times that at `bound`.

    The increase is 0 at the range's `endpoint`. It is modelled as a binomial deviance on a bounded `scale`,
    which is exact for a single proportion, and as quadratic in the logarithm for a ratio.
    """
    origin = scale.to_link(endpoint)
    position = scale.to_link(bound)
    if factor == 1 or bound == endpoint or np.isinf(position):
        return bound
    if not scale.is_bounded:
        if np.isinf(origin):
            return endpoint + (bound - endpoint) * factor
        if np.isinf([scale.low, scale.high]).all():
            return float(endpoint + (bound - endpoint) * np.sqrt(factor))
        distance = position - origin
        max_distance = np.hypot(distance, MAX_LOG_RATIO_WIDENING)
        return scale.from_link(origin + np.clip(distance * np.sqrt(factor), -max_distance, max_distance))

    def compute_deviance(log_odds: float) -> float:
        return float(rel_entr(expit(origin), expit(log_odds)) + rel_entr(expit(-origin), expit(-log_odds)))

    side = np.sign(bound - endpoint)
    target = factor * compute_deviance(position)
    max_position = side * max(MAX_LOG_ODDS, abs(position))
    if target <= compute_deviance(position):
        return bound
    if compute_deviance(max_position) <= target:
        return scale.from_link(side * np.inf)
    return scale.from_link(
        brentq(lambda log_odds: compute_deviance(log_odds) - target, position, max_position)
    )
