"""Render a summary, or a comparison with an iterative answer, as terminal text."""

import math

from lepcvx.report import messages, number_format, sections, text_layout, view_sections
from lepcvx.report.document import DocumentSection, TableBlock
from lepcvx.report.views import ReportViews
from lepcvx.summary import Comparison, Summary

MAX_ROWS = 20
MAX_FIGURES = 5
MAX_TABLE_ROWS = 256
# These two also bound the run time, since intervals are computed for every listed test and prevalence.
MAX_TESTS = 10
MAX_PREVALENCES = 40
# The fit table is omitted as uninformative if every absolute residual is below this.
MIN_REPORTED_RESIDUAL = 0.05

_VERDICT_MESSAGES = {
    "same optimum": "Same optimum: it agrees with the conic method's answer.",
    "another optimum": "Another optimum: it fits as well as the conic method's answer. The evidence "
    "does not fix what they differ on.",
    "not converged": "Not converged: it fits the studies worse than the conic method's answer.",
}


def render_text(summary: Summary, views: ReportViews, full: bool = False) -> str:
    """Return the terminal summary. Long lists are truncated unless `full` is true."""
    return text_layout.render_sections(build_sections(summary, views, full))


def build_sections(summary: Summary, views: ReportViews, full: bool = False) -> list[DocumentSection]:
    """Return the sections of the terminal summary. Long lists are truncated unless `full` is true."""
    overview = messages.describe_overview(summary)
    if not summary.certified:
        return [DocumentSection("", [overview, messages.describe_nonconvergence(summary)])]
    max_rows = None if full else MAX_ROWS
    max_figures = None if full else MAX_FIGURES
    max_table_rows = None if full else MAX_TABLE_ROWS
    has_misfit = any(abs(worst_fit.residual or 0) >= MIN_REPORTED_RESIDUAL for worst_fit in summary.fit[:1])
    body = [
        DocumentSection("", [overview, *messages.describe_weighting(summary)]),
        sections.build_queries_section(summary),
        sections.build_subgroups_section(summary),
        sections.build_conditional_table_section(summary, max_table_rows),
        view_sections.build_accuracy_section(summary, views),
        view_sections.build_prevalences_section(summary, views)
        if views.prevalences
        else sections.build_margins_section(summary, max_rows),
        sections.build_studies_section(summary, max_rows),
        *([sections.build_fit_section(summary, max_figures)] if has_misfit or full else []),
        sections.build_influence_section(summary, max_rows),
        sections.build_agreement_section(summary, max_rows),
        sections.build_notes_section(summary, max_rows),
    ]
    is_truncated = any(
        isinstance(block, str) and block.startswith(sections.TRUNCATION_PREFIX)
        for section in body
        for block in section.blocks
    )
    footer = ["For the lists in full, use --all, or to_text(full=True) in Python."] if is_truncated else []
    footer += [messages.describe_certificate(summary), messages.describe_selection_rule(summary)]
    return [*body, DocumentSection("", footer)]


def render_comparison(comparison: Comparison) -> str:
    """Return the text that reports the distance of an iterative answer from the optimum."""
    excess = comparison.excess_objective
    difference = number_format.format_significant(comparison.largest_difference, 2)
    location = f" in {comparison.largest_difference_at}" if difference != "0" else ""
    rows = [
        ("Optimal objective", f"{comparison.objective:z.10f}"),
        ("Excess objective", "infinite: it rules a study out" if math.isinf(excess) else f"{excess:z.1e}"),
        ("Largest difference", difference + location),
        ("Only one best fit", "yes" if comparison.unique else "no"),
        ("Time, conic method", f"{comparison.seconds:.3f} s"),
    ]
    if comparison.rival_seconds is not None:
        rows.append(("Time, iterative method", f"{comparison.rival_seconds:.3f} s"))
    verdict = _VERDICT_MESSAGES[comparison.verdict]
    return text_layout.render_sections(
        [
            DocumentSection(
                f"The optimum against: {comparison.rival}", [verdict, TableBlock((), rows, "ll")]
            ),
            DocumentSection("The saved output was computed from other figures", comparison.misreadings),
            DocumentSection("Notes", comparison.notes),
        ]
    )
