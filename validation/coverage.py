"""Simulate how often the 95% intervals hold the truth, and how often the heterogeneity test rejects.

Each study draws a population of its own, in which an illness and three tests have their own log odds. The
truth is the mean of those populations, and the prediction interval is judged on one more. Exits 1 if a target
is missed.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit

import lepcvx

Rng = np.random.Generator
NAMES = ("Ill", "A", "B", "C")
ILL, A, B, C = EVENTS = np.indices((2, 2, 2, 2)).reshape(4, -1).astype(bool)
# Standard deviations between populations, in log odds.
SPREADS = {"none": 0.0, "strong": 0.7}
MIN_COVERAGE = 0.88
MIN_PREDICTION_COVERAGE = 0.85
MAX_REJECTION_RATE = 0.10


def build_population(rates: np.ndarray) -> np.ndarray:
    """Return the joint distribution for `rates`: the prevalence, then each test's rate in each group."""
    joint = np.where(ILL, rates[0], 1 - rates[0])
    for test, rate in zip(EVENTS[1:], rates[1:].reshape(3, 2)[:, ILL.astype(int)], strict=True):
        joint = joint * np.where(test, rate, 1 - rate)
    return joint


def compute_probability(joint: np.ndarray, event: np.ndarray, given: np.ndarray | bool = True) -> float:
    return float(joint[event & given].sum() / (joint * given).sum())


def draw_cohort(rng: Rng, joint: np.ndarray, size: int, number: int, tests: str = "A") -> list[str]:
    """The prevalence, and each test's rate in whichever groups have any subjects."""
    counts = rng.multinomial(size, joint)
    lines = ["study", f"size = {size}", f"P(Ill) = {counts[ILL].sum()}/{size}"]
    for name in tests:
        for word, group in (("", ILL), ("NOT ", ~ILL)):
            if total := counts[group].sum():
                lines.append(
                    f"P({name} | {word}Ill) = {counts[group & EVENTS[NAMES.index(name)]].sum()}/{total}"
                )
    return lines


def draw_either_test(rng: Rng, joint: np.ndarray, size: int, number: int) -> list[str]:
    return draw_cohort(rng, joint, size, number, ("A", "B", "AB")[number % 3])


def draw_two_gate(rng: Rng, joint: np.ndarray, size: int, number: int) -> list[str]:
    if not number % 3:
        return draw_cohort(rng, joint, size, number)
    cases = size // 3
    controls = size - size // 3
    true_positives, true_negatives = rng.binomial(
        [cases, controls], [compute_probability(joint, A, ILL), compute_probability(joint, ~A, ~ILL)]
    )
    return [
        "study",
        f"size = {size}",
        f"sensitivity(A, Ill) = {true_positives}/{cases}",
        f"specificity(A, Ill) = {true_negatives}/{controls}",
    ]


def draw_published_ratio(rng: Rng, joint: np.ndarray, size: int, number: int) -> list[str]:
    counts = rng.multinomial(size, joint)
    cells = np.array([counts[cell].sum() + 0.5 for cell in (ILL & A, ILL & ~A, ~ILL & A, ~ILL & ~A)])
    bounds = np.exp(np.log(cells) @ [1, -1, -1, 1] + np.array([0, -1.96, 1.96]) * np.sqrt((1 / cells).sum()))
    return ["study", "odds ratio(A | Ill) = {:.4f} (95% CI {:.4f} to {:.4f})".format(*bounds)]


def draw_subjects(rng: Rng, joint: np.ndarray, size: int, number: int) -> list[str]:
    """A table of subjects with a twentieth of its cells blank: one part for each pattern of blanks."""
    drawn = EVENTS.T[rng.choice(len(joint), size, p=joint)]
    lines = []
    known = rng.random(drawn.shape) > 0.05
    for pattern in np.unique(known[known.any(axis=1)], axis=0):
        rows, counts = np.unique(
            drawn[(known == pattern).all(axis=1)][:, pattern], axis=0, return_counts=True
        )
        lines += ["study", f"group: {number}", f"size = {counts.sum()}"]
        for row, count in zip(rows, counts, strict=True):
            cell = " & ".join(
                "NOT " * (not value) + name for name, value in zip(np.array(NAMES)[pattern], row, strict=True)
            )
            lines.append(f"P({cell}) = {count}/{counts.sum()}")
    return lines


@dataclass(frozen=True)
class SimulationSetting:
    query: str
    value: Callable[[np.ndarray], float]
    study: Callable[[Rng, np.ndarray, int, int], list[str]] = draw_cohort
    studies: int = 10
    sizes: tuple[int, int] = (30, 2000)
    prevalence: tuple[float, float] = (0.15, 0.5)
    sensitivity: tuple[float, float] = (0.6, 0.9)
    # Papers' ratios are pooled on the log scale, so their truth is that of the median population.
    uses_median: bool = False


def compute_sensitivity(joint: np.ndarray) -> float:
    return compute_probability(joint, A, ILL)


def compute_odds_ratio(joint: np.ndarray) -> float:
    return float(
        np.exp(logit(compute_probability(joint, A, ILL)) - logit(compute_probability(joint, A, ~ILL)))
    )


SETTINGS = {
    "A sensitivity": SimulationSetting("A | Ill", compute_sensitivity),
    "Three studies": SimulationSetting("A | Ill", compute_sensitivity, studies=3),
    "Two studies": SimulationSetting("Ill", partial(compute_probability, event=ILL), studies=2),
    "Rare events": SimulationSetting(
        "Ill", partial(compute_probability, event=ILL), prevalence=(0.002, 0.02)
    ),
    "Zero cells": SimulationSetting("A | Ill", compute_sensitivity, sizes=(20, 80), sensitivity=(0.93, 0.99)),
    "A difference between two tests": SimulationSetting(
        "sensitivity(A, Ill) - sensitivity(B, Ill)",
        lambda joint: compute_probability(joint, A, ILL) - compute_probability(joint, B, ILL),
        draw_either_test,
    ),
    "A query that is not fixed": SimulationSetting(
        "A & B | Ill", partial(compute_probability, event=A & B, given=ILL), draw_either_test
    ),
    "Subject tables": SimulationSetting(
        "A | Ill", compute_sensitivity, draw_subjects, studies=6, sizes=(40, 300)
    ),
    "Case-control studies and cohorts": SimulationSetting(
        "Ill | A", partial(compute_probability, event=ILL, given=A), draw_two_gate, studies=12
    ),
    "Published odds ratios": SimulationSetting(
        "odds ratio(A | Ill)", compute_odds_ratio, draw_published_ratio, sizes=(100, 2000), uses_median=True
    ),
}


def simulate_review(name: str, spread: str, seed: int) -> Counter[str]:
    """Simulate one review of the setting `name`. A missing interval counts as not covering."""
    setting = SETTINGS[name]
    deviation = SPREADS[spread]
    rng = np.random.default_rng([list(SETTINGS).index(name), list(SPREADS).index(spread), seed])
    median_logits = logit(
        rng.uniform(*np.transpose([setting.prevalence, *[(0.1, 0.4), setting.sensitivity] * 3]))
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    mean = expit(median_logits[:, None] + deviation * nodes) @ weights / weights.sum()
    new, *drawn = (
        build_population(expit(rng.normal(median_logits, deviation))) for _ in range(setting.studies + 1)
    )
    lines = [", ".join(NAMES)]
    for number, joint in enumerate(drawn):
        lines += setting.study(rng, joint, round(np.exp(rng.uniform(*np.log(setting.sizes)))), number)
    summary = lepcvx.pool(lepcvx.parse("\n".join(lines)), queries=setting.query).summary
    answer = summary.queries[0]
    p_value = summary.heterogeneity.p_value
    truth = setting.value(build_population(expit(median_logits) if setting.uses_median else mean))

    def contains_value(bounds: tuple[float, float] | None, value: float) -> bool:
        return bounds is not None and bounds[0] <= value <= bounds[1]

    return Counter(
        interval=contains_value(answer.interval, truth),
        sampling=contains_value(answer.sampling_interval, truth),
        predicted=answer.prediction_interval is not None,
        prediction=contains_value(answer.prediction_interval, setting.value(new)),
        rejected=p_value is not None and p_value < 0.05,
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.coverage", description=__doc__)
    parser.add_argument("--reviews", type=int, default=500, help="for each setting (default: 500)")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first review (default: 0)")
    parser.add_argument("-k", default="", metavar="WORD", help="only settings whose name contains this")
    options = parser.parse_args()
    print(
        "| Setting | Spread | Interval | Sampling interval | Prediction interval | Test rejects | Targets |"
    )
    print("|---|---|--:|--:|--:|--:|---|")
    seeds = range(options.first, options.first + options.reviews)
    all_met = True
    with ProcessPoolExecutor() as workers:
        for name in (name for name in SETTINGS if options.k.lower() in name.lower()):
            for spread in SPREADS:
                counts = sum(
                    workers.map(partial(simulate_review, name, spread), seeds, chunksize=10), Counter[str]()
                )
                interval, sampling, rejected = (
                    counts[key] / len(seeds) for key in ("interval", "sampling", "rejected")
                )
                prediction = counts["prediction"] / counts["predicted"] if counts["predicted"] else None
                met = interval >= MIN_COVERAGE and (
                    prediction is None or prediction >= MIN_PREDICTION_COVERAGE
                )
                met &= spread != "none" or rejected <= MAX_REJECTION_RATE
                all_met &= met
                shares = [
                    "-" if rate is None else f"{rate:.1%}"
                    for rate in (interval, sampling, prediction, rejected)
                ]
                print(f"| {' | '.join([name, spread, *shares, 'met' if met else 'missed'])} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
