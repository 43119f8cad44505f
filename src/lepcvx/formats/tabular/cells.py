"""Classification and normalization of the text of one cell."""

import re
from functools import lru_cache
from unicodedata import normalize

from lepcvx.evidence.formula import normalize_name
from lepcvx.formats.names import BOOLEAN_SPELLINGS

_MISSING_CODES = frozenset(("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"))
# These mean "missing" in a numeric column only. In a categorical column they may be levels.
_MISSING_NUMBER = re.compile(
    r"(?:[-–—−?.…/]+|n[./]? ?[adrs]\.?|k\.? ?a\.?|unk(?:nown)?|unclear|missing|no data"
    r"|not (?:done|measured|tested|reported|estimable|available|applicable|stated|given|assessed))[*†‡]*"
)
_NUMBER = re.compile(r"[-+−–]?(?:\d[\d.,'’\s]*|[.,]\d+)(?:e[-+]?\d+)?\s*%?", re.IGNORECASE)
_ANNOTATION = re.compile(r"^[nN]\s*=\s*|(?<=[\d%)])\s*[*†‡§¶ᵃᵇᶜᵈᵉᶠ]+$")
_ASCII_BY_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SIGN_SPELLINGS = {"+": "true", "-": "false", "−": "false", "–": "false"}

_TOTAL_LABEL = re.compile(
    r"(grand|sub|sous)?(total[est]?|totaal|totales)|sum(me|m?a)?|overall|pooled|(ins)?gesamt|toplam|razem|celkem"
    r"|yhteensä|итого|всего|合计|总计|合計|総計|總計|합계|(all|alle|total|pooled)(studies|trials|cohorts|studien)"
)
_SUMMARY_LABEL = re.compile(
    r"all[e]?|combined|summary|ensemble|tous|todos|tutti|mean|median|average|range|percent(age)?|%"
    r"|(random|fixed|common|equal)effects?(model\D*)?|[rfe]emodel\D*|metaanalysis|(overall|pooled|summary)\D*"
    r"|(dl|iv|mh|reml|peto)(overall|pooled|subtotal)\D*|(95)?predicti(on|ve)interval"
)


@lru_cache(maxsize=4096)
def normalize_heading(cell: str) -> str:
    """Return the key by which headings are compared: "True-Positives " gives "truepositives"."""
    return re.sub(r"[\W_]+", "", normalize_name(cell)) or cell


@lru_cache(maxsize=4096)
def normalize_value(cell: str) -> str:
    """Return the key by which values are compared: "1.0" and "1E+00" give "1", and "Yes." gives "yes"."""
    text = normalize_name(normalize("NFKC", collapse_whitespace(cell)))
    return re.sub(r"^(-?\d+)(?:[.,]0{1,2}|(?:\.0+)?e\+?0+)$|(\w)\.$", r"\1\2", text)


@lru_cache(maxsize=4096)
def collapse_whitespace(cell: str) -> str:
    return normalize("NFC", " ".join(cell.split()))


def strip_annotations(cell: str) -> str:
    """Remove a leading `n =` and trailing footnote marks from a number, and convert full-width characters."""
    return _ANNOTATION.sub("", cell if cell.isascii() else cell.translate(_ASCII_BY_FULL_WIDTH))


def strip_interval_suffix(heading: str) -> str:
    """Remove a suffix such as "(95% CI)", which refers to the limits that follow each cell's number."""
    return re.sub(r"(?i)(?<=[\w%)])[\s,]*[(\[（]\s*(?:9[059]\s*%\s*)?C[IL]s?\s*[)\]）]$", "", heading)


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_CODES


def is_missing_number(cell: str) -> bool:
    """Return whether `cell` marks a missing value in a numeric column, as "NR" and a dash do."""
    return not cell[:1].isdigit() and (is_missing(cell) or bool(_MISSING_NUMBER.fullmatch(cell.casefold())))


def is_number(cell: str) -> bool:
    return cell.isdecimal() or bool(_NUMBER.fullmatch(cell))


def is_boolean(cell: str) -> bool:
    return normalize_value(cell) in BOOLEAN_SPELLINGS


def get_boolean_spellings(values: set[str]) -> dict[str, str]:
    """Return the spellings of true and false for a column with these normalized `values`.

    A dash means false only if "+" occurs too. Otherwise it may mark a missing value.
    """
    return BOOLEAN_SPELLINGS | _SIGN_SPELLINGS if "+" in values else BOOLEAN_SPELLINGS


def is_total_label(label: str) -> bool:
    return bool(_TOTAL_LABEL.fullmatch(_normalize_label(label)))


def is_summary_label(label: str) -> bool:
    """Return whether `label` names a total or a summary statistic. A level may have such a name too."""
    return is_total_label(label) or bool(_SUMMARY_LABEL.fullmatch(_normalize_label(label)))


def _normalize_label(label: str) -> str:
    """Normalize `label` without a suffix such as "(95% CI)"."""
    return normalize_heading(re.split(r"[(\[:]", label)[0].strip())
