"""Effect sizes and their sampling variances from the summary data of each study.

`counts` has shape (rows, 4): the events and total of the treated arm, then those of the control arm.
Each `compute_*` function returns (estimate, variance), with ratios on the log scale.
"""

import math

import numpy as np

from lepcvx.estimators.numerics import FloatArray


def split_cells(counts: FloatArray) -> FloatArray:
    """Return the 2x2 cells with shape (4, rows): treated events and non-events, then the controls'."""
    a, n1, c, n2 = counts.T
    return np.array([a, n1 - a, c, n2 - c])


def correct_counts(counts: FloatArray, correction: float) -> FloatArray:
    """Return `counts` with `correction` added to each cell of every table that has a zero."""
    has_zero = (split_cells(counts) == 0).any(axis=0)
    return counts + correction * np.outer(has_zero, [1, 2, 1, 2])


def compute_count_effects(
    counts: FloatArray, measure: str, correction: float
) -> tuple[FloatArray, FloatArray]:
    """Compute the `measure` "OR", "RR" or "RD", adding `correction` to each cell of a table with a zero."""
    cells = split_cells(counts)
    a, b, c, d = cells + correction * (cells == 0).any(axis=0)
    n1 = a + b
    n2 = c + d
    if measure == "OR":
        return np.log(a * d / (b * c)), 1 / a + 1 / b + 1 / c + 1 / d
    if measure == "RR":
        return np.log(a * n2 / (c * n1)), b / (a * n1) + d / (c * n2)
    return a / n1 - c / n2, a * b / n1**3 + c * d / n2**3


def compute_peto_effects(counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute observed minus expected treated events, over their variance (Yusuf et al. 1985)."""
    a, n1, c, n2 = counts.T
    n = n1 + n2
    events = a + c
    variance = n1 * n2 * events * (n - events) / (n**2 * (n - 1))
    return (a - events * n1 / n) / variance, 1 / variance


def compute_mean_effects(arms: FloatArray, measure: str) -> tuple[FloatArray, FloatArray]:
    """Compute the `measure` "MD", or "SMD" as Hedges' g with the exact bias correction.

    `arms` has shape (rows, 6): the mean, SD and size of the treated arm, then those of the control arm.
    """
    m1, sd1, n1, m2, sd2, n2 = arms.T
    if measure == "MD":
        return m1 - m2, sd1**2 / n1 + sd2**2 / n2
    dfs = n1 + n2 - 2
    gamma_ratio = np.exp(
        [math.lgamma(df / 2) - math.lgamma((df - 1) / 2) if df > 1 else math.nan for df in dfs]
    )
    g = (m1 - m2) * gamma_ratio / np.sqrt(((n1 - 1) * sd1**2 + (n2 - 1) * sd2**2) / 2)
    return g, 1 / n1 + 1 / n2 + g**2 / (2 * (n1 + n2))


def compute_revman_smd(arms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute Hedges' g with RevMan's approximate bias correction and variance. `arms` is as above."""
    m1, sd1, n1, m2, sd2, n2 = arms.T
    n = np.where(n1 + n2 > 3, n1 + n2, np.nan)
    pooled_sd = np.sqrt(((n1 - 1) * sd1**2 + (n2 - 1) * sd2**2) / (n - 2))
    g = (m1 - m2) / pooled_sd * (1 - 3 / (4 * n - 9))
    return g, 1 / n1 + 1 / n2 + g**2 / (2 * (n - 3.94))


def compute_rate_effects(rates: FloatArray, measure: str, correction: float) -> tuple[FloatArray, FloatArray]:
    """Compute the `measure` "IR" (log rate) of one arm, or "IRR" or "IRD" of two.

    `rates` holds the events and person-time of each arm. If an arm has no events, `correction` is added to
    the events of every arm in its row.
    """
    events = rates[:, ::2] + correction * (rates[:, ::2] == 0).any(axis=1, keepdims=True)
    person_time = rates[:, 1::2]
    contrast = np.array([1.0, -1.0])[: events.shape[1]]
    if measure == "IRD":
        return events / person_time @ contrast, (events / person_time**2).sum(axis=1)
    return np.log(events / person_time) @ contrast, (1 / events).sum(axis=1)


def compute_log_odds(events: FloatArray, totals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the log odds of `events / totals`, adding 0.5 to both counts of a row with a zero."""
    cells = np.array([events, totals - events])
    corrected_events, corrected_non_events = cells + 0.5 * (cells == 0).any(axis=0)
    return np.log(corrected_events / corrected_non_events), 1 / corrected_events + 1 / corrected_non_events
