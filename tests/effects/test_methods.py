"""The methods paragraph states what was computed, and nothing else."""

import pytest

from lepcvx.effects import to_html
from lepcvx.effects.output.methods import describe_methods

COUNTS = "study,a,n1,c,n2,site\nA,0,50,9,50,x\nB,6,60,11,60,x\nC,3,40,8,40,y\nD,9,70,7,70,y\n"
ACCURACY = "study,test,tp,fp,fn,tn\nA,x,9,2,3,20\nB,x,8,5,1,30\nC,x,20,4,9,25\nD,y,7,3,3,15\n"


@pytest.mark.parametrize(
    ("text", "options", "present", "absent"),
    [
        (COUNTS, {}, ["restricted maximum", "wider of the Wald and Knapp", "In 1 result with"], "Egger"),
        (COUNTS, {"tau": "dl", "interval": "wald", "level": 0.9}, ["DerSimonian", "90% conf"], "Knapp"),
        (COUNTS, {"model": "mh", "measure": "RD"}, ["Sato", "for Q only"], "left out"),
        (COUNTS, {"model": "peto", "subgroup": "site"}, ["Peto's method", "Subgroups were"], "was added"),
        (COUNTS, {"cluster": "site"}, ["4 rows from 2 studies", "three-level", "Student's t"], "Q-profile"),
        (COUNTS, {"where": "site=x"}, ["in 2 studies", "Only the results with site=x"], "Egger"),
        (COUNTS, {"covariates": "site"}, ["meta-regression on: site = y"], "prediction"),
        (COUNTS, {"model": "logit", "pooling": "full"}, ["binomial", "mean normal(0, 2.5)"], "was added"),
        ("events,n\n3,20\n5,30\n9,25\n", {}, ["normal between studies", "Student's t"], "inverse-variance"),
        ("events,person_time\n0,20\n5,30\n", {}, ["log incidence rate", "added to the events"], "left out"),
        (ACCURACY, {}, ["bivariate normal", "no overall total"], "Cochran's Q and"),
    ],
)
def test_paragraph_describes_fit(from_text, text, options, present, absent):
    paragraph = describe_methods(from_text(text, **options))
    assert [phrase for phrase in present if phrase not in paragraph] == []
    assert absent not in paragraph


def test_report_has_methods_section(from_text):
    assert (
        "Counts were taken as binomial"
        in to_html(from_text("events,n\n3,20\n5,30\n")).partition("Methods")[2]
    )
