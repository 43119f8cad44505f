"""Tests of interactive use: docstrings, repr lengths and pickling."""

import inspect
import pickle
import re
from pathlib import Path

import pytest

import lepcvx
from lepcvx import effects

EXAMPLES = Path(__file__).parents[2] / "examples"
MAX_REPR_LENGTH = 24 * 80
RATIO_EVIDENCE = """Ill, Smoker
study Survey
size 500
P(Ill) = 50/500
P(Smoker) = 150/500
study Old
size 200
P(Smoker) = 60/200
risk ratio(Ill | Smoker) = 2
study Lee
odds ratio(Ill | Smoker) = 2.1 (95% CI 1.4 to 3.15)
"""


def iter_public_functions():
    for module in (lepcvx, lepcvx.evidence, effects):
        for item in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(item):
                yield item
            elif inspect.isclass(item):
                members = (getattr(item, name, None) for name in dir(item) if not name.startswith("_"))
                yield from (
                    member for member in members if inspect.isfunction(member) or inspect.ismethod(member)
                )


def test_public_docstrings_name_every_parameter():
    functions = {*iter_public_functions(), lepcvx.Study, lepcvx.Evidence}
    assert {lepcvx.pool, lepcvx.Result.plot_roc, effects.analyse} < functions
    undocumented_parameters = {
        f"{function.__qualname__}: {name}"
        for function in functions
        for name in inspect.signature(function).parameters
        if name != "self"
        if not re.search(rf"\b{name}\b", function.__doc__ or "")
    }
    assert not undocumented_parameters


def test_public_reprs_are_short():
    evidence = lepcvx.read(EXAMPLES / "covid_cohorts.csv")
    result = lepcvx.pool(evidence, queries="Rash", intervals=False, table="Fever | Cough, male, Sputum, Rash")
    summary = result.summary
    toy_evidence = lepcvx.read(EXAMPLES / "toy.txt")
    numeric_variable = lepcvx.Variable("Score", kind="number", cuts=range(500))
    objects = [
        evidence,
        evidence.studies[12],
        evidence.studies[12].figures[0],
        numeric_variable,
        result,
        summary,
    ]
    objects += [result.by_study(), summary.table, summary.fit[0], summary.studies[0], summary.margins[0]]
    objects += [lepcvx.formulate(toy_evidence), lepcvx.compare(toy_evidence, max_iterations=5)]
    objects += [effects.analyse(EXAMPLES / name) for name in ("bcg.csv", "auditc.csv")]
    assert [type(instance).__name__ for instance in objects if len(repr(instance)) > MAX_REPR_LENGTH] == []


@pytest.mark.parametrize("options", [{}, {"as_written": True}, {"method": "iterative"}, {"bias": 0.01}])
@pytest.mark.parametrize(
    "text", [RATIO_EVIDENCE, RATIO_EVIDENCE.partition("study Lee")[0]], ids=["limits", "sized"]
)
def test_result_pickles_before_and_after_caching(text, options):
    query = "risk ratio(Ill | Smoker)"
    result = lepcvx.pool(lepcvx.parse(text), queries=query, progress=lambda *_: None, **options)
    uncached_copy = pickle.loads(pickle.dumps(result))
    expected = result.to_text(), result.range("Ill & Smoker"), result.interval("Ill"), result.by_study()
    cached_copy = pickle.loads(pickle.dumps(result))
    assert (
        cached_copy.to_text(),
        cached_copy.range("Ill & Smoker"),
        cached_copy.interval("Ill"),
        cached_copy.by_study(),
    ) == expected
    assert uncached_copy.probability(query) == result.probability(query)
    assert uncached_copy.interval("Smoker | Ill") == pytest.approx(
        cached_copy.interval("Smoker | Ill"), abs=1e-4
    )


def test_comparison_pickles():
    comparison = lepcvx.compare(lepcvx.read(EXAMPLES / "toy.txt"), max_iterations=5, progress=lambda *_: None)
    assert pickle.loads(pickle.dumps(comparison)) == comparison
