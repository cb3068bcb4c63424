"""What test_plugin.py runs."""

import os
import unittest
import warnings

import pytest
import torch

import ranktest

ranks = pytest.mark.ranks
os.environ["SET_AT_COLLECTION"] = "yes"
left_behind = []


@pytest.fixture
def on_rank():
    yield ranktest.rank()
    ranktest.barrier()


@pytest.fixture
def breaks_at_the_end():
    yield
    assert ranktest.rank() == 0


@ranks(1, 3)
@pytest.mark.parametrize("text", ["a", "<ü>"])
@pytest.mark.skipif(torch.cuda.device_count() < 3, reason="too few GPUs")
def test_passes(text, on_rank, tmp_path, capsys, record_property):
    print(text)
    assert capsys.readouterr().out == text + "\n"
    assert not left_behind and not list(tmp_path.iterdir())
    assert os.environ["SET_AT_COLLECTION"] == "yes"
    left_behind.append((tmp_path / "file").touch())
    record_property("text", text)
    if on_rank == 2:
        print("covered on a rank alone")


@ranks(2)
def test_fails():
    print("said by", ranktest.rank())
    assert ranktest.rank() + 1 == 1


@ranks(2)
def test_fails_in_a_fixture(breaks_at_the_end):
    pass


@ranks(2)
def test_skips():
    pytest.skip("no need")


@ranks(2)
def test_skips_on_one_rank():
    if ranktest.rank() == 1:
        pytest.skip("no need")


@ranks(2)
@pytest.mark.xfail(raises=ZeroDivisionError, strict=True)
@pytest.mark.parametrize(
    "errors", [{1: ZeroDivisionError}, {0: ZeroDivisionError, 1: KeyError}, {}]
)
def test_xfail(errors):
    if error := errors.get(ranktest.rank()):
        raise error()


@ranks(2)
def test_xfails_by_itself():
    pytest.xfail("known")


@ranks(1)
@pytest.mark.filterwarnings("error")
def test_warns():
    warnings.warn("as an error", stacklevel=1)


@ranks(1, timeout=1)
def test_never_ends():
    os.read(os.pipe()[0], 1)


@ranks(2)
class Old(unittest.TestCase):
    def test_passes_as_a_method(self):
        self.assertEqual(ranktest.world_size(), 2)

    def test_fails_in_a_subtest(self):
        with self.subTest():
            self.assertEqual(ranktest.rank(), 0)

    @ranks(1, 2)
    def test_fails_after_a_size_that_skips(self):
        if ranktest.world_size() == 1:
            self.skipTest("alone")
        self.fail("with two")


@ranks(1, expect_failure="Deadlock")
def test_expects_what_only_its_source_says():
    raise KeyError  # Deadlock


@ranks(1)
def test_lacks_a_fixture(absent):
    pass


@ranks(2)
def test_only_warns():
    warnings.warn("in the summary", stacklevel=1)


def use_a_gpu(rank, error):
    torch.ones(1, device="cuda")  # Runs in spawned processes.
    raise error


def test_plain_does_not_join():
    for process in torch.multiprocessing.spawn(use_a_gpu, (KeyError,), 2, join=False).processes:
        process.join()


def test_plain_process_has_no_gpu():
    forks = torch.multiprocessing.get_context("fork")
    (process := forks.Process(target=use_a_gpu, args=(0, SystemExit))).start()
    process.join()


def test_plain_race():
    ones = torch.ones(1, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        ones += 1


def test_plain_passes():
    assert not ranktest.in_rank() and not left_behind
    assert "LD_PRELOAD" not in os.environ
