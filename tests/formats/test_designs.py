"""Parsing of recruitment directives, confidence limits, numeric variables and arithmetic."""

from fractions import Fraction

import pytest

import lepcvx
from lepcvx.analysis.request import parse_table_request
from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import ALWAYS, Contrast, Evidence, Is, P, Study, Variable, sensitivity
from lepcvx.formats import format_expression, parse, parse_query, to_text

DECLARATIONS = "Ill, Pos, Sit in {low, mid, high}\nAge: number\nScore: whole number\n"
VARIABLES = parse(DECLARATIONS + "study size 1").variables


def parse_single_figure(line):
    return parse(f"{DECLARATIONS}study size 100\n{line}").studies[0].figures[0]


def parse_quantity(text):
    return parse_query(text, VARIABLES).quantity


@pytest.mark.parametrize(
    "value",
    [
        "2.1 (95% CI 1.4 to 3.15)",
        "2.1 (1.4-3.15)",
        "2.1 (1.4 - 3.15)",
        "2.1 [1.4, 3.15]",
        "2.1 (1.4,3.15)",
        "2.10 (1.40–3.15; p = 0.001) table 2",
        "2.1, 95% CI: 1.4–3.15",
        "2.1; 95%CI [1.4; 3.15]",
        "2.1 95% CI (1.4−3.15)",
        "2.1, 1.4 to 3.15",
        "2.1 (95% confidence interval [CI], 1.4 to 3.15; P<0.001)",
        "2.1 (p = 0.01; 95 % C.I. = 1.4-3.15)",
        "2.1 (CI 95% 1.4, 3.15)",
        "2.1 (CI95: 1.4-3.15)",
        "2.1 (CI 1.4 to 3.15)",
        "2.1 adjusted for age (95% CrI 1.4-3.15)",
        "2,1 (IC 95 % 1,4-3,15)",
        "2,1 (1,4, 3,15)",
        "2·1 (1·4–3·15)",
        "2.1** (1.4 –3.15)",
        "2.1\t1.4\t3.15",
        "2.1 (n = 300; 95% CI 1.4-3.15)",
    ],
)
def test_ratio_limits_parse_in_published_notations(value):
    figure = parse_single_figure(f"odds ratio(Ill | Pos) = {value}")
    assert (figure.low, figure.limits) == (Fraction("2.1"), (Fraction("1.4"), Fraction("3.15")))
    assert figure.standard_error == pytest.approx(0.8109302 / (2 * 1.959964))


@pytest.mark.parametrize(
    "value",
    [
        "-0.032 (95% CI -0.051 to -0.013)",
        "-0.032 (-0.051--0.013)",
        "-0.032 (-0.051 -0.013)",
        "−3.2% (−5.1% to −1.3%)",
        "-3.2% (-5.1, -1.3)",
        "-3.2 percentage points (95% CI -5.1 to -1.3)",
        "-3.2 (-5.1 to -1.3) pp",
        "-32‰ (-51 to -13)",
    ],
)
def test_difference_limits_parse_with_signs_and_units(value):
    figure = parse_single_figure(f"RD(Ill | Pos) = {value}")
    assert (figure.low, figure.limits) == (Fraction("-0.032"), (Fraction("-0.051"), Fraction("-0.013")))
    assert figure.standard_error == pytest.approx(0.038 / (2 * 1.959964))


@pytest.mark.parametrize("limits", ["(90% CI 0.1 to 0.3)", "(0.1 to 0.3, 90% CI)", "(0.1-0.3) (CI 90%)"])
def test_limits_use_stated_level(limits):
    assert parse_single_figure(f"RD(Ill | Pos) = 0.2 {limits}").standard_error == pytest.approx(
        0.1 / 1.644854
    )


@pytest.mark.parametrize(
    "limits", ["(95% CI 1.4 to NR)", "(1.4/3.15)", "(LCL 1.4, UCL 3.15)", "(IC 95% 1,4 jusqu'à 3,15)"]
)
def test_unparsed_limits_raise_unless_as_written(limits):
    ratio = f"RR(Ill | Pos) = 2.1 {limits}\n"
    text = f"Ill, Pos\nstudy size 90\n{ratio}P(Ill | NOT Pos) = 1/10"
    with pytest.raises(InputError, match=":3: the confidence limits"):
        parse(text)
    evidence = parse(text, as_written=True)
    assert lepcvx.pool(evidence, as_written=True).probability("Ill | Pos") == pytest.approx(0.21)
    with pytest.raises(InputError, match=":3: the confidence limits"):
        parse(f"Ill, Pos\nstudy A\n{ratio}", as_written=True)


@pytest.mark.parametrize("remark", ["(95% CI not reported)", "(p = 0.03, n = 120)", "(ages 1-5)"])
def test_remark_without_limits_is_accepted(remark):
    assert (
        parse(f"Ill, Pos\nstudy size 90\nRR(Ill | Pos) = 2.1 {remark}").studies[0].figures[0].limits is None
    )


@pytest.mark.parametrize(
    "value", ["2,1 (95% KI 1,4 bis 3,15)", "2,1 (IC 95 % 1,4 à 3,15)", "2.1 (CI between 1.4 and 3.15)"]
)
def test_limits_parse_with_word_separator(value):
    assert parse_single_figure(f"RR(Ill | Pos) = {value}").limits == (Fraction("1.4"), Fraction("3.15"))


@pytest.mark.parametrize("remark", ["(2010-2015)", "(18-65 years)", "(crude 1.8, 95% CI 1.2-2.7)", "table 2"])
def test_other_remarks_give_no_limits(remark):
    assert parse_single_figure(f"RR(Ill | Pos) = 2.1 {remark}").limits is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OR(Ill | Pos)", "odds ratio(Ill | Pos)"),
        ("aOR (Ill | Pos)", "odds ratio(Ill | Pos)"),
        ("adjusted relative risk(Ill | Pos)", "risk ratio(Ill | Pos)"),
        ("RR(Ill | Sit = high vs Sit = low)", "risk ratio(Ill | Sit = high vs. Sit = low)"),
        ("RR(Ill | Sit = high versus low)", "risk ratio(Ill | Sit = high vs. Sit = low)"),
        ("RR(Ill | Sit = high vs NOT Sit = high)", "risk ratio(Ill | Sit = high vs. Sit != high)"),
        ("RR(Ill | Age > 65 vs < 40)", "risk ratio(Ill | Age >= 65 vs. Age < 40)"),
        ("LR+(Pos, Ill)", "lr_positive(Pos, Ill)"),
        ("lr_negative(Score > 9, Ill)", "lr_negative(Score >= 10, Ill)"),
        ("age>65", "P(Age >= 65)"),
        ("Age ≤ 1.5 & NOT Score <= 2.5", "P(Age < 1.5 & NOT Score < 3)"),
        ("65 > Age >= -2 | Ill", "P(-2 <= Age < 65 | Ill)"),
        ("65 <= Age OR Score = 3", "P(Age >= 65 OR Score = 3)"),
        ("Score in {1, 3}", "P(Score = 1 OR Score = 3)"),
        ("Sit > LOW | Sit < high", "P(Sit >= mid | Sit < high)"),
        ("sensitivity(Age >= 2,Ill)", "sensitivity(Age >= 2, Ill)"),
        ("Ill * Pos", "P(Ill & Pos)"),
        ("P(Ill) * P(Pos)", "P(Ill) * P(Pos)"),
        ("1-(P(Ill)-P(Pos))/2", "1 - (P(Ill) - P(Pos)) / 2"),
        ("1/3 × P(Ill) − 5%", "(1/3) * P(Ill) - 0.05"),
        ("-P(Ill) + LR-(Pos, Ill)", "(-1) * P(Ill) + lr_negative(Pos, Ill)"),
    ],
)
def test_quantity_formats_canonically(text, expected):
    assert format_expression(parse_quantity(text)) == expected
    assert parse_quantity(expected) == parse_quantity(text)


def test_likelihood_ratio_equals_risk_ratio():
    assert parse_quantity("lr_positive(Pos, Ill)") == parse_quantity("risk ratio(Pos | Ill)")
    assert parse_quantity("lr_negative(Pos, Ill)") == parse_quantity("risk ratio(NOT Pos | Ill)")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("HR(Ill | Pos) = 2.1 (1.4-3.15)", "follow-up time"),
        ("hazard ratio(Ill | Pos) = 2.1", "Give the counts"),
        ("OR(Ill | Pos) = 2 (1-4); OR(Pos | Ill) = 3 (1-9)", "second figure"),
        ("P(Ill | Pos vs Sit = low) = 0.2", "reference group"),
        ("P(Ill) - P(Pos) = 0.1", "arithmetic is for queries"),
        ("OR = 2.1 (1.4-3.15)", "say what it compares"),
        ("P(Age) = 0.2", "is a number"),
        ("Age >= 65 = 0.2", "inside P"),
        ("P(Age = 65) = 0.2", "whole number"),
        ("P(Score = 2.5) = 0.2", "whole value"),
        ("P(Age >= 1,250) = 0.2", "thousands mark"),
        ("P(65 <= Age < 40) = 0.2", "no band"),
        ("P(40 <= Age > 65) = 0.2", "no band"),
        ("P(40 <= Agee) = 0.2", "Did you mean 'Age'"),
        ("P(Ill >= 3) = 0.2", "Ill: number"),
        ("P(Sit > high) = 0.2", "last level"),
        ("Weight: number", "move this line up"),
        ("recruited by Ill", "colon"),
        ("recruited from: Ill", "recruited within"),
        ("recruited by: Sit = low", "only variables"),
        ("recruited within: Ill | Pos", "no condition"),
        ("query: P(Ill) +", "missing"),
        ("query: P(Ill) - Pos", "cannot stand here"),
        ("query: P(Ill) / (1 - 1)", "divides by zero"),
    ],
)
def test_invalid_line_reports_line_and_remedy(line, expected_message):
    with pytest.raises(InputError, match=expected_message) as caught:
        parse_single_figure(line)
    assert caught.value.source.line == 5


@pytest.mark.parametrize(
    "text", ["P(Ill)" + " + P(Ill)" * 5000, "(" * 5000 + "P(Ill) + 1" + ")" * 5000, "1e50 * " * 9 + "P(Ill)"]
)
def test_oversized_arithmetic_raises_limit_error(text):
    with pytest.raises(LimitError):
        parse_quantity(text)


def test_study_without_size_requires_ratios_with_limits():
    study = parse(DECLARATIONS + "study Lee\nOR(Ill | Pos) = 2.1 (1.4-3.15)").studies[0]
    assert study.is_enabled
    assert study == Study(
        "Lee", None, [Contrast("odds ratio", Is("Ill"), Is("Pos")).equals(2.1, (1.4, 3.15))]
    )
    with pytest.raises(InputError, match="each with its limits"):
        parse(DECLARATIONS + "study Lee\nOR(Ill | Pos) = 2.1")


def test_numeric_bands_come_from_enabled_studies():
    evidence = parse(
        DECLARATIONS
        + "query: Age > 50\nstudy size 9\nP(40 <= Age < 65) = 0.4\nstudy size 0\nP(Age < 18) = 0.1"
    )
    age = evidence.variables[3]
    assert list(map(format_expression, age.events)) == ["Age < 40", "40 <= Age < 65", "Age >= 65"]
    assert evidence.extend_cutoffs([age >= 65]) is evidence
    assert evidence.extend_cutoffs([age >= 50]).variables[3].cuts == (40, 50, 65)


def test_global_directives_apply_to_all_studies():
    studies = parse(
        DECLARATIONS + "recruited by: ill\nrecruited within: Age >= 18\nstudy size 9\n"
        "study size 9\nrecruited within: Pos\nstudy size 9\nrecruited by: nothing\nrecruited within: everyone"
    ).studies
    assert [(format_expression(study.within), study.by) for study in studies] == [
        ("Age >= 18", ("Ill",)),
        ("Age >= 18 & Pos", ("Ill",)),
        ("⊤", ()),
    ]


@pytest.mark.parametrize(
    "line", ["study Ito, recruited by: Ill\nsize 9", "study\nsize 9 (Recruited within: NOT Pos)"]
)
def test_inline_directive_raises_unless_as_written(line):
    text = f"Ill, Pos\n{line}\nP(Ill) = 3/9"
    with pytest.raises(InputError, match="line of its own"):
        parse(text)
    with pytest.raises(InputError, match="line of its own"):
        parse("Ill, Pos\nstudy Ito, recruited by: Ill\nOR(Ill | Pos) = 2 (1-4)", as_written=True)
    evidence = parse(text, as_written=True)
    assert lepcvx.pool(evidence, as_written=True).probability("Ill") == pytest.approx(1 / 3)
    assert not parse("Ill\nstudy Ito, recruited by: post\nsize 9").notes


def test_query_accepts_variable_or_event():
    ill = Variable("Ill")
    pos = Variable("Pos")
    result = lepcvx.pool(parse("Ill, Pos\nstudy size 9\nIll 1/4\nPos | Ill 1/5"), queries=[ill])
    assert result.summary.queries[0].estimate == result.probability(ill) == pytest.approx(0.25)
    assert result.probability(ill & pos) == pytest.approx(0.05)


def test_read_merges_directives_with_first_spelling(tmp_path):
    texts = [
        "Ill, Pos, Age: number\nrecruited by: Ill",
        "ILL, POS, AGE: number\nquery: 2 * RR(ILL | POS vs AGE < 5)\n"
        "study size 9\nrecruited within: AGE > 1\nsensitivity(POS, ILL) = 2/3",
        "Age: whole number",
    ]
    paths = [tmp_path / f"{index}.txt" for index in range(3)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    ill = Variable("Ill")
    pos = Variable("Pos")
    age = Variable.number("Age")
    evidence = lepcvx.read(*paths[:2])
    assert evidence.studies == (
        Study("1", 9, [sensitivity(pos, ill).equals((2, 3))], within=age > 1, by=ill),
    )
    assert evidence.queries[0].quantity == 2 * Contrast("risk ratio", ill, pos, age < 5)
    with pytest.raises(InputError, match="a whole number here, but a number in another"):
        lepcvx.read(*paths)


def test_directive_words_are_valid_variable_names():
    evidence = parse(
        "Recruited By Vs Number RR Figures Everyone\nstudy size 9\nRecruited By: 0.1\nFigures: 0.2\n"
        "RR (Number) = 0.1\nrisk ratio(RR | By vs Number) = 2\nrisk ratio(RR | By vs. Vs) = 2\n"
        "recruited within: Everyone"
    )
    assert [format_expression(figure.quantity) for figure in evidence.studies[0].figures] == [
        "P(Recruited & By)",
        "P(Figures)",
        "P(RR & Number)",
        "risk ratio(RR | By & Vs & Number)",
        "risk ratio(RR | By vs. Vs)",
    ]
    assert evidence.studies[0].within != ALWAYS
    assert parse(to_text(evidence)) == evidence


def test_accuracy_measure_distinguishes_counts_only():
    assert parse_single_figure("sensitivity(Pos, Ill) = 2/3") != parse_single_figure("P(Pos | Ill) = 2/3")
    assert parse_single_figure("sensitivity(Pos, Ill) = 0.6") == parse_single_figure("P(Pos | Ill) = 0.6")


@pytest.mark.parametrize(
    "text",
    ['"X-ray" | Heart failure, "a|b, c" Age_group', 'P(x-ray | heart failure Age group and "a|b, c")'],
)
def test_table_request_accepts_quoted_and_spaced_names(text):
    variables = tuple(map(Variable, ["X-ray", "Heart failure", "Heart", "a|b, c", "Age_group"]))
    request = parse_table_request(text, variables)
    assert request.outcome.name == "X-ray"
    assert {parent.name for parent in request.parents} == {"Heart failure", "a|b, c", "Age_group"}


def test_repr_fits_on_one_line():
    variables = [Variable(f"V{index}") for index in range(500)]
    study = Study("A", 70, [P(variable).equals(0.5) for variable in variables])
    assert repr(study) == "<Study 'A': size 70, 500 figures>"
    assert len(repr(Evidence(variables, [study] * 100))) < 110


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        ("OR(Ill | Pos) = 2 (1-4)\nOR(Ill | Pos) = 1.8 (0.9-3.6), adjusted", "count twice"),
        ("recruited by: Ill\nRR(Ill | Pos) = 2.6 (1.9-3.6)", "usually an odds ratio"),
    ],
)
def test_pool_rejects_ratio_inconsistent_with_study(lines, expected_message):
    with pytest.raises(InputError, match=f":4: .*{expected_message}"):
        lepcvx.pool(parse(f"Ill, Pos\nstudy A\n{lines}"))


def test_survey_under_global_directive_gets_opt_out_note():
    text = (
        "Ill, Pos\nrecruited by: Ill\nstudy size 90\nP(Pos | Ill) = 5/9\nstudy size 1000\nP(Ill) = 50/1000\n"
    )
    assert any("recruited by: nothing" in note for note in lepcvx.pool(parse(text)).summary.notes)
    assert lepcvx.pool(parse(text + "recruited by: nothing")).probability("Ill") == pytest.approx(0.05)


def test_unparsed_limits_in_disabled_study_are_ignored():
    ratio = "RR(Ill | Pos) = 2.1 (95% CI 1.4 to NR)\n"
    with pytest.raises(InputError, match=":5: the confidence limits cannot be read"):
        parse(f"Ill, Pos\nstudy size 0\n{ratio}study size 9\n{ratio}")
