"""Subtotal rows in a typed sheet, and numeric conditions of `where`."""

import pytest

from lepcvx import InputError

# For each shape: its columns, two adult studies, their subtotal, two child studies, and theirs.
SHEETS = {
    "counts": (
        "a,n1,c,n2",
        "4,50,9,50",
        "6,60,11,60",
        "10,110,20,110",
        "3,40,8,40",
        "5,45,5,44",
        "8,85,13,84",
    ),
    "ratios": (
        "OR,lower,upper",
        *("0.5,0.3,0.83", "0.8,0.5,1.28", "0.64,0.46,0.91"),
        *("1.2,0.8,1.8", "1.1,0.7,1.73", "1.15,0.85,1.56"),
    ),
    "means": ("mean,sd,n", "5,2,20", "6,2,30", "5.6,2.04,50", "3,1,25", "4,1,35", "3.58,1.1,60"),
}
STUDY_NAMES = ("Ames", "Bell", "Cruz", "Diaz")


@pytest.mark.parametrize("shape", SHEETS)
@pytest.mark.parametrize(
    "label", ["{} subtotal", "Sub-total {}", "Total {}", "All {}", "{}", "{} (pooled)", ""]
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (2, 0, 1, 5, 3, 4), (0, 3, 1, 4, 2, 5)])
def test_subtotal_rows_are_excluded(from_text, shape, label, order):
    header, *values = SHEETS[shape]
    labels = ["Ames", "Bell", label.format("adults"), "Cruz", "Diaz", label.format("children")]
    lines = [f"{labels[index]},{'adults' if index < 3 else 'children'},{values[index]}" for index in order]
    fit = from_text("\n".join([f"study,age,{header}", *lines]))
    assert tuple(sorted(fit.studies.names)) == STUDY_NAMES


@pytest.mark.parametrize(
    "name", ["Total Therapy Group", "ALL-REZ", "Lee 2019 (subtotal)", "Subtotal gastrectomy"]
)
def test_study_named_like_a_subtotal_is_retained(from_text, name):
    fit = from_text(f"study,a,n1,c,n2\nAmes,4,50,9,50\nBell,6,60,11,60\n{name},9,100,15,90\nCruz,3,40,8,40\n")
    assert name in fit.studies.names


def test_where_compares_numbers_and_reports_missing_values(from_text):
    text = "study,dose,yi,vi\nA,9,0.1,1\nB,10,0.2,1\nC,100,0.3,1\nD,999,0.4,1\n"
    fit = from_text(text, where="dose>=10", missing="999")
    assert fit.studies.names == ("B", "C")
    assert any("rows with no dose: line 5 (D)" in note for note in fit.notes)
    assert from_text(text, where=["dose>9", "dose<100"]).studies.names == ("B",)
    with pytest.raises(InputError, match="compares numbers"):
        from_text(text, where="study>3")
