"""Reading of evidence files and tables, and writing of evidence files."""

from lepcvx.formats.inputs import read
from lepcvx.formats.text.quantities import parse_query
from lepcvx.formats.text.reader import parse
from lepcvx.formats.text.writer import format_expression, to_text

__all__ = ["format_expression", "parse", "parse_query", "read", "to_text"]
