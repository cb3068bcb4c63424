"""Runs a script: on ranks as torchrun would, or once, with ranks for its calls of mp.spawn()."""

import atexit
import builtins
import importlib.util
import os
import runpy
import shutil
import signal
import sys
import threading
import time
from types import ModuleType
from typing import NoReturn

from . import _children, _core, _frames, _prompt, _rank, _spawn
from ._command_line import CommandLine
from ._session import ForkServer, Option, Supervisor


def _run_as_main(line: CommandLine, on_rank: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv = line.program[line.is_module :]
    if on_rank:
        _rank.vary_addresses()
    if line.is_module:
        spec = importlib.util.find_spec(line.target) if on_rank else None
        if spec is not None and spec.origin is not None:
            _rank.offer_debugger(spec.origin)
        runpy._run_module_as_main(line.target)  # type: ignore[attr-defined]
        return
    main.__file__ = os.path.abspath(line.target)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(line.target))
    with open(line.target, "rb") as file:
        code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
    if on_rank:
        _rank.offer_debugger(main.__file__)
    exec(code, vars(main))


def _command() -> list[str]:
    """One that starts this Python wherever it is pasted."""
    name = os.path.basename(sys.executable)
    return [name if shutil.which(name) == sys.executable else sys.executable, "-m", "ranktest"]


class Script:
    _server: ForkServer

    def __init__(self, line: CommandLine, session: _core.Session, gpus: int) -> None:
        self._line = line
        self._name = os.path.basename(line.target)
        self._session = session
        self._supervisor = Supervisor(session)
        session.set_command(_command())
        self._gpus = gpus
        self._failed = False
        self._has_spawned = False
        advice = "Run the script with --gpus {} and no -n."
        _spawn.take_over(gpus, self._spawned_case, self._run_spawned, advice)

    def _cases(self, *options: tuple[str, int]) -> list[_core.Case]:
        own: list[Option] = [(name, [number], [], 0.0) for name, number in options]
        cases = self._session.cases_of_script(self._name, own)
        for case in cases:
            case.file = os.fsencode(self._line.target)
        return cases

    def _show(self, case: _core.Case, report: _core.Report) -> None:
        sys.stdout.flush()
        self._session.show(case, report)
        self._failed = self._failed or report.failed or report.skipped

    def _pass_signal_on(self, case: _core.Case) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        handler = signal.getsignal(signal.SIGINT)
        if handler is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._server.run.pass_signal_on(case.name)
        signal.signal(signal.SIGINT, handler)

    def _body(self, _case: _core.Case) -> None:
        _run_as_main(self._line, on_rank=True)

    def be_started_rank(self) -> NoReturn:
        """Under --ranktest_launch=spawn."""
        console = _prompt.Console(0, 1)
        _rank.run(_rank.Inheritance(console, None, False, False, set(), True), self._body)

    def run_on_ranks(self) -> int:
        cases = self._cases()
        self._session.begin_results(self._name)
        interpreter = [sys.executable, "-m", "ranktest"]
        self._server = self._supervisor.start(self._body, is_fresh=True, interpreter=interpreter)
        if self._session.on_cluster and (
            (status := self._server.run.join_cluster([self._name])) is not None
        ):
            return int(status)
        for case in cases:
            self._show(case, self._supervisor.run(self._server, case))
            self._pass_signal_on(case)
        self._supervisor.end(self._failed)
        return int(self._failed)

    def _spawned_case(self, ranks: int, gpus: int) -> _core.Case:
        return self._cases(("WorldSizes", ranks), ("Gpus", gpus))[0]

    def _run_spawned(self, case: _core.Case) -> _core.Report:
        self._has_spawned = True
        report = self._supervisor.run(self._server, case)
        # The script may expect an exception of its processes. Then it is shown if that escapes.
        if not report.failed or not _spawn.may_be_expected(report):
            self._show(case, report)
        self._pass_signal_on(case)
        return report

    def run_once(self) -> int:
        (own,) = self._cases(("WorldSizes", 1))
        self._session.begin_results(self._name)
        self._session.set_place(self._name, own.file, 0)
        self._server = self._supervisor.start(self._body, is_fresh=True)
        _children.watch_processes()
        _children.refuse_peers("Run the script with -n {}, and it will find itself started.")
        error: BaseException | None = None
        start = time.monotonic()
        try:
            _run_as_main(self._line, on_rank=False)
        except _spawn.SpawnFailure as failure:
            if _spawn.may_be_expected(failure.report):
                self._show(failure.case, failure.report)
        except SystemExit as leaving:
            error = leaving if leaving.code else None
        except Exception as other:
            error = other
        threading._shutdown()  # type: ignore[attr-defined]
        for unjoined in _spawn.join_the_rest():
            self._show(unjoined.case, unjoined.report)
        atexit._run_exitfuncs()
        report = self._session.end_part(error is None and not self._failed)
        if error is not None and not (report and report.failed):
            file, line = _frames.place_of(error) or (own.file, 0)
            report = _core.Report(os.fsencode(file), line, "\n".join(_frames.describe(error)))
        elif report is None or not report.failed:
            report = _children.unnoticed_failure() or report
        if report is not None or not self._has_spawned:
            report = report or _core.Report()
            report.duration = time.monotonic() - start
            self._show(own, report)
        self._supervisor.end(self._failed)
        return int(self._failed)
