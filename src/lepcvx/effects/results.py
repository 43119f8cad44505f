"""The public classes that `analyse` returns: the data of `fit_data.py`, with methods that render it."""

from dataclasses import dataclass

from lepcvx.effects.fit_data import AccuracyData, BayesianData, ConventionalData, FitData
from lepcvx.effects.output import records, render
from lepcvx.lazy_types import DataFrame


@dataclass(frozen=True, repr=False)
class Fit(FitData):
    """The result of an analysis, with ratios on the log scale.

    The base class itself is returned if subgroups are not combined, so that there is no overall effect.
    """

    def frames(self) -> dict[str, DataFrame]:
        """Return data frames by name: pooled, studies, and any subgroups, coefficients and leave_one_out."""
        return records.build_frames(self)

    def _repr_html_(self) -> str:
        return render.render_html_fragment(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {render.format_headline(self)}>"


@dataclass(frozen=True, repr=False)
class Conventional(Fit, ConventionalData):
    """A common-effect, Mantel-Haenszel, Peto or random-effects fit."""


@dataclass(frozen=True, repr=False)
class Accuracy(Fit, AccuracyData):
    """Sensitivity and specificity, from the bivariate model."""


@dataclass(frozen=True, repr=False)
class Bayesian(Fit, BayesianData):
    """A Bayesian fit. Without pooling there is no mean effect, and only the studies' effects are given."""
