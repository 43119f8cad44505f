"""The files that the pooling command writes: their paths, resolved before solving, and their contents."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lepcvx.analysis.topics import find_index_tests
from lepcvx.answers import to_query
from lepcvx.cli.arguments import parse_plot_argument
from lepcvx.errors import InputError
from lepcvx.evidence import Evidence
from lepcvx.lazy_types import PlotFigure
from lepcvx.report.document import describe_plot_failure
from lepcvx.report.frames import prepare_csv_paths
from lepcvx.report.plots import canvas
from lepcvx.result import Result
from lepcvx.summary import ProgressCallback


class PlotKind(NamedTuple):
    """The method that draws a plot. It is drawn once per `subject` ("query" or "test"), or once if None."""

    draw: Callable[..., PlotFigure]
    subject: str | None


class PlotTarget(NamedTuple):
    """One image file. `subject_index` selects the query or test, if that kind of plot has a subject."""

    kind: str
    subject_index: int | None
    path: str


class RenderedFiles(NamedTuple):
    """The content of each file, and the message for each plot that failed, both keyed by path."""

    contents: dict[str, str | bytes]
    failures: dict[str, str]


PLOT_KINDS = {
    "forest": PlotKind(Result.plot_forest, "query"),
    "prevalences": PlotKind(Result.plot_prevalences, None),
    "accuracy": PlotKind(Result.plot_accuracy, "test"),
    "roc": PlotKind(Result.plot_roc, "test"),
    "tests": PlotKind(Result.plot_tests, None),
    "map": PlotKind(Result.plot_evidence_map, None),
    "fit": PlotKind(Result.plot_fit, None),
    "influence": PlotKind(Result.plot_influence, "query"),
}
MISSING_SUBJECT_HINTS = {
    "query": "Ask one with -q, or a query: line. Plots that need none are prevalences, accuracy and roc, as "
    "in --plot prevalences=FILE.",
    "test": "Name it and its condition in a query, as in -q 'sensitivity(Scan, Clot)'.",
}


def resolve_plot_targets(options: argparse.Namespace, evidence: Evidence) -> list[PlotTarget]:
    """Expand each --plot into its image files. With several subjects, f.svg becomes f-1.svg, f-2.svg..."""
    targets = []
    for argument in options.plot:
        kind, path = parse_plot_argument(argument, list(PLOT_KINDS))
        subject = PLOT_KINDS[kind].subject
        if subject is None:
            targets.append(PlotTarget(kind, None, path))
            continue
        queries = [*evidence.queries, *(to_query(query, evidence) for query in options.query)]
        subject_count = len(queries if subject == "query" else find_index_tests(evidence, queries))
        if not subject_count:
            raise InputError(
                f"--plot {argument}: this plot shows a {subject}. {MISSING_SUBJECT_HINTS[subject]}"
            )
        stem, suffix = os.path.splitext(path)
        targets += [
            PlotTarget(kind, index, f"{stem}-{index + 1}{suffix}" if subject_count > 1 else path)
            for index in range(subject_count)
        ]
    return targets


def list_output_paths(options: argparse.Namespace, plot_targets: Sequence[PlotTarget]) -> list[str]:
    """Return the path of every file that the command may write."""
    csv_paths = prepare_csv_paths(options.csv).values() if options.csv else ()
    paths = [options.output, options.report, *csv_paths, *(target.path for target in plot_targets)]
    return [str(path) for path in paths if path]


def render_files(
    result: Result,
    options: argparse.Namespace,
    plot_targets: Sequence[PlotTarget],
    progress: ProgressCallback,
) -> RenderedFiles:
    """Render the listing, the report and the plots. A plot that fails is omitted, with a message."""
    contents: dict[str, str | bytes] = {}
    failures = {}
    if options.output:
        contents[options.output] = result.to_listing()
    if options.report:
        contents[options.report] = result.to_html()
    for step, (kind, subject_index, path) in enumerate(plot_targets):
        draw = PLOT_KINDS[kind].draw
        try:
            figure = draw(result) if subject_index is None else draw(result, subject_index)
            progress("Drawing the plots", step, len(plot_targets))
            contents[path] = canvas.render_image(figure, canvas.get_image_format(path))
        except Exception as error:  # matplotlib has no common base class for its errors.
            failures[path] = describe_plot_failure(error)
    return RenderedFiles(contents, failures)
