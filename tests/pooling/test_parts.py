"""Decomposition of published studies into samples and contrasts."""

from fractions import Fraction
from pathlib import Path

import pytest

import lepcvx
from lepcvx.formats import format_expression
from lepcvx.model.build import build_model
from lepcvx.model.design.decomposition import decompose_studies

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
DECLARATIONS = "Ill, Test, Other, Sit in {low, mid, high}, Age: number\n"
CASES = "Ill: 60 sensitivity(Test, Ill) = 55/60"
CONTROLS = "NOT Ill: 180 specificity(Test, Ill) = 99/180"
ACCURACY_COUNTS = "sensitivity(Test, Ill) = 55/60; specificity(Test, Ill) = 99/180"
CONDITIONAL_COUNTS = "P(Test | Ill) = 55/60; P(Test | NOT Ill) = 81/180"


def parse_study(lines, header="study size 240"):
    return lepcvx.parse(DECLARATIONS + "\n".join([header, *lines.split("; ")]))


def format_parts(decomposition):
    return [
        f"{format_expression(part.within)}: {part.size} {', '.join(map(format_expression, part.figures))}"
        for part in decomposition.parts
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (ACCURACY_COUNTS, [CASES, CONTROLS]),
        (f"recruited by: Ill; P(Ill) = 60/240; {ACCURACY_COUNTS}", [CASES, CONTROLS]),
        (
            f"recruited by: Ill; {ACCURACY_COUNTS}; ppv(Test, Ill) = 40%; P(Test) = 57%; P(Ill) = 0.25",
            [CASES, CONTROLS],
        ),
        (
            "sensitivity(Test, Ill) = 55/60; specificity(Test, Ill) = 55%",
            [CASES, "NOT Ill: 180 specificity(Test, Ill) = 0.55"],
        ),
        (f"{ACCURACY_COUNTS}; P(Other) = 0.5", [CASES, CONTROLS, "⊤: 240 P(Other) = 0.5"]),
        (
            f"{ACCURACY_COUNTS}; sensitivity(Other, Ill) = 40/60; specificity(Other, Ill) = 50/100",
            [
                f"{CASES}, sensitivity(Other, Ill) = 40/60",
                CONTROLS,
                "NOT Ill: 100 specificity(Other, Ill) = 50/100",
            ],
        ),
        (
            "recruited by: Ill; P(Ill) = 25%; P(Test | Ill) = 0.9; P(Test | NOT Ill) = 0.4",
            ["Ill: 60 P(Test | Ill) = 0.9", "NOT Ill: 180 P(Test | NOT Ill) = 0.4"],
        ),
        (
            "recruited by: Ill; P(Ill & Test) = 60/240; P(NOT Ill & Test) = 81/240; "
            "P(NOT Ill & NOT Test) = 99/240",
            ["Ill: 60 P(Test | Ill) = 60/60", "NOT Ill: 180 P(Test | NOT Ill) = 81/180"],
        ),
        (
            "recruited by: Sit; P(Ill | Sit = low) = 4/40; P(Ill | Sit > low) = 0.3",
            ["Sit = low: 40 P(Ill | Sit = low) = 4/40", "Sit in {mid, high}: 200 P(Ill | Sit >= mid) = 0.3"],
        ),
        (
            "recruited by: Age; recruited within: Other; P(Ill | Age < 50) = 4/40; P(Ill | Age > 50) = 9/200",
            [
                "Other & Age < 50: 40 P(Ill | Age < 50) = 4/40",
                "Other & Age >= 50: 200 P(Ill | Age >= 50) = 9/200",
            ],
        ),
        (
            "figures: separate; P(Ill) = 9/200; P(Test) = 9/100; P(Other | Test) = 1/2; P(Age > 9) = 0.5",
            [
                "⊤: 200 P(Ill) = 9/200",
                "⊤: 240 P(Test) = 9/100, P(Other | Test) = 1/2",
                "⊤: 240 P(Age >= 9) = 0.5",
            ],
        ),
        (
            f"figures: separate; {ACCURACY_COUNTS}; sensitivity(Other, Ill) = 40/60",
            [CASES, "Ill: 60 sensitivity(Other, Ill) = 40/60", CONTROLS],
        ),
    ],
)
def test_decomposition_infers_groups_and_sizes(lines, expected):
    decomposition = decompose_studies(parse_study(lines))
    assert format_parts(decomposition) == expected
    assert decomposition.study_indices == (0,) * len(expected)
    assert [study.subject_count for study in decomposition.studies] == [240]
    assert not decomposition.notes


@pytest.mark.parametrize(
    "lines",
    [
        f"{ACCURACY_COUNTS}; P(NOT Ill) = 180/240",
        f"{ACCURACY_COUNTS}; P(Test) = 136/240",
        f"{ACCURACY_COUNTS}; ppv(Test, Ill) = 55/136",
        f"{ACCURACY_COUNTS}; ppv(Test, Ill) = 40%; npv(Test, Ill) = 95%",
        "sensitivity(Test, Ill) = 92%; specificity(Test, Ill) = 55%",
    ],
)
def test_decomposition_keeps_study_with_known_prevalence_or_no_counts(lines):
    assert decompose_studies(parse_study(lines)).parts == parse_study(lines).studies


def test_decomposition_as_written_infers_no_design():
    evidence = parse_study(
        f"{ACCURACY_COUNTS}; study size 9; P(Sit = mid) = 0.3; RR(Ill | Sit = mid) = 2 (3-4)"
    )
    decomposition = decompose_studies(evidence, as_written=True)
    assert format_parts(decomposition)[1] == "⊤: 9 P(Sit = mid) = 0.3, risk ratio(Ill | Sit = mid) = 2"
    assert decomposition.parts[0] == evidence.studies[0]
    assert not (decomposition.contrasts or decomposition.candidate_groups or decomposition.notes)


def test_candidate_groups_are_split_only_on_regroup():
    decomposition = decompose_studies(parse_study(CONDITIONAL_COUNTS))
    assert [list(map(format_expression, groups)) for groups in decomposition.candidate_groups.values()] == [
        ["Ill", "NOT Ill"]
    ]
    assert len(decomposition.parts) == 1
    assert "`recruited by: Ill`" in decomposition.notes[0]
    assert "`recruited within: Ill`" in decompose_studies(parse_study("P(Test | Ill) = 9/240")).notes[0]
    regrouped = decompose_studies(
        parse_study(CONDITIONAL_COUNTS), regroup=frozenset(decomposition.candidate_groups)
    )
    assert format_parts(regrouped) == format_parts(
        decompose_studies(parse_study(f"recruited by: Ill; {CONDITIONAL_COUNTS}"))
    )
    assert len(regrouped.notes) == 1
    assert "--as-written" in regrouped.notes[0]


def test_decomposition_leaves_vte_example_unchanged():
    evidence = lepcvx.read(EXAMPLES_DIRECTORY / "vte.txt")
    assert (decompose_studies(evidence).parts, decompose_studies(evidence).notes) == (evidence.studies, ())


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        ("recruited within: Ill; P(Test | NOT Ill) = 3/12", 4, "needs other subjects"),
        ("recruited within: Ill; P(Ill) = 0.3", 4, "needs other subjects"),
        ("recruited within: Ill; P(Test & NOT Ill) = 0.3", 4, "needs other subjects"),
        ("recruited within: Ill; OR(Test | Ill) = 2 (1-4)", 4, "needs other subjects"),
        ("recruited within: Ill; impossible: Ill", 2, "rules out"),
        ("recruited by: Ill; P(Test | Ill) = 0.9; P(Test | NOT Ill) = 0.4", 4, "how many subjects"),
        ("recruited by: Ill; P(Test | Ill) = 9/90; P(Test | NOT Ill) = 9/180", 2, "hold 270 subjects"),
        (
            f"recruited by: Ill; {CONDITIONAL_COUNTS}; P(Other) = 0.5",
            6,
            r"mixes its groups.*P\(Other \| Ill\)",
        ),
        (f"recruited by: Ill; {CONDITIONAL_COUNTS}; P(Ill) = 70/240", 6, "cannot both hold"),
        ("recruited by: Age; P(Ill) = 0.5", 2, "cut-off"),
        ("RR(Ill | Sit = mid) = 1.9 (1.5-2.4)", 3, "Sit = mid vs. Sit = low"),
        ("RR(Ill | Sit = low vs low) = 2 (1-4)", 3, "with itself"),
        ("RR(Ill | 40 <= Age < 65) = 1.9", 3, "vs. Age < 40"),
        ("OR(Ill | Test) = 2.1 (2.4-3.1)", 3, "outside its limits"),
        ("OR(Ill | Test) = 2.1 (3.1-1.4)", 3, "smaller first"),
        ("OR(Ill | Test) = 2.1 (1.4-31.5)", 3, "far from the middle"),
        ("OR(Ill | Test) = 0.02 (0.00-0.15)", 3, "more digits"),
        ("RD(Ill | Test) = 0.5 (-2 to 3)", 3, "% missing"),
    ],
)
def test_design_error_reports_line_and_remedy(lines, line, message):
    with pytest.raises(lepcvx.InputError, match=message) as error_info:
        build_model(parse_study(lines))
    assert error_info.value.source.line == line


@pytest.mark.parametrize("value", ["8.0 (1.02-355)", "0.1 (0.1-0.3)", "1.00 (1.00-1.01)"])
def test_confidence_limits_accept_exact_and_coarsely_rounded_values(value):
    assert len(decompose_studies(parse_study(f"OR(Ill | Test) = {value}")).contrasts) == 1


def test_contrasts_with_limits_belong_to_no_part():
    decomposition = decompose_studies(
        parse_study(
            "P(Ill) = 0.1; OR(Ill | Test) = 2 (1-4); study size 0; OR(Ill | Test) = 3 (1-9); "
            "study; recruited within: Other; RR(Ill | Test) = 2 (1-4)"
        )
    )
    assert format_parts(decomposition) == ["⊤: 240 P(Ill) = 0.1"]
    assert [
        (study_index, format_expression(figure.quantity)) for study_index, figure in decomposition.contrasts
    ] == [
        (0, "odds ratio(Ill | Test)"),
        (2, "risk ratio(Ill | Test & Other vs. NOT Test & Other)"),
    ]
    assert [study.subject_count for study in decomposition.studies] == [240, 0, 0]


def test_redundant_contrast_is_dropped():
    decomposition = decompose_studies(parse_study(f"{ACCURACY_COUNTS}; OR(Ill | Test) = 13.4 (5.1-35.2)"))
    assert (format_parts(decomposition), decomposition.contrasts) == ([CASES, CONTROLS], ())
    assert "left out" in decomposition.notes[0]


@pytest.mark.parametrize(
    "positives", ["P(Test & Ill) = 21/27; P(Test & NOT Ill) = 6/27", "P(Test) = 1; P(Ill) = 21/27"]
)
def test_rows_with_disjoint_support_are_merged(positives):
    evidence = parse_study(
        f"group: K; {positives}; study size 50; P(Ill) = 0.4; P(Test) = 0.4; P(Test | Ill) = 0.8; "
        "study size 69; group: k; P(Test) = 0",
        "study size 27",
    )
    decomposition = decompose_studies(evidence)
    assert [(study.name, study.subject_count, study.row_indices) for study in decomposition.studies] == [
        ("K", 96, (0, 2)),
        ("2", 50, (1,)),
    ]
    assert [part.size for part in decomposition.parts] == [96, 50]
    # Both count every subject once, so the pooled margin is the overall proportion of positives.
    result = lepcvx.pool(evidence)
    assert result.probability("Test") == pytest.approx(47 / 146)
    assert result.probability("Ill | Test") == pytest.approx(37 / 47)


def test_rows_with_overlapping_support_are_not_merged():
    evidence = parse_study("group: K; P(Test) = 0.5; study size 9; group: K; P(Test) = 0")
    assert decompose_studies(evidence).study_indices == (0, 0)


def test_polytope_is_restricted_to_cohort():
    polytope = (
        build_model(parse_study("recruited within: Other; P(Ill) = 21/36"))[1].parts.members[0].feasible_set
    )
    assert polytope.scope == (0, 2)
    assert polytope.cohort_mask[polytope.outcome_cells].tolist() == [False, True, False, True]
    assert (
        polytope.support_mask.tolist()
        == polytope.cohort_mask.tolist()
        == list(map(bool, polytope.constraints[0].denominator))
    )


def test_build_model_splits_studies_past_the_width_limit():
    names = [f"V{index}" for index in range(40)]
    figures = "\n".join(f"P({name}) = {index + 1}/50" for index, name in enumerate(names))
    decomposition, _ = build_model(lepcvx.parse(" ".join(names) + f"\nstudy size 60\n{figures}" * 2))
    assert [part.size for part in decomposition.parts] == [60] * 80
    assert "separately" in decomposition.notes[0]
    with pytest.raises(lepcvx.LimitError, match="study 1 links 40 variables"):
        build_model(lepcvx.parse(f"{' '.join(names)}\nstudy size 60\nP({' '.join(names)}) = 0.1"))


@pytest.mark.parametrize(
    ("kind", "exposed_risk"), [("RR", Fraction(3, 10)), ("RD", Fraction(3, 10)), ("OR", Fraction(1, 4))]
)
def test_contrast_without_limits_uses_its_reference_group(kind, exposed_risk):
    line = f"{kind}(Ill | Sit = high vs low) = {0.2 if kind == 'RD' else 3}"
    # The risk at the reference is 0.1, given directly or through the margins of the two groups.
    joint_risk = (exposed_risk + Fraction(1, 2)) / 10
    margins = f"P(Sit = high) = 0.1; P(Sit = low) = 0.5; P(Ill & Sit != mid) = {joint_risk}"
    for context in ("P(Ill | Sit = low) = 0.1", margins):
        result = lepcvx.pool(parse_study(f"{context}; {line}"))
        assert result.probability("Ill | Sit = high") == pytest.approx(exposed_risk)
        assert result.probability("Ill | Sit = low") == pytest.approx(0.1)


def test_two_gate_studies_do_not_affect_prevalence():
    result = lepcvx.pool(lepcvx.read(EXAMPLES_DIRECTORY / "two_gate.txt"))
    assert result.probability("Ill") == pytest.approx((41 + 22 + 152) / (900 + 620 + 4000))
    assert result.probability("Test | Ill") == pytest.approx(356 / 408)


def test_agreement_identifies_mistyped_contrast():
    text = (EXAMPLES_DIRECTORY / "risk_model.txt").read_text("utf-8")
    mistyped = text.replace("# study", "study").replace("# RR", "RR")
    before, after = (
        lepcvx.pool(lepcvx.parse(source), agreement=True).summary.agreement for source in (text, mistyped)
    )
    assert before.score < 1 < 4 < after.score
    assert "Activity G" in dict(after.forcing)
