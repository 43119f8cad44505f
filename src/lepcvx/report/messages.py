"""Sentences and labels shared by the terminal summary, the HTML report, the listing and the plots."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from lepcvx.errors import SolveError, format_count
from lepcvx.report import number_format
from lepcvx.summary import DIRECT_FAILURE_PREFIX, Answer, DirectEstimate, Summary

# Two starts whose final objectives differ by less than this reached the same optimum.
OBJECTIVE_TOLERANCE = 1e-9
# A longer list of names ends in a count of the remainder.
MAX_LISTED_NAMES = 6

CONFLICT_FOOTNOTE = (
    "* The pooled estimate lies outside the interval of the direct estimate, which is from a random-effects "
    "model of the studies that measured it. Report the direct estimate."
)

_RULE_LABELS = {
    "maxent": "the maximum-entropy tie-break (maxent)",
    "centre": "the centre tie-break",
    "bias": "the bias towards the uniform distribution",
    "iterative": "where the iterative method stopped",
}
_ROUTE_LABELS = {
    "conic": "Clarabel, polished by Newton steps",
    "interior point": "lepcvx's interior-point method",
    "iterative": "iterative method",
}


def describe_overview(summary: Summary) -> str:
    """Return a sentence with the study, variable and subject counts."""
    active_studies = [study for study in summary.studies if study.weight > 0]
    study_text = format_count(len(active_studies), "study", "studies")
    variable_text = format_count(len(summary.evidence.variables), "variable")
    sentence = f"Pooled {study_text} on {variable_text}"
    unsized_count = sum(not study.size for study in active_studies)
    if unsized_count == len(active_studies):
        return f"{sentence}, weighted by their confidence limits."
    sentence += f", with {number_format.format_sample_size(summary.subjects)} subjects"
    if unsized_count:
        unsized_text = format_count(unsized_count, "study", "studies")
        sentence += f", besides those of {unsized_text} weighted by confidence limits"
    return f"{sentence}."


def describe_weighting(summary: Summary) -> list[str]:
    """Return the paragraph on what has random-effects weights, or none for size weights."""
    if summary.weights == "size":
        return []
    return [
        "Each query, prevalence and accuracy has its own random-effects weights: the more the studies "
        "disagree about it, the more evenly they count. Margins, tables, residuals and the list of studies "
        "keep size weights."
    ]


def describe_nonconvergence(summary: Summary) -> str:
    """Return the warning for an iterative run that reached its iteration limit."""
    iteration_clause = ""
    if summary.trace:
        iteration_clause = f" after {format_count(summary.trace[-1].iteration, 'iteration')}"
    gap_clause = f", which may be up to {summary.gap:.1e} too high" if summary.convex else ""
    return (
        f"NOT THE OPTIMUM. The iterative method stopped{iteration_clause} at objective "
        f"{summary.objective:.10f}{gap_clause}. Allow more iterations, or use the conic method."
    )


def require_optimum(summary: Summary) -> None:
    """Raise SolveError unless `summary` is certified. Files, frames and plots are read without a warning."""
    if not summary.certified:
        raise SolveError(describe_nonconvergence(summary))


def describe_certificate(summary: Summary) -> str:
    """Return the statement of what is certified, with the solver, the objective and the gap."""
    if not summary.certified:
        return describe_nonconvergence(summary)
    route = _ROUTE_LABELS[summary.route]
    objective = f"objective {summary.objective:z.10f}"
    gap = f"gap {summary.gap:z.1e}"
    if summary.convex:
        return f"Certified optimum ({route}): {objective}, {gap}."
    return (
        f"Local optimum: {objective}. Recruited groups or published ratios make the problem non-convex, so "
        f"only its last convex step is certified ({route}, {gap}). {_describe_starts(summary)}"
    )


def _describe_starts(summary: Summary) -> str:
    objectives = [start.objective for start in summary.starts]
    if max(objectives) < OBJECTIVE_TOLERANCE:
        return "It meets every figure, so nothing can fit better."
    start_names = "; ".join(start.name for start in summary.starts)
    start_text = f"{format_count(len(objectives), 'start')} ({start_names})"
    if len(objectives) == 1:
        return f"It comes from {start_text}, and a better one is not ruled out."
    worse_count = sum(objective > min(objectives) + OBJECTIVE_TOLERANCE for objective in objectives)
    outcome = f"{worse_count} ended worse" if worse_count else "all ended equally well"
    return f"Of {start_text}, {outcome}. A better one is not ruled out."


def describe_selection_rule(summary: Summary) -> str:
    """Return the statement of which rule selected the answer among the optima."""
    if summary.bias:
        return (
            f"A bias of {summary.bias:g} towards the uniform distribution chose this answer. "
            "Ranges, intervals, heterogeneity and residuals are those without it."
        )
    if summary.rule == "iterative":
        return "The iterative method returns whichever optimum it reaches, with no tie-break."
    rule = _RULE_LABELS[summary.rule]
    if summary.unique:
        uniqueness = "One distribution fits best" if summary.convex else "No distribution nearby fits as well"
        return (
            f"{uniqueness}, so {rule} had nothing to choose. Even so, a value is fixed only if "
            "the studies measured it."
        )
    selector = rule if summary.convex else f"the start and {rule}"
    return f"Many distributions fit equally well; {selector} chose this one. They agree on every fixed value."


def list_caveats(summary: Summary) -> list[str]:
    """Return the short warnings about bias and local optimality that every plot must show."""
    caveats = []
    if summary.bias:
        caveats.append(f"Estimates include a bias of {summary.bias:g}; intervals do not.")
    if not summary.convex and summary.objective >= OBJECTIVE_TOLERANCE:
        caveats.append("This is the best fit found, and is not proved to be the global optimum.")
    return caveats


def format_formula_label(formula_text: str) -> str:
    """Return `formula_text` as a plot label, without the syntax of evidence files."""
    formula_text = re.sub(r"\b(NOT|OR)\b(?!\()", lambda match: match[0].lower(), formula_text).replace(
        " & ", " and "
    )
    return formula_text.replace("_", " ").replace(">=", "≥").replace("<=", "≤").replace('"', "")


def format_study_label(name: str) -> str:
    """Return `name`, prefixed with "Study" if it is short or numeric, such as "B" or "3"."""
    return f"Study {name}" if len(name) < 3 or name.isdigit() else name


def format_confidence_level(summary: Summary) -> str:
    return number_format.format_level(summary.level)


def describe_status(answer: Answer, summary: Summary) -> str:
    """Return a phrase that states whether the evidence fixes `answer`."""
    if not answer.informed and (answer.fixed or not answer.range):
        return "not informed by the evidence"
    if answer.infinite and answer.interval:
        return f"infinite, with a lower limit of {number_format.format_significant(answer.interval[0], 3)}"
    if answer.estimate is None:
        return number_format.describe_missing_estimate(answer)
    if answer.fixed and summary.bias and answer.range:
        return f"fixed at {number_format.format_significant(answer.range[0])} without the bias"
    if answer.fixed:
        return "fixed by the evidence"
    if answer.range is None:
        return "not known to be fixed by the evidence"
    qualifier = "anywhere from" if answer.sharp else "somewhere from"
    return f"not fixed: {qualifier} {number_format.format_interval(answer.range, answer.is_probability)}"


def describe_answer(answer: Answer, summary: Summary) -> str:
    """Return the paragraph for one query. It leads with the value or the range to report."""
    if answer.conflict and answer.direct:
        return _describe_conflict(answer, answer.direct, summary)
    estimate = number_format.format_estimate(answer) + (" with the bias" if summary.bias else "")
    status = describe_status(answer, summary)
    intervals = _format_intervals(answer, summary)
    if answer.infinite and answer.interval:
        lower_limit = number_format.format_significant(answer.interval[0], 3)
        sentences = [
            f"{answer.name} is at least {lower_limit}{intervals}.",
            "Its estimate is infinite, so report that lower limit.",
            answer.note,
        ]
    elif answer.estimate is None:
        sentences = [f"{answer.name} is {status}{intervals}.", answer.note]
    elif answer.fixed and not answer.informed:
        sentences = [
            f"{answer.name} is {status}: almost any value fits{intervals}.",
            f"Do not report its value in the pooled distribution, {estimate}.",
            answer.note,
        ]
    elif answer.fixed:
        sentences = [f"{answer.name} = {estimate}, {status}{intervals}.", answer.note]
    elif answer.nearly_fixed and answer.range:
        range_text = number_format.format_interval(answer.range, answer.is_probability)
        sentences = [
            f"{answer.name} = {estimate}{intervals}.",
            f"The evidence all but fixes it, to {range_text}.",
        ]
    else:
        sentences = [
            f"{answer.name} is {status}{intervals}.",
            None if answer.informed else "It is not informed by the evidence.",
            f"Its value in the pooled distribution, {estimate}, is only one of these.",
            answer.note,
        ]
    return " ".join(filter(None, [*sentences, _describe_direct_estimate(answer, summary)]))


def _describe_conflict(answer: Answer, direct: DirectEstimate, summary: Summary) -> str:
    """Return the paragraph for a query whose pooled estimate lies outside the direct interval."""
    pooled_interval = _format_intervals(
        replace(answer, sampling_interval=None, prediction_interval=None), summary
    )
    sentences = [
        f"{answer.name} = {_format_direct_estimate(answer, direct, summary)} by the direct estimate, "
        f"from the {direct.studies:,} studies that measured it.",
        f"The pooled estimate conflicts with that: it is {number_format.format_estimate(answer)}"
        f"{' with the bias' if summary.bias else ''}{pooled_interval}.",
        explain_conflict(answer),
        "Report the direct estimate, unless you mean all these subjects taken as one population."
        if answer.is_probability and not _is_moved_by_indirect_evidence(answer)
        else "Report the direct estimate.",
        answer.note,
    ]
    return " ".join(filter(None, sentences))


def explain_conflict(answer: Answer) -> str:
    """Return the sentences on why the pooled and the direct estimate of `answer` can differ."""
    if not answer.is_probability:
        return (
            "The direct estimate compares subjects within each study. Pooling mixes the studies, so "
            "differences between their populations can pass for an effect (confounding by study)."
        ) + ("" if answer.correlation else " It also lets large studies lead.")
    if _is_moved_by_indirect_evidence(answer):
        return (
            "Pooling also draws on figures about other quantities, from populations that may differ, and "
            "those pull it away from the studies that measured it."
        )
    if answer.correlation:
        return "The direct estimate describes the middle study, while pooling gives a mean of the studies."
    return (
        "The direct estimate describes the middle study, while pooling counts every subject once, so "
        "large or extreme studies lead."
    )


def _is_moved_by_indirect_evidence(answer: Answer) -> bool:
    """Return whether averaging the direct studies explains less than half of a probability's conflict."""
    direct = answer.direct
    if not (direct and direct.means and answer.range):
        return False
    pooled = answer.range[0]
    # Random-effects weights lie between size weights and equal ones.
    means = direct.means if answer.correlation else direct.means[:1]
    return max(min(means) - pooled, pooled - max(means)) > abs(pooled - direct.estimate) / 2


def _describe_direct_estimate(answer: Answer, summary: Summary) -> str | None:
    """Return the sentence on a direct estimate without a conflict, unless it would only repeat the answer."""
    direct = answer.direct
    if sum(study.weight > 0 for study in summary.studies) < 2:
        return None
    if direct is None:
        is_indirect = answer.nearly_fixed and DIRECT_FAILURE_PREFIX not in (answer.note or "")
        return (
            "No one study measured it, so there is no direct estimate to check it against."
            if is_indirect
            else None
        )
    if direct.studies == 1 and math.isclose(direct.estimate, answer.estimate or 0, rel_tol=1e-6):
        return "One study measured it directly, and gives the same value."
    source = "the one study" if direct.studies == 1 else f"the {direct.studies:,} studies"
    value = _format_direct_estimate(answer, direct, summary)
    return f"The direct estimate, from {source} that measured it, is {value}."


def _format_direct_estimate(answer: Answer, direct: DirectEstimate, summary: Summary) -> str:
    estimate = number_format.format_to_precision(direct.estimate, direct.interval)
    interval = number_format.format_interval(direct.interval, answer.is_probability)
    return f"{estimate} ({format_confidence_level(summary)} interval {interval})"


def _format_intervals(answer: Answer, summary: Summary) -> str:
    """Return the distinct intervals of `answer` in parentheses after a space, or "" if it has none."""
    intervals = {
        "interval": answer.interval,
        "sampling interval": answer.sampling_interval if _has_distinct_sampling_interval(answer) else None,
        "prediction interval": answer.prediction_interval,
    }
    text = "; ".join(
        f"{name} {number_format.format_interval(bounds, answer.is_probability)}"
        for name, bounds in intervals.items()
        if bounds
    )
    return f" ({format_confidence_level(summary)} {text})" if text else ""


def _has_distinct_sampling_interval(answer: Answer) -> bool:
    """Return whether to show the sampling interval. Under random-effects weights it includes dispersion."""
    return answer.sampling_interval != answer.interval and not answer.correlation


def explain_intervals(summary: Summary) -> list[str]:
    """Return at most one paragraph, on the kinds of interval shown and the queries with too few studies."""
    answers = [answer for answer in summary.queries if answer.interval and not answer.conflict]
    sentences = []
    if any(map(_has_distinct_sampling_interval, answers)):
        sentences.append(
            "The interval allows for disagreement between the studies; the sampling interval assumes none."
        )
    if any(answer.prediction_interval for answer in answers):
        sentences.append("The prediction interval is for the value in a new population.")
    sentences += describe_few_studies(
        [answer.name for answer in answers if answer.few_studies], len(summary.queries)
    )
    return [" ".join(sentences)] if sentences else []


def describe_few_studies(names: Sequence[str], answer_count: int) -> list[str]:
    """Return at most one sentence, stating that heterogeneity could not be estimated for `names`.

    `answer_count` is the number of answers shown. If `names` covers them all, they are not listed.
    """
    if not names:
        return []
    pronoun = "it" if answer_count == 1 else "these"
    subject = pronoun if len(names) == answer_count else join_names(names)
    return [f"Too few studies measure {subject} to tell how much populations differ."]


def join_names(names: Sequence[str], conjunction: str = "or") -> str:
    """Return "A, B or C", with at most MAX_LISTED_NAMES items."""
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1:,} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def describe_heterogeneity(summary: Summary) -> str:
    """Return the result of the heterogeneity test, with its interpretation at the 5% level."""
    test = summary.heterogeneity
    if test.p_value is None:
        return "Heterogeneity cannot be tested: no figure can be checked against another study's."
    p_value = number_format.format_p_value(test.p_value)
    verdict = (
        "The studies disagree more than chance explains."
        if test.p_value < 0.05
        else "Chance could explain the differences between the studies."
    )
    degrees = format_count(test.df, "degree")
    return f"Heterogeneity: G-squared = {test.statistic:z.2f} on {degrees} of freedom, {p_value}. {verdict}"
