"""The choice of a cut-off and the comparison of tests, in the summary and on ROC plots."""

import numpy as np
import pytest

import lepcvx

# The studies have equal proportions. The Youden indices are 0.45, 0.6, 0.58 and 0.3.
SCORE_CSV = """study,cutoff,TP,FP,FN,TN
Ames,5,95,100,5,100
Ames,10,80,40,20,160
Ames,12,68,20,32,180
Bell,10,40,20,10,80
Bell,20,16,2,34,98
"""
SCANS_CSV = """study,test,TP,FP,FN,TN
Ames,CT,30,10,20,90
Ames,MRI,40,20,10,80
Bell,CT,35,5,15,95
Bell,MRI,45,15,5,85
Cole,CT,40,30,10,70
"""


@pytest.fixture
def pool_table(tmp_path):
    def pool_csv_text(table, **options):
        (tmp_path / "table.csv").write_text(table)
        return lepcvx.pool(lepcvx.read(tmp_path / "table.csv"), **{"intervals": False} | options)

    return pool_csv_text


def collapse_whitespace(text):
    return " ".join(text.split())


def get_legend_text(figure):
    return collapse_whitespace(" ".join(text.get_text() for text in figure.axes[0].get_legend().get_texts()))


def test_summary_names_best_cut_off_with_caution(pool_table):
    text = collapse_whitespace(pool_table(SCORE_CSV).to_text())
    assert "Test >= 10 has the greatest Youden index" in text and ": 0.60. It was used by 2 studies." in text
    assert "Within 0.05 of it: Test >= 12." in text and "chosen from the same data" in text


def test_best_cut_off_is_listed_though_few_studies_used_it(pool_table, monkeypatch):
    monkeypatch.setattr("lepcvx.views_builder.MAX_CUTOFFS", 1)
    text = pool_table(SCORE_CSV.replace("Ames,12,68,20,32", "Ames,12,78,20,22")).to_text()
    rows = [line.split()[2] for line in text.splitlines() if line.split()[3:4] == ["Condition"]]
    assert rows == ["10", "12"] and "Test >= 12 has the greatest" in text


def test_no_best_cut_off_if_accuracy_is_not_fixed():
    figures = "sensitivity(T >= 1, Ill) = 9/10\nsensitivity(T >= 2, Ill) = 5/10"
    evidence = lepcvx.parse(f"Ill\nT: number\nstudy A\nsize = 20\nP(Ill) = 10/20\n{figures}")
    assert "Youden" not in lepcvx.pool(evidence, intervals=False).to_text()


def test_plot_roc_marks_best_cut_off_and_gives_area(pool_table):
    figure = pool_table(SCORE_CSV).plot_roc()
    (marker,) = (line for line in figure.axes[0].lines if line.get_marker() == "s")
    assert marker.get_xydata()[0] == pytest.approx([0.2, 0.8])
    area = np.trapezoid([0, 0.32, 0.68, 0.8, 0.95, 1], [0, 0.02, 0.1, 0.2, 0.5, 1])
    legend = get_legend_text(figure)
    assert f"Area under the curve: {area:.2f}" in legend and "chosen from these data" in legend


def test_plot_roc_draws_curve_of_ordered_levels_in_auc_query():
    figures = (
        f"sensitivity(T < {level}, Ill) = {cases}/10\nspecificity(T < {level}, Ill) = {controls}/10\n"
        for level, cases, controls in (("b", 5, 9), ("c", 9, 6))
    )
    evidence = lepcvx.parse("Ill\nT in {a, b, c}\nstudy A\nsize = 20\nP(Ill) = 10/20\n" + "".join(figures))
    figure = lepcvx.pool(evidence, queries="auc(T, Ill)", intervals=False).plot_roc()
    (curve,) = (line for line in figure.axes[0].lines if line.get_label().startswith("Pooled"))
    assert np.allclose(curve.get_xydata(), [[0.1, 0.5], [0.4, 0.9]])
    assert "Greatest Youden index (0.50), at < c" in get_legend_text(figure)


def test_plot_tests_joins_paired_studies(pool_table):
    figure = pool_table(SCANS_CSV).plot_tests()
    ax = figure.axes[0]
    assert [len(collection.get_offsets()) for collection in ax.collections] == [3, 2]
    links = [line.get_xydata() for line in ax.lines if line.get_linestyle() == "--"]
    assert np.allclose(links, [[[0.1, 0.6], [0.2, 0.8]], [[0.05, 0.7], [0.15, 0.9]]])
    assert "rest on different studies" in get_legend_text(figure)


def test_plot_tests_has_no_caution_if_all_studies_are_paired(pool_table):
    figure = pool_table(SCANS_CSV.replace("Cole,CT,40,30,10,70\n", "")).plot_tests()
    assert "different studies" not in get_legend_text(figure)


def test_plot_tests_requires_a_test(mixed_result):
    with pytest.raises(lepcvx.InputError, match="names no test"):
        mixed_result.plot_tests()


def test_plot_accuracy_shows_specificity_counts_of_paired_study(pool_table):
    specificity_axes = pool_table(SCANS_CSV).plot_accuracy(1).axes[1]
    assert {"80/100", "85/100"} <= {text.get_text() for text in specificity_axes.texts}


def test_bivariate_fit_omits_study_that_never_used_the_cut_off(pool_table):
    # Cole has no false positive at 5, which implies none at 10.
    table = SCORE_CSV + "Cole,2,45,30,5,370\nCole,5,40,0,10,400\nDunn,10,30,8,20,92\n"
    figure = pool_table(table).plot_roc("Test >= 10", "Condition")
    (marker,) = (line for line in figure.axes[0].lines if line.get_marker() == "s")
    fit = lepcvx.effects.bivariate([80, 40, 30], [40, 20, 8], [20, 10, 20], [160, 80, 92])
    assert marker.get_xydata()[0] == pytest.approx([1 - fit.specificity.estimate, fit.sensitivity.estimate])


def test_conflicting_accuracy_leads_with_direct_estimate(pool_table):
    # One large study with a low specificity decides the pooled value.
    rows = "".join(f"S{index},40,{8 + index},10,{92 - index}\n" for index in range(6))
    result = pool_table(f"study,TP,FP,FN,TN\n{rows}Large,4000,5000,1000,5000\n")
    answer = result.answer("specificity(Test, Condition)")
    assert answer.conflict
    assert f"{answer.direct.estimate:.2f} ({answer.direct.interval[0]:.2f} to" in result.to_text()
    assert "Pooled: sensitivity 0.80, specificity 0.52." in collapse_whitespace(result.to_text())
    (marker,) = (line for line in result.plot_roc().axes[0].lines if line.get_marker() == "D")
    assert marker.get_xydata()[0] == pytest.approx([1 - answer.direct.estimate, 0.8], abs=1e-4)
    labels = [label.get_text() for label in result.plot_accuracy().axes[0].get_yticklabels()]
    assert labels[-2:] == ["Direct (7 studies)", "Pooled"]


def test_curve_is_monotone_under_random_weights(pool_table):
    table = SCORE_CSV + "Cole,10,900,900,100,1100\nCole,12,880,800,120,1200\n"
    figure = pool_table(table, weights="random").plot_roc()
    (curve,) = (line for line in figure.axes[0].lines if line.get_label().startswith("Pooled, at"))
    assert len(curve.get_xydata()) == 4 and (np.diff(curve.get_xydata(), axis=0) > -1e-9).all()
    assert "random-effects weights" in get_legend_text(figure)
