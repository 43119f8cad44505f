"""A full contingency table as a study."""

from collections.abc import Sequence
from fractions import Fraction

from lepcvx.errors import Source
from lepcvx.evidence import And, Figure, Formula, Is, Not, Probability, Study, Variable

# For each variable, an index into `order_levels(variable)`, or None if it was not measured.
type CellIndex = tuple[int | None, ...]
# The count of each cell, and the first row that contributes to it.
type CellCounts = dict[CellIndex, tuple[int, Source]]


def order_levels(variable: Variable) -> tuple[str, ...]:
    """Return the levels in the order of a study's figures: true before false, otherwise as declared."""
    return variable.levels[::-1] if variable.is_boolean else variable.levels


class ContingencyStudyBuilder:
    """Builds studies on subsets of `variables`. They share their formulas, which keeps large tables cheap."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._level_formulas: list[list[Formula]] = [
            [Is(variable.name), Not(Is(variable.name))]
            if variable.is_boolean
            else [variable.is_(level) for level in variable.levels]
            for variable in variables
        ]
        self._probabilities: dict[CellIndex, Probability] = {}

    def build_study(self, name: str, cells: CellCounts, group: str | None) -> Study:
        """Build a study from `cells`, which all measure the same variables.

        A cell with count 0 needs no figure, since the other figures sum to 1.
        """
        size = sum(count for count, _ in cells.values())
        proportions = {count: Fraction(count, size) for count, _ in cells.values() if count}
        figures = tuple(
            Figure(
                self._get_probability(cell),
                proportions[count],
                proportions[count],
                out_of=size,
                source=source,
            )
            for cell, (count, source) in sorted(cells.items())
            if count
        )
        first_source = min((source for _, source in cells.values()), key=lambda source: source.line)
        return Study(name, Fraction(size), figures, group, first_source)

    def _get_probability(self, cell: CellIndex) -> Probability:
        if cell not in self._probabilities:
            pairs = zip(self._level_formulas, cell, strict=True)
            operands = tuple(formulas[level] for formulas, level in pairs if level is not None)
            self._probabilities[cell] = Probability(And(operands))
        return self._probabilities[cell]
