"""lepcvx compare: compare an iterative solution with the certified optimum."""

import argparse

import lepcvx
from lepcvx.cli.arguments import add_method_options, create_parser, get_method_keywords
from lepcvx.cli.console import run_with_progress, write_stdout
from lepcvx.cli.exit_status import EXIT_SUCCESS
from lepcvx.cli.inputs import add_table_options, read_evidence
from lepcvx.report.comparison_json import render_comparison_json
from lepcvx.report.text import render_comparison


def run_command(argv: list[str]) -> int:
    options = _build_parser().parse_intermixed_args(argv)
    evidence = read_evidence([options.file], options, as_written=options.as_written)
    keywords = get_method_keywords(options)
    comparison = run_with_progress(
        lambda progress: lepcvx.compare(
            evidence, options.output, as_written=options.as_written, progress=progress, **keywords
        )
    )
    write_stdout(render_comparison_json(comparison) if options.json else render_comparison(comparison))
    return EXIT_SUCCESS


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser("compare", "Say how far an iterative answer is from the certified optimum.")
    parser.add_argument("file", metavar="FILE", help="an evidence file or a table")
    parser.add_argument(
        "output",
        nargs="?",
        metavar="OUTPUT",
        help="an output.txt that meta-analysis saved (default: run the iterative method now)",
    )
    add_method_options(parser).add_argument(
        "--as-written", action="store_true", help="infer nothing about how the studies recruited"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the summary")
    add_table_options(parser)
    return parser
