"""The quick part of the validation suite, which holds the figures pinned from meta-analysis."""

from collections import Counter

import numpy as np
import pytest

import lepcvx
from validation import benchmark, coverage, legacy, reviews, suite
from validation.brute import DenseProblem
from validation.optimal_set import OptimalSet


@pytest.mark.parametrize("check", suite.CHECKS, ids=lambda check: check.name)
def test_check_passes_its_quick_cases(check):
    assert suite.run_check(check, check.quick_case_count).failures == []


def test_optimal_set_distinguishes_tie_breaks():
    # Two outcomes share 0.3 and two share 0.7, and the bound stops the second pair short of equal.
    evidence = lepcvx.parse("A, B\nstudy\nsize 1\nP(A) = 0.7\nP(B | A) <= 0.2")
    right = np.array([0.15, 0.15, 0.56, 0.14])
    wrong = np.array([0.15, 0.15, 0.561, 0.139])
    for rule in ("maxent", "centre"):
        assert OptimalSet(DenseProblem(evidence), right).measure_distance(rule) < 1e-12
        assert OptimalSet(DenseProblem(evidence), wrong).measure_distance(rule) > 1e-3
    kangaroos = OptimalSet(
        DenseProblem(lepcvx.parse(legacy.read_example("kangaroos"))), np.array([1, 3, 3, 9]) / 16
    )
    assert kangaroos.measure_distance("maxent") < 1e-12 < 0.01 < kangaroos.measure_distance("centre")


@pytest.mark.parametrize("shape", [*reviews.SAMPLED, *reviews.NETWORKS])
def test_shaped_review_has_the_requested_size(shape):
    evidence = lepcvx.parse(reviews.generate_shaped_review(f"{shape}_9x18"))
    assert (len(evidence.variables), len(evidence.studies)) == (9, 18)


def test_simulation_counts_coverage():
    counts = sum((coverage.simulate_review("A sensitivity", "strong", seed) for seed in range(10)), Counter())
    assert counts["rejected"] == counts["predicted"] == 10
    assert counts["sampling"] < counts["interval"]


def test_benchmark_evaluates_targets():
    def make_runs(seconds):
        return dict.fromkeys(("whole", "conic"), benchmark.TimedRun(seconds, 100, "", None))

    verdicts = benchmark.iter_targets(
        {"vte": make_runs(0.8), "many_8x200": make_runs(0.4), "many_8x2000": make_runs(7)}, import_time=0.5
    )
    assert [met for *_, met in verdicts] == [True, False, False]
