"""The arrays through which a collector and its environment copies talk."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from policygrad.envs.host.generators import state_size
from policygrad.envs.spaces import Spaces

GOES_ON = -1
"""A report's length where the recorded episode is not over, as after a lost life."""


class Reseed(NamedTuple):
    """Seeds a copy's generators without telling it, since `reset(seed=...)` may rewind it."""

    seed: int


Start: TypeAlias = int | Reseed | bytes | None
"""How an episode begins: from a seed, from a row of `SharedBuffers.generators`, or as it comes."""


class SharedBuffers:
    """One row for each copy, all in one buffer, which may be shared between processes."""

    def __init__(self, spaces: Spaces, copies: int, allocate: Callable[[int], Any] = bytearray):
        observations = spaces.observations
        seen = list(
            zip((leaf.shape for leaf in observations.leaves), observations.host_dtypes, strict=True)
        )
        seen += [((spaces.actions.options,), bool)] * bool(spaces.masks)
        actions = [(leaf.shape, leaf.dtype) for leaf in spaces.actions.leaves]
        fields: list[tuple[tuple[int, ...], Any]] = [((), np.float64), *[((), bool)] * 5]
        fields += [((2,), np.float64), ((state_size(copies),), np.uint8), *actions, *seen, *seen]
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
        self.report = arrays[6]
        """After an ending, the return and length that a wrapper recorded. Length 0 is no report."""
        self.generators = arrays[7]
        """Their state before each copy's latest reset."""
        self.actions = arrays[8 : 8 + len(actions)]
        self.current = arrays[-2 * len(seen) : -len(seen)]
        """What each copy is to act on: its observation's leaves, then any mask."""
        self.successor = arrays[-len(seen) :]
        """The same for what its last step led to, before any reset."""
        self.playing[:] = self.restarts[:] = self.stepped[:] = True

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

    buffers: SharedBuffers
    can_wait: bool
    """Whether a copy that is not playing stands still."""

    def reset(self, starts: Mapping[int, Start]) -> None:
        """Begin new episodes, in those copies. One that cannot wait begins them in all."""

    def step(self) -> None:
        """Take the buffers' actions, and write the results there."""

    def close(self) -> None: ...
