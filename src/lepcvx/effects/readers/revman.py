"""Read the effects of one outcome of a RevMan export, on the measure that the review used.

RevMan 5 declares the data type and the measure. RevMan Web exports only each study's effect and weight,
so there the measure is inferred by `revman_candidates`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.outcomes import OutcomeRows
from lepcvx.effects.readers.revman_candidates import (
    SWAPPED_EVENTS_NOTE,
    ReportedEffects,
    compute_count_effects,
    compute_log_or_nan,
    compute_mean_effects,
    iter_candidates,
    select_candidate,
)
from lepcvx.effects.readers.revman_metadata import EFFECT_HEADINGS, get_setting, parse_numeric_column
from lepcvx.effects.readers.row_effects import RowEffects, validate_measure
from lepcvx.effects.readers.values import parse_values
from lepcvx.effects.studies import MEASURE_NAMES, MEASURES_BY_KIND, RATIO_MEASURES
from lepcvx.errors import InputError, describe_option, quote_excerpt
from lepcvx.estimators.numerics import FloatArray
from lepcvx.formats.names import BOOLEAN_SPELLINGS
from lepcvx.formats.tabular.cells import normalize_heading, normalize_value
from lepcvx.formats.tabular.effect_columns import ROLES_BY_SHAPE, parse_measure_heading
from lepcvx.formats.tabular.table import DataTable

# Keyed by the first three letters of the data type. RevMan 5 fills unused columns with zeros, so only
# this setting identifies the columns that hold data.
_SHAPE_BY_DATA_TYPE = {
    "dic": "counts",
    "con": "means",
    **dict.fromkeys(["ipd", "oev", "oea"], "observed"),
    **dict.fromkeys(["iv", "inv", "gen", "giv"], "errors"),
}
_REVMAN_SHAPES = ("counts", "means", "errors", "observed")


def read_revman_effects(
    table: DataTable,
    roles: Mapping[str, int],
    shapes: Sequence[str],
    outcome: OutcomeRows,
    options: EffectsOptions,
) -> RowEffects | None:
    """Return the effects on the review's measure, or on the one that `options` requests.

    `shapes` are those whose columns the header has. Returns None if the measure is neither declared nor
    inferable, because the export reports no effects.
    """
    data_type = get_setting(table, outcome, "Data Type")
    if data_type:
        shapes = [_resolve_declared_shape(data_type, shapes)]
    values_by_shape, parse_errors = _parse_shapes(table, roles, shapes)
    reported = _parse_reported_effects(table)
    if data_type:
        effects = _compute_declared_effects(table, outcome, values_by_shape, reported)
    elif np.isnan(reported.estimate).all() or not values_by_shape:
        return None
    else:
        effects = _infer_effects(table, values_by_shape, reported, parse_errors)
    return _apply_requested_measure(effects, options)


def _resolve_declared_shape(data_type: str, available_shapes: Sequence[str]) -> str:
    shape = _SHAPE_BY_DATA_TYPE.get(normalize_heading(data_type)[:3])
    if shape is None:
        raise InputError(
            f"the data type is {quote_excerpt(data_type)}; only DIC, CON, IV and IPD can be analysed"
        )
    if shape not in available_shapes:
        raise InputError(f"the export lacks this outcome's columns ({' '.join(ROLES_BY_SHAPE[shape])})")
    return shape


def _parse_shapes(
    table: DataTable, roles: Mapping[str, int], shapes: Sequence[str]
) -> tuple[dict[str, FloatArray], list[InputError]]:
    """Return the values of each of `shapes` that parses, and the errors of the others.

    RevMan retains stale values in columns that an analysis no longer uses, so an error is raised only if
    no shape parses.
    """
    values_by_shape = {}
    errors = []
    for shape in _REVMAN_SHAPES:
        if shape in shapes:
            try:
                values_by_shape[shape] = parse_values(table, roles, shape, allow_zero_variance=True)
            except InputError as error:
                errors.append(error)
    if errors and not values_by_shape:
        raise errors[0]
    return values_by_shape, errors


def _parse_reported_effects(table: DataTable) -> ReportedEffects:
    estimate, rounding_error = parse_numeric_column(table, *EFFECT_HEADINGS)
    limits = np.array([parse_numeric_column(table, heading)[0] for heading in ("CI start", "CI end")])
    # A study that RevMan could not estimate has blanks or zeros in all three columns.
    estimate[limits[0] == limits[1]] = np.nan
    return ReportedEffects(estimate, rounding_error, limits)


def _infer_effects(
    table: DataTable,
    values_by_shape: Mapping[str, FloatArray],
    reported: ReportedEffects,
    parse_errors: Sequence[InputError],
) -> RowEffects:
    """Return the candidate that reproduces every reported effect of a RevMan Web export."""
    effects, mismatch_mask = select_candidate(list(iter_candidates(values_by_shape)), reported)
    if mismatch_mask.any():
        if parse_errors:
            raise parse_errors[0]
        index = int(mismatch_mask.argmax())
        raise InputError(
            "no measure that RevMan offers turns this study's data into its Mean of "
            f"{reported.estimate[index]:g}. Export it again or, if you changed the data, "
            f"delete the Mean column and give {describe_option('measure')}",
            table.rows[index].source,
        )
    return effects if effects.kind == "counts" else effects.mask_rows(np.isnan(reported.estimate))


def _compute_declared_effects(
    table: DataTable,
    outcome: OutcomeRows,
    values_by_shape: Mapping[str, FloatArray],
    reported: ReportedEffects,
) -> RowEffects:
    """Return the effects under the settings of a RevMan 5 export. `values_by_shape` has one item."""
    ((shape, values),) = values_by_shape.items()
    measure_setting = get_setting(table, outcome, "Effect Measure")
    measure = parse_measure_heading(measure_setting)
    if measure is None and "ratio" in measure_setting.casefold():
        measure = "RATIO"
    if shape == "observed":
        return RowEffects.from_observed(values, measure if measure in RATIO_MEASURES else "RATIO")
    if shape == "errors":
        is_log_scale = _get_boolean_setting(table, outcome, ("entereddataareonlogscale", "logscale"))
        return _convert_generic_estimates(values, reported.limits, measure, bool(is_log_scale))

    method_settings = (measure_setting + get_setting(table, outcome, "Statistical Method")).casefold()
    is_peto = "peto" in method_settings and shape == "counts" and measure not in ("RR", "RD")
    is_swapped = _get_boolean_setting(table, outcome, ("swapevent",)) if shape == "counts" else None
    # The reported effects determine whatever the settings leave unspecified.
    candidates = [
        candidate
        for candidate in iter_candidates(values_by_shape)
        if (measure == candidate.measure or measure not in MEASURES_BY_KIND[shape])
        and candidate.is_peto == is_peto
        and is_swapped in (None, SWAPPED_EVENTS_NOTE in candidate.notes)
    ]
    effects, mismatch_mask = select_candidate(candidates, reported)
    if mismatched_rows := list(compress(table.rows, mismatch_mask & effects.usable_mask)):
        return effects.with_notes(
            "The data do not give the export's own effect, and the data were used: "
            f"{table.format_rows(mismatched_rows)}."
        )
    return effects


def _get_boolean_setting(
    table: DataTable, outcome: OutcomeRows, key_prefixes: tuple[str, ...]
) -> bool | None:
    """Return the setting whose column key starts with one of `key_prefixes`, or None if it is unset."""
    keys = [key for key in table.header.keys if key.startswith(key_prefixes)]
    value = BOOLEAN_SPELLINGS.get(normalize_value(get_setting(table, outcome, *keys)))
    return None if value is None else value == "true"


def _convert_generic_estimates(
    values: FloatArray, limits: FloatArray, measure: str | None, is_log_scale: bool
) -> RowEffects:
    """Return the effects of a generic inverse-variance outcome, whose estimates may be ratios or logs.

    values: columns of estimates and standard errors.
    limits: the reported limits, with shape (2, rows).
    is_log_scale: RevMan's setting that the data were entered as logarithms.
    """
    estimate, se = values.T
    log_estimate = compute_log_or_nan(estimate)
    if measure not in (None, *RATIO_MEASURES):
        is_ratio = False
    elif np.isnan(limits).all():
        is_ratio = bool(measure and not is_log_scale and (estimate[se > 0] > 0).all())
    else:
        # A ratio is the geometric mean of its limits, and a log ratio is not.
        log_asymmetry = np.abs(compute_log_or_nan(limits).mean(axis=0) - log_estimate)
        linear_asymmetry = np.abs(limits.mean(axis=0) - estimate) / np.exp(log_estimate)
        is_ratio = bool(np.mean((log_asymmetry < np.minimum(linear_asymmetry, 0.05))[se > 0]) > 0.5)
    measure = measure or ("RATIO" if is_ratio or is_log_scale else None)
    return RowEffects.from_estimates(log_estimate if is_ratio else estimate, se**2, measure)


def _apply_requested_measure(effects: RowEffects, options: EffectsOptions) -> RowEffects:
    """Recompute the review's `effects` as `options` requires, and note which measure the review used."""
    if effects.kind is None:
        return _label_estimates(effects, options.measure)
    measure = options.measure or ("OR" if options.model in ("logit", "peto") else effects.measure)
    if effects.kind == "means":
        result = compute_mean_effects(effects.raw_data, measure).mask_rows(np.isnan(effects.estimate))
    else:
        inherits_peto = effects.is_peto and not options.measure and not options.needs_counts
        is_peto = options.model == "peto" or inherits_peto
        result = compute_count_effects(
            effects.raw_data, measure, options.effective_correction, is_peto=is_peto
        )
    review_measure = "Peto odds ratio" if effects.is_peto else MEASURE_NAMES.get(effects.measure or "")
    if (result.measure, result.is_peto) == (effects.measure, effects.is_peto):
        return result.with_notes(f"The measure is the review's own: the {review_measure}.", *effects.notes)
    return result.with_notes(f"The review used another measure: the {review_measure}.", *effects.notes)


def _label_estimates(effects: RowEffects, requested_measure: str | None) -> RowEffects:
    """Apply `requested_measure` to effects without raw data, for which it is only a label."""
    if effects.measure is not None and effects.measure != "RATIO":
        validate_measure(requested_measure, [effects.measure])
        return effects
    is_ratio = effects.measure == "RATIO"
    validate_measure(requested_measure, RATIO_MEASURES if is_ratio else ("MD", "SMD", "RD"))
    if requested_measure:
        return replace(effects, measure=requested_measure)
    return effects.with_notes(
        f"The export does not say which {'ratio' if is_ratio else 'difference'} this is. "
        f"Name it, as in {describe_option('measure', 'HR' if is_ratio else 'MD')}."
    )
