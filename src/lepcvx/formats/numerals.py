"""Parsing of decimals, percentages and fractions, with any locale's decimal and grouping marks."""

import re
from fractions import Fraction
from functools import cache

from lepcvx.errors import InputError, LimitError, quote_excerpt
from lepcvx.evidence.number import ZERO, ReportedNumber

MAX_DIGITS = 60
MAX_EXPONENT = 100

_GROUP_SEPARATORS = "\u00a0\u202f\u2009\u2007'’"
# Digits with any marks between them, which `_split_mantissa` interprets. An ordinary space separates
# thousands only where no remark follows.
_MANTISSA_PATTERN = (
    r"[1-9]\d{0,2}(?: \d{3})++(?=\s*+(?:/|$))"
    rf"|\.?\d++(?:[.,]\d++|[{_GROUP_SEPARATORS}]\d{{3}}(?!\d))*+"
)
_NUMERAL_PATTERN = rf"({_MANTISSA_PATTERN})(?:\.?[eE]([-+−]?\d++))?"
_NUMBER = re.compile(
    rf"([-+−–]?){_NUMERAL_PATTERN}(?:\s*+[/⁄∕]\s*+{_NUMERAL_PATTERN}|\s*+(%|‰|(?i:per ?cent)\b))?"
)
# Fast path for 0.25, 7 and 7/70, which are unambiguous and make up nearly all of a large file.
_SIMPLE_NUMBER = re.compile(r"0\.(\d{1,30})|(\d{1,30})(?:/([1-9]\d{0,29}))?")
_UNGROUPED = re.compile(r"(\d*)\.?(\d*)")
_GROUPED = re.compile(
    rf"([1-9]\d{{0,2}}(?:([., {_GROUP_SEPARATORS}])\d{{3}})(?:\2\d{{3}})*)(?:(?!\2)[.,](\d+))?"
)
_INDIAN_GROUPED = re.compile(r"[1-9]\d?(?:,\d\d)+,\d{3}")
# One mark before exactly three digits can be a decimal mark or a thousands separator.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def scan_number(text: str, mark: str | None) -> tuple[ReportedNumber, str] | None:
    """Return the number, percentage or fraction at the start of `text`, and the remaining text.

    `mark` resolves the ambiguous forms:

        mark        1.250       1,250
        "."         decimal     thousands
        ","         thousands   decimal
        "decimal"   decimal     decimal
        "count"     error       thousands
        None        decimal     error

    The result is None if `text` does not start with a number.
    """
    if simple := _SIMPLE_NUMBER.fullmatch(text):
        decimals, count, total = simple.groups()
        if decimals:
            value = Fraction(int(decimals), 10 ** len(decimals))
            return ReportedNumber(value, _compute_rounding(len(decimals))), ""
        if not total:
            return ReportedNumber(Fraction(int(count))), ""
        return ReportedNumber(Fraction(int(count), int(total)), ZERO, int(total)), ""
    match = _NUMBER.match(text)
    if not match:
        return None
    sign, mantissa, exponent, divisor, divisor_exponent, unit = match.groups()
    numerator, power = _parse_numeral(mantissa, exponent, "count" if divisor else "decimal" if unit else mark)
    if sign not in ("", "+"):
        numerator = -numerator
    remainder = text[match.end() :]
    if divisor:
        denominator, divisor_power = _parse_numeral(divisor, divisor_exponent, "count")
        if not denominator:
            raise InputError(
                f"{quote_excerpt(match[0])} divides by zero; leave out a figure that counts nobody"
            )
        value = Fraction(numerator, denominator)
        if not power and not divisor_power:
            return ReportedNumber(value, ZERO, denominator), remainder
        return ReportedNumber(value * Fraction(10) ** (power - divisor_power)), remainder
    if unit:
        power -= 3 if unit == "‰" else 2
    if power >= 0:
        return ReportedNumber(Fraction(numerator * 10**power)), remainder
    return ReportedNumber(Fraction(numerator, 10**-power), _compute_rounding(-power)), remainder


def detect_decimal_mark(text: str) -> str | None:
    """Return the decimal mark of the number `text`, or None if it has none or is ambiguous."""
    match = re.fullmatch(r"[-+−–]?(?:\d*|\d{1,3}(?:[.,]\d{3})+)([.,])\d+\s*%?", text)
    if not match or text.count(match[1]) > 1 or _AMBIGUOUS.fullmatch(text.lstrip("-+−–").rstrip("% ")):
        return None
    return match[1]


@cache
def _compute_rounding(decimal_count: int) -> Fraction:
    """Return half a unit in the last of `decimal_count` decimal digits."""
    return Fraction(1, 2 * 10**decimal_count)


def _parse_numeral(mantissa: str, exponent: str | None, mark: str | None) -> tuple[int, int]:
    """Return integers (n, power) such that the numeral equals n * 10**power."""
    if len(mantissa) > MAX_DIGITS:
        raise LimitError(f"a number may have at most {MAX_DIGITS} digits; round {quote_excerpt(mantissa)}")
    integer_part, decimals = _split_mantissa(mantissa, "decimal" if exponent else mark)
    exponent = (exponent or "0").replace("−", "-")
    if len(exponent) > 6 or abs(int(exponent)) > MAX_EXPONENT:
        raise LimitError(f"an exponent must lie between -{MAX_EXPONENT} and {MAX_EXPONENT}")
    power = int(exponent)
    if len(integer_part) + power > MAX_DIGITS:
        raise LimitError(f"a number must be below 1e{MAX_DIGITS}")
    return int(integer_part + decimals), power - len(decimals)


def _split_mantissa(mantissa: str, mark: str | None) -> tuple[str, str]:
    """Return the digits before and after the decimal mark. `mark` is as for `scan_number`."""
    if ambiguous := _AMBIGUOUS.fullmatch(mantissa):
        separator = ambiguous[1]
        leading, trailing = mantissa.split(separator)
        if (mark, separator) in (("count", "."), (None, ",")):
            raise InputError(
                f"{mantissa} could have a decimal mark or a thousands mark; write {leading}{trailing}, "
                f"or {leading}.{trailing}0 for the decimal"
            )
        return (leading, trailing) if mark in (None, "decimal", separator) else (leading + trailing, "")
    if ungrouped := _UNGROUPED.fullmatch(mantissa.replace(",", ".")):
        return ungrouped[1], ungrouped[2]
    if grouped := _GROUPED.fullmatch(mantissa):
        return grouped[1].replace(grouped[2], ""), grouped[3] or ""
    if _INDIAN_GROUPED.fullmatch(mantissa):
        return mantissa.replace(",", ""), ""
    raise InputError(f"{quote_excerpt(mantissa)} is not a number; write it like 1250 or 0.25")
