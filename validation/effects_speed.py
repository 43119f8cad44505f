"""Time `lepcvx effects` against its targets, and print a Markdown table. Exits 1 if one is missed.

Each time is the best of the repeats. With --rscript, a whole R process fits the same model with metafor.
"""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import lepcvx
from lepcvx.effects import analyse

BCG = Path(__file__).parents[1] / "examples" / "bcg.csv"
# Yusuf et al., Prog Cardiovasc Dis 27 (1985) 335-371, part of Table 6.
YUSUF = [(14, 56, 15, 58), (18, 66, 19, 64), (15, 100, 12, 95), (10, 52, 12, 47)]
YUSUF += [(21, 226, 24, 228), (3, 38, 6, 31), (2, 20, 3, 20)]
METAFOR = """
suppressMessages(library(metafor))
table <- read.csv(commandArgs(TRUE)[1], skip = 1)
cat(rma(measure = "OR", ai = ai, n1i = n1i, ci = ci, n2i = n2i, data = table, test = "knha")$b)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript that has metafor")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--large-logit", action="store_true", help="also one logit fit of 1,000 studies")
    options = parser.parse_args()
    # An installed package is compiled, as metafor is. A checkout may not be.
    compileall.compile_dir(Path(lepcvx.__file__).parent, quiet=1)
    missed = []

    def time_job(
        name: str, job: Callable[[], object], target: float | None = None, repeats: int = 0
    ) -> float:
        seconds = min(timeit.repeat(job, number=1, repeat=repeats or options.repeats))
        verdict = "" if target is None else f"{target:.3f} s, {'met' if seconds <= target else 'MISSED'}"
        print(f"| {name} | {seconds:.3f} s | {verdict} |", flush=True)
        missed.append(target is not None and seconds > target)
        return seconds

    print("| Job | Time | Target |\n|---|---|---|")
    command = [sys.executable, "-m", "lepcvx", "effects"]
    target = None
    if options.rscript:
        rival = partial(run_command, options.rscript, "-e", METAFOR.strip().replace("\n", "; "), BCG)
        estimate = json.loads(run_command(*command, BCG, "--json"))["estimate"]
        if abs(float(rival()) - estimate) > 1e-6:
            raise SystemExit("metafor and lepcvx disagree, so their times cannot be compared")
        target = time_job("BCG, R with metafor, whole process", rival) / 1.5
    time_job("BCG, whole process", partial(run_command, *command, BCG), target)
    time_job("BCG, bayes, whole process", partial(run_command, *command, BCG, "--model", "bayes"))
    for module in ("numpy", "lepcvx", "scipy.special"):
        time_job(
            f"`import {module}`, whole process",
            partial(run_command, sys.executable, "-c", f"import {module}"),
        )

    random = np.random.default_rng(0)
    sizes = random.integers(20, 400, 1000)
    baseline = random.normal(-2, 0.7, 1000)
    treated, control = (
        random.binomial(sizes, 1 / (1 + np.exp(-odds)))
        for odds in (baseline + random.normal(-0.4, 0.3, 1000), baseline)
    )
    with tempfile.TemporaryDirectory() as directory:
        small = Path(directory, "yusuf.csv")
        large = Path(directory, "large.csv")
        for path, rows in (
            (small, np.array(YUSUF)),
            (large, np.column_stack([treated, sizes, control, sizes])),
        ):
            np.savetxt(path, rows, "%d", ",", header="a,n1,c,n2", comments="")
        wide = {"prior_mean": "normal(0, 10.3)", "prior_tau": "uniform(0, 3.94)"}
        for model, limit in (("bayes", 0.05), ("logit", 2.0)):
            time_job(f"Yusuf, {model}, in process", partial(analyse, small, model=model, **wide), limit)
        for model in ("random", "mh", "bayes"):
            time_job(f"1,000 studies, {model}, in process", partial(analyse, large, model=model), 1.0)
        time_job("1,000 studies, whole process", partial(run_command, *command, large), 1.0)
        if options.large_logit:
            time_job("1,000 studies, logit, in process", partial(analyse, large, model="logit"), repeats=1)
    return int(any(missed))


def run_command(*command: str | Path) -> bytes:
    return subprocess.run(command, capture_output=True, check=True).stdout


if __name__ == "__main__":
    sys.exit(main())
