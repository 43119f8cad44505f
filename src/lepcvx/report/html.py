"""Assemble the HTML report from the sections and plots of a summary."""

from collections.abc import Sequence
from functools import partial

from lepcvx.errors import format_count
from lepcvx.formats import to_text
from lepcvx.report import html_layout, messages, methods, sections, text, view_sections
from lepcvx.report.document import DocumentBlock, DocumentSection, VerbatimBlock, build_plot_block
from lepcvx.report.plots.accuracy import plot_accuracy
from lepcvx.report.plots.evidence import LARGE_RESIDUAL, plot_evidence_map, plot_fit
from lepcvx.report.plots.queries import plot_forest, plot_influence, plot_prevalences
from lepcvx.report.plots.roc import plot_roc
from lepcvx.report.plots.roc_comparison import plot_tests
from lepcvx.report.views import ReportViews
from lepcvx.summary import Answer, Summary

# These limits bound the size of the report for any size of evidence.
MAX_ROWS = 100
MAX_FIGURES = 25
MAX_PLOTTED_QUERIES = 20
MAX_EVIDENCE_LINES = 1500

_FOREST_LEGEND = (
    "A square is a study's own value, on its likelihood interval. Its area follows the weight, which is "
    "the study's share of the information about this quantity. A grey bar spans the values allowed by a "
    "study that only limits the quantity. The diamond is the pooled estimate and its interval. Where the "
    "evidence does not fix the quantity, a blue bar spans its range instead. The prediction interval is "
    "for a new population. The direct estimate uses only the studies that measured the quantity. Of the "
    "two diamonds, the solid one is the one to report, and its weights set the areas. An arrow marks what "
    "passes the axis."
)


def render_report(summary: Summary, answers: Sequence[Answer], views: ReportViews) -> str:
    """Return the report as a self-contained page. `answers` are the queries to plot, with `by_study` set."""
    introduction = " ".join([messages.describe_overview(summary), *messages.list_caveats(summary)])
    return html_layout.render_page(
        "Pooled evidence",
        [
            DocumentSection("", [introduction, *messages.describe_weighting(summary)]),
            sections.build_queries_section(summary),
            sections.build_subgroups_section(summary),
            _build_forests_section(summary, answers),
            sections.build_conditional_table_section(summary, text.MAX_TABLE_ROWS),
            _build_accuracy_section(summary, views),
            view_sections.build_bivariate_section(summary, views),
            _build_prevalences_section(summary, views)
            if views.prevalences
            else sections.build_margins_section(summary, MAX_ROWS),
            view_sections.build_random_effects_section(summary, views),
            _build_evidence_map_section(summary),
            _build_fit_section(summary),
            _build_studies_section(summary),
            _build_influence_section(summary),
            sections.build_agreement_section(summary, MAX_ROWS),
            sections.build_notes_section(summary, MAX_ROWS),
            _build_evidence_section(summary),
            methods.build_methods_section(summary, views),
        ],
    )


def _build_forests_section(summary: Summary, answers: Sequence[Answer]) -> DocumentSection:
    blocks: list[DocumentBlock] = [_FOREST_LEGEND] if answers else []
    for answer in answers:
        blocks.append(
            build_plot_block(
                partial(plot_forest, summary, answer), f"{answer.name} in each study, and pooled."
            )
        )
    if len(summary.queries) > len(answers):
        blocks.append(f"Only the first {len(answers)} queries are plotted.")
    return DocumentSection("Study by study", blocks)


def _build_accuracy_section(summary: Summary, views: ReportViews) -> DocumentSection:
    section = view_sections.build_accuracy_section(summary, views)
    blocks = list(section.blocks)
    for accuracy in views.accuracies:
        if accuracy.has_chosen_cut_off:
            forest_caption = f"The accuracy of {accuracy.name} in each study, and pooled."
        else:
            forest_caption = f"The accuracy of {accuracy.name} at the cut-offs that most studies used."
        blocks.append(build_plot_block(partial(plot_accuracy, summary, accuracy), forest_caption))
        roc_caption = f"The ROC plot of {accuracy.name}. A perfect test would lie in the upper left corner."
        if accuracy.curve:
            roc_caption += (
                " The pale band holds every curve that the pooled figures allow between and at the cut-offs."
                " It is not a confidence band."
            )
        blocks.append(build_plot_block(partial(plot_roc, summary, accuracy), roc_caption))
    if len(views.accuracies) > 1:
        blocks.append(build_plot_block(partial(plot_tests, summary, views), "All tests on one ROC plot."))
    return DocumentSection(section.title, blocks)


def _build_prevalences_section(summary: Summary, views: ReportViews) -> DocumentSection:
    caption = (
        "Each pooled prevalence on its interval, which allows for disagreement between the studies. The grey "
        "bar is where a new population's prevalence is expected to lie."
    )
    return DocumentSection(
        "Prevalences", [build_plot_block(partial(plot_prevalences, summary, views.prevalences), caption)]
    )


def _build_evidence_map_section(summary: Summary) -> DocumentSection:
    legend = "A mark shows that a study's figures mention a variable. A larger one stands for more figures."
    plot = build_plot_block(partial(plot_evidence_map, summary), "Studies against variables.")
    return DocumentSection("Evidence map", [legend, plot])


def _build_fit_section(summary: Summary) -> DocumentSection:
    section = sections.build_fit_section(summary, MAX_FIGURES)
    if not section.blocks:
        return section
    caption = (
        "Figures on the dotted line match the pooled distribution. A residual is the difference in standard "
        f"errors. Up to five studies with one beyond {LARGE_RESIDUAL:g} are named: check them "
        "against their papers."
    )
    return DocumentSection(
        section.title, [build_plot_block(partial(plot_fit, summary), caption), *section.blocks]
    )


def _build_studies_section(summary: Summary) -> DocumentSection:
    section = sections.build_studies_section(summary, MAX_ROWS)
    legend = (
        "The test is for all the figures together. A weight here is the study's share of the subjects, while "
        "a forest plot shows its weight in one query. Its divergence says how far its figures lie from the "
        "pooled ones, and is 0 where they match."
    )
    return DocumentSection(section.title, [*section.blocks, legend])


def _build_influence_section(summary: Summary) -> DocumentSection:
    section = sections.build_influence_section(summary, MAX_FIGURES)
    if not section.blocks:
        return section
    plots = [
        build_plot_block(
            partial(plot_influence, summary, query_index), f"{answer.name} without each study in turn."
        )
        for query_index, answer in enumerate(summary.queries[:MAX_PLOTTED_QUERIES])
    ]
    return DocumentSection(section.title, [*plots, *section.blocks])


def _build_evidence_section(summary: Summary) -> DocumentSection:
    lines = to_text(summary.evidence).splitlines()
    blocks: list[DocumentBlock] = [VerbatimBlock("\n".join(lines[:MAX_EVIDENCE_LINES]))]
    if len(lines) > MAX_EVIDENCE_LINES:
        count_text = format_count(len(lines) - MAX_EVIDENCE_LINES, "more line")
        blocks.append(f"... and {count_text}. The command lepcvx convert writes them all.")
    return DocumentSection("The evidence as it was read", blocks)
