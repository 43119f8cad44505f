"""Render a summary as JSON, at full precision.

Every key is written out, so that renaming a field cannot change the schema in docs/command.md.
"""

import json
import math
from collections.abc import Callable
from typing import Any

from lepcvx.formats import format_expression
from lepcvx.report import messages
from lepcvx.summary import (
    AgreementScore,
    Answer,
    ConditionalTable,
    FigureFit,
    LeaveOneOutResult,
    MarginalProbability,
    StudyFit,
    SubgroupComparison,
    Summary,
)


def serialize_json(data: dict[str, Any]) -> str:
    """Return `data` as strict ASCII JSON, with one key or record per line. Non-finite numbers become null."""
    # Indenting every level is slow, and puts each bound of an interval on a separate line.
    lines = []
    for key, value in _to_json_types(data).items():
        if value and isinstance(value, list) and isinstance(value[0], dict):
            text = "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        else:
            text = json.dumps(value)
        lines.append(f"  {json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def render_json(summary: Summary) -> str:
    """Return the JSON document of `summary`."""
    return serialize_json(_encode_summary(summary))


def _encode_summary(summary: Summary) -> dict[str, Any]:
    variables = summary.evidence.variables
    return {
        "variables": [variable.name for variable in variables],
        "levels": {variable.name: variable.levels for variable in variables if not variable.is_boolean},
        "subjects": summary.subjects,
        "method": summary.method,
        "route": summary.route,
        "rule": summary.rule,
        "bias": summary.bias,
        "level": summary.level,
        "weights": summary.weights,
        "subgroup": summary.subgroup,
        "certified": summary.certified,
        "convex": summary.convex,
        "proved": messages.describe_certificate(summary),
        "starts": [{"name": start.name, "objective": start.objective} for start in summary.starts],
        "objective": summary.objective,
        "gap": summary.gap,
        "unique": summary.unique,
        "distribution": summary.distribution,
        "marginals": _encode_margins(summary, lambda margin: margin.probability),
        "marginals_fixed": _encode_margins(summary, lambda margin: margin.fixed),
        "studies": list(map(_encode_study, summary.studies)),
        "queries": list(map(_encode_query, summary.queries)),
        "heterogeneity": {
            "statistic": summary.heterogeneity.statistic,
            "df": summary.heterogeneity.df,
            "p_value": summary.heterogeneity.p_value,
        },
        "fit": list(map(_encode_figure_fit, summary.fit)),
        "leave_one_out": summary.leave_one_out and list(map(_encode_omission, summary.leave_one_out)),
        "table": summary.table and _encode_table(summary.table),
        "agreement": summary.agreement and _encode_agreement(summary.agreement),
        "trace": [
            {
                "iteration": record.iteration,
                "seconds": record.seconds,
                "objective": record.objective,
                "gap": record.gap,
            }
            for record in summary.trace
        ],
        "notes": summary.notes,
    }


def _encode_margins(summary: Summary, get_value: Callable[[MarginalProbability], object]) -> dict[str, Any]:
    """Map a boolean variable's name to its value, and any other variable's name to its values by level."""
    values: dict[str, Any] = {}
    for margin in summary.margins:
        if margin.level is None:
            values[margin.variable] = get_value(margin)
        else:
            values.setdefault(margin.variable, {})[margin.level] = get_value(margin)
    return values


def _encode_study(study: StudyFit) -> dict[str, Any]:
    return {
        "name": study.name,
        "size": study.size,
        "weight": study.weight,
        "divergence": study.divergence,
        "share": study.share,
    }


def _encode_answer(answer: Answer) -> dict[str, Any]:
    return {
        "query": answer.query,
        "estimate": answer.estimate,
        "range": answer.range,
        "interval": answer.interval,
        "sampling_interval": answer.sampling_interval,
        "prediction_interval": answer.prediction_interval,
        "fixed": answer.fixed,
        "informed": answer.informed,
        "sharp": answer.sharp,
        "few_studies": answer.few_studies,
        "note": answer.note,
    }


def _encode_comparison(answer: Answer) -> dict[str, Any]:
    """Return the keys of `answer`, with its direct estimate and its weighting."""
    direct = answer.direct
    return {
        **_encode_answer(answer),
        "direct": direct
        and {
            "studies": direct.studies,
            "estimate": direct.estimate,
            "interval": direct.interval,
            "tau2": direct.tau2,
            "i2": direct.i2,
        },
        "conflict": answer.conflict,
        "correlation": answer.correlation,
    }


def _encode_query(answer: Answer) -> dict[str, Any]:
    subgroups = [
        {"name": subgroup.name, **_encode_comparison(subgroup.answer)} for subgroup in answer.subgroups
    ]
    return {
        **_encode_comparison(answer),
        "subgroups": subgroups or None,
        "subgroup_test": _encode_subgroup_test(answer.subgroup_test),
        "direct_subgroup_test": _encode_subgroup_test(answer.direct_subgroup_test),
    }


def _encode_subgroup_test(test: SubgroupComparison | None) -> dict[str, float] | None:
    return {"q": test.q, "df": test.df, "p_value": test.p_value} if test else None


def _encode_figure_fit(figure_fit: FigureFit) -> dict[str, Any]:
    figure = figure_fit.figure
    return {
        "study": figure_fit.study,
        "quantity": format_expression(figure.quantity),
        "reported": [None if bound is None else float(bound) for bound in (figure.low, figure.high)],
        "pooled": figure_fit.pooled,
        "residual": figure_fit.residual,
        "source": figure.source and str(figure.source),
    }


def _encode_omission(omission: LeaveOneOutResult) -> dict[str, Any]:
    return {"without": omission.without, "queries": list(map(_encode_answer, omission.queries))}


def _encode_table(table: ConditionalTable) -> dict[str, Any]:
    rows = [
        {"given": dict(zip(table.parents, given, strict=True)), "level": level, **_encode_answer(answer)}
        for given, level, answer in table.rows
    ]
    return {"outcome": table.outcome, "parents": table.parents, "rows": rows}


def _encode_agreement(agreement: AgreementScore) -> dict[str, Any]:
    forcing_figures = [
        {
            "study": study_name,
            "figure": format_expression(figure),
            "source": figure.source and str(figure.source),
        }
        for study_name, figure in agreement.forcing
    ]
    return {"score": agreement.score, "checkable": agreement.checkable, "forcing": forcing_figures}


def _to_json_types(data: Any) -> Any:
    """Recursively convert non-finite floats to None, and tuples and NumPy values to built-in JSON types."""
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, dict):
        return {key: _to_json_types(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_to_json_types(value) for value in data]
    return _to_json_types(data.tolist()) if hasattr(data, "tolist") else data
