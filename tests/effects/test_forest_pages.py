"""The forest plot of a long table, split into pages."""

import re

import numpy as np
import pandas as pd
import pytest

from lepcvx.cli import main
from lepcvx.effects import analyse, draw_forest_pages
from lepcvx.effects.output import pages
from lepcvx.report.plots.canvas import render_image


@pytest.fixture
def long_table(monkeypatch):
    """A table that takes three pages, which are shortened here because drawing is slow."""
    monkeypatch.setattr(pages, "MAX_UNSPLIT_ROWS", 20)
    monkeypatch.setattr(pages, "_PAGE_ROWS", 12)
    index = np.arange(20)
    return pd.DataFrame(
        {
            "study": [f"S{i}" for i in index],
            "yi": index / 50,
            "vi": 1 + index,
            "site": np.where(index < 14, "A", "B"),
        }
    )


def test_pages_show_each_study_once_on_shared_scales(long_table):
    fit = analyse(long_table, subgroup="site")
    axes = [page.axes[0] for page in draw_forest_pages(fit)]
    texts = [re.findall(r">([^<>]+)</text>", render_image(ax.figure, "svg").decode()) for ax in axes]
    assert [text for page in texts for text in page if re.fullmatch(r"S\d+", text)] == list(long_table.study)
    assert "A (continued)" in texts[1] and "Page 2 of 3" in texts[1] and "Random effects" in texts[2]
    assert len({ax.get_xlim() for ax in axes}) == 1
    areas = np.concatenate([ax.collections[0].get_sizes() for ax in axes])[:15]
    assert areas / areas[0] == pytest.approx(np.array(fit.weights[:15]) / fit.weights[0])


def test_command_writes_one_pdf_or_one_svg_per_page(long_table, tmp_path, capsys):
    table_path = tmp_path / "table.csv"
    long_table.to_csv(table_path, index=False)
    plot_options = [f"--plot={tmp_path / name}" for name in ("forest.pdf", "forest.svg")]
    assert main(["effects", str(table_path), *plot_options]) == 0
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "forest.pdf").read_bytes())) == 3
    assert {path.name for path in tmp_path.glob("*.svg")} == {
        "forest.svg",
        "forest-page-2.svg",
        "forest-page-3.svg",
    }
    assert "has 3 pages" in capsys.readouterr().err
