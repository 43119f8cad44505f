"""The command, run in this process."""

import json
import re

import pytest

import lepcvx

TOY_DISTRIBUTION = [143 / 272, 429 / 1360, 0, 27 / 170]


def parse_strict_json(text):
    """Parse `text`, failing on NaN or Infinity."""
    return json.loads(text, parse_constant=pytest.fail)


def test_pool_json_has_full_precision(run_command):
    result = run_command("toy.txt", "-q", "Cancer | Test", "--json")
    data = parse_strict_json(result.stdout)
    assert (result.status, result.stderr) == (0, "")
    assert data["distribution"] == pytest.approx(TOY_DISTRIBUTION, abs=1e-10)
    assert data["marginals"] == pytest.approx(
        {"Cancer": TOY_DISTRIBUTION[3], "Test": TOY_DISTRIBUTION[1] + TOY_DISTRIBUTION[3]}, abs=1e-10
    )
    assert (data["rule"], data["unique"], data["certified"]) == ("maxent", True, True)
    assert [(study["name"], study["size"]) for study in data["studies"]] == [("A", 70), ("B", 100)]
    assert data["queries"][0]["estimate"] == pytest.approx(72 / 215, abs=1e-10)
    assert data["heterogeneity"]["df"] == 1
    assert (data["fit"][0]["quantity"], data["fit"][0]["source"]) == ("P(Cancer)", "toy.txt:7")


def test_pool_json_nests_categorical_marginals(run_command, working_directory):
    (working_directory / "a.txt").write_text("Stage in {I, II, III}\nstudy\nsize 10\nP(Stage = I) = 1/2\n")
    data = parse_strict_json(run_command("a.txt", "--json").stdout)
    assert data["marginals"]["Stage"] == pytest.approx({"I": 0.5, "II": 0.25, "III": 0.25})
    assert data["marginals_fixed"]["Stage"] == {"I": True, "II": False, "III": False}


def test_pool_without_files_uses_default_paths(run_command, working_directory):
    (working_directory / "toy.txt").rename("input.txt")
    assert run_command().status == 0
    match = re.search(
        r"^The resulting distribution.*(\[.*\])$", (working_directory / "output.txt").read_text(), re.M
    )
    assert json.loads(match[1]) == pytest.approx(TOY_DISTRIBUTION, abs=5e-8)


def test_pool_without_default_input_suggests_example(run_command):
    result = run_command()
    assert result.status == 2
    assert "lepcvx example toy > input.txt" in result.stderr


def test_pool_with_named_file_writes_no_output(run_command, working_directory):
    initial_files = set(working_directory.iterdir())
    assert run_command("toy.txt").status == 0
    assert set(working_directory.iterdir()) == initial_files


def test_pool_input_error_reports_line_and_preserves_output(run_command, working_directory):
    (working_directory / "input.txt").write_text("Cancer\nstudy\nsize = 10\nP(Cancre) = 0.1\n")
    (working_directory / "output.txt").write_text("old")
    result = run_command()
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.startswith("input.txt:4: ")
    assert (working_directory / "output.txt").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--output", "./toy.txt"], "this is the input"),
        (["--report", "missing/report.html"], "directory does not exist"),
        (["--output", "x", "--report", "x"], "two outputs"),
        (["--csv", "toy.txt"], "cannot write"),
        (["--plot", "forest.svg"], "Ask one with -q"),
        (["--plot", "pie=a.svg"], "no plot called pie"),
        (["--plot", "map=a.gif"], ".svg, .pdf or .png"),
    ],
)
def test_pool_invalid_output_is_rejected_before_solving(
    run_command, monkeypatch, arguments, expected_message
):
    monkeypatch.setattr(lepcvx, "pool", None)
    result = run_command("toy.txt", *arguments)
    assert result.status == 2
    assert expected_message in result.stderr


def test_pool_uncertified_result_exits_3_without_output(run_command, working_directory):
    result = run_command("toy.txt", "--method", "iterative", "--max-iterations", "2", "--output", "out.txt")
    assert result.status == 3
    assert "NOT THE OPTIMUM" in result.stdout
    assert "2 iterations" in result.stdout
    assert "P(Cancer)" not in result.stdout
    assert not (working_directory / "out.txt").exists()


def test_pool_solve_error_exits_3(run_command, monkeypatch):
    def raise_solve_error(*arguments, **options):
        raise lepcvx.SolveError("the solver stalled.")

    monkeypatch.setattr(lepcvx, "pool", raise_solve_error)
    result = run_command("toy.txt")
    assert (result.status, result.stdout, result.stderr) == (3, "", "lepcvx: the solver stalled.\n")


def test_pool_accepts_options_between_files(run_command, working_directory):
    (working_directory / "a.txt").write_text("Ill\nstudy A\nsize 10\nP(Ill) = 1/10\n")
    (working_directory / "b.txt").write_text("Ill\nstudy B\nsize 30\nP(Ill) = 15/30\n")
    data = parse_strict_json(run_command("a.txt", "--json", "b.txt").stdout)
    assert data["marginals"]["Ill"] == pytest.approx(0.4)


def test_convert_output_pools_to_same_marginals(run_command, working_directory):
    (working_directory / "a.csv").write_text(
        "Study,TP,FP,FN,TN\nMüller,8,5,2,85\nLee,16,10,4,70\n", encoding="utf-8"
    )
    assert run_command("convert", "a.csv", "-o", "a.txt").status == 0
    assert run_command("convert", "a.csv").stdout == (working_directory / "a.txt").read_text(encoding="utf-8")
    for name in ("a.csv", "a.txt"):
        data = parse_strict_json(run_command(name, "--json").stdout)
        assert data["marginals"] == pytest.approx({"Condition": 30 / 200, "Test": 39 / 200})
    assert "this is the input" in run_command("convert", "a.csv", "-o", "a.csv").stderr


def test_pool_table_options_select_columns_and_missing_codes(run_command, working_directory):
    (working_directory / "a.csv").write_text(
        "site,x,y,age,k\n1,1,999,40,3\n1,0,999,50,7\n2,-9,1,60,4\n2,-9,0,70,1\n"
    )
    options = ["--study", "site", "--count", "k", "--columns", "x=Ill", "--columns", "y"]
    result = run_command("a.csv", *options, "--missing", "999", "--missing", "-9", "--json")
    assert parse_strict_json(result.stdout)["marginals"] == pytest.approx({"Ill": 0.3, "y": 0.8})


def test_pool_numbers_plots_by_query_and_creates_csv_directory(run_command, working_directory):
    result = run_command(
        "toy.txt", "-q", "Cancer", "-q", "Test", "--no-intervals", "--plot", "f.svg", "--csv", "out"
    )
    assert result.status == 0
    assert ">Probability of Test<" in (working_directory / "f-2.svg").read_text()
    assert ">Probability of Cancer<" in (working_directory / "f-1.svg").read_text()
    assert "Cancer,0.15882352941" in (working_directory / "out" / "queries.csv").read_text(encoding="utf-8")


def test_example_lists_and_prints_examples(run_command, working_directory):
    assert run_command("example", "vte").stdout == (working_directory / "vte.txt").read_text(encoding="utf-8")
    assert re.search(r"^kangaroos\b", run_command("example").stdout, re.M)
    result = run_command("example", "nothing")
    assert result.status == 2
    assert "toy" in result.stderr


def test_compare_saved_listing_is_same_optimum(run_command, working_directory):
    run_command("toy.txt", "--output", "output.txt")
    assert "Same optimum" in run_command("compare", "toy.txt", "output.txt").stdout


def test_compare_reports_unconverged_run(run_command):
    arguments = ("compare", "toy.txt", "--max-iterations", "3")
    assert "Not converged" in run_command(*arguments).stdout
    assert parse_strict_json(run_command(*arguments, "--json").stdout)["excess_objective"] > 1e-4
