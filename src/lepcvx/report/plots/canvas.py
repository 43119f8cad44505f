"""Create and save matplotlib figures without pyplot. matplotlib is imported on first use."""

import io
import logging
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report import files
from lepcvx.report.document import escape_unprintable, truncate_middle

if TYPE_CHECKING:
    from matplotlib.artist import Artist

# Blue and vermilion are from the Okabe-Ito palette. Markers of different colours also differ in shape.
BLACK = "#1a1a1a"
BLUE = "#0072b2"
LIGHT_BLUE = "#a6cee8"
VERMILION = "#d55e00"
GREY = "#666666"
LIGHT_GREY = "#cfcfcf"

# The default figure width and the mean character width, in inches.
DEFAULT_WIDTH = 5.0
CHARACTER_WIDTH = 0.072
POINTS_PER_INCH = 72

# Math parsing is disabled, since user-supplied text may contain dollar signs.
TEXT_STYLE: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 9}
SMALL_TEXT_STYLE: dict[str, Any] = TEXT_STYLE | {"fontsize": 8}

# Omitting dates makes the files reproducible.
_METADATA_BY_FORMAT: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": {"CreationDate": None},
    "png": {},
}
# These keep text searchable and editable. They are process-wide settings in matplotlib, so they are
# applied under a lock for the duration of one save.
_SAVE_RC_PARAMS: Any = {"svg.fonttype": "none", "svg.hashsalt": "lepcvx", "pdf.fonttype": 42}
_SAVE_LOCK = threading.Lock()
_FONT_WARNING_PATTERN = r"Glyph (\d+) .* missing from|Matplotlib currently does not support .* natively"


def prepare_axes(ax: Axes | None, height: float, width: float = DEFAULT_WIDTH) -> tuple[PlotFigure, Axes]:
    """Style `ax` and return it with its root figure. If `ax` is None, create one of this size in inches."""
    from matplotlib.figure import Figure

    if ax is None:
        ax = Figure(figsize=(width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def format_label(text: str, max_length: int = 34) -> str:
    """Return user-supplied `text` on one line of at most `max_length` characters."""
    return truncate_middle(escape_unprintable(text), max_length)


def measure_text_width(text: str, font_size: float, is_bold: bool = False) -> float:
    """Return the width of `text` in points, without rendering it."""
    from matplotlib import rcParams

    font_family = tuple(rcParams["font.family"])
    return font_size * sum(_measure_glyph_width(character, font_family, is_bold) for character in text)


@cache
def _measure_glyph_width(character: str, font_family: tuple[str, ...], is_bold: bool) -> float:
    """Return the advance width of `character` in ems. A missing glyph is assumed to be full-width CJK."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    properties = FontProperties(family=list(font_family), weight="bold" if is_bold else "normal")
    font = get_font(findfont(properties))
    if not font.get_char_index(ord(character)):
        return 1.15
    font.set_size(100, POINTS_PER_INCH)
    glyph = font.load_char(ord(character))
    # FreeType measures in 1/64 pixel, and one em is 100 pixels at this size.
    return float(glyph.horiAdvance) / 6400


def add_legend_below(
    ax: Axes, handles: Sequence[Artist], gap: float = 4.0, column_count: int = 2, font_size: float = 9
) -> None:
    """Add a legend below `ax`, where it covers no data. `gap` is in multiples of `font_size`."""
    legend = ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=gap,
        borderpad=0,
        ncols=column_count,
        frameon=False,
        fontsize=font_size,
    )
    for text in legend.get_texts():
        text.set(**TEXT_STYLE | {"fontsize": font_size})


def get_image_format(path: files.PathLike) -> str:
    """Return "svg", "pdf" or "png" from the suffix of `path`. Raise InputError for any other suffix."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _METADATA_BY_FORMAT:
        raise files.make_path_error(path, "the name of a plot must end in .svg, .pdf or .png.")
    return suffix


def render_image(figure: PlotFigure, image_format: str) -> bytes:
    """Return `figure` encoded in `image_format`, which is "svg", "pdf" or "png"."""
    buffer = io.BytesIO()
    # A PNG with thousands of rows must stay below the renderer's pixel limit.
    dpi = min(300.0, 30_000 / figure.get_figheight())
    with apply_save_settings(image_format):
        figure.savefig(buffer, format=image_format, dpi=dpi, metadata=_METADATA_BY_FORMAT[image_format])
    return buffer.getvalue()


@contextmanager
def apply_save_settings(image_format: str) -> Iterator[None]:
    """Apply the settings for saving figures in `image_format`, and log missing glyphs as one warning."""
    import matplotlib

    with (
        _SAVE_LOCK,
        matplotlib.rc_context(_SAVE_RC_PARAMS),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        warnings.filterwarnings("always", _FONT_WARNING_PATTERN)
        yield
    missing_characters = set()
    for warning in caught_warnings:
        match = re.match(_FONT_WARNING_PATTERN, str(warning.message))
        if not match:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        elif match[1]:
            missing_characters.add(chr(int(match[1])))
    # An SVG viewer renders the text with its own fonts.
    if missing_characters and image_format != "svg":
        _warn_missing_glyphs("".join(sorted(missing_characters)))


@cache
def _warn_missing_glyphs(characters: str) -> None:
    """Log a warning. The cache limits it to once for each set of `characters`."""
    logging.getLogger("lepcvx").warning(
        "The plot's font lacks some characters (%s), which are drawn as boxes. Save the plot as .svg, or "
        "name a font that has them in a file called matplotlibrc in the working directory, with a line "
        "such as 'font.family: Microsoft YaHei'.",
        format_label(characters, 20),
    )
