"""Ambiguous tables raise InputError, and the remedy in the message resolves it."""

import datetime
import re
import shlex
import zipfile

import pytest
from openpyxl import load_workbook

from lepcvx import cli
from lepcvx.effects import analyse
from lepcvx.errors import InputError, use_command_flags
from lepcvx.formats import read

ROWS = [["study", "TP", "FP", "FN", "TN"], ["A", 18, 9, 2, 51], ["B", 45, 30, 4, 125]]


@pytest.mark.parametrize(
    ("text", "line", "options"),
    [
        ("Test,Ill,Quantos\nyes,yes,4\nyes,no,1\nno,yes,2\nno,no,5", 1, "count shape"),
        ("Test,Ill,No.\nyes,yes,1\nyes,no,2\nno,yes,3\nno,no,4", 1, "count shape"),
        ('Ill,"Age, in years"\nyes,31\nno,77\nno,52\nyes,18', 1, "count ignore column"),
        ("A,N\n1,0\n0,1", 1, "count shape"),
        ("Grade,count\nmild,10\nmoderate,20\nsevere,30", 4, "keep skip"),
        ("Age >= 65,Cut,count\nyes,part,3\nno,none,4\nno,total,9", 4, "keep skip"),
        ("A,B\n1,0\n0,-99\n1,1", 3, "missing"),
        ("A,B\n1,0\n0,#DIV/0!\n1,1", 3, "missing"),
        ("study,n,A1,B1,C1\nA,4000,12.5,30.1,4\nB,5000,9.5,44.2,7", 1, "column column"),
        ("study,n,Fever,Cough\nA,41,0.98,0.76\nB,99,0.83,0.82\nC,138,0.99,0.59", 1, "column"),
        ("study,n,Blinded,Falls\nA,120,1,12\nB,340,0,40\nC,95,1,9\nD,2410,1,199", 1, "column column column"),
        (
            "study,n,Leeftijd,Falls\nA,120,71,12\nB,340,68,40\nC,95,80,9\nD,2410,66,199",
            1,
            "column column column",
        ),
        ("study,N,Tested,Positive\nA,500,120,30\nB,900,300,61", 1, "total total"),
        ("study,design,N,Cancer\nA,case-control,200,100\nB,cohort,1000,20", 2, "ignore"),
        ("study,Modality,TP,FP,FN,TN\nA,CT,18,9,2,51\nA,MRI,19,4,1,54", 3, "test"),
        ("A,B\n1,0\n0,--\n1,1", 3, "missing"),
        ("A,B\n1,0\n0,no idea\n1,1", 3, "missing column"),
        ("study,n,Fever\nA,41,40\nB,99,see text\nC,20,3", 3, "missing"),
        ("study,n,Fever,Beds\nA,41,40,31\nB,99,82,181\nC,51,48,24", 3, "ignore"),
        ("study,n,Fever,Verweildauer\nA,41,40,12 (3)\nB,99,82,14 (5)", 2, "ignore"),
        ("study,Létszám,events\nA,41,40\nB,99,82", 1, "total"),
        ("study,n,Sample size,Fever\nA,41,45,40\nB,99,120,82", 1, "total total"),
        ("study,n,Fever,Cough\nA,41,97.6,22\nB,33,3.03,33", 1, "column column column"),
        ("study,Marker,TP,FP,FN,TN\nA,CT,8,3,2,7\nA,MRI,9,1,1,9", 3, "test"),
        ("study,TP,true pos,FP,FN,TN\nA,1,2,3,4,5", 1, "tp tp"),
    ],
)
def test_suggested_options_resolve_error(write_file, capsys, text, line, options):
    path = write_file(text)
    with use_command_flags(), pytest.raises(InputError) as raised:
        read(path)
    hints = re.findall(r"`(--.*?)`", raised.value.message)
    assert (raised.value.source.line, [re.match(r"--(\w+)", hint)[1] for hint in hints]) == (
        line,
        options.split(),
    )
    for hint in hints:
        assert cli.main(["convert", str(path), *shlex.split(hint)]) == 0, capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "line", "message", "remedy"),
    [
        ("T,Ill,count\nyes,yes,90\n,no,10\nno,yes,5\n,no,895", 3, "same as above", ("\n,", "\nNA,")),
        ("study,n,Fever\nA,40,12 (31.6%)\nB,9,3", 2, "12/38", ("12 (31.6%)", "12/38")),
        (
            "study,n,Fever,Rash\nA,40,85,5\nB,90,70,2",
            2,
            "percent=Fever",
            ("Fever,Rash", "Fever %,Rash %"),
        ),
        ("study,n,Fever\nA,40,12/48\nB,9,3", 2, "out of 48", ("40", "48")),
        ("study,n,Fever %\nA,40,12\nB,,30", 3, "subjects is missing", ("B,", "B,10")),
        ("study,x1,n,events\nA,cough,40,12\nA,rash,40,9", 3, "characteristic=x1", ("x1", "characteristic")),
        ("study,arm,events,n\nA,drug,4,50\nA,placebo,9,51", 1, "lepcvx effects", None),
        ("study,n,TP_CT,FP_CT,FN_CT,TN_CT\nA,20,8,3,2,7", 1, "each test a row", ("_CT", "")),
        ("study,x,TP,FP,FN,TN\nA,1,9,3,1,7\nA,2,8,1,2,9", 3, "--cutoff", {"cutoff": "x"}),
        (
            "study,cutoff,TP,FP,FN,TN\nA,3,50,200,6,639\nA,4,41,101,15,738\nA,5,47,50,9,789",
            4,
            "line 3",
            ("47,50,9", "37,50,19"),
        ),
        ("study,cutoff,TP,FP,FN,TN\nA,3 mg,9,3,1,7\nA,4 g,8,1,2,9", 3, "another unit", ("4 g", "4000 mg")),
        (
            "study,cutoff,TP,FP,FN,TN\nA,3,9,3,1,7\nA,4,8,1,2,9\nB,NR,1,1,1,1",
            4,
            "cut-off is 'NR'",
            ("NR", "3"),
        ),
        ("study,sens,spec,a,b\nA,0.9,0.8,10,20", 1, "diseased=a", {"diseased": "a", "healthy": "b"}),
        ("study,sens,spec,cases,controls\nA,0.85,0.8,10,20", 2, "8/10", ("0.85", "8/10")),
        ("study,sens,spec,cases,controls\nA,90,80,10,20\nB,0.9,80,10,30", 3, "all alike", ("0.9", "90")),
        ("study,tp,np,tn,nn\nA,12,10,5,20", 2, "cannot be among", ("12", "2")),
        (
            "study,design,Ill,count\nA,case-control,1,5\nA,case-control,0,9",
            2,
            "--recruited-by",
            {"recruited_by": "Ill"},
        ),
        (
            "study,n,Falls,Died\nA,120,12,1\nB,340,40,0\nC,95,9,1\nD,2410,199,1",
            1,
            "events=Died",
            ("Died", "Died (n)"),
        ),
        ("study,cutoff,TP,FP,FN,TN\nA,>=8,9,3,1,7\nA,>=10,8,1,2,9\nB,>9,7,2,2,9", 4, ">= 10", (">9", ">=10")),
        ("study,TP,FN,FP,TN,sens,spec\nA,18,9,2,51,90,85", 2, "exchanged", ("FN,FP", "FP,FN")),
        (
            ",Ill,Well,Total\nPositive,90,10,100\nNegative,5,895,900",
            1,
            "one 2x2 table",
            (",Ill", "study,Ill"),
        ),
        ("study,Events,Total,Events,Total\nA,3,50,8,50\nB,5,80,9,81", 1, "lepcvx effects", None),
        (
            "study,N,Prevalence\nA,1000,12\nB,900,15",
            1,
            "percent=Prevalence",
            ("Prevalence", "Prevalence (%)"),
        ),
        (
            "study,sex,N,Ill %\nA,men,100,5\nA,women,120,16.7\nA,both,220,11.4\nC,both,90,10",
            4,
            "twice",
            ("A,both", "B,both"),
        ),
        ("study,N,Cases per 1000\nA,1000,12\nB,900,15", 1, "no column gives counts", None),
        ("Finding,Ames,Berg\nn,40,90\nFever,12,45", 1, "a column for each study", None),
        ("study,Fever\nA,30%\nB,50%", 1, "Add that column", None),
        ("study,group,n,Fever\nA,all,90,30%\nA,men,40,25%", 2, "count twice", ("all", "women")),
        ("Age,count\n04-Jan,5\n15-24,9", 2, "date", ("04-Jan", "1-4")),
    ],
)
def test_error_resolved_by_remedy(write_file, text, line, message, remedy):
    with use_command_flags(), pytest.raises(InputError) as raised:
        read(write_file(text))
    assert (raised.value.source.line, message in raised.value.message) == (line, True), raised.value
    if remedy:
        assert (
            read(write_file(text), **remedy)
            if isinstance(remedy, dict)
            else read(write_file(text.replace(*remedy)))
        ).studies


@pytest.mark.parametrize(
    ("rows", "merge", "line", "message"),
    [
        ([["T", "count"], ["yes", 50], ["no", None]], "B2:B3", 3, "count twice"),
        ([["T", "Ill", "count"], ["yes", None, 50], ["no", "no", 3]], "A2:B2", 2, "across columns"),
        ([*ROWS, ["C", 7, None, 1, 9]], "B4:C4", 4, "across columns"),
        ([["Age", "count"], [datetime.date(2026, 1, 4), 5], ["15-24", 9]], None, 2, "date"),
        ([["study", "n", "Fever"], ["A", 12, datetime.date(2026, 3, 12)], ["B", 9, "3/9"]], None, 2, "date"),
    ],
)
def test_workbook_rejects_merged_counts_and_dates(write_workbook, rows, merge, line, message):
    with pytest.raises(InputError, match=message) as raised:
        read(write_workbook(rows, merge=merge))
    assert raised.value.source.line == line


def test_workbook_percent_formats_and_hidden_rows(write_workbook):
    path = write_workbook(
        [
            ["Title"],
            ["study", "n", "Fever", "When"],
            ["A", 40 * 1.1, 1, datetime.date(2020, 1, 1)],
            ["B", 50, 0.3],
        ],
        merge="A1:C1",
    )
    book = load_workbook(path)
    book["S1"].row_dimensions[4].hidden = True
    book["S1"]["C3"].number_format = book["S1"]["C4"].number_format = "0%"
    book.save(path)
    with pytest.raises(InputError, match="hidden_rows='skip'"):
        read(path)
    evidence = read(path, hidden_rows="read")
    assert [(study.size, float(study.figures[0].low)) for study in evidence.studies] == [(44, 1), (50, 0.3)]
    assert re.search(r"hidden.*line 4 \(B\)", read(path, hidden_rows="skip").notes[1])


@pytest.mark.parametrize(("cached_value", "prefix"), [("0", ""), ("", "x:"), ("7", "x:")])
def test_workbook_formula_requires_cached_value(write_workbook, cached_value, prefix):
    path = write_workbook([*ROWS, ["C", "=3+4", 1, 5, 37]])
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    name = "xl/worksheets/sheet2.xml"
    xml = re.sub(r"<v ?/>|<v></v>", f"<v>{cached_value}</v>", parts[name])
    parts[name] = re.sub(r"<(/?)(?=\w)", rf"<\1{prefix}", xml).replace(
        "xmlns=", "xmlns:x=" if prefix else "xmlns="
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    if cached_value == "7":
        assert read(path).studies[2].size == 50
    else:
        with pytest.raises(InputError, match=":4: the formula in B4"):
            read(path)


def test_read_error_names_keyword(write_file):
    path = write_file("A,B\n1,0\n0,-99\n1,1")
    with pytest.raises(InputError, match=re.escape("give missing=['-99']")) as raised:
        read(path)
    assert raised.value.option == "missing"
    assert read(path, missing=["-99"]).studies


def test_effects_error_names_columns_keyword(write_file):
    with pytest.raises(InputError, match=re.escape("columns={'tn': 'x'}")):
        analyse(write_file("study,TP,FP,FN,x\nA,18,9,2,51"))
