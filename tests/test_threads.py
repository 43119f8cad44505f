"""One result shared between threads, and lepcvx beside another user of HiGHS."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import pytest

import lepcvx

EXAMPLE = Path(__file__).parents[1] / "examples" / "vte.txt"


def test_result_shared_by_eight_threads_gives_the_serial_answers():
    evidence = lepcvx.read(EXAMPLE)
    names = [variable.name for variable in evidence.variables]
    queries = [f"{event} | {first} & NOT {second}" for event, first, second in permutations(names[:4], 3)]

    def get_bounds(result, query):
        interval = result.interval(query) if query in queries[::8] else ()
        return [*result.range(query), *interval, result.summary.heterogeneity.df]

    serial_result = lepcvx.pool(evidence)
    expected = [get_bounds(serial_result, query) for query in queries]
    shared_result = lepcvx.pool(evidence)
    with ThreadPoolExecutor(8) as executor:
        actual = list(executor.map(lambda query: get_bounds(shared_result, query), queries))
    assert any(bounds[0] < bounds[1] for bounds in expected)
    assert actual == [pytest.approx(bounds, abs=1e-6) for bounds in expected]


def test_range_after_highs_ran_with_another_thread_count():
    script = """
import highspy, lepcvx
from lepcvx.analysis.linear_program import LinearProgram

highs = highspy.Highs()
highs.silent()
highs.setOptionValue("threads", 3)
highs.addVar(0, 1)
highs.run()
LinearProgram._iter_clarabel_solutions = lambda *arguments: iter(())  # No fallback may hide a failure.
evidence = lepcvx.parse("A, B\\nstudy\\nsize = 10\\nP(A) = 0.7\\nP(B) = 0.6")
print(*lepcvx.pool(evidence).range("A & B"))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert list(map(float, process.stdout.split())) == pytest.approx([0.3, 0.6], abs=1e-9)
