"""Detect the header, column roles and shape of a table of two-arm trials or effect sizes.

A role is what one column holds, such as "a" (events in the treated arm) or "se". A shape is a set of
roles from which an effect can be computed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from lepcvx.errors import InputError
from lepcvx.formats.tabular import headings
from lepcvx.formats.tabular.cells import is_number, normalize_heading, normalize_value, strip_interval_suffix
from lepcvx.formats.tabular.detect.accuracy import is_accuracy_header
from lepcvx.formats.tabular.detect.arms import find_arms, list_comparisons
from lepcvx.formats.tabular.detect.header import find_header
from lepcvx.formats.tabular.grid import Grid, GridRow
from lepcvx.formats.tabular.mapping import CELL_ROLES, RATE_ROLES
from lepcvx.formats.tabular.options import KEYWORD_ROLES, TableOptions
from lepcvx.formats.tabular.tokens import has_token

# A header that matches several shapes is read as the first one that has data.
ROLES_BY_SHAPE = {
    "errors": ("estimate", "se"),
    "variances": ("estimate", "variance"),
    "counts": ("a", "n1", "c", "n2"),
    "cells": ("a", "b", "c", "d"),
    "means": ("m1", "sd1", "n1", "m2", "sd2", "n2"),
    "observed": ("oe", "variance"),
    "ratios": ("ratio", "lower", "upper"),
    "limits": ("estimate", "lower", "upper"),
    "arm counts": ("arm", "events", "n"),
    "arm means": ("arm", "mean", "sd", "n"),
    "correlations": ("r", "n"),
    "rates": ("a", "t1", "c", "t2"),
    "arm rates": ("arm", "events", "person_time"),
    "proportions": ("events", "n"),
    "single rates": ("events", "person_time"),
    "single means": ("mean", "sd", "n"),
    "accuracy": CELL_ROLES,
    "subjects": ("arm", "outcome"),
}
SINGLE_GROUP_SHAPES = ("proportions", "single rates", "single means")
# Normalized headings that name a measure. With the prefix "log" or "ln", the column holds its logarithm.
_MEASURE_BY_KEY = {
    **dict.fromkeys(["or", "aor", "adjustedor", "oddsratio", "petoor", "petooddsratio"], "OR"),
    **dict.fromkeys(["rr", "riskratio", "relativerisk"], "RR"),
    **dict.fromkeys(["hr", "ahr", "adjustedhr", "hazardratio"], "HR"),
    **dict.fromkeys(["irr", "rateratio"], "RATIO"),
    **dict.fromkeys(["rd", "riskdifference"], "RD"),
    **dict.fromkeys(["md", "wmd", "meandifference"], "MD"),
    **dict.fromkeys(["smd", "stdmeandifference", "hedgesg", "cohensd"], "SMD"),
}
_RATIO_KEYS = [key for key, measure in _MEASURE_BY_KEY.items() if measure in ("OR", "RR", "HR", "RATIO")]
_DIFFERENCE_KEYS = [key for key in _MEASURE_BY_KEY if key not in _RATIO_KEYS]
_LOG_RATIO_KEYS = [prefix + key for key in _RATIO_KEYS for prefix in ("log", "ln")]
_EVENT_STEMS = "events event cases deaths e r"
_PERSON_TIME_STEMS = (
    "persontime personyears personmonths persondays patienttime patientyears patientmonths patientdays "
    "pyears pyrs py pt time"
)
# The confidence level in a heading such as "Lower 95% CI".
LEVEL_PATTERN = re.compile(r"(9[059])\s*%?")


def _build_arm_keys(stems: str, *, is_treated: bool) -> str:
    """Combine each of the space-separated `stems` with each suffix and prefix that denotes an arm."""
    suffixes = ("1", "1i", "e", "t", "ti") if is_treated else ("2", "2i", "c", "ci")
    labels = headings.TREATED_LABELS if is_treated else headings.CONTROL_LABELS
    suffixed = [stem + suffix for stem in stems.split() for suffix in (*suffixes, *labels)]
    prefixed = [label + stem for stem in stems.split() for label in labels]
    return " ".join(suffixed + prefixed)


def _build_limit_keys(*sides: str) -> str:
    stems = ("", "ci", "cl", "limit", "bound", "conf", "cilimit", "confidencelimit", "or", "rr", "hr")
    return " ".join(f"{side}{stem} {stem}{side}" for side in sides for stem in stems)


# The normalized headings of each role, separated by spaces, in order of precedence.
_KEYS_BY_ROLE = {
    "a": "a ai tpos x1i xt xti " + _build_arm_keys(_EVENT_STEMS, is_treated=True),
    "b": "b bi tneg",
    "n1": _build_arm_keys("n total size", is_treated=True),
    "c": "c ci cpos x2i xc xci " + _build_arm_keys(_EVENT_STEMS, is_treated=False),
    "d": "d di cneg",
    "n2": _build_arm_keys("n total size", is_treated=False),
    "t1": "t1 t1i " + _build_arm_keys(_PERSON_TIME_STEMS, is_treated=True),
    "t2": "t2 t2i " + _build_arm_keys(_PERSON_TIME_STEMS, is_treated=False),
    "person_time": _PERSON_TIME_STEMS + " ti",
    "m1": _build_arm_keys("mean m", is_treated=True),
    "sd1": _build_arm_keys("sd", is_treated=True) + " s1 se",
    "m2": _build_arm_keys("mean m", is_treated=False),
    "sd2": _build_arm_keys("sd", is_treated=False) + " s2 sc",
    "estimate": " ".join(
        [
            "estimate yi te givmean effectestimate effectsize",
            *_LOG_RATIO_KEYS,
            *_DIFFERENCE_KEYS,
            "effect es y tau",
        ]
    ),
    "se": " ".join(
        ["se sei sete givse stderr stderror standarderror", *("se" + key for key in _LOG_RATIO_KEYS)]
    ),
    "variance": " ".join(["vi variance var v", *("var" + key for key in _LOG_RATIO_KEYS)]),
    "oe": "oe ome observedminusexpected",
    "ratio": " ".join([*_RATIO_KEYS, "ratio"]),
    "lower": "lcl lci ll cistart " + _build_limit_keys("lower", "low", "lb"),
    "upper": "ucl uci ul ciend " + _build_limit_keys("upper", "high", "ub"),
    "r": "ri cor corr correlation pearsonr r",
    "mean": "mean mi m",
    "sd": "sd sdi stddev standarddeviation",
    "arm": " ".join([*headings.ARM_HEADINGS, "group"]),
    "outcome": "outcome outcomename analysisname endpoint response event",
}
_NON_INTEGER_PATTERN = re.compile(r"-?\d*[.,]\d*[1-9]")
_MULTI_DIGIT_PATTERN = re.compile(r"[1-9]\d")
_CORRELATION_PATTERN = re.compile(r"[-+−–]?(0?[.,]\d*[1-9]\d*|[1-9]([.,]\d+)?[eE]-\d+)\**")
# The roles that an option can assign. All but `_KEYS_BY_ROLE` are recognised as in evidence tables.
EFFECT_ROLES = (
    *_KEYS_BY_ROLE,
    *KEYWORD_ROLES,
    *RATE_ROLES,
    "events",
    "n",
    "year",
    "attribute",
    "subgroup",
    "design",
)
# A cell of the first role may also hold the other roles, in one of these tokens.
_COMPOUND_ROLES = (
    *((role, (total,), ("total",)) for role, total in (("a", "n1"), ("c", "n2"), ("events", "n"))),
    *(
        (role, (spread,), ("spread", "percent"))
        for role, spread in (("m1", "sd1"), ("m2", "sd2"), ("mean", "sd"), ("estimate", "se"))
    ),
    *((role, ("lower", "upper"), ("lower",)) for role in ("ratio", "estimate")),
)
_SPREAD_SUFFIX = re.compile(r"(?i)(?<=\w)\s*(?:[(\[]|±|\+/?-)\s*s[de]m?[)\]]?$")
# Sets of roles that distinguish a table of effects from a table of evidence.
_EFFECT_SIGNATURES = (
    *(ROLES_BY_SHAPE[shape] for shape in ("counts", "cells", "errors", "variances", "ratios", "limits")),
    ("a", "c"),
    ("sd1", "sd2"),
)


def match_shapes(
    grid: Grid, header: GridRow, options: TableOptions, control: str | None = None
) -> tuple[dict[str, int], list[str]]:
    """Return the column of each role in `header`, and the shapes whose roles are all present.

    An empty heading in `options.roles` disables its role. `control` is the label of the control arm.
    """
    roles = _assign_roles(grid, header, options, control)
    explicit_roles = {role for role, heading in options.roles if heading}
    shapes = [
        shape for shape, required_roles in ROLES_BY_SHAPE.items() if roles.keys() >= set(required_roles)
    ]
    if is_accuracy_header(header, options):
        shapes.append("accuracy")
    if options.shape:
        return roles, [options.shape] if options.shape in shapes else []
    # If a second arm is partly recognised, the first arm's columns are not a single group.
    if roles.keys() & {"a", "c", "n1", "n2", "m1", "m2", "sd1", "sd2"} and explicit_roles.isdisjoint(
        ("events", "mean")
    ):
        shapes = [shape for shape in shapes if shape not in SINGLE_GROUP_SHAPES]
    # Next to a mean and its standard error, r is the correlation between a cross-over trial's periods.
    if "correlations" in shapes and "r" not in explicit_roles and roles.keys() >= {"mean", "se"}:
        shapes.remove("correlations")
    # Shapes that use more of the user's explicit roles take precedence.
    return roles, sorted(shapes, key=lambda shape: -len(explicit_roles.intersection(ROLES_BY_SHAPE[shape])))


def find_effects_header(grid: Grid) -> GridRow | None:
    """Return a header that indicates two arms, effects or correlations, even if it lacks a column."""

    def is_header(row: GridRow) -> bool:
        if 2 * sum(map(is_number, row.cells)) >= sum(map(bool, row.cells)):
            return False
        try:
            roles = _assign_roles(grid, row, TableOptions(), None)
        except InputError:
            return False
        # The events of a proportion may also be headed r, but they are integers.
        if roles.keys() >= {"r", "n"} and contains_correlations(grid.rows, roles["r"]):
            return True
        return any(_has_signature(grid, row, roles, signature) for signature in _EFFECT_SIGNATURES)

    return find_header(grid, is_header)


def _has_signature(grid: Grid, header: GridRow, roles: Mapping[str, int], signature: Sequence[str]) -> bool:
    """Return whether `header` has all the roles in `signature`, and they are unlikely to be variables."""
    if not roles.keys() >= set(signature):
        return False
    columns = [roles[role] for role in signature]
    max_key_length = max(len(header.keys[column]) for column in columns)
    if max_key_length > 2 or (len(columns) > 2 and max_key_length > 1):
        return True
    # Headings as short as A, B, C and D may be variables, whose cells are words or one-digit codes.
    if signature == ("a", "c") or not set(header.keys).isdisjoint(headings.COUNT_HEADINGS):
        return False
    pattern = _MULTI_DIGIT_PATTERN if signature == ROLES_BY_SHAPE["cells"] else _NON_INTEGER_PATTERN
    return any(pattern.match(row[column]) for row in grid.rows for column in columns)


def contains_correlations(rows: Iterable[GridRow], column: int) -> bool:
    """Return whether some cell of `column` is between -1 and 1, and is not an integer or a percentage."""
    return any(_CORRELATION_PATTERN.fullmatch(row[column]) for row in rows)


def _assign_roles(grid: Grid, header: GridRow, options: TableOptions, control: str | None) -> dict[str, int]:
    """Return the column index of each role that `options` name, or that a heading and its cells imply."""
    role_headings = {
        "n" if role == "total" else role: heading for role, heading in options.roles if role != "attribute"
    }
    roles = {role: header.require_column(heading) for role, heading in role_headings.items() if heading}
    header = header.mask_columns(options.find_role_columns(header, "attribute"))
    rows = grid.sample_rows_below(header)
    comparisons = list_comparisons(find_arms(header.mask_columns(roles.values()), rows), control)
    implied_roles = comparisons.popitem()[1] if len(comparisons) == 1 else {}
    for column, title in enumerate(header.cells):
        if re.fullmatch(r"(?i)\W*(?:9[059]\W*)?(?:C[IL]|confidence interval)\W*", title) and has_token(
            rows, column, "lower"
        ):
            implied_roles |= {"lower": column, "upper": column}
        elif re.fullmatch(r"(?i)(?:n|events|cases) ?/ ?(?:n|total)", title):
            implied_roles["events"] = column
    roles |= {role: column for role, column in implied_roles.items() if role not in role_headings}
    stems = (
        LEVEL_PATTERN.sub("", _SPREAD_SUFFIX.sub("", strip_interval_suffix(cell))) for cell in header.cells
    )
    searchable = GridRow(tuple(stems), header.source).mask_columns(roles.values())
    for role, keys in _KEYS_BY_ROLE.items():
        if role in (*roles, *role_headings) or (role in ("r", "mean", "sd") and roles.keys() >= {"n1", "n2"}):
            continue
        key_column = searchable.find_column(keys.split())
        if key_column is None or key_column in roles.values():
            continue
        # "Se" is the experimental arm's SD only if there is also an "Sc". Otherwise it is a standard error.
        if role == "sd1" and searchable.keys[key_column] == "se" and "sc" not in searchable.keys:
            continue
        roles[role] = key_column
    if not roles.keys() >= {"n1", "n2"}:
        single_arm_columns = {
            "events": options.find_column(header, "events", headings.EVENT_HEADINGS),
            "n": header.cells.index("N")
            if {"n", "N"} <= {*header.cells}
            else options.find_column(header, "total", headings.TOTAL_HEADINGS),
            "count": options.find_column(header, "count", headings.COUNT_HEADINGS),
        }
        if single_arm_columns["events"] is None and "estimate" not in roles:
            share = searchable.find_column(("prevalence", "proportion"))
            if share is not None and ("%" in searchable[share] or has_token(rows, share, "percent")):
                single_arm_columns["events"] = share
        if {"n", "N"} <= {*header.cells}:
            single_arm_columns["events"] = header.cells.index("n")
        roles |= {
            role: column
            for role, column in single_arm_columns.items()
            if column is not None and role not in (*roles, *role_headings)
        }
    for role, other_roles, tokens in _COMPOUND_ROLES:
        if (
            role in roles
            and {*roles, *role_headings}.isdisjoint(other_roles)
            and has_token(rows, roles[role], *tokens)
        ):
            roles |= dict.fromkeys(other_roles, roles[role])
    if (
        "arm" not in role_headings
        and roles.keys() & {"events", "mean", "outcome"}
        and (control or "arm" not in roles)
    ):
        roles |= _find_arm_column(grid, header, roles, control)
    return roles


def _find_arm_column(
    grid: Grid, header: GridRow, roles: Mapping[str, int], control: str | None
) -> dict[str, int]:
    """Return the role of a column with several labels, of which one is `control` or a control arm's."""
    labels = [normalize_heading(normalize_value(control))] if control else headings.CONTROL_LABELS
    columns = [
        column
        for column, key in enumerate(header.keys)
        if key and key not in headings.STUDY_NAME_KEYS and column not in roles.values()
    ]
    rows = grid.rows if control else grid.sample_rows_below(header)
    for column in [roles["arm"], *columns] if "arm" in roles else columns:
        cells = {row[column] for row in rows if row[column] and row.line > header.line}
        if len(cells) > 1 and any(normalize_heading(normalize_value(cell)) in labels for cell in cells):
            return {"arm": column}
    return {}


def parse_measure_heading(heading: str) -> str | None:
    """Return the measure that `heading` names: "OR" for `OR`, `log(OR)` or `Odds ratio (non-event)`."""
    key_without_log = re.sub("^(log|ln)", "", normalize_heading(heading))
    return _MEASURE_BY_KEY.get(key_without_log) or _MEASURE_BY_KEY.get(_normalize_stem(heading))


def is_ratio_heading(heading: str) -> bool:
    """Return whether `heading` names a ratio, and not its logarithm."""
    return _normalize_stem(heading) in _RATIO_KEYS and not re.search(r"log|\bln\b", heading.casefold())


def _normalize_stem(heading: str) -> str:
    """Normalize the part of `heading` before any parenthesis."""
    return normalize_heading(re.split(r"[(\[（]", heading)[0])
