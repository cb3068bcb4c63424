"""A process from before the user's code collects tests for itself, with a pytest of its own."""

import contextlib
import faulthandler
import inspect
import os
import re
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import _prepareconfig

from . import _cuda, _frames, _rank
from ._wanted import OF_SUPERVISOR, Census, Function, Wanted, function_of, is_marked

# These would leave tests out, start workers, or overwrite the supervisor's files.
_OVERRULED: dict[str, object] = {
    "basetemp": None,
    "cacheclear": False,
    "capture": "no",
    "cov_source": [],
    "deselect": None,
    "dist": "no",
    "failedfirst": False,
    "lf": False,
    "log_file_mode": "a",
    "numprocesses": 0,
    "report_log": None,
    "stepwise": False,
    "tx": [],
    "xmlpath": None,
}
# Many a test file picks these, but only the case knows an address that is common and free.
_OF_CASE = ("MASTER_ADDR", "MASTER_PORT")


@dataclass
class Setup:
    """How the supervisor's pytest has been started, and what it has found."""

    arguments: list[str]
    targets: list[str]  # With no parameters, whose ids may differ on a rank.
    settings: dict[str, object]  # Such as a seed that a plug-in has picked for the run.
    of_worker: dict[str, object] | None
    folder: object
    census: Census

    @staticmethod
    def of(config: pytest.Config, census: Census) -> "Setup":
        folders = getattr(config, "_tmp_path_factory", None)
        return Setup(
            list(config.invocation_params.args),
            [re.sub(r"(::[^[]*)\[.*", r"\1", target) for target in config.args],
            {k: v for k, v in vars(config.option).items() if isinstance(v, int | str)},
            getattr(config, "workerinput", None),
            folders and folders.getbasetemp(),
            census,
        )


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


def _is_installed(plugin: object) -> bool:
    module = plugin if inspect.ismodule(plugin) else inspect.getmodule(type(plugin))
    file = getattr(module, "__file__", None) or "<none>"
    return "-packages/" in file or _frames.is_library(file)


class Collection:
    """It is a plug-in of that pytest, whose results and files stay the supervisor's."""

    def __init__(self, setup: Setup, only_file: str | None = None) -> None:
        self._setup, self._only_file = setup, only_file
        self._session: pytest.Session | None = None
        self._files: set[str] = set()
        self._items: dict[Function, list[pytest.Item]] = {}
        self.errors: dict[Path, BaseException] = {}
        # The ids of marked and selected tests that the supervisor does not have.
        self.unknown: list[str] = []

    def collect(self) -> None:
        setup = self._setup
        of_case = {name: os.environ[name] for name in _OF_CASE if name in os.environ}
        _cuda.Counting.has_happened = False
        _rank.vary_addresses()
        with silenced():
            config = _prepareconfig(setup.arguments, [self])
            vars(config.option).update({**setup.settings, **_OVERRULED})
            config.args = setup.targets
            config.stash[OF_SUPERVISOR] = setup.census
            if setup.of_worker is not None:
                vars(config)["workerinput"] = setup.of_worker
            self._session = pytest.Session.from_config(config)
            config._do_configure()
            # A hook may have changed one that the supervisor's had changed already.
            vars(config.option).update({**setup.settings, **_OVERRULED})
            faulthandler.disable()
            if folders := getattr(config, "_tmp_path_factory", None):
                folders._basetemp = setup.folder
            config.hook.pytest_sessionstart(session=self._session)
            try:
                config.hook.pytest_collection(session=self._session)
            except pytest.UsageError as error:
                # If a target is in a file that has failed, that is the cause.
                self.errors[Path("/")] = error
        self.unknown = [
            f"{item.parent and item.parent.nodeid}::{function_of(item)[-1]}"
            for item in self._session.items
            if is_marked(item) and setup.census.lacks(item)
        ]
        for name in _OF_CASE:
            os.environ.pop(name, None)
        os.environ.update(of_case)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        vars(early_config.known_args_namespace).update(_OVERRULED)
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        is_other = collection_path.is_file() and self._only_file not in (None, str(collection_path))
        return is_other or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(
        self, node: pytest.Collector, call: pytest.CallInfo[None]
    ) -> None:
        assert call.excinfo is not None
        error = call.excinfo.value
        is_wrapped = isinstance(error, pytest.Collector.CollectError)
        self.errors[node.path] = error.__cause__ if is_wrapped and error.__cause__ else error

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self._files.add(str(collector.path))
        report = yield
        if report.skipped and not isinstance(collector, pytest.Class):
            assert isinstance(report.longrepr, tuple)
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self.errors[collector.path] = pytest.skip.Exception(reason)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # An item keeps its place, and so no fork has to read the source for it.
        item.location  # noqa: B018
        self._items.setdefault(function_of(item), []).append(item)

    def find(self, wanted: Wanted) -> pytest.Item:
        items = self._items.get(wanted.function, [])
        for path, error in self.errors.items():
            if not items and Path(wanted.function[0]).is_relative_to(path):
                raise error
        if wanted.function[0] not in self._files:
            raise LookupError(
                "ranktest: this rank has collected for itself, and a plug-in or a hook has left "
                f"out {wanted.function[0]}."
            )
        return wanted.among(items)

    def end(self) -> None:
        """Lets the user's hooks undo what they have set up. Other plug-ins would report a run."""
        if self._session is None:
            return
        config = self._session.config
        plugins: Any = config.pluginmanager
        others = {one for one in plugins.get_plugins() if _is_installed(one)}
        with silenced():
            with contextlib.suppress(Exception):
                finish = plugins.subset_hook_caller("pytest_sessionfinish", others)
                finish(session=self._session, exitstatus=pytest.ExitCode.OK)
            with contextlib.suppress(Exception):
                config._ensure_unconfigure()
