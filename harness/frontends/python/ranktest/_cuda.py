"""The C functions under torch.cuda, from those that torch has for any accelerator."""

import ctypes
import os
import sys
import uuid
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import _ranktest_torch as device
import torch

from . import _refusal

_C = torch._C
_emulator = ctypes.CDLL(None)


class _State:
    is_fork = False  # Of a rank or of the supervisor, whose GPUs are of no use here.
    is_bad_fork = False  # That process had already used them, so CUDA itself would refuse.
    priorities: dict[tuple[int, int], int] = {}


class Counting:
    """Of the GPUs. torch does that too when it first uses one."""

    has_happened = False


def _count() -> int:
    Counting.has_happened |= sys._getframe(1).f_code.co_name != "is_available"
    return int(device.device_count())


def _gpu(index: int | None = None) -> torch.device:
    return torch.device("cuda", index)


def _nothing(*_: object, **__: object) -> None:
    """For what tunes a real GPU, or records what no test looks at."""


class _Stream(torch._C.Stream):
    def __new__(cls, priority: int = 0, stream_ptr: int | None = None, **ids: int) -> Self:
        if stream_ptr is not None:
            ids = {"stream_id": stream_ptr, "device_index": _device(), "device_type": 1}
        stream: Self = (
            super().__new__(cls, **ids) if ids else super().__new__(cls, _gpu(), priority=priority)
        )
        if not ids:
            _State.priorities[stream.device_index, stream.stream_id] = min(priority, 0)
        return stream

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @property
    def priority(self) -> int:
        return _State.priorities.get((self.device_index, self.stream_id), 0)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def query(self) -> bool:
        return bool(device.query_stream(self.stream_id, self.device_index))

    def synchronize(self) -> None:
        device.synchronize_stream(self.stream_id, self.device_index)


class _Event(torch._C.Event):
    def __new__(cls, enable_timing: bool = False, **_: bool) -> Self:
        event: Self = super().__new__(cls, _gpu(), enable_timing=enable_timing)
        return event

    @property
    def cuda_event(self) -> int:
        return int(self.event_id)

    def query(self) -> bool:
        return bool(device.query_event(self))

    def elapsed_time(self, end: object) -> float:
        if not isinstance(end, _C.Event):
            raise TypeError(f"elapsed_time() takes an Event, not a {type(end).__name__}")
        return float(device.elapsed_time(self, end))

    ipc_handle = from_ipc_handle = _refusal.function("CUDA's IPC")


def _properties(index: int) -> SimpleNamespace:
    same = {"is_integrated": 0, "is_multi_gpu_board": 0, "pci_domain_id": 0, "pci_device_id": 0}
    own = {"uuid": uuid.UUID(int=index + 1), "pci_bus_id": index + 1, **device.properties_of(index)}
    return SimpleNamespace(**own, **same, gcnArchName=own["name"])


def _init() -> None:
    if _State.is_fork:
        _refusal.refuse("a GPU in a process that multiprocessing or os.fork() has made")
    if device.device_count() == 0:
        raise RuntimeError("No CUDA GPUs are available")

    def add_generators() -> None:
        gpus = range(device.device_count())
        torch.cuda.default_generators = tuple(map(_C._accelerator_getDefaultGenerator, gpus))

    # Not now: asking for one would enter _lazy_init() again, which holds its lock.
    torch.cuda._queued_calls.insert(0, (add_generators, []))


def _device() -> int:
    return int(_C._accelerator_getDeviceIndex())


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else int(_C._accelerator_exchangeDevice(index))


def _current_stream(index: int) -> tuple[int, int, int]:
    stream = _C._accelerator_getStream(_device() if index < 0 else index)
    return stream.stream_id, stream.device_index, stream.device_type


def _memory_stats(index: int) -> dict[str, Any]:
    """With zeros for what only CUDA's own allocator counts."""
    stats = dict(_C._accelerator_getDeviceStats(index))
    zeros = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)
    for name in ("oversize_allocations", "oversize_segments"):
        stats.setdefault(name, zeros)
    for name in ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes"):
        stats.setdefault(name, dict.fromkeys(("all", "small_pool", "large_pool"), zeros))
    return {"num_alloc_retries": 0, "num_ooms": 0, "max_split_size": -1, **stats}


def _functions() -> dict[str, Callable[..., object]]:
    """Those of torch._C whose names begin with _cuda_."""
    idle = (
        "emptyCache ipc_collect sleep getArchFlags clearCublasWorkspaces "
        "set_cudnn_benchmark_limit attach_out_of_memory_observer"
    )
    return {
        "init": _init,
        "isInBadFork": lambda: _State.is_bad_fork,
        "getDeviceCount": _count,
        "getDevice": _C._accelerator_getDeviceIndex,
        "setDevice": _C._accelerator_setDeviceIndex,
        # Dynamo needs two objects.
        "exchangeDevice": _exchange_device,
        "maybeExchangeDevice": lambda index: _exchange_device(index),
        "hasPrimaryContext": lambda _: torch.cuda.is_initialized(),
        "canDeviceAccessPeer": lambda one, other: one != other,
        "synchronize": lambda: _C._accelerator_synchronizeDevice(_device()),
        "getCurrentStream": _current_stream,
        "getCurrentRawStream": lambda index: _current_stream(index)[0],
        "getDefaultStream": lambda index: (0, *_current_stream(index)[1:]),
        "getStreamFromExternal": lambda handle, index: (handle, *_current_stream(index)[1:]),
        "setStream": lambda **ids: _C._accelerator_setStream(_C.Stream(**ids)),
        "isCurrentStreamCapturing": lambda: False,
        "memoryStats": _memory_stats,
        "resetPeakMemoryStats": _C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": _C._accelerator_resetAccumulatedStats,
        "getMemoryFraction": device.memory_fraction,
        "setMemoryFraction": device.set_memory_fraction,
        "getAllocatorBackend": lambda: "native",
        "cudaCachingAllocator_is_enabled": lambda: True,
        "isHistoryEnabled": lambda: False,
        "getCompiledVersion": lambda: 13000,
        "get_sync_debug_mode": device.sync_debug_mode,
        "set_sync_debug_mode": device.set_sync_debug_mode,
        "get_cudnn_benchmark_limit": lambda: 10,
        "get_conv_benchmark_empty_cache": lambda: False,
        **dict.fromkeys(idle.split(), _nothing),
    }


def _can_attend(kernel: str) -> Callable[[object, bool], bool]:
    def can_use(call: object, says_why: bool) -> bool:
        obstacle = device.obstacle_to_attention(getattr(_C._SDPBackend, kernel), call)
        if obstacle and says_why:
            warnings.warn(f"{kernel} cannot be used. {obstacle}", stacklevel=3)
        return not obstacle

    return can_use


class _Library(SimpleNamespace):
    """A part of torch._C, of which only the given functions are emulated."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return _refusal.function(name)


def _missing(name: str) -> object:
    if not name.startswith("_cuda_"):
        raise AttributeError(f"module 'torch._C' has no attribute '{name}'")
    return vars(_C).setdefault(name, _refusal.kind(name, f"torch._C.{name}"))


def add_functions() -> None:
    """Just before torch.cuda is imported."""
    for name in [
        name for name in vars(_C) if name.startswith(("_cuda_", "_nccl_")) or name == "_cudnn"
    ]:
        delattr(_C, name)
        sys.modules.pop(f"torch._C.{name}", None)
    vars(_C).update({f"_cuda_{name}": function for name, function in _functions().items()})
    vars(_C).update(
        __getattr__=_missing,
        _CudaStreamBase=_Stream,
        _CudaEventBase=_Event,
        _CUDAGraph=_refusal.kind("_CUDAGraph", "a CUDA graph"),
        _graph_pool_handle=_refusal.function("a CUDA graph"),
        _MemPool=_refusal.kind("_MemPool", "a memory pool"),
        _host_emptyCache=_nothing,
        _nccl_version=lambda: 2 << 32 | 28 << 16,
        _nccl_version_suffix=lambda: b"",
        _cudart=_Library(
            cudaMemGetInfo=_C._accelerator_getMemoryInfo,
            cudaHostRegister=lambda address, size, flags: _emulator.cudaHostRegister(
                ctypes.c_void_p(address), ctypes.c_size_t(size), flags
            ),
            cudaHostUnregister=lambda address: _emulator.cudaHostUnregister(
                ctypes.c_void_p(address)
            ),
            cudaProfilerStart=lambda: 0,
            cudaProfilerStop=lambda: 0,
            cudaError=SimpleNamespace(success=0),
        ),
        _nvtx=_Library(
            rangePushA=lambda text: _emulator.nvtxRangePushA(text.encode()),
            rangePop=lambda: _emulator.nvtxRangePop(),
            rangeStartA=lambda _: 0,
            rangeEnd=_nothing,
            markA=_nothing,
        ),
        _can_use_flash_attention=_can_attend("FLASH_ATTENTION"),
        _can_use_mem_efficient_attention=_can_attend("EFFICIENT_ATTENTION"),
        _can_use_cudnn_attention=_can_attend("CUDNN_ATTENTION"),
        _is_flash_attention_available=lambda: True,
        _accelerator_getAccelerator=lambda: _gpu(),
        _has_cudnn=False,
        # Until torch._native has been imported, which would put in kernels for real GPUs.
        _has_cuda=False,
    )


def _after_fork() -> None:
    _State.is_fork = True
    _State.is_bad_fork = _State.is_bad_fork or torch.cuda._initialized
    device.forget_init()


def _allow_legacy_types() -> None:
    """Such as torch.cuda.FloatTensor."""
    types = [kind for kind in torch._tensor_classes if kind.is_cuda]
    for kind in types:
        device.allow_legacy_type(kind)
    real = _C._set_default_tensor_type
    _C._set_default_tensor_type = lambda kind: (
        device.with_legacy_type(real, kind) if kind in types else real(kind)
    )


def finish() -> None:
    """Once torch has been imported."""
    _C._has_cuda = True
    if torch.version.cuda is None:
        torch.version.cuda = "13.0"
        _allow_legacy_types()
    torch.cuda._get_device_properties = _properties
    torch.cuda._device_count_nvml = lambda: -1
    # Programs compare it. Its own ops fail by name.
    torch.backends.cudnn.version = lambda: 91000
    os.register_at_fork(after_in_child=_after_fork)


def begin_rank() -> None:
    """Forgets the GPUs that the supervisor has seen."""
    _State.is_fork = _State.is_bad_fork = False
    torch.cuda._initialized = False
    torch.cuda._cached_device_count = None
