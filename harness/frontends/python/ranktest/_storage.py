"""Storages on a GPU, for which libtorch_python calls the real CUDA or refuses.

torch.load() makes them, and FSDP frees and restores its parameters by resizing them.
"""

from typing import Any

import torch

from . import _refusal

_Storage = torch.UntypedStorage
_real_new = _Storage.__new__
_real_resize = _Storage.resize_


def _new(cls: type, *content: Any, device: Any = None, **others: Any) -> torch.UntypedStorage:
    if device is None or torch.device(device).type != "cuda":
        return _real_new(cls, *content, device=device, **others)
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if content and not isinstance(content[0], int):
            return torch.tensor(content[0], dtype=torch.uint8, device=device).untyped_storage()
        return torch.empty(content or 0, dtype=torch.uint8, device=device).untyped_storage()


def _resize(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    if storage.device.type != "cuda" or not storage.resizable():
        return _real_resize(storage, size)
    new = _Storage(size, device=storage.device)
    if kept := min(size, storage.nbytes()):
        with torch._C._DisableTorchDispatch():
            new[:kept].copy_(storage[:kept])
    # Only storages of one size, or an empty one, can swap.
    storage._swap_data_ptr_(_Storage(0, device=storage.device))
    storage._swap_data_ptr_(new)
    return storage


def add() -> None:
    _Storage.__new__ = staticmethod(_new)
    _Storage.resize_ = _resize
    _Storage._share_cuda_ = _refusal.function("CUDA's IPC")
