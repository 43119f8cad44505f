"""Read the effects of a table that has one effect per row."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.row_effects import KIND_BY_SHAPE, RowEffects, validate_measure
from lepcvx.effects.readers.values import parse_role, parse_values
from lepcvx.effects.studies import ANALYSIS_SCALE_NAMES, MEASURE_NAMES, MEASURES_BY_KIND, RATIO_MEASURES
from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.estimators.numerics import FloatArray
from lepcvx.formats.tabular.detect.rows import get_row_label
from lepcvx.formats.tabular.effect_columns import (
    LEVEL_PATTERN,
    ROLES_BY_SHAPE,
    is_ratio_heading,
    parse_measure_heading,
)
from lepcvx.formats.tabular.grid import GridRow
from lepcvx.formats.tabular.questions import Remedy, build_question
from lepcvx.formats.tabular.table import DataTable

# The width of an interval in standard errors, by its level in percent, as in the Cochrane Handbook.
_INTERVAL_WIDTHS = {"90": 3.29, "95": 3.92, "99": 5.15}
# A row gets a note if its `_compute_asymmetry` exceeds this.
_MAX_ASYMMETRY = 0.2
# A row is questioned if one side of its interval is this many times the other. Exact intervals are skewed
# on the linear scale, and much less so on the log scale.
_MAX_SIDE_RATIO = 8
_MAX_SIDE_RATIO_OF_LOGS = 3
# The kinds of raw data that may accompany precomputed estimates.
_RAW_EFFECT_KINDS = tuple(kind for kind in MEASURES_BY_KIND if kind != "accuracy")


def read_effects(
    table: DataTable,
    roles: Mapping[str, int],
    shape: str,
    options: EffectsOptions,
    *,
    allow_zero_variance: bool,
) -> RowEffects:
    """Return the effect of each row of `table`. The other parameters are as for `parse_values`."""
    values = parse_values(table, roles, shape, allow_zero_variance=allow_zero_variance)
    if shape in KIND_BY_SHAPE:
        return RowEffects.from_raw_data(
            KIND_BY_SHAPE[shape],
            values,
            options.measure,
            options.effective_correction,
            options.model == "peto",
        )
    if shape == "observed":
        validate_measure(options.measure, RATIO_MEASURES)
        return RowEffects.from_observed(values, options.measure or "RATIO")
    return _read_estimates(table, roles, shape, values, options)


def _read_estimates(
    table: DataTable, roles: Mapping[str, int], shape: str, values: FloatArray, options: EffectsOptions
) -> RowEffects:
    """Return the effects from `values`: estimates with standard errors, variances or limits."""
    heading = table.header[roles[ROLES_BY_SHAPE[shape][0]]]
    heading_measure = parse_measure_heading(heading)
    complete_rows = values[~np.isnan(values[:, 0])]
    # A column headed OR holds ratios, whichever role it was assigned.
    is_ratio = shape == "ratios" or (is_ratio_heading(heading) and (complete_rows[:, 0] > 0).all())
    default_measure = heading_measure or ("RATIO" if is_ratio else None)
    if default_measure == "RATIO":
        validate_measure(options.measure, RATIO_MEASURES)
    else:
        validate_measure(options.measure, [heading_measure] if heading_measure else list(MEASURE_NAMES))
    measure = options.measure or default_measure

    if shape in ("errors", "variances"):
        if is_ratio:
            raise InputError(
                f"{quote_excerpt(heading)} holds ratios, and their errors could be on either scale. "
                f"Give their lower and upper limits, or their logs, headed log{measure}, "
                "with the standard errors of those"
            )
        variance = values[:, 1] ** (2 if shape == "errors" else 1)
        effects = RowEffects.from_estimates(values[:, 0], variance, measure)
        if measure in ANALYSIS_SCALE_NAMES and not heading_measure:
            return effects.with_notes(f"Each estimate is read as a {ANALYSIS_SCALE_NAMES[measure]}.")
        return effects

    is_scale_declared = is_ratio or heading_measure or "estimate" in options.columns
    if not is_scale_declared and complete_rows.size and complete_rows.min() > 0:
        # A ratio's limits are symmetric on the log scale, and a difference's on the linear scale.
        log_asymmetry = _compute_asymmetry(np.log(complete_rows)).mean()
        is_ratio = log_asymmetry < _compute_asymmetry(complete_rows).mean() / 2
        if is_ratio != (measure in RATIO_MEASURES) and (is_ratio or measure):
            raise build_question(
                f"{quote_excerpt(heading)} may hold ratios",
                table.header.source,
                Remedy.from_role("If so", "ratio", heading),
                Remedy.from_role("If it holds differences or log ratios", "estimate", heading),
            )
    if is_ratio and shape == "limits":
        # Parsing them as ratios also validates that they are positive.
        values = parse_values(table, {**roles, "ratio": roles["estimate"]}, "ratios")
    values = np.log(values) if is_ratio else values
    columns = {role: roles[role] for role in ROLES_BY_SHAPE[shape]}
    for row in compress(table.rows, _compute_asymmetry(values) > _MAX_ASYMMETRY):
        _confirm_limits(table, row, columns, bool(is_ratio))
    return _convert_limits(table, roles["lower"], values, measure)


def _confirm_limits(table: DataTable, row: GridRow, columns: Mapping[str, int], is_ratio: bool) -> None:
    """Ask about limits that are too far off-centre for any rounding of the three numbers to explain."""
    numbers = [parse_role(table, row, columns, role) for role in columns]
    # An integer has no recorded rounding.
    roundings = np.array([float(number.rounding or 0.5) for number in numbers])
    roundings[[not number.rounding for number in numbers]] = roundings.min()
    values = np.array([float(number.value) for number in numbers])
    max_side_ratio = _MAX_SIDE_RATIO_OF_LOGS if is_ratio else _MAX_SIDE_RATIO
    for direction in (1, -1):
        # This rounding shortens one side of the interval as far as possible, and lengthens the other.
        shifted = values + direction * roundings * [-1, 1, 1]
        estimate, lower, upper = np.log(shifted.clip(min=1e-300)) if is_ratio else shifted
        long_side, short_side = (estimate - lower, upper - estimate)[::direction]
        if long_side > max_side_ratio * short_side and not table.has_label(row, table.options.keep_rows):
            label = get_row_label(table, row)
            raise build_question(
                f"{values[0]:g} is far from the centre of its limits, {values[1]:g} to {values[2]:g}, "
                "so one of them may be a typing error",
                row.source,
                *([Remedy("If they are as published", "keep_rows", [label])] if label else []),
                advice="Otherwise correct it",
            )


def _convert_limits(
    table: DataTable, lower_column: int, values: FloatArray, measure: str | None
) -> RowEffects:
    """Return the effects from `values`, whose columns are the estimate and limits on the analysis scale."""
    level_match = LEVEL_PATTERN.search(table.header[lower_column])
    width = _INTERVAL_WIDTHS[level_match[1] if level_match else "95"]
    estimate, lower, upper = values.T
    effects = RowEffects.from_estimates(estimate, ((upper - lower) / width) ** 2, measure)
    if asymmetric_rows := list(compress(table.rows, _compute_asymmetry(values) > _MAX_ASYMMETRY)):
        row_list = table.format_rows(asymmetric_rows)
        return effects.with_notes(
            f"Check these rows, whose estimate is off-centre in its limits: {row_list}."
        )
    return effects


def _compute_asymmetry(values: FloatArray) -> FloatArray:
    """Return each estimate's distance from the midpoint of its limits, relative to their width."""
    estimate, lower, upper = values.T
    return np.abs(estimate - (lower + upper) / 2) / (upper - lower)


def apply_redundant_columns(
    effects: RowEffects, table: DataTable, roles: Mapping[str, int], shapes: Sequence[str]
) -> RowEffects:
    """Handle a table that gives its effects twice: note which were used, and infer an unknown measure.

    `effects` were read from `shapes[0]`. The remaining `shapes` are those that the table also contains.
    """
    if "ratio" in roles and not effects.measure:
        effects = replace(effects, measure=_infer_measure_from_ratios(effects, table, roles["ratio"]))
    if effects.kind in ("counts", "proportions") and (
        rate_shapes := [shape for shape in shapes if "rates" in shape]
    ):
        option = describe_option("measure", "IR" if rate_shapes[0] == "single rates" else "IRR")
        effects = effects.with_notes(f"The person-time was not used. To pool rates, use {option}.")
    raw_shape = next((shape for shape in shapes if KIND_BY_SHAPE.get(shape) in _RAW_EFFECT_KINDS), None)
    if not raw_shape or {"errors", "variances"}.isdisjoint(shapes):
        return effects
    if shapes[0] == raw_shape:
        return effects.with_notes(
            "The effects were computed from the raw data, not taken from the estimates beside them."
        )
    kind = KIND_BY_SHAPE[raw_shape]
    raw_data = parse_values(table, roles, raw_shape)
    if not effects.measure:
        effects = replace(effects, measure=_infer_measure_from_raw_data(effects, kind, raw_data))
    headings = " and ".join(table.header[roles[role]] for role in ROLES_BY_SHAPE[shapes[0]])
    return effects.with_notes(
        f"Used {headings} as given, and not the raw data beside them. "
        f"To compute effects from those, use {describe_option('measure', MEASURES_BY_KIND[kind][0])}."
    )


def _infer_measure_from_ratios(effects: RowEffects, table: DataTable, column: int) -> str | None:
    """Return the measure of the ratios in `column` if the estimates are their logarithms."""
    with suppress(InputError):
        ratios = [float(table.grid.parse_number(row, column, "")) for row in table.rows]
        if np.allclose(np.exp(effects.estimate.clip(max=100)), ratios, rtol=0.02, atol=0.006):
            return parse_measure_heading(table.header[column]) or "RATIO"
    return None


def _infer_measure_from_raw_data(effects: RowEffects, kind: str, raw_data: FloatArray) -> str | None:
    """Return the measure on which `raw_data` reproduces the estimates. The variances break a tie."""
    variance_errors: dict[str, float] = {}
    for measure in MEASURES_BY_KIND[kind]:
        candidate = RowEffects.from_raw_data(kind, raw_data, measure, 0.5)
        usable = effects.usable_mask & candidate.usable_mask
        tolerance = 0.006 + 0.01 * np.abs(candidate.estimate[usable])
        is_close = np.abs(candidate.estimate - effects.estimate)[usable] <= tolerance
        # Not every row must match, because those with a zero cell may have had another correction.
        if is_close.size and is_close.mean() >= 0.8:
            variance_ratios = candidate.variance[usable] / effects.variance[usable]
            variance_errors[measure] = np.median(np.abs(np.log(variance_ratios)))
    return min(variance_errors, key=variance_errors.__getitem__, default=None)
