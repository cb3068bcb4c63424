"""python -m ranktest"""

import atexit
import ctypes
import os
import sys

from . import _build, _command_line, _restart

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def _end_quickly(status: int) -> int:
    """None of the user's code has run here, and taking torch apart would cost a second."""
    # coverage.py writes what the ranks have measured only after this has returned.
    if "coverage" not in sys.modules:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL(None).exit(status)
    return status


def _run(line: _command_line.CommandLine) -> int:
    from . import _core, _emulation

    try:
        session = _core.Session([*line.options, "--", *map(os.fsencode, line.program)])
        if session.help:
            print(_command_line.USAGE + session.help, end="")
            return 0
        line.check_target()
        runs_once = "Gpus" in session.numbers and "WorldSizes" not in session.numbers
        runs_once = runs_once and not session.on_cluster
        gpus = session.numbers.get("Gpus", 1) if runs_once else 1
        session.offer_gpus(gpus)
        # The libraries for arithmetic read these as they load, and the ranks are forked later.
        limits = () if runs_once or any(map(os.environ.get, _THREADS)) else _THREADS
        os.environ.update(dict.fromkeys(limits, str(session.threads)))
        _emulation.import_torch()
        from ._script import Script

        script = Script(line, session, gpus)
        if _core.claim_rank():
            script.be_started_rank()
        _emulation.import_what_ranks_would()
        for name in limits:
            del os.environ[name]
        return script.run_once() if runs_once else _end_quickly(script.run_on_ranks())
    except _core.UsageError as error:
        raise _restart.UsageError(str(error)) from None


def main() -> int:
    try:
        line = _command_line.read(sys.argv[1:])
        if line.builds:
            print(f"ranktest: {_build.module_for_torch()} is ready.")
            return 0
        if _restart.take_message() is None:
            _restart.restart("script", {})
        return _run(line)
    except _restart.UsageError as error:
        print(f"ranktest: {error}\npython -m ranktest --help lists the options.", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
