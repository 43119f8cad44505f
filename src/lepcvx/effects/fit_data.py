"""The plain data of a fit, which `output/` renders. Ratios are on the log scale throughout.

`results.py` derives the public classes from these, and adds the methods that render them.
"""

from dataclasses import dataclass, field

from lepcvx.effects.bayesian.density import QuadratureDensity
from lepcvx.effects.bayesian.mixture import NormalMixture
from lepcvx.effects.bayesian.priors import Priors
from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.studies import Studies
from lepcvx.estimators.intervals import IntervalEstimate
from lepcvx.estimators.pooled_effect import PooledEffect
from lepcvx.estimators.proportions import Bivariate
from lepcvx.summary import Interval


@dataclass(frozen=True)
class SubgroupTest:
    """Cochran's Q test for differences between the subgroups' effects."""

    q: float
    df: int
    p_value: float


@dataclass(frozen=True)
class EggerTest:
    """Egger's regression test: its intercept, which is 0 for a symmetric funnel plot, and its t test."""

    intercept: float
    se: float
    df: int
    p_value: float


@dataclass(frozen=True)
class PosteriorSummary:
    """The moments, median and equal-tailed credible interval of a posterior."""

    mean: float
    sd: float
    median: float
    interval: Interval


@dataclass(frozen=True)
class PredictiveScore:
    """The leave-one-out log predictive density under one `pooling`: per study, and summed as `elpd`."""

    pooling: str
    pointwise: tuple[float, ...]
    elpd: float
    se: float
    # `elpd` minus that of the best pooling, and the standard error of that difference.
    difference: float
    difference_se: float


@dataclass(frozen=True, repr=False)
class FitData:
    """The fields of every fit."""

    studies: Studies
    model: str
    level: float
    # A fit for each subgroup, in order of appearance.
    subgroups: dict[str, FitData] = field(default_factory=dict, kw_only=True)
    subgroup_test: SubgroupTest | None = field(default=None, kw_only=True)
    egger: EggerTest | None = field(default=None, kw_only=True)
    # How the table was read, in one line.
    reading: str = field(default="", kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    # The options that were applied, with any that the table set. A subgroup's fit has the defaults.
    options: EffectsOptions = field(default_factory=EffectsOptions, kw_only=True)


@dataclass(frozen=True, repr=False)
class ConventionalData(PooledEffect, FitData):
    """The fields of a conventional fit. Most are those of `PooledEffect`."""

    # For each study: its name, and the effect, tau² and I² without it.
    leave_one_out: tuple[tuple[str, IntervalEstimate, float, float], ...] | None = None


@dataclass(frozen=True, repr=False)
class AccuracyData(FitData):
    """The fields of a bivariate fit."""

    pooled: Bivariate
    # "lr_positive", "lr_negative" and "diagnostic_odds_ratio", as logs. Empty if a mean is 0% or 100%.
    ratios: dict[str, IntervalEstimate]
    # For each study: its name, and the fit without it.
    leave_one_out: tuple[tuple[str, Bivariate], ...] | None = None


@dataclass(frozen=True, repr=False)
class BayesianData(FitData):
    """The fields of a Bayesian fit."""

    pooling: str
    priors: Priors
    log_marginal_likelihood: float
    # For each study: its true effect where every covariate is 0, and its shrinkage towards the mean,
    # from 0 (none) to 1.
    effects: tuple[PosteriorSummary, ...]
    pooling_factors: tuple[float, ...]
    # For each row, the true effect at that row's covariates.
    shrunken: tuple[PosteriorSummary, ...]
    slopes: dict[str, PosteriorSummary]
    mu: PosteriorSummary | None = None
    tau: PosteriorSummary | None = None
    new_study: PosteriorSummary | None = None
    # A threshold, and the probabilities that mu and a new study's effect exceed it.
    above: float = 0.0
    probability_above: float | None = None
    new_study_above: float | None = None
    probability_of_direction: float | None = None
    # The probability that mu is below the first break, between each pair, and above the last.
    breaks: tuple[float, ...] = ()
    probability_between: tuple[float, ...] = ()
    # The region of practical equivalence, and the probability that mu is in it.
    rope: Interval | None = None
    rope_share: float | None = None
    # For a narrower prior on mu, the chosen one and a wider one: its SD, and the log Bayes factor of an
    # effect against none.
    log_bayes_factors: tuple[tuple[float, float], ...] = ()
    leave_one_out: tuple[PredictiveScore, ...] | None = None
    # "mu", "tau" and "new_study", each with pdf, cdf and quantile.
    distributions: dict[str, QuadratureDensity | NormalMixture] = field(default_factory=dict)
