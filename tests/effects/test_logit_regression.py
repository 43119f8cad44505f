"""The logit model with covariates, against an independent sampler, and its leave-one-out scores."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from lepcvx import InputError
from lepcvx.effects import analyse
from lepcvx.effects.bayesian.logit_model import LogitModel
from lepcvx.effects.bayesian.priors import Prior
from lepcvx.effects.bayesian.study_likelihoods import tabulate_likelihoods
from lepcvx.errors import LimitError
from lepcvx.summary import ignore_progress

SAMPLER_CASES = json.loads((Path(__file__).parents[2] / "validation" / "logit_reference.json").read_text())
TABLE = pd.DataFrame(SAMPLER_CASES["no treated events at one level"]["table"])


def list_summary(posterior):
    return [posterior.mean, posterior.sd, posterior.median, *posterior.interval]


@pytest.mark.parametrize("name", SAMPLER_CASES)
def test_posteriors_match_sampler(name):
    case = SAMPLER_CASES[name]
    prior_sds = case["prior_sds"]
    fit = analyse(
        pd.DataFrame(case["table"]),
        model="logit",
        progress=lambda *_: None,
        covariates=list(case["table"])[4:],
        prior_mean=f"normal(0, {prior_sds['mean']})",
        prior_tau=f"halfnormal({prior_sds['tau']})",
        prior_slope=f"normal(0, {prior_sds['slope']})",
    )
    posteriors = {
        "mu": fit.mu,
        **fit.slopes,
        "tau": fit.tau,
        "new study": fit.new_study,
        "first study": fit.shrunken[0],
        "first study at covariates 0": fit.effects[0],
    }
    for quantity, expected in case["posteriors"].items():
        assert list_summary(posteriors[quantity]) == approx(expected["summary"], abs=0.01), quantity
    assert pickle.loads(pickle.dumps(fit)).slopes == fit.slopes


@pytest.mark.parametrize("pooling", ["full", "none"])
def test_slope_fixed_at_zero_gives_model_without_covariates(pooling):
    options = {"model": "logit", "pooling": pooling}
    expected = analyse(TABLE, **options)
    fit = analyse(TABLE, covariates="age", prior_slope="normal(0, 1e-6)", **options)
    assert fit.log_marginal_likelihood == approx(expected.log_marginal_likelihood, abs=1e-4)
    assert np.ravel(fit.log_bayes_factors) == approx(np.ravel(expected.log_bayes_factors), abs=1e-4)
    assert list_summary(fit.shrunken[0]) == approx(list_summary(expected.shrunken[0]), abs=1e-3)


def test_covariate_that_varies_within_a_study_is_rejected():
    with pytest.raises(InputError, match="differs between the rows of one study"):
        analyse(TABLE.assign(study=list("AABCDEF")), model="logit", covariates="age")


def test_covariate_count_is_limited():
    with pytest.raises(LimitError, match="6 covariates or levels"):
        analyse(TABLE.assign(site=list("tuvwxyz")), model="logit", covariates=["site", "age"])


def test_leave_one_out_matches_separate_fits():
    # Without the first study, the posterior lies far outside the grid of all three.
    table = pd.DataFrame({"a": [900, 4, 0], "n1": [9000, 50, 40], "c": [400, 9, 3], "n2": [9000, 50, 40]})
    likelihoods = tabulate_likelihoods(analyse(table).studies, ignore_progress)
    tau = np.array([0, 0.1, 1])
    prior = Prior("normal", 0, 2.5)
    omissions = LogitModel(likelihoods, ignore_progress).compute_omission_log_likelihoods(tau, prior)
    for study, actual in enumerate(omissions):
        remaining = tabulate_likelihoods(analyse(table.drop(study)).studies, ignore_progress)
        assert actual == approx(
            LogitModel(remaining, ignore_progress).compute_log_likelihood(tau, prior), abs=1e-5
        )
