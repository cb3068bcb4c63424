"""What test_command.py runs. Its first argument names the function."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import torch
import torch.distributed as dist


def join():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")


def total():
    dist.all_reduce(ones := torch.ones(1, device="cuda"))
    return int(ones.item())


def surroundings():
    global unclosed, last
    join()
    rank = os.environ["RANK"]
    child = subprocess.check_output("echo ${LD_PRELOAD-none}", shell=True, text=True).strip()
    print(sys.argv[2:], repr(sys.stdin.read()), os.environ["GROUP_RANK"], child)
    unclosed = open(f"unclosed{rank}", "w")  # noqa: SIM115
    unclosed.write("kept")
    atexit.register(lambda: print("at exit:", total()))
    last = type(
        "Last", (), {"__del__": lambda _, total=total: print("at the very end:", total())}
    )()
    threading.Timer(0, print, ["on a thread"]).start()
    sys.exit(0)


def held_by_a_library():
    global last
    words = {b"at the very end\n"}
    last = type("Last", (), {"__del__": lambda _, write=os.write: write(1, *words)})()
    json.JSONEncoder.patched = held_by_a_library


def layer_that_raises():
    class Layer(torch.nn.Module):
        def forward(self, batch):
            return torch.nn.functional.linear(batch, torch.ones(3, 3, device="cuda"))

    join()
    if dist.get_rank() == 1:
        torch.nn.Sequential(Layer())(torch.ones(2, device="cuda"))
    total()


def status():
    join()
    if dist.get_rank() == 1:
        sys.exit(3)
    os._exit(0)


def hang():
    join()
    total()
    if dist.get_rank() == 1:
        print("hanging")
        signal.pause()
    total()


def prompt():
    join()
    secret = 40 + dist.get_rank()
    if dist.get_rank() == 1:
        breakpoint()
    print("went on", secret + total())


def string_hashes():
    join()
    dist.all_gather_object(hashes := [None] * 2, (hash("text"), *{"a", "b"}))
    print(len(set(hashes)), "hashes")


def worker(rank, size, hurries):
    dist.init_process_group("nccl", "tcp://localhost:29500", rank=rank, world_size=size)
    torch.cuda.set_device(rank)
    handle = dist.all_reduce(ones := torch.ones(1, device="cuda"), async_op=True)
    if not hurries:
        handle.wait()
    print(__name__, "has", int(ones.item()))
    handle.wait()


def spawns():
    print("parent of", size := torch.cuda.device_count())
    torch.multiprocessing.spawn(worker, (size, False), size)
    try:
        torch.multiprocessing.spawn(worker, (size, True), size)
    except Exception:
        print("caught")


def races_at_exit():
    ones, side = torch.ones(1, device="cuda"), torch.cuda.Stream()
    atexit.register(ones.add_, 1)
    atexit.register(torch.cuda.set_stream, side)


def raises(_rank, then_races):
    if then_races:
        races_at_exit()
    raise KeyError()


def expects_errors():
    for then_races in (False, True):
        with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
            torch.multiprocessing.spawn(raises, (then_races,))


def both_receive_on_gloo():
    dist.init_process_group("gloo")
    dist.recv(torch.ones(1), 1 - dist.get_rank())


def starts_its_peers():
    """As Lightning does, unless a launcher has."""
    if "LOCAL_RANK" not in os.environ:
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="29500", WORLD_SIZE="2")
        os.environ.update(LOCAL_RANK="0", RANK="0")
        second = {**os.environ, "LOCAL_RANK": "1", "RANK": "1"}
        subprocess.Popen([sys.executable, *sys.argv], env=second)
    join()
    print("total", total())


def alone_on_gloo():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def makes_a_group_in_a_plain_process():
    process = torch.multiprocessing.get_context("spawn").Process(target=alone_on_gloo)
    process.start()
    process.join()


def launches_elastically():
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    own = {"rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:0", "local_addr": "127.0.0.1"}
    elastic_launch(LaunchConfig(1, 1, 1, max_restarts=0, **own), alone_on_gloo)()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
