"""An argument of the wrong type raises an error that names its parameter."""

import pytest

from lepcvx import Evidence, Figure, Impossible, P, Study, Variable, parse, read, to_text
from lepcvx.errors import ParameterTypeError
from lepcvx.evidence import Contrast, Query, Settings, npv, specificity

ILL = Variable("Ill")
POS = Variable("Pos")
STUDY = Study("A", 10)


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("inputs", lambda: read(3)),
        ("inputs", lambda: read({"a": [1]})),
        ("study", lambda: read("a.csv", study=0)),
        ("tp", lambda: read("a.csv", tp=["TP"])),
        ("sheet", lambda: read("a.xlsx", sheet=1)),
        ("columns", lambda: read("a.csv", columns=2)),
        ("recruited_by", lambda: read("a.csv", recruited_by=ILL)),
        ("missing", lambda: read("a.csv", missing=object())),
        ("text", lambda: parse(b"Ill")),
        ("name", lambda: parse("Ill", None)),
        ("evidence", lambda: to_text("in.txt")),
        ("name", lambda: Variable(1)),
        ("levels", lambda: Variable("Stage", 3)),
        ("cuts", lambda: Variable("Age", kind="number", cuts=65)),
        ("event", lambda: P("Ill")),
        ("given", lambda: P(ILL, "Pos")),
        ("test", lambda: specificity("Pos", ILL)),
        ("condition", lambda: npv(POS, None)),
        ("kind", lambda: Contrast(ILL, POS, ILL)),
        ("reference", lambda: Contrast("risk ratio", ILL, POS, "low")),
        ("value", lambda: P(ILL).equals("0.2")),
        ("high", lambda: P(ILL).between(0.1, None)),
        ("limits", lambda: Contrast("risk ratio", ILL, POS).equals(2, ("1", "3"))),
        ("low", lambda: Figure(P(ILL), "0.1", 0.2)),
        ("formula", lambda: Impossible("Ill")),
        ("label", lambda: Query(P(ILL), None)),
        ("bias", lambda: Settings(bias=None)),
        ("size", lambda: Study("A", "10")),
        ("figures", lambda: Study("A", 10, ["P(Ill) = 0.2"])),
        ("within", lambda: Study("A", 10, within="Ill")),
        ("by", lambda: Study("A", 10, by=1)),
        ("variables", lambda: Evidence(["Ill"], [STUDY])),
        ("studies", lambda: Evidence([ILL], None)),
        ("queries", lambda: Evidence([ILL], [STUDY], queries=["Ill"])),
        ("settings", lambda: Evidence([ILL], [STUDY], settings={"bias": 0.1})),
    ],
)
def test_wrong_argument_type_names_parameter(parameter, call):
    with pytest.raises(ParameterTypeError, match=rf"^{parameter}\b") as caught:
        call()
    assert caught.value.option == parameter


def test_unmatched_option_is_an_error_field(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("Ill\nstudy size 9")
    with pytest.raises(ValueError, match="no table has such a column") as caught:
        read(path, ignore="Year")
    assert (caught.value.file, caught.value.line, caught.value.option) == (str(path), 1, "ignore")
