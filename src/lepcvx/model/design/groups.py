"""Splitting of a study that recruited groups, such as cases and controls, into one sample per group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product, starmap

from lepcvx.errors import InputError, LimitError, attach_source
from lepcvx.evidence import ALWAYS, AtLeast, Figure, Formula, Is, Or, Probability, Study, Variable, iter_atoms
from lepcvx.evidence.formula import conjoin_formulas, negate_formula, to_formula
from lepcvx.evidence.number import format_exact
from lepcvx.formats import format_expression
from lepcvx.model.design.group_figures import (
    GroupFigures,
    GroupSizes,
    allocate_spanning_figures,
    assign_figures,
    count_group_sizes,
    find_group_proportions,
    get_group_denominator,
)
from lepcvx.model.design.logic import EventLogic
from lepcvx.model.design.subsamples import split_subsamples

MAX_GROUPS = 256


def validate_cohort(logic: EventLogic, study: Study) -> None:
    """Raise InputError if the cohort `study.within` is empty, or a figure needs subjects outside it."""
    cohort = study.within
    if not logic.is_satisfiable(cohort):
        raise InputError(
            f"study {study.name} recruited within {format_expression(cohort)}, which nobody is", study.source
        )
    for figure in study.figures:
        with attach_source(figure.source):
            is_outside = _needs_other_subjects(logic, figure, cohort)
        if is_outside:
            raise InputError(
                f"study {study.name} recruited within {format_expression(cohort)}, so it cannot give "
                f"{format_expression(figure)}, which needs other subjects. "
                "Give that figure a study of its own, or mend the `recruited` line.",
                figure.source or study.source,
            )


def _needs_other_subjects(logic: EventLogic, figure: Figure, cohort: Formula) -> bool:
    quantity = figure.quantity
    if not isinstance(quantity, Probability):
        return not all(logic.is_satisfiable(risk.given, cohort) for risk in quantity.risks)
    is_below_one = figure.high is not None and figure.high < 1
    return (
        not logic.is_satisfiable(quantity.given, cohort)
        or (bool(figure.low) and not logic.is_satisfiable(quantity.event, quantity.given, cohort))
        or (is_below_one and logic.is_subset(quantity.given, quantity.event, cohort))
    )


def split_recruited_groups(logic: EventLogic, study: Study) -> list[Study]:
    """Return the samples of each combination of values of the variables in `study.by`."""
    groups: GroupFigures = {group: [] for group in _enumerate_groups(logic, study)}
    spanning_figures = assign_figures(logic, study, study.figures, groups)
    sizes = count_group_sizes(logic, study, groups)
    counted_size = sum(sizes.values())
    if counted_size > study.size:
        raise InputError(
            f"the groups of study {study.name} hold {counted_size} subjects by their denominators, but its "
            f"size is {format_exact(study.size)}. Check both against the source.",
            study.source,
        )
    if spanning_figures:
        known_sizes = sizes if counted_size == study.size else {}
        sizes |= allocate_spanning_figures(logic, study, spanning_figures, groups, known_sizes)
    unsized_groups = [group for group in groups if group not in sizes]
    if len(unsized_groups) == 1:
        sizes[unsized_groups[0]] = study.size - sum(sizes.values())
    for group, figures in groups.items():
        if figures and not sizes.get(group):
            raise InputError(
                f"study {study.name} does not say how many subjects it recruited with "
                f"{format_expression(group)}{', or leaves none' if group in sizes else ''}. "
                "Write that group's figures as counts, such as 45/50, "
                f"or add {format_expression(Probability(group))} as a count out of the study's size.",
                figures[0].source or study.source,
            )
    return list(_iter_samples(logic, study, groups, sizes))


def split_accuracy_groups(logic: EventLogic, study: Study) -> tuple[list[Study], list[Study]]:
    """Return the sub-samples that the accuracy counts of `study` describe, and its other samples."""
    conditions = list(dict.fromkeys(figure.quantity.given for figure in study.figures if figure.counts_group))
    # A contrast without limits is linearized by the other figures, so they must stay together.
    if not conditions or not all(isinstance(figure.quantity, Probability) for figure in study.figures):
        return [], [study]
    proportions = find_group_proportions(logic, study, conditions)
    subsamples, remainder = split_subsamples(logic, study, proportions)
    if not remainder.figures:
        return subsamples, []
    undetermined = [condition for condition in conditions if condition not in proportions]
    return subsamples, _split_conditions(logic, remainder, undetermined)


def _split_conditions(logic: EventLogic, study: Study, conditions: list[Formula]) -> list[Study]:
    """Return the samples recruited within `conditions`, and one of the full size for any other figures."""
    groups: GroupFigures = {condition: [] for condition in conditions}
    if not groups:
        return [study]
    unassigned = assign_figures(logic, study, study.figures, groups)
    sizes = count_group_sizes(logic, study, groups)
    if unassigned and logic.are_disjoint(list(groups), study.within):
        # Next to a counted sensitivity, a specificity in any notation describes the remaining subjects.
        complement = negate_formula(to_formula(Or(tuple(groups))))
        complement_group: GroupFigures = {complement: []}
        spanning_figures = assign_figures(logic, study, unassigned, complement_group)
        remaining_size = study.size - sum(sizes.values())
        complement_size = count_group_sizes(logic, study, complement_group).get(complement, remaining_size)
        if complement_size > 0:
            groups |= complement_group
            sizes[complement] = complement_size
            unassigned = spanning_figures
    samples = list(_iter_samples(logic, study, groups, sizes))
    if unassigned:
        samples.append(replace(study, figures=tuple(unassigned)))
    return samples


def detect_counted_groups(logic: EventLogic, study: Study) -> dict[Formula, Study]:
    """Return the groups of a study that has only conditional counts, whose denominators sum to its size."""
    sizes: GroupSizes = {}
    for figure in study.figures:
        quantity = figure.quantity
        if not figure.out_of or not isinstance(quantity, Probability) or quantity.given == ALWAYS:
            return {}
        sizes[quantity.given] = max(sizes.get(quantity.given, Fraction(0)), Fraction(figure.out_of))
    # A count within a counted group adds no subjects.
    groups: GroupFigures = {}
    for condition in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if not any(logic.is_subset(condition, group) for group in groups):
            groups[condition] = []
    if sum(sizes[group] for group in groups) != study.size or not logic.are_disjoint(list(groups)):
        return {}
    assign_figures(logic, study, study.figures, groups)
    return {
        group: replace(study, size=sizes[group], figures=tuple(groups[group]), within=group)
        for group in sizes
        if group in groups
    }


def _enumerate_groups(logic: EventLogic, study: Study) -> list[Formula]:
    """Return an event for each combination of values of `study.by` that the figures distinguish."""
    domain = logic.domain
    atoms = {atom for formula in study.iter_formulas() for atom in iter_atoms(formula)}
    groups: list[Formula] = [ALWAYS]
    for name in dict.fromkeys(study.by):
        variable = domain.variables[domain.variable_indices[name]]
        level_classes = _group_levels(variable, [atom for atom in atoms if atom.variable == name], study)
        candidates = starmap(conjoin_formulas, product(groups, level_classes))
        groups = [group for group in candidates if logic.is_satisfiable(group, study.within)]
        if len(groups) > MAX_GROUPS:
            raise LimitError(
                f"a study may recruit at most {MAX_GROUPS} groups; name fewer variables", study.source
            )
    return groups


def _group_levels(variable: Variable, atoms: Sequence[Is | AtLeast], study: Study) -> list[Formula]:
    """Return the classes of levels that `atoms` distinguish. With no atoms, each level is a class."""
    if variable.is_boolean:
        return list(reversed(variable.events))
    if variable.is_number:
        cuts = tuple(atom.cut for atom in atoms if isinstance(atom, AtLeast))
        if not cuts:
            raise InputError(
                f"study {study.name} recruited by {variable.name}, but no figure of it has a cut-off for "
                f"that. Give each figure for one group, as in P(A | {variable.name} >= 50).",
                study.source,
            )
        return list(replace(variable, cuts=cuts).events)
    classes: dict[object, list[str]] = {}
    for level in variable.levels:
        signature = tuple(level in atom.levels for atom in atoms if isinstance(atom, Is))
        classes.setdefault(signature or level, []).append(level)
    return [Is(variable.name, tuple(levels)) for levels in classes.values()]


def _iter_samples(
    logic: EventLogic, study: Study, groups: GroupFigures, sizes: GroupSizes
) -> Iterator[Study]:
    """Yield one sample per group and denominator, since a test may cover only some of a group."""
    for group, figures in groups.items():
        figures_by_size: dict[Fraction, list[Figure]] = {}
        for figure in figures:
            size = Fraction(get_group_denominator(logic, study, figure, group) or sizes[group])
            figures_by_size.setdefault(size, []).append(figure)
        for size, sample_figures in figures_by_size.items():
            cohort = conjoin_formulas(study.within, group)
            yield replace(study, size=size, figures=tuple(sample_figures), within=cohort, by=())
