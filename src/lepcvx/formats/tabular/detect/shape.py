"""The entry to detection: find the header and the shape, then delegate to that shape's detector."""

import re
from functools import partial

from lepcvx.errors import InputError, LimitError
from lepcvx.formats.tabular.cells import normalize_heading, normalize_value
from lepcvx.formats.tabular.detect.accuracy import detect_accuracy, is_accuracy_header
from lepcvx.formats.tabular.detect.counts import detect_counts
from lepcvx.formats.tabular.detect.header import find_header
from lepcvx.formats.tabular.detect.prevalences import detect_prevalences, is_prevalence_sheet
from lepcvx.formats.tabular.effect_columns import find_effects_header
from lepcvx.formats.tabular.grid import MAX_HEADER_ROWS, SAMPLE_ROWS, Grid, GridRow
from lepcvx.formats.tabular.headings import COUNT_HEADINGS, EVENT_HEADINGS, STUDY_HEADINGS, TOTAL_KEYS
from lepcvx.formats.tabular.mapping import CELL_ROLES, ColumnMapping
from lepcvx.formats.tabular.options import TableOptions

MAX_STUDY_ROWS = 100_000


def detect_mapping(grid: Grid, options: TableOptions) -> ColumnMapping:
    """Infer the layout of `grid`, subject to `options`. An ambiguous layout raises InputError."""
    shape = options.shape
    header = (
        find_header(grid, partial(is_accuracy_header, options=options))
        if shape in (None, "accuracy")
        else None
    )
    if header or shape == "accuracy":
        _validate_study_count(grid)
        return detect_accuracy(grid, header or _find_generic_header(grid, options), options)
    if not (shape or options.columns or "total" in options.role_headings) and (
        header := find_effects_header(grid)
    ):
        raise InputError(
            "this table holds two-arm trials, effect sizes or correlations, which are pooled study by study "
            "(adding trials together would break their randomisation); analyse it with `lepcvx effects`",
            header.source,
        )
    header = _find_generic_header(grid, options)
    if header.source.line == grid.rows[-1].source.line:
        raise InputError("nothing is measured under this header; give rows of data", header.source)
    if options.find_role_columns(header, *CELL_ROLES) and not shape:
        return detect_accuracy(grid, header, options)
    header_words = set(re.findall(r"[a-z]+", " ".join(header.cells).casefold()))
    if header_words >= set(CELL_ROLES) and not (shape or options.columns):
        remedy = "give each test a row of its own, under the headings test, TP, FP, FN and TN"
        raise InputError(f"this accuracy table has columns for each test; {remedy}", header.source)
    if not shape:
        _reject_transposed_table(grid, header)
    if shape == "prevalences" or (not shape and is_prevalence_sheet(grid, header, options)):
        _validate_study_count(grid)
        return detect_prevalences(grid, header, options)
    return detect_counts(grid, header, options)


def is_table(grid: Grid, options: TableOptions) -> bool:
    """Return whether text that is not an evidence file is a table, as Excel's tab-delimited .txt is."""
    if grid.delimiter == "\t" and all(len(row.cells) > 1 for row in grid.rows[-3:]):
        return True

    def has_count_heading(row: GridRow) -> bool:
        keys = set(row.keys)
        is_sheet = keys & TOTAL_KEYS and keys & {*STUDY_HEADINGS, *EVENT_HEADINGS}
        return len(keys) > 1 and bool(keys & set(COUNT_HEADINGS) or is_sheet)

    return bool(
        find_header(grid, has_count_heading)
        or options.roles
        or options.shape
        or options.columns
        or find_header(grid, partial(is_accuracy_header, options=options))
        or find_effects_header(grid)
    )


def _validate_study_count(grid: Grid) -> None:
    if len(grid.rows) > MAX_STUDY_ROWS:
        problem = f"a table of prevalences or accuracy may have at most {MAX_STUDY_ROWS:,} rows"
        raise LimitError(f"{problem}; pool fewer studies", grid.rows[MAX_STUDY_ROWS].source)


def _find_generic_header(grid: Grid, options: TableOptions) -> GridRow:
    """Return the first row of at least the median width that is complete or has a known heading."""
    known_headings = [*COUNT_HEADINGS, *STUDY_HEADINGS, *options.role_headings.values(), *options.columns]
    known_keys = set(map(normalize_heading, known_headings))
    widths = sorted(len(row.cells) for row in grid.rows[:SAMPLE_ROWS] if len(row.cells) > 1) or [1]
    width = widths[len(widths) // 2]

    def is_header(row: GridRow) -> bool:
        if row[0].startswith("# ") or len(row.cells) < width:
            return False
        filled_count = sum(map(bool, row.cells))
        is_complete = filled_count >= width - (width > 1 and not row[0])
        return is_complete or (filled_count > 1 and not known_keys.isdisjoint(row.keys))

    header = find_header(grid, is_header)
    if header is None or all(
        normalize_value(cell) in ("", "yes", "no", "true", "false") or cell.isdigit() for cell in header.cells
    ):
        source = (header or grid.rows[0]).source
        raise InputError("there is no header; add a row that names every column", source)
    if width == 1 and " " in header[0] and not options.columns:
        raise InputError("this could be a title; remove it, or name the column without spaces", header.source)
    return header


def _reject_transposed_table(grid: Grid, header: GridRow) -> None:
    """Reject a table with a column for each study and a row of sizes, as papers often print."""
    rows = [row for row in grid.rows[:MAX_HEADER_ROWS] if row.source.line > header.source.line]
    labels = [normalize_heading(row[0]) for row in rows]
    size_keys = {"tp", *TOTAL_KEYS}
    if len(set(labels)) < len(labels) or not {*size_keys, *COUNT_HEADINGS}.isdisjoint(header.keys):
        return
    if any(
        label in size_keys and len(row.cells) > 2 and re.fullmatch(r"\d[\d,. ]+", row[1])
        for label, row in zip(labels[:-1], rows, strict=False)
    ):
        remedy = "give each study a row instead (in a spreadsheet: copy, paste special, transpose)"
        raise InputError(f"this table has a column for each study; {remedy}", header.source)
