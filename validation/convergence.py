"""Plot the certified gap against time for both methods: python -m validation.convergence FILE.png"""

import argparse
from typing import Any

from matplotlib.figure import Figure

import lepcvx
from lepcvx.summary import Method
from validation.legacy import read_example
from validation.reviews import generate_shaped_review

# Rounding error can make a gap zero, which a logarithmic axis cannot show.
MIN_PLOTTED_GAP = 1e-16
STYLES: dict[Method, dict[str, Any]] = {
    "conic": {"color": "#0072b2", "marker": "o"},
    "iterative": {"color": "#d55e00", "linestyle": "--"},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.convergence", description=__doc__)
    parser.add_argument("file")
    path = parser.parse_args().file
    inputs = {
        "Thromboembolism review": read_example("vte"),
        "10 variables, 30 studies": generate_shaped_review("dense_10x30"),
    }
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for axes, (title, text) in zip(figure.subplots(1, 2, sharey=True), inputs.items(), strict=True):
        evidence = lepcvx.parse(text)
        for method, style in STYLES.items():
            # The first run loads modules.
            lepcvx.pool(evidence, method=method, max_iterations=1)
            trace = lepcvx.pool(evidence, method=method, max_iterations=10_000).trace
            gaps = [max(step.gap, MIN_PLOTTED_GAP) for step in trace]
            axes.loglog([step.seconds for step in trace], gaps, label=method, **style)
            print(f"{title}, {method}: {trace[-1]}")
        axes.axhline(1e-9, color="grey", linewidth=0.8, label="certified below")
        axes.set(title=title, xlabel="Seconds")
    figure.axes[0].set_ylabel("Gap")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main()
