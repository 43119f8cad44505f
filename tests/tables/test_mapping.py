"""Detection returns a `ColumnMapping`, and applying one follows it exactly."""

from dataclasses import replace

import pytest

from lepcvx.formats.tabular.detect.shape import detect_mapping
from lepcvx.formats.tabular.load.loader import parse_delimited
from lepcvx.formats.tabular.mapping import Characteristic, ColumnMapping, ExcludedRow
from lepcvx.formats.tabular.options import TableOptions
from lepcvx.formats.tabular.reader import apply_mapping


@pytest.mark.parametrize(
    ("text", "shape", "roles", "exclusions"),
    [
        (
            "Author,Year,TP,FP,FN,TN,Country\nAmes,2001,1,2,3,4,Peru\nBerg,2005,9,2,3,4,Chad\nTotal,,10,4,6,8",
            "accuracy",
            "study year tp fp fn tn attribute",
            [(4, "totals")],
        ),
        (
            "study,n,Mean age,Fever n,Fever N,Rash %\nA,40,54,12,38,5\nB,90,61,NR,,\nC,50,60,5,50,10",
            "prevalences",
            "study total attribute events assessed percent",
            [(3, "rows with no figures")],
        ),
        (
            "study,Ill,count\nA,yes,3\nA,no,9\nA,NA,2",
            "counts",
            "study variable count",
            [(4, "rows with nothing measured")],
        ),
        ("id,Stage,Died\n1,I,0\n2,II,1\n3,I,1", "subjects", "unused variable variable", []),
    ],
)
def test_detect_mapping_each_shape(text, shape, roles, exclusions):
    mapping = detect_mapping(parse_delimited(text, "table.csv"), TableOptions())
    assert mapping.shape == shape
    assert mapping.column_roles == tuple(roles.split())
    assert [(row.source.line, reason) for row, reason in mapping.excluded_rows] == exclusions


def test_apply_mapping_overrides_heuristics():
    """Detection would exclude the row TOTAL and the column Age."""
    grid = parse_delimited("x,y,Age\nTOTAL,40,12\nB,90,45", "table.csv")
    roles = {"study": 0, "total": 1}
    mapping = ColumnMapping("prevalences", grid.rows[0], roles, characteristics=(Characteristic("Old", 2),))
    studies = apply_mapping(grid, mapping, TableOptions()).studies
    assert [(study.name, study.size * study.figures[0].low) for study in studies] == [
        ("TOTAL", 12),
        ("B", 45),
    ]

    mapping = replace(mapping, excluded_rows=(ExcludedRow(grid.rows[2], "duplicates"),))
    evidence = apply_mapping(grid, mapping, TableOptions())
    assert [study.name for study in evidence.studies] == ["TOTAL"]
    assert evidence.notes[1] == "table.csv: left out duplicates: line 3 (B)."
