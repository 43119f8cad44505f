"""Convolve tabulated log-concave functions with normal kernels. All results are logarithms."""

from dataclasses import replace

import numpy as np

from lepcvx.effects.bayesian.log_concave import LogCurves, tabulate_curves
from lepcvx.estimators.numerics import (
    LOG_SQRT_2PI,
    FloatArray,
    IndexArray,
    compute_log_sum_exp,
    compute_normal_log_density,
)

# A shared lattice extends this many tau on each side of a point.
_LATTICE_HALF_WIDTH = 10
_MAX_STEPS_PER_TAU = 32
# The three-point Gauss-Hermite rule as (node, weight), for a kernel much narrower than the grid spacing.
_HERMITE_RULE = (-(3**0.5), 1 / 6), (0, 2 / 3), (3**0.5, 1 / 6)


def convolve_curves(
    curves: LogCurves, means: FloatArray, sds: FloatArray, rows: IndexArray, x: FloatArray, tau: FloatArray
) -> FloatArray:
    """Return the log of the integral of curve(t) N(t; x, tau²) dt, with shape (len(rows), *x.shape).

    `means` and `sds` are approximate moments of all `curves`, and `tau` has one entry per row of `x`.
    On a lattice that the curves share, the integrals are one matrix product. The few that the lattice cannot
    resolve are integrated adaptively.
    """
    points = x.ravel()
    kernel_sd = np.repeat(tau, x.shape[1])
    # Below this width, rounding error exceeds the effect of the convolution.
    kernel_sd = np.maximum(kernel_sd, 1e-7 * np.maximum(np.abs(points), sds.min()))
    narrow_sd = min(float(np.quantile(sds, 0.02)), 1.0)
    max_steps = 0.75 * kernel_sd * narrow_sd / np.hypot(kernel_sd, narrow_sd)
    # Steps are powers of two, so that similar values of tau share a lattice.
    steps = 2 ** np.floor(np.log2(np.maximum(max_steps, kernel_sd / _MAX_STEPS_PER_TAU)))
    log_integrals = np.empty((len(rows), len(points)))
    for step in np.unique(steps):
        columns = np.flatnonzero(steps == step)
        log_integrals[:, columns] = _convolve_on_lattice(
            curves, rows, points[columns], kernel_sd[columns], step
        )
    row, column = np.nonzero(np.isnan(log_integrals))
    log_integrals[row, column] = convolve_adaptively(
        curves, means, sds, rows[row], points[column], kernel_sd[column]
    )
    return log_integrals.reshape(len(rows), *x.shape)


def _convolve_on_lattice(
    curves: LogCurves, rows: IndexArray, x: FloatArray, tau: FloatArray, step: float
) -> FloatArray:
    """Apply the trapezoid rule. An entry is NaN if its integrand is too narrow or leaves the lattice."""
    half_width = np.ceil(_LATTICE_HALF_WIDTH * tau.max() / step)
    t = step * np.unique(np.unique(np.round(x / step))[:, None] + np.arange(-half_width, half_width + 1))
    log_values = curves.interpolate_rows(rows, np.broadcast_to(t, (len(rows), len(t))))
    log_maximum = log_values.max(axis=1, keepdims=True)
    z = (t[:, None] - x) / tau
    # The lower bounds avoid subnormal products, which are slow.
    values = np.exp(np.maximum(log_values - log_maximum, -300))
    kernel = np.exp(np.maximum(compute_normal_log_density(z, 0, 1), -300))
    mass = values @ kernel
    mean = values @ (kernel * z) / mass
    second_moment = values @ (kernel * z * z) / mass
    # A log-concave curve gives an integrand no wider than tau, so its mean locates all of its mass.
    is_covered = (mass > 1e-100) & (np.abs(mean) < _LATTICE_HALF_WIDTH - 6)
    is_resolved = second_moment - mean**2 > (1.2 * step / tau) ** 2
    return np.where(is_covered & is_resolved, np.log(mass * step / tau) + log_maximum, np.nan)


def convolve_adaptively(
    curves: LogCurves, means: FloatArray, sds: FloatArray, rows: IndexArray, x: FloatArray, tau: FloatArray
) -> FloatArray:
    """Compute one integral for each (rows[i], x[i], tau[i]), each on a separate grid."""
    return tabulate_products(curves, means, sds, rows, x, tau).log_integrals - np.log(tau) - LOG_SQRT_2PI


def tabulate_products(
    curves: LogCurves, means: FloatArray, sds: FloatArray, rows: IndexArray, x: FloatArray, tau: FloatArray
) -> LogCurves:
    """Tabulate each curve `rows[i]` times an unnormalised normal density with mean `x[i]` and SD `tau[i]`."""

    def compute_log_integrand(index: IndexArray, t: FloatArray) -> FloatArray:
        z = (t - x[index, None]) / tau[index, None]
        return curves.interpolate_rows(rows[index], t) - 0.5 * z**2

    curve_weight = tau**2 / (tau**2 + sds[rows] ** 2)
    shift = curve_weight * (means[rows] - x)
    # A log-concave curve moves the mode by at most tau² times its slope at x. In a linear tail, that bound
    # is far less than the shift of the normal approximation, and the product is as wide as the kernel.
    ends = curves.interpolate_rows(rows, x[:, None] + np.outer(tau, [-0.5, 0.5]))
    max_shift = tau * np.abs(ends[:, 1] - ends[:, 0])
    is_in_tail = max_shift < np.abs(shift)
    mean = x + np.clip(shift, -max_shift, max_shift)
    sd = np.where(is_in_tail, tau, sds[rows] * np.sqrt(curve_weight))
    # A curve with a long plateau has mass over the whole width of the kernel, which takes more nodes.
    node_count = max(28, int(3 * np.arcsinh(np.minimum(tau, 50) / curves.scale[rows]).max(initial=0)) + 18)
    return tabulate_curves(
        compute_log_integrand, curves.centre[rows], curves.scale[rows], mean, sd, node_count
    )


def convolve_mixtures(grid: LogCurves, log_values: FloatArray, tau: FloatArray, x: FloatArray) -> FloatArray:
    """Return the log density at `x` of mu + N(0, tau²), summed over `tau`, with shape (mixtures, len(x)).

    grid: has the nodes in mu, in one curve for each entry of `tau`.
    log_values: the weighted log density of mu on those nodes, with shape (mixtures, len(tau), nodes).
    """
    mixture_count = len(log_values)
    spacing = np.diff(grid.nodes)
    log_terms = []
    # The trapezoid sum over mu is accurate once the spacing is at most tau, so refine the grid to that.
    is_narrow = tau < spacing.min(axis=1) / 8
    spacing_ratio = np.maximum(spacing.max(axis=1) / (tau + is_narrow), 1)
    factors = np.where(is_narrow, 0, 2 ** np.ceil(np.log2(spacing_ratio)))
    for factor in np.unique(factors[~is_narrow]).astype(int):
        rows = np.flatnonzero(factors == factor)
        refined, interpolation = grid.refine_rows(rows, factor)
        log_masses = log_values[:, rows] @ interpolation + refined.log_masses - refined.log_values
        log_masses = log_masses.reshape(mixture_count, -1)
        # The mixtures differ little, so with their mean subtracted the product cannot underflow.
        mean_log_mass = log_masses.mean(axis=0)
        log_kernel = compute_normal_log_density(x, refined.nodes[..., None], tau[rows, None, None])
        log_kernel = log_kernel.reshape(-1, len(x))
        log_terms.append(_multiply_in_logs(log_masses - mean_log_mass, log_kernel + mean_log_mass[:, None]))
    for row in np.flatnonzero(is_narrow):
        curves = replace(grid.select_rows(np.full(mixture_count, row)), log_values=log_values[:, row])
        for node, weight in _HERMITE_RULE:
            points = np.broadcast_to(x + node * tau[row], (mixture_count, len(x)))
            log_terms.append(curves.interpolate_rows(np.arange(mixture_count), points) + np.log(weight))
    return compute_log_sum_exp(np.array(log_terms), axis=0)


def _multiply_in_logs(log_left: FloatArray, log_right: FloatArray) -> FloatArray:
    """Return log(exp(log_left) @ exp(log_right)). The lower bounds avoid subnormal products."""
    row_maxima = log_left.max(axis=1, keepdims=True)
    column_maxima = log_right.max(axis=0)
    left = np.exp(np.maximum(log_left - row_maxima, -350))
    right = np.exp(np.maximum(log_right - column_maxima, -350))
    return np.log(left @ right) + row_maxima + column_maxima
