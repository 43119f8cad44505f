"""The internal failure of a numerical method."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lepcvx.errors import SolveError


class ConvergenceError(Exception):
    """A method stalled, reached its iteration limit, or could not factorise a matrix.

    The caller falls back to another method, and raises `SolveError` when none is left.
    """


@contextmanager
def convert_linalg_error() -> Iterator[None]:
    """Raise a `LinAlgError` as a `ConvergenceError`, so that a failed factorisation triggers the fallback."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise ConvergenceError(str(error)) from error


@contextmanager
def convert_convergence_error() -> Iterator[None]:
    """Raise a `ConvergenceError` as the public `SolveError`, where no other method is left."""
    try:
        yield
    except ConvergenceError as error:
        raise SolveError(str(error)) from None
