"""A process from before the user's code collects tests for itself, with a pytest of its own."""

import contextlib
import faulthandler
import os
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import pytest
import torch
from _pytest.config import _prepareconfig

from . import _frames
from ._stand_in import stand_in
from ._wanted import Function, Wanted, function_of

# These would choose other tests, start workers, or write to the supervisor's files.
_OVERRULED: dict[str, object] = {
    "basetemp": None,
    "cacheclear": False,
    "capture": "no",
    "cov_source": [],
    "deselect": None,
    "dist": "no",
    "failedfirst": False,
    "keyword": "",
    "lf": False,
    "log_file": os.devnull,
    "markexpr": "",
    "numprocesses": 0,
    "pyargs": False,
    "report_log": None,
    "stepwise": False,
    "tx": [],
    "xmlpath": None,
}
# Many a test file picks these, but only the case knows an address that is common and free.
_OF_CASE = ("MASTER_ADDR", "MASTER_PORT")
# A variable of a collector, which is no rank yet, and so has the supervisor's GPUs.
GPUS_OF_RANK = "RANKTEST_INTERNAL_GPUS"


@dataclass
class Setup:
    """How the supervisor's pytest has been started."""

    arguments: list[str]
    settings: dict[str, object]  # Such as a seed that a plug-in has picked for the run.
    of_worker: dict[str, object] | None
    folder: object
    gpus: int

    @staticmethod
    def of(config: pytest.Config, gpus: int) -> "Setup":
        folders = getattr(config, "_tmp_path_factory", None)
        return Setup(
            list(config.invocation_params.args),
            {k: v for k, v in vars(config.option).items() if isinstance(v, int | str)},
            getattr(config, "workerinput", None),
            folders and folders.getbasetemp(),
            gpus,
        )


@contextlib.contextmanager
def _with_gpus(of_supervisor: int, test_files: list[str]) -> Iterator[None]:
    """Test files see as many as in the supervisor, and so have the same tests.

    What they import sees those of the rank.
    """

    def is_for_tests(caller: FrameType) -> bool:
        for frame, _ in traceback.walk_stack(caller):
            file = frame.f_code.co_filename
            if file in test_files or os.path.basename(file) == "conftest.py":
                return True
            if frame.f_code.co_name == "<module>":
                break
        return False

    def device_count(real: Callable[[], int]) -> int:
        caller = sys._getframe(2)
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return real()
        if is_for_tests(caller):
            return real() if _frames.is_library(caller.f_code.co_filename) else of_supervisor
        return int(os.environ.get(GPUS_OF_RANK) or real())

    with (
        stand_in(torch.cuda, "device_count", device_count),
        stand_in(torch.accelerator, "device_count", device_count),
    ):
        yield


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The supervisor prints the same."""
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for descriptor in kept:
            os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, copy in kept.items():
            os.dup2(copy, descriptor)
            os.close(copy)


class Collection:
    """It is a plug-in of that pytest, whose results and files stay the supervisor's."""

    def __init__(self, setup: Setup, files: list[str]) -> None:
        self._items: dict[Function, list[pytest.Item]] = {}
        self._skipped: dict[str, str] = {}
        of_case = {name: os.environ[name] for name in _OF_CASE if name in os.environ}
        with silenced(), _with_gpus(setup.gpus, files):
            config = _prepareconfig(setup.arguments, [self])
            vars(config.option).update({**setup.settings, **_OVERRULED})
            config.args = files
            if setup.of_worker is not None:
                vars(config)["workerinput"] = setup.of_worker
            self._session = pytest.Session.from_config(config)
            config._do_configure()
            faulthandler.disable()
            if folders := getattr(config, "_tmp_path_factory", None):
                folders._basetemp = setup.folder
            config.hook.pytest_sessionstart(session=self._session)
            config.hook.pytest_collection(session=self._session)
        for name in _OF_CASE:
            os.environ.pop(name, None)
        os.environ.update(of_case)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        vars(early_config.known_args_namespace).update(_OVERRULED)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, call: pytest.CallInfo[None]) -> None:
        assert call.excinfo is not None
        error = call.excinfo.value
        is_wrapped = isinstance(error, pytest.Collector.CollectError)
        raise error.__cause__ if is_wrapped and error.__cause__ else error

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File) and isinstance(report.longrepr, tuple):
            self._skipped[str(collector.path)] = report.longrepr[2].removeprefix("Skipped: ")
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # An item keeps its place, and so no fork has to read the source for it.
        item.location  # noqa: B018
        # The supervisor has decided on these.
        for node in item.listchain():
            node.own_markers = [mark for mark in node.own_markers if mark.name != "skipif"]
        self._items.setdefault(function_of(item), []).append(item)

    def find(self, wanted: Wanted) -> pytest.Item:
        if (reason := self._skipped.get(wanted.function[0])) is not None:
            pytest.skip(reason)
        return wanted.among(self._items.get(wanted.function, []))

    def end(self) -> None:
        """Lets the user's hooks undo what they have set up. Other plug-ins would report a run."""
        config = self._session.config
        plugins: Any = config.pluginmanager
        others = plugins.get_plugins() - plugins._conftest_plugins
        with silenced():
            with contextlib.suppress(Exception):
                finish = plugins.subset_hook_caller("pytest_sessionfinish", others)
                finish(session=self._session, exitstatus=pytest.ExitCode.OK)
            with contextlib.suppress(Exception):
                config._ensure_unconfigure()
