"""The cells of a design column, which tells case-control studies from cohorts."""

import re

from lepcvx.formats.names import BOOLEAN_SPELLINGS
from lepcvx.formats.tabular.cells import is_boolean, normalize_heading, normalize_value
from lepcvx.formats.tabular.grid import GridRow

# These two patterns apply to text after `normalize_heading`.
CASE_CONTROL_PATTERN = re.compile(
    r"cases?(and|vs)?(control|cohort|referent)|(two|2|multi|multiple)gate|^cc$"
    r"|fallkontroll|cast[eé]moin|casos?[ye]?control|病例对照"
)
COHORT_PATTERN = re.compile(r"cohort|kohort|crosssection|consecutive|(one|1|single)gate")
_NEGATION = re.compile(r"\b(?:non?|not(?: a)?)[\s-]*(?:case|two)|avoid", re.IGNORECASE)


def is_case_control(header: GridRow, row: GridRow, column: int | None) -> bool | None:
    """Return whether `row` recruited cases and controls separately, or None if `column` does not state it."""
    if column is None:
        return None
    cell = row[column]
    if CASE_CONTROL_PATTERN.fullmatch(normalize_heading(header[column])) and is_boolean(cell):
        return BOOLEAN_SPELLINGS[normalize_value(cell)] == "true"
    if CASE_CONTROL_PATTERN.search(normalize_heading(cell)):
        return not _NEGATION.search(cell)
    return False if COHORT_PATTERN.search(normalize_heading(cell)) else None
