"""The methods paragraph of the report, which a user adapts for a paper."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from lepcvx.evidence.accuracy import AccuracyIndex
from lepcvx.report import messages
from lepcvx.report.document import DocumentSection, TableBlock
from lepcvx.report.subgroup_messages import describe_selection, select_subgroup_tests
from lepcvx.report.views import ReportViews
from lepcvx.summary import Answer, Summary

# Each follows the subject "It" or "The last".
_ROUTE_DESCRIPTIONS = {
    "conic": "was written as an exponential-cone program in CVXPY, solved by Clarabel to its default "
    "tolerance, and polished by Newton's method.",
    "interior point": "is an exponential-cone program, and was solved by lepcvx's own primal-dual "
    "interior-point method, which takes over from Clarabel where a program is large or Clarabel stalls.",
    "iterative": "was solved by iterated projection.",
}
_REFERENCES = (
    "Adamčík M. Journal of Applied Logic 19 (2016). doi:10.1016/j.jal.2016.10.001",
    "Adamčík M. Journal of Biomedical Informatics 71 (2017). doi:10.1016/j.jbi.2017.05.017",
)


def build_methods_section(summary: Summary, views: ReportViews) -> DocumentSection:
    sentences = [
        *describe_selection(summary),
        "The studies were pooled by the Linear Entropy Process [1, 2]. The pooled distribution minimises the "
        "sum, weighted by study size, of Kullback-Leibler divergences from the nearest distribution that "
        "meets each study's figures. This assumes a population much larger than the pooled sample, and "
        "studies that differ for no known reason.",
    ]
    if not summary.convex:
        sentences.append(
            "A study that recruited within a group was taken as a sample of that group, and a ratio with "
            "limits as normal on the log scale (a difference, on its own scale). The problem was solved as "
            "a sequence of convex programs."
        )
    sentences += [
        f"{'It' if summary.convex else 'The last'} {_ROUTE_DESCRIPTIONS[summary.route]}",
        messages.describe_certificate(summary),
        "The gap bounds how far a convex program's objective can be above its minimum.",
        messages.describe_selection_rule(summary),
        "A range holds a quantity's values over all optima, and over all distributions that give every "
        "reported figure its pooled value.",
    ]
    if summary.weights == "random":
        sentences.append(
            "Each quantity was then estimated again with random-effects weights, which gave the reported "
            "estimates: a study of n subjects counted as n/(1 + (n − 1)ρ), where the intraclass "
            "correlation ρ was estimated by moments from the studies' disagreement about that quantity."
        )
    answers = [
        *summary.queries,
        *(prevalence.answer for prevalence in views.prevalences),
        *(answer for accuracy in views.accuracies for pair in accuracy.pairs for answer in pair.answers),
    ]
    if any(answer.interval for answer in answers):
        sentences.append(_describe_intervals(summary))
    sentences += _describe_direct_estimates(answers)
    if any(answer.subgroups for answer in answers):
        sentences.append(
            f"The studies were also pooled separately for each value of {summary.subgroup}. The subgroups' "
            "pooled estimates were compared by Cochran's Q, in log odds for a probability and in logs for "
            "a ratio, with standard errors that allow for disagreement within each subgroup."
        )
    if any("direct" in select_subgroup_tests(answer) for answer in answers):
        sentences.append("The subgroups' direct estimates were compared by Cochran's Q too.")
    has_area_query = any(
        isinstance(answer.quantity, AccuracyIndex) and answer.quantity.measure == "auc" for answer in answers
    )
    if has_area_query or any(accuracy.area for accuracy in views.accuracies):
        sentences.append("The area under the ROC curve is the trapezoid area over all reported cut-offs.")
    if any(accuracy.best_cut_off for accuracy in views.accuracies):
        sentences.append(
            "The cut-off with the greatest pooled Youden index was chosen from the same data, with no "
            "correction for optimism."
        )
    packages = ("lepcvx", "cvxpy", "clarabel", "numpy", "scipy")
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    sentences.append(f"Software: {versions}, Python {platform.python_version()}.")
    reference_rows = [(f"[{number}]", reference) for number, reference in enumerate(_REFERENCES, 1)]
    return DocumentSection("Methods", [" ".join(sentences), TableBlock((), reference_rows, "ll")])


def _describe_intervals(summary: Summary) -> str:
    level = messages.format_confidence_level(summary)
    if summary.weights == "random":
        return (
            f"The {level} intervals are profile-likelihood intervals under those weights, with an F "
            "quantile for the uncertainty in ρ. Prediction intervals add the variance between populations."
        )
    return (
        f"The {level} sampling intervals are profile-likelihood intervals. The intervals widen them by a "
        "random-effects variance, estimated for each quantity from the studies' disagreement about it, "
        "with an F quantile. Prediction intervals add the variance between populations."
    )


def _describe_direct_estimates(answers: Sequence[Answer]) -> list[str]:
    """Return the sentences on the models of the direct estimates, and on any conflict with them."""
    subgroup_answers = [
        replace(subgroup.answer, name=f"{answer.name} in the subgroup {subgroup.name}")
        for answer in answers
        for subgroup in answer.subgroups
    ]
    fitted = [
        answer for answer in (*answers, *subgroup_answers) if answer.direct and answer.direct.studies > 1
    ]
    if not fitted:
        return []
    sentences = [
        "Each pooled estimate was checked against a direct estimate, from only the studies whose own "
        "figures fix the quantity, if there were any."
    ]
    if any(answer.is_probability for answer in fitted):
        sentences.append(
            "For a probability, that is a binomial model with normal log odds, and a t interval."
        )
    if not all(answer.is_probability for answer in fitted):
        sentences.append(
            "For a ratio (on the log scale) or a difference, it is an inverse-variance random-effects "
            "model fitted by REML, with the wider of the Wald and Knapp-Hartung intervals. Figures that a "
            "study did not cross were taken as independent, and 0.5 was added to the counts of a study "
            "with a zero."
        )
    sentences.append("An interval was extended where necessary to contain the direct estimate.")
    names = list(dict.fromkeys(answer.name for answer in fitted if answer.conflict))
    if not names:
        return [
            *sentences,
            "No fixed pooled estimate lay outside the direct interval of two or more studies.",
        ]
    reasons = dict.fromkeys(messages.explain_conflict(answer) for answer in fitted if answer.conflict)
    return [
        *sentences,
        f"For {messages.join_names(names, 'and')}, the pooled estimate lay outside the direct interval, so "
        "both are reported, and the direct estimate is to be preferred.",
        *reasons,
    ]
