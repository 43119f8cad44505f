"""The rival on tables of subjects: plain EM on a sparse matrix, run to the same gap of 1e-9.

`python -m validation.sparse_em [ROWS [COLUMNS [SEED]]]` times both in process, from the evidence as read.
"""

import sys
from collections.abc import Callable
from time import perf_counter

import numpy as np
import pandas
from scipy import sparse
from scipy.special import expit

import lepcvx
from lepcvx.evidence import And, Not

GAP_TOLERANCE = 1e-9
REPEAT_COUNT = 7
MIN_SPEEDUP = 2


def generate_subjects(rows: int, columns: int, missing: float = 0.1, seed: int = 0) -> pandas.DataFrame:
    """Yes/no columns that share one hidden factor, with some cells blank."""
    rng = np.random.default_rng(seed)
    values = rng.random((rows, columns)) < expit(rng.normal(-0.5, 0.6, columns) + rng.normal(size=(rows, 1)))
    cells = np.where(rng.random(values.shape) < missing, "", np.where(values, "yes", "no"))
    return pandas.DataFrame(cells, columns=[f"V{column}" for column in range(columns)])


def build_matrix(evidence: lepcvx.Evidence) -> tuple[sparse.csr_array, np.ndarray]:
    """One row for each distinct subject, over the outcomes that it could have, and each row's share."""
    bits = {variable.name: 1 << index for index, variable in enumerate(reversed(evidence.variables))}
    all_outcomes = np.arange(1 << len(bits))
    outcomes = []
    counts = []
    for study in evidence.studies:
        events = [figure.quantity.event for figure in study.figures]
        tests = [event.operands if isinstance(event, And) else (event,) for event in events]
        observed_bits = sum(
            bits[(test.operand if isinstance(test, Not) else test).variable] for test in tests[0]
        )
        blanks = all_outcomes[all_outcomes & observed_bits == 0]
        outcomes += [
            sum(bits[test.variable] for test in row_tests if not isinstance(test, Not)) + blanks
            for row_tests in tests
        ]
        counts += [float(figure.low) * float(study.size) for figure in study.figures]
    row_starts = np.cumsum([0, *map(len, outcomes)])
    columns = np.concatenate(outcomes)
    return sparse.csr_array(
        (np.ones(len(columns)), columns, row_starts), (len(counts), len(all_outcomes))
    ), np.divide(counts, sum(counts))


def run_em(evidence: lepcvx.Evidence) -> np.ndarray:
    matrix, shares = build_matrix(evidence)
    transposed = matrix.T.tocsr()
    v = np.full(matrix.shape[1], 1 / matrix.shape[1])
    while np.log((prices := transposed @ (shares / (matrix @ v))).max()) > GAP_TOLERANCE:
        v = np.maximum(v * prices, 1e-100)  # Subnormal numbers would slow it down.
    return v


def time_best_run(job: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEAT_COUNT):
        start_time = perf_counter()
        job()
        times.append(perf_counter() - start_time)
    return min(times)


def main() -> int:
    rows, columns, seed = [*map(int, sys.argv[1:]), *[10_000, 10, 0][len(sys.argv) - 1 :]]
    evidence = lepcvx.read(generate_subjects(rows, columns, seed=seed))
    pool_seconds = time_best_run(lambda: lepcvx.pool(evidence))
    em_seconds = time_best_run(lambda: run_em(evidence))
    result = lepcvx.pool(evidence)
    excess = result.objective_at(run_em(evidence)) - result.objective
    print(
        f"lepcvx: {pool_seconds:.3f} s, gap {result.gap:.0e}. Sparse EM: {em_seconds:.3f} s, "
        f"{excess:.0e} above our objective."
    )
    print(f"{em_seconds / pool_seconds:.1f} times as fast; the target is {MIN_SPEEDUP}.")
    return 0 if em_seconds >= MIN_SPEEDUP * pool_seconds else 1


if __name__ == "__main__":
    sys.exit(main())
