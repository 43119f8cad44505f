"""Exact set relations between events, and the probabilities that one study's figures imply."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from lepcvx.errors import LimitError
from lepcvx.evidence import ALWAYS, And, Figure, Formula, Impossible, Not, Or, Probability, Study
from lepcvx.model.domain import Domain
from lepcvx.model.presolve.constraints import MeasurementPattern, build_constraints, build_equality_tableau
from lepcvx.model.presolve.polytope_builder import MAX_STUDY_OUTCOMES, build_polytope, validate_study_size


@dataclass(frozen=True, eq=False)
class EventLogic:
    """Decides questions about events on `domain`. Only `find_implied_values` uses the `impossible` rules."""

    domain: Domain
    impossible: tuple[Impossible, ...]
    # The same few events are tested for every study of a review.
    _satisfiability_cache: dict[tuple[Formula, ...], bool] = field(default_factory=dict)

    def is_satisfiable(self, *events: Formula) -> bool:
        """Return whether some outcome satisfies all `events`."""
        result = self._satisfiability_cache.get(events)
        if result is None:
            scope = self.domain.get_scope(events)
            if self.domain.count_outcomes(scope) > MAX_STUDY_OUTCOMES:
                raise LimitError(
                    f"this links {len(scope)} variables ({self.domain.format_names(scope)}), and one study "
                    f"may cover {MAX_STUDY_OUTCOMES:,} outcomes. Leave out the variables you need least."
                )
            result = bool(self.domain.evaluate_bitset(And(events), scope))
            self._satisfiability_cache[events] = result
        return result

    def is_subset(self, event: Formula, superset: Formula, within: Formula = ALWAYS) -> bool:
        return not self.is_satisfiable(event, Not(superset), within)

    def are_equivalent(self, first: Formula, second: Formula, within: Formula = ALWAYS) -> bool:
        return first == second or (
            self.is_subset(first, second, within) and self.is_subset(second, first, within)
        )

    def are_disjoint(self, events: Sequence[Formula], within: Formula = ALWAYS) -> bool:
        return not any(
            self.is_satisfiable(events[index], Or(tuple(events[:index])), within)
            for index in range(1, len(events))
        )

    def find_implied_values(
        self, study: Study, figures: Sequence[Figure], queries: Sequence[Probability]
    ) -> list[Fraction | None]:
        """Return the value that `figures` of `study` determine for each of `queries`, or None.

        Raises InputError if the figures are infeasible.
        """
        domain = self.domain
        study = replace(study, figures=tuple(figures), sized=True)
        # The queries are appended as figures so that the cells distinguish their events.
        extended_study = replace(study, figures=(*figures, *(query.at_least(0) for query in queries)))
        scope = domain.get_scope(extended_study.iter_formulas())
        validate_study_size(domain, extended_study, scope)
        rules = [
            rule.formula for rule in self.impossible if set(domain.get_scope([rule.formula])) <= set(scope)
        ]
        possible_bits = domain.evaluate_bitset(Not(Or(tuple(rules))), scope)
        pattern = MeasurementPattern.from_study(domain, extended_study, scope, possible_bits)
        pattern = replace(
            pattern,
            figure_bits=pattern.figure_bits[: len(figures)],
            query_bits=pattern.figure_bits[len(figures) :],
        )
        polytope = build_polytope(study, scope, pattern)
        support = tuple(polytope.support_mask.tolist())
        constraints = build_constraints(study, pattern)
        # Rounded figures can conflict in their last digit, so one is used only if not already determined.
        rounded = [
            constraint for constraint in constraints if polytope.rounding_note and constraint.figure.rounding
        ]
        accepted = [constraint for constraint in constraints if constraint not in rounded]
        equalities = build_equality_tableau(accepted, support)
        for constraint in rounded:
            if equalities.find_fixed_ratio(constraint.numerator, constraint.denominator) is None:
                accepted.append(constraint)
                equalities = build_equality_tableau(accepted, support)
        return [
            equalities.find_fixed_ratio(pattern.indicators[event], pattern.indicators[condition])
            for event, condition in pattern.query_bits
        ]
