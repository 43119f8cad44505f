"""Strict decoding of input files."""

import codecs

import pytest

from lepcvx.errors import InputError
from lepcvx.formats.files import read_text

TEXT = "Fièvre\r\n# l’étude – 5 €"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_read_text_follows_byte_order_mark(path, encoding):
    path.write_bytes(f"\ufeff{TEXT}".encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        (b"A\r\nB\rC\n\x81", 4, "byte 0x81 is not valid UTF-8, and the file is not valid Windows-1252"),
        ("”\n".encode() + b"\xe9", 2, "byte 0xE9 is not valid UTF-8"),
        (codecs.BOM_UTF8 + b"A\nFi\xe8vre", 2, "byte 0xE8 is not valid UTF-8;"),
        ("\ufeffA\nB\nC".encode("utf-16-le")[:-1], 3, "not valid UTF-16"),
        ("Ill".encode("utf-16-le"), 1, "not a text file"),
        ("Ill\0".encode("utf-16"), 1, "not a text file"),
        (b"\x89PNG\r\n\x1a\n\0\x81", 1, "not a text file"),
    ],
)
def test_read_text_locates_undecodable_bytes(path, content, line, expected):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{expected}.* as UTF-8 text$") as caught:
        read_text(path)
    assert (caught.value.file, caught.value.line) == (str(path), line)


def test_read_text_of_missing_file_has_file_but_no_line(path):
    with pytest.raises(InputError, match="cannot read it") as caught:
        read_text(path)
    assert (caught.value.file, caught.value.line) == (str(path), None)


@pytest.mark.parametrize(("encoding", "bom"), [("cp1250", ""), ("utf-16-le", ""), ("utf-8", "\ufeff")])
def test_read_text_uses_explicit_encoding(path, encoding, bom):
    path.write_bytes(f"{bom}Gorączka".encode(encoding))
    assert read_text(path, encoding) == "Gorączka"


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("ascii", "not valid ascii"), ("no-such-codec", "not a text encoding"), ("hex", "not a text encoding")],
)
def test_read_text_rejects_explicit_encoding(path, encoding, expected):
    path.write_bytes(TEXT.encode())
    with pytest.raises(InputError, match=expected):
        read_text(path, encoding)
