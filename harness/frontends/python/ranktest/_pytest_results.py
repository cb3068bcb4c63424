"""Gives pytest what the report of a case holds: the failure, warnings, properties and xfail."""

import enum
import itertools
import json
import os
import warnings
from collections.abc import Iterable
from typing import Any

import pytest
from _pytest.outcomes import Failed
from _pytest.skipping import Xfail, xfailed_key

from . import _core, _pytest_logs
from ._pytest_rank import Told, place


class Failure(Failed):
    """With reports, which need no traceback."""

    def __init__(self, *reports: _core.Report) -> None:
        super().__init__("".join(report.text for report in reports), pytrace=False)
        # For pytest's summary. An exception follows lines that name the stage and the ranks.
        self.headline = reports[0].message.replace(":\n", ": ").partition("\n")[0]
        if _told(reports[0], Told.FORESEEN):
            causes = reports[0].causes
            if unforeseen := _told(reports[0], Told.UNFORESEEN):
                self.headline = unforeseen[0].partition("\n")[0]
            elif causes > {"assertion"}:
                others = ", ".join(sorted(causes - {"assertion"}))
                self.headline = f"Beside the foreseen error: {others}"


def is_no_report(raised: pytest.ExceptionInfo[BaseException] | None) -> bool:
    """For `__tracebackhide__`. pytest complains of a traceback that would be empty."""
    return raised is None or not raised.errisinstance(Failure)


def _told(report: _core.Report, name: Told) -> list[str]:
    """The value of the lowest rank, and that of each one if they differ."""
    properties = report.properties.items()
    return [value.rstrip() for key, value in properties if key.partition(".")[0] == name]


def _xfail_of(report: _core.Report) -> Xfail | None:
    """Only the ranks know of pytest.xfail(), of a mark's condition, and whether `raises` is met."""
    marks = [mark for mark in map(json.loads, _told(report, Told.XFAIL_MARK)) if mark]
    if not report.failed:
        strict = _told(report, Told.STRICT_XFAIL)
        reasons = strict or [reason for reason, _ in marks]
        return Xfail(reasons[0], True, bool(strict), None) if reasons else None
    if _told(report, Told.UNFORESEEN):
        return None
    reasons = _told(report, Told.FORESEEN) if report.causes == {"assertion"} else []
    reasons += [reason for reason, has_raises in marks if not has_raises]
    return Xfail(reasons[0], True, False, None) if reasons else None


class _Weight(enum.IntEnum):
    SKIPPED = enum.auto()
    PASSED = enum.auto()
    FORESEEN = enum.auto()
    FAILED = enum.auto()


def _weight_of(report: _core.Report) -> _Weight:
    if report.skipped:
        return _Weight.SKIPPED
    xfail = _xfail_of(report)
    if report.failed:
        return _Weight.FORESEEN if xfail else _Weight.FAILED
    return _Weight.FAILED if xfail and xfail.strict else _Weight.PASSED


def conclude(item: pytest.Item, reports: Iterable[_core.Report]) -> None:
    """Ends a marked test as the worst report says. A method of unittest's has one for each size."""
    seen = []
    for report in reports:
        seen.append(report)
        if _weight_of(report) is _Weight.FAILED:
            break
    worst = max(seen, key=_weight_of)
    stash: Any = item.stash
    # pytest would work out again what is None.
    stash[xfailed_key] = _xfail_of(worst) or False
    if worst.failed:
        raise Failure(worst)
    if worst.skipped:
        raise pytest.skip.Exception(worst.message, _use_item_location=True)


def _warn(item: pytest.Item, text: str) -> None:
    """Past the filters, which the ranks have applied to their own."""
    file, line = place(item)
    kind = pytest.PytestWarning
    shown = warnings.WarningMessage(kind(text), kind, os.fsdecode(file), line)
    details = {"when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs={"warning_message": shown, **details})


def note(item: pytest.Item, report: _core.Report) -> None:
    """All but the outcome."""
    own = {*Told}
    properties = {k: v for k, v in report.properties.items() if k.partition(".")[0] not in own}
    warning = properties.pop("ranktest_warning", "")
    for text in filter(None, dict.fromkeys([warning, *_told(report, Told.WARNINGS)])):
        _warn(item, text)
    for lines in dict.fromkeys(_told(report, Told.LOG_LINES)):
        _pytest_logs.show(item.config, lines)
    item.user_properties += properties.items()
    print(report.notes.replace(warning, ""), end="")


def report_unknown_tests(config: pytest.Config, report: _core.Report) -> None:
    """As errors in collecting their files, since no test that has run is at fault."""
    tests = {test for lines in _told(report, Told.UNKNOWN_TESTS) for test in lines.splitlines()}
    for file, ids in itertools.groupby(sorted(tests), lambda test: test.partition("::")[0]):
        text = (
            "ranktest: only the ranks have these tests, so they have not run:\n  "
            + "\n  ".join(ids)
            + "\nIs one defined under a condition on WORLD_SIZE, say? Use skipif for that."
        )
        config.hook.pytest_collectreport(report=pytest.CollectReport(file, "failed", text, []))
