"""The studies that each table shape produces."""

from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from lepcvx import pool
from lepcvx.effects import analyse
from lepcvx.errors import InputError
from lepcvx.evidence import ALWAYS, Is, Not
from lepcvx.formats import format_expression, parse, read, to_text
from lepcvx.formats.tabular.detect.totals import find_totals

COUNT_ROWS = "yes,yes,90\nyes,no,10\nno,yes,5\nno,no,895\n"
COUNT_FIGURES = ["P(Test & Ill) = 90/1000", "P(Test & NOT Ill) = 10/1000"]
COUNT_FIGURES += ["P(NOT Test & Ill) = 5/1000", "P(NOT Test & NOT Ill) = 895/1000"]
SHEET_FIGURES = {"Ames 2019": ["P(Fever) = 12/40", "P(Dry_cough) = 7/40"], "Berg 2020": ["P(Fever) = 45/90"]}
CUTOFFS = "study,cutoff,TP,FP,FN,TN\nA,3,50,200,6,600\nA,4,41,100,15,700\nB,4,9,5,1,85\n"


def format_figures(evidence):
    return {study.name: list(map(format_expression, study.figures)) for study in evidence.studies}


@pytest.mark.parametrize(
    "text",
    [
        *(f"Test,Ill,{count}\n{COUNT_ROWS}" for count in ("Number", "No.", "Cases", "Anzahl", "N")),
        *(f"Test,Ill,count\n{COUNT_ROWS}{total}" for total in ("All,All,1000", "Kaikki,,1000", ",,1000")),
        f"Test,Ill,count\nHepsi,Hepsi,1000\n{COUNT_ROWS}",
        f"Test,Ill,count\n{COUNT_ROWS}yes,Any,100\nno,Any,900\nAny,yes,95\nAny,no,905\nAny,Any,1000",
        "Test,Ill,count\nyes,yes,90\nyes,no,10\nyes,,100\nno,yes,5\nno,no,895\nno,,900",
        "Test,Ill,count\n" + COUNT_ROWS.replace("yes", "+").replace("no", "-"),
        "No.,Test,Ill,count,%\n1,1,1,90,9\n2,1,0,10,1\n3,0,1,5,0.5\n4,0,0,895,89.5",
    ],
)
def test_counts_heading_and_margin_variants(write_file, text):
    assert format_figures(read(write_file(text))) == {"Test + Ill": COUNT_FIGURES}


def test_margins_study_summing_others_excluded(write_file):
    rows = [
        f"{name},{a},{b},{n}"
        for name, ns in (("North", "1234"), ("South", "5432"), ("Tutte", "6666"))
        for (a, b), n in zip(("11", "10", "01", "00"), ns, strict=True)
    ]
    assert [study.name for study in read(write_file("\n".join(["study,A,B,count", *rows]))).studies] == [
        "North",
        "South",
    ]


def test_totals_coincidental_sums_retained(write_file):
    assert read(write_file("Stage,count\nI,10\nII,20\nIII,30")).studies[0].size == 60
    assert (
        len(read(write_file("study,events,n\nAmes 2001,3,50\nBerg 2004,5,50\nCruz 2009,8,100")).studies) == 3
    )
    assert len(read(write_file("study,TP,FP,FN,TN\nAmes,2,3,1,4\nBerg,3,1,6,5\nCruz,5,0,0,9")).studies) == 3
    assert read(write_file("No.,Ill\n4,yes\n2,no\n9,no")).studies[0].size == 3


@given(st.lists(st.lists(st.integers(1, 500), min_size=4, max_size=4), min_size=3, max_size=8), st.booleans())
@settings(max_examples=40, derandomize=True, deadline=None)
def test_find_totals_unknown_label(rows, is_first):
    names, total = [f"S{number}" for number in range(len(rows))], list(map(sum, zip(*rows, strict=True)))
    index = 0 if is_first else len(rows)
    totals = find_totals([*names[:index], "Σ", *names[index:]], [*rows[:index], total, *rows[index:]], set())
    assert index in totals


def test_totals_of_section_and_study_excluded(write_file):
    text = "study,TP,FP,FN,TN\nAdults\nA,1,2,3,4\nB,5,6,7,9\nZwischen,6,8,10,13\n"
    text += "Children\nC,9,1,1,9\nC,4,1,0,2\nC,5,0,1,7"
    evidence = read(write_file(text))
    assert [study.size for study in evidence.studies] == [10, 27, 7, 13]
    assert any(note.endswith("totals: line 5 (Zwischen), line 7 (C).") for note in evidence.notes)


@pytest.mark.parametrize(
    "text",
    [
        "study,n,Fever,Dry cough\nAmes 2019,40,12,7\nBerg 2020,90,45,\n",
        "study,n,Fever,Dry cough\nAmes 2019,40,12 (30%),7 (17.5)\nBerg 2020,90,45/90*,NR\n"
        "Summe,130,57,7\n* see text",
        "study,n,Fever,Dry cough\nAmes 2019,40.0,12.0,7.0\nBerg 2020,9E+01,45.0,\n",
        "study,Fever,Dry cough\nAmes 2019,12/40,7/40 (17.5%)\nBerg 2020,50% (45/90),-\n",
        "Author,Year,Country,Sample size,Mean age,Alter,NOS score,Beds,Fever n (%),Dry cough (n)\n"
        "Ames,2019,Peru,40,54.2,38,7,450,12 (30),7\nBerg,2020,Chad,90,61,45,8,1200,45 (50),\n",
        "Study,N,Fever,,Dry cough,\n,,n,%,n,%\nAmes 2019,40,12,30,7,17.5\nBerg 2020,90,45,50,,\n",
        ",,Symptoms,\nStudy,N,Fever,Dry cough\nAmes 2019,40,12,7\nBerg 2020,90,45,\n",
        "Study,N,Fever,%,Dry cough,%\nAmes 2019,40,12,30,7,17.5\nBerg 2020,90,45,50,,\n",
        "Studie;Fallzahl;Fever;Fever %;Dry cough\nAmes 2019;40;12;30,0;7\nBerg 2020;90;45;50,0;k.A.\n",
        "study,symptom,events,total\nAmes 2019,Fever,12,40\n,Dry cough,7,40\nBerg 2020,fever,45,90\n",
    ],
)
def test_prevalences_layout_variants(write_file, text):
    evidence = read(write_file(text))
    assert format_figures(evidence) == SHEET_FIGURES
    assert [(study.size, study.separate) for study in evidence.studies] == [(40, True), (90, False)]
    assert "read as prevalences, with 2 studies and 130 subjects" in evidence.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "study,n,Fever %\nA,41,97.6\nB,33,3.0\nC,29,0\n",
        "study,n,Fever\n,-,%\nA,41,97.6\nB,33,3.0\nC,29,0\n",
        "study,n,Fever %\n,-,%\nA,41,97.6\nB,33,3.0\nC,29,0\n",
        "study,n,Fever\n,,%\nA,41,97.6\nB,33,3.0\nC,29,0\n",
        "study,n,Fever\nA,41,97.6%\nB,33,3.0%\nC,29,0%\n",
        "study,n,Fever\nA,41,97.6\nB,33,3.03\nC,29,0\n",
        "study,n,Fever\nA,41,0.976\nB,33,0.0303\nC,29,0\n",
    ],
)
def test_prevalences_percentage_variants(write_file, text):
    evidence = read(write_file(text))
    assert [variable.name for variable in evidence.variables] == ["Fever"]
    values = [study.figures[0].low for study in evidence.studies]
    assert values == pytest.approx([0.976, 0.03, 0], abs=4e-4)


def test_prevalences_characteristic_denominator(write_file):
    for text in ("Fever\nA,40,12/38", "Fever n,Fever N\nA,40,12,38", "Fever yes,Fever no\nA,40,12,26"):
        assert format_figures(read(write_file(f"study,n,{text}\nB,10,3")))["A"] == ["P(Fever) = 12/38"]


def test_event_counts_equal_in_read_and_effects(write_file):
    text = "study,events,n,prevalence,lower,upper\nA,3,50,0.06,0.01,0.17\nB,0,80,0,0,0.05\nAll,3,130,,,"
    assert format_figures(read(write_file(text))) == {"A": ["P(events) = 3/50"], "B": ["P(events) = 0/80"]}
    assert analyse(write_file(text)).studies.raw_data.tolist() == [[3, 50], [0, 80]]


def test_prevalences_subgroups_share_group(write_file):
    evidence = read(write_file("study,ward,n,Fever,Cough\nA,ICU,36,30,21\nA,other,102,88,61\nB,all,50,20,9"))
    assert [(study.size, study.group) for study in evidence.studies] == [(36, "A"), (102, "A"), (50, None)]


def test_shape_levels_with_n_column_are_counts(write_file):
    for text in (
        "study,Stage,n\nA,1,30\nA,2,12\nA,3,9",
        "study,Dose,n\nA,5,30\nA,20,42\nB,5,9\nB,20,31",
        "study,Dose,Died,n\nA,5,1,30\nA,5,0,12\nB,20,1,41",
        '"",Stage,Died,n\n1,1,0,30\n2,2,1,3\n3,3,0,12',
        "Size,Died,n\n10,1,30\n10,0,12\n20,1,41\n20,0,25",
        "Stage,n,%\nI,30,60%\nII,20,40%",
    ):
        assert "read as counts" in read(write_file(text)).notes[0]


def test_accuracy_same_subjects_form_one_study(write_file):
    text = (
        "study,test,TP,FP,FN,TN\nA,D-dimer,8,3,2,7\n,CT,9,1,1,9\nA,MRI,5,,5,\nB,ct,1,0,0,1\nB,D dimer,5,0,0,1"
    )
    evidence = read(write_file(text))
    assert [variable.name for variable in evidence.variables] == ["Condition", "D_dimer", "CT", "MRI"]
    assert [(s.name, s.size, s.group) for s in evidence.studies] == [
        ("A", 20, None),
        ("B, ct", 2, "B"),
        ("B, D dimer", 6, "B"),
    ]
    assert format_figures(evidence)["A"] == [
        "P(Condition) = 10/20",
        "P(D_dimer | Condition) = 8/10",
        "P(D_dimer | NOT Condition) = 3/10",
        "P(CT | Condition) = 9/10",
        "P(CT | NOT Condition) = 1/10",
        "P(MRI | Condition) = 5/10",
    ]


def test_accuracy_indeterminate_result_keeps_rows_paired(write_file):
    evidence = read(write_file("study,test,TP,FP,FN,TN\nA,New,65,20,35,179\nA,Old,50,20,50,180"))
    assert [study.size for study in evidence.studies] == [300]
    assert format_figures(evidence)["A"][2::2] == [
        "P(New | NOT Condition) = 20/199",
        "P(Old | NOT Condition) = 20/200",
    ]


def test_ordered_categorical_keeps_its_order(write_file):
    stage = pd.Categorical(["III", "I", "II", "I"], ["I", "II", "III", "IV"], ordered=True)
    frame = pd.DataFrame({"Stage": stage, "count": [10, 20, 30, 40]})
    assert pool(read(frame), intervals=False).probability("Stage >= II") == pytest.approx(0.4)
    other = write_file("Stage,count\nII,1\nI,3")
    assert read(other, frame).variables[0].levels == ("I", "II", "III", "IV")


@pytest.mark.parametrize(
    "text",
    [
        "study,year,setting,n,Ill\nA,2012,ward,10,3\nB,2020,clinic,20,4",
        "study,year,setting,TP,FP,FN,TN\nA,2012,ward,1,2,3,4\nB,2020,clinic,4,3,2,11",
        "study,year,setting,Ill,count\nA,2012,ward,1,3\nA,2012,,0,7\nB,2020,clinic,1,4\nB,2020,clinic,0,16",
    ],
)
def test_study_level_columns_become_attributes(write_file, text):
    evidence = read(write_file(text))
    assert evidence.studies[0].attributes == (("year", "2012"), ("setting", "ward"))
    assert "setting" not in [variable.name for variable in evidence.variables]
    assert [study.size for study in read(write_file(text), where="year>=2017").studies] == [20]


def test_cutoff_direction_inferred_from_counts(write_file):
    evidence = read(write_file(CUTOFFS))
    assert (evidence.variables[1].cuts, [study.size for study in evidence.studies]) == ((3, 4), [856, 100])
    assert format_figures(evidence)["B"][1:] == [
        "P(Test >= 4 | Condition) = 9/10",
        "P(Test >= 4 | NOT Condition) = 5/90",
    ]
    for old, new in ((",4,", ",3/4,"), (",4,", ",≥1:4,")):
        assert read(write_file(CUTOFFS.replace(old, new))) == evidence
    low = read(write_file(CUTOFFS.replace("A,3,", "A,≤ 24.5 mg,")))
    assert format_figures(low)["A"][1] == "P(Test < 24.5 | Condition) = 50/56"


def test_cohort_tolerates_small_size_mismatch(write_file):
    evidence = read(write_file(CUTOFFS + "A,5,30,50,27,750\n"))
    assert format_figures(evidence)["A"][-2] == "P(Test >= 5 | Condition) = 30/56"
    assert "line 5 (A)" in evidence.notes[-1]


def test_single_cutoff_numeric_only_on_request(write_file):
    path = write_file("study,Threshold,TP,FP,FN,TN\nA,<3,50,200,6,600\nB,<4,9,5,1,85\n")
    assert read(path).variables[1].is_boolean
    assert "cutoff='Threshold'" in read(path).notes[1]
    assert format_figures(read(path, cutoff="Threshold"))["B"][1] == "P(Test < 4 | Condition) = 9/10"


def test_accuracy_possible_duplicate_noted(write_file):
    evidence = read(write_file("study,TP,FP,FN,TN\nAmes 2001 (CT),8,3,2,17\nAmes 2001 (MRI),9,1,1,19"))
    assert "count twice" in evidence.notes[1]


def test_design_column_sets_recruitment(write_file):
    designs = ["cohort", "Case–control", "two gate", "not case-control", "", "Fall-Kontroll-Studie"]
    path = write_file(
        "study,Study design,TP,FP,FN,TN\n" + "".join(f"S{k},{d},9,2,1,8\n" for k, d in enumerate(designs))
    )
    assert [bool(study.by) for study in read(path).studies] == [False, True, True, False, False, True]
    requested = read(path, recruited_by="condition", rename="Condition=Ill")
    assert [study.by for study in requested.studies] == [(), ("Ill",), ("Ill",), (), ("Ill",), ("Ill",)]
    with pytest.raises(InputError, match="'Il'"):
        read(path, recruited_by="Il")
    counts = write_file(
        "study,design,Ill,Smoker,count\nA,case-control,1,1,5\nA,case-control,0,0,9\nB,cohort,1,0,4"
    )
    assert [study.by for study in read(counts, recruited_by="Ill").studies] == [("Ill",), ()]


def test_accuracy_single_group_sets_within(write_file):
    evidence = read(write_file("study,TP,FP,FN,TN\nA,18,19,2,161\nB,85,,15,\nC,NR,4,NR,36\nD,7,3,,"))
    assert [(study.size, study.within) for study in evidence.studies] == [
        (200, ALWAYS),
        (100, Is("Condition")),
        (40, Not(Is("Condition"))),
        (10, Is("Test")),
    ]
    assert [study.figures[0].low for study in evidence.studies[1:]] == [
        Fraction(85, 100),
        Fraction(4, 40),
        Fraction(7, 10),
    ]


def test_first_note_lists_shape_and_columns(write_file):
    path = write_file("Author,Year,TP,FP,FN,TN,Country\nAmes,2001,1,2,3,4,Peru\nAmes,2005,1000,2,3,4,Chad")
    assert read(path).notes == (
        f"{path}: read as test accuracy, with 2 studies and 1,019 subjects. "
        "Columns used: Author, Year, TP, FP, FN, TN. Attributes: Country.",
    )


def test_counts_without_study_column_form_one_group(write_file):
    path = write_file("Test,Ill,count\n1,1,21\n1,0,6\n0,NA,69")
    assert [study.group for study in read(path).studies] == [str(path)] * 2
    frame = pd.read_csv(path)
    assert len({study.group for study in read(frame, frame.assign(count=5)).studies}) == 2


def test_prevalences_count_heading_and_inapplicable_option(write_file):
    evidence = read(write_file("study,count,total\nA,3,50\nB,5,80", "sheet.txt"))
    assert format_figures(evidence) == {"A": ["P(count) = 3/50"], "B": ["P(count) = 5/80"]}
    with pytest.raises(InputError, match="'total', but no table"):
        read(write_file("study,Fever,n,total\nA,3,50,1\nB,5,80,1"), cutoff="total")


def test_subjects_sparse_table_noted(write_file):
    path = write_file("A1,B1,C1,D1,E1,F1\n" + "1,0,1,0,1,0\n0,1,1,0,0,1\n" * 10)
    assert "--columns" in read(path).notes[-1]
    assert len(read(path, columns="A1,B1").notes) == 1


def test_covid_cohorts_example_totals():
    evidence = read(Path(__file__).parents[2] / "examples" / "covid_cohorts.csv")
    assert (len(evidence.variables), len(evidence.studies)) == (36, 46)
    assert sum(study.size for study in evidence.studies) == 6827
    assert format_figures(evidence)["Huang et al, 2020 S43"][:2] == ["P(male) = 30/41", "P(Fever) = 40/41"]


def test_workbook_merged_two_row_header(write_workbook):
    rows = [["Study", "N", "Fever", None, "Dry cough"], [None, None, "n", "%", "n", "%"]]
    path = write_workbook(
        [*rows, ["Ames 2019", 40, 12, 30, 7, 17.5], ["Berg 2020", 90, 45, 50], ["All", 130, 57]]
    )
    book = load_workbook(path)
    for extent in ("A1:A2", "B1:B2", "C1:D1", "E1:F1", "E4:F4"):
        book["S1"].merge_cells(extent)
    book.save(path)
    assert format_figures(read(path)) == SHEET_FIGURES


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("study,n,Age >= 65,Size %,Rash\nA,40,12,17.5,2/20\nB,90,45 (50%),,3\nB,30,,20,0", "Rash", 5 / 140),
        ("study,test,TP,FP,FN,TN\nA,CT,8,3,2,7\nA,X-ray,9,1,1,9\nB,CT,4,2,1,3", "CT | Condition", 12 / 15),
        (CUTOFFS, "Test >= 4 | Condition", 50 / 66),
        (CUTOFFS.replace(",3,", ",1.125,").replace(",4,", ",-0.5,"), "Test < -0.5 | Condition", 50 / 66),
        ("study,design,TP,FP,FN,TN\nA,,18,19,2,161\nB,two-gate,85,12,15,88\nC,,7,,3,", "Condition", 0.1),
        ("Test,Ill,count\n1,1,21\n1,0,6\n0,NA,69", "Test", 27 / 96),
    ],
)
def test_shapes_round_trip_and_match_closed_form(write_file, text, query, expected):
    evidence = read(write_file(text))
    assert parse(to_text(evidence)) == evidence
    (answer,) = pool(evidence, queries=query, intervals=False).summary.queries
    assert answer.estimate == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("text", [CUTOFFS, "study,test,TP,FP,FN,TN\nA,X-ray,18,9,2,51\nB,CT,45,30,4,125\n"])
def test_accuracy_round_trip_preserves_tests(write_file, text):
    evidence = read(write_file(text))
    assert parse(to_text(evidence)).tests == evidence.tests != ()


@pytest.mark.parametrize(
    ("row", "prevalence"),
    [
        ("B,,85,0,15,0", 20 / 200),
        ("B,,0,4,0,96", 20 / 200),
        ("B,,0,1,0,19", 20 / 220),
        ("B,cohort,0,4,0,96", 20 / 300),
    ],
)
def test_empty_group_affects_prevalence_only_if_plausible_cohort(write_file, row, prevalence):
    evidence = read(write_file(f"study,design,TP,FP,FN,TN\nA,,18,19,2,161\n{row}"))
    assert pool(evidence, intervals=False).probability("Condition") == pytest.approx(prevalence)


@pytest.mark.parametrize(
    ("title", "first", "second"),
    [
        ("Enrolled", 2009, 2016),
        ("Sex (M/F)", "2000/3200", "14000/20000"),
        ("Falls per 1,000", 23, 26),
        ("Prevalence", 2, 3),
    ],
)
def test_prevalences_descriptive_columns_excluded(write_file, title, first, second):
    evidence = read(write_file(f'study,n,"{title}",Falls\nA,5200,{first},120\nB,34000,{second},900'))
    assert [variable.name for variable in evidence.variables] == ["Falls"]
