"""A marked test runs on ranks, fixtures and all, and has one result.

Its ranks collect for themselves: see _collectors.py.
"""

import contextlib
import functools
import math
import os
import pickle
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.outcomes import Failed
from _pytest.skipping import evaluate_skip_marks

from . import _core, _coverage, _emulation, _mark
from ._collectors import Collectors
from ._own_collection import Setup
from ._pytest_cases import Cases
from ._pytest_rank import Told, on_rank, run_test
from ._pytest_results import conclude, is_no_report, report_unknown_tests
from ._session import ForkServer
from ._wanted import OF_SUPERVISOR, Census, Wanted, function_of, is_marked

__tracebackhide__ = is_no_report
_SIZE = "_ranktest_size"


def _without_conditions(item: pytest.Item, name: str | None = None) -> Iterator[pytest.Mark]:
    for mark in type(item).iter_markers(item, name):
        if mark.name not in ("skipif", "xfail") or not (mark.args or "condition" in mark.kwargs):
            yield mark


class MarkedTests:
    """A plug-in."""

    _collectors: Collectors
    _setup: Setup

    def __init__(self, cases: Cases, gpus: int) -> None:
        self._cases = cases
        self._session = cases.supervisor.session
        self._gpus = gpus
        self.census = Census()
        # Of the cases whose ranks may have tests that pytest's own process has not.
        self._doubtful_sizes: set[int] = set()
        self._items: list[pytest.Item] = []
        # On a cluster each rank has a whole pytest, and is a copy of that from after collection.
        self._of_slot: ForkServer | None = None

    def start_collectors(self) -> None:
        self._collectors = Collectors(self._cases.supervisor, on_rank)

    def end(self) -> None:
        self._collectors.end()

    @pytest.fixture(name=_SIZE)
    def _size(self) -> None:
        """Only its parameter is used."""

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not is_marked(metafunc.definition):
            return
        function = function_of(metafunc.definition)
        # On a rank, the mark's arguments may be others, such as with its own number of GPUs.
        if census := metafunc.config.stash.get(OF_SUPERVISOR, None):
            labels = census.sizes.get(function, ["any"])
        else:
            labels = [case.label for case in _mark.cases_of(self._session, metafunc.definition)]
            self.census.sizes[function] = labels
        metafunc.fixturenames.append(_SIZE)
        metafunc.parametrize(_SIZE, labels, indirect=True)

    # In the supervisor:

    def take_over(self, session: pytest.Session) -> None:
        marked = list(filter(is_marked, session.items))
        self._setup = Setup.of(session.config, self.census)
        self._collectors.end_collection(self._setup, len(marked))
        if self._session.on_cluster:
            self._join_cluster(session.items)
        for item in marked:
            # Its fixtures are for the ranks.
            vars(item).update(
                setup=lambda: None,
                teardown=lambda: None,
                runtest=functools.partial(self._run_on_ranks, item),
            )
            self._leave_conditions_to_ranks(item)
        # Their hooks for the start of a session may clear what a test has made. A worker of xdist
        # does not know which tests it will get.
        for item in marked if not hasattr(session.config, "workerinput") else ():
            self._prepare_ranks(item)

    def _join_cluster(self, items: list[pytest.Item]) -> None:
        self._items = list(items)
        _emulation.import_what_ranks_would()
        try:
            self._of_slot = self._cases.supervisor.start(
                lambda case: run_test(self._items[int(case.parameter)]), is_fresh=False
            )
            status = self._of_slot.run.join_cluster([item.nodeid for item in items])
        except _core.UsageError as error:
            pytest.exit(f"ranktest: {error}", pytest.ExitCode.USAGE_ERROR)
        if status is not None:
            pytest.exit("ranktest: slot 0 has the results.", status)

    def _leave_conditions_to_ranks(self, item: pytest.Item) -> None:
        """One may ask for WORLD_SIZE. But it may also keep a huge test from being started."""
        with contextlib.suppress(Failed):
            if all(case.world_size <= self._gpus for case in self._cases_of(item)):
                vars(item)["iter_markers"] = functools.partial(_without_conditions, item)

    def _prepare_ranks(self, item: pytest.Item) -> None:
        """Their imports are no part of the test's time. Its set-up tells of any error."""
        with contextlib.suppress(Exception, Failed):
            if self._of_slot is None and not evaluate_skip_marks(item):
                for case in self._cases_of(item):
                    self._collectors.fork_servers(case)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if is_marked(item) and hasattr(item.config, "workerinput"):
            self._prepare_ranks(item)
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if obstacle := self._collectors.obstacle:
            terminalreporter.write_line(
                f"ranktest: {obstacle} at import, so the ranks imported anew for each test, which "
                "is slower."
            )

    def _cases_of(self, item: pytest.Item) -> list[_core.Case]:
        cases = _mark.cases_of(self._session, item)
        # A method of unittest's has no parameters, and a parameter may have a mark of its own.
        callspec = getattr(item, "callspec", None)
        label = getattr(callspec, "params", {}).get(_SIZE)
        if any(mark.name == "ranks" and mark.args for mark in getattr(callspec, "marks", [])):
            label = None
        return [case for case in cases if case.label == label] or cases

    def _all_gpus_for(self, case: _core.Case) -> int:
        """With so many for each rank, a node has those of pytest's own process, or a few more."""
        return math.ceil(self._gpus * case.nodes / min(case.stages or [case.world_size]))

    def _run_marked(self, item: pytest.Item, case: _core.Case) -> _core.Report:
        if self._of_slot is not None:
            case.parameter = str(self._items.index(item))
            return self._cases.run(case, server=self._of_slot)
        wanted = Wanted.of(item, self.census)
        report = self._run_wanted(wanted, case)
        if Told.MAY_HAVE_UNKNOWN_TESTS in report.properties:
            self._doubtful_sizes.add(case.world_size)
        enough = self._all_gpus_for(case)
        may_lack = Told.MAY_LACK_GPUS in report.properties and case.gpus < enough
        if report.failed or not may_lack or "gpus" in _mark.options_of(item):
            return report
        print(
            f"ranktest: the test has counted too few GPUs, so it runs again with gpus={enough}. To "
            f"prevent that, give its mark gpus={case.gpus}."
        )
        case.gpus, wanted.has_got_gpus = enough, True
        return self._run_wanted(wanted, case)

    def _run_wanted(self, wanted: Wanted | None, case: _core.Case) -> _core.Report:
        if not (servers := self._collectors.fork_servers(case)):
            case.timeout += self._collectors.time_for_imports(case)
        with tempfile.TemporaryFile() as file:
            # It grows with the suite, and a collector has it already.
            pickle.dump((None if servers else self._setup, wanted, _coverage.plan()), file)
            file.flush()
            case.parameter = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            return self._cases.run(case, servers)

    def _run_on_ranks(self, item: pytest.Item) -> None:
        def run(case: _core.Case) -> _core.Report:
            self._cases.note(report := self._run_marked(item, self._cases.named(case)))
            return report

        conclude(item, map(run, self._cases_of(item)))

    def look_for_unknown_tests(self, config: pytest.Config) -> None:
        """With all GPUs, so that a test that is only for smaller machines does not count."""
        if self._cases.current and self._of_slot is None and self.census.has_unused_marks():
            self._doubtful_sizes.add(2)
        if not self._doubtful_sizes:
            return
        case = self._cases.of_spawn(max(self._doubtful_sizes), 1)
        case.gpus = self._all_gpus_for(case)
        report_unknown_tests(config, self._run_wanted(None, case))
