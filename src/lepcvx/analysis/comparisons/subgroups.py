"""Each query within subgroups of the studies, and Cochran's Q test of their difference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtrc, chdtri

from lepcvx.analysis.comparisons.evaluator import QueryEvaluator
from lepcvx.analysis.comparisons.transform import get_transform
from lepcvx.analysis.problem import make_point_answer
from lepcvx.analysis.problem_cache import ProblemCache
from lepcvx.analysis.study_fits import iter_study_fits
from lepcvx.errors import InputError, SolveError
from lepcvx.evidence import Evidence, Query
from lepcvx.formats import format_expression, parse_query
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.summary import Answer, SubgroupAnswer, SubgroupComparison, ignore_progress

# A subgroup's estimate on the transformed scale, and its variance.
type Observation = tuple[float, float]

_MISSING_OBSERVATION = (math.nan, math.nan)


@dataclass(frozen=True, eq=False)
class SubgroupAnalysis:
    """Pools the evidence of each of `subgroups` alone, with the options and the weights of `overall`."""

    overall: QueryEvaluator
    subgroups: dict[str, Evidence]
    _evaluators: dict[str, QueryEvaluator] = field(default_factory=dict, init=False)

    @limit_blas_threads()
    def answer_query(self, query: Query, with_intervals: bool) -> Answer:
        """Return the overall answer to `query`, with each subgroup's and the test of their difference."""
        answer = self.overall.answer_query(query, with_intervals, with_remedy=True)
        subgroups: list[SubgroupAnswer] = []
        observations = {}
        for name in self.subgroups:
            self.overall.problems.problem.options.progress(
                "Pooling each subgroup", len(subgroups), len(self.subgroups)
            )
            try:
                evaluator = self._get_evaluator(name)
                # A query such as auc(...) expands over the cut-offs, which differ between subgroups.
                parsed = parse_query(format_expression(query.quantity), self.subgroups[name].variables)
                subgroup_answer = evaluator.answer_query(
                    replace(query, quantity=parsed.quantity), with_intervals
                )
                subgroups.append(
                    SubgroupAnswer(name, subgroup_answer, tuple(iter_study_fits(evaluator.problems)))
                )
            except (InputError, SolveError) as error:
                failed = replace(
                    make_point_answer(query, None), failed=True, note=f"It cannot be pooled: {error}"
                )
                subgroups.append(SubgroupAnswer(name, failed, ()))
                continue
            observations[name] = _compute_observation(evaluator, subgroup_answer)
        direct_observations = {item.name: _compute_direct_observation(item.answer) for item in subgroups}
        return replace(
            answer,
            subgroups=tuple(subgroups),
            subgroup_test=_compare_subgroups(observations),
            direct_subgroup_test=_compare_subgroups(direct_observations),
        )

    def attach_study_answers(self, answer: Answer) -> Answer:
        """Return `answer` with each study's own answer and weight in the answer of its subgroup."""
        subgroups = (
            subgroup
            if subgroup.answer.failed
            else replace(
                subgroup, answer=self._get_evaluator(subgroup.name).attach_study_answers(subgroup.answer)
            )
            for subgroup in answer.subgroups
        )
        return replace(answer, subgroups=tuple(subgroups))

    def _get_evaluator(self, name: str) -> QueryEvaluator:
        if name not in self._evaluators:
            options = replace(self.overall.problems.problem.options, method="conic", progress=ignore_progress)
            problems = ProblemCache.from_evidence(self.subgroups[name], options)
            self._evaluators[name] = QueryEvaluator(problems, self.overall.weighting)
        return self._evaluators[name]


def _compute_observation(evaluator: QueryEvaluator, answer: Answer) -> Observation:
    """Return the observation of the pooled estimate of `answer`."""
    if not (answer.quantity and answer.range and answer.nearly_fixed):
        return _MISSING_OBSERVATION
    try:
        intervals = evaluator.compute_intervals(answer.quantity)
    except InputError, SolveError:
        return _MISSING_OBSERVATION
    if not intervals:
        return _MISSING_OBSERVATION
    with np.errstate(all="ignore"):
        forward = get_transform(answer.kind).forward
        value, low, high = forward(np.array([sum(answer.range) / 2, *intervals.sampling])).tolist()
    variance = (high - low) ** 2 / (4 * chdtri(1, 1 - evaluator.problems.problem.options.level))
    # Under random-effects weights, the sampling interval has the inflation already.
    if intervals.dispersion and not answer.correlation:
        variance *= intervals.dispersion.inflation
    return value, float(variance)


def _compute_direct_observation(answer: Answer) -> Observation:
    if not answer.direct:
        return _MISSING_OBSERVATION
    with np.errstate(all="ignore"):
        value = get_transform(answer.kind).forward(np.float64(answer.direct.estimate))
    return float(value), answer.direct.standard_error**2


def _compare_subgroups(observations: Mapping[str, Observation]) -> SubgroupComparison | None:
    """Return the test between the finite `observations`, which are keyed by subgroup name."""
    names = tuple(
        name
        for name, (value, variance) in observations.items()
        if math.isfinite(value) and 0 < variance < math.inf
    )
    if len(names) < 2:
        return None
    values, variances = np.array([observations[name] for name in names]).T
    q = float((values - np.average(values, weights=1 / variances)) ** 2 @ (1 / variances))
    df = len(values) - 1
    return SubgroupComparison(q, df, float(chdtrc(df, q)), names)
