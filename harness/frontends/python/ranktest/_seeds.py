"""Carries the seeds that a program gives at import over to the ranks that are forked afterwards."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

import torch

from ._stand_in import stand_in

# The functions that read a module's generator, set its state, and seed it.
_GENERATORS = {
    "random": ("getstate", "setstate", "seed"),
    "numpy.random": ("get_state", "set_state", "seed"),
}


class Seeds:
    """A generator that the program leaves alone is new on each rank, as in a new process."""

    def __init__(self) -> None:
        self._seeded: set[str] = set()
        self._restorers: list[Callable[[], object]] = []

    def _note(
        self, name: str, real: Callable[..., object], *given: object, **named: object
    ) -> object:
        has_seed = next(iter([*given, *named.values()]), None) is not None
        (self._seeded.add if has_seed else self._seeded.discard)(name)
        return real(*given, **named)

    @contextlib.contextmanager
    def watch(self, seed_of_rank: int) -> Iterator[None]:
        """Those of GPUs need no care, since torch keeps their seeds until it first uses one."""
        torch.default_generator.manual_seed(seed_of_rank)
        with contextlib.ExitStack() as later:
            for name, (_, *setters) in _GENERATORS.items():
                for setter in setters if (module := sys.modules.get(name)) else ():
                    note = functools.partial(self._note, name)
                    later.enter_context(stand_in(module, setter, note))
            yield
        self._restorers = [functools.partial(torch.set_rng_state, torch.get_rng_state())]
        for name in self._seeded:
            get, put, _ = (getattr(sys.modules[name], one) for one in _GENERATORS[name])
            self._restorers.append(functools.partial(put, get()))

    def restore(self) -> None:
        for restore in self._restorers:
            restore()
