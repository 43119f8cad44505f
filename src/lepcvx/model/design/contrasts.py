"""Validation of a published ratio or difference before it is pooled."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import (
    ALWAYS,
    And,
    AtLeast,
    Contrast,
    Figure,
    Formula,
    Is,
    Not,
    Probability,
    Study,
    collect_formulas,
    collect_variable_names,
)
from lepcvx.evidence.formula import conjoin_formulas
from lepcvx.formats import format_expression
from lepcvx.model.design.logic import EventLogic

# The largest ratio between the two half-widths of a confidence interval. Exact limits for a single event
# reach about 2 for a ratio, on the log scale, and 5 for a difference near 1. A misplaced decimal point
# gives more.
MAX_RATIO_ASYMMETRY = 3
MAX_DIFFERENCE_ASYMMETRY = 8


def validate_reference(logic: EventLogic, figure: Figure) -> None:
    """Raise InputError if a contrast's reference group is its exposed group, or is ambiguous.

    Papers compare one of several levels with a reference level, so its complement is never assumed.
    """
    quantity = figure.quantity
    if not isinstance(quantity, Contrast):
        return
    if quantity.reference == quantity.given:
        raise InputError(
            f"{format_expression(quantity)} compares a group with itself. Mend it, or leave it out.",
            figure.source,
        )
    if quantity.reference is not None or quantity.accuracy_measure:
        return
    suggested_reference: Formula | None = None
    match quantity.given:
        case Is(name, (level,), False):
            levels = logic.domain.variables[logic.domain.variable_indices[name]].levels
            if len(levels) > 2:
                suggested_reference = Is(name, (levels[level == levels[0]],))
        case And((AtLeast(name) as lower_bound, Not(AtLeast(upper_name)))) if name == upper_name:
            suggested_reference = Not(lower_bound)
    if suggested_reference is not None:
        exposed = format_expression(quantity.given)
        example = format_expression(replace(quantity, reference=suggested_reference))
        raise InputError(
            f"{format_expression(quantity)} does not say what {exposed} is compared with. Name the "
            f"paper's reference group, as in {example}, or write `vs NOT {exposed}` for everyone else.",
            figure.source,
        )


def validate_confidence_limits(figure: Figure) -> None:
    """Raise InputError if a contrast's limits are out of order, out of range or implausibly asymmetric."""
    value = figure.low
    rounding = figure.rounding
    assert isinstance(figure.quantity, Contrast) and figure.limits and value is not None
    low, high = figure.limits
    is_ratio = figure.quantity.kind != "risk difference"

    def compute_width(start: Fraction, end: Fraction) -> float:
        if not is_ratio:
            return float(end - start)
        return math.log(end / start) if start > 0 < end else math.inf

    if low >= high:
        reason = (
            "its lower limit is not below its upper one. Put the smaller first, with enough digits to differ."
        )
    elif is_ratio and min(low, value) <= 0:
        reason = "a ratio and its limits must be above 0. Give more digits, or the study's counts."
    elif not is_ratio and max(-low, high) > 1:
        reason = "the limits of a risk difference lie between -1 and 1. Is a % missing?"
    elif not low - rounding <= value <= high + rounding:
        reason = "the value lies outside its limits. Check all three against the source."
    else:
        # The least asymmetry that the rounding of all three numbers allows.
        halves = [(low, value), (value, high)]
        longer = max(
            compute_width(start + rounding, max(end - rounding, start + rounding)) for start, end in halves
        )
        shorter = min(compute_width(start - rounding, end + rounding) for start, end in halves)
        if longer <= shorter * (MAX_RATIO_ASYMMETRY if is_ratio else MAX_DIFFERENCE_ASYMMETRY):
            return
        reason = (
            f"the value is far from the middle of its limits{', on the log scale' if is_ratio else ''}. "
            "Check all three against the source, and if they are right, give the study's counts instead."
        )
    raise InputError(f"in {format_expression(figure)}, {reason}", figure.source)


def validate_contrast_design(study: Study) -> None:
    """Raise InputError for a contrast with limits that `study` repeats, or that its design cannot measure."""
    seen_contrasts = set()
    for figure in study.figures:
        quantity = figure.quantity
        if not figure.limits or not isinstance(quantity, Contrast):
            continue
        if quantity in seen_contrasts:
            raise InputError(
                f"study {study.name} gives {format_expression(quantity)} twice, so its subjects would count "
                "twice. Keep the crude or the adjusted one. "
                "If they are other subjects, give each its own study.",
                figure.source,
            )
        seen_contrasts.add(quantity)
        if quantity.kind != "odds ratio" and set(collect_variable_names(quantity.event)) & set(study.by):
            raise InputError(
                f"study {study.name} recruited by {', '.join(study.by)}, so it cannot give "
                f"{format_expression(quantity)}. What a case-control paper calls a relative risk is usually "
                "an odds ratio; if so, write it as that.",
                figure.source,
            )


def restrict_to_cohort(figure: Figure, cohort: Formula) -> Figure:
    """Return a contrast with both of its groups intersected with `cohort`. Other figures are unchanged."""
    quantity = figure.quantity
    if cohort == ALWAYS or not isinstance(quantity, Contrast):
        return figure
    exposed, reference = (conjoin_formulas(risk.given, cohort) for risk in quantity.risks)
    return replace(figure, quantity=Contrast(quantity.kind, quantity.event, exposed, reference))


def is_redundant(logic: EventLogic, study: Study, figure: Figure) -> bool:
    """Return whether the figures of `study` determine the contrast `figure`, which would then count twice."""
    contrast = figure.quantity
    assert isinstance(contrast, Contrast)
    variables = set(logic.domain.get_scope(collect_formulas(contrast)))
    related_figures = [
        other
        for other in study.figures
        if variables.issuperset(logic.domain.get_scope(collect_formulas(other.quantity)))
    ]
    if len(related_figures) < 2:
        return False
    exposed, reference = (risk.given for risk in contrast.risks)
    # An odds ratio is also determined by the exposure among cases and among controls.
    exposures = [
        Probability(exposed, conjoin_formulas(status, exposed | reference))
        for status in (contrast.event, ~contrast.event)
    ]
    with suppress(LimitError):
        values = logic.find_implied_values(study, related_figures, [*contrast.risks, *exposures])
        return None not in values[:2] or (contrast.kind == "odds ratio" and None not in values[2:])
    return False
