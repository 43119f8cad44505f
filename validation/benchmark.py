"""Time lepcvx beside its rivals, and print Markdown tables. Exits 1 if a target is missed.

A floor is the time of `python -c "import cvxpy"`. A time is the best of the repeats, and memory is the
process's peak. An error is the objective's distance from the closed form where there is one, and from
the certified optimum otherwise. Needs Linux or macOS.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any

# Nothing here may load lepcvx or CVXPY: a child's peak memory starts from its parent's.
from validation import legacy
from validation.reviews import generate_shaped_review, get_known_answer

# Each input's target in floors, if it has one.
INPUTS = {
    "toy": None,
    "vte": 1.8,
    "dense_8x30": None,
    "dense_10x30": None,
    "consistent_10x30": None,
    "wide_10x12": 6,
    "dense_14x50": 5,
    "dense_16x60": 12,
    "dense_20x100": 60,
    "many_8x200": None,
    "many_8x2000": 10,
    "band_100x200": None,
    "band_200x400": 8,
    "band_1000x2000": 30,
    "chain_100x200": None,
    "chain_200x400": 8,
    "chain_1000x2000": 30,
    "star_200x400": None,
    "tree_200x400": None,
    "grid_200x400": None,
    "sparse_76x152": None,
}
MAX_MEGABYTES = {"band_1000x2000": 1000, "chain_1000x2000": 1000}
# Ten times the studies, or ten times the variables at the same width. Those not in INPUTS have no rivals.
TENFOLD = {
    "many_8x200": "many_8x2000",
    "many_12x100": "many_12x1000",
    "dense_10x30": "dense_10x300",
    "dense_14x50": "dense_14x500",
    "dense_16x60": "dense_16x600",
    "dense_20x100": "dense_20x1000",
    "consistent_12x50": "consistent_12x500",
    "wide_10x12": "wide_10x120",
    "half_14x30": "half_14x300",
    "band_200x400": "band_200x4000",
    "band_100x200": "band_1000x2000",
    "chain_100x200": "chain_1000x2000",
    "tree_200x400": "tree_2000x4000",
    "sparse_76x152": "sparse_760x1520",
}
SCALING_INPUTS = [name for pair in TENFOLD.items() for name in pair if name not in INPUTS]
# meta-analysis needs minutes for five variables.
BUNDLED = ("toy", "vte")
RIVALS = {"plain": "Plain CVXPY", "iterative": "Iterative method", "program": "`meta-analysis`"}


@dataclass(frozen=True)
class TimedRun:
    seconds: float
    megabytes: float
    output: str
    failure: str | None
    details: dict[str, Any] = field(default_factory=dict)


def time_process(command: list[str], timeout: float, directory: Path = legacy.EXAMPLES.parent) -> TimedRun:
    with tempfile.TemporaryFile("w+") as output:
        start_time = perf_counter()
        child = subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=output)
        timer = threading.Timer(timeout, child.kill)
        timer.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        finally:
            timer.cancel()
        seconds = perf_counter() - start_time
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        failure = f"over {timeout:g} s" if seconds >= timeout else "failed" if child.returncode else None
        return TimedRun(
            seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read(), failure
        )


def time_best_run(arguments: list[str], options: argparse.Namespace) -> TimedRun:
    runs = [time_process([sys.executable, *arguments], options.timeout)]
    while len(runs) < options.repeats and not runs[-1].failure and sum(run.seconds for run in runs) < 30:
        runs.append(time_process([sys.executable, *arguments], options.timeout))
    return min(runs, key=lambda run: (not run.failure, run.seconds))


def time_in_process(solver: str, path: Path, options: argparse.Namespace) -> TimedRun:
    command = [sys.executable, "-m", "validation.contender", solver, str(path), str(options.repeats)]
    run = time_process(command, options.timeout)
    if run.failure:
        return run
    details = json.loads(run.output)
    return replace(run, seconds=details["seconds"], failure=details.get("failure"), details=details)


def time_solvers(name: str, options: argparse.Namespace) -> tuple[dict[str, TimedRun], float | None]:
    """Return each solver's run on the input `name`, and the closed-form objective if there is one."""
    known_objective = None
    if Path(name).is_file():
        text = Path(name).read_text(encoding="utf-8")
    elif name in BUNDLED:
        text = legacy.read_example(name)
    else:
        text = generate_shaped_review(name)
        known_objective = get_known_answer(name)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.txt")
        path.write_text(text, encoding="utf-8")
        runs = {"whole": time_best_run(["-m", "lepcvx", str(path)], options)}
        for solver in (
            ["conic"] if options.alone or name in SCALING_INPUTS else ["conic", "plain", "iterative"]
        ):
            runs[solver] = time_in_process(solver, path, options)
        if options.program and Path(name).stem in BUNDLED:
            run = time_process([str(options.program.absolute())], 3600, Path(directory))
            output = Path(directory, "output.txt").read_text(encoding="utf-8")
            runs["program"] = replace(run, details=legacy.parse_figures(output))
    return runs, known_objective.objective if known_objective else None


def format_row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def format_result(
    name: str, runs: dict[str, TimedRun], known_objective: float | None, import_time: float
) -> str:
    whole = runs["whole"]
    conic = runs["conic"]
    if whole.failure or conic.failure:
        return format_row(name, "", "", whole.failure or conic.failure, *[""] * 7)
    details = conic.details
    reference = details["objective"] if known_objective is None else known_objective

    def format_cell(run: TimedRun | None) -> str:
        if not run:
            return "not run"
        if run.failure:
            return run.failure
        return f"{run.seconds:.3g} s, {run.megabytes:.0f} MB, {abs(run.details['objective'] - reference):.0e}"

    return format_row(
        name,
        f"{details['variables']} ({details['width']})",
        details["studies"],
        f"{whole.seconds:.2f} s",
        f"{whole.seconds / import_time:.1f}",
        f"{whole.megabytes:.0f} MB",
        f"{conic.seconds:.3g} s",
        f"{max(details['gap'], abs(details['objective'] - reference)):.0e}",
        *(format_cell(runs.get(rival)) for rival in RIVALS),
    )


def iter_targets(
    results: dict[str, dict[str, TimedRun]], import_time: float
) -> Iterator[tuple[str, str, bool]]:
    """Yield the description, measurement and verdict of each target that `results` cover."""
    answered = {
        name: runs for name, runs in results.items() if not (runs["whole"].failure or runs["conic"].failure)
    }
    for name in results:
        if name not in answered:
            yield f"{name}: a certified answer", "none", False
    for name, runs in answered.items():
        whole = runs["whole"]
        if limit := INPUTS.get(name):
            yield (
                f"{name}: at most {limit} floors",
                f"{whole.seconds / import_time:.1f}",
                whole.seconds <= limit * import_time,
            )
        if limit := MAX_MEGABYTES.get(name):
            yield f"{name}: under {limit} MB", f"{whole.megabytes:.0f}", whole.megabytes < limit
        if (larger := TENFOLD.get(name)) in answered:
            ratios = [answered[larger][kind].seconds / runs[kind].seconds for kind in ("whole", "conic")]
            ratios.append(answered[larger]["whole"].megabytes / whole.megabytes)
            measured = "{:.1f}x whole, {:.1f}x in process, {:.1f}x memory".format(*ratios)
            yield f"{name} to {larger}: at most 15x", measured, max(ratios) <= 15
    for name, solver, rival, min_speedup in (
        ("vte", "whole", "program", 300),
        ("dense_10x30", "conic", "plain", 10),
    ):
        if (rival_run := answered.get(name, {}).get(rival)) and not rival_run.failure:
            ratio = rival_run.seconds / answered[name][solver].seconds
            yield f"{name}: {min_speedup}x as fast as {RIVALS[rival]}", f"{ratio:.0f}x", ratio >= min_speedup


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmark", description=__doc__)
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[*INPUTS, *SCALING_INPUTS],
        help="files, or shapes such as band_200x400 (default: all)",
    )
    parser.add_argument("--program", type=Path, help="the meta-analysis command, to run on toy and vte")
    parser.add_argument("--alone", action="store_true", help="leave out plain CVXPY and the iterative method")
    parser.add_argument("--repeats", type=int, default=5, help="at most this many runs of each (default: 5)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one process (default: 120)")
    options = parser.parse_args()
    for name in options.inputs:
        if not (Path(name).is_file() or name in BUNDLED or re.fullmatch(r"[a-z]+_\d+x\d+", name)):
            parser.error(f"{name} is neither a file nor a shape such as band_200x400")

    import_time = time_best_run(["-c", "import cvxpy"], options)
    print(
        f"Floor: {import_time.seconds:.2f} s and {import_time.megabytes:.0f} MB. "
        "Rivals show time, memory and error.\n"
    )
    headings = [
        "Input",
        "Variables (width)",
        "Studies",
        "Whole process",
        "Floors",
        "Memory",
        "In process",
        "Error",
    ]
    print(format_row(*headings, *RIVALS.values()), format_row("---", *["--:"] * 10), sep="\n")
    results = {}
    for name in options.inputs:
        label = Path(name).stem
        results[label], known_objective = time_solvers(name, options)
        print(format_result(label, results[label], known_objective, import_time.seconds), flush=True)
    verdicts = list(iter_targets(results, import_time.seconds))
    print("", format_row("Target", "Measured", "Met"), format_row("---", "--:", "---"), sep="\n")
    for target, measured, met in verdicts:
        print(format_row(target, measured, "yes" if met else "no"))
    return 0 if all(met for *_, met in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
