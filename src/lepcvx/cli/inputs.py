"""The table options, and reading the evidence files that a command names."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from lepcvx import formats
from lepcvx.errors import InputError
from lepcvx.evidence import Evidence
from lepcvx.formats.tabular.questions import get_flag

# Maps a keyword of formats.read to the metavar and help text of its flag. `effects` has these too.
SHARED_OPTIONS = {
    "shape": ("NAME", "the table's shape, as `lepcvx inspect` shows it"),
    "roles": ("ROLE=HEADING", "give a column its role, such as study=Ref"),
    "ignore": ("A,B", "columns to leave out"),
    "missing": ("CODE", "a code for not measured, besides a blank and NA"),
    "keep_rows": ("LABEL", "read the rows with this label, although they look like totals"),
    "skip_rows": ("LABEL", "leave out the rows with this label"),
    "hidden_rows": ("skip|read", "whether to read the rows that a sheet hides"),
    "sheet": ("NAME", "the sheet of a workbook"),
    "encoding": ("NAME", "the encoding of a text file, such as shift_jis"),
}
TABLE_OPTIONS = {
    **SHARED_OPTIONS,
    "study": ("COLUMN", "the column that names each row's study"),
    "count": ("COLUMN", "the column with each row's number of subjects"),
    "total": ("COLUMN", "the column with each study's size, in a sheet of prevalences"),
    "columns": ("A,B=NEW", "the columns that are variables, with any new names"),
    "rename": ("OLD=NEW", "new names for variables, such as Condition=Misuse"),
    "recruited_by": (
        "VARIABLE",
        "the studies recruited a group for each of its values, as cases and controls",
    ),
    "test": ("COLUMN", "the column that names each row's test"),
    "cutoff": ("COLUMN", "the column of cut-offs, which makes the test a number"),
    "tp": ("COLUMN", "true positives"),
    "fp": ("COLUMN", "false positives"),
    "fn": ("COLUMN", "false negatives"),
    "tn": ("COLUMN", "true negatives"),
    "diseased": ("COLUMN", "the number with the condition"),
    "healthy": ("COLUMN", "the number without it"),
}
# Options whose value is a comma-separated list. Repeated flags are concatenated.
LIST_OPTIONS = ("columns", "ignore", "rename", "recruited_by")
REPEATABLE_OPTIONS = (*LIST_OPTIONS, "roles", "missing", "keep_rows", "skip_rows")


def add_table_options(
    parser: argparse.ArgumentParser, options: Mapping[str, tuple[str, str]] = TABLE_OPTIONS
) -> None:
    group = parser.add_argument_group("tables, where the header is not enough")
    for name, (metavar, help_text) in options.items():
        group.add_argument(
            f"--{get_flag(name)}",
            dest=name,
            action="append" if name in REPEATABLE_OPTIONS else "store",
            metavar=metavar,
            help=help_text,
        )


def parse_role_arguments(arguments: Sequence[str] | None) -> dict[str, list[str]]:
    """Return the headings for each role, from the values of `--column ROLE=HEADING`."""
    roles: dict[str, list[str]] = {}
    for argument in arguments or ():
        role, separator, heading = argument.partition("=")
        if not separator:
            raise InputError("write --column as ROLE=HEADING, such as --column study=Ref", option="roles")
        roles.setdefault(role, []).append(heading)
    return roles


def get_table_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_table_options` as keyword arguments for `formats.read`."""
    keywords = {name: getattr(options, name) for name in TABLE_OPTIONS}
    for name in LIST_OPTIONS:
        keywords[name] = keywords[name] and ",".join(keywords[name])
    return keywords | {"roles": parse_role_arguments(options.roles)}


def read_evidence(paths: Sequence[str], options: argparse.Namespace, as_written: bool = False) -> Evidence:
    """Read the files at `paths` with the table options in `options`."""
    return formats.read(*paths, **get_table_keywords(options), as_written=as_written)
