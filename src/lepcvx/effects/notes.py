"""Notes on the assumptions and adjustments behind a fit."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from lepcvx.effects.fit_data import BayesianData, ConventionalData, FitData
from lepcvx.effects.options import BAYESIAN_MODELS, NO_COLUMN, EffectsOptions
from lepcvx.effects.output.formatting import get_measure_name
from lepcvx.effects.studies import RATE_KINDS, EffectsDataset, Studies
from lepcvx.errors import describe_option
from lepcvx.estimators.effect_sizes import split_cells
from lepcvx.formats.tabular.table import format_list

# Peto's method is biased if the odds ratio, or the ratio of the arm sizes, exceeds this.
_MAX_PETO_RATIO = 3.0
_MIN_STUDIES_FOR_TAU = 5
# With fewer events, the normal approximation to a rate is poor.
_MIN_EVENTS_FOR_RATE = 5


def iter_fit_notes(fit: FitData, dataset: EffectsDataset, options: EffectsOptions) -> Iterator[str]:
    studies = fit.studies
    yield from _iter_zero_cell_notes(studies, options)
    yield from _iter_cluster_notes(dataset, options)
    if studies.measure in ("IR", "IRD"):
        yield "A rate is the number of events in one unit of the table's person-time."
    if len(studies.names) == 1:
        yield "There is only one study, so the result is its own and nothing is pooled."
    if fit.subgroup_test and (shared := find_shared_studies(fit.subgroups)):
        yield f"The test of subgroups takes them as independent, though they share: {format_list(shared)}."
    min_study_count = min((subgroup.studies.study_count for subgroup in fit.subgroups.values()), default=0)
    if fit.subgroup_test and options.model == "random" and min_study_count < _MIN_STUDIES_FOR_TAU:
        yield (
            f"A subgroup has fewer than {_MIN_STUDIES_FOR_TAU} studies, too few to show their spread, so the "
            "test of subgroups may find a difference too readily."
        )
    if isinstance(fit, ConventionalData) and studies.is_peto and studies.counts is not None:
        log_size_ratios = np.log(studies.counts[:, 1] / studies.counts[:, 3])
        if max(abs(fit.effect.estimate), np.abs(log_size_ratios) @ fit.weights) > np.log(_MAX_PETO_RATIO):
            yield (
                "Peto's method is biased for an effect this large or arms this unequal; "
                f"see {describe_option('model', 'mh')}."
            )
    if isinstance(fit, BayesianData):
        if studies.covariate_names:
            yield "The mean effect, and all that is said of it, holds where every covariate is 0."
        prior = fit.priors.mean
        if fit.mu and abs(fit.mu.median - prior.location) > 3 * prior.scale:
            name = get_measure_name(studies, analysed=True)
            yield f"The mean {name} lies over three SDs from its prior's centre, so the prior holds it back."


def find_shared_studies(subgroups: Mapping[str, FitData]) -> list[str]:
    """Return the names of the studies that are in more than one subgroup."""
    name_counts = Counter(name for fit in subgroups.values() for name in dict.fromkeys(fit.studies.names))
    return [name for name, count in name_counts.items() if count > 1]


def _iter_zero_cell_notes(studies: Studies, options: EffectsOptions) -> Iterator[str]:
    def format_names(row_mask: NDArray[np.bool_]) -> str:
        return format_list([studies.names[row] for row in np.flatnonzero(row_mask)])

    if studies.kind in RATE_KINDS:
        events = studies.raw_data[:, ::2]
        if not events.all() and studies.correction:
            names = format_names(~events.all(axis=1))
            yield f"Added {studies.correction:g} to the events of each arm in the rows with a zero: {names}."
        if np.median(events.min(axis=1)) < _MIN_EVENTS_FOR_RATE:
            yield (
                f"Half of the studies or more have an arm with fewer than {_MIN_EVENTS_FOR_RATE} events. "
                "Inverse-variance weights are then unreliable, and the pooled result can be biased."
            )
    if studies.counts is None or not studies.correction or studies.is_peto:
        return
    has_zero = (split_cells(studies.counts) == 0).any(axis=0)
    scope_by_model = {
        "mh": " (for their own estimates and Q only)",
        "logit": " (for their own estimates only)",
    }
    if options.corrects_pooled_ratio and studies.is_ratio and options.correction:
        scope_by_model["mh"] = f", as RevMan does ({describe_option('model', 'mh')} pools them uncorrected)"
    if has_zero.any():
        yield (
            f"Added {studies.correction:g} to each cell of the tables with a zero"
            f"{scope_by_model.get(options.model, '')}: {format_names(has_zero)}."
        )


def _iter_cluster_notes(dataset: EffectsDataset, options: EffectsOptions) -> Iterator[str]:
    studies = dataset.studies
    labels = studies.clusters or studies.names
    row_sets = dataset.subgroups.values() if dataset.overall_rows is None else [dataset.overall_rows]
    counters = (Counter(labels[row] for row in rows) for rows in row_sets)
    repeated = list(dict.fromkeys(name for counter in counters for name in counter if counter[name] > 1))
    if not repeated:
        return
    if studies.clusters is None:
        names = format_list(repeated)
        yield f"These have several rows, each taken as a study with its own subjects: {names}."
        return
    if studies.study_count == 1 and options.model not in BAYESIAN_MODELS:
        yield f"Every row is from {repeated[0]}, so the result describes that study and no other."
        return
    if studies.is_binomial:
        method = "The intervals allow for the likeness of a study's rows, by the sandwich estimate."
    elif options.has_three_levels:
        method = (
            "The model has three levels, with rows inside studies, and takes their errors as independent."
        )
    elif options.model in BAYESIAN_MODELS:
        method = "A study's rows share one true effect."
    else:
        method = "Each study's rows were first combined by inverse variance."
    hint = f"To count each row as a study, use {describe_option('cluster', NO_COLUMN)}."
    yield f"These have several rows: {format_list(repeated)}. {method} {hint}"
