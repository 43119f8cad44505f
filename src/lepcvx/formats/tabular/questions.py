"""Questions about an ambiguous table. Each remedy is tried on the table before a message offers it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lepcvx.errors import InputError, Source, describe_option
from lepcvx.formats.tabular.cells import collapse_whitespace
from lepcvx.formats.tabular.options import KEYWORD_ROLES

# The number of reads in which a remedy, with those of any further questions, must lead to a result.
_MAX_TRIAL_READS = 8
_FLAGS = {"roles": "column", "keep_rows": "keep-row", "skip_rows": "skip-row"}


class Remedy(NamedTuple):
    """If `condition` holds, give the option `keyword` these `values`. Those of "roles" are ROLE=HEADING."""

    condition: str
    keyword: str
    values: Sequence[str]

    @classmethod
    def from_role(cls, condition: str, role: str, *headings: str) -> Remedy:
        return cls(condition, "roles", [f"{role}={heading}" for heading in headings])

    def add_to(self, options: Any) -> Any:
        """Return a copy of the dataclass `options` with this remedy, added to any earlier values."""
        current = getattr(options, self.keyword)
        values = (
            [tuple(item.split("=", 1)) for item in self.values] if self.keyword == "roles" else self.values
        )
        return replace(
            options, **{self.keyword: (*current, *values) if isinstance(current, tuple) else values[0]}
        )


class TableQuestionError(InputError):
    """A table has several readings. `read_with_remedies` adds the `remedies` that work to the message."""

    remedies: Sequence[Remedy] = ()
    # A sentence on how to edit the table if no remedy applies.
    advice = ""


def build_question(problem: str, source: Source, *remedies: Remedy, advice: str = "") -> TableQuestionError:
    question = TableQuestionError(problem, source)
    question.remedies = remedies
    question.advice = advice
    return question


def read_with_remedies[Options, Result](
    read: Callable[[Options], Result],
    options: Options,
    apply_remedy: Callable[[Options, Remedy], Options] = lambda options, remedy: remedy.add_to(options),
    roles_keyword: str = "roles",
) -> Result:
    """Return `read(options)`. A question becomes an InputError that offers its working remedies only.

    `roles_keyword` is the caller's keyword for column roles, as in `format_remedy`.
    """

    def find_failure(remedy: Remedy) -> InputError | None:
        pending = [apply_remedy(options, remedy)]
        failures: list[InputError] = []
        while pending and len(failures) < _MAX_TRIAL_READS:
            trial_options = pending.pop()
            try:
                read(trial_options)
                return None
            except InputError as error:
                if isinstance(error, TableQuestionError) and str(error) not in map(
                    str, (question, *failures)
                ):
                    pending += [apply_remedy(trial_options, other) for other in reversed(error.remedies)]
                failures.append(error)
        return failures[-1]

    try:
        return read(options)
    except TableQuestionError as error:
        question = error
    failures = list(map(find_failure, question.remedies))
    remedies = [remedy for remedy, failure in zip(question.remedies, failures, strict=True) if not failure]
    sentences = [f"{remedy.condition}, give {format_remedy(remedy, roles_keyword)}" for remedy in remedies]
    advice = question.advice if remedies else question.advice.removeprefix("Otherwise ")
    sentences.append(advice[:1].upper() + advice[1:])
    if not remedies and len({str(failure) for failure in failures} - {str(question)}) == 1:
        sentences.append(f"No option settles this, because of another error: {failures[0]}".rstrip("."))
    keyword = _resolve_keyword(remedies[0], roles_keyword)[0] if remedies else None
    raise InputError(". ".join(filter(None, [question.message, *sentences])), question.source, option=keyword)


def format_remedy(remedy: Remedy, roles_keyword: str = "roles") -> str:
    """Format the option of `remedy` so that it can be pasted into a command or a call.

    `roles_keyword` is "roles" for `read`, which also has a keyword for each of `KEYWORD_ROLES`, and
    "columns" for `effects`.
    """
    keyword, values = _resolve_keyword(remedy, roles_keyword)
    is_role = remedy.keyword == "roles" and keyword == roles_keyword
    flag = get_flag("roles" if is_role else keyword)
    value: object = values[0]
    if is_role:
        pairs = [item.split("=", 1) for item in values]
        value = dict(pairs)
        if len(dict(pairs)) < len(pairs):
            value = {pairs[0][0]: [heading for _, heading in pairs]}
    elif keyword in ("columns", "ignore"):
        # A comma or = would split the list. Heading comparison ignores both.
        value = values = [collapse_whitespace(re.sub(r",|(?<![<>])=", " ", name)) for name in values]
        values = [",".join(values)]
    elif keyword in ("missing", "keep_rows", "skip_rows"):
        value = list(values)
    return describe_option(keyword, value, flag=flag, shell_argument=join_arguments(flag, values))


def get_flag(keyword: str) -> str:
    """Return the flag of the table option `keyword`, without its leading dashes."""
    return _FLAGS.get(keyword, keyword.replace("_", "-"))


def join_arguments(flag: str, values: Iterable[str]) -> str:
    """Return `values` quoted for any shell, with `flag` repeated between them.

    Characters that cannot be quoted portably are dropped.
    """
    arguments = (collapse_whitespace(re.sub(r'["$`\\]|!(?=.)', " ", value)) for value in values)
    # A leading dash would be parsed as an option.
    arguments = (re.sub(r"^(?=-(?!\d+$|$))", " ", argument) for argument in arguments)
    return f" --{flag} ".join(
        text if re.fullmatch(r"[\w,.+=-]+", text) else f'"{text}"' for text in arguments
    )


def _resolve_keyword(remedy: Remedy, roles_keyword: str) -> tuple[str, Sequence[str]]:
    """Return the keyword by which the user gives `remedy`, and its values."""
    if remedy.keyword != "roles":
        return remedy.keyword, remedy.values
    role, _, heading = remedy.values[0].partition("=")
    if roles_keyword == "roles" and role in KEYWORD_ROLES and len(remedy.values) == 1:
        return role, [heading]
    return roles_keyword, remedy.values
