"""The sentences on which studies were selected, and on the tests between their subgroups."""

from lepcvx.report.messages import join_names
from lepcvx.report.number_format import format_p_value
from lepcvx.summary import Answer, SubgroupComparison, Summary

# `formats.selection.select_studies` starts its note with this.
_SELECTION_NOTE_PREFIX = "Kept the "


def describe_selection(summary: Summary) -> list[str]:
    """Return a sentence for each time that `where` selected the studies of `summary`."""
    return [
        f"The analysis was restricted to the {note.removeprefix(_SELECTION_NOTE_PREFIX)}"
        for note in summary.evidence.notes
        if note.startswith(_SELECTION_NOTE_PREFIX)
    ]


def select_subgroup_tests(answer: Answer) -> dict[str, SubgroupComparison]:
    """Return the tests to display, keyed by "direct" or "pooled", with the one to report first.

    Two p-values invite a choice, so the direct test appears only on a conflict or if there is no other.
    """
    has_conflict = answer.conflict or any(subgroup.answer.conflict for subgroup in answer.subgroups)
    direct_test = answer.direct_subgroup_test if has_conflict or not answer.subgroup_test else None
    tests = {"direct": direct_test, "pooled": answer.subgroup_test}
    return {estimate_kind: test for estimate_kind, test in tests.items() if test}


def describe_subgroup_tests(answer: Answer) -> str:
    """Return the sentences on the tests between the subgroups of `answer`, or on why there is none."""
    tests = select_subgroup_tests(answer)
    results = [_format_test(test, estimate_kind, answer) for estimate_kind, test in tests.items()]
    if not results:
        return "No test of subgroups: it needs two with an estimate that is not 0, 1 or infinite."
    text = f"Test of subgroup differences: {'; '.join(results)}."
    if len(results) > 1:
        text += " The first is to be preferred, since a pooled estimate conflicts with its direct one."
    tested_names = {name for test in tests.values() for name in test.names}
    if any(item.answer.few_studies for item in answer.subgroups if item.name in tested_names):
        text += (
            " With fewer than three studies in a subgroup, the test can mistake differences between studies "
            "for a difference between subgroups."
        )
    return text


def _format_test(test: SubgroupComparison, estimate_kind: str, answer: Answer) -> str:
    text = f"Q = {test.q:.2f}, df = {test.df}, {format_p_value(test.p_value)}"
    untested = [f'"{item.name}"' for item in answer.subgroups if item.name not in test.names]
    exclusion = f" (without {join_names(untested, 'and')})" if untested else ""
    return f"{text} between the {estimate_kind} estimates{exclusion}"
