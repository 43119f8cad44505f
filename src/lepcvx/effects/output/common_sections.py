"""Report content that does not depend on the model: study rows, subgroups and Egger's test."""

from collections.abc import Iterator

from lepcvx.effects.fit_data import AccuracyData, ConventionalData, FitData
from lepcvx.effects.output import formatting
from lepcvx.report.document import DocumentSection, TableBlock
from lepcvx.report.number_format import format_level, format_p_value


def build_study_header(fit: FitData) -> list[str]:
    """Return the column headings for `build_study_rows`."""
    if fit.studies.kind == "accuracy":
        sensitivity, specificity = _build_estimate_headings(fit)
        return ["study", "TP/with", sensitivity, "TN/without", specificity]
    return ["study", *_build_estimate_headings(fit)]


def build_study_rows(fit: FitData) -> list[list[str]]:
    """Return each study's name and unpooled estimate as table cells."""
    studies = fit.studies
    if studies.kind == "accuracy":
        rows = [[name] for name in studies.names]
        for proportions in formatting.compute_study_accuracy(studies, fit.level):
            for row, proportion in zip(rows, proportions, strict=True):
                if proportion is None:
                    row += ["", ""]
                else:
                    text = formatting.format_proportion(proportion.estimate, proportion.interval)
                    row += [proportion.fraction_text, text]
        return rows
    estimates = formatting.compute_study_intervals(studies, fit.level)
    return [
        [name, formatting.format_estimate(estimate, interval, studies)]
        for name, (estimate, interval) in zip(studies.names, estimates, strict=True)
    ]


def iter_subgroup_section(fit: FitData) -> Iterator[DocumentSection]:
    """Yield the section on subgroups, if `fit` has any."""
    if not fit.subgroups:
        return
    rows = [
        [name, str(subgroup.studies.study_count), *_format_subgroup_cells(subgroup)]
        for name, subgroup in fit.subgroups.items()
    ]
    # Only conventional fits fill the last three columns.
    header = ["subgroup", "studies", *_build_estimate_headings(fit), "test", "tau²", "I²"][: len(rows[0])]
    test = [formatting.format_subgroup_test(fit.subgroup_test) + "."] if fit.subgroup_test else []
    yield DocumentSection("Subgroups", [TableBlock(header, rows, "lrllrr"[: len(header)]), *test])


def iter_egger_section(fit: FitData) -> Iterator[DocumentSection]:
    """Yield the section on small-study effects, if `fit` has Egger's test."""
    if test := fit.egger:
        p_value = format_p_value(test.p_value)
        yield DocumentSection(
            "Small studies",
            [
                f"Egger's test: intercept {test.intercept:z.2f} (SE {test.se:.2f}), {p_value}.",
                "A small p means that small studies differ from large ones. Publication bias is one cause.",
            ],
        )


def _build_estimate_headings(fit: FitData) -> list[str]:
    is_accuracy = fit.studies.kind == "accuracy"
    names = ["sensitivity", "specificity"] if is_accuracy else [formatting.get_measure_name(fit.studies)]
    return [f"{name} ({format_level(fit.level)} interval)" for name in names]


def _format_subgroup_cells(subgroup: FitData) -> list[str]:
    if isinstance(subgroup, AccuracyData):
        return formatting.format_accuracy(subgroup.pooled)
    cells = [formatting.format_pooled_effect(subgroup)]
    if isinstance(subgroup, ConventionalData):
        cells += [
            format_p_value(subgroup.effect.p_value),
            f"{subgroup.tau2:.3g}" if subgroup.tau_method else "",
            f"{subgroup.i2:.1f}%" if subgroup.df > 0 else "",
        ]
    return cells
