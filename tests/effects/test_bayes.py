"""The Bayesian models, against reference posteriors and against dense grids in extreme cases."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, logsumexp

from lepcvx import InputError
from lepcvx.effects import analyse, to_dict

REFERENCE_CASES = [
    *("lift", "yusuf_partial", "yusuf_full", "yusuf_none", "yusuf_covariate_half", "rare_zero_cc0.25"),
    *("xie_sd1000_4groups", "xie_sd10_4groups", "xie_sd1_5groups"),
]


def fit_reference_case(reference, name, **options):
    case = reference["posteriors"][name]
    return analyse(pd.DataFrame(case["table"]), **case["options"], **options), case["exact"]


def approximate_reference(expected):
    return approx(expected, rel=1e-5, abs=1e-7)


def assert_posterior(actual, expected):
    summary = {
        "mean": actual.mean,
        "sd": actual.sd,
        "median": actual.median,
        "q025": actual.interval[0],
        "q975": actual.interval[1],
    }
    assert {key: summary[key] for key in expected} == approximate_reference(expected)


def build_count_table(*rows):
    return pd.DataFrame(rows, columns=["a", "n1", "c", "n2"])


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_posteriors_match_reference(reference, name):
    fit, exact = fit_reference_case(reference, name)
    scalar_posteriors = {
        "mu": fit.mu,
        "tau": fit.tau,
        "new_study_effect": fit.new_study,
        "beta": fit.slopes.get("x"),
    }
    for key in scalar_posteriors.keys() & exact.keys():
        assert_posterior(scalar_posteriors[key], exact[key])
    study_posteriors = {"group_effects": fit.effects, "group_effects_including_covariate": fit.shrunken}
    for key in study_posteriors.keys() & exact.keys():
        for actual, expected in zip(study_posteriors[key], exact[key], strict=True):
            assert_posterior(actual, expected)
    statistics = {
        "log_marginal_likelihood": fit.log_marginal_likelihood,
        "group_pooling": fit.pooling_factors,
        "pd": fit.probability_of_direction,
        "BF10": to_dict(fit)["bayes_factor"],
    }
    for key in statistics.keys() & exact.keys():
        assert statistics[key] == approximate_reference(exact[key])


def test_threshold_probabilities_match_reference(reference):
    fit, exact = fit_reference_case(reference, "lift", above=0.05, breaks=[0.1, 0, 0.01, 0.05])
    assert fit.probability_above == approximate_reference(exact["p_mu_gt_0_05"])
    assert fit.new_study_above == approximate_reference(exact["p_new_study_gt_0_05"])
    assert fit.probability_between == approximate_reference(exact["mu_bins"]["probability"])


@pytest.mark.parametrize("rope", [(0.9, 1.1), (np.log(0.9), np.log(1.1))])
def test_rope_accepts_ratios_or_log_ratios(reference, rope):
    fit, exact = fit_reference_case(reference, "xie_sd10_4groups", rope=rope)
    assert fit.rope_share == approximate_reference(exact["rope_full_posterior"])


def test_bayes_factors_include_narrower_and_wider_priors(reference):
    fit, _ = fit_reference_case(reference, "xie_sd10_4groups")
    (narrow_sd, narrow_log_factor), _, (wide_sd, wide_log_factor) = fit.log_bayes_factors
    assert (narrow_sd, wide_sd) == (1, 100)
    assert np.exp(narrow_log_factor) == approximate_reference(0.583847)
    assert np.exp(wide_log_factor) == approx(10 * 0.000750392, rel=1e-4)


def test_predictive_scores_match_reference(reference):
    partial, full = fit_reference_case(reference, "yusuf_partial", leave_one_out=True)[0].leave_one_out
    expected = reference["yusuf_scores"]
    for score in (partial, full):
        assert score.pointwise == approximate_reference(expected[score.pooling]["pointwise"])
        assert (score.elpd, score.se) == approximate_reference(
            (expected[score.pooling]["elpd"], expected[score.pooling]["se"])
        )
    assert [partial.difference, partial.difference_se] == approximate_reference(
        list(expected["partial_minus_full"].values())
    )


@pytest.mark.parametrize(
    ("study_count", "unit", "relative_tau", "prior_text", "prior"),
    [
        (2, 1, 1, "halfcauchy(0.5)", stats.halfcauchy(0, 0.5)),
        (2, 1e-9, 3, "halfcauchy(1)", stats.halfcauchy(0, 1)),
        (3, 1e9, 1, "uniform(0, 1e12)", stats.uniform(0, 1e12)),
        (5, 1, 300, "halfnormal(0.1)", stats.halfnorm(0, 0.1)),
        (5, 1, 1, "lognormal(1, 0.02)", stats.lognorm(0.02, scale=np.e)),
        (20, 1, 0, "lognormal(0, 3)", stats.lognorm(3)),
        (1000, 1, 2, "halfcauchy(0.5)", stats.halfcauchy(0, 0.5)),
    ],
)
def test_normal_model_matches_dense_grid(study_count, unit, relative_tau, prior_text, prior):
    random = np.random.default_rng(study_count)
    se = unit * 10 ** random.uniform(-1, 1, study_count)
    y = random.normal(unit, np.hypot(se, unit * relative_tau))
    sd = 1000 * unit
    table = pd.DataFrame({"estimate": y, "se": se})
    fit = analyse(table, model="bayes", prior_mean=f"normal(0, {sd})", prior_tau=prior_text)

    log_tau_range = (0, 2) if study_count > 100 else (np.log(unit) - 25, min(np.log(prior.support()[1]), 40))
    edges = np.linspace(*log_tau_range, 2001 if study_count > 100 else 60_001)
    tau = np.exp((edges[1:] + edges[:-1]) / 2)
    w = 1 / (se**2 + tau[:, None] ** 2)
    precision = w.sum(axis=1) + sd**-2
    mean = w @ y / precision
    chi_squared = (w * (y - mean[:, None]) ** 2).sum(axis=1) + (mean / sd) ** 2
    log_masses = (np.log(w / (2 * np.pi)).sum(axis=1) - np.log(precision * sd**2) - chi_squared) / 2
    log_masses += prior.logpdf(tau) + np.log(tau * (edges[1] - edges[0]))
    weights = np.exp(log_masses - logsumexp(log_masses))

    assert fit.log_marginal_likelihood == approx(logsumexp(log_masses), abs=1e-5)
    assert fit.tau.mean == approx(weights @ tau, rel=1e-5, abs=0)
    assert fit.tau.sd**2 == approx(weights @ (tau - weights @ tau) ** 2, rel=1e-5, abs=0)
    assert np.interp(np.log(fit.tau.median), edges[1:], weights.cumsum()) == approx(0.5, abs=1e-4)
    assert weights @ stats.norm.cdf(fit.mu.interval[0], mean, precision**-0.5) == approx(0.025, abs=1e-6)


def test_normal_model_with_row_level_covariate_matches_closed_form():
    y, se, x, group = np.array([[1, 3, 0, 2, 5], [1, 2, 1, 0.5, 1], [0, 1, 0, 2, 3], [0, 0, 1, 2, 2]])
    table = pd.DataFrame({"y": y, "se": se, "x": x, "trial": group})
    priors = {
        "prior_mean": "normal(1, 3)",
        "prior_slope": "normal(-1, 2)",
        "prior_tau": "uniform(0.7, 0.7000001)",
    }
    fit = analyse(table, model="bayes", cluster="trial", covariates=["x"], **priors)
    signal = 9 + 4 * np.outer(x, x) + 0.49 * np.equal.outer(group, group)
    covariance = signal + np.diag(se**2)
    prior_means = 1 - x
    weighted_residuals = np.linalg.solve(covariance, y - prior_means)
    assert fit.log_marginal_likelihood == approx(stats.multivariate_normal(prior_means, covariance).logpdf(y))
    assert fit.slopes["x"].mean == approx(-1 + 4 * x @ weighted_residuals)
    assert [posterior.mean for posterior in fit.shrunken] == approx(prior_means + signal @ weighted_residuals)


def test_default_priors_give_same_slope_for_uncentred_covariate(bcg):
    table = pd.read_csv(bcg, skiprows=1)
    raw, centred = (
        analyse(table.assign(year=table.year - origin), model="bayes", covariates=["year"])
        for origin in (0, 1966)
    )
    assert raw.slopes["year"].mean == approx(centred.slopes["year"].mean, rel=0.02)


def test_logit_model_with_double_zero_matches_dense_grid():
    rows = [(0, 50, 0, 50), (2, 80, 5, 70), (6, 40, 0, 30)]
    fit = analyse(
        build_count_table(*rows), model="logit", prior_mean="normal(0, 2)", prior_tau="uniform(0.5, 2)"
    )
    step = 0.05
    baseline = np.arange(-70, 30, 0.2)[:, None]
    theta = np.arange(-25, 25, step)
    likelihoods = [
        (
            stats.binom.pmf(a, n1, expit(baseline + theta / 2))
            * stats.binom.pmf(c, n2, expit(baseline - theta / 2))
        ).T
        @ stats.norm.pdf(baseline[:, 0], 0, 10)
        * 0.2
        for a, n1, c, n2 in rows
    ]
    mu, first_effect, new_effect = np.zeros((3, len(theta)))
    for node, weight in zip(*np.polynomial.legendre.leggauss(10), strict=True):
        kernel = stats.norm.pdf(theta[:, None] - theta, 0, 1.25 + 0.75 * node) * step
        given_mu = [kernel @ likelihood for likelihood in likelihoods]
        cavity = weight / 2 * stats.norm.pdf(theta, 0, 2) * step * given_mu[1] * given_mu[2]
        mu += cavity * given_mu[0]
        new_effect += kernel @ (cavity * given_mu[0])
        first_effect += kernel @ cavity * likelihoods[0]

    assert fit.log_marginal_likelihood == approx(np.log(mu.sum()), abs=1e-5)
    at_zero = np.interp(0, theta, mu) / mu.sum() / step
    assert np.exp(fit.log_bayes_factors[1][1]) == approx(stats.norm.pdf(0, 0, 2) / at_zero, rel=1e-5)
    for posterior, mass in ((fit.mu, mu), (fit.new_study, new_effect), (fit.effects[0], first_effect)):
        p = mass / mass.sum()
        assert (posterior.mean, posterior.sd**2) == approx(
            (p @ theta, p @ theta**2 - (p @ theta) ** 2), abs=1e-5
        )
        assert np.interp(posterior.interval, theta + step / 2, p.cumsum()) == approx([0.025, 0.975], abs=1e-4)


def test_logit_model_with_large_counts_matches_normal_model():
    # The posterior of mu has a narrow_sd mode and long tails, so evenly spaced panels would miss the mode.
    table = build_count_table((400_000, 10**6, 300_000, 10**6), (4 * 10**6, 10**7, 3_500_000, 10**7))
    logit, normal = (
        analyse(table, model=model, prior_mean="normal(0, 100)", prior_tau="halfnormal(20)")
        for model in ("logit", "bayes")
    )
    for name in ("mu", "tau", "new_study"):
        actual = getattr(logit, name)
        expected = getattr(normal, name)
        assert (actual.median, actual.sd, *actual.interval) == approx(
            (expected.median, expected.sd, *expected.interval), rel=1e-4
        )


@pytest.mark.parametrize(
    ("name", "mu", "tau", "tolerance"),
    [
        (
            "yusuf_logit",
            (-0.1711, 0.2237, -0.1664, -0.6234, 0.2496),
            (0.2564, 0.2454, 0.1908, 0.0085, 0.8897),
            1e-3,
        ),
        (
            "rare_zero_logit",
            (-0.9354, 1.6374, -0.7499, -4.9465, 1.8314),
            (1.9802, 2.0629, 1.2637, 0.0521, 8.094),
            5e-3,
        ),
    ],
)
def test_logit_model_matches_independent_quadrature(reference, name, mu, tau, tolerance):
    case = reference["posteriors"][name]
    fit = analyse(pd.DataFrame(case["table"]), **case["options"])
    for actual, expected in ((fit.mu, mu), (fit.tau, tau)):
        assert (actual.mean, actual.sd, actual.median, *actual.interval) == approx(expected, abs=tolerance)


def test_logit_model_with_identical_arms_has_no_effect():
    fit = analyse(build_count_table(*[(1, 100, 1, 100)] * 2, *[(0, 100, 0, 100)] * 10), model="logit")
    assert (fit.mu.median, fit.probability_above) == approx((0, 0.5), abs=1e-6)


def test_logit_model_study_effects_match_normal_model_for_large_trials():
    random = np.random.default_rng(0)
    events = random.binomial(10**6, expit(random.normal([0.1, 0], 0.001, (60, 2))))
    table = build_count_table(*((a, 10**6, c, 10**6) for a, c in events))
    logit, normal = (analyse(table, model=model).effects for model in ("logit", "bayes"))
    for actual, expected in zip(logit, normal, strict=True):
        assert (actual.median, actual.sd, *actual.interval) == approx(
            (expected.median, expected.sd, *expected.interval), abs=1e-6
        )


@pytest.mark.parametrize(
    "options",
    [
        {"prior_mean": "cauchy(0, 1)"},
        {"prior_mean": "normal(1)"},
        {"prior_mean": "normal(0, -1)"},
        {"prior_mean": "normal(nan, 1)"},
        {"prior_tau": "normal(0, 1)"},
        {"prior_tau": "uniform(4, 1)"},
        {"prior_tau": "halfnormal(0)"},
    ],
)
def test_invalid_prior_is_quoted_in_error(bcg, options):
    with pytest.raises(InputError) as error:
        analyse(bcg, model="bayes", **options)
    assert repr(*options.values()) in str(error.value)


@pytest.mark.parametrize("model", ["bayes", "logit"])
def test_quantile_inverts_cdf(bcg, model):
    distributions = analyse(bcg, model=model).distributions
    probabilities = np.array([5e-7, 0.025, 0.5, 0.975, 1 - 5e-7])
    for name in ("mu", "tau", "new_study"):
        round_trip = distributions[name].cdf(distributions[name].quantile(probabilities))
        assert round_trip == approx(probabilities, rel=1e-8, abs=0), name


def test_quantiles_with_degenerate_prior_equal_its_location(bcg):
    mu = analyse(bcg, model="bayes", prior_mean="normal(1, 1e-30)").mu
    assert (mu.median, *mu.interval) == approx((1, 1, 1))
