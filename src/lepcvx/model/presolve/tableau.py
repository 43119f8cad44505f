"""Linear equations on the probability simplex, solved in exact integer arithmetic.

A floating-point solver's tolerances cannot decide whether figures conflict in the thirteenth decimal, or
force a cell to zero. One study is small enough to decide exactly.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import gcd

# After this many pivots per basic row, the dual simplex method switches to Bland's rule.
MAX_STEEPEST_PIVOTS_PER_ROW = 20


class Tableau:
    """The equations `coefficients @ q = value` with q >= 0. A row holds its coefficients, then its value."""

    def __init__(self, rows: Sequence[list[int]]) -> None:
        self.rows = list(rows)
        # For each row, the bitset of the original rows that it combines.
        self.origins = [1 << index for index in range(len(rows))]
        # The basic column of each independent row.
        self.basis: dict[int, int] = {}
        self.inconsistent_row: int | None = None
        for index in range(len(rows)):
            row = self.rows[index]
            leading_coefficient = next(filter(None, row[:-1]), 0)
            if leading_coefficient:
                self._pivot_on(index, row.index(leading_coefficient))
            elif row[-1] and self.inconsistent_row is None:
                self.inconsistent_row = index

    def find_blocking_row(self) -> int | None:
        """Return a row that proves that no solution has q > 0, or None if one does.

        The row's coefficients are nonnegative. If its value is 0 it forces its columns to zero, and
        otherwise the equations are infeasible. This is the dual simplex method, with every nonbasic column
        held at an infinitesimal positive value.
        """
        if self.inconsistent_row is not None:
            return self.inconsistent_row
        remaining_pivots = MAX_STEEPEST_PIVOTS_PER_ROW * len(self.basis)
        while True:
            infeasible_rows = [index for index in self.basis if self._is_infeasible(index)]
            if not infeasible_rows:
                return None
            index = min(infeasible_rows, key=self.basis.__getitem__)
            coefficients = self.rows[index][:-1]
            entering_coefficient = min(coefficients)
            if entering_coefficient >= 0:
                return index
            remaining_pivots -= 1
            if remaining_pivots < 0:  # The steepest column is faster, but only Bland's rule cannot cycle.
                entering_coefficient = next(value for value in coefficients if value < 0)
            self._pivot_on(index, coefficients.index(entering_coefficient))

    def find_interior_point(self) -> list[Fraction]:
        """Return a strictly positive solution. `find_blocking_row` must have returned None."""
        row_sums = {index: sum(self.rows[index][:-1]) for index in self.basis}
        nonbasic_value = min(
            Fraction(self.rows[index][-1], row_sum) for index, row_sum in row_sums.items() if row_sum > 0
        )
        point = [nonbasic_value] * (len(self.rows[0]) - 1)
        for index, column in self.basis.items():
            row = self.rows[index]
            point[column] += (row[-1] - nonbasic_value * row_sums[index]) / row[column]
        return point

    def find_fixed_ratio(self, numerator: Sequence[int], denominator: Sequence[int]) -> Fraction | None:
        """Return (numerator @ q) / (denominator @ q) if the equations determine it, else None."""
        pairs = list(zip(self._reduce_form(numerator), self._reduce_form(denominator), strict=True))
        ratio = next((dividend / divisor for dividend, divisor in pairs if divisor), None)
        if ratio is None or any(dividend != ratio * divisor for dividend, divisor in pairs):
            return None
        return ratio

    def _reduce_form(self, form: Sequence[int]) -> list[Fraction]:
        """Return `form` as a row with its basic columns eliminated."""
        reduced = [Fraction(value) for value in (*form, 0)]
        for index, column in self.basis.items():
            row = self.rows[index]
            if factor := reduced[column] / row[column]:
                reduced = [value - factor * entry for value, entry in zip(reduced, row, strict=True)]
        return reduced

    def _is_infeasible(self, index: int) -> bool:
        """Return whether the row's basic variable is nonpositive at infinitesimal nonbasic values."""
        row = self.rows[index]
        return row[-1] < 0 if row[-1] else sum(row) > 0

    def _pivot_on(self, index: int, column: int) -> None:
        rows = self.rows
        if rows[index][column] < 0:
            rows[index] = [-value for value in rows[index]]
        pivot_row = rows[index]
        for other_index, row in enumerate(rows):
            if row[column] and other_index != index:
                rows[other_index] = eliminate_column(row, pivot_row, column)
                self.origins[other_index] |= self.origins[index]
        self.basis[index] = column


def eliminate_column(row: list[int], pivot_row: list[int], column: int) -> list[int]:
    """Return a positive multiple of `row` minus the multiple of `pivot_row` that zeroes `column`."""
    pivot = abs(pivot_row[column])
    factor = -row[column] if pivot_row[column] < 0 else row[column]
    row = [pivot * value - factor * entry for value, entry in zip(row, pivot_row, strict=True)]
    divisor = gcd(*row)
    return [value // divisor for value in row] if divisor > 1 else row
