"""The delimiter and the records of a CSV or TSV file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from lepcvx.errors import InputError, Source

_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 200_000
_QUOTED_FIELD = re.compile(rf'(?<![^\r\n{_DELIMITERS}]) *+"(?:[^"]|"")*+"')


def detect_delimiter(text: str, name: str) -> tuple[str, str]:
    """Return the delimiter of the file `name`, and `text` without any `sep=` declaration."""
    if declaration := re.match(r'"?sep=([^\r\n])"?(?=[\r\n])', text):
        if declaration[1] == '"' or declaration[1].isalnum():
            problem = f"the line sep= declares the delimiter {declaration[1]!r}"
            raise InputError(
                f"{problem}; declare a comma, a semicolon or a tab, or remove it", Source(name, 1)
            )
        return declaration[1], text[declaration.end() :]
    sample = _QUOTED_FIELD.sub("x", text[:_SAMPLE_CHARACTERS])
    lines = list(islice(filter(str.strip, sample.splitlines()), _SAMPLE_LINES))

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        """Return the largest number of lines with equally many delimiters, and their delimiter count."""
        histogram = Counter(line.count(delimiter) for line in lines)
        return max(((line_count, width) for width, line_count in histogram.items() if width), default=(0, 0))

    return max(_DELIMITERS, key=score_delimiter), text


def iter_records(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the fields of each record of the file `name`."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for fields in reader:
            if reader.line_num > start + 1:
                # An unclosed quote consumes the following rows, which only a strict reader reports.
                record = [re.sub(r'" +', '"', line) for line in lines[start : reader.line_num]]
                list(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield start + 1, fields
            start = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{error}; check that each double quote is closed", Source(name, start + 1)
        ) from None
