"""The problem written just as it reads: all outcomes, and a full-size distribution for each study.

It shares only the evidence classes with the library, and leaves Clarabel at its defaults.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import rel_entr

from lepcvx.evidence import And, Evidence, Formula, Is, Not, Probability, Study, collect_variable_names

Divergence = Callable[[cp.Expression, cp.Expression], cp.Expression]


@dataclass(frozen=True)
class DensePolytope:
    """A study's distributions w: equalities @ w == 0 and inequalities @ w <= 0."""

    weight: float
    equalities: np.ndarray
    inequalities: np.ndarray


@dataclass(frozen=True)
class DenseSolution:
    """The distribution is over all outcomes, and the objective leaves out the bias."""

    objective: float
    distribution: np.ndarray
    # Whether Clarabel reached its own tolerances.
    is_accurate: bool


class DenseProblem:
    """The evidence as arrays over its possible outcomes. Figures are taken exactly as written."""

    def __init__(self, evidence: Evidence) -> None:
        outcomes = np.array(list(itertools.product(*(variable.levels for variable in evidence.variables))))
        self._levels = {variable.name: outcomes[:, i] for i, variable in enumerate(evidence.variables)}
        self._outcome_count = len(outcomes)
        self.studies = [study for study in evidence.studies if study.size]
        self.possible = np.ones(self._outcome_count, bool)
        for rule in evidence.impossible:
            self.possible &= ~self._evaluate_formula(rule.formula)
        self.size = float(sum(study.size for study in evidence.studies))
        self.polytopes = [self._build_polytope(study) for study in self.studies]

    def _evaluate_formula(self, formula: Formula) -> np.ndarray:
        if isinstance(formula, Is):
            return np.isin(self._levels[formula.variable], formula.levels)
        if isinstance(formula, Not):
            return ~self._evaluate_formula(formula.operand)
        operand_masks = np.array(
            [self._evaluate_formula(operand) for operand in formula.operands], bool
        ).reshape(-1, self._outcome_count)
        return np.asarray(
            operand_masks.all(axis=0) if isinstance(formula, And) else operand_masks.any(axis=0)
        )

    def build_outcome_indicators(self, study: Study) -> np.ndarray:
        """Return one indicator row for each outcome of the variables that `study` mentions."""
        names = sorted(
            {name for formula in study.iter_formulas() for name in collect_variable_names(formula)}
        )
        labels = (
            np.array([self._levels[name] for name in names]).reshape(-1, self._outcome_count).T[self.possible]
        )
        outcome_indices = (
            np.unique(labels, axis=0, return_inverse=True)[1].ravel() if names else np.zeros(len(labels), int)
        )
        return np.eye(outcome_indices.max() + 1)[outcome_indices].T

    def build_indicators(self, quantity: object) -> tuple[np.ndarray, np.ndarray]:
        """Return the indicators of the numerator and the denominator of the probability `quantity`."""
        if not isinstance(quantity, Probability):
            raise NotImplementedError("the brute-force formulation takes probabilities only")
        denominator = self._evaluate_formula(quantity.given)[self.possible]
        return (self._evaluate_formula(quantity.event)[self.possible] & denominator).astype(
            float
        ), denominator.astype(float)

    def _build_polytope(self, study: Study) -> DensePolytope:
        equalities = list[np.ndarray]()
        inequalities = list[np.ndarray]()
        for figure in study.figures:
            numerator, denominator = self.build_indicators(figure.quantity)
            if figure.high is not None:
                (equalities if figure.is_equality else inequalities).append(
                    numerator - float(figure.high) * denominator
                )
            if figure.low is not None and not figure.is_equality:
                inequalities.append(float(figure.low) * denominator - numerator)
        shape = (-1, int(self.possible.sum()))
        return DensePolytope(
            float(study.size) / self.size, np.reshape(equalities, shape), np.reshape(inequalities, shape)
        )

    def _build_program(
        self, mass: cp.Expression | float, divergence: Divergence = cp.rel_entr
    ) -> tuple[cp.Variable, cp.Expression, list[cp.Constraint]]:
        """Return v, f and the constraints, with every distribution scaled to sum to `mass`."""
        v = cp.Variable(int(self.possible.sum()), nonneg=True)
        terms = []
        constraints = [cp.sum(v) == mass]
        for study in self.polytopes:
            w = cp.Variable(v.size, nonneg=True)
            terms.append(study.weight * cp.sum(divergence(w, v)))
            constraints.append(cp.sum(w) == mass)
            if len(study.equalities):
                constraints.append(study.equalities @ w == 0)
            if len(study.inequalities):
                constraints.append(study.inequalities @ w <= 0)
        return v, cp.sum(cp.hstack(terms)), constraints

    def solve_problem(self, bias: float = 0.0, divergence: Divergence = cp.rel_entr) -> DenseSolution | None:
        """Return an optimum under `bias` and `divergence`, or None if Clarabel finds none."""
        v, f, constraints = self._build_program(1.0, divergence)
        uniform = np.full(v.size, 1 / v.size)
        objective = (1 - bias) * f + bias * cp.sum(cp.rel_entr(uniform, v)) if bias else f
        problem = cp.Problem(cp.Minimize(objective), constraints)
        if not run_clarabel(problem):
            return None
        # Clarabel's own value: problem.value evaluates rel_entr again, at slightly negative entries.
        value = problem.solution.opt_val
        if bias:
            value = (value - bias * rel_entr(uniform, v.value).sum()) / (1 - bias)
        distribution = np.zeros(self._outcome_count)
        distribution[self.possible] = v.value / v.value.sum()
        return DenseSolution(float(value), distribution, problem.status == cp.OPTIMAL)

    def find_extreme_value(self, quantity: Probability, max_objective: float, sign: int) -> float | None:
        """Return the minimum (`sign` 1) or maximum (-1) of `quantity` subject to f <= `max_objective`.

        Return None unless Clarabel reaches its tolerances.
        """
        numerator, denominator = self.build_indicators(quantity)
        mass = cp.Variable(nonneg=True)
        v, f, constraints = self._build_program(mass)
        problem = cp.Problem(
            cp.Minimize(sign * (numerator @ v)),
            [*constraints, denominator @ v == 1, f <= max_objective * mass],
        )
        return float(numerator @ v.value) if run_clarabel(problem) and problem.status == cp.OPTIMAL else None


def run_clarabel(problem: cp.Problem) -> bool:
    """Solve `problem` and return whether it has values. `problem.status` gives their accuracy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver=cp.CLARABEL)
        except cp.SolverError:
            return False
    return problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
