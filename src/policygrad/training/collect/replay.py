"""How host environments got to where they are: how each episode began, and the actions since.

An environment's state cannot be saved, but it can be played again.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policygrad.envs.host.buffers import Pool, Start
from policygrad.envs.spaces import Spaces

NO_SEED = -1
_MOST_ROWS, _MOST_BYTES = 2**16, 2**28


class Stretch(NamedTuple):
    """Rows of the record."""

    action: NDArray[np.float32]
    reward: NDArray[np.float32]
    valid: NDArray[np.bool_]


class ReplayLog(NamedTuple):
    seeds: NDArray[np.int64]
    """Of the reset that began each copy's episode, or NO_SEED if it went on from the last one."""
    ages: NDArray[np.int64]
    """Rows since then."""
    lost: NDArray[np.bool_]
    """Whether those rows are no longer kept."""
    stretches: tuple[Stretch, ...] = ()
    """The latest rows, as far back as any copy needs."""
    rows: int = 0

    @staticmethod
    def empty(copies: int) -> "ReplayLog":
        return ReplayLog(
            np.full(copies, NO_SEED), np.zeros(copies, np.int64), np.ones(copies, bool)
        )

    def begun(self, copies: Any, seeds: Any, ages: Any = 0) -> "ReplayLog":
        """With new episodes in those copies."""
        return self._replace(
            seeds=np.where(copies, seeds, self.seeds),
            ages=np.where(copies, ages, self.ages),
            lost=self.lost & ~copies,
        )

    def extended(self, stretch: Stretch) -> "ReplayLog":
        added = len(stretch.valid)
        ages, most = self.ages + added, min(_MOST_ROWS, _MOST_BYTES // stretch.action[0].nbytes)
        lost = self.lost | (ages > most)
        needed = ages[~lost].max(initial=0)
        stretches, rows = deque(self.stretches), self.rows
        while stretches and rows + added - len(stretches[0].valid) >= needed:
            rows -= len(stretches.popleft().valid)
        return ReplayLog(self.seeds, ages, lost, (*stretches, stretch), rows + added)

    def part(self, copies: slice) -> "ReplayLog":
        stretches = (Stretch._make(array[:, copies] for array in each) for each in self.stretches)
        seeds, ages, lost = self.seeds[copies], self.ages[copies], self.lost[copies]
        return ReplayLog(seeds, ages, lost, tuple(stretches), self.rows)

    def joined(self, sample_size: int) -> Stretch:
        """Just the rows that are needed, and in them just the steps."""
        ages = np.where(self.lost, 0, self.ages)
        shape = 0, len(ages)
        none = np.zeros((*shape, sample_size), np.float32), np.zeros(shape, np.float32)
        action, reward, valid = (
            np.concatenate(parts)[self.rows - ages.max() :]
            for parts in zip((*none, np.zeros(shape, bool)), *self.stretches, strict=True)
        )
        valid &= np.arange(len(valid), 0, -1)[:, None] <= ages[None]
        return Stretch(action * valid[..., None], reward * valid, valid)

    def starts(self, generators: NDArray[np.uint8]) -> list[Start]:
        """How each copy's episode began."""
        pairs = zip(self.seeds.tolist(), generators, strict=True)
        return [state.tobytes() if seed == NO_SEED else seed for seed, state in pairs]

    def replay(
        self, pool: Pool, spaces: Spaces, copies: NDArray[np.bool_], expected: list[NDArray[Any]]
    ) -> NDArray[np.bool_]:
        """Play those copies on from their starts, and flag those that come to the same view."""
        buffers, actions, faithful = pool.buffers, spaces.actions, copies & ~self.lost
        first_options = np.cumsum([0, *actions.choices])[:-1]
        for action, reward, valid in zip(*self.joined(actions.sample_size), strict=True):
            if spaces.masks:  # a copy that has strayed must not be sent what it forbids
                options = first_options + action[:, : len(first_options)].astype(int)
                faithful &= ~valid | np.take_along_axis(buffers.current[-1], options, 1).all(axis=1)
            buffers.playing[:] = playing = valid & faithful
            if playing.any():
                buffers.post(actions.from_samples(action))
                pool.step()
                faithful &= ~playing | (buffers.reward.astype(np.float32) == reward)
        for found, wanted in zip(buffers.current, expected, strict=True):
            faithful &= (found.astype(wanted.dtype) == wanted).reshape(len(found), -1).all(axis=1)
        return np.asarray(faithful)
