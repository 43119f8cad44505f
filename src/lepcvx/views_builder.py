"""The numbers that a plot or the report needs beyond the summary. Each is computed when first asked for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from lepcvx.analysis import topics
from lepcvx.analysis.comparisons.evaluator import QueryEvaluator
from lepcvx.analysis.problem import PoolingProblem
from lepcvx.analysis.problem_cache import ProblemCache
from lepcvx.analysis.summarise import iter_with_progress
from lepcvx.analysis.topics import IndexTest
from lepcvx.errors import LepcvxError, LimitError, SolveError
from lepcvx.evidence import Formula, Probability, Quantity, Query, Study, auc, iter_atoms, youden
from lepcvx.evidence.formula import negate_formula
from lepcvx.formats import format_expression
from lepcvx.report.views import (
    AccuracyPair,
    AccuracyView,
    BestCutOff,
    BivariateFitView,
    PrevalenceView,
    ProportionFitView,
    ReportViews,
)
from lepcvx.summary import Answer, Summary

if TYPE_CHECKING:
    from lepcvx.effects import Proportion

# A numeric test gets intervals at no more than this many cut-offs.
MAX_CUTOFFS = 12
# Youden indices that are equal to this many decimals are tied, since they differ only by solver error.
YOUDEN_DECIMALS = 6
# A cut-off whose Youden index is within this distance of the greatest is reported as nearly as good.
YOUDEN_TOLERANCE = 0.05
# A random-effects model needs this many studies to estimate a between-study variance.
MIN_MODEL_STUDIES = 2


@dataclass(frozen=True, eq=False)
class ViewsBuilder:
    """Computes the `ReportViews` of one result."""

    evaluator: QueryEvaluator
    summary: Summary
    intervals: bool
    _study_answers: dict[Quantity | None, Answer] = field(default_factory=dict, init=False)

    @property
    def problems(self) -> ProblemCache:
        return self.evaluator.problems

    def attach_studies(self, answer: Answer) -> Answer:
        """Return `answer` with each study's separate answer in `by_study`."""
        if answer.quantity not in self._study_answers:
            self._study_answers[answer.quantity] = self.evaluator.attach_study_answers(answer)
        attached = self._study_answers[answer.quantity]
        return replace(
            attached,
            query=answer.query,
            name=answer.name,
            subgroups=answer.subgroups,
            subgroup_test=answer.subgroup_test,
            direct_subgroup_test=answer.direct_subgroup_test,
        )

    def build_views(
        self, tests: tuple[IndexTest, ...], max_tests: int | None, max_rows: int | None
    ) -> ReportViews:
        """Return up to `max_rows` prevalences, for a prevalence review, and up to `max_tests` of `tests`."""
        prevalences = (
            self.build_prevalences(max_rows) if topics.is_prevalence_review(self.problems.evidence) else ()
        )
        return ReportViews(prevalences, tuple(map(self.build_accuracy, tests[:max_tests])), len(tests))

    def add_details(self, views: ReportViews, tests: tuple[IndexTest, ...]) -> ReportViews:
        """Return `views` with each study's accuracy and the bivariate fits."""
        return replace(
            views,
            accuracies=tuple(map(self.build_detailed_accuracy, tests[: len(views.accuracies)])),
        )

    def build_prevalences(self, max_rows: int | None) -> tuple[PrevalenceView, ...]:
        """Return the `max_rows` most reported margins with their intervals, by descending estimate."""
        event_counts = [topics.extract_event_counts(rows) for rows in self._studies]
        study_counts = Counter(event for counts in event_counts for event in counts)
        margins = sorted(self.summary.margins, key=lambda margin: -study_counts[margin.event])[:max_rows]
        views = [
            PrevalenceView(
                format_expression(margin.event),
                self._answer_probability(Probability(margin.event), self.intervals),
                tuple(counts[margin.event] for counts in event_counts if margin.event in counts),
            )
            for margin in iter_with_progress(margins, "Pooling each prevalence", self._report_progress)
        ]
        # The levels and cut-offs of a variable stay together and in order, after the yes-or-no variables.
        margin_indices = {
            margin.name: index for index, margin in enumerate(self.summary.margins) if margin.level
        }
        return tuple(
            sorted(
                views,
                key=lambda view: (
                    not view.answer.nearly_fixed,
                    margin_indices.get(view.answer.name, -(view.answer.estimate or 0) - 1),
                ),
            )
        )

    def build_accuracy(self, test: IndexTest) -> AccuracyView:
        """Return the pooled accuracy of `test`: at its cut-off, or at the most reported and the best ones."""
        condition = format_expression(test.condition)
        if test.chosen:
            pair = self._build_pair(test, partial(self._answer_probability, intervals=self.intervals))
            return AccuracyView(pair.positive_label, condition, (pair,), True, 1)
        cutoffs = test.list_cut_offs(self.problems.evidence)[:: -1 if test.is_low_positive else 1]
        selected = set(sorted(cutoffs, key=lambda cutoff: -self._count_studies(cutoff))[:MAX_CUTOFFS])
        indices = self._compute_youden_indices(test, cutoffs)
        # Of equal cut-offs, the one that most studies used is the best.
        if indices:
            selected.add(max(indices, key=lambda cutoff: (indices[cutoff], self._count_studies(cutoff))))
        shown = [cutoff for cutoff in cutoffs if cutoff in selected]
        pairs = {
            cutoff: self._build_pair(cutoff, partial(self._answer_probability, intervals=self.intervals))
            for cutoff in iter_with_progress(shown, "Pooling accuracy", self._report_progress)
        }
        best = _select_best_cut_off(pairs, indices)
        name = str(test.variable_name)
        return AccuracyView(name, condition, tuple(pairs.values()), False, len(cutoffs), best_cut_off=best)

    def build_detailed_accuracy(self, test: IndexTest) -> AccuracyView:
        """Return the accuracy of `test` with each study's values, the bivariate fit and any ROC curve."""
        view = self.build_accuracy(test)
        evidence = self.problems.evidence
        if test.chosen:
            sensitivity, specificity = map(self.attach_studies, view.pairs[0].answers)
            pair = replace(view.pairs[0], sensitivity=sensitivity, specificity=specificity)
            view = replace(view, pairs=(pair,), bivariate=self._fit_bivariate(pair))
        else:
            area = auc(test.get_variable(evidence), test.condition)
            view = replace(view, area=self._answer_probability(area, self.intervals))
        problem = self._get_curve_problem(test) if test.has_curve else None
        if problem is None:
            return view
        cutoffs = test.list_cut_offs(evidence)[::-1]
        curve = [
            self._build_pair(cutoff, lambda quantity: problem.answer_query(_make_query(quantity), False))
            for cutoff in iter_with_progress(cutoffs, "Tracing the ROC curve", self._report_progress)
        ]
        study_curves = [
            (study_index, points)
            for study_index, rows in enumerate(self._studies)
            for row in rows
            if row.is_enabled and (points := topics.extract_roc_points(row, cutoffs))
        ]
        return replace(view, curve=tuple(curve), study_curves=tuple(study_curves))

    def _get_curve_problem(self, test: IndexTest) -> PoolingProblem | None:
        """Return the problem that gives the whole ROC curve of `test`, or None if it cannot be solved.

        Under random-effects weights it is that of the area, since separately weighted points need not rise.
        """
        evidence = self.problems.evidence
        try:
            return self.evaluator.get_problem(auc(test.get_variable(evidence), test.condition))
        except LimitError, SolveError:
            return None

    def _compute_youden_indices(self, test: IndexTest, cutoffs: list[IndexTest]) -> dict[IndexTest, float]:
        """Return the Youden index on the curve of `test`, at each of its `cutoffs` that a study used."""
        problem = self._get_curve_problem(test)
        estimates = {
            cutoff: problem.compute_estimate(youden(cutoff.positive, cutoff.condition))
            for cutoff in cutoffs
            if problem and self._count_studies(cutoff)
        }
        return {
            cutoff: round(index, YOUDEN_DECIMALS) for cutoff, index in estimates.items() if index is not None
        }

    def _report_progress(self, stage: str, done: int, total: int | None) -> None:
        self.problems.problem.options.progress(stage, done, total)

    @cached_property
    def _studies(self) -> list[list[Study]]:
        return [
            [self.problems.evidence.studies[row] for row in study_fit.evidence_indices]
            for study_fit in self.summary.studies
        ]

    @cached_property
    def _tested_formulas(self) -> list[set[Formula]]:
        return list(map(topics.collect_atoms, self._studies))

    def _count_studies(self, test: IndexTest) -> int:
        return sum(formulas.issuperset(iter_atoms(test.positive)) for formulas in self._tested_formulas)

    def _answer_probability(self, quantity: Quantity, intervals: bool) -> Answer:
        return self.evaluator.answer_query(_make_query(quantity), intervals)

    def _build_pair(self, test: IndexTest, compute_answer: Callable[[Quantity], Answer]) -> AccuracyPair:
        positive_label = format_expression(test.positive)
        arguments = f"({positive_label}, {format_expression(test.condition)})"
        sensitivity = Probability(test.positive, test.condition)
        specificity = Probability(negate_formula(test.positive), negate_formula(test.condition))
        return AccuracyPair(
            positive_label,
            test.cut_off_label,
            replace(compute_answer(sensitivity), name=f"sensitivity{arguments}"),
            replace(compute_answer(specificity), name=f"specificity{arguments}"),
            self._count_studies(test),
        )

    def _fit_bivariate(self, pair: AccuracyPair) -> BivariateFitView | None:
        from lepcvx.effects import bivariate

        case_counts, control_counts = (
            [study.counts[0] if study and study.counts else (0.0, 0.0) for study in answer.by_study]
            for answer in pair.answers
        )
        if (
            min(sum(total > 0 for _, total in group) for group in (case_counts, control_counts))
            < MIN_MODEL_STUDIES
        ):
            return None
        tables = [
            (tp, m - tn, n - tp, tn)
            for (tp, n), (tn, m) in zip(case_counts, control_counts, strict=True)
            if n or m
        ]
        try:
            fit = bivariate(*zip(*tables, strict=True), level=self.summary.level)
        except LepcvxError:
            return None
        confidence, prediction = (
            () if region is None else tuple(map(tuple, region.tolist()))
            for region in (fit.region(), fit.region(prediction=True))
        )
        return BivariateFitView(
            _to_fit_view(fit.sensitivity), _to_fit_view(fit.specificity), confidence, prediction
        )


def _make_query(quantity: Quantity) -> Query:
    return Query(quantity, format_expression(quantity))


def _select_best_cut_off(
    pairs: dict[IndexTest, AccuracyPair], curve_indices: dict[IndexTest, float]
) -> BestCutOff | None:
    """Return the best of `pairs`, or None if the accuracy at the best of `curve_indices` is not fixed.

    Under random-effects weights a pair has its own weights, so its index replaces that on the curve.
    """
    indices = curve_indices | {
        cutoff: round(sum(pair.point) - 1, YOUDEN_DECIMALS)
        for cutoff, pair in pairs.items()
        if pair.point and cutoff in curve_indices
    }
    if len(indices) < 2:
        return None
    best = max(
        (cutoff for cutoff in pairs if cutoff in indices),
        key=lambda cutoff: (indices[cutoff], pairs[cutoff].study_count),
    )
    similar_labels = tuple(
        format_expression(cutoff.positive)
        for cutoff, index in indices.items()
        if cutoff != best and indices[best] - index <= YOUDEN_TOLERANCE
    )
    return pairs[best].point and BestCutOff(pairs[best], indices[best], similar_labels, YOUDEN_TOLERANCE)


def _to_fit_view(fit: Proportion) -> ProportionFitView:
    return ProportionFitView(fit.estimate, fit.interval, fit.prediction_interval, fit.studies)
