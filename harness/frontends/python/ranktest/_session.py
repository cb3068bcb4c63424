"""What the command and the plug-in share in the supervisor: the fork server, and running a case."""

import faulthandler
import gc
import importlib.util
import os
import random
import sys
import threading
from collections.abc import Callable

from . import _core, _prompt, _rank, _spawn
from ._coverage import RankCoverage

# A name of <ranktest/options.h>, with its numbers, its words and its seconds.
Option = tuple[str, list[int], list[str], float]


def _numpy_state() -> bytes | None:
    if importlib.util.find_spec("numpy") is None:
        return None
    return bytes(importlib.import_module("numpy.random").get_state()[1])


class Supervisor:
    """Make it as soon as torch has been imported, and before any code of the user's has run."""

    def __init__(self, session: _core.Session) -> None:
        self.session = session
        self._unseeded = random.getstate(), _numpy_state()
        self._one_case = threading.Lock()
        self._inheritance: _rank.Inheritance | None = None

    def start(
        self,
        command: list[str],
        body: Callable[[_core.Case], None],
        *,
        is_fresh: bool,
        interpreter: list[str] | None = None,
    ) -> None:
        """Starts the fork server. Each rank of a later case calls the body with that case."""
        console = _prompt.Console(os.dup(0), os.dup(1))
        inheritance = _rank.Inheritance(console, RankCoverage(), *self.session.debugging, is_fresh)
        self._inheritance = inheritance
        sys.stdout.flush()
        sys.stderr.flush()
        # Processes of their own would differ in these, unless the user's code has seeded them.
        seeded = None if random.getstate() == self._unseeded[0] else random.getstate()
        seeds_numpy = self._unseeded[1] is not None and _numpy_state() == self._unseeded[1]
        finalizers = [] if is_fresh else _rank.suspend_finalizers()
        is_forking = True
        # Its handlers would stand between a crash and the report.
        os.register_at_fork(after_in_child=lambda: faulthandler.disable() if is_forking else None)
        # Otherwise each rank's collector would touch, and so copy, every page of objects.
        gc.freeze()
        is_rank = False
        try:
            is_rank = self.session.start(command, interpreter or [], not is_fresh)
        finally:
            is_forking = False
            if not is_rank:
                gc.unfreeze()
                for finalizer in finalizers:
                    finalizer.atexit = True
        if not is_rank:
            return
        if seeded is not None:
            random.setstate(seeded)
        if seeds_numpy:
            sys.modules["numpy.random"].seed(int.from_bytes(os.urandom(4)))
        _rank.run(
            inheritance,
            lambda case: _spawn.run_child(case) if _spawn.is_child(case) else body(case),
        )

    def run(self, case: _core.Case) -> _core.Report:
        sys.stdout.flush()
        sys.stderr.flush()
        with self._one_case:
            report = self.session.run(case)
        assert self._inheritance is not None
        self._inheritance.console.take_back()
        return report

    def end(self, failed: bool) -> None:
        if self._inheritance is not None:
            self._inheritance.coverage.collect()
        with self._one_case:
            self.session.end(failed)
