"""lepcvx inspect: show how a table is read, and solve nothing."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from lepcvx.cli.arguments import create_parser
from lepcvx.cli.console import write_stdout
from lepcvx.cli.effects import add_data_options, convert_table_keywords
from lepcvx.cli.exit_status import EXIT_SUCCESS
from lepcvx.cli.inputs import add_table_options, get_table_keywords
from lepcvx.errors import InputError, Source
from lepcvx.formats.inputs import read_mapped_inputs
from lepcvx.formats.table_options import ROLES
from lepcvx.formats.tabular.cells import collapse_whitespace
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.questions import get_flag, join_arguments
from lepcvx.report.document import escape_unprintable, truncate_middle
from lepcvx.report.json import serialize_json

MAX_HEADING_WIDTH = 40
MAX_ROW_WIDTH = 70


def run_command(argv: list[str]) -> int:
    parser = _build_parser("--effects" in argv)
    options = parser.parse_args(argv)
    given_options = {
        name: value for name, value in vars(options).items() if value != parser.get_default(name)
    }
    mapping, notes = _read_effects(options) if options.effects else _read_evidence(options)
    record = {
        "shape": mapping.shape,
        "header_line": mapping.header.line,
        "columns": [
            {"heading": heading, "role": role}
            for heading, role in zip(mapping.header.cells, mapping.column_roles, strict=True)
        ],
        "excluded_rows": [
            {"line": row.line, "reason": reason, "cells": list(row.cells)}
            for row, reason in sorted(mapping.excluded_rows, key=lambda exclusion: exclusion.row.line)
        ],
        "options": _format_options(mapping, given_options),
        "notes": list(notes),
    }
    write_stdout(serialize_json(record) if options.json else _format_text(record))
    return EXIT_SUCCESS


def _read_evidence(options: argparse.Namespace) -> tuple[ColumnMapping, Sequence[str]]:
    evidence, mappings = read_mapped_inputs([options.file], get_table_keywords(options))
    if not mappings:
        raise InputError(
            "this is an evidence file, and has no columns; `lepcvx convert` shows how it is read",
            Source(options.file, 1),
        )
    return mappings[0], evidence.notes


def _read_effects(options: argparse.Namespace) -> tuple[ColumnMapping, Sequence[str]]:
    # Imported late because they load NumPy.
    from lepcvx.effects.options import EffectsOptions
    from lepcvx.effects.readers.review import read_mapped_review

    keywords = convert_table_keywords(vars(options))
    keywords = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in keywords.items()
        if name not in ("file", "effects", "json")
    }
    dataset, mapping = read_mapped_review(options.file, EffectsOptions(**keywords))
    return mapping, (dataset.input_description, *dataset.notes)


def _format_options(mapping: ColumnMapping, given_options: Mapping[str, Any]) -> str:
    """Return the flags that state `mapping`, followed by the `given_options` that it does not express."""
    header = mapping.header
    if given_options.get("effects"):
        roles = list(mapping.roles.items())
    else:
        roles = [(role, column) for column, role in enumerate(mapping.column_roles) if role in ROLES]
        # Naming the cut-off column would make the test a number even where the counts do not.
        roles = [(role, column) for role, column in roles if role != "cutoff"]
    # An option cannot name a column whose heading is blank or repeated.
    pairs = [
        f"{role}={header[column]}"
        for role, column in roles
        if header[column] and header.cells.count(header[column]) == 1
    ]
    pairs = list(dict.fromkeys([*pairs, *given_options.get("roles", ())]))
    values_by_flag = {"shape": [mapping.shape], "column": pairs}
    for name, value in given_options.items():
        if name not in ("file", "effects", "json", "shape", "roles"):
            values_by_flag["covariate" if name == "covariates" else get_flag(name)] = (
                value if isinstance(value, list) else [str(value)]
            )
    return " ".join(
        f"--{flag} {join_arguments(flag, values)}" for flag, values in values_by_flag.items() if values
    )


def _format_text(record: Mapping[str, Any]) -> str:
    headings = [
        truncate_middle(collapse_whitespace(column["heading"]) or "(no heading)", MAX_HEADING_WIDTH)
        for column in record["columns"]
    ]
    width = max(map(len, headings))
    lines = [f"Shape: {record['shape']}", "", f"Columns, headed in line {record['header_line']}"]
    lines += [
        f"  {heading:{width}}  {column['role']}"
        for heading, column in zip(headings, record["columns"], strict=True)
    ]
    lines += ["", "Rows left out" if record["excluded_rows"] else "No row was left out."]
    for row in record["excluded_rows"]:
        cells = truncate_middle(collapse_whitespace(", ".join(row["cells"])), MAX_ROW_WIDTH)
        lines.append(f"  line {row['line']} ({row['reason']}): {cells}")
    lines += ["", "Options that give this reading", f"  {record['options']}", "", "Notes"]
    lines += [f"  {note}" for note in record["notes"]]
    return "".join(f"{escape_unprintable(line)}\n" for line in lines)


def _build_parser(for_effects: bool) -> argparse.ArgumentParser:
    parser = create_parser(
        "inspect", "Show how a table is read: its shape, each column's role, and the rows left out."
    )
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV or XLSX file")
    parser.add_argument(
        "--effects", action="store_true", help="read it as `lepcvx effects` does, with its options"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the text")
    if for_effects:
        add_data_options(parser)
    else:
        add_table_options(parser)
    return parser
