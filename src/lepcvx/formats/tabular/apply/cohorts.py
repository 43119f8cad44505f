"""The rows of an accuracy table grouped into cohorts, and the cut-offs of a numeric test."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.tabular.apply.two_by_two import TwoByTwo
from lepcvx.formats.tabular.cells import normalize_heading, normalize_value
from lepcvx.formats.tabular.mapping import UNUSED_ROLE, ColumnMapping
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

# Indeterminate results, and counts derived from rounded rates, change a size by up to either tolerance.
_ABSOLUTE_SIZE_TOLERANCE = 2
_RELATIVE_SIZE_TOLERANCE = 0.02
# A row is compared with this many of its study's latest cohorts, which is more than a real study has.
_MAX_CANDIDATES = 20

_CUTOFF = re.compile(
    r"(?P<sign>[<>≤≥⩽⩾]?=?)\s*(?P<value>[-−]?[\d.,]*\d(?:[eE][-+]?\d+)?)\s*(?P<unit>[^\W\d].*|%|)"
)


@dataclass
class Cohort:
    """The 2x2 tables on the same subjects. The first defines the group sizes."""

    subgroup: str
    records: list[TwoByTwo] = field(default_factory=list)
    # The same records, by test key and then by normalized cut-off.
    records_by_test: dict[str, dict[str, TwoByTwo]] = field(default_factory=dict)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.records[0].sizes

    @property
    def line(self) -> int:
        return min(record.line for record in self.records)

    def get_records(self, test_key: str) -> list[TwoByTwo]:
        return list(self.records_by_test.get(test_key, {}).values())

    def get_test_sizes(self, record: TwoByTwo) -> tuple[int, int]:
        """Return the group sizes that all cut-offs of the test in `record` share as denominators."""
        diseased, healthy = next(iter(self.records_by_test[get_test_key(record)].values())).sizes
        return min(diseased, self.sizes[0]) or self.sizes[0], min(healthy, self.sizes[1]) or self.sizes[1]


@dataclass(frozen=True)
class CutoffScale:
    """The cut-offs of a numeric test, and whether values at or above them are positive."""

    cutoff_by_line: dict[int, Fraction]
    is_high_positive: bool


def get_test_key(record: TwoByTwo) -> str:
    return re.sub(r"(?<=\w)[\s._-]+(?=\w)", "", normalize_value(record.test))


def group_cohorts(table: DataTable, records: Sequence[TwoByTwo], mapping: ColumnMapping) -> list[Cohort]:
    """Group one study's `records` into cohorts. Records with nearly equal sizes are the same subjects."""
    cohorts: list[Cohort] = []
    cohorts_by_sizes: dict[tuple[int, int], list[Cohort]] = {}
    frequency = Counter(record.sizes for record in records)
    for record in sorted(
        records,
        key=lambda record: (None in (record.tp, record.tn), -frequency[record.sizes], -sum(record.sizes)),
    ):
        subgroup = record.row[mapping.roles["subgroup"]] if "subgroup" in mapping.roles else ""
        candidates = [*cohorts_by_sizes.get(record.sizes, ())[-_MAX_CANDIDATES:], *cohorts[-_MAX_CANDIDATES:]]
        cohort = next(
            (cohort for cohort in candidates if _is_in_cohort(table, mapping, record, subgroup, cohort)), None
        )
        if cohort is None:
            cohort = Cohort(subgroup)
            cohorts.append(cohort)
            cohorts_by_sizes.setdefault(record.sizes, []).append(cohort)
        cohort.records_by_test.setdefault(get_test_key(record), {})[normalize_value(record.cutoff)] = record
        cohort.records.append(record)
    return sorted(cohorts, key=lambda cohort: cohort.line)


def _is_in_cohort(
    table: DataTable, mapping: ColumnMapping, record: TwoByTwo, subgroup: str, cohort: Cohort
) -> bool:
    """Return whether `record` is on the subjects of `cohort`. A duplicate test and cut-off is an error."""
    if record.has_one_result or cohort.records[0].has_one_result:
        return False
    groups = zip(record.sizes, cohort.sizes, (record.tp, record.tn), strict=True)
    difference = sum(abs(size - cohort_size) for size, cohort_size, count in groups if count is not None)
    same_test = cohort.records_by_test.get(get_test_key(record), {})
    if normalize_name(subgroup) != normalize_name(cohort.subgroup):
        return not same_test and not difference
    duplicate = same_test.get(normalize_value(record.cutoff))
    is_close = difference <= max(_ABSOLUTE_SIZE_TOLERANCE, _RELATIVE_SIZE_TOLERANCE * sum(cohort.sizes))
    if duplicate is None or not is_close:
        return is_close
    columns = [
        column
        for column, role in enumerate(mapping.column_roles)
        if role == UNUSED_ROLE
        and normalize_value(record.row[column]) != normalize_value(duplicate.row[column])
    ]
    words = [table.header[column] for column in columns if record.row[column][:1].isalpha()]
    numbers = [table.header[column] for column in columns if not record.row[column][:1].isalpha()]
    if table.study_column is None or (difference and not words):
        return False
    raise build_question(
        f"this row has the study and {'nearly ' * bool(difference)}the numbers of subjects of line "
        f"{duplicate.line}, so they would count twice",
        record.row.source,
        *(Remedy.from_role("If they are different tests", "test", title) for title in words[:2]),
        *(Remedy.from_role("If they are different cut-offs", "cutoff", title) for title in numbers[:2]),
        advice="If they are other subjects, rename one study",
    )


def parse_scale(table: DataTable, cohorts: Sequence[Cohort], test_key: str) -> CutoffScale:
    """Parse one test's cut-offs. The counts determine the positive side, or else the inequality signs do."""
    records = [record for cohort in cohorts for record in cohort.get_records(test_key)]
    cutoffs, signs = _parse_cutoffs(table, records)
    _reject_mixed_signs(records, cutoffs)
    steps = [
        step
        for cohort in cohorts
        for step in pairwise(sorted(cohort.get_records(test_key), key=lambda record: cutoffs[record.line]))
    ]
    drops = [_count_positives(lower) - _count_positives(upper) for lower, upper in steps]
    net_drop_count = sum((drop > 0) - (drop < 0) for drop in drops)
    is_high_positive = net_drop_count > 0 if net_drop_count else signs.isdisjoint(("<", "<=", "≤", "⩽"))
    for lower, upper in steps:
        superset, subset = (lower, upper) if is_high_positive else (upper, lower)
        pairs = (superset.tp, subset.tp), (superset.fp, subset.fp)
        is_reversed = any(outer is not None and inner is not None and outer < inner for outer, inner in pairs)
        if is_reversed or cutoffs[lower.line] == cutoffs[upper.line]:
            raise InputError(
                f"the counts at {upper.cutoff} do not fit those at {lower.cutoff} (line {lower.line}): "
                f"TP and FP can only {'fall' if is_high_positive else 'rise'} as the cut-off rises; "
                "check both rows",
                upper.row.source,
            )
    return CutoffScale(cutoffs, is_high_positive)


def _parse_cutoffs(table: DataTable, records: Sequence[TwoByTwo]) -> tuple[dict[int, Fraction], set[str]]:
    """Return the cut-offs by line, and the inequality signs that precede them."""
    cutoffs = {}
    signs = set()
    unit = ""
    for record in records:
        source = record.row.source
        match = _CUTOFF.fullmatch(_simplify_cutoff(record.cutoff))
        if not match or table.is_blank(record.cutoff) or record.has_one_result:
            problem = (
                "this row needs all four counts"
                if match
                else f"the cut-off is {quote_excerpt(record.cutoff)}"
            )
            raise InputError(
                f"{problem}; give a number such as 25 or >= 25 with its counts, or remove the row, or "
                "name this row's test differently in a `test` column",
                source,
            )
        cutoffs[record.line] = table.grid.parse_decimal(match["value"], "the cut-off", source).value
        signs.add(match["sign"])
        unit = unit or normalize_heading(match["unit"])
        if normalize_heading(match["unit"]) not in ("", unit):
            problem = f"the cut-off {quote_excerpt(record.cutoff)} is in another unit than those above"
            raise InputError(f"{problem}; give them all in one", source)
    return cutoffs, signs


def _simplify_cutoff(cutoff: str) -> str:
    """Convert a titre such as 1:40 to 40, and a boundary between scores such as 23/24 to 24."""
    if (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", cutoff)) and int(match[2]) == int(match[1]) + 1:
        return match[2]
    return re.sub(r"(?<![\d.,])1:(?=\d)", "", cutoff)


def _reject_mixed_signs(records: Sequence[TwoByTwo], cutoffs: Mapping[int, Fraction]) -> None:
    """Reject > mixed with >= in a score: `> 9` is `>= 10` for integers, and `>= 9` for a measurement."""
    if any(cutoff.denominator > 1 for cutoff in cutoffs.values()):
        return
    exclusive = [record for record in records if re.match(r">(?!=)|<=|[≤⩽]", record.cutoff)]
    other_lines = cutoffs.keys() - {record.line for record in exclusive}
    # Cut-offs that differ by 1 suggest an integer score.
    is_score = any(upper - lower == 1 for lower, upper in pairwise(sorted(cutoffs.values())))
    if exclusive and other_lines and is_score:
        record = exclusive[0]
        cutoff = cutoffs[record.line]
        sign = ">=" if record.cutoff[0] == ">" else "<"
        raise InputError(
            f"the cut-off {quote_excerpt(record.cutoff)} has another sign than that of line "
            f"{min(other_lines)}. Write all with {sign}: this one is {sign} {cutoff + 1} for a score in "
            f"whole points, and {sign} {cutoff} for a measurement",
            record.row.source,
        )


def _count_positives(record: TwoByTwo) -> int:
    return (record.tp or 0) + (record.fp or 0)
