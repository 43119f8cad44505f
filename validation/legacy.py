"""Run the real meta-analysis 1.3 as a separate program, and pin the figures that it gives.

    python -m validation.legacy PATH/TO/meta-analysis

rewrites legacy_figures.json. Each input is pinned with its figures, since NumPy may change its
random streams.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from validation.reviews import generate_random_review

PINNED_PATH = Path(__file__).with_name("legacy_figures.json")
EXAMPLES = Path(__file__).parent.parent / "examples"


def read_example(name: str) -> str:
    return (EXAMPLES / f"{name}.txt").read_text(encoding="utf-8")


def iter_cases() -> Iterator[tuple[str, str]]:
    yield "toy", read_example("toy")
    yield "biased toy", read_example("toy") + "bias = 0.05\n"
    yield "one study", generate_random_review(5, variables=3, studies=1, legacy=True)
    yield "biased random", generate_random_review(100, variables=3, studies=3, legacy=True) + "bias = 0.1\n"
    for seed in range(24):
        yield (
            f"random {seed}",
            generate_random_review(seed, variables=2 + seed % 2, studies=2 + seed % 3, legacy=True),
        )
    yield "vte", read_example("vte")


def parse_figures(output: str) -> dict[str, Any]:
    """The numbers in the program's output.txt."""
    match = re.search(
        r"distribution after (\d+) iterations is (\[.*?\]).*? is: (\S+).*? was by (\S+)", output, re.DOTALL
    )
    if not match:
        raise RuntimeError(f"meta-analysis gave no answer:\n{output[-500:]}")
    keys = ("iterations", "distribution", "objective", "last_improvement")
    return dict(zip(keys, map(json.loads, match.groups()), strict=True))


def run_legacy_program(program: Path, text: str) -> str:
    """The output.txt for this input. The program exits 0 on errors, so only that file tells."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "input.txt").write_text(text, encoding="utf-8")
        process = subprocess.run(
            [program.absolute()], cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        output = Path(directory, "output.txt")
        return output.read_text(encoding="utf-8") if output.exists() else process.stdout + process.stderr


def load_pinned_cases() -> list[dict[str, Any]]:
    return json.loads(PINNED_PATH.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path)
    program = parser.parse_args().program
    rows = []
    for name, text in iter_cases():
        print(name, flush=True)
        rows.append(
            json.dumps({"name": name, **parse_figures(run_legacy_program(program, text)), "input": text})
        )
    PINNED_PATH.write_text("[\n" + ",\n".join(rows) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
