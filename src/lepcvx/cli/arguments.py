"""Argument definitions and parsing that several subcommands share."""

import argparse
from collections.abc import Sequence
from typing import Any

from lepcvx.errors import InputError
from lepcvx.report.plots.canvas import get_image_format


def create_parser(command: str, description: str, epilog: str = "") -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"lepcvx {command}".strip(),
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_method_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the solver options of `pool` and `compare`, and return their group."""
    group = parser.add_argument_group("method")
    add_option = group.add_argument
    add_option(
        "--bias", type=float, metavar="B", help="the weight of an added uniform study; overrides the file's"
    )
    add_option(
        "--tie-break",
        choices=("maxent", "centre"),
        default="maxent",
        type=lambda word: "centre" if word == "center" else word,
        help="what chooses among equally good answers (default: maxent)",
    )
    add_option("--max-iterations", type=int, metavar="N", help="where the iterative method gives up")
    return group


def add_output_options(parser: argparse.ArgumentParser, plot_kinds: Sequence[str]) -> argparse._ArgumentGroup:
    """Add --json, --report and --plot, and return their group. `plot_kinds[0]` is the default plot."""
    default_kind, *other_kinds = plot_kinds
    group = parser.add_argument_group("output")
    add_option = group.add_argument
    add_option("--json", action="store_true", help="print JSON in place of the summary")
    add_option("--report", metavar="FILE", help="write a self-contained HTML report")
    add_option(
        "--plot",
        action="append",
        default=[],
        metavar="[KIND=]FILE",
        help=f"write a plot as .svg, .pdf or .png; "
        f"KIND is {default_kind} (default), {', '.join(other_kinds)}",
    )
    return group


def get_method_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_method_options` as keyword arguments for the library."""
    return {"bias": options.bias, "tie_break": options.tie_break, "max_iterations": options.max_iterations}


def parse_plot_argument(argument: str, plot_kinds: Sequence[str]) -> tuple[str, str]:
    """Return the validated kind and path in `--plot [KIND=]FILE`. `plot_kinds[0]` is the default kind."""
    kind, separator, path = argument.partition("=")
    if not separator or not kind.isalpha():
        kind = plot_kinds[0]
        path = argument
    if kind not in plot_kinds:
        raise InputError(
            f"--plot {argument}: there is no plot called {kind}. Choose from {', '.join(plot_kinds)}."
        )
    get_image_format(path)  # Raises InputError for an unsupported suffix.
    return kind, path
