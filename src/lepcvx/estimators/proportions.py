"""Pool one proportion, or a test's sensitivity with its specificity, from counts."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import scipy
from numpy.typing import ArrayLike

from lepcvx.errors import InputError, describe_option, validate_type
from lepcvx.estimators.binomial import NewtonStart, fit_binomial_model
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.intervals import ConfidenceLimits, compute_exact_interval
from lepcvx.estimators.numerics import FloatArray, IndexArray

# The minimum for a prediction interval, and for a correlation between studies.
MIN_STUDIES_FOR_PREDICTION = 3

type Matrix2x2 = tuple[tuple[float, float], tuple[float, float]]


@dataclass(frozen=True)
class Proportion:
    """The proportion in the median study. `tau2` is the variance of the log odds between studies."""

    estimate: float
    interval: ConfidenceLimits
    # For a new study. None with fewer than three studies, or if all were 0% or all 100%.
    prediction_interval: ConfidenceLimits | None
    tau2: float
    # The number of studies with a positive total.
    studies: int


@dataclass(frozen=True)
class Bivariate:
    """Sensitivity and specificity. The matrices are on the log-odds scale, with sensitivity first."""

    sensitivity: Proportion
    specificity: Proportion
    level: float
    # The covariance of the two means, and that between studies. A mean at 0% or 100% has infinite variance.
    covariance: Matrix2x2
    between: Matrix2x2

    @property
    def proportions(self) -> tuple[Proportion, Proportion]:
        return self.sensitivity, self.specificity

    @property
    def studies(self) -> int:
        """The smaller of the study counts of sensitivity and specificity."""
        return min(self.sensitivity.studies, self.specificity.studies)

    @property
    def means(self) -> FloatArray:
        """The mean log odds of sensitivity and specificity."""
        return np.asarray(scipy.special.logit([self.sensitivity.estimate, self.specificity.estimate]))

    @property
    def correlation(self) -> float | None:
        """The correlation of the two log odds between studies, or None if either variance is 0."""
        variance_product = self.between[0][0] * self.between[1][1]
        if not variance_product:
            return None
        return max(-1.0, min(1.0, self.between[0][1] / math.sqrt(variance_product)))

    def region(self, prediction: bool = False) -> FloatArray | None:
        """Return the boundary of the confidence region, or of the `prediction` region.

        Each row is a sensitivity and a specificity. The result is None with fewer than three studies, or if
        a mean is at 0% or 100%.
        """
        df = self.studies - 2
        if df < 1 or not np.isfinite(self.means).all():
            return None
        # The squared radius is twice the quantile of F(2, df) (Harbord et al. 2007), in closed form.
        radius = math.sqrt(df * ((1 - self.level) ** (-2 / df) - 1))
        covariance: np.ndarray = np.array(self.covariance) + prediction * np.array(self.between)
        cholesky = np.linalg.cholesky(covariance)
        angle = np.linspace(0, 2 * np.pi, 361)
        return scipy.special.expit(
            self.means + radius * np.column_stack([np.cos(angle), np.sin(angle)]) @ cholesky.T
        )


def proportion(events: ArrayLike, totals: ArrayLike, *, level: float = 0.95) -> Proportion:
    """Pool one proportion: binomial counts, with log odds that are normal across studies.

    events, totals: one count per study. A study with a total of 0 is ignored.
    level: the confidence level. Intervals use Student's t on one less than the number of studies.
    """
    _validate_level(level)
    event_counts, total_counts = _validate_counts(events=events, totals=totals)
    if (event_counts > total_counts).any():
        raise InputError("a study has more events than its total")
    proportions, _, _ = _fit_proportions(event_counts[:, None], (total_counts - event_counts)[:, None], level)
    return proportions[0]


def bivariate(
    tp: ArrayLike, fp: ArrayLike, fn: ArrayLike, tn: ArrayLike, *, level: float = 0.95
) -> Bivariate:
    """Pool sensitivity and specificity together, by the bivariate binomial model (Chu and Cole 2006).

    tp, fp, fn, tn: one count per study. Give 0 for both counts of a group that a study lacks.
    level: the confidence level of the intervals and regions.
    """
    _validate_level(level)
    return fit_bivariate(_validate_counts(tp=tp, fp=fp, fn=fn, tn=tn).T, level)


def fit_bivariate(
    counts: FloatArray,
    level: float,
    random_effects: bool = True,
    use_wald: bool = False,
    study_index: IndexArray | None = None,
    start: NewtonStart | None = None,
) -> Bivariate:
    """Fit the bivariate model to `counts` of shape (rows, 4), with columns TP, FP, FN and TN.

    use_wald: whether a random-effects fit gives Wald intervals rather than Student's t.
    study_index: each row's study, or None if the rows are independent.
    start: an item of `compute_omission_starts`, if `counts` are the rows without that study.
    """
    (sensitivity, specificity), covariance, between = _fit_proportions(
        counts[:, [0, 3]], counts[:, [2, 1]], level, random_effects, use_wald, study_index, start
    )
    return Bivariate(sensitivity, specificity, level, _to_tuples(covariance), _to_tuples(between))


def _fit_proportions(
    events: FloatArray,
    non_events: FloatArray,
    level: float,
    random_effects: bool = True,
    use_wald: bool = False,
    study_index: IndexArray | None = None,
    start: NewtonStart | None = None,
) -> tuple[list[Proportion], FloatArray, FloatArray]:
    """Return each outcome's proportion, the covariance of the mean log odds, and that between studies.

    `events` and `non_events` have shape (rows, outcomes).
    """
    totals = events + non_events
    if not totals.any(axis=0).all():
        raise InputError("no study has any subject in one of the groups")
    row_count, outcome_count = events.shape
    study_labels = np.arange(row_count) if study_index is None else study_index
    study_counts = np.array([len(set(study_labels[column > 0])) for column in totals.T])
    finite_outcomes = np.flatnonzero(events.any(axis=0) & non_events.any(axis=0))
    means = np.where(events.any(axis=0), np.inf, -np.inf)
    covariance = np.diag(np.full(outcome_count, np.inf))
    between = np.zeros((outcome_count, outcome_count))
    # With too few studies to estimate a correlation, each outcome is fitted separately.
    is_joint = len(finite_outcomes) and study_counts.min() >= MIN_STUDIES_FOR_PREDICTION
    for outcomes in [finite_outcomes] if is_joint else finite_outcomes[:, None]:
        has_variance = random_effects and int(study_counts[outcomes].min()) > 1
        fit = fit_binomial_model(
            events[:, outcomes],
            non_events[:, outcomes],
            np.ones((row_count, 1)),
            has_variance,
            study_index if has_variance else None,
            start,
        )
        block = np.ix_(outcomes, outcomes)
        means[outcomes] = fit.coefficients
        covariance[block] = fit.covariance
        between[block] = fit.between_covariance

    def build_proportion(outcome: int) -> Proportion:
        mean = means[outcome]
        study_count = int(study_counts[outcome])
        if outcome not in finite_outcomes:
            # At 0% or 100% the likelihood has no finite maximum, so the normal approximation does not apply.
            lower, upper = compute_exact_interval(events[:, outcome].sum(), totals[:, outcome].sum(), level)
            return Proportion(float(mean > 0), (float(lower), float(upper)), None, 0.0, study_count)
        tau2 = float(between[outcome, outcome])
        standard_errors = np.sqrt(covariance[outcome, outcome] + np.array([0, tau2]))
        df = study_count - 1 if random_effects and not use_wald else 0
        limits = mean + compute_critical_value(level, df) * np.outer(standard_errors, [-1, 1])
        interval, prediction = _to_tuples(scipy.special.expit(limits))
        can_predict = random_effects and study_count >= MIN_STUDIES_FOR_PREDICTION
        return Proportion(
            float(scipy.special.expit(mean)), interval, prediction if can_predict else None, tau2, study_count
        )

    return [build_proportion(outcome) for outcome in range(outcome_count)], covariance, between


def _to_tuples(matrix: FloatArray) -> Matrix2x2:
    (a, b), (c, d) = matrix.tolist()
    return (a, b), (c, d)


def _validate_level(level: float) -> None:
    validate_type("level", level, Real, "a number")
    if not 0 < level < 1:
        message = f"{describe_option('level')} must be between 0 and 1, such as 0.95, not {level}"
        raise InputError(message, option="level")


def _validate_counts(**columns: ArrayLike) -> FloatArray:
    """Return `columns` as the rows of one array of finite, non-negative counts."""
    error = InputError(f"{', '.join(columns)} must be lists of the same length, of counts from 0 up")
    try:
        counts = np.array(list(columns.values()), float)
    except TypeError, ValueError:
        raise error from None
    if counts.ndim != 2 or not (np.isfinite(counts) & (counts >= 0)).all():
        raise error
    return counts
