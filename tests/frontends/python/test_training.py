"""PyTorch's ways to train on several GPUs give what one process gives on the CPU."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint import staging
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard, distribute_tensor, parallel
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.data import DataLoader

import ranktest

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("world")]


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def train(model, batches, make_optimizer=torch.optim.SGD):
    optimizer = make_optimizer(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def check_data_parallel(wrap, model=None, make_optimizer=torch.optim.SGD, **tolerance):
    model = model or network()
    batches = torch.randn(3, ranktest.world_size(), 4, 8)
    untrained = model(batches[0, 0])
    expected = copy.deepcopy(model)
    train(expected, batches.flatten(1, 2))
    assert not torch.allclose(untrained, expected(batches[0, 0]), atol=0.01)
    model = wrap(model.cuda())
    train(model, batches[:, ranktest.rank()].cuda(), make_optimizer)
    with torch.no_grad():
        assert_close(model(batches[0, 0].cuda()).cpu(), expected(batches[0, 0]), **tolerance)


def fully_sharded(model, **options):
    for part in (model[0], model[2], model):
        fsdp.fully_shard(part, **options)
    return model


def test_ddp():
    check_data_parallel(functools.partial(DistributedDataParallel, find_unused_parameters=True))


def test_ddp_with_a_hook_in_python():
    def wrap(model):
        model = DistributedDataParallel(model)
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        return model

    check_data_parallel(wrap, atol=1e-3, rtol=1e-3)


def test_ddp_with_uneven_inputs():
    model = DistributedDataParallel(network().cuda())
    with model.join():
        train(model, torch.randn(1 + 2 * ranktest.rank(), 4, 8, device="cuda"))
    ranktest.assert_same_on_all_ranks(model.state_dict())


def test_ddp_with_synchronized_batch_norm():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
    batch = torch.randn(2, 4, 8)
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)).cuda()
    own = DistributedDataParallel(shared)(batch[ranktest.rank()].cuda())
    assert_close(own.cpu(), model(batch.flatten(0, 1)).chunk(2)[ranktest.rank()])


def test_zero():
    zero = functools.partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.SGD)
    check_data_parallel(DistributedDataParallel, make_optimizer=zero)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("offloads", [False, True])
def test_fsdp1(offloads):
    check_data_parallel(
        functools.partial(
            fsdp.FullyShardedDataParallel,
            auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({nn.Linear}),
            cpu_offload=fsdp.CPUOffload(offloads),
            device_id=torch.cuda.current_device(),
        )
    )


@pytest.mark.parametrize("policy", [fsdp.OffloadPolicy, fsdp.CPUOffloadPolicy])
def test_fsdp2(policy):
    check_data_parallel(functools.partial(fully_sharded, offload_policy=policy()))


@pytest.mark.ranks(4)
def test_hsdp():
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    check_data_parallel(functools.partial(fully_sharded, mesh=mesh))


def test_tensor_parallelism():
    expected, batches = network(), torch.randn(3, 4, 8)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    mesh = init_device_mesh("cuda", (2,))
    model = parallel.parallelize_module(copy.deepcopy(expected).cuda(), mesh, plan)
    train(model, batches.cuda(), torch.optim.AdamW)
    train(expected, batches, torch.optim.AdamW)
    assert_close(model[0].weight.full_tensor().cpu(), expected[0].weight)


def test_dtensor_draws_other_numbers_for_each_shard():
    mesh = init_device_mesh("cuda", (2,))
    whole = dist.tensor.randn(4, 4, device_mesh=mesh, placements=[Shard(0)]).full_tensor()
    assert not whole[:2].equal(whole[2:])
    moved = distribute_tensor(whole, mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
    assert moved.to_local().equal(whole.chunk(2, 1)[ranktest.rank()])


def test_attention_is_sharded_by_heads():
    inputs = torch.randn(2, 4, 5, 8, requires_grad=True)
    expected = nn.functional.scaled_dot_product_attention(inputs, inputs, inputs, is_causal=True)
    expected.square().sum().backward()
    heads = distribute_tensor(inputs.detach().cuda(), init_device_mesh("cuda", (2,)), [Shard(1)])
    heads.requires_grad_()
    result = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    result.square().sum().backward()
    assert result.placements == (Shard(1),)
    assert_close(result.full_tensor().cpu(), expected)
    assert_close(heads.grad.full_tensor().cpu(), inputs.grad)


@pytest.mark.parametrize("kind", [pipelining.ScheduleGPipe, pipelining.Schedule1F1B])
def test_pipeline(gpu, kind):
    whole, batch = nn.Sequential(network(), network()), torch.randn(8, 8)
    own = copy.deepcopy(whole[ranktest.rank()]).cuda()
    nn.functional.mse_loss(whole(batch), batch).backward()
    stage = pipelining.PipelineStage(own, ranktest.rank(), 2, gpu)
    schedule = kind(stage, 4, loss_fn=nn.functional.mse_loss)
    schedule.step(batch.cuda()) if stage.is_first else schedule.step(target=batch.cuda())
    assert_close(own[0].weight.grad.cpu(), whole[ranktest.rank()][0].weight.grad)


@pytest.mark.ranks(stages=(4, 2))
def test_a_checkpoint_is_read_by_fewer_ranks():
    saved = network()
    model = fully_sharded((network() if ranktest.stage() else copy.deepcopy(saved)).cuda())
    use = checkpoint.load if ranktest.stage() else checkpoint.save
    use(model.state_dict(), checkpoint_id=ranktest.shared_dir())
    assert_close(model[0].weight.full_tensor().cpu(), saved[0].weight)


def test_grad_scaler_skips_a_step_that_overflows():
    model = DistributedDataParallel(nn.TransformerEncoderLayer(8, 2, 16).cuda())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(init_scale=4.0)
    for factor in (1.0, 1e38 if ranktest.rank() == 1 else 1.0):
        with torch.autocast("cuda", torch.half):
            assert model.module.linear1(torch.ones(8, device="cuda")).dtype == torch.half
            loss = model(torch.randn(3, 2, 8, device="cuda")).square().mean()
        scaler.scale(loss * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert scaler.get_scale() == 2
    ranktest.assert_same_on_all_ranks(list(model.parameters()))


def test_loader_with_workers_and_pinned_memory():
    total = torch.zeros((), device="cuda")
    for batch in DataLoader(torch.arange(4000.0), 1000, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        total += batch.to("cuda", non_blocking=True).sum()
    assert total == 7998000


def test_compile_says_once_that_there_is_no_inductor(capfd):
    class Broken(nn.Sequential):
        def forward(self, batch):
            hidden = self[1](self[0](batch))
            torch._dynamo.graph_break()
            return self[2](hidden)

    check_data_parallel(lambda one: torch.compile(DistributedDataParallel(one)), Broken(*network()))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 1
    assert capfd.readouterr().err.count("without Inductor") == (ranktest.rank() == 0)


@pytest.mark.ranks(1, gpus=2)
def test_data_parallel():
    check_data_parallel(nn.DataParallel)


def test_a_checkpoint_is_staged_in_pinned_memory(gpu):
    saved, stager = {"weights": torch.arange(4096.0, device=gpu)}, staging.DefaultStager()
    place = {
        "checkpoint_id": ranktest.shared_dir(),
        "process_group": dist.new_group(backend="gloo"),
    }
    # The stream of the stager waits for no other.
    torch.cuda.synchronize()
    steps = checkpoint.async_save(saved, async_stager=stager, **place)
    steps.staging_completion.result()
    saved["weights"].zero_()
    steps.upload_completion.result()
    stager.close()
    checkpoint.load(saved, **place)
    assert saved["weights"][-1] == 4095
