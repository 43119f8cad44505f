import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from lepcvx.cli import main

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A temporary current directory with a copy of the examples."""
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(working_directory, capsys):
    """A function that runs the command in this process and captures its output."""
    return lambda *arguments: CommandResult(main(arguments), *capsys.readouterr())
