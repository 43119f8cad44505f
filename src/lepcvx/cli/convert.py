"""lepcvx convert: merge tables or evidence files into one evidence file."""

import argparse

from lepcvx.cli.arguments import create_parser
from lepcvx.cli.console import write_stderr, write_stdout
from lepcvx.cli.exit_status import EXIT_SUCCESS
from lepcvx.cli.inputs import add_table_options, read_evidence
from lepcvx.formats import to_text
from lepcvx.report.files import write_file


def run_command(argv: list[str]) -> int:
    options = _build_parser().parse_intermixed_args(argv)
    evidence = read_evidence(options.files, options)
    if options.output:
        write_file(options.output, to_text(evidence), options.files)
    else:
        write_stdout(to_text(evidence))
    for note in evidence.notes:
        write_stderr(f"Note: {note}")
    return EXIT_SUCCESS


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser(
        "convert", "Write tables out as one evidence file, to check how they were read or to add to them."
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help="tables or evidence files")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: standard output)")
    add_table_options(parser)
    return parser
