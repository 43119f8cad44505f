"""Names and number formats for effect sizes, shared by the text and the plots.

The analysis scale is the one on which a model is fitted: log ratio, log rate, log odds or Fisher's z.
The display scale is its back-transform: ratio, rate, proportion or correlation.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from lepcvx.effects.fit_data import AccuracyData, BayesianData, ConventionalData, FitData, SubgroupTest
from lepcvx.effects.studies import ANALYSIS_SCALE_NAMES, MEASURE_NAMES, Studies
from lepcvx.errors import format_count
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.intervals import compute_exact_interval
from lepcvx.estimators.proportions import Bivariate
from lepcvx.report.number_format import format_column_value, format_p_value
from lepcvx.summary import Interval

CONVENTIONAL_MODEL_NAMES = {
    "random": "Random effects",
    "common": "Common effect",
    "mh": "Mantel-Haenszel",
    "peto": "Peto",
}
_POOLING_NAMES = {"partial": "partial pooling", "full": "full pooling", "none": "no pooling"}
# Keeps a displayed ratio within about 1e-100 to 1e100, the range of a plot's axis.
_MAX_DISPLAY_LOG_RATIO = 230
# Keeps math.exp from overflowing.
_MAX_EXP_ARGUMENT = 700


class StudyProportion(NamedTuple):
    """One study's sensitivity or specificity, with its counts as text and its exact interval."""

    fraction_text: str
    estimate: float
    interval: Interval


def get_measure_name(studies: Studies, analysed: bool = False) -> str:
    """Return the measure's name for use within a sentence, or with `analysed` that of its analysis scale."""
    if studies.is_peto:
        return "log Peto odds ratio" if analysed else "Peto odds ratio"
    name = MEASURE_NAMES.get(studies.measure or "", "effect")
    return ANALYSIS_SCALE_NAMES.get(studies.measure or "", name) if analysed else name


def capitalize_first(text: str) -> str:
    """Like `str.capitalize`, but leave the remaining characters unchanged."""
    return text[:1].upper() + text[1:]


def get_model_name(fit: FitData) -> str:
    if fit.model not in CONVENTIONAL_MODEL_NAMES:
        likelihood = "logit" if fit.model == "logit" else "normal"
        pooling = f", {_POOLING_NAMES[fit.pooling]}" if isinstance(fit, BayesianData) else ""
        return f"Bayesian {likelihood} model{pooling}"
    name = CONVENTIONAL_MODEL_NAMES[fit.model]
    if fit.studies.kind == "accuracy":
        return f"{name} (bivariate binomial model)"
    if fit.studies.is_binomial:
        return f"{name} (binomial model)"
    if isinstance(fit, ConventionalData) and fit.tau_method:
        return f"{name} ({fit.tau_method.upper()}{', three levels' if fit.tau2_levels else ''})"
    return name


def format_study_count(studies: Studies) -> str:
    """Return "3 studies", or "5 rows from 3 studies" if the rows are clustered."""
    row_count = len(studies.names)
    text = format_count(studies.study_count, "study", "studies")
    return f"{row_count:,} rows from {text}" if studies.study_count < row_count else text


def to_display_scale(studies: Studies, value: float) -> float:
    """Back-transform `value` from the analysis scale of `studies`."""
    if studies.is_log_scale:
        return math.exp(min(max(value, -_MAX_DISPLAY_LOG_RATIO), _MAX_DISPLAY_LOG_RATIO))
    if studies.measure == "PROPORTION":
        return float(scipy.special.expit(value))
    return math.tanh(value) if studies.measure == "CORRELATION" else value


def format_values(values: list[float], interval: Interval, studies: Studies | None = None) -> list[str]:
    """Format `values` to the third significant digit of the width of `interval`.

    If `studies` is given, both are first converted to its display scale. The precision is one digit more
    than that of a pooled probability, so that a limit near the null value shows on which side it lies.
    """
    if studies and studies.is_log_scale:
        return _format_log_ratios(values, interval)
    if studies:
        values = [to_display_scale(studies, value) for value in values]
        interval = (to_display_scale(studies, interval[0]), to_display_scale(studies, interval[1]))
    decimals = _count_decimals(interval)
    format_spec = f"z.{max(decimals, 0)}f" if -6 < decimals < 9 else "z.4g"
    return [format(value, format_spec) if math.isfinite(value) else "not finite" for value in values]


def format_estimate(estimate: float, interval: Interval, studies: Studies | None = None) -> str:
    """Return "estimate (low to high)", on the display scale of `studies` if that is given."""
    return "{} ({} to {})".format(*format_values([estimate, *interval], interval, studies))


def format_ratio(log_estimate: float, log_interval: Interval) -> str:
    """Return "ratio (low to high)" from values on the log scale."""
    return "{} ({} to {})".format(*_format_log_ratios([log_estimate, *log_interval], log_interval))


def _format_log_ratios(log_values: list[float], log_interval: Interval) -> list[str]:
    digits = min(max(3, _count_decimals(log_interval)), 12)
    ratios = (math.exp(min(value, _MAX_EXP_ARGUMENT)) for value in log_values)
    return [
        f"{ratio:.0f}" if 10**digits - 1 < ratio < 1e6 else f"{ratio:#.{digits}g}".removesuffix(".")
        for ratio in ratios
    ]


def _count_decimals(interval: Interval) -> int:
    """Return the number of decimals that shows the width of `interval` to three significant digits."""
    low, high = interval
    return 2 - math.floor(math.log10(high - low or abs(low) or 1.0))


def format_proportion(estimate: float | None, interval: Interval, decimals: int = 3) -> str:
    """Return "estimate (low to high)" for a sensitivity or specificity, or "low to high" if it is None."""
    limits = " to ".join(format_column_value(limit, decimals) for limit in interval)
    return limits if estimate is None else f"{format_column_value(estimate, decimals)} ({limits})"


def format_accuracy(pooled: Bivariate) -> list[str]:
    """Return the pooled sensitivity and specificity, each with its interval."""
    return [format_proportion(proportion.estimate, proportion.interval) for proportion in pooled.proportions]


def format_pooled_effect(fit: FitData) -> str:
    """Return the overall estimate and its interval on the display scale."""
    if isinstance(fit, ConventionalData):
        return format_estimate(fit.effect.estimate, fit.effect.interval, fit.studies)
    if isinstance(fit, AccuracyData):
        return " and ".join(format_accuracy(fit.pooled))
    if isinstance(fit, BayesianData) and fit.mu:
        return format_estimate(fit.mu.median, fit.mu.interval, fit.studies)
    return "not pooled"


def format_posterior_probability(probability: float) -> str:
    if probability < 1e-4:
        return "< 0.0001"
    return "> 0.9999" if probability > 1 - 1e-4 else f"{probability:.4f}"


def format_q_test(q: float, df: int, p_value: float | None) -> str:
    return f"Q = {q:.2f} on {df} df, {format_p_value(p_value)}"


def format_subgroup_test(test: SubgroupTest) -> str:
    return f"Between subgroups: {format_q_test(test.q, test.df, test.p_value)}"


def format_fraction(events: float, total: float) -> str:
    """Return "events/total". Unlike a number of subjects, a person-time `total` may have decimals."""
    return f"{events:,.0f}/{total:,.0f}" if total >= 1000 else f"{events:,.0f}/{total:.4g}"


def compute_study_intervals(studies: Studies, level: float) -> list[tuple[float, Interval]]:
    """Return each row's estimate and interval on the analysis scale: exact for a proportion, else Wald."""
    if studies.kind == "proportions":
        events, totals = studies.raw_data.T
        columns = scipy.special.logit([events / totals, *compute_exact_interval(events, totals, level)])
    else:
        half_widths = compute_critical_value(level) * np.sqrt(studies.variance)
        columns = studies.estimate + np.outer([0, -1, 1], half_widths)
    return [(estimate, (low, high)) for estimate, low, high in columns.T.tolist()]


def compute_study_accuracy(studies: Studies, level: float) -> list[list[StudyProportion | None]]:
    """Return each row's sensitivity, then each row's specificity. An entry is None if its total is 0."""
    tp, fp, fn, tn = studies.raw_data.T
    return [_compute_proportions(tp, tp + fn, level), _compute_proportions(tn, tn + fp, level)]


def _compute_proportions(
    event_counts: np.ndarray, totals: np.ndarray, level: float
) -> list[StudyProportion | None]:
    rows = np.column_stack([event_counts, totals, *compute_exact_interval(event_counts, totals, level)])
    return [
        StudyProportion(format_fraction(events, total), events / total, (low, high)) if total else None
        for events, total, low, high in rows.tolist()
    ]
