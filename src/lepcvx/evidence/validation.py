"""Invariants of evidence, whether it was parsed or built in Python. Errors are located at `source`."""

from collections.abc import Iterable

from lepcvx.errors import InputError, LimitError, ParameterTypeError, Source, suggest_spelling
from lepcvx.evidence.figure import Arithmetic, Contrast, Figure, Probability, collect_formulas
from lepcvx.evidence.formula import MAX_DEPTH, AtLeast, Formula, Is, Not, Variable, normalize_name

# The levels of each variable, or None for a numeric variable.
type LevelsByName = dict[str, frozenset[str] | None]


def index_levels_by_name(variables: Iterable[Variable]) -> LevelsByName:
    """Map the name of each variable to its levels, and reject duplicate names."""
    levels: LevelsByName = {}
    normalized_names = set()
    for variable in variables:
        if normalize_name(variable.name) in normalized_names:
            raise InputError(f"{variable.name} is declared twice (letter case is ignored); remove one")
        normalized_names.add(normalize_name(variable.name))
        levels[variable.name] = None if variable.is_number else frozenset(variable.levels)
    return levels


def validate_variable_name(name: str, levels: LevelsByName, source: Source | None) -> None:
    if name not in levels:
        raise InputError(f"{name!r} is not among the variables.{suggest_spelling(name, levels)}", source)


def validate_formula(formula: Formula, levels: LevelsByName, source: Source | None, depth: int = 0) -> None:
    """Reject undeclared variables and levels in `formula`, and nesting deeper than MAX_DEPTH."""
    if isinstance(formula, (Is, AtLeast)):
        name = formula.variable
        validate_variable_name(name, levels, source)
        declared_levels = levels[name]
        if isinstance(formula, AtLeast):
            if declared_levels is not None:
                raise InputError(f"{name} has no cut-offs; declare it a number", source)
        elif declared_levels is None:
            raise InputError(f"{name} is a number; compare it with a cut-off, as in {name} >= 10", source)
        elif not formula.levels or not declared_levels.issuperset(formula.levels):
            level_list = ", ".join(sorted(declared_levels))
            raise InputError(f"{name} takes the levels {level_list}, not {list(formula.levels)}", source)
    elif depth >= MAX_DEPTH:
        raise LimitError(f"a formula may nest at most {MAX_DEPTH} deep; flatten it", source)
    elif isinstance(formula, Not):
        validate_formula(formula.operand, levels, source, depth + 1)
    else:
        for operand in formula.operands:
            validate_formula(operand, levels, source, depth + 1)


def validate_quantity(quantity: object, levels: LevelsByName, source: Source | None) -> None:
    """Require a quantity with at least one probability, all of whose formulas are valid."""
    if not isinstance(quantity, (Probability, Contrast, Arithmetic)):
        raise ParameterTypeError(
            f"{quantity!r} is not a quantity; write P(event) or P(event, given)", source, option="quantity"
        )
    formulas = collect_formulas(quantity)
    if not formulas:
        raise InputError("this is only a number; ask for a probability, as in 40 * P(A)", source)
    for formula in formulas:
        validate_formula(formula, levels, source)


def validate_figure_bounds(figure: Figure) -> None:
    """Reject bounds that lie outside the range of the figure's quantity, or that form an empty interval."""
    if isinstance(figure.quantity, Arithmetic):
        raise InputError(
            "arithmetic is for queries; give each quantity as a figure of its own", figure.source
        )
    kind = figure.quantity.kind if isinstance(figure.quantity, Contrast) else "probability"
    for bound in (figure.low,) if figure.is_equality else (figure.low, figure.high):
        if bound is None:
            continue
        numerator, denominator = bound.as_integer_ratio()
        if kind == "probability" and not 0 <= numerator <= denominator:
            remedy = "write a percentage with %, and a count as count/total"
            raise InputError(f"a probability lies between 0 and 1; {remedy}", figure.source)
        if kind == "risk difference" and abs(numerator) > denominator:
            raise InputError("a risk difference lies between -1 and 1; is a % missing?", figure.source)
        if kind.endswith("ratio") and numerator < 0:
            raise InputError(f"the {kind} cannot be negative; give the ratio, not its log", figure.source)
    if figure.low is None or figure.high is None:
        return
    if figure.is_equality:
        if figure.strict:
            raise InputError("nothing lies strictly between a value and itself; use =", figure.source)
    elif figure.low > figure.high:
        raise InputError("the lower bound is above the upper one; put the smaller first", figure.source)
