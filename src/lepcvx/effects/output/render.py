"""Render a fit as text or HTML."""

from lepcvx.effects.fit_data import BayesianData, FitData
from lepcvx.effects.output.forest import draw_forest_pages
from lepcvx.effects.output.formatting import (
    format_pooled_effect,
    format_study_count,
    get_measure_name,
    get_model_name,
)
from lepcvx.effects.output.methods import describe_methods
from lepcvx.effects.output.plots import can_plot_funnel, funnel_plot, posterior_plot
from lepcvx.effects.output.sections import build_sections
from lepcvx.errors import format_count, validate_type
from lepcvx.report import html_layout, text_layout
from lepcvx.report.document import DocumentBlock, DocumentSection, PlotBlock

# A report with more rows than this omits the forest plot.
MAX_FOREST_ROWS = 500
_POSTERIOR_CAPTIONS = {
    "mu": "The posterior of the mean effect.",
    "tau": "The posterior of the between-study SD.",
}


def to_text(fit: FitData) -> str:
    """Return `fit`, a result of `analyse`, as the command prints it."""
    validate_type("fit", fit, FitData, "a result of analyse")
    return text_layout.render_sections(_build_titled_sections(fit))


def to_html(fit: FitData) -> str:
    """Return `fit`, a result of `analyse`, as a self-contained HTML page with its plots."""
    validate_type("fit", fit, FitData, "a result of analyse")
    plots = DocumentSection("Plots", _build_plot_blocks(fit))
    first_section, *other_sections = build_sections(fit)
    methods = DocumentSection("Methods", [describe_methods(fit)])
    sections = [DocumentSection("", [fit.reading]), first_section, plots, *other_sections, methods]
    return html_layout.render_page(_format_title(fit), sections)


def render_html_fragment(fit: FitData) -> str:
    """Return the content of `to_text` as HTML for a notebook."""
    return html_layout.render_fragment(_build_titled_sections(fit))


def format_headline(fit: FitData) -> str:
    """Return a one-line summary of `fit`, for its repr."""
    studies = fit.studies
    result = "regression" if studies.covariate_names else format_pooled_effect(fit)
    subgroups = f", {format_count(len(fit.subgroups), 'subgroup')}" if fit.subgroups else ""
    return f"{fit.model}: {get_measure_name(studies)} {result}, {format_study_count(studies)}{subgroups}"


def _build_plot_blocks(fit: FitData) -> list[DocumentBlock]:
    blocks: list[DocumentBlock] = []
    if len(fit.studies.names) <= MAX_FOREST_ROWS:
        caption = "Each study's own estimate and interval. A diamond spans a pooled estimate's interval."
        *earlier_pages, last_page = draw_forest_pages(fit)
        blocks += [PlotBlock(page, "The forest plot continues below.") for page in earlier_pages]
        blocks.append(PlotBlock(last_page, caption))
    else:
        blocks.append(f"Above {MAX_FOREST_ROWS} studies the forest plot is left out; --plot draws it.")
    if isinstance(fit, BayesianData):
        blocks += [
            PlotBlock(posterior_plot(fit, of=parameter), caption)
            for parameter, caption in _POSTERIOR_CAPTIONS.items()
            if parameter in fit.distributions
        ]
    if can_plot_funnel(fit):
        caption = (
            "Funnel plot. A lopsided funnel can come from unpublished studies, or from real differences."
        )
        blocks.append(PlotBlock(funnel_plot(fit), caption))
    return blocks


def _build_titled_sections(fit: FitData) -> list[DocumentSection]:
    return [DocumentSection("", [_format_title(fit), fit.reading]), *build_sections(fit)]


def _format_title(fit: FitData) -> str:
    studies = fit.studies
    prefix = f"{studies.title}. " if studies.title else ""
    return f"{prefix}{get_model_name(fit)}: {get_measure_name(studies)}, {format_study_count(studies)}"
