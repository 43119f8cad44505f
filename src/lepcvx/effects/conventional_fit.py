"""Apply the conventional and bivariate estimators to `Studies`, as the options select them."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat

import numpy as np
import scipy

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.results import Accuracy, Conventional
from lepcvx.effects.studies import Studies
from lepcvx.estimators.binomial import NewtonStart
from lepcvx.estimators.binomial_omissions import compute_omission_starts
from lepcvx.estimators.binomial_regression import fit_binomial_regression
from lepcvx.estimators.effect_sizes import correct_counts
from lepcvx.estimators.intervals import IntervalEstimate, build_interval_estimate
from lepcvx.estimators.inverse_variance import fit_inverse_variance
from lepcvx.estimators.mantel_haenszel import fit_mantel_haenszel
from lepcvx.estimators.pooled_effect import PooledEffect
from lepcvx.estimators.proportions import Bivariate, fit_bivariate


def fit_conventional(
    studies: Studies, options: EffectsOptions, omissions: Iterable[tuple[str, Studies]]
) -> Conventional:
    """Fit `studies`, and each of `omissions`: the name of a study, and the rows without it."""
    fit = _fit_rows(studies, options, summary_only=False)
    refits = ((name, _fit_rows(remaining, options, summary_only=True)) for name, remaining in omissions)
    leave_one_out = tuple((name, refit.effect, refit.tau2, refit.i2) for name, refit in refits)
    return replace(fit, leave_one_out=leave_one_out or None)


def fit_accuracy(
    studies: Studies, options: EffectsOptions, omissions: Iterable[tuple[str, Studies]]
) -> Accuracy:
    """Fit the bivariate model to `studies`, and to each of `omissions`."""
    pooled = _pool_accuracy(studies, options)
    starts: Iterable[NewtonStart | None] = repeat(None)
    if options.leave_one_out and options.model == "random":
        counts = studies.raw_data
        starts = compute_omission_starts(counts[:, [0, 3]], counts[:, [2, 1]], studies.group_rows()[1])
    leave_one_out = tuple(
        (name, _pool_accuracy(remaining, options, start))
        for (name, remaining), start in zip(omissions, starts, strict=False)
    )
    ratios = _compute_accuracy_ratios(pooled, options)
    return Accuracy(studies, options.model, options.level, pooled, ratios, leave_one_out or None)


def prepare_model_rows(studies: Studies, options: EffectsOptions) -> Studies:
    """Keep a study's rows nested if the model has a level for them, and otherwise merge them."""
    if not studies.is_nested:
        return replace(studies, clusters=None)
    if studies.is_binomial or options.has_three_levels:
        return studies
    return studies.merge_clusters()


def pool_mantel_haenszel(studies: Studies, options: EffectsOptions) -> PooledEffect | None:
    """Return None if zero counts leave the estimate undefined."""
    assert studies.counts is not None and studies.measure is not None
    counts = studies.counts
    if options.corrects_pooled_ratio and studies.is_ratio:
        counts = correct_counts(counts, options.correction)
    return fit_mantel_haenszel(counts, studies.measure, studies.to_observed_effects(), options.level)


def _fit_rows(studies: Studies, options: EffectsOptions, summary_only: bool) -> Conventional:
    level = options.level
    if options.model == "mh":
        pooled = pool_mantel_haenszel(studies, options)
        assert pooled
        return Conventional(studies, "mh", level, **vars(pooled))
    rows = prepare_model_rows(studies, options)
    effects = rows.to_observed_effects()
    # A single row cannot estimate tau², so its result is that of the common-effect model.
    random_effects = options.model == "random" and len(rows.names) > 1
    model = "random" if random_effects else "peto" if rows.is_peto else "common"
    if rows.kind == "proportions":
        events, totals = rows.raw_data.T
        use_wald = options.interval == "wald"
        pooled = fit_binomial_regression(
            events, totals, effects, random_effects=random_effects, use_wald=use_wald, level=level
        )
        return Conventional(rows, model, level, **vars(pooled))
    pooled = fit_inverse_variance(
        effects,
        tau_method=(options.tau or "reml") if random_effects else None,
        interval_rule=options.interval or "wider",
        level=level,
        summary_only=summary_only,
    )
    if not studies.has_null_value:
        pooled = replace(pooled, effect=replace(pooled.effect, p_value=None))
    if summary_only or len(rows.names) == len(studies.names):
        return Conventional(rows, model, level, **vars(pooled))
    # The rows were merged, so divide each study's weight among them by inverse variance.
    study_index = studies.group_rows()[1]
    weights = np.array(pooled.weights)[study_index] * rows.variance[study_index] / studies.variance
    shrunken = tuple(pooled.shrunken[index] for index in study_index) if pooled.shrunken else ()
    pooled = replace(pooled, weights=tuple(weights.tolist()), shrunken=shrunken)
    return Conventional(studies, model, level, **vars(pooled))


def _pool_accuracy(studies: Studies, options: EffectsOptions, start: NewtonStart | None = None) -> Bivariate:
    return fit_bivariate(
        studies.raw_data,
        options.level,
        random_effects=options.model == "random",
        use_wald=options.interval == "wald",
        study_index=studies.group_rows()[1] if studies.is_nested else None,
        start=start,
    )


def _compute_accuracy_ratios(pooled: Bivariate, options: EffectsOptions) -> dict[str, IntervalEstimate]:
    """Return the log likelihood ratios and log diagnostic odds ratio, with delta-method intervals."""
    if not np.isfinite(pooled.means).all():
        return {}
    sensitivity, specificity = scipy.special.expit(pooled.means)
    false_negative_rate, false_positive_rate = scipy.special.expit(-pooled.means)
    uses_t = options.model == "random" and options.interval != "wald"
    df = pooled.studies - 1 if uses_t else 0
    # Each ratio, and the gradient of its logarithm in the two mean log odds, up to an overall sign.
    ratios = {
        "lr_positive": (sensitivity / false_positive_rate, np.array([false_negative_rate, specificity])),
        "lr_negative": (false_negative_rate / specificity, np.array([sensitivity, false_positive_rate])),
        "diagnostic_odds_ratio": (np.exp(pooled.means.sum()), np.ones(2)),
    }
    covariance = np.array(pooled.covariance)
    return {
        name: build_interval_estimate(
            np.log(ratio), np.sqrt(gradient @ covariance @ gradient), options.level, df
        )
        for name, (ratio, gradient) in ratios.items()
    }
