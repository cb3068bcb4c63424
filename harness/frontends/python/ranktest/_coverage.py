"""If coverage.py measures the supervisor, it measures the ranks too."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "concurrency")


class RankCoverage:
    """A rank's copy of the supervisor's measurement would write to the same file."""

    def __init__(self) -> None:
        """Before the ranks are forked."""
        self._module: Any = sys.modules.get("coverage")
        self._of_run: Any = self._module and self._module.Coverage.current()
        self._of_rank: Any = None
        self._folder = Path(tempfile.mkdtemp(prefix="ranktest-coverage-")) if self._of_run else None

    def begin_rank(self) -> None:
        if self._folder is None:
            return
        self._of_run.stop()
        self._of_rank = self._module.Coverage(
            data_file=self._folder / str(os.getpid()),
            config_file=self._of_run.config.config_file or False,
            **{name: self._of_run.get_option(f"run:{name}") or None for name in _OPTIONS},
        )
        self._of_rank.set_option(
            "run:disable_warnings",
            ["no-data-collected", "module-not-measured", "module-not-imported"],
        )
        self._of_rank.start()

    def end_rank(self) -> None:
        if self._of_rank is not None:
            self._of_rank.stop()
            self._of_rank.save()

    def collect(self) -> None:
        """In the supervisor, when all cases are over."""
        if self._folder is None:
            return
        files = list(self._folder.iterdir())
        self._of_run.set_option(
            "run:disable_warnings",
            [*self._of_run.get_option("run:disable_warnings"), "no-data-collected"],
        )
        for file in files:
            data = self._module.CoverageData(file)
            data.read()
            self._of_run.get_data().update(data)
            file.unlink()
        self._folder.rmdir()
