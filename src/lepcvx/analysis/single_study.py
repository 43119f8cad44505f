"""The range, interval and counts of a quantity in each study alone, for a forest plot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from lepcvx.analysis.comparisons.counts import EventCounter
from lepcvx.analysis.problem import PoolingProblem, get_quantity_scopes
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.evidence import Quantity
from lepcvx.model.domain import Scope
from lepcvx.model.model import Model, get_rule_scopes
from lepcvx.summary import StudyAnswer, ignore_progress

# With more probabilities in the quantity, as in an area under a curve, the interval of a study's range takes
# seconds, and no plot shows it.
MAX_PROFILED_LEAVES = 4


def iter_study_answers(
    problem: PoolingProblem, quantity: Quantity, weights: dict[int, float] | None
) -> Iterator[tuple[int, StudyAnswer]]:
    """Yield the index and the answer of each study that is informative about `quantity`.

    A study is skipped if it allows every value or excludes the condition. `weights` is keyed by study index.
    """
    model = problem.model
    domain = model.domain
    function = QuantityFunction(quantity)
    scopes = get_quantity_scopes(domain, quantity)
    options = replace(problem.options, bias=0.0, method="conic", tie_break="maxent", progress=ignore_progress)
    critical_value = float(chdtri(1, 1 - options.level))
    leaf_scopes = [
        (domain.get_scope([leaf.event]), domain.get_scope([leaf.given])) for leaf in function.leaves
    ]
    event_counts = EventCounter(problem, function.leaves).count_by_study()
    study_indices = np.unique(model.parts.study_indices).tolist()
    for completed_count, study_index in enumerate(study_indices):
        problem.options.progress("Taking each study alone", completed_count, len(study_indices))
        part_indices = _find_relevant_parts(model, study_index, leaf_scopes)
        if not part_indices:
            continue
        study_problem = PoolingProblem(model.extract_submodel(part_indices, scopes), options)
        quantity_range = study_problem.compute_range(quantity)
        counts = event_counts[study_index].to_integer_pairs() if study_index in event_counts else None
        weight = None if weights is None else weights.get(study_index, 0.0)
        full_span = function.scale.low, function.scale.high
        if quantity_range and quantity_range.span != full_span:
            interval = None
            if quantity_range.is_fixed or len(function.leaves) <= MAX_PROFILED_LEAVES:
                interval = study_problem.compute_sampling_interval(quantity, critical_value)
            yield study_index, StudyAnswer(quantity_range.span, interval, counts, weight)
        elif not quantity_range:
            # An infinite ratio has a lower limit. Forest plots conventionally show the counts of 0/0 too.
            interval = study_problem.compute_sampling_interval(quantity, critical_value)
            if interval and interval != full_span:
                yield study_index, StudyAnswer((interval[1], interval[1]), interval, counts, weight)
            elif counts:
                yield study_index, StudyAnswer(full_span, None, counts, weight)


def _find_relevant_parts(
    model: Model, study_index: int, leaf_scopes: Sequence[tuple[Scope, Scope]]
) -> list[int]:
    """Return the indices of the study's parts that are connected to a quantity through shared variables.

    `leaf_scopes` has the scopes of the event and the condition of each probability in the quantity.
    """
    part_indices = np.flatnonzero(model.parts.study_indices == study_index).tolist()
    edges = [
        *(model.parts.scopes[index] for index in part_indices),
        *get_rule_scopes(model.domain, model.impossible),
    ]
    # A probability is unconstrained if the study has no variable of its event, or none of its condition.
    study_variables = set().union(*edges)
    if all(any(scope and study_variables.isdisjoint(scope) for scope in pair) for pair in leaf_scopes):
        return []
    return find_linked_parts(model, part_indices, [scope for pair in leaf_scopes for scope in pair])


def find_linked_parts(model: Model, part_indices: Sequence[int], scopes: Sequence[Scope]) -> list[int]:
    """Return those of `part_indices` that are linked to `scopes` through each other or through rules."""
    part_scopes = model.parts.scopes
    edges = {
        *(part_scopes[index] for index in part_indices),
        *get_rule_scopes(model.domain, model.impossible),
    }
    linked = set().union(*scopes)
    while True:
        neighbours = {variable for scope in edges if not linked.isdisjoint(scope) for variable in scope}
        if neighbours <= linked:
            return [index for index in part_indices if not linked.isdisjoint(part_scopes[index])]
        linked |= neighbours
