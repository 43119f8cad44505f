"""Tabulate, interpolate and integrate many log-concave functions at once, for the logit model.

Each integral is a trapezoid sum in u, where x = centre + scale sinh(u), over the range that holds the
function's mass. For smooth, decaying functions the sum converges geometrically.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lepcvx.effects.bayesian.density import NEGLIGIBLE_LOG_DROP
from lepcvx.errors import SolveError
from lepcvx.estimators.numerics import FloatArray, IndexArray, compute_log_sum_exp

# Maps the six values around a grid cell to the coefficients of their quintic, highest power first.
_VALUES_TO_QUINTIC = np.linalg.inv(np.vander(np.arange(-2.0, 4.0)))
# Functions tabulated at once: large enough to amortise NumPy's overhead, small enough for the CPU cache.
_BATCH_SIZE = 1024
_MAX_RANGE_ADJUSTMENTS = 200


@dataclass(frozen=True)
class LogCurves:
    """The logarithms of functions, one per row, at u = start, start + step, and so on."""

    centre: FloatArray
    scale: FloatArray
    start: FloatArray
    step: FloatArray
    # Shape (curves, nodes). The other arrays have shape (curves,).
    log_values: FloatArray
    # Whether the logarithms are extrapolated with a quadratic decay, rather than linearly.
    has_quadratic_tails: bool = False

    @cached_property
    def nodes(self) -> FloatArray:
        return self.centre[:, None] + self.scale[:, None] * np.sinh(self._u)

    @cached_property
    def log_masses(self) -> FloatArray:
        return self.log_values + np.log(np.cosh(self._u) * (self.scale * self.step)[:, None])

    @cached_property
    def log_integrals(self) -> FloatArray:
        return compute_log_sum_exp(self.log_masses)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance of each function, taken as a density."""
        weights = np.exp(self.log_masses - self.log_integrals[:, None])
        mean = np.vecdot(weights, self.nodes)
        return mean, np.vecdot(weights, (self.nodes - mean[:, None]) ** 2)

    def interpolate_rows(self, rows: IndexArray, x: FloatArray) -> FloatArray:
        """Evaluate curve `rows[i]` at the points `x[i]`, extrapolating outside its nodes."""
        node_count = self.log_values.shape[1]
        u = np.arcsinh((x - self.centre[rows, None]) / self.scale[rows, None])
        position = (u - self.start[rows, None]) / self.step[rows, None]
        clipped_position = np.clip(position, 0, node_count - 1)
        cell = np.clip(clipped_position.astype(np.intp), 2, node_count - 4)
        offset = clipped_position - cell
        cell += (rows * (node_count - 5) - 2)[:, None]
        values = self._coefficients[0].take(cell)
        for coefficient in self._coefficients[1:]:
            values *= offset
            values += coefficient.take(cell)

        outside = np.nonzero(position != clipped_position)
        row = rows[outside[0]]
        end = clipped_position[outside].astype(np.intp)
        neighbour = np.where(end == 0, 1, end - 1)
        distance = (x[outside] - self.nodes[row, end]) / (self.nodes[row, end] - self.nodes[row, neighbour])
        slope = self.log_values[row, end] - self.log_values[row, neighbour]
        # A slope within rounding error of 0 is set to 0, so that the distance does not amplify the error.
        secant_slope = slope - distance if self.has_quadratic_tails else slope * (slope < -1e-3)
        values[outside] += distance * secant_slope
        return values

    def select_rows(self, rows: IndexArray) -> LogCurves:
        return replace(
            self,
            centre=self.centre[rows],
            scale=self.scale[rows],
            start=self.start[rows],
            step=self.step[rows],
            log_values=self.log_values[rows],
        )

    def refine_rows(self, rows: IndexArray, factor: int) -> tuple[LogCurves, FloatArray]:
        """Return the curves `rows` on a grid `factor` times finer, and the matrix that interpolates to it."""
        node_count = self.log_values.shape[1]
        curves = self.select_rows(rows)
        position = np.arange((node_count - 1) * factor + 1) / factor
        cell = np.clip(position.astype(np.intp), 2, node_count - 4)
        matrix = np.zeros((node_count, len(position)))
        weights = np.vander(position - cell, 6) @ _VALUES_TO_QUINTIC
        matrix[cell[:, None] + np.arange(-2, 4), np.arange(len(position))[:, None]] = weights
        return replace(curves, step=curves.step / factor, log_values=curves.log_values @ matrix), matrix

    @cached_property
    def _u(self) -> FloatArray:
        return self.start[:, None] + self.step[:, None] * np.arange(self.log_values.shape[1])

    @cached_property
    def _coefficients(self) -> FloatArray:
        return _VALUES_TO_QUINTIC @ sliding_window_view(self.log_values, 6, axis=1).reshape(-1, 6).T


def tabulate_curves(
    log_function: Callable[[IndexArray, FloatArray], FloatArray],
    centre: FloatArray,
    scale: FloatArray,
    initial_mean: FloatArray,
    initial_sd: FloatArray,
    node_count: int,
) -> LogCurves:
    """Tabulate each function on `node_count` nodes over the range that holds its mass.

    log_function: takes function indices and one row of points for each, and returns the logarithms there.
    centre, scale: each function's greatest curvature should lie within a few `scale` of `centre`.
    initial_mean, initial_sd: approximate moments of each function, from which the search starts.
    """
    lower = np.arcsinh((initial_mean - 9 * initial_sd - centre) / scale)
    upper = np.arcsinh((initial_mean + 9 * initial_sd - centre) / scale)
    log_values = np.empty((len(centre), node_count))
    unit_grid = np.linspace(0, 1, node_count)
    for batch_start in range(0, len(centre), _BATCH_SIZE):
        rows = np.arange(batch_start, min(batch_start + _BATCH_SIZE, len(centre)))
        for _ in range(_MAX_RANGE_ADJUSTMENTS):
            width = upper[rows] - lower[rows]
            u = lower[rows, None] + width[:, None] * unit_grid
            values = log_function(rows, centre[rows, None] + scale[rows, None] * np.sinh(u))
            log_values[rows] = values
            first, last, needs_adjustment = find_significant_range(values)
            if not needs_adjustment.any():
                break
            rows = rows[needs_adjustment]
            width = width[needs_adjustment]
            first = first[needs_adjustment]
            last = last[needs_adjustment]
            # Extend a range whose end is significant, and shrink one that is mostly negligible.
            # If the maximum is at an end, the mass may be distant, so the extension is larger.
            mode = values[needs_adjustment].argmax(axis=1)
            extension = np.minimum(width * np.where((mode == 0) | (mode == node_count - 1), 4, 0.25), 2)
            step = width / (node_count - 1)
            start = lower[rows]
            lower[rows] = start + np.where(first == 0, -extension, (first - 1.25) * step)
            upper[rows] = start + np.where(last == node_count - 1, width + extension, (last + 1.25) * step)
        else:
            raise SolveError("the logit model could not be integrated; try less extreme priors")
    return LogCurves(centre, scale, lower, (upper - lower) / (node_count - 1), log_values)


def find_significant_range(log_values: FloatArray) -> tuple[IndexArray, IndexArray, NDArray[np.bool_]]:
    """Return each row's first and last significant node, and whether its grid is too narrow or too wide."""
    node_count = log_values.shape[1]
    is_significant = log_values >= log_values.max(axis=1, keepdims=True) - NEGLIGIBLE_LOG_DROP
    first = is_significant.argmax(axis=1)
    last = node_count - 1 - is_significant[:, ::-1].argmax(axis=1)
    return first, last, (first == 0) | (last == node_count - 1) | (last - first < 0.6 * node_count)
