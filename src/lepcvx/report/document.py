"""The document model, which `text_layout` renders as plain text and `html_layout` as HTML."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lepcvx.lazy_types import PlotFigure

# Control characters, bidirectional overrides, and code points that UTF-8 or XML cannot encode.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class TableBlock:
    """A table of plain-text cells. `align` has one letter per column: "l" for left or "r" for right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str


@dataclass(frozen=True)
class PlotBlock:
    """A figure and its caption. The text layout omits it."""

    figure: PlotFigure
    caption: str


@dataclass(frozen=True)
class VerbatimBlock:
    """Preformatted text, which is not wrapped."""

    text: str


# A string is a paragraph of plain text.
type DocumentBlock = str | TableBlock | PlotBlock | VerbatimBlock


@dataclass(frozen=True)
class DocumentSection:
    """Blocks under a `title`, which may be empty. The layouts omit a section with no blocks."""

    title: str
    blocks: Sequence[DocumentBlock]


def build_plot_block(draw: Callable[[], PlotFigure], caption: str) -> DocumentBlock:
    """Return the figure from `draw` with its `caption`, or a paragraph on the failure if `draw` raises."""
    try:
        return PlotBlock(draw(), caption)
    except Exception as error:  # matplotlib has no common base class for its errors.
        return f"{describe_plot_failure(error)} It would have shown: {caption}"


def describe_plot_failure(error: Exception) -> str:
    return f"This plot could not be drawn ({type(error).__name__}: {error})."


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with control characters escaped so that it is safe in a terminal or HTML."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text.replace("\t", " "))


def truncate_middle(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length`. The end is preserved, since long names often differ only there."""
    if len(text) <= max_length:
        return text
    suffix_length = (max_length - 3) // 3
    return f"{text[: max_length - 3 - suffix_length]}...{text[len(text) - suffix_length :]}"
