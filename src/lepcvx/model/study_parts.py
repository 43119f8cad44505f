"""The data that are pooled: the parts of each study, and the contrasts reported with confidence limits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Self

import numpy as np

from lepcvx.evidence import ALWAYS, Contrast, Figure, Study, collect_formulas
from lepcvx.model.domain import Domain, FloatArray, IntArray, Scope
from lepcvx.model.partition import NO_CELL, Partition, PartitionStack
from lepcvx.model.polytope_batch import PolytopeBatch, concatenate_flat
from lepcvx.model.presolve.feasible_set import FeasibleSet
from lepcvx.model.presolve.polytope import Polytope, select_polytopes

# Sample size times squared standard error in a balanced 2x2 table. It converts limits to an effective size.
UNIT_VARIANCE = {"odds ratio": 16.0, "risk ratio": 4.0, "risk difference": 1.0}
# From this many polytopes their rows are condensed, and a minority of fixed distributions is then cheaper
# to solve as polytopes too.
MIN_CONDENSED_POLYTOPES = 100


@dataclass(frozen=True, eq=False)
class StudyPart:
    """One part of the published study at `study_index`."""

    study: Study
    study_index: int
    feasible_set: FeasibleSet
    # False for figures that were factored out of another part, whose size N already includes.
    is_counted: bool = True

    @property
    def partition(self) -> Partition:
        return self.feasible_set.partition

    @property
    def scope(self) -> Scope:
        return self.feasible_set.partition.scope


@dataclass(frozen=True, eq=False)
class ContrastEstimate:
    """A ratio or difference with confidence limits, from the published study at `study_index`."""

    figure: Figure
    study_index: int
    scope: Scope

    @classmethod
    def from_figure(cls, domain: Domain, study_index: int, figure: Figure) -> Self:
        return cls(figure, study_index, domain.get_scope(collect_formulas(figure.quantity)))

    @property
    def contrast(self) -> Contrast:
        assert isinstance(self.figure.quantity, Contrast)
        return self.figure.quantity

    @property
    def target(self) -> float:
        """The reported value on the scale of its standard error: logarithmic for a ratio."""
        value = float(self.figure.low or 0)
        return value if self.contrast.kind == "risk difference" else log(value)

    @property
    def effective_size(self) -> float:
        """The size of a balanced 2x2 table with the same standard error."""
        return UNIT_VARIANCE[self.contrast.kind] / self.figure.standard_error**2


@dataclass(frozen=True, eq=False)
class FixedDistributions:
    """The parts whose figures determine their distribution, as a sparse matrix of parts by cells.

    Parts with the same cells share a partition. The arrays have one element per positive probability.
    """

    partitions: PartitionStack
    part_indices: IntArray
    cell_indices: IntArray
    probabilities: FloatArray


@dataclass(frozen=True, eq=False)
class PartCollection:
    """All pooled data. An index into `scopes` runs over `members` and then over `contrasts`."""

    members: tuple[StudyPart, ...]
    contrasts: tuple[ContrastEstimate, ...]

    @cached_property
    def sizes(self) -> FloatArray:
        return np.array([float(part.study.size) for part in self.members])

    @cached_property
    def total_size(self) -> float:
        """N of equation (1). Parts that share subjects each count, so it can exceed the subject count."""
        part_size = self.sizes @ [part.is_counted for part in self.members]
        contrast_size = sum(estimate.effective_size for estimate in self.contrasts)
        return float(part_size + contrast_size or self.sizes.sum() or 1)

    @cached_property
    def weights(self) -> FloatArray:
        return self.sizes / self.total_size

    @cached_property
    def scopes(self) -> list[Scope]:
        return [part.scope for part in self.members] + [estimate.scope for estimate in self.contrasts]

    @cached_property
    def study_indices(self) -> IntArray:
        """The published study of each element of `scopes`."""
        part_studies = [part.study_index for part in self.members]
        return np.array(part_studies + [estimate.study_index for estimate in self.contrasts], np.intp)

    @cached_property
    def recruited_indices(self) -> list[int]:
        """The members that sample a subpopulation."""
        return [index for index, part in enumerate(self.members) if part.study.within != ALWAYS]

    @property
    def is_convex(self) -> bool:
        return not self.recruited_indices and not self.contrasts

    @cached_property
    def _members_by_variable(self) -> dict[int, list[int]]:
        members_by_variable: dict[int, list[int]] = {}
        for index, part in sorted(
            enumerate(self.members), key=lambda item: not item[1].feasible_set.is_saturated
        ):
            for variable in part.scope:
                members_by_variable.setdefault(variable, []).append(index)
        return members_by_variable

    def iter_covering_parts(self, scope: Scope) -> Iterator[int]:
        """Yield the members whose scope contains `scope`. Saturated ones, which measure it all, are first."""
        candidates = self._members_by_variable.get(scope[0], ()) if scope else ()
        return (index for index in candidates if set(scope).issubset(self.members[index].scope))

    @cached_property
    def _polytopes(self) -> dict[int, Polytope]:
        polytopes = select_polytopes(part.feasible_set for part in self.members)
        underdetermined = {
            index: polytope for index, polytope in polytopes.items() if polytope.fixed_distribution is None
        }
        if len(underdetermined) < max(MIN_CONDENSED_POLYTOPES, len(self.members) / 2):
            return underdetermined
        return polytopes

    @cached_property
    def polytope_indices(self) -> list[int]:
        """The members that are solved as polytopes. The others are in `fixed_distributions`."""
        return list(self._polytopes)

    @cached_property
    def polytope_batch(self) -> PolytopeBatch:
        return PolytopeBatch(tuple(self._polytopes.values()))

    @cached_property
    def fixed_distributions(self) -> FixedDistributions | None:
        # Each group lists (member index, labels of the positive cells, their probabilities).
        groups: dict[tuple[Scope, int], list[tuple[int, IntArray, FloatArray]]] = {}
        for index, part in enumerate(self.members):
            distribution = part.feasible_set.fixed_distribution
            if index not in self._polytopes and distribution is not None:
                partition = part.partition
                support = np.flatnonzero(distribution)
                # Studies with one measurement pattern share one `labels` array.
                key = (partition.scope, 0 if partition.is_sparse else id(partition.labels))
                labels = partition.labels[support] if partition.is_sparse else support
                groups.setdefault(key, []).append((index, labels, distribution[support]))
        if not groups:
            return None
        partitions = []
        part_indices = []
        cell_indices = []
        cell_offset = 0
        for group in groups.values():
            partition = self.members[group[0][0]].partition
            used_labels, cells = np.unique(
                concatenate_flat(labels for _, labels, _ in group), return_inverse=True
            )
            if partition.is_sparse:
                partitions.append(Partition.from_outcomes(partition.scope, used_labels))
            else:
                new_labels = np.full(partition.cell_count, NO_CELL)
                new_labels[used_labels] = np.arange(len(used_labels))
                partitions.append(Partition(partition.scope, len(used_labels), new_labels[partition.labels]))
            part_indices += [np.full(len(labels), index) for index, labels, _ in group]
            cell_indices.append(cell_offset + cells)
            cell_offset += len(used_labels)
        return FixedDistributions(
            PartitionStack.from_partitions(partitions),
            concatenate_flat(part_indices),
            concatenate_flat(cell_indices),
            concatenate_flat(probabilities for group in groups.values() for _, _, probabilities in group),
        )

    def select_parts(self, indices: Collection[int]) -> PartCollection:
        """Return the members and contrasts at these `indices` into `scopes`."""
        member_count = len(self.members)
        return PartCollection(
            tuple(self.members[index] for index in indices if index < member_count),
            tuple(self.contrasts[index - member_count] for index in indices if index >= member_count),
        )
