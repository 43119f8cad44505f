"""The options that override or complete the detection of a table's layout."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.evidence import Variable
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import IDENTIFIER_PATTERN
from lepcvx.formats.tabular.cells import collapse_whitespace, normalize_heading, normalize_value
from lepcvx.formats.tabular.grid import GridRow

# The roles that have a keyword of `read`, and a flag, of their own.
KEYWORD_ROLES = ("study", "count", "total", "test", "cutoff", "tp", "fp", "fn", "tn", "diseased", "healthy")
# The divisor of a bare number, for each role of a prevalence sheet's characteristic. A count has none.
SCALE_BY_ROLE = {"events": None, "percent": 100, "proportion": 1}


@dataclass(frozen=True)
class TableOptions:
    """The table options of `read`. They apply to every table, so a heading may be absent from some."""

    shape: str | None = None
    # Pairs of a role, such as "study" or "tp", and the heading that the user gave for it.
    roles: tuple[tuple[str, str], ...] = ()
    # The headings of all the variables.
    columns: tuple[str, ...] = ()
    # From a variable's old name to its new one.
    rename: Mapping[str, str] = field(default_factory=dict)
    missing: tuple[object, ...] = ()
    ignore: tuple[str, ...] = ()
    recruited_by: tuple[str, ...] = ()
    hidden_rows: str | None = None
    # The labels of rows to read although they resemble totals or comments, and of rows to exclude.
    keep_rows: tuple[str, ...] = ()
    skip_rows: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validate_choice("hidden_rows", self.hidden_rows, ("skip", "read"))

    @cached_property
    def role_headings(self) -> dict[str, str]:
        """The last heading that was given for each role."""
        return dict(self.roles)

    @cached_property
    def missing_codes(self) -> frozenset[str]:
        return frozenset(normalize_value(str(value)) for value in self.missing)

    def find_column(self, header: GridRow, role: str, spellings: Sequence[str] = ()) -> int | None:
        """Return the column that the user gave for `role`, or else an unreserved one in `spellings`."""
        if columns := self.find_role_columns(header, role):
            return columns[-1]
        return (
            header.mask_columns(self.find_reserved_columns(header)).find_column(spellings)
            if spellings
            else None
        )

    def find_role_columns(self, header: GridRow, *roles: str) -> list[int]:
        """Return the columns of `header` that the user gave for any of `roles`."""
        return header.lookup_columns(heading for role, heading in self.roles if heading and role in roles)

    def find_selected_columns(self, header: GridRow) -> list[int]:
        """Return the columns that the user declared to be variables."""
        declared_columns = self.find_role_columns(header, "variable", *SCALE_BY_ROLE)
        return list(dict.fromkeys([*header.lookup_columns(self.columns), *declared_columns]))

    def require_selected_columns(self, header: GridRow) -> list[int]:
        """Return `find_selected_columns`, or raise InputError if `header` has none of them."""
        return self.find_selected_columns(header) or [header.require_column(self.columns[0])]

    def find_reserved_columns(self, header: GridRow) -> set[int]:
        """Return the columns that any option names."""
        headings = (*(heading for _, heading in self.roles if heading), *self.columns, *self.ignore)
        if not headings:
            return set()
        names = set(map(collapse_whitespace, headings))
        cells = list(map(collapse_whitespace, header.cells))
        inexact_keys = set(map(normalize_heading, names.difference(cells)))
        return {
            column
            for column, cell in enumerate(cells)
            if cell in names or normalize_heading(cell) in inexact_keys
        }

    def make_variable_name(self, text: str) -> str:
        """Return the new name of `text`, or else `text` as an identifier if it can be one."""
        for old_name, new_name in self.rename.items():
            if normalize_heading(old_name) == normalize_heading(text):
                return new_name
        # Other symbols are retained, since they distinguish "CRP > 10" from "CRP < 10".
        identifier = re.sub(r"(?<=\w)[\s.-]+(?=\w)", "_", collapse_whitespace(text))
        return identifier if re.fullmatch(IDENTIFIER_PATTERN, identifier) else collapse_whitespace(text)

    def get_variable_keys(self, name: str) -> set[str]:
        """Return the normalized names of the variable `name`, before and after renaming."""
        return {normalize_name(name), normalize_name(self.make_variable_name(name))}

    def select_recruitment_variables(self, variables: Iterable[Variable]) -> tuple[str, ...]:
        """Return the names of the `variables` that `recruited_by` lists."""
        keys = {key for name in self.recruited_by for key in self.get_variable_keys(name)}
        return tuple(variable.name for variable in variables if normalize_name(variable.name) in keys)


def validate_choice(
    keyword: str, value: str | None, choices: Collection[str], flag: str | None = None
) -> None:
    """Raise InputError unless `value`, given for the option `keyword`, is None or one of `choices`."""
    if value is not None and value not in choices:
        option = describe_option(keyword, flag=flag)
        raise InputError(
            f"{option} has no {quote_excerpt(value)}; choose from {', '.join(choices)}", option=keyword
        )
