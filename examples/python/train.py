"""Data-parallel training that uploads the next batch on a stream of its own. It is for torchrun."""

import argparse
import os
from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def prefetched(batches: Iterable[Tensor], hurry: bool) -> Iterator[Tensor]:
    upload = torch.cuda.Stream()
    for batch in batches:
        with torch.cuda.stream(upload):
            on_gpu = batch.pin_memory().to("cuda", non_blocking=True)
        if not hurry:
            torch.cuda.current_stream().wait_stream(upload)
        on_gpu.record_stream(torch.cuda.current_stream())
        yield on_gpu


def train(steps: int, hurry: bool = False) -> nn.Module:
    """Learns to add eight numbers."""
    model = DistributedDataParallel(nn.Linear(8, 1).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for batch in prefetched((torch.randn(32, 8) for _ in range(steps)), hurry):
        loss = nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.module


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--hurry", action="store_true", help="do not wait for the upload")
    arguments = parser.parse_args()

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = train(arguments.steps, arguments.hurry)
    if dist.get_rank() == 0:
        print(f"The mean weight is {model.weight.mean():.2f}.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
