"""How host environments got to where they are: a seed for each copy, and the actions since.

An environment's state cannot be saved, but it can be played again.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policygrad.hosting.board import NO_SEED, Pool
from policygrad.spaces import Spaces

# Seeding can cost more than a short episode, so a copy's next reset is seeded only after this many.
_ROWS_BETWEEN_SEEDS = 1024
_MOST_ROWS, _MOST_BYTES = 2**16, 2**28


class Stretch(NamedTuple):
    """Rows of the record."""

    action: NDArray[np.float32]
    reward: NDArray[np.float32]
    valid: NDArray[np.bool_]


class Trail(NamedTuple):
    seeds: NDArray[np.int64]
    """Of each copy's latest seeded reset. NO_SEED where the way from there is lost."""
    ages: NDArray[np.int64]
    """Rows since then."""
    stretches: tuple[Stretch, ...] = ()
    """The latest rows, as far back as any copy needs."""
    rows: int = 0

    def due(self) -> NDArray[np.bool_]:
        return np.asarray((self.ages >= _ROWS_BETWEEN_SEEDS) | (self.seeds == NO_SEED))

    def seeded(self, copies: Any, seeds: NDArray[np.int64], ages: Any = 0) -> "Trail":
        return self._replace(
            seeds=np.where(copies, seeds, self.seeds), ages=np.where(copies, ages, self.ages)
        )

    def extended(self, stretch: Stretch) -> "Trail":
        added = len(stretch.valid)
        ages, most = self.ages + added, min(_MOST_ROWS, _MOST_BYTES // stretch.action[0].nbytes)
        seeds = np.where(ages > most, NO_SEED, self.seeds)
        needed = ages[seeds != NO_SEED].max(initial=0)
        stretches, rows = deque(self.stretches), self.rows
        while stretches and rows + added - len(stretches[0].valid) >= needed:
            rows -= len(stretches.popleft().valid)
        return Trail(seeds, ages, (*stretches, stretch), rows + added)

    def part(self, copies: slice) -> "Trail":
        stretches = (Stretch._make(array[:, copies] for array in each) for each in self.stretches)
        return Trail(self.seeds[copies], self.ages[copies], tuple(stretches), self.rows)

    def joined(self, sample_size: int) -> Stretch:
        """Just the rows that are needed, and in them just the steps."""
        ages = np.where(self.seeds == NO_SEED, 0, self.ages)
        shape = 0, len(ages)
        none = np.zeros((*shape, sample_size), np.float32), np.zeros(shape, np.float32)
        action, reward, valid = (
            np.concatenate(parts)[self.rows - ages.max() :]
            for parts in zip((*none, np.zeros(shape, bool)), *self.stretches, strict=True)
        )
        valid &= np.arange(len(valid), 0, -1)[:, None] <= ages[None]
        return Stretch(action * valid[..., None], reward * valid, valid)

    def replay(self, pool: Pool, spaces: Spaces, expected: list[NDArray[Any]]) -> NDArray[np.bool_]:
        """Play it again. Which copies were paid the same, and came to the expected view?"""
        board, actions, faithful = pool.board, spaces.actions, self.seeds != NO_SEED
        if not faithful.any():
            return np.asarray(faithful)
        board.seeds[:] = NO_SEED
        pool.reset({copy: int(self.seeds[copy]) for copy in np.flatnonzero(faithful).tolist()})
        first_options = np.cumsum([0, *actions.choices])[:-1]
        for action, reward, valid in zip(*self.joined(actions.sample_size), strict=True):
            if spaces.masks:  # a copy that has strayed must not be sent what it forbids
                options = first_options + action[:, : len(first_options)].astype(int)
                faithful &= ~valid | np.take_along_axis(board.current[-1], options, 1).all(axis=1)
            board.playing[:] = playing = valid & faithful
            if playing.any():
                board.post(actions.from_samples(action))
                pool.step()
                faithful &= ~playing | (board.reward.astype(np.float32) == reward)
        for found, wanted in zip(board.current, expected, strict=True):
            faithful &= (found == wanted).reshape(len(found), -1).all(axis=1)
        return np.asarray(faithful)
