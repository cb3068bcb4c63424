"""Finds a marked test's dependence on the order of a set, or on a hash, from the time of import.

Collection runs once, so its ranks share those, and real ranks do not. Where the project's modules
have used any, a test therefore runs once more, on ranks that import them again in two orders. That
verdict counts only if the test is unchanged by either order on all ranks. So nothing else that a
second import alters, such as a port that it picks, is held against the test.
"""

import functools
import importlib.metadata
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import pytest

from . import _core, _frames, _rank
from ._reimport import collect_again, import_again

# How the ranks of a run come by their modules. Otherwise it is the number of a common order.
_AS_COLLECTED = "collected"
_MIXED = "mixed"
_MIXED_AND_SHOWN = "shown"
_MOST_LINES_SHOWN = 5


@functools.cache
def _installed_from_source() -> set[str]:
    """The files of what pip has got from a path or a URL, as tox installs the code under test."""
    return {
        str(package.locate_file(file))
        for package in importlib.metadata.distributions()
        if package.read_text("direct_url.json")
        and "conda" not in (package.read_text("INSTALLER") or "")
        for file in package.files or []
    }


@functools.cache
def _is_of_project(file: str) -> bool:
    if _frames.is_library(file) or not file.endswith(".py"):
        return False
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not is_installed or file in _installed_from_source()


def _file_of(module: object) -> str:
    """It asks for no attribute, at which a lazy module would import."""
    spec = inspect.getattr_static(module, "__spec__", None)
    return str(getattr(spec, "origin", ""))


def watch() -> None:
    """Before any code of the user's has run."""
    _rank.vary_hashes(None)


class Imports:
    """Make it once collection is over."""

    def __init__(self, items: list[pytest.Item]) -> None:
        _core.vary_hashes(None, False, False)
        self._uses = sorted(use for use in _core.shared_uses() if _is_of_project(use[0]))
        self._test_files = {str(item.path) for item in items if isinstance(item, pytest.Function)}
        self._modules = [
            module
            for module in (list(sys.modules.values()) if self._uses else [])
            if isinstance(module, ModuleType) and _is_of_project(_file_of(module))
        ]

    def _bears_on(self, item: pytest.Item, file: str) -> bool:
        """Another file of tests does so only if the item's own names it, as in an import."""
        is_of_other_tests = file in self._test_files and file != str(item.path)
        return not is_of_other_tests or Path(file).stem.encode() in item.path.read_bytes()

    def check(
        self, item: pytest.Item, case: _core.Case, run: Callable[[str], _core.Report]
    ) -> tuple[_core.Report, list[_core.Report]]:
        """The case's report, and what explains it. The ranks of `run` pass its word to repeat()."""
        usual = run(_AS_COLLECTED)
        uses = [use for use in self._uses if self._bears_on(item, use[0])]
        is_settled = usual.skipped or (usual.failed and not case.expected_failure)
        if is_settled or not uses or case.world_size == 1:
            return usual, []
        # The one that is reported comes last, so that the trace is its own.
        for order in (_MIXED, "0", "1", _MIXED_AND_SHOWN):
            report = run(order)
            if (report.failed != usual.failed) == order.isdigit():
                return usual, []
        lines = [f"\n  {os.path.relpath(file)}:{line}" for file, line in uses[:_MOST_LINES_SHOWN]]
        if len(uses) > len(lines):
            lines.append(f"\n  and {len(uses) - len(lines)} more")
        reason = (
            "The ranks disagree on the order of a set, or on a hash, from the time of import.\n"
            "The test passes if they all have the same, which real ranks do not. One is taken at"
            f"{''.join(lines)}\nUse sorted(), or a hash from zlib or hashlib."
        )
        return report, [_core.Report(os.fsencode(uses[0][0]), uses[0][1], reason)]

    def repeat(self, item: pytest.Item, order: str) -> pytest.Item:
        """On a rank. It returns the test to run."""
        if order == _AS_COLLECTED:
            return item
        if order != _MIXED_AND_SHOWN:
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        # In pytest's own order, so that modules which import each other begin where they did.
        plugins = [plugin for _, plugin in item.config.pluginmanager.list_name_plugin()]
        modules = [
            module
            for module in (*plugins, getattr(item, "module", None), *reversed(self._modules))
            if isinstance(module, ModuleType)
            and _is_of_project(_file_of(module))
            and self._bears_on(item, _file_of(module))
        ]
        _core.forget_shared_hashes()
        _rank.vary_hashes(int(order) if order.isdigit() else _core.rank().bit_count() % 2)
        import_again(modules)
        item = collect_again(item)
        _rank.vary_hashes(_core.rank())
        return item
