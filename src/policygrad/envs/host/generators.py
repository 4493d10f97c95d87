"""The random generators that an environment draws from: its own, and the two global ones."""

import copy
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from policygrad.envs.host.wrappers import Env, layers

_KINDS = (np.random.Generator, np.random.RandomState, random.Random)
_DEPTH, _MOST_ITEMS = 3, 64  # how far the search for generators goes into an environment
_MOST_SAVED = 4
# The states of a PCG64, of NumPy's global generator and of Python's.
_PCG, _NUMPY, _PYTHON = map(struct.Struct, ("<16s16s2Q", "<2496sqqd", "<625I"))


def state_size(copies: int) -> int:
    """In bytes. The global generators count as a copy's own only where it has no neighbour."""
    return _MOST_SAVED * _PCG.size + (_NUMPY.size + _PYTHON.size) * (copies == 1)


def seed_globals(seed: int) -> None:
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


def global_state() -> bytes:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return _NUMPY.pack(np.asarray(key).tobytes(), *rest) + _PYTHON.pack(*random.getstate()[1])


@contextmanager
def globals_kept(seed: int | None = None) -> Iterator[None]:
    """Leave `np.random` and `random` as they were found. Meanwhile they follow `seed`, if given."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    if seed is not None:
        seed_globals(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


class Generators:
    """Those of one copy. They are looked up by place, since a reset may replace them."""

    def __init__(self, env: Env) -> None:
        self._places = [place for each in layers(env)[::-1] for place in _places(vars(each))]

    def state(self, size: int) -> bytes:
        """Of the generators that `default_rng` makes, and of the global ones if they fit."""
        states = b"".join(_packed(each.state) for each in self._saved())
        states = states.ljust(_MOST_SAVED * _PCG.size, b"\0")
        return states + global_state() if size > len(states) else states

    def restore(self, state: bytes) -> None:
        """A generator that the state does not cover is left alone."""
        state = state.ljust(_MOST_SAVED * _PCG.size, b"\0")
        for number, generator in enumerate(self._saved()):
            *words, has_uint32, uinteger = _PCG.unpack_from(state, number * _PCG.size)
            position, increment = (int.from_bytes(word, "little") for word in words)
            if increment:
                inner = {"state": position, "inc": increment}
                rest = {"state": inner, "has_uint32": has_uint32, "uinteger": uinteger}
                generator.state = generator.state | rest
        if any(shared := state[_MOST_SAVED * _PCG.size :]):
            key, *numbers = _NUMPY.unpack_from(shared)
            numpy_state: Any = "MT19937", np.frombuffer(key, np.uint32), *numbers
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate((random.Random.VERSION, _PYTHON.unpack_from(shared, _NUMPY.size), None))

    def seed_saved(self, seed: int) -> None:
        """Seed only those that `restore` can bring back."""
        for number, generator in enumerate(self._saved()):
            generator.state = np.random.PCG64([seed, number]).state

    def seed_all(self, seed: int) -> None:
        for number, generator in enumerate(self._all()):
            own = int(np.random.SeedSequence([seed, number, 1]).generate_state(1)[0])
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            elif isinstance(generator, np.random.RandomState | random.Random):
                generator.seed(own)

    def _all(self) -> list[Any]:
        return [holder.get(key) for holder, key in self._places]

    def _saved(self) -> list[Any]:
        inner = [getattr(generator, "bit_generator", None) for generator in self._all()]
        return [each for each in inner if type(each) is np.random.PCG64][:_MOST_SAVED]


class SeedingEveryGenerator(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps deep copies of one instance from all drawing the same numbers."""

    @classmethod
    def copy_of(cls, env: Env) -> Env:
        return cls(copy.deepcopy(env))

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            Generators(self.env).seed_all(seed)
        return self.env.reset(seed=seed, **options)


def _packed(state: dict[str, Any]) -> bytes:
    position, increment = state["state"]["state"], state["state"]["inc"]
    words = position.to_bytes(16, "little"), increment.to_bytes(16, "little")
    return _PCG.pack(*words, state["has_uint32"], state["uinteger"])


def _places(holder: dict[Any, Any], depth: int = _DEPTH) -> Iterator[tuple[dict[Any, Any], Any]]:
    for key, value in holder.items():
        if isinstance(value, _KINDS):
            yield holder, key
        elif depth and not isinstance(value, gym.Env | gym.Space | ModuleType | FunctionType):
            if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
                yield from _places(dict(enumerate(value)), depth - 1)
            elif type(inner := getattr(value, "__dict__", value)) is dict:
                yield from _places(inner, depth - 1) if len(inner) <= _MOST_ITEMS else ()
