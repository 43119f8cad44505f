"""Select the model that a RevMan export names, if the options select none."""

import re
from collections.abc import Mapping
from typing import Any

from lepcvx.effects.options import NO_COLUMN, EffectsOptions
from lepcvx.effects.readers.outcomes import OutcomeRows, get_optional_cell
from lepcvx.errors import describe_option
from lepcvx.formats.tabular.effect_columns import parse_measure_heading
from lepcvx.formats.tabular.table import DataTable

_SETTING_HEADINGS = ("Data Type", "Statistical Method", "Effect Measure", "Analysis Model")
_MODEL_DESCRIPTIONS = {
    "random": "random effects by DerSimonian-Laird, with a Wald interval",
    "common": "a fixed effect by inverse variance",
    "mh": "a fixed effect by Mantel-Haenszel",
    "peto": "a fixed effect by Peto's method",
}
_MANTEL_HAENSZEL_PATTERN = re.compile(r"\bm\W?h\b|mantel")
_INVERSE_VARIANCE_PATTERN = re.compile(r"\biv\b|inverse")


def select_review_model(
    table: DataTable, outcome: OutcomeRows, options: EffectsOptions
) -> tuple[Mapping[str, Any], list[str]]:
    """Return the fields of `options` to replace so that they select the review's model, and notes."""
    if not options.is_model_default:
        return {}, []
    row = outcome.settings_row or outcome.rows[0]
    data_type, method, measure, model_setting = (
        get_optional_cell(row, table.header.find_column([heading])).casefold()
        for heading in _SETTING_HEADINGS
    )
    settings = f"{method} {measure} {model_setting}"
    model = _parse_model(data_type, settings)
    if model is None:
        note = (
            "The export does not name the review's model. RevMan's usual ones are "
            f"{describe_option('model', 'mh')}, {describe_option('model', 'common')}, and "
            f"{describe_option('tau', 'dl')} with {describe_option('interval', 'wald')}."
        )
        return {}, [note]
    description = _MODEL_DESCRIPTIONS[model]
    measure = options.measure or parse_measure_heading(measure) or "OR"
    has_clusters = options.cluster not in (None, NO_COLUMN)
    if options.covariates or has_clusters or (model == "peto" and measure != "OR"):
        return {}, [f"The review's model was not used, as it does not take these options: {description}."]

    # RevMan counts every row as a study, and corrects zero cells before it pools ratios by Mantel-Haenszel.
    overrides: dict[str, Any] = {"model": model, "cluster": NO_COLUMN, "corrects_pooled_ratio": model == "mh"}
    note = f"The model is the review's own: {description}."
    if model == "random":
        overrides |= {"tau": "dl", "interval": "wald"}
        if _MANTEL_HAENSZEL_PATTERN.search(settings):
            note += " RevMan centres Q on the Mantel-Haenszel estimate, so its total can differ slightly."
    elif model == "mh" and measure == "RD":
        note += " The variance is Sato's, so RevMan's interval can differ slightly."
    return overrides, [f"{note} For random effects by REML, use {describe_option('model', 'random')}."]


def _parse_model(data_type: str, settings: str) -> str | None:
    """Return the value of the `model` option that the lower-case `settings` name, or None."""
    has_counts = data_type.startswith("dic")
    if "peto" in settings:
        # With O - E and its variance, Peto's method is inverse-variance pooling.
        return "peto" if has_counts else "common"
    if "random" in settings:
        return "random"
    if "fixed" not in settings:
        return None
    return "mh" if has_counts and not _INVERSE_VARIANCE_PATTERN.search(settings) else "common"
