"""Posterior and funnel plots. Each returns a matplotlib figure, and can draw on a given axis."""

from functools import partial

import numpy as np

from lepcvx.effects.fit_data import BayesianData, ConventionalData, FitData
from lepcvx.effects.output.formatting import capitalize_first, get_measure_name, to_display_scale
from lepcvx.effects.studies import Studies
from lepcvx.errors import InputError, validate_type
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.lazy_types import Axes, PlotFigure
from lepcvx.report.number_format import format_level
from lepcvx.report.plots import canvas
from lepcvx.report.plots.canvas import BLACK, BLUE, GREY, LIGHT_BLUE, TEXT_STYLE
from lepcvx.report.plots.forest import set_log_axis

_PARAMETER_LABELS = {"mu": "Mean effect", "tau": "Between-study SD", "new_study": "New study"}


def posterior_plot(fit: FitData, ax: Axes | None = None, *, of: str = "mu") -> PlotFigure:
    """Plot a posterior density, with its credible interval shaded.

    fit: a Bayesian result of `analyse`.
    ax: an axis to draw on.
    of: "mu", which is drawn with the predictive density of a new study's effect, or "tau".
    """
    validate_type("fit", fit, FitData, "a result of analyse")
    if not isinstance(fit, BayesianData) or of not in fit.distributions:
        raise InputError(f"this fit has no posterior for {of}; use a Bayesian model with partial pooling")
    figure, ax = canvas.prepare_axes(ax, 3.0)
    posterior = fit.distributions[of]
    predictive = fit.distributions.get("new_study") if of == "mu" else None
    x_min, x_max = posterior.quantile(np.array([1e-6, 0.995] if of == "tau" else [0.002, 0.998]))
    if predictive and fit.new_study:
        x_min = min(x_min, fit.new_study.interval[0])
        x_max = max(x_max, fit.new_study.interval[1])
    # A uniform grid alone would miss a narrow peak between long tails, so quantiles are added.
    x = np.union1d(np.linspace(x_min, x_max, 150), posterior.quantile(np.linspace(0.01, 0.99, 50)))
    low, high = getattr(fit, of).interval
    shaded_x = np.union1d(x[(low < x) & (x < high)], (low, high))
    transform = np.asarray if of == "tau" else _build_display_transform(fit.studies)

    handles = [*ax.plot(transform(x), posterior.pdf(x), color=BLUE, label=_PARAMETER_LABELS[of])]
    shading = ax.fill_between(
        transform(shaded_x),
        posterior.pdf(shaded_x),
        color=LIGHT_BLUE,
        linewidth=0,
        label=f"{format_level(fit.level)} interval",
    )
    if predictive:
        label = _PARAMETER_LABELS["new_study"]
        handles += ax.plot(
            transform(x), predictive.pdf(x), color=BLACK, linestyle="--", linewidth=1, label=label
        )
    if of == "tau":
        ax.set_xlim(0, x_max)
        ax.set_xlabel(f"Between-study SD of the {get_measure_name(fit.studies, analysed=True)}", **TEXT_STYLE)
    else:
        _configure_effect_axis(ax, fit.studies, x_min, x_max)
    ax.set_ylim(bottom=0)
    ax.set_yticks([])
    ax.set_ylabel("Posterior density", **TEXT_STYLE)
    canvas.add_legend_below(ax, [*handles, shading])
    return figure


def can_plot_funnel(fit: FitData) -> bool:
    """Return whether `fit` has one overall effect, whose standard errors do not follow from its estimates."""
    return isinstance(fit, ConventionalData | BayesianData) and not fit.studies.has_dependent_errors


def funnel_plot(fit: FitData, ax: Axes | None = None) -> PlotFigure:
    """Plot each study's estimate against its standard error, adjusted to the mean of any covariates.

    fit: a result of `analyse` with an overall effect.
    ax: an axis to draw on.
    """
    validate_type("fit", fit, FitData, "a result of analyse")
    if not can_plot_funnel(fit):
        raise InputError("a funnel plot needs one overall effect, and would mislead for proportions or rates")
    figure, ax = canvas.prepare_axes(ax, 3.8)
    studies = fit.studies
    intercept, slopes = _get_coefficients(fit)
    covariate_terms = studies.covariates @ np.array(slopes)
    estimates = studies.estimate - covariate_terms + covariate_terms.mean()
    centre = intercept + covariate_terms.mean()
    standard_errors = np.sqrt(studies.variance)
    se_grid = np.linspace(0, 1.06 * standard_errors.max(), 30)
    half_widths = compute_critical_value(fit.level) * se_grid
    transform = _build_display_transform(studies)

    region = ax.fill_betweenx(
        se_grid,
        transform(centre - half_widths),
        transform(centre + half_widths),
        color=LIGHT_BLUE,
        alpha=0.6,
        lw=0,
        label=f"{format_level(fit.level)} of studies, if they shared one effect",
    )
    centre_line = ax.axvline(transform(centre).item(), color=BLUE, linewidth=1, label="Pooled effect")
    marker_size = 18 if len(estimates) < 200 else 5
    ax.scatter(transform(estimates), standard_errors, s=marker_size, color=BLACK, zorder=3, clip_on=False)
    x_min = min(estimates.min(), centre - half_widths[-1])
    x_max = max(estimates.max(), centre + half_widths[-1])
    margin = 0.04 * (x_max - x_min)
    _configure_effect_axis(ax, studies, x_min - margin, x_max + margin)
    if slopes:
        ax.set_xlabel(f"{ax.get_xlabel()}, adjusted to the mean covariates", **TEXT_STYLE)
    ax.set_ylim(se_grid[-1], 0)
    ax.set_ylabel("Standard error", **TEXT_STYLE)
    canvas.add_legend_below(ax, [centre_line, region])
    return figure


def _get_coefficients(fit: FitData) -> tuple[float, list[float]]:
    """Return the intercept and slopes. Without pooling, the intercept is the inverse-variance mean."""
    if isinstance(fit, ConventionalData):
        return fit.effect.estimate, [slope.estimate for slope in fit.slopes.values()]
    assert isinstance(fit, BayesianData)
    slopes = [slope.median for slope in fit.slopes.values()]
    if fit.mu:
        return fit.mu.median, slopes
    return np.average(fit.studies.estimate, weights=1 / fit.studies.variance), slopes


def _build_display_transform(studies: Studies) -> np.vectorize:
    return np.vectorize(partial(to_display_scale, studies))


def _configure_effect_axis(ax: Axes, studies: Studies, x_min: float, x_max: float) -> None:
    """Set the scale, limits, label and null line of the x axis. The limits are on the analysis scale."""
    limits = to_display_scale(studies, x_min), to_display_scale(studies, x_max)
    if studies.is_ratio:
        set_log_axis(ax, limits)
    if studies.has_null_value:
        ax.axvline(to_display_scale(studies, 0.0), color=GREY, linewidth=0.8, linestyle=":")
    ax.set_xlim(limits)
    ax.set_xlabel(capitalize_first(get_measure_name(studies)), **TEXT_STYLE)
