"""Validation of one study in isolation, and construction of its polytope."""

from collections.abc import Sequence

import numpy as np

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import ALWAYS, Figure, Study
from lepcvx.formats import format_expression
from lepcvx.model.domain import BoolArray, Domain, FloatArray, Scope
from lepcvx.model.partition import Partition
from lepcvx.model.presolve.constraints import MeasurementPattern, RatioConstraint, build_constraints
from lepcvx.model.presolve.feasibility import (
    MAX_DIRECT_CELLS,
    InfeasibleSubset,
    PresolvedConstraints,
    presolve_with_rounding,
)
from lepcvx.model.presolve.polytope import Polytope
from lepcvx.model.presolve.tableau import eliminate_column

MAX_STUDY_OUTCOMES = 2**16
MAX_STUDY_FIGURES = 2048
# The limit on figures times cells, summed over the studies.
MAX_COEFFICIENTS = 10**7
# Rows whose Gram matrix has an eigenvalue at or below this are reduced exactly before rounding.
MIN_GRAM_EIGENVALUE = 1e-5
MAX_LISTED_FIGURES = 8


def validate_study_size(domain: Domain, study: Study, scope: Scope) -> None:
    """Raise LimitError if `study` has too many outcomes or figures for the exact presolve."""
    if domain.count_outcomes(scope) > MAX_STUDY_OUTCOMES:
        raise LimitError(
            f"study {study.name} links {len(scope)} variables ({domain.format_names(scope)}). "
            f"One study may cover {MAX_STUDY_OUTCOMES:,} outcomes, which is 16 booleans. "
            "Leave out the variables you need least.",
            study.source,
        )
    if len(study.figures) > MAX_STUDY_FIGURES:
        raise LimitError(
            f"study {study.name} has {len(study.figures):,} figures, and the limit is "
            f"{MAX_STUDY_FIGURES:,}. Merge levels, or leave out the variables you need least.",
            study.source,
        )


def build_polytopes(
    domain: Domain, studies: list[Study], scopes: list[Scope], possible_bits: dict[Scope, int]
) -> list[Polytope]:
    """Return each study's polytope. `possible_bits` holds the outcomes that `impossible:` allows."""
    # Equal patterns share one object and hence one array of cells, even on different variables.
    interned_patterns: dict[MeasurementPattern, MeasurementPattern] = {}
    patterns = []
    coefficient_count = 0
    for study, scope in zip(studies, scopes, strict=True):
        pattern = MeasurementPattern.from_study(domain, study, scope, possible_bits[scope])
        pattern = interned_patterns.setdefault(pattern, pattern)
        patterns.append(pattern)
        coefficient_count += len(study.figures) * len(pattern.possible_cells)
        if coefficient_count > MAX_COEFFICIENTS:
            raise LimitError(
                f"with study {study.name}, on {len(scope)} variables, the studies' figures times their "
                f"cells pass the limit of {MAX_COEFFICIENTS:,}. "
                "Leave out the variables you need least from the widest studies.",
                study.source,
            )
    return list(map(build_polytope, studies, scopes, patterns, strict=True))


def build_polytope(study: Study, scope: Scope, pattern: MeasurementPattern) -> Polytope:
    """Return the polytope of `study`, or raise InputError if its figures are infeasible."""
    reported_constraints = build_constraints(study, pattern)
    if not any(pattern.possible_cells):
        raise InputError(
            f"study {study.name} recruited within {format_expression(study.within)}, which `impossible:` "
            "rules out. Mend one of the two lines.",
            study.source,
        )
    constraints, presolved, relaxed_indices = presolve_with_rounding(
        reported_constraints, pattern.possible_cells
    )
    if isinstance(presolved, InfeasibleSubset):
        raise _build_infeasibility_error(study, pattern, reported_constraints, presolved)
    cell_count = len(pattern.possible_cells)
    support_mask = np.zeros(cell_count, dtype=bool)
    support_mask[presolved.cells] = True
    if cell_count <= MAX_DIRECT_CELLS:
        required_mask = np.ones(cell_count, dtype=bool)
    else:
        required_mask = np.isin(np.arange(cell_count), presolved.basic_cells)
    matrix = np.zeros((len(presolved.constraint_rows), cell_count))
    matrix[:, support_mask] = _build_matrix(constraints, presolved)
    equality_mask = np.zeros(len(constraints), dtype=bool)
    equality_mask[presolved.equality_indices] = True
    rounding_note = None
    if relaxed_indices:
        relaxed_figures = _format_figures([study.figures[index] for index in relaxed_indices])
        rounding_note = (
            f"Study {study.name}: {relaxed_figures} agree only within their rounding, "
            "so each may vary by half a unit in its last digit."
        )
    return Polytope(
        partition=Partition(scope, cell_count, pattern.outcome_cells),
        figures=tuple(constraint.figure for constraint in constraints),
        fixed_distribution=_find_unique_point(presolved, cell_count),
        support_mask=support_mask,
        cohort_mask=np.array(pattern.cohort_cells, dtype=bool),
        unlisted_mask=_find_unlisted_cells(constraints, pattern),
        rounding_note=rounding_note,
        possible_mask=np.array(pattern.possible_cells, dtype=bool),
        required_mask=required_mask,
        constraints=tuple(constraints),
        equality_mask=equality_mask,
        constraint_rows=tuple(presolved.constraint_rows),
        matrix=matrix,
    )


def _find_unlisted_cells(constraints: list[RatioConstraint], pattern: MeasurementPattern) -> BoolArray:
    """Return the possible cells that a table omits, or no cell if `constraints` are not a table.

    A table is two or more proportions of the whole cohort, for disjoint events, that sum to 1.
    """
    no_cells = np.zeros(len(pattern.possible_cells), dtype=bool)
    listed_bits = 0
    for constraint, (event_bits, *condition_bits) in zip(constraints, pattern.figure_bits, strict=True):
        is_proportion = condition_bits == [pattern.cohort_bits] and constraint.low == constraint.high
        if not is_proportion or event_bits & listed_bits & pattern.possible_bits:
            return no_cells
        listed_bits |= event_bits
    if len(constraints) < 2 or sum(constraint.low or 0 for constraint in constraints) != 1:
        return no_cells
    listed_mask = np.any([constraint.numerator for constraint in constraints], axis=0)
    return np.array(pattern.possible_cells, dtype=bool) & ~listed_mask


def _find_unique_point(presolved: PresolvedConstraints, cell_count: int) -> FloatArray | None:
    """Return the only feasible distribution, if the equalities have full rank and there is no slack."""
    tableau = presolved.tableau
    if len(tableau.basis) < len(presolved.cells) or len(tableau.rows[0]) > len(presolved.cells) + 1:
        return None
    distribution = np.zeros(cell_count)
    for index, column in tableau.basis.items():
        distribution[presolved.columns[column]] = tableau.rows[index][-1] / tableau.rows[index][column]
    return distribution


def _build_matrix(constraints: list[RatioConstraint], presolved: PresolvedConstraints) -> FloatArray:
    """Return the constraint rows on the support as floats, each with a largest magnitude of 1."""

    def normalize_rows(rows: list[list[int]]) -> FloatArray:
        scales = [max(max(row), -min(row)) or 1 for row in rows]
        scaled = [[value / scale for value in row] for row, scale in zip(rows, scales, strict=True)]
        return np.array(scaled).reshape(-1, len(presolved.cells))

    rows = []
    for constraint_row in presolved.constraint_rows:
        row = constraints[constraint_row.constraint_index].build_row(constraint_row.value)
        rows.append([row[cell] * (constraint_row.sign or 1) for cell in presolved.cells])
    matrix = normalize_rows(rows)
    if len(rows) < 2 or np.linalg.eigvalsh(matrix @ matrix.T)[0] > MIN_GRAM_EIGENVALUE:
        return matrix
    # Rounding would lose the difference between nearly dependent rows, so eliminate in integers first.
    for index, constraint_row in enumerate(presolved.constraint_rows):
        if not constraint_row.sign:
            pivot_row = rows[index]
            column = pivot_row.index(max(pivot_row, key=abs))
            for other_index, row in enumerate(rows):
                if row[column] and (other_index > index or presolved.constraint_rows[other_index].sign):
                    rows[other_index] = eliminate_column(row, pivot_row, column)
    return normalize_rows(rows)


def _format_figures(figures: list[Figure]) -> str:
    descriptions = [
        format_expression(figure) + (f" (line {figure.source.line})" if figure.source else "")
        for figure in figures[:MAX_LISTED_FIGURES]
    ]
    if len(figures) > MAX_LISTED_FIGURES:
        descriptions.append(f"{len(figures) - MAX_LISTED_FIGURES} more")
    return " and ".join(filter(None, [", ".join(descriptions[:-1]), descriptions[-1]]))


def _build_infeasibility_error(
    study: Study,
    pattern: MeasurementPattern,
    constraints: Sequence[RatioConstraint],
    subset: InfeasibleSubset,
) -> InputError:
    figures = [study.figures[index] for index in sorted(subset.constraint_indices)]
    rule_clause = ""
    if pattern.possible_cells != pattern.cohort_cells:
        # The message names the `impossible:` lines if the figures are feasible without them.
        _, without_rules, _ = presolve_with_rounding(
            [constraints[index] for index in subset.constraint_indices], pattern.cohort_cells
        )
        if not isinstance(without_rules, InfeasibleSubset):
            rule_clause = " once the outcomes named by `impossible:` are removed"
    verdict = {1: "cannot hold", 2: "cannot both hold"}.get(len(figures), "cannot all hold")
    remedy = (
        "Check the formula and its value."
        if len(figures) == 1
        else "Check them against the source. Figures on different groups belong in separate studies."
    )
    has_condition = any(figure.quantity.given != ALWAYS for figure in figures)
    condition_clause = ", if each condition is to happen at all" if has_condition else ""
    return InputError(
        f"in study {study.name}, {_format_figures(figures)} {verdict}{rule_clause}{condition_clause}. "
        f"{remedy}",
        figures[-1].source or study.source,
    )
