"""A row, a column or an option that could change the answer is never dropped silently."""

import json
import math
import re
import shlex

import pytest
from openpyxl import load_workbook
from pytest import approx

from lepcvx import InputError, LimitError, cli, read
from lepcvx.effects import analyse
from lepcvx.formats.tabular.tokens import CellTokens, tokenize_cell

ARM_ROWS = "study,Drug,events,n\nA,Aspirin,12,100\nA,Placebo,20,102\nB,Aspirin,30,250\nB,Placebo,41,248\n"
RAW_COUNTS = [[12, 100, 20, 102], [30, 250, 41, 248]]
WIDE_ROWS = "\nA,12,100,20,102\nB,30,250,41,248\n"
SHEET = "study,n,Fever\nA,200,12\nB,150,30\n"


def list_proportions(evidence):
    return [float(figure.low) for study in evidence.studies for figure in study.figures]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("12/100", CellTokens("12", total="100")),
        ("10.2 (3.1)", CellTokens("10.2", percent="3.1")),
        ("-10.2 ± 3.1", CellTokens("-10.2", spread="3.1")),
        ("0.8 (0.64-1.0)", CellTokens("0.8", lower="0.64", upper="1.0")),
        ("0.8 (0.64,1.0)", CellTokens("0.8", lower="0.64", upper="1.0")),
        ("0,8 (0,64, 1,0)", CellTokens("0,8", lower="0,64", upper="1,0")),
        ("1.5 [95% CI 1.2 to 1.9]", CellTokens("1.5", lower="1.2", upper="1.9")),
        ("-1 (-2--0.1)", CellTokens("-1", lower="-2", upper="-0.1")),
        ("12.0% (7.9-16.6)", CellTokens(percent="12.0", lower="7.9", upper="16.6")),
        ("０．８（０.６-１）", CellTokens("0.8", lower="0.6", upper="1")),
        ("about 12", None),
    ],
)
def test_tokenize_cell_printed_forms(cell, expected):
    assert tokenize_cell(cell) == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ARM_ROWS, {}),
        (ARM_ROWS.replace("Placebo", "Warfarin"), {"control": "warfarin"}),
        (ARM_ROWS + "Total,Aspirin,42,350\nTotal,Placebo,61,350", {}),
        ("study,events_drug,n_drug,events_placebo,n_placebo" + WIDE_ROWS, {}),
        ("study,events.new,n.new,events.old,n.old" + WIDE_ROWS, {"control": "old"}),
        ("study,Drug n,Drug N,Sham n,Sham N" + WIDE_ROWS, {}),
        ("Study,Control n/N,Treatment n/N\nA,20/102,12/100\nB,41/248,30/250", {}),
        ("Study,Aspirin,Placebo\nA,12/100,20/102\nB,30/250,41/248", {}),
    ],
)
def test_arm_layouts_give_equal_counts(write_file, text, options):
    assert analyse(write_file(text), model="common", **options).studies.raw_data.tolist() == RAW_COUNTS
    with pytest.raises(InputError):
        read(write_file(text))


@pytest.mark.parametrize(
    ("text", "estimate", "variance"),
    [
        ("study,HR (95% CI)\nA,0.8 (0.64-1.0)", math.log(0.8), (math.log(1 / 0.64) / 3.92) ** 2),
        ("OR (95% CI)\n2 (1 to 4)", math.log(2), (math.log(4) / 3.92) ** 2),
        ("study,OR,90% CI\nA,2,1 to 4", math.log(2), (math.log(4) / 3.29) ** 2),
        ("study,MD [95% CI]\nA,-1.5 [-2.0; -1.0]", -1.5, 1 / 3.92**2),
        ("study,Drug mean (SD),Drug n,Control mean ± SD,Control n\nA,5 (2),10,4 ± 3,9", 1, 1.4),
        ("study,n,Prevalence % (95% CI)\nA,200,50.0 (43-57)", 0, 0.02),
    ],
)
def test_compound_cell_gives_estimate_and_variance(write_file, text, estimate, variance):
    studies = analyse(write_file(text), model="common").studies
    assert (*studies.estimate, *studies.variance) == approx((estimate, variance))


@pytest.mark.parametrize(
    ("text", "name", "options", "expected"),
    [
        ("Symptoms (%)\n" + SHEET, "'Fever'", {"roles": {"percent": "Fever"}}, [0.12, 0.3]),
        (SHEET + "Values are percentages.", "line 4", {"roles": {"events": "Fever"}}, [0.06, 0.2]),
        (
            "study,n,Signs (%),\n,,Fever,Rash\nA,200,12,5\nB,150,30,",
            "'Rash'",
            {"roles": {"percent": ["Fever", "Rash"]}},
            [0.12, 0.05, 0.3],
        ),
        (
            "study,n,Fever,Pulse\nA,200,12,80\nB,150,30,85",
            "'Pulse'",
            {"roles": {"attribute": "Pulse"}},
            [0.06, 0.2],
        ),
        ("study,n,events,PY\nA,200,12,150\nB,150,30,99", "'PY'", {"ignore": "PY"}, [0.06, 0.2]),
        (SHEET.replace("B,", "ALL,"), "'ALL'", {"keep_rows": "ALL"}, [0.06, 0.2]),
        (SHEET + "Total,360,45", "'Total'", {"skip_rows": "Total"}, [0.06, 0.2]),
        (SHEET.replace("B,", "#REF!,"), "'#REF!'", {"keep_rows": "#REF!"}, [0.06, 0.2]),
        (
            "study,Visit,n,Ill\nA,4,50,5\nA,12,40,8\nB,4,60,6\nB,12,55,11",
            "'Visit'",
            {"roles": {"subgroup": "Visit"}, "where": "Visit=4"},
            [0.1, 0.1],
        ),
    ],
)
def test_read_asks_and_follows_the_answer(write_file, text, name, options, expected):
    path = write_file(text)
    with pytest.raises(InputError, match=name):
        read(path)
    assert list_proportions(read(path, **options)) == approx(expected)


@pytest.mark.parametrize(
    ("text", "line", "message", "options", "row_count"),
    [
        (
            "study,What,yi,vi\nA,Death,1,1\nA,Stroke,2,1\nB,Death,1,1\nB,Stroke,3,1",
            1,
            "where='What=Death'",
            {"where": "What=Death"},
            2,
        ),
        ("study,a,n1,c,n2" + WIDE_ROWS.replace("B,", "TOTAL,"), 3, "'TOTAL'", {"keep_rows": "TOTAL"}, 2),
        (
            "study,yi,vi\nA,1,1\nB,2,1\nAdults subtotal,9,1",
            4,
            "subtotal",
            {"skip_rows": "Adults subtotal"},
            2,
        ),
        ("study,HR,lower,upper\nA,0.8,0.64,1.0\nB,0.9,0.06,1.35", 3, "typing error", {"keep_rows": "B"}, 2),
        (
            "Deaths (%)\nstudy,events,n\nA,12,200\nB,30,150",
            2,
            "percentages",
            {"columns": {"events": "events"}},
            2,
        ),
        (
            "study,n,mean\nA,30,10.2 ± 3.1",
            1,
            "standard error",
            {"columns": {"mean": "mean", "sd": "mean"}},
            1,
        ),
    ],
)
def test_analyse_asks_and_follows_the_answer(write_file, text, line, message, options, row_count):
    path = write_file(text)
    with pytest.raises(InputError, match=message) as raised:
        analyse(path, model="common")
    assert raised.value.line == line
    assert len(analyse(path, model="common", **options).studies.names) == row_count


def test_rounding_explains_off_centre_limits(write_file):
    assert analyse(write_file("study,OR,lower,upper\nA,0.1,0.1,0.3"), model="common").studies.names == ("A",)


def test_remedy_that_fails_is_not_offered(write_file):
    with pytest.raises(InputError, match="'Time'") as raised:
        read(write_file("study,n,Fever,Time\nA,200,12,150\nB,450,30,338"))
    assert re.findall(r"roles=\{'(\w+)", raised.value.message) == ["attribute", "events"]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (read, {"roles": {"total": "Size"}}),
        (read, {"roles": {"weight": "n"}}),
        (read, {"roles": {"design": "events"}, "total": "events"}),
        (read, {"shape": "two-arm-counts"}),
        (analyse, {"control": "Placebo"}),
        (analyse, {"columns": {"se": "x"}}),
        (analyse, {"ignore": "Size"}),
        (analyse, {"shape": "ratio-estimates"}),
        *(
            (function, {name: "zzz"})
            for function in (read, analyse)
            for name in ("missing", "sheet", "keep_rows", "skip_rows", "hidden_rows", "encoding")
        ),
    ],
)
def test_option_without_effect_is_an_error(write_file, function, options):
    path = write_file("study,events,n,x\nA,12,200,u\nB,30,150,v")
    with pytest.raises(InputError):
        function(path, **options)


def test_duplicate_input_is_rejected(write_file):
    with pytest.raises(InputError, match="count twice"):
        read(write_file(SHEET), write_file(SHEET, "copy.csv"))


def test_encoding_keeps_levels_apart(write_file):
    path = write_file("Kind,count\n腺癌,10\n扁平上皮癌,17", encoding="shift_jis")
    assert read(path, encoding="shift_jis").variables[0].levels == ("腺癌", "扁平上皮癌")


def test_accuracy_row_with_rates_only_is_excluded(write_file):
    evidence = read(write_file("study,TP,FP,FN,TN,sens,spec\nA,18,9,2,51,90,85\nB,,,,,80,70"))
    assert [study.name for study in evidence.studies] == ["A"]
    assert "line 3 (B)" in evidence.notes[1]


def test_row_numbers_do_not_name_studies(write_file):
    evidence = read(write_file(",test,TP,FP,FN,TN\n1,CT,10,20,30,40\n2,MRI,20,30,20,30"))
    assert [study.size for study in evidence.studies] == [100]


def test_study_name_spelling_variants_merge(write_file):
    evidence = read(write_file("study,Ill,count\nNorth,yes,1\nNorth.,no,2\nＮorth,no,3"))
    assert [(study.name, study.size) for study in evidence.studies] == [("North", 6)]


def test_design_is_found_under_any_heading(write_file):
    evidence = read(write_file("study,Kind,TP,FP,FN,TN\nA,cohort,1,2,3,4\nB,case-control,5,6,7,8"))
    assert [study.by for study in evidence.studies] == [(), ("Condition",)]


@pytest.mark.parametrize("number_format", ['0.0"%"', r"0\%"])
def test_workbook_literal_percent_sign(write_workbook, number_format):
    path = write_workbook([["study", "n", "Fever"], ["A", 200, 12]])
    book = load_workbook(path)
    book["S1"]["C2"].number_format = number_format
    book.save(path)
    assert list_proportions(read(path)) == [0.12]


def test_separator_line_rejects_a_quote(write_file):
    with pytest.raises(InputError, match=":1: the line sep="):
        read(write_file('sep="\n' + SHEET))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (read, "study,n,Ill\n" + "A,9,3/8\n" * 100_001),
        (analyse, "yi,vi\n" + "1,x\n" * 50_001),
        (read, "a," * 10_001),
    ],
    ids=["prevalences", "effects", "columns"],
)
def test_size_limit_precedes_parsing(write_file, function, text):
    with pytest.raises(LimitError):
        function(write_file(text))


@pytest.mark.parametrize(
    ("text", "flags", "shape", "roles"),
    [
        ("Study,Country,TP,FP,FN,TN\nA,Peru,1,2,3,4", [], "accuracy", "study attribute tp fp fn tn"),
        (
            "Ref,K,M %,Age\nA,200,5,60\nB,440,11,70",
            ["--total", "K"],
            "prevalences",
            "study total percent attribute",
        ),
        ("id,Sex,Died\n1,M,1\n2,F,0", [], "subjects", "unused variable variable"),
        (ARM_ROWS, ["--effects"], "arm-counts", "study arm events n"),
        ("study,n,HR (95% CI)\nA,9,0.8 (0.64-1.0)", ["--effects"], "ratio-estimates", "study unused ratio"),
    ],
)
def test_inspect_options_reproduce_the_reading(write_file, capsys, text, flags, shape, roles):
    command = ["inspect", str(write_file(text)), "--json", *flags]
    assert cli.main(command) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["shape"], [column["role"] for column in record["columns"]]) == (shape, roles.split())
    assert cli.main([*command, *shlex.split(record["options"])]) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == record["columns"]


def test_inspect_text_lists_excluded_rows_and_escapes_controls(write_file, capsys):
    assert (
        cli.main(["inspect", str(write_file(SHEET.replace("Fever", "Fever\x1b[2J") + "Total,350,42"))]) == 0
    )
    output = capsys.readouterr().out
    assert "line 4 (totals): Total, 350, 42" in output
    assert "\x1b" not in output
