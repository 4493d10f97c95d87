"""The processes that carry out one run together. The first leads, and alone keeps the folder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from policygrad.errors import UsageError

Arrays: TypeAlias = dict[str, NDArray[Any]]


def laid_out(arrays: Mapping[str, Any]) -> Arrays:
    """For safetensors, which copies an array's memory whatever its strides."""
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    exchange: Callable[[bytes], list[bytes]] = lambda message: [message]
    """Gives each process's message to all of them."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of that many things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def all_gather(self, arrays: Mapping[str, Any]) -> list[Arrays]:
        own = laid_out(arrays)
        if self.size == 1:
            return [own]
        return list(map(safetensors.numpy.load, self.exchange(safetensors.numpy.save(own))))

    def broadcast(self, arrays: Mapping[str, Any]) -> Arrays:
        return self.all_gather(arrays if self.is_main else {})[0]

    def broadcast_numbers(self, *numbers: float) -> list[float]:
        """The leader's."""
        return list(map(float, self.broadcast({"numbers": np.array(numbers, float)})["numbers"]))

    def require_same(self, settings: Mapping[str, Any]) -> None:
        own = json.dumps({name: repr(value) for name, value in settings.items()})
        first, *others = map(json.loads, self.exchange(own.encode()))
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first if first[name] != theirs.get(name)):
                raise UsageError(
                    f"{name} is {first[name]} in process 0, and {theirs.get(name)} in process "
                    f"{rank}. Give every process the same command."
                )


ALONE = ProcessGroup()
