"""The interface shared by a full table and a polytope: the distributions that one part's figures allow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from lepcvx.evidence import Figure
from lepcvx.model.domain import BoolArray, Domain, FloatArray, IntArray, Scope
from lepcvx.model.partition import Partition

# The values, row indices and cell indices of a sparse matrix's nonzeros.
type Triplets = tuple[FloatArray, IntArray, IntArray]
# Whether an inequality is tight at the optimum, given its index among the set's own constraint rows.
type TightnessTest = Callable[[int], bool]


class SparseQuotientRows(NamedTuple):
    """One quotient of cell masses per figure. An unconditional row has no denominator entries."""

    numerator: Triplets
    denominator: Triplets
    is_unconditional: BoolArray


class FeasibleSet(ABC):
    """The distributions over the cells of `partition` that satisfy `figures`.

    Several methods take the pooled marginal on the set's scope: `outcomes` holds the flat indices of its
    support, and `masses` their probabilities.
    """

    partition: Partition
    figures: tuple[Figure, ...]
    # The distribution over the cells, if the figures determine it.
    fixed_distribution: FloatArray | None
    # The cells that can have positive probability.
    support_mask: BoolArray
    # The cells of the recruited cohort, which is usually all of them.
    cohort_mask: BoolArray
    # The cells that a table omits because their count is 0. Each of their outcomes counts as a figure. A
    # reported count of 0 is one figure, however many outcomes it excludes.
    unlisted_mask: BoolArray
    # The message for the user, if some figures were relaxed to their rounding intervals.
    rounding_note: str | None

    @property
    @abstractmethod
    def is_saturated(self) -> bool:
        """Whether the figures give the probability of every outcome on the scope directly."""

    @property
    @abstractmethod
    def has_inequalities(self) -> bool:
        """Whether any constraint row is an inequality."""

    @property
    @abstractmethod
    def figure_bounds(self) -> FloatArray:
        """The lower and upper bound of each figure's quotient, shape (figures, 2). Infinite if absent."""

    @property
    @abstractmethod
    def figure_efficiencies(self) -> FloatArray:
        """The information per subject of each figure, relative to a binomial proportion."""

    @abstractmethod
    def build_figure_rows(self) -> SparseQuotientRows:
        """Return each figure as a quotient of cell masses, with denominator 1 on its condition."""

    @abstractmethod
    def find_active_figures(self, is_tight: TightnessTest) -> BoolArray:
        """Return which figures are equalities or tight inequalities."""

    @abstractmethod
    def compute_cohort_masses(self, outcomes: IntArray, masses: FloatArray) -> FloatArray:
        """Return the pooled mass of each category that the figures distinguish within the cohort."""

    @abstractmethod
    def split_measurements(
        self, outcomes: IntArray, masses: FloatArray, is_tight: TightnessTest
    ) -> tuple[int, FloatArray]:
        """Return the number of masses that the figures determine directly, and rows for the remainder.

        That number plus the rank of the rows is the dimension measured on the pooled support, including
        the total mass.
        """

    @abstractmethod
    def find_measured_tables(
        self,
        domain: Domain,
        scope: Scope,
        tables: FloatArray,
        outcomes: IntArray,
        masses: FloatArray,
        is_tight: TightnessTest,
    ) -> BoolArray:
        """Return which rows of `tables` lie in the span of the active figures.

        `tables` has shape (tables, outcomes on `scope`), and each row has pooled mean zero. `scope` is a
        subset of the set's scope.
        """
