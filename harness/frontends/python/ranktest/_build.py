"""Compiles the part of ranktest that depends on torch, once for each build of torch."""

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from ._restart import UsageError

# The emulator and _cuda.py rely on much that torch does not promise, and a mismatch would crash.
TESTED_TORCH = ((2, 14), (2, 15), (2, 16))

_SOURCES = Path(__file__).with_name("sources")
_MODULE = "_ranktest_torch.so"
# Each unit is compiled as one file, since most of the time goes to torch's headers.
_UNITS = {
    "device": (["libraries/torch/device/*.cc"], []),
    "groups": (
        ["libraries/torch/*.cc", "libraries/torch/c10d/*.cc", "libraries/torch/nccl/[gi]*.cc"],
        [],
    ),
    "module": (["frontends/python/device/module.cc"], []),
    "real_cuda": (["frontends/python/device/real_cuda.cc"], ["-fno-access-control"]),
}


def torch_folder() -> Path:
    """It does not import torch."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise UsageError(
            f"there is no torch. Install it with: {sys.executable} -m pip install torch"
        )
    return Path(spec.origin).parent


def _tested_version(torch: Path) -> str:
    found = re.search(r"__version__ = .((\d+)\.(\d+)[^'\"]*)", (torch / "version.py").read_text())
    version = found[1] if found else "of an unknown version"
    if not found or (int(found[2]), int(found[3])) not in TESTED_TORCH:
        oldest, newest = (".".join(map(str, TESTED_TORCH[i])) for i in (0, -1))
        raise UsageError(
            f"{torch} is torch {version}, and ranktest works with {oldest} to {newest}. Install "
            f"one of those: {sys.executable} -m pip install 'torch=={newest}.*'"
        )
    return version


def _cache_folder(torch: Path, version: str) -> Path:
    key = hashlib.sha256((torch / "version.py").read_bytes())
    size = (torch / "lib/libtorch_cpu.so").stat().st_size
    key.update(f"{size} {sysconfig.get_config_var('SOABI')}".encode())
    for source in [Path(__file__), *sorted(_SOURCES.rglob("*.*"))]:
        key.update(source.read_bytes())
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = os.environ.get("RANKTEST_CACHE_DIR") or Path(caches, "ranktest")
    return Path(cache, "python", f"v1-torch-{version}-{key.hexdigest()[:16]}").absolute()


def _compiler(built_with: str) -> list[str]:
    command = shlex.split(os.environ.get("CXX", ""))
    command = command or [built_with if os.path.exists(built_with) else "c++"]
    if (program := shutil.which(command[0])) is None:
        raise UsageError(
            f"a part of ranktest is compiled for your torch at first use, and there is no "
            f"compiler {command[0]}. Install g++ 12 or later, or name one in CXX."
        )
    return [os.path.abspath(program), *command[1:]]


def _flags(torch: Path, boost: list[str]) -> list[str]:
    # conda has torch's libraries and headers in its prefix, and links to them in the package.
    homes = [torch, (torch / "lib/libtorch_cpu.so").resolve().parent.parent]
    folders = [
        home / part for home in homes for part in ("include", "include/torch/csrc/api/include")
    ]
    # /usr/include must keep its place in the compiler's own list.
    folders += [
        Path(one) for one in [sysconfig.get_path("include"), *boost] if one != "/usr/include"
    ]
    own = ["include/ranktest/emulated", "include", ".", "harness/libraries/torch/gloo_declarations"]
    return [
        *shlex.split("-std=c++20 -fPIC -w -DNDEBUG"),
        *(f"-DUSE_{part}" for part in ("DISTRIBUTED", "C10D_GLOO", "C10D_NCCL")),
        *(f"-I{_SOURCES / folder}" for folder in own),
        *(f"-isystem{folder}" for folder in folders),
    ]


def _run(command: list[str], work: Path) -> None:
    result = subprocess.run(
        command, cwd=work, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode == 0:
        return
    errors = [line for line in result.stderr.splitlines() if "error" in line] or [result.stderr]
    raise UsageError(
        "its part for torch does not compile. That takes g++ 12 or later, and the headers of "
        f"Python, torch and Boost.\n{shlex.join(command)}\n" + "\n".join(errors[:10])
    )


def _compile(torch: Path, version: str, folder: Path) -> None:
    built_with, *boost = (_SOURCES / "built_with.txt").read_text().splitlines()
    compiler, flags = _compiler(built_with), _flags(torch, boost)
    if not any(word.startswith("-O") for word in compiler):
        flags.append("-O1")
    work = folder / "work"
    work.mkdir(exist_ok=True)
    commands = []
    for name, (patterns, more) in _UNITS.items():
        files = [file for one in patterns for file in sorted((_SOURCES / "harness").glob(one))]
        unit = work / f"{name}.cc"
        unit.write_text("".join(f'#include "{f.relative_to(_SOURCES)}"\n' for f in files))
        commands.append([*compiler, *flags, *more, "-c", unit.name, "-o", f"{name}.o"])

    def say(text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)

    say(f"ranktest: compiling for torch {version}, once. That takes about a minute: ")
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            steps = [pool.submit(_run, command, work) for command in commands]
            for done, step in enumerate(as_completed(steps), 1):
                step.result()
                say(f"{done}/{len(steps)} ")
        objects = [f"{name}.o" for name in _UNITS]
        libraries = [
            str(torch / f"lib/lib{name}.so") for name in ("torch_python", "torch_cpu", "c10")
        ]
        _run([*compiler, "-shared", *objects, *libraries, "-o", _MODULE], work)
    finally:
        say("\n")
    (work / _MODULE).rename(folder / _MODULE)
    shutil.rmtree(work)


def module_for_torch() -> Path:
    """Returns its file, which it first builds if need be. Other processes wait for that."""
    torch = torch_folder()
    version = _tested_version(torch)
    folder = _cache_folder(torch, version)
    if (folder / _MODULE).exists():
        return folder / _MODULE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / _MODULE).exists():
                _compile(torch, version, folder)
    except OSError as error:
        raise UsageError(
            f"cannot build in {folder}: {error.strerror}. Set RANKTEST_CACHE_DIR to another folder."
        ) from None
    return folder / _MODULE
