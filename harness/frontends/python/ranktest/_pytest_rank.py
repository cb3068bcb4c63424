"""A marked test on one of its ranks."""

import contextlib
import enum
import functools
import json
import os
import pickle
import warnings

import pytest
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_xfail_marks
from _pytest.warnings import catch_warnings_for_item

from . import _core, _coverage, _cuda, _pytest_logs, _rank
from ._own_collection import Collection

_MOST_UNKNOWN_TESTS = 20


class Told(enum.StrEnum):
    """The properties that are for the supervisor alone. A series keeps the lines of each run."""

    WARNINGS = "ranktest_lines_of_warnings"
    LOG_LINES = "ranktest_lines_of_log"
    XFAIL_MARK = "ranktest_xfail_mark"
    STRICT_XFAIL = "ranktest_lines_of_strict_xfail"
    FORESEEN = "ranktest_xfail"
    UNFORESEEN = "ranktest_lines_unforeseen"
    MAY_LACK_GPUS = "ranktest_may_lack_gpus"
    MAY_HAVE_UNKNOWN_TESTS = "ranktest_may_have_unknown_tests"
    UNKNOWN_TESTS = "ranktest_unknown_tests"


def place(item: pytest.Item) -> tuple[bytes, int]:
    return os.fsencode(item.path), (item.location[1] or 0) + 1


def _tell_if_gpus_were_counted() -> None:
    if _cuda.Counting.has_happened:
        _core.record(Told.MAY_LACK_GPUS, "1")


def _skip(file: str | bytes, line: int, reason: str) -> None:
    _tell_if_gpus_were_counted()
    _core.skip(file, line, reason)


def on_rank(case: _core.Case, collection: Collection | None = None) -> None:
    """If no test is wanted, it only lists those that the supervisor does not have."""
    with open(case.parameter, "rb") as file:
        setup, wanted, coverage = pickle.load(file)
    _coverage.begin_rank(coverage)
    is_whole = collection is not None or wanted is None
    try:
        if collection is None:
            collection = Collection(setup, wanted and wanted.function[0])
            _rank.after_all_ranks.append(collection.end)
            _core.tell_of_imports(True)
            collection.collect()
            _core.tell_of_imports(False)
        if wanted is None:
            _core.record(Told.UNKNOWN_TESTS, "\n".join(collection.unknown[:_MOST_UNKNOWN_TESTS]))
            return
        if collection.unknown or not is_whole:
            _core.record(Told.MAY_HAVE_UNKNOWN_TESTS, "1")
        item = collection.find(wanted)
    except pytest.skip.Exception as skip:
        _skip(case.file, case.line, skip.msg or "")
        return
    if warning := wanted.adopt(item):
        _tell_if_gpus_were_counted()
    tell = functools.partial(_core.record, Told.LOG_LINES)
    with _pytest_logs.on_rank(item.config, _core.rank(), tell):
        run_test(item, warning)


def _tell_of_xfail_mark(item: pytest.Item) -> None:
    """Its condition may depend on the rank's variables, and a test may add one."""
    with contextlib.suppress(pytest.fail.Exception):
        mark = evaluate_xfail_marks(item)
        _core.record(Told.XFAIL_MARK, json.dumps(mark and [mark.reason, mark.raises is not None]))
        if mark and mark.strict:
            _core.record(Told.STRICT_XFAIL, mark.reason)


def run_test(item: pytest.Item, warning: str = "") -> None:
    config = item.config
    # The files into which pytest captures are the supervisor's, and a rank has a pipe to that.
    if capture := config.pluginmanager.getplugin("capturemanager"):
        vars(capture).update(
            _method="no", _global_capturing=None, _inherited=capture._global_capturing
        )
        capture.start_global_capturing()
    # Only the supervisor tells of results, be it to a terminal or to xdist.
    for hook in (config.hook.pytest_runtest_logreport, config.hook.pytest_exception_interact):
        hook._hookimpls.clear()
    with (
        catch_warnings_for_item(config, item.ihook, "runtest", item, record=False),
        warnings.catch_warnings(record=True) as caught,
    ):
        _tell_of_xfail_mark(item)
        reports = runtestprotocol(item, log=False, nextitem=None)
        _tell_of_xfail_mark(item)
    texts = [f"{w.filename}:{w.lineno}: {w.category.__name__}: {w.message}" for w in caught]
    if text := "\n".join(dict.fromkeys([warning, *texts])).strip():
        _core.record(Told.WARNINGS, text)
    for report in reports:
        if report.skipped and not hasattr(report, "wasxfail"):
            assert isinstance(report.longrepr, tuple)
            _skip(*place(item), report.longrepr[2].removeprefix("Skipped: "))
    for name, value in item.user_properties:
        _core.record(str(name), str(value))


def tell_of_failure(call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    is_foreseen = hasattr(report, "wasxfail")
    if call.excinfo is None or (report.skipped and not is_foreseen):
        return
    print(report.caplog, end="\n" if report.caplog else "")
    if is_foreseen:
        _core.record(Told.FORESEEN, report.wasxfail)
    else:
        headline = call.excinfo.exconly().partition("\n")[0]
        _core.record(Told.UNFORESEEN, f"On rank {_core.rank()}: {headline}")
    # Only pytest's own text says which fixture is missing.
    lacks_fixture = call.excinfo.errisinstance(pytest.FixtureLookupError)
    _rank.fail(call.excinfo.value, report.longreprtext if lacks_fixture else "", is_foreseen)
