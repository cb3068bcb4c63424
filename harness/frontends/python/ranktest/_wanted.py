"""Names a test of the supervisor's, so that a rank finds it among those that it has collected."""

import contextlib
import functools
import pickle
import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

from . import _frames

Function = tuple[str, ...]
_ABSENT = object()


def function_of(item: pytest.Item) -> Function:
    """Its file, classes and name. An id depends on pytest's arguments, and plug-ins change it."""
    within = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return str(item.path), *within, getattr(item, "originalname", item.name)


def _callspec(item: pytest.Item, part: str) -> dict[str, object]:
    return getattr(getattr(item, "callspec", None), part, {})


def _pickled(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        return pickle.dumps(value)
    return None


@functools.cache
def _names_of_globals() -> dict[int, tuple[str, str]]:
    """The first module and name of each of the user's, by its id."""
    names: dict[int, tuple[str, str]] = {}
    for module_name, module in list(sys.modules.items()):
        # This asks for no attribute, at which a lazy module would import.
        own = vars(module) if type(module) is ModuleType else {}
        if not _frames.is_library(own.get("__file__") or "<none>"):
            for name, value in list(own.items()):
                names.setdefault(id(value), (module_name, name))
    return names


def _global(module: str, name: str) -> object:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name, _ABSENT)


@dataclass
class _Parameter:
    """It is an argument, and so the same on all ranks, even if it was drawn.

    An object that a module has by name is that of the rank's own module.
    """

    pickled: bytes | None
    name: tuple[str, str] | None

    @staticmethod
    def of(value: object) -> "_Parameter":
        is_plain = isinstance(value, int | float | str | bytes | None)
        name = None if is_plain else _names_of_globals().get(id(value))
        return _Parameter(_pickled(value), name if name and _global(*name) is value else None)

    def in_place_of(self, own: object) -> object:
        if self.name is not None and (named := _global(*self.name)) is not _ABSENT:
            return named
        if self.pickled is None or self.pickled == _pickled(own):
            return own
        return pickle.loads(self.pickled)


@dataclass
class Wanted:
    function: Function
    name: str
    nodeid: str
    indices: dict[str, object]
    parameters: dict[str, _Parameter]

    @staticmethod
    def of(item: pytest.Item) -> "Wanted":
        parameters = {name: _Parameter.of(one) for name, one in _callspec(item, "params").items()}
        indices = _callspec(item, "indices")
        return Wanted(function_of(item), item.name, item.nodeid, indices, parameters)

    def among(self, items: list[pytest.Item]) -> pytest.Item:
        """They are the rank's for the function. The one that is returned is made to match."""
        knows_all = all(one.pickled or one.name for one in self.parameters.values())
        found = (
            [item for item in items if item.name == self.name]
            or [item for item in items if _callspec(item, "indices") == self.indices]
            or (items if knows_all else [])
        )
        if not found:
            raise LookupError(
                f"ranktest: this rank has collected {self.function[0]} for itself, and has found "
                f"no {self.name} there. Each rank must have the same tests."
            )
        item = found[0]
        item.name, item._nodeid = self.name, self.nodeid
        own = _callspec(item, "params")
        own.update({name: one.in_place_of(own.get(name)) for name, one in self.parameters.items()})
        return item
