"""What ranks log goes where pytest's options say, as in a plain test."""

import contextlib
import fcntl
import io
import logging
import os
import textwrap
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import pytest
from _pytest.logging import catching_logs


def _plugin_of(config: pytest.Config) -> Any:
    return config.pluginmanager.getplugin("logging-plugin")


def share_file(config: pytest.Config) -> None:
    """In the supervisor, since ranks add their lines to it too."""
    if logs := _plugin_of(config):
        file = logs.log_file_handler.stream
        fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_APPEND)


@contextlib.contextmanager
def on_rank(config: pytest.Config, rank: int, tell: Callable[[str], None]) -> Iterator[None]:
    """At its end, `tell` gets the lines that log_cli asks for, if there are any."""
    lines = io.StringIO()
    with contextlib.ExitStack() as later:
        if logs := _plugin_of(config):
            for_terminal = logging.StreamHandler(lines)
            for_terminal.setFormatter(logs.log_cli_handler.formatter)
            handler = for_terminal if logs._log_cli_enabled() else logs.log_cli_handler
            later.enter_context(catching_logs(handler, logs.log_cli_level))
            later.enter_context(catching_logs(logs.log_file_handler, logs.log_file_level))
        yield
    if text := lines.getvalue().rstrip():
        tell(textwrap.indent(text, f"[rank {rank}] "))


def show(config: pytest.Config, lines: str) -> None:
    """In the supervisor. They have their form already."""
    handler = _plugin_of(config).log_cli_handler
    with mock.patch.object(handler, "formatter", None):
        handler.handle(logging.makeLogRecord({"msg": lines}))
