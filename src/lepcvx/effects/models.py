"""Check that one set of rows supports the selected model, and fit it."""

from collections.abc import Iterator

import numpy as np

from lepcvx.effects.bayesian.priors import Priors
from lepcvx.effects.bayesian_fit import fit_bayesian
from lepcvx.effects.conventional_fit import (
    fit_accuracy,
    fit_conventional,
    pool_mantel_haenszel,
    prepare_model_rows,
)
from lepcvx.effects.diagnostics import has_independent_columns
from lepcvx.effects.options import BAYESIAN_MODELS, NO_COLUMN, EffectsOptions
from lepcvx.effects.results import Fit
from lepcvx.effects.studies import Studies
from lepcvx.errors import InputError, describe_option
from lepcvx.summary import ProgressCallback


def fit_model(
    studies: Studies, options: EffectsOptions, priors: Priors | None, progress: ProgressCallback
) -> Fit:
    """Fit `studies`, which must pass `find_fit_error`. `priors` is None unless the model is Bayesian."""
    omissions = _iter_omissions(studies, options, progress) if options.leave_one_out else ()
    if priors:
        return fit_bayesian(studies, options, priors, omissions, progress)
    if studies.kind == "accuracy":
        return fit_accuracy(studies, options, omissions)
    return fit_conventional(studies, options, omissions)


def find_fit_error(studies: Studies, options: EffectsOptions) -> str | None:
    """Return the reason why the model cannot be fitted to `studies`, or None if it can."""
    if not studies.names:
        return "no study is left"
    if options.model == "mh" and not pool_mantel_haenszel(studies, options):
        return (
            "the zero counts leave the Mantel-Haenszel estimate undefined; "
            f"use {describe_option('model', 'logit')}"
        )
    if options.model == "logit" and not all(studies.find_study_level_covariates()):
        return (
            "a covariate differs between the rows of one study, which share one effect in the logit model; "
            f"to count each row as a study, use {describe_option('cluster', NO_COLUMN)}"
        )
    if options.model in BAYESIAN_MODELS or not studies.covariate_names:
        return None
    rows = prepare_model_rows(studies, options)
    is_study_level = studies.find_study_level_covariates()
    if len(rows.names) < len(studies.names) and not all(is_study_level):
        return (
            "a covariate differs between the rows of one study; "
            f"use {describe_option('model', 'random')} with {describe_option('tau', 'reml')}"
        )
    # The intercept, and tau² if the model has it.
    other_parameter_count = 1 + (options.model == "random")
    for count, slope_count in (
        (len(rows.names), len(is_study_level)),
        (rows.study_count, sum(is_study_level)),
    ):
        min_count = slope_count + other_parameter_count
        if count < min_count:
            return f"this model needs {min_count} studies and there are {count}; drop a covariate"
    if studies.kind == "proportions":
        events, totals = studies.raw_data.T
        if events.sum() in (0, totals.sum()):
            return (
                f"every study has the same proportion; drop {describe_option('covariates', flag='covariate')}"
            )
    if not has_independent_columns(rows.covariates):
        return "a covariate is constant or follows from the others; drop it"
    return None


def _iter_omissions(
    studies: Studies, options: EffectsOptions, progress: ProgressCallback
) -> Iterator[tuple[str, Studies]]:
    """Yield the name of each study, and the rows without it."""
    names, study_index = studies.group_rows()
    for index, name in enumerate(names):
        progress("leaving one out", index, len(names))
        remaining = studies.select_rows(np.flatnonzero(study_index != index))
        if reason := find_fit_error(remaining, options):
            message = f"{describe_option('leave_one_out')} cannot do without {name!r}: {reason}"
            raise InputError(message, studies.source, option="leave_one_out")
        yield name, remaining
