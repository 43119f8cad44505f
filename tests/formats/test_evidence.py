"""Evidence built in Python, and written back as text."""

import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lepcvx.errors import InputError
from lepcvx.evidence import (  # fmt: skip
    ALWAYS,
    And,
    Arithmetic,
    Contrast,
    Evidence,
    Figure,
    Impossible,
    Is,
    Not,
    Or,
    P,
    Query,
    Settings,
    Study,
    Variable,
)
from lepcvx.evidence.figure import ACCURACY_MEASURES
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats import parse, to_text

ILL = Variable("Ill")
POS = Variable("Pos")
STAGE = Variable("Stage", ["I", "II", "III"])


def test_evidence_from_python_equals_parsed_text():
    figures = [
        P(ILL).equals((7, 70)),
        P(POS & ~ILL & STAGE.is_("I"), given=ILL | POS).at_most(0.4),
        P(STAGE.is_("II", "III")).between(0.25, 0.5),
        P(POS.is_(False)).at_least(0),
        Contrast("risk ratio", ILL, POS).equals(2.5),
    ]
    evidence = Evidence([ILL, POS, STAGE], [Study("A", 70, figures)], [Impossible(POS & ~ILL)])
    assert evidence == pickle.loads(pickle.dumps(evidence))
    assert evidence == parse("""
        Ill, Pos, Stage in {I, II, III}
        impossible: Pos & NOT Ill
        study A size 70
        P(Ill) = 7/70
        P(Pos & NOT Ill & Stage = I | Ill OR Pos) <= 0.4
        P(Stage in {II, III}) in [0.25, 0.5]
        P(Pos = no) >= 0
        risk ratio(Ill | Pos) = 2.5
    """)


@pytest.mark.parametrize(
    ("value", "exact", "rounding"),
    [
        (1 / 3, "1/3", "0"),
        (30 / 342, "30/342", "0"),
        (0.1 + 0.2, "3/10", "0"),
        (0.333, "333/1000", "1/2000"),
        (1e-5, "1e-5", "5e-6"),
        (1.0, "1", "0"),
        (np.float32(0.1), "1/10", "1/20"),
        (np.int64(1), "1", "0"),
        (Decimal("0.20"), "1/5", "1/200"),
        (Fraction(1, 10), "1/10", "0"),
    ],
)
def test_python_numbers_convert_with_precision(value, exact, rounding):
    for figure in (P(ILL).equals(value), Figure(P(ILL), value, value)):
        assert (figure.low, figure.high, figure.rounding) == tuple(map(Fraction, (exact, exact, rounding)))


def build_evidence(*figures):
    return Evidence([ILL, STAGE], [Study("A", 10, figures)])


@pytest.mark.parametrize(
    ("build", "expected_message"),
    [
        (
            lambda: build_evidence(P(Variable("ill")).equals(1)),
            "study A: 'ill' is not among the variables. Did you",
        ),
        (lambda: build_evidence(P(STAGE.is_("IV")).equals(1)), "takes the levels"),
        (lambda: build_evidence(P(STAGE).equals(1)), "takes the levels"),
        (lambda: build_evidence(P(ILL).equals(20)), "between 0 and 1"),
        (lambda: build_evidence(P(ILL).between(0.5, 0.2)), "smaller first"),
        (lambda: build_evidence(P(ILL)), "must be Figure objects"),
        (lambda: build_evidence(Figure(ILL, 1, 1)), "not a quantity"),
        (lambda: P("Ill"), "not an event"),
        (lambda: P(ILL).equals(float("nan")), "not a finite number"),
        (lambda: P(ILL).equals((1, 0)), "positive total"),
        (lambda: Figure(P(ILL), None, None), "needs a low or a high"),
        (lambda: Contrast("hazard ratio", ILL, POS), "not one of"),
        (lambda: ILL and POS, "&, | and ~"),
        (lambda: not ILL & POS, "&, | and ~"),
        (lambda: Study("A", -1), "negative"),
        (lambda: Settings(bias=1), "weight"),
        (lambda: Variable("Stage", "I"), "two levels"),
        (lambda: Variable("Stage", {"I", "II"}), "order"),
        (lambda: Evidence([ILL, Variable("ILL")], [Study("A", 1)]), "twice"),
        (lambda: Evidence([ILL], [Study("A", 0)]), "above 0"),
        (lambda: Evidence([ILL], [Study("A", 1)], [Impossible(POS)]), "not among"),
    ],
)
def test_invalid_evidence_raises_on_construction(build, expected_message):
    with pytest.raises(InputError) as caught:
        build()
    assert expected_message in str(caught.value)


EDGE_CASE_NAMES = [
    "P", "given", "study", "size", "Bias", "NOT", "in", "group", "query", "size 3", "sensitivity", "1",
    "no", "a#b", '"', "A = 0.5", "P(A) = 1", "x\\", "{", "a, b", "Sample_size", "exactly", "RR", "size2", "⊤",
    "e\u0301", "a\u200b", " a", "a\nb", "bias=1", "Smith (2019)", "impossible", "true",
    "vs", "vs.", "number", "Recruited", "Figures", "variables", "everyone", "nothing", "<5", "HR", "and",
]  # fmt: skip
LABELS = st.sampled_from(EDGE_CASE_NAMES) | st.text(max_size=4) | st.text("aP 1(),._-/", max_size=6)
NAMES = LABELS.filter(str.strip)


@st.composite
def draw_evidence(draw):
    levels = st.just(("false", "true")) | st.lists(NAMES, min_size=2, max_size=3, unique_by=normalize_name)
    names = draw(st.lists(NAMES, min_size=1, max_size=3, unique_by=normalize_name))
    variables = [Variable(name, draw(levels)) for name in names]
    if draw(st.booleans()):
        variables[-1] = Variable.number(names[-1], draw(st.booleans()))

    def draw_formula(depth=2):
        kind = draw(st.sampled_from([Is, Not, And, Or])) if depth else Is
        if kind is Is:
            variable = draw(st.sampled_from(variables))
            if variable.is_number:
                low = draw(st.fractions(-9, 2000, max_denominator=8))
                return draw(st.sampled_from([variable > low, (variable >= low) & (variable < low + 1)]))
            if not variable.is_boolean and draw(st.booleans()):
                return variable <= draw(st.sampled_from(variable.levels))
            return variable.is_(*draw(st.lists(st.sampled_from(variable.levels), min_size=1, max_size=2)))
        if kind is Not:
            return Not(draw_formula(depth - 1))
        return kind([draw_formula(depth - 1) for _ in range(draw(st.integers(0, 3)))])

    def draw_quantity():
        event = draw_formula()
        condition = draw_formula(1)
        if draw(st.booleans()) or P(event, condition).given == ALWAYS:
            return P(event, draw(st.sampled_from([ALWAYS, condition])))
        if draw(st.booleans()):
            return draw(st.sampled_from(list(ACCURACY_MEASURES.values())))(event, condition)
        kind = draw(st.sampled_from(["risk ratio", "odds ratio", "risk difference"]))
        return Contrast(kind, event, condition, draw_formula(1) if draw(st.booleans()) else None)

    def draw_query(depth=2):
        if not depth or draw(st.booleans()):
            return draw_quantity()
        other = draw_query(depth - 1) if draw(st.booleans()) else draw(st.sampled_from([-2, 1.125, 1 / 3]))
        return Arithmetic(
            draw(st.sampled_from("+-*/")), *draw(st.permutations([draw_query(depth - 1), other]))
        )

    def draw_figure():
        values = st.floats(1e-30, 1) | st.fractions(0, 1, max_denominator=1000)
        values |= st.decimals(0, 1, places=3) | st.tuples(st.integers(0, 70), st.just(70))
        first = getattr(draw_quantity(), draw(st.sampled_from(["equals", "at_least", "at_most"])))(
            draw(values)
        )
        ranged = first.quantity.between(*draw(st.sampled_from([(0.1, 0.25), (0, 0.5), ((1, 9), (2, 9))])))
        figure = draw(st.sampled_from([first, ranged]))
        if isinstance(first.quantity, Contrast) and draw(st.booleans()):
            limits = draw(st.sampled_from([(-0.25, 1 / 3), (1.125, 2000), (1e-25, 95)]))
            return first.quantity.equals(draw(values), limits, draw(st.sampled_from([0.95, 0.999])))
        strict = not figure.is_equality and draw(st.booleans())
        return Figure(figure.quantity, figure.low, figure.high, figure.rounding, figure.out_of, strict)

    def draw_list(draw_item):
        return [draw_item() for _ in range(draw(st.integers(0, 2)))]

    def draw_study():
        size = draw(st.fractions(1, 5000, max_denominator=8))
        figures = draw_list(draw_figure)
        return Study(
            draw(LABELS),
            None if figures and all(figure.limits for figure in figures) else size,
            figures,
            draw(st.none() | LABELS),
            within=draw_formula(1) if draw(st.booleans()) else ALWAYS,
            by=draw(st.lists(st.sampled_from(names), max_size=2, unique=True)),
            separate=draw(st.booleans()),
        )

    return Evidence(
        variables,
        [draw_study(), *draw_list(draw_study)],
        draw_list(lambda: Impossible(draw_formula())),
        draw_list(lambda: Query(draw_query(), "")),
        Settings(draw(st.sampled_from([0, 0.05, 1 / 3])), gtol=draw(st.sampled_from([None, 1e-25]))),
        draw_list(lambda: draw(LABELS)),
    )


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(draw_evidence())
def test_to_text_round_trips(evidence):
    assert parse(to_text(evidence)) == evidence
