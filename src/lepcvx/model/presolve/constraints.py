"""A study's figures as bounds on ratios of linear forms over its cells."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from math import isqrt
from operator import add, and_, mul, or_
from typing import Self

import numpy as np

from lepcvx.errors import InputError
from lepcvx.evidence import Contrast, Figure, Probability, Study
from lepcvx.formats import format_expression
from lepcvx.model.domain import Domain, IntArray, Scope, unpack_bits
from lepcvx.model.presolve.tableau import Tableau

# One integer coefficient per cell.
type LinearForm = tuple[int, ...]

# The absolute error of an irrational square root is below the reciprocal of this.
SQUARE_ROOT_SCALE = 10**30


@dataclass(frozen=True, slots=True)
class RatioConstraint:
    """low <= (numerator @ q) / (denominator @ q) <= high, where the ratio lies in [0, 1]."""

    figure: Figure
    numerator: LinearForm
    denominator: LinearForm
    low: Fraction | None
    high: Fraction | None
    # The indicators of events that must have positive probability.
    conditions: tuple[LinearForm, ...]
    # Maps the figure's reported scale to the ratio's. It must be nondecreasing and picklable.
    rescale: Callable[[Fraction], Fraction] = Fraction
    # The information per subject about the ratio, relative to a binomial proportion.
    efficiency: float = 1.0

    def build_row(self, value: Fraction) -> list[int]:
        """Return the form that is zero where the ratio equals `value`, and positive above it."""
        value_numerator, value_denominator = value.as_integer_ratio()
        return [
            value_denominator * numerator - value_numerator * denominator
            for numerator, denominator in zip(self.numerator, self.denominator, strict=True)
        ]

    def build_equation(self, value: Fraction) -> list[int]:
        """Return ratio = `value` as a tableau row. Without conditions, sum(q) = 1 keeps the row sparse."""
        if self.conditions:
            return [*self.build_row(value), 0]
        value_numerator, value_denominator = value.as_integer_ratio()
        return [*[value_denominator * numerator for numerator in self.numerator], value_numerator]


@dataclass(frozen=True)
class MeasurementPattern:
    """The events that a study measured, as bitsets over the outcomes on its scope."""

    outcome_count: int
    possible_bits: int
    # The recruited cohort. Every other event is intersected with it.
    cohort_bits: int
    # For each figure, its event and then its conditions.
    figure_bits: tuple[tuple[int, ...], ...]
    # Further events that the cells must distinguish.
    query_bits: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def from_study(cls, domain: Domain, study: Study, scope: Scope, possible_bits: int) -> Self:
        cohort = domain.evaluate_bitset(study.within, scope)
        figure_bits: list[tuple[int, ...]] = []
        for figure in study.figures:
            quantity = figure.quantity
            event = domain.evaluate_bitset(quantity.event, scope)
            condition = domain.evaluate_bitset(quantity.given, scope) & cohort
            if isinstance(quantity, Contrast):
                reference = domain.evaluate_bitset(quantity.risks[1].given, scope) & cohort
                figure_bits.append((event & cohort, condition, reference))
            else:
                figure_bits.append((event & condition, condition))
        return cls(domain.count_outcomes(scope), possible_bits & cohort, cohort, tuple(figure_bits))

    @cached_property
    def _cells(self) -> tuple[IntArray, dict[int, LinearForm]]:
        measured_events = (bits for bitsets in self.figure_bits + self.query_bits for bits in bitsets)
        events = list({self.possible_bits, self.cohort_bits, *measured_events})
        truth_table = np.array([unpack_bits(bits, self.outcome_count) for bits in events])
        signatures = np.ascontiguousarray(np.packbits(truth_table, axis=0).T)
        _, representatives, outcome_cells = np.unique(
            signatures.view(f"V{signatures.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        indicators = map(tuple, truth_table[:, representatives].view(np.uint8).tolist())
        return outcome_cells, dict(zip(events, indicators, strict=True))

    @property
    def outcome_cells(self) -> IntArray:
        """The cell index of each outcome. Outcomes that no event distinguishes share a cell."""
        return self._cells[0]

    @property
    def indicators(self) -> dict[int, LinearForm]:
        """Each event's indicator over the cells, keyed by its bitset."""
        return self._cells[1]

    @property
    def possible_cells(self) -> LinearForm:
        return self.indicators[self.possible_bits]

    @property
    def cohort_cells(self) -> LinearForm:
        return self.indicators[self.cohort_bits]


def build_constraints(study: Study, pattern: MeasurementPattern) -> list[RatioConstraint]:
    """Return one constraint per figure. The study's probabilities are used to linearize its contrasts."""
    indicators = pattern.indicators
    figure_bits = list(zip(study.figures, pattern.figure_bits, strict=True))
    constraints = {}
    for index, (figure, (event, condition, *_)) in enumerate(figure_bits):
        if isinstance(figure.quantity, Probability):
            conditions = () if all(indicators[condition]) else (indicators[condition],)
            constraints[index] = RatioConstraint(
                figure, indicators[event], indicators[condition], figure.low, figure.high, conditions
            )
    if len(constraints) < len(figure_bits):
        equalities = build_equality_tableau(list(constraints.values()), pattern.possible_cells)
        for index, (figure, bitsets) in enumerate(figure_bits):
            if index not in constraints:
                forms = (indicators[bits] for bits in bitsets)
                constraints[index] = _linearize_contrast(figure, equalities, *forms)
    return [constraints[index] for index in range(len(figure_bits))]


def build_equality_tableau(constraints: list[RatioConstraint], possible_cells: LinearForm) -> Tableau:
    """Return the tableau of sum(q) = 1, the equality constraints, and the cells that are forced to zero."""
    rows = [
        constraint.build_equation(constraint.low)
        for constraint in constraints
        if constraint.low is not None and constraint.low == constraint.high
    ]
    cells = range(len(possible_cells))
    zero_cells = {cell for cell in cells if not possible_cells[cell]}
    for constraint in constraints:
        if constraint.high == 0:
            zero_cells.update(cell for cell in cells if constraint.numerator[cell])
        if constraint.low == 1:
            zero_cells.update(
                cell for cell in cells if constraint.denominator[cell] > constraint.numerator[cell]
            )
    rows += [[int(cell == zero_cell) for cell in cells] + [0] for zero_cell in zero_cells]
    return Tableau([[1] * (len(possible_cells) + 1), *rows])


def _linearize_contrast(
    figure: Figure, equalities: Tableau, event: LinearForm, exposed: LinearForm, reference: LinearForm
) -> RatioConstraint:
    """Return a risk ratio, odds ratio or risk difference as a ratio of linear forms.

    `equalities` must fix the risk in the `reference` group, or else the proportion `exposed` and, for an
    odds ratio, the overall risk.
    """
    contrast = figure.quantity
    assert isinstance(contrast, Contrast)
    # Subjects in neither group do not affect the contrast.
    either_group = tuple(map(or_, exposed, reference, strict=True))
    cases = tuple(map(and_, event, either_group, strict=True))
    exposed_cases = tuple(map(and_, event, exposed, strict=True))
    reference_cases = tuple(map(and_, event, reference, strict=True))
    groups_overlap = any(map(and_, exposed, reference, strict=True))
    baseline_risk = equalities.find_fixed_ratio(reference_cases, reference)
    exposure = equalities.find_fixed_ratio(exposed, either_group)
    overall_risk = equalities.find_fixed_ratio(cases, either_group)

    def build_constraint(
        numerator: LinearForm,
        denominator: LinearForm,
        rescale: Callable[[Fraction], Fraction],
        efficiency: float = 1,
    ) -> RatioConstraint:
        low, high = (None if bound is None else rescale(bound) for bound in (figure.low, figure.high))
        conditions = (exposed, reference if contrast.kind == "risk difference" else reference_cases)
        return RatioConstraint(figure, numerator, denominator, low, high, conditions, rescale, efficiency)

    if baseline_risk is not None:
        if contrast.kind == "risk difference":
            return build_constraint(exposed_cases, exposed, partial(add, baseline_risk))
        if contrast.kind == "risk ratio":
            return build_constraint(exposed_cases, exposed, partial(mul, baseline_risk))
        if 0 < baseline_risk < 1:
            return build_constraint(exposed_cases, exposed, partial(_multiply_odds, baseline_risk))
    elif exposure is not None and 0 < exposure < 1 and not groups_overlap:
        if contrast.kind == "risk ratio":
            return build_constraint(exposed_cases, cases, partial(_multiply_odds, exposure))
        if contrast.kind == "risk difference":
            # The mean of P(event | exposed) and P(NOT event | reference) is (1 + difference) / 2.
            exposed_count, total = exposure.as_integer_ratio()
            reference_count = total - exposed_count
            weights = {(1, 1, 1): total * reference_count, (0, 0, 1): total * exposed_count}
            numerator = tuple(weights.get(cell, 0) for cell in zip(cases, exposed, either_group, strict=True))
            denominator = tuple(2 * exposed_count * reference_count * indicator for indicator in either_group)
            efficiency = float(4 * exposure * (1 - exposure))
            return build_constraint(numerator, denominator, _rescale_difference, efficiency)
        if overall_risk is not None and 0 < overall_risk < 1:
            rescale = partial(_compute_exposed_risk, exposure, overall_risk)
            return build_constraint(exposed_cases, exposed, rescale)
    raise _build_nonlinear_contrast_error(figure, contrast)


def _build_nonlinear_contrast_error(figure: Figure, contrast: Contrast) -> InputError:
    required = format_expression(contrast.risks[1])
    margins = [format_expression(Probability(contrast.given))]
    if contrast.reference is not None:
        margins.append(format_expression(Probability(contrast.reference)))
    elif contrast.kind == "odds ratio":
        margins.append(format_expression(Probability(contrast.event)))
    if contrast.reference is None or contrast.kind != "odds ratio":
        required += f", or {'both ' * (len(margins) > 1)}{' and '.join(margins)},"
    return InputError(
        f"{format_expression(contrast)} cannot be pooled by itself. "
        f"Add {required} to this study, as a single value strictly between 0 and 1. "
        "Or give its confidence limits after the value, as in (95% CI 1.4 to 3.1).",
        figure.source,
    )


def _multiply_odds(probability: Fraction, factor: Fraction) -> Fraction:
    """Return the probability whose odds are `factor` times those of `probability`."""
    return probability * factor / (1 - probability + probability * factor)


def _rescale_difference(difference: Fraction) -> Fraction:
    return (1 + difference) / 2


def _compute_exposed_risk(exposure: Fraction, overall_risk: Fraction, odds_ratio: Fraction) -> Fraction:
    """Return P(event | exposed) in the 2x2 table with these margins and `odds_ratio`; exact if rational."""
    # P(event & exposed) is a root of a quadratic. Each branch avoids cancellation.
    linear_term = 1 + (odds_ratio - 1) * (exposure + overall_risk)
    discriminant = linear_term**2 - 4 * odds_ratio * (odds_ratio - 1) * exposure * overall_risk
    root = Fraction(
        isqrt(discriminant.numerator * discriminant.denominator * SQUARE_ROOT_SCALE**2),
        discriminant.denominator * SQUARE_ROOT_SCALE,
    )
    if linear_term > 0:
        return 2 * odds_ratio * overall_risk / (linear_term + root)
    return (linear_term - root) / (2 * (odds_ratio - 1)) / exposure
