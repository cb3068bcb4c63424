"""Tells the user's frames from those of libraries, and folds the latter in a traceback."""

import functools
import importlib.util
import itertools
import os
import re
import sysconfig
from traceback import FrameSummary, StackSummary, TracebackException, extract_tb

# Any other package may be the code under test.
_LIBRARIES = (
    "torch",
    "ranktest",
    "_pytest",
    "pytest",
    "pluggy",
    "xdist",
    "execnet",
    "coverage",
    "numpy",
)
_SAYS_ALL = re.compile(r"/(_pytest|unittest|ranktest|torch/testing)/[^/]*$")


@functools.cache
def folders() -> list[tuple[str, bool]]:
    """With whether the files in each are a library's. The first that fits counts."""
    specs = [importlib.util.find_spec(name) for name in _LIBRARIES]
    libraries = [os.path.dirname(spec.origin) for spec in specs if spec and spec.origin]
    standard = sysconfig.get_path("stdlib")
    return [
        *((folder + os.sep, True) for folder in [*libraries, sysconfig.get_path("scripts")]),
        (os.path.join(standard, "site-packages", ""), False),
        (standard + os.sep, True),
        ("<", True),
    ]


def is_library(file: str) -> bool:
    return next((answer for folder, answer in folders() if file.startswith(folder)), False)


def own_frames(error: BaseException) -> list[FrameSummary]:
    """Those of the user's, innermost first."""
    return [f for f in reversed(extract_tb(error.__traceback__)) if not is_library(f.filename)]


def place_of(error: BaseException) -> tuple[str, int] | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return error.filename, error.lineno
    return next(((frame.filename, frame.lineno or 0) for frame in own_frames(error)), None)


class _Folded(StackSummary):
    def format(self, **_: object) -> list[str]:
        lines: list[str] = []
        for of_library, stretch in itertools.groupby(self, lambda f: is_library(f.filename)):
            frames = list(stretch)
            if not of_library:
                lines += StackSummary.from_list(frames).format()
            elif lines:
                named = [
                    f for f in frames if not f.name.startswith(("_", "<")) and "wrap" not in f.name
                ]
                frame = (named or frames)[0]
                lines.append(f"  (in {frame.name}, of {os.path.basename(frame.filename)})\n")
        # The line that has raised, unless it is one of those whose message says all.
        if self and is_library(self[-1].filename) and not _SAYS_ALL.search(self[-1].filename):
            lines.append(self.format_frame_summary(self[-1]))
        return lines


def _fold(shown: TracebackException | None) -> None:
    if shown is None:
        return
    folded = _Folded(shown.stack)
    shown.stack = folded if folded.format() else StackSummary()
    for other in [shown.__cause__, shown.__context__, *(shown.exceptions or [])]:
        _fold(other)


def describe(error: BaseException) -> tuple[str, str]:
    """The exception, and the way to it."""
    shown = TracebackException.from_exception(error)
    _fold(shown)
    own, whole = (
        "".join(lines).encode(errors="backslashreplace").decode()
        for lines in (shown.format_exception_only(), shown.format())
    )
    return own, whole.removesuffix(own)
