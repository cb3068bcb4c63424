"""Runs clang-tidy for ci/lint, on each unit of the unity build as one file.

Most of a file's time goes to its headers, so that is several times as quick. The files are joined
and not included, since some checks look only at the main file.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/lint"
TIDY = ("clang-tidy", "--quiet", f"--load={BUILD}/tidy_scope.so")
CONFIGS = (ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", ROOT / "ci/tidy_scope.cc")
USES_TORCH = re.compile(r"^#include <(ranktest/)?(torch|tensor_matchers|ATen)", re.M)
# What joining files brings about. ci/lint looks for a repeated include itself.
NOT_IN_A_UNIT = "-readability-duplicate-include"
ONLY_FOR_GCC = {"-fvect-cost-model=unlimited"}


@cache
def included_by(file: Path) -> frozenset[Path]:
    """The project's own headers that the file includes itself."""
    folders = (file.parent, ROOT, ROOT / "include", ROOT / "include/ranktest/emulated")
    names = re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.M)
    return frozenset(f / name for name in names for f in folders if (f / name).is_file())


@dataclass(frozen=True)
class Unit:
    files: tuple[Path, ...]
    flags: tuple[str, ...]

    def text(self) -> str:
        return "".join(file.read_text() for file in self.files)

    def all_texts(self) -> str:
        """With those of its headers."""
        seen = set(self.files)
        while more := {header for file in seen for header in included_by(file)} - seen:
            seen |= more
        return "".join(file.read_text() for file in sorted(seen))

    def place_of(self, line: int) -> str:
        for file in self.files:
            length = file.read_text().count("\n")
            if line <= length:
                break
            line -= length
        return f"{file}:{line}"


def read_units() -> list[Unit]:
    units: dict[tuple[Path, ...], Unit] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        files: tuple[Path, ...] = (Path(entry["file"]),)
        if "Unity" in files[0].parts:
            names = re.findall(r'^#include "(.+)"', files[0].read_text(), re.M)
            files = tuple(Path(name) for name in names)
        words = [word for word in shlex.split(entry["command"]) if word not in ONLY_FOR_GCC]
        flags = (*words[1 : words.index("-o")], *(f"-iquote{file.parent}" for file in files))
        if files[0].suffix == ".cc" and not files[0].is_relative_to(BUILD):
            units.setdefault(files, Unit(files, flags))
    return list(units.values())


def check(unit: Unit, common_flags: list[str], passed: Path) -> bool:
    """Prints the findings. A unit whose content has passed before is not looked at again."""
    texts = unit.all_texts()
    header = BUILD / ("torch.pch" if USES_TORCH.search(texts) else "core.pch")
    flags = [
        *unit.flags,
        *common_flags,
        "-include-pch",
        str(header),
        "-Xclang",
        "-fno-validate-pch",
    ]
    configs = "".join(path.read_text() for path in CONFIGS)
    key = hashlib.sha256(repr((texts, flags, configs, os.environ["PATH"])).encode()).hexdigest()
    if (passed / key).exists():
        return True
    joined = BUILD / "units" / unit.files[0].relative_to(ROOT).with_suffix(f".{key[:8]}.cc")
    joined.parent.mkdir(parents=True, exist_ok=True)
    joined.write_text(unit.text())
    result = subprocess.run(
        [*TIDY, f"--checks={NOT_IN_A_UNIT}", str(joined), "--", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    joined.unlink()
    if result.returncode == 0:
        (passed / key).touch()
        return True
    place = re.compile(re.escape(str(joined)) + r":(\d+)")
    print(place.sub(lambda found: unit.place_of(int(found[1])), result.stdout), flush=True)
    return False


def main(passed: Path, common_flags: list[str], wanted: set[Path]) -> int:
    units = [unit for unit in read_units() if wanted & set(unit.files)]
    missing = wanted - {file for unit in units for file in unit.files}
    for file in sorted(missing):
        print(f"{file}: no target has this file, so clang-tidy does not know how to compile it")
    (BUILD / "units/tests").mkdir(parents=True, exist_ok=True)
    (BUILD / "units/tests/.clang-tidy").write_text((ROOT / "tests/.clang-tidy").read_text())
    passed.mkdir(parents=True, exist_ok=True)
    units.sort(key=lambda unit: len(unit.text()), reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, common_flags, passed), units))
    return 0 if all(results) and not missing else 1


if __name__ == "__main__":
    # tidy.py CACHE_FOLDER FLAG... -- FILE...
    split = sys.argv.index("--")
    chosen = {Path(name).resolve() for name in sys.argv[split + 1 :]}
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:split], chosen))
