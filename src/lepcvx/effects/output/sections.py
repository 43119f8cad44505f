"""Build the sections of a fit's report, independently of whether it is laid out as text or HTML."""

from collections.abc import Iterator

from lepcvx.effects.fit_data import AccuracyData, BayesianData, ConventionalData, FitData
from lepcvx.effects.output import formatting
from lepcvx.effects.output.bayesian_sections import iter_bayesian_sections
from lepcvx.effects.output.common_sections import (
    build_study_header,
    build_study_rows,
    iter_egger_section,
    iter_subgroup_section,
)
from lepcvx.effects.output.formatting import capitalize_first, format_estimate, get_measure_name
from lepcvx.effects.studies import Studies
from lepcvx.estimators.distributions import compute_critical_value
from lepcvx.estimators.intervals import IntervalEstimate, build_symmetric_interval
from lepcvx.estimators.proportions import MIN_STUDIES_FOR_PREDICTION, Bivariate
from lepcvx.report.document import DocumentBlock, DocumentSection, TableBlock
from lepcvx.report.number_format import format_level, format_p_value, format_percent

_INTERVAL_RULE_NAMES = {"wald": "Wald", "knha": "Knapp-Hartung", "t": "Student's t", "exact": "exact"}
_ACCURACY_RATIO_NAMES = {
    "lr_positive": "Likelihood ratio, positive",
    "lr_negative": "Likelihood ratio, negative",
    "diagnostic_odds_ratio": "Diagnostic odds ratio",
}


def build_sections(fit: FitData) -> list[DocumentSection]:
    """Return the sections of the report on `fit`, from the main result to the notes."""
    if isinstance(fit, ConventionalData):
        sections = _iter_conventional_sections(fit)
    elif isinstance(fit, BayesianData):
        sections = iter_bayesian_sections(fit)
    elif isinstance(fit, AccuracyData):
        sections = _iter_accuracy_sections(fit)
    else:
        sections = _iter_subgroups_only_sections(fit)
    return [*sections, DocumentSection("Notes", fit.notes)]


def _iter_subgroups_only_sections(fit: FitData) -> Iterator[DocumentSection]:
    """Yield the sections for a fit that has subgroups and no overall effect."""
    yield from iter_subgroup_section(fit)
    header = ["subgroup", *build_study_header(fit)]
    rows = [[name, *row] for name, subgroup in fit.subgroups.items() for row in build_study_rows(subgroup)]
    yield DocumentSection("Studies", [TableBlock(header, rows, "l" * len(header))])


def _iter_accuracy_sections(fit: AccuracyData) -> Iterator[DocumentSection]:
    yield DocumentSection("Pooled accuracy", [_build_accuracy_table(fit)])
    if fit.model == "random" and len(fit.studies.names) > 1:
        yield DocumentSection("Heterogeneity", _describe_bivariate_heterogeneity(fit.pooled))
    yield from iter_subgroup_section(fit)
    yield DocumentSection("Studies", [TableBlock(build_study_header(fit), build_study_rows(fit), "lrlrl")])
    if fit.leave_one_out:
        header = ["without", "sensitivity", "specificity"]
        rows = [[name, *formatting.format_accuracy(refit)] for name, refit in fit.leave_one_out]
        yield DocumentSection("Leave one out", [TableBlock(header, rows, "lll")])


def _build_accuracy_table(fit: AccuracyData) -> TableBlock:
    rows = []
    for name, proportion in zip(("Sensitivity", "Specificity"), fit.pooled.proportions, strict=True):
        estimate = formatting.format_proportion(proportion.estimate, proportion.interval)
        prediction = proportion.prediction_interval
        rows.append([name, estimate, formatting.format_proportion(None, prediction) if prediction else ""])
    rows += [
        [_ACCURACY_RATIO_NAMES[key], formatting.format_ratio(ratio.estimate, ratio.interval), ""]
        for key, ratio in fit.ratios.items()
    ]
    level = format_level(fit.level)
    header = ["", f"estimate ({level} interval)", f"in a new study ({level} prediction interval)"]
    return TableBlock(header, rows, "lll")


def _describe_bivariate_heterogeneity(pooled: Bivariate) -> list[str]:
    lines = [
        f"tau² of the log odds of sensitivity = {pooled.sensitivity.tau2:.3g}",
        f"tau² of the log odds of specificity = {pooled.specificity.tau2:.3g}",
    ]
    if pooled.studies < MIN_STUDIES_FOR_PREDICTION:
        lines.append("With so few studies no correlation can be estimated, so each was fitted alone.")
    elif pooled.correlation is not None:
        lines.append(f"Their correlation between studies is {pooled.correlation:z.2f}.")
    return lines


def _iter_conventional_sections(fit: ConventionalData) -> Iterator[DocumentSection]:
    yield _build_effect_section(fit)
    yield _build_heterogeneity_section(fit)
    yield from iter_subgroup_section(fit)
    yield from iter_egger_section(fit)
    yield DocumentSection("Studies", [_build_weighted_study_table(fit)])
    if fit.leave_one_out:
        # A regression's intercept stays on the analysis scale.
        display_scale = None if fit.slopes else fit.studies
        header = ["without", "intercept" if fit.slopes else get_measure_name(fit.studies), "tau²", "I²"]
        rows = [
            [
                name,
                format_estimate(effect.estimate, effect.interval, display_scale),
                f"{tau2:.3g}",
                f"{i2:.1f}%",
            ]
            for name, effect, tau2, i2 in fit.leave_one_out
        ]
        yield DocumentSection("Leave one out", [TableBlock(header, rows, "llrr")])


def _build_effect_section(fit: ConventionalData) -> DocumentSection:
    """Return the pooled effect or the regression coefficients, with the prediction interval."""
    studies = fit.studies
    level = format_level(fit.level)
    measure_name = get_measure_name(studies)
    scale_name = get_measure_name(studies, analysed=True)
    if fit.slopes:
        coefficients = [("Intercept", fit.effect), *fit.slopes.items()]
        rows = [_format_effect_row(label, coefficient) for label, coefficient in coefficients]
    else:
        rows = [_format_effect_row(capitalize_first(measure_name), fit.effect, studies)]
        if scale_name != measure_name and fit.effect.rule != "exact":
            rows.append(_format_effect_row(capitalize_first(scale_name), fit.effect))
    has_p_value = any(p_value for _, _, p_value, _ in rows)
    header = ["", f"estimate ({level} interval)", "test" if has_p_value else "", "method"]
    blocks: list[DocumentBlock] = [TableBlock(header, rows, "llll")]
    if interval := fit.prediction_interval:
        low, high = formatting.format_values(list(interval), interval, studies)
        blocks.append(
            f"The true {measure_name} in a new study lies from {low} to {high} ({level} prediction interval)."
        )
    if fit.slopes_test:
        r2_text = "" if fit.r2 is None else f" They account for {fit.r2:.0f}% of tau²."
        blocks.append(f"Test of the covariates together: {format_p_value(fit.slopes_test[1])}.{r2_text}")
    return DocumentSection(f"Regression of the {scale_name}" if fit.slopes else "Pooled effect", blocks)


def _format_effect_row(label: str, effect: IntervalEstimate, studies: Studies | None = None) -> list[str]:
    """Return the table cells for `effect`, on the display scale of `studies` if that is given."""
    estimate = format_estimate(effect.estimate, effect.interval, studies)
    return [label, estimate, format_p_value(effect.p_value), _INTERVAL_RULE_NAMES[effect.rule]]


def _build_heterogeneity_section(fit: ConventionalData) -> DocumentSection:
    lines = []
    if fit.tau_method:
        tau2 = format_estimate(fit.tau2, fit.tau2_interval) if fit.tau2_interval else f"{fit.tau2:.3g}"
        if fit.tau2_levels:
            tau2 += " ({:.3g} between studies and {:.3g} within them)".format(*fit.tau2_levels)
        lines.append(f"tau² = {tau2}, tau = {fit.tau2**0.5:.3g}")
    if fit.q_p_value is not None:
        lines.append(f"{formatting.format_q_test(fit.q, fit.df, fit.q_p_value)}; I² = {fit.i2:.1f}%")
    return DocumentSection("Heterogeneity that remains" if fit.slopes else "Heterogeneity", lines)


def _build_weighted_study_table(fit: ConventionalData) -> TableBlock:
    header = [*build_study_header(fit), "weight"]
    rows = [
        [*row, format_percent(weight)] for row, weight in zip(build_study_rows(fit), fit.weights, strict=True)
    ]
    if fit.shrunken:
        header.append("shrunken")
        critical_value = compute_critical_value(fit.level)
        for row, (estimate, se) in zip(rows, fit.shrunken, strict=True):
            interval = build_symmetric_interval(estimate, critical_value * se)
            row.append(format_estimate(estimate, interval, fit.studies))
    return TableBlock(header, rows, "llrl")
