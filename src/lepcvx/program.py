"""The pooling problem as a CVXPY program, for users to inspect or to extend."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lepcvx.answers import QueryLike, to_query
from lepcvx.api import build_options, parse_queries
from lepcvx.errors import InputError, describe_option
from lepcvx.evidence import ALWAYS, And, Evidence, Formula, Probability, collect_formulas
from lepcvx.lazy_types import CvxpyExpression, CvxpyProblem

if TYPE_CHECKING:
    from lepcvx.solve.conic import ConicProgram

# Up to this many outcomes, `formulate` builds one table, which holds every event.
MAX_DENSE_OUTCOMES = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """The CVXPY problem that `pool` solves, to inspect or to extend."""

    evidence: Evidence
    _conic: ConicProgram

    @property
    def problem(self) -> CvxpyProblem:
        return self._conic.problem

    def probability(self, query: QueryLike) -> CvxpyExpression:
        """The probability of the event in `query`, which is linear. Multiply a conditional's quotient out."""
        quantity = to_query(query, self.evidence).quantity
        if not isinstance(quantity, Probability):
            raise InputError("this is not linear. Build it from the probabilities that it compares.")
        joint_mass = self._build_mass(And((quantity.event, quantity.given)))
        return joint_mass if quantity.given == ALWAYS else joint_mass / self._build_mass(quantity.given)

    def __repr__(self) -> str:
        return f"<Program: {self._conic.x.size:,} table entries, for {self.evidence!r}>"

    def _build_mass(self, formula: Formula) -> CvxpyExpression:
        working_set = self._conic.working_set
        domain = working_set.model.domain
        scope = domain.get_scope([formula])
        clique = working_set.model.tree.find_clique(scope)
        if clique is None or self.evidence.extend_cutoffs([formula]) is not self.evidence:
            raise InputError(
                f"no table of this program holds {domain.format_names(scope)} together. "
                "Name the query in formulate(evidence, queries=[...])."
            )
        indicator = domain.evaluate_formula(formula, scope).ravel()[
            working_set.project_entries(clique, scope)
        ]
        return indicator.astype(float) @ self._conic.x[working_set.links[clique].span]


def formulate(
    evidence: Evidence,
    *,
    queries: Iterable[QueryLike] | str = (),
    bias: float | None = None,
    as_written: bool = False,
) -> Program:
    """The exponential-cone program that `pool` solves, whose optimal value is the objective.

    evidence, bias, as_written: as for `pool`.
    queries: past 1,024 outcomes, the events to be asked for whose variables no one study holds together.

    Solving the program yourself gives CVXPY's accuracy, and no tie-break.

    Raises InputError if the problem has recruited groups or ratios with limits, since it is then not convex.
    """
    from lepcvx.analysis.problem_cache import ProblemCache
    from lepcvx.model.design.decomposition import format_study_names
    from lepcvx.model.working_set import WorkingSet
    from lepcvx.solve import conic
    from lepcvx.solve.terms.objective import build_convex_terms

    parsed_queries = parse_queries(evidence, queries)
    options = build_options(evidence, bias=bias, as_written=as_written)
    evidence = evidence.extend_cutoffs(
        formula for query in parsed_queries for formula in collect_formulas(query.quantity)
    )
    problems = ProblemCache.from_evidence(evidence, options)
    model = problems.problem.model
    if not model.parts.is_convex:
        message = (
            "recruited groups and ratios with limits take a sequence of convex programs, so there is "
            "no one program to give. Use pool, or leave those studies out."
        )
        if inferred_names := problems.parts.inferred_names:
            message += (
                f" The design of {format_study_names(inferred_names)} was inferred from the figures; "
                f"{describe_option('as_written', True)} infers nothing, which is a different problem."
            )
        raise InputError(message, option="as_written" if inferred_names else None)
    domain = model.domain
    full_scope = tuple(range(len(domain.variables)))
    scopes = [domain.get_scope(collect_formulas(query.quantity)) for query in parsed_queries]
    if domain.count_outcomes(full_scope) <= MAX_DENSE_OUTCOMES:
        scopes.append(full_scope)
    if options.bias:
        scopes.append(max(model.merge_cliques("a bias").tree.cliques, key=len))
    model = model.join_scopes(*scopes)
    terms = build_convex_terms(model, options.bias)
    return Program(
        evidence, conic.formulate_program(WorkingSet.from_possible_outcomes(model), terms, 1 - options.bias)
    )
