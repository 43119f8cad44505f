"""Account for every column of an effect-size table, and for every option that names a part of it."""

from collections.abc import Iterator, Mapping, Sequence

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.shapes import SHAPE_NAMES
from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.formats.tabular.cells import normalize_heading
from lepcvx.formats.tabular.detect.accounting import account_columns
from lepcvx.formats.tabular.detect.arms import find_arms
from lepcvx.formats.tabular.detect.rows import confirm_unlabelled_arms
from lepcvx.formats.tabular.detect.units import find_percent_remark, has_unit
from lepcvx.formats.tabular.effect_columns import SINGLE_GROUP_SHAPES
from lepcvx.formats.tabular.headings import SUBGROUP_HEADINGS
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable


def account_effect_columns(
    table: DataTable,
    mapping: ColumnMapping,
    header_roles: Mapping[str, int],
    study_level_columns: Sequence[int],
) -> tuple[int, ...]:
    """Return the attribute columns. Ask about a column that splits the studies, or may hold percentages.

    header_roles: the roles of all recognised headings, some of which `mapping` does not use.
    study_level_columns: the columns of the subgroups, clusters and covariates.
    """

    def iter_remedies(title: str, label: str) -> Iterator[Remedy]:
        if mapping.shape in map(SHAPE_NAMES.get, SINGLE_GROUP_SHAPES):
            yield Remedy.from_role("If it names the arms", "arm", title)
        if mapping.shape == "accuracy":
            yield Remedy.from_role("If it names the tests", "test", title)
        yield Remedy("To analyse one of them", "where", [f"{title}={label}"])
        yield Remedy("To compare them", "subgroup", [title])
        yield Remedy("To pool them all", "ignore", [title])

    _confirm_counts(table, mapping)
    if mapping.shape in map(SHAPE_NAMES.get, SINGLE_GROUP_SHAPES):
        confirm_unlabelled_arms(table, mapping.shape)
    elif mapping.shape.startswith("two-arm-"):
        _confirm_repeated_rows(table)
    header = table.header
    subgroup_columns = [
        column for column, key in enumerate(header.keys) if key in SUBGROUP_HEADINGS and key != "group"
    ]
    # Disabling the role of the outcome or the arm is a request to pool all of a study's rows.
    pools_all_rows = "" in map(table.options.role_headings.get, ("outcome", "arm"))
    return account_columns(
        table,
        mapping,
        None if pools_all_rows or mapping.shape == "arm-subjects" else iter_remedies,
        [mapping.roles.get("arm"), *study_level_columns, *subgroup_columns],
        [column for role, column in header_roles.items() if role not in ("arm", "outcome")],
    ).attributes


def _confirm_repeated_rows(table: DataTable) -> None:
    """Ask about a row that equals an earlier one in every cell, the study's name included."""
    first_lines: dict[tuple[str, ...], int] = {}
    for row in table.rows:
        name = table.get_study_name(row)
        first_line = first_lines.setdefault(tuple(row.cells), row.source.line)
        if name and first_line != row.source.line and not table.has_label(row, table.options.keep_rows):
            raise build_question(
                f"this row repeats line {first_line}, so its subjects may count twice",
                row.source,
                Remedy("If they are other subjects", "keep_rows", [name]),
                advice="Otherwise remove one of the two rows",
            )


def _confirm_counts(table: DataTable, mapping: ColumnMapping) -> None:
    """Ask about events that a title or a footnote may declare to be percentages."""
    titles = {
        role: table.header[column]
        for role, column in mapping.roles.items()
        if role in ("a", "c", "events")
        and role not in table.options.role_headings
        and not has_unit(table.header[column])
        if all(row[column].isdecimal() and float(row[column]) <= 100 for row in table.rows)
    }
    if titles and (reason := find_percent_remark(table)):
        raise build_question(
            f"{' and '.join(map(quote_excerpt, titles.values()))} could hold counts, or percentages {reason}",
            table.header.source,
            Remedy("If they count subjects", "roles", [f"{role}={title}" for role, title in titles.items()]),
            advice="If they are percentages, write % after each",
        )


def validate_used_options(table: DataTable, mapping: ColumnMapping, options: EffectsOptions) -> None:
    """Reject a role or a control label in `options` that had no effect on `mapping`."""
    header = table.header
    for heading in options.ignore:
        header.require_column(heading)
    for role, heading in options.columns.items():
        if heading and header.require_column(heading) not in (*mapping.roles.values(), *mapping.attributes):
            raise InputError(
                f"the table was read as {mapping.shape}, which has no role {role}; give the other roles of "
                f"its shape too, or drop {describe_option('columns', {role: heading}, flag='column')}",
                option="columns",
            )
    validate_control(table, mapping, options.control)


def validate_control(table: DataTable, mapping: ColumnMapping, control: str | None) -> None:
    """Reject a `control` label unless `mapping` has a column of arms, or a control arm with that heading."""
    header = table.header
    if control is not None and "arm" not in mapping.roles:
        arm = find_arms(header, table.grid.sample_rows_below(header)).get(normalize_heading(control), {})
        if not any(mapping.roles.get(role) in arm.values() for role in ("c", "m2")):
            raise InputError(
                f"no column or heading of this table has an arm {quote_excerpt(control)}; "
                f"correct or drop {describe_option('control')}",
                option="control",
            )
