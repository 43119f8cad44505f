"""Variables, and the propositional formulas (events) over them."""

import math
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Literal

from lepcvx.errors import InputError, LimitError, ParameterTypeError, describe_option, validate_type
from lepcvx.evidence.number import format_exact, to_fraction

BOOLEAN_LEVELS = ("false", "true")
MAX_LEVELS = 1000
MAX_DEPTH = 100


class _LogicalOperators:
    """Mixin that maps &, | and ~ to AND, OR and NOT. A condition is written P(event, given), never with |."""

    __slots__ = ()

    def __and__(self, other: Event) -> And:
        return And((*_flatten_operands(self, And), *_flatten_operands(other, And)))

    def __or__(self, other: Event) -> Or:
        return Or((*_flatten_operands(self, Or), *_flatten_operands(other, Or)))

    def __bool__(self) -> bool:
        # Otherwise `a and b` would silently evaluate to b.
        raise InputError("join events with &, | and ~; Python's and, or, not and 1 < x < 2 cannot do it")

    def __invert__(self) -> Not:
        return Not(to_formula(self))


@dataclass(frozen=True, slots=True)
class Variable(_LogicalOperators):
    """A discrete variable. Compare a number or ordered levels with <, <=, > or >= to make an event.

    name: unique within the evidence, ignoring letter case.
    levels: the values in order. A boolean has two, and a number has one for each band between its cut-offs.
    kind: "levels" for a boolean or categorical variable. See `Variable.number` for the others.
    cuts: a number's cut-offs, ascending; band i + 1 starts at `cuts[i]`. Evidence adds those of its figures.
    is_low_positive: whether low values indicate a condition, for `auc`. Evidence infers it if it is None.
    """

    name: str
    levels: tuple[str, ...] = BOOLEAN_LEVELS
    kind: Literal["levels", "number", "whole number"] = "levels"
    cuts: tuple[Fraction, ...] = ()
    is_low_positive: bool | None = field(default=None, compare=False)

    @classmethod
    def number(cls, name: str, whole: bool = False) -> Variable:
        """Return the numeric variable `name`.

        whole: if True it is an integer, so > 9 is >= 10. Otherwise it is continuous, and > equals >=.
        """
        return cls(name, kind="whole number" if whole else "number")

    def __post_init__(self) -> None:
        validate_type("name", self.name, str, "a string")
        if not self.name.strip():
            raise InputError(f"a variable needs a name, not {self.name!r}")
        if self.kind != "levels":
            self._initialize_bands()
            return
        if self.levels is BOOLEAN_LEVELS:
            return
        validate_type("levels", self.levels, Iterable, "a list of level names")
        if isinstance(self.levels, set | frozenset):
            raise InputError(f"give the levels of {self.name} as a list, since their order matters")
        levels = _normalize_levels(self.levels)
        object.__setattr__(self, "levels", levels)
        if len(levels) > MAX_LEVELS:
            raise LimitError(f"{self.name} has {len(levels)} levels; group them into at most {MAX_LEVELS}")
        if len(levels) < 2 or not all(level.strip() for level in levels):
            raise InputError(f"{self.name} needs at least two levels, and none may be blank")
        if len(set(map(normalize_name, levels))) < len(levels):
            raise InputError(f"{self.name} lists a level twice (letter case is ignored); remove one")

    def _initialize_bands(self) -> None:
        """Sort and validate `cuts`, and set `levels` to the labels of the bands between them."""
        if self.kind not in ("number", "whole number"):
            raise InputError(f"{self.name} can be a number or a whole number, not {self.kind!r}")
        validate_type("cuts", self.cuts, Iterable, "a list of numbers")
        cuts = tuple(sorted({to_fraction(cut, "cuts") for cut in self.cuts}))
        if len(cuts) >= MAX_LEVELS:
            raise LimitError(f"{self.name} has {len(cuts):,} cut-offs; round them to fewer than {MAX_LEVELS}")
        if self.kind == "whole number" and any(cut.denominator > 1 for cut in cuts):
            raise InputError(f"{self.name} is a whole number, so its cut-offs must be whole")
        labels = list(map(format_exact, cuts))
        inner_bands = [f"{low} to < {high}" for low, high in pairwise(labels)]
        bands = (f"< {labels[0]}", *inner_bands, f">= {labels[-1]}") if cuts else ("any",)
        object.__setattr__(self, "cuts", cuts)
        object.__setattr__(self, "levels", bands)

    def __repr__(self) -> str:
        if self.is_number:
            return f"<Variable {self.name}: {self.kind}, {len(self.cuts):,} cut-offs>"
        levels = "" if self.is_boolean else f", {reprlib.repr(self.levels)}"
        return f"Variable({self.name!r}{levels})"

    @property
    def is_boolean(self) -> bool:
        return self.levels == BOOLEAN_LEVELS

    @property
    def is_number(self) -> bool:
        return self.kind != "levels"

    @property
    def events(self) -> tuple[Formula, ...]:
        """One event for each level. Those of a number are comparisons with its cut-offs."""
        if self.is_number:
            if not self.cuts:
                return (ALWAYS,)
            thresholds = [self >= cut for cut in self.cuts]
            return (~thresholds[0], *(low & ~high for low, high in pairwise(thresholds)), thresholds[-1])
        if self.is_boolean:
            return Not(Is(self.name)), Is(self.name)
        return tuple(Is(self.name, (level,)) for level in self.levels)

    def is_(self, *levels: object) -> Formula:
        """Return the event that this variable takes one of `levels`, which for a whole number are values."""
        if self.kind == "number":
            raise InputError(
                f"{self.name} is a number, which has no single values; compare it with < or >=, "
                "or declare it a whole number"
            )
        if self.kind == "levels":
            return Is(self.name, _normalize_levels(levels))
        if any(to_fraction(value, "levels").denominator > 1 for value in levels):
            raise InputError(f"{self.name} is a whole number; give a whole value, or compare it with < or >=")
        return to_formula(Or(tuple((self >= value) & (self <= value) for value in levels)))

    def __ge__(self, value: object) -> Formula:
        return self._build_lower_bound(value, strict=False)

    def __gt__(self, value: object) -> Formula:
        return self._build_lower_bound(value, strict=True)

    def __lt__(self, value: object) -> Formula:
        return Not(self._build_lower_bound(value, strict=False))

    def __le__(self, value: object) -> Formula:
        if str(value) == self.levels[-1]:
            return self >= self.levels[0]
        return Not(self._build_lower_bound(value, strict=True))

    def _build_lower_bound(self, value: object, strict: bool) -> Formula:
        """Return the event `self > value` if `strict`, and otherwise `self >= value`."""
        if self.kind == "number":
            return AtLeast(self.name, to_fraction(value))
        if self.kind == "whole number":
            cut = to_fraction(value)
            return AtLeast(self.name, Fraction(math.floor(cut) + 1 if strict else math.ceil(cut)), True)
        if self.is_boolean:
            raise InputError(
                f"{self.name} is yes or no; to compare it, declare it as `{self.name}: number`, or name an "
                f"accuracy table's column of cut-offs with {describe_option('cutoff')}"
            )
        if str(value) not in self.levels:
            raise InputError(f"{self.name} takes the levels {', '.join(self.levels)}, not {value!r}")
        if levels := self.levels[self.levels.index(str(value)) + strict :]:
            return Is(self.name, levels, is_lower_bound=True)
        raise InputError(f"{value} is the last level of {self.name}, so none is above it; write >= or =")


@dataclass(frozen=True, slots=True)
class Is(_LogicalOperators):
    """The event that `variable` takes one of `levels`. Both are spelt as declared."""

    variable: str
    levels: tuple[str, ...] = ("true",)
    # Display only: `levels` runs to the variable's last level, and is formatted as Stage >= II.
    is_lower_bound: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.levels != ("true",):
            object.__setattr__(self, "levels", _normalize_levels(self.levels))


@dataclass(frozen=True, slots=True)
class AtLeast(_LogicalOperators):
    """The event `variable` >= `cut`, for a numeric variable."""

    variable: str
    cut: Fraction
    # Display only: the variable is a whole number, so a band of one value is formatted as Score = 3.
    whole: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cut", to_fraction(self.cut, "cut"))


@dataclass(frozen=True, slots=True)
class Not(_LogicalOperators):
    """The negation of `operand`."""

    operand: Formula

    def __post_init__(self) -> None:
        object.__setattr__(self, "operand", to_formula(self.operand))


@dataclass(frozen=True, slots=True)
class And(_LogicalOperators):
    """The conjunction of `operands`, which is true if there are none."""

    operands: tuple[Formula, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tuple(map(to_formula, self.operands)))


@dataclass(frozen=True, slots=True)
class Or(_LogicalOperators):
    """The disjunction of `operands`, which is false if there are none."""

    operands: tuple[Formula, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tuple(map(to_formula, self.operands)))


# These are unions rather than `type` aliases, so that `isinstance` accepts them.
Formula = Is | AtLeast | Not | And | Or
Event = Formula | Variable


def normalize_name(name: str) -> str:
    """Return the key by which names are compared: `name` in Unicode NFC, case-folded."""
    return unicodedata.normalize("NFC", name).casefold()


def to_formula(event: object, parameter: str = "operand") -> Formula:
    """Convert `event`, the argument for `parameter`, to a formula.

    A boolean variable becomes the event that it is true, and an AND or OR of one operand that operand.
    """
    if isinstance(event, (Is, Not, AtLeast)):
        return event
    if isinstance(event, (And, Or)):
        return event.operands[0] if len(event.operands) == 1 else event
    if isinstance(event, Variable):
        return Is(event.name)
    raise ParameterTypeError(
        f"{parameter}: {event!r} is not an event; build one from Variable objects with &, | and ~",
        option=parameter,
    )


def iter_atoms(formula: Formula) -> Iterator[Is | AtLeast]:
    """Yield the single-variable tests in `formula` from left to right, with duplicates."""
    if isinstance(formula, (Is, AtLeast)):
        yield formula
    elif isinstance(formula, Not):
        yield from iter_atoms(formula.operand)
    else:
        for operand in formula.operands:
            yield from iter_atoms(operand)


def collect_variable_names(formula: Formula) -> list[str]:
    """Return the names of the variables in `formula`, with duplicates."""
    return [atom.variable for atom in iter_atoms(formula)]


def conjoin_formulas(first: Formula, second: Formula) -> Formula:
    """Return `first` AND `second`, omitting an operand that is ALWAYS or a duplicate."""
    if first in (ALWAYS, second):
        return second
    return first if second == ALWAYS else first & second


def negate_formula(event: Formula) -> Formula:
    """Return NOT `event`, cancelling a double negation."""
    return event.operand if isinstance(event, Not) else Not(event)


def _flatten_operands(event: object, connective: type[And] | type[Or]) -> tuple[Formula, ...]:
    """Return the operands of `event` if it is a `connective`, and otherwise `event` alone."""
    formula = to_formula(event)
    return formula.operands if isinstance(formula, connective) else (formula,)


def _normalize_levels(levels: object) -> tuple[str, ...]:
    """Convert one level or an iterable of levels to a tuple of strings."""
    items = levels if hasattr(levels, "__iter__") and not isinstance(levels, str) else (levels,)
    return tuple(BOOLEAN_LEVELS[level] if isinstance(level, bool) else str(level) for level in items)


ALWAYS = And(())
