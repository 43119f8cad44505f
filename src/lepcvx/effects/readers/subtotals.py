"""Find the rows of a typed sheet that total or pool a subgroup, such as "Adults, subtotal"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lepcvx.effects.diagnostics import is_pooled_effect
from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.effect_sizes import read_effects
from lepcvx.effects.readers.row_effects import KIND_BY_SHAPE, get_group_sizes
from lepcvx.effects.readers.shapes import LONG_SHAPES
from lepcvx.effects.studies import RATE_KINDS
from lepcvx.errors import InputError
from lepcvx.estimators.observations import ObservedEffects
from lepcvx.formats.tabular.cells import is_number, is_summary_label, normalize_value
from lepcvx.formats.tabular.detect.rows import build_row_question, exclude_labelled_totals
from lepcvx.formats.tabular.effect_columns import ROLES_BY_SHAPE
from lepcvx.formats.tabular.table import DataTable

# A label with one of these is confirmed by its values or the user, unless it has a year or an operation.
_SUBTOTAL_PATTERN = re.compile(
    r"\bsub\W?totals?\b|\bsub\W?group\W+(total|overall|summary|pooled|dl|iv|mh|reml)\b", re.IGNORECASE
)
_STUDY_LABEL_PATTERN = re.compile(r"\b(19|20)\d\d[a-z]?\b|ectomy|resection", re.IGNORECASE)
# A label with one of these may also name a study, so the row's values decide.
_SUMMARY_WORD_PATTERN = re.compile(
    r"\b(sub\W?)?(totals?|groups?)\b|\b(all|overall|pooled|combined|summary|sum|(random|fixed|common)\W+effects?)\b",
    re.IGNORECASE,
)
# Person-time is not an integer, so its sum may be rounded.
_TIME_SUM_TOLERANCE = 0.002


def exclude_subtotals(
    table: DataTable, roles: Mapping[str, int], shape: str, options: EffectsOptions
) -> DataTable:
    """Exclude the rows whose label and values both indicate a subtotal. Ask if "subtotal" is not confirmed.

    A label indicates a subtotal if it is blank, has a word such as "total", or is the name of a subgroup.
    """
    if table.study_column is None:
        return table
    labels = {
        index: row[table.study_column]
        for index, row in enumerate(table.rows)
        if not options.keep_rows or not table.has_label(row, options.keep_rows)
    }
    named = {
        index
        for index, label in labels.items()
        if _SUBTOTAL_PATTERN.search(label) and not _STUDY_LABEL_PATTERN.search(label)
    }
    subtotals = set()
    if shape not in (*LONG_SHAPES, "accuracy"):
        groups = _group_rows_by_text(table, {roles[role] for role in ROLES_BY_SHAPE[shape]})
        group_names = {name for _, name in groups}
        candidates = named | {
            index
            for index, label in labels.items()
            if not label
            or _SUMMARY_WORD_PATTERN.search(label)
            or is_summary_label(label)
            or normalize_value(label) in group_names
        }
        for index in candidates:
            for members in _iter_possible_members(table, index, candidates, groups):
                rows = tuple(table.rows[member] for member in (*members, index))
                if _is_last_row_summary(replace(table, rows=rows), roles, shape, options):
                    subtotals.add(index)
                    break
    if unconfirmed := named - subtotals:
        raise build_row_question(table.rows[min(unconfirmed)], labels[min(unconfirmed)])
    return table.exclude_rows((table.rows[index] for index in sorted(subtotals)), "totals")


def exclude_arm_totals(table: DataTable, columns: Mapping[str, int]) -> DataTable:
    """Exclude the totals of a table with an arm to a row: those of a study's arms, and those of each arm."""
    count_columns = [column for role, column in columns.items() if role in ("events", "n")]
    arm_column = columns["arm"]
    labels = {row: row[arm_column] for row in table.rows if is_summary_label(row[arm_column])}
    table = exclude_labelled_totals(table, labels, count_columns, [table.rows])
    if table.study_column is None:
        return table
    rows_by_arm = defaultdict(list)
    labels = {}
    for row, name in zip(table.rows, table.list_study_names(forward_fill=True), strict=True):
        rows_by_arm[normalize_value(row[arm_column])].append(row)
        if is_summary_label(name):
            labels[row] = name
    return exclude_labelled_totals(table, labels, count_columns, rows_by_arm.values())


def _group_rows_by_text(table: DataTable, data_columns: set[int]) -> dict[tuple[int, str], list[int]]:
    """Return the row indices for each (column, text) that several rows share outside `data_columns`."""
    groups = defaultdict(list)
    for column in set(range(len(table.header.cells))) - data_columns - {table.study_column}:
        for index, row in enumerate(table.rows):
            if row[column] and not is_number(row[column]):
                groups[column, normalize_value(row[column])].append(index)
    return {key: indices for key, indices in groups.items() if len(indices) > 1}


def _iter_possible_members(
    table: DataTable, index: int, non_members: set[int], groups: Mapping[tuple[int, str], Sequence[int]]
) -> Iterator[list[int]]:
    """Yield each set of rows that row `index` may summarise: an adjacent block, its subgroup, or all."""
    rows = table.rows
    excluded_lines = {row.source.line for row, _ in table.excluded_rows}
    # A subheading or an earlier total ends a block.
    for step in (-1, 1):
        block: list[int] = []
        member = index + step
        while 0 <= member < len(rows) and member not in non_members:
            if block and rows[member - step].source.line + step in excluded_lines:
                break
            block.append(member)
            member += step
        if len(block) > 1:
            yield block
    label = normalize_value(rows[index][table.study_column or 0])
    for (_, name), indices in groups.items():
        if name == label or index in indices:
            members = [member for member in indices if member not in non_members]
            if len(members) > 1:
                yield members
    if is_summary_label(label) and len(rows) - len(non_members) > 1:
        yield [member for member in range(len(rows)) if member not in non_members]


def _is_last_row_summary(
    table: DataTable, roles: Mapping[str, int], shape: str, options: EffectsOptions
) -> bool:
    """Return whether the last row has the summed sizes, or else the pooled effect, of the other rows."""
    # An invalid cell is reported when the table is read, unless a condition excludes its row.
    with suppress(InputError):
        effects = read_effects(table, roles, shape, options, allow_zero_variance=False)
        if shape in KIND_BY_SHAPE:
            sizes = get_group_sizes(KIND_BY_SHAPE[shape], effects.raw_data)
            tolerance = _TIME_SUM_TOLERANCE if shape in RATE_KINDS else 0
            return np.allclose(np.nansum(sizes[:-1], axis=0), sizes[-1], rtol=tolerance)
        is_usable = effects.usable_mask
        if is_usable[-1] and is_usable.sum() > 2:
            estimate = effects.estimate[is_usable]
            variance = effects.variance[is_usable]
            return is_pooled_effect(estimate[-1], variance[-1], ObservedEffects(estimate[:-1], variance[:-1]))
    return False
