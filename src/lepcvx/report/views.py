"""Frozen data on prevalences and test accuracy, for the outputs that show more than the summary."""

from dataclasses import dataclass, replace

from lepcvx.summary import Answer, Interval

# A range at most this wide is not visible on an ROC plot, so its estimate is drawn as a point.
MAX_POINT_RANGE = 0.01
_MEASURES = ("sensitivity", "specificity")

# One (sensitivity, specificity) pair per point.
type RocPoints = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class ProportionFitView:
    """A random-effects estimate of a proportion, from the studies that report its counts."""

    estimate: float
    interval: Interval
    prediction_interval: Interval | None
    study_count: int


@dataclass(frozen=True)
class PrevalenceView:
    """One pooled prevalence. `counts` has (events, subjects) for each study that reports it."""

    name: str
    answer: Answer
    counts: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class AccuracyPair:
    """The pooled sensitivity and specificity for one definition of a positive result.

    positive_label: that definition, such as "Scan" or "Score >= 10".
    cut_off_label: the cut-off of a numeric test, such as "≥ 10", or None.
    study_count: the number of studies that used this test at this cut-off.
    """

    positive_label: str
    cut_off_label: str | None
    sensitivity: Answer
    specificity: Answer
    study_count: int

    @property
    def answers(self) -> tuple[Answer, Answer]:
        return self.sensitivity, self.specificity

    @property
    def conflicts(self) -> dict[str, Answer]:
        """The answers that conflict with their direct estimates, keyed by "sensitivity" or "specificity"."""
        answers = zip(_MEASURES, self.answers, strict=True)
        return {measure: answer for measure, answer in answers if answer.conflict}

    @property
    def replaced_answers(self) -> dict[str, Answer]:
        """The pooled answers that give way to their direct estimates, keyed as in `conflicts`.

        A conflict in either replaces both, since the two trade off across studies and must not be mixed.
        """
        return {
            measure: answer
            for measure, answer in zip(_MEASURES, self.answers, strict=True)
            if self.conflicts and answer.direct and answer.direct.studies > 1
        }

    def with_direct_estimates(self) -> AccuracyPair:
        """Return this pair with the direct estimate and interval in place of each of `replaced_answers`."""
        sensitivity, specificity = (
            replace(answer, estimate=answer.direct.estimate, interval=answer.direct.interval, fixed=True)
            if measure in self.replaced_answers and answer.direct
            else answer
            for measure, answer in zip(_MEASURES, self.answers, strict=True)
        )
        return replace(self, sensitivity=sensitivity, specificity=specificity)

    @property
    def point(self) -> tuple[float, float] | None:
        """The estimates of (sensitivity, specificity), or None unless both have a negligible range."""
        sensitivity, specificity = (
            answer.estimate if answer.nearly_fixed or _has_narrow_range(answer) else None
            for answer in self.answers
        )
        return None if sensitivity is None or specificity is None else (sensitivity, specificity)


@dataclass(frozen=True)
class BestCutOff:
    """The cut-off with the greatest pooled Youden index.

    similar_labels: the other cut-offs whose index is within `tolerance` of `youden_index`, in order.
    """

    pair: AccuracyPair
    youden_index: float
    similar_labels: tuple[str, ...]
    tolerance: float


@dataclass(frozen=True)
class BivariateFitView:
    """A fit of the bivariate model of test accuracy. A region is empty if there are too few studies."""

    sensitivity: ProportionFitView
    specificity: ProportionFitView
    confidence_region: RocPoints
    prediction_region: RocPoints


@dataclass(frozen=True)
class AccuracyView:
    """The accuracy of one test for one condition.

    pairs: one pair if `has_chosen_cut_off`, and otherwise one for each of the most reported cut-offs and
        for `best_cut_off`.
    has_chosen_cut_off: False only for a numeric test whose cut-off was not specified.
    cut_off_count: the number of cut-offs, including those omitted from `pairs`.
    curve: for a numeric test, the pair at every cut-off, strictest first, without intervals.
    study_curves: for a numeric test, the reported points of each cohort, with its index in `Summary.studies`.
    best_cut_off: None if `has_chosen_cut_off`, or if the evidence leaves no two cut-offs to compare.
    area: the area under `curve`, unless `has_chosen_cut_off`.

    `bivariate`, `curve`, `study_curves` and `area` are computed only for plots and the HTML report.
    """

    test: str
    condition: str
    pairs: tuple[AccuracyPair, ...]
    has_chosen_cut_off: bool
    cut_off_count: int
    bivariate: BivariateFitView | None = None
    curve: tuple[AccuracyPair, ...] = ()
    study_curves: tuple[tuple[int, RocPoints], ...] = ()
    best_cut_off: BestCutOff | None = None
    area: Answer | None = None

    @property
    def name(self) -> str:
        return f"{self.test} for {self.condition}"


@dataclass(frozen=True)
class ReportViews:
    """The views that an output shows. `test_count` includes the tests omitted from `accuracies`."""

    prevalences: tuple[PrevalenceView, ...] = ()
    accuracies: tuple[AccuracyView, ...] = ()
    test_count: int = 0


def _has_narrow_range(answer: Answer) -> bool:
    return bool(answer.informed and answer.range and answer.range[1] - answer.range[0] <= MAX_POINT_RANGE)
