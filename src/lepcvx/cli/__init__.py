"""The lepcvx command. Each subcommand parses its arguments, calls the library and renders the result."""

from lepcvx.cli.dispatch import main, run_script

__all__ = ["main", "run_script"]
