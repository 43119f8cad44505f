"""The columns that have no role after detection: attributes, or labels that call for a question."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.formats.tabular.cells import is_summary_label, normalize_value
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.mapping import UNUSED_ROLE, ColumnMapping
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable, format_list

# The roles whose cells explain why a study has several rows.
_LABEL_ROLES = ("test", "cutoff", "characteristic", "subgroup")
# Such a column numbers or dates the rows within each study, and does not classify them.
_IDENTIFIER_KEY = re.compile(r"(?:es|effect|effectsize|obs|row)?(?:id|no|nr|number)|obs|year")


def account_columns(
    table: DataTable,
    mapping: ColumnMapping,
    list_remedies: Callable[[str, str], Iterable[Remedy]] | None = None,
    explained_columns: Collection[int | None] = (),
    figure_columns: Collection[int] = (),
) -> ColumnMapping:
    """Return `mapping` with its attributes: the columns with no role that are constant within each study.

    Args:
        list_remedies: Given the heading and a label of a column that splits the studies, returns the
            remedies. None if a study's rows are its subjects, which any column may split.
        explained_columns: Further columns that explain why a study has several rows.
        figure_columns: The columns that only restate figures.
    """
    header = table.header
    ignored_columns = header.lookup_columns(table.options.ignore)
    declared_columns = table.options.find_role_columns(header, "attribute")
    free_columns = [
        column
        for column, role in enumerate(mapping.column_roles)
        if role == UNUSED_ROLE and column not in figure_columns and column not in ignored_columns
    ]
    if not free_columns:
        return mapping
    label_columns = [*map(mapping.roles.get, _LABEL_ROLES), *explained_columns]
    groups = group_unexplained_rows(table, label_columns, forward_fill=not list_remedies)
    for column in free_columns:
        if (
            list_remedies
            and column not in declared_columns
            and (labels := find_splitting_labels(table, groups, column))
        ):
            title = header[column] or f"column {column + 1}"
            are_years = all(re.fullmatch(r"(19|20)\d\d", label) for label in labels)
            raise build_question(
                f"{quote_excerpt(title)} ({format_list(labels)}) tells a study's rows apart, and its labels "
                "recur across studies, so pooling all rows could mix different things",
                header.source,
                *[Remedy.from_role("If it tells one author's studies apart", "year", title)] * are_years,
                *list_remedies(header[column], labels[0]),
            )
    attributes = [
        column
        for column in free_columns
        if header[column] and (column in declared_columns or is_constant(table, groups, column))
    ]
    return replace(mapping, attributes=tuple(attributes))


def group_unexplained_rows(
    table: DataTable, label_columns: Iterable[int | None] = (), forward_fill: bool = False
) -> list[list[GridRow]]:
    """Return the groups of two or more rows that have one study, and the same cells in `label_columns`."""
    columns = [column for column in label_columns if column is not None]
    if not columns:
        return [rows for rows in table.group_rows_by_study(forward_fill).values() if len(rows) > 1]
    groups: dict[tuple[str, ...], list[GridRow]] = {}
    for row, name in zip(table.rows, table.list_study_names(forward_fill), strict=True):
        groups.setdefault((name, *(normalize_value(row[column]) for column in columns)), []).append(row)
    return [rows for rows in groups.values() if len(rows) > 1]


def is_constant(table: DataTable, groups: Iterable[Sequence[GridRow]], column: int) -> bool:
    # The first two rows of a group settle most columns, without a pass over a long table.
    return all(len(table.collect_labels(rows[:end], column)) < 2 for rows in groups for end in (2, None))


def find_splitting_labels(table: DataTable, groups: Iterable[Sequence[GridRow]], column: int) -> list[str]:
    """Return the labels in `column` if they vary within `groups`, and half of them recur in other studies."""
    labels = [
        label
        for rows in groups
        if len(group_labels := table.collect_labels(rows, column)) > 1
        for label in group_labels
    ]
    if not labels or _IDENTIFIER_KEY.fullmatch(table.header.keys[column]):
        return []
    studies = table.group_rows_by_study(forward_fill=False).values()
    study_counts = Counter(label for rows in studies for label in table.collect_labels(rows, column))
    if 2 * sum(study_counts[label] > 1 for label in labels) < len(labels):
        return []
    return list(table.collect_labels(table.rows, column).values())


def validate_disjoint_subgroups(table: DataTable, column: int | None) -> None:
    """Reject a study that has both an overall row and a subgroup's row, as labelled in `column`."""
    if column is None:
        return
    for rows in table.group_rows_by_study().values():
        is_overall = {is_summary_label(row[column]): row for row in rows if row[column]}
        if len(is_overall) > 1:
            raise InputError(
                f"this row is for all of a study's subjects, and line {is_overall[False].line} for some "
                "of them, so they would count twice; remove either it or the subgroups",
                is_overall[True].source,
            )
