"""The options of an analysis, validated before any table is read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from lepcvx.effects.studies import MEASURE_NAMES
from lepcvx.errors import InputError, describe_option, validate_type
from lepcvx.summary import Interval

BAYESIAN_MODELS = ("bayes", "logit")
OPTION_CHOICES = {
    "model": ("random", "common", "mh", "peto", *BAYESIAN_MODELS),
    "tau": ("reml", "dl", "pm", "ml"),
    "interval": ("wider", "wald", "knha"),
    "pooling": ("partial", "full", "none"),
    "measure": tuple(MEASURE_NAMES),
}
# As the value of `subgroup` or `cluster`, it disables the grouping that the table would otherwise have.
NO_COLUMN = "none"
_MEASURE_BY_METAFOR_NAME = {"MN": "MEAN", "IRLN": "IR"}
_TEXT_OPTIONS = ("outcome", "subgroup", "cluster", "control", "sheet", "shape", "encoding", "hidden_rows")
_LIST_OPTIONS = ("where", "covariates", "missing", "ignore", "keep_rows", "skip_rows")
_PRIOR_OPTIONS = ("prior_mean", "prior_tau", "prior_slope")


@dataclass(frozen=True)
class EffectsOptions:
    """The keywords of `analyse`, which documents them, and two fields that are derived."""

    measure: str | None = None
    outcome: str | None = None
    where: Sequence[str] = ()
    subgroup: str | None = None
    cluster: str | None = None
    control: str | None = None
    correction: float = 0.5
    model: str = "random"
    tau: str | None = None
    interval: str | None = None
    covariates: Sequence[str] = ()
    pooling: str | None = None
    prior_mean: str | None = None
    prior_tau: str | None = None
    prior_slope: str | None = None
    above: float | None = None
    breaks: Sequence[float] = ()
    rope: Interval | None = None
    level: float = 0.95
    leave_one_out: bool = False
    favours: Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] = ()
    sheet: str | None = None
    shape: str | None = None
    encoding: str | None = None
    hidden_rows: str | None = None
    ignore: Sequence[str] = ()
    keep_rows: Sequence[str] = ()
    skip_rows: Sequence[str] = ()
    # Whether none of `model`, `tau` and `interval` was given, so that a RevMan export may select them.
    is_model_default: bool = False
    # Whether a Mantel-Haenszel ratio pools the continuity-corrected counts, as RevMan's does.
    corrects_pooled_ratio: bool = False

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            value = getattr(self, name)
            if value not in (None, *choices):
                raise _build_option_error(name, f"is one of {', '.join(choices)}, not {value!r}")
        self._validate_combinations()
        self._validate_values()

    @property
    def needs_counts(self) -> bool:
        return self.model in ("mh", "peto", "logit")

    @property
    def has_three_levels(self) -> bool:
        """Whether the model can nest rows within studies."""
        return self.model == "random" and self.tau in (None, "reml", "ml")

    @property
    def effective_correction(self) -> float:
        """The continuity correction for each study's estimate.

        "mh" and "logit" pool the uncorrected counts, so with `correction=0` they still use 0.5 here.
        """
        return self.correction or 0.5 * (self.model in ("mh", "logit"))

    def _validate_combinations(self) -> None:
        """Raise InputError for an option that does not apply to `model` or `pooling`."""
        interval = None if self.interval == "wald" else self.interval
        cluster = None if self.cluster == NO_COLUMN else self.cluster
        thresholds = {"above": self.above, "breaks": tuple(self.breaks) or None, "rope": self.rope}
        priors = {name: getattr(self, name) for name in _PRIOR_OPTIONS}
        self._require_model(("random",), tau=self.tau, interval=interval)
        self._require_model(("random", "common", *BAYESIAN_MODELS), covariates=self.covariates or None)
        self._require_model(("random", "common", *BAYESIAN_MODELS), cluster=cluster)
        self._require_model(BAYESIAN_MODELS, pooling=self.pooling, **priors, **thresholds)
        if self.pooling == "none" and any(value is not None for value in thresholds.values()):
            above, breaks, rope = map(describe_option, thresholds)
            raise InputError(
                f"without pooling there is no mean effect for {above}, {breaks} or {rope} to ask about",
                option="pooling",
            )

    def _validate_values(self) -> None:
        if not 0.01 <= self.level <= 0.999999:
            raise _build_option_error(
                "level", f"is a share from 0.01 to 0.999999, such as 0.95, not {self.level:g}"
            )
        if not (self.correction == 0 or 1e-9 <= self.correction <= 10):
            raise _build_option_error(
                "correction", f"is 0 or a small count, such as 0.5, not {self.correction:g}"
            )
        thresholds = {"above": [self.above or 0], "breaks": self.breaks, "rope": self.rope or ()}
        for name, values in thresholds.items():
            if not all(map(math.isfinite, values)):
                above, breaks, rope = map(describe_option, thresholds)
                raise InputError(f"{above}, {breaks} and {rope} take finite numbers", option=name)
        if self.rope and len(self.rope) != 2:
            raise _build_option_error("rope", f"takes two numbers, not {len(self.rope)}")
        if self.rope and not self.rope[0] < self.rope[1]:
            raise _build_option_error("rope", "takes the lower end first")
        if self.favours is not None and (isinstance(self.favours, str) or len(self.favours) != 2):
            raise _build_option_error(
                "favours", "takes two names: what the left side favours, and what the right does"
            )
        if self.model in ("logit", "peto") and self.measure not in (None, "OR"):
            raise InputError(
                f"{describe_option('model', self.model)} estimates an odds ratio; "
                f"drop {describe_option('measure')}",
                option="measure",
            )

    def _require_model(self, models: tuple[str, ...], **values: object) -> None:
        """Raise InputError if any of `values` is not None, unless `model` is one of `models`."""
        for name, value in values.items():
            if value is not None and self.model not in models:
                alternatives = " or ".join(describe_option("model", model) for model in models)
                raise _build_option_error(
                    name, f"does not apply to {describe_option('model', self.model)}; use {alternatives}"
                )


def build_options(keywords: Mapping[str, Any]) -> EffectsOptions:
    """Check the types of the `keywords` of `analyse`, and normalise them."""
    values = dict(keywords)
    for name in (*OPTION_CHOICES, *_PRIOR_OPTIONS, *_TEXT_OPTIONS):
        validate_type(name, values[name], str | None, "a string")
    validate_type("correction", values["correction"], Real, "a number")
    validate_type("level", values["level"], Real, "a number")
    validate_type("above", values["above"], Real | None, "a number")
    validate_type("leave_one_out", values["leave_one_out"], int | np.bool_, "True or False")
    validate_type("columns", values["columns"], Mapping | None, "a mapping from role to header")
    for name in _LIST_OPTIONS:
        # A missing-value code may also be a number.
        item_type = object if name == "missing" else str
        items = [values[name]] if isinstance(values[name], str) else values[name]
        values[name] = _validate_items(name, items, item_type, "a string or a list of strings")
    values["breaks"] = _validate_items("breaks", values["breaks"], Real, "a list of numbers")
    if values["rope"] is not None:
        values["rope"] = _validate_items("rope", values["rope"], Real, "a pair of numbers")
    if values["favours"] is not None and not isinstance(values["favours"], str):
        values["favours"] = _validate_items("favours", values["favours"], object, "a pair of names")
    measure = values["measure"] and values["measure"].upper()
    values["measure"] = _MEASURE_BY_METAFOR_NAME.get(measure, measure)
    values["is_model_default"] = all(values[name] is None for name in ("model", "tau", "interval"))
    if values["model"] is None:
        values["model"] = "random"
    values["columns"] = dict(values["columns"] or {})
    _validate_items("columns", [*values["columns"], *values["columns"].values()], str, "a mapping of strings")
    return EffectsOptions(**values)


def _validate_items(name: str, items: Any, item_type: type, description: str) -> tuple[Any, ...]:
    """Return the argument `name` as a tuple, after checking that it is an iterable of `item_type`."""
    validate_type(name, items, Iterable, description)
    items = tuple(items)
    for item in items:
        validate_type(name, item, item_type, description)
    return items


def _build_option_error(name: str, predicate: str) -> InputError:
    """Return an error whose message is the option `name`, followed by `predicate`."""
    option = describe_option(name, flag="covariate") if name == "covariates" else describe_option(name)
    return InputError(f"{option} {predicate}", option=name)
