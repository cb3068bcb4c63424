"""Starts Python again, with the emulator loaded before all else.

Only so can it stand before the C library's functions for signals and files, and before NVIDIA's
libraries. The variables that bring that about are taken out again, so no child inherits them.
"""

import ctypes
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

# It holds the earlier values of the variables, and a message for the new process.
_NOTE = "RANKTEST_INTERNAL_RESTART"


class UsageError(Exception):
    """A mistake in the command or the installation. It ends the run with status 2."""


def variables_for(message: object, more: Mapping[str, str]) -> dict[str, str]:
    """Those with which a new Python has the emulator. Each of `more` goes before its old value."""
    library = str(Path(__file__).with_name("libranktest_python.so"))
    if not os.path.exists(library):
        raise UsageError(f"there is no {library}. Install ranktest again, with pip.")
    if any(c in library for c in " :$"):
        # LD_PRELOAD cannot quote these.
        descriptor = os.open(library, os.O_RDONLY)
        os.set_inheritable(descriptor, True)
        library = f"/proc/{os.getpid()}/fd/{descriptor}"
    added = {"LD_PRELOAD": library, **more}
    earlier = {name: os.environ.get(name) for name in added}
    variables = {name: f"{added[name]} {earlier[name] or ''}".strip() for name in added}
    return {**variables, _NOTE: json.dumps([earlier, message])}


def restart(message: object, more: Mapping[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, command, {**os.environ, **variables_for(message, more)})


def take_message() -> Any:
    """What restart() was given, or None if this process has not been started by it."""
    if _NOTE not in os.environ:
        return None
    earlier, message = json.loads(os.environ.pop(_NOTE))
    for name, value in earlier.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    if not hasattr(ctypes.CDLL(None), "RanktestLoadEmulator"):
        raise UsageError(f"{sys.executable} has not loaded the emulator from LD_PRELOAD.")
    return message
