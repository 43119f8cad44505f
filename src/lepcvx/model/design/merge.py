"""Merging of a study's rows that count different subjects in disjoint events into one table.

Verified positives and unverified negatives are an example. Unmerged, each row would be read as a sample of
the whole population, and the study would appear to conflict with itself. The optimum is the same either way.
"""

from dataclasses import replace
from fractions import Fraction

from lepcvx.evidence import ALWAYS, And, Contrast, Figure, Formula, Or, Probability, Study
from lepcvx.evidence.formula import conjoin_formulas, negate_formula, to_formula
from lepcvx.model.design.contrasts import restrict_to_cohort
from lepcvx.model.domain import Domain

# With more outcomes, the rows are subject-level data whose missingness patterns are disjoint only by chance.
MAX_MERGED_OUTCOMES = 256


def merge_disjoint_rows(domain: Domain, rows: list[Study], name: str) -> list[Study]:
    """Greedily merge the `rows` that have one cohort and disjoint supports. A merged row is called `name`."""
    if len(rows) < 2:
        return rows
    variables: set[int] = set()
    for formula in (formula for row in rows for formula in row.iter_formulas()):
        variables.update(domain.get_scope([formula]))
        if domain.count_outcomes(variables) > MAX_MERGED_OUTCOMES:
            return rows
    scope = tuple(sorted(variables))
    groups: list[list[Study]] = []
    covered_bits: list[int] = []
    for row in rows:
        support_bits = domain.evaluate_bitset(_find_support(domain, row), scope)
        for index, group in enumerate(groups):
            if support_bits and not support_bits & covered_bits[index] and group[0].within == row.within:
                group.append(row)
                covered_bits[index] |= support_bits
                break
        else:
            groups.append([row])
            # A row with empty support is infeasible. With all bits set it stays unmerged.
            covered_bits.append(support_bits or -1)
    return [group[0] if len(group) == 1 else _join_rows(domain, group, name) for group in groups]


def _is_table(domain: Domain, row: Study) -> bool:
    """Return whether the figures are exact probabilities of disjoint events that sum to 1."""
    are_exact = all(
        isinstance(figure.quantity, Probability) and figure.quantity.given == ALWAYS and figure.is_equality
        for figure in row.figures
    )
    if not are_exact or sum(figure.low or 0 for figure in row.figures) != 1:
        return False
    scope = domain.get_scope(row.iter_formulas())
    covered_bits = 0
    for figure in row.figures:
        bits = domain.evaluate_bitset(figure.quantity.event, scope)
        if bits & covered_bits:
            return False
        covered_bits |= bits
    return True


def _get_certain_event(figure: Figure) -> Formula | None:
    """Return the event of probability 1 that an unconditional figure of 0 or 1 asserts, else None."""
    quantity = figure.quantity
    if isinstance(quantity, Contrast) or quantity.given != ALWAYS:
        return None
    if figure.low == 1:
        return quantity.event
    return negate_formula(quantity.event) if figure.high == 0 else None


def _find_support(domain: Domain, row: Study) -> Formula:
    """Return an event that holds for all subjects of `row`."""
    if _is_table(domain, row):
        return Or(tuple(figure.quantity.event for figure in row.figures if figure.low))
    events = map(_get_certain_event, row.figures)
    return to_formula(And(tuple(event for event in events if event is not None)))


def _join_rows(domain: Domain, rows: list[Study], name: str) -> Study:
    size = sum((row.size for row in rows), Fraction(0))

    def build_count_figure(event: Formula, count: Fraction, original: Figure) -> Figure:
        out_of = int(size) if size.denominator == count.denominator == 1 else None
        return Figure(Probability(event), count / size, count / size, out_of=out_of, source=original.source)

    figures = []
    for row in rows:
        if _is_table(domain, row):
            figures += [
                build_count_figure(figure.quantity.event, (figure.low or 0) * row.size, figure)
                for figure in row.figures
            ]
            continue
        support = _find_support(domain, row)
        figures.append(build_count_figure(support, row.size, row.figures[0]))
        for figure in row.figures:
            quantity = figure.quantity
            if isinstance(quantity, Contrast):
                figures.append(restrict_to_cohort(figure, support))
            elif _get_certain_event(figure) is None:
                conditional = Probability(quantity.event, conjoin_formulas(quantity.given, support))
                figures.append(replace(figure, quantity=conditional))
    return replace(rows[0], name=name, size=size, figures=tuple(figures))
