"""Parsing of the lines that declare variables."""

import re
from collections.abc import Iterator

from lepcvx.errors import InputError, LimitError, quote_excerpt, suggest_spelling
from lepcvx.evidence import Variable
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import (
    BRACES_PATTERN,
    IDENTIFIER_PATTERN,
    OPERATOR_KEYWORDS,
    QUOTED_PATTERN,
    RESERVED_WORDS,
    split_levels,
    unquote_name,
)
from lepcvx.formats.text.recruitment import RECRUITMENT_SYNTAX_MESSAGE

MAX_VARIABLES = 100_000

_NAME_PATTERN = rf"{IDENTIFIER_PATTERN}|{QUOTED_PATTERN}"
_NUMERIC_TYPE_PATTERN = (
    r"\s*+:\s*+(?i:(whole[\s_-]*+number|integer)|(number|numeric|continuous))(?=\s*+(?:[,;]|$))"
)
_DECLARATION = re.compile(
    rf"({_NAME_PATTERN})(?:\s*+(?:(?i:in)|∈)\s*+({BRACES_PATTERN})|{_NUMERIC_TYPE_PATTERN})?(?:[\s,;]++|$)"
)
# Matches a line that cannot be anything but a declaration.
DECLARATION_LINE = re.compile(rf"{IDENTIFIER_PATTERN}(?:\s++in\s*+\{{[^{{}}]*+\}}|{_NUMERIC_TYPE_PATTERN})$")


def parse_declarations(line: str, declared: set[str]) -> Iterator[Variable]:
    """Yield the variables that `line` declares, and add their normalized names to `declared`."""
    line = re.sub(r"^(?i:variables?)\s*:", "", line).lstrip(" \t,;")
    position = 0
    while position < len(line):
        match = _DECLARATION.match(line, position)
        if not match:
            raise InputError(_explain_invalid_declaration(line, position))
        word, braces, integer_type, continuous_type = match.groups()
        if normalize_name(word) in (OPERATOR_KEYWORDS if braces else RESERVED_WORDS):
            raise InputError(f'{word} is a keyword; rename the variable, or write it as "{word}"')
        name = unquote_name(word)
        if normalize_name(name) in declared:
            raise InputError(f"{quote_excerpt(name)} is declared twice (letter case is ignored); remove one")
        if len(declared) == MAX_VARIABLES:
            raise LimitError(f"a file may declare at most {MAX_VARIABLES:,} variables")
        declared.add(normalize_name(name))
        if braces:
            yield Variable(name, tuple(split_levels(braces[1:-1])))
        elif integer_type or continuous_type:
            yield Variable.number(name, whole=bool(integer_type))
        else:
            yield Variable(name)
        position = match.end()


def _explain_invalid_declaration(line: str, position: int) -> str:
    """Return the error message for a `line` that has no valid declaration at `position`."""
    word = re.split(r"[\s,;]", line[position : position + 100])[0]
    if "{" in line or "}" in line:
        return "declare levels on one line, like Stage in {I, II, III}"
    if re.match(r"(?i:recruit)", line) and ":" in line:
        return RECRUITMENT_SYNTAX_MESSAGE
    if re.match(rf"(?:{_NAME_PATTERN})\s*+:\s*+(?i:num|whole|int|real|float|cont)|:", line[position:]):
        return "declare a number like `Age: number` or `Score: whole number`, with any remark after a #"
    if re.search(r"[=(|]|(?<!\w)\d*[./]\d", line):
        return (
            "this is not a list of variables; put a line `study NAME` above a figure, and a # before a remark"
        )
    if re.fullmatch(r"\d+", word):
        hint = suggest_spelling(line.split()[0], ["study"])
        return f"{word} is not a name, which starts with a letter; put a # before a title.{hint}"
    identifier = re.sub(r"\W+", "_", word).strip("_")
    example = f", as in {identifier}" if re.fullmatch(IDENTIFIER_PATTERN, identifier) else ""
    return (
        f"{quote_excerpt(word)} is not a name: start with a letter and use letters, digits and _{example}, "
        "or put it in double quotes"
    )
