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
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from multiprocessing import context, reduction
from typing import Any

import torch

from . import _core, _rank, in_rank

_MARK = "spawn:"


class SpawnFailure(torch.multiprocessing.ProcessRaisedException):
    """The case has failed. A program that expects its processes to fail catches this."""

    def __init__(self, case: _core.Case, report: _core.Report) -> None:
        super().__init__(report.text, min(report.culprits, default=0), 0)
        self.case, self.report = case, report


class _Parent:
    """What multiprocessing asks of the Popen that it pickles for. A rank fetches descriptors."""

    DupFd = multiprocessing.resource_sharer.DupFd

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor


class _Context:
    """As torch's ProcessContext."""

    def __init__(self, result: Future[None]) -> None:
        self._result = result
        self.processes: list[object] = []

    def pids(self) -> list[int]:
        return []

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        if not wait([self._result], timeout).done:
            return False
        self._result.result()
        return True


def _pack(function: Callable[..., object], arguments: object, gpus: int) -> bytes:
    packed = io.BytesIO()
    context.set_spawning_popen(_Parent())  # type: ignore[arg-type]
    try:
        # The second can be read only once the script has been imported.
        preparation = multiprocessing.spawn.get_preparation_data("ranktest")
        reduction.dump((dict(os.environb), gpus, preparation), packed)
        reduction.dump((function, arguments), packed)
    finally:
        context.set_spawning_popen(None)
    return packed.getvalue()


def is_child(case: _core.Case) -> bool:
    return bool(case.parameter.startswith(_MARK))


def run_child(case: _core.Case) -> None:
    with open(os.path.join(case.parameter.removeprefix(_MARK), str(_core.rank())), "rb") as file:
        variables, gpus, preparation = pickle.load(file)
        # It has the parent's variables and GPUs, and nothing of torchrun's.
        kept = {b"GLOO_SOCKET_IFNAME": os.environb[b"GLOO_SOCKET_IFNAME"]}
        os.environb.clear()
        os.environb.update({**kept, **variables})
        if gpus % case.world_size != 0:
            os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        multiprocessing.spawn.prepare(preparation)
        function, arguments = pickle.load(file)
    if code := getattr(function, "__code__", None):
        _rank.offer_debugger(code.co_filename)
    function(_core.rank(), *arguments)


def refuse_peers(advice: str) -> None:
    """A rank that the script starts would have no emulated GPUs. `advice` gets their number."""
    real_init = subprocess.Popen.__init__

    def init(self: Any, args: Any, *more: Any, **options: Any) -> None:
        variables = options.get("env") or {}
        rank = variables.get("LOCAL_RANK", variables.get("RANK"))
        words = args if isinstance(args, list | tuple) else str(args).split()
        starts_python = any(os.path.basename(str(word)).startswith("python") for word in words[:1])
        if starts_python and rank is not None and not in_rank():
            size = variables.get("WORLD_SIZE", "N")
            raise RuntimeError("ranktest: this starts a rank by itself. " + advice.format(size))
        real_init(self, args, *more, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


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
            raise SpawnFailure(case, report)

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
        case = case_for(nprocs, -(-gpus // nprocs))
        packs = [_pack(fn, args, gpus) for _ in range(nprocs)]
        if join:
            run_packed(case, packs)
            return None
        return _Context(ThreadPoolExecutor(1).submit(run_packed, case, packs))

    for module in ("torch.multiprocessing", "torch.multiprocessing.spawn"):
        vars(sys.modules[module])["start_processes"] = start_processes
