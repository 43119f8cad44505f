"""Tests of the marks and text of each plot against the input counts."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

import lepcvx
from lepcvx import cli
from lepcvx.report.plots import queries

EXAMPLES = Path(__file__).parents[2] / "examples"
PREVALENCE_CSV = """study,n,Fever,sore_throat,Rash
Ames,100,80,10,
Bell,200,100,,
Cole,100,60,20,
Dunn,50,,6,
Eng,50,,9,
"""
ACCURACY_CSV = """study,TP,FP,FN,TN
Ames,18,8,2,72
Bell,30,30,10,70
Cole,20,5,0,45
Dunn,22,17,18,143
"""
# Low scores are positive, and the studies have equal counts at their common cut-off.
CUT_OFF_CSV = """study,cutoff,TP,FP,FN,TN
Ames,10,20,5,30,95
Ames,20,40,30,10,70
Bell,20,40,30,10,70
Bell,30,45,60,5,40
"""


@pytest.fixture
def pool_table(tmp_path):
    def pool_csv_text(table, **options):
        (tmp_path / "table.csv").write_text(table)
        return lepcvx.pool(lepcvx.read(tmp_path / "table.csv"), **options)

    return pool_csv_text


def get_rows(figure, panel_index=0):
    """Return the cell texts of each row, keyed by the row label."""
    ax = figure.axes[panel_index]
    cells = [text for text in ax.texts if text.xycoords[1] == "data"]
    return {
        tick.get_text(): [cell.get_text() for cell in cells if cell.xy[1] == y]
        for y, tick in enumerate(figure.axes[0].get_yticklabels())
    }


def get_legend_text(figure):
    return " ".join(" ".join(text.get_text().split()) for text in figure.axes[0].get_legend().get_texts())


def test_plot_forest_shows_counts_intervals_and_weights(pool_table):
    result = pool_table(PREVALENCE_CSV)
    rows = get_rows(result.plot_forest("Fever"))
    assert list(rows) == [
        "Ames",
        "Bell",
        "Cole",
        "2 other studies",
        "Pooled",
        "Prediction interval",
        "Direct (3 studies)",
    ]
    # The likelihood interval of 80/100 is 0.714 to 0.870, and a weight is the fraction of all subjects.
    assert rows["Ames"][:2] == ["80/100", "0.80 (0.71 to 0.87)"]
    assert float(rows["Ames"][2].rstrip("%")) == pytest.approx(25, abs=0.2)
    assert rows["2 other studies"] == ["no information"]
    assert rows["Pooled"] == [
        "240/400",
        "0.60 ({:.2f} to {:.2f})".format(*result.interval("Fever")),
        "100.0%",
    ]


def test_plot_forest_distinguishes_values_bounds_and_no_information(mixed_result):
    assert get_rows(mixed_result.plot_forest()) == {
        "Fixes it": ["20/100", "0.20 (0.13 to 0.29)"],
        "Limits it": ["range 0.10 to 1.00"],
        "Silent": ["no direct information"],
        "Pooled": ["0.20"],
    }


def test_plot_forest_shows_range_of_unfixed_query():
    figure = lepcvx.pool(lepcvx.read(EXAMPLES / "kangaroos.txt")).plot_forest("Left & Fosters")
    assert get_rows(figure)["Pooled"] == ["not fixed: 0.50 to 0.75"]
    assert not any(isinstance(patch, Polygon) for patch in figure.axes[0].patches)  # no diamond


def test_plot_forest_ratio_has_group_counts_and_log_axis(pool_table):
    figure = pool_table(ACCURACY_CSV).plot_forest("odds ratio(Test | Condition)")
    rows = get_rows(figure)
    assert rows["Bell"][:2] == ["30/40", "30/100"] and rows["Bell"][2].startswith("7.00 (")
    assert rows["Cole"][:3] == ["20/20", "5/50", "∞ (75.1 to ∞)"]
    assert figure.axes[0].get_xscale() == "log"


def test_plot_forest_labels_arithmetic_by_kind(pool_table):
    result = pool_table(ACCURACY_CSV, intervals=False)
    difference = result.plot_forest("P(Test | Condition) - P(Test | NOT Condition)")
    assert get_rows(difference)["Ames"][2].startswith("0.80 (")
    assert difference.axes[0].get_xlabel() == "Difference"
    assert result.plot_forest("1 / (P(Test) - P(Condition))").axes[0].get_xlabel() == "Value"


def test_plot_forest_uses_given_axes_for_new_query(mixed_result):
    figure = Figure()
    assert mixed_result.plot_forest("B", figure.add_subplot()) is figure
    assert get_rows(figure)["Silent"][0] == "25/50"


def test_plot_forest_reports_uncomputed_study_values(mixed_result):
    assert next(
        iter(get_rows(queries.plot_forest(mixed_result.summary, mixed_result.summary.queries[0])).values())
    ) == ["not computed"]


def test_plot_forest_counts_truncated_studies(mixed_result):
    figure = queries.plot_forest(mixed_result.summary, mixed_result.by_study(), max_studies=1)
    assert list(get_rows(figure)) == ["Fixes it", "1 smaller study", "Silent", "Pooled"]


def test_plot_forest_limits_fit_rare_event_intervals():
    rare_studies = "".join(f"study\nsize 1000000\nP(A) = {cases}/1000000\n" for cases in (10, 14))
    result = lepcvx.pool(lepcvx.parse(f"A\n{rare_studies}study\nsize 9\nP(A) <= 0.5\n"), intervals=False)
    low, high = result.plot_forest("A").axes[0].get_xlim()
    first_study, second_study, _ = result.by_study("A").by_study
    assert 0 <= low < first_study.interval[0] < second_study.interval[1] < high < 1e-4


def test_plot_prevalences_sorts_by_descending_prevalence(pool_table):
    figure = pool_table(PREVALENCE_CSV).plot_prevalences()
    rows = get_rows(figure)
    assert "No study gives information on: Rash." in [text.get_text() for text in figure.axes[0].texts]
    assert list(rows) == ["Fever", "Sore throat"]
    assert rows["Sore throat"][:2] == ["4", "45/300"] and rows["Sore throat"][2].startswith("0.15")


def test_plot_accuracy_shows_counts_in_both_panels(pool_table):
    figure = pool_table(ACCURACY_CSV).plot_accuracy()
    assert [get_rows(figure, panel_index)["Bell"][0] for panel_index in (0, 1)] == ["30/40", "70/100"]
    assert [get_rows(figure, panel_index)["Pooled"][0] for panel_index in (0, 1)] == ["90/120", "330/390"]


def test_plot_roc_shows_studies_pooled_point_and_bivariate_fit(pool_table):
    figure = pool_table(ACCURACY_CSV).plot_roc()
    studies = [[0.1, 0.9], [0.3, 0.75], [0.1, 1], [17 / 160, 0.55]]
    assert np.allclose(figure.axes[0].collections[0].get_offsets(), studies)
    markers = {line.get_marker(): line.get_xydata()[0] for line in figure.axes[0].lines}
    assert markers["D"] == pytest.approx([60 / 390, 90 / 120])
    fit = lepcvx.effects.bivariate([18, 30, 20, 22], [8, 30, 5, 17], [2, 10, 0, 18], [72, 70, 45, 143])
    assert markers["s"] == pytest.approx([1 - fit.specificity.estimate, fit.sensitivity.estimate])


def test_plot_roc_shows_curve_and_band_for_numeric_test(pool_table):
    result = pool_table(CUT_OFF_CSV, intervals=False)
    ax = result.plot_roc().axes[0]
    (curve,) = (line for line in ax.lines if line.get_label().startswith("Pooled, at each cut-off"))
    assert np.allclose(curve.get_xydata(), [[0.05, 0.4], [0.3, 0.8], [0.6, 0.9]])
    is_in_band = (
        ax.patches[0].get_path().contains_points([(0.1, 0.75), (0.25, 0.45), (0.1, 0.85), (0.4, 0.75)])
    )
    assert is_in_band.tolist() == [True, True, False, False]
    assert get_rows(result.plot_accuracy())["Test < 20 *"] == ["2", "0.80"]
    assert "sensitivity 0.40 to 0.80, specificity 0.70 to 0.95" in get_legend_text(
        result.plot_roc("Test < 15", "Condition")
    )


def test_plot_roc_requires_test_when_evidence_names_none(mixed_result):
    with pytest.raises(lepcvx.InputError, match="Give a test and its condition"):
        mixed_result.plot_roc()
    assert mixed_result.plot_roc(lepcvx.Variable("A"), "B").axes[0].get_title("left") == "A for B"


@pytest.mark.parametrize(
    ("table", "model", "fit_model"),
    [
        (PREVALENCE_CSV, "random-effects", lambda: lepcvx.effects.proportion([80, 100, 60], [100, 200, 100])),
        (
            ACCURACY_CSV,
            "bivariate",
            lambda: (
                lepcvx.effects.bivariate(
                    *np.loadtxt(ACCURACY_CSV.split()[1:], usecols=(1, 2, 3, 4), delimiter=",").T
                ).specificity
            ),
        ),
    ],
)
def test_report_compares_pooled_and_conventional_estimates(pool_table, table, model, fit_model):
    section = pool_table(table).to_html().split(f"Beside the {model} model")[1].split("</section>")[0]
    fit = fit_model()
    assert f">{fit.estimate:.2f} ({fit.interval[0]:.2f} to" in section
    assert "answer different questions" in section


def test_report_tolerates_failed_conventional_fit(pool_table):
    assert "cannot be fitted" in pool_table("study,events,n\nAmes,0,10\nBell,10,10\n").to_html()


def test_plot_influence_ranks_fixing_study_first(mixed_result):
    assert next(iter(get_rows(mixed_result.plot_influence()).items())) == (
        "Fixes it",
        ["not fixed: 0.100 to 0.600"],
    )


def test_plot_evidence_map_marks_reported_variables(mixed_result):
    markers = mixed_result.plot_evidence_map().axes[0].collections[0].get_offsets().tolist()
    assert sorted(markers) == [[0, 0], [0, 1], [1, 1], [1, 2]]


def test_plots_count_multipart_study_once():
    parts = "".join(
        f"study Arm {index}\ngroup: Trial\nsize 100\nP({name}) = 90/100\n" for index, name in enumerate("AB")
    )
    evidence = lepcvx.parse(f"A, B\n{parts}study Other\nsize 100\nP(A) = 10/100\nP(B) = 10/100\n")
    result = lepcvx.pool(evidence, queries="A", leave_one_out=True, intervals=False)
    assert list(get_rows(result.plot_evidence_map())) == ["Trial", "Other"]
    assert sorted(get_rows(result.plot_influence())) == ["All studies", "Other", "Trial"]
    assert get_legend_text(result.plot_fit()).count("Trial") == 1


def test_plot_fit_labels_outlier():
    text = (EXAMPLES / "vte.txt").read_text(encoding="utf-8").replace("10/102", "70/102")
    assert get_legend_text(lepcvx.pool(lepcvx.parse(text)).plot_fit()).startswith(
        "Study 3: P(CA and not REC | not REC)"
    )


def test_cli_writes_one_plot_per_test(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("two.csv").write_text("study,test,TP,FP,FN,TN\nAmes,CT,18,8,2,72\nAmes,MRI,15,4,5,76\n")
    assert (
        cli.main(["two.csv", "--no-intervals", "--plot", "roc=roc.svg", "--plot", "prevalences=all.svg"]) == 0
    )
    assert "MRI for Condition" in Path("roc-2.svg").read_text("utf-8") and Path("all.svg").exists()
    assert cli.main([str(EXAMPLES / "toy.txt"), "--plot", "accuracy=a.svg"]) == 2
    assert "sensitivity(Scan, Clot)" in capsys.readouterr().err
