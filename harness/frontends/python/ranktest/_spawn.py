"""torch.multiprocessing.spawn() outside ranks: each call is a case, and its processes the ranks.

As in multiprocessing, the function and its arguments are pickled, and each rank imports the
script anew.
"""

import io
import multiprocessing
import multiprocessing.resource_sharer
import multiprocessing.spawn
import os
import pickle
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from multiprocessing import context, reduction
from typing import NoReturn

import torch

from . import _core, _coverage, _rank, in_rank

_MARK = "spawn:"


class SpawnFailure(Exception):
    """The case has failed. Its two kinds are what a program that expects that catches."""

    case: _core.Case
    report: _core.Report


class _Raised(torch.multiprocessing.ProcessRaisedException, SpawnFailure):
    pass


class _Exited(torch.multiprocessing.ProcessExitedException, SpawnFailure):
    pass


def may_be_expected(report: _core.Report) -> bool:
    """Whether torch's own spawn() would have raised too. Any other failure cannot be caught."""
    return report.causes <= {"assertion", "exit", "crash"}


def _failure_of(case: _core.Case, report: _core.Report) -> SpawnFailure:
    first = min(report.culprits, default=0)
    failure: SpawnFailure = _Raised(report.text, first, 0)
    if end := re.match(r"(?:Exit|Crash): .*?(?:status (\d+)|died of (SIG\w+))", report.message):
        code = int(end[1]) if end[1] else -signal.Signals[end[2]]
        failure = _Exited(report.text, first, 0, code, end[2])
    failure.case, failure.report = case, report
    return failure


class _Parent:
    """What multiprocessing asks of the Popen that it pickles for. A rank fetches descriptors."""

    DupFd = multiprocessing.resource_sharer.DupFd

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor


class _Partial:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotImplementedError(f"ranktest: {name}, of what spawn() returns, is not emulated.")


class _Process(_Partial):
    """As one of multiprocessing's. All of a case end together."""

    def __init__(self, result: Future[None]) -> None:
        self._result = result

    def join(self, timeout: float | None = None) -> None:
        wait([self._result], timeout)

    def is_alive(self) -> bool:
        return not self._result.done()

    @property
    def exitcode(self) -> int | None:
        return None if self.is_alive() else int(self._result.exception() is not None)


class _Context(_Partial):
    """As torch's ProcessContext."""

    def __init__(self, result: Future[None], count: int) -> None:
        self.result = result
        self.processes = [_Process(result)] * count
        _unjoined.append(self)

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        if not wait([self.result], timeout).done:
            return False
        if self in _unjoined:
            _unjoined.remove(self)
            self.result.result()
        return True


_unjoined: list[_Context] = []


def join_the_rest() -> list[SpawnFailure]:
    """Waits for the calls with join=False, and returns the failures that nobody has been told."""
    errors = [context.result.exception() for context in _unjoined]
    _unjoined.clear()
    for error in errors:
        if error is not None and not isinstance(error, SpawnFailure):
            raise error
    return [e for e in errors if isinstance(e, SpawnFailure) and may_be_expected(e.report)]


def _pack(function: Callable[..., object], arguments: object, gpus: int, method: str) -> bytes:
    packed = io.BytesIO()
    context.set_spawning_popen(_Parent())  # type: ignore[arg-type]
    try:
        # The second can be read only once the script has been imported.
        preparation = multiprocessing.spawn.get_preparation_data("ranktest")
        reduction.dump((dict(os.environb), gpus, method, _coverage.plan(), preparation), packed)
        reduction.dump((function, arguments), packed)
    finally:
        context.set_spawning_popen(None)
    return packed.getvalue()


def is_child(case: _core.Case) -> bool:
    return bool(case.parameter.startswith(_MARK))


def run_child(case: _core.Case) -> None:
    with open(os.path.join(case.parameter.removeprefix(_MARK), str(_core.rank())), "rb") as file:
        variables, gpus, method, coverage, preparation = pickle.load(file)
        # It has the parent's variables and GPUs, and nothing of torchrun's.
        kept = {b"GLOO_SOCKET_IFNAME": os.environb[b"GLOO_SOCKET_IFNAME"]}
        os.environb.clear()
        os.environb.update({**kept, **variables})
        if gpus % case.world_size != 0:
            os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        _rank.vary_hashes(_core.rank(), is_fork=method != "spawn")
        _coverage.begin_rank(coverage)
        _rank.vary_addresses()
        multiprocessing.spawn.prepare(preparation)
        function, arguments = pickle.load(file)
    if code := getattr(function, "__code__", None):
        _rank.offer_debugger(code.co_filename)
    function(_core.rank(), *arguments)


def take_over(
    gpus: int,
    case_for: Callable[[int, int], _core.Case],
    run: Callable[[_core.Case], _core.Report],
    advice: str,
) -> None:
    """`case_for` takes the number of ranks, and the GPUs of each. `advice` is for a rank."""

    def run_packed(case: _core.Case, packs: list[bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="ranktest-spawn-") as folder:
            for rank, pack in enumerate(packs):
                with open(os.path.join(folder, str(rank)), "wb") as file:
                    file.write(pack)
            case.parameter = _MARK + folder
            report = run(case)
        if report.failed or report.skipped:
            raise _failure_of(case, report)

    def start_processes(
        fn: Callable[..., object],
        args: object = (),
        nprocs: int = 1,
        join: bool = True,
        daemon: bool = False,
        start_method: str = "spawn",
    ) -> _Context | None:
        if in_rank():
            raise RuntimeError(
                f"ranktest: this is a rank already, and starts {nprocs} more. "
                + advice.format(nprocs)
            )
        if getattr(fn, "__module__", "").startswith("torch.distributed.elastic."):
            raise NotImplementedError(
                "ranktest: elastic_launch() is not emulated. Use mp.spawn(), or run the function "
                "as a script with -n."
            )
        # Ranks are copies from earlier, and would lack what the program has set up since.
        if start_method == "fork":
            raise NotImplementedError(
                'ranktest: start_method="fork" is not emulated. Use "spawn" or "forkserver".'
            )
        case = case_for(nprocs, -(-gpus // nprocs))
        packs = [_pack(fn, args, gpus, start_method) for _ in range(nprocs)]
        if join:
            run_packed(case, packs)
            return None
        return _Context(ThreadPoolExecutor(1).submit(run_packed, case, packs), nprocs)

    for module in ("torch.multiprocessing", "torch.multiprocessing.spawn"):
        vars(sys.modules[module])["start_processes"] = start_processes
