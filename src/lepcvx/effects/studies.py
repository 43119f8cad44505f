"""The rows of an effects table: their effect sizes, raw data and grouping into studies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lepcvx.errors import Source
from lepcvx.estimators.effect_sizes import (
    compute_count_effects,
    compute_log_odds,
    compute_mean_effects,
    compute_peto_effects,
    compute_rate_effects,
)
from lepcvx.estimators.numerics import FloatArray, IndexArray
from lepcvx.estimators.observations import ObservedEffects, find_study_level_columns

MEASURE_NAMES = {
    "OR": "odds ratio",
    "RR": "risk ratio",
    "RD": "risk difference",
    "MD": "mean difference",
    "SMD": "standardised mean difference",
    "HR": "hazard ratio",
    "IRR": "rate ratio",
    "IRD": "rate difference",
    "RATIO": "ratio",
    "MEAN": "mean",
    "IR": "incidence rate",
    "PROPORTION": "proportion",
    "CORRELATION": "correlation",
    "ACCURACY": "sensitivity and specificity",
}
RATIO_MEASURES = ("OR", "RR", "HR", "IRR", "RATIO")
# These describe one group, so they have no null value to test.
SINGLE_ARM_MEASURES = ("PROPORTION", "MEAN", "IR")
# For the measures that are transformed before they are pooled.
ANALYSIS_SCALE_NAMES = {
    **{measure: f"log {MEASURE_NAMES[measure]}" for measure in RATIO_MEASURES},
    "IR": "log incidence rate",
    "PROPORTION": "log odds",
    "CORRELATION": "Fisher's z",
}
# The measures that each kind of raw data supports, with the default first.
MEASURES_BY_KIND = {
    "counts": ("OR", "RR", "RD"),
    "means": ("MD", "SMD"),
    "rates": ("IRR", "IRD"),
    "single means": ("MEAN",),
    "single rates": ("IR",),
    "proportions": ("PROPORTION",),
    "correlations": ("CORRELATION",),
    "accuracy": ("ACCURACY",),
}
# The kinds of raw data that give each arm's events and person-time.
RATE_KINDS = ("rates", "single rates")


@dataclass(frozen=True, eq=False, repr=False)
class Studies:
    """One effect size per row, on the scale that ANALYSIS_SCALE_NAMES gives for its measure."""

    names: tuple[str, ...]
    estimate: FloatArray
    variance: FloatArray
    # None if the table gives estimates without naming their measure.
    measure: str | None
    # Shape (rows, len(covariate_names)).
    covariates: FloatArray
    # Each row's line in the table, which identifies the row.
    line_numbers: tuple[int, ...]
    # The uncorrected data behind the effect sizes, and their kind: a key of MEASURES_BY_KIND.
    # Counts are the treated arm's events and total, then the control arm's. Accuracy is TP, FP, FN, TN.
    raw_data: FloatArray
    kind: str | None = None
    covariate_names: tuple[str, ...] = ()
    # Rows with the same label come from one study. None if every row is a separate study.
    clusters: tuple[str, ...] | None = None
    # The continuity correction that was added to each cell of a table with a zero.
    correction: float = 0.0
    # Whether the odds ratios are Peto's.
    is_peto: bool = False
    # Whether the table is a RevMan export, whose effect sizes follow RevMan's formulas.
    is_revman: bool = False
    # The table's header line, for errors about the whole table.
    source: Source | None = None
    # The name of the outcome, if the table gives one.
    title: str = ""
    # The labels of the two arms, and of the two sides of a forest plot.
    arm_labels: tuple[str, str] = ("Treatment", "Control")
    side_labels: tuple[str, str] | None = None

    def __repr__(self) -> str:
        return f"<Studies rows={len(self.names)} measure={self.measure}>"

    @property
    def is_ratio(self) -> bool:
        return self.measure in RATIO_MEASURES

    @property
    def is_log_scale(self) -> bool:
        return self.is_ratio or self.measure == "IR"

    @property
    def has_null_value(self) -> bool:
        return self.measure not in SINGLE_ARM_MEASURES

    @property
    def has_dependent_errors(self) -> bool:
        """Whether each standard error is a function of its estimate, which makes any funnel asymmetric."""
        return self.is_binomial or self.measure == "IR"

    @property
    def counts(self) -> FloatArray | None:
        return self.raw_data if self.kind == "counts" else None

    @property
    def study_count(self) -> int:
        """The number of studies, each of which may have several rows."""
        return len(self.names if self.clusters is None else set(self.clusters))

    @property
    def is_binomial(self) -> bool:
        return self.kind in ("proportions", "accuracy")

    @property
    def is_nested(self) -> bool:
        """Whether there are several studies, and at least one of them has several rows."""
        return 1 < self.study_count < len(self.names)

    def group_rows(self) -> tuple[tuple[str, ...], IndexArray]:
        """Return the name of each study, and the index of each row's study."""
        if self.clusters is None:
            return self.names, np.arange(len(self.names))
        index_by_name = {name: index for index, name in enumerate(dict.fromkeys(self.clusters))}
        return tuple(index_by_name), np.array([index_by_name[name] for name in self.clusters])

    def find_study_level_covariates(self) -> list[bool]:
        """Return whether each covariate is constant within every study."""
        return find_study_level_columns(self.covariates, self.group_rows()[1])

    def merge_clusters(self) -> Studies:
        """Return one row per study: the inverse-variance mean of its rows."""
        if self.clusters is None:
            return self
        names, study_index = self.group_rows()
        variance = 1 / np.bincount(study_index, 1 / self.variance)
        weights = variance[study_index] / self.variance
        columns = np.column_stack([self.estimate, self.covariates]).T
        means = np.column_stack([np.bincount(study_index, weights * column) for column in columns])
        return replace(
            self.select_rows(np.unique(study_index, return_index=True)[1]),
            names=names,
            clusters=None,
            kind=None,
            estimate=means[:, 0],
            variance=variance,
            covariates=means[:, 1:],
        )

    def select_rows(self, rows: IndexArray) -> Studies:
        row_list = rows.tolist()
        return replace(
            self,
            names=tuple(self.names[row] for row in row_list),
            line_numbers=tuple(self.line_numbers[row] for row in row_list),
            clusters=self.clusters and tuple(self.clusters[row] for row in row_list),
            estimate=self.estimate[rows],
            variance=self.variance[rows],
            covariates=self.covariates[rows],
            raw_data=self.raw_data[rows],
        )

    def to_observed_effects(self) -> ObservedEffects:
        """Return the arrays that `lepcvx.estimators` takes."""
        study_index = self.group_rows()[1] if self.is_nested else None
        return ObservedEffects(
            self.estimate, self.variance, self.covariates, self.covariate_names, study_index
        )


@dataclass(frozen=True)
class EffectsDataset:
    """Every usable row of a table, and which rows are pooled together."""

    studies: Studies
    # The rows of the overall effect, or None if the subgroups are not to be combined.
    overall_rows: IndexArray | None
    subgroups: dict[str, IndexArray]
    # How the table was read, in one line.
    input_description: str
    notes: tuple[str, ...]
    # The fields of EffectsOptions that the table sets: a RevMan export may name its model.
    option_overrides: Mapping[str, Any]


def compute_effect_sizes(
    kind: str, raw_data: FloatArray, measure: str | None, correction: float, is_peto: bool
) -> tuple[FloatArray, FloatArray]:
    """Return each row's estimate and variance. They are not finite where a zero leaves them undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if kind == "counts" and is_peto:
            return compute_peto_effects(raw_data)
        if kind == "counts":
            return compute_count_effects(raw_data, measure or "", correction)
        if kind == "means":
            return compute_mean_effects(raw_data, measure or "")
        if kind in RATE_KINDS:
            return compute_rate_effects(raw_data, measure or "", correction)
        if kind == "single means":
            means, sds, sizes = raw_data.T
            return means, sds**2 / sizes
        if kind == "correlations":
            return np.arctanh(raw_data[:, 0]), 1 / (raw_data[:, 1] - 3)
    # The binomial models are fitted to the counts. These effect sizes serve only Q and the funnel plot.
    if kind == "accuracy":
        tp, fp, fn, tn = raw_data.T
        return compute_count_effects(np.column_stack([tp, tp + fp, fn, fn + tn]), "OR", 0.5)
    return compute_log_odds(raw_data[:, 0], raw_data[:, 1])
