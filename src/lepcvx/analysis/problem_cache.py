"""The pooling problems of one body of evidence: the main problem, and one per set of extra cut-offs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lepcvx.analysis.problem import PoolingProblem, get_quantity_scopes
from lepcvx.analysis.request import PoolingOptions
from lepcvx.errors import InputError, describe_option
from lepcvx.evidence import Evidence, Formula, Probability, Quantity, Variable, collect_formulas
from lepcvx.formats import format_expression
from lepcvx.model.build import build_model
from lepcvx.model.design.decomposition import StudyDecomposition


@dataclass(frozen=True, eq=False)
class ProblemCache:
    """`evidence`, its decomposition into `parts`, and the main `problem`."""

    evidence: Evidence
    parts: StudyDecomposition
    problem: PoolingProblem
    # The rows of the evidence that are treated as recruited, because a group would otherwise have mass 0.
    regrouped_rows: frozenset[int]
    _refined_problems: dict[tuple[Variable, ...], PoolingProblem] = field(default_factory=dict, init=False)

    @classmethod
    def from_evidence(
        cls, evidence: Evidence, options: PoolingOptions, quantities: Sequence[Quantity] = ()
    ) -> ProblemCache:
        """Build the main problem, with cliques that cover `quantities` if that is cheap.

        `pool`, `formulate` and `compare` all get their problem here. If the optimum gives mass 0 to a group
        that a study counted, the study is treated as recruited by its groups and the problem is rebuilt.
        `options.as_written` disables this.
        """
        regrouped_rows = frozenset[int]()
        while True:
            parts, model = build_model(evidence, options.as_written, regrouped_rows)
            scopes = [
                scope
                for quantity in quantities
                if evidence.extend_cutoffs(collect_formulas(quantity)) is evidence
                for scope in get_quantity_scopes(model.domain, quantity)
            ]
            problem = PoolingProblem(model.join_scopes_if_cheap(scopes), options)
            cache = cls(evidence, parts, problem, regrouped_rows)
            if options.as_written:
                return cache
            rows_with_empty_group = {
                row
                for row, groups in parts.candidate_groups.items()
                if any(map(cache._has_zero_mass, groups))
            }
            if not rows_with_empty_group:
                cache._validate_accuracy_figures()
                return cache
            regrouped_rows |= rows_with_empty_group

    def get_problem(self, quantity: Quantity) -> PoolingProblem:
        """Return the problem that answers `quantity`.

        A cut-off that no figure uses gets a separate problem, so that it affects no other answer.
        """
        evidence = self.evidence.extend_cutoffs(collect_formulas(quantity))
        if evidence is self.evidence:
            return self.problem
        if evidence.variables not in self._refined_problems:
            options = self.problem.options
            _, model = build_model(evidence, options.as_written, self.regrouped_rows)
            model = model.join_scopes_if_cheap(get_quantity_scopes(model.domain, quantity))
            self._refined_problems[evidence.variables] = PoolingProblem(model, options)
        return self._refined_problems[evidence.variables]

    def _has_zero_mass(self, group: Formula) -> bool:
        return not self.problem.optimum.joint.compute_probability(group)

    def _validate_accuracy_figures(self) -> None:
        """Raise InputError if the optimum satisfies an accuracy figure by giving its condition mass 0."""
        for part in self.problem.model.parts.members:
            if part.feasible_set.fixed_distribution is not None:
                continue
            for figure in part.study.figures:
                quantity = figure.quantity
                if not (isinstance(quantity, Probability) and quantity.accuracy_measure):
                    continue
                if self._has_zero_mass(quantity.given):
                    condition = format_expression(Probability(quantity.given))
                    raise InputError(
                        f"these studies could be reconciled by {condition} = 0, "
                        f"since {format_expression(quantity)} does not say how many subjects it is out of. "
                        "Give it as a count, such as 46/50, or give the prevalence. "
                        f"{describe_option('as_written', True)} pools the figures as they stand.",
                        figure.source or part.study.source,
                    )
