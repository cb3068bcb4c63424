"""Bugs are named at Python's lines and in its words. Each has a correct twin that looks like it."""

import dataclasses
import inspect
import os
import random

import numpy
import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import ranktest

pytestmark = pytest.mark.ranks(2)


def finds(pattern):
    """Runs the test with and without its bug. HERE is its line that ends in "# here"."""

    def decorate(test):
        lines, first = inspect.getsourcelines(test)
        line = next((n for n, text in enumerate(lines, first) if text.endswith("# here\n")), None)
        expected = pytest.mark.ranks(
            expect_failure=pattern.replace("HERE", f"test_findings.py:{line}")
        )
        both = [pytest.param(False, id="right"), pytest.param(True, id="wrong", marks=expected)]
        return pytest.mark.parametrize("bug", both)(test)

    return decorate


@finds(r"Race: .*Make the default stream wait for .* before HERE, with wait_stream\(\)")
def test_streams(gpu, bug):
    ones, side = torch.zeros(4, device=gpu), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        ones += 1
    if not bug:
        torch.cuda.current_stream().wait_stream(side)
    assert ones.sum() == 4  # here


@finds(r"Race: .*reads +aten::_scaled_dot_product_efficient_attention +HERE")
def test_attention(gpu, bug):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        ones = torch.ones(1, 1, 2, 8, device=gpu)
    if not bug:
        torch.cuda.current_stream().wait_stream(side)
    torch.nn.functional.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)  # here


@finds(r"Race: .*Make the default stream wait for .* before HERE, with wait_stream\(\)")
def test_streams_in_compiled_code(gpu, bug):
    side = torch.cuda.Stream()

    @torch.compile
    def step(ones):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            twos = ones.add(1)
        if not bug:
            torch.cuda.current_stream().wait_stream(side)
        return twos * 3  # here

    assert step(torch.ones(1, device=gpu)) == 6


@finds(r"Race: .*before HERE")
def test_compiled_code_has_its_lines(world, gpu, bug):
    @torch.compile
    def step(ones, sums):
        twos = ones + 1
        return twos * sums  # here

    sums = torch.ones(1, device=gpu)
    step(sums.clone(), sums)
    work = dist.all_reduce(sums, async_op=True)
    bug or work.wait()
    step(torch.ones(1, device=gpu), sums)
    work.wait()


@finds(r"Race: .*the bug may be the library's.* the line race:HERE")
def test_both_uses_within_one_call(gpu, bug):
    torch.ones(1, device=gpu).to("cpu", non_blocking=bug).add_(1)  # here


@finds(r'Race: .*in "upload".*Synchronize the default stream before HERE')
def test_pinned_memory_through_numpy(gpu, bug):
    pinned = torch.zeros(1 << 12).pin_memory()
    with torch.cuda.nvtx.range("upload"):
        pinned.to(gpu, non_blocking=True)
    if not bug:
        torch.cuda.synchronize()
    pinned.numpy()[0] = 1  # here


@finds(r"Race: .*Call wait\(\) on the handle of the allreduce.* before HERE")
def test_a_result_is_used_before_its_wait(world, bug):
    ones = torch.ones(4, device="cuda")
    handle = dist.all_reduce(ones, async_op=True)
    if not bug:
        handle.wait()
    ones.sum()  # here
    handle.wait()


@finds(r"Mismatch: .*float32\[5\].*HERE")
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_sizes(gpu, backend, bug):
    dist.init_process_group(backend)
    dist.all_reduce(torch.ones(4 + bug * ranktest.rank(), device=gpu))  # here


# From torch 2.16 on, the group is bound to the GPU of LOCAL_RANK.
@finds(r"Duplicate GPU detected|on another GPU than the one to which it is bound")
def test_a_forgotten_set_device(bug):
    if not bug:
        torch.cuda.set_device(ranktest.rank())
    dist.init_process_group("nccl")
    dist.all_reduce(torch.ones(1, device="cuda"))


@finds(r"Deadlock: .*HERE")
def test_a_deadlock_beside_a_loader(world, bug):
    for batch in DataLoader(torch.ones(100), 1, num_workers=1, pin_memory=True):
        own, other = batch.cuda(), 1 - ranktest.rank()
        for step in (dist.recv, dist.send) if bug or other else (dist.send, dist.recv):
            step(own, other)  # here
        assert own == 1
        break


@finds(r"Deadlock: .* for rank 1, which has finished.*HERE")
def test_one_rank_has_a_batch_more(world, bug):
    model = DistributedDataParallel(torch.nn.Linear(2, 2).cuda())
    for _ in range(3 + (bug and ranktest.rank() == 0)):
        model(torch.ones(2, device="cuda")).sum().backward()  # here


@finds(r"port 1234[56].*Gloo's member")
def test_ranks_meet_at_different_ports(gpu, bug):
    os.environ["MASTER_PORT"] = str(12345 + bug * ranktest.rank())
    dist.init_process_group("gloo")


@finds(r"FileExistsError")
@pytest.mark.ranks(explore=20)
def test_a_folder_is_made_twice(bug):
    folder = ranktest.shared_dir() / "checkpoints"
    if not folder.exists():
        folder.mkdir(exist_ok=not bug)


@finds(r"Crash: rank 1 died of SIGABRT")
def test_a_crash(bug):
    if bug and ranktest.rank() == 1:
        os.abort()
    ranktest.barrier()


@dataclasses.dataclass
class Batch:
    names: set
    values: dict


@finds(r"Divergence: .*assert_same_on_all_ranks\(batch\).*\.values\['far'\].*999")
def test_values_differ_far_within(gpu, bug):
    values = {"far": torch.zeros(1000, device=gpu), "other": (numpy.ones(2), 1.5, None, 2**70)}
    values["far"][999] = bug * ranktest.rank()
    batch = Batch({"a", 1}, dict(sorted(values.items(), reverse=ranktest.rank() == 1)))
    ranktest.assert_same_on_all_ranks(batch)


@finds(r"Divergence")
@pytest.mark.parametrize("module", [random, numpy.random], ids=["random", "numpy"])
def test_forked_ranks_draw_their_own_numbers(module, bug):
    if not bug:
        module.seed(1)
    ranktest.assert_same_on_all_ranks(module.random())


def test_a_value_that_cannot_be_taken_apart_is_refused():
    with pytest.raises(TypeError, match="cannot compare a value of type Linear"):
        ranktest.assert_same_on_all_ranks(torch.nn.Linear(1, 1))


@pytest.mark.ranks(kill=(1, 2))
def test_a_survivor_gets_an_error(gpu):
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(1))
