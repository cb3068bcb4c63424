import pytest
import torch
import torch.distributed as dist
from train import train

import ranktest


@pytest.fixture
def group():
    torch.cuda.set_device(ranktest.rank())
    dist.init_process_group("nccl")
    yield
    dist.destroy_process_group()


@pytest.mark.ranks(2, 4)
def test_all_ranks_learn_the_same(group):
    model = train(steps=20)
    ranktest.assert_same_on_all_ranks(model.state_dict())
    assert model.weight.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.ranks(2, expect_failure="Race: .*wait_stream")
def test_a_missing_wait_is_caught(group):
    train(steps=1, hurry=True)
