"""Frozen data that the analysis produces and every output renders."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from lepcvx.evidence import Evidence, Figure, Formula, Quantity

# The lower and upper bound of a closed interval.
type Interval = tuple[float, float]
# Called with the stage name, the completed step count, and the total step count or None if it is unknown.
type ProgressCallback = Callable[[str, int, int | None], None]

Method = Literal["conic", "iterative"]
TieBreak = Literal["maxent", "centre"]
# Studies are weighted by their size, or by the random-effects size that each query's dispersion implies.
Weighting = Literal["size", "random"]
# The rule that selected one optimum. The iterative method has none, and returns the optimum that it reaches.
SelectionRule = Literal["maxent", "centre", "bias", "iterative"]
# Clarabel with Newton polishing, lepcvx's interior-point method, or the iterative cross-check.
SolverRoute = Literal["conic", "interior point", "iterative"]
# A ratio is plotted on a log scale with a reference line at 1, and a difference with one at 0.
QuantityKind = Literal["probability", "ratio", "difference", "value"]

# The start of the note on a direct estimate whose model could not be fitted.
DIRECT_FAILURE_PREFIX = "No direct estimate is given"
# A range narrower than this fraction of the confidence interval has a negligible effect on conclusions.
NEARLY_FIXED_RATIO = 0.1
# An interval is uninformative if it is within this fraction of both ends of a bounded scale. For a ratio,
# the same holds of ratio / (1 + ratio): about 0.005 to 200.
UNINFORMATIVE_MARGIN = 0.005


def ignore_progress(stage: str, completed: int, total: int | None) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


@dataclass(frozen=True)
class StudyAnswer:
    """The answer to a query from one study alone.

    range: the minimum and maximum that the study allows, which are equal if it measured the query.
    interval: the confidence interval from the study's sampling error.
    counts: (events, subjects) for each probability in the query, if the study reported them.
    weight: the study's fraction of the information about the pooled value. None if the query is not fixed.
    """

    range: Interval
    interval: Interval | None = None
    counts: tuple[tuple[float, float], ...] | None = None
    weight: float | None = None


@dataclass(frozen=True)
class DirectEstimate:
    """The conventional random-effects estimate of a query, from the studies whose own figures fix it.

    studies: the number of those studies.
    tau2: the variance between them: in log odds for a probability, and in logs for a ratio.
    standard_error: that of `estimate` on the scale of `tau2`, before any allowance for few studies.
    i2: I², in percent.
    weights: each one's fraction of the weight, keyed by its index in `Summary.studies`.
    means: for a probability, the means of their values with size weights and with equal weights.
    """

    studies: int
    estimate: float
    interval: Interval
    tau2: float
    i2: float
    standard_error: float = field(repr=False)
    weights: dict[int, float] = field(repr=False, hash=False)
    means: tuple[float, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class SubgroupAnswer:
    """The `answer` to a query from only the `studies` whose attribute has the value `name`."""

    name: str
    answer: Answer
    studies: tuple[StudyFit, ...] = field(repr=False)


@dataclass(frozen=True)
class SubgroupComparison:
    """Cochran's Q test between the subgroups in `names`, which are those with a finite estimate."""

    q: float
    df: int
    p_value: float
    names: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    """The estimate of a query, with its range and intervals. One that was not computed is None.

    query: the query as it was written.
    estimate: the value in the pooled distribution, or None if it is undefined.
    range: the bounds over all optima, and over all distributions with the same pooled figures.
    interval: the confidence interval, allowing for heterogeneity.
    sampling_interval: the confidence interval, assuming no heterogeneity.
    fixed: whether `range` is a single point.
    note: why `estimate` is undefined or an interval is missing, or what a study must report to fix the query.
    prediction_interval: the interval for a new population, if at least three studies measure the query.
    few_studies: whether too few studies measure the query to estimate their heterogeneity.
    sharp: False if `range` is only an outer bound, whose ends may not be attained.
    direct: the estimate from only the studies that measured the query, or None if none did.
    conflict: whether `estimate` lies outside the interval of a `direct` estimate from two studies or more.
    correlation: ρ of the random-effects weights, or None for size weights.
    subgroups, subgroup_test: the answer in each subgroup and the test of their difference, if requested.
    direct_subgroup_test: the same test between the subgroups' direct estimates.
    failed: whether the solve for this answer failed, which `note` explains.
    kind: the type of value, which selects the number format and the axis scale.
    scale: the minimum and maximum of the quantity over all distributions.
    name: the query as outputs display it.
    quantity: the parsed query.
    by_study: one entry for each of `Summary.studies`, None for a study with no direct information.
        Empty unless the answer was computed for a plot or by `Result.by_study`.
    weights: each study's fraction of the information, indirect evidence included. Empty if `by_study` is
        empty or the query is not fixed.
    """

    query: str
    estimate: float | None
    range: Interval | None = None
    interval: Interval | None = None
    sampling_interval: Interval | None = None
    fixed: bool = False
    note: str | None = None
    prediction_interval: Interval | None = None
    few_studies: bool = False
    sharp: bool = True
    direct: DirectEstimate | None = None
    conflict: bool = False
    correlation: float | None = None
    subgroups: tuple[SubgroupAnswer, ...] = ()
    subgroup_test: SubgroupComparison | None = None
    direct_subgroup_test: SubgroupComparison | None = None
    failed: bool = False
    kind: QuantityKind = "probability"
    scale: Interval = field(default=(0.0, 1.0), repr=False)
    name: str = ""
    quantity: Quantity | None = field(default=None, repr=False)
    by_study: tuple[StudyAnswer | None, ...] = field(default=(), repr=False)
    weights: tuple[float, ...] = field(default=(), repr=False)

    @property
    def is_probability(self) -> bool:
        return self.kind == "probability"

    @property
    def informed(self) -> bool:
        """False if `interval` covers the whole `scale`, or all but a negligible part."""
        if not self.interval:
            return True
        low, high = self.interval
        if self.kind == "ratio":
            max_odds = 1 / UNINFORMATIVE_MARGIN - 1
            return low > 1 / max_odds or high < max_odds
        scale_width = self.scale[1] - self.scale[0]
        margin = UNINFORMATIVE_MARGIN * scale_width if scale_width < inf else 0.0
        return not scale_width or low > self.scale[0] + margin or high < self.scale[1] - margin

    @property
    def infinite(self) -> bool:
        """Whether this is an infinite ratio. It has no `estimate`, and `interval` gives its lower limit."""
        return self.estimate is None and bool(self.interval and self.interval[1] == inf) and self.informed

    @property
    def nearly_fixed(self) -> bool:
        """Whether `estimate` is reportable: the query is informed, and `range` is negligibly narrow."""
        if not self.informed:
            return False
        if self.fixed or not self.range or not self.interval:
            return self.fixed
        range_width = self.range[1] - self.range[0]
        interval_width = self.interval[1] - self.interval[0]
        return range_width < NEARLY_FIXED_RATIO * interval_width < inf


@dataclass(frozen=True)
class MarginalProbability:
    """The pooled probability of one level of a variable.

    level: None for a boolean variable, and a cut-off such as ">= 40" for a numeric one.
    name: the probability as outputs display it, such as "P(Stage = II)".
    """

    variable: str
    level: str | None
    probability: float
    fixed: bool
    name: str
    event: Formula = field(repr=False)


@dataclass(frozen=True)
class StudyFit:
    """The contribution of one published study. A disabled study has `weight` 0 and `divergence` None.

    size: the number of distinct subjects. 0 for a study that reports only ratios with confidence limits.
    share: the study's fraction of the heterogeneity statistic, from 0 to 1.
    evidence_indices: the indices of the study's parts in `Evidence.studies`.
    """

    name: str
    size: float
    weight: float
    divergence: float | None
    share: float
    evidence_indices: tuple[int, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class FigureFit:
    """A reported figure and its pooled value.

    pooled: the value in the pooled distribution, or None if it is undefined.
    residual: the difference in standard errors, positive if the reported value exceeds `pooled`.
    """

    study: str
    figure: Figure
    pooled: float | None
    residual: float | None


@dataclass(frozen=True)
class HeterogeneityTest:
    """The chi-squared test of the G² statistic. `p_value` is None if `df` is 0."""

    statistic: float
    df: int
    p_value: float | None


@dataclass(frozen=True)
class LeaveOneOutResult:
    """The estimate and range of each query when the study named `without` is omitted."""

    without: str
    queries: tuple[Answer, ...]


@dataclass(frozen=True)
class ConditionalTable:
    """P(outcome | parents) for every combination of the parents' levels.

    rows: (parent levels, outcome level, answer). The outcome level is None unless `outcome` has levels.
    """

    outcome: str
    parents: tuple[str, ...]
    rows: tuple[tuple[tuple[str, ...], str | None, Answer], ...] = field(repr=False)


@dataclass(frozen=True)
class AgreementScore:
    """The smallest multiple of the figures' uncertainties within which one distribution satisfies them all.

    score: that multiple. It is infinite if no finite multiple suffices.
    forcing: (study name, figure) for each figure that determines `score`.
    checkable: False if no figure can be checked against another, so that `score` is necessarily 0.
    """

    score: float
    forcing: tuple[tuple[str, Figure], ...]
    checkable: bool = True


@dataclass(frozen=True)
class StartRecord:
    """The final objective from one starting point of a non-convex problem."""

    name: str
    objective: float


@dataclass(frozen=True)
class TraceRecord:
    """One entry of the convergence trace."""

    iteration: int
    seconds: float
    objective: float
    gap: float


@dataclass(frozen=True)
class Summary:
    """The data that the text, JSON, listing, data frames and HTML report render.

    subjects: the number of distinct subjects. Studies that report only ratios with limits add none.
    certified: False only if the iterative method reached its iteration limit before the optimum.
    starts: empty for a convex problem. Otherwise `gap` is that of the last convex step from the best start.
    distribution: the probability of every outcome, with the first variable varying slowest and false or the
        first level first. None above 65,536 outcomes.
    studies: one entry for each published study, with all its parts, in file order.
    fit: one entry for each figure, worst fit first.
    weights: the weighting of `queries` and `leave_one_out`. Everything else has size weights.
    subgroup: the attribute that defines the subgroups of `queries`, or None.
    """

    evidence: Evidence
    subjects: float
    method: Method
    route: SolverRoute
    rule: SelectionRule
    bias: float
    level: float
    objective: float
    gap: float
    certified: bool
    starts: tuple[StartRecord, ...]
    unique: bool
    distribution: tuple[float, ...] | None
    margins: tuple[MarginalProbability, ...]
    studies: tuple[StudyFit, ...]
    queries: tuple[Answer, ...]
    heterogeneity: HeterogeneityTest
    fit: tuple[FigureFit, ...]
    leave_one_out: tuple[LeaveOneOutResult, ...] | None
    table: ConditionalTable | None
    agreement: AgreementScore | None
    trace: tuple[TraceRecord, ...]
    notes: tuple[str, ...]
    weights: Weighting = "size"
    subgroup: str | None = None

    @property
    def convex(self) -> bool:
        """Whether the problem is convex, so that `gap` certifies the global optimum."""
        return not self.starts

    def __repr__(self) -> str:
        counts = f"studies={len(self.studies)} queries={len(self.queries)} margins={len(self.margins)}"
        status = f"certified={self.certified} convex={self.convex}"
        return f"<Summary {counts} objective={self.objective:.10g} {status}>"


@dataclass(frozen=True)
class Comparison:
    """The comparison of an iterative answer with the optimum.

    rival: "iterative method", or the name of the saved output.
    excess_objective: the rival's objective minus `objective`. It is infinite if a study has zero likelihood
        under the rival's distribution.
    largest_difference: the maximum absolute difference in the probability of any outcome.
    largest_difference_at: the outcome with that difference.
    rival_seconds: the run time of the iterative method, or None for a saved output.
    misreadings: one sentence for each mismatch between the saved output's input echo and the evidence.
    """

    rival: str
    verdict: Literal["same optimum", "another optimum", "not converged"]
    objective: float
    excess_objective: float
    largest_difference: float
    largest_difference_at: str
    unique: bool
    seconds: float
    rival_seconds: float | None
    misreadings: tuple[str, ...]
    notes: tuple[str, ...]
