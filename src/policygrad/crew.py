"""The processes that carry out one run together. The first leads, and alone keeps the folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from policygrad.errors import UsageError

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Crew:
    """Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    exchange: Callable[[bytes], list[bytes]] = lambda message: [message]
    """Gives each process's message to all of them."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of that many things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gathered(self, arrays: Mapping[str, Any]) -> list[Arrays]:
        laid_out = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        if self.size == 1:
            return [laid_out]
        return list(map(safetensors.numpy.load, self.exchange(safetensors.numpy.save(laid_out))))

    def leaders(self, arrays: Mapping[str, Any]) -> Arrays:
        return self.gathered(arrays if self.leads else {})[0]

    def agreed(self, *numbers: float) -> list[float]:
        """The leader's."""
        agreed: list[float] = self.leaders({"numbers": np.array(numbers, float)})[
            "numbers"
        ].tolist()
        return agreed

    def require_same(self, settings: Mapping[str, Any]) -> None:
        first, *others = (
            dict(line.split(" ", 1) for line in message.decode().splitlines())
            for message in self.exchange(
                "".join(f"{k} {v!r}\n" for k, v in settings.items()).encode()
            )
        )
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first if first[name] != theirs.get(name)):
                raise UsageError(
                    f"{name} is {first[name]} in process 0, and {theirs.get(name)} in process "
                    f"{rank}. Give every process the same command."
                )


ALONE = Crew()
