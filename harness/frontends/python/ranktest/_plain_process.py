"""In a process that a script starts by itself. It may be a new Python, which has no emulator."""

import sys
from importlib.machinery import PathFinder
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

_C10D = "torch.distributed.distributed_c10d"


def _refuse(*_: object, **__: object) -> None:
    raise RuntimeError(
        "ranktest: this process makes a group, but it has no emulated GPUs, and nothing would "
        "check its calls. Start ranks with torch.multiprocessing.spawn()."
    )


def _take_groups(c10d: ModuleType) -> None:
    vars(c10d).update(rendezvous=_refuse, _new_process_group_helper=_refuse)


class _OnceImported:
    """A finder of modules, for a process that imports torch only in its target."""

    def find_spec(self, name: str, path: Any, *_: object) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == _C10D else None
        if spec is not None:
            real = spec.loader.exec_module

            def execute(module: ModuleType) -> None:
                real(module)
                _take_groups(module)

            spec.loader.exec_module = execute
        return spec


def run_without_groups(process: BaseProcess) -> None:
    if c10d := sys.modules.get(_C10D):
        _take_groups(c10d)
    else:
        sys.meta_path.insert(0, _OnceImported())
    type(process).run(process)
