"""Finds a marked test's dependence on what differs between real ranks from the time of import.

Collection runs once, so its ranks share the order of sets, hashes and random numbers, and real
ranks do not. Where a module has used any, a test therefore runs once more, on ranks that collect it
for themselves. That verdict counts only if the test is unchanged once those ranks are given the
same order and seed. So nothing else that they do apart, such as picking a port, is held against it.
"""

import contextlib
import functools
import importlib.metadata
import inspect
import itertools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from . import _core, _draws, _frames, _own_collection, _rank

_MARK = "collect:"
_MOST_PLACES_SHOWN = 5

# A file and a line. Of a draw from a common generator only the file is known, and the line is 0.
Place = tuple[str, int]


@dataclass
class Verdict:
    report: _core.Report
    reasons: list[_core.Report] = field(default_factory=list)
    warning: str = ""


def _files_of_user() -> set[str]:
    """It asks for no attribute, at which a lazy module would import."""
    specs = (inspect.getattr_static(one, "__spec__", None) for one in list(sys.modules.values()))
    files = (str(getattr(spec, "origin", "")) for spec in specs)
    return {file for file in files if file.endswith(".py") and not _frames.is_library(file)}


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
def _name_of_dependency(file: str) -> str | None:
    """Of its module, unless the file is the project's."""
    _, folder, inner = file.removesuffix(".py").rpartition("-packages/")
    if not folder or file in _installed_from_source():
        return None
    return inner.removesuffix("/__init__").replace("/", ".")


def _listed(places: list[Place]) -> str:
    lines = [
        f"\n  {os.path.relpath(file)}" + (f":{line}" if line else ", which draws random numbers")
        for file, line in places[:_MOST_PLACES_SHOWN]
    ]
    more = len(places) - len(lines)
    return "".join(lines) + (f"\n  and {more} more" if more else "")


class Imports:
    """A plug-in of the supervisor's. Make it before any code of the user's has run."""

    def __init__(self) -> None:
        self._places: set[Place] = set()
        self._test_files: set[str] = set()
        self._seeded: set[str] = set()
        self._states = _draws.States.take()
        self._files = _files_of_user()
        self._watch = contextlib.ExitStack()
        self._watch.enter_context(_draws.new_generators(lambda *place: self._places.add(place)))
        self._watch.enter_context(_draws.note_seeding(self._seeded))
        _rank.vary_hashes(None)

    def _look_for_draws(self, *files: str) -> None:
        """They are put down to these files, and to all that are new since the last look."""
        states, self._states = self._states, _draws.States.take()
        known, self._files = self._files, _files_of_user()
        if states != self._states:
            drawers = {*files, *self._files - known} or {"a hook of pytest's"}
            self._places |= {(file, 0) for file in drawers}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        if not isinstance(collector, pytest.Module):
            return (yield)
        self._look_for_draws()
        try:
            return (yield)
        finally:
            self._test_files.add(str(collector.path))
            self._look_for_draws(str(collector.path))

    def end_collection(self) -> None:
        self._look_for_draws()
        self._watch.close()
        _core.vary_hashes(None, False, False)
        self._places |= _core.shared_uses()
        # Once, and not on each rank.
        for file, _ in self._places:
            _name_of_dependency(file)

    def _bearing_on(self, item: pytest.Item) -> list[Place]:
        """Those in a dependency or in another file of tests do so if the item's file names that.

        Nearly every large package takes the order of some set, as sympy does for torch.
        """
        text = item.path.read_bytes() if self._places else b""

        def bears(file: str) -> bool:
            is_of_other_tests = file in self._test_files and file != str(item.path)
            name = Path(file).stem if is_of_other_tests else _name_of_dependency(file)
            return name is None or os.fsencode(name) in text

        return sorted(place for place in self._places if bears(place[0]))

    def inherit_seeds(self, item: pytest.Item) -> None:
        """On a rank that is a copy from after collection. Its generators are otherwise its own."""
        if any(line == 0 for _, line in self._bearing_on(item)):
            self._states.put(self._seeded)

    def check(
        self,
        item: pytest.Item,
        case: _core.Case,
        usual: _core.Report,
        run: Callable[[_core.Case], _core.Report],
    ) -> Verdict:
        """`usual` is of the collected ranks. Those of `run` are fresh, and call collect()."""
        is_settled = usual.skipped or usual.failed != bool(case.expected_failure)
        places = [] if is_settled or case.world_size == 1 else self._bearing_on(item)
        if not places:
            return Verdict(usual)
        wanted = _own_collection.Wanted.of(item)

        def run_apart(common: int | None, is_shown: bool = False) -> tuple[_core.Report, bool]:
            """With whether it has ended as usual."""
            with tempfile.NamedTemporaryFile(prefix="ranktest-test-") as file:
                pickle.dump((wanted, common, is_shown), file)
                file.flush()
                case.parameter = _MARK + file.name
                report = run(case)
            return report, report.failed == usual.failed and not report.skipped

        report, is_as_usual = run_apart(None)
        if is_as_usual:
            return Verdict(usual)
        if all(run_apart(common)[1] for common in (0, 1)):
            # The one that is reported comes last, so that the trace is its own.
            last, is_as_usual = run_apart(None, is_shown=True)
            if not is_as_usual and not last.skipped:
                reason = (
                    "The ranks disagree on the order of a set, a hash or a random number from the "
                    "time of import.\nThe test passes if they all have the same, which real ranks "
                    f"do not. Look at{_listed(places)}\n"
                    "Use sorted(), a hash from zlib or hashlib, or a seed."
                )
                file, line = places[0]
                return Verdict(last, [_core.Report(os.fsencode(file), line or 1, reason)])
        outcome = (
            " ".join(report.message.splitlines()[:2])
            if report.failed or report.skipped
            else "It passed."
        )
        return Verdict(
            usual,
            warning="ranktest could not check whether the ranks would agree on what these take at "
            f"import:{_listed(places)}\nOn ranks that import for themselves, the test ends "
            "otherwise even if they agree. Do they share a port or a folder that a module picks? "
            f"That run said: {outcome}",
        )


def collects_for_itself(case: _core.Case) -> bool:
    return bool(case.parameter.startswith(_MARK))


@contextlib.contextmanager
def _silenced(until_the_end: bool) -> Iterator[None]:
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for descriptor in kept:
            os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        for descriptor, copy in kept.items():
            if not until_the_end:
                os.dup2(copy, descriptor)
            os.close(copy)


def collect(case: _core.Case, gpus: int) -> pytest.Item:
    """On a rank of check(). The supervisor's collection has seen so many GPUs."""
    wanted, common, is_shown = pickle.loads(Path(case.parameter.removeprefix(_MARK)).read_bytes())
    # There are two orders, so that each can be tried on all ranks.
    order, seed = (
        (common, common) if common is not None else (_core.rank().bit_count() % 2, _core.rank())
    )
    seeds = itertools.count(seed << 20)
    _rank.vary_hashes(order)
    _draws.seed(next(seeds))
    with _silenced(until_the_end=not is_shown), _draws.new_generators(lambda *_: next(seeds)):
        item = _own_collection.collect(wanted, gpus)
    _rank.vary_hashes(_core.rank())
    return item
