"""Prior distributions: their syntax, their defaults, and the posterior of tau under each."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lepcvx.effects.bayesian.density import QuadratureDensity
from lepcvx.effects.studies import RATIO_MEASURES, Studies
from lepcvx.errors import InputError
from lepcvx.estimators.numerics import FloatArray, compute_normal_log_density

_SYNTAX_EXAMPLES = {
    "normal": "normal(0, 10)",
    "halfnormal": "halfnormal(0.5)",
    "halfcauchy": "halfcauchy(0.5)",
    "uniform": "uniform(0, 4)",
    "lognormal": "lognormal(0, 0.5)",
}
_TAU_FAMILIES = ("halfnormal", "halfcauchy", "uniform", "lognormal")
# The prior SD of the mean effect and the prior scale of tau, for the dimensionless measures.
_DEFAULT_SCALES = {
    **dict.fromkeys(RATIO_MEASURES, (2.5, 0.5)),
    "RD": (0.5, 0.2),
    "SMD": (2.0, 0.5),
    "CORRELATION": (1.0, 0.25),
}


@dataclass(frozen=True)
class Prior:
    """A family and its two parameters. A uniform's are its bounds. A half distribution's location is 0."""

    family: str
    location: float
    scale: float

    def __str__(self) -> str:
        location = "" if self.family.startswith("half") else f"{self.location:g}, "
        return f"{self.family}({location}{self.scale:g})"


# The prior of each study's baseline log odds in the logit model.
BASELINE_PRIOR = Prior("normal", 0, 10)


@dataclass(frozen=True)
class Priors:
    """The priors of one model. `tau` is None under full pooling or no pooling."""

    mean: Prior
    tau: Prior | None
    slopes: tuple[Prior, ...]


def build_priors(
    studies: Studies, mean_text: str | None, tau_text: str | None, slope_text: str | None
) -> Priors:
    """Parse each prior that is given as text, and use a weakly informative default for each that is None."""
    data_scale = math.sqrt(np.mean(studies.estimate**2 + studies.variance))
    data_defaults = _round_scale(5 * data_scale), _round_scale(data_scale)
    mean_sd, tau_scale = _DEFAULT_SCALES.get(studies.measure or "", data_defaults)
    slopes = tuple(
        Prior("normal", 0, _round_scale(mean_sd / column.std()))
        if slope_text is None
        else _parse_prior(slope_text, "a slope")
        for column in studies.covariates.T
    )
    if mean_text is None:
        # Mu is the intercept. If the covariates are distant from 0, as calendar years are, a narrow prior
        # on it would shrink the slopes.
        offsets = [
            prior.scale * column.mean() for prior, column in zip(slopes, studies.covariates.T, strict=True)
        ]
        mean = Prior("normal", 0, _round_scale(math.hypot(mean_sd, *offsets)))
    else:
        mean = _parse_prior(mean_text, "the mean")
    if tau_text is None:
        return Priors(mean, Prior("halfnormal", 0, tau_scale), slopes)
    return Priors(mean, _parse_prior(tau_text, "tau", _TAU_FAMILIES), slopes)


def compute_tau_posterior(
    prior: Prior, log_likelihood: Callable[[FloatArray], FloatArray], min_scale: float, max_scale: float
) -> QuadratureDensity:
    """Integrate tau. `log_likelihood` is nearly flat below `min_scale` and decreases above `max_scale`."""
    a = prior.location
    b = prior.scale
    support = (0.0, np.inf)
    resolution = b
    range_end = min(max_scale, 8 * b)
    if prior.family == "uniform":
        support = (a, b)
        resolution = b - a
        range_end = a + max_scale
    elif prior.family == "lognormal":
        resolution = math.exp(a - 7 * b)
        range_end = math.exp(a + b)
    elif prior.family == "halfcauchy":
        # Under a heavy tail, data that conflict with the prior can create a second mode at a large tau.
        range_end = max_scale

    # A light tail can have that second mode too, if the conflict is severe.
    range_end = max(range_end, support[0] + min(max_scale, math.sqrt(max_scale * range_end)))
    log_density = partial(_compute_log_posterior, prior, log_likelihood)
    initial_range = (support[0], range_end)
    return QuadratureDensity(log_density, support[0], min(min_scale, resolution), initial_range, support)


def _compute_log_posterior(
    prior: Prior, log_likelihood: Callable[[FloatArray], FloatArray], tau: FloatArray
) -> FloatArray:
    if prior.family == "halfnormal":
        log_prior = compute_normal_log_density(tau, 0, prior.scale) + math.log(2)
    elif prior.family == "halfcauchy":
        log_prior = math.log(2 / (math.pi * prior.scale)) - np.log1p((tau / prior.scale) ** 2)
    elif prior.family == "lognormal":
        log_prior = compute_normal_log_density(np.log(tau), prior.location, prior.scale) - np.log(tau)
    else:
        log_prior = np.full_like(tau, -math.log(prior.scale - prior.location))
    return log_prior + log_likelihood(tau)


def _parse_prior(text: str, parameter_name: str, families: tuple[str, ...] = ("normal",)) -> Prior:
    """Parse `text`, such as "normal(0, 10)", as one of `families`. `parameter_name` is for messages."""
    hint = "write it like " + " or ".join(_SYNTAX_EXAMPLES[family] for family in families)
    syntax_error = InputError(f"{text!r} is not a prior for {parameter_name}; {hint}")
    match = re.fullmatch(r"([a-z]+)\((.*)\)", re.sub(r"[\s_]|(?<=[a-z]{3})-", "", text.lower()))
    if not match or match[1] not in families:
        raise syntax_error
    family = match[1]
    try:
        arguments = [float(argument) for argument in match[2].split(",")]
        location, scale = [0.0, *arguments] if family.startswith("half") else arguments
    except ValueError:
        raise syntax_error from None
    if not (1e-30 <= scale <= 1e30 and abs(location) <= 1e30):
        raise InputError(f"the last figure of {text!r} must be positive, from 1e-30 to 1e30")
    if family == "uniform" and not 0 <= location < scale:
        raise InputError(f"the ends of {text!r} must rise from 0 or more; {hint}")
    if family == "lognormal" and (abs(location) > 70 or scale > 5):
        raise InputError(f"{text!r} takes the mean (-70 to 70) and SD (up to 5) of the logarithm of tau")
    return Prior(family, location, scale)


def _round_scale(scale: float) -> float:
    """Round to two significant digits, so that the printed prior is exactly the one that is used."""
    return float(f"{scale:.2g}")
