"""Single-arm means, incidence rates, and studies with no events, against values pinned from metafor."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from lepcvx import InputError
from lepcvx.effects import analyse, forest_plot, funnel_plot, to_dict, to_text

METAFOR_CASES = json.loads((Path(__file__).parents[2] / "validation" / "metafor_reference.json").read_text())
RATE_ROWS = "A,9,413.5,19,398\nB,8,263,19,245\nC,3,487,13,435\n"
DOUBLE_ZERO_TABLE = "study,a,n1,c,n2\nA,1,100,6,100\nB,0,400,0,40\nC,1,150,9,150\nD,0,50,0,500\n"


def assert_fit_matches(fit, case):
    assert fit.studies.estimate == approx(case["estimate"], rel=1e-9)
    assert fit.studies.variance == approx(case["variance"], rel=1e-9)
    assert (fit.effect.estimate, *fit.effect.interval, fit.tau2) == approx(
        case["pooled"], rel=1e-6, abs=1e-12
    )


@pytest.mark.parametrize("name", [name for name, case in METAFOR_CASES.items() if case["options"]])
def test_measure_matches_metafor(name):
    case = METAFOR_CASES[name]
    assert_fit_matches(analyse(pd.DataFrame(case["table"]), **case["options"]), case)


def test_review_mantel_haenszel_corrects_zero_cells_as_revman(from_text):
    case = METAFOR_CASES["RevMan M-H"]
    rows = enumerate(zip(*case["table"].values(), strict=True))
    text = (
        "Comparison Number,Outcome Number,Name,Data Type,Statistical Method,Effect Measure,Analysis Model,"
        "Events 1,Total 1,Events 2,Total 2\n1,1,Infection,DIC,MH,OR,Fixed\n"
    ) + "".join(f"1,1,S{index},,,,,{a},{n1},{c},{n2}\n" for index, (a, n1, c, n2) in rows)
    assert_fit_matches(from_text(text), case)
    assert from_text(text, model="mh").effect == from_text(text, correction=0).effect


@pytest.mark.parametrize("model", ["random", "common", "mh", "peto", "bayes"])
def test_ratio_excludes_studies_with_no_events(from_text, model):
    fit = from_text(DOUBLE_ZERO_TABLE, model=model)
    assert fit.studies.names == ("A", "C")
    assert any("no events in either arm" in note and "line 3 (B), line 5 (D)" in note for note in fit.notes)


@pytest.mark.parametrize("options", [{"measure": "RD"}, {"model": "logit", "pooling": "full"}])
def test_difference_and_logit_model_retain_studies_with_no_events(from_text, options):
    assert len(from_text(DOUBLE_ZERO_TABLE, **options).studies.names) == 4


def test_only_odds_ratio_excludes_study_with_event_in_every_subject(from_text):
    text = "study,a,n1,c,n2\nA,4,10,6,10\nB,40,40,5,5\n"
    assert from_text(text).studies.names == ("A",)
    assert from_text(text, measure="RR").studies.names == ("A", "B")


@pytest.mark.parametrize(
    "header",
    [
        "study,a,t1,c,t2",
        "study,event.e,time.e,event.c,time.c",
        "study,events1,person_time1,events2,person_time2",
        "Study,Treatment events,Treatment person-years,Control events,Control person-years",
    ],
)
def test_two_arm_rate_headings_are_recognised(from_text, header):
    studies = from_text(f"{header}\n{RATE_ROWS}").studies
    assert (studies.measure, studies.estimate[0]) == ("IRR", approx(math.log(9 / 413.5 * 398 / 19)))


def test_rates_with_an_arm_to_a_row_match_wide_table(from_text):
    rows = (line.split(",") for line in RATE_ROWS.split())
    text = "".join(f"{name},drug,{a},{t1}\n{name},placebo,{c},{t2}\n" for name, a, t1, c, t2 in rows)
    expected = from_text("study,a,t1,c,t2\n" + RATE_ROWS).effect
    assert from_text("study,arm,events,person_time\n" + text).effect == expected


def test_person_time_beside_totals_is_used_on_request(from_text):
    text = "study,events,n,person_years\nA,10,100,250\nB,20,150,500\n"
    assert any("person-time was not used" in note for note in from_text(text).notes)
    assert from_text(text, measure="IRLN").effect.estimate == approx(math.log(0.04))


@pytest.mark.parametrize(
    ("text", "measure", "displayed"),
    [
        ("study,mean,sd,n\nA,120,10,25\nB,120,20,100\n", "MEAN", "120.00 (117.23 to 122.77)"),
        ("study,events,person_time\nA,10,250\nB,20,500\n", "IR", "0.0400 (0.0280 to 0.0572)"),
    ],
)
def test_single_arm_measure_has_no_null_hypothesis(from_text, text, measure, displayed):
    fit = from_text(text)
    data = to_dict(fit)
    assert (data["measure"], data["log_scale"], data["p_value"]) == (measure, measure == "IR", None)
    assert displayed in to_text(fit)
    assert not any(len(set(line.get_ydata())) > 1 for line in forest_plot(fit).axes[0].lines)
    with pytest.raises(InputError, match="no such null value"):
        from_text(text, model="bayes")


def test_incidence_rate_has_no_funnel_plot(from_text):
    with pytest.raises(InputError, match="would mislead"):
        funnel_plot(from_text("study,events,person_time\nA,10,250\nB,20,500\n"))


def test_negative_person_time_is_rejected(from_text):
    with pytest.raises(InputError, match="person_time is -5") as error:
        from_text("study,events,person_time\nA,10,250\nB,20,-5\n")
    assert error.value.source.line == 3


def test_partly_recognised_second_arm_is_not_a_single_mean(from_text):
    with pytest.raises(InputError, match="which two arms"):
        from_text("study,mean,sd,n,mean_usual,sd_usual,n_usual\nA,5,2,20,6,2,20\n")


def test_single_rates_without_events_give_exact_upper_limit(from_text):
    # The exact Poisson limit for no events is 3.689, here over 600 person-years.
    with pytest.raises(InputError, match=r"0 to 0\.00615"):
        from_text("events,person_time\n0,500\n0,100\n")
