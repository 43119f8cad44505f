"""The JSON schema of an effect-size analysis, and data frames derived from it.

The keys are a public interface (docs/effects.md), so each is written out here.
"""

from decimal import Context, Decimal
from typing import Any

import numpy as np

from lepcvx.effects.bayesian.priors import BASELINE_PRIOR
from lepcvx.effects.fit_data import (
    AccuracyData,
    BayesianData,
    ConventionalData,
    EggerTest,
    FitData,
    PosteriorSummary,
    PredictiveScore,
    SubgroupTest,
)
from lepcvx.effects.output.formatting import compute_study_intervals
from lepcvx.errors import validate_type
from lepcvx.estimators.intervals import IntervalEstimate
from lepcvx.estimators.proportions import Bivariate, Proportion
from lepcvx.lazy_types import DataFrame

type Record = dict[str, Any]

_WIDE_EXPONENT_CONTEXT = Context(prec=17, Emax=10**17, Emin=-(10**17), traps=[])


def to_dict(fit: FitData) -> dict[str, Any]:
    """Return `fit`, a result of `analyse`, as plain data with the keys that docs/effects.md lists."""
    validate_type("fit", fit, FitData, "a result of analyse")
    return {
        "model": fit.model,
        "measure": fit.studies.measure,
        "log_scale": fit.studies.is_log_scale,
        "level": fit.level,
        **_serialize_fit(fit),
        "subgroups": [{"name": name, **_serialize_fit(subgroup)} for name, subgroup in fit.subgroups.items()],
        "subgroup_test": fit.subgroup_test and _serialize_subgroup_test(fit.subgroup_test),
        "egger": fit.egger and _serialize_egger_test(fit.egger),
        "notes": (fit.reading, *fit.notes),
    }


def build_frames(fit: FitData) -> dict[str, DataFrame]:
    """Return the non-empty tables of `to_dict(fit)` as data frames, keyed by name."""
    import pandas as pd

    data = to_dict(fit)
    coefficients = [{"name": name, **record} for name, record in data["coefficients"].items()]
    tables = {
        "pooled": [data],
        "coefficients": coefficients if fit.studies.covariate_names else None,
        "studies": data["studies"],
        "subgroups": data["subgroups"],
        "leave_one_out": data["leave_one_out"],
    }
    return {name: pd.DataFrame(map(_flatten_record, records)) for name, records in tables.items() if records}


def compute_bayes_factor(log_bayes_factor: float) -> Decimal:
    """Return exp(`log_bayes_factor`) as a Decimal, because it can exceed the range of a float."""
    return Decimal(log_bayes_factor).exp(_WIDE_EXPONENT_CONTEXT)


def describe_priors(fit: BayesianData) -> dict[str, str]:
    """Return the text of each prior in the model, keyed by its parameter's name."""
    priors = {
        "mean": fit.priors.mean,
        "tau": fit.priors.tau,
        **{f"slope of {name}": prior for name, prior in zip(fit.slopes, fit.priors.slopes, strict=True)},
        "baseline log odds": BASELINE_PRIOR if fit.model == "logit" else None,
    }
    return {name: str(prior) for name, prior in priors.items() if prior}


def _flatten_record(record: Record, prefix: str = "") -> Record:
    """Return the scalars of a nested `record`. An interval becomes `interval_low` and `interval_high`."""
    columns: Record = {}
    for key, value in record.items():
        if key.endswith("interval") and value:
            value = {"low": value[0], "high": value[1]}
        if isinstance(value, dict) and key != "coefficients":
            columns |= _flatten_record(value, f"{prefix}{key}_")
        elif np.isscalar(value):
            columns[prefix + key] = value
    return columns


def _serialize_fit(fit: FitData) -> Record:
    """Return the keys that the overall fit and each subgroup's fit have in common."""
    record: Record = {"estimate": None, "interval": None, "coefficients": {}, "leave_one_out": None}
    study_records = _serialize_studies(fit)
    if isinstance(fit, ConventionalData):
        record |= _serialize_conventional(fit)
        for study_record, weight in zip(study_records, fit.weights, strict=True):
            study_record["weight"] = weight
        # `fit.shrunken` is empty for a model that gives no shrunken effects.
        for study_record, (estimate, se) in zip(study_records, fit.shrunken, strict=False):
            study_record["shrunken"] = {"estimate": estimate, "se": se}
    elif isinstance(fit, BayesianData):
        record |= _serialize_bayesian(fit)
        for study_record, posterior in zip(study_records, fit.shrunken, strict=True):
            study_record["shrunken"] = _serialize_posterior(posterior)
    elif isinstance(fit, AccuracyData):
        record |= _serialize_accuracy(fit)
    return record | {"studies": study_records}


def _serialize_studies(fit: FitData) -> list[Record]:
    studies = fit.studies
    if studies.kind == "accuracy":
        counts = studies.raw_data.astype(int).tolist()
        return [
            {"name": name, "tp": tp, "fp": fp, "fn": fn, "tn": tn}
            for name, (tp, fp, fn, tn) in zip(studies.names, counts, strict=True)
        ]
    intervals = [interval for _, interval in compute_study_intervals(studies, fit.level)]
    rows = zip(studies.names, studies.estimate, studies.variance, intervals, strict=True)
    return [
        {"name": name, "estimate": float(estimate), "se": float(np.sqrt(variance)), "interval": interval}
        for name, estimate, variance, interval in rows
    ]


def _serialize_conventional(fit: ConventionalData) -> Record:
    tau2_between, tau2_within = fit.tau2_levels or (None, None)
    coefficients = {"intercept": fit.effect, **fit.slopes}
    return {
        **_serialize_estimate(fit.effect),
        "tau_method": fit.tau_method,
        "tau2": fit.tau2,
        "tau2_interval": fit.tau2_interval,
        "q": fit.q,
        "df": fit.df,
        "q_p_value": fit.q_p_value,
        "i2": fit.i2,
        "prediction_interval": fit.prediction_interval,
        "r2": fit.r2,
        "tau2_between": tau2_between,
        "tau2_within": tau2_within,
        "coefficients": {name: _serialize_estimate(estimate) for name, estimate in coefficients.items()},
        "slopes_test": fit.slopes_test and {"statistic": fit.slopes_test[0], "p_value": fit.slopes_test[1]},
        "leave_one_out": fit.leave_one_out
        and [
            {"without": name, **_serialize_estimate(effect), "tau2": tau2, "i2": i2}
            for name, effect, tau2, i2 in fit.leave_one_out
        ],
    }


def _serialize_bayesian(fit: BayesianData) -> Record:
    # One record each for the narrower, the chosen and the wider prior.
    bayes_factors = [
        {
            "prior_sd": prior_sd,
            "bayes_factor": float(compute_bayes_factor(log_bayes_factor)),
            "log_bayes_factor": log_bayes_factor,
        }
        for prior_sd, log_bayes_factor in fit.log_bayes_factors
    ]
    coefficients = {"intercept": fit.mu, **fit.slopes}
    cluster_names, _ = fit.studies.group_rows()
    return {
        "estimate": fit.mu and fit.mu.mean,
        "interval": fit.mu and fit.mu.interval,
        "mu": fit.mu and _serialize_posterior(fit.mu),
        "tau": fit.tau and _serialize_posterior(fit.tau),
        "new_study": fit.new_study and _serialize_posterior(fit.new_study),
        "coefficients": {
            name: {"estimate": posterior.mean, **_serialize_posterior(posterior)}
            for name, posterior in coefficients.items()
            if posterior
        },
        "priors": describe_priors(fit),
        "pooling": fit.pooling,
        "above": fit.above,
        "probability_above": fit.probability_above,
        "new_study_above": fit.new_study_above,
        "probability_of_direction": fit.probability_of_direction,
        "breaks": fit.breaks,
        "probability_between": fit.probability_between,
        "rope": fit.rope,
        "rope_share": fit.rope_share,
        "log_marginal_likelihood": fit.log_marginal_likelihood,
        "bayes_factor": bayes_factors[1]["bayes_factor"] if bayes_factors else None,
        "bayes_factors": bayes_factors,
        "leave_one_out": fit.leave_one_out and [_serialize_score(score) for score in fit.leave_one_out],
        "effects": [
            {"name": name, **_serialize_posterior(posterior), "pooling_factor": factor}
            for name, posterior, factor in zip(cluster_names, fit.effects, fit.pooling_factors, strict=True)
        ],
    }


def _serialize_accuracy(fit: AccuracyData) -> Record:
    omissions = [{"without": name, **_serialize_bivariate(refit)} for name, refit in fit.leave_one_out or ()]
    ratio_keys = ("lr_positive", "lr_negative", "diagnostic_odds_ratio") if fit.ratios else ()
    return {
        **_serialize_bivariate(fit.pooled),
        **{key: _serialize_estimate(fit.ratios[key]) for key in ratio_keys},
        "leave_one_out": omissions or None,
    }


def _serialize_bivariate(pooled: Bivariate) -> Record:
    return {
        "sensitivity": _serialize_proportion(pooled.sensitivity),
        "specificity": _serialize_proportion(pooled.specificity),
        "level": pooled.level,
        "covariance": pooled.covariance,
        "between": pooled.between,
        "correlation": pooled.correlation,
    }


def _serialize_proportion(proportion: Proportion) -> Record:
    return {
        "estimate": proportion.estimate,
        "interval": proportion.interval,
        "prediction_interval": proportion.prediction_interval,
        "tau2": proportion.tau2,
        "studies": proportion.studies,
    }


def _serialize_estimate(estimate: IntervalEstimate) -> Record:
    return {
        "estimate": estimate.estimate,
        "se": estimate.se,
        "interval": estimate.interval,
        "p_value": estimate.p_value,
        "rule": estimate.rule,
    }


def _serialize_posterior(posterior: PosteriorSummary) -> Record:
    return {
        "mean": posterior.mean,
        "sd": posterior.sd,
        "median": posterior.median,
        "interval": posterior.interval,
    }


def _serialize_score(score: PredictiveScore) -> Record:
    return {
        "pooling": score.pooling,
        "pointwise": score.pointwise,
        "elpd": score.elpd,
        "se": score.se,
        "difference": score.difference,
        "difference_se": score.difference_se,
    }


def _serialize_subgroup_test(test: SubgroupTest) -> Record:
    return {"q": test.q, "df": test.df, "p_value": test.p_value}


def _serialize_egger_test(test: EggerTest) -> Record:
    return {"intercept": test.intercept, "se": test.se, "df": test.df, "p_value": test.p_value}
