"""RevMan exports, whose reported effects are computed here independently with RevMan's formulas."""

import math

import pytest
from pytest import approx

from lepcvx import InputError
from lepcvx.effects import analyse, to_dict

WEB_HEADER = (
    "Analysis group,Analysis number,Analysis name,Subgroup,Applicability,Study,Study year,GIV Mean,GIV SE,"
    "Experimental mean,Experimental SD,Experimental cases,Experimental N,Control mean,Control SD,"
    "Control cases,Control N,O-E,Variance,Weight,Mean,CI start,CI end\n"
)
REVMAN5_PREAMBLE = (
    "Comparison Number,Outcome Number,Subgroup Number,Name,Data Type,Effect Measure,Totals,"
    'Swap event and non-event,"Entered data are on log scale (Generic Inverse Variance only)",'
    "Events 1,Total 1,Events 2,Total 2,Effect Estimate,SE,CI Start,CI End\n1,0,0,Drug\n"
)
TRIALS = [(4, 200, 9, 210), (12, 150, 20, 140)]


def compute_effect(measure, a, n1, c, n2):
    """Return the estimate and variance of a 2x2 table on the analysis scale."""
    b = n1 - a
    d = n2 - c
    n = n1 + n2
    v = n1 * n2 * (a + c) * (b + d) / (n * n * (n - 1))
    return {
        "OR": (math.log(a * d / (b * c)), 1 / a + 1 / b + 1 / c + 1 / d),
        "RR": (math.log(a * n2 / (c * n1)), 1 / a - 1 / n1 + 1 / c - 1 / n2),
        "RD": (a / n1 - c / n2, a * b / n1**3 + c * d / n2**3),
        "Peto": ((a - (a + c) * n1 / n) / v, 1 / v),
    }[measure]


def format_row(
    name,
    estimate,
    variance,
    is_ratio=True,
    counts=(0, 0, 0, 0),
    means=(0, 0, 0, 0),
    *,
    giv=(0, 0),
    oe=(0, 0),
    subgroup="",
    applicability="SUBGROUP_AND_OVERALL",
    weight=50,
):
    """Return a line of a RevMan Web export that reports `estimate` with 95% limits from `variance`."""
    reported = [estimate + sign * 1.959964 * variance**0.5 for sign in (0, -1, 1)]
    reported = [round(math.exp(value) if is_ratio else value, 6) for value in reported]
    labels = [1, 1, "Death", subgroup, applicability, name, 1999]
    arms = [*means[:2], *counts[:2], *means[2:], *counts[2:]]
    return ",".join(map(str, [*labels, *giv, *arms, *oe, weight, *reported])) + "\n"


def format_trial(name, index, **fields):
    """Return the line for `TRIALS[index]`, analysed as a risk ratio."""
    return format_row(name, *compute_effect("RR", *TRIALS[index]), counts=TRIALS[index], **fields)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("measure", ["OR", "RR", "RD", "Peto"])
def test_measure_is_inferred_from_reported_effects(from_text, measure, swapped):
    expected = [
        compute_effect(measure, *((n1 - a, n1, n2 - c, n2) if swapped else (a, n1, c, n2)))
        for a, n1, c, n2 in TRIALS
    ]
    rows = (
        format_row(name, *expected_effect, measure != "RD", counts)
        for name, expected_effect, counts in zip("AB", expected, TRIALS, strict=True)
    )
    studies = from_text(WEB_HEADER + "".join(rows) + "1,1,Death,,,C,1999,,,,,0,9,,,0,0,,,,,,\n").studies
    assert (studies.measure, studies.is_peto) == (measure.replace("Peto", "OR"), measure == "Peto")
    assert list(zip(studies.estimate, studies.variance, strict=True)) == list(map(approx, expected))


def test_smd_is_inferred_from_approximate_hedges_g(from_text):
    g = 0.5 * (1 - 3 / (4 * 10 - 9))
    text = WEB_HEADER + format_row("A", g, 0.4 + g * g / (2 * 6.06), False, (0, 5, 0, 5), (6, 2, 5, 2))
    assert from_text(text).studies.measure == "SMD"


def test_smd_is_inferred_with_four_subjects(from_text):
    g = 0.5 * (1 - 3 / (4 * 4 - 9))
    text = WEB_HEADER + format_row("A", g, 1 + g * g / (2 * 0.06), False, (0, 2, 0, 2), (6, 2, 5, 2))
    assert from_text(text).studies.measure == "SMD"


def test_invalid_values_in_unused_columns_are_ignored(from_text):
    text = WEB_HEADER + format_row("A", 0.7, 0.04, counts=(120, 50, 60, 50), giv=(0.7, 0.2))
    assert from_text(text).effect.estimate == approx(0.7)
    with pytest.raises(InputError, match="120, in a group of 50"):
        from_text(WEB_HEADER + format_row("A", 0.7, 0.04, counts=(120, 50, 60, 50)))


def test_stale_standard_error_is_ignored_without_reported_effects(from_text):
    text = WEB_HEADER + "1,1,Death,,,A,1999,0,0.23,0,0,4,200,0,0,9,210,0,0.05,,,,\n"
    assert from_text(text).effect.estimate == approx(compute_effect("OR", *TRIALS[0])[0])


def test_observed_minus_expected_takes_precedence_over_counts(from_text):
    fit = from_text(
        WEB_HEADER + "".join(format_row(name, -0.4, 1 / 35, counts=TRIALS[0], oe=(-14, 35)) for name in "AB")
    )
    assert (fit.effect.estimate, fit.studies.is_ratio) == (approx(-0.4), True)


def test_cluster_adjusted_variance_is_preserved(from_text):
    estimate, variance = compute_effect("OR", *TRIALS[0])
    fit = from_text(
        WEB_HEADER
        + format_row("A", estimate, 2 * variance, counts=TRIALS[0], giv=(estimate, (2 * variance) ** 0.5))
    )
    assert fit.studies.variance == approx([2 * variance])


@pytest.mark.parametrize("counts", [(0, 0, 0, 0), (0, 30, 0, 30)])
def test_rows_with_counts_and_with_estimates_are_combined(from_text, counts):
    studies = from_text(
        WEB_HEADER + format_trial("A", 0) + format_row("B", -0.3, 0.04, counts=counts, giv=(-0.3, 0.2))
    ).studies
    assert studies.measure == "RR" and studies.estimate == approx([compute_effect("RR", *TRIALS[0])[0], -0.3])


def test_unreproducible_reported_effect_is_rejected(from_text):
    with pytest.raises(InputError, match="no measure") as error:
        from_text(WEB_HEADER + format_trial("A", 0) + format_row("B", 0.3, 0.04, counts=TRIALS[1]))
    assert error.value.source.line == 3


def test_inestimable_rows_are_excluded(from_text):
    zero_sd_row = "1,1,Death,,,B,1999,0,0,5,0,0,9,4,2,0,9,0,0,,,,\n"
    text = WEB_HEADER + format_row("A", 1, 1.6, False, (0, 5, 0, 5), (6, 2, 5, 2)) + zero_sd_row
    assert from_text(text).studies.names == ("A",)
    with pytest.raises(InputError, match="no row holds a usable study"):
        from_text(WEB_HEADER + "1,1,Death,,,B,1999,0,0,0,0,0,9,0,0,0,9,0,0,,,,\n")


def test_measure_option_overrides_review_measure(from_text):
    fit = from_text(WEB_HEADER + format_trial("A", 0) + format_trial("B", 1), measure="OR")
    assert fit.studies.estimate == approx([compute_effect("OR", *counts)[0] for counts in TRIALS])
    assert "The review used another measure: the risk ratio." in fit.notes


@pytest.mark.parametrize("weight", [50, ""])
def test_unpooled_subgroups_have_no_total(from_text, weight):
    rows = [
        format_trial(name, index, subgroup=subgroup, weight=weight)
        for subgroup in ("Rash", "Pain")
        for index, name in enumerate("AB")
    ]
    text = WEB_HEADER + "".join(rows)
    data = to_dict(from_text(text))
    assert (data["estimate"], data["subgroup_test"]) == (None, None)
    assert data["subgroups"][1]["estimate"] == from_text(text, where="Subgroup=Pain").effect.estimate
    assert len(from_text(text, subgroup="none").studies.names) == 4


def test_unpooled_review_retains_all_rows(from_text):
    fit = from_text(
        WEB_HEADER
        + format_trial("A", 0, subgroup="Rash", weight="")
        + format_trial("B", 1, subgroup="N/A", weight="")
    )
    assert list(fit.subgroups) == ["Rash", "not given"]
    assert "The review did not pool these studies." in fit.notes


def test_unpooled_subgroups_tolerate_deleted_row_and_variant_spelling(from_text):
    rows = [
        format_trial(name, 0, subgroup=subgroup)
        for name, subgroup in (("A", "Rash"), ("B", "rash."), ("A", "Pain"))
    ]
    data = to_dict(from_text(WEB_HEADER + "".join(rows)))
    assert (data["estimate"], [subgroup["name"] for subgroup in data["subgroups"]]) == (
        None,
        ["Rash", "Pain"],
    )


def test_split_study_counts_once_in_total(from_text):
    half_counts = (6, 75, 10, 70)
    subgroup_rows = [
        format_row(
            "B",
            *compute_effect("RR", *half_counts),
            counts=half_counts,
            subgroup=sex,
            applicability="SUBGROUP_ONLY",
            weight=30,
        )
        for sex in ("Men", "Women")
    ]
    fit = from_text(
        WEB_HEADER
        + format_trial("A", 0, subgroup="Men")
        + "".join(subgroup_rows)
        + format_trial("B", 1, applicability="OVERALL_ONLY")
    )
    assert fit.studies.counts.tolist() == list(map(list, TRIALS))
    assert {name: subgroup.studies.names for name, subgroup in fit.subgroups.items()} == {
        "Men": ("A", "B"),
        "Women": ("B",),
    }


@pytest.mark.parametrize(
    ("settings", "study", "expected"),
    [
        ("DIC,RR,Yes,Yes,", "80,100,60,100,0.5,0.23", math.log(0.5)),
        ("DIC,Risk Ratio (Non-event),Yes,Yes,", "80,100,60,100", math.log(0.5)),
        ("DIC,RR,Yes,,", "80,100,60,100,0.5,0.23", math.log(0.5)),
        ("DIC,RD,Yes,No,", "80,100,60,100,0.2,0.06", 0.2),
        ("IV,Hazard Ratio,Yes,,Yes", "0,0,0,0,0.5,0.2", 0.5),
        ("IV,Hazard Ratio,Yes,,No", "0,0,0,0,0.5,0.2", math.log(0.5)),
        ("IV,Hazard Ratio,Yes,,Yes", "0,0,0,0,0.5,0.2,0.33785,0.73996", math.log(0.5)),
        ("IV,Relative rate,Yes,,", "0,0,0,0,0.5,0.2,0.33785,0.73996", math.log(0.5)),
        ("IV,Change in score,Yes,,", "0,0,0,0,0.5,0.2,0.108,0.892", 0.5),
    ],
)
def test_revman5_settings_determine_estimate(from_text, settings, study, expected):
    assert from_text(
        f"{REVMAN5_PREAMBLE}1,1,0,Cure,{settings}\n1,1,0,A,,,,,,{study}\n"
    ).effect.estimate == approx(expected)


def test_revman5_unknown_data_type_is_rejected(from_text):
    with pytest.raises(InputError, match="data type is 'Binary'"):
        from_text(f"{REVMAN5_PREAMBLE}1,1,0,Cure,Binary,RR\n1,1,0,A,,,,,,80,100,60,100,1.33,0.1\n")


@pytest.mark.parametrize(("totals", "has_total"), [("Yes", True), ("Sub", False)])
def test_revman5_totals_setting_controls_overall_fit(from_text, totals, has_total):
    groups = "".join(f"1,1,{k},Group {k}\n1,1,{k},S{k},,,,,,4,20,2,20,2,0.8\n" for k in (1, 2))
    data = to_dict(from_text(f"{REVMAN5_PREAMBLE}1,1,0,Cure,DIC,RR,{totals}\n{groups}"))
    assert (data["estimate"] is not None, len(data["subgroups"])) == (has_total, 2)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("a.rm5", "Data and analyses"), ("a.ZIP", "data-rows.csv"), ("a.csv", "data-rows.csv")],
)
def test_wrong_review_file_error_names_correct_file(tmp_path, name, remedy):
    (tmp_path / name).write_text("Analysis group,Analysis number,Mean,CI start,CI end\n1,1,2,1,4\n")
    with pytest.raises(InputError, match=remedy):
        analyse(tmp_path / name)


def format_revman5_outcome(settings, rows):
    header = (
        "Comparison Number,Outcome Number,Name,Data Type,Statistical Method,Effect Measure,Analysis Model,"
        "Events 1,Total 1,Events 2,Total 2,Mean 1,SD 1,Mean 2,SD 2,Dose\n"
    )
    return f"{header}1,1,Cure,{settings}\n" + "".join(f"1,1,{name},,,,,{cells}\n" for name, cells in rows)


COUNT_ROWS = [("A", "4,200,19,210,,,,,1"), ("B", "22,150,20,140,,,,,2"), ("B", "9,90,12,80,,,,,4")]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("DIC,MH,RR,Fixed", {"model": "mh"}),
        ('DIC,"M-H, Fixed",Risk Ratio,', {"model": "mh"}),
        ("DIC,IV,OR,Fixed", {"model": "common"}),
        ("DIC,PETO,PETO_OR,", {"model": "peto"}),
        ("DIC,MH,OR,Random", {"tau": "dl", "interval": "wald", "cluster": "none"}),
    ],
)
def test_revman5_model_is_the_default(from_text, settings, options):
    text = format_revman5_outcome(settings, COUNT_ROWS)
    fit = from_text(text)
    expected = from_text(text, **options)
    assert (fit.model, fit.effect) == (expected.model, expected.effect)
    assert any(note.startswith("The model is the review's own") for note in fit.notes)


@pytest.mark.parametrize(
    "options", [{"model": "random"}, {"tau": "reml"}, {"interval": "wald"}, {"covariates": "Dose"}]
)
def test_model_options_override_revman5_model(from_text, options):
    fit = from_text(format_revman5_outcome("DIC,MH,RR,Fixed", COUNT_ROWS), **options)
    assert (fit.model, fit.tau_method) == ("random", "reml")


def test_smd_uses_revman_formulas(from_text):
    studies = from_text(format_revman5_outcome("CON,IV,SMD,Fixed", [("A", "0,5,0,5,9,2,5,2")])).studies
    g = 2 * (1 - 3 / 31)
    assert (studies.estimate[0], studies.variance[0]) == approx((g, 0.4 + g * g / (2 * 6.06)))
