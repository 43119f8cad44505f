import json
from pathlib import Path

import pytest

from lepcvx.effects import analyse


@pytest.fixture(scope="session")
def reference():
    return json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.fixture(scope="session")
def bcg():
    return Path(__file__).parents[2] / "examples" / "bcg.csv"


@pytest.fixture
def from_text(tmp_path):
    def analyse_text(text, **options):
        path = tmp_path / "table.csv"
        path.write_text(text, encoding="utf-8")
        return analyse(path, **options)

    return analyse_text
