"""Convert answers into the rows and panels of a forest plot."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lepcvx.errors import format_count
from lepcvx.evidence.accuracy import AccuracyIndex
from lepcvx.report import messages
from lepcvx.report.document import escape_unprintable
from lepcvx.report.number_format import ROUNDOFF_TOLERANCE, ColumnFormat, format_percent
from lepcvx.report.plots.forest import ForestPanel, ForestRow, compute_axis_limits
from lepcvx.report.subgroup_messages import describe_selection
from lepcvx.summary import Answer, Interval, StudyAnswer, Summary

MAX_STUDIES = 100
# The small positive bounds that replace zero widen a study's point value into a narrow range. A range
# narrower than this fraction of the study's interval is treated as a point.
MAX_POINT_WIDTH_RATIO = 0.01
# Those bounds also narrow the range of an uninformative study from (0, 1), but not below this width.
MIN_UNINFORMATIVE_WIDTH = 0.995
# A smaller weight would be displayed as 0.0%.
MIN_WEIGHT = 0.0005
# Probabilities that differ by a larger factor are plotted on a log scale.
MAX_LINEAR_SCALE_RATIO = 200
# The interval of a small study of a rare event may extend the upper axis limit by at most this factor.
MAX_AXIS_EXTENSION = 5
# The area under the ROC curve of a test that has no information.
CHANCE_AREA = 0.5
# Notes below a plot wrap at this many characters.
NOTE_WIDTH = 105


def get_point_estimate(study_answer: StudyAnswer | None) -> float | None:
    """Return the study's point estimate, or None if it gives only a range or no information."""
    if study_answer is None or study_answer.interval is None:
        return None
    low, high = study_answer.range
    if low == high:
        return low
    scale = min(study_answer.interval[1] - study_answer.interval[0], 1 + abs(low))
    return (low + high) / 2 if high - low <= MAX_POINT_WIDTH_RATIO * scale else None


def _get_counts(study_answer: StudyAnswer | None) -> tuple[tuple[float, float], ...]:
    """Return the study's counts, or () if it gives only a range: its counts then cover only some subjects."""
    if study_answer and (study_answer.interval is None or get_point_estimate(study_answer) is not None):
        return study_answer.counts or ()
    return ()


def _is_informative(answer: Answer, study_index: int) -> bool:
    """Return whether the study alone constrains the query."""
    study_answer = answer.by_study[study_index] if answer.by_study else None
    if study_answer is None:
        return False
    low, high = study_answer.range
    return not (answer.is_probability and high - low > MIN_UNINFORMATIVE_WIDTH)


def build_study_rows(
    summary: Summary, answers: Sequence[Answer], max_studies: int, column_format: ColumnFormat | None = None
) -> list[list[ForestRow]]:
    """Return one list of rows for each of `answers`, all with the same labels.

    Of the studies that are informative about any answer, the `max_studies` with the largest weights get a row
    each. One further row counts the smaller studies, and another the uninformative ones.
    """
    if not all(answer.by_study for answer in answers):
        return [[ForestRow("Each study's own value", text="not computed")] for _ in answers]
    active_indices = [index for index, study in enumerate(summary.studies) if study.weight]
    informative_indices = {
        index for index in active_indices if any(_is_informative(answer, index) for answer in answers)
    }
    ranked_indices = sorted(informative_indices, key=lambda index: (-summary.studies[index].weight, index))
    visible_indices = sorted(ranked_indices[:max_studies])
    hidden_indices = sorted(ranked_indices[max_studies:])
    uninformative_indices = [index for index in active_indices if index not in informative_indices]

    labels = [messages.format_study_label(study.name) for study in summary.studies]
    if len(uninformative_indices) == 1:
        uninformative_label = labels[uninformative_indices[0]]
    else:
        prefix = "other " if visible_indices else ""
        uninformative_label = format_count(len(uninformative_indices), f"{prefix}study", f"{prefix}studies")
    shared_format = column_format or ColumnFormat.from_answers(*answers)

    def build_rows(answer: Answer) -> list[ForestRow]:
        rows = [_build_study_row(labels[index], answer, index, shared_format) for index in visible_indices]
        if hidden_indices:
            label = format_count(len(hidden_indices), "smaller study", "smaller studies")
            rows.append(
                ForestRow(label, text="not drawn", right_cells=_format_weight(answer, hidden_indices))
            )
        if uninformative_indices:
            rows.append(_build_uninformative_row(uninformative_label, answer, uninformative_indices))
        return rows

    return list(map(build_rows, answers))


def _build_study_row(label: str, answer: Answer, study_index: int, column_format: ColumnFormat) -> ForestRow:
    study_answer = answer.by_study[study_index]
    if study_answer is None or not _is_informative(answer, study_index):
        return _build_uninformative_row(label, answer, [study_index])
    row = ForestRow(
        label,
        left_cells=tuple(map(format_counts, _get_counts(study_answer))),
        right_cells=_format_weight(answer, [study_index]),
    )
    point = get_point_estimate(study_answer)
    if point is not None:
        text = column_format.format_with_interval(point, study_answer.interval)
        weight = study_answer.weight
        if answer.conflict and answer.direct:
            weight = answer.direct.weights.get(study_index, 0.0)
        return replace(row, point=point, interval=study_answer.interval, weight=weight, text=text)
    if study_answer.interval is None and study_answer.range == answer.scale:
        return replace(row, text="not estimable")
    text = f"range {column_format.format_bounds(study_answer.range)}"
    return replace(row, range=study_answer.range, text=text)


def _build_uninformative_row(label: str, answer: Answer, study_indices: Sequence[int]) -> ForestRow:
    """Return the row for studies that alone allow any value. They may have weight as indirect evidence."""
    if not answer.weights:
        return ForestRow(label, text="no direct information")
    if sum(answer.weights[index] for index in study_indices) < MIN_WEIGHT:
        return ForestRow(label, text="no information")
    return ForestRow(label, text="indirect evidence", right_cells=_format_weight(answer, study_indices))


def _format_weight(answer: Answer, study_indices: Sequence[int]) -> tuple[str, ...]:
    """Return a cell with the total weight of the studies and, on a conflict, one with their direct weight."""
    if not answer.weights:
        return ()
    cells = [format_percent(sum(answer.weights[index] for index in study_indices))]
    if answer.conflict and answer.direct:
        direct_weight = sum(answer.direct.weights.get(index, 0.0) for index in study_indices)
        cells.append(format_percent(direct_weight) if direct_weight else "")
    return tuple(cells)


def format_counts(counts: tuple[float, float]) -> str:
    """Format (events, subjects) as "events/subjects"."""
    return f"{counts[0]:,.0f}/{counts[1]:,.0f}"


def format_total_counts(study_counts: Iterable[tuple[float, float]]) -> str:
    """Format the sums of a non-empty series of (events, subjects) as "events/subjects"."""
    events, subjects = zip(*study_counts, strict=True)
    return format_counts((sum(events), sum(subjects)))


def build_answer_row(label: str, answer: Answer, column_format: ColumnFormat) -> ForestRow:
    """Return the row of `answer`, with a point only if its estimate is reportable."""
    return ForestRow(
        label,
        point=answer.estimate if answer.nearly_fixed else None,
        interval=answer.interval,
        range=answer.range if answer.informed and not answer.nearly_fixed else None,
        text=column_format.format_answer(answer),
    )


def build_pooled_rows(
    label: str, answer: Answer, summary: Summary, column_format: ColumnFormat
) -> list[ForestRow]:
    """Return the rows of the pooled estimate, or of its range if it is not fixed, and of its intervals."""
    rows = [replace(build_answer_row(label, answer, column_format), is_pooled=True)]
    if rows[0].range and rows[0].interval:
        interval_label = f"{messages.format_confidence_level(summary)} CI of the range"
        text = f"({column_format.format_bounds(rows[0].interval)})"
        rows = [
            replace(rows[0], interval=None),
            ForestRow(interval_label, interval=answer.interval, text=text, is_pooled=True),
        ]
    if answer.prediction_interval and answer.informed:
        text = f"({column_format.format_bounds(answer.prediction_interval)})"
        rows.append(
            ForestRow("Prediction interval", range=answer.prediction_interval, text=text, is_pooled=True)
        )
    return rows


def build_summary_rows(
    label: str, answer: Answer, summary: Summary, column_format: ColumnFormat
) -> list[ForestRow]:
    """Return the pooled rows with their totals, and any direct estimate, which leads on a conflict."""
    if answer.conflict:
        # The prediction interval belongs to the pooled estimate, which is not the one to report.
        answer = replace(answer, prediction_interval=None)
    estimate_row, *interval_rows = build_pooled_rows(label, answer, summary, column_format)
    estimate_row = replace(add_totals(estimate_row, answer), is_secondary=answer.conflict)
    direct = answer.direct
    if not direct or direct.studies < 2:
        return [estimate_row, *interval_rows]
    direct_row = ForestRow(
        f"Direct ({direct.studies:,} studies)",
        direct.estimate,
        direct.interval,
        text=column_format.format_with_interval(direct.estimate, direct.interval),
        is_pooled=True,
        right_cells=("", "100.0%") if answer.conflict and answer.weights else (),
        is_secondary=not answer.conflict,
    )
    if answer.conflict:
        return [direct_row, estimate_row, *interval_rows]
    return [estimate_row, *interval_rows, direct_row]


def add_totals(pooled_row: ForestRow, answer: Answer) -> ForestRow:
    """Return `pooled_row` with the total weight, and the total counts if all contributors report counts."""
    study_counts = [
        _get_counts(study_answer)
        for index, study_answer in enumerate(answer.by_study)
        if _is_informative(answer, index) or (answer.weights and answer.weights[index] >= MIN_WEIGHT)
    ]
    count_columns = zip(*study_counts, strict=True) if all(study_counts) and answer.fixed else ()
    return replace(
        pooled_row,
        left_cells=tuple(map(format_total_counts, count_columns)),
        right_cells=("100.0%",) if answer.weights else (),
    )


def list_plot_notes(summary: Summary, answers: Sequence[Answer] = ()) -> list[str]:
    """Return the caveats to print below a plot, which may be read without the summary."""
    notes = []
    if any(answer.few_studies for answer in answers):
        notes.append("Too few studies to tell how much populations differ.")
    if summary.weights == "random":
        notes.append("Pooled with random-effects weights.")
    return [*notes, *describe_selection(summary), *messages.list_caveats(summary)]


def wrap_notes(notes: Iterable[str]) -> list[str]:
    """Return `notes` as lines of at most NOTE_WIDTH characters."""
    return [line for note in notes for line in textwrap.wrap(escape_unprintable(note), NOTE_WIDTH)]


def build_header(
    summary: Summary, rows: Sequence[ForestRow], value_title: str, count_titles: Sequence[str]
) -> ForestRow:
    """Return the titles of the columns in which `rows` have cells."""
    if any(row.interval for row in rows):
        value_title += f"\n({messages.format_confidence_level(summary)} CI)"
    return ForestRow(
        "Study",
        left_cells=tuple(count_titles) if any(row.left_cells for row in rows) else (),
        text=value_title,
        right_cells=("Weight",) if any(row.right_cells for row in rows) else (),
    )


def build_panel(
    rows: Sequence[ForestRow], header: ForestRow, measure_name: str, answer: Answer, notes: Sequence[str]
) -> ForestPanel:
    """Return a panel for `answer`, with a reference line at no effect or at the pooled probability."""
    if answer.is_probability:
        is_log_scale = _needs_log_scale(rows)
        reference = answer.estimate if answer.nearly_fixed else None
        if answer.conflict and answer.direct and any(row.point == answer.direct.estimate for row in rows):
            reference = answer.direct.estimate
    else:
        is_log_scale = answer.kind == "ratio"
        reference = {"ratio": 1.0, "difference": 0.0}.get(answer.kind)
        if isinstance(answer.quantity, AccuracyIndex) and answer.quantity.measure == "auc":
            reference = CHANCE_AREA
    has_study_range = any(row.range and not row.is_pooled for row in rows)
    return ForestPanel(
        rows,
        header,
        xlabel=f"{measure_name} (log scale)" if is_log_scale else measure_name,
        is_log_scale=is_log_scale,
        reference=reference,
        limits=compute_probability_limits(rows, is_log_scale) if answer.is_probability else None,
        range_name="Range that the study allows" if has_study_range else "",
        notes=wrap_notes(notes),
    )


def _needs_log_scale(rows: Sequence[ForestRow]) -> bool:
    """Return whether all probabilities are positive and the largest far exceeds the smallest upper bound."""
    points = [row.point for row in rows if row.point is not None]
    if not points or not all(point > ROUNDOFF_TOLERANCE for point in points):
        return False
    upper_bounds = [row.interval[1] if row.interval else row.point for row in rows if row.point]
    return max(points) > MAX_LINEAR_SCALE_RATIO * min(filter(None, upper_bounds))


def compute_probability_limits(rows: Sequence[ForestRow], is_log_scale: bool = False) -> Interval:
    """Return x limits within (0, 1). A linear axis covers all of it if `rows` span more than half."""
    low, high = compute_axis_limits(rows, None, is_log_scale)
    upper_bounds = [1.03 * row.interval[1] for row in rows if row.interval and not row.is_secondary]
    high = max([high, *(bound for bound in upper_bounds if bound < MAX_AXIS_EXTENSION * high)])
    if not is_log_scale and high - low > 0.5:
        return 0.0, 1.0
    return max(low, 0.0), min(high, 1.0)
