"""The one parser of the cells that papers print: 12/40, 12 (30%), 10.2 ± 3.1 or 0.8 (0.64-1.0)."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from lepcvx.formats.tabular.cells import strip_annotations
from lepcvx.formats.tabular.grid import GridRow

_DIGITS = r"[-+−–]?(?:\d+(?:[.,'’\s]\d+)*(?:[eE][-+]?\d+)?|[.,]\d+)"
_LIMIT = r"[-+−–]?(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_FRACTION = rf"(?P<number>{_DIGITS})(?:\s*(?:/|(?:out )?of)\s*(?P<total>{_DIGITS}))?"
_INTERVAL = (
    r"(?:(?:9[059] ?% ?)?C[IL][:,]? ?)?"
    rf"(?P<lower>{_LIMIT})%?\s*(?:[-–—−;,]|to)\s*(?P<upper>{_LIMIT})%?"
)
_OPEN = r"\s*[(\[]\s*"
_CLOSE = r"\s*[)\]]"
_CELL_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{_FRACTION}(?:{_OPEN}(?P<percent>{_LIMIT})\s*%?{_CLOSE})?",
        rf"(?P<percent>{_DIGITS})\s*%(?:{_OPEN}(?:(?:n\s*=\s*)?{_FRACTION}|{_INTERVAL}){_CLOSE})?",
        rf"(?P<number>{_DIGITS})[\s(]*(?:±|\+/?-)\s*(?P<spread>{_DIGITS})\)?",
        rf"(?P<number>{_DIGITS}){_OPEN}{_INTERVAL}{_CLOSE}",
        rf"[(\[]?{_INTERVAL}[)\]]?",
    )
]
# No printed figure is longer, and the patterns backtrack on longer text.
_MAX_CELL_LENGTH = 200


class CellTokens(NamedTuple):
    """The numbers in a cell, as text.

    `number` is a bare number or a numerator. `percent` has a percent sign, or stands in brackets after
    `number`, as a standard deviation also may. `spread` follows a plus-minus sign.
    """

    number: str | None = None
    total: str | None = None
    percent: str | None = None
    spread: str | None = None
    lower: str | None = None
    upper: str | None = None

    @property
    def is_bare(self) -> bool:
        """Whether the cell shows neither a denominator nor a percentage."""
        return not (self.total or self.percent)


@lru_cache(maxsize=4096)
def tokenize_cell(cell: str) -> CellTokens | None:
    """Return the tokens of `cell`, or None if it has none of the known forms."""
    text = strip_annotations(cell) if len(cell) <= _MAX_CELL_LENGTH else ""
    matches = (pattern.fullmatch(text) for pattern in _CELL_PATTERNS)
    return next((CellTokens(**match.groupdict()) for match in matches if match), None)


def has_token(rows: Sequence[GridRow], column: int, *names: str) -> bool:
    """Return whether most numeric cells of `column` have one of the tokens `names`."""
    cells = [tokens for row in rows if (tokens := tokenize_cell(row[column]))]
    return 2 * sum(any(getattr(tokens, name) for name in names) for tokens in cells) > len(cells)
