"""Prints the CPU time of Python's ways in, over that of torchrun with Gloo."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROUNDS = 3
# With so many, both suites pay once for the copy of the heap that makes forks cheap.
FEW_TESTS = 50
MORE_TESTS = 200
SUITE = """
import os, pytest, work
@pytest.mark.ranks(2)
@pytest.mark.parametrize("n", range(int(os.environ["TESTS"])))
def test_allreduce(n): work.allreduce()
"""


def cpu_seconds(*words: object, **variables: str) -> float:
    """Of `python -m` with these words, and of all that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = {**os.environ, "PYTHONPATH": str(HERE), **variables}
    command = [sys.executable, "-B", "-m", *map(str, words)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def torchrun(ranks: int, work: str) -> float:
    options = ("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}")
    return cpu_seconds(
        "torch.distributed.run",
        *options,
        HERE / "work.py",
        work,
        CUDA_VISIBLE_DEVICES="",
        GLOO_SOCKET_IFNAME="lo",
    )


def one_more_test() -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(SUITE)
        few, many = (
            cpu_seconds("pytest", "--ranktest", folder, TESTS=str(n))
            for n in (FEW_TESTS, FEW_TESTS + MORE_TESTS)
        )
    return (many - few) / MORE_TESTS


def show(name: str, rounds: list[tuple[float, float]]) -> None:
    baseline, own = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    ratios = [own / baseline for baseline, own in rounds]
    print(f"{name}: {own:.3f} s over {baseline:.2f} s", end=" ")
    print(f"is {own / baseline:.4f} ({min(ratios):.4f} to {max(ratios):.4f})")


def main() -> None:
    cpu_seconds("ranktest", "--build")
    script = ("ranktest", "-n", 4, HERE / "work.py", "ddp")
    show("20 steps of DDP", [(torchrun(4, "ddp"), cpu_seconds(*script)) for _ in range(ROUNDS)])
    show("a test", [(torchrun(2, "allreduce"), one_more_test()) for _ in range(ROUNDS)])


if __name__ == "__main__":
    main()
