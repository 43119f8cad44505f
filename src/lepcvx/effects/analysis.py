"""Read a table, check the options against it, and fit the model overall and in each subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from types import NoneType
from typing import Any

from lepcvx.effects.bayesian.priors import Priors, build_priors
from lepcvx.effects.diagnostics import compute_egger_test, compute_subgroup_test
from lepcvx.effects.fit_data import FitData
from lepcvx.effects.models import find_fit_error, fit_model
from lepcvx.effects.notes import find_shared_studies, iter_fit_notes
from lepcvx.effects.options import BAYESIAN_MODELS, EffectsOptions, build_options
from lepcvx.effects.readers.review import read_review
from lepcvx.effects.results import Fit
from lepcvx.effects.studies import MEASURE_NAMES, EffectsDataset
from lepcvx.errors import InputError, LimitError, SolveError, attach_source, describe_option, validate_type
from lepcvx.summary import Interval, ProgressCallback, ignore_progress

# These bound the run time: there is one fit per subgroup, and one per omitted study.
MAX_SUBGROUPS = 200
MAX_LEAVE_ONE_OUT_STUDIES = 2_000
MAX_LEAVE_ONE_OUT_STUDIES_BY_QUADRATURE = 200
# The quadrature rule of the logit model grows exponentially with its covariates.
MAX_LOGIT_COVARIATES = 6
MAX_LOGIT_REGRESSION_STUDIES = 1_000
MAX_LOGIT_REGRESSION_LEAVE_ONE_OUT_STUDIES = 50


def analyse(
    table: Any,
    *,
    measure: str | None = None,
    outcome: str | None = None,
    where: str | Sequence[str] = (),
    subgroup: str | None = None,
    cluster: str | None = None,
    control: str | None = None,
    correction: float = 0.5,
    model: str | None = None,
    tau: str | None = None,
    interval: str | None = None,
    covariates: Sequence[str] = (),
    pooling: str | None = None,
    prior_mean: str | None = None,
    prior_tau: str | None = None,
    prior_slope: str | None = None,
    above: float | None = None,
    breaks: Sequence[float] = (),
    rope: Interval | None = None,
    level: float = 0.95,
    leave_one_out: bool = False,
    favours: tuple[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    sheet: str | None = None,
    shape: str | None = None,
    encoding: str | None = None,
    hidden_rows: str | None = None,
    ignore: Sequence[str] = (),
    keep_rows: Sequence[str] = (),
    skip_rows: Sequence[str] = (),
    progress: ProgressCallback | None = None,
) -> Fit:
    """Analyse a table of effects, proportions, means, rates, correlations or test accuracy.

    Return a Conventional, a Bayesian or an Accuracy, or a base Fit if the subgroups are not combined.

    The data:
        table: the path of a CSV, TSV or XLSX file, or a data frame. Its header determines the kind of data.
        measure: "OR", "RR" or "RD" for counts, "MD" or "SMD" for means, and "IRR" or "IRD" for rates. The
            default is the first of each, or the one that a RevMan export specifies. One arm gives a
            "PROPORTION", a "MEAN" or an "IR" (incidence rate). For estimates it is a label, such as "HR".
        outcome: the outcome to analyse if the table has several, by name or RevMan number.
        where: conditions that a row must meet, such as "design=cohort", "risk!=high" or "year>=2017".
        subgroup: a column. Each of its values gets a separate fit. "none" pools a review's subgroups.
        cluster: the column that identifies the rows of one study, by default the study's name. "none"
            takes every row as a separate study.
        control: if each row is an arm or a subject, the control arm's label. All others are treated.
        correction: the continuity correction, added to each cell of a 2x2 table that has a zero.
        covariates: columns for a meta-regression.
        columns: headers that were not recognised, by role, as in {"a": "Deaths"}.
        missing: codes that mean not reported, such as "999".
        sheet: the sheet of a workbook.
        shape: the table's shape, such as "two-arm-counts". `lepcvx inspect --effects` shows the detected one.
        encoding: a Python codec, for a file that is not UTF-8 or Windows-1252.
        hidden_rows: "skip" or "read". It is required if a sheet hides rows of data.
        ignore: the headings of columns that do not affect the analysis.
        keep_rows: the labels of rows to read although they look like totals.
        skip_rows: the labels of rows to leave out.

    The model:
        model: "random", "common", "mh" (Mantel-Haenszel), "peto", "bayes", or "logit" for rare events.
            The default is "random". If `tau` and `interval` are None too, it is any model that a RevMan
            export names.
        tau: how a random-effects model estimates tau²: "reml" (the default), "dl", "pm" or "ml".
        interval: "wald", "knha" (Knapp-Hartung, or Student's t), or by default the "wider" of them.
        level: the level of every interval.
        leave_one_out: whether to refit without each study.

    For "bayes" and "logit", with ratios as logs:
        pooling: "partial" (the default), "full" or "none".
        prior_mean, prior_slope: such as "normal(0, 10)", for the mean effect and for each covariate.
        prior_tau: "halfnormal(0.5)", "halfcauchy(0.5)", "uniform(0, 4)" or "lognormal(0, 0.5)".
        above: a threshold, by default 0. The result has the probability that the effect exceeds it.
        breaks: thresholds. The result has the probability of each interval between them.
        rope: the limits of the region of practical equivalence. A ratio's may be given as ratios.

    The output:
        favours: what the left and the right of the forest plot favour, as in ("vaccine", "placebo").
        progress: called periodically with the stage's name, the completed steps, and their total or None.
    """
    keywords = {name: value for name, value in locals().items() if name not in ("table", "progress")}
    if not hasattr(table, "itertuples"):
        validate_type("table", table, str | PathLike, "a file's path or a pandas data frame")
    if not callable(progress):
        validate_type("progress", progress, NoneType, "a function")
    return _run_analysis(table, build_options(keywords), progress or ignore_progress)


def _run_analysis(table: Any, options: EffectsOptions, progress: ProgressCallback) -> Fit:
    """Run `analyse` with `options` already built."""
    dataset = read_review(table, options)
    options = replace(options, **dataset.option_overrides)
    studies = dataset.studies
    with attach_source(studies.source):
        _validate_options(dataset, options)
        priors = None
        if options.model in BAYESIAN_MODELS:
            priors = build_priors(studies, options.prior_mean, options.prior_tau, options.prior_slope)
        fit = Fit(studies, options.model, options.level)
        if dataset.overall_rows is not None:
            overall = studies.select_rows(dataset.overall_rows)
            if reason := find_fit_error(overall, options):
                raise InputError("\n".join([reason, *dataset.notes]))
            fit = replace(fit_model(overall, options, priors, progress), egger=compute_egger_test(overall))
        subgroups, subgroup_notes = _fit_subgroups(dataset, options, priors, progress)
        notes = (*dataset.notes, *subgroup_notes)
        if dataset.overall_rows is None and not subgroups:
            raise InputError("\n".join(["no subgroup could be fitted", *notes]))
    # Subgroups that are not combined and share studies describe the same subjects, so no test applies.
    is_comparable = dataset.overall_rows is not None or not find_shared_studies(subgroups)
    subgroup_test = compute_subgroup_test(subgroups.values()) if is_comparable else None
    fit = replace(fit, subgroups=subgroups, subgroup_test=subgroup_test, reading=dataset.input_description)
    return replace(fit, options=options, notes=(*notes, *iter_fit_notes(fit, dataset, options)))


def _fit_subgroups(
    dataset: EffectsDataset, options: EffectsOptions, priors: Priors | None, progress: ProgressCallback
) -> tuple[dict[str, FitData], list[str]]:
    """Return the fits by subgroup name, and a note for each subgroup that could not be fitted."""
    options = replace(options, leave_one_out=False)
    fits: dict[str, FitData] = {}
    notes = []
    for index, (name, rows) in enumerate(dataset.subgroups.items()):
        progress("subgroups", index, len(dataset.subgroups))
        studies = dataset.studies.select_rows(rows)
        try:
            reason = find_fit_error(studies, options)
            if not reason:
                fits[name] = fit_model(studies, options, priors, ignore_progress)
        except (InputError, SolveError) as error:
            reason = str(error)
        if reason:
            notes.append(f"Subgroup {name} has no result: {reason}.")
    return fits, notes


def _validate_options(dataset: EffectsDataset, options: EffectsOptions) -> None:
    """Raise InputError or LimitError if `options` do not apply to `dataset`."""
    studies = dataset.studies
    model = options.model
    covariates_option = describe_option("covariates", flag="covariate")
    subgroup_option = describe_option("subgroup")
    leave_one_out_option = describe_option("leave_one_out")
    if options.needs_counts and studies.counts is None:
        raise InputError(
            f"{describe_option('model', model)} needs each of two arms' events and total; "
            "choose another model",
            option="model",
        )
    if studies.is_binomial and (model in BAYESIAN_MODELS or options.tau not in (None, "ml")):
        raise InputError(
            "proportions and accuracy are fitted by maximum likelihood; "
            f"drop {describe_option('model')} and {describe_option('tau')}",
            option="model" if model in BAYESIAN_MODELS else "tau",
        )
    if model == "bayes" and not studies.has_null_value:
        raise InputError(
            f"{describe_option('model', model)} weighs an effect against none, and one group's "
            f"{MEASURE_NAMES[studies.measure or '']} has no such null value; drop {describe_option('model')}",
            option="model",
        )
    if options.covariates and studies.kind == "accuracy":
        raise InputError(
            f"the bivariate model takes no covariates; {subgroup_option} compares groups of studies",
            option="covariates",
        )
    if options.covariates and dataset.subgroups:
        raise InputError(f"give {covariates_option} or {subgroup_option}, not both", option="covariates")
    if options.leave_one_out and dataset.overall_rows is None:
        raise InputError(
            f"{leave_one_out_option} needs an overall effect; "
            f"choose one subgroup's rows with {describe_option('where')}",
            option="leave_one_out",
        )
    if len(dataset.subgroups) > MAX_SUBGROUPS:
        raise LimitError(
            f"there may be {MAX_SUBGROUPS} subgroups at most; for a number, use {covariates_option}",
            option="subgroup",
        )
    uses_quadrature = studies.is_binomial or model == "logit"
    max_studies = MAX_LEAVE_ONE_OUT_STUDIES_BY_QUADRATURE if uses_quadrature else MAX_LEAVE_ONE_OUT_STUDIES
    if model == "logit" and options.covariates:
        max_studies = MAX_LOGIT_REGRESSION_LEAVE_ONE_OUT_STUDIES
        if (
            len(studies.covariate_names) > MAX_LOGIT_COVARIATES
            or studies.study_count > MAX_LOGIT_REGRESSION_STUDIES
        ):
            raise LimitError(
                f"{describe_option('model', model)} takes {MAX_LOGIT_COVARIATES} covariates or levels "
                f"at most, and with them {MAX_LOGIT_REGRESSION_STUDIES:,} studies; "
                f"use {describe_option('model', 'bayes')}",
                option="covariates",
            )
    if options.leave_one_out and studies.study_count > max_studies:
        raise LimitError(
            f"{leave_one_out_option} takes {max_studies:,} studies at most with this model",
            option="leave_one_out",
        )
    if model in BAYESIAN_MODELS and options.pooling in (None, "partial") and studies.study_count < 2:
        raise InputError(
            f"partial pooling needs two studies; use {describe_option('pooling', 'full')}", option="pooling"
        )
