"""Detection of a review's topic from its evidence, without solving: test accuracy or prevalences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from lepcvx.evidence import (
    ALWAYS,
    AccuracyIndex,
    Arithmetic,
    AtLeast,
    Evidence,
    Formula,
    Is,
    Not,
    Probability,
    Query,
    Study,
    Variable,
    collect_variable_names,
    iter_atoms,
)
from lepcvx.evidence.accuracy import list_positive_events
from lepcvx.evidence.figure import Operand, get_test_and_condition
from lepcvx.evidence.formula import negate_formula
from lepcvx.evidence.number import format_exact


@dataclass(frozen=True)
class IndexTest:
    """A diagnostic test: the event of a `positive` result, and the target `condition`."""

    positive: Formula
    condition: Formula
    # False for a test with cut-offs, if none was requested. `positive` then gives only the direction.
    chosen: bool = True

    @property
    def has_curve(self) -> bool:
        """Whether the test has an ROC curve: it is a number, or ordered levels in an `auc` query."""
        return isinstance(self._atom, AtLeast) or not self.chosen

    @property
    def variable_name(self) -> str | None:
        """The variable that `positive` compares with a cut-off, or None if it is no such comparison."""
        atom = self._atom
        is_comparison = isinstance(atom, AtLeast) or (isinstance(atom, Is) and atom.is_lower_bound)
        return next(iter_atoms(atom)).variable if is_comparison else None

    @property
    def is_low_positive(self) -> bool:
        return isinstance(self.positive, Not)

    @property
    def cut_off_label(self) -> str | None:
        """The comparison in `positive`, such as "≥ 10", or None if it is no comparison."""
        if self.variable_name is None:
            return None
        atom = next(iter_atoms(self.positive))
        cut = format_exact(atom.cut) if isinstance(atom, AtLeast) else atom.levels[0]
        return f"{'<' if self.is_low_positive else '≥'} {cut}"

    @property
    def _atom(self) -> Formula:
        return self.positive.operand if isinstance(self.positive, Not) else self.positive

    def get_variable(self, evidence: Evidence) -> Variable:
        """Return the variable `variable_name` of `evidence`, with its direction set to that of this test."""
        variable = next(variable for variable in evidence.variables if variable.name == self.variable_name)
        return replace(variable, is_low_positive=self.is_low_positive)

    def list_cut_offs(self, evidence: Evidence) -> list[IndexTest]:
        """Return this test at each cut-off that `evidence` has for it, most sensitive first."""
        positives = list_positive_events(self.get_variable(evidence), self.is_low_positive)
        return [IndexTest(positive, self.condition) for positive in positives]


def find_index_tests(evidence: Evidence, queries: Iterable[Query]) -> tuple[IndexTest, ...]:
    """Return the tests in accuracy `queries`, such as `sensitivity`, and then those in `evidence`."""
    tests = dict.fromkeys(test for query in queries for test in _iter_accuracy_tests(query.quantity))
    reported_tests = [IndexTest(probability.event, probability.given) for probability in evidence.tests]
    for study in evidence.studies:
        if study.is_enabled:
            for figure in study.figures:
                reported_tests += _iter_accuracy_tests(figure.quantity)
    # A test with a curve is listed once for all its cut-offs.
    curve_keys = {_get_curve_key(test) for test in tests if test.has_curve}
    for test in reported_tests:
        if _get_curve_key(test) in curve_keys:
            continue
        if test.has_curve:
            curve_keys.add(_get_curve_key(test))
        tests[replace(test, chosen=not test.has_curve)] = None
    return tuple(tests)


def _get_curve_key(test: IndexTest) -> tuple[str | None, bool, Formula]:
    return test.variable_name, test.is_low_positive, test.condition


def _iter_accuracy_tests(quantity: Operand) -> Iterator[IndexTest]:
    """Yield the test of each accuracy measure in `quantity`."""
    if isinstance(quantity, AccuracyIndex) and isinstance(quantity.test, Variable):
        variable = quantity.test
        for positive in list_positive_events(variable, bool(variable.is_low_positive))[:1]:
            yield IndexTest(positive, quantity.condition, chosen=variable.is_boolean)
    elif isinstance(quantity, Arithmetic):
        yield from _iter_accuracy_tests(quantity.left)
        yield from _iter_accuracy_tests(quantity.right)
    elif not isinstance(quantity, Fraction) and quantity.accuracy_measure:
        positive, condition = map(_remove_double_negation, get_test_and_condition(quantity))
        yield IndexTest(positive, condition)


def collect_atoms(rows: Iterable[Study]) -> set[Formula]:
    """Return every level and cut-off that the enabled `rows` of a study refer to."""
    formulas = (formula for row in rows if row.is_enabled for formula in row.iter_formulas())
    return {atom for formula in formulas for atom in iter_atoms(formula)}


def extract_roc_points(study: Study, tests: Iterable[IndexTest]) -> tuple[tuple[float, float], ...]:
    """Return (sensitivity, specificity) for each of `tests` for which `study` reports both."""
    probabilities: dict[tuple[Formula, Formula], float] = {}
    for figure in study.figures:
        if isinstance(figure.quantity, Probability) and figure.is_equality and figure.low is not None:
            event = _remove_double_negation(figure.quantity.event)
            condition = _remove_double_negation(figure.quantity.given)
            probabilities[event, condition] = float(figure.low)
            probabilities[negate_formula(event), condition] = float(1 - figure.low)
    points = []
    for test in tests:
        sensitivity = probabilities.get((test.positive, test.condition))
        specificity = probabilities.get((negate_formula(test.positive), negate_formula(test.condition)))
        if sensitivity is not None and specificity is not None:
            points.append((sensitivity, specificity))
    return tuple(points)


def _remove_double_negation(formula: Formula) -> Formula:
    """Simplify ~~A, which arises in the specificity of a test that is positive below its cut-off."""
    if isinstance(formula, Not):
        return negate_formula(_remove_double_negation(formula.operand))
    return formula


def is_prevalence_review(evidence: Evidence) -> bool:
    """Return whether a majority of studies report only prevalences, and some prevalence is repeated."""
    studies = [study for study in evidence.studies if study.is_enabled and _has_only_prevalences(study)]
    report_counts = Counter(figure.quantity for study in studies for figure in study.figures)
    return 2 * len(studies) > len(evidence.studies) and max(report_counts.values(), default=0) > 1


def _has_only_prevalences(study: Study) -> bool:
    """Return whether every figure of `study` is an unconditional probability on one variable."""
    return all(
        figure.quantity.given == ALWAYS and len(set(collect_variable_names(figure.quantity.event))) == 1
        for figure in study.figures
    )


def extract_event_counts(rows: Sequence[Study]) -> dict[Formula, tuple[int, int]]:
    """Return (events, subjects) for each unconditional probability, summed over the `rows` of one study."""
    counts: dict[Formula, tuple[int, int]] = {}
    for row in rows:
        if row.within != ALWAYS or row.by or row.size < 1:
            continue
        row_counts: dict[Formula, tuple[int, int]] = {}
        for figure in row.figures:
            if figure.quantity.given == ALWAYS and figure.is_equality and figure.low is not None:
                # A fraction such as 1/3 is a count only in a spreadsheet, where each cell has a total.
                total = round(min(row.size, (row.separate and figure.out_of) or row.size))
                event_count = round(figure.low * total)
                event = _remove_double_negation(figure.quantity.event)
                row_counts[event] = event_count, total
                row_counts[negate_formula(event)] = total - event_count, total
        for event, (event_count, total) in row_counts.items():
            previous_count, previous_total = counts.get(event, (0, 0))
            counts[event] = previous_count + event_count, previous_total + total
    return counts
