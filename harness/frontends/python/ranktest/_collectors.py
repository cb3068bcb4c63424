"""Each rank of a marked test imports the user's code for itself, as under torchrun.

So that this happens once and not for each test, each rank's number has a collector: a process that
collects the marked tests with that rank's variables, and whose forks are then the ranks. If the
imports do what a fork would not keep, there are no collectors, and each rank collects its one test.
"""

import contextlib
import gc
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from unittest import mock

from . import _core, _coverage, _emulation, _rank
from ._collector import GPUS, Collector, Order
from ._own_collection import Collection, Setup
from ._session import Supervisor

Variables = dict[str, str]
# With so many runs to come, it pays to give a fork server a copy of its heap in huge pages. That
# takes some 200 MB, so beyond a worker's first there are only so many in a run.
_MANY_RUNS = 32
_MOST_COPIES = 8
_SECONDS_TO_END = 60


@dataclass
class _Handle:
    """The supervisor's view of a collector."""

    channel: Connection
    variables: Variables
    read: set[str] = field(default_factory=set)
    fork_server: int = -1

    def fits(self, variables: Variables) -> bool:
        names = {"RANK", *self.read} & {*variables, *self.variables}
        return all(variables.get(name) == self.variables.get(name) for name in names)


def _variables_of(case: _core.Case, rank: int) -> Variables:
    """No port has been picked yet."""
    own = {**case.variables_of(rank), **_rank.OF_ELASTIC}
    del own["MASTER_PORT"]
    own[GPUS] = str(int(own["LOCAL_WORLD_SIZE"]) * case.gpus)
    own.update({n: os.environ[n] for n in own if n.endswith("_THREADS") and n in os.environ})
    return own


class Collectors:
    """Make it before any code of the user's has run, and before any fork server."""

    def __init__(
        self, owner: Supervisor, on_rank: Callable[[_core.Case, Collection], None]
    ) -> None:
        # What the imports do that leaves each rank to collect for itself.
        self.obstacle = ""
        self._handles: list[_Handle] = []
        self._start = time.monotonic()
        self._is_serving = False
        # Its folder must be known to all.
        _coverage.plan()
        sys.stdout.flush()
        sys.stderr.flush()
        self._origin, theirs = Pipe()
        # Python warns of the threads that numpy's BLAS has, and which look after themselves.
        with warnings.catch_warnings(action="ignore"):
            self._origin_pid = os.fork()
        if self._origin_pid != 0:
            theirs.close()
            return
        try:
            _core.set_apart()
            self._origin.close()
            with mock.patch.dict(os.environ, theirs.recv()):
                _emulation.import_what_ranks_would()
            gc.freeze()
            theirs.send(None)
            channel = Connection(_core.serve_forks(os.dup(theirs.fileno())))
            theirs.close()
            Collector(channel).run(owner, on_rank)
        finally:
            os._exit(1)

    def end_collection(self, setup: Setup, tests: int) -> None:
        """Of the supervisor, which has found so many marked tests."""
        self._setup, self._tests = setup, tests
        self._seconds_to_collect = time.monotonic() - self._start
        # Dynamo reads its settings when it is imported, and a conftest.py may have made some.
        self._variables = dict(os.environ)

    def _add(self, case: _core.Case, rank: int, variables: Variables) -> _Handle:
        if not self._is_serving:
            self._origin.send(self._variables)
            self._origin.recv()
            self._is_serving = True
        workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
        has_room = len(self._handles) * workers < _MOST_COPIES
        forks_often = has_room and self._tests * case.most_runs >= _MANY_RUNS
        handle = _Handle(Connection(_core.request_fork(self._origin.fileno())), variables)
        self._handles.append(handle)
        seed = (case.seed + rank) % 2**64
        handle.channel.send(Order(self._setup, rank, seed, variables, forks_often))
        return handle

    def _await(self, handle: _Handle, deadline: float) -> str:
        """Returns the obstacle, if there is one."""
        if not handle.channel.poll(max(0, deadline - time.monotonic())):
            return "a module takes too long"
        if isinstance(answer := handle.channel.recv(), str):
            return answer
        handle.read, handle.fork_server = answer, _core.receive_descriptor(handle.channel.fileno())
        if handle.fork_server < 0:
            raise EOFError
        return ""

    def time_for_imports(self, case: _core.Case) -> timedelta:
        """A generous one, since the ranks may all share one core."""
        return timedelta(seconds=math.ceil(3 * case.world_size * self._seconds_to_collect))

    def fork_servers(self, case: _core.Case) -> list[int]:
        """By rank, or none if the ranks must collect for themselves. They then report any error."""
        # A stage is a new start, and must have nothing from the imports of the last one.
        if self.obstacle or case.stages:
            return []
        wanted = [_variables_of(case, rank) for rank in range(case.world_size)]
        try:
            handles = [
                next((one for one in self._handles if one.fits(own)), None)
                or self._add(case, rank, own)
                for rank, own in enumerate(wanted)
            ]
            patience = case.timeout + self.time_for_imports(case)
            deadline = time.monotonic() + patience.total_seconds()
            answers = [self._await(one, deadline) for one in handles if one.fork_server < 0]
            self.obstacle = next(filter(None, answers), "")
        except (EOFError, OSError, RuntimeError):
            self.obstacle = "a module ends its process"
        if self.obstacle:
            # They may hold a port or a lock that the ranks will want.
            self.end()
        if self.obstacle or not all(map(_Handle.fits, handles, wanted)):
            return []
        return [handle.fork_server for handle in handles]

    def end(self) -> None:
        """A second call does nothing."""
        if self._origin.closed:
            return
        ready = [handle for handle in self._handles if handle.fork_server >= 0]
        try:
            for handle in ready:
                with contextlib.suppress(OSError):
                    handle.channel.send(None)
            deadline = time.monotonic() + _SECONDS_TO_END
            for handle in ready:
                handle.channel.poll(max(0, deadline - time.monotonic()))
        finally:
            self._origin.close()
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                if os.waitpid(self._origin_pid, os.WNOHANG)[0] == 0:
                    os.kill(self._origin_pid, signal.SIGTERM)
                    os.waitpid(self._origin_pid, 0)
