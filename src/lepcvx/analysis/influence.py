"""Leave-one-out analysis: the answers to the queries with each study omitted."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lepcvx.analysis.problem import PoolingProblem, make_point_answer
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.errors import LimitError, SolveError
from lepcvx.evidence import Probability, Query, collect_formulas, collect_probabilities
from lepcvx.solve.chord import ChordSolver
from lepcvx.solve.iterate import Iterate
from lepcvx.summary import Answer, ignore_progress

log = logging.getLogger(__name__)

# The weight of the uniform distribution in the warm start. Omitting a study can enlarge the support.
WARM_START_UNIFORM_WEIGHT = 0.01
# With fewer studies, an omission changes the Hessian too much for the chord method.
MIN_CHORD_STUDIES = 20


def iter_leave_one_out_answers(
    problem: PoolingProblem, queries: Sequence[Query]
) -> Iterator[tuple[int, list[Answer]]]:
    """Yield the index of each study, and the answers to `queries` without that study.

    If the other studies cannot be pooled, those answers are marked as failed, and their note says why.
    """
    model = problem.model
    options = replace(problem.options, method="conic", progress=ignore_progress)
    study_indices = np.unique(model.parts.study_indices).tolist()
    interior = problem.optimum.interior
    uniform = interior.working_set.build_uniform_point()
    start_x = (1 - WARM_START_UNIFORM_WEIGHT) * interior.x + WARM_START_UNIFORM_WEIGHT * uniform
    warm_start = Iterate(interior.working_set, start_x, ())
    functions = [QuantityFunction(query.quantity) for query in queries]
    measuring_studies = [
        _find_measuring_studies(problem, leaf)
        for query in queries
        for leaf in collect_probabilities(query.quantity)
    ]
    chord_solver = None
    if len(study_indices) >= MIN_CHORD_STUDIES and not options.bias and all(measuring_studies):
        chord_solver = ChordSolver.from_optimum(problem.optimum)

    for completed_count, study_index in enumerate(study_indices):
        problem.options.progress("Leaving out each study", completed_count, len(study_indices))
        omitted_mask = model.parts.study_indices == study_index
        # Every query is fixed if the optimum is unique and another study measured each probability.
        if chord_solver and all(studies - {study_index} for studies in measuring_studies):
            with np.errstate(all="ignore"):
                iterate = chord_solver.solve_without(np.flatnonzero(omitted_mask).tolist())
            values = [function.evaluate_joint(iterate.joint) for function in functions] if iterate else []
            answers = [
                replace(make_point_answer(query, value), range=(value, value), fixed=True)
                for query, value in zip(queries, values, strict=False)
                if value is not None
            ]
            if answers and len(answers) == len(queries):
                yield study_index, answers
                continue
            log.debug("The chord method did not settle without study %d", study_index)
        reduced = PoolingProblem(
            model.select_parts(np.flatnonzero(~omitted_mask).tolist()), options, warm_start
        )
        try:
            answers = [reduced.answer_query(query, with_intervals=False) for query in queries]
        except (LimitError, SolveError) as error:
            note = f"A leave-one-out answer was not computed, because {error}"
            answers = [replace(make_point_answer(query, None), failed=True, note=note) for query in queries]
        yield study_index, answers


def _find_measuring_studies(problem: PoolingProblem, probability: Probability) -> set[int]:
    """Return the indices of up to two studies that each measured `probability` by equalities alone.

    An inequality does not count, because it can become inactive after an omission.
    """
    value = QuantityFunction(probability).evaluate_joint(problem.optimum.joint)
    if value is None:
        return set()
    parts = problem.model.parts
    support = problem.range_calculator.support
    study_indices = set()
    for index in parts.iter_covering_parts(problem.model.domain.get_scope(collect_formulas(probability))):
        part = parts.members[index]
        if not part.feasible_set.has_inequalities and support.is_measured(probability, value, [index]):
            study_indices.add(part.study_index)
        if len(study_indices) == 2:
            break
    return study_indices
