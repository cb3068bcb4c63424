"""What stands in for the kernels of fused attention, which only a GPU has."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
# Its kernels last as long as it does.
_library = torch.library.Library("aten", "IMPL")
# The rows of a GPU's log-sum-exp are padded to this.
_ROWS = 32


def _as_on_gpu(tensor: Tensor) -> Tensor:
    """There the heads of one token lie side by side."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def _require_no_dropout(dropout_p: float) -> None:
    if dropout_p != 0:
        raise NotImplementedError(
            "ranktest: aten's ops for fused attention are not emulated with dropout. "
            "scaled_dot_product_attention() is."
        )


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    _require_no_dropout(dropout_p)
    inputs = (one.contiguous() for one in (query, key, value))
    result, sums = _aten._scaled_dot_product_flash_attention_for_cpu(
        *inputs, 0.0, is_causal, attn_mask=bias, scale=scale
    )
    sums = torch.nn.functional.pad(sums, (0, -query.size(2) % _ROWS)).contiguous()
    seed, offset = (torch.zeros((), dtype=torch.long, device="cpu") for _ in range(2))
    return _as_on_gpu(result), sums if compute_log_sumexp else sums[..., :0], seed, offset


def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sums: Tensor,
    _seed: Tensor,
    _offset: Tensor,
    dropout_p: float,
    _wanted: Sequence[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    _require_no_dropout(dropout_p)
    inputs = (
        one.contiguous() for one in (grad, query, key, value, result, sums[..., : query.size(2)])
    )
    grads = _aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *inputs, 0.0, is_causal, attn_mask=bias, scale=scale
    )
    return *map(_as_on_gpu, grads), None


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    _return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | int | None, ...]:
    result, sums, *_ = _attention(query, key, value, None, True, dropout_p, is_causal, scale=scale)
    lengths = query.size(2), key.size(2)
    of_dropout = (query.new_empty(shape, dtype=torch.uint64) for shape in ((2,), ()))
    result, sums = torch.empty_like(query).copy_(result), sums[..., : lengths[0]].contiguous()
    return result, sums, None, None, *lengths, *of_dropout, query.new_empty(0)


def _flash_backward(*arguments: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, result, sums, *_, dropout_p, is_causal, seed, offset = arguments
    saved = query, key, value, None, result, sums, seed, offset
    grads: Any = _attention_backward(grad, *saved, dropout_p, (), is_causal, scale=scale)
    pairs = zip((query, key, value), grads[:3], strict=True)
    return tuple(torch.empty_like(of).copy_(own) for of, own in pairs)


def add() -> None:
    _library.impl("_scaled_dot_product_efficient_attention", _attention, "CUDA")
    _library.impl("_scaled_dot_product_efficient_attention_backward", _attention_backward, "CUDA")
    _library.impl("_scaled_dot_product_flash_attention", _flash, "CUDA")
    _library.impl("_scaled_dot_product_flash_attention_backward", _flash_backward, "CUDA")
