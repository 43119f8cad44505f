"""The conventional models, against metafor 4.8.0 (Viechtbauer 2010), closed forms and SciPy."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

from lepcvx import InputError
from lepcvx.effects import analyse
from lepcvx.estimators.intervals import build_interval_estimate
from lepcvx.estimators.inverse_variance import fit_inverse_variance
from lepcvx.estimators.observations import ObservedEffects

ZERO_CELL_TABLE = pd.DataFrame(
    [
        (0, 120, 2, 120),
        (2, 300, 2, 300),
        (0, 110, 0, 100),
        (3, 250, 8, 250),
        (12, 12, 9, 14),
        (9, 40, 20, 41),
    ],
    columns=["a", "n1", "c", "n2"],
)
MEANS_TABLE = pd.DataFrame(
    [
        (5, 4.7, 13, 7.5, 3.8, 13),
        (4.9, 1.71, 30, 7.1, 2.3, 50),
        (22.5, 3.44, 35, 24.9, 10.65, 35),
        (12.5, 1.47, 20, 11.3, 1.66, 20),
        (6.5, 0.76, 8, 7.38, 1.41, 8),
    ],
    columns=["m1", "sd1", "n1", "m2", "sd2", "n2"],
)


def build_estimate_table(y, variance, **columns):
    return pd.DataFrame({"yi": y, "vi": variance, **columns})


@pytest.mark.parametrize("measure", ["RR", "OR"])
def test_bcg_fits_match_metafor(bcg, reference, measure):
    fits = {name: expected for name, expected in reference[measure].items() if "estimate" in expected}
    assert len(fits) >= 12
    for name, expected in fits.items():
        words = name.lower().split("_")
        options = {"model": {"FE": "common", "MH": "mh"}.get(name, "random")}
        options["tau"] = next((word for word in words if word in ("dl", "reml", "pm", "ml")), None)
        options["covariates"] = [
            column for word, column in (("ablat", "latitude"), ("year", "year")) if word in words
        ]
        fit = analyse(bcg, measure=measure, interval="knha" if "knha" in words else "wald", **options)
        terms = [(e.estimate, e.se, e.p_value, *e.interval) for e in (fit.effect, *fit.slopes.values())]
        actual = dict(zip(("estimate", "se", "p", "ci_lb", "ci_ub"), zip(*terms, strict=True), strict=True))
        actual |= {"tau2": fit.tau2, "Q": fit.q, "Q_p": fit.q_p_value, "I2": fit.i2, "R2": fit.r2}
        actual |= zip(("pi_lb", "pi_ub"), fit.prediction_interval or (), strict=False)
        actual |= zip(("QM", "QM_p"), fit.slopes_test or (), strict=False)
        for key in expected.keys() - {"terms"}:
            assert np.ravel(actual[key]) == approx(np.ravel(expected[key]), rel=1e-8, abs=0), (name, key)

    fit = analyse(bcg, measure=measure)
    expected = reference[measure]
    assert fit.studies.estimate == approx(expected["yi"], rel=1e-8)
    assert fit.studies.variance == approx(expected["vi"], rel=1e-8)
    assert fit.tau2_interval == approx(expected["tau2_Q_profile_ci"], rel=1e-8)
    assert np.transpose(fit.shrunken) == approx(np.array(list(expected["REML_blup"].values())), abs=1e-8)


@pytest.mark.parametrize(
    ("table", "measure", "model", "expected"),
    [
        (ZERO_CELL_TABLE, "OR", "mh", (-0.651872710023, 0.323914718905, 0, 6.93753010339)),
        (ZERO_CELL_TABLE, "RR", "mh", (-0.393295480568, 0.194921618664, 0, 18.615077853)),
        (ZERO_CELL_TABLE, "RD", "mh", (-0.0157292006921, 0.00775542686674, 0, 18.0082981498)),
        (ZERO_CELL_TABLE, "OR", "random", (-0.767150502532, 0.384071197887, 0.0727852336381, 6.72144566084)),
        (ZERO_CELL_TABLE, "RR", "random", (-0.349907376149, 0.38574997397, 0.378257380517, 12.7645783632)),
        (ZERO_CELL_TABLE, "RD", "random", (-0.00470989696103, 0.00472340769794, 0, 15.1852482968)),
        (MEANS_TABLE, "MD", "random", (-1.05640788241, 0.786953837991, 2.16451229429, 27.6776246368)),
        (MEANS_TABLE, "SMD", "random", (-0.36843161619, 0.317931522922, 0.385674600583, 19.8870287316)),
    ],
)
def test_zero_cells_and_means_match_metafor(table, measure, model, expected):
    fit = analyse(table, measure=measure, model=model, interval="wald")
    assert (fit.effect.estimate, fit.effect.se, fit.tau2, fit.q) == approx(expected, abs=1e-9)


def test_leave_one_out_matches_metafor(bcg):
    name, effect, tau2, i2 = analyse(bcg, measure="RR", leave_one_out=True).leave_one_out[7]
    assert name == "TPT Madras 1980"
    assert (effect.estimate, tau2, i2) == approx((-0.794767604516, 0.273182929387, 87.0313627396))


def test_categorical_covariate_matches_metafor(bcg):
    fit = analyse(bcg, measure="RR", covariates=["allocation"], interval="wald")
    slopes = {name: slope.estimate for name, slope in fit.slopes.items()}
    assert slopes == approx(
        {"allocation = random": -0.447818401391, "allocation = systematic": 0.0890382162317}
    )
    assert (fit.tau2, fit.slopes_test[0]) == approx((0.361503664324, 1.76751140193))


def test_default_interval_is_wider_of_wald_and_knapp_hartung(bcg):
    assert analyse(bcg).effect == analyse(bcg, interval="knha").effect
    # With identical effects, the Knapp-Hartung interval has zero width.
    effect = analyse(build_estimate_table([0.3] * 4, 1.0)).effect
    assert effect.rule == "wald"
    assert effect.interval == approx(stats.norm(0.3, 0.5).interval(0.95))


def test_tau2_is_global_maximum_of_bimodal_likelihood():
    y = np.array([0, 0.001, 4, -4])
    variance = np.array([1e-4, 1e-4, 1, 1])
    grid = np.linspace(0, 20, 200_001)[:, None]
    weights = 1 / (variance + grid)
    mean = (weights @ y / weights.sum(axis=1))[:, None]
    likelihood = (np.log(weights) - weights * (y - mean) ** 2).sum(axis=1)
    assert likelihood[0] > likelihood[1] and likelihood.argmax() > 0
    assert analyse(build_estimate_table(y, variance), tau="ml").tau2 == approx(
        grid[likelihood.argmax(), 0], abs=1e-4
    )


def test_paule_mandel_merges_rows_of_one_study():
    split = analyse(
        build_estimate_table([0, 3, 5, -2], [1, 2, 1, 1], site=list("aabc")), cluster="site", tau="pm"
    )
    merged = analyse(build_estimate_table([1, 5, -2], [2 / 3, 1, 1]), tau="pm")
    assert (split.effect.estimate, split.tau2) == approx((merged.effect.estimate, merged.tau2))
    assert split.weights[:2] == approx(merged.weights[0] * np.array([2, 1]) / 3)


@pytest.mark.parametrize("seed", range(6))
def test_three_level_model_matches_dense_matrices(seed):
    random = np.random.default_rng(seed)
    study = np.repeat(np.arange(8), random.integers(1, 5, 8))
    v, x = random.uniform(0.02, 0.3, (2, len(study)))
    y = random.normal(0, seed % 3 / 2, 8)[study] + random.normal(0, np.sqrt(v + seed % 2 / 4))
    restricted = seed < 4
    covariates = ["x"] * (seed in (1, 4))
    design = np.column_stack([np.ones_like(x), *[x] * len(covariates)])

    def evaluate_dense_model(variances):
        inverse = np.linalg.inv(np.diag(v + variances[1]) + variances[0] * np.equal.outer(study, study))
        covariance = np.linalg.inv(design.T @ inverse @ design)
        beta = covariance @ design.T @ inverse @ y
        residuals = y - design @ beta
        log_determinant = np.linalg.slogdet(inverse)[1] + restricted * np.linalg.slogdet(covariance)[1]
        return (
            residuals @ inverse @ residuals - log_determinant,
            beta[0],
            covariance[0, 0],
            y - v * (inverse @ residuals),
        )

    fit = analyse(
        build_estimate_table(y, v, study=study, x=x),
        tau="reml" if restricted else "ml",
        covariates=covariates,
    )
    optimum = optimize.minimize(
        lambda variances: evaluate_dense_model(variances)[0], [0.1, 0.1], bounds=[(0, 9)] * 2, tol=1e-13
    )
    assert fit.tau2_levels == approx(optimum.x, abs=1e-5)
    _, mean, variance, shrunken = evaluate_dense_model(fit.tau2_levels)
    assert fit.effect.interval == approx(stats.t(7, mean, variance**0.5).interval(0.95))
    assert [prediction for prediction, _ in fit.shrunken] == approx(shrunken)
    if not covariates:
        assert np.dot(fit.weights, y) == approx(mean)
        predictive_sd = (variance + sum(fit.tau2_levels)) ** 0.5
        assert fit.prediction_interval == approx(stats.t(7, mean, predictive_sd).interval(0.95))


def test_cluster_none_treats_rows_as_separate_studies():
    y = [0, 3, 5, -2]
    assert (
        analyse(build_estimate_table(y, 1, study=list("aabc")), cluster="none").effect
        == analyse(build_estimate_table(y, 1)).effect
    )


def test_subgroups_match_metafor(bcg):
    fit = analyse(bcg, measure="RR", subgroup="allocation")
    assert list(fit.subgroups) == ["random", "alternate", "systematic"]
    assert [subgroup.tau2 for subgroup in fit.subgroups.values()] == approx(
        [0.392528, 0.132577, 0.400346], abs=1e-5
    )
    assert astuple(fit.subgroup_test) == approx((1.861445, 2, 0.394269), abs=1e-5)
    for where in ("allocation=Random", ["allocation!=alternate", "allocation!=systematic"]):
        assert analyse(bcg, measure="RR", where=where).effect == fit.subgroups["random"].effect
    with pytest.raises(InputError, match="Did you mean 'random'"):
        analyse(bcg, where="allocation!=randon")


def test_egger_test_matches_ordinary_regression(bcg):
    fit = analyse(bcg)
    precision = fit.studies.variance**-0.5
    line = stats.linregress(precision, fit.studies.estimate * precision)
    p_value = 2 * stats.t.sf(abs(line.intercept / line.intercept_stderr), 11)
    assert astuple(fit.egger) == approx((line.intercept, line.intercept_stderr, 11, p_value))
    assert (
        analyse(ZERO_CELL_TABLE).egger is None and analyse(build_estimate_table(range(12), 1)).egger is None
    )


def test_peto_odds_ratio_matches_hypergeometric_moments():
    a, n1, c, n2 = ZERO_CELL_TABLE[ZERO_CELL_TABLE.a + ZERO_CELL_TABLE.c > 0].to_numpy().T
    expected, variance = stats.hypergeom(n1 + n2, a + c, n1).stats()
    effect = analyse(ZERO_CELL_TABLE, model="peto").effect
    assert (effect.estimate, effect.se) == approx(
        ((a - expected).sum() / variance.sum(), variance.sum() ** -0.5)
    )


def test_correlations_are_pooled_as_fisher_z():
    r = np.array([0.3, -0.1, 0.5])
    n = np.array([53, 23, 103])
    fit = analyse(pd.DataFrame({"r": r, "n": n}), model="common")
    assert (fit.effect.estimate, fit.effect.se) == approx(
        (np.average(np.arctanh(r), weights=n - 3), 170**-0.5)
    )
    assert f"correlation {np.tanh(fit.effect.estimate):.3f}" in repr(fit)


def test_mantel_haenszel_keeps_zero_tables_without_correction():
    assert analyse(ZERO_CELL_TABLE, model="mh", correction=0).effect.estimate == approx(-0.651872710023)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 400)), min_size=2, max_size=8),
    st.sampled_from(["reml", "ml", "dl", "pm"]),
    st.sampled_from([1e-9, 1e9]),
)
def test_random_effects_fit_is_scale_equivariant(rows, method, unit):
    y, variance = np.array(rows, float).T
    unscaled, scaled = (analyse(build_estimate_table(y * u, variance * u**2), tau=method) for u in (1, unit))
    assert scaled.tau2 / unit**2 == approx(unscaled.tau2, abs=1e-7)
    assert np.divide(scaled.effect.interval, unit) == approx(unscaled.effect.interval, abs=1e-7)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (build_estimate_table([1, 2], 1, x=[1, 2]), {"covariates": ["x"]}, "needs 3 studies"),
        (build_estimate_table([1], 1), {"leave_one_out": True}, "cannot do without"),
        (build_estimate_table([1, 2], 1), {"model": "mh"}, "events and total"),
        (
            build_estimate_table([1, 2, 4, 3], 1, p=[1, 2, 3, 4], q=[3, 5, 7, 9]),
            {"covariates": ["p", "q"]},
            "follows from",
        ),
        (ZERO_CELL_TABLE[:1], {"model": "mh"}, "undefined"),
        (ZERO_CELL_TABLE, {"prior_tau": "halfnormal(1)"}, "does not apply"),
        (ZERO_CELL_TABLE, {"level": 95}, "such as 0.95"),
        (ZERO_CELL_TABLE, {"correction": -1}, "`correction` is 0"),
        (ZERO_CELL_TABLE[:1], {"model": "bayes"}, "use pooling='full'"),
        (ZERO_CELL_TABLE, {"where": "year"}, "`where` takes"),
    ],
)
def test_invalid_options_raise_input_error(table, options, message):
    with pytest.raises(InputError, match=message):
        analyse(table, **options)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("table", [1, 2]),
        ("model", 1),
        ("measure", 1),
        ("outcome", 1.1),
        ("subgroup", ["allocation"]),
        ("prior_tau", 0.5),
        ("level", "0.9"),
        ("above", "0"),
        ("where", {1}),
        ("covariates", None),
        ("missing", 999),
        ("breaks", "1"),
        ("rope", 0.1),
        ("favours", 1),
        ("columns", {"a": 1}),
        ("leave_one_out", "no"),
        ("progress", True),
    ],
)
def test_wrong_argument_type_names_parameter(bcg, parameter, value):
    with pytest.raises(TypeError, match=f"^{parameter} must be") as error:
        analyse(**{"table": bcg, parameter: value})
    assert isinstance(error.value, InputError) and error.value.option == parameter


def test_rope_with_one_limit_is_rejected(bcg):
    with pytest.raises(InputError, match="`rope` takes two numbers, not 1"):
        analyse(bcg, model="bayes", rope=[0.1])


def test_inverse_variance_on_plain_arrays_matches_analyse(bcg):
    fit = analyse(bcg)
    pooled = fit_inverse_variance(ObservedEffects(fit.studies.estimate, fit.studies.variance))
    assert vars(pooled).items() <= vars(fit).items()


@pytest.mark.parametrize("df", [0, 1, 2, 3, 12, 101, 9999])
@pytest.mark.parametrize("level", [0.01, 0.95, 0.999999])
def test_interval_estimate_matches_scipy_stats(df, level):
    distribution = stats.t(df) if df else stats.norm()
    for value in (0, 0.5, 3, 20):
        estimate = build_interval_estimate(value, 1.0, level, df)
        assert estimate.p_value == approx(2 * distribution.sf(value), rel=1e-9, abs=0)
        assert estimate.interval[1] - value == approx(distribution.isf((1 - level) / 2), rel=1e-8)
    assert build_interval_estimate(1.0, 0.0, level, df).p_value == approx(0)
