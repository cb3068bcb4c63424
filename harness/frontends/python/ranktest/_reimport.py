"""Imports modules again on a rank, each into the object that it has.

So a fixture from collection sees the new globals.
"""

import contextlib
import importlib.abc
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast
from unittest import mock

import pytest
import torch

from . import _core

# What a module has before its code runs.
_GIVEN = ("__name__", "__spec__", "__loader__", "__package__", "__path__", "__file__", "__cached__")
# The first import's globals stay alive, since their clean-ups are the supervisor's.
_earlier: dict[ModuleType, dict[str, Any]] = {}


class _Importer(importlib.abc.Loader):
    """It takes the modules out of sys.modules, and gives each back when it is asked for."""

    def __init__(self, modules: list[ModuleType]) -> None:
        self._waiting = set(modules)
        known = set(map(id, modules))
        self._taken = {name: one for name, one in sys.modules.items() if id(one) in known}
        for name in self._taken:
            del sys.modules[name]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._taken else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._taken[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        if module not in self._waiting:
            return
        self._waiting.remove(module)
        sys.modules.update({name: one for name, one in self._taken.items() if one is module})
        own, earlier = vars(module), _earlier[module]
        own.clear()
        own.update({name: earlier[name] for name in _GIVEN if name in earlier})
        try:
            earlier["__spec__"].loader.exec_module(module)
        except BaseException:
            # Such as one that registers an op with torch, which takes each only once.
            own.update(earlier)


@contextlib.contextmanager
def _alike_and_without_traces() -> Iterator[None]:
    """The ranks draw the same random numbers meanwhile, as their one collection has."""
    generators = [random, *filter(None, [sys.modules.get("numpy.random")])]
    with contextlib.ExitStack() as later:
        for generator in generators:
            get, put = (
                ("getstate", "setstate") if generator is random else ("get_state", "set_state")
            )
            later.callback(getattr(generator, put), getattr(generator, get)())
            generator.seed(0)
        later.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(0)
        later.enter_context(mock.patch.dict(os.environ))
        later.enter_context(
            mock.patch.object(tempfile, "tempdir", os.fsdecode(_core.scratch_dir()))
        )
        later.enter_context(warnings.catch_warnings(action="ignore"))
        yield


def import_again(modules: list[ModuleType]) -> None:
    _earlier.update({module: dict(vars(module)) for module in modules})
    importer = _Importer(modules)
    sys.meta_path.insert(0, importer)
    with _alike_and_without_traces():
        for module in modules:
            importer.exec_module(module)
    sys.meta_path.remove(importer)
    # What others have added to a module, such as a package's submodules.
    for module, earlier in _earlier.items():
        vars(module).update({**earlier, **vars(module)})


def _name(node: Any) -> str:
    """Without parameters."""
    return str(getattr(node, "originalname", node.name))


def collect_again(item: pytest.Item) -> pytest.Item:
    """With today's class and defaults. If it is no longer there, it stays as it is."""
    module = item.getparent(pytest.Module)
    if module is None:
        return item
    chain = item.listchain()
    node: Any = type(module).from_parent(module.parent, path=module.path)
    try:
        with _alike_and_without_traces():
            for earlier in chain[chain.index(module) + 1 :]:
                node = next(child for child in node.collect() if _name(child) == _name(earlier))
    except BaseException:
        return item
    # A test's parameters are the same on all ranks, even if they come from a set.
    kept = ("callspec", "name", "_nodeid", "own_markers")
    vars(node).update({name: value for name, value in vars(item).items() if name in kept})
    return cast(pytest.Item, node)
