"""Runs torchrun scripts and pytest suites on emulated GPUs, and checks them.

These functions are for code that runs on a rank. Importing the package loads nothing else.
"""

import os
import sys
from pathlib import Path
from types import ModuleType

__all__ = [
    "assert_same_on_all_ranks",
    "barrier",
    "in_rank",
    "rank",
    "shared_dir",
    "stage",
    "world_size",
]

_core_of_rank: ModuleType | None = None


def _on_rank(function: str) -> ModuleType:
    if _core_of_rank is None:
        raise RuntimeError(
            f"ranktest.{function}() was called outside a rank. Use it in a test that is marked "
            "@pytest.mark.ranks, or in a script that python -m ranktest runs."
        )
    return _core_of_rank


def in_rank() -> bool:
    """Whether this process is a rank. pytest's own, which runs unmarked tests, is not."""
    return _core_of_rank is not None


def rank() -> int:
    """The number of this rank, from 0. It needs no process group."""
    return int(_on_rank("rank").rank())


def world_size() -> int:
    """The number of ranks."""
    return int(_on_rank("world_size").world_size())


def stage() -> int:
    """From 0, in a test whose mark has `stages`. In any other it is 0."""
    return int(_on_rank("stage").stage())


def shared_dir() -> Path:
    """A folder that starts empty, is common to the ranks, and is removed after the case."""
    return Path(os.fsdecode(_on_rank("shared_dir").shared_dir()))


def barrier() -> None:
    """Returns once every rank has called it. It needs no process group, and waits for no GPU."""
    caller = sys._getframe(1)
    _on_rank("barrier").barrier(caller.f_code.co_filename, caller.f_lineno)


def assert_same_on_all_ranks(value: object) -> None:
    """Fails the case unless all ranks pass equal values here. It does not wait for the others.

    The value may hold tensors, arrays, numbers and texts, in lists, dicts, sets and dataclasses.
    """
    core = _on_rank("assert_same_on_all_ranks")
    from . import _values

    caller = sys._getframe(1)
    core.share(
        caller.f_code.co_filename,
        caller.f_lineno,
        _values.argument_at(caller),
        list(_values.arrays_of(value, "")),
    )
