"""The checks with their limits, and the wrong solvers that they must catch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import cvxpy as cp

import lepcvx
from validation import designs, legacy, principles, references
from validation.brute import DenseProblem
from validation.references import Deviations, PoolFunction


@dataclass(frozen=True)
class ValidationCheck:
    name: str
    measure: Callable[[PoolFunction, int], Deviations]
    # The greatest deviation allowed in each quantity.
    tolerances: dict[str, float]
    case_count: int
    quick_case_count: int


@dataclass(frozen=True)
class CheckResult:
    # Each quantity's deviations, over the cases in which it could be measured.
    deviations: dict[str, list[float]]
    failures: list[str]


def pool_as_written(evidence: lepcvx.Evidence, **options: Any) -> Any:
    """The references solve the problem as it reads, and infer nothing about how a study recruited."""
    return lepcvx.pool(evidence, **{"as_written": True, **options})


def run_check(check: ValidationCheck, case_count: int, pool: PoolFunction = pool_as_written) -> CheckResult:
    deviations = defaultdict(list)
    failures = []
    for case in range(case_count):
        try:
            case_deviations = check.measure(pool, case)
        except Exception as error:  # A crash fails its case, and the others still run.
            failures.append(f"case {case}: {error!r}")
            continue
        for name, value in case_deviations.items():
            deviations[name].append(value)
            if not value <= check.tolerances[name]:
                failures.append(
                    f"case {case}: {name} is off by {value:.2g}, limit {check.tolerances[name]:g}"
                )
    failures += [f"no case measured {name}" for name in check.tolerances if name not in deviations]
    return CheckResult(deviations, failures)


def pool_with_wrong_weight(evidence: lepcvx.Evidence, **options: Any) -> Any:
    """Counts the first study 1% too much."""
    first, *others = evidence.studies
    heavier = replace(first, size=first.size * Fraction(101, 100))
    return pool_as_written(replace(evidence, studies=(heavier, *others)), **options)


def pool_with_swapped_direction(evidence: lepcvx.Evidence, **options: Any) -> Any:
    """Minimises KL(v | w) in place of KL(w | v)."""
    solution = DenseProblem(evidence).solve_problem(divergence=lambda w, v: cp.rel_entr(v, w))
    # With exact zeros the swapped problem may have no solution. The case then counts as missed.
    if not solution:
        return pool_as_written(evidence, **options)
    return SimpleNamespace(objective=solution.objective, distribution=solution.distribution, gap=0.0)


def check_wrong_solvers(_: PoolFunction, number: int) -> Deviations:
    check = [BOOLEANS, WEIGHTED_MEAN, PUBLISHED][number]
    return {
        f"checks that miss a {pool.__name__.removeprefix('pool_with_').replace('_', ' ')}": float(
            not any("is off by" in failure for failure in run_check(check, 2, pool).failures)
        )
        for pool in (pool_with_wrong_weight, pool_with_swapped_direction)
    }


PROBABILITY_TOLERANCE = 5e-8
TIE_BREAK_TOLERANCES = {"maxent": 2 * PROBABILITY_TOLERANCE, "centre": 2 * PROBABILITY_TOLERANCE}
BRUTE_FORCE_TOLERANCES = {"gap": 1e-9, "objective recomputed": 1e-9, "objective against brute force": 1e-6}
BOOLEANS = ValidationCheck("Random reviews", references.check_booleans, BRUTE_FORCE_TOLERANCES, 500, 20)
WEIGHTED_MEAN = ValidationCheck(
    "Full tables give their weighted mean",
    principles.check_weighted_mean,
    {"maxent": PROBABILITY_TOLERANCE, "centre": PROBABILITY_TOLERANCE},
    50,
    3,
)
PUBLISHED = ValidationCheck(
    "Published figures",
    references.check_published_figures,
    {"crime": PROBABILITY_TOLERANCE, "kangaroos": PROBABILITY_TOLERANCE},
    2,
    2,
)
CHECKS = (
    BOOLEANS,
    ValidationCheck(
        "Levels, bounds and impossible outcomes",
        references.check_levels_and_bounds,
        BRUTE_FORCE_TOLERANCES,
        300,
        12,
    ),
    ValidationCheck("With a bias", references.check_bias, BRUTE_FORCE_TOLERANCES, 150, 6),
    ValidationCheck(
        "The conic program, unpolished", references.check_conic_program, {"objective": 1e-6}, 100, 6
    ),
    ValidationCheck(
        "Closed forms on a tree",
        references.check_closed_forms,
        {"objective": 1e-9, "probability": PROBABILITY_TOLERANCE},
        30,
        3,
    ),
    ValidationCheck(
        "Tie-breaks",
        references.check_tie_breaks,
        {"maxent": PROBABILITY_TOLERANCE, "centre": PROBABILITY_TOLERANCE, "outcome left out": 1e-3},
        200,
        6,
    ),
    ValidationCheck("Ranges", references.check_ranges, {"range": 1e-6}, 200, 6),
    ValidationCheck(
        "Interval ends",
        references.check_intervals,
        {"fixed": 2e-4, "not fixed, too narrow": 2e-4, "not nested": 1e-9, "intervals left out": 0},
        200,
        8,
    ),
    ValidationCheck(
        "Mixed designs against maximum likelihood",
        designs.compare_with_maximum_likelihood,
        {
            "gap": 1e-9,
            "objective above theirs": 1e-6,
            "a fixed sensitivity": 1e-4,
            "its interval's rise below the cut-off": 1e-3,
            "intervals left out unexplained": 0,
        },
        300,
        3,
    ),
    ValidationCheck(
        "Iterative against conic",
        references.check_iterative_method,
        {
            "below the optimum": 1e-9,
            "beyond its gap": 1e-9,
            "objective, converged": 2e-9,
            "probabilities beyond its gap, with a bias": 1e-12,
        },
        400,
        6,
    ),
    ValidationCheck(
        "`meta-analysis` 1.3",
        references.check_legacy_program,
        {
            "our objective above its": 1e-9,
            "its excess beyond the gap at that step": 1e-6,
            "probability at the same step": 1e-4,
        },
        len(legacy.load_pinned_cases()),
        len(legacy.load_pinned_cases()),
    ),
    PUBLISHED,
    WEIGHTED_MEAN,
    ValidationCheck(
        "An unmentioned variable changes nothing",
        principles.check_unmentioned_variable,
        TIE_BREAK_TOLERANCES,
        60,
        2,
    ),
    ValidationCheck(
        "The order of studies changes nothing", principles.check_study_order, TIE_BREAK_TOLERANCES, 60, 2
    ),
    ValidationCheck("Renaming changes nothing", principles.check_renaming, TIE_BREAK_TOLERANCES, 60, 2),
    ValidationCheck(
        "Consistent studies are all satisfied",
        principles.check_consistent_studies,
        TIE_BREAK_TOLERANCES,
        60,
        2,
    ),
    ValidationCheck(
        "A satisfied study changes nothing", principles.check_satisfied_study, TIE_BREAK_TOLERANCES, 60, 2
    ),
    ValidationCheck(
        "Two sets with one answer keep it", principles.check_agreeing_sets, TIE_BREAK_TOLERANCES, 60, 2
    ),
    ValidationCheck(
        "A shrinking bias tends to `centre`",
        principles.check_vanishing_bias,
        {"distance at bias 1e-7": 1e-3, "growth from bias 1e-3": PROBABILITY_TOLERANCE},
        60,
        3,
    ),
    ValidationCheck(
        "A known case where it does not",
        principles.check_bias_counterexample,
        {"centre, 3/7": PROBABILITY_TOLERANCE, "bias 1e-7, 7/15": 1e-3},
        1,
        1,
    ),
    ValidationCheck(
        "Wrong solvers are caught",
        check_wrong_solvers,
        {"checks that miss a wrong weight": 0, "checks that miss a swapped direction": 0},
        3,
        3,
    ),
)
