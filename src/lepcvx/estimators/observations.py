"""The input of the estimators: one effect size per row."""

from dataclasses import dataclass

import numpy as np

from lepcvx.estimators.numerics import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class ObservedEffects:
    """Effect sizes with their sampling variances, both of shape (rows,)."""

    estimate: FloatArray
    variance: FloatArray
    # Shape (rows, len(covariate_names)).
    covariates: FloatArray | None = None
    covariate_names: tuple[str, ...] = ()
    # The index of each row's study, counted from 0. None if every row is an independent study.
    study_index: IndexArray | None = None

    @property
    def study_count(self) -> int:
        return len(self.estimate) if self.study_index is None else int(self.study_index.max()) + 1

    def build_design_matrix(self) -> FloatArray:
        """Return a column of ones followed by the covariates."""
        covariates = [] if self.covariates is None else [self.covariates]
        return np.column_stack([np.ones_like(self.estimate), *covariates])

    def count_degrees_of_freedom(self) -> list[int]:
        """Return the degrees of freedom of each coefficient, with the intercept first.

        A coefficient whose column varies only between studies counts studies. Any other counts rows.
        """
        row_count = len(self.estimate)
        study_index = np.arange(row_count) if self.study_index is None else self.study_index
        is_study_level = find_study_level_columns(self.build_design_matrix(), study_index)
        between_df = self.study_count - sum(is_study_level)
        within_df = row_count - len(is_study_level)
        return [between_df if is_constant else within_df for is_constant in is_study_level]


def find_study_level_columns(columns: FloatArray, study_index: IndexArray) -> list[bool]:
    """Return whether each of `columns` is constant across the rows that share a `study_index`."""
    first_rows = columns[np.unique(study_index, return_index=True)[1]]
    return (first_rows[study_index] == columns).all(axis=0).tolist()
