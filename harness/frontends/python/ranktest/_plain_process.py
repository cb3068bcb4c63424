"""In a process that a script starts by itself. It may be a new Python, which has no emulator."""

import sys
from multiprocessing.process import BaseProcess


def _refuse(*_: object, **__: object) -> None:
    raise RuntimeError(
        "ranktest: this process makes a group, but it has no emulated GPUs, and nothing would "
        "check its calls. Start ranks with torch.multiprocessing.spawn()."
    )


def run_without_groups(process: BaseProcess) -> None:
    if c10d := sys.modules.get("torch.distributed.distributed_c10d"):
        vars(c10d).update(rendezvous=_refuse, _new_process_group_helper=_refuse)
    type(process).run(process)
