"""Properties that the answer to every valid review has, on seeded reviews of mixed designs."""

import math
import random

import pytest
from pytest import approx

import lepcvx

SPAN_NAMES = ("range", "interval", "sampling_interval", "prediction_interval")
QUERIES = ("Ill | Exposed", "NOT Ill | Exposed", "odds ratio(Ill | Exposed)", "odds ratio(Ill | NOT Exposed)")


def generate_studies(seed):
    """Return the text of each study. Rare outcomes, small sizes and so zero counts are common."""
    rng = random.Random(seed)
    risk = 10 ** rng.uniform(-3, -0.5)
    odds_ratio = rng.uniform(0.5, 4)

    def draw_fraction(size, probability):
        odds = probability / (1 - probability) * rng.lognormvariate(0, 0.4)
        return f"{rng.binomialvariate(size, odds / (1 + odds))}/{size}"

    def format_limits(value, error, transform):
        return "{:.5f} (95% CI {:.5f} to {:.5f})".format(*(transform(value + z * error) for z in (0, -2, 2)))

    def draw_study(design):
        size = round(10 ** rng.uniform(1.2, 4.5))
        exposed = size // 3
        exposed_risk = risk * odds_ratio / (1 - risk + risk * odds_ratio)
        log_ratio = rng.gauss(math.log(odds_ratio), 0.3)
        measure = rng.choice(["OR", "RR"])
        return {
            "survey": f"size = {size}\nP(Ill) = {draw_fraction(size, risk)}",
            "bound": f"size = {size}\nP(Exposed) <= {rng.uniform(0.2, 0.5):.2f}",
            "cohort": f"size = {size}\nP(Exposed) = {exposed}/{size}\n"
            f"P(Ill | Exposed) = {draw_fraction(exposed, exposed_risk)}\n"
            f"P(Ill | NOT Exposed) = {draw_fraction(size - exposed, risk)}",
            "case-control": f"recruited by: Ill\nsize = {2 * exposed}\n"
            f"P(Exposed | Ill) = {draw_fraction(exposed, odds_ratio / (2 + odds_ratio))}\n"
            f"P(Exposed | NOT Ill) = {draw_fraction(exposed, 1 / 3)}",
            "subgroup": f"recruited within: Ward\nsize = {exposed}\nP(Ill) = {draw_fraction(exposed, 0.2)}",
            "ratio": f"{measure}(Ill | Exposed) = {format_limits(log_ratio, 0.15, math.exp)}",
            "difference": f"RD(Ill | Exposed) = {format_limits(risk * log_ratio, 0.01, float)}",
        }[design]

    designs = ["survey", "bound", "cohort", "case-control", "subgroup", "ratio", "difference"]
    return [
        f"study\n{draw_study(design)}" for design in ["survey", *rng.choices(designs, k=rng.randint(2, 5))]
    ]


def pool_studies(variables, studies, **options):
    return lepcvx.pool(lepcvx.parse("\n".join([variables, *studies])), **options).summary


def assert_spans_match(first, second, decreasing_map=None):
    assert first.fixed == second.fixed
    for name in SPAN_NAMES:
        expected = getattr(first, name)
        actual = getattr(second, name)
        if actual and decreasing_map:
            actual = tuple(map(decreasing_map, actual[::-1]))
        assert actual == (expected and approx(expected, rel=0.01, abs=1e-5)), name


@pytest.mark.parametrize("seed", range(12))
def test_mixed_review_has_consistent_answers(seed):
    studies = generate_studies(seed)
    answers = pool_studies("Ill, Exposed, Ward", studies, queries=QUERIES).queries
    for answer in answers:
        if answer.range:
            assert answer.interval[0] <= answer.range[0] <= answer.range[1] <= answer.interval[1]
    assert_spans_match(answers[0], answers[1], lambda value: 1 - value)
    if answers[2].estimate and answers[3].estimate:
        assert_spans_match(answers[2], answers[3], lambda value: 1 / value if value else math.inf)

    reordered = pool_studies("Ward, Exposed, Ill", studies[::-1], queries=QUERIES[::2]).queries
    for first, second in zip(answers[::2], reordered, strict=True):
        assert_spans_match(first, second)

    options = {"intervals": False, "leave_one_out": True, "agreement": True}
    summary = pool_studies("Ill, Exposed, Ward", studies, queries=QUERIES[0], **options)
    assert [omission.queries[0].failed for omission in summary.leave_one_out] == [False] * len(studies)
    assert summary.agreement
