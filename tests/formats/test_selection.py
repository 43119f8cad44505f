"""Attributes of studies, and the selection and grouping of studies by them."""

from dataclasses import replace

import pytest

from lepcvx.errors import InputError
from lepcvx.evidence import Evidence, Is, Study, Variable
from lepcvx.formats import parse, to_text
from lepcvx.formats.selection import parse_conditions, select_studies, split_studies

REVIEW = parse("""Fever
Age: number
attribute: source = cohort study
study A
attribute: setting = Ward
attribute: year = 2012
size = 10
P(Age >= 40) = 3/10
study B
attribute: Setting = clinic   # a comment
attribute: year = 2018
size = 20
P(Age >= 65) = 3/20
study C
attribute: setting = ward
attribute: year = NR
attribute: source = registry
size = 30
study D
attribute: year = 2021
size = 40
study E
attribute: setting = home
size = 0
""")


def join_names(evidence):
    return "".join(study.name for study in evidence.studies)


def test_attribute_lines_override_global_ones():
    assert REVIEW.studies[0].attributes == (("source", "cohort study"), ("setting", "Ward"), ("year", "2012"))
    assert dict(REVIEW.studies[2].attributes)["source"] == "registry"


@pytest.mark.parametrize("variable", ["Fever", "Attribute"])
@pytest.mark.parametrize(
    "text", ["a = b", "#1", 'say "x"', "case study", "sample size 3", "{x}", "-1.5", "a\nb"]
)
def test_attributes_round_trip(variable, text):
    evidence = Evidence([Variable(variable)], [Study("A", 5, attributes={text: text, "year": 2019})])
    assert parse(to_text(evidence)) == evidence


def test_variable_named_attribute_keeps_its_meaning():
    evidence = parse("Attribute\nstudy A\nsize = 70\nAttribute: 7/70 (n = 70)")
    assert evidence.studies[0].figures[0].quantity.event == Is("Attribute")
    assert parse("Attribute: number\nstudy A\nsize = 70").variables[0].is_number


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("attribute: setting ward", "attribute: setting = primary care"),
        ("attribute setting = ward", "attribute: setting = primary care"),
        ("attribute: setting =", "remove the line"),
        ("attribute: YEAR = 2", "given already"),
    ],
)
def test_malformed_attribute_is_located(line, message):
    with pytest.raises(InputError, match=f"in.txt:4: .*{message}"):
        parse(f"Fever\nstudy A\nattribute: year = 1\n{line}\nsize = 5", "in.txt")


@pytest.mark.parametrize("attributes", ["ward", [("a", 1), ("A", 2)], {1: 2}, [("a",)]])
def test_study_rejects_invalid_attributes(attributes):
    with pytest.raises(InputError):
        Study("A", 5, attributes=attributes)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, "ABCDE"),
        ("setting=WARD", "AC"),
        ("setting != ward", "BD"),
        (["setting=ward", "Setting==clinic"], "ABC"),
        (["setting!=ward", "setting!=clinic"], "D"),
        ("year>=2018", "BD"),
        ("year>2018", "D"),
        ("year ≤ 2018", "AB"),
        (["year>2012", "year<2021"], "B"),
        (["setting=ward", "year<2020"], "A"),
        ("study!=b", "ACD"),
    ],
)
def test_select_studies_by_condition(where, expected):
    assert join_names(select_studies(REVIEW, where)) == expected


def test_select_studies_notes_and_cutoffs():
    selected = select_studies(REVIEW, "year>=2018")
    assert selected.notes == ("Kept the 2 of 4 studies where year>=2018.", "Left out for giving no year: C.")
    assert selected.variables[1].cuts == (65,)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("seting=ward", "'seting'. Did you mean 'setting'"),
        ("setting!=clinik", "Did you mean 'clinic'"),
        ("setting>3", "'Ward' is not one"),
        ("year>soon", "'soon' is not one"),
        ("year>5%", "% on both sides"),
        ("year>2030", "no study has year>2030"),
        ("setting", "NAME=VALUE"),
    ],
)
def test_select_studies_rejects_condition(where, message):
    with pytest.raises(InputError, match=message):
        select_studies(REVIEW, where)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Age >= 65=yes", ("Age >= 65", "=", "yes")),
        ("age>=65", ("Age", ">=", "65")),
        ("age=>65", ("Age", "=", ">65")),
        ("age=a=b", ("Age", "=", "a=b")),
    ],
)
def test_parse_conditions_with_operator_in_name_or_value(expression, expected):
    assert parse_conditions([expression], ["Age", "Age >= 65"]) == [expected]


def test_split_studies_in_order_of_appearance():
    subgroups = [(value, join_names(part)) for value, part in split_studies(REVIEW, "SETTING").items()]
    assert subgroups == [("Ward", "AC"), ("clinic", "B"), ("not given", "D")]


def test_select_studies_counts_a_group_once():
    studies = [replace(study, group="G") for study in REVIEW.studies[:2]] + list(REVIEW.studies[2:])
    assert select_studies(REVIEW.with_studies(studies), "study=G").notes[0].startswith("Kept the 1 of 3")
