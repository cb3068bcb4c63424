"""The plug-in that every pytest loads. Without --ranktest it only refuses marked tests."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import _restart

# So that the restarted pytest loads it before plug-ins that import torch.
_LOAD_FIRST = {"PYTEST_ADDOPTS": "-p ranktest"}
# What code outside ranks sees, as on a node of a cluster. So skipif(device_count() < 4) runs.
_GPUS_OUTSIDE_RANKS = 8


def _is_flag(word: str) -> bool:
    return word.lower().startswith(("--ranktest_", "--ranktest-"))


def _load(flags: list[str]) -> Any:
    from . import _core, _emulation

    try:
        session = _core.Session(flags)
    except _core.UsageError as error:
        raise _restart.UsageError(str(error)) from None
    if session.help:
        raise _restart.UsageError(f"these flags go with --ranktest.\n{session.help}")
    gpus = session.gpus or _GPUS_OUTSIDE_RANKS
    session.offer_gpus(gpus)
    _emulation.import_torch()
    from ._pytest_run import Run

    return Run(session, gpus, lambda: _restart.variables_for(flags, _LOAD_FIRST))


_run = None
_problem = None
try:
    if (_flags := _restart.take_message()) is not None:
        _run = _load(_flags)
except _restart.UsageError as error:
    _problem = error


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ranktest").addoption(
        "--ranktest",
        action="store_true",
        help="emulate GPUs, and run tests that are marked `ranks` on ranks. "
        "--ranktest_help lists more flags.",
    )
    # Now, since the next plug-in may import code of the user's.
    if _run is not None:
        _run.start_servers()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    """It comes before pytest begins to capture output, and before any conftest.py."""
    if _problem is not None:
        raise pytest.UsageError(f"ranktest: {_problem}")
    flags = [word for word in args if _is_flag(word)]
    args[:] = [word for word in args if word not in flags]
    if _run is None and early_config.known_args_namespace.ranktest:
        # Anything else that a program did before it called pytest.main() would be done twice.
        if "--ranktest" not in sys.argv and sys.argv[1:] != list(
            early_config.invocation_params.args
        ):
            raise pytest.UsageError(
                "ranktest: --ranktest starts Python again, which would repeat the program that has "
                "called pytest.main(). Start pytest as a process of its own."
            )
        try:
            _restart.restart(flags, _LOAD_FIRST)
        except _restart.UsageError as error:
            raise pytest.UsageError(f"ranktest: {error}") from None
    if flags and _run is None:
        raise pytest.UsageError(f"ranktest: {flags[0]} needs --ranktest.")
    if _run is not None:
        _run.begin(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ranks(*sizes, gpus=1, ...): with --ranktest, run the test on so many ranks"
    )
    if _run is not None:
        _run.register(config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A marked test that is not run is an error, whatever its skipif or xfail makes of that."""
    report = yield
    if _run is None and call.when == "setup" and item.get_closest_marker("ranks"):
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        report.longrepr = "This test is marked to run on ranks. Run pytest with --ranktest."
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _run is None and item.get_closest_marker("ranks"):
        pytest.fail("It needs --ranktest.", pytrace=False)
