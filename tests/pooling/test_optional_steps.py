"""A failure in one omission or in the agreement score costs that item and a note, never the answer."""

import pytest
from pytest import approx

import lepcvx
from lepcvx.analysis import agreement, problem

STUDIES = ("100; P(A) = 10/100", "200; P(A) = 40/200", "300; P(A) = 90/300")


@pytest.mark.parametrize("error_type", [lepcvx.SolveError, lepcvx.LimitError])
def test_failed_omission_keeps_the_answer_and_other_omissions(make_evidence, monkeypatch, error_type):
    find_optimum = problem.find_optimum

    def fail_without_second_study(model, *args, **kwargs):
        if 1 not in model.parts.study_indices:
            raise error_type("the solver failed.")
        return find_optimum(model, *args, **kwargs)

    monkeypatch.setattr(problem, "find_optimum", fail_without_second_study)
    result = lepcvx.pool(make_evidence("A", *STUDIES), queries="A", leave_one_out=True, intervals=False)
    answers = [omission.queries[0] for omission in result.summary.leave_one_out]
    assert result.summary.queries[0].estimate == approx(140 / 600)
    assert [answer.estimate for answer in answers] == [approx(130 / 500), None, approx(50 / 300)]
    assert [answer.failed for answer in answers] == [False, True, False]
    assert result.summary.notes[-1].endswith("because the solver failed.")


def test_failed_agreement_score_keeps_the_answer(make_evidence, monkeypatch):
    monkeypatch.setattr(agreement, "MAX_PRICING_ROUNDS", 1)
    summary = lepcvx.pool(make_evidence("A", *STUDIES), queries="A", agreement=True, intervals=False).summary
    assert summary.queries[0].estimate == approx(140 / 600)
    assert summary.agreement is None
    assert summary.notes[-1].startswith("No agreement score is given")
