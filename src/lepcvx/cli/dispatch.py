"""Select the subcommand, run it, and map its exceptions to exit statuses."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence

from lepcvx.cli.console import write_stderr, write_stdout
from lepcvx.cli.exit_status import EXIT_BROKEN_PIPE, EXIT_INTERRUPTED, EXIT_INVALID_INPUT, EXIT_NOT_CERTIFIED
from lepcvx.errors import InputError, SolveError, use_command_flags

# Each is a module of this package that defines run_command(argv) -> int, and is imported on demand.
SUBCOMMANDS = ("compare", "convert", "effects", "example", "inspect")
DEFAULT_SUBCOMMAND = "pool"


def run_script() -> int:
    """Entry point of the executable: apply process-wide settings, then call `main`."""
    # Imports and evidence allocate many long-lived objects, which the cycle collector would scan in vain.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        return main(sys.argv[1:])
    finally:
        gc.freeze()


def main(argv: Sequence[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    try:
        with use_command_flags():
            return _run_subcommand(list(argv))
    except InputError as error:
        write_stderr(str(error))
        return EXIT_INVALID_INPUT
    except SolveError as error:
        write_stderr(f"lepcvx: {error}")
        return EXIT_NOT_CERTIFIED
    except MemoryError:
        write_stderr("lepcvx: out of memory. Pool fewer linked variables, or use a larger machine.")
        return EXIT_NOT_CERTIFIED
    except KeyboardInterrupt:
        write_stderr("lepcvx: interrupted.")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE


def _run_subcommand(argv: list[str]) -> int:
    subcommand = argv.pop(0) if argv and argv[0] in SUBCOMMANDS else DEFAULT_SUBCOMMAND
    try:
        return importlib.import_module(f"lepcvx.cli.{subcommand}").run_command(argv)
    except SystemExit:
        # argparse does not flush its help text. Flush now, while a write error can still be reported.
        write_stdout("")
        raise
