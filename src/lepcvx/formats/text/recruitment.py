"""Parsing of the directives `recruited within:`, `recruited by:` and `figures: separate`."""

import re
from dataclasses import dataclass, replace
from typing import Self

from lepcvx.errors import InputError
from lepcvx.evidence import ALWAYS, Formula, Study
from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import IDENTIFIER_PATTERN, QUOTED_PATTERN, unquote_name
from lepcvx.formats.partial_evidence import add_recruitment
from lepcvx.formats.text.quantities import QuantityParser

RECRUITED_PATTERN = r"recruited[\s_-]++(?:within|by)"
RECRUITMENT_SYNTAX_MESSAGE = (
    "write `recruited by: VARIABLE` for groups, or `recruited within: EVENT` for one cohort"
)
INLINE_DIRECTIVE_MESSAGE = (
    "give `recruited ...:` a line of its own, or put it after a # if it is only a remark"
)
# A directive after the start of a line. The group is the first name in its argument.
_INLINE_DIRECTIVE = re.compile(
    rf"\W{RECRUITED_PATTERN}\s*+:[\s(~!¬]*+(?:not\s++|\d[\d.]*+\s*+[<≤]=?\s*+)?"
    rf"({IDENTIFIER_PATTERN}|{QUOTED_PATTERN})",
    re.IGNORECASE,
)
# Arguments with which one study opts out of a global directive.
_OPT_OUT_WORDS = ("everyone", "nothing", "none")


@dataclass(frozen=True)
class RecruitmentDirectives:
    """The directives of one study, or the global ones. None means that the directive is absent."""

    within: Formula | None = None
    by: tuple[str, ...] | None = None
    separate: bool = False

    @property
    def cohort(self) -> Formula:
        return ALWAYS if self.within is None else self.within

    def add_directive(self, label: str, text: str, parser: QuantityParser) -> Self:
        """Return these directives with the line `label: text` added."""
        label = re.sub(r"[\s_-]+", " ", label)
        is_opt_out = normalize_name(text) in _OPT_OUT_WORDS and text not in parser
        if label == "figures":
            if normalize_name(text) != "separate":
                raise InputError("write `figures: separate`, with any remark after a #")
            return replace(self, separate=True)
        if (self.by if label == "recruited by" else self.within) is not None:
            raise InputError(f"there is a `{label}:` line already; join the two with &, or remove one")
        if label == "recruited within":
            return replace(self, within=ALWAYS if is_opt_out else parser.parse_formula(label, text))
        by = () if is_opt_out else tuple(variable.name for variable in parser.parse_variable_list(text))
        if not (by or is_opt_out):
            raise InputError(RECRUITMENT_SYNTAX_MESSAGE)
        return replace(self, by=by)

    def apply_to_study(self, study: Study, global_directives: RecruitmentDirectives) -> Study:
        """Return `study` under these directives, and the `global_directives` that they do not opt out of."""
        if self is global_directives is NO_DIRECTIVES:
            return study
        separate = self.separate or global_directives.separate
        study = replace(study, within=self.cohort, by=self.by or (), separate=separate)
        within = ALWAYS if self.within == ALWAYS else global_directives.cohort
        by = () if self.by == () else global_directives.by or ()
        return add_recruitment(study, within, by)


NO_DIRECTIVES = RecruitmentDirectives()


def has_inline_directive(line: str, parser: QuantityParser) -> bool:
    """Return whether a study name or remark in `line` has a `recruited` directive on a declared variable."""
    match = _INLINE_DIRECTIVE.search(line) if "recruited" in line.lower() else None
    return bool(match and unquote_name(match[1]) in parser)
