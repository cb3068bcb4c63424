"""Each rank of a marked test imports the user's code for itself, as under torchrun.

So that this happens once and not for each test, each rank's number has a collector: a process that
collects the marked tests with that rank's variables, and whose forks are then the ranks. If the
imports do what a fork would not keep, there are no collectors, and each rank collects its one test.
"""

import atexit
import contextlib
import gc
import itertools
import math
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn
from unittest import mock

import torch

import ranktest

from . import _core, _coverage, _emulation, _frames, _rank
from ._own_collection import GPUS_OF_RANK, Collection, Setup, silenced
from ._seeds import Seeds
from ._session import Supervisor

Variables = dict[str, str]
# With so many runs to come, it pays to give a fork server a copy of its heap in huge pages. That
# takes some 200 MB, so beyond a worker's first there are only so many in a run.
_MANY_RUNS = 32
_MOST_COPIES = 8
_SECONDS_TO_END = 60


@dataclass
class _Order:
    setup: Setup
    files: list[str]
    rank: int
    seed: int
    variables: Variables
    forks_often: bool


@contextlib.contextmanager
def _noting_reads(names: set[str]) -> Iterator[None]:
    kind: Any = type(os.environ)
    real = kind.__getitem__

    def read(self: object, name: Any) -> object:
        if isinstance(name, str | bytes):
            names.add(os.fsdecode(name))
        return real(self, name)

    with mock.patch.object(kind, "__getitem__", read):
        yield


def _own_frames() -> list[traceback.FrameSummary]:
    """Those that are running within a collection and are no library's, innermost first."""
    frames = reversed(traceback.extract_stack())
    within = itertools.takewhile(lambda f: (f.filename, f.name) != (__file__, "run"), frames)
    return [frame for frame in within if not _frames.is_library(frame.filename)]


def _place() -> str:
    frames = _own_frames()
    return f"{os.path.relpath(frames[0].filename)}:{frames[0].lineno}" if frames else "a module"


@contextlib.contextmanager
def _noting_threads(places: dict[threading.Thread, str]) -> Iterator[None]:
    """Not those of a plug-in's hooks, which no test's code needs beside it."""
    real = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        if not _rank.is_bystander(thread) and any(
            frame.name == "<module>" or frame.filename.endswith("conftest.py")
            for frame in _own_frames()
        ):
            places[thread] = _place()
        real(thread)

    with mock.patch.object(threading.Thread, "start", start):
        yield


class _Collector:
    """Within that process."""

    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor

    def _exit(self, obstacle: str = "") -> NoReturn:
        try:
            with silenced():
                atexit._run_exitfuncs()
            # Even with none, since a child of the user's may hold the channel open.
            self._supervisor.send(obstacle)
        finally:
            os._exit(0)

    def _give_up(self, deed: str) -> NoReturn:
        """It raises nothing, since the user's code might catch that and go on."""
        self._exit(f"{_place()} {deed}")

    def __getattr__(self, name: str) -> NoReturn:
        """It stands for ranktest's functions of a rank."""
        self._give_up(f"calls ranktest.{name}()")

    @contextlib.contextmanager
    def _without_gpus_and_groups(self) -> Iterator[None]:
        real_init = torch.cuda._lazy_init

        def init() -> None:
            if sys._getframe(1).f_code.co_name not in ("current_device", "get_device_properties"):
                real_init()

        def refusing(deed: str) -> Callable[..., None]:
            return lambda *_, **__: self._give_up(deed)

        c10d = torch.distributed.distributed_c10d
        with (
            mock.patch.object(torch.cuda, "_lazy_init", init),
            mock.patch.object(torch._C, "_cuda_getDevice", lambda: 0),
            mock.patch.object(torch._C, "_cuda_init", refusing("uses a GPU")),
            mock.patch.object(c10d, "rendezvous", refusing("makes a group")),
            mock.patch.object(c10d, "_new_process_group_helper", refusing("makes a group")),
        ):
            yield

    def run(self, owner: Supervisor, on_rank: Callable[[_core.Case, Collection], None]) -> NoReturn:
        order: _Order = self._supervisor.recv()
        _rank.disown_clean_ups()
        vars(ranktest)["_core_of_rank"] = self
        os.environ.update(order.variables)
        _rank.vary_hashes(order.rank)
        owner.reseed_numpy()
        before, seeds, read = dict(os.environ), Seeds(), set[str]()
        # A fork of a process in which OpenMP has had threads would wait for those.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        started: dict[threading.Thread, str] = {}
        try:
            with (
                seeds.watch(order.seed),
                self._without_gpus_and_groups(),
                _noting_reads(read),
                _noting_threads(started),
            ):
                collection = Collection(order.setup, order.files)
        except BaseException as error:
            self._give_up(f"raises {type(error).__name__} on rank {order.rank}")
        for thread in filter(threading.Thread.is_alive, started):
            self._exit(f"{started[thread]} starts a thread")
        torch.set_num_threads(threads)
        after = dict(os.environ)

        def begin_rank(case: _core.Case) -> None:
            for name in before.keys() - after.keys():
                os.environ.pop(name, None)
            os.environ.update(after.items() - before.items())
            seeds.restore()
            on_rank(case, collection)

        server = owner.start(begin_rank, is_fresh=False, forks_often=order.forks_often)
        self._supervisor.send(read)
        _core.send_descriptor(self._supervisor.fileno(), server.run.fork_server)
        ends_run = self._supervisor.recv()
        owner.session.end(False)
        # Its hooks may remove what the supervisor and other ranks still need.
        if ends_run:
            collection.end()
        self._exit()


@dataclass
class _Handle:
    """The supervisor's view of a collector."""

    channel: Connection
    variables: Variables
    read: set[str] = field(default_factory=set)
    fork_server: int = -1

    def fits(self, of_stages: list[Variables]) -> bool:
        names = {"RANK", *self.read}
        return all(
            own.get(name) == self.variables.get(name)
            for own in of_stages
            for name in names & {*own, *self.variables}
        )


def _variables_of(case: _core.Case, rank: int) -> list[Variables]:
    """For each stage. No port has been picked yet."""
    of_stages = [{**own, **_rank.OF_ELASTIC} for own in case.variables_of(rank)]
    for own in of_stages:
        del own["MASTER_PORT"]
        own[GPUS_OF_RANK] = str(int(own["LOCAL_WORLD_SIZE"]) * case.gpus)
        own.update({n: os.environ[n] for n in own if n.endswith("_THREADS") and n in os.environ})
    return of_stages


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
            _Collector(channel).run(owner, on_rank)
        finally:
            os._exit(1)

    def end_collection(self, setup: Setup, files: list[str], tests: int) -> None:
        """Of the supervisor, which has found so many marked tests in these files."""
        self._setup, self._files, self._tests = setup, files, tests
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
        handle.channel.send(_Order(self._setup, self._files, rank, seed, variables, forks_often))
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
        if self.obstacle:
            return []
        wanted = [_variables_of(case, rank) for rank in range(case.world_size)]
        try:
            handles = [
                next((one for one in self._handles if one.fits(of_stages[:1])), None)
                or self._add(case, rank, of_stages[0])
                for rank, of_stages in enumerate(wanted)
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
                    handle.channel.send(not self.obstacle)
            deadline = time.monotonic() + _SECONDS_TO_END
            for handle in ready:
                handle.channel.poll(max(0, deadline - time.monotonic()))
        finally:
            self._origin.close()
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                if os.waitpid(self._origin_pid, os.WNOHANG)[0] == 0:
                    os.kill(self._origin_pid, signal.SIGTERM)
                    os.waitpid(self._origin_pid, 0)
