"""The arrays through which a collector and its environment copies talk."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from policygrad.spaces import Spaces

NO_SEED = -1


class Board:
    """One row for each copy, all in one buffer, which may be shared between processes."""

    def __init__(self, spaces: Spaces, copies: int, allocate: Callable[[int], Any] = bytearray):
        observations = spaces.observations
        seen = list(
            zip((leaf.shape for leaf in observations.leaves), observations.dtypes, strict=True)
        )
        seen += [((spaces.actions.options,), bool)] * bool(spaces.masks)
        actions = [(leaf.shape, leaf.dtype) for leaf in spaces.actions.leaves]
        scalars = [((), dtype) for dtype in (np.float64, *[bool] * 5, np.int64)]
        fields: list[tuple[tuple[int, ...], Any]] = [*scalars, *actions, *seen, *seen]
        sizes = [copies * math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields]
        starts = np.cumsum([0, *(-(-size // 64) * 64 for size in sizes)]).tolist()
        buffer = allocate(starts[-1])
        arrays: list[NDArray[Any]] = [
            np.ndarray((copies, *shape), dtype, buffer, start)
            for (shape, dtype), start in zip(fields, starts, strict=False)
        ]
        self._spaces = spaces
        self.reward, self.terminated, self.truncated = arrays[:3]
        self.playing, self.restarts = arrays[3:5]
        """Whether a copy is to step, and whether it is then to follow an ending with a reset."""
        self.stepped = arrays[5]
        """False for a copy that spent the call on a reset."""
        self.seeds = arrays[6]
        """For the reset after each copy's next ending, which takes it off the board."""
        self.actions = arrays[7 : 7 + len(actions)]
        self.current = arrays[-2 * len(seen) : -len(seen)]
        """What each copy is to act on: its observation's leaves, then any mask."""
        self.successor = arrays[-len(seen) :]
        """The same for what its last step led to, before any reset."""
        self.playing[:] = self.restarts[:] = self.stepped[:] = True
        self.seeds[:] = NO_SEED

    def view(self, arrays: list[NDArray[Any]]) -> tuple[Any, NDArray[Any] | None]:
        """A list like `current`, as the record's observation and mask."""
        observations = self._spaces.observations
        mask = arrays[-1] if self._spaces.masks else None
        return observations.recorded(arrays[: len(observations.leaves)]), mask

    def post(self, actions: list[NDArray[Any]]) -> None:
        for array, part in zip(self.actions, actions, strict=True):
            array[:] = part


class Pool(Protocol):
    """Copies of an environment, wherever they run."""

    board: Board
    can_wait: bool
    """Whether a copy that is not playing stands still, and takes the board's seed."""

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Begin new episodes, in those copies. One that cannot wait begins them in all."""

    def step(self) -> None:
        """Take the board's actions, and write the results there."""

    def close(self) -> None: ...
