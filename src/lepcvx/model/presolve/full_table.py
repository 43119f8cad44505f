"""Studies that list the cells of one contingency table. Such figures are consistent, so skip the presolve."""

from dataclasses import dataclass
from math import lcm

import numpy as np

from lepcvx.evidence import ALWAYS, And, Figure, Formula, Is, Not, Probability, Study
from lepcvx.evidence.formula import MAX_LEVELS
from lepcvx.model.domain import BoolArray, Domain, FloatArray, IntArray, Scope, sum_by_group
from lepcvx.model.partition import Partition
from lepcvx.model.presolve.feasible_set import FeasibleSet, SparseQuotientRows, TightnessTest

# The code of a formula that does not select exactly one level of one variable.
NO_LEVEL = -1


@dataclass(frozen=True, eq=False)
class FullTable(FeasibleSet):
    """A single distribution, with one cell for each listed outcome. Unlisted outcomes have probability 0."""

    partition: Partition
    figures: tuple[Figure, ...]
    fixed_distribution: FloatArray
    support_mask: BoolArray
    cohort_mask: BoolArray
    # All False, since the unlisted outcomes have no cell.
    unlisted_mask: BoolArray
    # The cell index of each figure.
    figure_cells: IntArray
    rounding_note: None = None

    @property
    def is_saturated(self) -> bool:
        return True

    @property
    def has_inequalities(self) -> bool:
        return False

    @property
    def figure_bounds(self) -> FloatArray:
        return self.fixed_distribution[self.figure_cells, None].repeat(2, axis=1)

    @property
    def figure_efficiencies(self) -> FloatArray:
        return np.ones(len(self.figures))

    def build_figure_rows(self) -> SparseQuotientRows:
        figure_count = len(self.figures)
        return SparseQuotientRows(
            numerator=(np.ones(figure_count), np.arange(figure_count), self.figure_cells),
            denominator=(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp)),
            is_unconditional=np.ones(figure_count, dtype=bool),
        )

    def find_active_figures(self, is_tight: TightnessTest) -> BoolArray:
        return np.ones(len(self.figures), dtype=bool)

    def compute_cohort_masses(self, outcomes: IntArray, masses: FloatArray) -> FloatArray:
        return masses

    def split_measurements(
        self, outcomes: IntArray, masses: FloatArray, is_tight: TightnessTest
    ) -> tuple[int, FloatArray]:
        return len(outcomes), np.zeros((0, self.partition.cell_count))

    def find_measured_tables(
        self,
        domain: Domain,
        scope: Scope,
        tables: FloatArray,
        outcomes: IntArray,
        masses: FloatArray,
        is_tight: TightnessTest,
    ) -> BoolArray:
        return np.ones(len(tables), dtype=bool)


class FullTableDetector:
    """Recognises full tables among the studies on one domain."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        # Keyed by id(), since subject-level data repeats a few literals in thousands of figures.
        self._literal_codes: dict[int, int] = {}

    def detect_table(self, study: Study) -> FullTable | None:
        """Return the table if the figures are distinct outcomes on one scope and sum to 1, else None."""
        events = []
        fractions = []
        for figure in study.figures:
            quantity = figure.quantity
            if not (isinstance(quantity, Probability) and figure.is_equality and figure.low is not None):
                return None
            if quantity.given is not ALWAYS and quantity.given != ALWAYS:
                return None
            events.append(quantity.event.operands if isinstance(quantity.event, And) else (quantity.event,))
            fractions.append(figure.low.as_integer_ratio())
        total = lcm(*(denominator for _, denominator in fractions))
        counts = [numerator * (total // denominator) for numerator, denominator in fractions]
        if sum(counts) != total or len(set(map(len, events))) != 1 or not events[0] or study.within != ALWAYS:
            return None
        variables, levels = np.divmod(np.sort(self._encode_events(events)), MAX_LEVELS)
        scope = tuple(variables[0].tolist())
        if scope[0] == NO_LEVEL or len(set(scope)) < len(scope) or (variables != variables[0]).any():
            return None
        # Flat indices would overflow. The caller's size check rejects such a study.
        if self.domain.count_outcomes(scope) > np.iinfo(np.intp).max:
            return None
        outcomes, figure_cells = np.unique(
            np.ravel_multi_index(levels.T, self.domain.get_shape(scope)), return_inverse=True
        )
        if len(outcomes) < len(figure_cells):
            return None
        distribution = sum_by_group(figure_cells, [count / total for count in counts])
        return FullTable(
            partition=Partition.from_outcomes(scope, outcomes),
            figures=study.figures,
            fixed_distribution=distribution,
            support_mask=distribution > 0,
            cohort_mask=np.ones(len(outcomes), dtype=bool),
            unlisted_mask=np.zeros(len(outcomes), dtype=bool),
            figure_cells=figure_cells,
        )

    def _encode_events(self, events: list[tuple[Formula, ...]]) -> IntArray:
        """Return the code of every literal, shape (events, literals per event)."""
        literals = [literal for event in events for literal in event]
        for key, literal in {id(literal): literal for literal in literals}.items():
            if key not in self._literal_codes:
                self._literal_codes[key] = self._encode_literal(literal)
        codes = np.fromiter(map(self._literal_codes.__getitem__, map(id, literals)), np.intp, len(literals))
        return codes.reshape(len(events), -1)

    def _encode_literal(self, literal: Formula) -> int:
        """Return variable index * MAX_LEVELS + level index, or NO_LEVEL."""
        atom = literal.operand if isinstance(literal, Not) else literal
        if not isinstance(atom, Is):
            return NO_LEVEL
        variable = self.domain.variable_indices[atom.variable]
        levels = self.domain.variables[variable].levels
        matches = [index for index, level in enumerate(levels) if (level in atom.levels) == (atom is literal)]
        return variable * MAX_LEVELS + matches[0] if len(matches) == 1 else NO_LEVEL
