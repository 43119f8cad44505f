"""Find the header and the column roles of an effect-size table, or ask for the roles that it lacks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.shapes import SHAPE_NAMES
from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.formats.tabular.detect.arms import find_arms, list_comparisons
from lepcvx.formats.tabular.detect.header import find_header
from lepcvx.formats.tabular.effect_columns import (
    EFFECT_ROLES,
    ROLES_BY_SHAPE,
    SINGLE_GROUP_SHAPES,
    match_shapes,
)
from lepcvx.formats.tabular.grid import MAX_HEADER_ROWS, Grid, GridRow
from lepcvx.formats.tabular.headings import STUDY_NAME_KEYS, YEAR_HEADINGS
from lepcvx.formats.tabular.options import TableOptions, validate_choice
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import format_list
from lepcvx.formats.tabular.tokens import has_token

# A question offers at most this many assignments of columns to the absent roles.
_MAX_ASSIGNMENTS = 6
# They are chosen from this many, since a wide table has too many combinations of columns to list.
_MAX_CANDIDATES = 1000
# The first wins a tie. Two-column shapes partly match almost any header, so "counts" is first.
_NEAREST_SHAPES = (
    "counts",
    "means",
    "errors",
    "ratios",
    "variances",
    "limits",
    "cells",
    "rates",
    "single means",
    "proportions",
    "correlations",
    "accuracy",
)
# A column with such a heading holds no count, mean or SD, although it would be read without an error.
_OTHER_STATISTIC = re.compile(r"(?i)(?<![a-z])(?:sem?|stderr|standard.error|median|iqr|range|q[13])(?![a-z])")
_STANDARD_ERROR = re.compile(r"(?i)(?<![a-z])(?:sem?|stderr|standard.error)(?![a-z])")


def build_table_options(options: EffectsOptions) -> TableOptions:
    """Convert the table options of `analyse` to those of the evidence reader."""
    validate_choice("shape", options.shape, SHAPE_NAMES.values())
    for role in options.columns:
        validate_choice("columns", role, EFFECT_ROLES, "column")
    roles = [("total" if role == "n" else role, heading) for role, heading in options.columns.items()]
    return TableOptions(
        shape=next((shape for shape, name in SHAPE_NAMES.items() if name == options.shape), None),
        # An ignored column has no role in the analysis, but `where` may still name it.
        roles=(*roles, *(("attribute", heading) for heading in options.ignore)),
        missing=tuple(options.missing),
        hidden_rows=options.hidden_rows,
        keep_rows=tuple(options.keep_rows),
        skip_rows=tuple(options.skip_rows),
    )


def apply_remedy(options: EffectsOptions, remedy: Remedy) -> EffectsOptions:
    if remedy.keyword == "roles":
        return replace(
            options, columns={**options.columns, **dict(item.split("=", 1) for item in remedy.values)}
        )
    return remedy.add_to(options)


def detect_effect_columns(
    grid: Grid, options: TableOptions, control: str | None
) -> tuple[GridRow, dict[str, int], list[str]]:
    """Return the header row of `grid`, the column index of each role, and the shapes that they match."""

    def is_header(row: GridRow) -> bool:
        # A data row can raise, for example with "low" in two cells. For the header it is raised below.
        with suppress(InputError):
            return bool(match_shapes(grid, row, options, control)[1])
        return False

    width = max(len(row.cells) for row in grid.rows[:MAX_HEADER_ROWS])
    header = (
        find_header(grid, is_header)
        or find_header(
            grid,
            lambda row: (
                len(find_arms(row, grid.sample_rows_below(row))) > 1
                and len(row.cells) == width
                and all(row.cells[1:])
            ),
        )
        or next(row for row in grid.rows if len(row.cells) == width)
    )
    roles, shapes = match_shapes(grid, header, options, control)
    arms = find_arms(
        header.mask_columns(options.find_reserved_columns(header)), grid.sample_rows_below(header)
    )
    comparisons = list_comparisons(arms, control)
    is_declared = not options.role_headings.keys().isdisjoint(("a", "m1", "events", "mean"))
    # The roles may describe only one of two arms, or two of three.
    partial_shapes = (*SINGLE_GROUP_SHAPES, *(("counts", "means", "rates") if len(arms) > 2 else ()))
    if len(comparisons) > 1 and not is_declared and (not shapes or shapes[0] in partial_shapes):
        remedies = [
            _build_remedy(
                f"To compare {treated or 'the unnamed arm'} with {label or 'the unnamed arm'}",
                header,
                columns,
            )
            for (treated, label), columns in comparisons.items()
        ]
        remedies += [
            _build_remedy(f"For {label or 'the unnamed arm'} alone", header, columns)
            for label, columns in list(arms.items())[:3]
        ]
        raise build_question("the header does not show which two arms to compare", header.source, *remedies)
    if not shapes:
        raise _build_missing_roles_question(grid, header, roles, options)
    _confirm_spreads(
        header, {role: roles[role] for role in ROLES_BY_SHAPE[shapes[0]] if role in roles}, options
    )
    return header, roles, shapes


def _build_remedy(condition: str, header: GridRow, columns: Mapping[str, int]) -> Remedy:
    return Remedy(condition, "roles", [f"{role}={header[column]}" for role, column in columns.items()])


def _confirm_spreads(header: GridRow, roles: Mapping[str, int], options: TableOptions) -> None:
    """Ask about a cell such as 10.2 (3.1) whose heading does not say whether 3.1 is an SD or an SE."""
    columns = {
        role: roles[role]
        for main_role, role in (("m1", "sd1"), ("m2", "sd2"), ("mean", "sd"), ("estimate", "se"))
        if role in roles and roles[role] == roles.get(main_role) and role not in options.role_headings
        if not re.search(rf"(?i)(?<![a-z]){role[:2]}(?![a-z])", header[roles[role]])
    }
    for role, column in columns.items():
        if re.search(r"(?i)(?<![a-z])(?:sem?|sd|iqr)(?![a-z])", header[column]):
            problem = f"the second number under {quote_excerpt(header[column])} is not the {role[:2].upper()}"
            raise InputError(f"{problem}; convert it, and give it a column of its own", header.source)
    if columns:
        titles = [quote_excerpt(header[column]) for column in columns.values()]
        condition = "If it is the standard error" if "se" in columns else "If it is the standard deviation"
        problem = (
            f"the second number under {format_list(titles)} could be a standard deviation or a standard error"
        )
        raise build_question(
            problem,
            header.source,
            _build_remedy(condition, header, roles),
            advice="Otherwise convert it, and give it a column of its own",
        )


def _build_missing_roles_question(
    grid: Grid, header: GridRow, roles: Mapping[str, int], options: TableOptions
) -> InputError:
    """Return the question for a `header` that has `roles` and matches no shape."""
    rows = grid.sample_rows_below(header)
    free_columns = [
        column
        for column, key in enumerate(header.keys)
        if key and column not in (*roles.values(), *options.find_reserved_columns(header))
        if key not in (*STUDY_NAME_KEYS, *YEAR_HEADINGS)
    ]
    numeric_columns = [column for column in free_columns if has_token(rows, column, "number", "percent")]
    missing_roles = {
        shape: [role for role in ROLES_BY_SHAPE[shape] if role not in roles]
        for shape in ([options.shape] if options.shape else _NEAREST_SHAPES)
    }

    present_counts = {
        shape: len(ROLES_BY_SHAPE[shape]) - len(absent) for shape, absent in missing_roles.items() if absent
    }
    present_count = max(present_counts.values())
    shapes = [shape for shape, count in present_counts.items() if count == present_count]

    def is_plausible(assignment: Mapping[str, int]) -> bool:
        return all(
            not _OTHER_STATISTIC.search(header[column])
            or (role == "se" and _STANDARD_ERROR.search(header[column]))
            for role, column in assignment.items()
        )

    def iter_assignments() -> Iterator[dict[str, int]]:
        for absent in map(missing_roles.__getitem__, shapes):
            # With no role recognised, only a shape that explains every numeric column is plausible.
            if present_count or len(absent) == len(numeric_columns):
                for columns in combinations(
                    free_columns if absent == ["arm"] else numeric_columns, len(absent)
                ):
                    yield dict(zip(absent, columns, strict=True))
        for column in numeric_columns:
            if has_token(rows, column, "total"):
                yield {"events": column}
            elif has_token(rows, column, "lower") and not has_token(rows, column, "percent"):
                yield from ({role: column} for role in ("ratio", "estimate"))

    if present_count or options.shape:
        shapes.sort(key=lambda shape: len(missing_roles[shape]))
        absent_roles = " or ".join(missing_roles[shapes[0]])
        problem = f"the header has no column for {absent_roles}, of {' '.join(ROLES_BY_SHAPE[shapes[0]])}"
    else:
        problem = (
            "the header shows no effect sizes, such as a n1 c n2 (events and total, treated then control), "
            "m1 sd1 n1 m2 sd2 n2, estimate se, OR LCL UCL, events n, mean sd n, events person_time, r n, "
            "or TP FP FN TN"
        )
    if free_columns:
        problem += (
            f". It does not explain {format_list([quote_excerpt(header[column]) for column in free_columns])}"
        )
    remedies = [
        _build_remedy(
            f"To read {' '.join(columns)} in this order"
            if len(columns) > 1
            else f"To read {''.join(columns)} from {header[min(columns.values())]}",
            header,
            columns,
        )
        for columns in islice(
            filter(is_plausible, islice(iter_assignments(), _MAX_CANDIDATES)), _MAX_ASSIGNMENTS
        )
    ]
    if "events" in roles and "events" not in options.role_headings:
        remedies.append(_build_remedy("For one group alone", header, {"events": roles["events"]}))
    advice = f"Any column takes a role with {describe_option('columns', {'ROLE': 'HEADING'}, flag='column')}"
    if any(_OTHER_STATISTIC.search(title) for title in header.cells):
        advice = (
            "To pool means, first convert any standard error to an SD (SE × √n), and any median and range "
            f"to a mean and an SD. {advice}"
        )
    return build_question(problem, header.source, *remedies, advice=advice)
