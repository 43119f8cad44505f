"""The numbers that one pooling gives. `result.py` adds the outputs and the plots."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lepcvx.analysis.request import SummaryRequest
from lepcvx.errors import validate_type
from lepcvx.evidence import Evidence, P, Quantity, Query
from lepcvx.evidence.formula import Event
from lepcvx.formats import format_expression, parse_query
from lepcvx.lazy_types import ArrayLike, FloatArray
from lepcvx.locking import Lockable, run_locked
from lepcvx.summary import Answer, Interval, SelectionRule, SolverRoute, Summary, TraceRecord

if TYPE_CHECKING:
    from lepcvx.analysis.comparisons.evaluator import QueryEvaluator
    from lepcvx.analysis.comparisons.subgroups import SubgroupAnalysis
    from lepcvx.analysis.intervals.calculator import QuantityIntervals
    from lepcvx.analysis.problem import PoolingProblem
    from lepcvx.analysis.problem_cache import ProblemCache

QueryLike = str | Query | Quantity | Event


def to_query(query_like: QueryLike, evidence: Evidence) -> Query:
    """Return `query_like` as a query whose names and levels are validated against `evidence`."""
    validate_type("query", query_like, QueryLike, "a string, a quantity or an event")
    if isinstance(query_like, str):
        return parse_query(query_like, evidence.variables)
    if not isinstance(query_like, Query | Quantity):
        query_like = P(query_like)
    query = query_like if isinstance(query_like, Query) else Query(query_like, format_expression(query_like))
    # A round trip through the parser validates the names and levels.
    return Query(
        parse_query(format_expression(query.quantity), evidence.variables).quantity, query.label, query.source
    )


@dataclass(frozen=True, eq=False, repr=False)
class NumericResult(Lockable):
    """An optimum, with the estimate, range and intervals of any query."""

    evidence: Evidence
    _problems: ProblemCache
    _request: SummaryRequest

    @property
    def _problem(self) -> PoolingProblem:
        return self._problems.problem

    @cached_property
    def _evaluator(self) -> QueryEvaluator:
        from lepcvx.analysis.comparisons.evaluator import QueryEvaluator

        return QueryEvaluator(self._problems, self._request.weights)

    @cached_property
    def _subgroup_analysis(self) -> SubgroupAnalysis:
        from lepcvx.analysis.comparisons.subgroups import SubgroupAnalysis

        return SubgroupAnalysis(self._evaluator, self._request.subgroups)

    @property
    def objective(self) -> float:
        """The sample-size-weighted KL divergence from the studies."""
        return self._problem.solution.objective

    @property
    def gap(self) -> float:
        """How far above its least value the objective can be, or that of the last convex step."""
        return self._problem.solution.certificate.gap

    @property
    def certified(self) -> bool:
        """False only if the iterative method ran out of iterations. `convex` says what True proves."""
        return self._problem.solution.certificate.is_optimal

    @property
    def convex(self) -> bool:
        """Whether the gap proves a global optimum. If not, this is the best local one of `summary.starts`."""
        return not self._problem.solution.starts

    @property
    def route(self) -> SolverRoute:
        """What solved the program: "conic" for Clarabel, "interior point" or "iterative"."""
        return self._problem.solution.route

    @property
    @run_locked
    def unique(self) -> bool:
        """Whether only one distribution fits best. A query may still not be fixed: see `range`."""
        return self._problem.is_unique

    @property
    def rule(self) -> SelectionRule:
        """What chose this answer among the optima."""
        return self._problem.options.rule

    @property
    @run_locked
    def distribution(self) -> FloatArray | None:
        """All outcomes, first variable slowest, false or first level first. None above 65,536."""
        return self._problem.distribution

    @property
    def width(self) -> int:
        """How many variables the largest table holds. The cost of solving grows with it."""
        return max(map(len, self._problem.solution.joint.tree.cliques))

    @property
    def trace(self) -> tuple[TraceRecord, ...]:
        """The objective and the gap on the way to the answer."""
        return self._problem.solution.trace

    @run_locked
    def probability(self, query: QueryLike) -> float | None:
        """The estimate of `query`. None if it is undefined, and `answer(query).note` then says why."""
        quantity = to_query(query, self.evidence).quantity
        return self._evaluator.get_problem(quantity).compute_estimate(quantity)

    @run_locked
    def range(self, query: QueryLike) -> Interval | None:
        """The least and greatest value of `query` that the evidence allows. They are equal if it is fixed."""
        quantity = to_query(query, self.evidence).quantity
        value_range = self._evaluator.get_problem(quantity).compute_range(quantity)
        return value_range.span if value_range else None

    def interval(self, query: QueryLike) -> Interval | None:
        """The interval of `query` that allows for sampling and for disagreement. None if undefined."""
        intervals = self._compute_intervals(query)
        return intervals.default if intervals else None

    def sampling_interval(self, query: QueryLike) -> Interval | None:
        """The interval of `query` that allows for sampling alone. None if undefined."""
        intervals = self._compute_intervals(query)
        return intervals.sampling if intervals else None

    def prediction_interval(self, query: QueryLike) -> Interval | None:
        """Where `query` would lie in a new population. None unless three studies or more measure it."""
        intervals = self._compute_intervals(query)
        return intervals.prediction if intervals else None

    @run_locked
    def answer(self, query: QueryLike) -> Answer:
        """The estimate of `query` with its range, intervals, direct estimate, subgroups and any note."""
        return self._subgroup_analysis.answer_query(to_query(query, self.evidence), self._request.intervals)

    @run_locked
    def objective_at(self, distribution: ArrayLike) -> float:
        """The objective at any `distribution` in the usual order. Infinite if it rules a study out."""
        from lepcvx.solve.solution import evaluate_objective

        return evaluate_objective(self._problem.model, distribution)

    @cached_property
    @run_locked
    def summary(self) -> Summary:
        """The queries, margins, studies, fit and notes, as plain data."""
        from lepcvx.analysis.summarise import build_summary

        return build_summary(self._subgroup_analysis, self._request)

    @run_locked
    def _compute_intervals(self, query: QueryLike) -> QuantityIntervals | None:
        quantity = to_query(query, self.evidence).quantity
        return self._evaluator.compute_intervals(quantity)
