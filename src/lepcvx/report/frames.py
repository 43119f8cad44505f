"""Render a summary as data frames, and as CSV that is safe to open in a spreadsheet."""

import math
import re
from pathlib import Path
from typing import Any

from lepcvx.formats import format_expression
from lepcvx.lazy_types import DataFrame
from lepcvx.report import files, messages
from lepcvx.report.document import escape_unprintable
from lepcvx.summary import Answer, FigureFit, SubgroupComparison, Summary

FRAME_NAMES = (
    "overview",
    "queries",
    "subgroups",
    "margins",
    "studies",
    "fit",
    "leave_one_out",
    "table",
    "agreement",
    "notes",
)
_ANSWER_COLUMNS = [
    "query",
    "estimate",
    "fixed",
    "range_low",
    "range_high",
    "interval_low",
    "interval_high",
    "sampling_interval_low",
    "sampling_interval_high",
    "prediction_interval_low",
    "prediction_interval_high",
    "note",
    "informed",
]
_SUBGROUP_TEST_COLUMNS = ("subgroup_q", "subgroup_df", "subgroup_p_value")
_COMPARISON_COLUMNS = [
    *_ANSWER_COLUMNS,
    "direct_studies",
    "direct_estimate",
    "direct_interval_low",
    "direct_interval_high",
    "conflict",
    "correlation",
]

# The column names and the rows of one frame.
type _FrameData = tuple[list[str], list[tuple[Any, ...]]]


def build_frames(summary: Summary) -> dict[str, DataFrame]:
    """Return a full-precision frame for each of FRAME_NAMES. An analysis that was not run has no rows."""
    import pandas

    messages.require_optimum(summary)
    parents = summary.table.parents if summary.table else ()
    table_rows = summary.table.rows if summary.table else ()
    forcing_figures = summary.agreement.forcing if summary.agreement else ()
    frame_data: dict[str, _FrameData] = {
        "overview": _build_overview(summary),
        "queries": (
            [
                *_COMPARISON_COLUMNS,
                *_SUBGROUP_TEST_COLUMNS,
                *(f"direct_{name}" for name in _SUBGROUP_TEST_COLUMNS),
            ],
            [
                (
                    *_flatten_comparison(answer),
                    *_flatten_subgroup_test(answer.subgroup_test),
                    *_flatten_subgroup_test(answer.direct_subgroup_test),
                )
                for answer in summary.queries
            ],
        ),
        "subgroups": (
            ["subgroup", "studies", *_COMPARISON_COLUMNS],
            [
                (subgroup.name, len(subgroup.studies), *_flatten_comparison(subgroup.answer))
                for answer in summary.queries
                for subgroup in answer.subgroups
            ],
        ),
        "margins": (
            ["variable", "level", "probability", "fixed"],
            [(margin.variable, margin.level, margin.probability, margin.fixed) for margin in summary.margins],
        ),
        "studies": (
            ["name", "size", "weight", "divergence", "share"],
            [
                (study.name, study.size, study.weight, study.divergence, study.share)
                for study in summary.studies
            ],
        ),
        "fit": (
            ["study", "quantity", "reported_low", "reported_high", "pooled", "residual", "source"],
            [_flatten_figure_fit(figure_fit) for figure_fit in summary.fit],
        ),
        "leave_one_out": (
            ["without", *_ANSWER_COLUMNS],
            [
                (omission.without, *_flatten_answer(answer))
                for omission in summary.leave_one_out or ()
                for answer in omission.queries
            ],
        ),
        "table": (
            [*(f"given {parent}" for parent in parents), "level", *_ANSWER_COLUMNS],
            [(*given, level, *_flatten_answer(answer)) for given, level, answer in table_rows],
        ),
        "agreement": (
            ["study", "figure"],
            [(study_name, format_expression(figure)) for study_name, figure in forcing_figures],
        ),
        "notes": (["note"], [(note,) for note in summary.notes]),
    }
    return {name: pandas.DataFrame(rows, columns=columns) for name, (columns, rows) in frame_data.items()}


def prepare_csv_paths(output_directory: files.PathLike) -> dict[str, Path]:
    """Create `output_directory` if it is missing, and return the CSV path of each frame."""
    with files.translate_write_errors(output_directory):
        Path(output_directory).mkdir(exist_ok=True)
    return {name: Path(output_directory, f"{name}.csv") for name in FRAME_NAMES}


def write_csv_files(summary: Summary, output_directory: files.PathLike) -> None:
    """Write every frame, including empty ones, so that no stale file remains from an earlier run."""
    frames = build_frames(summary)
    paths = prepare_csv_paths(output_directory)
    files.validate_output_paths(paths.values(), files.get_source_paths(summary.evidence))
    for name, frame in frames.items():
        files.write_file(paths[name], to_csv(frame))


def to_csv(frame: DataFrame) -> str:
    """Return `frame` as CSV with escaped formulas and the byte order mark that Excel needs for UTF-8."""
    escaped_frame = frame.map(_escape_formula).rename(columns=_escape_formula)
    return "\ufeff" + escaped_frame.to_csv(index=False, lineterminator="\n")


def _escape_formula(cell: object) -> object:
    """Insert an apostrophe before text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    # Some spreadsheets split on semicolons, so a cell may also start after one.
    return re.sub(r'(^|;)(?=[\s"]*[=+@-])', r"\1'", escape_unprintable(cell))


def _build_overview(summary: Summary) -> _FrameData:
    record = {
        "method": summary.method,
        "rule": summary.rule,
        "bias": summary.bias,
        "level": summary.level,
        "objective": summary.objective,
        "gap": summary.gap,
        "unique": summary.unique,
        "subjects": summary.subjects,
        "route": summary.route,
        "convex": summary.convex,
        "proved": messages.describe_certificate(summary),
        "heterogeneity": summary.heterogeneity.statistic,
        "df": summary.heterogeneity.df,
        "p_value": summary.heterogeneity.p_value,
        "agreement": summary.agreement and summary.agreement.score,
        "agreement_checkable": summary.agreement and summary.agreement.checkable,
        "weights": summary.weights,
        "subgroup": summary.subgroup,
    }
    return list(record), [tuple(record.values())]


def _flatten_answer(answer: Answer) -> tuple[Any, ...]:
    """Return the values of _ANSWER_COLUMNS, with NaN for a missing number."""
    intervals = (answer.range, answer.interval, answer.sampling_interval, answer.prediction_interval)
    bounds = (bound for interval in intervals for bound in interval or (math.nan, math.nan))
    estimate = math.nan if answer.estimate is None else answer.estimate
    return answer.query, estimate, answer.fixed, *bounds, answer.note, answer.informed


def _flatten_comparison(answer: Answer) -> tuple[Any, ...]:
    """Return the values of _COMPARISON_COLUMNS, with NaN for a missing number."""
    direct = answer.direct
    direct_values = (direct.studies, direct.estimate, *direct.interval) if direct else (0, *[math.nan] * 3)
    correlation = math.nan if answer.correlation is None else answer.correlation
    return *_flatten_answer(answer), *direct_values, answer.conflict, correlation


def _flatten_subgroup_test(test: SubgroupComparison | None) -> tuple[float, ...]:
    return (test.q, test.df, test.p_value) if test else (math.nan,) * 3


def _flatten_figure_fit(figure_fit: FigureFit) -> tuple[Any, ...]:
    figure = figure_fit.figure
    values = (figure.low, figure.high, figure_fit.pooled, figure_fit.residual)
    floats = (math.nan if value is None else float(value) for value in values)
    source = figure.source and str(figure.source)
    return figure_fit.study, format_expression(figure.quantity), *floats, source
