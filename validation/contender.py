"""One timed solve for the benchmark, in a process of its own: contender SOLVER FILE REPEATS.

Prints JSON. The time runs from reading the file to the answer, after a first solve that loads modules.
"""

import json
import math
import sys
from time import perf_counter
from typing import Any

import lepcvx
from lepcvx.summary import Method
from validation.brute import DenseProblem
from validation.legacy import EXAMPLES

# Past this many auxiliary entries, plain CVXPY needs many minutes.
MAX_DENSE_ENTRIES = 100_000
MAX_ITERATIONS = 10_000


def solve_file(solver: str, path: str) -> dict[str, Any]:
    evidence = lepcvx.read(path)
    if solver == "plain":
        outcomes = math.prod(len(variable.levels) for variable in evidence.variables)
        if outcomes * len(evidence.studies) > MAX_DENSE_ENTRIES:
            return {"failure": "too large"}
        solution = DenseProblem(evidence).solve_problem()
        return {"objective": solution.objective} if solution else {"failure": "failed"}
    try:
        method: Method = "conic" if solver == "conic" else "iterative"
        result = lepcvx.pool(evidence, method=method, max_iterations=MAX_ITERATIONS)
        objective = result.summary.objective if result.certified else result.objective
    except lepcvx.LepcvxError as error:
        return {"failure": "too large" if isinstance(error, lepcvx.LimitError) else "failed"}
    size = {"variables": len(evidence.variables), "width": result.width, "studies": len(evidence.studies)}
    return {"objective": objective, "gap": result.gap, **size}


def main() -> None:
    solver, path, repeats = sys.argv[1:]
    solve_file(solver, str(EXAMPLES / "toy.txt"))
    times: list[float] = []
    while len(times) < int(repeats) and sum(times) < 30:
        start_time = perf_counter()
        solution = solve_file(solver, path)
        times.append(perf_counter() - start_time)
    print(json.dumps({**solution, "seconds": min(times)}))


if __name__ == "__main__":
    main()
