"""pytest --ranktest: a marked test runs on ranks, fixtures and all, and has one result.

Its ranks collect for themselves: see _collectors.py. Other tests run in pytest's own process, where
their use of GPUs is checked too. The processes that they spawn are copies from before the user's
code, and so import that for themselves.
"""

import contextlib
import functools
import math
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import pytest
from _pytest.outcomes import Failed
from _pytest.skipping import evaluate_skip_marks

from . import _children, _core, _coverage, _emulation, _mark, _pytest_logs, _rank, _spawn, in_rank
from ._collectors import Collectors
from ._own_collection import Setup
from ._pytest_rank import Told, on_rank, place, run_test, tell_of_failure
from ._pytest_results import Failure, conclude, note, report_unknown_tests
from ._session import ForkServer, Option, Supervisor
from ._wanted import OF_SUPERVISOR, Census, Wanted, function_of, is_marked

_SIZE = "_ranktest_size"
# They choose tests or record the whole run, so the rerun line drops them.
_WITH_VALUE = (
    "-k",
    "-m",
    "-n",
    "--numprocesses",
    "--dist",
    "--deselect",
    "--junitxml",
    "--junit-xml",
    "--maxfail",
)
_OF_WHOLE_RUN = re.compile(r"-[kmn].|--(lf|ff|last-failed|failed-first|cov.*|ranktest)$")


def __tracebackhide__(raised: pytest.ExceptionInfo[BaseException] | None) -> bool:
    """Keeps this file out of tracebacks. pytest complains of one that would then be empty."""
    return raised is None or not raised.errisinstance(Failure)


def _rerun_words(config: pytest.Config) -> list[str]:
    kept = []
    words = iter(config.invocation_params.args)
    for word in words:
        if word in _WITH_VALUE:
            next(words, None)
        elif not (
            word in config.args
            or word.partition("=")[0] in _WITH_VALUE
            or _OF_WHOLE_RUN.match(word)
        ):
            kept.append(word)
    return ["pytest", "--ranktest", *kept]


def _without_conditions(item: pytest.Item, name: str | None = None) -> Iterator[pytest.Mark]:
    for mark in type(item).iter_markers(item, name):
        if mark.name not in ("skipif", "xfail") or not (mark.args or "condition" in mark.kwargs):
            yield mark


class Run:
    _fresh: ForkServer
    _collectors: Collectors
    _setup: Setup

    def __init__(
        self, session: _core.Session, gpus: int, for_workers: Callable[[], dict[str, str]]
    ) -> None:
        self._session = session
        self._supervisor = Supervisor(session)
        self._gpus = gpus
        self._for_workers = for_workers
        self._census = Census()
        # Of the cases whose ranks may have tests that pytest's own process has not.
        self._doubtful_sizes: set[int] = set()
        self._items: list[pytest.Item] = []
        # On a cluster each rank has a whole pytest, and is a copy of that from after collection.
        self._of_slot: ForkServer | None = None
        self._current: pytest.Item | None = None
        # Reports on the current test that are yet to fail it.
        self._findings: list[_core.Report] = []
        advice = "A test that calls mp.spawn() needs no mark."
        _spawn.take_over(gpus, self._spawned_case, self._run_spawned, advice)
        _children.watch_processes()

    def start_servers(self) -> None:
        """Before any code of the user's has run, and before pytest captures output."""
        if in_rank():
            return
        self._collectors = Collectors(self._supervisor, on_rank)
        try:
            self._fresh = self._supervisor.start(on_rank, is_fresh=True)
        except _core.UsageError as error:
            raise pytest.UsageError(f"ranktest: {error}") from None

    def _end(self, failed: bool) -> None:
        self._supervisor.end(failed)
        self._collectors.end()

    def begin(self, config: pytest.Config) -> None:
        if not in_rank():
            config.add_cleanup(lambda: self._end(False))
            config.pluginmanager.register(self._census)

    @pytest.fixture(name=_SIZE)
    def _size(self) -> None:
        """Only its parameter is used."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """A worker cannot start itself again."""
        os.environ.update(self._for_workers())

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
            self._census.sizes[function] = labels
        metafunc.fixturenames.append(_SIZE)
        metafunc.parametrize(_SIZE, labels, indirect=True)

    # Within pytest-cov's, which ends the measurement.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        if not session.items or config.option.collectonly:
            return (yield)
        marked = list(filter(is_marked, session.items))
        self._session.set_command(_rerun_words(config))
        self._setup = Setup.of(config, self._census)
        self._collectors.end_collection(self._setup, len(marked))
        _pytest_logs.share_file(config)
        capture: Any = config.pluginmanager.getplugin("capturemanager")
        with contextlib.ExitStack() as later:
            if capture is not None:
                capture.suspend_global_capture(in_=True)
            later.callback(lambda: self._end(session.testsfailed > 0))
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
            # Their hooks for the start of a session may clear what a test has made. A worker of
            # xdist does not know which tests it will get.
            for item in marked if not hasattr(config, "workerinput") else ():
                self._prepare_ranks(item)
            result = yield
            if self._doubtful_sizes and not session.testsfailed:
                self._look_for_unknown_tests(config, max(self._doubtful_sizes))
            return result

    # In the supervisor:

    def _join_cluster(self, items: list[pytest.Item]) -> None:
        self._items = list(items)
        _emulation.import_what_ranks_would()
        try:
            self._of_slot = self._supervisor.start(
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

    def _for_current_test(self, case: _core.Case) -> _core.Case:
        item = self._current
        assert item is not None
        case.name = item.nodeid
        file = os.path.relpath(item.path, item.config.invocation_params.dir)
        case.filter = "::".join([file, *item.nodeid.split("::")[1:]])
        case.file, case.line = place(item)
        return case

    def _run(
        self, server: ForkServer, case: _core.Case, of_ranks: Sequence[int] = ()
    ) -> _core.Report:
        report = self._supervisor.run(server, case, of_ranks)
        # pytest shows nothing of a test that a signal ends.
        if report.failed and report.message.startswith("Interrupted"):
            print(report.text)
        server.run.pass_signal_on(case.name)
        return report

    def _note(self, report: _core.Report) -> None:
        assert self._current is not None
        note(self._current, report)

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
            return self._run(self._of_slot, case)
        wanted = Wanted.of(item, self._census)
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
            return self._run(self._fresh, case, servers)

    def _run_on_ranks(self, item: pytest.Item) -> None:
        def run(case: _core.Case) -> _core.Report:
            self._note(report := self._run_marked(item, self._for_current_test(case)))
            return report

        conclude(item, map(run, self._cases_of(item)))

    def _look_for_unknown_tests(self, config: pytest.Config, size: int) -> None:
        """With all GPUs, so that a test that is only for smaller machines does not count."""
        case = self._spawned_case(size, 1)
        case.gpus = self._all_gpus_for(case)
        report_unknown_tests(config, self._run_wanted(None, case))

    def _spawned_case(self, ranks: int, gpus: int) -> _core.Case:
        options: list[Option] = [("WorldSizes", [ranks], [], 0.0), ("Gpus", [gpus], [], 0.0)]
        return self._for_current_test(self._session.cases_of_test(options)[0])

    def _run_spawned(self, case: _core.Case) -> _core.Report:
        report = self._run(self._fresh, case)
        self._note(report)
        # The test may expect an exception of its processes, and nothing else.
        if report.failed and not _spawn.may_be_expected(report):
            self._findings.append(report)
        return report

    def _fail_for_findings(self, ends_test: bool) -> None:
        if (report := self._session.end_part(ends_test)) is not None:
            self._note(report)
            self._findings += [report] if report.failed else []
        if ends_test and (report := _children.unnoticed_failure()):
            self._findings.append(report)
        findings, self._findings = self._findings, []
        if findings:
            raise Failure(*findings) from None

    def _checked(self, ends_test: bool) -> Generator[None, None, None]:
        if in_rank():
            return (yield)
        try:
            yield
        except _spawn.SpawnFailure as failure:
            self._fail_for_findings(False)
            raise Failure(failure.report) from None
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                self._fail_for_findings(False)
            raise
        self._fail_for_findings(ends_test)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._current = item
        self._session.set_place(item.nodeid, *place(item))
        return (yield from self._checked(False))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if in_rank():
            _rank.offer_debugger(str(item.path))
        return (yield from self._checked(True))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        yield from self._checked(False)
        if not in_rank():
            unjoined = _spawn.join_the_rest()
            self._findings += [failure.report for failure in unjoined]
            self._fail_for_findings(False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if in_rank():
            tell_of_failure(call, report)
        elif (
            call.excinfo is not None
            and isinstance(call.excinfo.value, Failure)
            and (crash := getattr(report.longrepr, "reprcrash", None))
        ):
            crash.message = call.excinfo.value.headline
        return report
