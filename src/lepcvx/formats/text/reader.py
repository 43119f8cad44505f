"""The line-by-line parser of the evidence file."""

import os
import re
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from lepcvx.errors import InputError, LimitError, Source, attach_source, quote_excerpt, validate_type
from lepcvx.evidence import (
    ALWAYS,
    Contrast,
    Evidence,
    Figure,
    Impossible,
    Probability,
    Query,
    Settings,
    Study,
)
from lepcvx.evidence.formula import normalize_name
from lepcvx.evidence.number import ZERO
from lepcvx.evidence.validation import validate_figure_bounds
from lepcvx.formats.files import validate_text_size
from lepcvx.formats.names import (
    BRACES_PATTERN,
    IDENTIFIER_PATTERN,
    QUOTED_PATTERN,
    SETTING_NAMES,
    normalize_spaces,
    strip_invisible_characters,
    unquote_name,
)
from lepcvx.formats.partial_evidence import PartialEvidence, merge_evidence
from lepcvx.formats.text.attributes import ATTRIBUTE_LINE, ATTRIBUTE_SYNTAX_MESSAGE, add_attribute
from lepcvx.formats.text.confidence_limits import UNPARSED_LIMITS_MESSAGE
from lepcvx.formats.text.declarations import DECLARATION_LINE, parse_declarations
from lepcvx.formats.text.figures import has_unparsed_limits, parse_figure, parse_value
from lepcvx.formats.text.quantities import QuantityParser
from lepcvx.formats.text.recruitment import (
    INLINE_DIRECTIVE_MESSAGE,
    NO_DIRECTIVES,
    RECRUITED_PATTERN,
    RECRUITMENT_SYNTAX_MESSAGE,
    RecruitmentDirectives,
    has_inline_directive,
)
from lepcvx.formats.text.remarks import contains_figure, validate_remark

MAX_LINE_LENGTH = 1_000_000

_BEFORE_COMMENT = re.compile(rf'(?:[^#"]++|{QUOTED_PATTERN}|")*+')
_SIZE_PATTERN = r"sample[\s_-]*+size|sample|size"
_NUMERIC_KEYWORD = re.compile(
    rf"((?a:{_SIZE_PATTERN}|{'|'.join(SETTING_NAMES)}))(?![^\W\d])\s*+(?:[=:]\s*+)?", re.IGNORECASE
)
_DIRECTIVE_LABEL = re.compile(
    rf"((?a:impossible|query|group|index test|figures(?=\s*+:\s*+sep)|{RECRUITED_PATTERN}))\s*+:\s*+",
    re.IGNORECASE,
)
# In these two patterns, the alternatives without a group consume text in which the keyword does not count.
_HEADER_SIZE = re.compile(
    rf"{QUOTED_PATTERN}|(?<![^\W\d])({_SIZE_PATTERN})\s*+([=:]?)\s*+(?=[-−]?\.?\d)", re.IGNORECASE
)
_STUDY_KEYWORD = re.compile(rf"{QUOTED_PATTERN}|{BRACES_PATTERN}|(study)", re.IGNORECASE)
_NUMBER_START = re.compile(r"[-+−–]?\.?\d")
_PUNCTUATION = " \t\u00a0,;:=_-–—"


def parse(text: str, name: str = "<text>", *, as_written: bool = False) -> Evidence:
    """Parse `text`, the content of an evidence file.

    name: the file name that messages show.
    as_written: as for `read`.
    """
    validate_type("text", text, str, "a string (to read a file, use lepcvx.read)")
    validate_type("name", name, str | os.PathLike, "a string or a path")
    return merge_evidence([parse_partial_evidence(text, os.fspath(name), as_written)])


def parse_partial_evidence(text: str, name: str, as_written: bool) -> PartialEvidence:
    """Parse `text`, the content of the evidence file `name`, which need not contain a study."""
    validate_text_size(text, name)
    text = normalize_spaces(strip_invisible_characters(text))
    lines = []
    for line_number, line in enumerate(re.split("\r\n?|\n", text), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise LimitError(
                f"a line may have at most {MAX_LINE_LENGTH:,} characters; split it", Source(name, line_number)
            )
        if "#" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.strip():
            lines.append((line, Source(name, line_number)))
    return _EvidenceFileParser(name).parse_lines(lines, as_written)


@dataclass
class _StudyBuilder:
    """The mutable state of a study while its lines are parsed. `header` is its first line."""

    name: str
    source: Source
    header: str
    size: Fraction | None = None
    group: str | None = None
    figures: list[Figure] = field(default_factory=list)
    directives: RecruitmentDirectives = NO_DIRECTIVES
    attributes: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Remarks that appear to be meant as input, each as an error message and its line.
    suspect_remarks: list[tuple[str, Source]] = field(default_factory=list)

    def build_study(
        self,
        global_directives: RecruitmentDirectives,
        global_attributes: dict[str, tuple[str, str]],
        as_written: bool,
    ) -> Study:
        figures = tuple(self.figures)
        if self.suspect_remarks and (self.size is None or (self.size and not as_written)):
            raise InputError(*self.suspect_remarks[0])
        if self.size is None and not (figures and all(figure.limits for figure in figures)):
            has_contrast = any(isinstance(figure.quantity, Contrast) for figure in figures)
            remedy = (
                "or give only ratios, each with its limits, as in = 2.1 (95% CI 1.4 to 3.1)"
                if has_contrast
                else "or put a # before it if it is a remark"
            )
            raise InputError(
                f"{quote_excerpt(self.header)} starts a study that has no size; "
                f"add a line such as `size = 100`, {remedy}",
                self.source,
            )
        study = Study(
            self.name,
            self.size or ZERO,
            figures,
            self.group,
            self.source,
            sized=self.size is not None,
            attributes=tuple((global_attributes | self.attributes).values()),
        )
        return self.directives.apply_to_study(study, global_directives)


class _EvidenceFileParser:
    """Accumulates the lines of one evidence file in `result`."""

    def __init__(self, name: str) -> None:
        self.result = PartialEvidence(name)
        self.quantity_parser = QuantityParser()
        self.studies: list[_StudyBuilder] = []
        # The directives before the first study, which apply to all studies.
        self.directives = NO_DIRECTIVES
        self.attributes: dict[str, tuple[str, str]] = {}

    def parse_lines(self, lines: list[tuple[str, Source]], as_written: bool) -> PartialEvidence:
        """Parse `lines`, which are stripped, non-empty and free of comments. See `read` for `as_written`."""
        statements = self._parse_preamble(lines)
        self.quantity_parser = QuantityParser(self.result.variables)
        for line, source in statements:
            # `attach_source` would cost a context manager for every line.
            try:
                self._parse_line(line, source)
            except InputError as error:
                raise error.with_source(source) from None
            if self.studies and has_inline_directive(line, self.quantity_parser):
                self.studies[-1].suspect_remarks.append((INLINE_DIRECTIVE_MESSAGE, source))
        self.result.studies = [
            study.build_study(self.directives, self.attributes, as_written) for study in self.studies
        ]
        if not self.studies:
            if self.attributes:
                raise InputError(
                    "an attribute describes the studies of its own file, and this file has none",
                    next(source for line, source in statements if ATTRIBUTE_LINE.match(line)),
                )
            self.result.within = self.directives.cohort
            self.result.by = self.directives.by or ()
        return self.result

    def _parse_preamble(self, lines: list[tuple[str, Source]]) -> list[tuple[str, Source]]:
        """Parse the declarations and return the other lines, so that a query or rule may precede them."""
        declared: set[str] = set()
        statements = []
        for index, (line, source) in enumerate(lines):
            is_attribute = _match_attribute(line, "attribute" in declared)
            if is_attribute or _DIRECTIVE_LABEL.match(line) or _is_numeric_statement(line):
                statements.append((line, source))
            elif _find_study_keyword(line):
                return statements + lines[index:]
            else:
                with attach_source(source):
                    self.result.variables |= dict.fromkeys(parse_declarations(line, declared), source)
        return statements

    def _parse_line(self, line: str, source: Source) -> None:
        if line.startswith("P(") and self.studies:
            self.studies[-1].figures.append(parse_figure(line, self.quantity_parser, source))
            return
        if attribute := _match_attribute(line, "attribute" in self.quantity_parser):
            add_attribute((self.studies[-1] if self.studies else self).attributes, attribute)
            return
        label = _DIRECTIVE_LABEL.match(line)
        if label and not self._is_figure_label(label, line):
            self._parse_directive(normalize_name(label[1]), line[label.end() :], source)
            return
        keyword = _find_study_keyword(line)
        if not keyword:
            self._parse_statement(line, source)
        elif keyword.start() == 0:
            self._start_study(line, keyword, source)
        else:
            # The keyword is part of a remark if the line parses as a statement, and of a header otherwise.
            try:
                self._parse_statement(line, source)
            except InputError:
                if self._is_malformed_figure(line):
                    raise
                self._start_study(line, keyword, source)

    def _is_figure_label(self, label: re.Match[str], line: str) -> bool:
        """Return whether `label` starts a figure, as in `Group: 1/5` where Group is a variable."""
        is_event = all(word in self.quantity_parser for word in label[1].split())
        return is_event and bool(re.match(r"\.?\d", line[label.end() :]))

    def _is_malformed_figure(self, line: str) -> bool:
        """Return whether `line`, which failed to parse, resembles a figure rather than a study's header."""
        match = re.match(rf"(?P<name>{IDENTIFIER_PATTERN})(?P<equals>\s*+=)?", line)
        if match and (
            match["equals"]
            or (match["name"] in self.quantity_parser and re.search(r"=\s*+\d*+[./]\d|\s0\.\d", line))
        ):
            return True
        return contains_figure(line, self.quantity_parser, include_bare=False)

    def _parse_statement(self, line: str, source: Source) -> None:
        """Parse `line` as a size, a setting or a figure."""
        if keyword := _NUMERIC_KEYWORD.match(line):
            # `size80` is a size, unless a variable has that name.
            name = re.match(r"[^\W\d]++\d\w*+", line)
            if not (name and name[0] in self.quantity_parser):
                self._parse_numeric_statement(keyword, line)
                return
        self._reject_malformed_directive(line)
        figure = parse_figure(line, self.quantity_parser, source)
        validate_figure_bounds(figure)
        study = self._get_current_study("a figure")
        study.figures.append(figure)
        if has_unparsed_limits(line, figure):
            study.suspect_remarks.append((UNPARSED_LIMITS_MESSAGE, source))

    def _reject_malformed_directive(self, line: str) -> None:
        """Raise a specific error if `line` is a misspelt size or directive, or a late declaration."""
        if re.match(r"(?i:n)\s*[=:]", line) and "n" not in self.quantity_parser:
            raise InputError("write the number of subjects as `size = ...`")
        label = re.match(rf"(?i:impossible|query|group|{RECRUITED_PATTERN})\b", line)
        if label and label[0].split()[0] not in self.quantity_parser:
            raise InputError(f"put a colon after the word, as in `{normalize_name(label[0])}: ...`")
        if (
            re.match(r"(?i:recruit\w*+)[\w\s]*+:\s*+[^\d.]", line)
            and line.split()[0].rstrip(":") not in self.quantity_parser
        ):
            raise InputError(RECRUITMENT_SYNTAX_MESSAGE)
        if DECLARATION_LINE.match(line):
            raise InputError("variables are declared before the first study; move this line up")
        if (word := re.match(r"(?i:attributes?)\b", line)) and word[0] not in self.quantity_parser:
            raise InputError(ATTRIBUTE_SYNTAX_MESSAGE)

    def _parse_numeric_statement(self, match: re.Match[str], line: str) -> None:
        """Parse a size or a setting. `match` spans its keyword and any = or : in `line`."""
        keyword = normalize_name(match[1])
        text = line[match.end() :]
        if not _NUMBER_START.match(text):
            raise InputError(f"write `{keyword} = NUMBER`, with any remark after the number")
        number, remark = parse_value(text, "decimal" if keyword in ("bias", "stopping", "gtol") else "count")
        if remark:
            validate_remark(number, remark, self.quantity_parser)
        # In `sample 2019 intake = 80` the first number is not the value.
        has_sign = re.search("[=:]", match[0])
        has_later_value = not has_sign and re.search(r"[=:]\s*+\d", re.sub(r"\([^()]*+\)", "", remark))
        has_second_keyword = _NUMERIC_KEYWORD.match(remark.strip(_PUNCTUATION))
        if has_later_value or (has_second_keyword and re.match(r"\D{0,20}\d", remark)):
            raise InputError(f"this line gives two numbers; write `{keyword} = NUMBER`, then any remark")
        if keyword in SETTING_NAMES:
            setting: dict[str, Any] = {keyword: number.value}
            Settings(**setting)  # Validates the range while the line number is known.
            self.result.settings |= setting
            return
        study = self._get_current_study("a size")
        if study.size is not None:
            raise InputError(
                f"the study on line {study.source.line} has a size already; "
                "remove one, or start the next study with a `study` line"
            )
        if number.value < 0 or re.match(r"[\d.,\s]*+%", text):
            raise InputError("a size is a number of subjects, or 0 to switch the study off")
        study.size = number.value

    def _parse_directive(self, label: str, text: str, source: Source) -> None:
        """Parse the line `label: text`."""
        parser = self.quantity_parser
        if not text:
            raise InputError(f"nothing follows `{label}:`; complete the line, or remove it")
        if label == "group":
            study = self._get_current_study("a group")
            if study.group is not None:
                raise InputError("this study has a group already; remove one")
            study.group = unquote_name(text)
        elif label == "query":
            self.result.queries.append(Query(parser.parse_quantity(text), text, source))
        elif label == "index test":
            test = parser.parse_quantity(text)
            if not isinstance(test, Probability) or test.given == ALWAYS:
                raise InputError("give a positive result and its condition, as in `index test: Scan | Clot`")
            self.result.tests.append(test)
        elif label == "impossible":
            self.result.impossible.append(Impossible(parser.parse_formula(label, text), source))
        else:
            scope = self.studies[-1] if self.studies else self
            scope.directives = scope.directives.add_directive(label, text, parser)

    def _start_study(self, line: str, keyword: re.Match[str], source: Source) -> None:
        """Parse the header `line`. The text around `keyword` is the name, and optionally a size."""
        if not self.result.variables:
            raise InputError(
                "this line starts a study, since it holds that word, but no variable is declared yet; "
                "list the variables first, and put a title after a #"
            )
        prefix = line[: keyword.start()].rstrip(_PUNCTUATION)
        suffix = line[keyword.end() :]
        name = f"{prefix} {suffix.lstrip()}" if prefix else suffix
        study = _StudyBuilder("", source, line)
        self.studies.append(study)
        size_matches = [match for match in _HEADER_SIZE.finditer(name) if match[1]]
        if size_matches:
            size_match = next((match for match in size_matches if match[2]), size_matches[-1])
            _, remainder = parse_value(name[size_match.end() :], "count")
            self._parse_numeric_statement(size_match, name)
            name = re.sub(r"\(\s*\)|\[\s*\]", "", name[: size_match.start()].rstrip(_PUNCTUATION) + remainder)
        name = name.strip(_PUNCTUATION)
        if name == unquote_name(name) and contains_figure(name, self.quantity_parser, include_bare=False):
            raise InputError("a study's line holds only its name and size; give the figure a line of its own")
        study.name = unquote_name(name) if name else str(len(self.studies))

    def _get_current_study(self, line_description: str) -> _StudyBuilder:
        if not self.studies:
            raise InputError(f"{line_description} belongs to a study; put a line `study NAME` above it")
        return self.studies[-1]


def _match_attribute(line: str, is_variable_name: bool) -> re.Match[str] | None:
    """Match `line` as an attribute. If `attribute` is a variable's name, the attribute's must be quoted."""
    match = ATTRIBUTE_LINE.match(line)
    return match if match and (not is_variable_name or match["name"].startswith('"')) else None


def _find_study_keyword(line: str) -> re.Match[str] | None:
    """Return the first occurrence of "study" in `line` outside quotes and braces."""
    return next((match for match in _STUDY_KEYWORD.finditer(line) if match[1]), None)


def _is_numeric_statement(line: str) -> bool:
    """Return whether `line`, in the preamble, is a size or setting: `bias 0.1` is, but `Size2` is a name."""
    keyword = _NUMERIC_KEYWORD.match(line)
    return bool(keyword and keyword[0] != keyword[1] and _NUMBER_START.match(line, keyword.end()))
