"""What speed.py times: on the emulated GPUs where there are any, and otherwise on Gloo."""

import os
import sys
import time

import torch
import torch.distributed as dist


def join() -> torch.device:
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    return device


def allreduce() -> None:
    ones = torch.ones(4, device=join())
    dist.all_reduce(ones)
    assert ones[0] == dist.get_world_size()
    dist.destroy_process_group()


def ddp() -> None:
    device = join()
    layers = torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.randn(32, 64, device=device)).square().mean().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
    # A thread of Gloo's that still drops a tensor while Python ends would abort. It needs the GIL
    # for that, and a sleep costs no CPU time.
    time.sleep(0.2)


if __name__ == "__main__":
    {"allreduce": allreduce, "ddp": ddp}[sys.argv[1]]()
