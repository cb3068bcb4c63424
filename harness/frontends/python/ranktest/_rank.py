"""The course of a rank, around a script, a test or a function that mp.spawn() was given."""

import atexit
import gc
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NoReturn

import ranktest

from . import _core, _coverage, _cuda, _frames, _prompt

# The threads of these modules poll, and would keep a deadlock from being proven. None makes a
# call, and whoever waits for one does so with a timeout.
_BYSTANDERS = (
    "torch.utils.data._utils.pin_memory",
    "tqdm._monitor",
    "tensorboard.summary.writer.event_file_writer",
)
_LONGEST_FOLDER_OF_SOCKETS = 80
OF_ELASTIC = {
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "ranktest",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
}


@dataclass
class Inheritance:
    """What a rank has from the supervisor."""

    console: _prompt.Console
    coverage: _coverage.Plan | None
    debugs_start: bool
    debugs_failure: bool
    debugged_ranks: set[int]
    # Whether nothing of the user's ran before the fork. The interpreter can then end as usual.
    is_fresh: bool
    modules: set[str] = field(default_factory=lambda: sys.modules.keys() - {"__main__"})


_inherited: Inheritance
# A fresh rank calls these once all ranks have finished.
after_all_ranks: list[Callable[[], None]] = []


def _is_debugged() -> bool:
    return not _inherited.debugged_ranks or _core.rank() in _inherited.debugged_ranks


def fail(error: BaseException, message: str = "", is_foreseen: bool = False) -> None:
    case = _core.own_case()
    file, line = _frames.place_of(error) or (case.file, case.line)
    exception, traceback = _frames.describe(error)
    if _inherited.debugs_failure and _is_debugged():
        _inherited.console.write(traceback + exception)
        _prompt.RankPdb().after(error)
    _core.fail(os.fsencode(file), line, message or exception, traceback, is_foreseen)


def offer_debugger(file: str) -> None:
    """Just before the user's code in that file begins."""
    if _inherited.debugs_start and _is_debugged():
        _prompt.RankPdb().stop_in(file)


def _status_of(leaving: SystemExit) -> int:
    if leaving.code is None or isinstance(leaving.code, int):
        return leaving.code or 0
    print(leaving.code, file=sys.stderr)
    return 1


def is_bystander(thread: threading.Thread) -> bool:
    code = getattr(thread, "_target", None) or type(thread)
    return getattr(code, "__module__", "") in _BYSTANDERS


def _exempt_bystanders() -> None:
    real_start = threading.Thread.start

    def start(self: threading.Thread) -> None:
        is_exempt = is_bystander(self)
        real_start(self)
        if is_exempt:
            _core.exempt_thread(self.native_id or 0)

    threading.Thread.start = start  # type: ignore[method-assign]


def suspend_finalizers() -> list[Any]:
    """For the supervisor, while it forks. Returns those that are no longer due at exit."""
    due = [one for one in vars(weakref.finalize)["_registry"].copy() if one.atexit]
    for finalizer in due:
        finalizer.atexit = False
    return due


def disown_clean_ups() -> None:
    """Those that are due at exit are the supervisor's."""
    atexit._clear()
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    utilities: Any = multiprocessing.util
    utilities._finalizer_registry.clear()
    multiprocessing.process._children = set()  # type: ignore[attr-defined]
    atexit.register(utilities._exit_function)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()


class _ThawIfNeeded:
    """Python drops it while it ends, after the user's modules.

    Collecting torch's frozen objects would take each rank a second. That is needed only if one of
    them still holds the globals of the user's, among which may be a file that is not yet written.
    """

    class _Mark:
        pass

    def __init__(self) -> None:
        self._thaw = gc.unfreeze
        self._marks = []
        for module in map(sys.modules.get, sys.modules.keys() - _inherited.modules):
            own = vars(module) if isinstance(module, ModuleType) else {}
            if not _frames.is_library(str(own.get("__file__") or "<none>")):
                self._marks.append(weakref.ref(own.setdefault("__ranktest__", self._Mark())))

    def __del__(self) -> None:
        if [mark for mark in self._marks if mark()]:
            self._thaw()


def _finish(finalizes: bool) -> NoReturn:
    _flush()
    _coverage.end_rank()
    if finalizes:
        for clean_up in after_all_ranks:
            atexit.register(clean_up)
        globals()["_last"] = _ThawIfNeeded()
    _core.finish(finalizes)


def vary_hashes(rank: int, is_fork: bool = False) -> None:
    """As they would vary in a new interpreter with today's variables, or else in a fork."""
    has_seed = os.environ.get("PYTHONHASHSEED", "") not in ("", "random")
    _core.vary_hashes(rank, not is_fork and not has_seed, not is_fork)


def vary_addresses() -> None:
    """Those of new objects, as in a new interpreter. Call it just before the user's imports."""
    _core.set_objects_apart()
    # It drops the lists, dicts and tuples that Python keeps for reuse.
    gc.collect()


def _begin() -> None:
    ranktest._core_of_rank = _core
    variables = dict(entry.split(b"=", 1) for entry in _core.environment())
    # The process has them already, and only Python's copy is old.
    copy: dict[bytes, bytes] = vars(os.environb)["_data"]
    copy.clear()
    copy.update(variables)
    os.environ.update(OF_ELASTIC)
    # As under python -u, which torchrun uses.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if not _inherited.is_fresh:
        disown_clean_ups()
    # The sockets of multiprocessing then go with the case, also if the rank is killed.
    if len(folder := _core.scratch_dir()) < _LONGEST_FOLDER_OF_SOCKETS and os.path.isdir(folder):
        vars(multiprocessing.current_process())["_config"]["tempdir"] = os.fsdecode(folder)
    _cuda.begin_rank()
    _prompt.take_breakpoints(_inherited.console)
    _exempt_bystanders()
    _coverage.begin_rank(_inherited.coverage)
    _core.join()
    # A stage is a new start, too.
    vary_hashes(_core.rank() + _core.stage())


def run(inherited: Inheritance, body: Callable[[_core.Case], None]) -> NoReturn:
    """Calls the body with the rank's case, and ends the process."""
    global _inherited
    _inherited = inherited
    own, real_exit = os.getpid(), os._exit

    def exit_at_once(status: int) -> NoReturn:
        if status == 0 and os.getpid() == own:
            _finish(False)
        real_exit(status)

    try:
        _begin()
        os._exit = exit_at_once
        body(_core.own_case())
        status = 0
    except SystemExit as leaving:
        status = _status_of(leaving)
        if status % 256 != 0 and os.getpid() == own:
            frames = [
                (f.name, os.fsencode(f.filename), f.lineno or 0)
                for f in _frames.own_frames(leaving)
            ]
            _core.fail_by_exit(status, frames)
            _flush()
            real_exit(status)
    except BaseException as error:
        status = 1
        fail(error) if os.getpid() == own else sys.excepthook(*sys.exc_info())
    if os.getpid() != own:
        _flush()
        real_exit(status)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _finish(inherited.is_fresh)
