"""A wrong argument type gives an error that names the parameter."""

import pytest

import lepcvx

EVIDENCE = lepcvx.parse("A\nstudy\nsize = 10\nP(A) = 0.3")


@pytest.mark.parametrize(
    ("function", "parameter", "value"),
    [
        (lepcvx.pool, "evidence", "input.txt"),
        (lepcvx.pool, "queries", 3),
        (lepcvx.pool, "bias", "0.1"),
        (lepcvx.pool, "level", "95%"),
        (lepcvx.pool, "table", ["A"]),
        (lepcvx.pool, "max_iterations", 1.5),
        (lepcvx.pool, "progress", True),
        (lepcvx.formulate, "bias", [0.1]),
        (lepcvx.compare, "output", 3),
    ],
)
def test_wrong_type_names_the_parameter(function, parameter, value):
    with pytest.raises(TypeError, match=f"^{parameter} must be") as caught:
        function(**{"evidence": EVIDENCE, parameter: value})
    assert caught.value.option == parameter


def test_wrong_query_type_names_the_parameter():
    with pytest.raises(TypeError, match=r"^query must be"):
        lepcvx.pool(EVIDENCE).probability(None)
