"""Random numbers that differ between processes unless the program seeds them."""

import contextlib
import functools
import pickle
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from . import _frames

_SEEDING = {
    "random": ("seed", "setstate"),
    "numpy.random": ("seed", "set_state"),
    "torch.cuda": ("manual_seed", "manual_seed_all"),
}


def _numpy() -> Any:
    """The supervisor has imported it, if it is installed."""
    return sys.modules.get("numpy.random")


@dataclass
class States:
    """Of the generators that a program has without making one."""

    of_python: tuple[Any, ...]
    of_numpy: bytes
    of_cpu: list[int]
    of_gpus: list[list[int]]

    @staticmethod
    def take() -> "States":
        of_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return States(
            random.getstate(),
            pickle.dumps(_numpy() and _numpy().get_state()),
            torch.get_rng_state().tolist(),
            [state.tolist() for state in of_gpus],
        )

    def put(self, seeded: set[str]) -> None:
        """Those of these modules, as note_seeding() names them."""
        if "random" in seeded:
            random.setstate(self.of_python)
        if "numpy.random" in seeded:
            _numpy().set_state(pickle.loads(self.of_numpy))
        if "torch" in seeded:
            torch.set_rng_state(torch.tensor(self.of_cpu, dtype=torch.uint8))
        if "torch.cuda" in seeded:
            for gpu, state in enumerate(self.of_gpus[: torch.cuda.device_count()]):
                torch.cuda.set_rng_state(torch.tensor(state, dtype=torch.uint8), gpu)


@contextlib.contextmanager
def note_seeding(seeded: set[str]) -> Iterator[None]:
    """At the end, the set has the modules whose generators have been given a seed or a state."""

    def noting(module: str, real: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(real)
        def call(*arguments: object, **keywords: object) -> object:
            has_seed = next(iter([*arguments, *keywords.values()]), None) is not None
            (seeded.add if has_seed else seeded.discard)(module)
            return real(*arguments, **keywords)

        return call

    first_seed = torch.initial_seed()
    with contextlib.ExitStack() as later:
        for name, functions in _SEEDING.items():
            for function in functions if (module := sys.modules.get(name)) else ():
                noted = noting(name, getattr(module, function))
                later.enter_context(mock.patch.object(module, function, noted))
        yield
    if torch.initial_seed() != first_seed:
        seeded.add("torch")


def seed(number: int) -> None:
    """Those same generators."""
    random.seed(number)
    torch.manual_seed(number)
    if numpy := _numpy():
        numpy.seed(number)


@contextlib.contextmanager
def new_generators(seed_for: Callable[[str, int], int | None]) -> Iterator[None]:
    """Asks for the seed of each that the user makes without one, with the file and line."""

    def ask() -> int | None:
        makers = (__file__, random.__file__)
        frame, line = next(
            (frame, line)
            for frame, line in traceback.walk_stack(sys._getframe())
            if frame.f_code.co_filename not in makers
        )
        file = frame.f_code.co_filename
        return None if _frames.is_library(file) else seed_for(file, line)

    real_seed = random.Random.seed

    def seed_generator(self: random.Random, a: Any = None, version: int = 2) -> None:
        real_seed(self, ask() if a is None else a, version)

    with contextlib.ExitStack() as later:
        later.enter_context(mock.patch.object(random.Random, "seed", seed_generator))
        if numpy := _numpy():
            real_bits = numpy.bit_generator.randbits

            def bits(count: int) -> Any:
                return real_bits(count) if (given := ask()) is None else given

            later.enter_context(mock.patch.object(numpy.bit_generator, "randbits", bits))
        yield
