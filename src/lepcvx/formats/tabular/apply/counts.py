"""A table of counts or subjects as studies: one for each study name and set of measured variables."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, repeat

from lepcvx.errors import InputError, LimitError, describe_option
from lepcvx.evidence import Study
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.partial_evidence import PartialEvidence
from lepcvx.formats.tabular.apply.contingency import CellCounts, ContingencyStudyBuilder, order_levels
from lepcvx.formats.tabular.design import is_case_control
from lepcvx.formats.tabular.mapping import ColumnMapping, VariableColumn
from lepcvx.formats.tabular.table import DataTable, format_list

# The limit on the number of distinct cells, each weighted by its number of measured variables.
MAX_ENTRIES = 2_000_000
# A sparse table gets a note only if it has more variables than this.
_MAX_VARIABLES_WITHOUT_NOTE = 5

# The contingency table for each study name and mask of measured variables.
type _Tabulation = dict[tuple[str, tuple[bool, ...]], CellCounts]


def read_counts(table: DataTable, mapping: ColumnMapping) -> PartialEvidence:
    columns = mapping.variables
    count_column = mapping.roles.get("count")
    evidence = PartialEvidence(table.grid.name, {column.variable: table.header.source for column in columns})
    evidence.observed_levels = {
        normalize_name(column.variable.name): column.observed_levels
        for column in columns
        # Ordered categories are a declaration, whose order has priority over that of other tables.
        if column.observed_levels and column.column not in table.grid.ordered_levels
    }
    recruited_by = table.options.select_recruitment_variables(evidence.variables)
    tabulation = _build_tabulation(table, columns, count_column)
    designs = _parse_designs(table, mapping.roles.get("design"), recruited_by)
    evidence.studies = _build_studies(table, columns, tabulation, recruited_by, designs)
    if table.study_column is not None and mapping.attribute_columns:
        attributes = {
            name: table.collect_attributes(rows, mapping.attribute_columns)
            for name, rows in table.group_rows_by_study().items()
        }
        evidence.studies = [
            replace(study, attributes=attributes[study.group or study.name]) for study in evidence.studies
        ]

    study_count = len({study.group or study.name for study in evidence.studies})
    subject_count = int(sum(study.size for study in evidence.studies))
    description = (
        "a row for each subject"
        if count_column is None
        else f"counts, from column {table.header[count_column]}"
    )
    evidence.notes = table.format_notes(description, mapping, study_count, subject_count)
    evidence.notes += _format_notes(table, columns, subject_count)
    return evidence


def _build_tabulation(
    table: DataTable, columns: Sequence[VariableColumn], count_column: int | None
) -> _Tabulation:
    """Cross-tabulate the rows. Without `count_column`, a row is one subject."""
    rows = table.rows
    coded_columns = []
    for column in columns:
        index_by_level = {level: index for index, level in enumerate(order_levels(column.variable))}
        index_by_cell = {
            cell: level and index_by_level[level] for cell, level in column.level_by_cell.items()
        }
        coded_columns.append([index_by_cell[row[column.column]] for row in rows])
    names = repeat("") if table.study_column is None else table.list_study_names(forward_fill=True)
    counts = (
        repeat(1)
        if count_column is None
        else (table.grid.parse_count(row, count_column, "the count") for row in rows)
    )
    tabulation: _Tabulation = {}
    for row, name, count, cell in zip(rows, names, counts, zip(*coded_columns, strict=True), strict=False):
        cells = tabulation.setdefault((name, tuple([level is not None for level in cell])), {})
        previous_count, source = cells.get(cell, (0, row.source))
        cells[cell] = previous_count + count, source
    if sum(sum(measured) * len(cells) for (_, measured), cells in tabulation.items()) > MAX_ENTRIES:
        raise LimitError(
            f"the table has too many distinct rows; choose fewer with {describe_option('columns')}",
            table.header.source,
            option="columns",
        )
    return tabulation


def _parse_designs(table: DataTable, column: int | None, recruited_by: Sequence[str]) -> dict[str, bool]:
    """Return whether each study is a case-control study, for those whose design `column` states."""
    if column is None:
        return {}
    designs = {}
    for row, name in zip(table.rows, table.list_study_names(forward_fill=True), strict=True):
        design = is_case_control(table.header, row, column)
        if design is not None:
            designs[name] = design
        if design and not recruited_by:
            raise InputError(
                "this study recruited cases and controls, but the table does not say cases of what; "
                f"name that variable with {describe_option('recruited_by')}",
                row.source,
                option="recruited_by",
            )
    return designs


def _build_studies(
    table: DataTable,
    columns: Sequence[VariableColumn],
    tabulation: _Tabulation,
    recruited_by: tuple[str, ...],
    designs: Mapping[str, bool],
) -> list[Study]:
    """Build a study from each contingency table. Unnamed ones form a group named after the file."""
    builder = ContingencyStudyBuilder([column.variable for column in columns])
    part_counts = Counter(name for name, _ in tabulation)
    studies = []
    for (name, measured), cells in tabulation.items():
        variable_names = [column.variable.name for column in compress(columns, measured)]
        label = ", ".join(filter(None, (name, " + ".join(variable_names))))
        if part_counts[name] > 1:
            study = builder.build_study(label, cells, name or table.grid.name)
        else:
            study = builder.build_study(name or label, cells, None)
        if recruited_by and designs.get(name, True):
            if not set(recruited_by) <= set(variable_names):
                problem = f"the study recruited by {format_list(recruited_by)}, which is not measured here"
                raise InputError(f"{problem}; fill it in", study.source)
            study = replace(study, by=recruited_by)
        studies.append(study)
    return studies


def _format_notes(table: DataTable, columns: Sequence[VariableColumn], subject_count: int) -> list[str]:
    notes = [
        f"{column.variable.name} was read with the levels {format_list(column.observed_levels)}."
        for column in columns
        if column.observed_levels
    ]
    if table.study_column is not None and (
        rows := [row for row in table.rows if not table.get_study_name(row)]
    ):
        notes.append(f"rows with no study name were counted with the study above: {table.format_rows(rows)}.")
    outcome_count = math.prod(len(column.variable.levels) for column in columns)
    if len(columns) > _MAX_VARIABLES_WITHOUT_NOTE and outcome_count > subject_count:
        notes.append(
            f"its {len(columns)} variables have more combinations than there are subjects, so most were "
            "never seen, and gaps are filled in from very few subjects. Name the variables that your "
            "questions need with --columns."
        )
    return [f"{table.grid.name}: {note}" for note in notes]
