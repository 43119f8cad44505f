"""The cells of one worksheet of an XLSX workbook."""

import datetime
import io
import re
import warnings
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.xml.constants import REL_NS

from lepcvx.errors import InputError, LimitError, Source, describe_option, quote_excerpt
from lepcvx.formats.files import MAX_CELLS, read_bytes
from lepcvx.formats.tabular.cells import is_missing_number

MAX_UNPACKED_BYTES = 100_000_000

# The values of each non-empty row, by its 1-based row number.
type _RowValues = dict[int, list[object]]


class WorksheetContent(NamedTuple):
    """The values of a worksheet. The other fields are those of `Grid`."""

    rows: _RowValues
    cell_errors: dict[tuple[int, int], str]
    merged_cells: frozenset[tuple[int, int]]
    hidden_lines: frozenset[int]


def read_worksheet(name: str, sheet: str | None) -> WorksheetContent:
    """Read the worksheet `sheet` of the file `name`, or by default the only visible one with a table."""
    content = io.BytesIO(read_bytes(name))
    try:
        archive = ZipFile(content)
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES // 10**6
            raise LimitError(f"the workbook unpacks to more than {limit} MB; save the table alone as CSV")
        with warnings.catch_warnings():
            # openpyxl warns about styles and extensions that it drops, which hold no data.
            warnings.filterwarnings("ignore", module="openpyxl")
            title, rows = _select_worksheet(load_workbook(content, read_only=True, data_only=True), sheet)
        # In read-only mode, openpyxl exposes neither merged ranges nor hidden rows, so the XML is parsed.
        worksheet_path, needs_recalculation = _locate_worksheet(archive, title)
        with archive.open(worksheet_path) as stream:
            merged_ranges, hidden_lines = _parse_layout(stream, needs_recalculation, name)
        cell_errors = _find_dates(rows)
        merged_cells = _fill_merged_ranges(rows, merged_ranges, cell_errors)
        return WorksheetContent(rows, cell_errors, merged_cells, hidden_lines)
    except InputError as error:
        raise error.with_source(Source(name, 1)) from None
    except Exception as error:  # The zip and XML parsers raise many exception types for a corrupt file.
        problem = f"this is not a readable XLSX workbook ({quote_excerpt(str(error))})"
        raise InputError(f"{problem}; save it again, without a password", Source(name, 1)) from None


def _select_worksheet(workbook: Any, sheet: str | None) -> tuple[str, _RowValues]:
    """Return the title and the values of the worksheet to read."""
    if sheet is not None:
        for worksheet in workbook.worksheets:
            if worksheet.title.casefold() == sheet.casefold():
                return worksheet.title, _read_values(worksheet)
        raise InputError(
            f"there is no sheet {quote_excerpt(sheet)}; the sheets are {workbook.sheetnames}", option="sheet"
        )
    visible = [
        (worksheet.title, _read_values(worksheet))
        for worksheet in workbook.worksheets
        if worksheet.sheet_state == "visible"
    ]
    tables = [(title, rows) for title, rows in visible if sum(len(row) > 1 for row in rows.values()) > 1]
    tables = tables or [(title, rows) for title, rows in visible if rows]
    if len(tables) > 1:
        titles = [title for title, _ in tables]
        raise InputError(
            f"the sheets {titles} each hold a table; choose one with {describe_option('sheet')}",
            option="sheet",
        )
    return tables[0] if tables else (workbook.worksheets[0].title, {})


def _read_values(worksheet: Any) -> _RowValues:
    worksheet.reset_dimensions()  # Some programs record wrong dimensions, which would truncate the table.
    rows: _RowValues = {}
    cell_count = 0
    for line, row in enumerate(worksheet.iter_rows(), 1):
        cell_count += len(row) + 1
        if cell_count > MAX_CELLS:
            raise LimitError(f"a sheet may span at most {MAX_CELLS:,} cells; save the table alone as CSV")
        if any(cell.value is not None for cell in row):
            rows[line] = list(map(_get_value, row))
    return rows


def _get_value(cell: Any) -> object:
    """Return the value of `cell`, with a percentage as text. Only its format distinguishes 100% from 1."""
    if type(cell.value) in (int, float) and "%" in cell.number_format:
        # A quoted or escaped percent sign is displayed without multiplying the value.
        scale = 100 if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format) else 1
        return f"{round(cell.value * scale, 10):.12g}%"
    return cell.value


def _locate_worksheet(archive: ZipFile, title: str) -> tuple[str, bool]:
    """Return the archive path of the worksheet `title`, and the workbook's fullCalcOnLoad setting.

    openpyxl has no public accessor for the path, and reports an absent setting as true.
    """
    (workbook_path,) = (
        relationship.target
        for relationship in get_dependents(archive, "_rels/.rels")
        if relationship.Type.endswith("/officeDocument")
    )
    workbook = ElementTree.fromstring(archive.read(workbook_path))
    sheet = next(sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet") if sheet.get("name") == title)
    relationships = get_dependents(archive, get_rels_path(workbook_path))
    needs_recalculation = any(
        settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
    )
    return relationships.get(sheet.get(f"{{{REL_NS}}}id")).target, needs_recalculation


def _parse_layout(
    stream: IO[bytes], needs_recalculation: bool, name: str
) -> tuple[list[str], frozenset[int]]:
    """Return the merged ranges and hidden rows in a worksheet's XML. Reject formulas with no cached value."""
    merged_ranges = []
    hidden_lines = set()
    cached_values = {}
    for _, element in ElementTree.iterparse(stream):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            merged_ranges.append(element.attrib["ref"])
        elif tag == "c" and len(element) and element[0].tag.rpartition("}")[2] == "f":
            # An empty string is a valid result, whereas an empty number is not.
            empty_value = "''" if element.get("t") == "str" else ""
            cached_values[element.get("r", "A1")] = element.findtext("{*}v") or empty_value
        elif tag == "row":
            if element.get("hidden") in ("1", "true"):
                hidden_lines.add(int(element.get("r", 0)))
            element.clear()
    # Programs that do not evaluate formulas cache nothing, or cache 0 and set fullCalcOnLoad.
    are_placeholders = needs_recalculation and set(cached_values.values()) == {"0"}
    for reference, value in cached_values.items():
        if are_placeholders or not value:
            raise InputError(
                f"the formula in {reference} has no saved value; open the workbook and save it again",
                Source(name, range_boundaries(reference)[1]),
            )
    return merged_ranges, frozenset(hidden_lines)


def _find_dates(rows: _RowValues) -> dict[tuple[int, int], str]:
    """Return an error message for each cell, by (line, column), that holds a date or a time."""
    return {
        (line, column): f"{get_column_letter(column + 1)}{line} holds a date, which is what a spreadsheet "
        "makes of 1-4 or 3/12; format the column as text, and type it again"
        for line, row in rows.items()
        for column, value in enumerate(row)
        if isinstance(value, datetime.date | datetime.time)
    }


def _fill_merged_ranges(
    rows: _RowValues, merged_ranges: list[str], cell_errors: dict[tuple[int, int], str]
) -> frozenset[tuple[int, int]]:
    """Copy each merged value down its range in `rows`, since a blank would mean "not measured".

    Return the cells that were filled. The cells of a range that spans columns are added to `cell_errors`.
    """
    filled_cells = set()
    width = max(map(len, rows.values()), default=0)
    last_line = max(rows, default=0)
    for reference in merged_ranges:
        min_column, min_line, max_column, max_line = range_boundaries(reference)
        first_column = min_column - 1
        value = rows[min_line][first_column] if first_column < len(rows.get(min_line, ())) else None
        if value is None or is_missing_number(str(value)):
            continue
        for line in filter(rows.__contains__, range(min_line, min(max_line, last_line) + 1)):
            if line > min_line:
                rows[line] += [None] * (min_column - len(rows[line]))
                rows[line][first_column] = value
                filled_cells.add((line, first_column))
            if max_column > min_column:
                message = (
                    f"{reference} is merged across columns; unmerge it, and give each column its own value"
                )
                cell_errors.update(
                    ((line, column), message) for column in range(first_column, min(max_column, width))
                )
    return frozenset(filled_cells)
