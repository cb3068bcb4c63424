"""pdb on a rank, whose own input is closed and whose output goes to the supervisor by lines."""

import contextlib
import fcntl
import os
import pdb
import signal
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import IO, cast

import torch

from . import _core, rank, shared_dir


class Console:
    """The input and output of the run, as they were before the ranks were forked."""

    def __init__(self, input: int, output: int) -> None:
        self.input, self.output = input, output

    def readline(self) -> str:
        # Without a buffer, since the next line may be for another rank.
        with open(self.input, "rb", buffering=0, closefd=False) as file:
            return file.readline().decode(errors="replace")

    def write(self, text: str) -> None:
        os.write(self.output, text.encode(errors="backslashreplace"))

    def flush(self) -> None:
        pass

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """One rank has it at a time. Only the process group in the foreground may read it."""
        with contextlib.ExitStack() as undo:
            _core.tell_of_prompt(True)
            undo.callback(_core.tell_of_prompt, False)
            lock = os.open(shared_dir(), os.O_RDONLY)
            undo.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (before := self.foreground()) is not None:
                self.give_to(os.getpgrp())
                undo.callback(self.give_to, before)
            yield

    def foreground(self) -> int | None:
        """None unless the input is this process's terminal."""
        try:
            return os.tcgetpgrp(self.input)
        except OSError:
            return None

    def give_to(self, group: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        try:
            os.tcsetpgrp(self.input, group)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def take_back(self) -> None:
        """For the supervisor, in case a rank was killed at its prompt."""
        if (group := self.foreground()) is not None:
            try:
                os.killpg(group, 0)
            except ProcessLookupError:
                self.give_to(os.getpgrp())
            except PermissionError:
                pass


class RankPdb(pdb.Pdb):
    console = Console(0, 1)

    def __init__(self) -> None:
        stream = cast(IO[str], self.console)
        super().__init__(stdin=stream, stdout=stream, nosigint=True)
        self.prompt = f"(Pdb rank {rank()}) "

    def interaction(self, frame: FrameType | None, traceback: TracebackType | None) -> None:
        with self.console.taken():
            super().interaction(frame, traceback)

    def after(self, error: BaseException) -> None:
        self.reset()
        self.interaction(None, error.__traceback__)

    def stop_in(self, file: str) -> None:
        """At the next function or module of this file that begins."""

        def look(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code.co_filename == file:
                sys.setprofile(None)
                self.set_trace(frame)

        sys.setprofile(look)


def take_breakpoints(console: Console) -> None:
    def set_trace(**_: object) -> None:
        RankPdb().set_trace(sys._getframe(1))

    RankPdb.console = console
    pdb.set_trace = set_trace
    torch.distributed._DistributedPdb = RankPdb
