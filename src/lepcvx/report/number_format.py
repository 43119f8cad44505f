"""Round and format numbers for display. JSON, CSV and the listing do not use these formats."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from lepcvx.summary import Answer, Interval

# Smaller magnitudes are treated as round-off error.
ROUNDOFF_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ColumnFormat:
    """Formats the values of one column to a common number of `decimals`."""

    decimals: int
    is_ratio: bool = False

    @classmethod
    def from_answers(cls, *answers: Answer) -> Self:
        """Return the format with the smallest decimal count that any of `answers` needs."""
        return cls(min(map(choose_column_decimals, answers)), answers[0].kind == "ratio")

    def format_value(self, value: float) -> str:
        return format_column_value(value, self.decimals, self.is_ratio)

    def format_bounds(self, bounds: Interval) -> str:
        return " to ".join(map(self.format_value, bounds))

    def format_range(self, answer: Answer) -> str:
        """Format the range of an `answer` that is not nearly fixed."""
        if not answer.informed:
            return "not informed"
        return f"not fixed: {self.format_bounds(answer.range)}" if answer.range else "range unknown"

    def format_with_interval(self, value: float, interval: Interval | None) -> str:
        return self.format_value(value) + (f" ({self.format_bounds(interval)})" if interval else "")

    def format_answer(self, answer: Answer) -> str:
        """Format the estimate of `answer` with its interval if it is reportable, and otherwise its status."""
        if answer.infinite:
            return self.format_with_interval(math.inf, answer.interval)
        if answer.estimate is None:
            return describe_missing_estimate(answer)
        if answer.nearly_fixed:
            return self.format_with_interval(answer.estimate, answer.interval)
        return self.format_range(answer)

    def format_direct(self, answer: Answer) -> str:
        """Format the direct estimate of `answer`, if it has one, with an asterisk on a conflict."""
        if not answer.direct:
            return ""
        return (
            self.format_with_interval(answer.direct.estimate, answer.direct.interval) + " *" * answer.conflict
        )


def describe_missing_estimate(answer: Answer) -> str:
    """Return the reason why `answer.estimate` is None, in a word or two."""
    if answer.failed:
        return "not computed"
    if not answer.informed:
        return "not informed"
    return "infinite" if answer.infinite else "undefined"


def format_significant(value: float, digits: int = 4) -> str:
    """Format `value` to at most `digits` significant digits, or to more if it would round to 1."""
    text = _format_decimal(value, 0, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def format_estimate(answer: Answer) -> str:
    """Format the estimate to the second significant digit of the width of its interval or range."""
    if answer.estimate is None:
        return describe_missing_estimate(answer)
    bounds = answer.interval or (None if answer.fixed else answer.range)
    return format_to_precision(answer.estimate, bounds, 4 if answer.fixed else 2)


def format_to_precision(value: float, bounds: Interval | None, default_digits: int = 4) -> str:
    """Format `value` to the second significant digit of the width of `bounds`, if that is finite."""
    width = _compute_width(bounds)
    return (
        _format_decimal(value, _choose_decimals(width), 2)
        if width
        else format_significant(value, default_digits)
    )


def format_point_value(value: float | None, is_fixed: bool) -> str:
    """Format a `value` that has no interval. Unless `is_fixed`, it gets two digits and parentheses."""
    if value is None:
        return "-"
    return format_significant(value) if is_fixed else f"({format_significant(value, 2)})"


def format_interval(bounds: Interval, is_probability: bool = True) -> str:
    """Format both `bounds` to the second significant digit of their difference."""
    width = _compute_width(bounds)
    if not width:
        return " to ".join(format_significant(bound, 3) for bound in bounds)
    if is_probability:
        # Round a bound to 0 or 1 if the distance is negligible relative to the width.
        low, high = (round(bound) if abs(bound - round(bound)) < 1e-3 * width else bound for bound in bounds)
        bounds = low, high
    return " to ".join(_format_decimal(bound, _choose_decimals(width), 2) for bound in bounds)


def choose_column_decimals(answer: Answer) -> int:
    """Return the decimal count that the pooled value needs: at least 2 for a ratio or a value below 10."""
    magnitude = abs(answer.estimate or 0)
    default_width = magnitude if ROUNDOFF_TOLERANCE < magnitude < math.inf else 1.0
    width = (answer.informed and _compute_width(answer.interval)) or default_width
    if answer.conflict and answer.direct:
        width = min(width, _compute_width(answer.direct.interval) or width)
    if answer.is_probability and magnitude > ROUNDOFF_TOLERANCE:
        width = min(width, magnitude)
    return max(_choose_decimals(width), 2 if magnitude < 10 or answer.kind == "ratio" else 0)


def choose_shared_decimals(answers: Iterable[Answer]) -> int:
    """Return the decimal count for a column of probabilities. `format_column_value` extends rare ones."""
    return min(max(map(choose_column_decimals, answers), default=2), 3)


def format_column_value(value: float, decimals: int, is_ratio: bool = False) -> str:
    """Format `value` to the column's decimals, without rounding it to 0 or 1. A large ratio gets fewer."""
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if is_ratio and value > ROUNDOFF_TOLERANCE and abs(value - 1) >= ROUNDOFF_TOLERANCE:
        return _format_decimal(value, decimals - 2 if value >= 100 else decimals - (value >= 10), 2)
    if not (ROUNDOFF_TOLERANCE < value < 1 - ROUNDOFF_TOLERANCE and round(value, decimals) in (0, 1)):
        return f"{value:z.{decimals}f}".replace("-", "−")
    if round(value, decimals + 1) in (0, 1):
        return f"<{0.1**decimals:.{decimals}f}" if value < 0.5 else f">{1 - 0.1**decimals:.{decimals}f}"
    return f"{value:.{decimals + 1}f}"


def format_percent(fraction: float) -> str:
    return "<0.1%" if ROUNDOFF_TOLERANCE < fraction < 0.0005 else f"{fraction:.1%}"


def format_level(confidence_level: float) -> str:
    return f"{100 * confidence_level:g}%"


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` to two significant digits, or to three if it would round to 0.050."""
    if p_value is None:
        return ""
    if p_value < 1e-4:
        return "p < 0.0001"
    digits = 3 if 0.0495 <= p_value < 0.0505 else 2
    return f"p = {p_value:#.{digits}g}"


def format_sample_size(size: float) -> str:
    return f"{size:,.2f}".removesuffix(".00") if 1 <= size < 1e15 else f"{size:.3g}"


def _compute_width(bounds: Interval | None) -> float | None:
    """Return the width of `bounds`, or None if it is missing, negligible or infinite."""
    if not bounds:
        return None
    width = bounds[1] - bounds[0]
    return width if ROUNDOFF_TOLERANCE < width < math.inf else None


def _choose_decimals(width: float) -> int:
    """Return the decimal count that shows two significant digits of `width`."""
    return 1 - math.floor(math.log10(width))


def _format_decimal(value: float, min_decimals: int, min_digits: int) -> str:
    """Format `value` to at least `min_decimals` decimals and `min_digits` significant digits.

    A value strictly between 0 and 1 is never rounded to either.
    """
    if math.isinf(value):
        return "infinity" if value > 0 else "-infinity"
    if abs(value) < ROUNDOFF_TOLERANCE or abs(value - 1) < ROUNDOFF_TOLERANCE:
        return str(round(value))
    decimals = max(min_decimals, min_digits - 1 - math.floor(math.log10(abs(value)) + ROUNDOFF_TOLERANCE))
    if not 1e-6 <= abs(value) < 1e9:
        return f"{value:.{min(min_digits, 3) - 1}e}"
    if value < 1 and round(value, decimals) == 1:
        decimals = -math.floor(math.log10(1 - value))
    return f"{value:.{max(decimals, 0)}f}"
