"""A rank from before the first conftest.py collects one test for itself.

It configures a pytest of its own, and never ends that one's session, whose files and clean-ups are
the supervisor's.
"""

import contextlib
import faulthandler
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from _pytest.config import _prepareconfig

from . import _core, _frames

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
}


def _pickled(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        return pickle.dumps(value)
    return None


def _parameters_of(item: pytest.Item) -> dict[str, object]:
    return getattr(getattr(item, "callspec", None), "params", {})


@dataclass
class Wanted:
    """What a rank needs to find the supervisor's test."""

    arguments: list[str]
    settings: dict[str, object]  # Such as a seed that a plug-in has picked for the run.
    of_worker: dict[str, object] | None
    folder: object
    selector: str
    name: str
    parameters: dict[str, bytes | None]

    @staticmethod
    def of(item: pytest.Item) -> "Wanted":
        config = item.config
        return Wanted(
            list(config.invocation_params.args),
            {k: v for k, v in vars(config.option).items() if isinstance(v, int | str)},
            getattr(config, "workerinput", None),
            getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None),
            "::".join([str(item.path), *item.nodeid.partition("[")[0].split("::")[1:]]),
            item.name,
            {name: _pickled(value) for name, value in _parameters_of(item).items()},
        )

    def find(self, items: list[pytest.Item]) -> pytest.Item:
        """A parameter is an argument, and so the same on all ranks, even if it was drawn."""
        named = [item for item in items if item.name == self.name]
        if not items or not (named or all(self.parameters.values())):
            raise LookupError(f"a rank that collects for itself finds no {self.name}")
        item = (named or items)[0]
        own = _parameters_of(item)
        for name, wanted in self.parameters.items():
            if wanted is not None and wanted != _pickled(own.get(name)):
                own[name] = pickle.loads(wanted)
        return item


class _Plugin:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        vars(early_config.known_args_namespace).update(_OVERRULED)
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            errors = re.findall(r"(?m)^E +(.*)", report.longreprtext)
            raise ImportError(errors[0] if errors else report.longreprtext)


@contextlib.contextmanager
def _with_gpus(count: int) -> Iterator[None]:
    """The user's code sees as many as in the supervisor, and so skips the same tests."""
    real_count = torch.cuda.device_count
    is_over = False

    def device_count() -> int:
        is_of_library = _frames.is_library(sys._getframe(1).f_code.co_filename)
        return real_count() if is_over or is_of_library else count

    with (
        mock.patch.object(torch.cuda, "device_count", device_count),
        mock.patch.object(torch.accelerator, "device_count", device_count),
    ):
        yield
    is_over = True


def collect(wanted: Wanted, gpus: int) -> pytest.Item:
    # What the modules leave there goes with the case.
    folder = mock.patch.object(tempfile, "tempdir", os.fsdecode(_core.scratch_dir()))
    with folder, _with_gpus(gpus):
        config = _prepareconfig(wanted.arguments, [_Plugin()])
        vars(config.option).update({**wanted.settings, **_OVERRULED})
        config.args = [wanted.selector]
        if wanted.of_worker is not None:
            vars(config)["workerinput"] = wanted.of_worker
        session = pytest.Session.from_config(config)
        config._do_configure()
        faulthandler.disable()
        if folders := getattr(config, "_tmp_path_factory", None):
            folders._basetemp = wanted.folder
        config.hook.pytest_sessionstart(session=session)
        config.hook.pytest_collection(session=session)
    return wanted.find(session.items)
