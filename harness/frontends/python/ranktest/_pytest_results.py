"""Gives pytest what the report of a case holds: the failure, warnings, properties and xfail."""

import itertools
import json
import os
import warnings
from typing import Any

import pytest
from _pytest.outcomes import Failed
from _pytest.skipping import Xfail, xfailed_key

from . import _core
from ._pytest_rank import Told, place


class Failure(Failed):
    """With reports, which need no traceback."""

    def __init__(self, *reports: _core.Report) -> None:
        super().__init__("".join(report.text for report in reports), pytrace=False)
        # For pytest's summary. An exception follows the ranks that have raised it.
        lines = reports[0].message.splitlines()
        self.headline = " ".join(lines[: 2 if lines[0].endswith(":") else 1])


def _take(properties: dict[str, str], name: str) -> list[str]:
    """The values of the lowest rank, and of each one if they differ."""
    return [properties.pop(key) for key in list(properties) if key.partition(".")[0] == name]


def _follow_xfail(item: pytest.Item, told: dict[Told, list[str]], cause: str) -> None:
    """Only the ranks know of pytest.xfail(), of a mark's condition, and whether `raises` is met."""
    if not told[Told.XFAIL_MARK]:
        return
    stash: Any = item.stash
    # pytest would work out again what is None.
    stash[xfailed_key] = False
    if told[Told.UNFORESEEN]:
        return
    if told[Told.FORESEEN] and cause == "assertion":
        stash[xfailed_key] = Xfail(told[Told.FORESEEN][0], True, False, None)
    elif of_lowest_rank := json.loads(told[Told.XFAIL_MARK][0]):
        reason, strict, has_raises = of_lowest_rank
        stash[xfailed_key] = Xfail(reason, True, strict, () if has_raises else None)


def _warn(item: pytest.Item, text: str) -> None:
    """Past the filters, which the ranks have applied to their own."""
    file, line = place(item)
    kind = pytest.PytestWarning
    shown = warnings.WarningMessage(kind(text), kind, os.fsdecode(file), line)
    details = {"when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs={"warning_message": shown, **details})


class Results:
    def __init__(self) -> None:
        self._unknown_tests: set[str] = set()

    def note(self, item: pytest.Item, report: _core.Report) -> None:
        """All but the outcome."""
        properties = report.properties
        told = {name: _take(properties, name) for name in Told}
        _follow_xfail(item, told, report.cause)
        self._unknown_tests.update(*map(str.splitlines, told[Told.UNKNOWN_TESTS]))
        warning = properties.pop("ranktest_warning", "")
        for text in filter(None, dict.fromkeys([warning, *told[Told.WARNINGS]])):
            _warn(item, text)
        item.user_properties += properties.items()
        print(report.notes.replace(warning, ""), end="")

    def report_unknown_tests(self, config: pytest.Config) -> None:
        """As errors in collecting their files, since no test that has run is at fault."""
        tests = sorted(self._unknown_tests)
        for file, ids in itertools.groupby(tests, lambda test: test.partition("::")[0]):
            text = (
                "ranktest: only the ranks have these tests, so they have not run:\n  "
                + "\n  ".join(ids)
                + "\nIs one defined under a condition on WORLD_SIZE, say? Use skipif for that."
            )
            config.hook.pytest_collectreport(report=pytest.CollectReport(file, "failed", text, []))
