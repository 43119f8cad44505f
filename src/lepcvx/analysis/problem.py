"""One pooling problem and the answers to queries on it. Each solve is lazy and cached."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lepcvx.analysis.heterogeneity import HeterogeneityAnalysis
from lepcvx.analysis.intervals.calculator import (
    QuantityIntervals,
    compute_intervals,
    compute_sampling_interval,
)
from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.analysis.ranges.calculator import QuantityRange, RangeCalculator
from lepcvx.analysis.ranges.support import OptimumSupport
from lepcvx.analysis.request import PoolingOptions
from lepcvx.errors import LimitError, SolveError
from lepcvx.evidence import Contrast, Probability, Quantity, Query, collect_formulas, collect_probabilities
from lepcvx.formats import format_expression
from lepcvx.model.domain import Domain, FloatArray, Scope
from lepcvx.model.model import MAX_SINGLE_TABLE_OUTCOMES, Model
from lepcvx.solve.driver import Optimum, find_optimum
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.iterative_method import solve_iteratively
from lepcvx.solve.solution import CertifiedSolution
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.summary import Answer, Interval

# A probability that spans several cliques gets a range only if its scope has at most this many outcomes.
MAX_JOINED_OUTCOMES = 2**10
# The number of variables that are tested for a marginal distribution that would fix a query.
MAX_MARGINAL_CANDIDATES = 3


@dataclass(frozen=True, eq=False)
class PoolingProblem:
    """The problem (1) for `model`, solved according to `options`."""

    model: Model
    options: PoolingOptions
    # A starting point for the unbiased solve.
    warm_start: Iterate | None = None
    _joined_problems: dict[tuple[Scope, ...], PoolingProblem] = field(default_factory=dict, init=False)
    _intervals: dict[Quantity, QuantityIntervals] = field(default_factory=dict, init=False)

    @cached_property
    def solution(self) -> CertifiedSolution:
        """The solution for the requested method, bias and tie-break."""
        options = self.options
        if options.method == "iterative":
            return solve_iteratively(self.model, options.bias, options.max_iterations, options.progress)
        if options.bias or options.tie_break == "centre":
            return find_optimum(self.model, options.tie_break, options.bias, options.progress)
        return self.optimum

    @cached_property
    def optimum(self) -> Optimum:
        """The unbiased optimum, on which ranges, intervals and heterogeneity are based."""
        return find_optimum(self.model, progress=self.options.progress, warm_start=self.warm_start)

    @property
    @limit_blas_threads()
    def is_unique(self) -> bool:
        return bool(self.options.bias) or (not self.optimum.is_flat and self.optimum.face.has_unique_joint)

    @cached_property
    def distribution(self) -> FloatArray | None:
        """The read-only probabilities of all outcomes, or None above MAX_SINGLE_TABLE_OUTCOMES."""
        domain = self.model.domain
        full_scope = tuple(range(len(domain.variables)))
        if domain.count_outcomes(full_scope) > MAX_SINGLE_TABLE_OUTCOMES:
            return None
        distribution = self.solution.joint.compute_marginal(full_scope).ravel()
        distribution.flags.writeable = False
        return distribution

    @cached_property
    def range_calculator(self) -> RangeCalculator:
        return RangeCalculator(OptimumSupport(self.optimum))

    @cached_property
    def heterogeneity(self) -> HeterogeneityAnalysis:
        return HeterogeneityAnalysis(self.range_calculator.support)

    def compute_estimate(self, quantity: Quantity) -> float | None:
        """Return the value of `quantity` at the solution, or None if it is undefined."""
        function = QuantityFunction(quantity)
        # The iterative method reaches 0 only in the limit, and a ratio of residual masses is meaningless.
        if self.options.rule == "iterative" and function.evaluate_joint(self.optimum.joint) is None:
            return None
        return function.evaluate_joint(self.solution.joint)

    @limit_blas_threads()
    def compute_range(self, quantity: Quantity) -> QuantityRange | None:
        """Return the range of `quantity`, or None if it is undefined at the optimum."""
        function = QuantityFunction(quantity)
        leaf_values = function.evaluate_leaves(self.optimum.joint)
        if function.evaluate_at(leaf_values) is None:
            return None
        quantity_range = self.get_covering_problem(quantity).range_calculator.compute_range(
            function, leaf_values
        )
        odds_ratio = None if quantity_range.is_fixed else _get_bounding_odds_ratio(quantity)
        odds_range = self.compute_range(odds_ratio) if odds_ratio else None
        if odds_range:
            return replace(quantity_range, span=_clip_risk_ratio(quantity_range.span, odds_range.span))
        return quantity_range

    @limit_blas_threads()
    def compute_intervals(self, quantity: Quantity) -> QuantityIntervals | None:
        """Return the intervals of `quantity`, or None if it is undefined at the optimum."""
        if quantity in self._intervals:
            return self._intervals[quantity]
        if quantity_range := self.compute_range(quantity):
            problem = self.get_covering_problem(quantity)
            intervals = compute_intervals(
                problem.range_calculator,
                problem.heterogeneity,
                QuantityFunction(quantity),
                quantity_range,
                self.options.level,
            )
        elif (reciprocal := self._get_reciprocal_if_infinite(quantity)) and (
            inverse := self.compute_intervals(reciprocal)
        ):
            intervals = replace(
                inverse,
                sampling=_invert_span(inverse.sampling),
                default=_invert_span(inverse.default),
                prediction=inverse.prediction and _invert_span(inverse.prediction),
            )
        else:
            return None
        odds_ratio = (
            None if quantity_range and quantity_range.is_fixed else _get_bounding_odds_ratio(quantity)
        )
        odds_intervals = self.compute_intervals(odds_ratio) if odds_ratio else None
        if odds_intervals:
            intervals = replace(
                intervals,
                sampling=_clip_risk_ratio(intervals.sampling, odds_intervals.sampling),
                default=_clip_risk_ratio(intervals.default, odds_intervals.default),
                has_few_studies=intervals.has_few_studies or odds_intervals.has_few_studies,
            )
        self._intervals[quantity] = intervals
        return intervals

    @limit_blas_threads()
    def compute_sampling_interval(self, quantity: Quantity, critical_value: float) -> Interval | None:
        """Return the values of `quantity` with 2 N (f - f*) <= `critical_value`. None if it is undefined."""
        if quantity_range := self.compute_range(quantity):
            range_calculator = self.get_covering_problem(quantity).range_calculator
            function = QuantityFunction(quantity)
            span = compute_sampling_interval(range_calculator, function, quantity_range, critical_value).span
        elif (reciprocal := self._get_reciprocal_if_infinite(quantity)) and (
            inverse := self.compute_sampling_interval(reciprocal, critical_value)
        ):
            span = _invert_span(inverse)
        else:
            return None
        odds_ratio = (
            None if quantity_range and quantity_range.is_fixed else _get_bounding_odds_ratio(quantity)
        )
        odds_span = self.compute_sampling_interval(odds_ratio, critical_value) if odds_ratio else None
        return _clip_risk_ratio(span, odds_span) if odds_span else span

    def _get_reciprocal_if_infinite(self, quantity: Quantity) -> Quantity | None:
        """Return 1 / `quantity` if that is 0 at the optimum and never negative, and otherwise None."""
        function = QuantityFunction(quantity)
        if function.kind != "ratio" or isinstance(quantity, Probability):
            return None
        reciprocal = 1 / quantity
        return reciprocal if QuantityFunction(reciprocal).evaluate_joint(self.optimum.joint) == 0 else None

    def answer_query(self, query: Query, with_intervals: bool, with_remedy: bool = False) -> Answer:
        """Return the answer to `query`. A range or interval that fails is omitted, and the note says why.

        `with_remedy` adds a note on which figures would fix a query that is not fixed.
        """
        quantity = query.quantity
        function = QuantityFunction(quantity)
        answer = make_point_answer(query, self.compute_estimate(quantity))
        try:
            quantity_range = self.compute_range(quantity)
            if quantity_range:
                answer = replace(
                    answer,
                    range=quantity_range.span,
                    fixed=quantity_range.is_fixed,
                    sharp=quantity_range.is_sharp,
                )
                if with_remedy and not quantity_range.is_fixed:
                    answer = replace(answer, note=self._suggest_figures(function))
            else:
                bias_note = "" if answer.estimate is None else " The estimate comes from the bias alone."
                answer = replace(answer, note=self._explain_undefined(function) + bias_note)
            if with_intervals and (intervals := self.compute_intervals(quantity)):
                answer = replace(
                    answer,
                    interval=intervals.default,
                    sampling_interval=intervals.sampling,
                    prediction_interval=intervals.prediction,
                    few_studies=intervals.has_few_studies,
                )
        except (LimitError, SolveError) as error:
            return append_note(
                answer, f"No {'interval' if answer.range else 'range'} is given, because {error}"
            )
        return answer

    def get_covering_problem(self, quantity: Quantity) -> PoolingProblem:
        """Return this problem on a junction tree that has each probability of `quantity` in one clique."""
        domain = self.model.domain
        scopes = get_quantity_scopes(domain, quantity)
        for problem in (self, *self._joined_problems.values()):
            if all(problem.model.tree.find_clique(scope) is not None for scope in scopes):
                return problem
        for scope in scopes:
            if (
                self.model.tree.find_clique(scope) is None
                and domain.count_outcomes(scope) > MAX_JOINED_OUTCOMES
            ):
                raise LimitError(
                    f"it links {len(scope)} variables that no table holds together, and the limit is "
                    f"{MAX_JOINED_OUTCOMES:,} outcomes (10 booleans). Ask about fewer."
                )
        self._joined_problems[scopes] = PoolingProblem(self.model.join_scopes(*scopes), self.options)
        return self._joined_problems[scopes]

    @limit_blas_threads()
    def _suggest_figures(self, function: QuantityFunction) -> str:
        """Return a note on what a study would have to report to fix `function`."""
        domain = self.model.domain
        range_calculator = self.get_covering_problem(function.quantity).range_calculator
        leaf_ranges = {leaf: self.compute_range(leaf) for leaf in function.leaves}
        free_leaves = [
            leaf for leaf, leaf_range in leaf_ranges.items() if leaf_range and not leaf_range.is_fixed
        ]
        note = f"A study that reports {' and '.join(map(format_expression, free_leaves))} would fix it"
        scope = domain.get_scope(formula for leaf in free_leaves for formula in collect_formulas(leaf))
        if len(scope) < 2:
            return note + "."
        for index in scope[:MAX_MARGINAL_CANDIDATES]:
            is_sufficient = False
            with suppress(SolveError):  # The note is still true without this suggestion.
                is_sufficient = all(
                    range_calculator.is_fixed_by_marginal(leaf, index) for leaf in free_leaves
                )
            if is_sufficient:
                name = domain.variables[index].name
                marginal = (
                    f"P({name})" if domain.variables[index].is_boolean else f"the distribution of {name}"
                )
                return f"{note}, and so would one that reports {marginal}."
        return f"{note}, as would a table that crosses {domain.format_names(scope)}."

    def _explain_undefined(self, function: QuantityFunction) -> str:
        """Return a note on why `function` is undefined at the optimum."""
        leaf_values = dict(zip(function.leaves, function.evaluate_leaves(self.optimum.joint), strict=True))
        for leaf, value in leaf_values.items():
            if np.isnan(value):
                condition = format_expression(Probability(leaf.given))
                if not self.model.uniform_distribution.compute_probability(leaf.given):
                    return f"Its condition cannot happen: {condition} is 0 whatever the studies say."
                return (
                    f"{condition} is 0 at every optimum, so nothing is known given it. Either the studies "
                    "report none, or they disagree and are best reconciled by none. "
                    f"A figure for {condition} would settle it."
                )
        equations = (f"{format_expression(leaf)} = {value:.3g}" for leaf, value in leaf_values.items())
        return f"It would divide by zero, since {' and '.join(equations)}."


def _get_bounding_odds_ratio(quantity: Quantity) -> Contrast | None:
    """Return the odds ratio on the same risks if `quantity` is a risk ratio.

    A risk ratio lies between 1 and its odds ratio, which a case-control study gives without a prevalence.
    """
    if isinstance(quantity, Contrast) and quantity.kind == "risk ratio":
        return replace(quantity, kind="odds ratio", accuracy_measure=None)
    return None


def _invert_span(span: Interval) -> Interval:
    low, high = span
    return 1 / high if high else np.inf, 1 / low if low else np.inf


def _clip_risk_ratio(span: Interval, odds_ratio_span: Interval) -> Interval:
    """Intersect `span` with the convex hull of 1 and `odds_ratio_span`."""
    return max(span[0], min(odds_ratio_span[0], 1.0)), min(span[1], max(odds_ratio_span[1], 1.0))


def make_point_answer(query: Query, estimate: float | None) -> Answer:
    """Return an answer with `estimate` only. Its name is the query's label, in P( ) if it is a bare event."""
    quantity = query.quantity
    is_call = re.match(r"(?!not\b|neg\b)\w+\s*\(.*\)$", query.label, re.IGNORECASE)
    name = query.label if is_call or not isinstance(quantity, Probability) else f"P({query.label})"
    return Answer(query.label, estimate, kind=QuantityFunction(quantity).kind, name=name, quantity=quantity)


def append_note(answer: Answer, note: str) -> Answer:
    return replace(answer, note=f"{answer.note or ''} {note}".strip())


def get_quantity_scopes(domain: Domain, quantity: Quantity) -> tuple[Scope, ...]:
    """Return the scope of each probability in `quantity`."""
    return tuple(domain.get_scope(collect_formulas(leaf)) for leaf in collect_probabilities(quantity))
