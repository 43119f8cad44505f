"""Render document sections as HTML that needs no scripts and no network access."""

from collections.abc import Iterable
from functools import cache
from html import escape
from typing import TYPE_CHECKING

from lepcvx.report.document import (
    DocumentSection,
    PlotBlock,
    TableBlock,
    describe_plot_failure,
    escape_unprintable,
)
from lepcvx.report.plots import canvas

if TYPE_CHECKING:
    import jinja2


def render_page(title: str, sections: Iterable[DocumentSection]) -> str:
    """Return a self-contained HTML page."""
    return _get_environment().get_template("page.html").render(title=title, sections=sections)


def render_fragment(sections: Iterable[DocumentSection]) -> str:
    """Return the HTML of `sections` without a style sheet, for display in a notebook."""
    return _get_environment().get_template("sections.html").render(sections=sections)


@cache
def _get_environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lepcvx.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(escape_unprintable=escape_unprintable, render_svg=_render_svg)
    environment.tests.update(
        table_block=lambda block: isinstance(block, TableBlock),
        plot_block=lambda block: isinstance(block, PlotBlock),
    )
    return environment


def _render_svg(plot: PlotBlock) -> str:
    """Return the figure as an inline SVG element, whose text matplotlib escapes, or a note if that fails."""
    try:
        svg_document = canvas.render_image(plot.figure, "svg").decode()
    except Exception as error:  # matplotlib has no common base class for its errors.
        return f"<p>{escape(escape_unprintable(describe_plot_failure(error)))}</p>"
    return svg_document[svg_document.index("<svg") :]
