"""The type and the levels of the variable in a column of a table of counts or subjects."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from lepcvx.errors import InputError, Source, attach_source, quote_excerpt, suggest_spelling
from lepcvx.evidence import Variable
from lepcvx.formats.tabular.cells import (
    collapse_whitespace,
    get_boolean_spellings,
    is_number,
    normalize_value,
)
from lepcvx.formats.tabular.detect.margins import list_row_studies
from lepcvx.formats.tabular.mapping import VariableColumn
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

# A column with more distinct values than this is rejected as a measurement, unless the user selects it.
_MAX_DETECTED_LEVELS = 30

_MISSING_CODE = re.compile(
    r"[-–—?.*]+|#\w+.*|-?9+|-[1-9]|nr|nd|unknown|missing|not (done|measured|tested|reported)"
)
_MONTH = "(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_CITATION = re.compile(r"[^\W\d]{2}\D*(?:19|20)\d\d[a-z]?\)?")
_DATE = re.compile(rf"\d\d?[-. ]+{_MONTH}|{_MONTH}[-. ]+\d\d|\d\d?[./]\d\d?[./]\d{{4}}|\d{{4}}-\d\d-\d\d.*")


def detect_variable(
    table: DataTable, column: int, has_count: bool, is_selected: bool
) -> VariableColumn | None:
    """Return the variable in `column`, or None if all its cells are missing.

    `has_count` is whether the table has a count column, and `is_selected` whether the user named `column`.
    """
    if table.grid.cell_errors:
        for row in table.rows:
            table.grid.get_cell(row, column)
    sources: dict[str, Source] = {}  # The first occurrence of each cell text.
    for row in table.rows:
        sources.setdefault(row[column], row.source)
    spellings: dict[str, str] = {}  # The first cell text of each normalized value.
    ordered_levels = table.grid.ordered_levels.get(column, ())
    for cell in (*ordered_levels, *sources):
        if not table.is_missing(cell):
            spellings.setdefault(normalize_value(cell), cell)
    if all(map(table.is_missing, sources)):
        return None
    title = table.header[column]
    level_by_value = get_boolean_spellings(set(spellings))
    observed_levels: tuple[str, ...] = ()
    # A column of only F or only T may be a sex or a grade.
    if not spellings.keys() <= level_by_value.keys() or spellings.keys() in ({"f"}, {"t"}):
        if not ordered_levels:
            _reject_suspect_levels(title, spellings, sources)
            if not is_selected:
                _reject_measurement(table, title, spellings, sources, has_count)
        level_by_value = {
            value: value if value.isdigit() else collapse_whitespace(cell)
            for value, cell in spellings.items()
        }
        observed_levels = tuple(level_by_value.values())
        if not ordered_levels and all(level.isdecimal() for level in observed_levels):
            observed_levels = tuple(sorted(observed_levels, key=lambda level: (len(level), level)))
    name = table.options.make_variable_name(title)
    levels = (*observed_levels, f"not {observed_levels[0]}") if len(observed_levels) == 1 else observed_levels
    with attach_source(table.header.source):
        variable = Variable(name, levels) if levels else Variable(name)
    level_by_cell = {
        cell: None if table.is_missing(cell) else level_by_value[normalize_value(cell)] for cell in sources
    }
    return VariableColumn(column, variable, observed_levels, level_by_cell)


def reject_implicit_labels(table: DataTable, columns: Sequence[int]) -> None:
    """Reject blanks that may mean "same as above", as in printed tables, instead of "not measured"."""
    names = list_row_studies(table)
    for column in columns[:-1]:
        cells = [row[column] for row in table.rows]
        if all(cells) or not cells[0]:
            continue
        # Such a label is written only where it changes, and the last column is complete.
        labels = [(name, cell) for name, cell in zip(names, cells, strict=True) if cell]
        is_never_repeated = all(first != second for first, second in pairwise(labels))
        first_blank = cells.index("")
        has_later_label = any(
            cell and name == names[first_blank]
            for name, cell in zip(names[first_blank:], cells[first_blank:], strict=True)
        )
        if is_never_repeated and has_later_label and all(row[columns[-1]] for row in table.rows):
            raise InputError(
                f"{quote_excerpt(table.header[column])} is blank, which could mean not measured or the same "
                "as above; write its value in every row, or NA where it was not measured",
                table.rows[first_blank].source,
            )


def _reject_suspect_levels(title: str, spellings: Mapping[str, str], sources: Mapping[str, Source]) -> None:
    """Reject a value that is likely a missing-value code, a typo, or a range converted to a date."""
    booleans = get_boolean_spellings(set(spellings))
    non_booleans = [value for value in spellings if value not in booleans]
    is_nearly_boolean = len(non_booleans) < len(spellings) and len(non_booleans) <= 2
    for value in non_booleans:
        cell = spellings[value]
        problem = f"column {quote_excerpt(title)} holds {quote_excerpt(cell)}"
        if _MISSING_CODE.fullmatch(value) and (
            is_nearly_boolean or not re.fullmatch(r"[a-z ]+|9|-[1-8]", value)
        ):
            remedy = Remedy("If it means not measured", "missing", [cell])
            raise build_question(problem, sources[cell], remedy, advice="Otherwise rename it")
        if _DATE.fullmatch(value) and not all(map(_DATE.fullmatch, spellings)):
            advice = "a spreadsheet makes a date of a band such as 1-4, so type it again as text"
            raise InputError(f"{problem}; {advice}", sources[cell])
        words = [word for word in ("yes", "no", "true", "false") if word in spellings]
        if is_nearly_boolean and value != "none" and (hint := suggest_spelling(value, words)):
            raise InputError(f"{problem}.{hint}", sources[cell])


def _reject_measurement(
    table: DataTable, title: str, spellings: Mapping[str, str], sources: Mapping[str, Source], has_count: bool
) -> None:
    """Reject a column whose values resemble counts, measurements or names instead of levels."""
    as_variable = Remedy.from_role("If these are its levels", "variable", title)
    words = [cell for value, cell in spellings.items() if not value[0].isdigit()]
    if len(words) == 1 and not spellings.keys().isdisjoint("01"):
        raise build_question(
            f"{quote_excerpt(words[0])} stands among numbers in column {quote_excerpt(title)}",
            sources[words[0]],
            Remedy("If it means not measured", "missing", words),
            as_variable,
            advice="Otherwise correct it",
        )
    remedies = []
    if all(map(is_number, spellings)):
        integers = [int(value) for value in spellings if re.fullmatch(r"-?\d{1,9}", value)]
        are_integers = len(integers) == len(spellings)
        # Without a count column, integers are levels only if they are nearly consecutive, such as 1 to 4.
        is_categorical = are_integers and (has_count or max(integers) - min(integers) <= len(integers))
        if are_integers and not has_count:
            remedies.append(Remedy.from_role("If it counts each row's subjects", "count", title))
    else:
        is_categorical = len(spellings) < max(len(table.rows), 12)
        if table.study_column is None:
            is_categorical = is_categorical and not all(map(_CITATION.fullmatch, spellings))
            remedies.append(Remedy.from_role("If it names the studies", "study", title))
    if not is_categorical or len(spellings) > _MAX_DETECTED_LEVELS:
        examples = quote_excerpt(", ".join(list(spellings.values())[:5]))
        problem = f"column {quote_excerpt(title)} ({examples}) does not look like a variable's levels"
        raise build_question(
            problem, table.header.source, *remedies, Remedy("To leave it out", "ignore", [title]), as_variable
        )
