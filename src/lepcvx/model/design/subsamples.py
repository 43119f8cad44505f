"""Counts whose denominator is smaller than their group, because only part of that group was verified."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from lepcvx.evidence import ALWAYS, Figure, Formula, Not, Probability, Study, collect_variable_names
from lepcvx.evidence.formula import conjoin_formulas, negate_formula
from lepcvx.formats import format_expression
from lepcvx.model.design.group_figures import find_group_proportions, get_stated_proportions
from lepcvx.model.design.logic import EventLogic

# A denominator below this fraction of its group is a sub-sample. Above it, using the group's size instead
# understates a standard error by at most 5%.
MAX_SUBSAMPLE_FRACTION = Fraction(9, 10)


def split_subsamples(
    logic: EventLogic, study: Study, proportions: dict[Formula, Fraction]
) -> tuple[list[Study], Study]:
    """Return a sample for each accuracy count on part of its group, and `study` without those figures.

    `proportions` holds the groups whose size the figures determine. Other counts with the same condition
    and denominator are on the same subjects, and join the sample.
    """
    figures_by_sample: dict[tuple[Formula, int | None], list[Figure]] = {
        (figure.quantity.given, figure.out_of): []
        for figure in study.figures
        if figure.counts_group and _is_below_group_size(study, figure, proportions)
    }
    if not figures_by_sample:
        return [], study
    other_figures: list[Figure] = []
    for figure in study.figures:
        figures_by_sample.get((figure.quantity.given, figure.out_of), other_figures).append(figure)
    remainder = replace(study, figures=tuple(other_figures))
    conditions = list(dict.fromkeys(condition for condition, _ in figures_by_sample))
    # If the counts themselves are what determines a group's size, they are one table on the same subjects.
    if len(find_group_proportions(logic, remainder, conditions)) < len(conditions):
        return [], study
    samples = [
        replace(
            study,
            size=Fraction(size or 0),
            figures=tuple(figures),
            within=conjoin_formulas(study.within, condition),
        )
        for (condition, size), figures in figures_by_sample.items()
    ]
    return samples, remainder


def iter_possible_subsamples(study: Study) -> Iterator[tuple[Figure, Fraction]]:
    """Yield each plain conditional count on part of a group that `study` reports, with the group's size.

    A fraction in lowest terms whose denominator divides the group's size is taken for a reduced fraction.
    """
    counts = [
        figure
        for figure in study.figures
        if figure.out_of and figure.quantity.given is not ALWAYS and not figure.counts_group
    ]
    proportions = get_stated_proportions(study) if counts else {}
    for figure in counts:
        is_probability = isinstance(figure.quantity, Probability) and figure.is_equality
        if is_probability and figure.low is not None and _is_below_group_size(study, figure, proportions):
            group_size = proportions[figure.quantity.given] * study.size
            if figure.low.denominator != figure.out_of or round(group_size) % figure.low.denominator:
                yield figure, group_size


def format_accuracy_spellings(figure: Figure) -> list[str]:
    """Return the count `figure` as a predictive value, and as a sensitivity or specificity."""
    assert figure.low is not None
    event = figure.quantity.event
    given = figure.quantity.given
    value = figure.low
    is_negative = isinstance(given, Not)
    if isinstance(event, Not) != is_negative:
        event = Not(event) if is_negative else negate_formula(event)
        value = 1 - value
    measures = ("npv", "specificity") if is_negative else ("ppv", "sensitivity")
    return [
        format_expression(replace(figure, quantity=Probability(event, given, measure), low=value, high=value))
        for measure in measures
    ]


def _is_below_group_size(study: Study, figure: Figure, proportions: dict[Formula, Fraction]) -> bool:
    """Return whether the denominator of `figure` is below its group's size by more than rounding explains."""
    condition = figure.quantity.given
    if not figure.out_of or condition not in proportions:
        return False
    threshold = figure.out_of / (MAX_SUBSAMPLE_FRACTION * study.size)
    if proportions[condition] <= threshold:
        return False
    names = set(collect_variable_names(condition))
    rounding = sum(
        other.rounding
        for other in study.figures
        if names.intersection(collect_variable_names(other.quantity.event))
    )
    return proportions[condition] - rounding > threshold
