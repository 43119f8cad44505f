"""Validation of the remark after a value: free text that neither alters the value nor contains a figure."""

import re

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence.formula import normalize_name
from lepcvx.evidence.number import ReportedNumber
from lepcvx.formats.names import IDENTIFIER_PATTERN, QUOTED_PATTERN, SETTING_NAMES, unquote_name
from lepcvx.formats.numerals import scan_number
from lepcvx.formats.text.function_names import PROBABILITY_PREFIX_PATTERN, RESERVED_FUNCTION_PATTERN
from lepcvx.formats.text.quantities import QuantityParser

RELATION_SIGN_PATTERN = r"[=:≈<>≤≥⩽⩾≦≧]"
SECOND_FIGURE_MESSAGE = "this line holds a second figure; give it a line of its own, or put it after a #"

_CALL_WITH_VALUE = re.compile(
    rf"(?<!\w)(?:{PROBABILITY_PREFIX_PATTERN}|{RESERVED_FUNCTION_PATTERN})"
    rf"\s*+[(\[][^)\]]{{0,200}}+[)\]]++\s*+(?:{RELATION_SIGN_PATTERN}|in\b|\.?\d)"
)
_DIRECTIVE_LABEL = re.compile(r"\b(?i:query|impossible)\s*+:")
_NAME_WITH_VALUE = re.compile(
    rf"(?<!\w)({IDENTIFIER_PATTERN}|{QUOTED_PATTERN})[\s)]*+({RELATION_SIGN_PATTERN}*+)\s*+(?=\.?\d)"
)
_NUMBER_CONTINUATION = re.compile(
    r"\w|[%‰]|[.,]\d|\s*+(?:[/⁄∕%|]|(?i:k|thousand|million|per\s++(?:thou|mil|hund)\w++)\b)"
)
_ARITHMETIC_CONTINUATION = re.compile(
    rf"\s*+[-–−+*×]\s*+(?:{PROBABILITY_PREFIX_PATTERN}\s*+\(|\(\s*+[\d.]++\s*+[-+*])"
)
_SECOND_BOUND = re.compile(r"[\s,;&]*+(?i:and|but)?\s*+[<>≤≥]")
# The text between the value and a second number, which is not the level of a confidence interval.
_NUMBER_SEPARATOR = re.compile(
    r"\s*+(?:(?P<range>[-–—−]|to\b|or\b|\.\.)|(?P<count>(?:out\s++)?of\b|in\b|per\b)|(?P<punctuation>[=≈,;.])"
    r"|(?P<operator>[+*×x^:÷\\])|)\s*+(?=\.?\d)(?!\d++\s*+%\s*+C[IL])",
    re.IGNORECASE,
)


def validate_no_second_figure(remark: str, parser: QuantityParser) -> None:
    if contains_figure(remark, parser):
        raise InputError(SECOND_FIGURE_MESSAGE)


def validate_remark(value: ReportedNumber, remark: str, parser: QuantityParser) -> None:
    """Reject a `remark` that contains a figure, or that could be meant as part of `value`."""
    validate_no_second_figure(remark, parser)
    if _NUMBER_CONTINUATION.match(remark):
        raise InputError(
            f"cannot read {quote_excerpt(remark.strip())} as part of the number; write it in full"
        )
    separator = _NUMBER_SEPARATOR.match(remark)
    if (
        _ARITHMETIC_CONTINUATION.match(remark)
        or _SECOND_BOUND.match(remark)
        or (separator and _can_extend_value(value, separator))
    ):
        if separator and separator["count"]:
            raise InputError("write a count as a fraction, such as 1/5, and any remark in brackets")
        raise InputError(
            f"the value is followed by {quote_excerpt(remark.strip())}; give one number or `in [low, high]`, "
            "with any remark in brackets and any level test inside P( )"
        )


def contains_figure(text: str, parser: QuantityParser, *, include_bare: bool = True) -> bool:
    """Return whether `text` contains a figure or a setting.

    include_bare: also detect `Ill 0.2`, `Ill = 1`, a misspelt name with a value, `query:` and `impossible:`.
    """
    if _CALL_WITH_VALUE.search(text) or (include_bare and _DIRECTIVE_LABEL.search(text)):
        return True
    for match in _NAME_WITH_VALUE.finditer(text):
        name = unquote_name(match[1])
        has_equals = match[2] == "="
        if normalize_name(name) in SETTING_NAMES and has_equals:
            return True
        number, remainder = _scan_optional_number(text[match.end() : match.end() + 200])
        if not number or number.value > 1 or not (include_bare or has_equals):
            continue
        if number.rounding or number.out_of:
            if name in parser or (include_bare and has_equals and parser.is_near_variable_name(name)):
                return True
        # `(test 1)` is a remark, even where Test is a variable.
        elif include_bare and name in parser and (has_equals or not remainder.startswith(")")):
            return True
    return False


def _can_extend_value(value: ReportedNumber, separator: re.Match[str]) -> bool:
    """Return whether the number after `separator` could belong to `value`, as in `1 in 5` or `0.2-0.3`."""
    following_text = separator.string[separator.end() :]
    number, remainder = _scan_optional_number(following_text)
    if separator["operator"] or not number:
        return bool(separator["operator"])
    is_integer = not value.rounding and not value.out_of
    is_year = number.value.denominator == 1 and 1900 <= number.value < 2100 and separator[0][-1:].isspace()
    if separator["count"]:
        if "per" in separator["count"].casefold():
            return bool(value.value) and not is_year
        return is_integer and bool(value.value) and not (is_year and value.value > 1)
    if is_year or separator["range"]:
        return not is_year
    is_restatement = (
        abs(number.value - value.value) <= max(number.rounding, value.rounding) and not is_integer
    )
    if is_restatement or not re.match(r"\s++[^\W\d]", remainder):
        return not is_restatement
    # Words follow the number, so it starts a remark unless it could be the last digits of the value.
    is_digit_group = not separator["punctuation"] and re.match(r"\d{3}\b", following_text)
    return bool(is_digit_group and not value.rounding) or (is_integer and value.value <= 1)


def _scan_optional_number(text: str) -> tuple[ReportedNumber | None, str]:
    try:
        return scan_number(text, ".") or (None, text)
    except InputError:  # For example, the date 1.2.2019.
        return None, text
