"""The life of a collector, of which _collectors.py has one for each rank's number."""

import atexit
import contextlib
import gc
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NoReturn

import torch

import ranktest

from . import _core, _cuda, _frames, _rank
from ._own_collection import Collection, Setup, silenced
from ._seeds import Seeds
from ._session import Supervisor
from ._stand_in import stand_in

# It stands among a rank's variables, since imports may depend on it in the same way.
GPUS = "the number of GPUs"


@dataclass
class Order:
    setup: Setup
    rank: int
    seed: int
    variables: dict[str, str]
    forks_often: bool


def _own_frames() -> list[traceback.FrameSummary]:
    """Those that are running within a collection and are no library's, innermost first."""
    frames = reversed(traceback.extract_stack())
    within = itertools.takewhile(lambda f: (f.filename, f.name) != (__file__, "run"), frames)
    return [frame for frame in within if not _frames.is_library(frame.filename)]


def _place() -> str:
    frames = _own_frames()
    return f"{os.path.relpath(frames[0].filename)}:{frames[0].lineno}" if frames else "a module"


class Collector:
    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._collection: Collection | None = None
        self._variables_read: set[str] = set()
        self._threads: dict[threading.Thread, str] = {}

    def _exit(self, obstacle: str = "") -> NoReturn:
        # pytest ends with several collections, which would each go through all of torch.
        gc.freeze()
        try:
            # Those clean-ups may do what has led here.
            if self._collection is not None:
                collection, self._collection = self._collection, None
                collection.end()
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
    def _watching(self) -> Iterator[None]:
        def read(real: Callable[..., object], variables: object, name: object) -> object:
            if isinstance(name, str | bytes):
                self._variables_read.add(os.fsdecode(name))
            return real(variables, name)

        def start(real: Callable[..., None], thread: threading.Thread) -> None:
            # No test's code needs those of a plug-in's hooks beside it.
            if not _rank.is_bystander(thread) and any(
                frame.name == "<module>" or frame.filename.endswith("conftest.py")
                for frame in _own_frames()
            ):
                self._threads[thread] = _place()
            real(thread)

        def init(real: Callable[[], None]) -> None:
            if sys._getframe(2).f_code.co_name not in ("current_device", "get_device_properties"):
                real()

        def refusing(deed: str) -> Callable[..., None]:
            return lambda *_, **__: self._give_up(deed)

        c10d = torch.distributed.distributed_c10d
        with (
            stand_in(type(os.environ), "__getitem__", read),
            stand_in(threading.Thread, "start", start),
            stand_in(torch.cuda, "_lazy_init", init),
            stand_in(torch._C, "_cuda_getDevice", lambda _: 0),
            stand_in(torch._C, "_cuda_init", refusing("uses a GPU")),
            stand_in(c10d, "rendezvous", refusing("makes a group")),
            stand_in(c10d, "_new_process_group_helper", refusing("makes a group")),
        ):
            yield

    def run(self, owner: Supervisor, on_rank: Callable[[_core.Case, Collection], None]) -> NoReturn:
        order: Order = self._supervisor.recv()
        _rank.disown_clean_ups()
        vars(ranktest)["_core_of_rank"] = self
        owner.session.offer_gpus(int(order.variables.pop(GPUS)))
        os.environ.update(order.variables)
        _rank.vary_hashes(order.rank)
        owner.reseed_numpy()
        before, seeds = dict(os.environ), Seeds()
        # A fork of a process in which OpenMP has had threads would wait for those.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        collection = self._collection = Collection(order.setup)
        try:
            with seeds.watch(order.seed), self._watching():
                collection.collect()
            # A real rank has more, such as MASTER_PORT.
            for failure in collection.errors.values():
                if isinstance(failure, Exception):
                    raise failure
        except BaseException as error:
            self._give_up(f"raises {type(error).__name__} on rank {order.rank}")
        for thread in filter(threading.Thread.is_alive, self._threads):
            self._exit(f"{self._threads[thread]} starts a thread")
        torch.set_num_threads(threads)
        after = dict(os.environ)
        if _cuda.Counting.has_happened:
            self._variables_read.add(GPUS)

        def begin_rank(case: _core.Case) -> None:
            for name in before.keys() - after.keys():
                os.environ.pop(name, None)
            os.environ.update(after.items() - before.items())
            seeds.restore()
            on_rank(case, collection)

        server = owner.start(begin_rank, is_fresh=False, forks_often=order.forks_often)
        self._supervisor.send(self._variables_read)
        _core.send_descriptor(self._supervisor.fileno(), server.run.fork_server)
        self._supervisor.recv()
        owner.session.end(False)
        self._exit()
