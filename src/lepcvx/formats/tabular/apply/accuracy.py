"""A test accuracy table as studies: one for each cohort, with all its tests and cut-offs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from lepcvx.errors import InputError, Source
from lepcvx.evidence import ALWAYS, Figure, Formula, Is, Not, Probability, Study, Variable
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.partial_evidence import PartialEvidence
from lepcvx.formats.tabular.apply.cohorts import Cohort, CutoffScale, get_test_key, group_cohorts, parse_scale
from lepcvx.formats.tabular.apply.contingency import CellCounts, ContingencyStudyBuilder
from lepcvx.formats.tabular.apply.two_by_two import TwoByTwo, parse_two_by_twos
from lepcvx.formats.tabular.cells import normalize_value
from lepcvx.formats.tabular.design import is_case_control
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.mapping import ColumnMapping
from lepcvx.formats.tabular.questions import Remedy, format_remedy
from lepcvx.formats.tabular.table import DataTable, format_list
from lepcvx.formats.text.writer import format_expression

# A study recruited one group only if a cohort would lack the other group with a probability below this.
_SINGLE_GROUP_SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class _TestVariable:
    """A numeric test has a `scale`. A boolean test has a `builder` for its 2x2 tables."""

    variable: Variable
    scale: CutoffScale | None = None
    builder: ContingencyStudyBuilder | None = None

    def make_positive_event(self, record: TwoByTwo) -> Formula:
        if self.scale:
            return self.make_cutoff_event(self.scale.cutoff_by_line[record.line])
        return Is(self.variable.name)

    def make_cutoff_event(self, cutoff: Fraction) -> Formula:
        return (
            self.variable >= cutoff if self.scale and self.scale.is_high_positive else self.variable < cutoff
        )


def read_accuracy(table: DataTable, mapping: ColumnMapping) -> PartialEvidence:
    options = table.options
    records = parse_two_by_twos(table, mapping)
    design_column = mapping.roles.get("design")
    cohorts_by_study = _group_records(table, mapping, records)
    cohorts = [cohort for study_cohorts in cohorts_by_study.values() for cohort in study_cohorts]
    condition = Variable(options.make_variable_name("Condition"))
    tests = _build_tests(table, records, cohorts, condition)

    variables = [condition, *(test.variable for test in tests.values())]
    evidence = PartialEvidence(table.grid.name, dict.fromkeys(variables, table.header.source))
    evidence.tests = [
        Probability(tests[key].make_positive_event(record), Is(condition.name))
        for key, record in {get_test_key(record): record for record in records}.items()
    ]
    default_by = options.select_recruitment_variables(evidence.variables)
    is_numeric = any(test.scale for test in tests.values())
    attribute_columns = mapping.attribute_columns
    if "cutoff" in mapping.roles and not is_numeric:
        attribute_columns.append(mapping.roles["cutoff"])
    group_sizes = [cohort.sizes for cohort in cohorts if all(cohort.sizes)]
    prevalences = [diseased / (diseased + healthy) for diseased, healthy in group_sizes]
    prevalence_range = (min(prevalences), max(prevalences)) if prevalences else None
    for name, study_cohorts in cohorts_by_study.items():
        group = name if name and len(study_cohorts) > 1 else None
        for cohort, label in zip(study_cohorts, _label_cohorts(study_cohorts), strict=True):
            designs = {is_case_control(table.header, record.row, design_column) for record in cohort.records}
            is_single_group = False not in designs and _is_single_group(cohort.sizes, prevalence_range)
            title = f"{name}, {label}" if group else name or f"line {cohort.line}"
            study = _build_study(title, cohort, condition, tests, is_single_group)
            by = (condition.name,) if True in designs else () if False in designs else default_by
            attributes = table.collect_attributes(
                [record.row for record in cohort.records], attribute_columns
            )
            by = by if study.within == ALWAYS else ()
            evidence.studies.append(replace(study, group=group, by=by, attributes=attributes))

    study_count = len({study.group or study.name for study in evidence.studies})
    subject_count = int(sum(study.size for study in evidence.studies))
    description = "test accuracy at several cut-offs" if is_numeric else "test accuracy"
    if len(cohorts) > study_count:
        description += f" in {len(cohorts):,} cohorts"
    evidence.notes = table.format_notes(description, mapping, study_count, subject_count)
    notes = [
        *_iter_test_notes(table, records, tests, mapping.roles.get("cutoff")),
        *_iter_study_notes(table, cohorts, evidence.studies),
    ]
    evidence.notes += [f"{table.grid.name}: {note}" for note in notes]
    return evidence


def _group_records(
    table: DataTable, mapping: ColumnMapping, records: Sequence[TwoByTwo]
) -> dict[str, list[Cohort]]:
    """Return the cohorts of each study, by its name."""
    records_by_study: dict[str, list[TwoByTwo]] = {}
    for record in records:
        if "test" in mapping.roles and not record.test:
            raise InputError("the test's name is missing; give it in every row", record.row.source)
        # Without study names, only the group sizes show which tests and cut-offs belong to one study.
        is_unnamed = table.study_column is None and bool(record.test or record.cutoff)
        records_by_study.setdefault("" if is_unnamed else record.study, []).append(record)
    return {name: group_cohorts(table, group, mapping) for name, group in records_by_study.items()}


def _build_tests(
    table: DataTable,
    records: Sequence[TwoByTwo],
    cohorts: Sequence[Cohort],
    condition: Variable,
) -> dict[str, _TestVariable]:
    """Return the tests by key.

    A test is numeric on request, or if a cohort has it at two cut-offs, which shows the positive side.
    """
    options = table.options
    tests: dict[str, _TestVariable] = {}
    for record in records:
        key = get_test_key(record)
        if key in tests:
            continue
        name = options.make_variable_name(record.test.rstrip(".") or "Test")
        if normalize_name(name) == normalize_name(condition.name):
            raise InputError(
                f"a test cannot share the name {name} with the condition; rename one", record.row.source
            )
        is_requested = "cutoff" in options.role_headings and any(
            get_test_key(other) == key and not table.is_blank(other.cutoff) for other in records
        )
        if is_requested or any(len(cohort.get_records(key)) > 1 for cohort in cohorts):
            tests[key] = _TestVariable(Variable.number(name), scale=parse_scale(table, cohorts, key))
        else:
            tests[key] = _TestVariable(
                Variable(name), builder=ContingencyStudyBuilder([condition, Variable(name)])
            )
    return tests


def _label_cohorts(cohorts: Sequence[Cohort]) -> list[str]:
    """Return distinct labels for one study's `cohorts`: their subgroups, their tests or their lines."""
    subgroups = [cohort.subgroup for cohort in cohorts]
    tests = [" + ".join(dict.fromkeys(record.test for record in cohort.records)) for cohort in cohorts]
    lines = [f"line {cohort.line}" for cohort in cohorts]
    return next(
        labels for labels in (subgroups, tests, lines) if all(labels) and len(set(labels)) == len(labels)
    )


def _is_single_group(sizes: tuple[int, int], prevalence_range: tuple[float, float] | None) -> bool:
    """Return whether one group is empty, and the other is too large for that to be chance.

    `prevalence_range` is the minimum and maximum prevalence in the table's studies that have both groups.
    """
    diseased, healthy = sizes
    if bool(diseased) == bool(healthy):
        return False
    if prevalence_range is None:
        return True
    probability = prevalence_range[1] if diseased else 1 - prevalence_range[0]
    return probability ** (diseased + healthy) < _SINGLE_GROUP_SIGNIFICANCE


def _build_study(
    name: str, cohort: Cohort, condition: Variable, tests: Mapping[str, _TestVariable], is_single_group: bool
) -> Study:
    first = cohort.records[0]
    source = first.row.source
    test = tests[get_test_key(first)]
    diseased_count, healthy_count = cohort.sizes
    size = diseased_count + healthy_count
    diseased = Is(condition.name)
    healthy = Not(diseased)
    if first.has_one_result:
        positive = test.make_positive_event(first)
        figures = _make_figures(diseased, ALWAYS, diseased_count, size, source)
        return Study(
            name, Fraction(size), figures, None, source, positive if first.fn is None else Not(positive)
        )
    within = healthy if first.tp is None else diseased if first.fp is None else ALWAYS
    if is_single_group and within == ALWAYS:
        within = diseased if diseased_count else healthy
    if len(cohort.records) == 1 and test.builder and within == ALWAYS:
        counts = {(0, 0): first.tp, (0, 1): first.fn, (1, 0): first.fp, (1, 1): first.tn}
        cells: CellCounts = {cell: (count or 0, source) for cell, count in counts.items()}
        return test.builder.build_study(name, cells, None)
    figures = _make_figures(diseased, ALWAYS, diseased_count, size, source) if within == ALWAYS else ()
    for record in sorted(cohort.records, key=lambda record: record.line):
        positive = tests[get_test_key(record)].make_positive_event(record)
        totals = cohort.get_test_sizes(record)
        for group, count, total in ((diseased, record.tp, totals[0]), (healthy, record.fp, totals[1])):
            if count is not None:
                given = group if within == ALWAYS else ALWAYS
                figures += _make_figures(positive, given, min(count, total), total, record.row.source)
    return Study(name, Fraction(size), figures, None, source, within)


def _make_figures(
    event: Formula, given: Formula, count: int, total: int, source: Source
) -> tuple[Figure, ...]:
    """Return the figure P(event | given) = count/total, or no figure if `total` is 0."""
    if not total:
        return ()
    proportion = Fraction(count, total)
    return (Figure(Probability(event, given), proportion, proportion, out_of=total, source=source),)


def _iter_test_notes(
    table: DataTable,
    records: Sequence[TwoByTwo],
    tests: Mapping[str, _TestVariable],
    cutoff_column: int | None,
) -> Iterator[str]:
    for key, test in tests.items():
        name = test.variable.name
        if test.scale:
            cutoffs = sorted(test.scale.cutoff_by_line.values())
            example = format_expression(test.make_cutoff_event(cutoffs[len(cutoffs) // 2]))
            side = "at or above" if test.scale.is_high_positive else "below"
            yield f"{name} is a number, read as positive {side} each cut-off, as in `{example}`."
        elif cutoff_column is not None:
            values = {normalize_value(record.cutoff) for record in records if get_test_key(record) == key}
            if len(values) > 1:
                option = format_remedy(Remedy.from_role("", "cutoff", table.header[cutoff_column]))
                yield (
                    f"each study gives {name} at one cut-off, so it was read as positive or negative at the "
                    f"study's own. To pool it as a number, give {option}."
                )


def _iter_study_notes(table: DataTable, cohorts: Sequence[Cohort], studies: Sequence[Study]) -> Iterator[str]:
    by = format_list(list(dict.fromkeys(name for study in studies for name in study.by)))
    names_by_message = {
        f"read as recruited by {by}": [study.name for study in studies if study.by],
        "read as recruited within the one group that has subjects": [
            study.name for study in studies if study.within != ALWAYS
        ],
        "these studies have rows that were read as different subjects": list(
            dict.fromkeys(study.group for study in studies if study.group)
        ),
    }
    yield from (f"{message}: {format_list(names)}." for message, names in names_by_message.items() if names)
    mismatched_rows = [
        record.row
        for cohort in cohorts
        for record in cohort.records
        if None not in (record.tp, record.tn) and record.sizes != cohort.sizes
    ]
    if mismatched_rows:
        yield (
            "these rows miss their cohort's numbers of subjects slightly, and were read as the same "
            f"subjects: {table.format_rows(mismatched_rows)}."
        )
    if duplicate_rows := _find_possible_duplicates(cohorts):
        yield (
            f"{table.format_rows(duplicate_rows)} have the same numbers of subjects. If they are the same "
            "subjects, they count twice: give them one name, and tell them apart in a `test` or `cutoff` "
            "column."
        )
    single_group_rows = [
        cohort.records[0].row
        for cohort, study in zip(cohorts, studies, strict=True)
        if study.within == ALWAYS and not study.by and any(cohort.sizes) and not all(cohort.sizes)
    ]
    if single_group_rows:
        yield (
            f"everyone has the condition, or nobody, in {table.format_rows(single_group_rows)}. In a cohort, "
            "that counts towards the prevalence. If a group was not studied, leave both its counts blank."
        )


def _find_possible_duplicates(cohorts: Sequence[Cohort]) -> list[GridRow]:
    """Return rows with the same author, year and group sizes, as in Smith 2004 (CT) and Smith 2004 (MRI)."""
    groups: dict[tuple[str, tuple[int, int]], dict[str, GridRow]] = {}
    # Matched designs have two equal groups, whose sizes coincide too often to be informative.
    for record in (cohort.records[0] for cohort in cohorts if cohort.sizes[0] != cohort.sizes[1]):
        if citation := re.match(r"[^\W\d]{2,}\D*(?:19|20)\d\d", record.study):
            groups.setdefault((normalize_name(citation[0]), record.sizes), {})[record.study] = record.row
    return [row for rows in groups.values() if len(rows) > 1 for row in rows.values()]
