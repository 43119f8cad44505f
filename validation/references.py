"""lepcvx against independent answers. Each check takes a case number and returns its deviations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import rel_entr
from scipy.stats import chi2

import lepcvx
from lepcvx.formats import parse_query
from validation import legacy
from validation.brute import DenseProblem, run_clarabel
from validation.optimal_set import (
    ZERO_PROBABILITY,
    OptimalSet,
    compute_identified_range,
    compute_prices,
    evaluate_objective,
)
from validation.reviews import generate_random_review, generate_shaped_review, get_known_answer

# lepcvx.pool, or a wrong one that the checks must catch.
PoolFunction = Callable[..., Any]
# Empty where the case does not meet the check's condition.
Deviations = dict[str, float]


def compute_max_difference(first: Any, second: Any) -> float:
    return float(np.abs(np.subtract(first, second)).max())


def generate_rich_review(seed: int) -> str:
    return generate_random_review(seed, levels=seed % 4 > 0, bounds=seed % 4 != 1, impossible=seed % 3 == 0)


def generate_mixed_review(seed: int) -> lepcvx.Evidence:
    """Booleans and equalities on even seeds. Levels, bounds and impossible outcomes on odd ones."""
    return lepcvx.parse(generate_rich_review(seed // 2) if seed % 2 else generate_random_review(seed // 2))


def compute_biased_objective(
    dense: DenseProblem, objective: float, distribution: np.ndarray, bias: float
) -> float:
    v = distribution[dense.possible]
    return (1 - bias) * objective + bias * rel_entr(1 / len(v), v).sum() if bias else objective


def compare_with_brute_force(pool: PoolFunction, evidence: lepcvx.Evidence, bias: float = 0.0) -> Deviations:
    result = pool(evidence, bias=bias)
    dense = DenseProblem(evidence)
    deviations = {
        "gap": result.gap,
        "objective recomputed": abs(evaluate_objective(dense, result.distribution) - result.objective),
    }
    reference = dense.solve_problem(bias)
    if reference and reference.is_accurate:
        actual = compute_biased_objective(dense, result.objective, result.distribution, bias)
        expected = compute_biased_objective(dense, reference.objective, reference.distribution, bias)
        deviations["objective against brute force"] = abs(actual - expected)
    return deviations


def check_booleans(pool: PoolFunction, seed: int) -> Deviations:
    return compare_with_brute_force(pool, lepcvx.parse(generate_random_review(seed)))


def check_levels_and_bounds(pool: PoolFunction, seed: int) -> Deviations:
    return compare_with_brute_force(pool, lepcvx.parse(generate_rich_review(seed)))


def check_bias(pool: PoolFunction, seed: int) -> Deviations:
    return compare_with_brute_force(pool, generate_mixed_review(seed), [0.2, 0.05, 0.001][seed % 3])


def check_conic_program(pool: PoolFunction, seed: int) -> Deviations:
    """Check the conic program alone, since polishing can reach the optimum from a wrong program."""
    evidence = generate_mixed_review(seed)
    problem = lepcvx.formulate(evidence, as_written=True).problem
    if not run_clarabel(problem) or problem.status != "optimal":
        return {}
    return {"objective": abs(problem.value - pool(evidence).objective)}


def check_closed_forms(pool: PoolFunction, seed: int) -> Deviations:
    name = ["chain_12x24", "sparse_12x24", "consistent_8x20"][seed % 3]
    result = pool(lepcvx.parse(generate_shaped_review(name, seed)))
    known = get_known_answer(name, seed)
    assert known
    return {
        "objective": abs(result.objective - known.objective),
        "probability": max((abs(result.probability(q) - p) for q, p in known.margins.items()), default=0),
    }


def check_tie_breaks(pool: PoolFunction, seed: int) -> Deviations:
    evidence = generate_mixed_review(seed)
    dense = DenseProblem(evidence)
    deviations = {}
    answers = {rule: pool(evidence, tie_break=rule).distribution for rule in ("maxent", "centre")}
    for rule, answer in answers.items():
        deviations[rule] = OptimalSet(dense, answer).measure_distance(rule)
    # An interior-point solver ends inside the optimal set, so it uses whatever any optimum uses. It also
    # keeps mass where R is just below 1, and those outcomes are rightly left out.
    reference = dense.solve_problem()
    if reference and reference.is_accurate:
        price = compute_prices(dense, answers["centre"])
        ruled_out = (price < 1 - 1e-9) & (price.max() < 1 + 1e-9)
        unused = np.minimum(*answers.values())[dense.possible] <= ZERO_PROBABILITY
        deviations["outcome left out"] = reference.distribution[dense.possible][unused & ~ruled_out].max(
            initial=0
        )
    return deviations


def choose_query(evidence: lepcvx.Evidence, seed: int) -> Any:
    first, second = (
        variable.name if variable.is_boolean else f"{variable.name} = {variable.levels[0]}"
        for variable in (evidence.variables[0], evidence.variables[-1])
    )
    text = [first, f"{first} | {second}", f"{first} & {second}"][seed % 3]
    return parse_query(f"P({text})", evidence.variables)


def check_ranges(pool: PoolFunction, seed: int) -> Deviations:
    evidence = generate_mixed_review(seed)
    result = pool(evidence)
    query = choose_query(evidence, seed)
    dense = DenseProblem(evidence)
    actual = result.range(query)
    optima = OptimalSet(dense, result.distribution).range(query.quantity)
    if actual is None or optima is None:
        return {"range": float(actual != optima)}
    bounds = [*optima, *compute_identified_range(dense, result.distribution, query.quantity)]
    return {"range": compute_max_difference(actual, (min(bounds), max(bounds)))}


def check_intervals(pool: PoolFunction, seed: int) -> Deviations:
    evidence = generate_mixed_review(seed)
    return compare_with_dense_profile(pool, evidence, choose_query(evidence, seed))


def compare_with_dense_profile(pool: PoolFunction, evidence: lepcvx.Evidence, query: Any) -> Deviations:
    """Check that the interval of `query` equals the dense profile's, or contains it if not fixed."""
    result = pool(evidence)
    dense = DenseProblem(evidence)
    answer = result.answer(query)
    if answer.estimate is None:
        return {}
    max_objective = result.objective + chi2.ppf(0.95, 1) / 2 / dense.size
    expected = [dense.find_extreme_value(query.quantity, max_objective, sign) for sign in (1, -1)]
    if not answer.interval:
        return {"intervals left out": 1}
    nested = [answer.interval, answer.sampling_interval, answer.range]
    deviations = {"intervals left out": 0, "not nested": max(0, (np.diff(nested, axis=0) * [-1, 1]).max())}
    if None not in expected:
        low, high = np.subtract(answer.sampling_interval, expected)
        deviations |= (
            {"fixed": max(abs(low), abs(high))}
            if answer.fixed
            else {"not fixed, too narrow": max(0, low, -high)}
        )
    return deviations


def check_iterative_method(pool: PoolFunction, seed: int) -> Deviations:
    """Check that the iterative objective lies above the optimum and within its gap, converged or not."""
    evidence = generate_mixed_review(seed // 2)
    bias = 0.05 * (seed % 2)
    dense = DenseProblem(evidence)
    best = pool(evidence, bias=bias)
    rival = pool(evidence, bias=bias, method="iterative", max_iterations=1000)
    actual, expected = (
        compute_biased_objective(dense, r.objective, r.distribution, bias) for r in (best, rival)
    )
    deviations = {
        "below the optimum": max(0, actual - expected),
        "beyond its gap": max(0, expected - actual - rival.gap),
    }
    if rival.certified:
        deviations["objective, converged"] = abs(expected - actual)
    if bias:
        # The bias makes the objective strictly convex, so the gap also limits the probabilities' ratios t.
        t = rival.distribution[dense.possible] / best.distribution[dense.possible]
        deviations["probabilities beyond its gap, with a bias"] = max(
            0, bias * np.mean(t - 1 - np.log(t)) - rival.gap
        )
    return deviations


def check_legacy_program(pool: PoolFunction, number: int) -> Deviations:
    """Compare meta-analysis, which stops early, with our iterative method at the same iteration."""
    case = legacy.load_pinned_cases()[number]
    evidence = lepcvx.parse(case["input"])
    dense = DenseProblem(evidence)
    bias = float(evidence.settings.bias)
    best = pool(evidence)
    replay = pool(evidence, method="iterative", max_iterations=case["iterations"])
    actual = compute_biased_objective(dense, best.objective, best.distribution, bias)
    expected = compute_biased_objective(dense, case["objective"], np.array(case["distribution"]), bias)
    return {
        "our objective above its": max(0, actual - expected),
        "its excess beyond the gap at that step": max(0, expected - actual - replay.gap),
        "probability at the same step": compute_max_difference(replay.distribution, case["distribution"]),
    }


def check_published_figures(pool: PoolFunction, number: int) -> Deviations:
    name, expected = [
        # J. L. Schafer's maximum-likelihood estimates, in the R package cvam.
        ("crime", [0.69712335, 0.09863044, 0.13578303, 0.06846318]),
        # Gull's kangaroos: 1/16 are right-handed and drink no Foster's.
        ("kangaroos", [1 / 16, 3 / 16, 3 / 16, 9 / 16]),
    ][number]
    return {
        name: compute_max_difference(pool(lepcvx.parse(legacy.read_example(name))).distribution, expected)
    }
