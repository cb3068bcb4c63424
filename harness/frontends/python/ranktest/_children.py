"""Processes that code outside ranks starts by itself. They have no emulated GPUs."""

import functools
import multiprocessing.process
import os
import subprocess
import sys
from typing import Any

from . import _core, _frames, _plain_process, in_rank

_Process = multiprocessing.process.BaseProcess
# With the place that has started each. One leaves when the program asks for its exit code.
_unasked: dict[_Process, tuple[str, int]] = {}


def refuse_peers(advice: str) -> None:
    """Those that get the variables of a rank, or make a group. `advice` gets their number."""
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
    kind: Any = _Process
    real_init_process = kind.__init__

    def init_process(self: Any, *arguments: Any, **options: Any) -> None:
        real_init_process(self, *arguments, **options)
        self.run = functools.partial(_plain_process.run_without_groups, self)

    kind.__init__ = init_process


def watch_processes() -> None:
    """If one dies for want of a GPU and its parent does not look, the run must not pass."""
    kind: Any = _Process
    real_start, real_exitcode = kind.start, kind.exitcode

    def start(self: _Process) -> None:
        real_start(self)
        caller = sys._getframe(1)
        if not in_rank() and not _frames.is_library(caller.f_code.co_filename):
            _unasked[self] = caller.f_code.co_filename, caller.f_lineno

    def exitcode(self: _Process) -> int | None:
        code: int | None = real_exitcode.fget(self)
        if code is not None:
            _unasked.pop(self, None)
        return code

    kind.start, kind.exitcode = start, property(exitcode)


def unnoticed_failure() -> _core.Report | None:
    """Of those that have ended since the last call."""
    places = [
        place
        for one, place in list(_unasked.items())
        if not vars(one)["_closed"] and one.exitcode == 1
    ]
    if not places:
        return None
    return _core.Report(
        os.fsencode(places[0][0]),
        places[0][1],
        "A process that was started here has failed, and nothing has looked at its exitcode.\n"
        "Such a process has no emulated GPUs. Start ranks with torch.multiprocessing.spawn().",
    )
