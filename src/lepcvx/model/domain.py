"""The variables' joint outcomes, and the evaluation of formulas on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from lepcvx.evidence import And, AtLeast, Formula, Is, Not, Variable, collect_variable_names

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
# Variable indices, ascending. A table on a scope has one axis for each, so axes never need transposing.
type Scope = tuple[int, ...]

MAX_LISTED_VARIABLES = 30


@dataclass(frozen=True)
class Domain:
    """The declared variables. An outcome on a scope is a flat, row-major index into a table on that scope."""

    variables: tuple[Variable, ...]

    @cached_property
    def variable_indices(self) -> dict[str, int]:
        return {variable.name: index for index, variable in enumerate(self.variables)}

    @cached_property
    def level_counts(self) -> tuple[int, ...]:
        return tuple(len(variable.levels) for variable in self.variables)

    def get_scope(self, formulas: Iterable[Formula]) -> Scope:
        """Return the variables that `formulas` mention."""
        names = {name for formula in formulas for name in collect_variable_names(formula)}
        return tuple(sorted(self.variable_indices[name] for name in names))

    def get_shape(self, scope: Scope) -> tuple[int, ...]:
        return tuple([self.level_counts[index] for index in scope])

    def count_outcomes(self, scope: Iterable[int]) -> int:
        return prod([self.level_counts[index] for index in scope])

    def format_names(self, scope: Iterable[int]) -> str:
        """Return the variables' names for a message, truncated after MAX_LISTED_VARIABLES."""
        names = [self.variables[index].name for index in sorted(scope)]
        omitted_count = len(names) - MAX_LISTED_VARIABLES
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        return ", ".join(names[:MAX_LISTED_VARIABLES]) + suffix

    def expand_dims(self, table: NDArray, scope: Scope, target_scope: Scope) -> NDArray:
        """Reshape a `table` on `scope` to broadcast against one on its superset `target_scope`."""
        return table.reshape([self.level_counts[index] if index in scope else 1 for index in target_scope])

    def embed_outcomes(self, outcomes: IntArray, scope: Scope, target_scope: Scope) -> IntArray:
        """Map `outcomes` on `scope` to its superset `target_scope`, with the other variables at level 0."""
        if not scope:
            return outcomes
        strides = [self.count_outcomes(target_scope[target_scope.index(index) + 1 :]) for index in scope]
        return strides @ np.array(np.unravel_index(outcomes, self.get_shape(scope)))

    def evaluate_bitset(self, formula: Formula, scope: Scope) -> int:
        """Return the truth table with one bit per outcome. On small scopes it is much faster than arrays."""
        shape = self.get_shape(scope)
        all_bits = (1 << prod(shape)) - 1

        def evaluate_node(node: Formula) -> int:
            if isinstance(node, Is):
                index = self.variable_indices[node.variable]
                bits = 0
                for level in node.levels:
                    level_index = self.variables[index].levels.index(level)
                    bits |= _get_level_bits(shape, scope.index(index), level_index, level_index + 1)
                return bits
            if isinstance(node, AtLeast):
                index = self.variable_indices[node.variable]
                # The cut-off must be one of the variable's: see Evidence.extend_cutoffs.
                level_index = self.variables[index].cuts.index(node.cut) + 1
                return _get_level_bits(shape, scope.index(index), level_index, self.level_counts[index])
            if isinstance(node, Not):
                return all_bits ^ evaluate_node(node.operand)
            is_conjunction = isinstance(node, And)
            bits = all_bits if is_conjunction else 0
            for operand in node.operands:
                bits = bits & evaluate_node(operand) if is_conjunction else bits | evaluate_node(operand)
            return bits

        return evaluate_node(formula)

    def evaluate_formula(self, formula: Formula, scope: Scope) -> BoolArray:
        """Return the truth table as an array with one axis per variable of `scope`."""
        bits = self.evaluate_bitset(formula, scope)
        return unpack_bits(bits, self.count_outcomes(scope)).reshape(self.get_shape(scope))


def get_reduction_axes(scope: Scope, target_scope: Scope) -> tuple[int, ...]:
    """Return the axes to reduce so that a table on `scope` becomes one on `target_scope`."""
    return tuple([axis for axis, index in enumerate(scope) if index not in target_scope])


def sum_by_group(
    groups: IntArray | Sequence[int], values: NDArray | Sequence[float], min_length: int = 0
) -> FloatArray:
    """Return the sum of `values` for each index in `groups`, as floats even if the input is empty."""
    return np.bincount(groups, values, min_length).astype(float, copy=False)


def pack_bits(table: BoolArray) -> int:
    """Return the bitset whose bit i is element i of the flattened `table`."""
    return int.from_bytes(np.packbits(table, axis=None, bitorder="little").tobytes(), "little")


def unpack_bits(bits: int, count: int) -> BoolArray:
    """Return the lowest `count` bits as an array. The inverse of `pack_bits`."""
    packed = np.frombuffer(bits.to_bytes((count + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)


@lru_cache(maxsize=256)
def _get_level_bits(shape: tuple[int, ...], axis: int, start: int, stop: int) -> int:
    """Return the bitset of the outcomes whose level on `axis` is in range(start, stop)."""
    table = np.zeros((prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])), dtype=bool)
    table[:, start:stop] = True
    return pack_bits(table)
