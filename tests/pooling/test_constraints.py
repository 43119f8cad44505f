"""Figures as ratio constraints, checked against joint tables in exact arithmetic."""

from fractions import Fraction
from math import sqrt

import pytest

import lepcvx
from lepcvx.model.domain import Domain
from lepcvx.model.presolve.constraints import MeasurementPattern, build_constraints

CONTRAST_KINDS = ["risk ratio", "risk difference", "odds ratio"]


def build_study_constraints(figures):
    """Return the constraints of one study on the booleans X and Y, and its measurement pattern."""
    evidence = lepcvx.parse("X, Y\nstudy size 100\n" + figures.replace("; ", "\n"))
    study = evidence.studies[0]
    pattern = MeasurementPattern.from_study(Domain(evidence.variables), study, (0, 1), 0b1111)
    return build_constraints(study, pattern), pattern


def build_joint_table(exposure, baseline_risk, exposed_risk):
    """Return P(X, Y) in row-major order from P(X), P(Y | NOT X) and P(Y | X)."""
    return [
        (1 - exposure) * (1 - baseline_risk),
        (1 - exposure) * baseline_risk,
        exposure * (1 - exposed_risk),
        exposure * exposed_risk,
    ]


def compute_contrast(kind, baseline_risk, exposed_risk):
    if kind == "risk difference":
        return exposed_risk - baseline_risk
    if kind == "risk ratio":
        return exposed_risk / baseline_risk
    return exposed_risk / (1 - exposed_risk) / (baseline_risk / (1 - baseline_risk))


def evaluate_form(form, pattern, table):
    return sum(form[cell] * mass for cell, mass in zip(pattern.outcome_cells, table, strict=True))


def evaluate_ratio(constraint, pattern, table):
    numerator = evaluate_form(constraint.numerator, pattern, table)
    return numerator / evaluate_form(constraint.denominator, pattern, table)


@pytest.mark.parametrize("kind", CONTRAST_KINDS)
@pytest.mark.parametrize("fixed_by", ["baseline", "margins"])
@pytest.mark.parametrize(
    "probabilities",
    # The last has 1 + (OR - 1) (P(X) + P(Y)) < 0, which selects the other formula for the quadratic's root.
    [("1/4", "1/5", "3/5"), ("2/3", "1/2", "1/10"), ("4/5", "19/20", "1/2")],
)
def test_linearized_contrast_holds_at_its_source_table(kind, fixed_by, probabilities):
    exposure, baseline_risk, exposed_risk = map(Fraction, probabilities)
    table = build_joint_table(exposure, baseline_risk, exposed_risk)
    context = {
        "baseline": f"P(Y | NOT X) = {baseline_risk}",
        "margins": f"P(X) = {exposure}; P(Y) = {table[1] + table[3]}",
    }[fixed_by]
    value = compute_contrast(kind, baseline_risk, exposed_risk)
    constraints, pattern = build_study_constraints(f"{context}; {kind}(Y | X) = {value}")
    assert constraints[-1].low == constraints[-1].high == evaluate_ratio(constraints[-1], pattern, table)


def test_linearized_odds_ratio_with_irrational_root():
    constraints, _ = build_study_constraints("P(X) = 1/2; P(Y) = 1/2; odds ratio(Y | X) = 2")
    # With both margins at 1/2, the odds of Y given X are the square root of the odds ratio.
    assert float(constraints[-1].low) == pytest.approx(sqrt(2) / (1 + sqrt(2)), abs=1e-15)


@pytest.mark.parametrize("exposure", [Fraction(1, 2), Fraction(1, 10), Fraction(3, 4)])
def test_risk_difference_efficiency_matches_binomial_variances(exposure):
    constraints, _ = build_study_constraints(f"P(X) = {exposure}; risk difference(Y | X) = 0")
    # Per subject, with both risks at 1/2: the variance of (1 + difference) / 2, and of a proportion.
    variance = (Fraction(1, 4) / exposure + Fraction(1, 4) / (1 - exposure)) / 4
    assert constraints[-1].efficiency == pytest.approx(Fraction(1, 4) / variance)


@pytest.mark.parametrize(
    ("figures", "baseline_risk"),
    [
        ("P(NOT X & Y) <= 0", Fraction(0)),
        ("P(Y | NOT X) >= 1", Fraction(1)),
    ],
)
def test_bound_at_zero_or_one_fixes_the_baseline(figures, baseline_risk):
    difference = Fraction(1, 4) - baseline_risk
    constraints, _ = build_study_constraints(f"{figures}; risk difference(Y | X) = {difference}")
    assert constraints[-1].low == Fraction(1, 4)


def test_inequality_does_not_fix_the_baseline():
    with pytest.raises(lepcvx.InputError, match="cannot be pooled by itself"):
        build_study_constraints("P(Y | NOT X) >= 1/5; risk ratio(Y | X) = 2")


@pytest.mark.parametrize("baseline_risk", [0, 1])
def test_odds_ratio_rejects_degenerate_baseline(baseline_risk):
    with pytest.raises(lepcvx.InputError, match="strictly between 0 and 1"):
        build_study_constraints(f"P(Y | NOT X) = {baseline_risk}; odds ratio(Y | X) = 2")


def test_risk_ratio_requires_positive_baseline(make_evidence):
    with pytest.raises(lepcvx.InputError, match="cannot both hold"):
        lepcvx.pool(make_evidence("X, Y", "100; P(Y | NOT X) = 0; risk ratio(Y | X) = 2"))


def test_risk_difference_accepts_zero_baseline(make_evidence):
    result = lepcvx.pool(make_evidence("X, Y", "100; P(Y | NOT X) = 0; risk difference(Y | X) = 1/4"))
    assert result.probability("Y | X") == pytest.approx(0.25)


def test_overlapping_groups_are_not_linearized_by_exposure(make_evidence):
    evidence = make_evidence("X, Y, Z", "100; P(X | X OR Z) = 1/2; risk ratio(Y | X vs Z) = 2")
    with pytest.raises(lepcvx.InputError, match="cannot be pooled by itself"):
        lepcvx.pool(evidence)


@pytest.mark.parametrize("value", [Fraction(1, 2), Fraction(3, 5), Fraction(7, 10)])
def test_constraint_row_has_the_sign_of_ratio_minus_value(value):
    constraints, pattern = build_study_constraints("P(Y | X) = 3/5")
    table = build_joint_table(Fraction(1, 4), Fraction(1, 5), Fraction(3, 5))
    expected = value.denominator * Fraction(1, 4) * (Fraction(3, 5) - value)
    assert evaluate_form(constraints[0].build_row(value), pattern, table) == expected
