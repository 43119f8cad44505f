"""compare, on outputs laid out as meta-analysis 1.3 lays them out and with the echoes that it gives."""

import math

import numpy as np
import pytest

import lepcvx
from lepcvx.compare import compare
from lepcvx.formats import format_expression
from lepcvx.report import listing
from validation import legacy
from validation.reviews import generate_random_review

TOY = lepcvx.parse(legacy.read_example("toy"))
KANGAROOS = lepcvx.parse(legacy.read_example("kangaroos"))


def write_saved_output(directory, evidence, distribution, *, echo=None, names=None, size=None):
    """An output.txt that echoes the evidence, or the given lines for each study."""
    names = names or [variable.name for variable in evidence.variables]
    total = sum(study.size for study in evidence.studies)
    echo = echo or [[format_expression(figure) for figure in study.figures] for study in evidence.studies]
    lines = ["CHECK INPUT:", f"The {len(names)} variables observed in {len(echo)} studies are {names}"]
    lines.append(f"The pooled sample size is {size or total}.")
    for number, (study, figures) in enumerate(zip(evidence.studies, echo, strict=False)):
        lines += [f"Study {number} with weight {round(float(study.size / total), 4)} constraints:", *figures]
    listed = ", ".join(f"{value:.7f}" for value in distribution)
    lines += ["OUTPUT:", f"The resulting distribution after 9 iterations is [{listed}]", "P( Z ) = 0.5000000"]
    path = directory / "output.txt"
    path.write_text("\n\n".join(lines), encoding="utf-8")
    return path


def test_compare_legacy_output_of_vte(tmp_path):
    case = next(case for case in legacy.load_pinned_cases() if case["name"] == "vte")
    evidence = lepcvx.parse(case["input"])
    comparison = compare(evidence, write_saved_output(tmp_path, evidence, case["distribution"]))
    assert (comparison.verdict, comparison.misreadings, comparison.rival_seconds) == (
        "not converged",
        (),
        None,
    )
    assert comparison.largest_difference == pytest.approx(0.00492, abs=1e-5)
    assert comparison.excess_objective == pytest.approx(case["objective"] - 0.0251554228, abs=3e-7)
    assert "0.0053, in P(RES & ESS)" in comparison.notes[0]


def test_compare_distinguishes_another_optimum_from_non_convergence(tmp_path):
    other = compare(KANGAROOS, write_saved_output(tmp_path, KANGAROOS, [0.25, 0, 0, 0.75]))
    assert other.verdict == "another optimum"
    assert other.largest_difference == pytest.approx(3 / 16, abs=1e-7)
    assert "from 0.0000000 to 0.2500000" in other.notes[-1]
    short = compare(KANGAROOS, write_saved_output(tmp_path, KANGAROOS, [0.09, 0.21, 0.21, 0.49]))
    assert short.verdict == "not converged"
    # Independent margins project independently.
    margin_divergence = 0.75 * math.log(0.75 / 0.7) + 0.25 * math.log(0.25 / 0.3)
    assert short.excess_objective == pytest.approx(2 * margin_divergence, abs=1e-7)


def test_compare_rounding_tolerance_is_tight(tmp_path):
    # A saved zero may stand for 5e-8, so beside one the verdict is coarser, and a note says so.
    inside = compare(KANGAROOS, write_saved_output(tmp_path, KANGAROOS, [0.2002, 0.05, 0.05, 0.6998]))
    assert inside.verdict == "not converged"
    at_zeros = compare(KANGAROOS, write_saved_output(tmp_path, KANGAROOS, [0.2502, 0, 0, 0.7498]))
    assert 1e-7 < at_zeros.excess_objective < inside.excess_objective < 2e-7
    assert "can show an excess of up to 2e-07" in at_zeros.notes[0]


def test_compare_probability_rounded_to_zero(tmp_path):
    evidence = lepcvx.parse("A, B\nstudy\nsize 10\nP(A) = 1/100000000\nP(B) = 1/3")
    comparison = compare(evidence, write_saved_output(tmp_path, evidence, [1 / 3 * 2, 1 / 3, 0, 0]))
    assert comparison.verdict == "same optimum"


@pytest.mark.parametrize("seed", range(6))
def test_compare_accepts_lepcvx_listing(tmp_path, seed):
    evidence = lepcvx.parse(
        generate_random_review(seed, variables=4, levels=True, bounds=True, impossible=seed % 2)
    )
    path = tmp_path / "output.txt"
    bias = 0.01 * (seed % 3)
    path.write_text(listing.render_listing(lepcvx.pool(evidence, bias=bias).summary), encoding="utf-8")
    comparison = compare(evidence, path, bias=bias)
    assert (comparison.verdict, comparison.misreadings, comparison.largest_difference) == (
        "same optimum",
        (),
        0,
    )


def test_compare_uses_the_biased_objective(tmp_path):
    evidence = lepcvx.parse("A\nstudy\nsize 10\nP(A) = 0.1\nbias = 0.5")
    comparison = compare(evidence, write_saved_output(tmp_path, evidence, [0.9, 0.1]))
    # The biased optimum is the mean of 0.1 and 0.5, and the objective is a cross-entropy with it.
    assert comparison.excess_objective == pytest.approx(0.3 * math.log(3) + 0.7 * math.log(7 / 9), abs=1e-6)
    assert comparison.verdict == "not converged"


def test_compare_runs_the_iterative_method():
    converged = compare(TOY)
    stopped = compare(TOY, max_iterations=1)
    assert (converged.verdict, converged.rival) == ("same optimum", "iterative method")
    assert converged.excess_objective <= 1e-9
    assert stopped.verdict == "not converged"
    assert "ran out of iterations" in stopped.notes[0]
    assert stopped.largest_difference == pytest.approx(143 / 272 - 1 / 4)
    assert stopped.largest_difference_at == "P(NOT Cancer & NOT Test)"


def test_compare_finds_max_difference_in_a_large_table():
    evidence = lepcvx.parse(", ".join(f"V{i}" for i in range(14)) + "\nstudy\nsize 5\nP(V0 & NOT V9) = 0.85")
    assert "0.6, in P(" in compare(evidence, max_iterations=1).notes[1]


@pytest.mark.parametrize(
    ("written", "echoed", "misread"),
    [
        ("P(NOT A | B) = 1/3", "P( B & NOT A | B ) = 0.3333333333333333", False),
        ("P(B OR A) = 1/100000", "P( A OR B ) = 1e-05", False),
        ("P(A) = 0.5%", "P( A ) = 0.5", True),
        ("P(A) <= 0.4", "P( A ) = 0.4", True),
        ("P(B given A) = 0.3", "P( A & B ) = 0.3", True),
        ("P(NOT (A & B)) = 0.9", "P( A & B ) = 0.9", True),
        ("P(NOT A OR B | A) = 0.4", "P( B & NOT A | A ) = 0.4", True),
    ],
)
def test_compare_matches_echoes_semantically(tmp_path, written, echoed, misread):
    evidence = lepcvx.parse(f"A, B\nstudy\nsize 10\n{written}", "in.txt")
    comparison = compare(evidence, write_saved_output(tmp_path, evidence, [0.25] * 4, echo=[[echoed]]))
    figure = format_expression(evidence.studies[0].figures[0])
    assert (
        comparison.misreadings == (f"in.txt:4 has {figure}, but the saved output echoes {echoed}.",) * misread
    )


def test_compare_names_missing_and_extra_variables(tmp_path):
    evidence = lepcvx.parse("CD4, Ill\nquery: Ill\nstudy\nsize 10\nP(CD4) = 0.2\nP(Ill) = 0.4", "in.txt")
    listed = np.outer([0.5, 0.5], [0.6, 0.4]).ravel()
    comparison = compare(
        evidence,
        write_saved_output(tmp_path, evidence, listed, names=["query", "ILL"], echo=[["P( ILL ) = 0.4"]]),
    )
    lacks, invented, dropped = comparison.misreadings
    assert "CD4" in lacks and "query" in invented and dropped.startswith("in.txt:5 has P(CD4)")
    assert comparison.largest_difference == pytest.approx(0.3 * 0.6, abs=1e-6)


def test_compare_names_wrong_sizes_and_missing_studies(tmp_path):
    comparison = compare(
        TOY, write_saved_output(tmp_path, TOY, [0.25] * 4, echo=[["P( Cancer ) = 0.1"]], size=70)
    )
    assert "170, but to 70" in comparison.misreadings[0]
    assert len(comparison.misreadings) == 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "no CHECK INPUT"),
        (lambda text: legacy.read_example("toy"), "no CHECK INPUT"),
        (lambda text: text.partition("OUTPUT:")[0], "ends before its answer"),
        (lambda text: text.partition("OUTPUT:")[0] + "Warning: projection failed", "projection failed"),
        (lambda text: text.partition("0.3000000")[0], "cut short"),
        (lambda text: text.replace("0.3000000", "nan"), "'nan' is not a probability"),
        (lambda text: text.replace("0.3000000", "0.9"), "sum to 1.6"),
        (lambda text: text.replace("0.3000000, 0.4000000", "0.7"), "has 3 probabilities"),
        (lambda text: text.replace("['Cancer', 'Test']", "['X', 'Y']"), "do not fit the evidence"),
    ],
)
def test_compare_corrupt_output_raises_with_line(tmp_path, damage, message):
    path = write_saved_output(tmp_path, TOY, [0.1, 0.2, 0.3, 0.4])
    path.write_text(damage(path.read_text()))
    with pytest.raises(lepcvx.InputError, match=rf"output\.txt:\d+: .*{message}"):
        compare(TOY, path)


def test_compare_reads_utf16_output(tmp_path):
    path = write_saved_output(tmp_path, TOY, [143 / 272, 429 / 1360, 0, 27 / 170])
    path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert compare(TOY, path).verdict == "same optimum"
