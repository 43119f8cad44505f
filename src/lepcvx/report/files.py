"""Validate output paths and write files atomically."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lepcvx.errors import InputError
from lepcvx.evidence import Evidence, Impossible, Query, Study

PathLike = str | os.PathLike[str]


def validate_output_paths(output_paths: Iterable[PathLike], input_paths: Iterable[PathLike] = ()) -> None:
    """Raise InputError if an output path is one of `input_paths`, is repeated, or is not writable.

    Call this before a long computation, so that an invalid path fails early.
    """
    input_files = [path for path in input_paths if os.path.isfile(path)]
    seen_paths = set()
    for path in output_paths:
        with translate_write_errors(path):
            if os.path.isdir(path) or not os.path.basename(path):
                raise make_path_error(path, "this is a directory. Name a file to write.")
            if _is_stream(path):
                continue
            real_path = Path(os.path.realpath(path))
            if real_path in seen_paths:
                raise make_path_error(path, "two outputs would go to this file. Give each its own name.")
            seen_paths.add(real_path)
            if real_path.exists():
                if any(map(real_path.samefile, input_files)):
                    raise make_path_error(
                        path, "this is the input, which is never replaced. Use another name."
                    )
                if not os.access(real_path, os.W_OK):
                    raise make_path_error(path, "this file is read-only. Use another name.")
            # Creating a file is the only portable test that the directory is writable.
            with _create_temporary_file(real_path):
                pass


def write_file(path: PathLike, content: str | bytes, input_paths: Iterable[PathLike] = ()) -> None:
    """Atomically replace `path` with `content`. Raise InputError if `path` is one of `input_paths`."""
    validate_output_paths([path], input_paths)
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    with translate_write_errors(path):
        if _is_stream(path):
            with open(path, "ab") as stream:
                stream.write(data)
            return
        real_path = Path(os.path.realpath(path))
        with _create_temporary_file(real_path) as temporary_path:
            if real_path.exists():
                shutil.copymode(real_path, temporary_path)
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(real_path)


def get_source_paths(evidence: Evidence) -> set[str]:
    """Return the paths of the files that `evidence` was read from."""
    items: tuple[Study | Impossible | Query, ...] = (
        *evidence.studies,
        *evidence.impossible,
        *evidence.queries,
    )
    return {item.source.file for item in items if item.source}


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an OSError other than a broken pipe into an InputError that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except FileNotFoundError as error:
        message = "cannot write here, as the directory does not exist. Make it first."
        raise make_path_error(path, message) from error
    except OSError as error:
        raise make_path_error(path, f"cannot write: {error.strerror}. Try another path.") from error


def make_path_error(path: PathLike, message: str) -> InputError:
    """Return an InputError whose `file` is `path`, with `path` prefixed to `message`."""
    return InputError(f"{path}: {message}", file=str(path))


@contextmanager
def _create_temporary_file(sibling_path: Path) -> Iterator[Path]:
    """Yield the path of a new empty file in the directory of `sibling_path`, and delete it on exit.

    `tempfile` is unsuitable on Windows: its files can be accessible to their owner only, and it retries
    indefinitely in an unwritable directory.
    """
    temporary_path = sibling_path.with_name(f".lepcvx-{os.urandom(8).hex()}")
    temporary_path.touch(exist_ok=False)
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def _is_stream(path: PathLike) -> bool:
    """Return whether `path` is a device, pipe or file descriptor, which is appended to and never replaced."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))
