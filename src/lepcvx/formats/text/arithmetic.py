"""Parsing of arithmetic queries, such as sensitivity(A, Ill) - sensitivity(B, Ill), or 40 * P(A) + 900."""

import re
from collections.abc import Callable

from lark import UnexpectedToken

from lepcvx.errors import InputError, LimitError, quote_excerpt
from lepcvx.evidence import Quantity
from lepcvx.evidence.figure import Operand
from lepcvx.evidence.formula import MAX_DEPTH
from lepcvx.formats.names import BRACES_PATTERN, QUOTED_PATTERN
from lepcvx.formats.numerals import scan_number
from lepcvx.formats.text.function_names import CALL_PATTERN
from lepcvx.formats.text.grammar import compile_shape

_TOKEN_KINDS = {
    symbol: kind
    for kind, symbols in {"+": "+", "-": "-−–", "*": "*×·⋅∗", "/": "/÷", "(": "([", ")": ")]"}.items()
    for symbol in symbols
}
_TOKEN = re.compile(
    rf"\s*+(?:(?P<call>{CALL_PATTERN})"
    r"|(?P<number>\.?\d(?:[.,]?\d)*+(?:[eE][-+]?\d++)?(?:\s*+%)?)"
    r"|(?P<other>\w++|\S))"
)
_BRACKET = re.compile(rf"{QUOTED_PATTERN}|{BRACES_PATTERN}|([(\[])|([)\]])")
_SYNTAX_HINT = "join quantities and numbers with + - * /, as in 40 * P(A) + 900 * P(B | A)"


def parse_arithmetic(text: str, parse_call: Callable[[str], Quantity]) -> Quantity | None:
    """Parse `text` as arithmetic, with `parse_call` for each call such as P(A).

    The result is None unless `text` has a call, and an operator or a number outside the calls.
    """
    tokens = _tokenize_expression(text)
    kinds = [kind for kind, _ in tokens]
    if "call" not in kinds or not {"+", "-", "*", "/", "number"} & set(kinds):
        return None
    if sum(map(kinds.count, "+-*/")) > MAX_DEPTH or kinds.count("(") > MAX_DEPTH:
        raise LimitError(
            f"a query may have at most {MAX_DEPTH} operations, and as many brackets; ask for its parts"
        )
    operands: list[Operand] = []
    for kind, lexeme in tokens:
        if kind == "other":
            raise InputError(f"{quote_excerpt(lexeme)} cannot stand here; {_SYNTAX_HINT}")
        if kind == "call":
            operands.append(parse_call(lexeme))
        elif kind == "number" and (scanned := scan_number(lexeme, None)):
            operands.append(scanned[0].value)
    shape = " ".join("term" if kind in ("call", "number") else kind for kind in kinds)
    try:
        return compile_shape(shape, "sum")(iter(operands))
    except UnexpectedToken:
        is_balanced = kinds.count("(") == kinds.count(")")
        problem = "a sign or a term is missing" if is_balanced else "the brackets do not match"
        raise InputError(f"{problem}; {_SYNTAX_HINT}") from None


def _tokenize_expression(text: str) -> list[tuple[str, str]]:
    """Return the (kind, lexeme) pairs of `text`. A call with its arguments is one token."""
    tokens = []
    position = 0
    while match := _TOKEN.match(text, position):
        kind = str(match.lastgroup)
        position = _find_call_end(text, match.end()) if kind == "call" else match.end()
        lexeme = text[match.start(kind) : position]
        tokens.append((_TOKEN_KINDS.get(lexeme, kind), lexeme))
    return tokens


def _find_call_end(text: str, start: int) -> int:
    """Return the index after the bracket that closes the one at `start`, or the length of `text`."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += bool(bracket[1]) - bool(bracket[2])
        if not depth:
            return bracket.end()
    return len(text)
