"""Tests of the JSON document of a pooled result. Its keys are a released interface."""

import json
import math
from dataclasses import replace

import pytest

import lepcvx
from lepcvx.report.json import render_json
from lepcvx.summary import AgreementScore

# Every optional part of the document is non-empty for this evidence: the studies disagree, one variable has
# levels, and the published ratio makes the problem non-convex.
EVIDENCE = """Ill, Smoker
Stage in {I, II, III}
study North
size 100
P(Ill) = 20/100
P(Stage = I) = 50/100
study South
size 100
P(Ill) = 60/100
P(Smoker) = 30/100
study Lee
odds ratio(Ill | Smoker) = 2.1 (95% CI 1.4 to 3.15)
"""

ANSWER_KEYS = [
    "query",
    "estimate",
    "range",
    "interval",
    "sampling_interval",
    "prediction_interval",
    "fixed",
    "informed",
    "sharp",
    "few_studies",
    "note",
]
COMPARISON_KEYS = [*ANSWER_KEYS, "direct", "conflict", "correlation"]
DIRECT_KEYS = ["studies", "estimate", "interval", "tau2", "i2"]
# The keys of every object in the document, in order, by path. "[]" stands for each element of an array.
EXPECTED_KEYS = {
    "$": [
        "variables",
        "levels",
        "subjects",
        "method",
        "route",
        "rule",
        "bias",
        "level",
        "weights",
        "subgroup",
        "certified",
        "convex",
        "proved",
        "starts",
        "objective",
        "gap",
        "unique",
        "distribution",
        "marginals",
        "marginals_fixed",
        "studies",
        "queries",
        "heterogeneity",
        "fit",
        "leave_one_out",
        "table",
        "agreement",
        "trace",
        "notes",
    ],
    "$.levels": ["Stage"],
    "$.starts[]": ["name", "objective"],
    "$.marginals": ["Ill", "Smoker", "Stage"],
    "$.marginals.Stage": ["I", "II", "III"],
    "$.marginals_fixed": ["Ill", "Smoker", "Stage"],
    "$.marginals_fixed.Stage": ["I", "II", "III"],
    "$.studies[]": ["name", "size", "weight", "divergence", "share"],
    "$.queries[]": [*COMPARISON_KEYS, "subgroups", "subgroup_test", "direct_subgroup_test"],
    "$.queries[].direct": DIRECT_KEYS,
    "$.queries[].subgroups[]": ["name", *COMPARISON_KEYS],
    "$.queries[].subgroups[].direct": DIRECT_KEYS,
    "$.queries[].subgroup_test": ["q", "df", "p_value"],
    "$.queries[].direct_subgroup_test": ["q", "df", "p_value"],
    "$.heterogeneity": ["statistic", "df", "p_value"],
    "$.fit[]": ["study", "quantity", "reported", "pooled", "residual", "source"],
    "$.leave_one_out[]": ["without", "queries"],
    "$.leave_one_out[].queries[]": ANSWER_KEYS,
    "$.table": ["outcome", "parents", "rows"],
    "$.table.rows[]": ["given", "level", *ANSWER_KEYS],
    "$.table.rows[].given": ["Smoker"],
    "$.agreement": ["score", "checkable", "forcing"],
    "$.agreement.forcing[]": ["study", "figure", "source"],
    "$.trace[]": ["iteration", "seconds", "objective", "gap"],
}


def iter_object_keys(value, path="$"):
    """Yield (path, keys) for every object in the decoded JSON `value`."""
    if isinstance(value, dict):
        yield path, tuple(value)
        for key, child in value.items():
            yield from iter_object_keys(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from iter_object_keys(child, f"{path}[]")


def test_json_key_structure_matches_schema():
    result = lepcvx.pool(
        lepcvx.parse(EVIDENCE),
        queries="Ill",
        intervals=False,
        leave_one_out=True,
        table="Ill | Smoker",
        agreement=True,
        subgroup="study",
    )
    actual_keys = set(iter_object_keys(json.loads(result.to_json())))
    assert actual_keys == {(path, tuple(keys)) for path, keys in EXPECTED_KEYS.items()}


def test_json_has_null_for_analyses_not_requested():
    document = json.loads(lepcvx.pool(lepcvx.parse("A\nstudy\nsize 10\nP(A) = 3/10\n")).to_json())
    assert list(document) == EXPECTED_KEYS["$"]
    assert [document[key] for key in ("leave_one_out", "table", "agreement")] == [None, None, None]


def test_json_encodes_infinity_as_null(mixed_result):
    summary = replace(mixed_result.summary, agreement=AgreementScore(math.inf, ()))
    assert json.loads(render_json(summary), parse_constant=pytest.fail)["agreement"]["score"] is None
