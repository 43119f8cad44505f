"""The content of one input, and the merging of several inputs into `Evidence`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from lepcvx.errors import InputError, Source, attach_source
from lepcvx.evidence import (
    ALWAYS,
    AccuracyIndex,
    Arithmetic,
    AtLeast,
    Contrast,
    Evidence,
    Formula,
    Impossible,
    Is,
    Not,
    Probability,
    Query,
    Settings,
    Study,
    Variable,
    auc,
    youden,
)
from lepcvx.evidence.formula import conjoin_formulas, normalize_name


@dataclass
class PartialEvidence:
    """The content of the input `name`. It may lack studies, so that a file can add queries to a table."""

    name: str
    variables: dict[Variable, Source] = field(default_factory=dict)
    # The levels that occur in a table's column, by normalized variable name. Other inputs may add more.
    observed_levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    studies: list[Study] = field(default_factory=list)
    impossible: list[Impossible] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    settings: dict[str, Fraction] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tests: list[Probability] = field(default_factory=list)
    # The `recruited` directives of a file with no study. They apply to the studies of the other inputs.
    within: Formula = ALWAYS
    by: tuple[str, ...] = ()


def merge_evidence(inputs: Sequence[PartialEvidence]) -> Evidence:
    """Merge `inputs`. Variables and levels are matched by normalized name, and keep their first spelling."""
    variables = _merge_variables(inputs)
    inputs = [_normalize_spelling(partial, variables) for partial in inputs]
    settings: dict[str, Any] = {name: value for partial in inputs for name, value in partial.settings.items()}
    with attach_source(Source(inputs[0].name, 1)):
        studies = [study for partial in inputs for study in partial.studies]
        if not studies:
            raise InputError("there is no study; list the variables, then `study`, its size and its figures")
        for partial in inputs:
            if partial.within != ALWAYS or partial.by:
                studies = [add_recruitment(study, partial.within, partial.by) for study in studies]
        return Evidence(
            tuple(variables.values()),
            tuple(studies),
            tuple(rule for partial in inputs for rule in partial.impossible),
            tuple(query for partial in inputs for query in partial.queries),
            Settings(**settings),
            tuple(note for partial in inputs for note in partial.notes),
            tuple(test for partial in inputs for test in partial.tests),
        )


def add_recruitment(study: Study, within: Formula, by: tuple[str, ...]) -> Study:
    """Return `study` with the global directives `within` and `by` added to those that it has."""
    return replace(
        study, within=conjoin_formulas(within, study.within), by=tuple(dict.fromkeys((*by, *study.by)))
    )


def _merge_variables(inputs: Sequence[PartialEvidence]) -> dict[str, Variable]:
    """Return the variables by normalized name.

    A declaration fixes a variable's levels. An undeclared variable has the union of its observed levels.
    """
    merged: dict[str, Variable] = {}
    declared: dict[str, Variable] = {}
    observed: dict[str, dict[str, str]] = {}
    for partial in inputs:
        for variable in partial.variables:
            key = normalize_name(variable.name)
            merged.setdefault(key, variable)
            if key not in partial.observed_levels:
                declared.setdefault(key, variable)
            for level in partial.observed_levels.get(key, ()):
                observed.setdefault(key, {}).setdefault(normalize_name(level), level)
    for key, levels in observed.items():
        if key in declared:
            merged[key] = replace(declared[key], name=merged[key].name)
        elif len(levels) > 1:
            merged[key] = Variable(merged[key].name, tuple(levels.values()))
    for partial in inputs:
        _validate_variables(partial, merged)
    return merged


def _validate_variables(partial: PartialEvidence, merged: dict[str, Variable]) -> None:
    """Reject a variable of `partial` whose kind or levels conflict with those in `merged`."""
    for variable, source in partial.variables.items():
        key = normalize_name(variable.name)
        merged_levels = set(map(normalize_name, merged[key].levels))
        if key in partial.observed_levels:
            is_compatible = merged_levels.issuperset(map(normalize_name, partial.observed_levels[key]))
        else:
            is_compatible = merged_levels == set(map(normalize_name, variable.levels))
        if variable.kind != merged[key].kind or not is_compatible:
            raise InputError(
                f"{variable.name} is {_describe_domain(variable)} here, but {_describe_domain(merged[key])} "
                "in another input; use the same levels in both, or rename one",
                source,
            )


def _describe_domain(variable: Variable) -> str:
    if variable.is_number:
        return f"a {variable.kind}"
    return "yes or no" if variable.is_boolean else f"in {{{', '.join(variable.levels)}}}"


def _normalize_spelling(partial: PartialEvidence, variables: dict[str, Variable]) -> PartialEvidence:
    """Return `partial` with every name and level in its formulas spelt as in `variables`."""
    if all(variables[normalize_name(variable.name)] == variable for variable in partial.variables):
        return partial
    levels = {
        key: {normalize_name(level): level for level in variable.levels}
        for key, variable in variables.items()
    }

    def convert_formula(formula: Formula) -> Formula:
        if isinstance(formula, Is):
            key = normalize_name(formula.variable)
            spellings = tuple(levels[key][normalize_name(level)] for level in formula.levels)
            return replace(formula, variable=variables[key].name, levels=spellings)
        if isinstance(formula, AtLeast):
            return replace(formula, variable=variables[normalize_name(formula.variable)].name)
        if isinstance(formula, Not):
            return Not(convert_formula(formula.operand))
        return type(formula)(tuple(map(convert_formula, formula.operands)))

    def convert_quantity(quantity: Any) -> Any:
        if isinstance(quantity, Fraction):
            return quantity
        if isinstance(quantity, AccuracyIndex):
            condition = convert_formula(quantity.condition)
            if isinstance(quantity.test, Variable):
                return auc(variables[normalize_name(quantity.test.name)], condition)
            return youden(convert_formula(quantity.test), condition)
        if isinstance(quantity, Arithmetic):
            left = convert_quantity(quantity.left)
            return Arithmetic(quantity.operator, left, convert_quantity(quantity.right))
        if isinstance(quantity, Contrast) and quantity.reference is not None:
            quantity = replace(quantity, reference=convert_formula(quantity.reference))
        return replace(quantity, event=convert_formula(quantity.event), given=convert_formula(quantity.given))

    def convert_names(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(variables[normalize_name(name)].name for name in names)

    def convert_study(study: Study) -> Study:
        figures = tuple(
            replace(figure, quantity=convert_quantity(figure.quantity)) for figure in study.figures
        )
        return replace(
            study, figures=figures, within=convert_formula(study.within), by=convert_names(study.by)
        )

    return replace(
        partial,
        studies=list(map(convert_study, partial.studies)),
        impossible=[replace(rule, formula=convert_formula(rule.formula)) for rule in partial.impossible],
        queries=[replace(query, quantity=convert_quantity(query.quantity)) for query in partial.queries],
        tests=list(map(convert_quantity, partial.tests)),
        within=convert_formula(partial.within),
        by=convert_names(partial.by),
    )
