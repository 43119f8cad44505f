import pytest
from openpyxl import Workbook


@pytest.fixture
def write_file(tmp_path):
    """A function that writes `content` to a temporary file and returns its path."""

    def write_content(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content.encode(encoding))
        return path

    return write_content


@pytest.fixture
def write_workbook(tmp_path):
    """A function that writes lists of rows as the sheets S1, S2, ... `merge` is a range of the last one."""

    def write_sheets(*sheets, merge=None):
        workbook = Workbook()
        for number, rows in enumerate(sheets, 1):
            worksheet = workbook.create_sheet(f"S{number}")
            for row in rows:
                worksheet.append(row)
        if merge:
            worksheet.merge_cells(merge)
        path = tmp_path / "table.xlsx"
        workbook.save(path)
        return path

    return write_sheets
