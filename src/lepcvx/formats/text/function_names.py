"""The function names that start a quantity, such as P, sensitivity and OR."""

import re
from collections.abc import Callable

from lepcvx.errors import InputError

PROBABILITY_PREFIX_PATTERN = r"(?i:prob|pr|p|ℙ)"
# Before a bracket, these names are functions even if a variable has the same name.
RESERVED_FUNCTION_PATTERN = (
    r"(?ai:(?:risk|odds)[\s_-]*+ratio|risk[\s_-]*+difference|sensitivity|specificity|ppv|npv)"
)

# A variable of the same name takes precedence over these aliases. A space matches any separator, or none.
_ALIASES = {
    "odds_ratio": "a?or|(adjusted|crude) (or|odds ratio)",
    "risk_ratio": "a?rr|(adjusted |crude )?(rr|relative risk|risk ratio|prevalence ratio)",
    "risk_difference": "a?rd|(adjusted |crude |absolute )?(rd|risk difference)",
    "lr_positive": "lr (positive|pos|\\+)|plr|positive likelihood ratio",
    "lr_negative": "lr (negative|neg)|lr[-−–]|nlr|negative likelihood ratio",
    "hazard": "a?hr|irr|(adjusted |crude )?(hr|(hazard|(incidence )?rate) ratio)",
    "sensitivity": "se|sens",
    "specificity": "sp|spec",
    "auc": "auc|auroc",
    "youden": "youden('?s)?( index)?",
}
_ALIAS_PATTERNS = {
    name: aliases.replace("(", "(?:").replace(" ", r"[\s_-]*+") for name, aliases in _ALIASES.items()
}
_BEFORE_BRACKET_PATTERN = r"\s*+(?=[(\[])"
_ALIAS_CALL = re.compile(
    "|".join(rf"(?P<{name}>{pattern}){_BEFORE_BRACKET_PATTERN}" for name, pattern in _ALIAS_PATTERNS.items()),
    re.IGNORECASE | re.ASCII,
)
_RESERVED_CALL_OR_PREFIX = re.compile(
    rf"(?:({RESERVED_FUNCTION_PATTERN})(?=\s*+[(\[])|({PROBABILITY_PREFIX_PATTERN})(?!\w))\s*+"
)

FUNCTION_ALIAS_PATTERN = rf"(?ai:{'|'.join(_ALIAS_PATTERNS.values())})"
CALL_PATTERN = (
    rf"(?:{RESERVED_FUNCTION_PATTERN}|{FUNCTION_ALIAS_PATTERN}|{PROBABILITY_PREFIX_PATTERN})"
    + _BEFORE_BRACKET_PATTERN
)


def split_function_name(text: str, is_declared: Callable[[str], bool]) -> tuple[str | None, str]:
    """Return the function name at the start of `text`, as the grammar spells it, and the remaining text.

    A probability prefix such as P or Pr is returned as written. The name is None if a formula starts `text`.
    """
    if match := _RESERVED_CALL_OR_PREFIX.match(text):
        name = re.sub(r"(risk|odds)[\W_]*", r"\1_", match[1].casefold()) if match[1] else match[2]
        return name, text[match.end() :]
    bare_alias = _ALIAS_CALL.match(f"{text}(")
    if (
        bare_alias
        and bare_alias.end() == len(text)
        and not is_declared(text)
        and "ratio" in str(bare_alias.lastgroup)
    ):
        raise InputError(f"say what it compares, as in {text}(Outcome | Exposure)")
    match = _ALIAS_CALL.match(text)
    # If RR is a variable, `RR (A)` is RR AND A. With a | it is a call, since a formula has no condition.
    if not match or (is_declared(re.split(r"\W", text)[0]) and not re.search(r"[|∣]|^lr[-−–+]", text, re.I)):
        return None, text
    name = str(match.lastgroup)
    if name == "hazard":
        raise InputError(
            "a hazard or rate ratio depends on follow-up time, so it is no ratio of probabilities. Give the "
            "counts, or the risks at one time. If the outcome is rare (under about 10%) in both groups, it "
            "is close to the risk ratio, and you may write it as that. `lepcvx effects` pools hazard ratios "
            "as such"
        )
    # In papers SE also means standard error, and ARR absolute risk reduction.
    if name in ("sensitivity", "specificity"):
        raise InputError(f"write {name}(...) in full")
    if match[name] == "ARR":
        raise InputError("ARR has two meanings; write risk ratio(...) or risk difference(...) in full")
    return name, text[match.end() :]
