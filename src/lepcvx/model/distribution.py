"""A joint distribution stored as clique marginals, with exact inference for any event."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lepcvx.errors import LimitError
from lepcvx.evidence import And, Formula, Not, Or
from lepcvx.model.domain import FloatArray, Scope, get_reduction_axes
from lepcvx.model.junction_tree import MAX_TREE_OUTCOMES, JunctionTree

type Factor = tuple[Scope, FloatArray]

# A conjunct with more outcomes than this is evaluated through its complement, which doubles the work.
MAX_CONJUNCT_OUTCOMES = 2**12
MAX_COMPLEMENTS = 8


@dataclass(frozen=True, eq=False)
class JointDistribution:
    """The product over the cliques of each marginal in `tables`, conditioned on its separator."""

    tree: JunctionTree
    tables: tuple[FloatArray, ...]

    @classmethod
    def from_log_potentials(cls, tree: JunctionTree, log_potentials: Sequence[FloatArray]) -> Self:
        """Return the distribution proportional to exp(sum of `log_potentials`), one table per clique."""
        log_marginals = tree.propagate_messages(log_potentials, np.logaddexp)
        tables = [np.exp(table - table.max()) for table in log_marginals]
        return cls(tree, tuple(table / table.sum() for table in tables))

    @cached_property
    def _conditionals(self) -> list[FloatArray]:
        return [
            table / np.maximum(table.sum(get_reduction_axes(clique, separator), keepdims=True), 1e-300)
            for table, clique, separator in zip(
                self.tables, self.tree.cliques, self.tree.separators, strict=True
            )
        ]

    def compute_marginal(self, scope: Scope) -> FloatArray:
        clique = self.tree.find_clique(scope)
        if clique is None:
            return self._eliminate_variables([], scope)
        return np.asarray(self.tables[clique].sum(get_reduction_axes(self.tree.cliques[clique], scope)))

    def compute_probability(self, formula: Formula) -> float:
        domain = self.tree.domain
        scope = domain.get_scope([formula])
        if self.tree.find_clique(scope) is not None:
            return float(self.compute_marginal(scope)[domain.evaluate_formula(formula, scope)].sum())
        return self._compute_conjunction(list(_iter_conjuncts(formula)), MAX_COMPLEMENTS)

    def _compute_conjunction(self, conjuncts: list[Formula], max_complements: int) -> float:
        """Return the probability that all `conjuncts` hold."""
        domain = self.tree.domain
        scopes = [domain.get_scope([conjunct]) for conjunct in conjuncts]
        for index, scope in enumerate(scopes):
            if max_complements and domain.count_outcomes(scope) > MAX_CONJUNCT_OUTCOMES:
                # P(A & B) = P(B) - P(NOT A & B), where NOT A may split into small conjuncts.
                others = conjuncts[:index] + conjuncts[index + 1 :]
                complement = [*others, *_iter_conjuncts(Not(conjuncts[index]))]
                total = self._compute_conjunction(others, max_complements - 1)
                return max(total - self._compute_conjunction(complement, max_complements - 1), 0)
        factors = []
        for conjunct, scope in zip(conjuncts, scopes, strict=True):
            self._validate_scope_size(scope)
            factors.append((scope, domain.evaluate_formula(conjunct, scope).astype(float)))
        return float(self._eliminate_variables(factors, ()))

    def _eliminate_variables(self, factors: list[Factor], target_scope: Scope) -> FloatArray:
        """Multiply the distribution by `factors` and sum out all but `target_scope`, from the leaves up.

        A clique that no factor depends on sums to 1 and is skipped.
        """
        tree = self.tree
        factors = factors + [((index,), np.ones(tree.domain.level_counts[index])) for index in target_scope]
        for clique, separator, conditional in zip(
            tree.cliques, tree.separators, self._conditionals, strict=True
        ):
            local_variables = set(clique).difference(separator)
            dependent_factors = [factor for factor in factors if not local_variables.isdisjoint(factor[0])]
            if dependent_factors:
                scope, product = self._multiply_factors([(clique, conditional), *dependent_factors])
                remaining_scope = tuple(
                    index for index in scope if index not in local_variables or index in target_scope
                )
                factors = [factor for factor in factors if local_variables.isdisjoint(factor[0])]
                factors.append((remaining_scope, product.sum(get_reduction_axes(scope, remaining_scope))))
        return self._multiply_factors(factors)[1]

    def _multiply_factors(self, factors: list[Factor]) -> Factor:
        product_scope = tuple(sorted({index for scope, _ in factors for index in scope}))
        self._validate_scope_size(product_scope)
        product = np.ones(())
        for scope, table in factors:
            product = product * self.tree.domain.expand_dims(table, scope, product_scope)
        return product_scope, product

    def _validate_scope_size(self, scope: Scope) -> None:
        if self.tree.domain.count_outcomes(scope) > MAX_TREE_OUTCOMES:
            raise LimitError(
                f"the query ties together too many variables ({self.tree.domain.format_names(scope)}). "
                "Ask about fewer."
            )


def _iter_conjuncts(formula: Formula) -> Iterator[Formula]:
    match formula:
        case And(operands):
            for operand in operands:
                yield from _iter_conjuncts(operand)
        case Not(Or(operands)):
            for operand in operands:
                yield from _iter_conjuncts(Not(operand))
        case Not(Not(operand)):
            yield from _iter_conjuncts(operand)
        case _:
            yield formula
