"""Columns of a prevalence sheet that describe a study and do not count its subjects."""

import math
import re
from collections.abc import Sequence
from statistics import fmean

from lepcvx.formats.tabular.cells import strip_interval_suffix

# A heading with any of these words belongs to a statistic or an identifier.
_STATISTIC_WORD = re.compile(r"mean|median|average|avg|sd|iqr|ci|id|pmid|doi|mittelwert|moyen")
# A heading is descriptive if all its words are among these. `Weight loss` and `Age over 65` are not.
_DESCRIPTIVE_WORD = re.compile(
    r"age|alter|âge|edad|idade|età|bmi|weight|score|quality|nos|jbi|rob|risk|bias|follow|up|followup|duration"
    r"|(day|week|month|year|yr|site|centre|center|hospital|note|comment|remark)s?|date|start|end|period|wave"
    r"|se|lower|upper|lcl|ucl|min|max|range|ref|reference|no|nr|number|latitude|longitude|group|subgroup|arm"
    r"|design|country|region|code|study|data|collection|publication|of|in|at|stay|length|unnamed"
    r"|rating|stars|(?:pro|retro)spective|blinding|multicent(?:re|er)|rct|published"
)
_MEASUREMENT = re.compile(
    r"\b(?:pulse|temp(?:erature)?|pressure|[sd]?bp|height|weight|dos(?:ag)?e|level|concentration|glucose|time"
    r"|cholesterol|creatinine|ha?emoglobin|hb|crp|saturation|spo2|cost|(?:heart|respiratory) rate|volume|bmi"
    r"|pys?|py(?:ea)?rs?|pyar|p[ty]\d|(?:person|patient|pt) ?(?:years?|yrs?|months?|days?|time)"
    r"|mg|kg|cm|mm|ml|mmhg|mmol|bpm)\b|°|\((?:years?|yrs?|months?|weeks?|days?|hours?|min|[ghy])\)"
)
# With one of these, a heading such as `High blood pressure` names a finding that subjects have or lack.
_FINDING = re.compile(
    r"[<>≤≥]|\b(?:high|low|elevated|raised|(?:in|de)creased|abnormal|loss|gain|ulcers?|over|under)\b"
)
_MIN_ROWS = 4
_MIN_ONES = 3
# A column is suspect if a constant mean explains it this much better than a constant prevalence does.
_MIN_LOG_LIKELIHOOD_RATIO = math.log(50)


def is_descriptive_heading(title: str) -> bool:
    if is_per_thousand_heading(title):
        return True
    title = strip_interval_suffix(title)
    if re.search(r"[<>≤≥]", title):
        return False
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())
    has_number = re.search(r"\d", re.sub(r"95|\(.*\)|: \d+$", "", title))
    return any(map(_STATISTIC_WORD.fullmatch, words)) or (
        not has_number and bool(words) and all(map(_DESCRIPTIVE_WORD.fullmatch, words))
    )


def is_measurement_heading(title: str) -> bool:
    """Return whether `title` names a measurement, a unit or person-time."""
    text = re.sub(r"[_.-]", " ", title.casefold())
    return bool(_MEASUREMENT.search(text)) and not _FINDING.search(text)


def is_per_thousand_heading(title: str) -> bool:
    return bool(re.search(r"(?i)(?:\bper|/)[\s_]*1[ ,.]?00[ ,.]?0|‰", title))


def are_years(values: Sequence[int]) -> bool:
    return len(values) > 1 and all(1900 < value < 2100 for value in values)


def explain_implausible_counts(values: Sequence[int], sizes: Sequence[int]) -> str | None:
    """Return why `values` are implausible as counts in studies of `sizes`, or None if they are plausible."""
    if len(values) < _MIN_ROWS or not any(values):
        return None
    if max(values) == 1:
        return "holds only 0 and 1" if sum(values) >= _MIN_ONES else None
    # Compare two log-normal models. Sampling error bounds the variance of a count's logarithm from below.
    min_variance = fmean(1 / (value + 0.5) for value in values)

    def compute_variance(divisors: Sequence[int]) -> float:
        logs = [math.log((value + 0.5) / divisor) for value, divisor in zip(values, divisors, strict=True)]
        return max(fmean(log**2 for log in logs) - fmean(logs) ** 2, min_variance)

    log_ratio = (len(values) - 1) / 2 * math.log(compute_variance(sizes) / compute_variance([1] * len(sizes)))
    return "does not grow with the studies' sizes" if log_ratio > _MIN_LOG_LIKELIHOOD_RATIO else None
