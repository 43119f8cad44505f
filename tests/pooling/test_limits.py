"""Errors for inputs past a size limit, and for invalid options."""

import pytest

import lepcvx
from validation.reviews import generate_shaped_review


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ("dense_40x200", {}, r"links \d+ variables into one table \(V_"),
        ("many_20x2500", {}, "outcomes of V_aaa, .* in play"),
        ("tree_17x16", {"bias": 0.1}, "a bias needs one table of all 17"),
        ("tree_17x16", {"tie_break": "centre"}, "`centre` tie-break needs one table"),
        ("tree_17x16", {"method": "iterative"}, "iterative method needs one table"),
        ("tree_17x16", {"table": "V_aaa | " + ", ".join(f"V_aa{x}" for x in "bcdefghijk")}, "1,024 cells"),
    ],
)
def test_limit_error_names_its_cause(shape, options, cause):
    with pytest.raises(lepcvx.LimitError, match=cause):
        lepcvx.pool(lepcvx.parse(generate_shaped_review(shape)), **options)


def test_unmentioned_variables_do_not_count_towards_limits(make_evidence):
    evidence = make_evidence(" ".join(f"X{i}" for i in range(40)), "1; P(X0) = 0.1")
    result = lepcvx.pool(evidence, bias=0.25)
    assert [result.probability("X0"), result.probability("X39")] == pytest.approx([0.2, 0.5], abs=1e-12)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"level": 95}, "give 0.95"),
        ({"bias": 1}, "Try 0.001"),
        ({"tie_break": "middle"}, "maxent or centre"),
        ({"method": "iterative", "tie_break": "centre"}, "Use the conic method"),
        ({"leave_one_out": True}, "Add one"),
        ({"table": "Cancer | Tset"}, "Did you mean 'Test'"),
        ({"table": "Cancer"}, "then its parents"),
    ],
)
def test_invalid_option_error_suggests_remedy(load_example, options, remedy):
    with pytest.raises(lepcvx.InputError, match=remedy):
        lepcvx.pool(load_example("toy"), **options)
