"""Parsing of a figure line: a quantity, a relation, a value and an optional remark."""

import re

from lepcvx.errors import InputError, LimitError, Source, quote_excerpt
from lepcvx.evidence import Contrast, Figure
from lepcvx.evidence.number import ZERO, ReportedNumber, get_common_precision
from lepcvx.formats.names import IDENTIFIER_PATTERN, QUOTED_PATTERN
from lepcvx.formats.numerals import scan_number
from lepcvx.formats.text.confidence_limits import is_like_confidence_limits, parse_confidence_limits
from lepcvx.formats.text.function_names import (
    CALL_PATTERN,
    FUNCTION_ALIAS_PATTERN,
    PROBABILITY_PREFIX_PATTERN,
    RESERVED_FUNCTION_PATTERN,
)
from lepcvx.formats.text.quantities import QuantityParser
from lepcvx.formats.text.remarks import (
    RELATION_SIGN_PATTERN,
    SECOND_FIGURE_MESSAGE,
    validate_no_second_figure,
    validate_remark,
)

_RELATIONS = {
    **dict.fromkeys(("", "=", "==", ":", ":=", "≈"), "="),
    **dict.fromkeys(("<=", "=<", "≤", "⩽", "≦"), "<="),
    **dict.fromkeys((">=", "=>", "≥", "⩾", "≧"), ">="),
    **dict.fromkeys(("in", "∈"), "in"),
    "<": "<",
    ">": ">",
}
_RANGE_KEYWORD_PATTERN = r"(?:(?i:in)|∈)(?=\s*+(?i:exactly\s*+)?[\[(]\s*+[-+−–]?\.?\d)"
_RELATION = re.compile(
    rf"(?P<sign>{_RANGE_KEYWORD_PATTERN}|{RELATION_SIGN_PATTERN}*+)\s*+(?P<exactly>(?i:exactly)\s*+)?"
)
# Fast path for P(...) = number, which makes up nearly all of a large file.
_SIMPLE_FIGURE = re.compile(r'(P\([^()\[\]{}"]*+\)) *+= *+(\d++(?:/\d++|(?:\.\d++)?(?:e-\d++)?))')
_TOKEN = re.compile(
    rf"(?P<value>{_RANGE_KEYWORD_PATTERN}|!=|≠|{RELATION_SIGN_PATTERN}|(?<!\w)[-+−–]?\.?\d)"
    rf"|{IDENTIFIER_PATTERN}|{QUOTED_PATTERN}|(?P<open>[(\[{{])|(?P<close>[)\]}}])"
)
# The meta-analysis format allows either bracket to be omitted, and the value to be inside the brackets.
_VALUE_IN_BRACKETS = re.compile(
    rf"(?:{PROBABILITY_PREFIX_PATTERN}\s*+)?\((?>(?P<formula>[^()=<>:]*?)"
    rf"(?P<value>(?:{RELATION_SIGN_PATTERN}|(?<![\w.])\.?\d)[^()]*+))(?:\)|(?P<remark>\(.*))?",
    re.DOTALL,
)
# A difference in percentage points, with the unit after the value or after its limits.
_PERCENTAGE_POINTS = re.compile(
    r"^([-+−–]?[\d.,]++)(\s*+[(\[][^()\[\]]*+[)\]]|)\s*+(?:pp|(?:percentage|%)[\s-]?points?)\b", re.IGNORECASE
)
_CONDITIONAL_CALL = re.compile(rf"(?<!\w){CALL_PATTERN}.[^|∣]{{1,200}}+[|∣]")
_MISSING_EVENT_MESSAGE = "a figure starts with its event, as in P(A) = 0.2 or P(A) in [0.1, 0.3]"


def parse_figure(line: str, parser: QuantityParser, source: Source) -> Figure:
    """Parse `line`, which is stripped and has no comment, as a figure located at `source`."""
    if simple := _SIMPLE_FIGURE.fullmatch(line):
        (value, rounding, out_of), _ = parse_value(simple[2], "decimal")
        return Figure(parser.parse_figure_quantity(simple[1]), value, value, rounding, out_of, False, source)
    if line[0].isdecimal():
        return _parse_chained_bounds(line, parser, source)
    quantity_text, relation_text = _split_figure(line)
    quantity = parser.parse_figure_quantity(quantity_text)
    match = _RELATION.match(relation_text)
    assert match  # Every part of the pattern is optional.
    relation = _RELATIONS.get(match["sign"].casefold())
    if relation is None or relation_text.startswith(("!", "≠")):
        raise InputError(
            f"cannot read {quote_excerpt(relation_text)}; a figure takes =, <=, >=, <, > or in [low, high]"
        )

    # Some journals print a raised decimal point.
    value_text = re.sub(r"(?<=\d)·(?=\d)", ".", relation_text[match.end() :])
    if isinstance(quantity, Contrast) and quantity.kind == "risk difference":
        value_text = _PERCENTAGE_POINTS.sub(r"\1%\2", value_text)
    # The comma in 1,250 is ambiguous for a ratio, but can only be a decimal mark in a probability.
    mark = None if isinstance(quantity, Contrast) else "decimal"
    if relation == "in":
        low, high, strict, remark = _parse_range(value_text, mark)
        rounding, out_of = get_common_precision(low, high)
    else:
        low, remark = parse_value(value_text, mark)
        _, rounding, out_of = low
        high = low
        strict = relation in ("<", ">")

    limits = None
    if remark and relation == "=" and isinstance(quantity, Contrast):
        is_ratio = quantity.kind != "risk difference"
        limits = parse_confidence_limits(remark, value_text.removesuffix(remark), is_ratio)
    if limits:
        validate_no_second_figure(limits.remark, parser)
    elif remark:
        validate_remark(low, remark, parser)
    if remark and isinstance(quantity, Contrast):
        _validate_no_second_contrast(quantity_text, remark)

    if match["exactly"]:
        rounding = ZERO
        out_of = None
    lower = None if relation[0] == "<" else low.value
    upper = None if relation[0] == ">" else high.value
    if limits:
        return Figure(quantity, lower, upper, rounding, out_of, strict, source, limits.bounds, limits.level)
    return Figure(quantity, lower, upper, rounding, out_of, strict, source)


def has_unparsed_limits(line: str, figure: Figure) -> bool:
    """Return whether `figure` is a contrast without confidence limits, though `line` appears to give them."""
    if not isinstance(figure.quantity, Contrast) or figure.limits or not figure.is_equality:
        return False
    remark = re.sub(r"^\D*[\d.,·/]+", "", _split_figure(line)[1])
    return is_like_confidence_limits(remark, figure.low or ZERO)


def parse_value(text: str, mark: str | None) -> tuple[ReportedNumber, str]:
    """Return the number at the start of `text`, and the remark after it. `mark` is as for `scan_number`."""
    if scanned := scan_number(text, mark):
        return scanned
    if not text:
        raise InputError("the value is missing; end the line with one, such as = 0.2, = 20% or = 7/70")
    if text.startswith("["):
        raise InputError("write a range with `in`, as in P(A) in [0.7, 0.9]")
    raise InputError(
        f"expected a number, not {quote_excerpt(text)}; "
        "a remark goes after the value, and a level test inside P( )"
    )


def _validate_no_second_contrast(quantity_text: str, remark: str) -> None:
    """Reject a conditional call in the `remark` of a contrast that is written with an alias such as OR."""
    if (
        re.match(FUNCTION_ALIAS_PATTERN, quantity_text)
        and not re.match(RESERVED_FUNCTION_PATTERN, quantity_text)
        and _CONDITIONAL_CALL.search(remark)
    ):
        raise InputError(SECOND_FIGURE_MESSAGE)


def _parse_chained_bounds(line: str, parser: QuantityParser, source: Source) -> Figure:
    """Parse a figure written as 0.1 <= P(A) <= 0.3."""
    low, remainder = parse_value(line, None)
    if sign := re.match(r"\s*+(<=?|≤)\s*+(?=[^\d.])", remainder):
        upper = parse_figure(remainder[sign.end() :], parser, source)
        if upper.low is None and upper.high is not None and upper.strict == (sign[1] == "<"):
            precision = get_common_precision(low, ReportedNumber(upper.high, upper.rounding, upper.out_of))
            return Figure(upper.quantity, low.value, upper.high, *precision, upper.strict, source)
    raise InputError(_MISSING_EVENT_MESSAGE)


def _split_figure(line: str) -> tuple[str, str]:
    """Split `line` before the first relation or number outside brackets, which ends the quantity."""
    depth = 0
    for token in _TOKEN.finditer(line):
        if token.lastgroup == "value" and depth <= 0:
            quantity_text = line[: token.start()].rstrip()
            if not quantity_text:
                raise InputError(_MISSING_EVENT_MESSAGE)
            if depth and "(" not in quantity_text:
                quantity_text = quantity_text.removesuffix(")")
            return quantity_text, line[token.start() :]
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
    match = _VALUE_IN_BRACKETS.fullmatch(line)
    # The value must not be an integer: P(Ill = 1) is a level test with no value, not a probability of 1.
    if match and re.search(r"\d[.,/%]|\.\d|\s/", match["value"]):
        return f"P({match['formula']})", match["value"] + (match["remark"] or "")
    if depth > 0:
        raise InputError("the brackets do not match; close each one before the value")
    return line, ""


def _parse_range(text: str, mark: str | None) -> tuple[ReportedNumber, ReportedNumber, bool, str]:
    """Parse [low, high] or the open interval (low, high), and return (low, high, is_open, remark)."""
    match = re.match(r"\[([^\])]{0,300})\]|\(([^\])]{0,300})\)", text)
    content = (match[1] or match[2] or "") if match else ""
    # With decimal commas, the separator is the one comma that has a valid number on each side.
    separator_pattern = ";" if ";" in content else r",\s" if re.search(r",\s", content) else ","
    candidates = []
    for separator in re.finditer(separator_pattern, content):
        try:
            low = scan_number(content[: separator.start()].strip(), mark)
            high = scan_number(content[separator.end() :].strip(), mark)
        except LimitError:
            raise
        except InputError:
            continue
        if low and high and not low[1] and not high[1]:
            candidates.append((low[0], high[0]))
    if not match or len(candidates) != 1:
        raise InputError("write a range as two numbers in square brackets, as in [0.7, 0.9]")
    return *candidates[0], match[2] is not None, text[match.end() :]
