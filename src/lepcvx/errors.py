"""Exception types, source locations, and helpers that format error messages."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import UnionType
from typing import Self

MAX_EXCERPT_LENGTH = 60

_uses_command_flags = ContextVar("uses_command_flags", default=False)


@dataclass(frozen=True, slots=True)
class Source:
    """The file and 1-based line number at which a piece of evidence was written."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class LepcvxError(Exception):
    """Base class of every error that lepcvx raises deliberately."""


class InputError(LepcvxError, ValueError):
    """The input or an option is invalid.

    message: the problem and its remedy. `str(error)` prefixes it with `source`.
    source: the file and line of the invalid input, or None.
    file, line: the two parts of `source`. An error about a whole file has a `file` and no `line`.
    option: the library keyword of the option that is invalid or that resolves the error, or None.
    """

    def __init__(
        self,
        message: str,
        source: Source | None = None,
        *,
        option: str | None = None,
        file: str | None = None,
    ) -> None:
        super().__init__(f"{source}: {message}" if source else message)
        self.message = message
        self.source = source
        self.file = source.file if source else file
        self.line = source.line if source else None
        self.option = option

    def with_source(self, source: Source | None) -> Self:
        """Return this error located at `source`, unless it has a source already."""
        return self if self.source else type(self)(self.message, source, option=self.option, file=self.file)

    def with_prefix(self, prefix: str) -> Self:
        """Return a copy of this error whose message starts with `prefix`."""
        return type(self)(prefix + self.message, self.source, option=self.option, file=self.file)


class LimitError(InputError):
    """The input exceeds a documented limit of size or nesting."""


class ParameterTypeError(InputError, TypeError):
    """An argument of a public function has the wrong type. `option` is the parameter's name."""


class SolveError(LepcvxError):
    """The input is valid, but no solution could be certified."""


@contextmanager
def attach_source(source: Source | None) -> Iterator[None]:
    """Attach `source` to any InputError that the block raises without one."""
    try:
        yield
    except InputError as error:
        raise error.with_source(source) from None


def validate_type(
    parameter: str, value: object, expected_type: type | UnionType | tuple[type, ...], description: str
) -> None:
    """Raise ParameterTypeError unless `value`, the argument for `parameter`, is an `expected_type`.

    `description` completes the message "`parameter` must be ...", as in "a string".
    """
    if not isinstance(value, expected_type):
        raise ParameterTypeError(
            f"{parameter} must be {description}, not {type(value).__name__}", option=parameter
        )


@contextmanager
def use_command_flags() -> Iterator[None]:
    """Make `describe_option` name options as command-line flags within the block.

    The setting is a context variable, so a worker thread needs a copy of the caller's context.
    """
    token = _uses_command_flags.set(True)
    try:
        yield
    finally:
        _uses_command_flags.reset(token)


def describe_option(
    keyword: str, value: object = None, *, flag: str | None = None, shell_argument: str | None = None
) -> str:
    """Return an option as a message names it: a flag under `use_command_flags`, and otherwise a keyword.

    value           command                      library
    None            --model                      `model`
    True            --as-written                 as_written=True
    "mh"            --model mh                   model='mh'
    {"a": "X"}      --column a=X                 columns={'a': 'X'}

    flag: the flag without its leading dashes, if it is not `keyword` with hyphens for underscores.
    shell_argument: `value` quoted for a shell. The flag and this argument are then set in backticks.
    """
    if not _uses_command_flags.get():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = "--" + (flag or keyword.replace("_", "-"))
    if shell_argument is not None:
        return f"`{flag} {shell_argument}`"
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return flag if value is None or value is True else f"{flag} {value}"


def quote_excerpt(text: str) -> str:
    """Return `text` quoted for a message, truncated and with control characters escaped."""
    return repr(text if len(text) <= MAX_EXCERPT_LENGTH else text[: MAX_EXCERPT_LENGTH - 3] + "...")


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return "1 row" or "1,250 rows". `plural` defaults to `noun` with an s."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def suggest_spelling(word: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the candidate closest to `word`, or "" if none is close."""
    from difflib import get_close_matches

    spellings = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(word[:100].casefold(), spellings, n=1)
    return f" Did you mean {quote_excerpt(spellings[matches[0]])}?" if matches else ""
