"""Critical values of two-sided intervals."""

import scipy


def compute_critical_value(level: float, df: int = 0) -> float:
    """Return the half-width at `level` in standard errors: Student's t on `df`, or normal if `df` is 0."""
    probability = (1 + level) / 2
    return float(scipy.special.stdtrit(df, probability) if df else scipy.special.ndtri(probability))
