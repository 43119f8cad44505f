"""The command as a subprocess: its imports, and its handling of terminals, pipes and signals."""

import os
import signal
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty", reason="these tests need POSIX terminals and signals")

COMMAND = [sys.executable, "-m", "lepcvx"]


def read_until(descriptor, marker):
    output = b""
    while marker not in output:
        output += os.read(descriptor, 4096)
    return output


@pytest.mark.parametrize(
    ("arguments", "expected_status"), [(["--help"], 0), (["bad.txt"], 2), (["toy.txt", "-q", "Nope"], 2)]
)
def test_help_and_input_errors_skip_heavy_imports(working_directory, arguments, expected_status):
    (working_directory / "bad.txt").write_text("A\nstudy\nsize = 10\nP(B) = 0.1\n")
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == expected_status
    assert "lepcvx.report.text" in imported_modules
    assert not imported_modules & {"cvxpy", "matplotlib", "pandas", "jinja2", "scipy"}


def test_closed_pipe_exits_silently_and_writes_output_file(working_directory):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run([*COMMAND, "toy.txt", "-o", "out.txt"], stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (141, b"")
    assert "OUTPUT:" in (working_directory / "out.txt").read_text()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_full_disk_reports_one_line_error():
    with open("/dev/full", "w") as full_device:
        process = subprocess.run(
            [*COMMAND, "example", "toy"], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 2
    assert process.stderr == "standard output: cannot write: No space left on device. Try another path.\n"


def test_unbuffered_short_write_reports_error(tmp_path):
    import resource

    with (tmp_path / "truncated.txt").open("w") as output_file:
        process = subprocess.run(
            [*COMMAND, "example", "vte"],
            stdout=output_file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert process.returncode == 2
    assert process.stderr.startswith(b"standard output: cannot write: File too large")


def test_stdout_encoding_escapes_on_ascii_terminal_and_is_utf8_in_pipe():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    master_fd, slave_fd = pty.openpty()
    subprocess.run([*COMMAND, "example", "toy"], stdout=slave_fd, env=environment, check=True)
    assert rb"Adam\u010d\xedk" in read_until(master_fd, b"20/50")
    os.close(master_fd)
    os.close(slave_fd)
    assert "Adamčík".encode() in subprocess.check_output([*COMMAND, "example", "toy"], env=environment)


def test_long_solve_displays_progress_and_exits_on_sigint(working_directory):
    script = (
        "import signal, sys, time, lepcvx.cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "lepcvx.pool = lambda *args, progress, **kwargs: (progress('Leaving out', 3, 12), time.sleep(30))\n"
        "sys.exit(lepcvx.cli.main(['toy.txt', '-o', 'out.txt']))"
    )
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", script], stderr=slave_fd) as process:
        os.close(slave_fd)
        read_until(master_fd, b"Leaving out: 3 of 12")
        process.send_signal(signal.SIGINT)
        assert read_until(master_fd, b"\n").endswith(b" \rlepcvx: interrupted.\r\n")
    os.close(master_fd)
    assert process.returncode == 130
    assert not (working_directory / "out.txt").exists()
