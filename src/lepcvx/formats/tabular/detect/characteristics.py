"""Which columns of a prevalence sheet give a proportion of the subjects, and on which scale."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from lepcvx.errors import InputError, quote_excerpt
from lepcvx.evidence.number import ReportedNumber
from lepcvx.formats.tabular.cells import collapse_whitespace, normalize_heading, strip_interval_suffix
from lepcvx.formats.tabular.detect.accounting import group_unexplained_rows
from lepcvx.formats.tabular.detect.descriptive import (
    are_years,
    explain_implausible_counts,
    is_measurement_heading,
)
from lepcvx.formats.tabular.detect.units import (
    PERCENT_HEADINGS,
    PROPORTION_HEADINGS,
    find_percent_remark,
    has_unit,
    is_rate_heading,
    split_heading,
)
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.headings import EVENT_HEADINGS
from lepcvx.formats.tabular.mapping import Characteristic
from lepcvx.formats.tabular.options import SCALE_BY_ROLE
from lepcvx.formats.tabular.proportions import (
    RowSizes,
    is_consistent_with_count,
    parse_characteristic,
    tokenize_column,
)
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable, format_list

# Decimals are proportions if all match integer counts, with a p-value below this.
_SIGNIFICANCE_LEVEL = 0.01


def find_characteristics(
    table: DataTable, columns: Sequence[int], sizes: RowSizes
) -> tuple[list[Characteristic], set[int]]:
    """Return the characteristics among `columns`, and the columns that only restate one of them."""
    header = table.header
    selected_columns = table.options.find_selected_columns(header)
    declared_scales = {
        column: scale
        for role, scale in SCALE_BY_ROLE.items()
        for column in table.options.find_role_columns(header, role)
    }
    groups = group_unexplained_rows(table)
    characteristics = []
    restating_columns = set(columns)
    # The numbers of each column for which neither an option, its heading nor its cells state a unit.
    unitless: dict[int, dict[GridRow, ReportedNumber]] = {}
    for unit_columns in _group_by_stem(header, columns):
        item = _build_characteristic(header, unit_columns)
        column = item.column
        if column in declared_scales:
            item = replace(item, scale=declared_scales[column])
        elif not has_unit(header[column]) and not any("%" in row[column] for row in table.rows):
            unitless[column] = _parse_numbers(table, column)
            if column not in selected_columns and _cannot_be_shares(
                table, column, unitless[column], sizes, groups
            ):
                restating_columns.remove(column)
                continue
            item = replace(item, scale=_infer_scale(table, column, unitless[column]))
        characteristics.append(item)

    counts = [item for item in characteristics if item.scale is None]
    characteristics = [
        item
        for item in characteristics
        if item.column in selected_columns
        or not (item.scale or is_rate_heading(item.name))
        or not any(_is_restatement(table, item, count, sizes) for count in counts)
    ]
    items = [item for item in characteristics if unitless.get(item.column)]
    percent_reason = find_percent_remark(table) or next(
        (f"as {quote_excerpt(item.name)} does" for item in items if item.scale == 100), None
    )
    items_by_ambiguity: dict[str, list[Characteristic]] = {}
    for item in items:
        if ambiguity := _describe_ambiguity(
            table, item, unitless[item.column], sizes, percent_reason, item.column in selected_columns
        ):
            items_by_ambiguity.setdefault(ambiguity, []).append(item)
    if items_by_ambiguity:
        raise _build_role_question(header, *next(iter(items_by_ambiguity.items())))
    return sorted(characteristics, key=lambda item: item.column), restating_columns


def _group_by_stem(header: GridRow, columns: Sequence[int]) -> list[dict[str, int]]:
    """Group `columns` that share a stem, such as `Fever n`, `Fever N` and `Fever %`, keyed by unit."""
    groups: dict[str, dict[str, int]] = {}
    for column in columns:
        stem, unit = split_heading(header[column])
        if normalize_heading(stem) in PERCENT_HEADINGS and column - 1 in columns:
            stem = split_heading(header[column - 1])[0]
        group = groups.setdefault(normalize_heading(stem) + re.sub(r"[^<>≤≥+]", "", stem), {})
        if group.setdefault(unit, column) != column:
            raise InputError(
                f"two columns are named {quote_excerpt(header[column])}; rename or remove one", header.source
            )
    return list(groups.values())


def _build_characteristic(header: GridRow, unit_columns: Mapping[str, int]) -> Characteristic:
    column = next(unit_columns[unit] for unit in ("n", "", "yes", "%", "N", "no") if unit in unit_columns)
    title = strip_interval_suffix(collapse_whitespace(header[column]))
    stem, unit = split_heading(title)
    # In a single column such as `Smoking_yes` or `Severe cases`, the suffix is part of the name.
    is_full_name = len(unit_columns) == 1 and not re.search(r"%|[\s(]n\)?$|percent", title, re.IGNORECASE)
    assessed_column = unit_columns.get("N") if unit != "N" else None
    non_events_column = unit_columns.get("no") if unit == "yes" and assessed_column is None else None
    scale = 100 if unit == "%" else None
    return Characteristic(title if is_full_name else stem, column, scale, assessed_column, non_events_column)


def _parse_numbers(table: DataTable, column: int) -> dict[GridRow, ReportedNumber]:
    """Return the leading number of each cell in `column` that has no denominator."""
    return {
        row: _parse_count_or_decimal(table, row, table.header[column], tokens.number or "")
        for row, tokens in tokenize_column(table, column).items()
        if tokens and not tokens.total
    }


def _infer_scale(table: DataTable, column: int, numbers: Mapping[GridRow, ReportedNumber]) -> int | None:
    """Return the divisor that makes proportions of `numbers`, or None if they can be counts."""
    decimal_count = sum(number.value.denominator > 1 for number in numbers.values())
    has_limits = any(tokens and tokens.lower for tokens in tokenize_column(table, column).values())
    # One decimal among many counts is a typo, which is reported when the cell is parsed.
    if decimal_count <= (len(numbers) >= 4) and not (has_limits and numbers):
        return None
    return 1 if max(number.value for number in numbers.values()) <= 1 else 100


def _cannot_be_shares(
    table: DataTable,
    column: int,
    numbers: Mapping[GridRow, ReportedNumber],
    sizes: RowSizes,
    groups: Sequence[Sequence[GridRow]],
) -> bool:
    """Return whether `column` holds years, codes, measurements, or two groups as in 40/60 under `M/F`."""
    title = table.header[column]
    cells = tokenize_column(table, column)
    if re.search(r"/(?!\s*(?:n|total)\b)", title, re.IGNORECASE):
        pairs = {row: re.fullmatch(r"(\d{1,9}) ?/ ?(\d{1,9})", row[column]) for row in cells}
        if 2 * sum(int(pair[1]) + int(pair[2]) == sizes[row] for row, pair in pairs.items() if pair) > len(
            cells
        ):
            return True
    # Codes for visits or arms are the same in most studies that have several rows.
    codes = Counter(frozenset(row[column] for row in rows) for rows in groups)
    if any(len(labels) > 1 and 2 * count > max(codes.total(), 2) for labels, count in codes.items()):
        return normalize_heading(title) not in EVENT_HEADINGS
    values = [number.value for number in numbers.values()]
    if _infer_scale(table, column, numbers):
        has_brackets = any(tokens and tokens.percent for tokens in cells.values())
        return (
            max(values) > 100
            or has_brackets
            or (is_measurement_heading(title) and not is_rate_heading(title))
        )
    excess_count = sum(number.value > (sizes[row] or math.inf) for row, number in numbers.items())
    return are_years(list(map(int, values))) or (2 * excess_count > len(cells) and max(values) > 100)


def _describe_ambiguity(
    table: DataTable,
    item: Characteristic,
    numbers: Mapping[GridRow, ReportedNumber],
    sizes: RowSizes,
    percent_reason: str | None,
    is_selected: bool,
) -> str | None:
    """Return why the `numbers` of `item`, which have no unit, may not be what its scale takes them for."""
    title = table.header[item.column]
    if item.scale:
        is_declared = is_selected or normalize_heading(item.name) in PROPORTION_HEADINGS
        is_share = is_declared or _are_rounded_proportions(numbers, sizes, item.scale)
        return None if is_share else "could hold shares of the subjects, or measurements"
    is_bare = all(tokens.is_bare for tokens in tokenize_column(table, item.column).values() if tokens)
    if (
        is_bare
        and max(number.value for number in numbers.values()) <= 100
        and (percent_reason or is_rate_heading(title))
    ):
        return f"could hold counts, or percentages {percent_reason or 'as the heading suggests'}"
    if is_selected or normalize_heading(title) in EVENT_HEADINGS:
        return None
    if is_measurement_heading(title):
        return "may not count subjects, since the heading names a measurement, a unit or person-time"
    rows = [row for row in numbers if sizes[row]]
    # A column that describes the studies is filled for nearly all of them.
    if not is_bare or 4 * len(rows) < 3 * len(table.rows):
        return None
    reason = explain_implausible_counts(
        [int(numbers[row].value) for row in rows], [sizes[row] or 0 for row in rows]
    )
    return reason and f"may not count subjects, since the column {reason}"


def _build_role_question(header: GridRow, ambiguity: str, items: Sequence[Characteristic]) -> InputError:
    titles = [header[item.column] for item in items]
    share_role = "proportion" if all(item.scale == 1 for item in items) else "percent"
    return build_question(
        f"{format_list(list(map(quote_excerpt, titles)))} {ambiguity}",
        header.source,
        Remedy.from_role("If the numbers describe the studies", "attribute", *titles),
        Remedy.from_role("If they count subjects", "events", *titles),
        Remedy.from_role(
            f"If they are {'proportions' if share_role == 'proportion' else 'percentages'}",
            share_role,
            *titles,
        ),
    )


def _parse_count_or_decimal(table: DataTable, row: GridRow, title: str, text: str) -> ReportedNumber:
    """Parse `text` as an integer if possible, as for 1,250, and otherwise as a decimal."""
    try:
        return ReportedNumber(Fraction(table.grid.parse_integer(text, title, row.source)))
    except InputError:
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and not table.grid.decimal_mark:
            raise
        return table.grid.parse_decimal(text, title, row.source)


def _are_rounded_proportions(numbers: Mapping[GridRow, ReportedNumber], sizes: RowSizes, scale: int) -> bool:
    """Return whether all `numbers` equal scale * count / size for integer counts, beyond chance."""
    p_value = 1.0
    for row, (value, rounding, _) in numbers.items():
        if (size := sizes[row]) and value.denominator > 1:
            if abs(value * size - round(value * size / scale) * scale) > rounding * size + 1e-9:
                return False
            p_value *= min(1.0, 2 * float(rounding) * size / scale)
    return p_value < _SIGNIFICANCE_LEVEL


def _is_restatement(table: DataTable, rate: Characteristic, count: Characteristic, sizes: RowSizes) -> bool:
    """Return whether the proportions in `rate` only restate the counts in `count`."""
    if rate is count:
        return False
    rows = tokenize_column(table, rate.column)
    for row in rows:
        try:
            value, _, total = parse_characteristic(table, row, count, sizes[row])
            proportion = parse_characteristic(table, row, replace(rate, scale=rate.scale or 100), sizes[row])
        except InputError:  # A blank or invalid cell confirms nothing.
            return False
        if not total or not is_consistent_with_count(proportion, round(value * total), total):
            return False
    return len(rows) > 2 or (bool(rows) and normalize_heading(rate.name) in PROPORTION_HEADINGS)
