"""Reading any number of files and data frames as one `Evidence`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lepcvx.errors import InputError, LimitError, Source, validate_type
from lepcvx.evidence import Evidence
from lepcvx.formats.files import UNSUPPORTED_WORKBOOK_SUFFIXES, WORKBOOK_SUFFIXES, read_text
from lepcvx.formats.partial_evidence import PartialEvidence, merge_evidence
from lepcvx.formats.selection import select_studies
from lepcvx.formats.table_options import (
    NameList,
    parse_table_options,
    validate_grid_options,
    validate_option_names,
)
from lepcvx.formats.tabular.grid import Grid
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.questions import read_with_remedies
from lepcvx.formats.text.reader import parse_partial_evidence

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES, *UNSUPPORTED_WORKBOOK_SUFFIXES)


def read(
    *inputs: Any,
    shape: str | None = None,
    roles: Mapping[str, str | Iterable[str]] | None = None,
    study: str | None = None,
    count: str | None = None,
    total: str | None = None,
    columns: NameList = None,
    ignore: NameList = None,
    rename: NameList = None,
    missing: str | float | Iterable[str | float] | None = None,
    keep_rows: str | Iterable[str] | None = None,
    skip_rows: str | Iterable[str] | None = None,
    hidden_rows: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    recruited_by: NameList = None,
    test: str | None = None,
    cutoff: str | None = None,
    tp: str | None = None,
    fp: str | None = None,
    fn: str | None = None,
    tn: str | None = None,
    diseased: str | None = None,
    healthy: str | None = None,
    where: str | Sequence[str] | None = None,
    as_written: bool = False,
) -> Evidence:
    """Read evidence files, tables (CSV, TSV, XLSX) and data frames, and merge them by variable name.

    inputs: paths and data frames, or one list of them.
    where: conditions on the studies' attributes, such as "year>=2017". Other studies are dropped.
    as_written: in a study with a size, take unreadable confidence limits and a `recruited by:` inside
        another line for remarks. By default they are errors.

    The options apply to tables whose header does not determine how to read them:

    shape: "prevalences", "accuracy", "counts" or "subjects".
    roles: the heading, or headings, for each role, such as {"total": "N", "attribute": ["Pulse", "Age"]}.
    study, count: the columns with each row's study, and its number of subjects.
    total: the column with each study's size, in a sheet of prevalences.
    columns: the columns that are variables, such as ["T0", "T1"] or "T0=Gold, T1=Ddimer".
    ignore: the columns to exclude.
    rename: new names for variables, such as {"Condition": "Misuse"} or "Condition=Misuse".
    missing: the codes that mean "not measured", besides a blank and NA.
    keep_rows, skip_rows: the labels of rows to read although they resemble totals, and of rows to exclude.
    hidden_rows: "skip" or "read". It is required if a sheet hides rows of data.
    sheet: the name of a workbook's sheet.
    encoding: the Python codec of the text files, if they are not UTF-8 or Windows-1252.
    recruited_by: the variable for whose values the studies recruited groups, as case-control studies do.
    test, cutoff, tp, fp, fn, tn: the columns of an accuracy table.
    diseased, healthy: its columns with the numbers of subjects with and without the condition.
    """
    return select_studies(read_mapped_inputs(inputs, locals(), as_written)[0], where)


def read_mapped_inputs(
    inputs: Sequence[Any], keywords: Mapping[str, Any], as_written: bool = False
) -> tuple[Evidence, list[ColumnMapping]]:
    """Return the merged `inputs`, and the mapping of each table. `keywords` are those of `read`."""
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0]
    if not inputs:
        raise InputError("there is nothing to read; give a file's path or a data frame")
    for item in inputs:
        if not hasattr(item, "columns"):  # Any data frame has this, so pandas need not be imported.
            validate_type("inputs", item, str | os.PathLike, "paths or data frames")
    options = parse_table_options(keywords)
    sheet = keywords["sheet"]
    encoding = keywords["encoding"]
    contents = [
        _load_input(item, position, options, sheet, encoding, as_written)
        for position, item in enumerate(inputs, 1)
    ]
    grids = [content for content in contents if isinstance(content, Grid)]
    validate_grid_options(grids, options, sheet, encoding if len(grids) == len(contents) else None)

    def read_contents(trial_options: TableOptions) -> tuple[Evidence, list[ColumnMapping]]:
        results = [
            _read_table(content, trial_options) if isinstance(content, Grid) else (None, content)
            for content in contents
        ]
        tables = [(mapping, partial) for mapping, partial in results if mapping]
        validate_option_names(trial_options, tables, Source(contents[0].name, 1))
        partials = [partial for _, partial in results]
        _reject_duplicate_inputs(partials)
        return merge_evidence(partials), [mapping for mapping, _ in tables]

    return read_with_remedies(read_contents, options)


def _load_input(
    item: Any, position: int, options: TableOptions, sheet: str | None, encoding: str | None, as_written: bool
) -> Grid | PartialEvidence:
    """Return the cells of `item`, input number `position`, or its content if it is an evidence file."""
    if not isinstance(item, str | os.PathLike) or os.fspath(item).lower().endswith(_TABLE_SUFFIXES):
        # Imported lazily, since most runs read only evidence files.
        from lepcvx.formats.tabular.load.loader import load_grid

        return load_grid(item, sheet, position, encoding)
    name = os.fspath(item)
    text = read_text(name, encoding)
    try:
        return parse_partial_evidence(text, name, as_written)
    except LimitError:
        raise
    except InputError:
        # Text that gives no study size may be a table with another file extension.
        if not re.search(r"(?i)(size|sample)[\s=:]*+\d", text) and text.strip():
            from lepcvx.formats.tabular.detect.shape import is_table
            from lepcvx.formats.tabular.load.loader import parse_delimited

            grid = parse_delimited(text, name)
            if is_table(grid, options):
                return grid
        raise


def _read_table(grid: Grid, options: TableOptions) -> tuple[ColumnMapping, PartialEvidence]:
    from lepcvx.formats.tabular.detect.shape import detect_mapping
    from lepcvx.formats.tabular.reader import apply_mapping

    mapping = detect_mapping(grid, options)
    return mapping, apply_mapping(grid, mapping, options)


def _reject_duplicate_inputs(partials: Sequence[PartialEvidence]) -> None:
    """Reject an input with the same studies as an earlier one, whether it is the same file or a copy."""
    first_inputs: dict[object, PartialEvidence] = {}
    for partial in partials if len(partials) > 1 else ():
        # An unnamed study's group is named after its file, so it differs in a copy.
        key = tuple((study.name, study.size, study.figures) for study in partial.studies)
        if key and (first := first_inputs.setdefault(key, partial)) is not partial:
            raise InputError(
                f"this input has the same studies as {first.name}, so they would count twice; give it once. "
                "If they are other subjects, give their studies other names",
                Source(partial.name, 1),
            )
