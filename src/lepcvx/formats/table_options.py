"""The table keywords of `read` as `TableOptions`, and the check that each names something in a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from lepcvx.errors import InputError, Source, describe_option, quote_excerpt, validate_type
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.files import WORKBOOK_SUFFIXES
from lepcvx.formats.partial_evidence import PartialEvidence
from lepcvx.formats.tabular.cells import is_missing, normalize_value
from lepcvx.formats.tabular.grid import Grid
from lepcvx.formats.tabular.mapping import RATE_ROLES, SHAPES, ColumnMapping
from lepcvx.formats.tabular.options import KEYWORD_ROLES, SCALE_BY_ROLE, TableOptions, validate_choice

type NameList = str | Iterable[str] | Mapping[str, str] | None

# The roles that `roles` and `--column` can assign.
ROLES = (
    *KEYWORD_ROLES,
    "year",
    "attribute",
    "variable",
    *SCALE_BY_ROLE,
    "characteristic",
    "subgroup",
    "design",
    *RATE_ROLES,
)


def parse_table_options(keywords: Mapping[str, Any]) -> TableOptions:
    """Check the types of the table `keywords` of `read`, and convert them."""
    for name in (*KEYWORD_ROLES, "shape", "sheet", "encoding", "hidden_rows"):
        validate_type(name, keywords[name], str | None, "a string")
    validate_choice("shape", keywords["shape"], SHAPES)
    validate_type("roles", keywords["roles"], Mapping | None, "a mapping from role to heading")
    roles = [(role, keywords[role]) for role in KEYWORD_ROLES if keywords[role] is not None]
    for role, headings in (keywords["roles"] or {}).items():
        validate_choice("roles", str(role), ROLES, "column")
        roles += [(role, str(heading)) for heading in _parse_values("roles", headings)]
    selected = _parse_name_list("columns", keywords["columns"])
    renamed = _parse_name_list("rename", keywords["rename"])
    if not all(renamed.values()):
        raise InputError("write each renaming as OLD=NEW", option="rename")
    return TableOptions(
        shape=keywords["shape"],
        roles=tuple(roles),
        columns=tuple(selected),
        rename={old: new for old, new in (selected | renamed).items() if new},
        missing=_parse_values("missing", keywords["missing"]),
        ignore=tuple(_parse_name_list("ignore", keywords["ignore"])),
        recruited_by=tuple(_parse_name_list("recruited_by", keywords["recruited_by"])),
        hidden_rows=keywords["hidden_rows"],
        keep_rows=tuple(map(str, _parse_values("keep_rows", keywords["keep_rows"]))),
        skip_rows=tuple(map(str, _parse_values("skip_rows", keywords["skip_rows"]))),
    )


def validate_grid_options(
    grids: Sequence[Grid], options: TableOptions, sheet: str | None, encoding: str | None
) -> None:
    """Reject a `sheet`, a missing-value code or a row's label that none of `grids` has.

    `encoding` is None if some input that is not among `grids` is text.
    """
    source = Source(grids[0].name, 1) if grids else None
    applies = {
        "shape": (options.shape, bool(grids)),
        "sheet": (sheet, any(grid.name.lower().endswith(WORKBOOK_SUFFIXES) for grid in grids)),
        "encoding": (encoding, any(grid.delimiter for grid in grids)),
    }
    for keyword, (value, is_applicable) in applies.items():
        if value is not None and not is_applicable:
            raise InputError(
                f"{describe_option(keyword)} applies to no input; drop it", source, option=keyword
            )
    # A data frame shows a built-in code such as NA as a blank.
    codes = [code for code in options.missing if not is_missing(str(code))]
    labels = {"missing": codes, "keep_rows": options.keep_rows, "skip_rows": options.skip_rows}
    if not any(labels.values()):
        return
    values = set(map(normalize_value, {cell for grid in grids for row in grid.rows for cell in row.cells}))
    for keyword, label in ((keyword, str(label)) for keyword, items in labels.items() for label in items):
        # A study's name may be followed by the year from another column.
        if values.isdisjoint(map(normalize_value, (label, label.rpartition(" ")[0] or label))):
            raise InputError(
                f"an option names {quote_excerpt(label)}, but no table has such a cell; correct or drop it",
                source,
                option=keyword,
            )


def validate_option_names(
    options: TableOptions, tables: Sequence[tuple[ColumnMapping, PartialEvidence]], source: Source
) -> None:
    """Reject a heading or a variable in `options` to which none of the mapped `tables` gave that role."""
    variables = {normalize_name(variable.name) for _, partial in tables for variable in partial.variables}
    variable_roles = ("variable", *SCALE_BY_ROLE, "assessed", "non_events")

    def has_role(heading: str, role: str | None) -> bool:
        for mapping, _ in tables:
            column = mapping.header.lookup_column(heading)
            if column is None or (role == "columns" and mapping.shape == "accuracy"):
                continue
            if role in ("columns", "ignore") or mapping.column_roles[column] in (
                variable_roles if role == "variable" else (role,)
            ):
                return True
        return False

    named_columns = [
        *options.roles,
        *(("columns", name) for name in options.columns),
        *(("ignore", name) for name in options.ignore),
    ]
    unmatched = [
        (role if role in (*KEYWORD_ROLES, "columns", "ignore") else "roles", name)
        for role, name in named_columns
        if not has_role(name, role)
    ]
    unmatched += [
        ("rename", old)
        for old, new in options.rename.items()
        if normalize_name(new) not in variables and old not in options.columns
    ]
    unmatched += [
        ("recruited_by", name)
        for name in options.recruited_by
        if variables.isdisjoint(options.get_variable_keys(name))
    ]
    if unmatched:
        option, name = unmatched[0]
        raise InputError(
            f"an option names {quote_excerpt(name)}, but no table has such a column or variable to use "
            "in that role; check its spelling, and see the roles with `lepcvx inspect`",
            source,
            option=option,
        )


def _parse_values(parameter: str, values: Any) -> tuple[object, ...]:
    """Convert `values`, the argument for `parameter`, to a tuple. It is None, one value or an iterable."""
    if isinstance(values, str | Real):
        return (values,)
    validate_type(parameter, values, Iterable | None, "a string, a number or a list of them")
    return () if values is None else tuple(values)


def _parse_name_list(parameter: str, names: NameList) -> dict[str, str]:
    """Map each of `names`, the argument for `parameter`, to its new name, or to "" if it is not renamed."""
    validate_type(parameter, names, Iterable | None, "a string, a list of strings or a dictionary")
    if isinstance(names, Mapping):
        return {str(old): str(new) for old, new in names.items()}
    items = names.split(",") if isinstance(names, str) else map(str, () if names is None else names)
    # The = in a heading such as "Age >= 65" is not a renaming.
    pairs = ([*re.split(r"(?<![<>])=", item, maxsplit=1), ""] for item in items)
    return {old.strip(): new.strip() for old, new, *_ in pairs}
