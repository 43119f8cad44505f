"""Parsing of the directive `attribute: NAME = VALUE`."""

import re

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import QUOTED_PATTERN, unquote_name

ATTRIBUTE_SYNTAX_MESSAGE = "write an attribute as in `attribute: setting = primary care`"
ATTRIBUTE_LINE = re.compile(
    rf'(?ai:attribute)\s*+:\s*+(?P<name>{QUOTED_PATTERN}|[^="{{}}]++)\s*+=\s*+(?P<value>.*+)', re.DOTALL
)


def add_attribute(attributes: dict[str, tuple[str, str]], match: re.Match[str]) -> None:
    """Add the (name, value) in `match`, from ATTRIBUTE_LINE, to `attributes` under its normalized name."""
    name = unquote_name(match["name"].strip())
    value = unquote_name(match["value"])
    if not name.strip() or not value.strip():
        raise InputError(f"{ATTRIBUTE_SYNTAX_MESSAGE}, or remove the line if the value is unknown")
    if normalize_name(name) in attributes:
        raise InputError(f"the attribute {quote_excerpt(name)} is given already; remove one")
    attributes[normalize_name(name)] = name, value
