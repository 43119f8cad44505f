"""Studies, and the complete evidence that is pooled."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import cast

from lepcvx.errors import InputError, Source, format_count, quote_excerpt, validate_type
from lepcvx.evidence.accuracy import expand_areas, infer_directions
from lepcvx.evidence.figure import Figure, Probability, Quantity, Query, collect_formulas
from lepcvx.evidence.formula import ALWAYS, AtLeast, Formula, Variable, iter_atoms, normalize_name, to_formula
from lepcvx.evidence.number import format_exact, to_fraction
from lepcvx.evidence.validation import (
    LevelsByName,
    index_levels_by_name,
    validate_figure_bounds,
    validate_formula,
    validate_quantity,
    validate_variable_name,
)


@dataclass(frozen=True, slots=True)
class Study:
    """One study's figures and design.

    name: the label that outputs show.
    size: the number of subjects; 0 disables the study. It may be None if all figures are ratios with limits.
    figures: the reported values, such as P(cancer).equals((7, 70)).
    group: the published study of which this is one part. A group counts as one study.
    source: the file and line, for messages.
    within: the inclusion criterion. The figures are conditional on this event.
    by: the variables for each of whose values a group was recruited, as with cases and controls.
    separate: pool the figures as sets that share no variable, each on the same subjects.
    sized: False if no size was given. `size` is then 0, but the study is enabled.
    attributes: (name, value) pairs by which studies are selected and grouped, such as ("setting", "ward").
        A dictionary may be given. Values are stored as text, and a blank value or None is dropped.
    """

    name: str
    size: Fraction
    figures: tuple[Figure, ...] = ()
    group: str | None = None
    source: Source | None = field(default=None, compare=False)
    within: Formula = ALWAYS
    by: tuple[str, ...] = ()
    separate: bool = False
    sized: bool = True
    attributes: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name))
        if self.size is None:
            object.__setattr__(self, "sized", False)
        object.__setattr__(self, "size", to_fraction(0 if self.size is None else self.size, "size"))
        if self.within is not ALWAYS:
            object.__setattr__(self, "within", to_formula(self.within, "within"))
        if self.by != ():
            items = _to_typed_tuple("by", self.by, (str, Variable), "Variable objects or their names")
            names = tuple(item.name if isinstance(item, Variable) else item for item in items)
            object.__setattr__(self, "by", names)
        if self.attributes != ():
            object.__setattr__(self, "attributes", _to_attributes(self.attributes))
        if self.group is not None:
            object.__setattr__(self, "group", str(self.group))
        object.__setattr__(
            self, "figures", _to_typed_tuple("figures", self.figures, Figure, "Figure objects")
        )
        if self.size.numerator < 0:
            raise InputError(f"study {self.name} has a negative size; 0 switches a study off", self.source)
        if not self.sized and (
            self.size or not self.figures or not all(figure.limits for figure in self.figures)
        ):
            raise InputError(
                f"study {self.name} needs a size, unless all its figures are ratios with limits", self.source
            )

    @property
    def is_enabled(self) -> bool:
        return bool(self.size) or not self.sized

    def iter_formulas(self) -> Iterator[Formula]:
        """Yield `within`, then the events and conditions of all figures."""
        yield self.within
        for figure in self.figures:
            yield from collect_formulas(figure.quantity)

    def __repr__(self) -> str:
        size = f"size {format_exact(self.size)}" if self.sized else "no size"
        return f"<Study {quote_excerpt(self.name)}: {size}, {format_count(len(self.figures), 'figure')}>"


@dataclass(frozen=True, slots=True)
class Impossible:
    """The rule that outcomes satisfying `formula` have probability 0."""

    formula: Formula
    source: Source | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", to_formula(self.formula, "formula"))


@dataclass(frozen=True, slots=True)
class Settings:
    """The global settings of an evidence file. Only `bias` changes the optimization problem."""

    bias: Fraction = Fraction(0)
    stopping: Fraction | None = None
    gtol: Fraction | None = None
    maxiter: int | None = None

    def __post_init__(self) -> None:
        for name in ("bias", "stopping", "gtol", "maxiter"):
            value = getattr(self, name)
            if value is not None or name == "bias":
                value = to_fraction(value, name)
                if value < 0:
                    raise InputError(f"{name} cannot be negative", option=name)
                object.__setattr__(self, name, int(value) if name == "maxiter" else value)
        if self.bias >= 1:
            raise InputError(
                "the bias is a weight from 0 up to, but not including, 1; try 0.001", option="bias"
            )


@dataclass(frozen=True, slots=True)
class Evidence:
    """The input to pooling. It is validated on construction, and any iterable may be given for a tuple.

    variables, studies: the measured variables, and the studies that report on them.
    impossible: rules for the outcomes that have probability 0.
    queries: the quantities that every summary estimates.
    settings: the bias, and the file's settings for the iterative method.
    notes: messages about how the input was interpreted, which every summary shows.
    tests: the sensitivity of each index test, for figures that do not identify the test variable.
    """

    variables: tuple[Variable, ...]
    studies: tuple[Study, ...]
    impossible: tuple[Impossible, ...] = ()
    queries: tuple[Query, ...] = ()
    settings: Settings = Settings()
    notes: tuple[str, ...] = field(default=(), compare=False)
    tests: tuple[Probability, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name, item_type in _EVIDENCE_ITEM_TYPES.items():
            items = _to_typed_tuple(name, getattr(self, name), item_type, f"{item_type.__name__} objects")
            object.__setattr__(self, name, items)
        validate_type("settings", self.settings, Settings, "a Settings object")
        levels = index_levels_by_name(self.variables)
        self._validate_studies(levels)
        for rule in self.impossible:
            validate_formula(rule.formula, levels, rule.source)
        for query in self.queries:
            validate_quantity(query.quantity, levels, query.source)
        if not any(study.is_enabled for study in self.studies):
            source = self.studies[0].source if self.studies else None
            raise InputError("there is nothing to pool; give at least one study a size above 0", source)
        if not levels:
            raise InputError("there is nothing to pool; declare at least one variable")
        if None in levels.values():
            formulas = [
                formula for study in self.studies if study.is_enabled for formula in study.iter_formulas()
            ]
            formulas += [rule.formula for rule in self.impossible]
            object.__setattr__(self, "variables", _add_cutoffs(self.variables, formulas))
        self._expand_areas()

    def _expand_areas(self) -> None:
        """Infer the direction of each variable, and expand each `auc` in the queries accordingly."""
        quantities = (
            figure.quantity for study in self.studies if study.is_enabled for figure in study.figures
        )
        object.__setattr__(self, "variables", infer_directions(self.variables, self.tests, quantities))
        variables = {variable.name: variable for variable in self.variables}
        queries = tuple(
            replace(query, quantity=cast(Quantity, expand_areas(query.quantity, variables)))
            for query in self.queries
        )
        object.__setattr__(self, "queries", queries)

    def _validate_studies(self, levels: LevelsByName) -> None:
        # Parsed figures share their quantity objects, so each object is validated once.
        validated_ids = set()
        for study in self.studies:
            if study.within is not ALWAYS:
                validate_formula(study.within, levels, study.source)
            for name in study.by:
                validate_variable_name(name, levels, study.source)
            for figure in study.figures:
                try:
                    if id(figure.quantity) not in validated_ids:
                        validated_ids.add(id(figure.quantity))
                        validate_quantity(figure.quantity, levels, figure.source)
                    validate_figure_bounds(figure)
                except InputError as error:
                    if error.source:
                        raise
                    raise error.with_prefix(f"study {study.name}: ") from None

    def extend_cutoffs(self, formulas: Iterable[Formula]) -> Evidence:
        """Return this evidence with the cut-offs in `formulas` added, or `self` if none is new."""
        variables = _add_cutoffs(self.variables, formulas)
        return self if variables == self.variables else replace(self, variables=variables)

    def with_studies(self, studies: Iterable[Study]) -> Evidence:
        """Return this evidence with `studies` in place of its own, and with only their cut-offs."""
        variables = tuple(
            replace(variable, cuts=()) if variable.is_number else variable for variable in self.variables
        )
        return replace(self, variables=variables, studies=tuple(studies))

    def __repr__(self) -> str:
        names = ", ".join(variable.name for variable in self.variables[:8])
        ellipsis = ", ..." if len(self.variables) > 8 else ""
        counts = [
            format_count(len(self.studies), "study", "studies"),
            format_count(sum(len(study.figures) for study in self.studies), "figure"),
            format_count(len(self.variables), "variable"),
        ]
        return f"<Evidence: {', '.join(counts)} ({names}{ellipsis})>"


_EVIDENCE_ITEM_TYPES: dict[str, type] = {
    "variables": Variable,
    "studies": Study,
    "impossible": Impossible,
    "queries": Query,
    "notes": str,
    "tests": Probability,
}


def _add_cutoffs(variables: tuple[Variable, ...], formulas: Iterable[Formula]) -> tuple[Variable, ...]:
    """Return `variables` with each numeric one also cut at the thresholds in `formulas`."""
    cutoffs: dict[str, set[Fraction]] = {}
    for formula in formulas:
        for atom in iter_atoms(formula):
            if isinstance(atom, AtLeast):
                cutoffs.setdefault(atom.variable, set()).add(atom.cut)
    return tuple(
        replace(variable, cuts=(*variable.cuts, *cutoffs[variable.name]))
        if variable.is_number and variable.name in cutoffs
        else variable
        for variable in variables
    )


def _to_attributes(attributes: object) -> tuple[tuple[str, str], ...]:
    """Convert `attributes`, a mapping or an iterable of pairs, to pairs of text with distinct names."""
    description = "a dictionary of names and values"
    items = attributes.items() if isinstance(attributes, Mapping) else attributes
    pairs: dict[str, tuple[str, str]] = {}
    for item in _to_typed_tuple("attributes", items, (tuple, list), description):
        match item:
            case (str(name), value) if name.strip() and normalize_name(name) not in pairs:
                pairs[normalize_name(name)] = name, "" if value is None else str(value).strip()
            case _:
                raise InputError(
                    f"each attribute needs a distinct name and a value, unlike {item!r}", option="attributes"
                )
    return tuple(pair for pair in pairs.values() if pair[1])


def _to_typed_tuple(
    parameter: str, value: object, item_type: type | tuple[type, ...], description: str
) -> tuple[object, ...]:
    """Convert `value`, one item or an iterable, to a tuple, and validate the type of each item."""
    items = tuple(value) if hasattr(value, "__iter__") and not isinstance(value, str) else (value,)
    for item in items:
        if not isinstance(item, item_type):  # Avoids a call for each of many figures.
            validate_type(parameter, item, item_type, description)
    return items
