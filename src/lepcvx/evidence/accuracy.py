"""Summary indices of a test's accuracy, expanded to arithmetic on sensitivities and specificities."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal

from lepcvx.errors import validate_type
from lepcvx.evidence.figure import (
    Arithmetic,
    Contrast,
    Operand,
    Probability,
    get_test_and_condition,
    sensitivity,
    specificity,
)
from lepcvx.evidence.formula import AtLeast, Event, Formula, Is, Not, Variable, to_formula


@dataclass(frozen=True, slots=True)
class AccuracyIndex(Arithmetic):
    """The expansion of `measure(test, condition)`. It is non-decreasing in each of its probabilities.

    `test` is a variable for "auc", and the event of a positive result for "youden".
    """

    measure: Literal["auc", "youden"] = field(compare=False)
    test: Event = field(compare=False)
    condition: Formula = field(compare=False)


def youden(test: Event, condition: Event) -> AccuracyIndex:
    """Return the Youden index of `test` for `condition`: sensitivity + specificity - 1."""
    positive = to_formula(test, "test")
    target = to_formula(condition, "condition")
    total = sensitivity(positive, target) + specificity(positive, target)
    return AccuracyIndex("-", total, Fraction(1), "youden", positive, target)


def auc(test: Variable, condition: Event) -> AccuracyIndex:
    """Return the trapezoid area under the ROC curve of `test` for `condition`, over the test's cut-offs.

    `Evidence` and `pool` expand it again with the cut-offs and the direction that the figures give.
    """
    validate_type("test", test, Variable, "a Variable")
    target = to_formula(condition, "condition")
    # A number that no figure mentions has no cut-off. Any cut-off then gives the correct range, 0 to 1.
    positives = list_positive_events(test, bool(test.is_low_positive)) or [test >= 0]
    specificities: list[Operand] = [specificity(positive, target) for positive in positives]
    # With t[0] = 0 and t[n + 1] = 1, twice the area is t[1] + sum of s[k] (t[k + 1] - t[k - 1]), k = 1..n.
    padded = [Fraction(0), *specificities, Fraction(1)]
    terms = [
        sensitivity(positive, target) * Arithmetic("-", padded[index + 2], padded[index])
        for index, positive in enumerate(positives)
    ]
    return AccuracyIndex("*", _sum_pairwise([padded[1], *terms]), Fraction(1, 2), "auc", test, target)


ACCURACY_INDICES: dict[str, Callable[[Any, Event], AccuracyIndex]] = {"auc": auc, "youden": youden}


def list_positive_events(test: Variable, is_low_positive: bool) -> list[Formula]:
    """Return the event of a positive result at each cut-off of `test`, most sensitive first."""
    if test.is_boolean:
        return [Is(test.name)]
    thresholds = [test >= cut for cut in (test.cuts if test.is_number else test.levels[1:])]
    return [Not(threshold) for threshold in reversed(thresholds)] if is_low_positive else thresholds


def expand_areas(operand: Operand, variables: Mapping[str, Variable]) -> Operand:
    """Return `operand` with each area expanded over the cut-offs of its test in `variables`, by name."""
    if isinstance(operand, AccuracyIndex):
        if isinstance(operand.test, Variable):
            return auc(variables[operand.test.name], operand.condition)
    elif isinstance(operand, Arithmetic):
        left = expand_areas(operand.left, variables)
        return Arithmetic(operand.operator, left, expand_areas(operand.right, variables))
    return operand


def infer_directions(
    variables: tuple[Variable, ...],
    tests: Iterable[Probability],
    quantities: Iterable[Probability | Contrast],
) -> tuple[Variable, ...]:
    """Set `is_low_positive` for each of `variables` that lacks it, and is neither boolean nor unmentioned.

    It is True if the declared index `tests`, or else the figures' `quantities`, use only the form X < c.
    """
    pending = {
        variable.name
        for variable in variables
        if variable.is_low_positive is None and not variable.is_boolean
    }
    directions: dict[str, bool] = {}
    for source in (tests, quantities):
        for quantity in source:
            if not pending:
                break
            formulas = get_test_and_condition(quantity)
            for name, is_below in (item for formula in formulas for item in _list_comparisons(formula)):
                if name in pending:
                    directions[name] = is_below
                    if not is_below:
                        pending.remove(name)
        pending -= directions.keys()
    return tuple(
        replace(variable, is_low_positive=directions[variable.name])
        if variable.name in directions
        else variable
        for variable in variables
    )


def _list_comparisons(formula: Formula, is_negated: bool = False) -> list[tuple[str, bool]]:
    """Return the variable of each atom in `formula`, and whether the atom has the form X < c."""
    if isinstance(formula, AtLeast | Is):
        return [(formula.variable, is_negated and (isinstance(formula, AtLeast) or formula.is_lower_bound))]
    if isinstance(formula, Not):
        return _list_comparisons(formula.operand, not is_negated)
    return [item for operand in formula.operands for item in _list_comparisons(operand, is_negated)]


def _sum_pairwise(terms: Sequence[Operand]) -> Operand:
    """Return the sum of `terms` as a balanced tree, whose depth is logarithmic in their number."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return Arithmetic("+", _sum_pairwise(terms[:middle]), _sum_pairwise(terms[middle:]))
