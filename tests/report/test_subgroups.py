"""What the outputs say about selected studies and subgroups."""

import json
import re

import pandas
import pytest

import lepcvx
from lepcvx.cli import main
from lepcvx.effects import analyse
from lepcvx.report.number_format import format_column_value

QUERY = "OR(Ill | Smoker)"
# Each setting's cohorts are confounded. The odds ratio is about 1.5 in towns and 3 in villages.
COHORTS = pandas.DataFrame(
    [
        ("A", "town", 2010, 130, 1870, 22, 478),
        ("B", "town", 2012, 140, 360, 410, 1590),
        ("C", "town", 2014, 110, 1390, 25, 475),
        ("D", "village", 2016, 240, 1760, 22, 478),
        ("E", "village", 2018, 215, 285, 410, 1590),
        ("F", "village", 2020, 205, 1295, 25, 475),
    ],
    columns=["study", "setting", "year", "ai", "bi", "ci", "di"],
)


@pytest.fixture(scope="module")
def result():
    cells = COHORTS.melt(["study", "setting", "year"], value_name="count")
    column = cells.pop("variable")
    cells = cells.assign(Smoker=column.isin(["ai", "bi"]), Ill=column.isin(["ai", "ci"]))
    return lepcvx.pool(lepcvx.read(cells), queries=QUERY, subgroup="setting", where="year>=2010")


def test_direct_subgroup_test_equals_that_of_effects(result):
    expected = analyse(COHORTS, subgroup="setting").subgroup_test
    (query,) = json.loads(result.to_json())["queries"]
    assert query["direct_subgroup_test"]["q"] == pytest.approx(expected.q, rel=1e-6)
    assert result.frames()["queries"]["direct_subgroup_q"][0] == pytest.approx(expected.q, rel=1e-6)
    assert query["direct_subgroup_test"]["p_value"] < 0.001


def test_direct_subgroup_test_leads_on_conflict(result):
    text = " ".join(result.to_text().split())
    assert re.search(r"between the direct estimates; Q = .* pooled estimates\. The first", text)


def test_direct_subgroup_test_is_not_printed_without_conflict():
    sheet = COHORTS.assign(n=COHORTS.ai + COHORTS.bi).rename(columns={"ai": "Ill"})
    result = lepcvx.pool(
        lepcvx.read(sheet[["study", "setting", "n", "Ill"]], roles={"events": "Ill"}),
        queries="Ill",
        subgroup="setting",
    )
    text = " ".join(result.to_text().split())
    assert result.answer("Ill").direct_subgroup_test
    assert "between the pooled estimates" in text
    assert "between the direct estimates" not in text


def test_forest_plot_shows_direct_weights_and_selection(result):
    figure = result.plot_forest(QUERY)
    texts = " ".join(item.get_text() for item in figure.findobj(lambda artist: hasattr(artist, "get_text")))
    assert "The weights are within each subgroup." in texts
    assert "35.7% 67.4%" in texts
    assert "restricted to the 6 of 6 studies where year" in texts


def test_methods_name_selection(result):
    assert "restricted to the 6 of 6 studies where year" in result.to_html().partition("Methods</h")[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("study,setting,n,Fever\nA,ward,200,50\nB,gp,100,10\n", [[0.25, 0.1]]),
        ("study,setting,TP,FP,FN,TN\nA,ward,40,10,10,90\nB,gp,30,20,20,80\n", [[0.8, 0.6], [0.9, 0.8]]),
    ],
)
def test_subgroup_without_query_compares_the_obvious_quantities(text, expected, tmp_path, capsys):
    path = tmp_path / "sheet.csv"
    path.write_text(text)
    assert main([str(path), "--subgroup", "setting", "--json", "--no-intervals"]) == 0
    queries = json.loads(capsys.readouterr().out)["queries"]
    assert [[round(item["estimate"], 6) for item in query["subgroups"]] for query in queries] == expected


def test_ratio_of_one_keeps_column_decimals():
    assert [format_column_value(value, 2, True) for value in (1.0, 1.001, 0.5)] == ["1.00", "1.00", "0.50"]
