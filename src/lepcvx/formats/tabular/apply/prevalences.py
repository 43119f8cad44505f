"""A prevalence sheet as studies. A row gives a sample's size, and how many had each characteristic."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import product

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence import Figure, Is, Probability, Study, Variable
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.partial_evidence import PartialEvidence
from lepcvx.formats.tabular.cells import collapse_whitespace
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.mapping import UNUSED_ROLE, Characteristic, ColumnMapping
from lepcvx.formats.tabular.proportions import RowSizes, parse_characteristic, parse_sizes
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable, format_list


def read_prevalences(table: DataTable, mapping: ColumnMapping) -> PartialEvidence:
    characteristics = mapping.characteristics
    label_column = mapping.roles.get("characteristic")
    sizes = parse_sizes(table, mapping.roles.get("total"))
    variables: dict[str, Variable] = {}

    @cache
    def get_quantity(label: str) -> Probability:
        name = table.options.make_variable_name(label)
        return Probability(Is(variables.setdefault(normalize_name(name), Variable(name)).name))

    if label_column is None:
        quantities = {get_quantity(characteristic.name) for characteristic in characteristics}
        if len(quantities) < len(characteristics):
            raise InputError("two columns have the same name; rename or remove one", table.header.source)
    samples = _group_samples(table, sizes, mapping)
    sample_counts = Counter(study_name for study_name, _ in samples)
    attribute_columns = mapping.attribute_columns
    studies = []
    for (study_name, sample_name), rows in samples.items():
        figures: dict[Probability, Figure] = {}
        for row, characteristic in product(rows, characteristics):
            if table.is_blank(row[characteristic.column]):
                continue
            label = characteristic.name if label_column is None else _get_label(table, row, label_column)
            figure = _parse_figure(table, row, characteristic, get_quantity(label), sizes[row])
            if figures.setdefault(get_quantity(label), figure) is not figure:
                remedy = "remove one row, or rename its study if these are other subjects"
                raise InputError(f"{quote_excerpt(study_name)} gives {label} twice; {remedy}", row.source)
        size = max(figure.out_of or 0 for figure in figures.values())
        # A single figure describes only the subjects in its denominator.
        if len(figures) > 1 or not size:
            size = max(size, *(sizes[row] or 0 for row in rows))
        group = study_name if sample_counts[study_name] > 1 else None
        name = f"{study_name}, {sample_name}" if group else study_name
        studies.append(
            Study(
                name,
                Fraction(size),
                tuple(figures.values()),
                group,
                rows[0].source,
                separate=len(figures) > 1,
                attributes=table.collect_attributes(rows, attribute_columns),
            )
        )
    subject_count = int(sum(study.size for study in studies))
    notes = table.format_notes("prevalences", mapping, len(sample_counts), subject_count)
    notes += _format_notes(table, characteristics, sample_counts)
    declarations = dict.fromkeys(variables.values(), table.header.source)
    return PartialEvidence(table.grid.name, declarations, studies=studies, notes=notes)


def _group_samples(
    table: DataTable, sizes: RowSizes, mapping: ColumnMapping
) -> dict[tuple[str, str], list[GridRow]]:
    """Group the rows on the same subjects, by their study and their sample's name within it."""
    label_column = mapping.roles.get("characteristic")
    subgroup_column = mapping.roles.get("subgroup")
    samples: dict[tuple[str, str], list[GridRow]] = {}
    first_rows: dict[tuple[str, str, int | None], GridRow] = {}
    forward_fill = table.study_column is not None and (
        label_column is not None or subgroup_column is not None
    )
    for row, study_name in zip(table.rows, table.list_study_names(forward_fill), strict=True):
        sample_name = "" if subgroup_column is None else collapse_whitespace(row[subgroup_column])
        if label_column is None:
            first_row = first_rows.setdefault((study_name, sample_name, sizes[row]), row)
            if first_row is not row and sizes[row]:
                roles = zip(table.header.cells, mapping.column_roles, strict=True)
                titles = [title for title, role in roles if role == UNUSED_ROLE][:2]
                raise build_question(
                    f"this row has the study and the size of line {first_row.line}, "
                    "so its subjects may count twice",
                    row.source,
                    *(
                        Remedy.from_role(f"If {title} names what each row counts", "characteristic", title)
                        for title in titles
                    ),
                    advice="If they are other subjects, rename one study",
                )
            if not sample_name or (study_name, sample_name) in samples:
                sample_name = f"line {row.source.line}"
        samples.setdefault((study_name, sample_name), []).append(row)
    return samples


def _parse_figure(
    table: DataTable, row: GridRow, characteristic: Characteristic, quantity: Probability, size: int | None
) -> Figure:
    value, rounding, out_of = parse_characteristic(table, row, characteristic, size)
    title = table.header[characteristic.column]
    if size is None and out_of is None:
        raise InputError("the number of subjects is missing; fill it in, or remove the row", row.source)
    if size and out_of and out_of > size:
        raise InputError(f"{title} is out of {out_of}, in a study of {size}; correct one of them", row.source)
    return Figure(quantity, value, value, rounding, out_of, source=row.source)


def _get_label(table: DataTable, row: GridRow, column: int) -> str:
    if not row[column]:
        raise InputError(f"{table.header[column]} is missing; give it in every row", row.source)
    return collapse_whitespace(row[column])


def _format_notes(
    table: DataTable, characteristics: Sequence[Characteristic], sample_counts: Mapping[str, int]
) -> list[str]:
    names_by_message = {
        "read as percentages": [
            characteristic.name
            for characteristic in characteristics
            if characteristic.scale == 100 and "%" not in table.header[characteristic.column]
        ],
        "no study reports": [
            characteristic.name
            for characteristic in characteristics
            if all(table.is_blank(row[characteristic.column]) for row in table.rows)
        ],
        "these studies have rows that were read as different subjects": [
            name for name, count in sample_counts.items() if count > 1
        ],
    }
    return [
        f"{table.grid.name}: {message}: {format_list(names)}."
        for message, names in names_by_message.items()
        if names
    ]
