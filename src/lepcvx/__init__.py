"""Pool studies that measured different, overlapping things and disagree."""

from importlib import import_module
from types import ModuleType

from lepcvx.api import pool
from lepcvx.compare import compare
from lepcvx.errors import InputError, LepcvxError, LimitError, SolveError
from lepcvx.evidence import Evidence, Figure, Impossible, P, Study, Variable
from lepcvx.formats import parse, read, to_text
from lepcvx.program import Program, formulate
from lepcvx.result import Result
from lepcvx.summary import Answer, Comparison, Summary

__all__ = [
    "Answer",
    "Comparison",
    "Evidence",
    "Figure",
    "Impossible",
    "InputError",
    "LepcvxError",
    "LimitError",
    "P",
    "Program",
    "Result",
    "SolveError",
    "Study",
    "Summary",
    "Variable",
    "compare",
    "formulate",
    "parse",
    "pool",
    "read",
    "to_text",
]


def __getattr__(name: str) -> ModuleType:
    """`lepcvx.effects` is imported on first use, since pooling never needs it."""
    if name == "effects":
        return import_module("lepcvx.effects")
    raise AttributeError(f"module 'lepcvx' has no attribute {name!r}")
