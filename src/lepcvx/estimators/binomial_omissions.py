"""Starting points for refitting the bivariate model without each study, from the fit to all of them."""

import numpy as np

from lepcvx.estimators.binomial import LikelihoodIterate, NewtonStart, find_local_maxima
from lepcvx.estimators.binomial_likelihood import (
    NODE_COUNTS,
    BinomialRows,
    integrate_rows,
    invert_information,
)
from lepcvx.estimators.binomial_profile import compute_marginal_profile
from lepcvx.estimators.numerics import FloatArray, IndexArray, find_grid_maxima

# With fewer studies, a search for the global maximum is quick, and any study may decide which one it is.
_MIN_STUDIES = 30
# An omission is searched in full if Newton's method predicts a larger increase in log likelihood than this.
_MAX_PREDICTED_INCREASE = 0.5
# A row gets the fewest of these nodes per axis that reproduce its log likelihood and score to the tolerance.
_REDUCED_NODE_COUNTS = (17, 13, 11, 9, 7)
_QUADRATURE_TOLERANCE = 1e-6
# Local maxima whose log likelihoods differ by less than this are the same one.
_SAME_MAXIMUM_TOLERANCE = 1e-4


def compute_omission_starts(
    events: FloatArray, non_events: FloatArray, study_index: IndexArray
) -> list[NewtonStart | None]:
    """Return a start for the fit without each study, or None if that fit needs a search for local maxima.

    A start is given if the likelihood has one maximum, which the omission moves little, and the profile of
    each outcome keeps one maximum. `events` and `non_events` have shape (rows, 2).
    """
    study_count = int(study_index.max()) + 1
    no_starts: list[NewtonStart | None] = [None] * study_count
    mixed_study_counts = [len(set(study_index[column > 0])) for column in (events * non_events).T]
    if min(mixed_study_counts) < _MIN_STUDIES:
        return no_starts
    data = BinomialRows(events, non_events, np.ones((len(events), 1)))
    optimum, *other_maxima = find_local_maxima(data)
    if any(optimum.value - other.value > _SAME_MAXIMUM_TOLERANCE for other in other_maxima):
        return no_starts

    # Element [study, row] is 1 if the fit without `study` includes `row`.
    inclusion = np.not_equal.outer(np.arange(study_count), study_index).astype(float)
    gradients = inclusion @ optimum.rows.scores
    steps = np.matvec(invert_information(np.tensordot(inclusion, optimum.rows.information, 1)), gradients)
    is_local = np.vecdot(steps, gradients) / 2 < _MAX_PREDICTED_INCREASE
    for outcome in range(2):
        is_local &= _has_unimodal_profile(data, outcome, inclusion)
    node_counts = _select_node_counts(optimum)
    return [
        NewtonStart(optimum.parameters + steps[study], node_counts[study_index != study])
        if is_local[study]
        else None
        for study in range(study_count)
    ]


def _has_unimodal_profile(data: BinomialRows, outcome: int, inclusion: FloatArray) -> list[bool]:
    """Return whether the profile of `outcome` has one maximum, for the rows in each row of `inclusion`."""
    marginal_data = BinomialRows(data.events[:, [outcome]], data.non_events[:, [outcome]], data.design)
    profiles = []
    for parameters in compute_marginal_profile(data, outcome).parameters:
        rows = integrate_rows(marginal_data, parameters, NODE_COUNTS[1], varies_cholesky=False)
        # One Newton step in the mean gives each omission's profile from the rows' terms.
        gradient = inclusion @ rows.scores[:, 0]
        information = inclusion @ rows.information[:, 0, 0]
        profiles.append(inclusion @ rows.values + gradient**2 / (2 * information))
    return [len(find_grid_maxima(profile)) == 1 for profile in np.transpose(profiles)]


def _select_node_counts(optimum: LikelihoodIterate) -> IndexArray:
    node_counts = np.full(len(optimum.rows.values), NODE_COUNTS[2])
    is_accurate = np.ones(len(node_counts), bool)
    for node_count in _REDUCED_NODE_COUNTS:
        rows = integrate_rows(optimum.data, optimum.parameters, node_count)
        errors = np.column_stack([rows.values - optimum.rows.values, rows.scores - optimum.rows.scores])
        is_accurate &= np.abs(errors).max(axis=1) < _QUADRATURE_TOLERANCE
        node_counts[is_accurate] = node_count
    return node_counts
