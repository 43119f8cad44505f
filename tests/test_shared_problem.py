"""`pool`, `formulate` and `compare` solve the same problem, or say that they cannot."""

import json

import cvxpy as cp
import pytest
from pytest import approx

import lepcvx
from lepcvx.cli import main

SURVEY = "study Survey\nsize = 1000\nP(Ill) = 50/1000\n"
# In each, pool infers a design for the study named Inferred.
INFERRED_REVIEWS = {
    "accuracy counts": "Ill, Test\nstudy Inferred\nsize = 100\nsensitivity(Test, Ill) = 45/50\n"
    "specificity(Test, Ill) = 40/50\nstudy Cohort\nsize = 200\nP(Ill) = 20/200\nP(Test | Ill) = 12/20\n"
    "P(Test | NOT Ill) = 18/180\n",
    "vanishing group": "Ill, Test\nstudy Inferred\nsize = 50\nP(Test | Ill) = 45/50\n"
    "study Other\nsize = 50\nP(Test | Ill) = 30/50\n",
    "limits": "Ill, Test\nstudy Inferred\nsize = 200\nP(Test) = 100/200\n"
    "RR(Ill | Test) = 2 (95% CI 1.6 to 2.5)\n"
    "study Cohort\nsize = 200\nP(Test) = 80/200\nP(Ill | Test) = 20/80\nP(Ill | NOT Test) = 30/120\n",
}
inferred_reviews = pytest.mark.parametrize("text", INFERRED_REVIEWS.values(), ids=INFERRED_REVIEWS)


def write_listing(directory, evidence, **options):
    path = directory / "output.txt"
    path.write_text(lepcvx.pool(evidence, intervals=False, **options).to_listing(), encoding="utf-8")
    return path


@inferred_reviews
def test_compare_accepts_own_listing_of_inferred_design(tmp_path, text):
    evidence = lepcvx.parse(text)
    comparison = lepcvx.compare(evidence, write_listing(tmp_path, evidence))
    assert (comparison.verdict, comparison.misreadings) == ("same optimum", ())
    assert comparison.objective == approx(lepcvx.pool(evidence).objective, abs=1e-12)


@inferred_reviews
def test_formulate_refuses_inferred_design_and_names_as_written(text):
    evidence = lepcvx.parse(text)
    with pytest.raises(lepcvx.InputError, match=r"Inferred.*as_written=True"):
        lepcvx.formulate(evidence)
    value = lepcvx.formulate(evidence, as_written=True).problem.solve(solver=cp.CLARABEL)
    assert value == approx(lepcvx.pool(evidence, as_written=True).objective, abs=1e-6)


def test_formulate_refuses_declared_design_without_naming_as_written():
    evidence = lepcvx.parse("Ill, Test\nstudy\nrecruited within: Ill\nsize = 50\nP(Test) = 45/50\n" + SURVEY)
    with pytest.raises(lepcvx.InputError, match="no one program") as caught:
        lepcvx.formulate(evidence)
    assert "as_written" not in str(caught.value)


def test_formulate_matches_pool_for_merged_rows():
    evidence = lepcvx.parse(
        "Ill, Test\nstudy P\ngroup: A\nsize = 30\nP(Test & Ill) = 20/30\nP(Test & ~Ill) = 10/30\n"
        "study N\ngroup: A\nsize = 70\nP(~Test) = 70/70\n" + SURVEY
    )
    value = lepcvx.formulate(evidence).problem.solve(solver=cp.CLARABEL)
    assert value == approx(lepcvx.pool(evidence).objective, abs=1e-6)


def test_compare_iterates_on_inferred_design():
    evidence = lepcvx.parse(INFERRED_REVIEWS["accuracy counts"])
    comparison = lepcvx.compare(evidence)
    assert comparison.verdict == "same optimum"
    assert comparison.objective == approx(lepcvx.pool(evidence).objective, abs=1e-12)


def test_compare_judges_foreign_output_as_written_with_note(tmp_path):
    evidence = lepcvx.parse(INFERRED_REVIEWS["accuracy counts"])
    path = write_listing(tmp_path, evidence, as_written=True)
    path.write_text(path.read_text(encoding="utf-8").partition("\n")[2], encoding="utf-8")
    comparison = lepcvx.compare(evidence, path)
    assert comparison.verdict == "same optimum"
    assert "study Inferred" in comparison.notes[0] and "as_written=True" in comparison.notes[0]


def test_compare_command_names_and_takes_as_written_flag(tmp_path, capsys):
    text = INFERRED_REVIEWS["accuracy counts"]
    (tmp_path / "review.txt").write_text(text, encoding="utf-8")
    listing = write_listing(tmp_path, lepcvx.parse(text), as_written=True)
    arguments = ["compare", str(tmp_path / "review.txt"), str(listing), "--json"]
    assert main(arguments) == 0
    assert "--as-written" in json.loads(capsys.readouterr().out)["notes"][-1]
    assert main([*arguments, "--as-written"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "same optimum"
