"""Assembly of the `Summary`, the input of every output format."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from lepcvx.analysis.agreement import compute_agreement_score
from lepcvx.analysis.comparisons.evaluator import QueryEvaluator
from lepcvx.analysis.comparisons.subgroups import SubgroupAnalysis
from lepcvx.analysis.fit import ReportedFigures, iter_figure_fits
from lepcvx.analysis.problem import PoolingProblem
from lepcvx.analysis.problem_cache import ProblemCache
from lepcvx.analysis.ranks import has_redundant_figures
from lepcvx.analysis.request import SummaryRequest, TableRequest
from lepcvx.analysis.study_fits import iter_study_fits
from lepcvx.errors import LimitError, SolveError
from lepcvx.evidence import And, Formula, Is, Not, Probability, Query, Variable
from lepcvx.evidence.number import format_exact
from lepcvx.formats import format_expression
from lepcvx.model.domain import FloatArray
from lepcvx.solve.threads import limit_blas_threads
from lepcvx.summary import (
    AgreementScore,
    Answer,
    ConditionalTable,
    FigureFit,
    LeaveOneOutResult,
    MarginalProbability,
    ProgressCallback,
    Summary,
)


@limit_blas_threads()
def build_summary(analysis: SubgroupAnalysis, request: SummaryRequest) -> Summary:
    """Run the analyses in `request` on the problems of `analysis`."""
    cache = analysis.overall.problems
    problem = cache.problem
    options = problem.options
    solution = problem.solution
    study_names = [study.name for study in cache.parts.studies]
    reported = ReportedFigures.from_parts(problem.model.parts)
    figure_fits = [
        FigureFit(study_names[study_index], figure, value, residual)
        for study_index, figure, value, residual in iter_figure_fits(reported, problem.optimum)
    ]
    failure_notes = []
    agreement = None
    if request.agreement:
        try:
            agreement = _compute_agreement(problem, reported, study_names)
        except (LimitError, SolveError) as error:
            failure_notes.append(f"No agreement score is given, because {error}")
    omissions = _run_leave_one_out(analysis.overall, request.queries) if request.leave_one_out else None
    failure_notes += dict.fromkeys(
        answer.note
        for omission in omissions or ()
        for answer in omission.queries
        if answer.failed and answer.note
    )
    return Summary(
        evidence=cache.evidence,
        subjects=float(sum(study.subject_count for study in cache.parts.studies)),
        method=options.method,
        route=solution.route,
        rule=options.rule,
        bias=options.bias,
        level=options.level,
        objective=solution.objective,
        gap=solution.certificate.gap,
        certified=solution.certificate.is_optimal,
        starts=solution.starts,
        unique=problem.is_unique,
        distribution=None if problem.distribution is None else tuple(problem.distribution.tolist()),
        margins=tuple(_iter_marginal_probabilities(problem)),
        studies=tuple(iter_study_fits(cache)),
        queries=tuple(
            analysis.answer_query(query, request.intervals)
            for query in iter_with_progress(request.queries, "Answering queries", options.progress)
        ),
        heterogeneity=problem.heterogeneity.test,
        fit=tuple(sorted(figure_fits, key=lambda fit: -abs(fit.residual or 0))),
        leave_one_out=omissions,
        table=_build_conditional_table(problem, request.table) if request.table else None,
        agreement=agreement,
        trace=solution.trace,
        notes=(*failure_notes, *cache.evidence.notes, *cache.parts.notes, *_iter_notes(cache, figure_fits)),
        weights=request.weights,
        subgroup=request.subgroup,
    )


def iter_with_progress[T](items: Sequence[T], stage: str, progress: ProgressCallback) -> Iterator[T]:
    """Yield `items`, and report the number completed to `progress` before each."""
    for completed_count, item in enumerate(items):
        progress(stage, completed_count, len(items))
        yield item


def _compute_agreement(
    problem: PoolingProblem, reported: ReportedFigures, study_names: Sequence[str]
) -> AgreementScore:
    score, binding = compute_agreement_score(reported, problem.optimum, problem.options.progress)
    forcing = tuple((study_names[index], figure) for index, figure in binding)
    return AgreementScore(score, forcing, checkable=score > 0 or has_redundant_figures(problem.optimum))


def _list_marginal_events(variable: Variable) -> tuple[Sequence[tuple[str | None, Formula]], FloatArray]:
    """Return the labelled events to report for `variable`, and their indicators over its levels.

    They are "true" for a boolean, ">= cut-off" for a number, and each level otherwise.
    """
    identity = np.eye(len(variable.levels))
    if variable.is_number:
        events = [(f">= {format_exact(cut)}", variable >= cut) for cut in variable.cuts]
        return events, np.triu(np.ones_like(identity))[1:]
    if variable.is_boolean:
        return [(None, Is(variable.name))], identity[1:]
    return [(level, variable.is_(level)) for level in variable.levels], identity


def _iter_marginal_probabilities(problem: PoolingProblem) -> Iterator[MarginalProbability]:
    variables = problem.model.domain.variables
    marginal_events = [_list_marginal_events(variable) for variable in variables]
    fixed_masks = problem.range_calculator.find_fixed_events(
        [(index, indicators) for index, (_, indicators) in enumerate(marginal_events)]
    )
    for index, (events, indicators) in enumerate(marginal_events):
        values = np.minimum(indicators @ problem.solution.joint.compute_marginal((index,)), 1).tolist()
        for (level, event), value, is_fixed in zip(events, values, fixed_masks[index].tolist(), strict=True):
            name = format_expression(Probability(event))
            yield MarginalProbability(variables[index].name, level, value, is_fixed, name, event)


def _run_leave_one_out(evaluator: QueryEvaluator, queries: Sequence[Query]) -> tuple[LeaveOneOutResult, ...]:
    """Return the answers to `queries` without each study."""
    # Answers by omitted study index and then by query index.
    answers_by_study: dict[int, dict[int, Answer]] = {}
    for study_index, query_index, answer in evaluator.iter_omission_answers(queries):
        answers_by_study.setdefault(study_index, {})[query_index] = answer
    studies = evaluator.problems.parts.studies
    return tuple(
        LeaveOneOutResult(studies[study_index].name, tuple(answers[index] for index in sorted(answers)))
        for study_index, answers in answers_by_study.items()
    )


def _build_level_formula(variable: Variable, level: str) -> Formula:
    """Return the event that `variable` is at `level`. For a number, that is a range between cut-offs."""
    if not variable.is_number:
        return Is(variable.name, (level,))
    index = variable.levels.index(level)
    lower_bound = [variable >= cut for cut in variable.cuts[:index][-1:]]
    upper_bound = [Not(variable >= cut) for cut in variable.cuts[index:][:1]]
    return And((*lower_bound, *upper_bound))


def _build_conditional_table(problem: PoolingProblem, request: TableRequest) -> ConditionalTable:
    outcome = request.outcome
    parents = request.parents
    outcome_levels = [None] if outcome.is_boolean else outcome.levels
    cells = list(product(product(*(parent.levels for parent in parents)), outcome_levels))
    rows = []
    for parent_levels, level in iter_with_progress(cells, "Filling the table", problem.options.progress):
        condition = And(tuple(map(_build_level_formula, parents, parent_levels, strict=True)))
        quantity = Probability(_build_level_formula(outcome, level or "true"), condition)
        answer = problem.answer_query(Query(quantity, format_expression(quantity)), with_intervals=False)
        rows.append((parent_levels, level, answer))
    return ConditionalTable(outcome.name, tuple(parent.name for parent in parents), tuple(rows))


def _iter_notes(cache: ProblemCache, figure_fits: Iterable[FigureFit]) -> Iterator[str]:
    """Yield notes on rounding, on disabled studies, and on conditions and groups with vanishing mass."""
    for part in cache.problem.model.parts.members:
        if part.feasible_set.rounding_note:
            yield part.feasible_set.rounding_note
    if disabled_names := [study.name for study in cache.evidence.studies if not study.is_enabled]:
        yield f"Left out because the size is 0: {', '.join(disabled_names)}."
    for condition in dict.fromkeys(
        format_expression(Probability(fit.figure.quantity.given))
        for fit in figure_fits
        if fit.residual is None
    ):
        yield (
            f"The studies are reconciled by {condition} = 0, so their figures given it are undefined. "
            f"A figure for {condition} would settle them."
        )
    for group in cache.problem.optimum.approximation.vanishing_groups:
        probability = format_expression(Probability(group))
        yield (
            f"The studies of the whole population are best explained by {probability} = 0. "
            "It is held just above that, since a study recruited such subjects."
        )
