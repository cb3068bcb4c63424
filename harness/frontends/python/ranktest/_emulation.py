"""Imports torch with the emulated GPUs in it.

torch gets the C functions of a CUDA build while it is being imported. So torch.cuda and
torch.distributed run their own Python, on a build with or without CUDA.
"""

import contextlib
import ctypes
import gc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _build, _core, _frames
from ._restart import UsageError


class _BeforeImports:
    """A finder of modules that finds none, and takes a step before each of some."""

    def __init__(self, steps: dict[str, Callable[[], object]]) -> None:
        self._steps = steps

    def find_spec(self, name: str, *_: object) -> None:
        if step := self._steps.pop(name, None):
            step()


def _load_device(file: Path) -> None:
    """It must come after torch's libraries, and before anything asks those about CUDA."""
    ctypes.CDLL(str(_build.torch_folder() / "lib/libtorch_python.so"))
    spec = importlib.util.spec_from_file_location("_ranktest_torch", file)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _after(module: str, function: str) -> Callable[[], object]:
    """Those modules import torch, and so cannot be imported before their step."""
    return lambda: getattr(importlib.import_module(module, __package__), function)()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Nearly all that these imports make stays, and no code of the user's runs meanwhile."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def import_torch() -> None:
    if "torch" in sys.modules:
        raise UsageError(
            "torch was imported before ranktest, and then cannot get the emulated GPUs. Look for a "
            "sitecustomize module, a .pth file or a plug-in given with -p that imports it."
        )
    file = _build.module_for_torch()
    _core.watch_python(_frames.folders())
    finder = _BeforeImports(
        {
            "torch._C": lambda: _load_device(file),
            "torch.cuda": _after("._cuda", "add_functions"),
            "torch.distributed.constants": _after("._groups", "add_nccl"),
        }
    )
    sys.meta_path.insert(0, finder)
    try:
        import torch  # noqa: F401
    finally:
        sys.meta_path.remove(finder)

    from . import _compile, _cuda, _data_parallel, _groups, _profiler, _storage

    _cuda.finish()
    _data_parallel.add()
    _groups.finish()
    _compile.add()
    _profiler.add()
    _storage.add()


@_without_collections()
def import_what_ranks_would() -> None:
    """Every optimizer imports Dynamo, which takes as long as torch itself."""
    # init_process_group() drops these caches, which is dearer in a fork.
    importlib.import_module("torch._dynamo").trace_rules.clear_lru_cache()
    # Of the calls that wait for the first use of a GPU, this one only defines two ops.
    queue = sys.modules["torch.cuda"]._queued_calls
    for entry in [one for one in queue if one[0].__name__ == "_register_triton_kernels"]:
        queue.remove(entry)
        entry[0]()
