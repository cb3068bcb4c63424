"""If coverage.py measures the supervisor, it measures the ranks too.

A rank's copy of the supervisor's measurement would write to the same file, so it has its own.
"""

import importlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "concurrency")


@dataclass
class Plan:
    """What ranks measure, and where they leave it."""

    folder: Path
    options: dict[str, object]


_plan: Plan | None = None
_of_run: Any = None
_of_rank: Any = None


def _current() -> Any:
    module = sys.modules.get("coverage")
    return module and module.Coverage.current()


def plan() -> Plan | None:
    """In the supervisor."""
    global _plan, _of_run
    if _plan is None and (_of_run := _current()):
        options = {name: _of_run.get_option(f"run:{name}") or None for name in _OPTIONS}
        options["config_file"] = _of_run.config.config_file or False
        _plan = Plan(Path(tempfile.mkdtemp(prefix="ranktest-coverage-")), options)
    return _plan


def begin_rank(given: Plan | None) -> None:
    """A second call does nothing."""
    global _of_rank
    if given is None or _of_rank is not None:
        return
    if inherited := _current():
        inherited.stop()
    file = given.folder / str(os.getpid())
    _of_rank = importlib.import_module("coverage").Coverage(data_file=file, **given.options)
    _of_rank.set_option(
        "run:disable_warnings", ["no-data-collected", "module-not-measured", "module-not-imported"]
    )
    _of_rank.start()


def end_rank() -> None:
    if _of_rank is not None:
        _of_rank.stop()
        _of_rank.save()


def collect() -> None:
    """In the supervisor, when all cases are over."""
    global _plan
    if _plan is None:
        return
    folder, _plan = _plan.folder, None
    _of_run.set_option(
        "run:disable_warnings", [*_of_run.get_option("run:disable_warnings"), "no-data-collected"]
    )
    for file in list(folder.iterdir()):
        data = sys.modules["coverage"].CoverageData(file)
        data.read()
        _of_run.get_data().update(data)
        file.unlink()
    folder.rmdir()
