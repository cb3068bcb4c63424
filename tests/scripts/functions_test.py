"""The tables of NVIDIA's functions must match the emulator's library, and the manual's list.

Usage: functions_test.py NM LIBRARY      (with UPDATE_MANUAL=1, it writes the list)
"""

import os
import pathlib
import re
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]
TABLES = ["runtime", "nccl", "cublas", "curand", "driver", "nvml", "nvtx", "cudnn"]
MARK = "<!-- Made from harness/libraries/cuda/*.inc. -->\n"

text = "\n".join((ROOT / f"harness/libraries/cuda/{name}.inc").read_text() for name in TABLES)
symbols = subprocess.check_output([sys.argv[1], "--defined-only", sys.argv[2]], text=True)
defined = set(re.findall(r" T ((?:__)?(?:cu|nccl|nvml|nvtx)\w+)$", symbols, re.MULTILINE))
listed = set(re.findall(r"\bE\((\w+)\)", text))
if defined != listed:
    sys.exit(f"Only in the library: {defined - listed}\nOnly in the tables: {listed - defined}")

wanted = "| Of | Functions |\n|---|---|\n"
for subject, rows in re.findall(r"// Subject: (.*)\n((?:E.*\n)+)", text):
    names = {re.sub(r"(_v\d|_pt..|_internal)+$", "", n) for n in re.findall(r"E\((\w+)\)", rows)}
    words = ", ".join(f"`{name}`" for name in sorted(names) if not name.startswith("_"))
    wanted += f"| {subject} | {words} |\n"

page = ROOT / "docs/functions.md"
head, shown = page.read_text().split(MARK)
if os.environ.get("UPDATE_MANUAL"):
    page.write_text(head + MARK + wanted)
elif shown != wanted:
    sys.exit("docs/functions.md is out of date. Run this test with UPDATE_MANUAL=1.")
