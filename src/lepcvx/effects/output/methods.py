"""The methods paragraph of a report: what was computed, in sentences that can go into a paper."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from lepcvx.effects.fit_data import AccuracyData, BayesianData, ConventionalData, FitData
from lepcvx.effects.output.formatting import format_study_count, get_measure_name
from lepcvx.effects.output.records import describe_priors
from lepcvx.effects.studies import RATE_KINDS, Studies
from lepcvx.errors import format_count
from lepcvx.estimators.effect_sizes import split_cells
from lepcvx.estimators.proportions import MIN_STUDIES_FOR_PREDICTION
from lepcvx.report.number_format import format_level

_TAU_METHOD_NAMES = {
    "reml": "restricted maximum likelihood",
    "ml": "maximum likelihood",
    "dl": "the DerSimonian-Laird method",
    "pm": "the Paule-Mandel method",
}
_POOLING_DESCRIPTIONS = {
    "partial": "The studies' true effects were normal with mean μ and standard deviation τ.",
    "full": "All studies had one true effect.",
    "none": "Each study's true effect had the prior of the mean, and the studies were not pooled.",
}


def describe_methods(fit: FitData) -> str:
    """Return the methods of `fit`, a result of `analyse`, as one paragraph."""
    # If there is no overall effect, the largest subgroup has the fullest form of the model.
    has_total = isinstance(fit, ConventionalData | BayesianData | AccuracyData)
    model_fit = fit if has_total else max(fit.subgroups.values(), key=lambda group: len(group.studies.names))
    sentences = list(_iter_data_sentences(fit))
    if isinstance(model_fit, BayesianData):
        sentences += _iter_bayesian_sentences(model_fit)
    elif fit.studies.is_binomial:
        sentences += _iter_binomial_sentences(model_fit, fit.options.interval)
    elif isinstance(model_fit, ConventionalData):
        sentences += _iter_conventional_sentences(model_fit, fit.options.interval)
    if fit.subgroups:
        sentences.append(
            f"Each subgroup was fitted separately{'' if has_total else ', with no overall total'}."
        )
    if fit.subgroup_test:
        sentences.append("Subgroups were compared by Cochran's Q between their estimates.")
    if fit.egger:
        sentences.append("Small-study effects were examined by Egger's regression test.")
    if fit.options.leave_one_out and isinstance(fit, BayesianData):
        sentences.append("Partial and full pooling were compared by leave-one-out cross-validation.")
    elif fit.options.leave_one_out:
        sentences.append("The model was refitted without each study in turn.")
    versions = ", ".join(f"{package} {version(package)}" for package in ("lepcvx", "numpy", "scipy"))
    return " ".join([*sentences, f"Software: {versions}, Python {platform.python_version()}."])


def _iter_data_sentences(fit: FitData) -> Iterator[str]:
    studies = fit.studies
    measure_name = get_measure_name(studies)
    scale_name = get_measure_name(studies, analysed=True)
    article = "" if studies.measure == "CORRELATION" else "the "
    scale = "" if scale_name == measure_name else f", as {article}{scale_name}"
    verb = "were" if studies.kind == "accuracy" else "was"
    yield f"The {measure_name} {verb} analysed in {format_study_count(studies)}{scale}."
    if fit.options.where:
        yield f"Only the results with {', '.join(fit.options.where)} were included."
    if studies.kind == "means" and studies.measure == "SMD":
        formulas = "RevMan's formulas" if studies.is_revman else "the exact small-sample correction"
        yield f"It was Hedges' g, with {formulas}."
    if studies.kind in ("counts", "rates") and studies.is_ratio and fit.model != "logit":
        alternative = ", or with the event in every subject," if studies.measure == "OR" else ""
        yield f"Any study with no events in either arm{alternative} was left out."
    if fit.model != "logit" and (row_count := _count_corrected_rows(studies)):
        target = "the events" if studies.kind in RATE_KINDS else "each cell"
        is_corrected_ratio = fit.options.corrects_pooled_ratio and fit.options.correction and studies.is_ratio
        if fit.model == "mh" and not is_corrected_ratio:
            target += ", for the study's own estimate and for Q only"
        comparisons = format_count(row_count, "result")
        yield f"In {comparisons} with a count of zero, {studies.correction:g} was added to {target}."


def _count_corrected_rows(studies: Studies) -> int:
    if not studies.correction or studies.is_peto:
        return 0
    if studies.kind in RATE_KINDS:
        return int((studies.raw_data[:, ::2] == 0).any(axis=1).sum())
    return 0 if studies.counts is None else int((split_cells(studies.counts) == 0).any(axis=0).sum())


def _iter_conventional_sentences(fit: ConventionalData, interval_option: str | None) -> Iterator[str]:
    if len(fit.studies.names) == 1:
        yield "Nothing was pooled."
    elif fit.model == "mh":
        variance = {"OR": "Robins, Breslow and Greenland", "RR": "Greenland and Robins"}.get(
            fit.studies.measure or "", "Sato"
        )
        yield f"A common effect was estimated by the Mantel-Haenszel method, with the variance of {variance}."
    elif fit.model == "peto":
        yield "A common effect was estimated by Peto's method."
    elif not fit.tau_method:
        yield "A common effect was estimated with inverse-variance weights."
    elif fit.tau2_levels:
        yield "A three-level random-effects model nested rows in studies, with independent sampling errors."
        yield f"Both variances were estimated by {_TAU_METHOD_NAMES[fit.tau_method]}."
    else:
        interval = ", with a Q-profile interval" if fit.tau2_interval else ""
        yield "A random-effects model was fitted with inverse-variance weights."
        yield f"The between-study variance was estimated by {_TAU_METHOD_NAMES[fit.tau_method]}{interval}."
    if fit.studies.is_nested and not fit.tau2_levels:
        yield "The rows of each study were first combined by inverse variance."
    yield from _iter_covariate_sentences(fit)
    adjusted_rule = "Student's t" if fit.tau2_levels else "Knapp-Hartung"
    if not fit.tau_method or interval_option == "wald":
        rule = "Wald intervals"
    elif interval_option == "knha":
        rule = f"{adjusted_rule} intervals"
    else:
        rule = f"the wider of the Wald and {adjusted_rule} intervals"
    yield f"The {format_level(fit.level)} confidence intervals are {rule}."
    if fit.prediction_interval:
        yield "The prediction interval, for the true value in a new study, adds the heterogeneity variance."
    if fit.q_p_value is not None:
        yield "Heterogeneity was described by Cochran's Q and I²."


def _iter_binomial_sentences(fit: FitData, interval_option: str | None) -> Iterator[str]:
    is_random = fit.model == "random" and len(fit.studies.names) > 1
    if not is_random:
        distribution = "the same in every study"
    elif isinstance(fit, AccuracyData) and fit.pooled.studies >= MIN_STUDIES_FOR_PREDICTION:
        distribution = "bivariate normal between studies"
    else:
        distribution = "normal between studies"
    yield f"Counts were taken as binomial, with log odds that are {distribution}."
    quadrature = ", with adaptive Gauss-Hermite quadrature" if is_random else ""
    yield f"The model was fitted by maximum likelihood{quadrature}, and needs no continuity correction."
    yield from _iter_covariate_sentences(fit)
    rule = "use Student's t" if is_random and interval_option != "wald" else "are Wald intervals"
    yield f"The pooled {format_level(fit.level)} confidence intervals {rule}, on the log-odds scale."
    if isinstance(fit, AccuracyData):
        is_exact = any(proportion.estimate in (0, 1) for proportion in fit.pooled.proportions)
    else:
        is_exact = isinstance(fit, ConventionalData) and fit.effect.rule == "exact"
    if is_exact:
        yield "Where every study was at 0% or at 100%, the interval is instead exact for all subjects."
    if is_random and fit.studies.is_nested:
        yield "The sandwich estimate allowed for several rows from one study."
    yield "Each study's own interval is exact (Clopper-Pearson)."
    if isinstance(fit, AccuracyData) and fit.ratios:
        yield "The intervals of the likelihood ratios and the diagnostic odds ratio use the delta method."


def _iter_bayesian_sentences(fit: BayesianData) -> Iterator[str]:
    if fit.model == "logit":
        yield (
            "A Bayesian model took the events in each arm as binomial, with log odds half of the "
            "study's effect either side of its baseline. It needs no continuity correction, and keeps "
            "studies with no events."
        )
    else:
        yield "A Bayesian model took each estimate as normal, with its standard error known."
    yield _POOLING_DESCRIPTIONS[fit.pooling]
    if fit.studies.is_nested:
        yield "The rows of one study shared its true effect."
    yield from _iter_covariate_sentences(fit)
    priors = "; ".join(f"{parameter} {prior}" for parameter, prior in describe_priors(fit).items())
    yield f"The priors, with each normal given by its mean and standard deviation, were: {priors}."
    yield (
        "Posteriors were computed by numerical integration, without sampling, and are summarised by medians "
        f"and equal-tailed {format_level(fit.level)} credible intervals."
    )
    if fit.log_bayes_factors:
        yield "The Bayes factor is the ratio of the marginal likelihoods with and without a mean effect."


def _iter_covariate_sentences(fit: FitData) -> Iterator[str]:
    if fit.studies.covariate_names:
        yield f"The model was a meta-regression on: {'; '.join(fit.studies.covariate_names)}."
