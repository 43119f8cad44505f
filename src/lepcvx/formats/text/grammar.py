"""The grammar of formulas and quantities.

Lark parses the *shape* of a quantity: its tokens, with each variable or level test replaced by the word
`event`. Large files repeat a few shapes thousands of times, so each shape is compiled once, into a builder:
a function that constructs the quantity from an iterator over its events. Arithmetic is compiled likewise,
with each quantity or number replaced by `term`.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from operator import add, mul, sub, truediv
from typing import Any

from lark import Lark, Transformer, v_args

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import And, Arithmetic, Contrast, Not, Or, Probability, Quantity
from lepcvx.evidence.accuracy import ACCURACY_INDICES
from lepcvx.evidence.figure import ACCURACY_MEASURES, Operand
from lepcvx.formats.numerals import MAX_EXPONENT

GRAMMAR = r"""
start: "P"? conditional                                     -> compile_probability
     | CONTRAST "(" conditional ")"                         -> compile_contrast
     | CONTRAST "(" conditional "VS" disjunction ")"        -> compile_contrast
     | ACCURACY "(" disjunction "SEPARATOR" disjunction ")" -> compile_accuracy

?conditional: disjunction | disjunction "GIVEN" disjunction -> compile_conditional
?disjunction: conjunction | conjunction ("OR" conjunction)+ -> compile_disjunction
?conjunction: negation | negation ("AND"* negation)+        -> compile_conjunction
?negation: "NOT" negation                                   -> compile_negation
         | "event"                                          -> compile_leaf
         | "(" conditional ")"

?sum: product | sum ADD product                             -> compile_operation
?product: factor | product MULTIPLY factor                  -> compile_operation
?factor: "term"                                             -> compile_leaf
       | ADD factor                                         -> compile_sign
       | "(" sum ")"

ADD: "+" | "-"
MULTIPLY: "*" | "/"
CONTRAST: "risk_ratio" | "odds_ratio" | "risk_difference"
ACCURACY: "sensitivity" | "specificity" | "ppv" | "npv" | "lr_positive" | "lr_negative" | "auc" | "youden"
%ignore " "
"""

# The functions whose arguments are a test and a condition.
ACCURACY_FUNCTIONS: dict[str, Callable[..., Quantity]] = {**ACCURACY_MEASURES, **ACCURACY_INDICES}

type Builder = Callable[[Iterator[Any]], Any]


@v_args(inline=True)
class _ShapeCompiler(Transformer):
    """Compiles each rule to a builder, and a conditional to a pair of builders."""

    def compile_leaf(self) -> Builder:
        return next

    def compile_negation(self, operand: Builder) -> Builder:
        _reject_conditionals(operand)
        return lambda events: Not(operand(events))

    def compile_conjunction(self, *operands: Builder) -> Builder:
        _reject_conditionals(*operands)
        return lambda events: And(tuple([operand(events) for operand in operands]))

    def compile_disjunction(self, *operands: Builder) -> Builder:
        _reject_conditionals(*operands)
        return lambda events: Or(tuple([operand(events) for operand in operands]))

    def compile_conditional(self, event: Builder, given: Builder) -> tuple[Builder, Builder]:
        _reject_conditionals(event, given)
        return event, given

    def compile_probability(self, argument: Builder | tuple[Builder, Builder]) -> Builder:
        if isinstance(argument, tuple):
            return lambda events: Probability(argument[0](events), argument[1](events))
        return lambda events: Probability(argument(events))

    def compile_contrast(
        self, function_name: str, argument: Builder | tuple[Builder, Builder], *reference: Builder
    ) -> Builder:
        kind: Any = function_name.replace("_", " ")
        if not isinstance(argument, tuple):
            raise InputError(f"name the exposure after a |, as in {kind}(Outcome | Exposure)")
        _reject_conditionals(*reference)
        return lambda events: Contrast(kind, *[builder(events) for builder in (*argument, *reference)])

    def compile_accuracy(self, measure: str, test: Builder, condition: Builder) -> Builder:
        _reject_conditionals(test, condition)
        return lambda events: ACCURACY_FUNCTIONS[measure](test(events), condition(events))

    def compile_operation(self, left: Builder, operator: str, right: Builder) -> Builder:
        return lambda terms: _apply_operator(str(operator), left(terms), right(terms))

    def compile_sign(self, sign: str, operand: Builder) -> Builder:
        return operand if sign == "+" else lambda terms: _apply_operator("*", Fraction(-1), operand(terms))


def _apply_operator(operator: Any, left: Operand, right: Operand) -> Operand:
    """Return `left operator right`. Constants are folded, so that 1/3 is one number."""
    arithmetic = Arithmetic(operator, left, right)  # Also rejects division by zero.
    if not (isinstance(left, Fraction) and isinstance(right, Fraction)):
        return arithmetic
    value: Fraction = {"+": add, "-": sub, "*": mul, "/": truediv}[operator](left, right)
    if max(abs(value.numerator), value.denominator) > 10**MAX_EXPONENT:
        raise LimitError(f"the numbers in a query may come to at most {MAX_EXPONENT} digits; round them")
    return value


def _reject_conditionals(*operands: object) -> None:
    if any(isinstance(operand, tuple) for operand in operands):
        raise InputError("| means 'given' and cannot stand inside a formula; write OR for either of two")


@cache
def _get_parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr", lexer="basic", start=["start", "sum"], transformer=_ShapeCompiler())


@lru_cache(maxsize=4096)
def compile_shape(shape: str, start: str = "start") -> Callable[[Iterator[Any]], Quantity]:
    """Return the builder for `shape`, parsed from the rule `start`. Raises lark's UnexpectedToken."""
    builder: Any = _get_parser().parse(shape, start)
    return builder
