"""The conditions of the `where` option, and the selection and grouping of studies by their attributes."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from lepcvx.errors import InputError, describe_option, quote_excerpt, suggest_spelling, validate_type
from lepcvx.evidence import Evidence, Study
from lepcvx.formats.numerals import scan_number
from lepcvx.formats.tabular.cells import (
    collapse_whitespace,
    is_missing_number,
    normalize_heading,
    normalize_value,
)

MAX_LISTED_VALUES = 8
MISSING_VALUE_LABEL = "not given"
# Every study has this attribute, whose values are its name and its group.
STUDY_ATTRIBUTE = "study"

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR_ALIASES = {"==": "=", "!==": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_OPERATOR = re.compile(r"!?==?|[<>]=?|[≠≤≥]")


class WhereCondition(NamedTuple):
    """`name operator value`. `operator` is one of =, !=, <, <=, > and >=."""

    name: str
    operator: str
    value: str

    def __str__(self) -> str:
        return "".join(self)


def parse_conditions(
    expressions: Iterable[str], names: Sequence[str], noun: str = "column"
) -> list[WhereCondition]:
    """Parse `expressions` such as `year>=2017`. The name of each result is spelt as in `names`.

    `noun` is what messages call a name.
    """
    conditions = []
    for expression in expressions:
        # In `age=>65` the value is ">65", so an operator directly after another is not a candidate.
        candidates = [
            match
            for match in _OPERATOR.finditer(expression)
            if re.search(r"[^<>=\s]\s*$", expression[: match.start()])
        ]
        if not candidates:
            raise InputError(
                f"{describe_option('where')} takes NAME=VALUE, NAME!=VALUE or a comparison such as "
                f"year>=2017, not {quote_excerpt(expression)}",
                option="where",
            )
        # A name may contain an operator, as in `Age >= 65=yes`, so the longest known name applies.
        known = [match for match in candidates if _find_name(expression[: match.start()], names)]
        match = known[-1] if known else candidates[0]
        condition = WhereCondition(
            _resolve_name(expression[: match.start()].strip(), names, noun, "where"),
            _OPERATOR_ALIASES.get(match[0], match[0]),
            expression[match.end() :].strip(),
        )
        if condition.operator in _ORDERINGS:
            _parse_number(condition.value, condition)
        conditions.append(condition)
    return conditions


def filter_records[T](
    records: Sequence[T], conditions: Sequence[WhereCondition], get_values: Callable[[T, str], Sequence[str]]
) -> list[T]:
    """Return the `records` that satisfy all `conditions`. Equalities on one name are alternatives.

    `get_values(record, name)` returns the record's value ("" if missing), followed by any aliases of it.
    A missing value fails every numeric comparison. It is an error if no record remains.
    """
    masks: dict[object, list[bool]] = {}
    for condition in conditions:
        mask = _evaluate_condition(condition, [get_values(record, condition.name) for record in records])
        key = condition.name if condition.operator == "=" else condition
        masks[key] = list(map(operator.or_, mask, masks.get(key, mask), strict=True))
    selected = [record for index, record in enumerate(records) if all(mask[index] for mask in masks.values())]
    if conditions and not selected:
        raise InputError(
            f"no study has {describe_conditions(conditions)}; relax or remove a condition", option="where"
        )
    return selected


def describe_conditions(conditions: Sequence[WhereCondition]) -> str:
    """Return `conditions` as text such as "setting=ward or clinic and year>=2017"."""
    clauses: dict[object, str] = {}
    for condition in conditions:
        key = condition.name if condition.operator == "=" else condition
        clauses[key] = f"{clauses[key]} or {condition.value}" if key in clauses else str(condition)
    return " and ".join(clauses.values())


def select_studies(evidence: Evidence, where: str | Iterable[str] | None) -> Evidence:
    """Return `evidence` with only the studies that satisfy `where`, and a note that says so."""
    validate_type("where", where, Iterable | None, "a string or a list of strings")
    expressions = [where] if isinstance(where, str) else list(where or ())
    for expression in expressions:
        validate_type("where", expression, str, "a string or a list of strings")
    if not expressions:
        return evidence
    conditions = parse_conditions(expressions, list_attribute_names(evidence), "attribute")
    studies = [study for study in evidence.studies if study.is_enabled]
    selected = filter_records(studies, conditions, _get_attribute_values)
    notes = [
        f"Kept the {len(_list_study_names(selected)):,} of {len(_list_study_names(studies)):,} studies "
        f"where {describe_conditions(conditions)}."
    ]
    for name in dict.fromkeys(condition.name for condition in conditions if condition.operator in _ORDERINGS):
        if missing := [
            study for study in studies if is_missing_number(_get_attribute_values(study, name)[0])
        ]:
            notes.append(f"Left out for giving no {name}: {_format_values(_list_study_names(missing))}.")
    return replace(evidence.with_studies(selected), notes=(*evidence.notes, *notes))


def split_studies(evidence: Evidence, name: str) -> dict[str, Evidence]:
    """Return the evidence for each value of the attribute `name`, in order of first appearance.

    Studies without the attribute form the subgroup MISSING_VALUE_LABEL. Disabled studies are omitted.
    """
    validate_type("subgroup", name, str, "the name of an attribute")
    name = _resolve_name(name, list_attribute_names(evidence), "attribute", "subgroup")
    groups: dict[str, tuple[str, list[Study]]] = {}
    for study in evidence.studies:
        if study.is_enabled:
            label = _get_attribute_values(study, name)[0] or MISSING_VALUE_LABEL
            groups.setdefault(normalize_value(label), (label, []))[1].append(study)
    return {label: evidence.with_studies(studies) for label, studies in groups.values()}


def list_attribute_names(evidence: Evidence) -> list[str]:
    """Return the attribute names of all studies, each in its first spelling, and STUDY_ATTRIBUTE."""
    names: dict[str, str] = {}
    for name in (*(name for study in evidence.studies for name, _ in study.attributes), STUDY_ATTRIBUTE):
        names.setdefault(_normalize_attribute_name(name), name)
    return list(names.values())


def _normalize_attribute_name(name: str) -> str:
    """Ignore letter case and word separators, but not signs: `Age < 65` and `Age > 65` differ."""
    return re.sub(r"[\s_-]+", "", collapse_whitespace(name).casefold())


def _get_attribute_values(study: Study, name: str) -> tuple[str, ...]:
    key = _normalize_attribute_name(name)
    for attribute_name, value in study.attributes:
        if _normalize_attribute_name(attribute_name) == key:
            return (value,)
    return (study.group or study.name, study.name) if key == STUDY_ATTRIBUTE else ("",)


def _list_study_names(studies: Sequence[Study]) -> list[str]:
    """Return one name per published study: its group, or the name of an entry that has none."""
    names = {
        study.group.casefold() if study.group else index: study.group or study.name
        for index, study in enumerate(studies)
    }
    return list(names.values())


def _find_name(text: str, names: Sequence[str]) -> str | None:
    """Return the item of `names` that matches `text` under the strictest normalization, or None."""
    for normalize in (collapse_whitespace, _normalize_attribute_name, normalize_heading):
        matches = {name for name in names if normalize(name) == normalize(text)}
        if len(matches) == 1:
            return matches.pop()
    return None


def _resolve_name(text: str, names: Sequence[str], noun: str, option: str) -> str:
    if name := _find_name(text, names):
        return name
    hint = suggest_spelling(text, names) or f" The {noun}s are: {_format_values(names)}."
    if noun == "attribute" and len(names) == 1:
        hint = (
            f" Give each study a line such as `attribute: {text} = ...`, or add such a column to the table."
        )
    raise InputError(f"there is no {noun} {quote_excerpt(text)}.{hint}", option=option)


def _evaluate_condition(condition: WhereCondition, values: Sequence[Sequence[str]]) -> list[bool]:
    """Return whether each item of `values`, a value with its aliases, satisfies `condition`."""
    if compare := _ORDERINGS.get(condition.operator):
        threshold = _parse_number(condition.value, condition)
        return [
            not is_missing_number(text) and compare(_parse_number(text, condition), threshold)
            for text, *_ in values
        ]
    expected = normalize_value(condition.value)
    mask = [expected in map(normalize_value, aliases) for aliases in values]
    # Without this check, a misspelt value would silently exclude no record.
    if not any(mask):
        known_values = list(dict.fromkeys(text for text, *_ in values if text))
        hint = suggest_spelling(condition.value, known_values) or f" It holds {_format_values(known_values)}."
        raise InputError(f"{condition.name} is never {quote_excerpt(condition.value)}.{hint}", option="where")
    return [is_equal == (condition.operator == "=") for is_equal in mask]


def _parse_number(text: str, condition: WhereCondition) -> Fraction:
    """Parse `text`, either side of the numeric `condition`. Both sides are percentages, or neither is."""
    prefix = f"{quote_excerpt(str(condition))} compares numbers, but "
    try:
        scanned = scan_number(text.strip(), None)
    except InputError as error:
        raise InputError(prefix + error.message, option="where") from None
    if not scanned or scanned[1]:
        raise InputError(
            f"{prefix}{quote_excerpt(text)} is not one; correct it, or select values with = or !=",
            option="where",
        )
    if ("%" in text) != ("%" in condition.value):
        raise InputError(
            f"{prefix}{condition.name} holds {quote_excerpt(text)}; write % on both sides or on neither",
            option="where",
        )
    return scanned[0].value


def _format_values(values: Sequence[str]) -> str:
    excess = len(values) - MAX_LISTED_VALUES
    listed = ", ".join(values[:MAX_LISTED_VALUES]) or "nothing"
    return f"{listed} and {excess:,} more" if excess > 0 else listed
