"""torch.compile, with no Inductor to make kernels for a GPU."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import _frames


def _call(function: Callable[..., object], arguments: Any, keywords: Any) -> object:
    return function(*arguments, **keywords)


def _caller_at_line_of(node: Node) -> Callable[..., object]:
    """Its frame has the user's line. That of the compiled function stays at its first."""
    frames = re.findall(r'File "(.*)", line (\d+), in (\S+)', node.stack_trace or "")
    for file, line, name in reversed(frames):
        if not _frames.is_library(file):
            place = {"co_filename": file, "co_firstlineno": int(line) - 1, "co_name": name}
            return FunctionType(_call.__code__.replace(co_qualname=name, **place), {})
    return _call


def _stream_of(node: Node) -> int | None:
    """Dynamo only notes it, for Inductor."""
    index: int | None = node.meta.get("custom", {}).get("stream")
    return index


def _as_written(node: Node) -> Callable[..., object]:
    """What it calls, on its line and its stream."""
    target: Any = node.target
    caller, index = _caller_at_line_of(node), _stream_of(node)

    def op(*arguments: Any, **keywords: Any) -> object:
        with contextlib.ExitStack() as later:
            if index is not None:
                stream = torch._dynamo.variables.streams._get_stream_by_index(index)
                later.enter_context(torch.cuda.stream(stream))
            if isinstance(target, str):
                return caller(getattr(arguments[0], target), arguments[1:], keywords)
            return caller(target, arguments, keywords)

    return op


def _parts_of(graph: GraphModule) -> list[GraphModule]:
    return [one for one in graph.modules() if isinstance(one, GraphModule)]


def _run_op_by_op(graph: GraphModule) -> GraphModule:
    for part in _parts_of(graph):
        for node in part.graph.nodes:
            if node.op in ("call_function", "call_method"):
                node.op, node.target = "call_function", _as_written(node)
        part.recompile()
    return graph


class _WithoutInductor:
    has_told = False

    @classmethod
    def compile(cls, graph: GraphModule, inputs: Any, **_: object) -> Any:
        """Dynamo and AOTAutograd still trace the code."""
        if not cls.has_told and os.environ.get("RANK", "0") == "0":
            print("ranktest: torch.compile runs without Inductor here.", file=sys.stderr)
        cls.has_told = True
        # With no AOTAutograd, a backward gets its streams as in code that is not compiled.
        nodes = (node for part in _parts_of(graph) for node in part.graph.nodes)
        if any(_stream_of(node) is not None for node in nodes):
            return _run_op_by_op(graph).forward
        aot_eager = torch._dynamo.lookup_backend("aot_eager")
        as_it_is = sys.modules["torch._dynamo.backends.debugging"].boxed_nop
        return aot_eager(
            graph,
            inputs,
            fw_compiler=lambda forward, given: as_it_is(_run_op_by_op(forward), given),
            bw_compiler=as_it_is,
        )


def add() -> None:
    torch._TorchCompileInductorWrapper.__call__ = _WithoutInductor.compile
