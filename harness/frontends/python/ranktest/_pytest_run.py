"""The hooks of pytest --ranktest. _pytest_marked.py has those of marked tests.

Other tests run in pytest's own process, where their use of GPUs is checked too. The processes that
they spawn are copies from before the user's code, and so import that for themselves.
"""

import os
import re
from collections.abc import Callable, Generator
from typing import Any

import pytest

from . import _children, _core, _pytest_logs, _rank, _spawn, in_rank
from ._pytest_cases import Cases
from ._pytest_marked import MarkedTests
from ._pytest_rank import place, tell_of_failure
from ._pytest_results import Failure, is_no_report

__tracebackhide__ = is_no_report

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


class Run:
    def __init__(
        self, session: _core.Session, gpus: int, for_workers: Callable[[], dict[str, str]]
    ) -> None:
        self._session = session
        self._cases = Cases(session)
        self._marked = MarkedTests(self._cases, gpus)
        self._for_workers = for_workers
        # Reports on the current test that are yet to fail it.
        self._findings: list[_core.Report] = []
        advice = "A test that calls mp.spawn() needs no mark."
        _spawn.take_over(gpus, self._cases.of_spawn, self._run_spawned, advice)
        _children.watch_processes()

    def start_servers(self) -> None:
        """Before any code of the user's has run, and before pytest captures output."""
        if in_rank():
            return
        self._marked.start_collectors()
        self._cases.start_server()

    def _end(self, failed: bool) -> None:
        self._cases.supervisor.end(failed)
        self._marked.end()

    def begin(self, config: pytest.Config) -> None:
        if not in_rank():
            config.add_cleanup(lambda: self._end(False))
            config.pluginmanager.register(self._marked.census)

    def register(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self, "ranktest-run")
        config.pluginmanager.register(self._marked, "ranktest-marked")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """A worker cannot start itself again."""
        os.environ.update(self._for_workers())

    # Within pytest-cov's, which ends the measurement.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        if not session.items or config.option.collectonly:
            return (yield)
        self._session.set_command(_rerun_words(config))
        _pytest_logs.share_file(config)
        capture: Any = config.pluginmanager.getplugin("capturemanager")
        try:
            if capture is not None:
                capture.suspend_global_capture(in_=True)
            self._marked.take_over(session)
            result = yield
            if not session.testsfailed:
                self._marked.look_for_unknown_tests(config)
            return result
        finally:
            self._end(session.testsfailed > 0)

    def _run_spawned(self, case: _core.Case) -> _core.Report:
        report = self._cases.run(case)
        self._cases.note(report)
        # The test may expect an exception of its processes, and nothing else.
        if report.failed and not _spawn.may_be_expected(report):
            self._findings.append(report)
        return report

    def _fail_for_findings(self, ends_test: bool) -> None:
        if (report := self._session.end_part(ends_test)) is not None:
            self._cases.note(report)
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
        self._cases.current = item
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
