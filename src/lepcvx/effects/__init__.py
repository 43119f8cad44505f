"""Conventional and Bayesian meta-analysis of effect sizes, proportions and accuracy. See docs/effects.md."""

from lepcvx.effects.analysis import analyse
from lepcvx.effects.output.forest import draw_forest_pages, forest_plot
from lepcvx.effects.output.plots import funnel_plot, posterior_plot
from lepcvx.effects.output.records import to_dict
from lepcvx.effects.output.render import to_html, to_text
from lepcvx.effects.results import Accuracy, Bayesian, Conventional, Fit
from lepcvx.estimators.proportions import Bivariate, Proportion, bivariate, proportion

__all__ = [
    "Accuracy",
    "Bayesian",
    "Bivariate",
    "Conventional",
    "Fit",
    "Proportion",
    "analyse",
    "bivariate",
    "draw_forest_pages",
    "forest_plot",
    "funnel_plot",
    "posterior_plot",
    "proportion",
    "to_dict",
    "to_html",
    "to_text",
]
