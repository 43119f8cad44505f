"""Tests of how the outputs show conflicts, subgroups, uninformed answers and failed optional steps."""

import json
import math
from dataclasses import replace

import pandas
import pytest

import lepcvx
from lepcvx.analysis import summarise
from lepcvx.cli import main, pool_outputs
from lepcvx.report import html, messages
from lepcvx.report.json import render_json
from lepcvx.report.number_format import ColumnFormat
from lepcvx.report.plots import forest_rows
from lepcvx.summary import Answer

REGISTRY = pandas.DataFrame(
    {
        "study": ["Registry", "North", "South", "East", "West"],
        "setting": ["ward", "ward", "clinic", "clinic", "clinic"],
        "n": [461000, 17500, 3000, 7500, 5500],
        "Ill": [65800, 1560, 150, 470, 390],
    }
)


@pytest.fixture(scope="module")
def conflict_result():
    return lepcvx.pool(lepcvx.read(REGISTRY), queries="Ill")


def get_row_labels(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def get_plot_text(figure):
    return " ".join(text.get_text() for text in figure.axes[0].texts)


def raise_solve_error(*_):
    raise lepcvx.SolveError("the <solver> stalled.")


def test_conflict_leads_with_direct_estimate_in_every_output(conflict_result):
    summary = conflict_result.summary
    paragraph = messages.describe_answer(summary.queries[0], summary)
    assert paragraph.startswith("P(Ill) = 0.078 (95% interval")
    assert "it is 0.14" in paragraph
    assert get_row_labels(conflict_result.plot_forest())[-2:] == ["Direct (5 studies)", "Pooled"]
    assert "0.078 (0.050 to 0.122) *" in get_plot_text(conflict_result.plot_prevalences())
    assert "For P(Ill), the pooled estimate lay outside" in conflict_result.to_html().split("Methods")[1]
    row = conflict_result.frames()["queries"].iloc[0]
    assert (row.estimate, row.direct_estimate) == pytest.approx((0.1382608696, 0.07843586), rel=1e-4)
    assert row.conflict


def test_subgroups_have_diamonds_test_and_frame():
    result = lepcvx.pool(lepcvx.read(REGISTRY), queries="Ill", subgroup="setting", weights="random")
    figure = result.plot_forest()
    labels = get_row_labels(figure)
    assert labels[:4] == ["setting: ward", "Registry", "North", "Pooled"]
    assert labels.count("Pooled") == 3
    assert f"Q = {result.summary.queries[0].subgroup_test.q:.2f}, df = 1" in get_plot_text(figure)
    assert list(result.frames()["subgroups"].subgroup) == ["ward", "clinic"]
    methods = result.to_html().split("Methods")[1]
    assert "random-effects weights" in methods
    assert "each value of setting" in methods


@pytest.mark.parametrize(
    ("kind", "scale", "interval", "expected"),
    [
        ("probability", (0, 1), (1e-9, 0.999), False),
        ("probability", (0, 1), (0, 0.9), True),
        ("ratio", (0, math.inf), (1e-4, 1e5), False),
        ("ratio", (0, math.inf), (2, math.inf), True),
        ("difference", (-1, 1), (-1, 0.999), False),
        ("difference", (-1, 1), (0, 1), True),
        ("difference", (-math.inf, math.inf), (-math.inf, math.inf), False),
    ],
)
def test_answer_is_informed_unless_interval_fills_scale(kind, scale, interval, expected):
    assert Answer("", 0.5, interval=interval, kind=kind, scale=scale).informed is expected


def test_uninformed_answer_is_not_led_by_estimate(conflict_result):
    summary = conflict_result.summary
    answer = Answer("A", 1.8e-5, (1.8e-5, 1.8e-5), (0, 1), fixed=True, name="P(A)")
    assert messages.describe_answer(answer, summary).startswith("P(A) is not informed by the evidence")
    (row,) = forest_rows.build_pooled_rows("Pooled", answer, summary, ColumnFormat(2))
    assert (row.point, row.range, row.text) == (None, None, "not informed")


def test_infinite_ratio_shows_lower_limit(conflict_result):
    summary = conflict_result.summary
    answer = Answer("OR", None, interval=(8.25, math.inf), kind="ratio", name="OR")
    assert messages.describe_answer(answer, summary).startswith("OR is at least 8.25")
    assert messages.describe_status(answer, summary) == "infinite, with a lower limit of 8.25"
    assert ColumnFormat(2, is_ratio=True).format_answer(answer) == "∞ (8.25 to ∞)"
    (record,) = json.loads(render_json(replace(summary, queries=(answer,))))["queries"]
    assert (record["estimate"], record["interval"]) == (None, [8.25, None])


def test_failed_plot_costs_only_that_plot_of_report(conflict_result, monkeypatch):
    monkeypatch.setattr(html, "plot_forest", raise_solve_error)
    page = conflict_result.to_html()
    assert "could not be drawn (SolveError: the &lt;solver&gt; stalled.)" in page
    assert "<svg" in page


def test_failed_plot_costs_only_its_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(pool_outputs.PLOT_KINDS, "forest", pool_outputs.PlotKind(raise_solve_error, "query"))
    REGISTRY.to_csv("review.csv", index=False)
    assert main(["review.csv", "-q", "Ill", "--plot", "forest.svg", "--plot", "map=map.svg"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "P(Ill) = 0.078" in stdout
    assert "forest.svg was not written" in stderr
    assert [path.name for path in tmp_path.glob("*.svg")] == ["map.svg"]


def test_failed_agreement_score_costs_only_score(monkeypatch):
    monkeypatch.setattr(summarise, "compute_agreement_score", raise_solve_error)
    summary = lepcvx.pool(lepcvx.read(REGISTRY), agreement=True).summary
    assert summary.agreement is None
    assert summary.notes[0] == "No agreement score is given, because the <solver> stalled."


def test_agreement_score_without_overlap_does_not_reassure():
    evidence = lepcvx.parse("A, B\nstudy\nsize 10\nP(A) = 0.3\nstudy\nsize 10\nP(B) = 0.6\n")
    assert "No figure can be checked against another" in lepcvx.pool(evidence, agreement=True).to_text()


def test_conflict_names_indirect_evidence_where_weights_cannot_explain_it():
    studies = ["size 100\nP(A) = 20/100"] * 3 + ["size 5000\nP(A & B) = 0.6"]
    answer = lepcvx.pool(lepcvx.parse("\nstudy\n".join(["A, B", *studies])), intervals=False).answer("A")
    assert answer.conflict
    assert "figures about other quantities" in messages.explain_conflict(answer)
