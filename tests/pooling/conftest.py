from pathlib import Path

import pytest

import lepcvx
from validation import legacy


@pytest.fixture
def make_evidence():
    """Return a function that parses variable declarations and studies written as "size; figure; figure"."""

    def parse_evidence(declarations, *studies):
        text = "\n".join([declarations, *(f"study\nsize = {study}" for study in studies)])
        return lepcvx.parse(text.replace("; ", "\n"))

    return parse_evidence


@pytest.fixture
def load_example():
    """Return a function that parses a bundled example by name."""
    return lambda name: lepcvx.parse(legacy.read_example(name))


@pytest.fixture
def read_regression():
    """Return a function that reads a regression input, stored because random streams vary by version."""
    return lambda name: lepcvx.read(Path(__file__).parent / "regressions" / f"{name}.txt")
