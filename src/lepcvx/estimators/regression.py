"""Generalised least squares for effect sizes, at given heterogeneity variances."""

from functools import cached_property

import numpy as np

from lepcvx.estimators.numerics import FloatArray
from lepcvx.estimators.observations import ObservedEffects


class WeightedRegression:
    """The regression of `effects` on an intercept and their covariates.

    Each row has its sampling variance plus `row_tau2`. If `study_tau2` is given, the rows of one study also
    share a random effect with that variance.

    V is the covariance of the rows, and P maps the effects to V⁻¹ times their residuals. Where a method
    takes `restricted`, it selects the REML likelihood rather than the full one.
    """

    def __init__(
        self, effects: ObservedEffects, row_tau2: float | FloatArray = 0.0, study_tau2: float | None = None
    ) -> None:
        self._study_index = None if study_tau2 is None else effects.study_index
        self._study_tau2 = study_tau2 or 0.0
        self._row_weights = 1 / (effects.variance + row_tau2)
        self._sqrt_weights = np.sqrt(self._row_weights)[:, None]
        design = effects.build_design_matrix()
        self._q_factor, self._r_factor = np.linalg.qr(self._whiten_columns(design))
        whitened_effects = self._whiten_columns(effects.estimate[:, None])[:, 0]
        self.coefficients = np.linalg.solve(self._r_factor, self._q_factor.T @ whitened_effects)
        self.residuals = effects.estimate - design @ self.coefficients
        self._whitened_residuals = self._whiten_columns(self.residuals[:, None])
        # The generalised Cochran's Q, and its degrees of freedom.
        self.q = float((self._whitened_residuals**2).sum())
        self.df = design.shape[0] - design.shape[1]

    @cached_property
    def covariance(self) -> FloatArray:
        """The covariance of the coefficients."""
        r_inverse = np.linalg.inv(self._r_factor)
        return r_inverse @ r_inverse.T

    @cached_property
    def slopes_statistic(self) -> float:
        """The joint Wald statistic of the slopes."""
        return float(((self._r_factor[1:, 1:] @ self.coefficients[1:]) ** 2).sum())

    @cached_property
    def weights(self) -> FloatArray:
        """The row sums of V⁻¹."""
        if self._study_index is None:
            return self._row_weights
        return self._row_weights / self._variance_inflation[self._study_index]

    @cached_property
    def weighted_residuals(self) -> FloatArray:
        """P times the effects."""
        return self._apply_whitening_transpose(self._whitened_residuals)[:, 0]

    def compute_precision_diagonal(self, restricted: bool = True) -> FloatArray:
        """Return the diagonal of P if `restricted`, and otherwise that of V⁻¹."""
        diagonal = self._row_weights * (1 - self._study_tau2 * self.weights)
        return diagonal - restricted * (self._apply_whitening_transpose(self._q_factor) ** 2).sum(axis=1)

    def compute_score(self, restricted: bool) -> float:
        """Return a positive multiple of the derivative of the log likelihood in `row_tau2`."""
        trace = self.compute_precision_diagonal(restricted).sum()
        return float(self.weighted_residuals @ self.weighted_residuals / trace - 1)

    def compute_deviance(self, restricted: bool) -> float:
        """Return -2 times the log likelihood, up to a constant."""
        log_determinant = (
            2 * restricted * np.log(np.abs(np.diag(self._r_factor))).sum() - np.log(self._row_weights).sum()
        )
        log_inflation = 0 if self._study_index is None else np.log(self._variance_inflation).sum()
        return float(self.q + log_determinant + log_inflation)

    def compute_derivatives(self, restricted: bool) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the average information of minus the deviance in (row_tau2, study_tau2)."""
        residuals = self.weighted_residuals
        study_residuals = self._sum_by_study(residuals[:, None])[:, 0]
        study_basis = self._sum_by_study(self._apply_whitening_transpose(self._q_factor))
        row_trace = self.compute_precision_diagonal(restricted).sum()
        study_trace = self.weights.sum() - restricted * (study_basis**2).sum()
        gradient = [residuals @ residuals - row_trace, study_residuals @ study_residuals - study_trace]
        whitened = self._whiten_columns(np.column_stack([residuals, study_residuals[self._study_index]]))
        whitened -= self._q_factor @ (self._q_factor.T @ whitened)
        return np.array(gradient), whitened.T @ whitened

    @cached_property
    def _study_weights(self) -> FloatArray:
        return self._sum_by_study(self._row_weights[:, None])[:, 0]

    @cached_property
    def _variance_inflation(self) -> FloatArray:
        """The factor by which `study_tau2` multiplies the variance of each study's weighted mean."""
        return 1 + self._study_tau2 * self._study_weights

    def _sum_by_study(self, columns: FloatArray) -> FloatArray:
        assert self._study_index is not None
        return np.column_stack([np.bincount(self._study_index, column) for column in columns.T])

    def _shrink_study_means(self, columns: FloatArray) -> FloatArray:
        """Divide the component that a study's rows share by the square root of its variance inflation."""
        if self._study_index is None:
            return columns
        shrinkage = (1 - self._variance_inflation**-0.5) / self._study_weights
        reduction = shrinkage[:, None] * self._sum_by_study(self._sqrt_weights * columns)
        return columns - self._sqrt_weights * reduction[self._study_index]

    def _whiten_columns(self, columns: FloatArray) -> FloatArray:
        """Multiply `columns` by the whitening matrix W, where WᵀW = V⁻¹."""
        return self._shrink_study_means(self._sqrt_weights * columns)

    def _apply_whitening_transpose(self, columns: FloatArray) -> FloatArray:
        return self._sqrt_weights * self._shrink_study_means(columns)
