"""lepcvx FILE: pool the evidence."""

import argparse
import os

import lepcvx
from lepcvx.analysis.topics import find_index_tests, is_prevalence_review
from lepcvx.cli.arguments import add_method_options, add_output_options, create_parser, get_method_keywords
from lepcvx.cli.console import run_with_progress, write_status, write_stderr, write_stdout
from lepcvx.cli.exit_status import EXIT_NOT_CERTIFIED, EXIT_SUCCESS
from lepcvx.cli.inputs import add_table_options, read_evidence
from lepcvx.cli.pool_outputs import (
    PLOT_KINDS,
    RenderedFiles,
    list_output_paths,
    render_files,
    resolve_plot_targets,
)
from lepcvx.errors import InputError
from lepcvx.evidence import Evidence
from lepcvx.formats import format_expression
from lepcvx.report import files
from lepcvx.result import Result
from lepcvx.summary import ProgressCallback

# Used when no file is named. The meta-analysis program reads and writes the same paths.
DEFAULT_INPUT_PATH = "input.txt"
DEFAULT_OUTPUT_PATH = "output.txt"
MAX_DEFAULT_SUBGROUP_QUERIES = 10
EPILOG = """\
other commands, each with its own --help:
  lepcvx example [NAME]         print a bundled example, or list them
  lepcvx convert FILE...        write tables out as one evidence file
  lepcvx inspect FILE           show how a table is read
  lepcvx compare FILE [OUTPUT]  how far an iterative answer is from the optimum
  lepcvx effects TABLE          conventional and Bayesian analyses of effect sizes

exit status: 0 an answer, 2 bad input, 3 no answer could be certified"""


def run_command(argv: list[str]) -> int:
    options = _build_parser().parse_intermixed_args(argv)
    if options.version:
        from importlib.metadata import version

        write_stdout(f"lepcvx {version('lepcvx')}\n")
        return EXIT_SUCCESS
    if not options.files:
        _apply_default_paths(options)
    evidence = read_evidence(options.files, options, options.as_written)
    if options.subgroup is not None and not (options.query or evidence.queries):
        options.query = _list_subgroup_queries(evidence)
    plot_targets = resolve_plot_targets(options, evidence)
    output_paths = list_output_paths(options, plot_targets)
    files.validate_output_paths(output_paths, options.files)

    def pool_and_render(progress: ProgressCallback) -> tuple[Result, str, RenderedFiles]:
        result = lepcvx.pool(
            evidence,
            queries=options.query,
            weights=options.weights,
            where=options.where,
            subgroup=options.subgroup,
            method=options.method,
            level=options.level,
            intervals=not options.no_intervals,
            leave_one_out=options.leave_one_out or any(target.kind == "influence" for target in plot_targets),
            table=options.table,
            agreement=options.agreement,
            as_written=options.as_written,
            progress=progress,
            **get_method_keywords(options),
        )
        summary_text = result.to_json() if options.json else result.to_text(options.all)
        if not result.certified:
            return result, summary_text, RenderedFiles({}, {})
        return result, summary_text, render_files(result, options, plot_targets, progress)

    result, summary_text, rendered = run_with_progress(pool_and_render)
    if not result.certified:
        write_stdout(summary_text)
        write_stderr(
            "lepcvx: no answer was certified" + (", so no file was written." if output_paths else ".")
        )
        return EXIT_NOT_CERTIFIED
    # The files are written even if stdout is a closed pipe, and the summary even if the disk is full.
    try:
        write_stdout(summary_text)
    finally:
        for path, content in rendered.contents.items():
            files.write_file(path, content)
        if options.csv:
            result.write_csv(options.csv)
    for path, message in rendered.failures.items():
        write_stderr(f"lepcvx: {path} was not written. {message}")
    if written_paths := [path for path in output_paths if path not in rendered.failures]:
        write_status(f"Wrote {', '.join(written_paths)}.")
    return EXIT_SUCCESS


def _list_subgroup_queries(evidence: Evidence) -> list[str]:
    """Return the queries that --subgroup compares if none was asked: accuracies, or else prevalences."""
    queries = [
        f"{measure}({format_expression(test.positive)}, {format_expression(test.condition)})"
        for test in find_index_tests(evidence, ())
        if test.chosen
        for measure in ("sensitivity", "specificity")
    ]
    if not queries and is_prevalence_review(evidence):
        queries = [variable.name for variable in evidence.variables if variable.is_boolean]
    if not 0 < len(queries) <= MAX_DEFAULT_SUBGROUP_QUERIES:
        raise InputError("--subgroup compares the answers to queries, and none was asked. Add one, with -q.")
    return queries


def _apply_default_paths(options: argparse.Namespace) -> None:
    if not os.path.exists(DEFAULT_INPUT_PATH):
        raise InputError(
            f"{DEFAULT_INPUT_PATH}: no such file here. Name an evidence file, or see lepcvx --help.\n"
            f"To try an example: lepcvx example toy > {DEFAULT_INPUT_PATH}",
            file=DEFAULT_INPUT_PATH,
        )
    options.files = [DEFAULT_INPUT_PATH]
    options.output = options.output or DEFAULT_OUTPUT_PATH


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser(
        "", "Pool studies that measured different, overlapping things and disagree.", EPILOG
    )
    parser.usage = "lepcvx [FILE ...] [-q QUERY] [options]"
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="evidence or tables to pool together; "
        f"with none, reads {DEFAULT_INPUT_PATH} and writes {DEFAULT_OUTPUT_PATH}",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")

    add_option = parser.add_argument_group("questions").add_argument
    add_option("-q", "--query", action="append", default=[], help="such as 'Cancer | Test'; may be repeated")
    add_option("--table", metavar="'Y | A, B'", help="the probability of Y for every combination of A and B")
    add_option(
        "--where",
        action="append",
        metavar="NAME=VALUE",
        help="pool only these studies; also !=, <, <=, > and >=; may be repeated",
    )
    add_option("--subgroup", metavar="NAME", help="each query for each value of this attribute or column")
    add_option("--leave-one-out", action="store_true", help="each query without each study")
    add_option("--agreement", action="store_true", help="how far the figures must move to agree")
    add_option("--level", type=float, default=0.95, help="the level of the intervals (default: 0.95)")
    add_option("--no-intervals", action="store_true", help="give estimates and ranges only")

    add_option = add_method_options(parser).add_argument
    add_option(
        "--method", choices=("conic", "iterative"), default="conic", help="how to solve (default: conic)"
    )
    add_option(
        "--weights",
        choices=("size", "random"),
        default="size",
        help="weigh studies by size (default), or by random effects for each query",
    )
    add_option("--as-written", action="store_true", help="infer nothing about how the studies recruited")

    add_option = add_output_options(parser, list(PLOT_KINDS)).add_argument
    add_option("--all", action="store_true", help="cut no list in the summary")
    add_option("-o", "--output", metavar="FILE", help="write the listing of every conjunction")
    add_option("--csv", metavar="DIRECTORY", help="write the results as CSV files")
    add_table_options(parser)
    return parser
