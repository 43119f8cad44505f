"""Rows that resemble the studies of a prevalence sheet, but are not samples of its population."""

from collections.abc import Sequence

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.formats.tabular.cells import normalize_heading, normalize_value
from lepcvx.formats.tabular.design import is_case_control
from lepcvx.formats.tabular.detect.accounting import group_unexplained_rows, is_constant
from lepcvx.formats.tabular.detect.rows import confirm_unlabelled_arms, find_design_column
from lepcvx.formats.tabular.headings import ARM_HEADINGS, CONTROL_LABELS, STUDY_NAME_KEYS
from lepcvx.formats.tabular.mapping import Characteristic
from lepcvx.formats.tabular.proportions import RowSizes, parse_characteristic
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

_MAX_SKIPPED_LABELS = 5


def reject_arm_rows(table: DataTable) -> None:
    """Reject a column that splits the studies, and has the heading of arms or the label of a control arm."""
    confirm_unlabelled_arms(table, "prevalences")
    header = table.header.mask_columns(
        {table.study_column, *table.options.find_reserved_columns(table.header)}
    )
    groups = group_unexplained_rows(table, forward_fill=table.study_column is not None)
    for column, key in enumerate(header.keys if groups else ()):
        has_control = any(normalize_heading(row[column]) in CONTROL_LABELS for rows in groups for row in rows)
        if key and (key in ARM_HEADINGS or has_control) and not is_constant(table, groups, column):
            raise InputError(
                f"{quote_excerpt(header[column])} gives each arm of a trial a row, and adding trials "
                "together would break their randomisation; analyse it with `lepcvx effects`",
                header.source,
            )


def list_selection_remedies(table: DataTable, column: int, label: str) -> list[Remedy]:
    """Return the remedy that keeps only the rows with `label` in `column`, if `skip_rows` can do that."""
    other_labels = [item for item in table.collect_labels(table.rows, column).values() if item != label]
    is_exact = len(other_labels) <= _MAX_SKIPPED_LABELS and all(
        table.has_label(row, other_labels) != (normalize_value(row[column]) == normalize_value(label))
        for row in table.rows
    )
    return [Remedy(f"To pool only {quote_excerpt(label)}", "skip_rows", other_labels)] if is_exact else []


def reject_case_control_rows(table: DataTable) -> None:
    header = table.header
    free_columns = set(range(len(header.cells))) - table.options.find_reserved_columns(header)
    column = find_design_column(table, sorted(free_columns))
    for row in table.rows:
        if column is not None and is_case_control(header, row, column):
            raise build_question(
                "a case-control study's shares depend on how many controls it took",
                row.source,
                Remedy("If the row is for one group, such as the cases", "ignore", [header[column]]),
                advice="Otherwise remove the row",
            )


def reject_summed_rows(table: DataTable, characteristics: Sequence[Characteristic], sizes: RowSizes) -> None:
    """Reject a row whose size is the sum of its study's other rows, if no counts can confirm a total."""
    if not all(item.scale or any("%" in row[item.column] for row in table.rows) for item in characteristics):
        return
    for rows in table.group_rows_by_study().values():
        total_size = sum(sizes[row] or 0 for row in rows)
        if len(rows) <= 2 or not total_size:
            continue
        for row in rows:
            if 2 * (sizes[row] or 0) == total_size:
                raise InputError(
                    "this row has as many subjects as its study's other rows together, so they may count "
                    "twice; remove it if it is their total, or else rename its study",
                    row.source,
                )


def reject_cross_tabulation(
    table: DataTable, characteristics: Sequence[Characteristic], sizes: RowSizes
) -> None:
    """Reject a printed 2x2 table, which resembles two studies with two complementary characteristics."""
    has_study_heading = (
        table.study_column is not None and table.header.keys[table.study_column] in STUDY_NAME_KEYS
    )
    if len(table.rows) != 2 or len(characteristics) != 2 or has_study_heading:
        return
    for row in table.rows:
        reported = (item for item in characteristics if not table.is_blank(row[item.column]))
        if sum(parse_characteristic(table, row, item, sizes[row]).value for item in reported) != 1:
            return
    raise InputError(
        "this looks like one 2x2 table; write it as a row under TP, FP, FN and TN, or give each of its "
        "cells a row with a `count`. If its rows are studies, head their column `study`",
        table.header.source,
    )
