"""Tests of the text and HTML layouts, the forest plot layout, and image encoding."""

import math
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from lepcvx.errors import InputError
from lepcvx.report import html_layout, text_layout
from lepcvx.report.document import DocumentSection, PlotBlock, TableBlock, VerbatimBlock
from lepcvx.report.plots import canvas
from lepcvx.report.plots.forest import ForestPanel, ForestRow, draw_forest_panels

MARKUP = "<b>$1 & $\\x</b>"


def draw_forest(rows, ax=None, *, title="", **panel_options):
    return draw_forest_panels([ForestPanel(rows, **panel_options)], [ax] if ax else None, title=title)


def get_arrows(figure):
    lines = figure.axes[0].lines
    return {(line.get_marker(), line.get_ydata()[0]) for line in lines if line.get_marker() in ("<", ">")}


def test_text_layout_aligns_columns_and_escapes_control_characters():
    table = TableBlock(("Study", "Size"), [("田中", "7"), ("a\x1b[2Jb", "1,000")], "lr")
    assert text_layout.render_sections(
        [DocumentSection("Studies", [table]), DocumentSection("Empty", [])]
    ).splitlines() == [
        "Studies",
        "  Study       Size",
        "  田中           7",
        "  a\\x1b[2Jb  1,000",
    ]


def test_html_layout_escapes_markup_in_every_block_type():
    plot = PlotBlock(draw_forest([ForestRow(MARKUP, 0.5, text=MARKUP)], title=MARKUP, xlabel=MARKUP), MARKUP)
    html = html_layout.render_page(
        MARKUP,
        [
            DocumentSection(
                MARKUP, [MARKUP, TableBlock([MARKUP], [[MARKUP]], "l"), VerbatimBlock(MARKUP), plot]
            )
        ],
    )
    assert "<b>" not in html
    assert html.count("&lt;b&gt;$1 &amp; $\\x&lt;/b&gt;") == 13


def test_forest_marks_values_beyond_limits_with_arrows():
    rows = [
        ForestRow("inside", 1.0, (0.8, 1.3)),
        ForestRow("wide", 2.0, (1e-9, 1e9)),
        ForestRow("zero", 0.0),
        ForestRow("open", 1.5, (1.0, math.inf)),
    ]
    figure = draw_forest(rows, is_log_scale=True)
    assert get_arrows(figure) == {("<", 1), (">", 1), ("<", 2), (">", 3)}
    assert [tick.get_text() for tick in figure.axes[0].get_yticklabels()] == [row.label for row in rows]


def test_forest_marks_bounds_of_narrow_range():
    lines = draw_forest([ForestRow("a", 0.1), ForestRow("b", range=(0.5, 0.50001))]).axes[0].lines
    assert [list(line.get_xdata()) for line in lines if line.get_marker() == "|"] == [[0.5, 0.50001]]


def test_forest_marker_area_is_proportional_to_weight():
    small_area, large_area = (
        draw_forest([ForestRow("a", 0.1, weight=1), ForestRow("b", 0.2, weight=4)])
        .axes[0]
        .collections[0]
        .get_sizes()
    )
    assert large_area == pytest.approx(4 * small_area)


def test_forest_uses_given_axes_in_subfigure():
    figure = Figure()
    ax = figure.subfigures(1, 2)[1].add_subplot()
    assert draw_forest([ForestRow("a", 0.1)], ax) is figure
    assert ax.collections


@pytest.mark.parametrize(
    ("name", "signature"), [("a.svg", b"<?xml"), ("a.PDF", b"%PDF"), ("a.png", b"\x89PNG")]
)
def test_render_image_matches_suffix_and_restores_rc_params(name, signature):
    original_params = matplotlib.rcParams.copy()
    image = canvas.render_image(draw_forest([ForestRow(MARKUP, 0.1)]), canvas.get_image_format(name))
    assert image.startswith(signature)
    assert matplotlib.rcParams.copy() == original_params


@pytest.mark.filterwarnings("error")
def test_render_image_keeps_unicode_as_svg_text():
    image = ElementTree.fromstring(canvas.render_image(draw_forest([ForestRow("田中\x00", 0.1)]), "svg"))
    assert "田中\\x00" in image.itertext()


def test_get_image_format_rejects_unknown_suffix():
    with pytest.raises(InputError, match=r"\.svg, \.pdf or \.png"):
        canvas.get_image_format("plot.gif")


@pytest.mark.filterwarnings("error")
def test_render_image_warns_once_about_missing_glyphs(caplog):
    for image_format in ("png", "pdf"):
        canvas.render_image(draw_forest([ForestRow("山田", 0.1), ForestRow("田山", 0.2)]), image_format)
    (message,) = caplog.messages
    assert "(山田)" in message and ".svg" in message


def test_forest_text_and_panels_do_not_overlap_or_overflow():
    rows = [
        ForestRow("A heading that is longer than any of the labels", kind="heading"),
        ForestRow(
            "WWWWWWWW 1999",
            0.2,
            (0.1, 0.4),
            text="0.20 (0.10 to 0.40)",
            left_cells=("1/5", "10/5,000"),
            right_cells=("9%",),
        ),
        ForestRow(
            "Pooled", 0.3, (0.2, 0.4), text="0.30 (0.20 to 0.40)", is_pooled=True, left_cells=("11/55",)
        ),
    ]
    header = ForestRow(
        "Study", left_cells=("Treated\nn/N", "Control\nn/N"), text="Risk", right_cells=("Weight",)
    )
    panel = ForestPanel(rows, header, "Risk", reference=0.25, side_labels=("Lower", "Higher"))
    figure = draw_forest_panels([panel, ForestPanel(rows, header)], title="Two panels")
    figure.draw_without_rendering()
    texts = [text for ax in figure.axes for text in (*ax.texts, *ax.get_yticklabels(), ax.xaxis.label)]
    boxes = [
        artist.get_window_extent().padded(-1) for artist in (*filter(Text.get_text, texts), *figure.axes)
    ]
    assert len(boxes) == 33
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
