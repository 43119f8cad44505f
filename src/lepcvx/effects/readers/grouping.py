"""Assign rows to clusters, subgroups and the overall fit, and encode their covariates."""

from collections.abc import Mapping, Sequence

import numpy as np

from lepcvx.effects.options import BAYESIAN_MODELS, NO_COLUMN, EffectsOptions
from lepcvx.effects.readers.outcomes import OutcomeRows
from lepcvx.effects.readers.revman_metadata import PoolingScope, get_applicability
from lepcvx.effects.studies import Studies
from lepcvx.errors import InputError, LimitError, describe_option, quote_excerpt
from lepcvx.estimators.numerics import IndexArray
from lepcvx.formats.selection import MISSING_VALUE_LABEL
from lepcvx.formats.tabular.cells import collapse_whitespace, is_number, normalize_heading, normalize_value
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.headings import AUTHOR_HEADINGS, LABEL_HEADINGS, STUDY_HEADINGS
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

MAX_COVARIATES = 30


def resolve_column(header: GridRow, heading: str | None) -> int | None:
    """Return the column that the `cluster` or `subgroup` option names, or None if it names no column."""
    return None if heading is None or heading == NO_COLUMN else header.require_column(heading)


def assign_clusters(
    table: DataTable, names: tuple[str, ...], cluster_column: int | None, options: EffectsOptions
) -> tuple[str, ...] | None:
    """Return each row's cluster label, or None if the rows are independent. `names` are their studies."""
    if cluster_column is not None:
        return names if cluster_column == table.study_column else tuple(_list_labels(table, cluster_column))
    # Clusters have no influence on a common-effect model.
    uses_clusters = options.model in ("random", *BAYESIAN_MODELS) and options.cluster != NO_COLUMN
    are_identifiers = "study" in options.columns or _are_study_identifiers(table, names)
    return names if uses_clusters and are_identifiers and len(set(names)) < len(names) else None


def _are_study_identifiers(table: DataTable, names: Sequence[str]) -> bool:
    """Return whether equal `names` denote one study.

    Under an unrecognised heading, a column with few distinct values may be a category instead.
    """
    if table.study_column is None:
        return False
    study_keys = map(normalize_heading, (*STUDY_HEADINGS, *AUTHOR_HEADINGS, *LABEL_HEADINGS, "id"))
    return table.header.keys[table.study_column] in study_keys or 2 * len(set(names)) > len(names)


def encode_covariates(table: DataTable, columns: Sequence[int]) -> tuple[dict[str, list[float]], list[str]]:
    """Return the design matrix's columns by name, and notes.

    A column that is mostly numbers is numeric. Any other gets an indicator for each level but the first.
    """
    covariates: dict[str, list[float]] = {}
    notes = []
    for column in columns:
        heading = table.header[column]
        labels = _list_labels(table, column)
        if 2 * sum(map(is_number, labels)) > len(labels):
            covariates[heading] = [float(table.grid.parse_number(row, column, heading)) for row in table.rows]
            level_count = len(set(covariates[heading]))
        else:
            reference_level, *other_levels = sorted(set(labels), key=str.casefold)
            level_count = 1 + len(other_levels)
            notes.append(f"Each level of {heading} is compared with {reference_level}.")
            for level in other_levels[: MAX_COVARIATES + 1]:
                covariates[f"{heading} = {level}"] = [float(label == level) for label in labels]
        if level_count < 2:
            raise InputError(
                f"{heading} is the same in every study; drop this covariate", option="covariates"
            )
        if len(covariates) > MAX_COVARIATES:
            raise LimitError(
                f"a model takes {MAX_COVARIATES} covariates or levels at most", option="covariates"
            )
    return covariates, notes


def partition_rows(
    table: DataTable,
    studies: Studies,
    roles: Mapping[str, int],
    outcome: OutcomeRows,
    pooling_scope: PoolingScope,
    options: EffectsOptions,
) -> tuple[IndexArray | None, dict[str, IndexArray], list[str]]:
    """Return the row indices of the overall fit (None if there is none), those of each subgroup, and notes.

    The table's default subgroups are a review's subgroups, or the tests of an accuracy table.
    `options.subgroup` overrides them.
    """
    merges_subgroups = options.subgroup == NO_COLUMN
    default_labels, overall_rows = _read_review_subgroups(table, studies, outcome, merges_subgroups)
    notes = []
    if pooling_scope == "nothing" and len(default_labels) > 1:
        notes.append("The review did not pool these studies.")
    # The reason why there is no overall fit, or "" if there is one.
    no_total_reason = ""
    if studies.kind == "accuracy" and "test" in roles:
        default_labels = _list_labels(table, roles["test"])
        no_total_reason = "These are different tests, so there is no total."
    elif pooling_scope != "all":
        no_total_reason = "The review gave no total for these subgroups, so there is none here."
    if len(set(default_labels)) == 1 or merges_subgroups:
        no_total_reason = ""

    subgroup_column = resolve_column(table.header, options.subgroup)
    labels = default_labels
    if subgroup_column is not None and not (
        outcome.number and table.header.keys[subgroup_column] == "subgroup"
    ):
        labels = _list_subgroup_labels(table, subgroup_column, overall_rows)
        # Without a total, a requested subgroup must not span two default subgroups.
        if no_total_reason and len(set(zip(labels, default_labels, strict=True))) > len(set(labels)):
            raise InputError(
                f"{no_total_reason} They may hold the same subjects, "
                f"so first choose one with {describe_option('where')}",
                option="where",
            )
    subgroups = _group_indices(labels)
    are_optional = subgroup_column is None and not no_total_reason
    if merges_subgroups or (are_optional and (len(subgroups) < 2 or options.covariates)):
        subgroups = {}

    if studies.kind == "accuracy" and "cutoff" in roles:
        for row_indices in subgroups.values() or [overall_rows]:
            _validate_single_cutoff(table, studies.names, roles["cutoff"], row_indices)
        has_several_cutoffs = (
            _find_second_cutoff(table, studies.names, roles["cutoff"], overall_rows) is not None
        )
        if has_several_cutoffs and not no_total_reason:
            no_total_reason = "A study's cut-offs are on the same subjects, so there is no total."
    if not no_total_reason:
        return overall_rows, subgroups, notes
    if outcome.number:
        no_total_reason += f" To pool them all the same, use {describe_option('subgroup', NO_COLUMN)}."
    return None, subgroups, [*notes, no_total_reason]


def _read_review_subgroups(
    table: DataTable, studies: Studies, outcome: OutcomeRows, merges_subgroups: bool
) -> tuple[list[str], IndexArray]:
    """Return each row's subgroup in the review, and the rows of its total, with no subject counted twice."""
    applicability = [get_applicability(table, row) if outcome.number else "both" for row in table.rows]
    default_label = MISSING_VALUE_LABEL if outcome.subgroups else ""
    labels = [
        "" if scope == "overall" else outcome.subgroups.get(line, default_label)
        for line, scope in zip(studies.line_numbers, applicability, strict=True)
    ]
    named_scopes = list(zip(studies.names, applicability, strict=True))
    names_with_overall_row = {name for name, scope in named_scopes if scope == "overall"}
    includes_subgroup_rows = merges_subgroups or set(applicability) == {"subgroup"}
    is_in_total = [
        scope != "subgroup" or (includes_subgroup_rows and name not in names_with_overall_row)
        for name, scope in named_scopes
    ]
    return labels, np.flatnonzero(is_in_total)


def _list_labels(table: DataTable, column: int) -> list[str]:
    """Return each row's value in `column`. Equivalent values take the spelling of their first occurrence."""
    spellings: dict[str, str] = {}
    return [
        spellings.setdefault(normalize_value(row[column]), collapse_whitespace(row[column]))
        for row in table.rows
    ]


def _list_subgroup_labels(table: DataTable, column: int, overall_rows: IndexArray) -> list[str]:
    """Return each row's subgroup from `column`, or "" for a row that is not in `overall_rows`."""
    labels = [
        MISSING_VALUE_LABEL if table.is_missing(label) else label for label in _list_labels(table, column)
    ]
    included_indices = set(overall_rows.tolist())
    return [label if index in included_indices else "" for index, label in enumerate(labels)]


def _group_indices(labels: Sequence[str]) -> dict[str, IndexArray]:
    """Return the indices of each non-empty label, in order of first appearance."""
    groups: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        groups.setdefault(label, []).append(index)
    return {label: np.array(indices) for label, indices in groups.items() if label}


def _validate_single_cutoff(
    table: DataTable, names: Sequence[str], cutoff_column: int, row_indices: IndexArray
) -> None:
    index = _find_second_cutoff(table, names, cutoff_column, row_indices)
    if index is not None:
        heading = table.header[cutoff_column]
        row = table.rows[index]
        raise build_question(
            f"{quote_excerpt(names[index])} gives several cut-offs, and this model takes one",
            row.source,
            Remedy("To analyse one", "where", [f"{heading}={row[cutoff_column]}"]),
            Remedy("To fit each", "subgroup", [heading]),
            advice="To use them all at once, pool the table as a distribution",
        )


def _find_second_cutoff(
    table: DataTable, names: Sequence[str], cutoff_column: int, row_indices: IndexArray
) -> int | None:
    """Return the first of `row_indices` whose study has an earlier row with a different cut-off."""
    first_cutoffs: dict[str, str] = {}
    for index in row_indices.tolist():
        cutoff = normalize_value(table.rows[index][cutoff_column])
        if first_cutoffs.setdefault(names[index], cutoff) != cutoff:
            return index
    return None
