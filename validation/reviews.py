"""Seeded generators of evidence text: small random reviews, and large inputs of a given shape.

Every study's figures are read off a table of its own, so each study is satisfiable alone.
"""

import itertools
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, rel_entr

Rng = np.random.Generator
# An event as it is written, and the outcomes in it.
MaskedEvent = tuple[str, np.ndarray]
LEVELS = ("low", "mid", "high", "top")


def generate_random_review(
    seed: int,
    *,
    variables: int | None = None,
    studies: int | None = None,
    consistent: bool | None = None,
    levels: bool = False,
    bounds: bool = False,
    impossible: bool = False,
    legacy: bool = False,
) -> str:
    """A review of 2 to 8 variables named A, B, ... The seed chooses whatever is left as None.

    `legacy` keeps to what meta-analysis 1.3 reads: no brackets, exact 0 or 1, redundant figure, or OR
    in a conditional, which it takes for AND.
    """
    rng = np.random.default_rng(seed)
    names = string.ascii_uppercase[: variables or int(rng.integers(2, 6 if levels else 9))]
    shape = [int(rng.choice([2, 3, 3, 4])) if levels and rng.random() < 0.6 else 2 for _ in names]
    outcomes = np.indices(shape).reshape(len(shape), -1)
    draw = partial(_draw_event, rng, names, shape, outcomes, not legacy)
    lines = [
        name if count == 2 else f"{name} in {{{', '.join(LEVELS[:count])}}}"
        for name, count in zip(names, shape, strict=True)
    ]

    allowed = np.ones(outcomes.shape[1], bool)
    for _ in range(rng.integers(1, 3) if impossible else 0):
        comparisons = [
            _draw_comparison(rng, names[i], shape[i], outcomes[i]) for i in rng.permutation(len(names))[:2]
        ]
        text, ruled_out = _join_events(comparisons, "&")
        lines.append(f"impossible: {text}")
        if (allowed & ~ruled_out).any():
            allowed &= ~ruled_out
        else:
            lines.pop()

    def scale_random_event(weights: np.ndarray, factor: float) -> np.ndarray:
        event_mask = draw(rng.permutation(len(names))[:2])[1]
        return np.where(event_mask, factor * weights, weights) if weights[~event_mask].any() else weights

    population = rng.gamma(rng.choice([0.5, 1, 5]), size=len(allowed)) * allowed
    rare = not legacy and rng.random() < 0.3
    zeros = not legacy and rng.random() < 0.4
    if rare:
        population = scale_random_event(population, 1e-4)
    if consistent is None:
        consistent = bool(rng.random() < 0.25)
    spread = rng.choice([0.1, 0.5, 1.5])

    def draw_counts(size: int) -> np.ndarray:
        weights = population * rng.lognormal(0, spread, len(allowed))
        if zeros and rng.random() < 0.6:
            weights = scale_random_event(weights, 0)
        return rng.multinomial(10**6 if rare else size, weights / weights.sum()) + legacy * allowed

    shared = draw_counts(int(rng.integers(50, 2000)))
    for number in range(1, (studies or int(rng.integers(2, 9))) + 1):
        size = int(10 ** rng.uniform(1.3, 3.5))
        counts = shared if consistent else draw_counts(size)
        scope = rng.permutation(len(names))[: rng.integers(1, 5)]
        lines += ["", f"study {number}", f"size = {size}"]
        rows = [np.ones(len(allowed))]
        for _ in range(rng.integers(1, 2 * len(scope) + 2)):
            split = int(rng.integers(1, len(scope) + 1))
            scope = rng.permutation(scope)
            text, event = draw(scope[:split])
            given = np.ones_like(event)
            if split < len(scope):
                condition, given = draw(scope[split:])
                text = f"{text} | {condition}"
            numerator = int(counts[event & given].sum())
            denominator = int(counts[given].sum())
            if not denominator or (legacy and "|" in text and "OR" in text):
                continue
            row = (event - numerator / denominator) * given
            if legacy and (numerator in (0, denominator) or np.linalg.matrix_rank([*rows, row]) == len(rows)):
                continue
            rows.append(row)
            value = (
                _draw_bound(rng, numerator, denominator)
                if bounds and rng.random() < 0.4
                else f"= {numerator}/{denominator}"
            )
            lines.append(f"P({text}) {value}")
    return "\n".join(lines) + "\n"


def _draw_comparison(rng: Rng, name: str, count: int, values: np.ndarray) -> MaskedEvent:
    level = int(rng.integers(count))
    if count == 2:
        return (name if level else f"NOT {name}"), values == level
    form = rng.random()
    other = (level + 1) % count
    if form < 0.6:
        return f"{name} = {LEVELS[level]}", values == level
    if form < 0.8:
        return f"{name} != {LEVELS[level]}", values != level
    return f"{name} in {{{LEVELS[level]}, {LEVELS[other]}}}", np.isin(values, [level, other])


def _join_events(events: Sequence[MaskedEvent], word: str) -> MaskedEvent:
    combine = np.all if word == "&" else np.any
    return f" {word} ".join(text for text, _ in events), combine([mask for _, mask in events], axis=0)


def _draw_event(
    rng: Rng, names: str, shape: list[int], outcomes: np.ndarray, brackets: bool, variable_indices: np.ndarray
) -> MaskedEvent:
    """Return a random formula on the first one to three of `variable_indices`."""
    comparisons = [
        _draw_comparison(rng, names[i], shape[i], outcomes[i]) for i in variable_indices[: rng.integers(1, 4)]
    ]
    form = rng.random()
    if len(comparisons) == 1 or form < 0.65:
        return _join_events(comparisons, "&")
    if brackets and len(comparisons) == 3 and form < 0.8:
        text, mask = _join_events(comparisons[1:], "OR")
        return _join_events([comparisons[0], (f"({text})", mask)], "&")
    return _join_events([comparisons[0], _join_events(comparisons[1:], "&")], "OR")


def _draw_bound(rng: Rng, numerator: int, denominator: int) -> str:
    low = f"{int(numerator * rng.uniform(0.7, 1))}/{denominator}"
    high = f"{denominator - int((denominator - numerator) * rng.uniform(0.7, 1))}/{denominator}"
    return str(rng.choice([f"<= {high}", f">= {low}", f"in [{low}, {high}]"]))


@dataclass(frozen=True)
class KnownAnswer:
    """A closed-form answer: the least objective, and each variable's probability."""

    objective: float
    margins: dict[str, float]


def _generate_names(count: int) -> list[str]:
    # Letters only, since meta-analysis 1.3 misreads digits in names.
    triples = itertools.product(string.ascii_lowercase, repeat=3)
    return ["V_" + "".join(letters) for letters in itertools.islice(triples, count)]


def _generate_sampled_review(
    choose: Callable[[Rng, int, int], Sequence[int]],
    variables: int,
    studies: int,
    seed: int = 0,
    *,
    consistent: bool = False,
    margins: bool = False,
) -> str:
    """Studies that each draw subjects from their own variant of one population of three classes.

    `choose` picks a study's variables. It reports a tree of conditionals on them, or their margins.
    """
    rng = np.random.default_rng(seed)
    names = _generate_names(variables)
    logits = rng.normal(-0.3, 0.5, variables) + rng.normal(0, 0.9, (3, variables))

    def draw_subjects(size: int, logits: np.ndarray) -> np.ndarray:
        probabilities = expit(logits[rng.integers(3, size=size)])
        # One subject with everything and one with nothing keep every condition possible.
        probabilities[0] = 0
        probabilities[1] = 1
        return rng.random(probabilities.shape) < probabilities

    shared = draw_subjects(2000, logits) if consistent else None
    lines = [", ".join(names)]
    for number in range(studies):
        scope = list(choose(rng, variables, number))
        size = int(rng.integers(50, 2000))
        data = (
            draw_subjects(size, logits[:, scope] + rng.normal(0, 0.25, len(scope)))
            if shared is None
            else shared[:, scope]
        )
        lines += ["", f"study {number + 1}", f"size = {size}"]
        for i in range(len(scope) if margins else 1):
            lines.append(f"P({names[scope[i]]}) = {data[:, i].sum()}/{len(data)}")
        for i in range(1, 2 if margins else len(scope)):
            parent = rng.integers(i)
            for word, given in [("", data[:, parent]), ("NOT ", ~data[:, parent])][: 1 if margins else 2]:
                figure = f"P({names[scope[i]]} | {word}{names[scope[parent]]})"
                lines.append(f"{figure} = {data[given, i].sum()}/{given.sum()}")
    return "\n".join(lines) + "\n"


def _choose_any(rng: Rng, variables: int, number: int) -> list[int]:
    return list(rng.permutation(variables)[: rng.integers(2, 5)])


def _choose_all(rng: Rng, variables: int, number: int) -> list[int]:
    return list(rng.permutation(variables))


def _choose_half(rng: Rng, variables: int, number: int) -> list[int]:
    return list(rng.permutation(variables)[: variables // 2 + 1])


def _choose_in_window(rng: Rng, variables: int, number: int) -> list[int]:
    width = min(6, variables)
    start = number % (variables - width + 1)
    return [start + i for i in _choose_any(rng, width, number)]


def _choose_with_hub(rng: Rng, variables: int, number: int) -> list[int]:
    return [0, 1 + number % (variables - 1)]


def _choose_with_parent(rng: Rng, variables: int, number: int) -> list[int]:
    child = 1 + number % (variables - 1)
    return [(child - 1) // 2, child]


def _choose_with_neighbours(rng: Rng, variables: int, number: int) -> list[int]:
    """A site of a grid with four columns, and those to its right and below it."""
    site = number % variables
    right = [site + 1] if site % 4 < 3 else []
    return [i for i in [site, *right, site + 4] if i < variables]


def _iter_families(variables: int, rng: Rng, sparse: bool) -> Iterator[tuple[list[int], np.ndarray]]:
    """The joint table of each variable and its parents, in a Bayesian network of small bandwidth."""
    max_window = 7 if sparse else 4
    window_joint = np.ones(())
    window = list[int]()
    for child in range(variables):
        parents = sorted(rng.permutation(window)[: rng.integers(0, 6)].tolist()) if sparse else window
        shape = [2 if i in parents else 1 for i in window]
        probability = rng.uniform(0.1, 0.9, shape)
        if sparse:
            extremes = [0, 1, 1e-4, 1e-3, 0.01, 0.05, 0.99] if parents else [1e-4, 0.005, 0.02, 0.1]
            probability = np.where(rng.random(shape) < 0.7, rng.choice(extremes, shape), probability)
        window_joint = np.stack([window_joint * (1 - probability), window_joint * probability], axis=-1)
        yield (
            [*parents, child],
            window_joint.sum(axis=tuple(k for k, i in enumerate(window) if i not in parents)),
        )
        window = [*window, child]
        if len(window) > max_window:
            window_joint = window_joint.sum(axis=0)
            window = window[1:]


def _split_network(variables: int, seed: int, sparse: bool) -> tuple[str, KnownAnswer]:
    """Each family's table, split into two equal studies whose mean it is.

    A pair's divergence is least at its mean, and the network has all those means at once.
    """
    rng = np.random.default_rng(seed)
    names = _generate_names(variables)
    lines = [", ".join(names)]
    margins = {}
    divergence = 0.0
    total = 0
    for family, joint in _iter_families(variables, rng, sparse):
        margins[names[family[-1]]] = float(joint[..., 1].sum())
        table = joint.ravel()
        size = int(rng.integers(50, 2000))
        noise = rng.uniform(-0.25, 0.25, len(table))
        shift = table * (noise - table @ noise)
        cells = itertools.product(*[(f"~{names[i]}", names[i]) for i in family])
        events = [" & ".join(cell) for cell in cells]
        for letter, table_variant in (("a", table + shift), ("b", table - shift)):
            divergence = divergence + size * rel_entr(table_variant, table).sum()
            total = total + size
            lines += ["", f"study {family[-1] + 1}{letter}", f"size = {size}"]
            # The largest cell is left out to absorb the others' rounding.
            for i in np.delete(np.arange(len(table_variant)), table_variant.argmax()):
                value = np.format_float_positional(table_variant[i], 13, fractional=False, trim="-")
                lines.append(f"P({events[i]}) = {value}")
    return "\n".join(lines) + "\n", KnownAnswer(float(divergence / total), margins)


SAMPLED = {
    "dense": partial(_generate_sampled_review, _choose_any),
    "many": partial(_generate_sampled_review, _choose_any),
    "consistent": partial(_generate_sampled_review, _choose_any, consistent=True),
    "wide": partial(_generate_sampled_review, _choose_all, margins=True),
    "half": partial(_generate_sampled_review, _choose_half, margins=True),
    "band": partial(_generate_sampled_review, _choose_in_window),
    "star": partial(_generate_sampled_review, _choose_with_hub),
    "tree": partial(_generate_sampled_review, _choose_with_parent),
    "grid": partial(_generate_sampled_review, _choose_with_neighbours),
}
# Whether the network has exact zeros and tiny cells. These shapes have two studies a variable.
NETWORKS = {"chain": False, "sparse": True}


def _parse_shape_name(name: str) -> tuple[str, int, int]:
    shape, _, size = name.partition("_")
    variables, studies = map(int, size.split("x"))
    if shape in NETWORKS and studies != 2 * variables:
        raise ValueError(f"{shape} has two studies a variable: {shape}_{variables}x{2 * variables}")
    return shape, variables, studies


def generate_shaped_review(name: str, seed: int = 0) -> str:
    """The input named SHAPE_VARIABLESxSTUDIES, such as band_200x400. See SAMPLED and NETWORKS."""
    shape, variables, studies = _parse_shape_name(name)
    if shape in NETWORKS:
        return _split_network(variables, seed, NETWORKS[shape])[0]
    return SAMPLED[shape](variables, studies, seed)


def get_known_answer(name: str, seed: int = 0) -> KnownAnswer | None:
    """The closed-form answer to `generate_shaped_review(name, seed)`, for the shapes that have one."""
    shape, variables, _ = _parse_shape_name(name)
    if shape in NETWORKS:
        return _split_network(variables, seed, NETWORKS[shape])[1]
    return KnownAnswer(0.0, {}) if shape == "consistent" else None
