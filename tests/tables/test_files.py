"""Loading tables in each file format, encoding and layout."""

import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest

from lepcvx.errors import InputError, LimitError, use_command_flags
from lepcvx.evidence import Variable
from lepcvx.formats import files, format_expression, parse, read, to_text
from lepcvx.formats.tabular.load.loader import load_grid

EXAMPLES = Path(__file__).parents[2] / "examples"
ACCURACY = parse("""
    Condition, Test
    study Åberg 2011 size 1320
    P(Condition & Test) = 18/1320
    P(Condition & NOT Test) = 2/1320
    P(NOT Condition & Test) = 50/1320
    P(NOT Condition & NOT Test) = 1250/1320
    study Bose 2014 size 200
    P(Condition & Test) = 45/200
    P(NOT Condition & Test) = 30/200
    P(NOT Condition & NOT Test) = 125/200
""")
ROWS = [["Study", "TP", "FP", "FN", "TN"], ["Åberg 2011", 18, 50, 2, 1250], ["Bose 2014", 45, 30, 0, 125]]
CSV = "Study,TP,FP,FN,TN\nÅberg 2011,18,50,2,1250\nBose 2014,45,30,0,125\n"


def format_figures(evidence):
    return {study.name: list(map(format_expression, study.figures)) for study in evidence.studies}


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", "\t").replace("\n", "\r"),
        CSV.replace(",", " , "),
        "Table 2, included studies;;\n;;\n"
        + CSV.replace(",", ";").replace("1250", "1.250").replace("45", "45,0"),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace("1250", '"1,250"').replace("\n", ",,\r\n,,,,\r\n"),
        CSV.replace("TP,FP,FN,TN", 'True positives (TP),false_pos,"False\nnegative",TN (n)'),
        CSV.replace("Bose", "Second decade\nStudy,TP,FP,FN,TN\nBose")
        + "Total,63,80,2,1375\n* TP: see text\n",
        CSV + ",63,80,2,1375\n",
        CSV + "Összesen,63,80,2,1375\n",
        CSV.replace("Åberg", "Yhteenveto,63,80,2,1375\nÅberg"),
        CSV.replace("Study,TP,FP,FN,TN", "Étude,VP,FP,FN,VN").replace("45", "45†"),
        CSV.replace("Study,TP,FP,FN,TN", "Study,Test positive,,Test negative,\n,TP,FP,FN,TN"),
        CSV.replace("TN", "TN,notes").replace(
            "0\n", '0,"a; b; c; d; e; f\ng; h; i, j, k, l, m, n; o; p; q"\n'
        ),
        "Nr,Kutatás,TP,FP,FN,TN\n1,Åberg 2011,18,50,2,1250\n2,Bose 2014,45,30,0,125",
        "study,tp,np,tn,nn\nÅberg 2011,18,20,1250,1300\nBose 2014,45,45,125,155",
        "study,TP,TP+FN,TN,TN+FP\nÅberg 2011,18,20,1250,1300\nBose 2014,45,n = 45,125,155",
        "study,sensitivity,specificity\nÅberg 2011,18/20,1250/1300\nBose 2014,45/45,125/155 (81%)",
        "study,Se,Sp,n,Prevalence (%)\nÅberg 2011,.9,.9615,1320,1.5\nBose 2014,1,.806,200,22.5",
        "study,TP,FP,FN,Total\nÅberg 2011,18,50,2,1320\nBose 2014,45,30,0,200",
        "study,Sens,Spec,diseased,N\nÅberg 2011,0.9,0.9615,20,1320\nBose 2014,1,0.806,45,200",
        "study,Sensitivity (%),Specificity (%),No. diseased,No disease\n"
        "Åberg 2011,90 (68-99),96.15,20,1300\nBose 2014,100,80.6%,45,155",
        "tn,Year,fn,note,AUTHOR,fp,tp\n1250,2011,2,x,Åberg,50,18\n125,2014,0,,Bose,30,45",
    ],
)
def test_read_accuracy_layout_variants(write_file, text):
    evidence = read(write_file(text))
    assert evidence.variables == ACCURACY.variables
    assert tuple(replace(study, attributes=()) for study in evidence.studies) == ACCURACY.studies


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["é", "Fièvre, Größe\r\nstudy Müller", "# l’étude – 5 €\nÅ ×\u00a0ñ", "¬A ±"]
)
def test_read_text_short_file_encodings(write_file, text, encoding):
    assert files.read_text(write_file(text, "in.txt", encoding)) == text


def test_read_text_empty_file_logs_nothing(write_file, caplog):
    assert not files.read_text(write_file("")).strip() and not caplog.records


def test_read_utf16_tab_delimited_txt(write_file):
    assert read(write_file(CSV.replace(",", "\t"), "table.txt", "utf-16")) == ACCURACY


def test_read_workbook_and_data_frame(write_workbook):
    assert read(write_workbook([["Read me"]], [["Title"], [], *ROWS])) == ACCURACY
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    assert read(frame) == read(frame.set_index("Study").astype(float)) == ACCURACY


def test_workbook_multiple_tables_require_sheet(write_workbook):
    path = write_workbook(ROWS[:2], ROWS)
    with use_command_flags(), pytest.raises(InputError, match="--sheet"):
        read(path)
    assert read(path, sheet="s2") == ACCURACY


def test_workbook_merged_and_uncached_cells(write_workbook):
    rows = [["A", "B", "count"], [True, True, 3], [None, False, 1]]
    assert format_figures(read(write_workbook(rows, merge="A2:A3"))) == {
        "A + B": ["P(A & B) = 3/4", "P(A & NOT B) = 1/4"]
    }
    with pytest.raises(InputError, match="A4 has no saved value"):
        read(write_workbook([*rows, ["=A2", True, 2]]))


def test_counts_split_by_study_and_missing_pattern(write_file):
    evidence = read(
        write_file("Title\nstudy,A,B,count\nx,yes,NO,3\n,0,n/a,2\nx,TRUE,no,1\nx,,,9\ny,no,yes,5\ny,1,1,0")
    )
    assert format_figures(evidence) == {
        "x, A + B": ["P(A & NOT B) = 4/4"],
        "x, A": ["P(NOT A) = 2/2"],
        "y": ["P(NOT A & B) = 5/5"],
    }
    assert any("nothing measured: line 6" in note for note in evidence.notes)


def test_subjects_from_csv_and_data_frame(write_file):
    expected = {
        "Stage + Died": ["P(Stage = II & Died) = 2/3", "P(Stage = I & NOT Died) = 1/3"],
        "Stage": ["P(Stage = III) = 1/1"],
    }
    assert (
        format_figures(read(write_file("Cohort\nStage,Died\nII,1\nI,0\nii,1.0\nIII,\nSource: registry")))
        == expected
    )
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "Stage": ["II", "I", "II", "III"], "Died": [1, 0, 1, None]})
    assert format_figures(read(frame)) == format_figures(read(write_file(frame.to_csv()))) == expected
    assert format_figures(read(write_file("Died\nyes\nno\nyes"))) == {
        "Died": ["P(Died) = 2/3", "P(NOT Died) = 1/3"]
    }


def test_levels_spelling_variants_merge(write_file):
    evidence = read(write_file("Site,Died\nCôte,1E+00\nco\u0302te.,１\nＩＩ,0\nII,No."))
    assert [len(variable.levels) for variable in evidence.variables] == [2, 2]
    assert [figure.low for figure in evidence.studies[0].figures] == [Fraction(1, 2)] * 2


def test_total_label_excluded_unless_column_selected(write_file):
    text = "Cut,count\npartial,3\nnone,4\ntotal,7"
    assert read(write_file(text)).studies[0].size == 7
    assert read(write_file(text), columns="Cut").studies[0].size == 14
    assert read(write_file("Cut,Died\nI,1\nII,1\nTotal,2")).studies[0].size == 2


def test_counts_numeric_levels_and_year_in_study_name(write_file):
    evidence = read(write_file("Author,Year,Dose,count\nx,2001,50,3\nx,2001,5,1\nx,2015,0,2"))
    assert evidence.variables == (Variable("Dose", ("0", "5", "50")),)
    assert [(study.name, study.size) for study in evidence.studies] == [("x 2001", 4), ("x 2015", 2)]


def test_options_assign_columns_and_missing_code(write_file):
    path = write_file("centre,flag,T0,T1,people\n1,1,1,999,3\n1,1,0,999.0,4\n2,0,1,0,5")
    evidence = read(path, study="centre", count="People", columns="T0=Gold, T1", missing=999)
    assert format_figures(evidence) == {
        "1": ["P(Gold) = 3/7", "P(NOT Gold) = 4/7"],
        "2": ["P(Gold & NOT T1) = 5/5"],
    }
    path = write_file(CSV.replace("TP,FP,FN,TN", "a,b,c,d"))
    assert read(path, tp="a", fp="b", fn="c", tn="d") == ACCURACY
    assert read(write_file(CSV), rename={"condition": "Ill"}).variables[0] == Variable("Ill")
    with pytest.raises(InputError, match="'Sudy'"):
        read(write_file(CSV), study="Sudy")


def test_read_merges_inputs_by_variable_name(write_file):
    first = write_file("Stage,Died,count\nI,no,3\nII,yes,1", "a.csv")
    second = write_file("DIED,stage,count\nno,iii,2", "b.csv")
    extra = write_file("died\nquery: died\nbias = 0.1", "c.txt")
    evidence = read(first, second, extra)
    assert evidence.variables == (Variable("Stage", ("I", "II", "iii")), Variable("Died"))
    assert format_expression(evidence.studies[1].figures[0]) == "P(NOT Died & Stage = iii) = 2/2"
    assert (format_expression(evidence.queries[0].quantity), evidence.settings.bias) == (
        "P(Died)",
        Fraction(1, 10),
    )
    declared = write_file("Stage in {IV, III, II, I}", "d.txt")
    assert read(first, second, declared).variables[0].levels == ("IV", "III", "II", "I")
    with pytest.raises(InputError, match=r"a\.csv:1: Stage is in \{I, II\} here, but yes or no"):
        read(first, write_file("Stage", "e.txt"))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "empty"),
        (CSV.replace("30", ""), 3, "FP is missing"),
        (CSV.replace("30", "-30"), 3, "whole number"),
        (CSV.replace("30", "30.5"), 3, "whole number"),
        (CSV.replace("30", "30 (15%)"), 3, "number alone"),
        (CSV.replace("1250", "1,250"), 2, "6 cells"),
        (CSV.replace("1250", "1.250"), 2, "thousands"),
        (CSV.replace("Åberg", '"Åberg'), 2, "quote"),
        (CSV.replace("TN", "Other"), 1, "no TN column"),
        (CSV.replace("Study", "tp"), 1, "both look like TP"),
        ("study,TP,FP,FN,TN\n", 1, "no counts"),
        ("study,a,n1,c,n2\nx,1,20,3,20", 1, "lepcvx effects"),
        ("study,event.e,n.e,event.c,n.c\nx,1,20,3,20", 1, "lepcvx effects"),
        ("study,ri,ni\nA,0.2,30\nB,-0.3,40", 1, "lepcvx effects"),
        ("study,r,n\nA,.25,30\nB,0,40", 1, "lepcvx effects"),
        ("yi,vi\n0.1,0.2\n0.3,0.1", 1, "lepcvx effects"),
        ("study,OR,LCL,UCL\nx,1.5,1.1,2", 1, "lepcvx effects"),
        ("A,B\n1,0\n0,999", 3, "--missing 999"),
        ("A,B\nyes,no\nno,yes\nyse,no", 4, "Did you mean 'yes'"),
        ("A,B\nI,no\nII,no\n?,no", 4, '--missing "?"'),
        ("A,folk\nyes,31\nno,7", 1, "--count folk"),
        ("A,B\n1,0\n0,about 1", 3, "among numbers"),
        ("A,B,count\nyes,no,3\nno,no,4\nno,yes,1\nTotal,no,9", 5, "could be a total"),
        ("A,B,count\nyes,no,3\nno,,", 3, "count is missing"),
        ("A,count\n2,5\n3,5\n4,5\n999,1", 5, "--missing 999"),
        ("Our cohort\nIll\nyes\nno", 1, "title"),
        ("A,N\n1,0\n0,1", 1, "count or a variable"),
        ("A,a,count\n1,0,3", 1, "same name"),
        ("A,B,count\n1,0,3\n1,1,", 3, "count is missing"),
        ("A,,count\n1,0,3", 1, "no name"),
        ("yes,no,3\nno,no,4", 1, "no header"),
    ],
)
def test_read_error_reports_line_and_cause(write_file, text, line, message):
    with use_command_flags(), pytest.raises(InputError) as raised:
        read(write_file(text))
    assert (raised.value.source.line, message in raised.value.message) == (line, True), raised.value


def test_subjects_headings_a_to_d_are_variables(write_file):
    assert format_figures(read(write_file("A,B,C,D\n1,1,0,1"))) == {
        "A + B + C + D": ["P(A & B & NOT C & D) = 1/1"]
    }


def test_decimal_mark_inferred_from_other_cells(write_file):
    for other, value in (("0,5", Fraction(5, 4)), ("0.5", 1250)):
        grid = load_grid(write_file(f"x;y\n1,250;{other}"))
        assert grid.parse_number(grid.rows[1], 0, "x") == value


def test_read_unreadable_files(write_file, tmp_path, monkeypatch):
    for path, message in [
        (tmp_path / "absent.txt", "cannot read"),
        (write_file("PK\3\4\0\0", "a.txt"), "not a text file"),
        (write_file(CSV, "a.xlsx"), "not a readable XLSX"),
        (write_file("", "a.ods"), "save it as"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(LimitError):
        read(write_file(CSV))


@pytest.mark.parametrize("name", ["auditc.csv", "risk_factors.txt", "vte_impossible.txt", "vte.txt"])
def test_examples_round_trip(name):
    evidence = read(EXAMPLES / name)
    assert parse(to_text(evidence)) == evidence


def test_read_csv_imports_no_heavy_library():
    code = (
        "import sys, lepcvx.formats as f; f.read(sys.argv[1]); print({'pandas', 'openpyxl'} & {*sys.modules})"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, EXAMPLES / "auditc.csv"], capture_output=True, text=True
    )
    assert process.stdout == "set()\n", process.stderr
