"""Tests of output path validation and atomic writes."""

import errno
import os
import stat

import pytest

from lepcvx.errors import InputError
from lepcvx.report import files

REQUIRES_POSIX = pytest.mark.skipif(os.name != "posix", reason="requires POSIX pipes, links or permissions")


def test_write_file_preserves_old_content_when_disk_is_full(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    target = tmp_path / "output.txt"
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match=r"output\.txt: cannot write: No space left"):
        files.write_file(target, "new")
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("create_link", [pytest.param(os.symlink, marks=REQUIRES_POSIX), os.link])
def test_write_file_rejects_link_to_input(tmp_path, create_link):
    source = tmp_path / "input.txt"
    source.write_text("evidence")
    create_link(source, tmp_path / "alias.txt")
    with pytest.raises(InputError, match="this is the input"):
        files.write_file(tmp_path / "alias.txt", "new", [source])
    assert source.read_text() == "evidence"


def test_write_file_uses_regular_sibling_temporary_file(tmp_path, monkeypatch):
    file_flags = []
    monkeypatch.setattr(
        os, "fsync", lambda _: file_flags.extend(path.is_file() for path in tmp_path.iterdir())
    )
    files.write_file(tmp_path / "new.txt", "text")
    (tmp_path / "reference.txt").write_text("text")
    assert file_flags == [True]
    assert (tmp_path / "new.txt").stat().st_mode == (tmp_path / "reference.txt").stat().st_mode


@REQUIRES_POSIX
def test_write_file_preserves_symlink_and_permissions(tmp_path):
    real_path = tmp_path / "real.txt"
    link = tmp_path / "link.txt"
    real_path.write_text("old")
    real_path.chmod(0o640)
    link.symlink_to(real_path)
    files.write_file(link, "né")
    assert link.is_symlink()
    assert real_path.read_bytes() == "né".encode()
    assert stat.S_IMODE(real_path.stat().st_mode) == 0o640


@REQUIRES_POSIX
def test_write_file_writes_to_pipe_without_replacing_it(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_file(pipe, "text")
        assert reader.read() == b"text"
    assert pipe.is_fifo()


@REQUIRES_POSIX
def test_write_file_appends_to_file_descriptor(tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        files.write_file(f"/dev/fd/{stream.fileno()}", "new\n")
    assert log.read_text() == "earlier\nnew\n"


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["."], "this is a directory"),
        (["no/such.txt"], "directory does not exist"),
        (["a", "./a"], "two outputs"),
    ],
)
def test_validate_output_paths_reports_cause(tmp_path, monkeypatch, names, expected_message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=expected_message):
        files.validate_output_paths(names)
    assert not list(tmp_path.iterdir())


def test_write_file_error_has_file_field(tmp_path):
    path = tmp_path / "missing" / "output.txt"
    with pytest.raises(InputError) as error:
        files.write_file(path, "text")
    assert (error.value.file, error.value.line) == (str(path), None)
