"""The between-study heterogeneity statistic G² (18), which excludes conflict within a study."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import chdtrc, gammaln, xlog1py, xlogy

from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.analysis.ranks import compute_joint_ranks, compute_part_rank
from lepcvx.evidence import And
from lepcvx.model.domain import FloatArray, IntArray, sum_by_group
from lepcvx.model.model import Model
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.solve.driver import find_optimum
from lepcvx.solve.settings import GAP_TOLERANCE, MIN_DIVISOR
from lepcvx.summary import HeterogeneityTest

# From this expected count on, a cell's contribution to G² has its asymptotic chi-squared mean.
MIN_ASYMPTOTIC_COUNT = 12
# The binomial sum for a cell with a smaller expected count is truncated at this count.
MAX_SUMMED_COUNT = 40


@dataclass(frozen=True, eq=False)
class HeterogeneityAnalysis:
    """G² and its degrees of freedom per connected component, which is identified by its root clique.

    A part index refers to `model.parts.scopes`, which lists the ratios after the parts.
    """

    support: OptimumSupport

    @property
    def model(self) -> Model:
        return self.support.model

    @cached_property
    def roots(self) -> IntArray:
        """The root clique of each part."""
        return np.array(self.model.tree.roots)[self.model.part_cliques]

    @property
    def statistics(self) -> FloatArray:
        """Each part's contribution to G²."""
        return self._statistics_and_df[0]

    @property
    def df(self) -> IntArray:
        """The degrees of freedom, indexed by root clique."""
        return self._statistics_and_df[1]

    @cached_property
    def test(self) -> HeterogeneityTest:
        statistic = float(self.statistics.sum())
        df = int(self.df.sum())
        p_value = float(chdtrc(df, statistic / self._compute_inflation())) if df else None
        return HeterogeneityTest(statistic, df, p_value)

    def select_statistics(self, part_indices: IntArray) -> tuple[FloatArray, int]:
        """Return G² per study of `part_indices`, and the degrees of freedom of their components.

        If the parts are a subset of their components, the statistics are rescaled to the components' total.
        """
        roots = np.unique(self.roots[part_indices])
        _, groups = np.unique(self.model.parts.study_indices[part_indices], return_inverse=True)
        statistics = sum_by_group(groups, self.statistics[part_indices])
        component_total = self.statistics[np.isin(self.roots, roots)].sum()
        return statistics * component_total / max(statistics.sum(), MIN_DIVISOR), int(self.df[roots].sum())

    @cached_property
    def _statistics_and_df(self) -> tuple[FloatArray, IntArray]:
        parts = self.model.parts
        statistics = 2 * parts.total_size * self.support.optimum.objective_contributions
        df = np.zeros(len(self.model.tree.cliques), np.intp)
        # Part indices by root clique and then by study index.
        components: dict[int, dict[int, list[int]]] = {}
        for index, (root, study_index) in enumerate(
            zip(self.roots.tolist(), parts.study_indices.tolist(), strict=True)
        ):
            components.setdefault(root, {}).setdefault(study_index, []).append(index)

        compared_indices = []
        for root, studies in components.items():
            for part_indices in studies.values():
                if len(studies) == 1:
                    statistics[part_indices] = 0
                    continue
                rank_sum = sum(compute_part_rank(self.support, index) for index in part_indices)
                study_rank = rank_sum
                if len(part_indices) > 1 and self._has_overlap(part_indices):
                    study_rank = int(compute_joint_ranks(self.support, part_indices).sum())
                if study_rank < rank_sum and statistics[part_indices].any():
                    # Subtract the conflict among the study's parts.
                    submodel = self.model.extract_submodel(part_indices)
                    within_study = 2 * submodel.parts.total_size * find_optimum(submodel).objective
                    statistics[part_indices] *= max(1 - within_study / statistics[part_indices].sum(), 0)
                df[root] += study_rank
                compared_indices += part_indices
        if not compared_indices:
            return statistics, df
        # A positive G² implies a degree of freedom, even if it is on a boundary that the ranks do not show.
        is_positive = sum_by_group(self.roots, statistics, len(df)) > 2 * parts.total_size * GAP_TOLERANCE
        return statistics, np.maximum(df - compute_joint_ranks(self.support, compared_indices), is_positive)

    def _has_overlap(self, part_indices: list[int]) -> bool:
        """Return whether two of a study's parts could measure the same quantity."""
        parts = self.model.parts
        domain = self.model.domain
        scopes = [parts.scopes[index] for index in part_indices]
        if sum(map(len, scopes)) == len(set().union(*scopes)):
            return False
        if max(part_indices) >= len(parts.members):
            return True
        cohorts = [parts.members[index].study.within for index in part_indices]
        intersections = (And(pair) for pair in combinations(cohorts, 2))
        return any(domain.evaluate_bitset(formula, domain.get_scope([formula])) for formula in intersections)

    def _compute_inflation(self) -> float:
        """Return E[G²] / df, at least 1, allowing for table cells with small expected counts."""
        parts = self.model.parts
        component_sizes = sum_by_group(self.roots[: len(parts.members)], parts.sizes, len(self.df))
        widest_scopes = {
            (part.study_index, part.study.within): set(part.scope)
            for part in sorted(parts.members, key=lambda part: len(part.scope))
        }
        expected_counts = []
        size_fractions = []
        for part, size, root in zip(parts.members, parts.sizes, self.roots, strict=False):
            # Subjects with missing values add no cells to their study's table.
            is_marginal = set(part.scope) < widest_scopes[part.study_index, part.study.within]
            if part.feasible_set.fixed_distribution is not None and self.df[root] and not is_marginal:
                masses = part.feasible_set.compute_cohort_masses(*self.support.get_marginal(part.scope))
                counts = size * masses / masses.sum()
                small_counts = counts[(counts > 0) & (counts < MIN_ASYMPTOTIC_COUNT)]
                expected_counts.append(small_counts)
                size_fractions.append(np.full(len(small_counts), size / component_sizes[root]))
        if not expected_counts:
            return 1.0
        excess = _compute_excess_deviance(concatenate_flat(expected_counts), concatenate_flat(size_fractions))
        return max(1.0, 1 + excess / self.df.sum())


def _compute_excess_deviance(expected_counts: FloatArray, size_fractions: FloatArray) -> float:
    """Return the exact minus the asymptotic mean deviance, summed over cells.

    Given a cell's total over all studies, one study's count is binomial, with probability `size_fractions`.
    """
    totals = np.maximum(np.rint(expected_counts / size_fractions), 1)
    # Complex keys deduplicate the pairs (total, fraction).
    pairs, multiplicities = np.unique(totals + 1j * size_fractions, return_counts=True)
    total = pairs.real[:, None]
    fraction = pairs.imag[:, None]
    count = np.arange(1, MAX_SUMMED_COUNT + 1)
    remainder = np.maximum(total - count, 0)
    pmf = np.exp(
        gammaln(total + 1)
        - gammaln(count + 1)
        - gammaln(remainder + 1)
        + xlogy(count, fraction)
        + xlog1py(remainder, -fraction)
    )
    mean_deviances = 2 * (pmf * (count <= total) * count * np.log(count / total / fraction)).sum(axis=1)
    return float(multiplicities @ (mean_deviances - (1 - fraction[:, 0])))
