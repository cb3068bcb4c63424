"""What is not emulated fails by the name under which the user knows it."""

import sys
from collections.abc import Callable
from typing import NoReturn

from . import _frames


def refuse(inner: str) -> NoReturn:
    """Names the function of torch's that the user's code has called, if there is one."""
    name = inner
    frame = sys._getframe(1)
    while frame.f_back is not None and _frames.is_library(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("torch."):
            function = frame.f_code.co_qualname.removesuffix(".__new__").removesuffix(".__init__")
            name = f"{module}.{function}(), which needs {inner},"
        frame = frame.f_back
    raise NotImplementedError(f"ranktest: {name} is not emulated.")


def function(name: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(name)


def kind(name: str, what: str) -> type:
    """A class of which there are no objects."""
    return type(name, (), {"__new__": function(what)})
