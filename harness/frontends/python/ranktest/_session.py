"""What the command and the plug-in share in the supervisor: fork servers, and running a case."""

import faulthandler
import gc
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import _core, _coverage, _prompt, _rank, _spawn

# A name of <ranktest/options.h>, with its numbers, its words and its seconds.
Option = tuple[str, list[int], list[str], float]


@dataclass
class ForkServer:
    run: _core.Run
    console: _prompt.Console


class Supervisor:
    """Make it as soon as torch has been imported, and before any code of the user's has run."""

    def __init__(self, session: _core.Session) -> None:
        self.session = session
        self._numpy = importlib.util.find_spec("numpy") and importlib.import_module("numpy.random")
        self._one_case = threading.Lock()

    def reseed_numpy(self) -> None:
        """In a fork. That has given Python's own generator a new seed, and the runner torch's."""
        if self._numpy:
            self._numpy.seed(int.from_bytes(os.urandom(4)))

    def start(
        self,
        body: Callable[[_core.Case], None],
        *,
        is_fresh: bool,
        forks_often: bool = False,
        interpreter: list[str] | None = None,
    ) -> ForkServer:
        """Each rank of the server's cases is a fork from now, and calls the body with its case."""
        console = _prompt.Console(os.dup(0), os.dup(1))
        inheritance = _rank.Inheritance(
            console, _coverage.plan(), *self.session.debugging, is_fresh
        )
        sys.stdout.flush()
        sys.stderr.flush()
        finalizers = [] if is_fresh else _rank.suspend_finalizers()
        is_forking = True
        # Its handlers would stand between a crash and the report.
        os.register_at_fork(after_in_child=lambda: faulthandler.disable() if is_forking else None)
        # Otherwise each rank's collector would touch, and so copy, every page of objects.
        gc.freeze()
        is_rank = False
        try:
            run = self.session.start(interpreter or [], forks_often)
            is_rank = run is None
        finally:
            is_forking = False
            if not is_rank:
                gc.unfreeze()
                for finalizer in finalizers:
                    finalizer.atexit = True
        if run is not None:
            return ForkServer(run, console)
        self.reseed_numpy()
        _rank.run(
            inheritance,
            lambda case: _spawn.run_child(case) if _spawn.is_child(case) else body(case),
        )

    def run(
        self, server: ForkServer, case: _core.Case, of_ranks: Sequence[int] = ()
    ) -> _core.Report:
        """The ranks come from the fork servers `of_ranks`, if any are given."""
        sys.stdout.flush()
        sys.stderr.flush()
        with self._one_case:
            report = server.run.run(case, of_ranks)
        server.console.take_back()
        return report

    def end(self, failed: bool) -> None:
        """Of all its servers. A second call does nothing."""
        _coverage.collect()
        with self._one_case:
            self.session.end(failed)
