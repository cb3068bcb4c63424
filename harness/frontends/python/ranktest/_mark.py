"""Reads @pytest.mark.ranks into the options of the runner, which checks their values."""

import difflib
import re
from collections.abc import Callable

import pytest

from . import _core
from ._session import Option


def _whole(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or abs(value) >= 2**63:
        raise TypeError(f"It takes a whole number, not {value!r}.")
    return value


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"It takes a number of seconds, not {value!r}.")
    return float(value)


def _number(name: str, value: object) -> Option:
    return name, [_whole(value)], [], 0.0


def _numbers(name: str, values: object) -> Option:
    if not isinstance(values, tuple | list):
        raise TypeError(f"It takes a tuple of sizes, not {values!r}.")
    return name, [_whole(value) for value in values], [], 0.0


def _duration(name: str, value: object) -> Option:
    return name, [], [], _seconds(value)


def _text(name: str, value: object) -> Option:
    if not isinstance(value, str):
        raise TypeError(f"It takes a string, not {value!r}.")
    return name, [], [value], 0.0


def _fault(name: str, value: object) -> Option:
    delays = name == "DelayRank"
    if not isinstance(value, tuple) or len(value) != 2 + delays:
        raise TypeError(f"It takes (rank, call{', seconds' * delays}), not {value!r}.")
    call = -(2**63) if value[1] == "each" else _whole(value[1])
    return name, [_whole(value[0]), call], [], _seconds(value[2]) if delays else 0.0


_KEYWORDS: dict[str, tuple[str, Callable[[str, object], Option]]] = {
    "sizes": ("WorldSizes", _numbers),
    "gpus": ("Gpus", _number),
    "nodes": ("Nodes", _number),
    "gpu_memory": ("GpuMemory", _number),
    "timeout": ("Timeout", _duration),
    "group_timeout": ("GroupTimeout", _duration),
    "explore": ("Explore", _number),
    "stages": ("Stages", _numbers),
    "expect_failure": ("ExpectFailure", _text),
    "kill": ("KillRank", _fault),
    "freeze": ("FreezeRank", _fault),
    "delay": ("DelayRank", _fault),
}


def _options(keyword: str, value: object) -> list[Option]:
    if keyword not in _KEYWORDS:
        nearest = difflib.get_close_matches(keyword, _KEYWORDS, 1, 0)[0]
        raise ValueError(f"there is no option {keyword}. Did you mean {nearest}?")
    name, read = _KEYWORDS[keyword]
    try:
        return [
            read(name, one)
            for one in (value if read is _fault and isinstance(value, list) else [value])
        ]
    except TypeError as error:
        raise ValueError(f"{keyword}: {error}") from None


def options_of(node: pytest.Item) -> dict[str, object]:
    """That of a parameter, test, class or module counts, in that order."""
    given: dict[str, object] = {}
    marks = [mark for owner in node.listchain() for mark in owner.own_markers]
    for mark in (mark for mark in marks if mark.name == "ranks"):
        if mark.args or "stages" in mark.kwargs:
            given.pop("sizes", None)
            given.pop("stages", None)
        given.update(mark.kwargs, **({"sizes": mark.args} if mark.args else {}))
    return given


def cases_of(session: _core.Session, node: pytest.Item) -> list[_core.Case]:
    """One for each size."""
    given = options_of(node)
    try:
        return list(session.cases_of_test([o for item in given.items() for o in _options(*item)]))
    except (ValueError, _core.UsageError) as error:
        message = str(error)
        for keyword, (name, _) in _KEYWORDS.items():
            message = re.sub(
                rf"\b{name}\(\)", keyword, re.sub(rf"\b{name}(?=\([^)])", f"{keyword}=", message)
            )
    pytest.fail(f"In @pytest.mark.ranks of {node.name}: {message}", pytrace=False)
