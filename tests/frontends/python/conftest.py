import os

import pytest
import torch
import torch.distributed as dist

collect_ignore = ["subjects"]


@pytest.fixture
def gpu():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.manual_seed(0)
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def world(gpu):
    dist.init_process_group("nccl", device_id=gpu)
    yield
    dist.destroy_process_group()
