"""Runs each op of PyTorch's own op_db on the emulated GPU, in each dtype that it lists for CUDA.

An op must not refuse the dtype, and must give the CPU's values where the CPU has any. It must
refuse a dtype that is listed for the CPU alone. The sweep takes some minutes,
so ci/versions runs it and ci/python does not.
"""

import contextlib
import itertools
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

SAMPLES = 6
# These fail by name: kernels that are compiled at run time, sparse tensors, LU without pivoting,
# and the inside of CUDA's attention.
NOT_EMULATED = re.compile(r"jiterator|sparse|^linalg\.lu(_factor.*)?$|_attention_forward")
# What a GPU refuses here depends on more than the dtype.
TAKES_MORE = re.compile(r"^(norm|scatter_reduce|torch\._scaled_mm)")


def to_cpu(value):
    def move(one):
        if isinstance(one, torch.Tensor):
            return one.detach().cpu() if one.layout != torch.strided else strided_on_cpu(one)
        return "cpu" if str(one).startswith("cuda") else one

    return tree_map_only((torch.Tensor, torch.device, str), move, value)


def strided_on_cpu(tensor):
    """With all of its storage, which as_strided() may reach."""
    if not tensor.is_cuda or tensor.is_conj() or tensor.is_neg():
        return tensor.cpu().clone()
    own = torch.empty(0, dtype=tensor.dtype)
    return own.set_(
        tensor.untyped_storage().cpu(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def is_random(op):
    source = getattr(op.op, "__code__", None)
    return op.has_nondeterministic_output or (source and "wrapper_set_seed" in source.co_names)


def check(op, dtype):
    for sample in itertools.islice(op.sample_inputs("cuda", dtype), SAMPLES):
        arguments, options = to_cpu(((sample.input, *sample.args), sample.kwargs))
        result = op(sample.input, *sample.args, **sample.kwargs)
        if dtype not in op.supported_dtypes("cpu") or is_random(op):
            continue
        try:
            expected = op(*arguments, **options)
        except RuntimeError:
            continue  # The sample is for CUDA alone.
        for one, other in zip(tree_leaves(to_cpu(result)), tree_leaves(expected), strict=True):
            if isinstance(one, torch.Tensor):
                loose = (
                    {"rtol": 0.05, "atol": 0.05}
                    if dtype.is_floating_point and dtype.itemsize == 2
                    else {}
                )
                torch.testing.assert_close(one, other, equal_nan=True, **loose)


@pytest.mark.ranks(1, timeout=300)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
def test_op(op):
    faults = {}
    for dtype in sorted(op.supported_dtypes("cuda"), key=str):
        try:
            check(op, dtype)
        except Exception as error:
            if NOT_EMULATED.search(op.full_name) and isinstance(error, RuntimeError):
                continue
            faults.setdefault(str(error).partition("\n")[0][:150], []).append(str(dtype)[6:])
    for dtype in op.supported_dtypes("cpu") - op.supported_dtypes("cuda"):
        with contextlib.suppress(RuntimeError):
            for sample in op.sample_inputs("cuda", dtype):
                op(sample.input, *sample.args, **sample.kwargs)
            if not TAKES_MORE.search(op.full_name):
                faults.setdefault("a GPU refuses it", []).append(str(dtype)[6:])
    assert not faults, "\n".join(f"in {op.full_name} {','.join(d)}: {e}" for e, d in faults.items())
