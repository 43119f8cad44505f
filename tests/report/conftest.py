import pytest

import lepcvx

MIXED_EVIDENCE = """A, B
study Fixes it
size 100
P(A) = 20/100
study Limits it
size 50
P(A & B) = 5/50
study Silent
size 50
P(B) = 25/50
study Unused
size 0
P(A) = 9/10
"""


@pytest.fixture(scope="module")
def mixed_result():
    """A result whose studies fix P(A), bound it, give no information on it, and are disabled."""
    return lepcvx.pool(lepcvx.parse(MIXED_EVIDENCE), queries="A", leave_one_out=True, intervals=False)
