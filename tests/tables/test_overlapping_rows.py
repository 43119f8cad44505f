"""Rows that would count subjects twice or mix arms, and remedies that would misread a column."""

import io

import pandas
import pytest

from lepcvx import InputError, read
from lepcvx.effects import analyse

ARM_NAMES = "study,n,events\nA drug,95,30\nA (placebo),91,40\nB drug,113,42\nB placebo arm,98,50\n"


def make_frame(text):
    return pandas.read_csv(io.StringIO(text))


def list_sizes(evidence):
    return [study.size for study in evidence.studies]


def test_study_above_its_named_subgroups_counts_once():
    text = 'study,n,Fever\nA 2004,200,50\n"A 2004, men",120,30\n"A 2004, women",80,20\nB 2005,400,120\n'
    assert list_sizes(read(make_frame(text))) == [120, 80, 400]
    assert list_sizes(read(make_frame(text.replace("200,50", "210,44")))) == [210, 120, 80, 400]


@pytest.mark.parametrize(("reader", "shape"), [(read, "prevalences"), (analyse, "proportions")])
def test_arms_in_study_names_need_a_shape(reader, shape):
    with pytest.raises(InputError, match="one arm of a trial") as raised:
        reader(make_frame(ARM_NAMES))
    assert raised.value.option == "shape"
    assert shape in raised.value.message
    reader(make_frame(ARM_NAMES), shape=shape)


def test_control_word_in_one_name_is_no_arm():
    assert list_sizes(read(make_frame("study,n,Fever\nA placebo,95,30\nB placebo,91,40\n"))) == [95, 91]


def test_repeated_two_arm_row_needs_keep_rows():
    frame = make_frame("study,a,n1,c,n2\nX,20,100,12,100\nY,41,245,30,250\nX,20,100,12,100\n")
    with pytest.raises(InputError, match="repeats line 2") as raised:
        analyse(frame)
    assert (raised.value.line, raised.value.option) == (4, "keep_rows")
    assert len(analyse(frame, keep_rows="X").frames()["studies"]) == 3


def test_visits_question_offers_one_visit():
    frame = make_frame("study,Visit,n,Fever\nA,T0,200,50\nA,T1,190,20\nB,T0,400,120\nB,T1,380,61\n")
    with pytest.raises(InputError, match=r"To pool only 'T0', give skip_rows=\[.T1.\]"):
        read(frame)
    assert list_sizes(read(frame, skip_rows=["T1"])) == [200, 400]


@pytest.mark.parametrize("header", ["m1,se1,n1,m2,se2,n2", "median1,iqr1,n1,median2,iqr2,n2"])
def test_remedies_never_read_another_statistic_as_sd_or_count(header):
    with pytest.raises(InputError, match="first convert") as raised:
        analyse(make_frame(f"study,{header}\nX,10,3,100,11,3,100\nY,11,2,245,12,2,240\n"))
    assert "To read" not in raised.value.message
