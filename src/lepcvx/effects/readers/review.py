"""Read a table into an EffectsDataset. Every row is analysed, listed in a note as excluded, or rejected."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from lepcvx.effects.diagnostics import has_trailing_summary_row
from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers import accounting, grouping, revman_metadata
from lepcvx.effects.readers.arms import read_arms
from lepcvx.effects.readers.columns import apply_remedy, build_table_options, detect_effect_columns
from lepcvx.effects.readers.effect_sizes import apply_redundant_columns, read_effects
from lepcvx.effects.readers.outcomes import select_outcome
from lepcvx.effects.readers.revman import read_revman_effects
from lepcvx.effects.readers.revman_candidates import compute_mean_effects
from lepcvx.effects.readers.revman_model import select_review_model
from lepcvx.effects.readers.row_effects import RowEffects, get_group_sizes
from lepcvx.effects.readers.shapes import LONG_SHAPES, SHAPE_NAMES, describe_shape, rank_shapes
from lepcvx.effects.readers.subtotals import exclude_arm_totals, exclude_subtotals
from lepcvx.effects.readers.values import COUNT_ROLES, validate_any_events
from lepcvx.effects.studies import RATE_KINDS, EffectsDataset, Studies
from lepcvx.errors import InputError, LimitError, attach_source, describe_option, format_count
from lepcvx.formats.selection import describe_conditions, filter_records, parse_conditions
from lepcvx.formats.table_options import validate_grid_options
from lepcvx.formats.tabular.apply.two_by_two import parse_two_by_twos
from lepcvx.formats.tabular.detect.accuracy import detect_accuracy_roles
from lepcvx.formats.tabular.detect.rows import confirm_row_labels, open_table, select_data_rows
from lepcvx.formats.tabular.detect.totals import is_serial_label
from lepcvx.formats.tabular.effect_columns import ROLES_BY_SHAPE
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.load.loader import load_grid
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.questions import Remedy, build_question, read_with_remedies

MAX_STUDIES = 10_000
_MAX_ROWS_PER_STUDY = 5
_SIZE_MESSAGE = f"a table may hold {MAX_STUDIES:,} studies at most"
# A row outside these bounds is rejected as a likely error of units.
_MIN_VARIANCE = 1e-60
_MAX_VARIANCE = 1e60
_MAX_Z_SCORE = 1e10


def read_review(table: Any, options: EffectsOptions) -> EffectsDataset:
    """Read `table`, a path or a data frame, into the studies that `options` selects."""
    return read_mapped_review(table, options)[0]


def read_mapped_review(table: Any, options: EffectsOptions) -> tuple[EffectsDataset, ColumnMapping]:
    """Return the result of `read_review`, and the mapping by which it read `table`."""
    revman_metadata.validate_file_type(table)
    grid = load_grid(table, options.sheet, encoding=options.encoding)
    revman_metadata.validate_package_file(grid)
    validate_grid_options([grid], build_table_options(options), options.sheet, options.encoding)

    def read_grid(trial_options: EffectsOptions) -> tuple[EffectsDataset, ColumnMapping]:
        table_options = build_table_options(trial_options)
        header, roles, shapes = detect_effect_columns(grid, table_options, trial_options.control)
        with attach_source(header.source):
            return _EffectsTableReader(grid, header, roles, shapes, trial_options).read_dataset()

    return read_with_remedies(read_grid, options, apply_remedy, "columns")


class _EffectsTableReader:
    """Reads one table. Each step removes rows from `self.table`, until only the analysed rows remain."""

    def __init__(
        self, grid: Grid, header: GridRow, roles: dict[str, int], shapes: list[str], options: EffectsOptions
    ) -> None:
        """Resolve the columns that `options` names, and select the rows of its outcome."""
        self.header = header
        self.roles = roles
        self.header_shapes = shapes
        self.options = options
        self.covariate_columns = list(dict.fromkeys(map(header.require_column, options.covariates)))
        self.cluster_column = grouping.resolve_column(header, options.cluster)
        self.subgroup_column = grouping.resolve_column(header, options.subgroup)
        self.study_level_columns = [
            column
            for column in (*self.covariate_columns, self.cluster_column, self.subgroup_column)
            if column is not None
        ]
        self.conditions = parse_conditions(options.where, header.cells)
        self.condition_columns = {name: header.require_column(name) for name, _, _ in self.conditions}
        self.notes: list[str] = []
        self.names_by_line: dict[int, str] = {}
        self.arm_labels: tuple[str, str] | None = None
        self.side_labels: tuple[str, str] | None = None

        option_columns = [*self.study_level_columns, *self.condition_columns.values()]
        outcome_column = self._find_outcome_column(option_columns)
        # The roles of the columns that were read, besides the study and the year.
        self.used_roles: dict[str, int | None] = {"outcome": outcome_column}
        self.option_columns = option_columns
        self.attributes: tuple[int, ...] = ()
        data_columns = {roles.get(role) for shape in shapes for role in ROLES_BY_SHAPE[shape]}
        table = open_table(grid, header, build_table_options(options), {*data_columns, outcome_column})
        self.outcome = select_outcome(table, outcome_column, options.outcome)
        self.is_revman = bool(self.outcome.number)
        other_row_count = len(table.rows) - len(self.outcome.rows)
        self.option_overrides: Mapping[str, Any] = {}
        if self.is_revman:
            self.option_overrides, model_notes = select_review_model(table, self.outcome, options)
            self.options = replace(options, **self.option_overrides)
            self.notes += model_notes
            # RevMan's study names already include the year.
            table = replace(table, study_column=header.find_column(["Study", "Name"]), year_column=None)
        elif self.outcome.name and other_row_count:
            self.notes.append(f"Left out {format_count(other_row_count, 'row')} of other outcomes.")
        self.table = replace(table, rows=tuple(self.outcome.rows))

    def read_dataset(self) -> tuple[EffectsDataset, ColumnMapping]:
        # The weights of all the outcome's rows are needed here, so this precedes any exclusion.
        pooling_scope = (
            revman_metadata.infer_pooling_scope(self.table, self.outcome) if self.is_revman else "all"
        )
        shape, effects = self._read_effects()
        studies = self._exclude_summary_row(self._build_studies(effects))
        covariates, covariate_notes = grouping.encode_covariates(self.table, self.covariate_columns)
        studies = replace(
            studies,
            covariates=np.array(list(covariates.values())).reshape(-1, len(studies.names)).T,
            covariate_names=tuple(covariates),
            clusters=grouping.assign_clusters(self.table, studies.names, self.cluster_column, self.options),
        )
        overall_rows, subgroups, subgroup_notes = grouping.partition_rows(
            self.table, studies, self.roles, self.outcome, pooling_scope, self.options
        )
        subject_count = None
        if studies.kind and studies.kind not in RATE_KINDS and overall_rows is not None:
            subject_count = int(get_group_sizes(studies.kind, studies.raw_data[overall_rows]).sum())
        description = describe_shape(shape)
        if self.is_revman:
            description += f", from RevMan's analysis {self.outcome.number}"
        mapping = self._build_mapping(shape)
        accounting.validate_used_options(self.table, mapping, self.options)
        table_summary, *exclusion_notes = self.table.format_notes(
            description, mapping, studies.study_count, subject_count
        )
        notes = (*exclusion_notes, *effects.notes, *covariate_notes, *self.notes, *subgroup_notes)
        return EffectsDataset(
            studies, overall_rows, subgroups, table_summary, notes, self.option_overrides
        ), mapping

    def _build_mapping(self, shape: str) -> ColumnMapping:
        roles = self.table.collect_roles(self.used_roles)
        attributes = (*self.attributes, *self.option_columns)
        return ColumnMapping(
            SHAPE_NAMES[shape], self.header, roles, self.table.excluded_rows, attributes=attributes
        )

    def _confirm_reading(self, shape: str) -> None:
        """Ask about any remaining row or column that could change the answer, and find the attributes."""
        mapping = self._build_mapping(shape)
        accounting.validate_control(self.table, mapping, self.options.control)
        confirm_row_labels(self.table)
        self.attributes = accounting.account_effect_columns(
            self.table, mapping, self.roles, self.study_level_columns
        )

    def _find_outcome_column(self, option_columns: list[int]) -> int | None:
        """Return the column that names each row's outcome. Other options already use `option_columns`."""
        column = self.roles.get("outcome")
        # With one subject per row, the column holds the subject's result instead.
        if column is None or self.header_shapes == ["subjects"]:
            return None
        key = self.header.keys[column]
        # These two headings more often label a characteristic of the study.
        if key in ("response", "event") and "outcome" not in self.options.columns:
            return None
        if column in option_columns and key != "analysisname" and self.options.outcome is None:
            return None
        return column

    def _read_effects(self) -> tuple[str, RowEffects]:
        """Return the shape that was read, and one effect for each row that remains in `self.table`."""
        shapes = rank_shapes(self.table, self.roles, self.header_shapes, self.options)
        shape = shapes[0]
        is_long = shape in LONG_SHAPES
        # Arms, remarks and totals add rows, but a table this long needs no closer look.
        if shape != "subjects" and len(self.table.rows) > _MAX_ROWS_PER_STUDY * MAX_STUDIES:
            raise LimitError(_SIZE_MESSAGE)
        if shape == "accuracy":
            return shape, self._read_accuracy()
        columns = {role: self.roles[role] for role in ROLES_BY_SHAPE[shape]}
        if not self.is_revman:
            # An arm label or a sample size alone does not make a data row.
            value_columns = [column for role, column in columns.items() if role not in ("arm", "n")]
            count_columns = [
                column for role, column in columns.items() if role in COUNT_ROLES and not is_long
            ]
            self.table = select_data_rows(self.table, value_columns, count_columns)
            if is_long:
                self.table = exclude_arm_totals(self.table, columns)
            self.table = exclude_subtotals(self.table, self.roles, shape, self.options)
        self._select_rows(self.table.list_study_names(forward_fill=is_long), is_long=is_long)
        if self.is_revman:
            if result := self._read_revman_effects():
                return result
            self.notes.append("The export gives no effects that would show the review's measure.")
        self.used_roles |= columns
        if shape == "subjects":
            self.used_roles["count"] = self.roles.get("count")
        for role, column in columns.items():
            self._exclude_blank_rows(column, is_numeric=role != "arm")
        if not self.is_revman:
            self._confirm_reading(shape)
        if is_long:
            return shape, self._read_long_table(shape)
        effects = read_effects(
            self.table, self.roles, shape, self.options, allow_zero_variance=self.is_revman
        )
        if self.is_revman:
            is_smd = effects.kind == "means" and effects.measure == "SMD"
            return shape, compute_mean_effects(effects.raw_data, "SMD") if is_smd else effects
        return shape, apply_redundant_columns(effects, self.table, self.roles, shapes)

    def _read_revman_effects(self) -> tuple[str, RowEffects] | None:
        effects = read_revman_effects(self.table, self.roles, self.header_shapes, self.outcome, self.options)
        if effects is None:
            return None
        self.arm_labels = revman_metadata.get_arm_labels(self.table, self.outcome)
        self.side_labels = revman_metadata.get_side_labels(self.table, self.outcome)
        shape = effects.kind or ("observed" if effects.is_from_observed else "errors")
        self.used_roles |= {role: self.roles.get(role) for role in ROLES_BY_SHAPE[shape]}
        self.attributes = tuple(revman_metadata.find_metadata_columns(self.header))
        return shape, effects

    def _read_long_table(self, shape: str) -> RowEffects:
        if self.table.study_column is None:
            titles = [
                title
                for column, title in enumerate(self.header.cells)
                if title and column not in self.roles.values()
            ]
            remedies = (Remedy.from_role(f"If {title} does", "study", title) for title in titles[:3])
            raise build_question(
                "no column names each row's study",
                self.header.source,
                *remedies,
                advice="Otherwise add that column",
            )
        if not self.table.rows:
            raise InputError("no row holds a usable arm")
        study_names = [self.names_by_line[row.source.line] for row in self.table.rows]
        self.table, effects, self.arm_labels = read_arms(
            self.table, self.roles, shape, study_names, self.study_level_columns, self.options
        )
        return effects

    def _read_accuracy(self) -> RowEffects:
        """Read 2x2 tables with the evidence reader, which handles all their layouts."""
        outcome_lines = {row.source.line for row in self.table.rows}
        table, mapping = detect_accuracy_roles(self.table.grid, self.header, self.table.options)
        records = parse_two_by_twos(table, mapping)
        records_by_row = {record.row: record for record in records if record.row.source.line in outcome_lines}
        self.table = replace(table, rows=tuple(records_by_row))
        self._exclude_rows(
            (row for row, record in records_by_row.items() if record.has_one_result),
            "studies that verified only one result",
        )
        self.table = exclude_subtotals(self.table, self.roles, "accuracy", self.options)
        self.roles |= mapping.roles
        self.used_roles |= mapping.roles
        self._select_rows([records_by_row[row].study for row in self.table.rows], is_long=False)
        self._confirm_reading("accuracy")
        selected_records = (records_by_row[row] for row in self.table.rows)
        counts = [
            [record.tp or 0, record.fp or 0, record.fn or 0, record.tn or 0] for record in selected_records
        ]
        raw_data = np.array(counts, float).reshape(-1, 4)
        return RowEffects.from_raw_data("accuracy", raw_data, self.options.measure, 0)

    def _select_rows(self, study_names: list[str], *, is_long: bool) -> None:
        """Record each row's study, apply `where`, and exclude rows that lack a covariate or a cluster."""
        self.names_by_line = {
            row.source.line: name for row, name in zip(self.table.rows, study_names, strict=True)
        }
        if len(set(study_names) if is_long else study_names) > MAX_STUDIES:
            raise LimitError(_SIZE_MESSAGE)
        if self.conditions:
            self._apply_conditions()
        if not is_long:
            for column in self.study_level_columns:
                if column not in (self.table.study_column, self.subgroup_column):
                    self._exclude_blank_rows(column, is_numeric=column in self.covariate_columns)

    def _apply_conditions(self) -> None:
        """Keep the rows that satisfy `where`. The study column matches its cell or the study's full name."""

        def get_values(row: GridRow, heading: str) -> tuple[str, ...]:
            column = self.condition_columns[heading]
            if column == self.table.study_column:
                return row[column], self.names_by_line[row.source.line]
            # A code of the `missing` option is not a number to compare, but `=` may still name it.
            return ("", row[column]) if self.table.is_missing(row[column]) else (row[column],)

        row_count = len(self.table.rows)
        rows = filter_records(self.table.rows, self.conditions, get_values)
        for heading, operator, _ in self.conditions:
            if operator not in ("=", "!="):
                self._exclude_blank_rows(self.condition_columns[heading], is_numeric=True)
        expression = describe_conditions(self.conditions)
        self.notes.append(f"Kept the {len(rows):,} of {row_count:,} rows where {expression}.")
        self.table = replace(self.table, rows=tuple(rows))

    def _build_studies(self, effects: RowEffects) -> Studies:
        """Exclude the rows whose effect is undefined, and return the others without covariates."""
        all_rows = self.table.rows
        is_informative = np.ones(len(all_rows), bool)
        if self.options.model != "logit":
            for description, mask in effects.find_uninformative_rows().items():
                reason = f"studies with {description}, which say nothing about a ratio"
                self._exclude_rows(compress(all_rows, mask), reason)
                is_informative &= ~mask
        usable_mask = effects.usable_mask & is_informative
        self._exclude_rows(
            compress(all_rows, ~usable_mask & is_informative),
            "rows whose effect is undefined, through a blank, a zero or an empty arm",
        )
        rows = self.table.rows
        if not rows:
            alternatives = f"{describe_option('measure', 'RD')} or {describe_option('model', 'logit')}"
            hint = f"; for counts, try {alternatives}" if effects.kind == "counts" else ""
            exclusion_notes = self.table.format_exclusions()
            raise InputError("\n".join([f"no row holds a usable study{hint}", *exclusion_notes]))
        if effects.kind == "single rates":
            validate_any_events(effects.raw_data[usable_mask], self.options.level)
        estimate = effects.estimate[usable_mask]
        variance = effects.variance[usable_mask]
        is_in_range = (variance > _MIN_VARIANCE) & (variance < _MAX_VARIANCE)
        is_in_range &= np.abs(estimate) < _MAX_Z_SCORE * np.sqrt(variance)
        if not is_in_range.all():
            source = rows[int(is_in_range.argmin())].source
            raise LimitError("this effect or its standard error is too extreme; check its units", source)
        if self.options.favours:
            left, right = self.options.favours
            self.side_labels = (f"Favours {left}", f"Favours {right}")
        line_numbers = tuple(row.source.line for row in rows)
        studies = Studies(
            names=tuple(self.names_by_line[line] for line in line_numbers),
            estimate=estimate,
            variance=variance,
            measure=effects.measure,
            covariates=np.empty((len(rows), 0)),
            line_numbers=line_numbers,
            raw_data=effects.raw_data[usable_mask],
            kind=effects.kind,
            correction=self.options.effective_correction,
            is_peto=effects.is_peto,
            is_revman=self.is_revman,
            source=self.header.source,
            title=self.outcome.name,
            side_labels=self.side_labels,
        )
        return replace(studies, arm_labels=self.arm_labels) if self.arm_labels else studies

    def _exclude_summary_row(self, studies: Studies) -> Studies:
        """Exclude the last row if its values are the pooled effect of the others, whatever its label."""
        if self.is_revman or self.table.study_column is None or is_serial_label(studies.names[-1]):
            return studies
        if self.table.has_label(self.table.rows[-1], self.options.keep_rows) or not has_trailing_summary_row(
            studies
        ):
            return studies
        self._exclude_rows(self.table.rows[-1:], "the pooled effect of the other rows")
        return studies.select_rows(np.arange(len(self.table.rows)))

    def _exclude_blank_rows(self, column: int, *, is_numeric: bool) -> None:
        is_blank = self.table.is_blank if is_numeric else self.table.is_missing
        rows = (row for row in self.table.rows if is_blank(row[column]))
        self._exclude_rows(rows, f"rows with no {self.header[column]}")

    def _exclude_rows(self, rows: Iterable[GridRow], reason: str) -> None:
        self.table = self.table.exclude_rows(rows, reason)
