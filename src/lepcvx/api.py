"""The entry point `pool`. NumPy and CVXPY are imported only once the input has been read and checked."""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from types import NoneType
from typing import cast

from lepcvx.analysis.request import PoolingOptions, SummaryRequest, parse_table_request, split_subgroups
from lepcvx.answers import QueryLike, to_query
from lepcvx.errors import InputError, validate_type
from lepcvx.evidence import Evidence, Query
from lepcvx.formats.selection import select_studies
from lepcvx.result import Result
from lepcvx.summary import Method, ProgressCallback, TieBreak, Weighting, ignore_progress

DEFAULT_MAX_ITERATIONS = 100_000


def pool(
    evidence: Evidence,
    *,
    queries: Iterable[QueryLike] | str = (),
    weights: Weighting = "size",
    where: Iterable[str] | str | None = None,
    subgroup: str | None = None,
    bias: float | None = None,
    tie_break: TieBreak = "maxent",
    method: Method = "conic",
    level: float = 0.95,
    intervals: bool = True,
    leave_one_out: bool = False,
    table: str | None = None,
    agreement: bool = False,
    max_iterations: int | None = None,
    as_written: bool = False,
    progress: ProgressCallback | None = None,
) -> Result:
    """The distribution with the least sample-size-weighted KL divergence from all the studies.

    evidence: from `read`, `parse`, or built with `Evidence`.
    queries: questions such as "Cancer | Test", answered in the summary after the evidence's own.
    weights: "size", or "random" to answer each query with random-effects weights.
    where: pool only the studies whose attributes meet these conditions, such as "year>=2017".
    subgroup: an attribute. Each query is answered again for each of its values.
    bias: the weight of an added study of the uniform distribution. It overrides the evidence's.
    tie_break: what chooses among equally good answers: "maxent" or "centre".
    method: "conic" for the certified optimum, or "iterative" as a cross-check.
    level: the level of the intervals.
    intervals: False gives the summary's queries an estimate and a range only.
    leave_one_out: answer each query again without each study.
    table: such as "Ill | Smoker, Sex", for the probability of Ill in every combination of the others.
    agreement: find how many times their uncertainty the figures must move to agree.
    max_iterations: where the iterative method gives up.
    as_written: infer nothing about how studies recruited, and ignore the limits of ratios in a sized study.
    progress: called with a stage, the steps done, and their total or None.

    Raises InputError for bad input, and SolveError if the conic method can certify no answer.
    """
    validate_evidence(evidence)
    evidence = select_studies(evidence, where)
    parsed_queries = parse_queries(evidence, queries)
    validate_type("weights", weights, str, '"size" or "random"')
    validate_type("table", table, str | None, "a string")
    options = build_options(
        evidence,
        bias=bias,
        tie_break=tie_break,
        method=method,
        level=level,
        max_iterations=max_iterations,
        as_written=as_written,
        progress=progress,
    )
    table_request = None if table is None else parse_table_request(table, evidence.variables)
    if leave_one_out and not parsed_queries:
        raise InputError(
            "leave-one-out shows how queries move, and none was asked. Add one, with -q or `query:`.",
            option="leave_one_out",
        )
    subgroups = split_subgroups(evidence, subgroup)
    request = SummaryRequest(
        parsed_queries, intervals, leave_one_out, table_request, agreement, weights, subgroup, subgroups
    )

    from lepcvx.analysis.problem_cache import ProblemCache

    options.progress("Checking each study", 0, None)
    problems = ProblemCache.from_evidence(evidence, options, [query.quantity for query in parsed_queries])
    _ = problems.problem.solution
    return Result(evidence, problems, request)


def validate_evidence(evidence: Evidence) -> None:
    validate_type("evidence", evidence, Evidence, "an Evidence, from lepcvx.read(path) or lepcvx.parse(text)")


def parse_queries(evidence: Evidence, queries: Iterable[QueryLike] | str) -> tuple[Query, ...]:
    """Return the queries of `evidence`, followed by the parsed `queries`."""
    validate_evidence(evidence)
    validate_type("queries", queries, cast(type, Iterable), "a string or a list of queries")
    query_likes = [queries] if isinstance(queries, str) else queries
    return (*evidence.queries, *(to_query(query, evidence) for query in query_likes))


def build_options(
    evidence: Evidence,
    *,
    bias: float | None = None,
    tie_break: TieBreak = "maxent",
    method: Method = "conic",
    level: float = 0.95,
    max_iterations: int | None = None,
    as_written: bool = False,
    progress: ProgressCallback | None = None,
) -> PoolingOptions:
    """Return the validated options for `ProblemCache.from_evidence`. The keywords are those of `pool`."""
    validate_type("level", level, Real, "a number")
    validate_type("max_iterations", max_iterations, (Integral, NoneType), "an integer")
    validate_type("progress", progress, (cast(type, Callable), NoneType), "a function")
    return PoolingOptions(
        _resolve_bias(evidence, bias),
        tie_break,
        method,
        level,
        DEFAULT_MAX_ITERATIONS if max_iterations is None else max_iterations,
        as_written,
        progress or ignore_progress,
    )


def _resolve_bias(evidence: Evidence, bias: float | None) -> float:
    validate_type("bias", bias, (Real, NoneType), "a number")
    weight = float(evidence.settings.bias if bias is None else bias)
    if not 0 <= weight < 1:
        raise InputError(
            f"the bias must be at least 0 and below 1, not {weight:g}. Try 0.001.", option="bias"
        )
    return weight
