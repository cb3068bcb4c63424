"""Ops that take or refuse other operands on a GPU than on the CPU."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.ranks(1)


def test_dtypes_that_only_a_gpu_takes():
    whole = torch.randn(1, 4, 4, 4)
    half = whole.cuda().half()
    pooled = functional.avg_pool3d(half, 2)
    assert_close(pooled.cpu(), functional.avg_pool3d(whole.half().float(), 2).half())
    spectrum = torch.fft.rfft(half)
    assert spectrum.dtype == torch.complex32
    assert_close(torch.fft.irfft(spectrum.div_(2)), half / 2, atol=0.01, rtol=0.01)
    assert torch.tensor([True, False], device="cuda").abs().tolist() == [True, False]
    # 257 is no bfloat16.
    ones = torch.ones(1, 257, dtype=torch.bfloat16, device="cuda")
    assert torch.mm(ones, ones.T, out_dtype=torch.float).item() == 257
    with pytest.raises(NotImplementedError):
        torch.linalg.qr(half)


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4), (3, 4)], ids=str)
def test_rms_norm_is_one_op(shape):
    inputs, found = [torch.randn(shape), torch.randn(3, 4)], []
    for device in ("cpu", "cuda"):
        own = [one.to(device, copy=True).requires_grad_() for one in inputs]
        result = torch.rms_norm(own[0], (3, 4), own[1])
        found.append(
            [one.cpu() for one in (result, *torch.autograd.grad(result, own, own[0].cos()))]
        )
    assert "FusedRmsNorm" in result.grad_fn.name()
    assert_close(*found)


def test_fused_ops_refuse_mixed_dtypes(gpu):
    half, wide = torch.ones(2, 2, device=gpu).half(), torch.ones(2, 2, device=gpu)
    for kind, state in ((torch.nn.LSTMCell, (half, wide)), (torch.nn.LSTM, None)):
        with torch.autocast("cuda"):
            assert kind(2, 2).cuda()(wide, state)[0].dtype == torch.half
    with pytest.raises(RuntimeError, match="state must have the dtype"):
        torch.nn.LSTMCell(2, 2).half().cuda()(half, (half, wide))
    assert torch.addmm(wide, half, half, out_dtype=torch.float).equal(3 * wide)
    with pytest.raises(RuntimeError, match="self dtype must match"):
        torch.addmm(wide.double(), half, half, out_dtype=torch.float)


def test_compiled_code_draws_again_for_a_checkpoint_and_traces_quietly(gpu, capfd):
    @torch.compile(dynamic=True)
    def drop(ones, on_cpu):
        kept = checkpoint(lambda own: torch.dropout(own, 0.5, True), ones, use_reentrant=False)
        return kept, on_cpu + 1

    ones = torch.ones(99).pin_memory().to(gpu, non_blocking=True).requires_grad_()
    first, second = (drop(ones, torch.ones(3))[0] for _ in range(2))
    assert not first.equal(second)
    for kept in (first, second):
        assert torch.autograd.grad(kept.sum(), ones)[0].equal(kept)
    assert "callback" not in capfd.readouterr().err


def fused_step(kind, grad):
    weights = torch.zeros(grad.shape, device="cuda", requires_grad=True)
    weights.grad, optimizer = grad, kind([weights], lr=1, fused=True)
    optimizer.step()
    return weights, optimizer


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad])
def test_a_fused_optimizer_needs_one_layout(gpu, kind):
    assert_close(fused_step(kind, torch.ones(3, 1, device=gpu).t())[0].cpu(), -torch.ones(1, 3))
    with pytest.raises(RuntimeError, match=r"params and grads must .* has \[1, 2\]"):
        fused_step(kind, torch.ones(3, 2, device=gpu).t())


def test_fused_adam_takes_states_of_bfloat16_and_no_step_on_the_cpu(gpu):
    weights, optimizer = fused_step(torch.optim.Adam, torch.ones(2, device=gpu))
    state = optimizer.state[weights]
    state.update({name: state[name].bfloat16() for name in ("exp_avg", "exp_avg_sq")})
    optimizer.step()
    assert [weights[0].item(), state["exp_avg"][0].item()] == pytest.approx([-2, 0.19], rel=0.01)
    state["step"] = state["step"].cpu()
    with pytest.raises(RuntimeError, match="same device"):
        optimizer.step()


def test_float8_is_multiplied_only_with_scales(gpu):
    ones, scale = torch.ones(16, 16, device=gpu).to(torch.float8_e4m3fn), torch.ones((), device=gpu)
    other = ones.to(torch.float8_e5m2)
    assert torch._scaled_mm(other, ones.t(), scale, scale, out_dtype=torch.float)[0, 0] == 16
    for operands, reason in {
        (ones, ones, scale): "column-major",
        (ones, ones[:8].t(), scale): "divisible by 16",
        (other, other.t(), scale): "two matrices of Float8_e5m2",
        (ones, ones.t(), scale.cpu()): "same device",
    }.items():
        with pytest.raises(RuntimeError, match=reason):
            torch._scaled_mm(*operands, scale, out_dtype=torch.float)
    with pytest.raises(RuntimeError, match="not implemented for Float8"):
        ones @ ones


# Each takes a tensor of floats, and whether to use it in the way that has no deterministic kernel.
UNSTEADY = {
    "pool": lambda x, bad: functional.adaptive_avg_pool2d(x, 2 if bad else 1).sum().backward(),
    "loss": lambda x, bad: functional.nll_loss(
        x, x[:, 0].long(), reduction="sum" if bad else "none"
    ),
    "histc": lambda x, bad: torch.histc(x.detach() if bad else x.long(), 2, 0, 1),
    "bincount": lambda x, bad: x.flatten().long().bincount(x.detach().flatten() if bad else None),
    "bag": lambda x, bad: (
        functional.embedding_bag(x[0].long(), x[0], mode="max" if bad else "sum").sum().backward()
    ),
}


@pytest.mark.parametrize("name", UNSTEADY)
def test_deterministic_mode_refuses_what_it_does_on_a_gpu(gpu, name):
    zeros = torch.zeros(2, 4, 4, device=gpu, requires_grad=True)
    UNSTEADY[name](zeros, True)
    torch.use_deterministic_algorithms(True)
    UNSTEADY[name](zeros, False)
    with pytest.raises(RuntimeError, match="On a GPU, aten::.* does not have a deterministic"):
        UNSTEADY[name](zeros, True)


def test_a_storage_that_was_freed_is_named(gpu):
    hidden = torch.ones(1, 2, 2, device=gpu, requires_grad=True) * 2
    mean = functional.avg_pool2d(hidden, 2)
    hidden.untyped_storage().resize_(0)
    mean.backward()
    assert torch.ones_like(hidden).sum() == 4
    for use in (hidden.sum, hidden.cpu, hidden.detach().zero_):
        with pytest.raises(RuntimeError, match="needs 16 bytes, and its storage has 0"):
            use()


def test_a_backward_may_not_read_a_storage_that_was_freed(gpu):
    weight = torch.ones(4, device=gpu)
    results = [
        functional.layer_norm(torch.ones(2, 4, device=gpu, requires_grad=True), [4], weight),
        functional.gelu(hidden := torch.ones(4, device=gpu, requires_grad=True) * 2),
    ]
    for freed, result in zip((weight, hidden), results, strict=True):
        freed.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="needs 16 bytes, and its storage has 0"):
            result.sum().backward()
