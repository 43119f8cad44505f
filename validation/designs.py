"""Reviews of mixed designs against maximum likelihood, in dense code that shares nothing with the library.

Cohorts, subgroup cohorts and case-control studies give counts, so their likelihood is multinomial. A
published ratio is normal on the log scale. SciPy maximises the sum from several random points.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax, xlogy
from scipy.stats import chi2, norm

import lepcvx
from validation.references import Deviations, PoolFunction

NAMES = ("Ill", "Test", "Sign")
EVENTS = np.indices((2, 2, 2)).reshape(3, -1).astype(bool)
KINDS = ("odds ratio", "risk ratio", "risk difference")
START_COUNT = 6


@dataclass(frozen=True)
class MixedDesignReview:
    text: str
    # Each table: its cells as rows over the outcomes, and their counts. The cells make up its group.
    tables: list[tuple[np.ndarray, np.ndarray]]
    # Each ratio: its kind, its four cells, its value and its standard error.
    ratios: list[tuple[str, np.ndarray, float, float]]

    @property
    def size(self) -> float:
        """The subjects, with a ratio counted as the reciprocal of its variance."""
        return sum(counts.sum() for _, counts in self.tables) + sum(error**-2 for *_, error in self.ratios)

    def compute_loss(self, v: np.ndarray) -> complex:
        """Minus the log likelihood, from that of a perfect fit.

        It takes complex numbers, for exact derivatives.
        """
        total = 0.0
        for cells, counts in self.tables:
            masses = cells @ v
            is_observed = counts > 0
            total += xlogy(counts, counts / counts.sum()).sum() - counts[is_observed] @ np.log(
                masses[is_observed] / masses.sum()
            )
        for kind, cells, value, error in self.ratios:
            total += ((compute_contrast(kind, cells @ v) - value) / error) ** 2 / 2
        return total

    def compute_loss_and_gradient(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        perturbed = np.exp(logits - logits.max() + 1e-30j * np.eye(len(logits)))
        values = np.array([self.compute_loss(weights / weights.sum()) for weights in perturbed])
        return values[0].real, values.imag * 1e30


def compute_contrast(kind: str, cells: np.ndarray) -> float:
    a, b, c, d = cells
    if kind == "risk difference":
        return a / (a + b) - c / (c + d)
    return np.log(a * d / (b * c)) if kind == "odds ratio" else np.log(a / (a + b) * (c + d) / c)


def generate_mixed_designs(seed: int) -> MixedDesignReview:
    """Each study draws on a population of its own, so the designs conflict."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 0.8, 8) - rng.choice([0, 1.5, 3]) * EVENTS[0] + 1.5 * (EVENTS[0] & EVENTS[1])
    spread = rng.choice([0, 0.3, 0.8])
    review = MixedDesignReview("", [], [])
    lines = [", ".join(NAMES)]
    for number in range(rng.integers(3, 9)):
        population = softmax(logits + rng.normal(0, spread, 8))
        size = int(10 ** rng.uniform(1.5, 3.3))
        first, second = rng.permutation(3)[:2]
        design = rng.choice(
            ["by", "within", "ratio"] if not number else ["table", "margin", "by", "within", "ratio"]
        )
        pairs = np.array(
            [
                one & other
                for one in (EVENTS[first], ~EVENTS[first])
                for other in (EVENTS[second], ~EVENTS[second])
            ]
        )
        x = NAMES[first]
        y = NAMES[second]
        lines.append("study")
        if design == "ratio":
            kind = KINDS[rng.integers(3)]
            error = rng.uniform(0.08, 0.4)
            error /= 8 if kind == "risk difference" else 1
            value = float(
                np.clip(compute_contrast(kind, pairs @ population), -0.8, 0.8)
                if kind == "risk difference"
                else compute_contrast(kind, pairs @ population)
            )
            bounds = value + np.array([0, -1, 1]) * norm.ppf(0.975) * error
            formatted = [
                f"{bound:.12f}" for bound in (bounds if kind == "risk difference" else np.exp(bounds))
            ]
            lines.append(f"{kind}({y} | {x}) = {formatted[0]} (95% CI {formatted[1]} to {formatted[2]})")
            review.ratios.append((kind, pairs.astype(float), value, error))
            continue
        groups = {
            "table": [(pairs, size)],
            "margin": [(np.array([EVENTS[first], ~EVENTS[first]]), size)],
            "by": [(pairs[:2], size // 3), (pairs[2:], size - size // 3)],
            "within": [(pairs[:2], size)],
        }[design]
        tables = [
            (cells.astype(float), rng.multinomial(n, cells @ population / (cells @ population).sum()))
            for cells, n in groups
        ]
        review.tables.extend(tables)
        counts = np.concatenate([group_counts for _, group_counts in tables])
        lines.append(f"size = {size}")
        if design == "by":
            lines += [f"recruited by: {x}", f"P({y} | {x}) = {counts[0]}/{size // 3}"]
            lines.append(f"P({y} | NOT {x}) = {counts[2]}/{size - size // 3}")
        elif design == "table":
            events = [f"{one}{x} & {other}{y}" for one in ("", "NOT ") for other in ("", "NOT ")]
            lines += [f"P({event}) = {count}/{size}" for event, count in zip(events, counts, strict=True)]
        else:
            lines += [f"recruited within: {x}"] * (design == "within") + [
                f"P({y if design == 'within' else x}) = {counts[0]}/{size}"
            ]
    return MixedDesignReview("\n".join(lines) + "\n", review.tables, review.ratios)


def maximize_likelihood(review: MixedDesignReview, seed: int) -> tuple[float, np.ndarray]:
    starts = np.random.default_rng(seed).normal(0, 1.5, (START_COUNT, 8))
    with np.errstate(all="ignore"):
        fits = [
            minimize(review.compute_loss_and_gradient, start, jac=True, method="BFGS", options={"gtol": 1e-7})
            for start in starts
        ]
    best = min((fit for fit in fits if np.isfinite(fit.fun)), key=lambda fit: fit.fun)
    return float(best.fun), softmax(best.x)


def compare_with_maximum_likelihood(pool: PoolFunction, seed: int) -> Deviations:
    review = generate_mixed_designs(seed)
    result = pool(lepcvx.parse(review.text), as_written=False)
    (reference_loss, reference) = maximize_likelihood(review, seed)
    actual_loss = float(np.real(review.compute_loss(result.distribution)))
    deviations = {
        "gap": result.gap,
        "objective above theirs": max(0, actual_loss - reference_loss) / review.size,
    }
    answer = result.answer("Test | Ill")
    deviations["intervals left out unexplained"] = not answer.interval and not answer.note
    if answer.fixed and answer.sampling_interval and abs(actual_loss - reference_loss) < 1e-6:
        true_positives = EVENTS[0] & EVENTS[1]
        ill = EVENTS[0]
        deviations["a fixed sensitivity"] = abs(
            answer.estimate - reference[true_positives].sum() / reference[ill].sum()
        )
        loss_increases = [
            _compute_profile_loss(review, result.distribution, bound) - actual_loss
            for bound in answer.sampling_interval
            if 1e-4 < bound < 1 - 1e-4
        ]
        deviations["its interval's rise below the cut-off"] = max(
            [0, *(chi2.ppf(0.95, 1) / 2 - increase for increase in loss_increases)]
        )
    return deviations


def _compute_profile_loss(review: MixedDesignReview, optimum: np.ndarray, sensitivity: float) -> float:
    """Return the minimum loss subject to P(Test | Ill) = `sensitivity`, starting from `optimum`."""
    true_positives = EVENTS[0] & EVENTS[1]
    false_negatives = EVENTS[0] & ~EVENTS[1]

    def compute_loss(logits: np.ndarray) -> float:
        v = softmax(logits)
        ill = v[EVENTS[0]].sum()
        v[true_positives] *= sensitivity * ill / v[true_positives].sum()
        v[false_negatives] *= (1 - sensitivity) * ill / v[false_negatives].sum()
        return float(np.real(review.compute_loss(v)))

    with np.errstate(all="ignore"):
        return float(minimize(compute_loss, np.log(optimum + 1e-4), method="BFGS").fun)
