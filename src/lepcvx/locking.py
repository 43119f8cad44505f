"""Serialises the calls on one result, whose caches and warm solvers are not thread-safe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from threading import RLock
from typing import Concatenate, Self


class PicklableLock:
    """A reentrant lock that is pickled and copied as a new, released lock."""

    def __init__(self) -> None:
        self.lock = RLock()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


@dataclass(frozen=True, eq=False, repr=False)
class Lockable:
    """Base of a class with methods under `run_locked`."""

    _mutex: PicklableLock = field(default_factory=PicklableLock, init=False)


def run_locked[S: Lockable, **P, R](
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[S, P], R]:
    """Run `method` while holding the lock of its instance."""

    @wraps(method)
    def call_with_lock(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self._mutex.lock:
            return method(self, *args, **kwargs)

    return call_with_lock
