"""Runs inside gdb: attaches to the ranks of a case as inferiors, and adds commands for them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gdb

LIBRARY_PATHS = ("/harness/", "/include/", "/googletest/", "/sysdeps/")
LIBRARY_NAMES = ("ranktest::", "testing::", "c10", "at::", "gloo::", "std::", "__")

# From a rank to the number of its inferior.
inferiors: dict[int, int] = {}


def run(command: str) -> str:
    with gdb.with_parameter("suppress-cli-notifications", True):
        return str(gdb.execute(command, to_string=True))


def living() -> dict[int, gdb.Inferior]:
    by_number = {inferior.num: inferior for inferior in gdb.inferiors() if inferior.pid}
    return {rank: by_number[number] for rank, number in inferiors.items() if number in by_number}


def frames() -> Iterator[gdb.Frame]:
    frame = gdb.newest_frame()
    while frame is not None:
        yield frame
        frame = frame.older()


def is_users(frame: gdb.Frame) -> bool:
    source = frame.find_sal().symtab
    if source is None or not os.path.exists(source.fullname()):
        return False
    in_library = any(part in source.fullname() for part in LIBRARY_PATHS)
    return not in_library and not (frame.name() or "").startswith(LIBRARY_NAMES)


def select(rank: int, function: str | None = None) -> bool:
    """Goes to the rank's main thread, in `function` or else in the test's own innermost frame.

    False if it has no such frame.
    """
    inferior = living()[rank]
    next(thread for thread in inferior.threads() if thread.ptid[1] == inferior.pid).switch()
    own = [frame for frame in frames() if is_users(frame)]
    for frame in [frame for frame in own if frame.name() == function] + own:
        frame.select()
        return True
    return False


def show_place(rank: int) -> None:
    place = run("frame") if select(rank) else "outside the test's code; it may have finished.\n"
    gdb.write(f"rank {rank}: {place}")


@contextmanager
def selection_kept() -> Iterator[None]:
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        yield
    finally:
        thread.switch()
        if frame.is_valid():
            frame.select()


def prompt(_before: str) -> str:
    current = gdb.selected_inferior().num
    ranks = [rank for rank, number in inferiors.items() if number == current]
    return f"(gdb rank {ranks[0]}) " if ranks else "(gdb) "


def read_vector_registers(event: object) -> None:
    """After a call, gdb writes back each register unless it has read it and found it unchanged.

    On a processor with AMX, gdb before 14 cannot write these. RanktestShowTensor keeps them.
    """
    if isinstance(event, gdb.InferiorCallPostEvent):
        with suppress(gdb.error, ValueError):  # The rank has ended, or this is no x86.
            gdb.newest_frame().read_register("xmm0").fetch_lazy()


def show_tensor(expression: str) -> str:
    value = gdb.parse_and_eval(expression)
    if value.type.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    if str(value.type.strip_typedefs().unqualified()) not in ("at::Tensor", "at::TensorBase"):
        raise gdb.GdbError(f"{expression} is of type {value.type}, and no tensor.")
    if value.address is None:
        raise gdb.GdbError(f"{expression} is not in memory. Compile the test with -O0.")
    function = "((const char *(*)(unsigned long, int)) RanktestShowTensor)"
    # As few threads run as can be: this one, those of its rank, or all.
    for running in range(3):
        with (
            gdb.with_parameter("scheduler-locking", "on" if running == 0 else "off"),
            gdb.with_parameter("schedule-multiple", running == 2),
        ):
            if text := gdb.parse_and_eval(f"{function}({int(value.address)}UL, {running})"):
                break
    return str(text.string())


class Rank(gdb.Command):
    """rank N: switch to rank N. With no number, show where each rank is."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        if not argument:
            with selection_kept():
                for rank in living():
                    show_place(rank)
        elif argument.isdigit() and int(argument) in living():
            show_place(int(argument))
        else:
            raise gdb.GdbError(f"gdb has these ranks: {', '.join(map(str, living()))}.")


class Each(gdb.Command):
    """each EXPRESSION, each tensor EXPRESSION: show its value on every rank."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        word, _, rest = argument.partition(" ")
        function = gdb.selected_frame().name()
        with selection_kept():
            for rank in living():
                try:
                    select(rank, function)
                    if word == "tensor" and rest:
                        text = show_tensor(rest)
                    else:
                        text = str(gdb.parse_and_eval(argument))
                except (gdb.error, gdb.GdbError) as error:
                    text = f"<{error}>"
                gdb.write(f"rank {rank}: {text}\n")


class Tensor(gdb.Command):
    """tensor EXPRESSION: show a tensor's type, shape and values."""

    def invoke(self, argument: str, _from_tty: bool) -> None:
        gdb.write(show_tensor(argument) + "\n")


def attach(rank: int, pid: int) -> None:
    if inferiors:
        run("add-inferior -no-connection")
        run(f"inferior {max(inferior.num for inferior in gdb.inferiors())}")
    run(f"attach {pid}")
    inferiors[rank] = gdb.selected_inferior().num


def run_to_body(ranks: list[int], body: str) -> None:
    """Each rank is held just before it, and goes there alone."""
    stop = gdb.Breakpoint(body, internal=True)
    stop.silent = True
    for rank in ranks:
        select(rank)
        run("continue")
    stop.delete()


def start() -> None:
    plan = json.loads(os.environ["RANKTEST_INTERNAL_DEBUG_PLAN"])
    for setting in ("confirm off", "print thread-events off", "print inferior-events off"):
        run(f"set {setting}")
    with gdb.with_parameter("pagination", False):
        for entry in plan["ranks"]:
            attach(entry["rank"], entry["pid"])
        if plan["body"]:
            run_to_body([entry["rank"] for entry in plan["ranks"] if entry["held"]], plan["body"])
    # A step over a collective needs the other ranks to run too.
    run("set schedule-multiple on")
    Rank("rank", gdb.COMMAND_USER)
    Each("each", gdb.COMMAND_USER, gdb.COMPLETE_EXPRESSION)
    Tensor("tensor", gdb.COMMAND_USER, gdb.COMPLETE_EXPRESSION)
    gdb.prompt_hook = prompt
    gdb.events.inferior_call.connect(read_vector_registers)
    # A rank that exits with a status has been released, and the case is over.
    gdb.events.exited.connect(
        lambda event: hasattr(event, "exit_code") and gdb.post_event(lambda: gdb.execute("quit"))
    )
    gdb.write(
        "ranktest adds: rank [N], each EXPRESSION, tensor EXPRESSION. quit lets the case go on.\n"
    )
    ranks = sorted(inferiors, key=lambda rank: rank != plan["first"])
    show_place(next((rank for rank in ranks if select(rank)), ranks[0]))


try:
    start()
except (gdb.error, AttributeError, ValueError) as problem:
    gdb.write(f"ranktest cannot set gdb up, which must be 12 or later: {problem}\n")
    gdb.execute("quit")
