#!/usr/bin/env python3
"""Runs many cases of all three ways in beside a load on every core, and signals runs at random.

It fails on a verdict that differs from the one on a quiet machine, which the tests vouch for, on a
run that does not end, and on any process or file that a run leaves. Run it after ci/test and
ci/python, as `ci/env ci/mixed_soak.py [CASES [SIGNALS [SEED]]]`. Nothing else may use /dev/shm
meanwhile.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/default"
PYTHON = ROOT / "build/python/env/bin/python"
PATIENCE = 300  # In seconds.
QUICK = 0.15  # Cases that take more seconds mostly wait, and are left out.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Job:
    way: str
    words: list[str]  # "{report}" stands for a file in JUnit's format.
    share: float  # Of the cases.
    verdicts: dict[str, str] = field(default_factory=dict)
    seconds: float = 0


def jobs() -> Iterator[Job]:
    for program, cases, share in (
        ("tests/core_subject", "Verdict.*:Across.*:Names.*", 0.2),
        ("tests/cuda_subject", "*", 0.25),
        ("tests/mpi_subject", "*", 0.15),
        ("examples/gallery", "*", 0.05),
        ("examples/gpu_gallery", "*", 0.05),
        ("tests/libraries/torch/torch_tests", "*", 0.1),
    ):
        flags = ["--gtest_output=xml:{report}", "--gtest_shuffle", f"--gtest_filter={cases}"]
        yield Job("GoogleTest", [str(BUILD / program), *flags], share)
    run = [str(BUILD / "bin/ranktest-run"), "--report", "{report}"]
    for task in ("interface", "barrier", "abort", "crash", "deadlock", "head-to-head", "exit"):
        program = str(BUILD / "tests/frontends/program/mpi_program")
        yield Job("ranktest-run", [*run, program, task], 0.02)
    tests = [str(ROOT / "tests/frontends/python" / f"test_{n}.py") for n in ("cuda", "findings")]
    flags = ["--ranktest", "--junit-xml={report}", "-p", "no:cacheprovider", "--basetemp=pytest"]
    yield Job("Python", [str(PYTHON), "-m", "pytest", *flags, *tests], 0.058)
    for words in ([], ["--hurry"]):
        script = ["--report", "{report}", str(ROOT / "examples/python/train.py"), *words]
        yield Job("Python", [str(PYTHON), "-m", "ranktest", *script], 0.001)


def children() -> set[int]:
    return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))


def await_orphans(own: set[int]) -> None:
    """This process adopts whatever a run leaves."""
    deadline = time.monotonic() + PATIENCE / 10
    while orphans := children() - own:
        if time.monotonic() > deadline:
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
            raise RuntimeError(f"it left the processes {orphans}")
        if not any(os.waitpid(orphan, os.WNOHANG)[0] for orphan in orphans):
            time.sleep(0.001)


def read_report(report: Path) -> dict[str, tuple[str, float]]:
    results = {}
    for case in ElementTree.parse(report).iter("testcase"):
        outcome = [part.tag for part in case if part.tag in ("failure", "error", "skipped")][:1]
        outcome += [
            one.attrib["value"]
            for one in case.iter("property")
            if one.attrib["name"] == "ranktest_cause"
        ]
        name = f"{case.get('classname')}.{case.get('name')}"
        results[name] = (" ".join(outcome) or "passed", float(case.attrib["time"]))
    return results


def run(job: Job, cut: tuple[float, int] | None = None) -> dict[str, tuple[str, float]]:
    """Gives the verdicts and seconds of the cases, or nothing if it has sent the signal `cut`."""
    own, shared_memory = children(), set(os.listdir("/dev/shm"))
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        report, scratch = Path(folder, "report.xml"), Path(folder, "tmp")
        scratch.mkdir()
        words = [word.replace("{report}", str(report)) for word in job.words]
        variables = {**os.environ, "TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.Popen(
            words, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            if cut:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(cut[0])
                process.send_signal(cut[1])
            status = process.wait(PATIENCE)
            await_orphans(own)
            # OpenMP leaves this if a signal ends the program before its first case.
            if cut:
                Path(f"/dev/shm/__KMP_REGISTERED_LIB_{process.pid}_{os.getuid()}").unlink(True)
            left = [*scratch.glob("ranktest*"), *(set(os.listdir("/dev/shm")) - shared_memory)]
            # A process that is killed cannot clear up, and so the next run does.
            if left and not (cut and cut[1] == signal.SIGKILL):
                raise RuntimeError(f"it left {left}")
            if cut and status != 0:
                return {}
            results = read_report(report)
            if (status != 0) != any(
                v.startswith(("failure", "error")) for v, _ in results.values()
            ):
                raise RuntimeError(f"its status {status} does not fit its report")
            found = {name: verdict for name, (verdict, _) in results.items()}
            if job.verdicts and found != job.verdicts:
                raise RuntimeError(f"these differ: {found.items() ^ job.verdicts.items()}")
            return results
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            process.kill()
            log.seek(0)
            sys.exit(
                f"{log.read()[-8000:]}\nci/mixed_soak.py: {' '.join(words)}, signal {cut}: {error}"
            )


def learn(job: Job) -> None:
    if job.way == "GoogleTest":
        quick = (name for name, (_, seconds) in run(job).items() if seconds < QUICK)
        job.words[-1] = "--gtest_filter=" + ":".join(quick)
    start = time.monotonic()
    job.verdicts = {name: verdict for name, (verdict, _) in run(job).items()}
    job.seconds = time.monotonic() - start


def spin(parent: int) -> None:
    while os.getppid() == parent:
        pass


def main(cases: int = 20_000, signals: int = 200, seed: int = 0) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    dice = random.Random(seed)
    known = list(jobs())
    for job in known:
        learn(job)
    for _ in os.sched_getaffinity(0):
        multiprocessing.Process(target=spin, args=(os.getpid(),), daemon=True).start()

    plan = [job for job in known for _ in range(-int(-cases * job.share // len(job.verdicts)))]
    dice.shuffle(plan)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for done, job in enumerate(plan, 1):
        counts[job.way].update(verdict for verdict, _ in run(job).values())
        if done % 100 == 0:
            print(f"{done} of {len(plan)} runs are done.", flush=True)
    for way, verdicts in counts.items():
        print(f"{way}: {sum(verdicts.values())} cases, each as on a quiet machine:", dict(verdicts))

    cut_short = 0
    for job in dice.choices(known, k=signals):
        cut_short += not run(job, (dice.uniform(0, min(job.seconds, 3)), dice.choice(SIGNALS)))
    print(f"{cut_short} of {signals} runs with a signal did not pass, and all have ended.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
