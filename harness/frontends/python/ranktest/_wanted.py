"""Names a test of the supervisor's, so that a rank finds it among those that it has collected.

The rank keeps its own parameters. Another's would not fit the rest of what it has imported.
"""

import ast
import collections
import contextlib
import json
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import pytest

Function = tuple[str, ...]


def is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker("ranks") is not None


def function_of(item: pytest.Item) -> Function:
    """Its file, classes and name. An id depends on pytest's arguments, and plug-ins change it."""
    within = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return str(item.path), *within, getattr(item, "originalname", item.name)


def _callspec(item: pytest.Item, part: str) -> dict[str, object]:
    return getattr(getattr(item, "callspec", None), part, {})


def _values_of(item: pytest.Item) -> str | None:
    """Of its parameters, if they are plain data."""
    with contextlib.suppress(TypeError, ValueError):
        return json.dumps(_callspec(item, "params"), sort_keys=True)
    return None


def _names_the_mark(file: Path) -> bool:
    source = file.read_bytes() if file.suffix == ".py" and file.exists() else b""
    return b"mark.ranks" in source and any(
        isinstance(node, ast.Attribute) and node.attr == "ranks"
        for node in ast.walk(ast.parse(source))
    )


class Census:
    """A plug-in that knows the tests of each function, also those that are not selected."""

    def __init__(self) -> None:
        self.names: dict[Function, set[str]] = collections.defaultdict(set)
        # The labels of each marked function's sizes.
        self.sizes: dict[Function, list[str]] = {}
        # A skip or an error tells of itself, and --lf leaves files unread.
        self._whole_files: set[Path] = set()
        self._files_with_marks: set[Path] = set()

    def has_unused_marks(self) -> bool:
        """Whether a file names the mark, and yet has no marked test here."""
        return any(map(_names_the_mark, self._whole_files - self._files_with_marks))

    def lacks(self, item: pytest.Item) -> bool:
        """Of an item of another process."""
        return item.path in self._whole_files and function_of(item) not in self.names

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, object]:
        report = yield
        if not report.passed:
            self._whole_files.discard(collector.path)
        elif isinstance(collector, pytest.Module) and "_obj" in vars(collector):
            self._whole_files.add(collector.path)
        for node in report.result:
            if isinstance(node, pytest.Item):
                self.names[function_of(node)].add(node.name)
                self._files_with_marks |= {node.path} if is_marked(node) else set()
        return report


# In the pytest of a rank.
OF_SUPERVISOR = pytest.StashKey[Census]()


@dataclass
class Wanted:
    function: Function
    count: int  # Of that function's tests.
    name: str
    nodeid: str
    indices: dict[str, object]
    values: str | None
    # For a second run, with the supervisor's GPUs or a few more.
    has_got_gpus: bool = False

    @staticmethod
    def of(item: pytest.Item, census: Census) -> "Wanted":
        function, indices = function_of(item), _callspec(item, "indices")
        count = len(census.names[function])
        return Wanted(function, count, item.name, item.nodeid, indices, _values_of(item))

    def among(self, items: list[pytest.Item]) -> pytest.Item:
        """They are the rank's for the function. Their order or names may be a matter of chance."""
        count = len({item.name for item in items})
        if count > self.count > 0 and not self.has_got_gpus:
            raise LookupError(
                f"ranktest: {self.function[-1]} has {count} tests on this rank, and only "
                f"{self.count} in pytest's own process, so some would never run. Do its parameters "
                "depend on a variable such as WORLD_SIZE, or on the number of GPUs?"
            )
        named = [item for item in items if item.name == self.name]
        equal = (one for one in named + items if self.values and _values_of(one) == self.values)
        placed = (one for one in items if _callspec(one, "indices") == self.indices)
        item = next(equal, None) or next(
            iter(named or (placed if count == self.count else ())), None
        )
        if item is None:
            pytest.skip("The ranks collect for themselves, and do not have this test.")
        return item

    def adopt(self, item: pytest.Item) -> str:
        """Gives it the supervisor's name, and returns a warning if that may mislead."""
        own_name, item.name, item._nodeid = item.name, self.name, self.nodeid
        if own_name == self.name or (self.values and _values_of(item) == self.values):
            return ""
        return f"A rank has other parameters than the name says, and has run {own_name}."
