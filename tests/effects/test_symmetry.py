"""Swapping the arms negates every effect, and leaves the other statistics unchanged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from lepcvx.effects import Conventional, analyse
from lepcvx.effects.options import OPTION_CHOICES

ARMS = st.integers(2, 300).flatmap(lambda n: st.tuples(st.integers(0, 2) | st.integers(0, n), st.just(n)))
# These have both outcomes in both arms, so that every model can be fitted.
NONDEGENERATE_TRIALS = [((7, 40), (12, 35)), ((20, 90), (21, 60)), ((5, 25), (4, 30))]
TRIALS = st.lists(st.tuples(ARMS, ARMS), min_size=1, max_size=3).map(
    lambda rows: [*NONDEGENERATE_TRIALS, *rows]
)
MODELS = [
    *({"model": model} for model in OPTION_CHOICES["model"]),
    *({"tau": method} for method in ("dl", "pm", "ml")),
    *(
        {"model": model, "measure": measure}
        for model in ("random", "mh", "bayes")
        for measure in ("RR", "RD")
    ),
    *({"model": model, "pooling": pooling} for model in ("bayes", "logit") for pooling in ("full", "none")),
    *({"measure": measure} for measure in ("MD", "SMD")),
    {"cluster": "site"},
    {"covariates": ["dose"]},
    {"subgroup": "site"},
]


def extract_statistics(fit):
    """Return each effect as (lower limit, estimate, upper limit), and the statistics that have no sign."""
    if isinstance(fit, Conventional):
        effects = [
            fit.effect,
            *fit.slopes.values(),
            *(subgroup.effect for subgroup in fit.subgroups.values()),
        ]
        invariants = [fit.tau2, fit.q, *(effect.p_value for effect in effects)]
        return np.array(
            [(effect.interval[0], effect.estimate, effect.interval[1]) for effect in effects]
        ), invariants
    effects = filter(None, [fit.mu, fit.new_study, *fit.effects])
    invariants = [fit.log_marginal_likelihood, *(fit.tau.interval if fit.tau else ())]
    return np.array(
        [(effect.interval[0], effect.median, effect.interval[1]) for effect in effects]
    ), invariants


@pytest.mark.parametrize("options", MODELS, ids=lambda options: "-".join(map(str, options.values())))
@settings(derandomize=True, max_examples=4, deadline=None)
@given(TRIALS)
def test_swapped_arms_negate_effects(options, trials):
    def fit_trials(rows):
        table = pd.DataFrame(
            [(*treated, *control) for treated, control in rows], columns=["a", "n1", "c", "n2"]
        )
        if options.get("measure") in ("MD", "SMD"):
            table = table.rename(columns={"a": "m1", "c": "m2"}).assign(sd1=table.n1**0.5, sd2=table.n2**0.5)
        return extract_statistics(analyse(table.assign(dose=table.index, site=table.index // 2), **options))

    effects, invariants = fit_trials(trials)
    swapped, swapped_invariants = fit_trials([arms[::-1] for arms in trials])
    assert -swapped[:, ::-1] == approx(effects, abs=1e-6)
    assert swapped_invariants == approx(invariants, abs=1e-6)


@settings(derandomize=True, max_examples=5, deadline=None)
@given(TRIALS)
def test_swapped_outcomes_negate_binomial_log_odds(trials):
    tp, diseased, tn, healthy = np.array(trials).reshape(-1, 4).T
    events, non_events = (
        analyse(pd.DataFrame({"events": counts, "n": diseased})) for counts in (tp, diseased - tp)
    )
    assert (-non_events.effect.estimate, non_events.tau2) == approx(
        (events.effect.estimate, events.tau2), abs=1e-6
    )
    original = analyse(pd.DataFrame({"tp": tp, "fn": diseased - tp, "tn": tn, "fp": healthy - tn})).pooled
    swapped = analyse(pd.DataFrame({"fn": tp, "tp": diseased - tp, "fp": tn, "tn": healthy - tn})).pooled
    assert -swapped.means == approx(original.means, abs=1e-6)
