"""torch's profiler records the ops as the host calls them. No GPU has a time to take."""

import ctypes
import functools
from typing import Any

import torch

from . import _build


@functools.cache
def _start_without_cupti() -> None:
    library = ctypes.CDLL(str(_build.torch_folder() / "lib/libtorch_cpu.so"))
    if hasattr(library, "libkineto_init"):
        only_cpu = logs_errors = ctypes.c_bool(True)
        library.libkineto_init(only_cpu, logs_errors)


def add() -> None:
    profile = torch.autograd.profiler.profile
    real_init = profile.__init__

    def init(self: Any, *arguments: Any, **options: Any) -> None:
        _start_without_cupti()
        options.pop("use_cuda", None)
        real_init(self, *arguments, **{**options, "use_device": None, "use_cpu": True})

    profile.__init__ = init
