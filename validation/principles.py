"""The six principles of the Linear Entropy Process and its special cases, on random reviews."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

import lepcvx
from lepcvx.evidence import And, Evidence, Figure, Is, Probability, Study, Variable, collect_variable_names
from validation.brute import DenseProblem
from validation.optimal_set import ZERO_PROBABILITY, compute_prices
from validation.references import Deviations, PoolFunction, compute_max_difference, generate_mixed_review
from validation.reviews import generate_random_review

# The pooled distribution, with one axis a variable.
SolveFunction = Callable[[Evidence], np.ndarray]


def apply_tie_breaks(
    principle: Callable[[SolveFunction, int], float],
) -> Callable[[PoolFunction, int], Deviations]:
    def run_check(pool: PoolFunction, seed: int) -> Deviations:
        def make_solver(rule: str) -> SolveFunction:
            return lambda evidence: pool(evidence, tie_break=rule).distribution.reshape(
                [len(variable.levels) for variable in evidence.variables]
            )

        return {rule: principle(make_solver(rule), seed) for rule in ("maxent", "centre")}

    return run_check


def _build_table_study(variables: Sequence[Variable], counts: np.ndarray, size: int) -> Study:
    figures = []
    for levels, count in zip(itertools.product(*(v.levels for v in variables)), counts.ravel(), strict=True):
        cell = And(tuple(Is(v.name, (level,)) for v, level in zip(variables, levels, strict=True)))
        value = Fraction(int(count), int(counts.sum()))
        figures.append(Figure(Probability(cell), value, value))
    return Study("table", Fraction(size), tuple(figures))


def _compute_integer_marginal(
    evidence: Evidence, distribution: np.ndarray, names: set[str]
) -> tuple[list[Variable], np.ndarray]:
    """Return the marginal of `distribution` on `names` as integers, so that its marginals agree exactly."""
    others = tuple(i for i, variable in enumerate(evidence.variables) if variable.name not in names)
    counts = (
        np.rint(distribution * (distribution > ZERO_PROBABILITY) * 1e15).astype(np.int64).sum(axis=others)
    )
    return [variable for variable in evidence.variables if variable.name in names], counts


@apply_tie_breaks
def check_unmentioned_variable(solve: SolveFunction, seed: int) -> float:
    evidence = generate_mixed_review(seed)
    extended = replace(evidence, variables=(Variable("Z"), *evidence.variables))
    return compute_max_difference(solve(extended).sum(axis=0), solve(evidence))


@apply_tie_breaks
def check_study_order(solve: SolveFunction, seed: int) -> float:
    evidence = generate_mixed_review(seed)
    return compute_max_difference(solve(replace(evidence, studies=evidence.studies[::-1])), solve(evidence))


@apply_tie_breaks
def check_renaming(solve: SolveFunction, seed: int) -> float:
    """Rename and reorder the variables, and exchange true and false."""
    text = generate_random_review(seed)
    declarations, start, studies = text.partition("study")
    negated = re.sub(r"\b[A-H]\b", r"NOT \g<0>", studies).replace("NOT NOT ", "")
    renamed = re.sub(r"\b[A-H]\b", lambda name: f"X{ord('Z') - ord(name[0])}", declarations + start + negated)
    other = lepcvx.parse(renamed)
    return compute_max_difference(
        np.flip(solve(replace(other, variables=other.variables[::-1])).T), solve(lepcvx.parse(text))
    )


@apply_tie_breaks
def check_consistent_studies(solve: SolveFunction, seed: int) -> float:
    rich = seed % 2 == 1
    evidence = lepcvx.parse(
        generate_random_review(seed, consistent=True, levels=rich, bounds=rich, impossible=rich)
    )
    dense = DenseProblem(evidence)
    v = solve(evidence).ravel()[dense.possible]
    violations = [np.concatenate([np.abs(s.equalities @ v), s.inequalities @ v]) for s in dense.polytopes]
    return float(np.concatenate(violations).max(initial=0))


@apply_tie_breaks
def check_satisfied_study(solve: SolveFunction, seed: int) -> float:
    evidence = generate_mixed_review(seed)
    distribution = solve(evidence)
    names = {evidence.variables[0].name, evidence.variables[-1].name}
    added = _build_table_study(*_compute_integer_marginal(evidence, distribution, names), size=500)
    return compute_max_difference(solve(replace(evidence, studies=(*evidence.studies, added))), distribution)


@apply_tie_breaks
def check_agreeing_sets(solve: SolveFunction, seed: int) -> float:
    """The second set has, for each study's variables, two conflicting tables around the answer's."""
    evidence = generate_mixed_review(seed)
    distribution = solve(evidence)
    second = []
    for study in evidence.studies:
        formulas = [part for f in study.figures for part in (f.quantity.event, f.quantity.given)]
        if names := {name for formula in formulas for name in collect_variable_names(formula)}:
            variables, counts = _compute_integer_marginal(evidence, distribution, names)
            counts = counts.ravel()
            smaller, larger = counts.argsort()[-2:]
            shift = np.zeros_like(counts)
            shift[smaller] = counts[smaller] // 3
            shift[larger] = -(counts[smaller] // 3)
            second += [_build_table_study(variables, counts + sign * shift, size=300) for sign in (1, -1)]
    second_set, both_sets = (replace(evidence, studies=(*first, *second)) for first in ((), evidence.studies))
    return max(
        compute_max_difference(solve(second_set), distribution),
        compute_max_difference(solve(both_sets), distribution),
    )


@apply_tie_breaks
def check_weighted_mean(solve: SolveFunction, seed: int) -> float:
    rng = np.random.default_rng(seed)
    variables = [Variable(name) for name in "ABCD"[: rng.integers(1, 5)]]
    sizes = rng.integers(5, 500, rng.integers(2, 6))
    tables = [rng.multinomial(size, rng.dirichlet(np.ones(2 ** len(variables)))) for size in sizes]
    studies = tuple(_build_table_study(variables, table, int(table.sum())) for table in tables)
    return compute_max_difference(
        solve(Evidence(tuple(variables), studies)).ravel(), sum(tables) / sizes.sum()
    )


def check_vanishing_bias(pool: PoolFunction, seed: int) -> Deviations:
    """A vanishing bias tends to `centre` if R = Σ λ w / v is below 1 on every unused outcome."""
    evidence = generate_mixed_review(seed)
    dense = DenseProblem(evidence)
    centre = pool(evidence, tie_break="centre").distribution
    if np.any((centre[dense.possible] <= ZERO_PROBABILITY) & (compute_prices(dense, centre) > 0.999)):
        return {}
    coarse_distance, fine_distance = (
        compute_max_difference(pool(evidence, bias=bias).distribution, centre) for bias in (1e-3, 1e-7)
    )
    return {
        "distance at bias 1e-7": fine_distance,
        "growth from bias 1e-3": max(0, fine_distance - coarse_distance),
    }


def check_bias_counterexample(pool: PoolFunction, _: int) -> Deviations:
    """B & NOT C & A is unused although R = 1, so a vanishing bias and `centre` differ."""
    evidence = lepcvx.parse("A, B, C\nstudy\nsize 1\nP(B | A) = 1/2\nstudy\nsize 1\nP(B & C | A) = 1/2\n")
    return {
        "centre, 3/7": abs(pool(evidence, tie_break="centre").probability("A") - 3 / 7),
        "bias 1e-7, 7/15": abs(pool(evidence, bias=1e-7).probability("A") - 7 / 15),
    }
