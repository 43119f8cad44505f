"""Sample the logit model with covariates by Hamiltonian Monte Carlo, with no code from lepcvx.

    python -m validation.logit_sampler > validation/logit_reference.json

This writes the reference values of tests/effects/test_logit_regression.py. The sampler draws every baseline
and every study's deviate, and so integrates nothing. Its chains are independent, which gives each summary a
Monte Carlo standard error. The tables are made up.
"""

import json

import numpy as np
from scipy.special import expit

BASELINE_SD = 10.0
CHAIN_COUNT = 200
# The standard error of a summary is estimated from its spread over this many groups of chains.
GROUP_COUNT = 10
WARMUP_ROUNDS = 5
WARMUP_ITERATIONS = 60
ITERATIONS = 2500
LEAPFROG_STEPS = 14

CASES = {
    "three covariates and rare events": {
        "table": {
            "a": [0, 2, 1, 3, 0, 5, 1, 0, 7, 2, 4, 0],
            "n1": [120, 300, 110, 250, 80, 410, 95, 60, 520, 140, 330, 75],
            "c": [2, 2, 3, 8, 0, 4, 6, 3, 15, 1, 9, 1],
            "n2": [120, 300, 110, 250, 85, 400, 90, 30, 515, 150, 320, 70],
            "dose": [1.0, -0.5, 0.5, 1.5, -1.0, -1.5, 2.0, 1.0, 0.0, -2.0, 0.5, -0.5],
            "blind": [1, 0, 1, 1, 0, 0, 1, 0, 1, 0, 0, 1],
            "age": [0.3, -1.2, 0.8, -0.4, 1.5, 0.1, -0.9, 0.6, 1.1, -0.2, -1.4, 0.0],
        },
        "prior_sds": {"mean": 2.5, "tau": 0.5, "slope": 1.5},
    },
    "no treated events at one level": {
        "table": {
            "a": [0, 0, 0, 4, 6, 3, 9],
            "n1": [100, 150, 80, 120, 200, 90, 260],
            "c": [3, 5, 2, 5, 9, 3, 14],
            "n2": [100, 150, 80, 120, 200, 90, 250],
            "high": [1, 1, 1, 0, 0, 0, 0],
            "age": [0.5, -1.0, 0.2, 1.2, -0.3, -0.8, 0.4],
        },
        "prior_sds": {"mean": 2.5, "tau": 0.5, "slope": 2.5},
    },
}


class SampledPosterior:
    """A state has the coefficients, a signed tau, the standard normal deviates, and then the baselines."""

    def __init__(self, table: dict[str, list[float]], prior_sds: dict[str, float]) -> None:
        self.a, self.n1, self.c, self.n2, *covariates = (np.array(column, float) for column in table.values())
        self.study_count = len(self.a)
        self.design = np.array([np.ones(self.study_count), *covariates])
        self.prior_sds = np.array(
            [
                prior_sds["mean"],
                *[prior_sds["slope"]] * len(covariates),
                prior_sds["tau"],
                *[1] * self.study_count,
                *[BASELINE_SD] * self.study_count,
            ]
        )

    def split_state(self, state: np.ndarray) -> list[np.ndarray]:
        return np.split(state, np.cumsum([len(self.design), 1, self.study_count]), axis=-1)

    def compute_log_odds(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coefficients, tau, deviates, baselines = self.split_state(state)
        half_effects = (coefficients @ self.design + tau * deviates) / 2
        return baselines + half_effects, baselines - half_effects

    def compute_log_density(self, state: np.ndarray) -> np.ndarray:
        treated, control = self.compute_log_odds(state)
        terms = self.a * treated - self.n1 * np.logaddexp(0, treated)
        terms += self.c * control - self.n2 * np.logaddexp(0, control)
        return terms.sum(axis=1) - ((state / self.prior_sds) ** 2).sum(axis=1) / 2

    def compute_gradient(self, state: np.ndarray) -> np.ndarray:
        _, tau, deviates, _ = self.split_state(state)
        treated, control = self.compute_log_odds(state)
        treated_residuals = self.a - self.n1 * expit(treated)
        control_residuals = self.c - self.n2 * expit(control)
        effect_gradient = (treated_residuals - control_residuals) / 2
        parts = [
            effect_gradient @ self.design.T,
            (effect_gradient * deviates).sum(axis=1, keepdims=True),
            effect_gradient * tau,
            treated_residuals + control_residuals,
        ]
        return np.hstack(parts) - state / self.prior_sds**2


def run_chains(
    posterior: SampledPosterior,
    state: np.ndarray,
    root: np.ndarray,
    count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return `count` draws of each chain. `root` is a square root of the inverse mass matrix."""
    draws = np.empty((count, *state.shape))
    for iteration in range(count):
        # Steps of many sizes let a chain pass regions of any curvature.
        step = np.exp(generator.uniform(np.log(0.04), np.log(0.3), (len(state), 1)))
        momentum = generator.normal(size=state.shape)
        initial_energy = (momentum**2).sum(axis=1) / 2 - posterior.compute_log_density(state)
        proposal = state
        force = posterior.compute_gradient(proposal) @ root
        for _ in range(LEAPFROG_STEPS):
            momentum += step / 2 * force
            proposal = proposal + step * momentum @ root.T
            force = posterior.compute_gradient(proposal) @ root
            momentum += step / 2 * force
        energy = (momentum**2).sum(axis=1) / 2 - posterior.compute_log_density(proposal)
        is_accepted = generator.exponential(size=len(state)) > energy - initial_energy
        state = draws[iteration] = np.where(is_accepted[:, None], proposal, state)
    return draws


def summarize_draws(draws: np.ndarray) -> dict[str, list[float]]:
    """Return the mean, SD, median and 95% limits of `draws` (iterations, chains), and their errors."""

    def compute_summary(values: np.ndarray) -> list[float]:
        return [values.mean(), values.std(), *np.quantile(values, [0.5, 0.025, 0.975])]

    groups = [compute_summary(group) for group in np.split(draws, GROUP_COUNT, axis=1)]
    standard_errors = np.std(groups, axis=0, ddof=1) / GROUP_COUNT**0.5
    return {"summary": np.round(compute_summary(draws), 4).tolist(), "se": standard_errors.round(4).tolist()}


def sample_case(table: dict[str, list[float]], prior_sds: dict[str, float]) -> dict[str, object]:
    generator = np.random.default_rng(0)
    posterior = SampledPosterior(table, prior_sds)
    state = generator.normal(0, 0.1, (CHAIN_COUNT, len(posterior.prior_sds)))
    state[:, -posterior.study_count :] -= 3
    root = 0.2 * np.eye(state.shape[1])
    for _ in range(WARMUP_ROUNDS):
        draws = run_chains(posterior, state, root, WARMUP_ITERATIONS, generator)
        state = draws[-1]
        root = np.linalg.cholesky(np.cov(np.concatenate(draws[WARMUP_ITERATIONS // 2 :]).T))
    coefficients, tau, deviates, _ = posterior.split_state(
        run_chains(posterior, state, root, ITERATIONS, generator)
    )
    mu = coefficients[..., 0]
    first_deviation = tau[..., 0] * deviates[..., 0]
    quantities = {
        "mu": mu,
        **{name: coefficients[..., index] for index, name in enumerate(list(table)[4:], 1)},
        "tau": np.abs(tau[..., 0]),
        "new study": mu + tau[..., 0] * generator.normal(size=mu.shape),
        "first study": coefficients @ posterior.design[:, 0] + first_deviation,
        "first study at covariates 0": mu + first_deviation,
    }
    return {name: summarize_draws(draws) for name, draws in quantities.items()}


def main() -> None:
    lines = [
        f"{json.dumps(name)}: {json.dumps(case | {'posteriors': sample_case(**case)})}"
        for name, case in CASES.items()
    ]
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
