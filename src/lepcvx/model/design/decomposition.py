"""Decomposition of published studies into samples of the population or of a group, and contrasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from lepcvx.errors import Source, attach_source
from lepcvx.evidence import (
    ALWAYS,
    Contrast,
    Evidence,
    Figure,
    Formula,
    Study,
    collect_formulas,
    collect_variable_names,
)
from lepcvx.evidence.number import format_exact
from lepcvx.formats import format_expression
from lepcvx.formats.text.writer import format_variable_name
from lepcvx.model.design import contrasts
from lepcvx.model.design.groups import (
    detect_counted_groups,
    split_accuracy_groups,
    split_recruited_groups,
    validate_cohort,
)
from lepcvx.model.design.logic import EventLogic
from lepcvx.model.design.merge import merge_disjoint_rows
from lepcvx.model.design.subsamples import format_accuracy_spellings, iter_possible_subsamples
from lepcvx.model.domain import Domain, get_reduction_axes

MAX_LISTED_STUDIES = 5


@dataclass(frozen=True, slots=True)
class PublishedStudy:
    """All rows of the evidence with the same `group:`, or a single row without one."""

    name: str
    # Each subject is counted once. It is 0 if the study is disabled, or has only contrasts and no size.
    subject_count: Fraction
    source: Source | None
    # Indices into `evidence.studies`.
    row_indices: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class StudyDecomposition:
    """The parts and contrasts to pool, and the published study that each came from."""

    # Each has a positive size and no confidence limits, and samples the population given its `within`.
    parts: tuple[Study, ...]
    # For each part, its index into `studies`.
    study_indices: tuple[int, ...]
    studies: tuple[PublishedStudy, ...]
    # (Index into `studies`, figure) for each contrast with confidence limits. These belong to no part.
    contrasts: tuple[tuple[int, Figure], ...]
    # By row index, the conditions of counts that suggest recruited groups but were not read as such.
    candidate_groups: dict[int, tuple[Formula, ...]]
    # The rows that contribute a different term to the objective under `as_written`.
    inferred_names: tuple[str, ...]
    notes: tuple[str, ...]


def decompose_studies(
    evidence: Evidence, as_written: bool = False, regroup: frozenset[int] = frozenset(), split: bool = False
) -> StudyDecomposition:
    """Decompose the enabled studies of `evidence`.

    With `as_written`, no design is inferred from the notation of the figures. The rows in `regroup`, keys of
    `candidate_groups`, are read as recruited by their conditions. With `split`, every study is split into
    sets of figures that share no variable.
    """
    domain = Domain(evidence.variables)
    decomposer = _RowDecomposer(EventLogic(domain, evidence.impossible), as_written, regroup, split)
    studies = _group_rows(evidence.studies)
    parts: list[Study] = []
    study_indices: list[int] = []
    for study_index, published in enumerate(studies):
        unsplit_rows: list[Study] = []
        for row_index in published.row_indices:
            row = evidence.studies[row_index]
            if row.is_enabled:
                with attach_source(row.source):
                    row_parts = decomposer.decompose_row(row, row_index, study_index)
                # The parts of one row may share subjects, so only unsplit rows are merged.
                (unsplit_rows if len(row_parts) == 1 and not as_written else parts).extend(row_parts)
        parts += merge_disjoint_rows(domain, unsplit_rows, published.name)
        study_indices += [study_index] * (len(parts) - len(study_indices))
    return StudyDecomposition(
        parts=tuple(parts),
        study_indices=tuple(study_indices),
        studies=studies,
        contrasts=tuple(decomposer.contrast_figures),
        candidate_groups=decomposer.candidate_groups,
        inferred_names=tuple(decomposer.inferred_names.values()),
        notes=tuple(decomposer.iter_notes(evidence.studies)),
    )


def _group_rows(rows: Sequence[Study]) -> tuple[PublishedStudy, ...]:
    indices_by_group: dict[str | int, list[int]] = {}
    for index, row in enumerate(rows):
        indices_by_group.setdefault(row.group.casefold() if row.group else index, []).append(index)
    studies = []
    for indices in indices_by_group.values():
        first_row = rows[indices[0]]
        subject_count = sum((rows[index].size for index in indices[1:]), first_row.size)
        name = first_row.group or first_row.name
        studies.append(PublishedStudy(name, subject_count, first_row.source, tuple(indices)))
    return tuple(studies)


@dataclass
class _RowDecomposer:
    """Turns rows into parts, and accumulates their contrasts and notes. See `decompose_studies`."""

    logic: EventLogic
    as_written: bool
    regroup: frozenset[int]
    split: bool
    contrast_figures: list[tuple[int, Figure]] = field(default_factory=list)
    candidate_groups: dict[int, tuple[Formula, ...]] = field(default_factory=dict)
    # Keyed by row index.
    inferred_names: dict[int, str] = field(default_factory=dict)
    regrouped_names: list[str] = field(default_factory=list)
    subsampled_names: list[str] = field(default_factory=list)
    # (Study name, plain conditional count, size of its group).
    possible_subsamples: list[tuple[str, Figure, Fraction]] = field(default_factory=list)
    split_names: list[str] = field(default_factory=list)
    row_notes: list[str] = field(default_factory=list)

    def decompose_row(self, study: Study, row_index: int, study_index: int) -> list[Study]:
        if study.within != ALWAYS:
            validate_cohort(self.logic, study)
        if any(isinstance(figure.quantity, Contrast) for figure in study.figures):
            if study.sized and not self.as_written and any(figure.limits for figure in study.figures):
                self.inferred_names[row_index] = study.name
            study = self._extract_contrasts(study, study_index)
            if not study.figures:
                return []
        samples = self._split_samples(study, row_index)
        if not study.by and samples[0] is not study:
            self.inferred_names[row_index] = study.name
        if not (study.separate or self.split):
            return samples
        parts = [part for sample in samples for part in split_disjoint_figures(self.logic, sample)]
        if len(parts) > len(samples) and not study.separate:
            self.split_names.append(study.name)
        return parts

    def _extract_contrasts(self, study: Study, study_index: int) -> Study:
        """Record the contrasts that have confidence limits, and return `study` without them."""
        if self.as_written and study.sized:
            return replace(study, figures=tuple(replace(figure, limits=None) for figure in study.figures))
        contrasts.validate_contrast_design(study)
        other_figures = tuple(figure for figure in study.figures if not figure.limits)
        remainder = replace(study, figures=other_figures, sized=True)
        for figure in study.figures:
            if not self.as_written:
                contrasts.validate_reference(self.logic, figure)
            if figure.limits:
                contrasts.validate_confidence_limits(figure)
                if contrasts.is_redundant(self.logic, remainder, figure):
                    self.row_notes.append(
                        f"Study {study.name}: {format_expression(figure.quantity)} is left out, since the "
                        "study's other figures give it already. "
                        "To pool the published value instead, remove those."
                    )
                else:
                    restricted = contrasts.restrict_to_cohort(figure, study.within)
                    self.contrast_figures.append((study_index, restricted))
        return remainder

    def _split_samples(self, study: Study, row_index: int) -> list[Study]:
        """Return one sample per declared or inferred group of `study`."""
        if study.by:
            samples = split_recruited_groups(self.logic, study)
            if study.figures and not any(sample.figures for sample in samples):
                self.row_notes.append(
                    f"Study {study.name} recruited by {', '.join(study.by)}, so its shares say only how many "
                    "it took. If it took everyone who came, give it the line `recruited by: nothing`."
                )
            return samples
        if self.as_written:
            return [study]
        subsamples, samples = split_accuracy_groups(self.logic, study)
        if subsamples:
            self.subsampled_names.append(study.name)
        for sample in samples:
            self.possible_subsamples += [(study.name, *item) for item in iter_possible_subsamples(sample)]
        samples += subsamples
        max_size = max(sample.size for sample in samples)
        if max_size > study.size:
            self.row_notes.append(
                f"Study {study.name} has size {format_exact(study.size)}, but counts a group of {max_size}, "
                "and is weighted by that count. Check both against the source."
            )
        if samples[0].within == ALWAYS and (groups := detect_counted_groups(self.logic, study)):
            if row_index in self.regroup:
                self.regrouped_names.append(study.name)
                return list(groups.values())
            self.candidate_groups[row_index] = tuple(groups)
        return samples

    def iter_notes(self, rows: Sequence[Study]) -> Iterator[str]:
        yield from self.row_notes
        if self.regrouped_names:
            yield (
                "Read as recruited by the conditions of the counts: "
                f"{format_study_names(self.regrouped_names)}. Otherwise a group that was counted would be "
                "pooled to probability 0. --as-written turns this off."
            )
        if self.candidate_groups:
            names = [rows[index].name for index in self.candidate_groups]
            design_line = _format_design_line(next(iter(self.candidate_groups.values())))
            yield (
                "Pooled as samples of everyone, though the counts look like recruited groups: "
                f"{format_study_names(names)}. If study {names[0]} chose its subjects so, add the line "
                f"`{design_line}` to it{', and likewise for the others' if len(names) > 1 else ''}."
            )
        if self.subsampled_names:
            yield (
                f"Only part of a group was verified in {format_study_names(self.subsampled_names)}, by the "
                "denominators of the accuracy counts. Each such count is weighted by its own denominator, "
                "as a random sample of its group."
            )
        if self.possible_subsamples:
            yield _describe_possible_subsamples(self.possible_subsamples)
        if self.split_names:
            yield (
                "Too many variables are linked to pool each study whole, so figures that share no variable "
                "were pooled separately, each set with its study's size: "
                f"{format_study_names(self.split_names)}."
            )


def format_study_names(names: Sequence[str]) -> str:
    """Return "study A" or "studies A; B", truncated to MAX_LISTED_STUDIES `names`."""
    omitted_count = len(names) - MAX_LISTED_STUDIES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"{'study' if len(names) == 1 else 'studies'} {'; '.join(names[:MAX_LISTED_STUDIES])}{suffix}"


def _describe_possible_subsamples(counts: Sequence[tuple[str, Figure, Fraction]]) -> str:
    """Return a note on the first of `counts`, each a study's name, a figure and the size of its group."""
    name, figure, group_size = counts[0]
    other_names = list(dict.fromkeys(other_name for other_name, _, _ in counts[1:]))
    spellings = " or ".join(f"`{spelling}`" for spelling in format_accuracy_spellings(figure))
    return (
        f"Study {name}: {format_expression(figure)} is pooled as a value for all {round(group_size):,} "
        f"subjects of that group. If only {figure.out_of:,} were examined, the intervals are too narrow: "
        f"write {spellings}, whichever names the test first."
        + (f" There are more such counts in {format_study_names(other_names)}." if other_names else "")
    )


def _format_design_line(conditions: tuple[Formula, ...]) -> str:
    """Return the input line that declares `conditions` as recruited groups."""
    if len(conditions) == 1:
        return f"recruited within: {format_expression(conditions[0])}"
    names = dict.fromkeys(name for condition in conditions for name in collect_variable_names(condition))
    return f"recruited by: {', '.join(map(format_variable_name, names))}"


def split_disjoint_figures(logic: EventLogic, study: Study) -> list[Study]:
    """Split `study` into sets of figures that share no variable, except those constant on its cohort."""
    cohort_names = set(collect_variable_names(study.within))
    # The connected components so far, as (variable names, figure indices).
    components: list[tuple[set[str], list[int]]] = []
    for index, figure in enumerate(study.figures):
        formulas = collect_formulas(figure.quantity)
        names = {name for formula in formulas for name in collect_variable_names(formula)}
        names -= {name for name in names & cohort_names if _is_constant(logic.domain, name, study.within)}
        overlapping = [component for component in components if component[0] & names]
        components = [component for component in components if not component[0] & names]
        indices = [index]
        for component_names, component_indices in overlapping:
            names |= component_names
            indices += component_indices
        components.append((names, indices))
    parts = []
    for indices in sorted(sorted(indices) for _, indices in components):
        figures = tuple(study.figures[index] for index in indices)
        size = study.size
        if study.separate and len(figures) == 1 and figures[0].quantity.given == ALWAYS:
            size = min(size, Fraction(figures[0].out_of or size))
        parts.append(replace(study, size=size, figures=figures, separate=False))
    return parts or [replace(study, separate=False)]


def _is_constant(domain: Domain, name: str, cohort: Formula) -> bool:
    """Return whether `cohort` allows at most one level of the variable `name`."""
    scope = domain.get_scope([cohort])
    other_axes = get_reduction_axes(scope, (domain.variable_indices[name],))
    return bool(domain.evaluate_formula(cohort, scope).any(other_axes).sum() <= 1)
