"""Lists the cases in which real and emulated GPUs differ, from GoogleTest's JSON reports."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    verdict: str  # "passed", "skipped", "missing", or the cause of its failure.
    detail: str = ""
    has_bug: bool = False  # It passes by the failure that it expects.


def read_outcomes(folder: Path, side: str) -> dict[str, Outcome]:
    """Each process of a side has a log, and beside it a report."""
    outcomes = {}
    for log in folder.glob(f"{side}-????"):
        report = log.with_suffix(".json")
        if not report.exists():
            sys.exit(f"A run has left no report. {log} says why.")
        for suite in json.loads(report.read_text())["testsuites"]:
            for case in suite["testsuite"]:
                verdict = "skipped" if case["result"] == "SKIPPED" else "passed"
                outcome = Outcome(verdict, has_bug="ranktest_expected_cause" in case)
                if "failures" in case:
                    cause = case.get("ranktest_cause", "failed")
                    outcome = Outcome(cause, case["failures"][0]["failure"])
                outcomes[f"{suite['name']}.{case['name']}"] = outcome
    return outcomes


def agree(name: str, there: Outcome, emulated: str) -> bool:
    """On a real GPU, a case of Refused passes by seeing the refusal, and one of Hangs hangs.

    Where both sides of a new connection send, NCCL may instead end that with an internal error.
    """
    real = there.verdict
    if name.startswith("Refused."):
        return real == "passed" and emulated in ("portability", "assertion")
    if name.startswith("Hangs.") and "ncclInternalError" in there.detail:
        return emulated in ("portability", "deadlock", "assertion")
    if name.startswith("Hangs."):
        return real in ("timeout", "deadlock") and emulated in ("portability", "deadlock")
    return real == emulated == "passed"


def compare(real: dict[str, Outcome], emulated: dict[str, Outcome]) -> int:
    names = sorted(real.keys() | emulated.keys())
    skipped = [name for name in names if name in real and real[name].verdict == "skipped"]
    differences = 0
    for name in (name for name in names if name not in skipped):
        there, here = (side.get(name, Outcome("missing")) for side in (real, emulated))
        if not agree(name, there, here.verdict):
            differences += 1
            print(f"{name}\n  on real GPUs: {there.verdict}\n  on emulated GPUs: {here.verdict}")
            for line in (there.detail or here.detail).splitlines()[:6]:
                print(f"    {line}")
    if len(skipped) == len(names):
        print(f"All {len(names)} cases were skipped on real GPUs, so nothing was compared.")
        return 1
    for name in skipped:
        print(f"{name} was skipped on real GPUs.")
    print(f"Of {len(names) - len(skipped)} cases that were compared, {differences} differ or fail.")
    return 1 if differences > 0 else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "action",
        choices=["choose", "compare"],
        help="choose prints a filter of the cases that real GPUs should run",
    )
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    # What a program with a bug does on a GPU is a matter of chance.
    emulated = read_outcomes(arguments.folder, "emulated")
    emulated = {name: outcome for name, outcome in emulated.items() if not outcome.has_bug}
    if arguments.action == "choose":
        print(":".join(emulated))
        return 0
    return compare(read_outcomes(arguments.folder, "real"), emulated)


if __name__ == "__main__":
    sys.exit(main())
