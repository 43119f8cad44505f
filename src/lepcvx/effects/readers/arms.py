"""Aggregate a table with one arm or one subject per row into two arms per study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.row_effects import RowEffects
from lepcvx.effects.readers.values import parse_values
from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.estimators.numerics import FloatArray, IndexArray
from lepcvx.formats.names import BOOLEAN_SPELLINGS
from lepcvx.formats.tabular.cells import is_number, normalize_heading, normalize_value
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.headings import CONTROL_LABELS, TREATED_LABELS
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable, format_list


class _RowMoments(NamedTuple):
    """Each row's number of subjects, mean outcome, and sum of squared deviations from that mean."""

    sizes: FloatArray
    means: FloatArray
    sums_of_squares: FloatArray
    is_binary: bool


def read_arms(
    table: DataTable,
    roles: Mapping[str, int],
    shape: str,
    study_names: Sequence[str],
    study_level_columns: Sequence[int],
    options: EffectsOptions,
) -> tuple[DataTable, RowEffects, tuple[str, str]]:
    """Return `table` reduced to each study's first row, the studies' effects, and the two arms' labels.

    shape: "arm counts", "arm means", "arm rates" or "subjects".
    study_names: the study of each row.
    study_level_columns: columns that must be constant within a study.
    """
    is_treated, arm_labels = _classify_arms(table, roles["arm"], options.control)
    first_rows = _find_first_study_rows(table, study_names, study_level_columns)
    study_indices = {name: index for index, name in enumerate(first_rows)}
    # Study i has its treated arm at index 2i and its control arm at 2i + 1.
    arm_indices = np.array([2 * study_indices[name] for name in study_names]) + ~is_treated
    arm_count = 2 * len(first_rows)

    if shape == "arm rates":
        kind = "rates"
        sums = [np.bincount(arm_indices, column, arm_count) for column in parse_values(table, roles, shape).T]
        raw_data = np.column_stack(sums).reshape(-1, 4).astype(float)
    else:
        if shape == "subjects":
            moments = _parse_subject_rows(table, roles, options.measure)
        else:
            moments = _parse_arm_rows(table, roles, shape)
        kind = "counts" if moments.is_binary else "means"
        raw_data = _aggregate_rows(moments, arm_indices, arm_count)

    notes = [f"The effect is that of {arm_labels[0]} against {arm_labels[1]}."]
    if shape != "subjects":
        _validate_unique_arms(table, roles["arm"], study_names)
        max_rows_per_arm = np.bincount(arm_indices, minlength=arm_count).reshape(-1, 2).max(axis=1)
        if merged_studies := [name for name, index in study_indices.items() if max_rows_per_arm[index] > 1]:
            notes.append(f"Arms on the same side were added together in: {format_list(merged_studies)}.")
    effects = RowEffects.from_raw_data(
        kind, raw_data, options.measure, options.effective_correction, options.model == "peto"
    )
    return replace(table, rows=tuple(first_rows.values())), effects.with_notes(*notes), arm_labels


def _aggregate_rows(moments: _RowMoments, arm_indices: IndexArray, arm_count: int) -> FloatArray:
    """Return one row of raw data per study: each arm's events and size, or its mean, SD and size."""

    def sum_by_arm(values: FloatArray) -> FloatArray:
        return np.bincount(arm_indices, values, arm_count).astype(float)

    arm_sizes = sum_by_arm(moments.sizes)
    arm_sums = sum_by_arm(moments.sizes * moments.means)
    if moments.is_binary:
        columns = [np.round(arm_sums), arm_sizes]
    else:
        arm_means = arm_sums / np.maximum(arm_sizes, 1)
        between_rows = moments.sizes * (moments.means - arm_means[arm_indices]) ** 2
        df = np.where(arm_sizes > 1, arm_sizes - 1, np.nan)
        columns = [arm_means, np.sqrt(sum_by_arm(moments.sums_of_squares + between_rows) / df), arm_sizes]
    return np.column_stack(columns).reshape(arm_count // 2, -1)


def _find_first_study_rows(
    table: DataTable, study_names: Sequence[str], study_level_columns: Sequence[int]
) -> dict[str, GridRow]:
    """Return each study's first row. Its later rows must match it or be blank in `study_level_columns`."""
    first_rows: dict[str, GridRow] = {}
    for row, name in zip(table.rows, study_names, strict=True):
        first_row = first_rows.setdefault(name, row)
        for column in study_level_columns:
            if row[column] and normalize_value(row[column]) != normalize_value(first_row[column]):
                raise InputError(f"{table.header[column]} must be the same throughout a study", row.source)
    return first_rows


def _validate_unique_arms(table: DataTable, arm_column: int, study_names: Sequence[str]) -> None:
    seen_arms = set()
    for row, name in zip(table.rows, study_names, strict=True):
        arm = (name, normalize_value(row[arm_column]))
        if arm in seen_arms:
            raise InputError(
                f"{quote_excerpt(name)} has two rows for the arm {quote_excerpt(row[arm_column])}; "
                f"keep one with {describe_option('where')}, or label the arms apart",
                row.source,
                option="where",
            )
        seen_arms.add(arm)


def _parse_arm_rows(table: DataTable, roles: Mapping[str, int], shape: str) -> _RowMoments:
    if shape == "arm counts":
        events, sizes = parse_values(table, roles, shape).T
        return _RowMoments(sizes, events / np.maximum(sizes, 1), np.zeros_like(sizes), is_binary=True)
    means, sds, sizes = parse_values(table, roles, shape).T
    return _RowMoments(sizes, means, sds**2 * np.maximum(sizes - 1, 0), is_binary=False)


def _parse_subject_rows(table: DataTable, roles: Mapping[str, int], measure: str | None) -> _RowMoments:
    """Return the moments of rows that each hold one outcome value, with an optional count of subjects."""
    column = roles["outcome"]
    heading = table.header[column]
    first_rows = _index_distinct_cells(table, column)
    booleans = {
        cell: BOOLEAN_SPELLINGS[normalize_value(cell)] == "true"
        for cell in first_rows
        if normalize_value(cell) in BOOLEAN_SPELLINGS and not is_number(cell)
    }
    values = {
        cell: float(booleans[cell] if cell in booleans else table.grid.parse_number(row, column, heading))
        for cell, row in first_rows.items()
    }
    nonbinary_row = next((row for cell, row in first_rows.items() if values[cell] not in (0, 1)), None)
    if nonbinary_row is not None and (measure in ("OR", "RR", "RD") or booleans):
        raise InputError(
            f"{heading} is {nonbinary_row[column]}; write 1 or 0, or yes or no", nonbinary_row.source
        )
    sizes = np.ones(len(table.rows))
    if (count_column := roles.get("count")) is not None:
        count_heading = table.header[count_column]
        sizes = np.array(
            [table.grid.parse_count(row, count_column, count_heading) for row in table.rows], float
        )
    outcomes = np.array([values[row[column]] for row in table.rows])
    is_binary = nonbinary_row is None and measure not in ("MD", "SMD")
    return _RowMoments(sizes, outcomes, np.zeros_like(sizes), is_binary)


def _classify_arms(table: DataTable, column: int, control: str | None) -> tuple[np.ndarray, tuple[str, str]]:
    """Return a mask of the treated rows, and display labels for the treated and the control arm.

    `control` is the control arm's value in `column`, or None to infer it.
    """
    heading = table.header[column]
    first_rows = _index_distinct_cells(table, column)
    if control is None:
        control_cells = _infer_control_cells(first_rows, heading)
    else:
        control_cells = [cell for cell in first_rows if normalize_value(cell) == normalize_value(control)]
        if not control_cells:
            raise InputError(
                f"{heading} is never {quote_excerpt(control)}. It holds {format_list(list(first_rows))}.",
                option="control",
            )
    treated_cells = [cell for cell in first_rows if cell not in control_cells]
    labels = _choose_arm_label(treated_cells, "Treatment"), _choose_arm_label(control_cells, "Control")
    return np.array([row[column] not in control_cells for row in table.rows]), labels


def _infer_control_cells(first_rows: Mapping[str, GridRow], heading: str) -> list[str]:
    """Return the keys of `first_rows` that denote a control arm. Raise InputError if that is ambiguous."""
    control_cells = [cell for cell in first_rows if _is_arm_label(cell, CONTROL_LABELS, ("false", "0"))]
    other_cells = [cell for cell in first_rows if cell not in control_cells]
    unknown_cells = [cell for cell in other_cells if not _is_arm_label(cell, TREATED_LABELS, ("true", "1"))]
    # If the control arm is recognised and there is only one other label, that label is the treatment.
    if not control_cells or (unknown_cells and len(set(map(normalize_value, other_cells))) > 1):
        cell = (unknown_cells or other_cells)[0]
        raise build_question(
            f"{heading} is {quote_excerpt(cell)}",
            first_rows[cell].source,
            *(
                Remedy(f"To compare all other arms with {label}", "control", [label])
                for label in (control_cells or list(first_rows))[:3]
            ),
            Remedy.from_role("If the rows are not arms", "arm", ""),
            advice="Otherwise label the two arms treatment and control",
        )
    return control_cells


def _is_arm_label(cell: str, labels: Sequence[str], codes: tuple[str, str]) -> bool:
    """Return whether `cell` is one of `labels`, or spells the boolean or the digit in `codes`."""
    boolean, digit = codes
    value = normalize_value(cell)
    return normalize_heading(cell) in labels or BOOLEAN_SPELLINGS.get(value) == boolean or value == digit


def _choose_arm_label(cells: Sequence[str], default: str) -> str:
    """Return the name that all `cells` spell, or `default` if they differ or are a boolean or a number."""
    is_name = (
        len(set(map(normalize_value, cells))) == 1
        and normalize_value(cells[0]) not in BOOLEAN_SPELLINGS
        and not is_number(cells[0])
    )
    return cells[0] if is_name else default


def _index_distinct_cells(table: DataTable, column: int) -> dict[str, GridRow]:
    """Map each distinct cell of `column` to the first row that contains it."""
    first_rows: dict[str, GridRow] = {}
    for row in table.rows:
        first_rows.setdefault(row[column], row)
    return first_rows
