"""Parsing of single-variable tests: Stage = II, Stage in {I, II}, Age >= 65 and 40 <= Age < 65."""

import re
from collections.abc import Callable
from fractions import Fraction

from lepcvx.errors import InputError, quote_excerpt, suggest_spelling
from lepcvx.evidence import And, Formula, Not, Variable
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import (
    BOOLEAN_SPELLINGS,
    IDENTIFIER_PATTERN,
    LEVEL_PATTERN,
    QUOTED_PATTERN,
    split_levels,
    unquote_name,
)
from lepcvx.formats.numerals import scan_number

_RELATIONS: dict[str, Callable[[Variable, object], Formula]] = {
    **dict.fromkeys(("<=", "=<", "≤", "⩽", "≦"), Variable.__le__),
    **dict.fromkeys((">=", "=>", "≥", "⩾", "≧"), Variable.__ge__),
    "<": Variable.__lt__,
    ">": Variable.__gt__,
}
_REVERSED_SIGNS = str.maketrans("<>≤≥⩽⩾≦≧", "><≥≤⩾⩽≧≦")
_OPERAND_PATTERN = (
    rf"(?:{QUOTED_PATTERN}|{IDENTIFIER_PATTERN}(?![.+\-–])|−?{LEVEL_PATTERN}(?:/\d++|,\d++(?!\w))?)"
)
_RELATION_PATTERN = "|".join(_RELATIONS)

COMPARISON_PATTERN = (
    rf"(?<![\w.+\-–]){_OPERAND_PATTERN}(?:\s*+(?:{_RELATION_PATTERN})\s*+{_OPERAND_PATTERN}){{1,2}}"
)
INEQUALITY_SIGN = re.compile("[<>≤≥⩽⩾≦≧]")


def parse_level_test(
    variable: Variable, equality_sign: str | None, level: str, membership_sign: str | None, braces: str
) -> Formula:
    """Parse `variable equality_sign level` or `variable membership_sign braces`, whichever has its sign."""
    texts = split_levels(braces[1:-1]) if membership_sign else [unquote_name(level)]
    test = variable.is_(*(_parse_operand(variable, text) for text in texts))
    is_positive = normalize_name(equality_sign or membership_sign or "") in ("=", "==", "in", "∈")
    return test if is_positive else Not(test)


def parse_comparison(
    text: str, is_declared: Callable[[str], bool], get_variable: Callable[[str], Variable]
) -> Formula:
    """Parse `text`, which compares a variable with one value on either side, or with one on each side."""
    tokens = re.findall(rf"{_OPERAND_PATTERN}|{_RELATION_PATTERN}", text)
    operands = tokens[::2]
    signs = tokens[1::2]
    if len(operands) == 2 and not is_declared(unquote_name(operands[0])):
        is_value_first = is_declared(unquote_name(operands[1])) or operands[0][0] in "-−.0123456789"
    else:
        is_value_first = len(operands) == 3
    variable = get_variable(operands.pop(1 if is_value_first else 0))
    if is_value_first:
        signs[0] = signs[0].translate(_REVERSED_SIGNS)
    values = [_parse_operand(variable, unquote_name(operand), is_ordered=True) for operand in operands]
    tests = [_RELATIONS[sign](variable, value) for sign, value in zip(signs, values, strict=True)]
    if len(tests) == 1:
        return tests[0]
    is_lower_bound = [_RELATIONS[sign] in (Variable.__ge__, Variable.__gt__) for sign in signs]
    if is_lower_bound[1]:
        tests.reverse()
        values.reverse()
    low, high = (value if isinstance(value, Fraction) else variable.levels.index(value) for value in values)
    if is_lower_bound[0] == is_lower_bound[1] or low > high or (low == high and variable.kind == "number"):
        raise InputError(f"{quote_excerpt(text)} is no band; put the lower end first, as in 40 <= Age < 65")
    return And(tuple(tests))


def _parse_operand(variable: Variable, text: str, is_ordered: bool = False) -> Fraction | str:
    """Return the number or level of `variable` that `text` spells. `is_ordered` marks an inequality."""
    if variable.is_number:
        scanned = scan_number(text, None)
        if not scanned or scanned[1]:
            raise InputError(
                f"{variable.name} is a number; compare it with one, not with {quote_excerpt(text)}"
            )
        return scanned[0].value
    if is_ordered and variable.is_boolean:
        return text  # The comparison then raises the error that explains how to declare a number.
    if variable.is_boolean:
        spellings = BOOLEAN_SPELLINGS
    else:
        spellings = {normalize_name(level): level for level in variable.levels}
    if normalize_name(text) not in spellings:
        expected = "1, 0, yes and no" if variable.is_boolean else quote_excerpt(", ".join(variable.levels))
        hint = suggest_spelling(text, variable.levels)
        raise InputError(f"{variable.name} has no level {quote_excerpt(text)}; it takes {expected}.{hint}")
    return spellings[normalize_name(text)]
