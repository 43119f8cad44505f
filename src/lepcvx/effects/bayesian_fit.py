"""Fit a Bayesian model to `Studies`: integrate it over tau, and summarise the posteriors."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from lepcvx.effects.bayesian.density import QuadratureDensity
from lepcvx.effects.bayesian.logit_model import LogitModel
from lepcvx.effects.bayesian.logit_regression import LogitRegression
from lepcvx.effects.bayesian.mixture import NormalMixture
from lepcvx.effects.bayesian.normal_model import NormalModel
from lepcvx.effects.bayesian.priors import Prior, Priors, compute_tau_posterior
from lepcvx.effects.bayesian.regression_effects import RescaledDensities
from lepcvx.effects.bayesian.study_likelihoods import tabulate_likelihoods
from lepcvx.effects.fit_data import PosteriorSummary, PredictiveScore
from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.results import Bayesian
from lepcvx.effects.studies import Studies
from lepcvx.estimators.numerics import FloatArray
from lepcvx.summary import Interval, ProgressCallback, ignore_progress

type BayesianModel = NormalModel | LogitModel | LogitRegression

# The Bayes factor is also reported with the prior SD of mu divided and multiplied by this.
PRIOR_SENSITIVITY_FACTOR = 10.0


def fit_bayesian(
    studies: Studies,
    options: EffectsOptions,
    priors: Priors,
    omissions: Iterable[tuple[str, Studies]],
    progress: ProgressCallback,
) -> Bayesian:
    """Fit `studies`. Each of `omissions` is the name of a study, and the rows without it."""
    if options.pooling not in (None, "partial") and not options.leave_one_out:
        priors = replace(priors, tau=None)
    model = _build_model(studies, options.model, priors, progress)
    fit = _compute_posteriors(model, studies, options, priors)
    if fit.mu:
        fit = _add_probabilities(fit, options)
    if options.leave_one_out:
        scores = _compute_predictive_scores(model, fit, (remaining for _, remaining in omissions))
        fit = replace(fit, leave_one_out=scores)
    return fit


def _compute_posteriors(
    model: BayesianModel, studies: Studies, options: EffectsOptions, priors: Priors
) -> Bayesian:
    pooling = options.pooling or "partial"
    level = options.level
    mean_prior = priors.mean
    tau_prior = priors.tau if pooling == "partial" else None
    if pooling == "none":
        # Independent effects are the same model with mu and tau fixed at the prior's mean and SD.
        nodes = np.array([mean_prior.scale])
        mean_prior = replace(mean_prior, scale=0)
        log_evidence = float(model.compute_log_likelihood(nodes, mean_prior)[0])
        tau = None
    else:
        log_evidence, tau = _integrate_tau(model, mean_prior, tau_prior)
        nodes = tau.nodes if tau else np.zeros(1)
    weights = tau.weights if tau else np.ones(1)

    effects = _summarize_study_effects(model, nodes, weights, mean_prior, level)
    shrunken = tuple(effects[index] for index in studies.group_rows()[1])
    slopes = {}
    if not isinstance(model, LogitModel) and studies.covariate_names:
        row_posteriors = model.compute_effect_posteriors(nodes, weights, mean_prior, at_covariates=True)
        shrunken = _summarize_posteriors(row_posteriors, level)
        if isinstance(model, LogitRegression):
            shrunken = tuple(shrunken[index] for index in studies.group_rows()[1])
        slope_posteriors: list[NormalMixture | QuadratureDensity] = [
            *model.compute_slope_posteriors(nodes, weights, mean_prior)
        ]
        for name, posterior in zip(studies.covariate_names, slope_posteriors, strict=True):
            slopes[name] = _summarize_posteriors(posterior, level)[0]
    variance = studies.merge_clusters().variance
    shrinkage = weights @ (variance / (variance + nodes[:, None] ** 2)) * (pooling != "none")
    fit = Bayesian(
        studies,
        options.model,
        level,
        pooling=pooling,
        priors=priors,
        log_marginal_likelihood=log_evidence,
        effects=effects,
        pooling_factors=tuple(shrinkage.tolist()),
        shrunken=shrunken,
        slopes=slopes,
    )
    if pooling == "none":
        return fit

    mu, new_study = model.compute_mean_and_predictive(nodes, weights, mean_prior)
    distributions = {"mu": mu, **({"tau": tau, "new_study": new_study} if tau else {})}
    summaries = {
        name: _summarize_posteriors(posterior, level)[0] for name, posterior in distributions.items()
    }
    return replace(
        fit,
        mu=summaries["mu"],
        tau=summaries.get("tau"),
        new_study=summaries.get("new_study"),
        log_bayes_factors=_compute_log_bayes_factors(model, mean_prior, tau_prior, log_evidence),
        distributions=distributions,
    )


def _summarize_study_effects(
    model: BayesianModel, tau: FloatArray, weights: FloatArray, mean_prior: Prior, level: float
) -> tuple[PosteriorSummary, ...]:
    if not isinstance(model, LogitModel):
        return _summarize_posteriors(model.compute_effect_posteriors(tau, weights, mean_prior), level)
    summaries: dict[int, PosteriorSummary] = {}
    for indices, posteriors in model.iter_effect_posteriors(tau, weights, mean_prior):
        summaries.update(zip(indices.tolist(), _summarize_posteriors(posteriors, level), strict=True))
    return tuple(summaries[index] for index in sorted(summaries))


def _compute_log_bayes_factors(
    model: BayesianModel, mean_prior: Prior, tau_prior: Prior | None, log_evidence: float
) -> tuple[tuple[float, float], ...]:
    """Return (prior SD, log Bayes factor against mu = 0) for a narrower, the chosen and a wider prior.

    The ratio of marginal likelihoods equals the Savage-Dickey density ratio, but remains accurate when 0 is
    in the extreme tail of the posterior. `log_evidence` is the log marginal likelihood under `mean_prior`.
    """

    def compute_log_evidence(prior: Prior) -> float:
        return log_evidence if prior == mean_prior else _integrate_tau(model, prior, tau_prior)[0]

    null_log_evidence = compute_log_evidence(Prior("normal", 0, 0))
    chosen_sd = mean_prior.scale
    sds = chosen_sd / PRIOR_SENSITIVITY_FACTOR, chosen_sd, chosen_sd * PRIOR_SENSITIVITY_FACTOR
    return tuple((sd, compute_log_evidence(replace(mean_prior, scale=sd)) - null_log_evidence) for sd in sds)


def _add_probabilities(fit: Bayesian, options: EffectsOptions) -> Bayesian:
    """Add the posterior probabilities for the options `above`, `breaks` and `rope`."""
    mu = fit.distributions["mu"]
    new_study = fit.distributions.get("new_study")
    above = options.above or 0.0
    breaks = tuple(sorted(set(options.breaks)))
    rope = _convert_rope(options.rope, fit.studies)
    probability_negative = float(mu.cdf(0.0))
    probability_between = np.diff([0, *mu.cdf(np.array(breaks)), 1]).tolist() if breaks else []
    return replace(
        fit,
        above=above,
        probability_above=1 - float(mu.cdf(above)),
        new_study_above=1 - float(new_study.cdf(above)) if new_study else None,
        probability_of_direction=max(probability_negative, 1 - probability_negative),
        breaks=breaks,
        probability_between=tuple(probability_between),
        rope=rope,
        rope_share=float(np.diff(mu.cdf(np.array(rope)))[0]) if rope else None,
    )


def _convert_rope(rope: Interval | None, studies: Studies) -> Interval | None:
    """Return `rope` on the analysis scale. It contains the null, so positive limits around 1 are ratios."""
    if rope and studies.is_ratio and 0 < rope[0] <= 1 <= rope[1]:
        return math.log(rope[0]), math.log(rope[1])
    return rope


def _compute_predictive_scores(
    model: BayesianModel, fit: Bayesian, omissions: Iterable[Studies]
) -> tuple[PredictiveScore, ...]:
    """Score partial and full pooling.

    A study's predictive density is the marginal likelihood with it, divided by that without it.
    """

    mean_prior = fit.priors.mean
    tau_priors = (fit.priors.tau, None)

    def compute_log_evidences(model: BayesianModel) -> list[float]:
        return [_integrate_tau(model, mean_prior, tau_prior)[0] for tau_prior in tau_priors]

    def sum_with_se(values: FloatArray) -> tuple[float, float]:
        return float(values.sum()), float(np.sqrt(len(values) * values.var(ddof=1)))

    with_all = np.array(compute_log_evidences(model))
    if isinstance(model, LogitModel) and fit.studies.study_count > 1:
        without_one = np.column_stack(
            [_integrate_omissions(model, mean_prior, prior) for prior in tau_priors]
        )
    else:
        models = (_build_model(remaining, fit.model, fit.priors, ignore_progress) for remaining in omissions)
        without_one = np.array(list(map(compute_log_evidences, models)))
    pointwise = (with_all - without_one).T
    best = pointwise[pointwise.sum(axis=1).argmax()]
    return tuple(
        PredictiveScore(pooling, tuple(values.tolist()), *sum_with_se(values), *sum_with_se(values - best))
        for pooling, values in zip(("partial", "full"), pointwise, strict=True)
    )


def _build_model(studies: Studies, name: str, priors: Priors, progress: ProgressCallback) -> BayesianModel:
    if name != "logit":
        return NormalModel(studies, priors.slopes)
    likelihoods = tabulate_likelihoods(studies, progress)
    if studies.covariate_names:
        return LogitRegression(likelihoods, priors.slopes, progress)
    return LogitModel(likelihoods, progress)


def _integrate_tau(
    model: BayesianModel, mean_prior: Prior, tau_prior: Prior | None
) -> tuple[float, QuadratureDensity | None]:
    """Return the log marginal likelihood and the posterior of tau. If `tau_prior` is None, tau is 0."""
    if tau_prior is None:
        return float(model.compute_log_likelihood(np.zeros(1), mean_prior)[0]), None
    log_likelihood = partial(model.compute_log_likelihood, mean_prior=mean_prior)
    posterior = compute_tau_posterior(tau_prior, log_likelihood, *_compute_tau_scales(model, mean_prior))
    return float(posterior.log_total), posterior


def _integrate_omissions(model: LogitModel, mean_prior: Prior, tau_prior: Prior | None) -> FloatArray:
    """Return the log marginal likelihood without each study. If `tau_prior` is None, tau is 0."""
    log_likelihoods = partial(model.compute_omission_log_likelihoods, mean_prior=mean_prior)
    if tau_prior is None:
        return log_likelihoods(np.zeros(1))[:, 0]
    return compute_tau_posterior(
        tau_prior, log_likelihoods, *_compute_tau_scales(model, mean_prior)
    ).log_total


def _compute_tau_scales(model: BayesianModel, mean_prior: Prior) -> tuple[float, float]:
    """Return the `min_scale` and `max_scale` of `compute_tau_posterior`."""
    standard_errors = np.sqrt(model.variance)
    max_scale = 2 * float(np.abs(model.estimate - mean_prior.location).max() + standard_errors.max())
    return standard_errors.min(), max_scale


def _summarize_posteriors(
    posteriors: QuadratureDensity | NormalMixture | RescaledDensities, level: float
) -> tuple[PosteriorSummary, ...]:
    """Return one summary for each distribution that `posteriors` holds."""
    quantiles = posteriors.quantile(np.array([0.5, (1 - level) / 2, (1 + level) / 2]))
    table = np.vstack([posteriors.mean, posteriors.sd, quantiles.reshape(3, -1)])
    return tuple(
        PosteriorSummary(mean, sd, median, (lower, upper))
        for mean, sd, median, lower, upper in table.T.tolist()
    )
