"""The answers that a result gives: under the requested weights, and beside the direct estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lepcvx.analysis.comparisons.direct import compute_direct_estimate
from lepcvx.analysis.comparisons.reweighting import ReweightedProblem, extract_linked_model, reweight_problem
from lepcvx.analysis.influence import iter_leave_one_out_answers
from lepcvx.analysis.intervals.calculator import QuantityIntervals
from lepcvx.analysis.problem import PoolingProblem, append_note, make_point_answer
from lepcvx.analysis.problem_cache import ProblemCache
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.single_study import iter_study_answers
from lepcvx.errors import InputError, LimitError, SolveError
from lepcvx.evidence import Quantity, Query
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.summary import DIRECT_FAILURE_PREFIX, Answer, DirectEstimate, Interval, Weighting, ignore_progress

# With more studies, one omission hardly changes ρ, so leave-one-out keeps the weights of the whole review.
MAX_REFITTED_STUDIES = 100
# A conflict needs a direct estimate from this many studies.
MIN_CONFLICT_STUDIES = 2


@dataclass(frozen=True, eq=False)
class QueryEvaluator:
    """Answers queries on `problems` with size or random-effects weights."""

    problems: ProblemCache
    weighting: Weighting
    _weighted_problems: dict[Quantity, PoolingProblem] = field(default_factory=dict, init=False)
    # The direct estimate of each quantity, and a note if its model could not be fitted.
    _direct_fits: dict[Quantity, tuple[DirectEstimate | None, str]] = field(default_factory=dict, init=False)

    def get_problem(self, quantity: Quantity) -> PoolingProblem:
        """Return the problem that answers `quantity` under `weighting`."""
        if self.weighting == "size":
            return self.problems.get_problem(quantity)
        if quantity not in self._weighted_problems:
            problem = reweight_problem(self.problems.get_problem(quantity), quantity)
            _ = problem.solution
            self._weighted_problems[quantity] = problem
        return self._weighted_problems[quantity]

    def compute_intervals(self, quantity: Quantity) -> QuantityIntervals | None:
        """Return the intervals of `quantity`, widened where necessary to contain its direct estimate."""
        intervals = self.get_problem(quantity).compute_intervals(quantity)
        direct, _ = self._get_direct_fit(quantity)
        if not intervals or not direct:
            return intervals
        return replace(
            intervals,
            default=_extend_interval(intervals.default, direct.estimate),
            prediction=intervals.prediction and _extend_interval(intervals.prediction, direct.estimate),
        )

    def answer_query(self, query: Query, with_intervals: bool, with_remedy: bool = False) -> Answer:
        """Return the answer to `query` with its direct estimate. See `PoolingProblem.answer_query`."""
        quantity = query.quantity
        direct, direct_note = self._get_direct_fit(quantity)
        try:
            problem = self.get_problem(quantity)
        except (LimitError, SolveError) as error:
            answer = _make_failed_answer(query, f"No answer is given, because {error}")
        else:
            answer = problem.answer_query(query, with_intervals, with_remedy)
            if self.weighting == "random" and answer.estimate is not None:
                correlation = problem.correlation if isinstance(problem, ReweightedProblem) else 0.0
                answer = replace(answer, correlation=correlation)
        if answer.interval and (intervals := self.compute_intervals(quantity)):
            answer = replace(answer, interval=intervals.default, prediction_interval=intervals.prediction)
        scale = QuantityFunction(quantity).scale
        answer = replace(
            answer, scale=(scale.low, scale.high), direct=direct, conflict=_has_conflict(answer, direct)
        )
        return append_note(answer, direct_note) if direct_note else answer

    @limit_blas_threads()
    def attach_study_answers(self, answer: Answer) -> Answer:
        """Return `answer` with the answer and the weight of each study alone, for a forest plot."""
        quantity = answer.quantity
        assert quantity
        try:
            intervals = self.compute_intervals(quantity) if answer.interval else None
            weights = intervals.weights if intervals else None
            study_answers = dict(iter_study_answers(self.problems.get_problem(quantity), quantity, weights))
        except (LimitError, SolveError) as error:
            return append_note(answer, f"The studies' own values are not shown, because {error}")
        study_indices = range(len(self.problems.parts.studies))
        return replace(
            answer,
            by_study=tuple(map(study_answers.get, study_indices)),
            weights=tuple(weights.get(index, 0.0) for index in study_indices) if weights else (),
        )

    def iter_omission_answers(self, queries: Sequence[Query]) -> Iterator[tuple[int, int, Answer]]:
        """Yield the index of an omitted study, the index of one of `queries`, and the answer without it."""
        is_refitted = len(self.problems.parts.studies) <= MAX_REFITTED_STUDIES
        # Queries on one problem share their solves.
        indices_by_problem: dict[PoolingProblem, list[int]] = {}
        for index, query in enumerate(queries):
            if self.weighting == "random" and (is_refitted or self.answer_query(query, False).failed):
                yield from ((study, index, answer) for study, answer in self._iter_refitted_omissions(query))
            else:
                indices_by_problem.setdefault(self.get_problem(query.quantity), []).append(index)
        for problem, indices in indices_by_problem.items():
            for study_index, answers in iter_leave_one_out_answers(
                problem, [queries[index] for index in indices]
            ):
                yield from ((study_index, *pair) for pair in zip(indices, answers, strict=True))

    def _iter_refitted_omissions(self, query: Query) -> Iterator[tuple[int, Answer]]:
        """Yield each study's index and the answer without it, under weights that are estimated again."""
        problem = self.problems.get_problem(query.quantity)
        baseline = self.answer_query(query, with_intervals=False)
        model = problem.model if baseline.failed else extract_linked_model(problem, query.quantity)
        options = replace(problem.options, method="conic", progress=ignore_progress)
        study_indices = np.unique(problem.model.parts.study_indices).tolist()
        for completed_count, study_index in enumerate(study_indices):
            problem.options.progress("Leaving out each study", completed_count, len(study_indices))
            remaining = np.flatnonzero(model.parts.study_indices != study_index).tolist()
            if len(remaining) == len(model.parts.scopes):
                yield study_index, replace(baseline, direct=None, conflict=False)
                continue
            try:
                reduced = reweight_problem(
                    PoolingProblem(model.select_parts(remaining), options), query.quantity
                )
                answer = reduced.answer_query(query, with_intervals=False)
            except (LimitError, SolveError) as error:
                name = self.problems.parts.studies[study_index].name
                answer = _make_failed_answer(
                    query, f"No answer is given without study {name}, because {error}"
                )
            yield study_index, answer

    @limit_blas_threads()
    def _get_direct_fit(self, quantity: Quantity) -> tuple[DirectEstimate | None, str]:
        if quantity not in self._direct_fits:
            try:
                fit = compute_direct_estimate(self.problems.get_problem(quantity), quantity), ""
            except (InputError, SolveError, np.linalg.LinAlgError) as error:
                fit = None, f"{DIRECT_FAILURE_PREFIX}: {str(error).rstrip('.')}."
            self._direct_fits[quantity] = fit
        return self._direct_fits[quantity]


def _make_failed_answer(query: Query, note: str) -> Answer:
    return replace(make_point_answer(query, None), note=note, failed=True)


def _extend_interval(interval: Interval, value: float) -> Interval:
    return min(interval[0], value), max(interval[1], value)


def _has_conflict(answer: Answer, direct: DirectEstimate | None) -> bool:
    """Return whether the unbiased pooled value of a fixed query lies outside the direct interval."""
    if not (direct and direct.studies >= MIN_CONFLICT_STUDIES and answer.fixed and answer.range):
        return False
    return not direct.interval[0] <= answer.range[0] <= direct.interval[1]
