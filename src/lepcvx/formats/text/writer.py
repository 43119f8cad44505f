"""Serialization of evidence to text that parses back to equal evidence."""

import re
from fractions import Fraction

from lepcvx.errors import validate_type
from lepcvx.evidence import (
    ALWAYS,
    AccuracyIndex,
    And,
    Arithmetic,
    AtLeast,
    Contrast,
    Evidence,
    Figure,
    Formula,
    Is,
    Not,
    Or,
    Probability,
    Quantity,
    Study,
    Variable,
)
from lepcvx.evidence.figure import Operand, get_test_and_condition
from lepcvx.evidence.formula import normalize_name
from lepcvx.evidence.number import format_decimal, format_exact
from lepcvx.formats.names import IDENTIFIER_PATTERN, LEVEL_PATTERN, RESERVED_WORDS, SETTING_NAMES, quote_name

_MAX_DECLARATION_WIDTH = 100
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


def to_text(evidence: Evidence) -> str:
    """Return `evidence` as the text of an evidence file. Its notes become comments."""
    validate_type("evidence", evidence, Evidence, "an Evidence object, from lepcvx.read or lepcvx.parse")
    settings = {name: getattr(evidence.settings, name) for name in SETTING_NAMES}
    blocks = [
        [f"# {line}" for note in evidence.notes for line in note.splitlines()],
        _format_declarations(evidence.variables),
        [f"impossible: {format_expression(rule.formula)}" for rule in evidence.impossible],
        [
            f"index test: {format_expression(test.event)} | {format_expression(test.given)}"
            for test in evidence.tests
        ],
        [f"query: {format_expression(query.quantity)}" for query in evidence.queries],
        [
            f"{name} = {_format_unambiguous(Fraction(value))}"
            for name, value in settings.items()
            if value is not None and (value or name != "bias")
        ],
    ]
    quote_attributes = any(normalize_name(variable.name) == "attribute" for variable in evidence.variables)
    blocks += (_format_study(study, quote_attributes) for study in evidence.studies)
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _format_study(study: Study, quote_attributes: bool) -> list[str]:
    """Return the lines of `study`. `quote_attributes` forces quotes around the names of its attributes."""
    lines = [f"study {_format_label(study.name)}"]
    if study.sized:
        lines.append(f"size = {_format_unambiguous(study.size)}")
    if study.group is not None:
        lines.append(f"group: {_format_label(study.group, allow_unquoted=study.group[:1].isalpha())}")
    lines += (
        f"attribute: {_format_label(name, allow_unquoted=not quote_attributes)} = {_format_label(value)}"
        for name, value in study.attributes
    )
    return [*lines, *format_design_lines(study), *map(format_expression, study.figures)]


def format_design_lines(study: Study) -> list[str]:
    """Return the `recruited` and `figures` directives of `study`."""
    lines = []
    if study.within != ALWAYS:
        lines.append(f"recruited within: {format_expression(study.within)}")
    if study.by:
        lines.append(f"recruited by: {', '.join(map(format_variable_name, study.by))}")
    if study.separate:
        lines.append("figures: separate")
    return lines


def format_expression(item: Formula | Quantity | Figure) -> str:
    """Return `item` as one line in the syntax of an evidence file."""
    if isinstance(item, Figure):
        return f"{format_expression(item.quantity)} {_format_relation(item)}{_format_limits(item)}"
    if isinstance(item, Probability | Contrast):
        return _format_call(item)
    if isinstance(item, AccuracyIndex):
        test = item.test
        argument = format_variable_name(test.name) if isinstance(test, Variable) else format_expression(test)
        return f"{item.measure}({argument}, {format_expression(item.condition)})"
    if isinstance(item, Arithmetic):
        precedence = _PRECEDENCE[item.operator]
        left = _format_term(item.left, precedence)
        return f"{left} {item.operator} {_format_term(item.right, precedence + 1)}"
    if isinstance(item, AtLeast):
        return f"{format_variable_name(item.variable)} >= {format_exact(item.cut)}"
    if isinstance(item, Is):
        if item.levels == ("true",):
            return format_variable_name(item.variable)
        return _format_level_test(item, "=", "in", ">=")
    if isinstance(item, Not):
        if isinstance(item.operand, AtLeast):
            return f"{format_variable_name(item.operand.variable)} < {format_exact(item.operand.cut)}"
        if isinstance(item.operand, Is) and item.operand.levels != ("true",):
            return _format_level_test(item.operand, "!=", "not in", "<")
        return f"NOT {_format_operand(item.operand, (And, Or))}"
    if isinstance(item, And):
        return (
            _format_band(item)
            or " & ".join(_format_operand(operand, (And, Or)) for operand in item.operands)
            or "⊤"
        )
    return " OR ".join(_format_operand(operand, (Or,)) for operand in item.operands) or "⊥"


def _format_call(quantity: Probability | Contrast) -> str:
    if quantity.accuracy_measure:
        test, condition = get_test_and_condition(quantity)
        return f"{quantity.accuracy_measure}({format_expression(test)}, {format_expression(condition)})"
    event = format_expression(quantity.event)
    if isinstance(quantity, Probability):
        if quantity.given == ALWAYS:
            return f"P({event})"
        return f"P({event} | {format_expression(quantity.given)})"
    # Without the full stop, `vs` could be the name of a variable.
    reference = "" if quantity.reference is None else f" vs. {format_expression(quantity.reference)}"
    return f"{quantity.kind}({event} | {format_expression(quantity.given)}{reference})"


def _format_term(operand: Operand, min_precedence: int) -> str:
    """Format an arithmetic `operand`, in brackets if its operator's precedence is below `min_precedence`."""
    if isinstance(operand, Fraction):
        text = format_exact(operand)
        return f"({text})" if operand < 0 or "/" in text else text
    needs_brackets = type(operand) is Arithmetic and _PRECEDENCE[operand.operator] < min_precedence
    return f"({format_expression(operand)})" if needs_brackets else format_expression(operand)


def _format_band(conjunction: And) -> str | None:
    """Format two bounds on one numeric variable as 40 <= Age < 65 or Score = 3, and otherwise return None."""
    match conjunction.operands:
        case AtLeast(name, low, whole), Not(AtLeast(other_name, high)) if name == other_name and low < high:
            if whole and high == low + 1:
                return f"{format_variable_name(name)} = {low}"
            return f"{format_exact(low)} <= {format_variable_name(name)} < {format_exact(high)}"
    return None


def _format_operand(formula: Formula, bracketed_types: tuple[type, ...]) -> str:
    """Format a logical operand, in brackets if it is one of `bracketed_types` and not a band."""
    needs_brackets = isinstance(formula, bracketed_types) and not (
        isinstance(formula, And) and _format_band(formula)
    )
    return f"({format_expression(formula)})" if needs_brackets else format_expression(formula)


def _format_level_test(test: Is, equality_sign: str, membership_sign: str, order_sign: str) -> str:
    name = format_variable_name(test.variable)
    if test.is_lower_bound:
        return f"{name} {order_sign} {_format_level(test.levels[0])}"
    if len(test.levels) == 1:
        return f"{name} {equality_sign} {_format_level(test.levels[0])}"
    return f"{name} {membership_sign} {_format_level_set(test.levels)}"


def _format_declarations(variables: tuple[Variable, ...]) -> list[str]:
    """Return the declarations of `variables`. Consecutive booleans share a line."""
    lines: list[str] = []
    for variable in variables:
        name = format_variable_name(variable.name)
        if variable.is_number:
            is_directive_label = re.fullmatch(
                "impossible|query|group|figures|variables?", normalize_name(name)
            )
            lines.append(f"{quote_name(name) if is_directive_label else name}: {variable.kind}")
        elif not variable.is_boolean:
            lines.append(f"{name} in {_format_level_set(variable.levels)}")
        elif (
            lines
            and not lines[-1].endswith(("}", " number"))
            and len(lines[-1]) + len(name) < _MAX_DECLARATION_WIDTH
        ):
            lines[-1] += f", {name}"
        else:
            lines.append(name)
    return lines


def format_variable_name(name: str) -> str:
    """Return `name`, quoted if it is a keyword or not an identifier."""
    is_keyword = normalize_name(name) in RESERVED_WORDS or re.search(
        r"study|^(p|pr|prob|ℙ)$|^sample_*size$", name, re.IGNORECASE
    )
    return name if re.fullmatch(IDENTIFIER_PATTERN, name) and not is_keyword else quote_name(name)


def _format_level(level: str) -> str:
    return level if re.fullmatch(LEVEL_PATTERN, level) else quote_name(level)


def _format_level_set(levels: tuple[str, ...]) -> str:
    return "{" + ", ".join(map(_format_level, levels)) + "}"


def _format_label(label: str, allow_unquoted: bool = True) -> str:
    """Return the label of a study, group or attribute, quoted if any part could parse as something else."""
    is_simple = re.fullmatch(r"[^\W_](?:[\w ,.'’&/()+-]*[^\W_]|[\w ,.'’&/+-]*\([\w ,.&+-]+\))?", label)
    is_ambiguous = re.search(r"size|sample|\( *\)|\) *(?:\.?\d|in\b)", label, re.IGNORECASE)
    return label if allow_unquoted and is_simple and not is_ambiguous else quote_name(label)


def _format_relation(figure: Figure) -> str:
    """Return the relation and value of `figure`, such as `<= 0.4` or `in [0.1, 0.3]`."""
    bounds = [bound for bound in (figure.low, figure.high) if bound is not None]
    qualifier, texts = _format_bounds(bounds, figure.rounding, figure.out_of)
    if figure.low is None or figure.high is None:
        return f"{'<' if figure.low is None else '>'}{'' if figure.strict else '='} {qualifier}{texts[0]}"
    if figure.is_equality:
        return f"= {qualifier}{texts[0]}"
    return f"in {qualifier}" + ("({}, {})" if figure.strict else "[{}, {}]").format(*texts)


def _format_limits(figure: Figure) -> str:
    if figure.limits is None:
        return ""
    low, high = map(_format_unambiguous, figure.limits)
    return f" ({format_exact(100 * figure.level)}% CI {low} to {high})"


def _format_bounds(bounds: list[Fraction], rounding: Fraction, out_of: int | None) -> tuple[str, list[str]]:
    """Return the qualifier "" or "exactly ", and `bounds` as counts or decimals if they were given so."""
    if out_of and all((bound * out_of).denominator == 1 for bound in bounds):
        return "", [f"{bound * out_of}/{out_of}" for bound in bounds]
    decimals = len(str(rounding.denominator)) - 1
    if (
        decimals
        and rounding * 2 * 10**decimals == 1
        and all(10**decimals % bound.denominator == 0 for bound in bounds)
    ):
        return "", [format_decimal(bound, decimals) for bound in bounds]
    qualifier = "" if all(bound.denominator == 1 for bound in bounds) else "exactly "
    return qualifier, [_format_unambiguous(bound) for bound in bounds]


def _format_unambiguous(value: Fraction) -> str:
    """Format `value` exactly, writing 1.125 as 1.1250 so that it cannot be read as 1125."""
    return re.sub(r"^([1-9]\d*\.\d{3})$", r"\g<1>0", format_exact(value))
