"""Takes the value of assert_same_on_all_ranks() apart, whole: repr() would leave elements out."""

import dataclasses
import enum
import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from types import FrameType
from typing import Any

import torch

from . import _core

# A path within the value, a type's name, a shape, the kind and size of an element, and the bytes.
Array = tuple[str, str, list[int], Any, int, bytes]


def argument_at(frame: FrameType) -> str:
    """The argument of the call that the frame is making, as it is written on its line."""
    info = inspect.getframeinfo(frame)
    place = info.positions
    if not info.code_context or place is None or place.lineno != place.end_lineno:
        return "..."
    call = info.code_context[0].encode()[place.col_offset : place.end_col_offset].decode()
    return call.partition("(")[2][:-1]


def _text(path: str, kind: str, text: str | bytes) -> Array:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return path, kind, [len(data)], _core.Kind.TEXT, 1, data


def _tensor(path: str, tensor: torch.Tensor, name: str) -> Array:
    plain = tensor.detach()
    if hasattr(plain, "full_tensor"):
        raise TypeError(
            "assert_same_on_all_ranks() got a DTensor. Pass its full_tensor() or its to_local()."
        )
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    plain = plain.cpu().resolve_conj().resolve_neg()
    if plain.is_complex():
        kind, plain = _core.Kind.COMPLEX, plain.to(torch.promote_types(plain.dtype, torch.cfloat))
    elif plain.is_floating_point():
        kind, plain = _core.Kind.FLOAT, plain if plain.dtype == torch.double else plain.float()
    else:
        kind = _core.Kind.SIGNED if plain.dtype.is_signed else _core.Kind.UNSIGNED
    data = bytearray(plain.numel() * plain.element_size())
    if data:
        torch.frombuffer(data, dtype=plain.dtype).view(plain.shape).copy_(plain)
    return path, name, list(plain.shape), kind, plain.element_size(), bytes(data)


def _order_of(item: object) -> list[tuple[str, bytes]]:
    return [(array[1], array[5]) for array in arrays_of(item, "")]


def arrays_of(value: object, path: str) -> Iterator[Array]:
    kind = type(value).__name__
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        yield _tensor(path, value, str(value.dtype).removeprefix("torch."))
    elif numpy is not None and isinstance(value, numpy.ndarray | numpy.generic):
        array = numpy.array(value)
        if array.dtype.kind in "biufc":
            yield _tensor(path, torch.from_numpy(array), str(array.dtype))
        else:
            yield from arrays_of(array.tolist(), path)
    elif isinstance(value, float):
        yield _tensor(path, torch.tensor(value, dtype=torch.double, device="cpu"), kind)
    elif type(value) is int and abs(value) < 2**63:
        yield _tensor(path, torch.tensor(value, device="cpu"), kind)
    elif isinstance(value, str | bytes):
        yield _text(path, kind, value)
    elif isinstance(value, Mapping):
        yield from arrays_of(len(value), f"{path}.len()")
        for key in sorted(value, key=_order_of):
            yield from arrays_of(key, f"{path}[some key]")
            yield from arrays_of(value[key], f"{path}[{key!r}]")
    elif isinstance(value, Set):
        yield from arrays_of(len(value), f"{path}.len()")
        for item in sorted(value, key=_order_of):
            yield from arrays_of(item, f"{path}[some item]")
    elif isinstance(value, Sequence):
        yield from arrays_of(len(value), f"{path}.len()")
        for index, item in enumerate(value):
            yield from arrays_of(item, f"{path}[{index}]")
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from arrays_of(getattr(value, field.name), f"{path}.{field.name}")
    elif value is None or isinstance(
        value, int | complex | enum.Enum | os.PathLike | torch.dtype | torch.device
    ):
        yield _text(path, kind, repr(value))
    else:
        raise TypeError(
            f"assert_same_on_all_ranks() cannot compare a value of type {kind}. Pass its parts, "
            "such as a state_dict(), a list() or vars() of it."
        )
