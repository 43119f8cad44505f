"""Choose among the table shapes that a header matches. ROLES_BY_SHAPE defines the shapes."""

from collections.abc import Mapping, Sequence

from lepcvx.effects.options import EffectsOptions
from lepcvx.effects.readers.row_effects import KIND_BY_SHAPE
from lepcvx.effects.studies import MEASURES_BY_KIND
from lepcvx.formats.tabular.effect_columns import ROLES_BY_SHAPE, contains_correlations
from lepcvx.formats.tabular.table import DataTable

# Shapes in which a study spans several rows.
LONG_SHAPES = ("arm counts", "arm means", "arm rates", "subjects")
# The name of each shape in the `shape` option and in `lepcvx inspect`.
SHAPE_NAMES = {
    "counts": "two-arm-counts",
    "cells": "two-arm-cells",
    "means": "two-arm-means",
    "rates": "two-arm-rates",
    "arm counts": "arm-counts",
    "arm means": "arm-means",
    "arm rates": "arm-rates",
    "subjects": "arm-subjects",
    "errors": "standard-errors",
    "variances": "variances",
    "limits": "estimate-limits",
    "ratios": "ratio-estimates",
    "observed": "observed-expected",
    "correlations": "correlations",
    "proportions": "proportions",
    "single means": "single-means",
    "single rates": "single-rates",
    "accuracy": "accuracy",
}
_SHAPE_DESCRIPTIONS = {
    "errors": "estimates with standard errors",
    "variances": "estimates with variances",
    "counts": "events in two arms",
    "cells": "events in two arms",
    "means": "means in two arms",
    "observed": "observed less expected events",
    "ratios": "ratios with limits",
    "limits": "estimates with limits",
    "arm counts": "events with an arm to a row",
    "arm means": "means with an arm to a row",
    "arm rates": "events and person-time with an arm to a row",
    "rates": "events and person-time in two arms",
    "single rates": "events and person-time in one group",
    "single means": "means of one group",
    "accuracy": "test accuracy",
}
# Values in these columns do not identify a shape. In a RevMan export all shapes share the arm sizes,
# and a standard error or variance may be stale.
_UNINFORMATIVE_ROLES = ("n1", "n2", "se", "variance")


def describe_shape(shape: str) -> str:
    return _SHAPE_DESCRIPTIONS.get(shape, shape)


def rank_shapes(
    table: DataTable, roles: Mapping[str, int], header_shapes: Sequence[str], options: EffectsOptions
) -> list[str]:
    """Return those of `header_shapes` for which `table` has data, with the one to read first."""

    def has_data(shape: str) -> bool:
        if shape == "accuracy":
            return True
        if shape == "correlations" and roles["r"] == roles.get("events"):
            return contains_correlations(table.rows, roles["r"])
        if shape in ("arm counts", "arm means", "arm rates") and len(header_shapes) > 1:
            return (
                bool(options.control)
                or "arm" in options.columns
                or len(set(table.list_study_names(forward_fill=True))) < len(table.rows)
            )
        # RevMan writes blanks or zeros in the columns of the shapes that an outcome does not use.
        columns = [roles[role] for role in ROLES_BY_SHAPE[shape] if role not in _UNINFORMATIVE_ROLES]
        cells = (row[column] for row in table.rows for column in columns)
        return any(cell.strip("0.,") and not table.is_blank(cell) for cell in cells)

    shapes = list(filter(has_data, header_shapes)) or sorted(
        header_shapes, key=lambda shape: shape != "counts"
    )
    # If the options call for a measure, prefer raw data from which it can be computed.
    measure = "OR" if options.needs_counts else options.measure
    kinds = {**KIND_BY_SHAPE, "arm counts": "counts", "arm means": "means", "arm rates": "rates"}
    return sorted(shapes, key=lambda shape: measure not in MEASURES_BY_KIND.get(kinds.get(shape, ""), ()))
