"""The evidence file: each spelling of a line gives the expected figure, or an error on that line."""

from fractions import Fraction

import pytest

from lepcvx.errors import InputError, LimitError, Source
from lepcvx.evidence import And, Contrast, Figure, Is, Not, Or, Probability, Variable
from lepcvx.formats import format_expression, parse, parse_query

PREAMBLE = "Ill, Pos, Old\nStage in {I, II, III}\nstudy\nsize = 80\n"
ILL = Is("Ill")
POS = Is("Pos")
OLD = Is("Old")


def parse_single_figure(line, preamble=PREAMBLE):
    (figure,) = parse(preamble + line).studies[0].figures
    return figure


def capture_parse_error(text):
    with pytest.raises(InputError) as caught:
        parse(text, "in.txt")
    return caught.value


@pytest.mark.parametrize(
    "line",
    [
        "P(Ill) = 7/70", "Ill 7/70", "P Ill = 7/70", "Ill: 7/70", "Pr(Ill) = 7/70", "p (ILL)=7 / 70",
        "P(Ill) 7/70", "(Ill) 7/70", "P(Ill 7/70", "P(Ill = 7/70", "Ill) = 7/70", "P(Ill = 7/70)",
        "P[Ill] == 7/70", "P(Ill = 1) = 7/70", "P(Ill=Yes): 7/70", "P(Ill)\u00a0=\u00a07/70",
        "P(Ill) = 7/70 (10%)", "P(Ill) = 7/70 = 0.1", "P(Ill) = 7/70 10%", "P(Ill) = 7/70, table 2",
        "P(Ill) = 7/70 in the whole study", "Ill 7/70 whole study", "P(Ill) = 7/70 of Pos patients",
        "P(Ill) = 7/70 (95% CI 0.04-0.2; p = 0.03, n = 70)", "P(Ill) = 7/70 in 2019", "P(Ill) = 7/70.",
        "P(Ill) = 7/70 - see page 4", "P(Ill) = 7/70 ± 0.02", "P(Ill) = 7/70#Pos 0.3", "P(Ill) = 7/70;",
        "P(Ill) = 7/70 (sample size 70)", "P(Ill) = 7/70 (Old 2019)", "P(Ill) = 7/70 2019 intake",
        "Ill 7/70 (risk of bias low)", "P(Ill)=7/70(table 2)", "P(Ill) = 7/70 [0.04, 0.2]", "P(Ill) = 7/70*",
        "P(Ill) = 7/70 (pos 1)", "P(Ill) = 7/70, SE = 0.02, kappa = 0.8",
        "P(Ill) = 7/70 p < 0.05", "Ill = 7/70 (study 2)", "P(Ill) = 7/70 (Smith's \"best\" guess)",
    ],
)  # fmt: skip
def test_figure_accepts_alternative_spellings(line):
    assert parse_single_figure(line) == Figure(Probability(ILL), Fraction(1, 10), Fraction(1, 10), out_of=70)


@pytest.mark.parametrize(
    ("text", "value", "rounding", "out_of"),
    [
        ("0.20", "1/5", "1/200", None), (".2", "1/5", "1/20", None), ("0,250", "1/4", "1/2000", None),
        ("20%", "1/5", "1/200", None), ("12,5 %", "1/8", "1/2000", None), ("12,500%", "1/8", "5e-6", None),
        ("0.8 per cent", "1/125", "1/2000", None), ("2‰", "1/500", "1/2000", None),
        ("2.5E-3", "1/400", "5e-5", None), ("1e−2", "1/100", "1/200", None), ("0", "0", "0", None),
        ("1", "1", "0", None), ("1.00", "1", "1/200", None), ("100%", "1", "1/200", None),
        ("1,250/10,000", "1/8", "0", 10000), ("1\u202f250/10\u00a0000", "1/8", "0", 10000),
        ("1 250/10 000", "1/8", "0", 10000), ("8/1,00,000", "8e-5", "0", 100000),
        ("1.5/12", "1/8", "0", None), ("1/1e3", "1/1000", "0", None), ("exactly 0.25", "1/4", "0", None),
        ("0 of 30", "0", "0", None), ("0.2 of 80 patients", "1/5", "1/20", None),
        ("1 (all of them)", "1", "0", None), ("0.2, 95% CI 0.1 to 0.3", "1/5", "1/20", None),
        ("0.2 95% CI 0.1 to 0.3", "1/5", "1/20", None),
    ],
)  # fmt: skip
def test_value_keeps_precision(text, value, rounding, out_of):
    figure = parse_single_figure(f"P(Ill) = {text}")
    assert (figure.low, figure.high, figure.rounding, figure.out_of) == (
        *map(Fraction, (value, value, rounding)),
        out_of,
    )


@pytest.mark.parametrize(
    ("text", "quantity"),
    [
        *[(f"{sign}Ill", Probability(Not(ILL))) for sign in ("NOT ", "neg ", "~", "! ", "¬")],
        *[
            (f"Ill{sign}Pos", Probability(And((ILL, POS))))
            for sign in ("&", " and ", ",", " ", "∧", "*", "^", "&&", " ∩ ", ", and ")
        ],
        ("NOT Ill Pos OR Old | Pos ∨ Ill", Probability(Or((And((Not(ILL), POS)), OLD)), Or((POS, ILL)))),
        ("P(NOT (Ill OR Pos) given (Old))", Probability(Not(Or((ILL, POS))), OLD)),
        ("(Ill OR Pos) & Old", Probability(And((Or((ILL, POS)), OLD)))),
        ("P(Ill & !Pos)", Probability(And((ILL, Not(POS))))),
        ("P(stage = ii | Ill = 0)", Probability(Is("Stage", ("II",)), Is("Ill", ("false",)))),
        ("P(Stage != I, Pos)", Probability(And((Not(Is("Stage", ("I",))), POS)))),
        ("P(Stage in {II,III})", Probability(Is("Stage", ("II", "III")))),
        ("P(Stage not in {II})", Probability(Not(Is("Stage", ("II",))))),
        ("Sensitivity(Pos, Ill)", Probability(POS, ILL)),
        ("specificity (Pos & Old, Ill)", Probability(Not(And((POS, OLD))), Not(ILL))),
        ("PPV(Pos, Stage in {II, III})", Probability(Is("Stage", ("II", "III")), POS)),
        ("npv(Pos, Ill)", Probability(Not(ILL), Not(POS))),
        ("Risk  Ratio(Ill | Old)", Contrast("risk ratio", ILL, OLD)),
        ("odds_ratio(Ill given Old)", Contrast("odds ratio", ILL, OLD)),
        ("risk difference(Ill | Old)", Contrast("risk difference", ILL, OLD)),
    ],
)
def test_quantity_parses_in_figure_and_query(text, quantity):
    assert parse_single_figure(f"{text} = 0.5").quantity == quantity
    evidence = parse(f"{PREAMBLE}query: {text}")
    assert evidence.queries[0].quantity == parse_query(text, evidence.variables).quantity == quantity


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Ill ≤ 40%", "P(Ill) <= 0.40"),
        ("P(Ill)>=1/3", "P(Ill) >= 1/3"),
        ("P(Ill) < 0.4", "P(Ill) < 0.4"),
        ("Ill > 0", "P(Ill) > 0"),
        ("Pos | Ill IN [0.7,0.85] (table 2)", "P(Pos | Ill) in [0.70, 0.85]"),
        ("P(Ill) in [0,7; 0,9]", "P(Ill) in [0.7, 0.9]"),
        ("P(Ill) in [0,7,0,9]", "P(Ill) in [0.7, 0.9]"),
        ("P(Ill) in [0,1]", "P(Ill) in [0, 1]"),
        ("P(Ill) in (10%, 20%)", "P(Ill) in (0.10, 0.20)"),
        ("0.1 <= P(Ill) <= 0.3", "P(Ill) in [0.1, 0.3]"),
        ("0.1 < Ill < 0.3", "P(Ill) in (0.1, 0.3)"),
        ("risk ratio(Ill | Old) in [1,8, 3,4]", "risk ratio(Ill | Old) in [1.8, 3.4]"),
        ("risk ratio(Ill | Old) = 2.5 (1.8-3.4)", "risk ratio(Ill | Old) = 2.5 (95% CI 1.8 to 3.4)"),
        ("risk ratio(Ill | Old) = 1.125", "risk ratio(Ill | Old) = 1.125"),
        ("risk difference(Ill | Old) = −5%", "risk difference(Ill | Old) = -0.05"),
        ("risk difference(Ill | Old) -0.05", "risk difference(Ill | Old) = -0.05"),
        ("Ill = 0", "P(Ill) = 0"),
    ],
)
def test_figure_parses_bounds_and_ratios(line, expected):
    assert format_expression(parse_single_figure(line)) == expected


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("P(Ill & Poss) = 0.2", "Did you mean 'Pos'"),
        ("P(Poss) = 0.2 (whole study)", "Did you mean 'Pos'"),
        ("Poss = 0.2 (whole study)", "Did you mean 'Pos'"),
        ("Ill Poss 0.2 (whole study)", "Did you mean 'Pos'"),
        ("Ill in this study = 0.2", "not a declared"),
        ("sensitivty(Pos, Ill) = 0.2", "Did you mean 'sensitivity'"),
        ("ARR(Pos | Ill) = 0.2", "risk difference"),
        ("sens(Pos, Ill) = 0.2", "sensitivity"),
        ("rısk ratio(Pos | Ill) = 2", "not a declared"),
        ("size = 801e100", "below 1e60"),
        ("sise = 80", "Did you mean 'size'"),
        ("stdy 2", "Did you mean 'study'"),
        ("n = 80", "size ="),
        ("prevalence Ill 0.2", "not a declared"),
        ("P(Ill) = about 0.2", "expected a number"),
        ("P(Ill) about 0.2", "'about'"),
        ("P(Ill) =", "value is missing"),
        ("P(Ill = 1)", "value is missing"),
        ("P(Ill) = 20", "percentage"),
        ("P(Ill) = -0.2", "between 0 and 1"),
        ("P(Ill) = 120%", "between 0 and 1"),
        ("P(Ill) = 0/0", "zero"),
        ("P(Ill) = 1 in 5", "fraction"),
        ("P(Ill) = 0.5 per 1000", "fraction"),
        ("P(Ill) = 1:5", "one number"),
        ("P(Ill) = 1 - 0.2", "one number"),
        ("P(Ill) = 1 - P(Pos)", "one number"),
        ("P(Ill) = 0.5 * P(Pos)", "one number"),
        ("P(Ill) = 0.2-0.3", "in [low, high]"),
        ("P(Ill) = 0.2 to 0.3", "in [low, high]"),
        ("P(Ill) = 0.2 0.3", "one number"),
        ("P(Ill) = 0. 2", "number"),
        ("P(Ill) = 0, 2", "number"),
        ("P(Ill) = 1 x 10^-3", "one number"),
        ("P(Ill) = 1/2/3", "part of the number"),
        ("P(Ill) = 1/", "part of the number"),
        ("P(Ill) = 0.2O", "part of the number"),
        ("P(Ill) = 0.2.3", "not a number"),
        ("P(Ill) = 1/1.250", "thousands"),
        ("P(Ill) = 0.2, Pos 0.3", "second figure"),
        ("P(Ill) = 0.2 P(Poss) = 0.3", "second figure"),
        ("P(Ill) = 0.2 (Pos | Ill = 9/10)", "second figure"),
        ("P(Ill) = 0.2; Poss = 0.3", "second figure"),
        ("P(Ill) = 0.2; Pos 1", "second figure"),
        ("P(Ill) = 0.2; impossible: Pos", "second figure"),
        ("P(Ill) = 0.2; bias = 0.1", "second figure"),
        ("P(Ill) >= 0.2 and <= 0.4", "in [low, high]"),
        ("P(Ill) > 0.2, < 0.4", "in [low, high]"),
        ("Ill = 1 | Pos = 0.3", "second figure"),
        ("Ill = 0 0.3", "one number"),
        ("Ill = 0 = 0.3", "inside P( )"),
        ("Ill = 1: 0.3", "one number"),
        ("Stage = II 0.3", "inside P( )"),
        ("P(Stage) = 0.3", "has levels"),
        ("P(Stage = IV) = 0.3", "no level 'IV'"),
        ("P(Ill = 2) = 0.3", "no level '2'"),
        ("P(Ill) != 0.3", "a figure takes"),
        ("P(Ill) ~ 0.3", "missing"),
        ("P(Pos+ | Ill-) = 0.3", "name alone"),
        ("P(Pos || Ill) = 0.3", "OR"),
        ("P(Pos | Ill | Old) = 0.3", "one condition"),
        ("P((Pos | Ill) & Old) = 0.3", "OR"),
        ("P(Pos &) = 0.3", "cannot stand"),
        ("P((Pos & Ill) = 0.3", "brackets"),
        ("P(Pos) OR P(Ill) = 0.3", "one P( )"),
        ("P() = 0.3", "cannot stand"),
        ("P(Ill) in [0.9, 0.7]", "smaller first"),
        ("P(Ill) in [0.7]", "two numbers"),
        ("P(Ill) = [0.7, 0.9]", "`in`"),
        ("sensitivity(Pos | Ill) = 0.9", "one comma"),
        ("risk ratio(Pos) = 2", "exposure"),
        ("risk ratio(Pos | Ill) = -2", "negative"),
        ("risk ratio(Pos | Ill) = 1,250", "thousands"),
        ("risk difference(Pos | Ill) = 5", "between -1 and 1"),
        ("size = 90", "has a size already"),
        ("bias = 1", "weight"),
        ("bias = -0.1", "negative"),
        ("risk of bias: 2", "not a declared"),
        ("bias low", "NUMBER"),
        ("impossible: Pos | Ill", "no condition"),
        ("impossible Pos", "colon"),
        ("query:", "nothing follows"),
        ("query: P(Ill) = 0.2", "cannot stand"),
        ("Grade in {1, 2}", "before the first study"),
        ("study B P(Ill) = 0.2", "line of its own"),
        ("see the other study", "no size"),
        ("-----", "cannot stand"),
    ],
)
def test_invalid_line_reports_source_and_remedy(line, expected_message):
    error = capture_parse_error(f"{PREAMBLE}{line}\nP(Old) = 0.5\n")
    assert error.source == Source("in.txt", 5)
    assert expected_message in error.message


@pytest.mark.parametrize(
    ("lines", "name", "size"),
    [
        ("StudyA\nsize 80", "A", 80),
        ("STUDY2\nsample: 1,250", "2", 1250),
        ("Study 3 Smith\nSample Size = 1\u00a0250", "3 Smith", 1250),
        ("Smith study\nsize = 80 patients (2019)", "Smith", 80),
        ("ControlStudy\nsample_size=80", "Control", 80),
        ("study\nsize80", "1", 80),
        ("study size = 240", "1", 240),
        ("study Smith 2019, sample size 240", "Smith 2019", 240),
        ("Smith study (size = 240)", "Smith", 240),
        ("study: Okafor 2019/2020, Pos cohort\nsize = 2e3", "Okafor 2019/2020, Pos cohort", 2000),
        ("Pos 2019 study\nsize = 80", "Pos 2019", 80),
        ("Pos study 1\nsize = 80", "Pos 1", 80),
        ("Phase 1/2 study (n = 80)\nsize = 80", "Phase 1/2 (n = 80)", 80),
        ("Sample study\nsize = 80", "Sample", 80),
        ("Group A study\nsize = 80", "Group A", 80),
        ("study of a random sample\nsize = 80", "of a random sample", 80),
        ("study\nsize = 80, 40 in each arm, mean age = 54", "1", 80),
        ("study\nsize = 80, bias unclear", "1", 80),
        ("study\nsize = 240/2", "1", 120),
        ('study "No. #1, size 3"\nsize = 80', "No. #1, size 3", 80),
    ],
)
def test_study_header_gives_name_and_size(lines, name, size):
    (study,) = parse(f"Ill, Pos\n{lines}\nP(Ill) = 0.2").studies
    assert (study.name, study.size, len(study.figures)) == (name, size, 1)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("", 1),
        ("A, B\n", 1),
        ("study\nsize = 3", 1),
        ("A, X-ray\nstudy\nsize = 3", 1),
        ("A\na\nstudy\nsize = 3", 2),
        ("A, Not\nstudy\nsize = 3", 1),
        ("A in {x}\nstudy\nsize = 3", 1),
        ("A in {x, X}\nstudy\nsize = 3", 1),
        ("A in {x, y\nstudy\nsize = 3", 1),
        ("A\nP(A) = 0.2\nstudy\nsize = 3", 2),
        ("A\nsize = 3\nstudy", 2),
        ("A\ngroup: x\nstudy\nsize = 3", 2),
        ("A\nstudy\nsize = 0", 2),
        ("A\nstudy\nsize = -3", 3),
        ("A\nstudy\nsize = 1.250", 3),
        ("A\nstudy\nsize = 3k", 3),
        ("A\nstudy\nsize = 1 250 men", 3),
        ("A\nstudy\nsize = 40 + 40", 3),
        ("A\nstudy\nsample 2019 intake = 80", 3),
        ("A\nstudy\nsample 2019 (intake) = 80", 3),
        ("A\nstudy\nsize = 80 P(A) = 0.2", 3),
        ("A\nstudy size = 3\nsize = 4", 3),
        ("A\r\n\x0c\rstudy\nP(A) = 0.2", 3),
        ("P, Q\nstudy\nsize = 3\nP Q = 0.2", 4),
        ("P, Q\nstudy\nsize = 3\nP(Q) & P(Q) = 0.2", 4),
    ],
)
def test_invalid_structure_reports_line(text, line):
    assert capture_parse_error(text).source == Source("in.txt", line)


@pytest.mark.parametrize(
    "name",
    ["Given", "Group", "Query", "Impossible", "In", "Sensitivity", "PPV", "Risk", "Exactly", "P", "Pr", "N",
     "Variables", "Notified", "sample_ok", "Size2", "Bias_1", "CD4", "Fièvre", "बुखार", "E1"],
)  # fmt: skip
def test_variable_name_may_be_any_unreserved_word(name):
    lines = f"{name}: 1/5\n{name} 1/5\nP({name}) = 1/5\n{name} | Ill = 1/5\nIll {name} 1/5\nP {name} = 1/5"
    if name == "P":
        lines = lines.rpartition("\n")[0]
    evidence = parse(f"{name}\nIll\nquery: {name}\nstudy\nsize = 5\ngroup: Smith study\n{lines}")
    marginal = Probability(Is(name))
    quantities = [figure.quantity for figure in evidence.studies[0].figures]
    assert quantities[:5] == [
        marginal,
        marginal,
        marginal,
        Probability(Is(name), ILL),
        Probability(And((ILL, Is(name)))),
    ]
    assert (evidence.queries[0].quantity, evidence.studies[0].group) == (marginal, "Smith study")


def test_declarations_accept_mixed_separators():
    evidence = parse('query: B\nA B;C,\nArm in {study, <65, very high}, "X-ray" Size IN {1,2}\nstudy size 1')
    assert evidence.variables == (
        *map(Variable, "ABC"),
        Variable("Arm", ("study", "<65", "very high")),
        Variable("X-ray"),
        Variable("Size", ("1", "2")),
    )


def test_names_match_across_unicode_normal_forms():
    assert parse_single_figure("P(FIE\u0300VRE) = 1", "Fièvre\nstudy size 1\n").quantity == Probability(
        Is("Fièvre")
    )


def test_settings_parse_anywhere_and_last_wins():
    text = "bias = 0.5\nA\nGTOL 1E-11\nstudy\nBIAS 5%\nsize 1\nmaxiter 1,500\nstopping = 1 / 10,000,000"
    settings = parse(text).settings
    assert (settings.bias, settings.maxiter) == (Fraction(1, 20), 1500)
    assert (settings.gtol, settings.stopping) == (Fraction("1e-11"), Fraction("1e-7"))


def test_rules_and_figures_record_source():
    evidence = parse(f"{PREAMBLE}\n# remark\nimpossible: Stage = I & Pos\nP(Ill) = 1", "in.txt")
    assert evidence.impossible[0].formula == And((Is("Stage", ("I",)), POS))
    assert evidence.impossible[0].source == Source("in.txt", 7)
    assert evidence.studies[0].figures[0].source == Source("in.txt", 8)


@pytest.mark.parametrize(
    "line",
    [
        "P(" + "(" * 5000 + "Ill" + ")" * 5000 + ") = 1",
        "P(" + "~" * 5000 + "Ill) = 1",
        "P(" + "(Ill OR Pos & " * 99 + "Ill" + ")" * 99 + ") = 1",
        "P(" + "Ill " * 60_000 + ") = 1",
        "P(Ill) = 0." + "3" * 5000,
        "P(Ill) = 1e-999999999",
        "(" * 1_000_001,
    ],
    ids=["brackets", "negations", "alternation", "length", "digits", "exponent", "line"],
)
def test_oversized_line_raises_limit_error(line):
    error = capture_parse_error(PREAMBLE + line)
    assert isinstance(error, LimitError)
    assert error.source.line == 5


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u3000"])
def test_typographic_spaces_equal_plain_spaces(space):
    text = (
        "Ill, Pos\nindex test: Pos | Ill\nstudy Lee 2016\nattribute: setting = primary care\n"
        "sample size = 80\nrecruited by: Ill\nodds ratio(Ill | Pos) = 2.1 (95% CI 1.4 to 3.15)"
    )
    evidence = parse(text)
    assert parse(text.replace(" ", space)) == evidence
    query = parse_query(f"odds{space}ratio(Ill | Pos)", evidence.variables)
    assert query.quantity == evidence.studies[0].figures[0].quantity
