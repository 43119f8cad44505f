"""Tests of the terminal summary and the listing."""

import re
from pathlib import Path

import pytest

import lepcvx

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFLICTING_EVIDENCE = "A, B\nstudy\nsize 50\nP(B | A) = 1/5\nstudy\nsize 50\nP(B | A) = 4/5\n"


def render_summary(evidence, **options):
    """Pool `evidence`, which is text or an example's file name, and return the summary on one line."""
    evidence = lepcvx.parse(evidence) if "\n" in evidence else lepcvx.read(EXAMPLES / evidence)
    return " ".join(str(lepcvx.pool(evidence, **options)).split())


def test_summary_rounds_fixed_query_to_interval_precision():
    text = render_summary("vte.txt", queries="CA")
    assert (
        "P(CA) = 0.078, fixed by the evidence (95% interval 0.040 to 0.133; sampling interval 0.068" in text
    )
    assert "objective 0.0251554228" in text
    assert "Too few studies" not in text


def test_summary_starts_unfixed_query_with_range():
    text = render_summary("kangaroos.txt", queries="NOT Left & NOT Fosters", intervals=False)
    assert "P(NOT Left & NOT Fosters) is not fixed: anywhere from 0 to 0.25." in text
    assert "is only one of these. A study that reports P(NOT Left & NOT Fosters) would fix it" in text


def test_summary_marks_unmeasured_margin_as_unfixed():
    text = render_summary("A, B\nstudy\nsize 10\nP(A) = 3/10\n")
    assert "P(A) 0.3 fixed by the evidence P(B) (0.5) not fixed by the evidence" in text


def test_summary_suggests_figure_for_undefined_query():
    text = render_summary(CONFLICTING_EVIDENCE, queries="B | A")
    assert "P(B | A) is undefined." in text
    assert "A figure for P(A) would settle it" in text


def test_summary_warns_about_few_studies():
    assert "Too few studies measure it to tell how much populations differ." in render_summary(
        "toy.txt", queries="Cancer"
    )


def test_summary_distinguishes_biased_estimate():
    text = render_summary("A\nstudy\nsize 10\nP(A) = 1/10\n", queries="A", bias=0.5, intervals=False)
    assert "P(A) = 0.3 with the bias, fixed at 0.1 without the bias." in text
    assert "0.3 fixed by the evidence, then moved by the bias" in text


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({}, "maxent"),
        ({"tie_break": "centre"}, "centre"),
        ({"bias": 0.1}, "bias"),
        ({"method": "iterative"}, "no tie-break"),
    ],
)
def test_summary_and_listing_name_selection_rule(options, rule):
    result = lepcvx.pool(lepcvx.read(EXAMPLES / "kangaroos.txt"), **options)
    assert rule in str(result).partition("Certified optimum")[2]
    assert rule in result.to_listing()


def test_conditional_table_marks_unfixed_row():
    evidence = (
        "Y, A, B\nstudy\nsize 1000\nP(Y) = 0.19\nP(A) = 0.01\nP(B) = 0.01\n"
        "risk ratio(Y | A) = 0.3314\nrisk ratio(Y | B) = 0.48686\n"
    )
    assert re.search(
        r"true true \([\d.]+\) not fixed: anywhere from 0 to 1\b", render_summary(evidence, table="Y | A, B")
    )


def test_leave_one_out_table_sorts_by_influence():
    event_counts = {"Near": 1, "Alike": 1, "Far": 7}
    evidence = "A\n" + "".join(
        f"study {name}\nsize 100\nP(A) = {count}/10\n" for name, count in event_counts.items()
    )
    text = render_summary(evidence, queries="A", intervals=False, leave_one_out=True)
    assert re.search(r"Far 0\.1 -0\.2 .* Near 0\.4 \+0\.1", text)


def test_agreement_section_lists_forcing_figures():
    # Both standard errors are 0.04, and each figure must move by 0.3.
    text = render_summary(
        "A\nstudy X\nsize 100\nP(A) = 20/100\nstudy Y\nsize 100\nP(A) = 80/100\n", agreement=True
    )
    assert re.search(r"Score 7\.\d+: .* X P\(A\) = 20/100 .* Y P\(A\) = 80/100", text)


def test_study_table_truncation_retains_outlier():
    studies = "".join(
        f"study Site {index}\nsize 100\nP(A) = {90 if index == 57 else 10}/100\n" for index in range(60)
    )
    result = lepcvx.pool(lepcvx.parse("A\n" + studies))
    assert re.search(r"Share of heterogeneity\n +Site 57", str(result))
    assert "40 more studies" in str(result)
    assert "more studies" not in result.to_text(full=True)


def test_listing_conjunction_order():
    listing = lepcvx.pool(lepcvx.read(EXAMPLES / "toy.txt")).to_listing()
    echo, output = listing.split("CHECK INPUT:\n")[1].split("\nOUTPUT:\n")
    assert "Study 1 with weight 0.5882 constraints:" in echo
    assert re.findall(r"^P\(.*", output, re.M) == [
        "P( Cancer ) = 0.1588235",
        "P( NOT Cancer ) = 0.8411765",
        "P( Test ) = 0.4742647",
        "P( NOT Test ) = 0.5257353",
        "P( Cancer & Test ) = 0.1588235",
        "P( Cancer & NOT Test ) = 0.0000000",
        "P( NOT Cancer & Test ) = 0.3154412",
        "P( NOT Cancer & NOT Test ) = 0.5257353",
    ]


@pytest.mark.parametrize(("variable_count", "expected_line_count"), [(10, 3**10 - 1), (11, 22)])
def test_listing_has_only_margins_above_ten_variables(variable_count, expected_line_count):
    names = ", ".join(f"V{index}" for index in range(variable_count))
    result = lepcvx.pool(
        lepcvx.parse(f"{names}\nstudy\nsize 10\nP(V0) = 1/5\n"), queries="V0 & V1", intervals=False
    )
    output = result.to_listing().split("OUTPUT:")[1]
    assert len(re.findall(r"^P\(", output, re.M)) == expected_line_count
    assert "query: P(V0 & V1) = 0.1000000; range 0.0000000 to 0.2000000; not fixed" in output


def test_outputs_do_not_certify_local_optimum():
    result = lepcvx.pool(lepcvx.read(EXAMPLES / "two_gate.txt"), intervals=False)
    frame_text = result.frames()["overview"].proved[0]
    for output in (str(result), result.to_listing(), result.to_json(), result._repr_html_(), frame_text):
        assert "only its last convex step is certified" in " ".join(output.split())
        assert "certified optimum" not in output.lower()
    assert "Local optimum" in " ".join(lepcvx.compare(result.evidence, max_iterations=2).notes)
    assert "local optimum" in repr(result)
    assert any("not proved" in text.get_text() for text in result.plot_forest().axes[0].texts)
    assert "# recruited by: Ill" in result.to_listing()


def test_summary_distinguishes_unique_optimum_from_fixed_query():
    cohorts = "".join(f"study\nsize 100\nP(A) = {count}/100\nP(B) = {count}/100\n" for count in (10, 50))
    text = render_summary("A, B\n" + cohorts, queries="A & B", intervals=False)
    assert "P(A & B) is not fixed: anywhere from 0 to 0.30" in text
    assert "One distribution fits best" in text and "fixed only if the studies measured it" in text


def test_summary_without_queries_shows_accuracy_or_prevalences():
    # 1843/2071 and 11236/16261. The specificity conflicts with its direct estimate, which leads.
    assert "Pooled: sensitivity 0.89, specificity 0.69." in render_summary("auditc.csv", intervals=False)
    assert "Fever 44 0.776" in render_summary("covid_cohorts.csv", intervals=False)  # 5213/6718


def test_margin_table_limits_cut_offs_per_variable():
    figures = "".join(f"P(Age >= {cut}) = {100 - cut}/100\n" for cut in range(1, 51))
    text = render_summary(f"Age: number\nIll\nstudy\nsize 100\n{figures}P(Ill) = 3/100\n")
    assert re.findall(r"P\(Age >= (\d+)\)", text) == ["1", "11", "21", "30", "40", "50"]
    assert "P(Ill) 0.03" in text and "44 more cut-offs" in text


def test_leave_one_out_table_is_unfixed_without_only_study():
    text = render_summary("A\nstudy Only\nsize 10\nP(A) = 3/10\n", queries="A", leave_one_out=True)
    assert "Only (0.5) - not fixed: anywhere from 0 to 1" in text
