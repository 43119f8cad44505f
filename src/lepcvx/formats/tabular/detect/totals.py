"""Totals among rows that are studies. They are found by their sums, and so in any language."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from lepcvx.formats.tabular.cells import is_summary_label

# A row's counts, with None for a missing one.
type RowCounts = Sequence[int | None]

# Small counts sum to one another by chance, so a total needs this many nonzero terms.
_MIN_TERMS = 3
# The same for a row with a serial label, which suggests a study.
MIN_TERMS_FOR_SERIAL_LABEL = 9
# A manually entered total may be wrong in this fraction of its columns.
_MAX_MISMATCH_FRACTION = 0.25


def is_serial_label(label: str) -> bool:
    """Return whether `label` numbers or dates its row, as "C", "III", "S4" and "Smith 2004" do."""
    is_numbered = re.search(r"\d|\b[a-z]$|\b[ivx]+[abc]?$", label.partition("(n")[0], re.IGNORECASE)
    return bool(is_numbered) and not is_summary_label(label.partition(" ")[0])


def find_totals(
    labels: Sequence[str | None], counts: Sequence[RowCounts], section_starts: Collection[int]
) -> set[int]:
    """Return the indices of the rows that are totals or subtotals.

    Args:
        labels: Each row's name, or None if the table has no column of names.
        counts: Each row's counts.
        section_starts: The indices of the rows that follow a subheading.
    """
    named = {index for index, label in enumerate(labels) if label and is_summary_label(label)}
    totals = _confirm_named_totals(named, counts, section_starts)
    min_terms = [
        MIN_TERMS_FOR_SERIAL_LABEL if label is None or is_serial_label(label) else _MIN_TERMS
        for label in labels
    ]
    table_sums = _ColumnSums()
    section_sums = _ColumnSums()
    for index, row in enumerate(counts):
        if index in section_starts:
            section_sums = _ColumnSums()
        # Before the last row, a total has no serial label, and is unlabelled or has two nonzero columns.
        is_candidate = index == len(counts) - 1 or (
            min_terms[index] == _MIN_TERMS and (not labels[index] or sum(map(bool, row)) > 1)
        )
        if index in totals or (
            is_candidate
            and max(section_sums.count_terms(row), table_sums.count_terms(row)) >= min_terms[index]
        ):
            totals.add(index)
            section_sums = _ColumnSums()
        else:
            table_sums.add_row(row)
            section_sums.add_row(row)
    # A total may also be the first row, or be among the subgroups of its study.
    if counts and 0 not in totals and table_sums.count_terms(counts[0], is_included=True) >= min_terms[0]:
        totals.add(0)
    totals |= _find_stem_totals(labels, counts)
    row_counts = Counter(labels)
    subgroup_rows = [
        (index, label)
        for index, label in enumerate(labels)
        if label and row_counts[label] > 2 and index not in totals
    ]
    study_sums: dict[str, _ColumnSums] = defaultdict(_ColumnSums)
    for index, label in subgroup_rows:
        study_sums[label].add_row(counts[index])
    return totals | {
        index
        for index, label in subgroup_rows
        if study_sums[label].count_terms(counts[index], is_included=True) >= _MIN_TERMS
    }


def _find_stem_totals(labels: Sequence[str | None], counts: Sequence[RowCounts]) -> set[int]:
    """Return the rows that sum those below whose labels extend their own, as "Ames, men" extends "Ames"."""
    totals = set()
    for index, stem in enumerate(labels):
        end = index + 1
        while stem and end < len(labels) and _extends_label(labels[end] or "", stem):
            end += 1
        if end > index + 2 and _ColumnSums(counts[index + 1 : end]).count_terms(counts[index]) >= _MIN_TERMS:
            totals.add(index)
    return totals


def _extends_label(label: str, stem: str) -> bool:
    return label.startswith(stem) and len(label) > len(stem) and not label[len(stem)].isalnum()


def _confirm_named_totals(
    named: set[int], counts: Sequence[RowCounts], section_starts: Collection[int]
) -> set[int]:
    """Return those of the `named` rows that sum all the others, or the block above or below them."""
    if not named:
        return set()
    all_sums = _ColumnSums(row for index, row in enumerate(counts) if index not in named)
    totals = {index for index in named if all_sums.count_terms(counts[index])}
    bounds = sorted({0, len(counts), *section_starts, *named, *(index + 1 for index in named)})
    for start, end in pairwise(bounds):
        sums = _ColumnSums(counts[start:end])
        for index in named & {start - 1, end}:
            is_copy = end - start == 1 and any(counts[index]) and counts[index] == counts[start]
            if start not in named and (is_copy or sums.count_terms(counts[index])):
                totals.add(index)
    return totals


class _ColumnSums:
    """The running sum of each column, and its number of nonzero terms."""

    def __init__(self, rows: Iterable[RowCounts] = ()) -> None:
        self.sums: Counter[int] = Counter()
        self.term_counts: Counter[int] = Counter()
        for row in rows:
            self.add_row(row)

    def add_row(self, row: RowCounts) -> None:
        for column, count in enumerate(row):
            if count:
                self.sums[column] += count
                self.term_counts[column] += 1

    def count_terms(self, row: RowCounts, is_included: bool = False) -> int:
        """Return the number of terms that `row` sums, or 0 unless it is the sum of at least two rows.

        `is_included` means that `row` itself has been added.
        """
        comparable = [
            (column, count)
            for column, count in enumerate(row)
            if count is not None and (count or self.sums[column])
        ]
        matches = [
            self.term_counts[column] - is_included
            for column, count in comparable
            if self.sums[column] == count * (1 + is_included)
        ]
        if len(matches) < len(comparable) * (1 - _MAX_MISMATCH_FRACTION) or max(matches, default=0) < 2:
            return 0
        # A partial match is far more likely to be chance, so its terms are discounted.
        return sum(matches) if len(matches) == len(comparable) else sum(matches) // 3
