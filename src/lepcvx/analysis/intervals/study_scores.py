"""Each study's score and expected information along the direction in which a quantity moves."""

from dataclasses import dataclass

import numpy as np

from lepcvx.analysis.intervals.subtree_problem import SubtreeProblem
from lepcvx.model.domain import FloatArray, IntArray, sum_by_group
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.sensitivity import compute_directional_derivatives
from lepcvx.solve.settings import MIN_DIVISOR, ROUNDING_ERROR


@dataclass(frozen=True, eq=False)
class StudyScores:
    """The score u, the information s and the size n in (20), with one entry per item of `study_indices`."""

    study_indices: IntArray
    scores: FloatArray
    information: FloatArray
    sizes: FloatArray


def compute_study_scores(problem: SubtreeProblem, centre: Iterate, direction: FloatArray) -> StudyScores:
    """Return the scores at `centre` along `direction`, the change in x per unit of the link scale.

    The information is the expected one, of a study that matches the pooled figures. The observed information
    depends on the study's residual, and can be negative at a kink.
    """
    scores, information, part_sizes = compute_directional_derivatives(
        problem.nonconvex_terms, centre, direction
    )
    study_indices, groups = np.unique(problem.model.parts.study_indices, return_inverse=True)
    # A study's size is the information-weighted mean size of its parts.
    weights = information + ROUNDING_ERROR * information.max() + MIN_DIVISOR
    sizes = sum_by_group(groups, weights * part_sizes) / sum_by_group(groups, weights)
    return StudyScores(
        study_indices,
        sum_by_group(groups, scores),
        sum_by_group(groups, information),
        sizes,
    )
