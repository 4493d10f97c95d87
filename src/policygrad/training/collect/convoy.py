"""Lets runs that each have a thread share one vmapped program, which is what suits a GPU."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad.backend import trees
from policygrad.backend.jit import jit


class Convoy:
    """A call waits until every seat that has not left has called, and the last one runs them all.

    The function takes a state and a number, and returns the new state and some results. Under the
    number 0 it must leave the state alone, as it is then asked to for seats that have left.
    """

    def __init__(self, size: int) -> None:
        self.size, self._present = size, size
        self.seconds = 0.0
        """Of the latest call. Seats that pace themselves by it stay level with each other."""
        self._turn = threading.Condition()
        self._calls: dict[int, tuple[Any, int]] = {}
        self._answers: dict[int, Any] = {}
        self._handed: dict[int, list[Any]] = {}
        self._stacked: list[Any] = []
        self._program: Any = None
        self._error: Exception | None = None

    def call(self, seat: int, function: Callable[..., Any], state: Any, number: int) -> Any:
        """The new state is NumPy's, with each key as its numbers."""
        with self._turn:
            if self._program is None:
                like, structure = jax.tree.flatten(state)
                self._program = jit(jax.vmap(partial(_on_numbers, function, structure, like)))
            self._calls[seat] = state, number
            self._go_if_full()
            self._turn.wait_for(lambda: seat in self._answers or self._error)
            if self._error:
                raise self._error
            return self._answers.pop(seat)

    def fail(self, error: Exception) -> None:
        """Have every call raise it."""
        with self._turn:
            self._error = self._error or error
            self._turn.notify_all()

    def leave(self) -> None:
        with self._turn:
            self._present -= 1
            self._go_if_full()

    def _go_if_full(self) -> None:
        if self._calls and len(self._calls) == self._present:
            calls, self._calls = self._calls, {}
            try:
                started = time.perf_counter()
                self._answers |= self._run(calls)
                self.seconds = time.perf_counter() - started
            except Exception as error:
                self.fail(error)
            self._turn.notify_all()

    def _run(self, calls: dict[int, tuple[Any, int]]) -> dict[int, Any]:
        given = {seat: jax.tree.flatten(state) for seat, (state, _) in calls.items()}
        example = next(iter(given.values()))[0]
        if not all(_same(leaves, self._handed.get(seat)) for seat, (leaves, _) in given.items()):
            seats = [given[seat][0] if seat in given else example for seat in range(self.size)]
            self._stacked = [
                np.stack(list(map(trees.numbers, c))) for c in zip(*seats, strict=True)
            ]
        numbers = np.array([calls.get(seat, (0, 0))[1] for seat in range(self.size)], np.int32)
        self._stacked, results = self._program(self._stacked, numbers)
        arrays, results = jax.device_get((self._stacked, results))
        self._handed = {seat: [array[seat, ...] for array in arrays] for seat in calls}
        return {
            seat: (jax.tree.unflatten(given[seat][1], leaves), [each[seat] for each in results])
            for seat, leaves in self._handed.items()
        }


class Seat(NamedTuple):
    convoy: Convoy
    number: int


def _on_numbers(
    function: Callable[..., Any], structure: Any, like: list[Any], arrays: list[Any], number: Any
) -> tuple[list[Any], Any]:
    state, results = function(structure.unflatten(map(trees.keyed, arrays, like)), number)
    return list(map(trees.unkeyed, jax.tree.leaves(state))), results


def _same(leaves: list[Any], others: list[Any] | None) -> bool:
    return others is not None and all(a is b for a, b in zip(leaves, others, strict=True))
