"""The manual's code runs, and prints what the manual shows.

A page runs in its own directory. A text block with a title is a file, and one without is output of the
blocks before it, where ... stands for anything. The README's console blocks install, so .ci/run runs those.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lepcvx import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
# A command in which a shell would only remove quotes, and perhaps send the output to a file.
SIMPLE_COMMAND = re.compile(r"""lepcvx((?:[\w ./=,:-]|'[^']*'|"[^"$`\\!]*")*?)(?: > ([\w.]+))?""")


def has_code_blocks(page):
    return BLOCK.search(page.read_text("utf-8"))


def run_shell_block(block, capsys, in_shell):
    """What a block prints. Plain lepcvx commands run in this process, to save their imports."""
    commands = [SIMPLE_COMMAND.fullmatch(line) for line in block.splitlines()]
    if in_shell or not all(commands):
        process = subprocess.run(["sh", "-ec", block], capture_output=True, encoding="utf-8")
        assert process.returncode == 0, block + process.stderr
        return process.stdout
    printed = ""
    capsys.readouterr()
    for arguments, target in (command.groups() for command in commands):
        status = cli.main(shlex.split(arguments))
        out, err = capsys.readouterr()
        assert status == 0, block + err
        if target:
            Path(target).write_text(out, "utf-8")
        else:
            printed += out
    return printed


@pytest.mark.skipif(os.name != "posix", reason="the manual's commands need a POSIX shell")
@pytest.mark.parametrize("page", list(filter(has_code_blocks, PAGES)), ids=lambda page: page.name)
def test_page_code_blocks_print_the_shown_output(page, tmp_path, monkeypatch, capsys):
    for directory in ("examples", "validation"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    printed = ""
    for language, title, body in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(body, "utf-8")
        elif language == "sh":
            printed = " ".join(run_shell_block(body, capsys, in_shell=page.name == "README.md").split())
        elif language == "python":
            exec(body, names)
        elif language == "text":
            for part in body.split("..."):
                assert " ".join(part.split()) in printed
        else:
            assert (language, page.name) == ("console", "README.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        if path.startswith("https://"):
            continue
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
