"""Turns the words of python -m ranktest, with torchrun's options, into those of ranktest-run."""

import importlib.util
import os
import re
from dataclasses import dataclass, field

from ._restart import UsageError

USAGE = """\
Usage: python -m ranktest -n N [OPTION...] SCRIPT [ARGUMENT...]
       python -m ranktest --gpus N [OPTION...] SCRIPT [ARGUMENT...]
       python -m ranktest --build

Runs a script on emulated GPUs, and checks it. With -n it stands for torchrun, whose options it
takes too. With --gpus alone it stands for python: the script runs once, and each of its calls of
mp.spawn() makes ranks. -m MODULE may take the place of SCRIPT. --build compiles for your torch.
"""

# torchrun's, and Python's -u. They have no effect here.
_IGNORED = {"-u", "--standalone", "--run-path", "--use-env"}
_IGNORED_WITH_VALUE = {
    *("--master-addr", "--master-port", "--local-addr", "--node-rank", "--role"),
    *("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--rdzv-conf"),
    *("--max-restarts", "--monitor-interval", "--start-method"),
    *("--log-dir", "--redirects", "-r", "--tee", "-t"),
}
_GPUS_OF_NODE = 2
# Of ranktest-run's.
_NEEDS_NO_NEXT_WORD = re.compile(r"--?ranktest|(-h|--help|-n\d+)$", re.IGNORECASE)


@dataclass
class CommandLine:
    options: list[str] = field(default_factory=list)  # As for ranktest-run.
    program: list[str] = field(default_factory=list)  # A script, or -m and a module; and arguments.
    builds: bool = False

    @property
    def is_module(self) -> bool:
        return self.program[:1] == ["-m"]

    @property
    def target(self) -> str:
        return self.program[1 if self.is_module else 0]

    def check_target(self) -> None:
        if len(self.program) <= self.is_module:
            raise UsageError("no script is given. For example: python -m ranktest -n 4 train.py")
        if self.is_module:
            # Looking within a package would run its code.
            package = self.target.partition(".")[0]
            if not package or importlib.util.find_spec(package) is None:
                raise UsageError(f"there is no module {self.target}.")
        elif not os.path.isfile(self.target) or not os.access(self.target, os.R_OK):
            raise UsageError(f"there is no file {self.target} that can be read.")


def _count(option: str, value: str) -> int:
    if option != "--nnodes" and value.strip().lower() in ("gpu", "auto"):
        return _GPUS_OF_NODE
    if not value.strip().isdecimal() or int(value) < 1:
        raise UsageError(f"bad value in {option} {value}. Here it takes a number, 1 or more.")
    return int(value)


def read(arguments: list[str]) -> CommandLine:
    line = CommandLine()
    words = list(arguments)
    module: list[str] = []
    counts: dict[str, int] = {}
    while words and words[0].startswith("-"):
        word = words.pop(0)
        name, has_value, value = word.partition("=")
        name = name.replace("_", "-")
        if word == "--":
            break
        if name in ("-m", "--module"):
            module = ["-m"]
        elif name == "--build":
            line.builds = True
        elif name == "--no-python":
            raise UsageError("--no-python is for a program. Give that to ranktest-run.")
        elif name in _IGNORED:
            continue
        elif _NEEDS_NO_NEXT_WORD.match(name) or not (has_value or words):
            line.options.append(word)
        else:
            value = value if has_value else words.pop(0)
            if name in ("--nproc-per-node", "--nproc", "--nnodes"):
                # Of a range of nodes, the most.
                counts[name[:7]] = _count(name, value.rpartition(":")[2])
            elif name == "--local-ranks-filter":
                line.options.append(f"--ranktest_output_ranks={value}")
            elif name not in _IGNORED_WITH_VALUE:
                line.options += [name, value]
    nodes = counts.get("--nnode", 1)
    if "--nproc" in counts:
        line.options += ["-n", str(counts["--nproc"] * nodes)]
    if nodes > 1:
        line.options += ["--nodes", str(nodes)]
    line.program = module + words
    return line
