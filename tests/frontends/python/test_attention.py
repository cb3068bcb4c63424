"""Attention is one op where it is on a GPU, and gives what the plain algorithm does on the CPU."""

import pytest
import torch
from torch.nn.attention import SDPBackend, bias, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ranktest

# More than the emulator takes at a time.
TOKENS = 70
TOLERANCE = {torch.float: 1e-4, torch.half: 0.02}
both_dtypes = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)


def drawn(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).half().float() for shape in shapes]


def with_grads(function, inputs, device, dtype):
    inputs = [one.to(device, dtype, copy=True).requires_grad_() for one in inputs]
    result = function(*inputs)
    grads = torch.autograd.grad(result, inputs, result.detach().cos())
    return result, [one.float().cpu() for one in (result, *grads)]


def compare(function, inputs, dtype, on_cpu=None):
    """Gives the name of the last step of its backward on the GPU."""
    result, found = with_grads(function, inputs, "cuda", dtype)
    with sdpa_kernel(SDPBackend.MATH):
        _, expected = with_grads(on_cpu or function, inputs, "cpu", torch.float)
    assert_close(found, expected, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])
    return result.grad_fn.name()


@pytest.mark.parametrize(
    "dtype, heads, keys, width, options, kernel",
    [
        (torch.half, 4, TOKENS, 8, {"is_causal": True}, "Flash"),
        (torch.half, 2, 9, 8, {"enable_gqa": True, "scale": -0.5}, "Flash"),
        (torch.half, 1, 9, 8, {}, "Flash"),
        (torch.half, 4, 99, 8, {"is_causal": True}, "Efficient"),
        (torch.half, 4, 9, 16, {}, "Efficient"),
        (torch.float, 2, 9, 4, {"enable_gqa": True, "is_causal": True}, "Efficient"),
        (torch.float, 4, 9, 3, {}, "UnsafeView"),
    ],
    ids=str,
)
def test_shapes_of_keys_and_values(dtype, heads, keys, width, options, kernel):
    inputs = drawn((2, 4, TOKENS, 8), (2, heads, keys, 8), (2, heads, keys, width))
    assert kernel in compare(lambda *own: attend(*own, **options), inputs, dtype)


@pytest.mark.parametrize("shape", [(TOKENS, 5), (2, 1, 1, 5), (2, 4, TOKENS, 5)], ids=str)
def test_a_mask_that_is_given_or_learnt(shape):
    *inputs, learnt = drawn((2, 4, TOKENS, 8), (2, 4, 5, 8), (2, 4, 5, 8), shape)
    given = learnt < 0
    given[0] = False
    assert "Efficient" in compare(attend, [*inputs, learnt], torch.float)
    assert "Efficient" in compare(
        lambda *own: attend(*own, given.to(own[0].device)), inputs, torch.float
    )


@both_dtypes
def test_a_causal_mask_that_ends_at_the_last_key(dtype):
    inputs = drawn((1, 2, TOKENS, 8), (1, 2, 99, 8), (1, 2, 99, 8))
    mask = bias.causal_lower_right(TOKENS, 99)
    plain = torch.ones(TOKENS, 99).tril(99 - TOKENS).bool()
    name = compare(lambda *own: attend(*own, mask), inputs, dtype, lambda *own: attend(*own, plain))
    assert ("Flash" if dtype == torch.half else "Transpose") in name


@both_dtypes
def test_the_backward_drops_what_the_forward_has(dtype):
    def dropping(*inputs):
        torch.cuda.manual_seed(1)
        return checkpoint(attend, *inputs, dropout_p=0.25, use_reentrant=False)

    inputs = drawn((2, 2, TOKENS, 8), (2, 2, 8, 8), (2, 2, 8, 8))
    query, key = (one.to("cuda", dtype) * 0 for one in inputs[:2])
    # With these values, the result is the weights.
    values = torch.eye(8, device="cuda", dtype=dtype).expand(2, 2, 8, 8)
    is_kept = dropping(query, key, values) > 0
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.05)
    assert not is_kept[0].equal(is_kept[1])
    assert not is_kept.equal(attend(query, key, values, dropout_p=0.25) > 0)

    def plain(query, key, value):
        return (query @ key.mT / 8**0.5).softmax(-1) * is_kept.cpu() / 0.75 @ value

    compare(dropping, inputs, dtype, plain)


@both_dtypes
@pytest.mark.parametrize("dropout, is_learnt", [(0, False), (0.1, False), (0, True)])
def test_the_weights_take_no_memory(dtype, dropout, is_learnt):
    query = torch.ones(1, 4, 256, 8, device="cuda", dtype=dtype, requires_grad=True)
    mask = query.new_zeros(256, 256, requires_grad=True) if is_learnt else None
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = attend(query, query, query, mask, dropout)
    assert 0 < torch.cuda.max_memory_allocated() - before < 2 * result.nbytes


def test_the_result_is_laid_out_as_that_of_the_kernel():
    query = torch.ones(2, 4, 5, 8, device="cuda")
    assert attend(query, query, query).transpose(1, 2).is_contiguous()
    assert attend(*[query.half()] * 3).is_contiguous()


def test_doubles_have_a_second_derivative():
    inputs = torch.randn(1, 1, 2, 2, dtype=torch.double, device="cuda", requires_grad=True)
    assert torch.autograd.gradgradcheck(attend, (inputs,) * 3)


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "CUDNN_ATTENTION"])
def test_a_kernel_that_is_forced_says_why_it_refuses(kernel):
    query = torch.ones(1, 1, 2, 8, device="cuda")
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        assert attend(*[query.half()] * 3).equal(query.half())
        with pytest.raises(RuntimeError, match=f"(?s)No available kernel.*{kernel}: .* bfloat16"):
            attend(query, query, query)


@pytest.mark.parametrize(
    "kernel, shape, start, obstacle",
    [
        ("CUDNN_ATTENTION", (2, 136), 0, "up to 128"),
        ("CUDNN_ATTENTION", (1, 8), 0, "more than one key"),
        ("EFFICIENT_ATTENTION", (2, 9), 1, "start at multiples"),
    ],
    ids=str,
)
def test_what_only_one_kernel_refuses(kernel, shape, start, obstacle):
    inputs = [torch.ones(1, 1, *shape, device="cuda", dtype=torch.half)[..., start:]] * 3
    assert attend(*inputs).equal(inputs[0])
    with sdpa_kernel(getattr(SDPBackend, kernel)), pytest.raises(RuntimeError, match=obstacle):
        attend(*inputs)


def test_a_mask_needs_the_dtype_of_the_query():
    query, mask = torch.ones(1, 1, 2, 8, device="cuda").half(), torch.zeros(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert attend(query, query, query, mask).equal(query)
    with pytest.raises(RuntimeError, match="Convert the mask to Half"):
        attend(query, query, query, mask)


@pytest.mark.ranks(2)
def test_behind_a_collective_it_gives_the_same(world, gpu):
    def dropping(query):
        torch.cuda.manual_seed(1)
        result = attend(query.requires_grad_(), query, query, dropout_p=0.5)
        return result, *torch.autograd.grad(result, query, result)

    query = torch.randn(1, 2, TOKENS, 8).half().to(gpu)
    expected = dropping(query * 2)
    torch.distributed.barrier()
    # Rank 1 joins only once rank 0 has queued its ops.
    if ranktest.rank() == 1:
        ranktest.barrier()
    torch.distributed.all_reduce(query)
    found = dropping(query)
    if ranktest.rank() == 0:
        ranktest.barrier()
    assert_close(found, expected, atol=0, rtol=0)
