"""Parsing of the confidence limits after a ratio or difference, in the notations that papers use."""

import re
from fractions import Fraction
from typing import NamedTuple

from lepcvx.errors import InputError
from lepcvx.evidence.figure import DEFAULT_CONFIDENCE_LEVEL
from lepcvx.formats.numerals import scan_number

# Only this many characters of a remark are searched, which bounds the time of the patterns.
_MAX_SEARCH_LENGTH = 500

_LIMIT_PATTERN = r"[-+−–]?(?:\d+/\d+|(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[-+]?\d+)?)(?!\.?\d)(?:\s*+[%‰])?"
# The second dash is a sign in `-0.05 -0.02`, and a separator in `1.4-3.1` and `1.4 - 3.1`.
_SEPARATOR_PATTERN = r"\s*+(?:to|and|bis|tot|[aà]|[,;~]|\.\.)\s*+|[-‐‑‒–—−]\s*+|\s++[-‐‑‒–—−]\s++|\s++"
# The first comma of `1,4 jusqu'à 3,1` is a decimal mark, not a separator.
_DECIMAL_COMMA_PATTERN = r",\d++(?![.,]\d)[^\d)\];]{1,12}+\d++,\d"
_PAIR_PATTERN = (
    rf"(?!9[059]\s*+%\s++\d)(?P<low>{_LIMIT_PATTERN})(?!{_DECIMAL_COMMA_PATTERN})"
    rf"(?:{_SEPARATOR_PATTERN})(?P<high>{_LIMIT_PATTERN})"
)
_LEVEL_PATTERN = r"[1-9]\d(?:[.,]\d+)?"
_INTERVAL_NAME_PATTERN = (
    r"(?:c\.?\s?[il]\.?|cri|ic|ki|ui"
    r"|(?:confidence|credible|uncertainty)\s++(?:interval|limit)s?(?:\s*+[\[(]ci[\])])?)"
)
# The level may also follow the name, as in CI95 or CI 95%. The lookahead excludes a lower limit.
_TRAILING_LEVEL_PATTERN = (
    rf"[\s_]*+(?P<trailing_level>{_LEVEL_PATTERN}\s*+%|9[059](?=[:=]|\s++[-−\d(\[]))"
    r"(?!\s*+(?:to|[-–,;]\s*+[\d.]++%))"
)
_LABEL_PATTERN = (
    rf"(?:(?P<level>{_LEVEL_PATTERN})\s*+%?[\s-]*+{_INTERVAL_NAME_PATTERN}"
    rf"|{_INTERVAL_NAME_PATTERN}(?:{_TRAILING_LEVEL_PATTERN})?)"
)
_P_VALUE_OR_SIZE_PATTERN = r"[pn]\s*+[=<>≤]\s*+[\d.,]++"
# Limits with a leading label, such as 95% CI, may follow a few words.
_LABELLED_LIMITS = re.compile(
    rf"(?:{_P_VALUE_OR_SIZE_PATTERN}|\D){{0,80}}?(?<![^\W\d]){_LABEL_PATTERN}"
    rf"[\s:=,(\[]*+(?:(?:of|from|between)\s++)?{_PAIR_PATTERN}",
    re.IGNORECASE,
)
# Other limits must follow the value directly, and only a label or punctuation may follow them.
_UNLABELLED_LIMITS = re.compile(
    rf"\*{{0,3}}(?:\s*+[(\[,;]\s*+|\s++){_PAIR_PATTERN}"
    rf"(?:[\s)\](,;]*+{_LABEL_PATTERN}(?=\s*+(?:[)\],;]|$))|(?=\s*+(?:[)\],;*]|$)))",
    re.IGNORECASE,
)
UNPARSED_LIMITS_MESSAGE = (
    "the confidence limits cannot be read; write them like = 2.1 (95% CI 1.4 to 3.1), or put them after a # "
    "to weight the figure by its study's size"
)


class ParsedConfidenceLimits(NamedTuple):
    """The lower and upper limit, their confidence level, and the text of the remark around them."""

    bounds: tuple[Fraction, Fraction]
    level: Fraction
    remark: str


def parse_confidence_limits(remark: str, value_text: str, is_ratio: bool) -> ParsedConfidenceLimits | None:
    """Return the limits in `remark`, or None. `value_text` determines their decimal mark and unit."""
    labelled = _LABELLED_LIMITS.match(remark[:_MAX_SEARCH_LENGTH])
    match = labelled or _UNLABELLED_LIMITS.match(remark[:_MAX_SEARCH_LENGTH])
    if not match:
        return None
    texts = [match["low"], match["high"]]
    if not labelled and all(re.fullmatch(r"(19|20)\d\d", text) for text in texts):  # A range of years.
        return None
    # A unit on the value or on either limit applies to both limits.
    all_text = " ".join([value_text, *texts])
    divisor = 1000 if "‰" in all_text else 100 if re.search(r"%|per ?cent", all_text, re.IGNORECASE) else 1
    if is_ratio:  # A ratio is positive, so a dash before the upper limit is a separator.
        texts[1] = texts[1].lstrip("-−–")
    mark = "," if "," in value_text else "."
    try:
        low, high = (_parse_number(text.rstrip("%‰"), mark) / divisor for text in texts)
    except InputError:  # For example, a date.
        return None
    level_text = match["level"] or match["trailing_level"]
    level = _parse_number(level_text.rstrip("% "), mark) / 100 if level_text else DEFAULT_CONFIDENCE_LEVEL
    leading_text = re.split(r"\d", remark, maxsplit=1)[0]
    return ParsedConfidenceLimits((low, high), level, f"{leading_text} {remark[match.end() :]}")


def is_like_confidence_limits(remark: str, value: Fraction) -> bool:
    """Return whether `remark` has an interval label with a number, or starts with decimals around `value`."""
    text = re.sub(rf"(?i)\b{_P_VALUE_OR_SIZE_PATTERN}|\b9[059]\s*+%", "", remark[:_MAX_SEARCH_LENGTH])
    if re.match(rf"(?i)\D*(?<![^\W\d]){_INTERVAL_NAME_PATTERN}[\s:=,(\[]*+[-−–<>]?\.?\d", text):
        return True
    pair = re.match(r"\D*?(\d*[.,·]?\d+)(?![.,·]?\d)\D{1,12}?(\d*[.,·]?\d+)", text)
    if not pair or "".join(pair.groups()).isdigit():
        return False
    low, high = (Fraction(re.sub("[,·]", ".", number)) for number in pair.groups())
    return low < value < high


def _parse_number(text: str, mark: str) -> Fraction:
    scanned = scan_number(text.strip(), mark)
    if not scanned or scanned[1]:
        raise InputError(f"{text} is not a number")
    return scanned[0].value
