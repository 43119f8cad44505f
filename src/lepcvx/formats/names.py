"""The lexical syntax of variable and level names: bare identifiers, or JSON-style strings."""

import json
import re

from lepcvx.errors import InputError, quote_excerpt

# Combining marks belong to words in many scripts, but \w does not match them.
IDENTIFIER_PATTERN = r"[^\W\d][\w\u0300-\u036f\u0900-\u0dff\u0e30-\u0e4e]*+"
QUOTED_PATTERN = r'(?<!\\)"(?:[^"\\]|\\.)*+"'
BRACES_PATTERN = rf"\{{(?:{QUOTED_PATTERN}|[^{{}}])*+\}}"
LEVEL_PATTERN = r"[\w.+\-–]++"

OPERATOR_KEYWORDS = {"not": "NOT", "neg": "NOT", "and": "AND", "or": "OR"}
SETTING_NAMES = ("bias", "stopping", "gtol", "maxiter")
RESERVED_WORDS = frozenset((*OPERATOR_KEYWORDS, *SETTING_NAMES, "size", "sample"))
BOOLEAN_SPELLINGS = {
    **dict.fromkeys(("true", "yes", "1", "t", "y", "pos", "positive", "present"), "true"),
    **dict.fromkeys(("false", "no", "0", "f", "n", "neg", "negative", "absent"), "false"),
}

_TYPOGRAPHIC_SPACE = re.compile(r"(?<!\d)[^\S\x00-\x9f]|[^\S\x00-\x9f](?!\d)")
_LIST_ITEM = re.compile(rf"\s*+({QUOTED_PATTERN}|[^,]*+)\s*+(,|$)")


def strip_invisible_characters(text: str) -> str:
    """Remove the zero-width, directional and control characters that pasted text often contains."""
    return re.sub("[\ufeff\u200b\u200e\u200f\u2060\u00ad\x1a]", "", text)


def normalize_spaces(text: str) -> str:
    """Replace each non-breaking or typographic space with a plain one, unless it separates digits."""
    return text if text.isascii() else _TYPOGRAPHIC_SPACE.sub(" ", text)


def quote_name(name: str) -> str:
    """Return `name` in double quotes, with quotes, backslashes and unprintable characters escaped."""
    escaped = (
        json.dumps(character)[1:-1] if character in '"\\' or not character.isprintable() else character
        for character in name
    )
    return '"' + "".join(escaped) + '"'


def unquote_name(text: str) -> str:
    """Invert `quote_name`. Text that is not quoted is returned unchanged."""
    if not text.startswith('"') or not re.fullmatch(QUOTED_PATTERN, text):
        return text
    try:
        name = str(json.loads(text, strict=False))
        name.encode()  # Rejects lone surrogates.
    except ValueError:
        raise InputError(f"{quote_excerpt(text)} has a stray backslash; write \\\\ for one") from None
    return name


def split_levels(text: str) -> list[str]:
    """Split `text`, the part between { and }, into its comma-separated levels."""
    levels: list[str] = []
    position = 0
    while item := _LIST_ITEM.match(text, position):
        levels.append(unquote_name(item[1].strip()))
        if not item[2]:
            return levels
        position = item.end()
    raise InputError(f"cannot read the levels {quote_excerpt(text)}; put a comma between each two")
