"""Exact rational numbers, with the precision at which they were reported."""

import math
from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import NamedTuple, cast

from lepcvx.errors import InputError, validate_type

ZERO = Fraction(0)
# A float with more significant digits than this is taken to be computed rather than typed.
_MAX_TYPED_DIGITS = 12

type NumberLike = int | float | Fraction | Decimal | tuple[int, int]


class ReportedNumber(NamedTuple):
    """An exact `value` with its precision. `rounding` and `out_of` are as in `Figure`."""

    value: Fraction
    rounding: Fraction = ZERO
    out_of: int | None = None


def to_reported_number(value: object, parameter: str = "value") -> ReportedNumber:
    """Convert `value`, the argument for `parameter`, to an exact number with its precision.

    The pair (7, 70) is a count and its total, 0.333 has a rounding of 0.0005, and the float 1/3 is exact.
    """
    if isinstance(value, Rational):
        return ReportedNumber(Fraction(int(value.numerator), int(value.denominator)))
    if isinstance(value, tuple | list) and len(value) == 2:
        count, total = (to_reported_number(item, parameter).value for item in value)
        if total <= 0 or count.denominator != 1 or total.denominator != 1:
            raise InputError(f"{value!r} is not a count out of a positive total, such as (7, 70)")
        return ReportedNumber(count / total, out_of=int(total))
    validate_type(parameter, value, Real | Decimal, "a number, or a count and its total such as (7, 70)")
    if not math.isfinite(cast(float, value)):
        raise InputError(f"{value!r} is not a finite number, or a count and its total such as (7, 70)")
    decimal = Decimal(str(value))
    exact = Fraction(decimal)
    if exact.denominator == 1:
        return ReportedNumber(exact)
    _, digits, exponent = decimal.as_tuple()
    if len(digits) > _MAX_TYPED_DIGITS and not isinstance(value, Decimal):
        simplified = exact.limit_denominator(10**7)
        if math.isclose(simplified, exact, rel_tol=1e-15):
            return ReportedNumber(simplified)
    return ReportedNumber(exact, Fraction(10) ** int(exponent) / 2)


def to_fraction(value: object, parameter: str = "value") -> Fraction:
    """Convert `value` as `to_reported_number` does, and discard its precision."""
    return value if type(value) is Fraction else to_reported_number(value, parameter).value


def format_decimal(value: Fraction, decimals: int) -> str:
    """Format `value`, which has at most `decimals` decimal digits, with exactly that many."""
    digits = str(abs(value) * 10**decimals)
    sign = "-" if value < 0 else ""
    if decimals > 20 and len(digits) < decimals:
        return f"{sign}{digits}e-{decimals}"
    digits = digits.zfill(decimals + 1)
    return f"{sign}{digits[:-decimals]}.{digits[-decimals:]}"


def format_exact(value: Fraction) -> str:
    """Format `value` without loss: as an integer, else a terminating decimal, else a fraction."""
    if value.denominator == 1:
        return str(value)
    decimals = next((count for count in range(1, 101) if 10**count % value.denominator == 0), None)
    return str(value) if decimals is None else format_decimal(value, decimals)


def get_common_precision(low: ReportedNumber, high: ReportedNumber) -> tuple[Fraction, int | None]:
    """Return the `rounding` and `out_of` that hold for both ends of a range."""
    return min(low.rounding, high.rounding), low.out_of if low.out_of == high.out_of else None
