"""The options of a pooling run and the requested outputs, validated before any solve."""

import re
from dataclasses import dataclass, fields
from math import prod

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import Evidence, Query, Variable
from lepcvx.formats.names import QUOTED_PATTERN
from lepcvx.formats.selection import split_studies
from lepcvx.formats.text.quantities import QuantityParser
from lepcvx.summary import Method, ProgressCallback, SelectionRule, TieBreak, Weighting, ignore_progress

MAX_TABLE_CELLS = 1024
MAX_SUBGROUPS = 100


@dataclass(frozen=True)
class PoolingOptions:
    """The solver options. `lepcvx.pool` documents each field."""

    bias: float
    tie_break: TieBreak
    method: Method
    level: float
    max_iterations: int
    as_written: bool
    progress: ProgressCallback

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # `progress` is not part of a stored result, and is often a lambda, which cannot be pickled.
        return PoolingOptions, (*(getattr(self, field.name) for field in fields(self)[:-1]), ignore_progress)

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"the level must lie between 0 and 1, not {self.level:g}. For 95%, give 0.95.")
        if self.tie_break not in ("maxent", "centre"):
            raise InputError(f"the tie-break must be maxent or centre, not {self.tie_break!r}.")
        if self.method not in ("conic", "iterative"):
            raise InputError(f"the method must be conic or iterative, not {self.method!r}.")
        if self.method == "iterative" and self.tie_break == "centre":
            raise InputError("the iterative method takes no tie-break. Use the conic method for `centre`.")
        if self.max_iterations < 1:
            raise InputError("the iterative method needs at least 1 iteration.")

    @property
    def rule(self) -> SelectionRule:
        """The rule that selects one distribution among the optima."""
        if self.bias:
            return "bias"
        return "iterative" if self.method == "iterative" else self.tie_break


@dataclass(frozen=True)
class TableRequest:
    """A conditional probability table of `outcome` given `parents`."""

    outcome: Variable
    parents: tuple[Variable, ...]


@dataclass(frozen=True)
class SummaryRequest:
    """The queries and the optional analyses to include in the summary."""

    queries: tuple[Query, ...]
    intervals: bool
    leave_one_out: bool
    table: TableRequest | None
    agreement: bool
    weights: Weighting
    # The attribute that defines the subgroups, and the evidence for each of its values.
    subgroup: str | None
    subgroups: dict[str, Evidence]

    def __post_init__(self) -> None:
        if self.weights not in ("size", "random"):
            raise InputError(f"the weights must be size or random, not {self.weights!r}.", option="weights")


def split_subgroups(evidence: Evidence, attribute: str | None) -> dict[str, Evidence]:
    """Return the evidence for each value of `attribute`, or no subgroups if that is None."""
    subgroups = {} if attribute is None else split_studies(evidence, attribute)
    if len(subgroups) > MAX_SUBGROUPS:
        raise LimitError(
            f"{attribute} has {len(subgroups):,} values, and the limit is {MAX_SUBGROUPS} subgroups. "
            "Group its values in a new attribute.",
            option="subgroup",
        )
    return subgroups


def parse_table_request(text: str, variables: tuple[Variable, ...]) -> TableRequest:
    """Parse `text` of the form "Y | A, B" or "P(Y | A, B)"."""
    unwrapped = re.sub(r"^\s*pr?\s*\((.*)\)\s*$", r"\1", text, flags=re.IGNORECASE)
    parser = QuantityParser(variables)
    side_texts = re.findall(rf"(?:{QUOTED_PATTERN}|[^|])++", unwrapped)
    try:
        sides = [parser.parse_variable_list(side_text) for side_text in side_texts]
    except InputError as error:
        raise InputError(f"in the table {text!r}, {error.message}") from None
    if len(sides) != 2 or len(sides[0]) != 1 or not sides[1]:
        raise InputError(
            f"cannot read the table {text!r}. Name one variable and then its parents: 'Y | A, B'."
        )
    table_variables = sides[0] + sides[1]
    if len(set(table_variables)) < len(table_variables):
        raise InputError(f"the table {text!r} names a variable twice. Name each once.")
    if prod(len(variable.levels) for variable in table_variables) > MAX_TABLE_CELLS:
        raise LimitError(f"the table {text!r} has more than {MAX_TABLE_CELLS:,} cells. Name fewer parents.")
    return TableRequest(table_variables[0], tuple(table_variables[1:]))
