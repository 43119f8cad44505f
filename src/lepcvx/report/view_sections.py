"""Build the sections on prevalences and test accuracy, and their comparisons with conventional models."""

from collections.abc import Sequence

from lepcvx.errors import format_count
from lepcvx.report import messages
from lepcvx.report.document import DocumentBlock, DocumentSection, TableBlock
from lepcvx.report.number_format import ColumnFormat, choose_shared_decimals
from lepcvx.report.sections import describe_hidden_items
from lepcvx.report.views import AccuracyPair, AccuracyView, ProportionFitView, ReportViews
from lepcvx.summary import Answer, DirectEstimate, Summary

MAX_REMARKS = 5
_SELECTION_CAUTION = (
    "A cut-off chosen from the same data looks better than it will prove, and its intervals do not allow for "
    "the choice. Confirm it in new subjects. The Youden index values sensitivity and specificity equally."
)
_COMPARISON_NOTE = (
    "The two answer different questions. The pooled value is that of all the subjects taken together: each "
    "subject counts the same, so large studies lead. The {model} gives the value in the middle study: where "
    "studies disagree, each study counts nearly the same, whatever its size. A gap between the two usually "
    "means that the large studies differ from the small ones. It also arises where a few studies lie far to "
    "one side, as they do near 0 or 1. The {model} uses only the studies that give the counts, while the "
    "pooled value also draws on those that bear on it indirectly. Say in your protocol which is your main "
    "analysis, and report the other beside it."
)

# A row label, the pooled answer, and the conventional fit or None if fitting failed.
type _ModelComparison = tuple[str, Answer, ProportionFitView | DirectEstimate | None]


def build_prevalences_section(summary: Summary, views: ReportViews) -> DocumentSection:
    if not views.prevalences:
        return DocumentSection("", [])
    answers = [prevalence.answer for prevalence in views.prevalences]
    column_format = ColumnFormat(choose_shared_decimals(answers))
    rows = [
        (
            prevalence.name,
            f"{len(prevalence.counts):,}",
            column_format.format_answer(answer),
            column_format.format_bounds(answer.prediction_interval) if answer.prediction_interval else "",
            column_format.format_direct(answer) if answer.direct and answer.direct.studies > 1 else "",
        )
        for prevalence, answer in zip(views.prevalences, answers, strict=True)
    ]
    value_title = _format_column_title("Prevalence", summary, answers)
    header = ("Characteristic", "Studies", value_title, "Prediction interval", "Direct estimate")
    table = _drop_empty_columns(TableBlock(header, rows, "lrlll"))
    hidden_count = len(summary.margins) - len(rows)
    truncation_lines = describe_hidden_items(hidden_count, "margin", suffix=", which fewer studies report")
    footnotes = [messages.CONFLICT_FOOTNOTE] if any(answer.conflict for answer in answers) else []
    return DocumentSection("Prevalences", [table, *truncation_lines, *footnotes, *_list_remarks(answers)])


def build_accuracy_section(summary: Summary, views: ReportViews) -> DocumentSection:
    answers = [answer for accuracy in views.accuracies for pair in accuracy.pairs for answer in pair.answers]
    if not answers:
        return DocumentSection("", [])
    column_format = ColumnFormat(choose_shared_decimals(answers))
    rows = [
        (
            pair.positive_label,
            accuracy.condition,
            f"{pair.study_count:,}",
            *_format_accuracy_cells(pair, accuracy.has_chosen_cut_off, column_format),
        )
        for accuracy in views.accuracies
        for pair in accuracy.pairs
    ]
    titles = (_format_column_title(name, summary, answers) for name in ("Sensitivity", "Specificity"))
    blocks: list[DocumentBlock] = [TableBlock(("Test", "For", "Studies", *titles), rows, "llrll")]
    blocks += describe_hidden_items(views.test_count - len(views.accuracies), "test")
    for accuracy in views.accuracies:
        blocks += _describe_conflicts(accuracy, column_format)
        blocks += _describe_cut_offs(accuracy, column_format)
    if any(accuracy.best_cut_off for accuracy in views.accuracies):
        blocks.append(_SELECTION_CAUTION)
    return DocumentSection("Accuracy", [*blocks, *_list_remarks(answers)])


def _format_accuracy_cells(pair: AccuracyPair, is_chosen: bool, column_format: ColumnFormat) -> list[str]:
    """Return the sensitivity and specificity of `pair`, with a footnote mark on a conflict.

    A chosen test then shows its direct estimate. A table of cut-offs keeps its pooled values, because direct
    estimates at different cut-offs come from different studies and need not form a curve.
    """
    shown = pair.with_direct_estimates() if is_chosen else pair
    mark, marked_measures = (" *", pair.replaced_answers) if is_chosen else (" **", pair.conflicts)
    return [
        column_format.format_answer(answer) + (mark if measure in marked_measures else "")
        for measure, answer in (("sensitivity", shown.sensitivity), ("specificity", shown.specificity))
    ]


def _describe_conflicts(accuracy: AccuracyView, column_format: ColumnFormat) -> list[str]:
    """Return the footnote for the marks that `_format_accuracy_cells` gives `accuracy`, if there are any."""
    if not any(pair.conflicts for pair in accuracy.pairs):
        return []
    if accuracy.has_chosen_cut_off:
        pair = accuracy.pairs[0]
        reasons = dict.fromkeys(map(messages.explain_conflict, pair.conflicts.values()))
        return [" ".join(["*", describe_replacement(pair, pair.positive_label, column_format), *reasons])]
    direct_texts = [
        f"{measure} of {pair.positive_label}, "
        f"{column_format.format_with_interval(direct.estimate, direct.interval)} "
        f"in {direct.studies:,} studies"
        for pair in accuracy.pairs
        for measure, answer in pair.conflicts.items()
        if (direct := answer.direct)
    ]
    return [
        f"** This conflicts with the direct estimate, from only the studies that used the cut-off: "
        f"{'; '.join(direct_texts)}. The pooled value also draws on the studies that used other cut-offs. "
        "Report both."
    ]


def describe_replacement(pair: AccuracyPair, test_name: str, column_format: ColumnFormat) -> str:
    """Return sentences that say why `pair` shows direct estimates, with the pooled ones that they replace."""
    pooled_texts = [
        f"{measure} {column_format.format_answer(answer)}"
        for measure, answer in pair.replaced_answers.items()
    ]
    subject = (
        "Direct estimates" if len(pooled_texts) > 1 else f"Direct estimate of {next(iter(pair.conflicts))}"
    )
    verb = "conflict" if len(pair.conflicts) > 1 else "conflicts"
    return (
        f"{subject} for {test_name}, from the studies that measured it, since the pooled "
        f"{' and '.join(pair.conflicts)} {verb} with them. Pooled: {', '.join(pooled_texts)}."
    )


def _describe_cut_offs(accuracy: AccuracyView, column_format: ColumnFormat) -> list[str]:
    """Return sentences on the omitted cut-offs, and on the one with the greatest Youden index."""
    sentences = []
    best = accuracy.best_cut_off
    if accuracy.cut_off_count > len(accuracy.pairs):
        sentences.append(
            f"{accuracy.test} has {accuracy.cut_off_count:,} cut-offs. The table has those that most studies "
            f"used{', and the best' if best else ''}. Any other can be asked as a query."
        )
    if best:
        sentence = (
            f"{best.pair.positive_label} has the greatest Youden index (sensitivity + specificity - 1) for "
            f"{accuracy.condition}: {column_format.format_value(best.youden_index)}. "
            f"It was used by {format_count(best.pair.study_count, 'study', 'studies')}."
        )
        labels = best.similar_labels
        if len(labels) > 2:
            sentence += (
                f" Another {len(labels):,} cut-offs come within {best.tolerance:g} of it, from {labels[0]} "
                f"to {labels[-1]}."
            )
        elif labels:
            sentence += f" Within {best.tolerance:g} of it: {' and '.join(labels)}."
        sentences.append(sentence)
    return sentences


def build_random_effects_section(summary: Summary, views: ReportViews) -> DocumentSection:
    """Compare each prevalence that at least two studies report with its random-effects estimate."""
    comparisons = [
        (prevalence.name, prevalence.answer, prevalence.answer.direct)
        for prevalence in views.prevalences
        if len(prevalence.counts) > 1
    ]
    description = "a binomial model with normal log odds, fitted to each characteristic alone"
    return _build_comparison_section(summary, comparisons, "random-effects model", description)


def build_bivariate_section(summary: Summary, views: ReportViews) -> DocumentSection:
    """Compare the accuracy of each test that at least two studies report with its bivariate estimate."""
    comparisons: list[_ModelComparison] = []
    for accuracy in views.accuracies:
        if accuracy.has_chosen_cut_off and accuracy.pairs[0].study_count > 1:
            pair = accuracy.pairs[0]
            fit = accuracy.bivariate
            comparisons += [
                (f"Sensitivity of {accuracy.name}", pair.sensitivity, fit.sensitivity if fit else None),
                (f"Specificity of {accuracy.name}", pair.specificity, fit.specificity if fit else None),
            ]
    description = "a binomial model in which the two log odds are jointly normal across studies"
    return _build_comparison_section(summary, comparisons, "bivariate model", description)


def _build_comparison_section(
    summary: Summary, comparisons: Sequence[_ModelComparison], model_name: str, model_description: str
) -> DocumentSection:
    if not comparisons:
        return DocumentSection("", [])
    answers = [answer for _, answer, _ in comparisons]
    column_format = ColumnFormat(choose_shared_decimals(answers))
    rows = []
    for label, answer, fit in comparisons:
        pooled_text = column_format.format_answer(answer)
        if fit:
            fit_text = column_format.format_with_interval(fit.estimate, fit.interval)
            study_count = fit.studies if isinstance(fit, DirectEstimate) else fit.study_count
            rows.append((label, pooled_text, fit_text, f"{study_count:,}"))
        else:
            rows.append((label, pooled_text, "cannot be fitted to these counts", ""))
    header = (
        "",
        _format_column_title("Pooled", summary, answers),
        f"{model_name.capitalize()} ({messages.format_confidence_level(summary)} interval)",
        "Studies",
    )
    blocks: list[DocumentBlock] = [
        f"A conventional review would report the {model_name}: {model_description}.",
        TableBlock(header, rows, "lrrr"),
        _COMPARISON_NOTE.format(model=model_name),
    ]
    return DocumentSection(f"Beside the {model_name}", blocks)


def _format_column_title(name: str, summary: Summary, answers: Sequence[Answer]) -> str:
    if any(answer.interval for answer in answers):
        return f"{name} ({messages.format_confidence_level(summary)} interval)"
    return name


def _list_remarks(answers: Sequence[Answer]) -> list[str]:
    """Return the notes of `answers`, and a sentence on those with too few studies."""
    notes = [f"{answer.name}: {answer.note}" for answer in answers if answer.note]
    few_study_names = [answer.name for answer in answers if answer.few_studies and answer.nearly_fixed]
    return [
        *notes[:MAX_REMARKS],
        *describe_hidden_items(len(notes) - MAX_REMARKS, "such remark"),
        *messages.describe_few_studies(few_study_names, len(answers)),
    ]


def _drop_empty_columns(table: TableBlock) -> TableBlock:
    indices = [index for index, column in enumerate(zip(*table.rows, strict=True)) if any(column)]
    header, *rows = ([row[index] for index in indices] for row in (table.header, *table.rows))
    return TableBlock(header, rows, "".join(table.align[index] for index in indices))
