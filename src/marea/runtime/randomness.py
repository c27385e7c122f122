"""Random numbers for ranks that come and go."""

import secrets
from typing import Any

import numpy as np

from marea.runtime.launch import resumed


class RankGenerator(np.random.Generator):
    """In a plain value, it is sent as its seed, and so arrives as the new rank's own stream."""

    seed: int | None = None
    """None in what `spawn` gives."""

    def reduce_to_seed(self) -> Any:
        return self.__reduce__() if self.seed is None else (rng, (self.seed,))


class _Process:
    first_step: int | None = None
    """Tells generations apart, as their numbers do not: a failed restart uses its number again."""
    made_in_setup: list[RankGenerator] = []  # noqa: RUF012


def rng(seed: int) -> np.random.Generator:
    """A generator whose numbers no other rank or generation draws.

    The same seed, sizes and steps of the resizes give the same numbers after `State(…)`.
    """
    generator = RankGenerator(_bits(seed))
    generator.seed = seed
    if resumed() and _Process.first_step is None:
        _Process.made_in_setup.append(generator)
    return generator


def resume_at(step: int) -> None:
    _Process.first_step = step
    while _Process.made_in_setup:  # Once only: a swap at this step would make them repeat.
        generator = _Process.made_in_setup.pop()
        assert generator.seed is not None
        np.random.Generator.__init__(generator, _bits(generator.seed))


def _bits(seed: int) -> np.random.PCG64:
    from mpi4py import MPI

    if _Process.first_step is not None:
        epoch = _Process.first_step + 1
    else:
        # A resumed set-up does not yet know its step, nor anything else that is its alone.
        epoch = secrets.randbits(128) if resumed() else 0
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(MPI.COMM_WORLD.rank, epoch)))
