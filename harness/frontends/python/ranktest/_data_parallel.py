"""The copies between GPUs under nn.DataParallel, for which torch calls the real CUDA."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _to(tensor: Tensor, gpu: int) -> Tensor:
    """-1 is the CPU."""
    if gpu < 0:
        return tensor.cpu()
    return tensor.to(torch.device("cuda", gpu), non_blocking=True)


def _broadcast(tensor: Tensor, gpus: Sequence[int]) -> list[Tensor]:
    return [_to(tensor, gpu) for gpu in gpus]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], gpus: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    return [[_to(tensor, gpu) for tensor in tensors] for gpu in gpus]


def _scatter(
    tensor: Tensor,
    gpus: Sequence[int],
    sizes: Sequence[int] | None,
    dim: int,
    streams: Sequence[torch.cuda.Stream | None] | None,
) -> list[Tensor]:
    chunks = tensor.chunk(len(gpus), dim) if sizes is None else tensor.split(list(sizes), dim)
    parts = []
    for chunk, gpu, stream in zip(chunks, gpus, streams or [None] * len(gpus), strict=False):
        with torch.cuda.stream(stream):
            parts.append(_to(chunk, gpu))
    return parts


def _gather(tensors: Sequence[Tensor], dim: int, gpu: int | None) -> Tensor:
    target = torch.cuda.current_device() if gpu is None else gpu
    return torch.cat([_to(tensor, target) for tensor in tensors], dim)


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    return [one.copy_(tensor, non_blocking=True) for one in out]


def _scatter_out(
    tensor: Tensor,
    out: Sequence[Tensor],
    dim: int,
    streams: Sequence[torch.cuda.Stream | None] | None,
) -> list[Tensor]:
    gpus, sizes = [one.get_device() for one in out], [one.size(dim) for one in out]
    parts = _scatter(tensor, gpus, sizes, dim, streams)
    for one, part, stream in zip(out, parts, streams or [None] * len(out), strict=False):
        with torch.cuda.stream(stream):
            one.copy_(part)
    return list(out)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    return out.copy_(_gather(tensors, dim, out.get_device()))


def add() -> None:
    for function in (
        _broadcast,
        _broadcast_coalesced,
        _broadcast_out,
        _scatter,
        _scatter_out,
        _gather,
        _gather_out,
    ):
        setattr(torch._C, function.__name__, function)
    # Gradients are then added up by plain ops.
    torch.cuda.nccl.is_available = lambda _: False
