"""Runs cases for the test that pytest's own process has come to."""

import os
from collections.abc import Sequence

import pytest

from . import _core
from ._pytest_rank import on_rank, place
from ._pytest_results import note
from ._session import ForkServer, Option, Supervisor

__tracebackhide__ = True


class Cases:
    _fresh: ForkServer

    def __init__(self, session: _core.Session) -> None:
        self.supervisor = Supervisor(session)
        self.current: pytest.Item | None = None

    def start_server(self) -> None:
        try:
            self._fresh = self.supervisor.start(on_rank, is_fresh=True)
        except _core.UsageError as error:
            raise pytest.UsageError(f"ranktest: {error}") from None

    def named(self, case: _core.Case) -> _core.Case:
        item = self.current
        assert item is not None
        case.name = item.nodeid
        file = os.path.relpath(item.path, item.config.invocation_params.dir)
        case.filter = "::".join([file, *item.nodeid.split("::")[1:]])
        case.file, case.line = place(item)
        return case

    def of_spawn(self, ranks: int, gpus: int) -> _core.Case:
        options: list[Option] = [("WorldSizes", [ranks], [], 0.0), ("Gpus", [gpus], [], 0.0)]
        return self.named(self.supervisor.session.cases_of_test(options)[0])

    def run(
        self, case: _core.Case, of_ranks: Sequence[int] = (), server: ForkServer | None = None
    ) -> _core.Report:
        """With no servers, its ranks are copies from before the user's code."""
        server = server or self._fresh
        report = self.supervisor.run(server, case, of_ranks)
        # pytest shows nothing of a test that a signal ends.
        if report.failed and report.message.startswith("Interrupted"):
            print(report.text)
        server.run.pass_signal_on(case.name)
        return report

    def note(self, report: _core.Report) -> None:
        assert self.current is not None
        note(self.current, report)
