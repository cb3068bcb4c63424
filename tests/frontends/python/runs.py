"""Starts the commands under test, in a folder of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

SUBJECTS = Path(__file__).with_name("subjects")
ROOT = Path(__file__).parents[3]
# Only for a run that hangs.
PATIENCE = 300
# For the test files that tests write.
HEAD = "import numpy, os, pytest, random, ranktest, threading, torch, torch.distributed as dist\n"
SAME = HEAD + "{}\n@pytest.mark.ranks(2)\ndef test_same(): ranktest.assert_same_on_all_ranks({})\n"
# What pytest and Python print depends on these. In CI, a summary repeats whole reports.
STYLES = re.compile(r"PYTEST_.*|CI|BUILD_NUMBER|COLUMNS|FORCE_COLOR|PY(THON)?_COLORS")


def variables(**more):
    own = {name: value for name, value in os.environ.items() if not STYLES.fullmatch(name)}
    return {**own, "PATH": f"{Path(sys.executable).parent}:{own['PATH']}", **more}


def run(*command, folder=SUBJECTS, input="", **more):
    """Returns the status and all output. One word is a line for the shell."""
    result = subprocess.run(
        command,
        shell=len(command) == 1,
        cwd=folder,
        env=variables(**more),
        input=input,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    print(result.stdout)
    return result.returncode, result.stdout


def line_of(text, file):
    lines = (SUBJECTS / file).read_text().splitlines()
    return f"{file}:{next(n for n, line in enumerate(lines, 1) if text in line)}"
