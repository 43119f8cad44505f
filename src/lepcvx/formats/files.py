"""Reading input files as bytes or text, within the size limits."""

import codecs
import os

from lepcvx.errors import InputError, LimitError, Source, describe_option, quote_excerpt

MAX_BYTES = 20_000_000
MAX_CELLS = 5_000_000
MAX_LINES = 1_000_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

# The first match applies: the little-endian mark of UTF-32 starts with that of UTF-16.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
}
_SIZE_REMEDY = "split it, or give counts in place of subject rows"

type FilePath = str | os.PathLike[str]


def read_bytes(path: FilePath) -> bytes:
    """Return the content of the file at `path`, which may have at most MAX_BYTES bytes."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror or error}", file=name) from None
    if len(content) > MAX_BYTES:
        problem = f"the file is larger than the limit of {MAX_BYTES // 10**6} MB"
        raise LimitError(f"{problem}; {_SIZE_REMEDY}", Source(name, 1))
    return content


def validate_text_size(text: str, name: str) -> None:
    """Reject `text`, the content of the input `name`, if it has too many characters or lines."""
    if len(text) > MAX_BYTES or max(text.count("\n"), text.count("\r")) > MAX_LINES:
        problem = f"an input may have at most {MAX_LINES:,} lines and {MAX_BYTES:,} characters"
        raise LimitError(f"{problem}; {_SIZE_REMEDY}", Source(name, 1))


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """Decode the file at `path` strictly, with the codec `encoding`.

    If `encoding` is None, decode by the byte-order mark, else as UTF-8, else as Windows-1252.
    """
    name = os.fspath(path)
    content = read_bytes(path)
    bom = b"" if encoding else next((bom for bom in _ENCODINGS_BY_BOM if content.startswith(bom)), b"")
    encodings = [encoding or _ENCODINGS_BY_BOM[bom]] if encoding or bom else ["UTF-8", "Windows-1252"]
    # A binary file fails to decode, or not, by chance. Its NUL bytes give the more useful message.
    if encoding or bom or b"\0" not in content:
        text = _decode_bytes(content.removeprefix(bom), encodings, name)
        if "\0" not in text:
            return text.removeprefix("\ufeff")
    raise InputError(
        f"this is not a text file; give {describe_option('encoding')}, or save it as UTF-8 text",
        Source(name, 1),
    )


def _decode_bytes(content: bytes, encodings: list[str], name: str) -> str:
    """Decode `content` with the first of `encodings` that fits, or report where the first one fails."""
    offsets = []
    for encoding in encodings:
        try:
            return content.decode(encoding)
        except UnicodeDecodeError as error:
            offsets.append(error.start)
        except LookupError, ValueError:
            raise InputError(
                f"{quote_excerpt(encoding)} is not a text encoding; name one such as utf-8 or cp1250",
                option="encoding",
            ) from None
    prefix = content[: offsets[0]].decode(encodings[0], "replace")
    line_number = 1 + prefix.count("\n") + prefix.count("\r") - prefix.count("\r\n")
    alternative = "" if len(encodings) == 1 else f", and the file is not valid {encodings[1]} either"
    raise InputError(
        f"byte 0x{content[offsets[0]]:02X} is not valid {encodings[0]}{alternative}; "
        f"retype that character, give {describe_option('encoding')}, or save the file as UTF-8 text",
        Source(name, line_number),
    )
