"""Error fields, option names in messages, and argument type validation."""

import pickle

import pytest

from lepcvx.errors import (
    InputError,
    LimitError,
    ParameterTypeError,
    Source,
    attach_source,
    describe_option,
    use_command_flags,
    validate_type,
)

SOURCE = Source("in.txt", 3)


@pytest.mark.parametrize("error_type", [InputError, LimitError, ParameterTypeError])
def test_error_keeps_fields_when_pickled(error_type):
    error = pickle.loads(pickle.dumps(error_type("invalid", SOURCE, option="sheet")))
    assert type(error) is error_type
    assert str(error) == "in.txt:3: invalid"
    assert (error.message, error.source) == ("invalid", SOURCE)
    assert (error.file, error.line, error.option) == ("in.txt", 3, "sheet")


def test_error_without_source_has_no_location():
    error = InputError("invalid")
    assert (str(error), error.file, error.line, error.option) == ("invalid", None, None, None)


def test_error_keeps_type_and_option_with_prefix_and_source():
    with pytest.raises(LimitError) as caught, attach_source(Source("outer.txt", 1)), attach_source(SOURCE):
        raise LimitError("too long", option="table").with_prefix("query: ")
    assert str(caught.value) == "in.txt:3: query: too long"
    assert caught.value.option == "table"


@pytest.mark.parametrize(
    ("arguments", "keywords", "command_text", "library_text"),
    [
        (["leave_one_out"], {}, "--leave-one-out", "`leave_one_out`"),
        (["as_written", True], {}, "--as-written", "as_written=True"),
        (["model", "mh"], {}, "--model mh", "model='mh'"),
        (["covariates"], {"flag": "covariate"}, "--covariate", "`covariates`"),
        (
            ["columns", {"a": "X", "c": "Y"}],
            {"flag": "column"},
            "--column a=X --column c=Y",
            "columns={'a': 'X', 'c': 'Y'}",
        ),
        (["missing", ["n a"]], {"shell_argument": '"n a"'}, '`--missing "n a"`', "missing=['n a']"),
    ],
)
def test_describe_option_by_interface(arguments, keywords, command_text, library_text):
    with use_command_flags():
        assert describe_option(*arguments, **keywords) == command_text
    assert describe_option(*arguments, **keywords) == library_text


def test_validate_type_names_parameter():
    validate_type("sheet", None, str | None, "a string")
    with pytest.raises(TypeError, match=r"^sheet must be a string, not int$") as caught:
        validate_type("sheet", 2, str | None, "a string")
    assert isinstance(caught.value, InputError)
    assert caught.value.option == "sheet"
