"""The unit in the heading of a prevalence sheet's column: `Fever n`, `Fever N` or `Fever %`."""

import re

from lepcvx.formats.tabular.cells import collapse_whitespace, normalize_heading, strip_interval_suffix
from lepcvx.formats.tabular.grid import MAX_HEADER_ROWS
from lepcvx.formats.tabular.table import DataTable

PERCENT_HEADINGS = ("%", "percent", "percentage", "pct")
PROPORTION_HEADINGS = ("prevalence", "proportion", "p", *PERCENT_HEADINGS)

_UNIT = (
    r"(?:n|no\.?|count)[\s,/]*\(?\s*(?:%|/\s*N|/\s*total)\s*\)?(?:\s*\(%\))?|%\s*\(n(?:/N)?\)"
    r"|%|percent(?:age)?|pct|n|total|events|cases|yes|no"
)
_TRAILING_UNIT = re.compile(
    rf"(?P<stem>.*?[^\s_.,(\[—-])[\s_.,(\[—-]*?(?:(?<=[\s_.,(\[—-])|(?=%))(?P<unit>{_UNIT})[)\]]?",
    re.IGNORECASE,
)
_LEADING_UNIT = re.compile(
    r"(?P<unit>%|percent|pct|n)(?:[\s_.]+|(?<=%))(?:(?:of|with) )?(?P<stem>\w.*)", re.IGNORECASE
)


def split_heading(title: str) -> tuple[str, str]:
    """Split `title` into its stem and its unit, which is "n", "N", "%", "yes", "no" or ""."""
    title = strip_interval_suffix(collapse_whitespace(title))
    match = _TRAILING_UNIT.fullmatch(title) or _LEADING_UNIT.fullmatch(title)
    if not match or re.search(r"\d\s*%$", title):
        return title, "%" if normalize_heading(title) in PERCENT_HEADINGS else ""
    unit = match["unit"].casefold()
    if unit.startswith(("%", "p")):
        return match["stem"], "%"
    if match["unit"] == "N" or unit == "total":
        return match["stem"], "N"
    return match["stem"], unit if unit in ("yes", "no") else "n"


def has_unit(title: str) -> bool:
    return bool(split_heading(title)[1])


def find_percent_remark(table: DataTable) -> str | None:
    """Return a phrase such as "as line 1 suggests" if a title or a footnote mentions percentages."""
    titles = [row for row in table.grid.rows[:MAX_HEADER_ROWS] if row.line < table.header.line]
    for row in (*titles, *(row for row, _ in table.excluded_rows if row.is_remark)):
        # The upper row of a stacked header is part of the headings. "n (%)" and "95%" state no unit.
        cells = [cell for cell in row.cells if not any(cell in title for title in table.header.cells)]
        if re.search(
            r"(?i)%|\bper ?cent(?!ile)",
            re.sub(r"(?i)(?:\d|\b(?:n|no\.?|numbers?)[\s,]*\(?)\s*(?:%|per)", "", " ".join(cells)),
        ):
            return f"as line {row.line} suggests"
    return None


def is_rate_heading(title: str) -> bool:
    """Return whether `title` names a rate without a unit, as `Prevalence` and `Mortality rate` do."""
    match = re.search(r"(?i)(?<![a-z])(?:prevalence|proportion|incidence|rate)(?![a-z])", title)
    return bool(match) and not has_unit(title)
