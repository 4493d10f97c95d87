"""Finite Markov decision processes, and the JSON files that hold them."""

import json
import reprlib
from collections.abc import Iterator
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from policygrad.config.settings import whole
from policygrad.envs.tables import Outcomes, TableEnv
from policygrad.errors import UsageError, unknown

_REQUIRED = ("initial", "transition", "reward", "horizon")
_OPTIONAL = ("logits", "critic")
_LARGEST = 1e15  # sums and squares of it must fit float32


class FiniteMDP(TableEnv):
    """`initial[S]`, `transition[S][A][S]` and `reward[S][A]`. The horizon is a termination.

    `measure` takes its softmax policy from `logits[S][A]`, and its V from `critic[S]`.
    """

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        reward: ArrayLike,
        horizon: int,
        logits: ArrayLike | None = None,
        critic: ArrayLike | None = None,
    ) -> None:
        pay = _table("reward", reward, (None, None))
        states, actions = shape = pay.shape
        starts = _probabilities("initial", initial, (states,))
        moves = _probabilities("transition", transition, (states, actions, states))
        self.logits = np.zeros(shape) if logits is None else _table("logits", logits, shape)
        self.critic = None if critic is None else _table("critic", critic, (states,))

        width = np.count_nonzero(moves, axis=2).max()
        successor = np.argsort(moves == 0, axis=2, kind="stable")[..., :width]
        chance = np.take_along_axis(moves, successor, axis=2)
        pay = np.broadcast_to(pay[..., None], chance.shape)
        outcomes = Outcomes(chance, successor, pay, np.zeros(chance.shape, bool))
        super().__init__(starts, outcomes, whole(1, 10**6).check("horizon", horizon))


def read_mdp(path: Path) -> FiniteMDP:
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise UsageError(f"It must hold a JSON object with {', '.join(_REQUIRED)}.")
        fields = {key.strip().lower(): value for key, value in fields.items()}
        for key in fields:
            if key not in _REQUIRED + _OPTIONAL:
                raise unknown("key", key, _REQUIRED + _OPTIONAL)
        if missing := [key for key in _REQUIRED if key not in fields]:
            raise UsageError(f"It lacks {', '.join(missing)}.")
        return FiniteMDP(**fields)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be an MDP.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not plain JSON. {error}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not an MDP file. {error}") from None


def _table(name: str, entries: Any, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    try:
        table = np.array(entries, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise UsageError(next(_misfits(name, entries, shape), f"{name} is no table.")) from None
    if table.ndim != len(shape) or not table.size or (None not in shape and table.shape != shape):
        wanted = "[S][A]" if None in shape else f"{shape}, to match reward[S][A]"
        raise UsageError(f"{name} has shape {table.shape}, but needs {wanted}.")
    _refuse_first(name, ~np.isfinite(table), table, "is {}, but must be finite")
    _refuse_first(name, abs(table) > _LARGEST, table, f"is {{}}, but must be within ±{_LARGEST:g}")
    return table


def _misfits(name: str, entries: Any, shape: tuple[int | None, ...]) -> Iterator[str]:
    """Complaints about what keeps nested lists from being a table of that shape."""
    if not shape:
        if not (isinstance(entries, int | float) and abs(entries) < 1e308):
            yield f"{name} is {reprlib.repr(entries)}, but must be a number."
    elif not isinstance(entries, list | tuple):
        yield f"{name} is {reprlib.repr(entries)}, but must be a list."
    elif shape[0] not in (None, len(entries)):
        yield f"{name} has {len(entries)} entries, but needs {shape[0]}."
    else:
        inner = shape[1:]
        if inner == (None,):  # the commonest length is taken to be the one that was meant
            inner = (mode(len(row) if isinstance(row, list | tuple) else 1 for row in entries),)
        for index, entry in enumerate(entries):
            yield from _misfits(f"{name}[{index}]", entry, inner)


def _probabilities(name: str, entries: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    table = _table(name, entries, shape)
    _refuse_first(name, table < 0, table, "is {}, but a probability cannot be negative")
    sums = table.sum(axis=-1)
    _refuse_first(name, abs(sums - 1) > 1e-5, sums, "sums to {:.6g}, but must sum to 1")
    return np.asarray(table / sums[..., None])


def _refuse_first(name: str, wrong: Any, values: Any, complaint: str) -> None:
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        entry = name + "".join(f"[{i}]" for i in index)
        raise UsageError(f"{entry} {complaint.format(values[index])}.")
