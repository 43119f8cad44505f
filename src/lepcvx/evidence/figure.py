"""Quantities, and the figures (reported values or bounds) that studies give for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, cast

from lepcvx.errors import InputError, LimitError, Source, validate_type
from lepcvx.evidence.formula import ALWAYS, MAX_DEPTH, Event, Formula, Not, to_formula
from lepcvx.evidence.number import ZERO, NumberLike, get_common_precision, to_fraction, to_reported_number

DEFAULT_CONFIDENCE_LEVEL = Fraction(95, 100)
CONTRAST_KINDS = ("risk ratio", "odds ratio", "risk difference")

type ArithmeticOperator = Literal["+", "-", "*", "/"]


def _make_operator_method(
    operator: ArithmeticOperator, reflected: bool = False
) -> Callable[[object, object], Arithmetic]:
    """Return the special method for `operator`, with its operands swapped if `reflected`."""

    def apply_operator(self: object, other: object) -> Arithmetic:
        left, right = cast("tuple[Operand, Operand]", (other, self) if reflected else (self, other))
        return Arithmetic(operator, left, right)

    return apply_operator


class _ArithmeticOperators:
    """Mixin that maps +, -, * and / to `Arithmetic` nodes."""

    __slots__ = ()

    __add__ = _make_operator_method("+")
    __sub__ = _make_operator_method("-")
    __mul__ = _make_operator_method("*")
    __truediv__ = _make_operator_method("/")
    __radd__ = _make_operator_method("+", reflected=True)
    __rsub__ = _make_operator_method("-", reflected=True)
    __rmul__ = _make_operator_method("*", reflected=True)
    __rtruediv__ = _make_operator_method("/", reflected=True)


class _ReportableQuantity(_ArithmeticOperators):
    """Mixin that builds figures. Each value is a number, or a count and its total such as (7, 70)."""

    __slots__ = ()

    def equals(
        self, value: NumberLike, limits: tuple[NumberLike, NumberLike] | None = None, level: NumberLike = 0.95
    ) -> Figure:
        """Return the figure that this quantity is `value`: a number, or a count and total such as (7, 70).

        limits, level: the confidence limits of a ratio or difference, which then determine its weight.
        """
        number = to_reported_number(value)
        figure = self._build_figure(number.value, number.value, number.rounding, number.out_of)
        if limits is None:
            return figure
        return replace(
            figure, limits=cast("tuple[Fraction, Fraction]", limits), level=to_fraction(level, "level")
        )

    def between(self, low: NumberLike, high: NumberLike) -> Figure:
        """Return the figure `low` <= quantity <= `high`."""
        lower = to_reported_number(low, "low")
        upper = to_reported_number(high, "high")
        return self._build_figure(lower.value, upper.value, *get_common_precision(lower, upper))

    def at_least(self, value: NumberLike) -> Figure:
        """Return the figure quantity >= `value`."""
        low, rounding, out_of = to_reported_number(value)
        return self._build_figure(low, None, rounding, out_of)

    def at_most(self, value: NumberLike) -> Figure:
        """Return the figure quantity <= `value`."""
        high, rounding, out_of = to_reported_number(value)
        return self._build_figure(None, high, rounding, out_of)

    def _build_figure(
        self, low: Fraction | None, high: Fraction | None, rounding: Fraction, out_of: int | None
    ) -> Figure:
        return Figure(cast("Probability | Contrast", self), low, high, rounding, out_of)


@dataclass(frozen=True, slots=True)
class Probability(_ReportableQuantity):
    """P(event | given)."""

    event: Formula
    given: Formula = ALWAYS
    # The key in ACCURACY_MEASURES, such as "sensitivity", if the quantity was written with one.
    accuracy_measure: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        _convert_formulas(self)


@dataclass(frozen=True, slots=True)
class Contrast(_ReportableQuantity):
    """The ratio or difference of P(event | given) and P(event | reference), by default NOT `given`."""

    kind: Literal["risk ratio", "odds ratio", "risk difference"]
    event: Formula
    given: Formula
    reference: Formula | None = None
    # "lr_positive" or "lr_negative", if the quantity was written as a likelihood ratio.
    accuracy_measure: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in CONTRAST_KINDS:
            validate_type("kind", self.kind, str, 'a string such as "risk ratio"')
            raise InputError(f"{self.kind!r} is not one of: {', '.join(CONTRAST_KINDS)}", option="kind")
        _convert_formulas(self)
        if self.reference is not None:
            object.__setattr__(self, "reference", to_formula(self.reference, "reference"))
        if self.given == ALWAYS:
            raise InputError(f"name the exposure too, as in {self.kind}(Outcome | Exposure)")

    @property
    def risks(self) -> tuple[Probability, Probability]:
        """The probability of the event in the exposed group, and in the reference group."""
        reference = Not(self.given) if self.reference is None else self.reference
        return Probability(self.event, self.given), Probability(self.event, reference)


@dataclass(frozen=True, slots=True)
class Arithmetic(_ArithmeticOperators):
    """`left operator right`, where each operand is a quantity or a number. Valid in queries only."""

    operator: ArithmeticOperator
    left: Operand
    right: Operand
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.operator not in ("+", "-", "*", "/"):
            raise InputError(f"{self.operator!r} is not one of: + - * /")
        for name in ("left", "right"):
            operand = getattr(self, name)
            if not isinstance(operand, _ArithmeticOperators):
                object.__setattr__(self, name, to_fraction(operand, f"the {name} operand"))
        if self.operator == "/" and self.right == 0:
            raise InputError("this divides by zero; check the number after the /")
        depth = 1 + max(getattr(operand, "depth", 0) for operand in (self.left, self.right))
        object.__setattr__(self, "depth", depth)
        if depth > MAX_DEPTH:
            raise LimitError(f"a query may chain at most {MAX_DEPTH} operations; ask for its parts")


# These are unions rather than `type` aliases, so that `isinstance` accepts them.
Quantity = Probability | Contrast | Arithmetic
Operand = Quantity | Fraction


@dataclass(frozen=True, slots=True)
class Figure:
    """The reported constraint `low` <= `quantity` <= `high`.

    low, high: equal for an equality. None leaves that side unbounded.
    rounding: half a unit in the last digit of a value written as a decimal, or 0 for an exact value.
    out_of: the denominator of a value written as a fraction, before cancelling: 70 in 7/70.
    strict: written with < or >. The study must be satisfiable off the bound, and pooling uses the closure.
    source: the file and line, for messages.
    limits, level: the confidence limits of a ratio or difference, which replace the study's size as weight.
    """

    quantity: Probability | Contrast
    low: Fraction | None
    high: Fraction | None
    rounding: Fraction = ZERO
    out_of: int | None = None
    strict: bool = False
    source: Source | None = field(default=None, compare=False)
    limits: tuple[Fraction, Fraction] | None = None
    level: Fraction = DEFAULT_CONFIDENCE_LEVEL
    # True for an accuracy measure written as a count, whose denominator may be a recruited group.
    counts_group: bool = field(init=False)

    def __post_init__(self) -> None:
        if not type(self.low) is type(self.high) is type(self.rounding) is Fraction:
            self._convert_bounds()
        is_accuracy = isinstance(self.quantity, Probability) and self.quantity.accuracy_measure is not None
        object.__setattr__(self, "counts_group", is_accuracy and self.out_of is not None)
        if self.limits is not None:
            if not isinstance(self.quantity, Contrast) or not self.is_equality:
                raise InputError("only a ratio or difference with one value takes limits", self.source)
            if not isinstance(self.limits, tuple | list) or len(self.limits) != 2:
                raise InputError(
                    "give the limits as a pair, such as (1.4, 3.15)", self.source, option="limits"
                )
            object.__setattr__(self, "limits", tuple(to_fraction(limit, "limits") for limit in self.limits))
            object.__setattr__(self, "level", to_fraction(self.level, "level"))
            if not 0 < self.level < 1:
                raise InputError("the level of the limits lies between 0 and 1, such as 0.95", self.source)

    def _convert_bounds(self) -> None:
        """Convert `low` and `high` to fractions, and infer `rounding` and `out_of` where they are unset."""
        bounds = {
            name: to_reported_number(getattr(self, name), name)
            for name in ("low", "high")
            if getattr(self, name) is not None
        }
        if not bounds:
            raise InputError("a figure needs a low or a high value", self.source)
        numbers = list(bounds.values())
        rounding, out_of = get_common_precision(numbers[0], numbers[-1])
        object.__setattr__(self, "rounding", to_fraction(self.rounding, "rounding") or rounding)
        object.__setattr__(self, "out_of", self.out_of or out_of)
        for name, number in bounds.items():
            object.__setattr__(self, name, number.value)

    @property
    def is_equality(self) -> bool:
        return self.low is self.high or self.low == self.high

    @property
    def standard_error(self) -> float:
        """The standard error that `limits` imply: on the log scale for a ratio, untransformed otherwise."""
        from statistics import NormalDist

        if self.limits is None or not isinstance(self.quantity, Contrast):
            raise InputError("only a ratio or difference with limits has a standard error", self.source)
        low, high = self.limits
        width = float(high - low) if self.quantity.kind == "risk difference" else math.log(high / low)
        return width / (2 * NormalDist().inv_cdf(float(1 + self.level) / 2))


@dataclass(frozen=True, slots=True)
class Query:
    """A `quantity` to estimate, with the `label` that outputs show for it."""

    quantity: Quantity
    label: str = field(compare=False)
    source: Source | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        validate_type("label", self.label, str, "a string")


def P(event: Event, given: Event = ALWAYS) -> Probability:
    """Return the probability of `event` conditional on `given`, as in P(cancer, test).equals((20, 50))."""
    return Probability(to_formula(event, "event"), to_formula(given, "given"))


def sensitivity(test: Event, condition: Event) -> Probability:
    """Return P(test | condition)."""
    return Probability(to_formula(test, "test"), to_formula(condition, "condition"), "sensitivity")


def specificity(test: Event, condition: Event) -> Probability:
    """Return P(NOT test | NOT condition)."""
    return Probability(~to_formula(test, "test"), ~to_formula(condition, "condition"), "specificity")


def ppv(test: Event, condition: Event) -> Probability:
    """Return P(condition | test)."""
    return Probability(to_formula(condition, "condition"), to_formula(test, "test"), "ppv")


def npv(test: Event, condition: Event) -> Probability:
    """Return P(NOT condition | NOT test)."""
    return Probability(~to_formula(condition, "condition"), ~to_formula(test, "test"), "npv")


def lr_positive(test: Event, condition: Event) -> Contrast:
    """Return the likelihood ratio of a positive `test` for `condition`."""
    positive = to_formula(test, "test")
    return Contrast("risk ratio", positive, to_formula(condition, "condition"), None, "lr_positive")


def lr_negative(test: Event, condition: Event) -> Contrast:
    """Return the likelihood ratio of a negative `test` for `condition`."""
    negative = ~to_formula(test, "test")
    return Contrast("risk ratio", negative, to_formula(condition, "condition"), None, "lr_negative")


ACCURACY_MEASURES: dict[str, Callable[[Event, Event], Probability | Contrast]] = {
    measure.__name__: measure for measure in (sensitivity, specificity, ppv, npv, lr_positive, lr_negative)
}


def get_test_and_condition(quantity: Probability | Contrast) -> tuple[Formula, Formula]:
    """Return the two arguments of the accuracy measure with which `quantity` was written."""
    event = quantity.event
    given = quantity.given
    if quantity.accuracy_measure in ("specificity", "npv", "lr_negative"):
        event = cast(Not, event).operand
    if quantity.accuracy_measure in ("specificity", "npv"):
        given = cast(Not, given).operand
    return (given, event) if quantity.accuracy_measure in ("ppv", "npv") else (event, given)


def collect_probabilities(quantity: Operand) -> tuple[Probability, ...]:
    """Return the distinct probabilities on which `quantity` depends, from left to right."""
    if isinstance(quantity, Probability):
        return (quantity,)
    if isinstance(quantity, Contrast):
        return tuple(dict.fromkeys(quantity.risks))
    if isinstance(quantity, Arithmetic):
        left = collect_probabilities(quantity.left)
        return tuple(dict.fromkeys(left + collect_probabilities(quantity.right)))
    return ()


def collect_formulas(quantity: Quantity) -> tuple[Formula, ...]:
    """Return the event and the condition of each probability in `quantity`."""
    if isinstance(quantity, Probability):
        return quantity.event, quantity.given
    return tuple(
        formula
        for probability in collect_probabilities(quantity)
        for formula in (probability.event, probability.given)
    )


def _convert_formulas(quantity: Probability | Contrast) -> None:
    object.__setattr__(quantity, "event", to_formula(quantity.event, "event"))
    object.__setattr__(quantity, "given", to_formula(quantity.given, "given"))
