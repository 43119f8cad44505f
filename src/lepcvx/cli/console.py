"""Write to standard output and standard error, and display progress on a terminal."""

import contextvars
import io
import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from lepcvx.cli.exit_status import EXIT_INTERRUPTED
from lepcvx.report.document import escape_unprintable
from lepcvx.report.files import translate_write_errors
from lepcvx.summary import ProgressCallback

# A task that ends within this delay displays no progress.
PROGRESS_DELAY_SECONDS = 1.0
REDRAW_INTERVAL_SECONDS = 0.1
MAX_PROGRESS_WIDTH = 80


def write_stdout(text: str) -> None:
    """Write and flush `text`. A character that the terminal cannot encode is backslash-escaped."""
    if sys.stdout is None:
        return
    with translate_write_errors("standard output"):
        try:
            if isinstance(sys.stdout, io.TextIOWrapper):
                # Redirected output may be read back as evidence, so its encoding must be lossless.
                encoding = None if sys.stdout.isatty() else "utf-8"
                sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
                if isinstance(sys.stdout.buffer, io.RawIOBase):
                    _write_buffered(sys.stdout, text)
                    return
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError:
            # Python flushes again on exit, and would print a second failure as a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def _write_buffered(stream: io.TextIOWrapper, text: str) -> None:
    """Write `text` to an unbuffered `stream` through a buffer, which retries after a short write.

    With PYTHONUNBUFFERED, the stream itself discards the remainder of a short write without an error.
    """
    with open(
        stream.fileno(), "w", encoding=stream.encoding, errors=stream.errors, closefd=False
    ) as buffered_stream:
        buffered_stream.write(text)


def write_stderr(message: str) -> None:
    """Write `message` and a newline to standard error, with control characters escaped."""
    with suppress(OSError):
        print(*map(escape_unprintable, message.split("\n")), sep="\n", file=sys.stderr)


def write_status(message: str) -> None:
    """Write `message` to standard error only if that is a terminal."""
    if _is_stderr_terminal():
        write_stderr(message)


def _is_stderr_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def run_with_progress[T](task: Callable[[ProgressCallback], T]) -> T:
    """Return `task(progress)`, displaying a progress line on a terminal. Ctrl-C exits immediately.

    Python handles SIGINT only in the main thread and never inside the solver, so `task` runs in a worker
    thread. The process can exit at any point of `task`, which must therefore write no file.
    """
    status = "working"
    start_time = time.monotonic()

    def update_status(stage: str, step: int, step_count: int | None) -> None:
        nonlocal status
        if step_count:
            status = f"{stage}: {step} of {step_count}"
        elif step:
            status = f"{stage}: {step}"
        else:
            status = stage

    def draw_line(line: str) -> None:
        if time.monotonic() - start_time > PROGRESS_DELAY_SECONDS and _is_stderr_terminal():
            width = min(shutil.get_terminal_size().columns, MAX_PROGRESS_WIDTH) - 1
            print(f"\r{escape_unprintable(line):{width}.{width}}\r", end="", file=sys.stderr, flush=True)

    try:
        # The context carries `use_command_flags` to the worker.
        context = contextvars.copy_context()
        future = ThreadPoolExecutor(1).submit(lambda: context.run(task, update_status))
        while not wait([future], REDRAW_INTERVAL_SECONDS).done:
            draw_line(f"{status} ({time.monotonic() - start_time:.0f} s)")
    except KeyboardInterrupt:
        draw_line("")
        write_stderr("lepcvx: interrupted.")
        os._exit(EXIT_INTERRUPTED)  # sys.exit would join the worker thread.
    draw_line("")
    return future.result()
