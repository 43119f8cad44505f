"""The effect size of each table row, and its constructors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lepcvx.effects.studies import MEASURES_BY_KIND, RATIO_MEASURES, compute_effect_sizes
from lepcvx.errors import InputError, describe_option
from lepcvx.estimators.effect_sizes import split_cells
from lepcvx.estimators.numerics import FloatArray

# The kind of raw data in each table shape that has raw data with one study per row.
KIND_BY_SHAPE = {"cells": "counts", **{kind: kind for kind in MEASURES_BY_KIND}}


@dataclass(frozen=True, eq=False)
class RowEffects:
    """One effect per table row, on the analysis scale. Rows outside `usable_mask` are excluded later."""

    estimate: FloatArray
    variance: FloatArray
    # These four have the same meaning as in Studies.
    measure: str | None
    raw_data: FloatArray
    kind: str | None = None
    is_peto: bool = False
    # Whether the effects were computed from observed minus expected events.
    is_from_observed: bool = False
    notes: tuple[str, ...] = ()

    @property
    def usable_mask(self) -> np.ndarray:
        return np.isfinite(self.estimate) & np.isfinite(self.variance) & (self.variance > 0)

    def find_uninformative_rows(self) -> dict[str, np.ndarray]:
        """Return masks of the rows that say nothing about a ratio, keyed by their description.

        A continuity correction would give such a row an effect that depends only on the sizes of its arms.
        """
        if self.kind not in ("counts", "rates") or self.measure not in RATIO_MEASURES:
            return {}
        has_arms = (get_group_sizes(self.kind, self.raw_data) > 0).all(axis=1)
        masks = {"no events in either arm": has_arms & ~self.raw_data[:, ::2].any(axis=1)}
        if self.measure == "OR":
            masks["the event in every subject"] = has_arms & ~split_cells(self.raw_data)[1::2].any(axis=0)
        return masks

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def mask_rows(self, mask: np.ndarray) -> Self:
        """Return a copy whose estimate is NaN where `mask` is true."""
        return replace(self, estimate=np.where(mask, np.nan, self.estimate))

    @classmethod
    def from_raw_data(
        cls, kind: str, raw_data: FloatArray, measure: str | None, correction: float, is_peto: bool = False
    ) -> Self:
        """Compute effects on `measure`, by default the first of `MEASURES_BY_KIND[kind]`.

        `correction` is added to each cell of a 2x2 table that has a zero.
        """
        measure = measure or MEASURES_BY_KIND[kind][0]
        validate_measure(measure, MEASURES_BY_KIND[kind])
        estimate, variance = compute_effect_sizes(kind, raw_data, measure, correction, is_peto)
        effects = cls(estimate, variance, measure, raw_data, kind, is_peto and kind == "counts")
        # The correction would otherwise give a finite effect for an arm of size 0.
        return effects.mask_rows(get_group_sizes(kind, raw_data).min(axis=1) == 0)

    @classmethod
    def from_estimates(cls, estimate: FloatArray, variance: FloatArray, measure: str | None) -> Self:
        return cls(estimate, variance, measure, np.empty((len(estimate), 0)))

    @classmethod
    def from_observed(cls, values: FloatArray, measure: str) -> Self:
        """Compute log ratios from `values`, whose columns are O - E and its variance."""
        observed_minus_expected, variance = values.T
        with np.errstate(divide="ignore", invalid="ignore"):
            effects = cls.from_estimates(observed_minus_expected / variance, 1 / variance, measure)
        return replace(effects, is_from_observed=True)


def get_group_sizes(kind: str, raw_data: FloatArray) -> FloatArray:
    """Return the number of subjects, or for rates the person-time, with shape (rows, arms).

    An accuracy study counts as one group, because it may have only diseased or only healthy subjects.
    """
    if kind == "accuracy":
        return raw_data.sum(axis=1, keepdims=True)
    size_columns = {"counts": [1, 3], "rates": [1, 3], "means": [2, 5], "single means": [2]}
    return raw_data[:, size_columns.get(kind, [1])]


def validate_measure(measure: str | None, allowed_measures: Sequence[str]) -> None:
    """Raise InputError unless `measure` is None or one of `allowed_measures`."""
    if measure not in (None, *allowed_measures):
        raise InputError(
            f"this table gives {' or '.join(allowed_measures)}, not {measure}; "
            f"change {describe_option('measure')}",
            option="measure",
        )
