"""Build the sections of a Bayesian fit's report."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from lepcvx.effects.fit_data import BayesianData, PosteriorSummary, PredictiveScore
from lepcvx.effects.output.common_sections import (
    build_study_header,
    build_study_rows,
    iter_egger_section,
    iter_subgroup_section,
)
from lepcvx.effects.output.formatting import (
    format_estimate,
    format_posterior_probability,
    format_values,
    get_measure_name,
    to_display_scale,
)
from lepcvx.effects.output.records import compute_bayes_factor, describe_priors
from lepcvx.report.document import DocumentBlock, DocumentSection, TableBlock
from lepcvx.report.number_format import format_level


def iter_bayesian_sections(fit: BayesianData) -> Iterator[DocumentSection]:
    yield _build_posterior_section(fit)
    yield from iter_subgroup_section(fit)
    if fit.mu:
        rows = [[event, format_posterior_probability(value)] for event, value in _iter_probabilities(fit)]
        yield DocumentSection("Probabilities", [TableBlock([], rows, "lr")])
        yield _build_bayes_factor_section(fit)
    yield from iter_egger_section(fit)
    yield DocumentSection("Studies", [_build_study_table(fit)])
    if fit.leave_one_out:
        yield _build_leave_one_out_section(fit.leave_one_out)


def _build_posterior_section(fit: BayesianData) -> DocumentSection:
    measure_name = get_measure_name(fit.studies)
    scale_name = get_measure_name(fit.studies, analysed=True)
    effects = {
        label: effect for label, effect in (("Mean", fit.mu), ("New study's", fit.new_study)) if effect
    }
    rows = []
    if measure_name != scale_name and not fit.slopes:
        # Quantiles can be back-transformed to the display scale. The mean and SD cannot.
        rows += [
            [f"{label} {measure_name}", format_estimate(effect.median, effect.interval, fit.studies), "", ""]
            for label, effect in effects.items()
        ]
    rows += [_format_posterior_row(f"{label} {scale_name}", effect) for label, effect in effects.items()]
    if fit.tau:
        rows.append(_format_posterior_row("Between-study SD, tau", fit.tau))
    rows += [_format_posterior_row(f"Slope of {name}", slope) for name, slope in fit.slopes.items()]
    header = ["", f"median ({format_level(fit.level)} interval)", "mean", "SD"]
    blocks: list[DocumentBlock] = [TableBlock(header, rows, "llrr")] if rows else []
    priors = "; ".join(f"{parameter} {prior}" for parameter, prior in describe_priors(fit).items())
    return DocumentSection("Posterior", [*blocks, f"Priors ({scale_name}): {priors}."])


def _format_posterior_row(label: str, posterior: PosteriorSummary) -> list[str]:
    moments = format_values([posterior.mean, posterior.sd], posterior.interval)
    return [label, format_estimate(posterior.median, posterior.interval), *moments]


def _iter_probabilities(fit: BayesianData) -> Iterator[tuple[str, float]]:
    """Yield the description and posterior probability of each event. `fit` must have a mean effect."""
    assert fit.mu and fit.probability_above is not None and fit.probability_of_direction is not None
    measure_name = get_measure_name(fit.studies)

    def format_threshold(value: float) -> str:
        return f"{to_display_scale(fit.studies, value):.4g}"

    yield f"Mean {measure_name} above {format_threshold(fit.above)}", fit.probability_above
    if fit.new_study_above is not None:
        yield f"New study's {measure_name} above {format_threshold(fit.above)}", fit.new_study_above
    direction = "above" if fit.mu.median > 0 else "below"
    yield f"Direction: {direction} {format_threshold(0)}", fit.probability_of_direction
    if fit.rope and fit.rope_share is not None:
        low, high = map(format_threshold, fit.rope)
        yield f"Practically none: {low} to {high}", fit.rope_share
    if breaks := [format_threshold(value) for value in fit.breaks]:
        inner_bins = (f"{low} to {high}" for low, high in pairwise(breaks))
        bins = [f"below {breaks[0]}", *inner_bins, f"above {breaks[-1]}"]
        for label, probability in zip(bins, fit.probability_between, strict=True):
            yield f"Mean {measure_name} {label}", probability


def _build_bayes_factor_section(fit: BayesianData) -> DocumentSection:
    labels = ("narrower", "chosen", "wider")
    rows = [
        [label, f"{prior_sd:g}", f"{compute_bayes_factor(log_bayes_factor):.3g}"]
        for label, (prior_sd, log_bayes_factor) in zip(labels, fit.log_bayes_factors, strict=True)
    ]
    return DocumentSection(
        "Bayes factor, an effect against none",
        [
            TableBlock(["prior", "SD", "factor"], rows, "lrr"),
            "It depends on the prior far more than the posterior does. Above 1 favours an effect.",
        ],
    )


def _build_study_table(fit: BayesianData) -> TableBlock:
    _, cluster_indices = fit.studies.group_rows()
    rows = build_study_rows(fit)
    for row, posterior, cluster_index in zip(rows, fit.shrunken, cluster_indices, strict=True):
        row.append(format_estimate(posterior.median, posterior.interval, fit.studies))
        row.append(f"{fit.pooling_factors[cluster_index]:.2f}")
    return TableBlock([*build_study_header(fit), "posterior", "pooling"], rows, "lllr")


def _build_leave_one_out_section(scores: Sequence[PredictiveScore]) -> DocumentSection:
    rows = []
    for score in scores:
        values = (score.elpd, score.se, score.difference, score.difference_se)
        rows.append([score.pooling, *(f"{value:.2f}" for value in values)])
    return DocumentSection(
        "Leave one out",
        [
            TableBlock(["pooling", "score", "SE", "behind the best", "SE"], rows, "lrrrr"),
            "The log predictive density of each study given the others, summed. Higher is better.",
        ],
    )
