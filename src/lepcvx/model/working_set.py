"""The working set: the entries that the solver optimises over, with their cached maps to cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from lepcvx.errors import LimitError
from lepcvx.model.domain import BoolArray, IntArray
from lepcvx.model.entry_layout import EntryLayout
from lepcvx.model.marginalization import MarginalizationMatrix
from lepcvx.model.model import Model
from lepcvx.model.partition import PartitionStack

# The limit on dense rows times entries, summed over cliques. A Newton step holds about five such arrays.
MAX_DENSE_ELEMENTS = 5 * 10**7


@dataclass(frozen=True, eq=False)
class WorkingSet(EntryLayout):
    """An entry layout that caches one marginalization matrix per partition stack."""

    _marginalizations: dict[PartitionStack, MarginalizationMatrix] = field(
        default_factory=dict, init=False, repr=False
    )
    # Holds only the latest result of `get_gather_indices`.
    _gather_cache: dict[bytes, list[tuple[int, IntArray]]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def from_masks(cls, model: Model, masks: Sequence[BoolArray]) -> Self:
        """Return the entries selected by `masks`, one per clique."""
        return cls(model, tuple(np.flatnonzero(mask) for mask in masks))

    @classmethod
    def from_possible_outcomes(cls, model: Model) -> Self:
        return cls.from_masks(model, [table == 0 for table in model.log_support])

    def select_entries(self, mask: BoolArray) -> WorkingSet:
        """Return the subset selected by `mask`, a vector over the entries."""
        if mask.all():
            return self
        pairs = zip(self.outcomes, self.links, strict=True)
        return WorkingSet(self.model, tuple(outcomes[mask[link.span]] for outcomes, link in pairs))

    def get_marginalization(self, partitions: PartitionStack) -> MarginalizationMatrix:
        if partitions not in self._marginalizations:
            assignment = self.model.get_assignment(partitions)
            self._marginalizations[partitions] = MarginalizationMatrix(self, assignment)
        return self._marginalizations[partitions]

    def clear_cache(self) -> None:
        """Drop the matrices, whose reference cycle with self would hold memory until a garbage collection."""
        self._marginalizations.clear()

    def get_gather_indices(self, row_mask: BoolArray) -> list[tuple[int, IntArray]]:
        """Return (clique, indices) pairs that read the polytope rows in `row_mask` at the clique's entries.

        The indices have shape (rows, entries) and point into the flattened blocks of the polytope batch.
        """
        key = row_mask.tobytes()
        if key not in self._gather_cache:
            batch = self.model.parts.polytope_batch
            entry_cells = self.get_marginalization(batch.partitions).entry_cells
            polytope_cliques = np.zeros(len(batch.polytopes), dtype=np.intp)
            polytope_slots = np.zeros(len(batch.polytopes), dtype=np.intp)
            for clique, (indices, _) in entry_cells.items():
                polytope_cliques[indices] = clique
                polytope_slots[indices] = np.arange(len(indices))
            rows = np.flatnonzero(row_mask)
            rows = rows[np.argsort(polytope_cliques[batch.row_polytopes[rows]], kind="stable")]
            polytopes = batch.row_polytopes[rows]
            bounds = np.searchsorted(polytope_cliques[polytopes], np.arange(len(self.outcomes) + 1)).tolist()
            shifts = (batch.flat_row_offsets[rows] - batch.cell_offsets[polytopes])[:, None]
            slots = polytope_slots[polytopes]
            self._gather_cache.clear()
            self._gather_cache[key] = [
                (clique, shifts[start:stop] + entry_cells[clique][1][slots[start:stop]])
                for clique, (start, stop) in enumerate(pairwise(bounds))
                if stop > start
            ]
        return self._gather_cache[key]

    @cached_property
    def interaction_values(self) -> dict[int, BoolArray]:
        """The interaction terms at each entry, for the cliques whose rows are cheaper condensed."""
        return {
            clique: basis.evaluate_terms(self.outcomes[clique])
            for clique, basis in self.model.interactions.items()
            if basis.should_condense(len(self.outcomes[clique]))
        }


def validate_working_set_size(model: Model, entry_counts: Sequence[int]) -> None:
    """Raise LimitError if the dense rows over `entry_counts` entries per clique would be too large."""
    sizes = [entries * rows for entries, rows in zip(entry_counts, model.dense_row_counts, strict=True)]
    if sum(sizes) > MAX_DENSE_ELEMENTS:
        clique = int(np.argmax(sizes))
        names = model.domain.format_names(model.tree.cliques[clique])
        raise LimitError(
            f"the evidence would keep {entry_counts[clique]:,} outcomes of {names} in play, and figures "
            f"times outcomes comes to {sum(sizes):,}, past the limit of {MAX_DENSE_ELEMENTS:,}. "
            "Pool fewer variables at a time."
        )
