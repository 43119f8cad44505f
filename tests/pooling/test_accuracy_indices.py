"""The queries `auc` and `youden`, against the Mann-Whitney statistic and closed forms."""

import numpy as np
import pytest

import lepcvx
from lepcvx.errors import InputError
from lepcvx.evidence import Variable, auc, youden
from lepcvx.formats import format_expression, parse_query

# The subjects in each of four ascending bands of the test.
CASES = np.array([4, 12, 24, 40])
CONTROLS = np.array([200, 120, 60, 20])
PAIR_SCORES = np.tri(4, k=-1) + np.eye(4) / 2
EXPECTED_AREA = CASES @ PAIR_SCORES @ CONTROLS / (80 * 400)


def build_text(declaration, positives, header=""):
    """Return one study with CASES and CONTROLS, whose `positives` run from the most sensitive cut-off."""
    lines = ["Ill", declaration, header, "study A", "size = 480", "P(Ill) = 80/480"]
    for index, positive in enumerate(positives, 1):
        lines.append(f"sensitivity({positive}, Ill) = {CASES[index:].sum()}/80")
        lines.append(f"specificity({positive}, Ill) = {CONTROLS[:index].sum()}/400")
    return "\n".join(lines)


NUMERIC_TEXT = build_text("T: number", ["T >= 3", "T >= 5", "T >= 7"], "query: auc(T, Ill)")


@pytest.mark.parametrize(
    ("declaration", "positives"),
    [
        ("T: number", ["T >= 3", "T >= 5", "T >= 7"]),
        ("T: number", ["T < 7", "T < 5", "T < 3"]),
        ("T: whole number", ["T <= 7", "T <= 5", "T <= 3"]),
        ("T in {a, b, c, d}", ["T >= b", "T >= c", "T >= d"]),
        ("T in {a, b, c, d}", ["T < d", "T < c", "T < b"]),
    ],
)
def test_auc_equals_mann_whitney_statistic(declaration, positives):
    evidence = lepcvx.parse(build_text(declaration, positives, "query: auc(T, Ill)"))
    result = lepcvx.pool(evidence, intervals=False)
    assert result.summary.queries[0].fixed
    assert result.summary.queries[0].estimate == pytest.approx(EXPECTED_AREA)
    assert result.probability("AUC(t, ill)") == pytest.approx(EXPECTED_AREA)
    assert lepcvx.parse(lepcvx.to_text(evidence)) == evidence


def test_index_test_line_determines_direction():
    text = build_text("T: number", ["T < 7", "T < 5", "T < 3"], "index test: T >= 5 | Ill")
    assert lepcvx.pool(lepcvx.parse(text)).probability("auc(T, Ill)") == pytest.approx(1 - EXPECTED_AREA)


def test_indices_of_boolean_test():
    result = lepcvx.pool(lepcvx.parse(build_text("T", ["T"])))
    assert result.probability("youden(T, Ill)") == pytest.approx(0.95 + 0.5 - 1)
    assert result.probability("auc(T, Ill)") == pytest.approx((0.95 + 0.5) / 2)


def test_sampling_intervals_agree_with_delta_method():
    result = lepcvx.pool(lepcvx.parse(NUMERIC_TEXT))
    # DeLong's variance, from the placement value of each band.
    variance = (
        CASES @ (PAIR_SCORES @ CONTROLS / 400 - EXPECTED_AREA) ** 2 / 80**2
        + CONTROLS @ (CASES @ PAIR_SCORES / 80 - EXPECTED_AREA) ** 2 / 400**2
    )
    youden_variance = 0.8 * 0.2 / 80 + 0.8 * 0.2 / 400
    for query, expected in (("auc(T, Ill)", variance), ("youden(T >= 5, Ill)", youden_variance)):
        assert np.ptp(result.sampling_interval(query)) == pytest.approx(2 * 1.96 * expected**0.5, rel=0.02)


def test_python_indices_expand_over_cutoffs_of_evidence():
    test = Variable.number("T")
    result = lepcvx.pool(lepcvx.parse(NUMERIC_TEXT))
    assert result.probability(auc(test, Variable("Ill"))) == pytest.approx(EXPECTED_AREA)
    assert result.probability(youden(test >= 5, Variable("Ill"))) == pytest.approx(0.6)


def test_query_file_with_other_spelling(tmp_path):
    (tmp_path / "a.txt").write_text(build_text("T: number", ["T < 7", "T < 5", "T < 3"]))
    (tmp_path / "b.txt").write_text("ill\nt: number\nquery: 2 * auc(t, ill) - youden(t < 5, ill)")
    result = lepcvx.pool(lepcvx.read(tmp_path / "a.txt", tmp_path / "b.txt"), intervals=False)
    assert result.summary.queries[0].estimate == pytest.approx(2 * EXPECTED_AREA - 0.6)


@pytest.mark.parametrize(
    "text", ["auc(T, Ill)", "1 - auc(T, NOT Ill) / 2", "youden(T < 5, Ill) - youden(T >= 3 & Ill, Ill)"]
)
def test_indices_format_as_written(text):
    assert format_expression(parse_query(text, lepcvx.parse(NUMERIC_TEXT).variables).quantity) == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query: auc(T >= 5, Ill)", "no cut-off"),
        ("query: auc(T)", "auc\\(Test, Condition\\)"),
        ("query: auc(", "auc\\(Test, Condition\\)"),
        ("query: youden(T, Ill)", "compare it with cut-offs"),
        ("auc(T, Ill) = 0.8", "auc is for queries"),
    ],
)
def test_invalid_index_is_rejected(line, message):
    with pytest.raises(InputError, match=message):
        lepcvx.parse(f"{NUMERIC_TEXT}\n{line}")


def test_variable_named_auc_keeps_its_meaning():
    evidence = lepcvx.parse("AUC, Ill\nstudy A\nsize = 10\nAUC (Ill) = 0.2")
    assert format_expression(evidence.studies[0].figures[0]) == "P(AUC & Ill) = 0.2"


def test_auc_range_without_specificity_at_one_cut_off():
    text = NUMERIC_TEXT.replace("specificity(T >= 5, Ill) = 320/400\n", "")
    # The 180 controls from 3 to 7 are all in the upper of those two bands, or all in the lower one.
    expected = [CASES @ PAIR_SCORES @ [200, count, 180 - count, 20] / (80 * 400) for count in (0, 180)]
    answer = lepcvx.pool(lepcvx.parse(text), intervals=False).summary.queries[0]
    assert answer.range == pytest.approx(expected)
    assert answer.scale == (0, 1)
