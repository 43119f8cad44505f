"""Each published study's weight in a pooling problem, and its contribution to the misfit."""

from collections.abc import Iterable, Iterator

import numpy as np

from lepcvx.analysis.problem_cache import ProblemCache
from lepcvx.solve.settings import ROUNDING_ERROR
from lepcvx.summary import StudyFit


def iter_study_fits(cache: ProblemCache) -> Iterator[StudyFit]:
    """Yield each study's weight, divergence per subject and fraction of G²."""
    problem = cache.problem
    studies = cache.parts.studies
    parts = problem.model.parts

    def sum_by_study(values: Iterable[float]) -> np.ndarray:
        return np.bincount(parts.study_indices, list(values), len(studies))

    sizes = sum_by_study([*parts.sizes, *(ratio.effective_size for ratio in parts.contrasts)])
    divergences = sum_by_study(problem.solution.objective_contributions) * parts.total_size
    statistics = sum_by_study(problem.heterogeneity.statistics)
    # A study without a size is weighted by the effective size of its ratios.
    weights = np.array(
        [float(study.subject_count) or size for study, size in zip(studies, sizes, strict=True)]
    )
    # If the studies agree, G² is rounding error and its fractions are meaningless.
    is_heterogeneous = statistics.sum() > ROUNDING_ERROR * parts.total_size
    fractions = statistics / statistics.sum() if is_heterogeneous else 0 * sizes
    for study, size, weight, divergence, fraction in zip(
        studies, sizes, weights / weights.sum(), divergences, fractions, strict=True
    ):
        yield StudyFit(
            study.name,
            float(study.subject_count),
            float(weight),
            float(divergence / size) if size else None,
            float(fraction),
            study.row_indices,
        )
