"""torch.cuda and torch.distributed on the emulated GPUs."""

import copy
import faulthandler
import io
import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch.utils.data import DataLoader

import ranktest

one_rank = pytest.mark.ranks(1)


@pytest.mark.ranks(4, nodes=2, gpus=2)
def test_a_rank_sees_the_gpus_of_its_node():
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 4
    assert os.environ["LOCAL_RANK"] == str(ranktest.rank() % 2)
    with torch.cuda.device(3):
        assert torch.ones(1, device="cuda").device == torch.device("cuda:3")
    assert torch.cuda.current_device() == 0
    assert torch.cuda.get_device_capability() >= (8, 0)


@pytest.mark.ranks(2)
def test_visible_devices_may_be_set_after_the_import():
    os.environ["CUDA_VISIBLE_DEVICES"] = str(ranktest.rank())
    assert torch.cuda.device_count() == 1
    dist.init_process_group("nccl")
    dist.all_reduce(ones := torch.ones(1, device="cuda:0"))
    assert ones == 2


@one_rank
def test_streams_and_events():
    side = torch.cuda.Stream(priority=-1)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        assert torch.cuda.current_stream().priority == -1
        start.record()
        ones = torch.ones(4, device="cuda")
        end.record()
    assert not end.query()
    torch.cuda.current_stream().wait_event(end)
    assert ones.sum() == 4
    assert side.query()
    assert start.elapsed_time(end) > 0


@one_rank
def test_generators():
    torch.cuda.manual_seed(7)
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device="cuda")
    assert not first.equal(torch.rand(4, device="cuda"))
    torch.cuda.set_rng_state(state)
    assert first.equal(torch.rand(4, device="cuda"))
    own = torch.Generator("cuda").manual_seed(7)
    assert first.equal(torch.rand(4, device="cuda", generator=own))


@pytest.mark.ranks(1, gpu_memory=1 << 20)
def test_memory_is_counted_and_runs_out():
    held = torch.empty(1 << 18, dtype=torch.uint8, device="cuda")
    torch.empty(1 << 18, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() == held.nbytes
    assert torch.cuda.max_memory_allocated() == 2 * held.nbytes
    assert torch.cuda.mem_get_info() == (3 << 18, 1 << 20)
    assert "256 KiB" in torch.cuda.memory_summary().replace("262144 B", "256 KiB")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 20, device="cuda")


@pytest.mark.ranks(1, gpus=2)
def test_tensors_are_saved_loaded_and_copied():
    saved = torch.arange(6.0, device="cuda:1")
    torch.save(saved, file := io.BytesIO())
    for other in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy(saved)):
        assert_close(other, saved)
        assert other.data_ptr() != saved.data_ptr()
    saved.untyped_storage().resize_(64)
    assert saved.untyped_storage().nbytes() == 64
    assert saved.tolist() == [0, 1, 2, 3, 4, 5]


@one_rank
def test_the_profiler_sees_ops():
    with torch.profiler.profile() as profile:
        torch.ones(2, 2, device="cuda").mm(torch.ones(2, 2, device="cuda"))
    assert "aten::mm" in [event.name for event in profile.events()]


@one_rank
def test_faulthandler_does_not_take_the_guards_of_pinned_memory():
    faulthandler.enable()
    pinned = torch.ones(1 << 14).pin_memory()
    on_gpu = pinned[:100].to("cuda", non_blocking=True)
    pinned.numpy()[200] = 2
    assert on_gpu.sum() == 100


@one_rank
@pytest.mark.parametrize(
    "use, name",
    [
        (torch.cuda.CUDAGraph, r"CUDAGraph\(\), which needs a CUDA graph,"),
        (torch.cuda.memory_snapshot, r"torch.cuda.memory.memory_snapshot\(\)"),
        (lambda: torch.cuda.Event().ipc_handle(), "IPC"),
        (lambda: torch.cuda.cudart().cudaStreamCreate(0), "cudaStreamCreate"),
    ],
)
def test_what_is_not_emulated_fails_by_name(use, name):
    with pytest.raises(NotImplementedError, match=name + ".* is not emulated"):
        use()


@one_rank
def test_a_loaders_worker_may_not_use_a_gpu():
    torch.ones(1, device="cuda")
    forks = multiprocessing.get_context("fork")
    loader = DataLoader(
        [1], num_workers=1, multiprocessing_context=forks, collate_fn=lambda _: torch.ones(1).cuda()
    )
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        list(loader)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("backend", [None, "nccl", "gloo", "cpu:gloo,cuda:nccl"])
def test_backends(gpu, backend):
    dist.init_process_group(backend)
    dist.all_reduce(total := torch.ones(2, device=gpu))
    assert total.tolist() == [3, 3]
    dist.all_gather_object(gathered := [None] * 3, ranktest.rank())
    assert gathered == [0, 1, 2]
    pair = dist.new_group([0, 2], backend="gloo")
    if ranktest.rank() != 1:
        dist.monitored_barrier(pair)
        dist.all_reduce(on_cpu := torch.tensor(ranktest.rank()), group=pair)
        assert on_cpu == 2
    dist.destroy_process_group()


@pytest.mark.ranks(4)
def test_groups_that_are_split_off(world):
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    made = [dist.new_group(ranks, pg_options=options) for ranks in ([0, 1], [2, 3])]
    for group in (made[ranktest.rank() // 2], dist.split_group(split_ranks=[[0, 1], [2, 3]])):
        dist.all_reduce(total := torch.tensor(ranktest.rank(), device="cuda"), group=group)
        assert total == (1 if ranktest.rank() < 2 else 5)


@pytest.mark.ranks(4)
def test_a_mesh_makes_its_own_world():
    mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (2, 2))
    dist.all_reduce(total := torch.tensor(ranktest.rank(), device="cuda"), group=mesh.get_group(0))
    assert total == (2, 4)[ranktest.rank() % 2]


@pytest.mark.ranks(2)
def test_a_second_world_follows_the_first(gpu):
    for _ in range(2):
        dist.init_process_group("nccl")
        dist.barrier(device_ids=[gpu.index])
        assert dist.get_rank() == ranktest.rank()
        dist.destroy_process_group()


def add_rank(rank, queue, shared):
    dist.init_process_group("nccl", "tcp://localhost:29500", rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor(rank + 1, device=f"cuda:{rank}"))
    shared[rank] = total.item()
    queue.put((rank, "RANK" in os.environ, torch.cuda.device_count()))


@pytest.mark.parametrize("joins", [True, False])
def test_an_unmarked_test_may_spawn(joins):
    queue, shared = multiprocessing.get_context("spawn").SimpleQueue(), torch.zeros(2)
    context = torch.multiprocessing.spawn(add_rank, (queue, shared.share_memory_()), 2, joins)
    while not joins and not context.join():
        pass
    assert sorted([queue.get(), queue.get()]) == [(0, False, 8), (1, False, 8)]
    assert shared.tolist() == [3, 3]


IMPORTED_BY = os.getpid()
NAMES = list({"weight", "bias"})


def tell_of_import(_rank, queue):
    queue.put((os.getpid() == IMPORTED_BY, tuple(NAMES)))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_spawned_processes_import_the_module_anew(method):
    queue = multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.start_processes(tell_of_import, (queue,), 2, start_method=method)
    (has_imported, first), (_, second) = queue.get(), queue.get()
    # The forks of one server hash alike.
    assert has_imported and (first != second) == (method == "spawn")


def test_the_start_method_fork_fails_by_name():
    with pytest.raises(NotImplementedError, match='start_method="fork" is not emulated'):
        torch.multiprocessing.start_processes(print, start_method="fork")


def test_an_unmarked_test_may_expect_its_processes_to_raise():
    with pytest.raises(torch.multiprocessing.ProcessRaisedException, match="ZeroDivisionError"):
        torch.multiprocessing.spawn(divmod, (0,))


def test_an_unmarked_test_has_gpus_and_a_world_of_one():
    assert not ranktest.in_rank()
    dist.init_process_group("nccl", "tcp://localhost:29500", rank=0, world_size=1)
    dist.all_reduce(ones := torch.ones(2, device="cuda:7"))
    assert ones.tolist() == [1, 1]
    dist.destroy_process_group()
    with pytest.raises(RuntimeError, match=r"outside a rank.*@pytest.mark.ranks"):
        ranktest.rank()


def leave(_rank, status):
    raise SystemExit(status)


def test_an_unmarked_test_may_expect_its_processes_to_exit():
    with pytest.raises(torch.multiprocessing.ProcessExitedException) as raised:
        torch.multiprocessing.spawn(leave, (3,))
    assert raised.value.exit_code == 3


def test_an_unmarked_test_may_expect_a_plain_process_to_fail():
    (process := multiprocessing.get_context("fork").Process(target=leave, args=(0, 1))).start()
    process.join()
    assert process.exitcode == 1


@pytest.mark.ranks(2)
@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.ranks(3))])
def test_a_parameter_may_have_a_size_of_its_own(size):
    assert ranktest.world_size() == size


@one_rank
@pytest.mark.filterwarnings("ignore:.*(no longer recommended|deprecated)")
def test_legacy_types(gpu):
    assert torch.cuda.LongTensor([1, 2]).equal(torch.tensor([1, 2], device=gpu))
    torch.set_default_tensor_type("torch.cuda.HalfTensor")
    for made in (torch.ones(2), torch.Tensor(2)):
        assert isinstance(made, torch.cuda.HalfTensor)
    assert torch.cuda.HalfTensor.is_cuda
    assert torch.backends.cudnn.version() > 9000


@one_rank
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_wait_may_be_forbidden(gpu):
    ones, pinned = torch.ones(2, device=gpu), torch.ones(2).pin_memory()
    torch.cuda.set_sync_debug_mode("error")
    for wait in (ones.sum().item, ones.cpu, ones.nonzero, torch.cuda.current_stream().synchronize):
        with pytest.raises(RuntimeError, match="called a synchronizing"):
            wait()
    ones[:1] = 2
    pinned.copy_(ones * 2, non_blocking=True)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="called a synchronizing"):
        assert ones.sum() == pinned.sum() / 2 == 3


@one_rank
def test_memory_runs_out_with_no_size_for_the_gpu(gpu):
    with pytest.raises(torch.OutOfMemoryError, match="no more than this machine gives"):
        torch.empty(2**50, device=gpu)
    torch.cuda.set_per_process_memory_fraction(4100 / torch.cuda.mem_get_info()[1])
    held = torch.empty(1000, device=gpu)
    with pytest.raises(torch.OutOfMemoryError, match="memory fraction"):
        held + 1
