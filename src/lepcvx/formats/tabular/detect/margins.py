"""The marginal totals in a table of counts: rows that share a label, such as All, and sum other rows."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from lepcvx.formats.tabular.cells import (
    get_boolean_spellings,
    is_boolean,
    is_summary_label,
    is_total_label,
    normalize_value,
)
from lepcvx.formats.tabular.detect.rows import build_row_question
from lepcvx.formats.tabular.detect.totals import MIN_TERMS_FOR_SERIAL_LABEL, is_serial_label
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.table import DataTable

# A row's study name, followed by its cell for each variable.
type _RowKey = tuple[str, ...]

# A study is the total of the others only if its rows sum this many terms.
_MIN_TERMS_FOR_STUDY = 4


def find_margins(
    table: DataTable, columns: Sequence[int], count_column: int, selected_columns: Collection[int]
) -> list[GridRow]:
    """Return the rows that are margins over the variable `columns`, in line order."""
    return _MarginSearch(table, columns, count_column, selected_columns).find_rows()


def list_row_studies(table: DataTable) -> list[str]:
    """Return each row's study, which is "" throughout a table without a study column."""
    return [""] * len(table.rows) if table.study_column is None else table.list_study_names(forward_fill=True)


class _MarginSearch:
    """Tests one label at a time, and removes the rows of each margin from `keys`."""

    def __init__(
        self, table: DataTable, columns: Sequence[int], count_column: int, selected_columns: Collection[int]
    ) -> None:
        self.table = table
        self.columns = columns
        self.selected_columns = selected_columns
        self.keys: dict[GridRow, _RowKey] = {
            row: (name, *(row[column] for column in columns))
            for row, name in zip(table.rows, list_row_studies(table), strict=True)
        }
        self.counts = {row: table.grid.parse_count(row, count_column, "the count") for row in self.keys}
        labels = {label for key in self.keys.values() for label in key}
        self.summary_labels = sorted(filter(is_summary_label, labels))

    def find_rows(self) -> list[GridRow]:
        keys = self.keys
        margins: list[GridRow] = []
        tested_labels = set()
        while keys:
            # A margin is the last row or the first, or has a summary label.
            candidates = (*keys[next(reversed(keys))], *keys[next(iter(keys))], *self.summary_labels)
            label = next(
                (text for text in candidates if text not in tested_labels and not is_boolean(text)), None
            )
            if label is None:
                break
            tested_labels.add(label)
            # A blank label skips the study's name, which is blank only in a table without a study column.
            start = 0 if label else 1
            rows = [row for row, key in keys.items() if label in key[start:]]
            is_in_keep_rows = normalize_value(label) in map(normalize_value, self.table.options.keep_rows)
            if 0 < len(rows) < len(keys) and not is_in_keep_rows and self._is_margin(label, rows):
                margins += rows
                for row in rows:
                    del keys[row]
        return sorted(margins, key=lambda row: row.source.line)

    def _is_margin(self, label: str, rows: Sequence[GridRow]) -> bool:
        """Return whether the `rows` with `label` are totals. Ask if that is ambiguous."""
        start = 0 if label else 1
        margin_labels = {label, *filter(is_total_label, self.summary_labels)}
        interior = {row: key for row, key in self.keys.items() if margin_labels.isdisjoint(key[start:])}
        term_count = self._count_terms(label, rows, interior)
        is_summary = label in self.summary_labels
        positions = [position for position, cell in enumerate(self.keys[rows[-1]]) if cell == label]
        question = build_row_question(rows[-1], label)
        if positions == [0]:
            if is_summary and not term_count:
                raise question
            min_terms = MIN_TERMS_FOR_SERIAL_LABEL if is_serial_label(label) else _MIN_TERMS_FOR_STUDY
            return is_summary or (len(rows) > 1 and term_count >= min_terms)
        if term_count and not is_summary and is_serial_label(label):
            return len(rows) > 1 and term_count >= MIN_TERMS_FOR_SERIAL_LABEL
        levels = {normalize_value(key[positions[-1]]) for key in interior.values()} - {""}
        is_boolean_column = levels <= get_boolean_spellings(levels).keys()
        if term_count and (len(rows) > 1 or (label and (len(positions) > 1 or is_boolean_column))):
            return True
        # A single matching sum may be chance, so it also needs a summary label.
        if not label or self.columns[positions[-1] - 1] in self.selected_columns:
            return False
        if not term_count and not is_total_label(label):
            return False
        if term_count and is_summary:
            return True
        raise question

    def _count_terms(self, label: str, rows: Sequence[GridRow], interior: Mapping[GridRow, _RowKey]) -> int:
        """Return how many nonzero `interior` rows the `rows` sum, or 0 unless every one is such a sum."""
        marginals: dict[tuple[int, ...], tuple[Counter[_RowKey], Counter[_RowKey]]] = {}
        term_counts = []
        for row in rows:
            key = self.keys[row]
            projections = [tuple(position for position, cell in enumerate(key) if cell not in (label, ""))]
            # A total without a study name may belong to the study above it, or to all studies.
            if not self.table.get_study_name(row):
                projections.append(tuple(position for position in projections[0] if position != 0))
            for positions in projections:
                if positions not in marginals:
                    marginals[positions] = self._marginalize_rows(interior, positions)
                sums, nonzero_counts = marginals[positions]
                cell = tuple(key[position] for position in positions)
                if sums[cell] == self.counts[row]:
                    term_counts.append(nonzero_counts[cell])
                    break
            else:
                return 0
        return sum(term_counts) if max(term_counts) > 1 else 0

    def _marginalize_rows(
        self, keys: Mapping[GridRow, _RowKey], positions: Sequence[int]
    ) -> tuple[Counter[_RowKey], Counter[_RowKey]]:
        """Return the sum of the counts, and the number of nonzero ones, by the labels at `positions`."""
        sums: Counter[_RowKey] = Counter()
        nonzero_counts: Counter[_RowKey] = Counter()
        for row, key in keys.items():
            cell = tuple(key[position] for position in positions)
            sums[cell] += self.counts[row]
            nonzero_counts[cell] += self.counts[row] > 0
        return sums, nonzero_counts
