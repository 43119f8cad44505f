"""Tests of the data frames, CSV files and HTML report of pooled results."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest

import lepcvx
from lepcvx.report import frames

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_frames_have_full_precision(mixed_result):
    tables = mixed_result.frames()
    assert tuple(tables) == frames.FRAME_NAMES
    assert tables["queries"].estimate.tolist() == pytest.approx([0.2], abs=1e-10)
    assert tables["queries"].interval_low.dtype == float
    assert tables["studies"].weight.tolist() == [0.5, 0.25, 0.25, 0]
    assert tables["leave_one_out"].fixed.tolist() == [False, True, True]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "a;=1", "\t=1", "a\r=1"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_to_csv_escapes_formulas(mixed_result, name, separator):
    frame = mixed_result.frames()["studies"].assign(name=name)
    rows = csv.reader(frames.to_csv(frame).splitlines(), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_write_csv_does_not_escape_negative_numbers(tmp_path):
    lepcvx.pool(lepcvx.read(EXAMPLES / "toy.txt")).write_csv(tmp_path / "new")
    rows = list(csv.DictReader((tmp_path / "new" / "fit.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert float(rows[0]["residual"]) < -1


def test_write_report_section_order(mixed_result, tmp_path):
    mixed_result.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    first_words = [title.split()[0] for title in re.findall("<h2>(.*?)</h2>", page)]
    assert (
        " ".join(first_words) == "Queries Study Margins Evidence Reported Studies Leaving Notes The Methods"
    )
    assert all(word in page.split("Methods")[1] for word in ("maxent", "gap", "clarabel", "10.1016/j.jbi"))


def test_write_report_rejects_input_path(mixed_result, tmp_path):
    source = tmp_path / "review.txt"
    text = lepcvx.to_text(mixed_result.evidence)
    source.write_text(text)
    with pytest.raises(lepcvx.InputError, match="this is the input"):
        lepcvx.pool(lepcvx.read(source)).write_report(source)
    assert source.read_text() == text


def test_write_report_size_is_bounded_for_many_variables(tmp_path):
    names = [f"V{index}" for index in range(300)]
    studies = "".join(
        f"study {index}\nsize 50\nP({name}) = {1 + index % 40}/50\n" for index, name in enumerate(names)
    )
    lepcvx.pool(lepcvx.parse(" ".join(names) + "\n" + studies)).write_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 200_000


def test_repr_html_is_escaped_fragment(mixed_result):
    evidence = mixed_result.evidence
    studies = [replace(study, name="<i>$x$</i>") for study in evidence.studies]
    fragment = lepcvx.pool(replace(evidence, studies=studies))._repr_html_()
    assert "<table>" in fragment and "&lt;i&gt;$x$" in fragment
    assert "<i>" not in fragment and "<style" not in fragment


@pytest.mark.parametrize("method_name", ["to_listing", "frames", "plot_fit", "plot_forest", "to_html"])
def test_outputs_reject_uncertified_result(method_name):
    evidence = lepcvx.read(EXAMPLES / "toy.txt")
    result = lepcvx.pool(evidence, queries="Cancer", intervals=False, method="iterative", max_iterations=2)
    with pytest.raises(lepcvx.SolveError, match="NOT THE OPTIMUM"):
        getattr(result, method_name)()
