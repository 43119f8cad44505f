"""Accuracy counts on part of a group, against the binomial likelihood of the verified subjects."""

import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import chi2

import lepcvx
from lepcvx.model.design.decomposition import decompose_studies

VERIFIED = "900; P(Test) = 67/900; ppv(Test, Ill) = 26/37; npv(Test, Ill) = 44/51"


def compute_likelihood_interval(count, total):
    proportion = count / total

    def compute_excess(value):
        divergence = rel_entr(proportion, value) + rel_entr(1 - proportion, 1 - value)
        return 2 * total * divergence - chi2.ppf(0.95, 1)

    return brentq(compute_excess, 1e-9, proportion), brentq(compute_excess, proportion, 1 - 1e-9)


def test_predictive_value_has_the_interval_of_its_own_count(make_evidence):
    result = lepcvx.pool(make_evidence("Ill, Test", VERIFIED))
    assert result.sampling_interval("npv(Test, Ill)") == approx(compute_likelihood_interval(44, 51), abs=1e-4)
    assert result.probability("Ill") == approx((67 * 26 / 37 + 833 * 7 / 51) / 900)
    assert result.summary.subjects == 900
    assert "Only part of a group was verified" in result.summary.notes[0]


@pytest.mark.parametrize(
    ("study", "expected_sizes"),
    [
        (VERIFIED, [900, 37, 51]),
        ("900; P(~Test) = 833/900; ppv(Test, Ill) = 47/67; npv(Test, Ill) = 44/51", [900, 51]),
        ("900; P(Test & B) = 30/900; P(Test & ~B) = 37/900; ppv(Test, Ill) = 26/37", [900, 37]),
        ("900; P(Test) = 67/900; ppv(Test, Ill) = 26/37; P(B | Test) = 5/37", [900, 37]),
        ("500; P(Ill) = 100/500; sensitivity(Test, Ill) = 90/100; sensitivity(B, Ill) = 40/50", [500, 50]),
        ("100; recruited within: Ill; sensitivity(Test, Ill) = 40/50", [50]),
        # Two missing results, a rounded prevalence, and a plain fraction are not sub-samples.
        ("900; P(Test) = 67/900; ppv(Test, Ill) = 45/65", [900]),
        ("1000; P(Ill) = 2%; sensitivity(Test, Ill) = 12/16", [1000]),
        ("900; P(Test) = 67/900; P(Ill | Test) = 26/37", [900]),
        # Only the counts themselves determine the prevalence.
        (
            "300; sensitivity(Test, Ill) = 45/50; specificity(Test, Ill) = 90/100; ppv(Test, Ill) = 45/55",
            [300],
        ),
    ],
)
def test_decomposition_sizes_each_subsample_by_its_denominator(make_evidence, study, expected_sizes):
    evidence = make_evidence("Ill, Test, B", study)
    assert [part.size for part in decompose_studies(evidence).parts] == expected_sizes
    assert len(decompose_studies(evidence, as_written=True).parts) == 1


@pytest.mark.parametrize(
    ("figure", "spelling"),
    [
        ("P(Ill | Test) = 26/37", "`ppv(Test, Ill) = 26/37`"),
        ("P(~Ill | Test) = 11/37", "`ppv(Test, Ill) = 26/37`"),
        ("P(Ill | ~Test) = 7/51", "`npv(Test, Ill) = 44/51`"),
        ("P(Ill | Test) = 40/50", "`ppv(Test, Ill) = 40/50`"),
    ],
)
def test_note_names_accuracy_spelling_for_plain_count(make_evidence, figure, spelling):
    (note,) = decompose_studies(make_evidence("Ill, Test", f"900; P(Test) = 100/900; {figure}")).notes
    assert spelling in note


@pytest.mark.parametrize("value", ["4/5", "80/100", "0.8", "78/98"])
def test_note_is_absent_for_reduced_fraction_or_whole_group(make_evidence, value):
    evidence = make_evidence("Ill, Test", f"900; P(Test) = 100/900; P(Ill | Test) = {value}")
    assert not decompose_studies(evidence).notes
