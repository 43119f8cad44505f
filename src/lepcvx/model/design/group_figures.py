"""Assignment of a study's figures to its groups of subjects, and inference of the group sizes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import ALWAYS, And, Figure, Formula, Not, Or, Probability, Study, collect_variable_names
from lepcvx.evidence.formula import conjoin_formulas, negate_formula, to_formula
from lepcvx.formats import format_expression
from lepcvx.model.design.logic import EventLogic

# Each group's event, with the figures whose condition is a subset of it.
type GroupFigures = dict[Formula, list[Figure]]
type GroupSizes = dict[Formula, Fraction]


def assign_figures(
    logic: EventLogic, study: Study, figures: Sequence[Figure], groups: GroupFigures
) -> list[Figure]:
    """Append each figure to the element of `groups` that contains its condition. Return the unassigned."""
    unassigned: list[Figure] = []
    for figure in figures:
        quantity = figure.quantity
        condition = (
            quantity.given
            if isinstance(quantity, Probability)
            else Or(tuple(risk.given for risk in quantity.risks))
        )
        supersets = (group for group in groups if logic.is_subset(condition, group, study.within))
        target = condition if condition in groups else next(supersets, None)
        (unassigned if target is None else groups[target]).append(figure)
    return unassigned


def get_group_denominator(logic: EventLogic, study: Study, figure: Figure, group: Formula) -> int | None:
    """Return the denominator of `figure` if it is a count out of the whole `group`."""
    quantity = figure.quantity
    if isinstance(quantity, Probability) and logic.are_equivalent(quantity.given, group, study.within):
        return figure.out_of
    return None


def count_group_sizes(logic: EventLogic, study: Study, groups: GroupFigures) -> GroupSizes:
    """Return the largest denominator of each group that has one."""
    counts = {
        group: max((get_group_denominator(logic, study, figure, group) or 0 for figure in figures), default=0)
        for group, figures in groups.items()
    }
    return {group: Fraction(count) for group, count in counts.items() if count}


def select_related_figures(
    figures: Sequence[Figure], candidates: Sequence[Figure], groups: Sequence[Formula]
) -> list[Figure]:
    """Return `figures` plus the `candidates` that share a variable with them, other than one of `groups`."""

    def collect_names(figure: Figure) -> set[str]:
        quantity = figure.quantity
        return {*collect_variable_names(quantity.event), *collect_variable_names(quantity.given)}

    names = set().union(*map(collect_names, figures)) - set(collect_variable_names(And(tuple(groups))))
    return [*figures, *(candidate for candidate in candidates if names & collect_names(candidate))]


def get_stated_proportions(study: Study) -> dict[Formula, Fraction]:
    """Return the probability of each event that `study` reports unconditionally, and of its complement."""
    proportions = {}
    for figure in study.figures:
        quantity = figure.quantity
        if quantity.given == ALWAYS and figure.is_equality and figure.low is not None:
            proportions[quantity.event] = figure.low
            proportions[negate_formula(quantity.event)] = 1 - figure.low
    return proportions


def find_group_proportions(
    logic: EventLogic, study: Study, conditions: Sequence[Formula]
) -> dict[Formula, Fraction]:
    """Return the proportion of `study` with each of `conditions`, for those that its figures determine."""
    stated = get_stated_proportions(study)
    proportions = {
        condition: stated.get(condition, Fraction(1))
        for condition in conditions
        if condition in stated or logic.is_subset(study.within, condition)
    }
    unstated = [condition for condition in conditions if condition not in proportions]
    if not unstated:
        return proportions
    figures: Sequence[Figure] = study.figures
    if logic.are_disjoint(conditions, study.within):
        groups: GroupFigures = {condition: [] for condition in conditions}
        spanning_figures = assign_figures(logic, study, figures, groups)
        if not spanning_figures:
            return proportions
        assigned_figures = [figure for group_figures in groups.values() for figure in group_figures]
        figures = select_related_figures(spanning_figures, assigned_figures, conditions)
    # With too many linked variables to decide, the study is split and its groups become separate samples.
    with suppress(LimitError):
        values = logic.find_implied_values(study, figures, list(map(Probability, unstated)))
        proportions |= {
            condition: value for condition, value in zip(unstated, values, strict=True) if value is not None
        }
    return proportions


def allocate_spanning_figures(
    logic: EventLogic,
    study: Study,
    spanning_figures: list[Figure],
    groups: GroupFigures,
    known_sizes: GroupSizes,
) -> GroupSizes:
    """Append to `groups` the conditional figures that `spanning_figures` imply, and return the implied sizes.

    A figure for a group's own probability gives only the number recruited.
    """
    size_figures = [
        replace(Probability(group).equals(size / study.size), out_of=int(study.size), source=study.source)
        for group, size in known_sizes.items()
    ]
    queries = []
    for figure in spanning_figures:
        quantity = figure.quantity
        for group in groups:
            for event in (conjoin_formulas(quantity.event, quantity.given), quantity.given):
                simplified = _simplify_within_group(logic, event, conjoin_formulas(study.within, group))
                if simplified is not None:
                    queries.append((figure, group, Probability(simplified, group)))
    assigned_figures = [figure for figures in groups.values() for figure in figures]
    values = logic.find_implied_values(
        study,
        [*size_figures, *select_related_figures(spanning_figures, assigned_figures, list(groups))],
        [*map(Probability, groups), *(probability for _, _, probability in queries)],
    )
    sizes = {
        group: proportion * study.size
        for group, proportion in zip(groups, values[: len(groups)], strict=True)
        if proportion is not None
    }
    for (figure, group, probability), value in zip(queries, values[len(groups) :], strict=True):
        if sizes.get(group) == 0:
            continue
        if value is None:
            raise InputError(
                f"study {study.name} recruited by {', '.join(study.by)}, so {format_expression(figure)} "
                "mixes its groups in shares that it chose. "
                f"Give it for each group, as in {format_expression(probability)}, or leave it out.",
                figure.source or study.source,
            )
        if not any(_is_stated_by(logic, study, probability, other) for other in groups[group]):
            size = sizes.get(group, Fraction(0))
            is_count = size.denominator == (value * size).denominator == 1
            out_of = int(size) if is_count and size else None
            groups[group].append(Figure(probability, value, value, out_of=out_of, source=figure.source))
    # A rounded proportion can imply slightly fewer subjects than the group's denominator.
    return {
        group: max(size, count_group_sizes(logic, study, groups).get(group, size))
        for group, size in sizes.items()
    }


def _simplify_within_group(logic: EventLogic, event: Formula, group: Formula) -> Formula | None:
    """Return `event` without the conjuncts that `group` implies, or None if it is constant on `group`."""
    if not logic.is_satisfiable(event, group) or logic.is_subset(group, event):
        return None
    conjuncts = event.operands if isinstance(event, And) else (event,)
    return to_formula(And(tuple(conjunct for conjunct in conjuncts if not logic.is_subset(group, conjunct))))


def _is_stated_by(logic: EventLogic, study: Study, probability: Probability, figure: Figure) -> bool:
    """Return whether `figure` gives the value of `probability` or of its complement."""
    quantity = figure.quantity
    group = conjoin_formulas(study.within, probability.given)
    return (
        isinstance(quantity, Probability)
        and figure.is_equality
        and logic.are_equivalent(quantity.given, probability.given, study.within)
        and any(
            logic.are_equivalent(quantity.event, event, group)
            for event in (probability.event, Not(probability.event))
        )
    )
