"""Replaces a function while the user's modules are imported."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def stand_in(owner: object, name: str, own: Callable[..., object]) -> Iterator[None]:
    """`own` gets the real function, and then the arguments.

    A module may keep the stand-in, which later is the real one, or put a function in its place.
    """
    real = getattr(owner, name)
    current = functools.partial(own, real)

    @functools.wraps(real)
    def call(*arguments: Any, **keywords: Any) -> object:
        return current(*arguments, **keywords)

    setattr(owner, name, call)
    try:
        yield
    finally:
        current = real
        if getattr(owner, name) is call:
            setattr(owner, name, real)
