"""One-dimensional distributions on adaptive Gauss-Legendre panels."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial import hermite_e, legendre
from numpy.typing import ArrayLike, NDArray

from lepcvx.errors import SolveError
from lepcvx.estimators.numerics import FloatArray, IndexArray, compute_log_sum_exp

# A density is negligible where its logarithm is this far below its maximum.
NEGLIGIBLE_LOG_DROP = 24.0
_NODES, _WEIGHTS = legendre.leggauss(10)
# Maps values at the nodes to the Legendre coefficients of their interpolating polynomial.
_VALUES_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
# In units of u: the maximum panel width, and the maximum extension of the initial range into a heavy tail.
_PANEL_WIDTH = 1.5
_MAX_TAIL_EXTENSION = 30.0
_MAX_REFINEMENTS = 80


class QuadratureDensity:
    """The distribution with the unnormalised `log_density`, with its moments, CDF and quantiles.

    The panels partition u, where x = centre + scale sinh(u), so that the nodes are evenly spaced near
    `centre` and geometrically in the tails. They first cover `initial_range`, extend towards `support` until
    the second moment has converged, and are split where the density varies quickly or irregularly.

    A `log_density` that returns several rows defines one distribution per row, on shared panels.
    """

    def __init__(
        self,
        log_density: Callable[[FloatArray], FloatArray],
        centre: float,
        scale: float,
        initial_range: tuple[float, float],
        support: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self._log_density = log_density
        self._centre = centre
        self._scale = scale
        panels, log_values, log_drop = self._refine_panels(initial_range, support)

        half_widths = np.diff(panels) / 2
        batch_shape = log_values.shape[:-2]
        log_masses = log_values + np.log(half_widths * _WEIGHTS)
        # The logarithm of the normalising constant.
        self.log_total = compute_log_sum_exp(log_masses.reshape(*batch_shape, -1))
        self._panels = panels
        self._log_values = log_values + np.log(half_widths) - self.log_total[..., None, None]
        self._batch_indices = tuple(map(np.arange, batch_shape))
        masses = np.exp(self._log_values) * _WEIGHTS
        self._cdf_at_edges = np.insert(np.cumsum(masses.sum(axis=-1), axis=-1), 0, 0, axis=-1)

        # A quadrature rule for expectations, without the negligible nodes.
        is_significant = (log_drop < NEGLIGIBLE_LOG_DROP).reshape(-1, *log_drop.shape[-2:]).any(axis=0)
        self.nodes = self._to_x(_get_panel_nodes(panels))[is_significant]
        self.weights = masses[..., is_significant] / masses[..., is_significant].sum(axis=-1, keepdims=True)
        self.mean = self.weights @ self.nodes
        self.sd = np.sqrt((self.weights * (self.nodes - self.mean[..., None]) ** 2).sum(axis=-1))

    def pdf(self, x: ArrayLike) -> FloatArray:
        return np.exp(self._log_density(np.asarray(x, float)) - self.log_total)

    def cdf(self, x: ArrayLike) -> FloatArray:
        u = np.clip(self._to_u(x), self._panels[0, 0], self._panels[-1, 1])
        return self._evaluate_cdf(u, self._batch_indices)

    def quantile(self, p: FloatArray) -> FloatArray:
        """Return one row for each probability in `p`."""

        def compute_cdf_error(
            u: FloatArray, probability: FloatArray, *batch_indices: IndexArray
        ) -> FloatArray:
            return self._evaluate_cdf(u, batch_indices) - probability

        p = p.reshape(-1, *[1] * len(self._batch_indices))
        panel_index = (self._cdf_at_edges[..., 1:-1] < p[..., None]).sum(axis=-1)
        lower = self._panels[panel_index, 0]
        upper = self._panels[panel_index, 1]
        return self._to_x(solve_quantiles(compute_cdf_error, lower, upper, p, *self._batch_indices))

    def _refine_panels(
        self, initial_range: tuple[float, float], support: tuple[float, float]
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the panels in u, with shape (panels, 2), and the log density and log drop at their nodes."""
        support_start, support_end = self._to_u(support)
        start, end = self._to_u(np.clip(initial_range, *support))
        edges = np.linspace(start, end, int((end - start) / _PANEL_WIDTH) + 2)
        panels = np.column_stack([edges[:-1], edges[1:]])
        log_values = self._evaluate_panels(panels)
        for _ in range(_MAX_REFINEMENTS):
            # A node is significant if it contributes to either the mass or the second moment.
            log_second_moment = log_values + 2 * np.log(np.cosh(_get_panel_nodes(panels)))
            log_drop = np.minimum(_compute_log_drop(log_values), _compute_log_drop(log_second_moment))
            needs_split = _find_unresolved_panels(panels, log_values, log_drop)
            midpoints = panels[needs_split].mean(axis=1)
            new_panels = [
                *zip(panels[needs_split, 0], midpoints, strict=True),
                *zip(midpoints, panels[needs_split, 1], strict=True),
            ]
            left = panels[0, 0]
            right = panels[-1, 1]
            can_extend_left = left > max(support_start, start - _MAX_TAIL_EXTENSION)
            can_extend_right = right < min(support_end, end + _MAX_TAIL_EXTENSION)
            if can_extend_left and log_drop[..., 0, 0].min() < NEGLIGIBLE_LOG_DROP:
                new_panels.append((max(support_start, left - _PANEL_WIDTH), left))
            if can_extend_right and log_drop[..., -1, -1].min() < NEGLIGIBLE_LOG_DROP:
                new_panels.append((right, min(support_end, right + _PANEL_WIDTH)))
            if not new_panels:
                break
            panels = np.vstack([panels[~needs_split], new_panels])
            new_log_values = self._evaluate_panels(np.array(new_panels))
            log_values = np.concatenate([log_values[..., ~needs_split, :], new_log_values], axis=-2)
            order = np.argsort(panels[:, 0])
            panels = panels[order]
            log_values = log_values[..., order, :]
        if new_panels or not np.isfinite(log_values).all():
            raise SolveError(
                "the posterior could not be integrated; check the priors against the scale of the data"
            )
        return panels, log_values, log_drop

    def _evaluate_cdf(self, u: FloatArray, batch_indices: tuple[IndexArray, ...]) -> FloatArray:
        panel_index = np.maximum(np.searchsorted(self._panels[:, 0], u) - 1, 0)
        left = self._panels[panel_index, 0]
        right = self._panels[panel_index, 1]
        fraction = (u - left) / (right - left)
        # Apply the Gauss-Legendre rule from the panel's left edge to u, with the log density interpolated.
        basis = legendre.legvander(fraction[..., None] * (_NODES + 1) - 1, len(_NODES) - 1)
        panel_log_values = self._log_values[*batch_indices, panel_index][..., None]
        log_values = (basis @ _VALUES_TO_COEFFICIENTS @ panel_log_values)[..., 0]
        partial_mass = fraction * (np.exp(np.minimum(log_values, 5)) @ _WEIGHTS)
        cdf_at_left = self._cdf_at_edges[*batch_indices, panel_index]
        cdf_at_right = self._cdf_at_edges[*batch_indices, panel_index + 1]
        max_cdf: np.ndarray = np.minimum(cdf_at_right, 1)
        return np.minimum(cdf_at_left + partial_mass, max_cdf)

    def _evaluate_panels(self, panels: FloatArray) -> FloatArray:
        """Return the log density of u, with shape (..., panels, nodes)."""
        u = _get_panel_nodes(panels)
        log_values = self._log_density(self._to_x(u).ravel())
        return log_values.reshape(*log_values.shape[:-1], *u.shape) + np.log(self._scale * np.cosh(u))

    def _to_u(self, x: ArrayLike) -> FloatArray:
        return np.arcsinh((np.asarray(x, float) - self._centre) / self._scale)

    def _to_x(self, u: FloatArray) -> FloatArray:
        return self._centre + self._scale * np.sinh(u)


@cache
def build_product_rule(dimension: int, axis_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss-Hermite nodes, as columns, and log weights for a standard normal vector."""
    nodes, weights = hermite_e.hermegauss(axis_count)
    index = np.array(list(product(range(axis_count), repeat=dimension)), int).T
    return nodes[index], np.log(weights / weights.sum())[index].sum(axis=0)


def reduce_rule(nodes: FloatArray, weights: FloatArray, node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss rule of at most `node_count` nodes for a discrete distribution (Golub and Welsch)."""
    if len(nodes) <= node_count:
        return nodes, weights
    # The Lanczos process, with full orthogonalisation.
    basis = np.sqrt(weights)[None]
    for _ in range(node_count - 1):
        vector = nodes * basis[-1]
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        basis = np.vstack([basis, vector / np.linalg.norm(vector)])
    reduced_nodes, eigenvectors = np.linalg.eigh(basis * nodes @ basis.T)
    return reduced_nodes, eigenvectors[0] ** 2


def solve_quantiles(
    error_function: Callable[..., FloatArray], lower: FloatArray, upper: FloatArray, *args: ArrayLike
) -> FloatArray:
    """Return the roots of the increasing, elementwise `error_function(x, *args)` in [`lower`, `upper`]."""
    from scipy.optimize import elementwise

    tolerances = {"fatol": 2 * np.finfo(float).eps}
    result = elementwise.find_root(error_function, (lower, upper), args=args, tolerances=tolerances)
    # A bracket has no sign change (status -1) only if the root is within rounding error of `upper`.
    return np.where(result.status == -1, upper, result.x)


def _find_unresolved_panels(
    panels: FloatArray, log_values: FloatArray, log_drop: FloatArray
) -> NDArray[np.bool_]:
    """Return a mask of the panels that any of the distributions needs split."""
    variation = np.ptp(log_values, axis=-1)
    min_drop = log_drop.min(axis=-1)
    # A mode between the nodes exceeds them by at most a fraction of the variation across the panel.
    needs_split = (variation > 5 + min_drop) & (min_drop < NEGLIGIBLE_LOG_DROP + variation / 8)
    # The last Legendre coefficients estimate the interpolation error.
    error = np.abs(log_values @ _VALUES_TO_COEFFICIENTS[-2:].T).max(axis=-1)
    needs_split |= (error > 1e-4 * np.exp(np.minimum(min_drop, 50))) & (np.diff(panels)[:, 0] > 0.01)
    return needs_split.reshape(-1, len(panels)).any(axis=0)


def _compute_log_drop(log_values: FloatArray) -> FloatArray:
    """Return the distance of each of `log_values` below the maximum over all panels and nodes."""
    return log_values.max(axis=(-2, -1), keepdims=True) - log_values


def _get_panel_nodes(panels: FloatArray) -> FloatArray:
    return panels.mean(axis=1, keepdims=True) + np.diff(panels) / 2 * _NODES
