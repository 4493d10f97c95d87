"""The few operations through which an update's work can be divided without changing its result."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from jax import Array

from policygrad.algorithms.rows import Rows, map_rows, sum_over

First = TypeVar("First")
Second = TypeVar("Second")

_FEWEST_WINDOWS = 8  # at once, since a recurrence costs little more for several than for one


@dataclass(frozen=True)
class Executor:
    """Does the work on one device. `training/devices.py` has the one that uses several."""

    chunk: int = 2**30
    """The most rows that go through a network at once."""
    full: bool = False
    """A promise that every row of the batch is valid, which gives loops a known length."""

    def rows(self, valid: Array) -> Rows:
        return Rows.where(valid.ravel(), full=self.full)

    def for_windows(self, length: int) -> Self:
        """The same executor for rows that each hold that many steps."""
        return dataclasses.replace(self, chunk=max(self.chunk // length, _FEWEST_WINDOWS))

    def sum_rows(self, function: Callable[[Rows], Any], rows: Rows) -> Any:
        """Add up a function that is a sum over whichever rows it is given."""
        return sum_over(rows, function, self.chunk)

    def map_rows(self, function: Callable[[Rows], Array], rows: Rows) -> Array:
        """One number from the function for each of the rows, and 0 for the rest of the batch."""
        return map_rows(rows, function, self.chunk)

    def both(
        self, first: Callable[[], First], second: Callable[[], Second]
    ) -> tuple[First, Second]:
        """The results of two tasks that do not depend on each other."""
        return first(), second()
