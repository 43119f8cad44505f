"""From evidence to a model: decompose the studies, presolve each part, and build one junction tree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lepcvx.errors import InputError, LimitError
from lepcvx.evidence import ALWAYS, And, Evidence, Not, Study
from lepcvx.formats import format_expression
from lepcvx.model.design.decomposition import StudyDecomposition, decompose_studies, split_disjoint_figures
from lepcvx.model.design.logic import EventLogic
from lepcvx.model.domain import BoolArray, Domain, FloatArray, Scope, get_reduction_axes, pack_bits
from lepcvx.model.junction_tree import JunctionTree, build_junction_tree
from lepcvx.model.model import Model, compute_log_support, get_rule_scopes
from lepcvx.model.presolve.feasible_set import FeasibleSet
from lepcvx.model.presolve.full_table import FullTable, FullTableDetector
from lepcvx.model.presolve.polytope_builder import build_polytopes, validate_study_size
from lepcvx.model.study_parts import ContrastEstimate, PartCollection, StudyPart

# Above this (ten booleans), variables that only one study mentions are factored out of that study.
MAX_UNFACTORED_OUTCOMES = 2**10


class _PendingPart(NamedTuple):
    """A part before the presolve."""

    study: Study
    study_index: int
    scope: Scope
    table: FullTable | None
    is_counted: bool


def build_model(
    evidence: Evidence, as_written: bool = False, regroup: frozenset[int] = frozenset()
) -> tuple[StudyDecomposition, Model]:
    """Return the decomposition of `evidence` and its model. See `decompose_studies` for the options.

    If a size limit is exceeded, retry with every study split into parts that share no variable.
    """
    decomposition = decompose_studies(evidence, as_written, regroup)
    try:
        return decomposition, _assemble_model(evidence, decomposition, as_written)
    except LimitError:
        split_decomposition = decompose_studies(evidence, as_written, regroup, split=True)
        if len(split_decomposition.parts) == len(decomposition.parts):
            raise
    return split_decomposition, _assemble_model(evidence, split_decomposition, as_written)


def _assemble_model(evidence: Evidence, decomposition: StudyDecomposition, as_written: bool) -> Model:
    domain = Domain(evidence.variables)
    rules = evidence.impossible
    contrasts = tuple(
        ContrastEstimate.from_figure(domain, study_index, figure)
        for study_index, figure in decomposition.contrasts
    )
    other_scopes = [*(estimate.scope for estimate in contrasts), *get_rule_scopes(domain, rules)]
    detector = FullTableDetector(domain)
    parts = []
    for study, study_index in zip(decomposition.parts, decomposition.study_indices, strict=True):
        table = detector.detect_table(study)
        scope = table.partition.scope if table else domain.get_scope(study.iter_formulas())
        parts.append(_PendingPart(study, study_index, scope, table, is_counted=True))
    if not as_written:
        parts = _factor_wide_parts(EventLogic(domain, rules), parts, other_scopes)
    for part in parts:
        if not part.table:
            validate_study_size(domain, part.study, part.scope)
    tree = build_junction_tree(domain, [*(part.scope for part in parts), *other_scopes])
    log_support = compute_log_support(tree, rules)
    feasible_sets = _build_feasible_sets(parts, tree, log_support, has_rules=bool(rules))
    for estimate in contrasts:
        _validate_contrast_support(domain, estimate, _get_possible_mask(tree, log_support, estimate.scope))
    members = tuple(
        StudyPart(part.study, part.study_index, feasible_set, part.is_counted)
        for part, feasible_set in zip(parts, feasible_sets, strict=True)
    )
    return Model(PartCollection(members, contrasts), rules, tree, log_support)


def _factor_wide_parts(
    logic: EventLogic, parts: list[_PendingPart], other_scopes: list[Scope]
) -> list[_PendingPart]:
    """Return `parts` with the wide ones factored. The factors follow all the original parts."""
    domain = logic.domain
    scopes = (*(part.scope for part in parts), *other_scopes)
    mention_counts = Counter(variable for scope in scopes for variable in scope)
    remainders = []
    factors = []
    for part in parts:
        if part.table or domain.count_outcomes(part.scope) <= MAX_UNFACTORED_OUTCOMES:
            remainders.append(part)
            continue
        remainder, *part_factors = (
            part._replace(study=study, scope=domain.get_scope(study.iter_formulas()))
            for study in _factor_study(logic, part.study, mention_counts)
        )
        remainders.append(remainder)
        factors += [factor._replace(is_counted=False) for factor in part_factors]
    return remainders + factors


def _factor_study(logic: EventLogic, study: Study, mention_counts: Counter[int]) -> list[Study]:
    """Return `study` without the figure sets whose variables nothing else mentions, followed by those sets.

    An optimum can satisfy such figures independently of the other variables, so at no cost.
    """
    if study.within != ALWAYS:
        return [study]
    components = split_disjoint_figures(logic, study)
    isolated = [
        component
        for component in components
        if all(mention_counts[index] == 1 for index in logic.domain.get_scope(component.iter_formulas()))
    ]
    figures = tuple(
        figure for component in components if component not in isolated for figure in component.figures
    )
    return [replace(study, figures=figures), *isolated] if figures else isolated


def _get_possible_mask(tree: JunctionTree, log_support: Sequence[FloatArray], scope: Scope) -> BoolArray:
    """Return which outcomes on `scope` the `impossible:` rules allow, flattened."""
    clique = tree.find_clique(scope) or 0
    return log_support[clique].max(get_reduction_axes(tree.cliques[clique], scope)).ravel() == 0


def _build_feasible_sets(
    parts: list[_PendingPart], tree: JunctionTree, log_support: Sequence[FloatArray], has_rules: bool
) -> list[FeasibleSet]:
    """Return each part's full table if it has a valid one, and otherwise its polytope."""

    def is_table_possible(table: FullTable) -> bool:
        possible_mask = _get_possible_mask(tree, log_support, table.partition.scope)
        return bool(possible_mask[table.partition.labels[table.support_mask]].all())

    # A table with subjects in an impossible cell goes through the presolve, whose error names the line.
    feasible_sets: dict[int, FeasibleSet] = {
        index: part.table
        for index, part in enumerate(parts)
        if part.table and (not has_rules or is_table_possible(part.table))
    }
    indices = [index for index in range(len(parts)) if index not in feasible_sets]
    scopes = [parts[index].scope for index in indices]
    possible_bits = {
        scope: pack_bits(_get_possible_mask(tree, log_support, scope))
        if has_rules
        else (1 << tree.domain.count_outcomes(scope)) - 1
        for scope in set(scopes)
    }
    polytopes = build_polytopes(tree.domain, [parts[index].study for index in indices], scopes, possible_bits)
    feasible_sets.update(zip(indices, polytopes, strict=True))
    return [feasible_sets[index] for index in range(len(parts))]


def _validate_contrast_support(domain: Domain, estimate: ContrastEstimate, possible_mask: BoolArray) -> None:
    """Raise InputError unless each cell of the contrast's 2x2 table has an outcome in `possible_mask`."""
    cells = [
        And((event, risk.given))
        for risk in estimate.contrast.risks
        for event in (risk.event, Not(risk.event))
    ]
    if not all(possible_mask[domain.evaluate_formula(cell, estimate.scope).ravel()].any() for cell in cells):
        raise InputError(
            f"{format_expression(estimate.contrast)} needs subjects with and without the event in both "
            "groups, and some of those cannot exist. Check the formula, and any `impossible:` line.",
            estimate.figure.source,
        )
