"""Tests of number rounding and formatting."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lepcvx.report import number_format
from lepcvx.summary import Answer


@pytest.mark.parametrize(
    ("value", "interval", "expected_estimate", "expected_interval"),
    [
        (0.0780615, (0.061511, 0.097084), "0.078", "0.062 to 0.097"),
        (0.4363993, (0.305339, 0.571065), "0.44", "0.31 to 0.57"),
        (0.6909784, (0.688846, 0.693051), "0.6910", "0.6888 to 0.6931"),
        (0.3348837, (1e-9, 0.999911), "0.33", "0 to 1"),
        (1.234e-5, (8.11e-6, 2.06e-5), "0.000012", "0.0000081 to 0.000021"),
        (0.999987, (0.99997, 0.999996), "0.999987", "0.999970 to 0.999996"),
        (1.2e-5, (0.0, 0.4), "0.000012", "0 to 0.40"),
    ],
)
def test_format_estimate_precision_follows_interval_width(
    value, interval, expected_estimate, expected_interval
):
    assert (
        number_format.format_estimate(Answer("A", value, interval=interval, fixed=True)) == expected_estimate
    )
    assert number_format.format_interval(interval) == expected_interval


def test_format_interval_handles_small_and_infinite_ratio_bounds():
    assert number_format.format_interval((0.0213, 452.2), is_probability=False) == "0.021 to 452"
    assert number_format.format_interval((0.5, math.inf), is_probability=False) == "0.5 to infinity"


def test_format_significant_hides_roundoff_error():
    assert [number_format.format_significant(value) for value in (-1e-17, 1 - 1e-15, 0.1 + 0.2, 100.0)] == [
        "0",
        "1",
        "0.3",
        "100",
    ]


@settings(derandomize=True, max_examples=300)
@given(st.floats(1e-11, 1 - 1e-11))
def test_format_significant_never_rounds_to_zero_or_one(value):
    rounded = float(number_format.format_significant(value, 2))
    assert 0 < rounded < 1
    assert rounded == pytest.approx(value, rel=0.051)
