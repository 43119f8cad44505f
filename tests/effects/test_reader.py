"""Reading effect-size tables in each supported layout, and rejecting invalid ones."""

import math

import pytest
from pytest import approx

from lepcvx import InputError, LimitError

ROWS = "A,4,20,2,20\nB,10,30,5,30\n"
LOG_ODDS = [math.log(4 * 18 / (16 * 2)), math.log(10 * 25 / (20 * 5))]
REVMAN_5 = """\
Comparison Number,Outcome Number,Subgroup Number,Name,Data Type,Effect Measure,\
Events 1,Mean 1,SD 1,Total 1,Events 2,Mean 2,SD 2,Total 2,Effect Estimate,SE
1,0,0,Drug against placebo,,,,,,,,,,,,
1,1,0,Death,DIC,RR,14,,,50,7,,,50,2,
1,1,1,Adults,,,4,,,20,2,,,20,2,
1,1,1,A,,,4,0,0,20,2,0,0,20,2,0.8
1,1,2,Children,,,10,,,30,5,,,30,2,
1,1,2,B,,,10,0,0,30,5,0,0,30,2,0.5
1,1,2,C,,,0,0,0,0,0,0,0,0,0,0
1,2,0,Pain,CON,MD,0,,,20,0,,,20,1,
1,2,0,A,,,0,5,2,10,0,4,2,10,1,0.9
1,2,0,B,,,0,6,2,10,0,4,2,10,2,0.9
1,3,0,Survival,IV,Hazard Ratio,0,,,0,0,,,0,1,
1,3,0,A,,,0,0,0,0,0,0,0,0,0.5,0.2
1,3,0,B,,,0,0,0,0,0,0,0,0,2,0.2
"""
REVMAN_WEB = """\
Analysis group,Analysis number,Analysis name,Subgroup,Applicability,Study,GIV Mean,GIV SE,Experimental mean,\
Experimental SD,Experimental cases,Experimental N,Control mean,Control SD,Control cases,Control N
1,1,Death,Men,SUBGROUP_ONLY,A,,,,,1,10,,,1,10
1,1,Death,Women,SUBGROUP_ONLY,A,,,,,3,10,,,1,10
1,1,Death,,OVERALL_ONLY,A,,,,,4,20,,,2,20
1,1,Death,Men,SUBGROUP_AND_OVERALL,B,,,,,10,30,,,5,30
1,2,Pain,,,A,0,0,5,2,0,10,4,2,0,10
1,2,Pain,,,B,0,0,6,2,0,10,4,2,0,10
2,1,Death,,,A,-0.25,0.1,,,,,,,,
2,1,Death,,,B,0.5,0.1,,,,,,,,
"""


def build_subject_table(yes="1", no="0", treated="1", control="0"):
    """Return the counts of ROWS as CSV text with one subject per row."""
    cells = [(treated, yes), (treated, no), (control, yes), (control, no)]
    sizes = {"A": (4, 16, 2, 18), "B": (10, 20, 5, 25)}
    rows = (
        f"{name},{arm},{result}\n" * n
        for name in sizes
        for (arm, result), n in zip(cells, sizes[name], strict=True)
    )
    return "study,treatment,outcome\n" + "".join(rows)


@pytest.mark.parametrize(
    "text",
    [
        "study,a,n1,c,n2\n" + ROWS,
        "Trial,a,n1i,c,n2i\n" + ROWS,
        "paper,AI,N1I,CI,N2I\n" + ROWS,
        "studlab,event.e,n.e,event.c,n.c\n" + ROWS,
        "Study,Treatment events,Treatment total,Control events,Control total\n" + ROWS,
        "study,ai,bi,ci,di\nA,4,16,2,18\nB,10,20,5,25\n",
        "My review\n\nstudy;n2;c;n1;a\nA;20;2;20;4\n;;;;\nB;30,0;5;30;10\nTotal;50;7;50;14\n",
        "trial,xTi,nTi,xCi,nCi\n" + ROWS,
        "study,a,n1,c,n2\nA,4 (20%),20,2/20,20\nB,10,30,5,30\n",
        build_subject_table(),
        build_subject_table("Yes", "no", "Aspirin", "Placebo"),
        build_subject_table("1.0", "0.0", "1.0", "0.0"),
        "study,arm,outcome,count\nA,1,1,4\nA,1,0,16\nA,0,1,2\nA,0,0,18\nB,1,1,10\nB,1,0,20\nB,0,1,5\nB,0,0,25\n",
        "study,treatment,events,total\nA,drug,4,20\n,placebo,2,20\nB,placebo,5,30\nB,drug,10,30\n",
        "study,a,n1,c,n2,response\nA,4,20,2,20,1\nB,10,30,5,30,2\nC,0,0,3,9,1\n",
    ],
    ids=range(15),
)
def test_counts_are_equal_in_every_layout(from_text, text):
    studies = from_text(text).studies
    assert (studies.names, studies.measure) == (("A", "B"), "OR")
    assert studies.estimate == approx(LOG_ODDS)


@pytest.mark.parametrize(
    ("text", "options", "measure", "estimate", "variance"),
    [
        ("estimate,se\n0.5,0.2", {}, None, 0.5, 0.04),
        ("yi,vi\n-0.5,0.2", {}, None, -0.5, 0.2),
        ("yi;sei\n0,5;0,2", {"measure": "rr"}, "RR", 0.5, 0.04),
        ("TE,seTE\n0.5,0.2", {}, None, 0.5, 0.04),
        ("logHR,SE\n0.5,0.2", {}, "HR", 0.5, 0.04),
        ("RR,Lower 95% CI,Upper 95% CI\n2,1,4", {}, "RR", math.log(2), (math.log(4) / 3.92) ** 2),
        ("estimate,lower,upper\n2,1,4", {"measure": "OR"}, "OR", math.log(2), (math.log(4) / 3.92) ** 2),
        ("estimate,lower,upper\n2,1,3", {}, None, 2, (2 / 3.92) ** 2),
        ("mean.e,sd.e,n.e,mean.c,sd.c,n.c\n5,2,10,4,3,9", {}, "MD", 1, 1.4),
        ("study,treatment,outcome\nA,1,3\nA,1,5\nA,0,1\nA,0,2\nA,0,3", {}, "MD", 2, 1 + 1 / 3),
        ("Ne,Me,Se,Nc,Mc,Sc\n10,5,2,9,4,3", {}, "MD", 1, 1.4),
        ("study,group,mean,sd,n\nA,control,4,3,9\nA,drug,5,2,10", {}, "MD", 1, 1.4),
        ("r,n\n5E-01,13", {}, "CORRELATION", math.atanh(0.5), 0.1),
        ("r,n\n5,10", {}, "PROPORTION", 0, 0.4),
        ("group,tau,se\nA,0.5,0.2", {}, None, 0.5, 0.04),
        ("O-E,Variance\n-4,16", {"measure": "HR"}, "HR", -0.25, 1 / 16),
        ("ai,n1i,ci,n2i,yi,vi\n4,20,2,20,0.6931,0.9", {}, "RR", 0.6931, 0.9),
        ("ai,n1i,ci,n2i,yi,vi\n4,20,2,20,0.3456,0.9", {}, None, 0.3456, 0.9),
        ("ai,n1i,ci,n2i,yi,vi\n4,20,2,20,0.3456,0.9", {"measure": "RR"}, "RR", math.log(2), 0.65),
        ("OR,Lower 90% CI,Upper 90% CI\n2,1,4", {}, "OR", math.log(2), (math.log(4) / 3.29) ** 2),
        (
            "OR,lower,upper\n2,1,4",
            {"columns": {"estimate": "OR"}},
            "OR",
            math.log(2),
            (math.log(4) / 3.92) ** 2,
        ),
        ("or,yi,vi\n2,0.6931,0.9", {}, "OR", 0.6931, 0.9),
        ("sample,ni,ri\nNurses,13,0.5", {}, "CORRELATION", math.atanh(0.5), 0.1),
        ("gain,error\n0.5,0.2", {"columns": {"estimate": "gain", "se": "Error"}}, None, 0.5, 0.04),
    ],
)
def test_shape_gives_expected_estimate_and_variance(from_text, text, options, measure, estimate, variance):
    studies = from_text(text, model="common", **options).studies
    assert studies.measure == measure
    assert (*studies.estimate, *studies.variance) == approx((estimate, variance))


@pytest.mark.parametrize(
    ("text", "outcome", "measure", "estimates"),
    [
        (REVMAN_5, "death", "RR", [math.log(2)] * 2),
        (REVMAN_5, "1.2", "MD", [1, 2]),
        (REVMAN_5, "Survival", "HR", [-math.log(2), math.log(2)]),
        (REVMAN_WEB, "1.1", "OR", LOG_ODDS),
        (REVMAN_WEB, "Pain", "MD", [1, 2]),
        (REVMAN_WEB, "2.1", None, [-0.25, 0.5]),
        ("outcome,study,yi,vi\nPain,A,1,1\n,B,2,1\nSleep,A,3,1\n", "pain", None, [1, 2]),
    ],
    ids=range(7),
)
def test_outcome_option_selects_rows(from_text, text, outcome, measure, estimates):
    studies = from_text(text, outcome=outcome).studies
    assert (studies.names, studies.measure) == (("A", "B"), measure)
    assert studies.estimate == approx(estimates)
    with pytest.raises(InputError, match=r"(?s)Choose one with `outcome`.*Pain"):
        from_text(text)


def test_duplicate_outcome_name_requires_number(from_text):
    with pytest.raises(InputError, match=r"1\.1 Death\n  2\.1 Death"):
        from_text(REVMAN_WEB, outcome="Death")


def test_excluded_rows_are_listed_in_notes(from_text):
    text = "study,a,n1,c,n2\n" + ROWS + "C,NA,9,1,9\nD,999,9,1,9\nE,0,9,1,9\nAll,14,59,8,59\n"
    fit = from_text(text, missing=["999"], correction=0)
    assert fit.studies.names == ("A", "B")
    for row_reference in ("line 4 (C)", "line 5 (D)", "line 6 (E)", "line 7 (All)"):
        assert row_reference in " ".join(fit.notes)


@pytest.mark.parametrize("label", ["Random effects model", "RE Model", "D+L pooled OR", "Yhdistetty arvio"])
def test_pooled_row_is_excluded_regardless_of_label(from_text, label):
    rows = "study,OR,lower,upper\nA,0.5,0.3,0.83\nB,0.8,0.5,1.28\nC,0.6,0.4,0.9\n"
    fit = from_text(f"{rows}{label},0.63,0.48,0.82\n")
    assert fit.studies.names == ("A", "B", "C") and "line 5" in fit.notes[0]


def test_treated_arms_are_combined(from_text):
    rows = "study,arm,mean,sd,n\nA,low,2,1,3\nA,high,5,1,3\nA,none,1,1,4\n"
    # The six treated subjects could be 1 to 6.
    assert from_text(rows, control="none").studies.raw_data.tolist() == [approx([3.5, 3.5**0.5, 6, 1, 1, 4])]


def test_year_distinguishes_studies_of_one_author(from_text):
    fit = from_text("author,year,yi,vi\nNorth,1990,1,1\nNorth,1998,2,1\nSouth,1995,3,1\n")
    assert (fit.studies.names[:2], fit.tau2_levels) == (("North 1990", "North 1998"), None)
    assert "estimates with variances, with 3 studies" in fit.reading


def test_study_id_defines_clusters_regardless_of_source_or_year(from_text):
    rows = (
        "1,2001,journal,1,1\n1,2002,journal,2,1\n2,2001,journal,3,1\n3,2001,journal,3,1\n4,2001,thesis,5,1\n"
    )
    assert from_text("studyid,year,source,yi,vi\n" + rows).studies.clusters == ("1", "1", "2", "3", "4")


def test_study_name_is_forward_filled_only_if_consistent(from_text):
    assert from_text("study,yi,vi\nA,1,1\n,2,1\nB,3,1\n,4,1\n").studies.names == ("A", "A", "B", "B")
    assert from_text("study,yi,vi\nA,1,1\n,2,1\nB,3,1\n").studies.names == ("A", "line 3", "B")


def test_group_column_names_study_beside_arm_column(from_text):
    text = "events,n,group,treatment\n4,20,1,1\n2,20,1,0\n10,30,2,1\n5,30,2,0\n"
    assert from_text(text).studies.estimate == approx(LOG_ODDS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("study,r,n\nA,0.5,13\nB,0.3,43\nC,0.2,50\nZusammen,0.28,106", {}),
        ("study,events,n\nA,5,30\nB,1,9\nX,0,0\nY,3,NR\nC,9,30", {}),
        ("study,events,n,kind\nA,5,30,x\nB,1,9,x\nX,33,4,y\nC,9,30,x", {"where": "kind=x"}),
        ("study,yi,vi\nMeta-analysis,1,0.3\nA,1,1\nB,2,1\nRE Model for Adults,1.5,0.5\nC,0,1", {}),
    ],
)
def test_non_study_rows_are_excluded(from_text, text, options):
    assert from_text(text, **options).studies.names == ("A", "B", "C")


def test_accuracy_of_different_tests_is_not_pooled(from_text):
    fit = from_text("study,test,tp,fp,fn,tn\nA,CT,9,2,1,8\nA,US,6,2,4,8\nB,CT,18,4,2,16\nB,US,12,4,8,16\n")
    sensitivities = {name: subgroup.pooled.sensitivity.estimate for name, subgroup in fit.subgroups.items()}
    assert sensitivities == approx({"CT": 0.9, "US": 0.6}) and not hasattr(fit, "pooled")


def test_correction_applies_only_to_zero_cell_tables(from_text):
    fit = from_text("study,a,n1,c,n2\n" + ROWS + "C,0,9,1,9\n")
    assert fit.studies.estimate == approx([*LOG_ODDS, math.log(0.5 * 8.5 / (9.5 * 1.5))])
    assert fit.notes == ("Added 0.5 to each cell of the tables with a zero: C.",)


@pytest.mark.parametrize(
    ("text", "options", "line", "message"),
    [
        ("a,n1,c,n2\n4,20,3,20\n31,30,5,30", {}, 3, "a is 31, in a group of 30; correct it$"),
        ("a,n1,c,n2\n-4,20,3,20", {}, 2, "write a count"),
        ("events,n\n21,20", {}, 2, "events is 21, in a group of 20; correct it$"),
        ("author,N,mean,SE,corr\nA,20,1.5,0.4,0.6", {}, 1, "no column for"),
        ("OR,SE\n0.5,0.2", {"columns": {"estimate": "OR"}}, 1, "headed logOR"),
        ("a,n1,c,n2\n0.2,20,3,20", {}, 2, "whole number"),
        ("a,n1,c,n2\n0,0,3,20", {}, 1, "line 2"),
        ("a,n1,c,n2\nfour,20,3,20", {}, 2, "'four'"),
        ("a,n1,c,n2\n4,20,3,20", {"measure": "MD"}, 1, "not MD"),
        ("a,n1,c,n2\n4,20,3,20", {"covariates": ["dose"]}, 1, "no column 'dose'"),
        ("a,n1,c,n2", {}, 1, "no row"),
        ("a,n1,c,total\n4,20,3,20", {}, 1, "no column for n2"),
        ("p,q,s,t\n4,20,3,20", {}, 1, "columns={'a': 'p'"),
        ("events,n,control events,others\n4,20,3,20", {}, 1, "no column for"),
        ("events,total,events_usual,total_usual\n4,20,3,20", {}, 1, "the unnamed arm alone"),
        ("ri,ni\n1.2,30", {}, 2, "between -1 and 1"),
        ("study,arm,events,n\nA,drug,1,9\nA,drug,2,9\nA,placebo,1,9", {}, 3, "two rows for the arm"),
        ("study,arm,events,n\nA,drug,1,9\nA,diet,2,9", {}, 2, "control='diet'"),
        ("study,cutoff,tp,fp,fn,tn\nA,1,9,5,1,5\nA,2,5,1,5,9", {}, 3, "where='cutoff=2'"),
        ("a,n1,c,n2\n4,1e25,3,20", {}, 2, "past the limit"),
        ("estimate,se\n1,1\n1,0", {}, 3, "above 0"),
        ("estimate,se\n1,1e-90", {}, 2, "too extreme"),
        ("m1,sd1,n1,m2,sd2,n2\n1,-1,9,1,1,9", {}, 2, "sd1"),
        ("OR,LCL,UCL\n2,0,4", {}, 2, "above 0"),
        ("OR,LCL,UCL\n5,1,4", {}, 2, "more than UCL"),
        ("OR,LCL,UCL\n2,1,4", {"measure": "RR"}, 1, "not RR"),
        ("estimate,lower,upper\n2,1,4", {}, 1, "may hold ratios"),
        ("yi,vi,dose\n1,1,5\n1,1,1O\n1,1,7", {"covariates": ["dose"]}, 3, "'1O'"),
        ("study,treatment,outcome\nA,1,1\nA,2,0", {}, 3, "label the two arms"),
        ("study,treatment,outcome\nA,1,1\nA,-1,0", {}, 3, "label the two arms"),
        ("study,treatment,outcome\nA,drug,1\nA,diet,0", {}, 2, "label the two arms"),
        ("study,treatment,outcome\nA,1,yes\nA,0,2", {}, 3, "1 or 0"),
    ],
)
def test_invalid_input_reports_line(from_text, text, options, line, message):
    with pytest.raises(InputError, match=message) as error:
        from_text(text, **options)
    assert error.value.source.line == line


def test_size_limits_raise_limit_error(from_text):
    with pytest.raises(LimitError, match="10,000"):
        from_text("yi,vi\n" + "1,1\n" * 10_001)
    with pytest.raises(LimitError, match="200 studies"):
        from_text("a,n1,c,n2\n" + "1,9,2,9\n" * 201, model="logit", leave_one_out=True)
