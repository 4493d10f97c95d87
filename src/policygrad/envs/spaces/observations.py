"""Observations as the record keeps them: float32, uint8, or an int32 index counted from 0."""

import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygrad.envs.spaces.layout import Layout, Leaf, MisfitError

_WIDE = ("float64", "int32", "int64", "uint32", "uint64")
_FEW = 4096  # numbers; on more, a product would wake threads
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Observations(Layout):
    role = "observation"

    @cached_property
    def dtypes(self) -> list[Any]:
        return [
            np.int32 if leaf.sizes else np.uint8 if leaf.dtype == "uint8" else np.float32
            for leaf in self.leaves
        ]

    @cached_property
    def host_dtypes(self) -> list[Any]:
        """As `pack` gives them. What float32 might round stays in float64 until it is centred."""
        pairs = zip(self.leaves, self.dtypes, strict=True)
        return [
            np.float64 if leaf.dtype in _WIDE and not leaf.sizes else own for leaf, own in pairs
        ]

    @cached_property
    def nbytes(self) -> int:
        pairs = zip(self.leaves, self.dtypes, strict=True)
        return sum(leaf.size * np.dtype(dtype).itemsize for leaf, dtype in pairs)

    def pack(self, observation: Any, batch: tuple[int, ...] = ()) -> list[NDArray[Any]]:
        """One checked array for each leaf. They may share memory with the observation."""
        if self.tree is None:
            return [self._packed(0, observation, batch)]
        return [
            self._packed(place, part, batch) for place, part in enumerate(self.split(observation))
        ]

    def recorded(self, arrays: Any) -> Any:
        """What `Experience.observation` holds: the one array, or a tuple of several."""
        return arrays[0] if len(self.leaves) == 1 else tuple(arrays)

    def traced(self, parts: list[Any], xp: Any) -> Any:
        """One observation's parts as the record keeps them, inside a compiled program."""
        arrays = []
        for leaf, dtype, part in zip(self.leaves, self.dtypes, parts, strict=True):
            part = xp.reshape(part, 1) if leaf.shape == (1,) and not xp.shape(part) else part
            require_shape(leaf, xp.shape(part))
            if dtype is not np.float32 and xp.asarray(part).dtype.kind == "f" and not leaf.sizes:
                found = f"floats in its observation{leaf.name}"
                raise MisfitError(found, "Its space holds uint8, and that cast would round them.")
            if leaf.sizes and any(leaf.low):
                part = part - np.reshape(leaf.low, leaf.shape)
            arrays.append(xp.asarray(part, dtype))
        return self.recorded(arrays)

    @cached_property
    def _ranges(self) -> list[tuple[NDArray[Any], NDArray[Any]] | None]:
        def of(leaf: Leaf) -> tuple[NDArray[Any], NDArray[Any]]:
            # Unsigned and wrapping, so that any offset comes off exactly, and one test will do.
            starts = np.array(leaf.low, leaf.dtype).astype(np.uint64)
            return starts.reshape(leaf.shape), np.array(leaf.sizes, np.uint64).reshape(leaf.shape)

        return [of(leaf) if leaf.sizes else None for leaf in self.leaves]

    def _packed(self, place: int, part: Any, batch: tuple[int, ...]) -> NDArray[Any]:
        leaf, limits = self.leaves[place], self._ranges[place]
        # NumPy would take longer over one number than many environments take to step.
        is_number = limits and not (batch or leaf.shape) and isinstance(part, int | np.integer)
        if is_number and leaf.low[0] <= int(part) <= leaf.high[0]:
            return np.array(int(part) - leaf.low[0], np.int32)
        array = _numbers(leaf, part, leaf.dtype if limits else self.host_dtypes[place])
        if array.shape != batch + leaf.shape:
            if leaf.shape == (1,) and array.shape == batch:
                array = array[..., None]
            require_shape(leaf, array.shape, batch)
        if limits is not None:
            index = np.subtract(array.astype(np.uint64), limits[0])
            if (index >= limits[1]).any():
                low, high = (np.reshape(end, leaf.shape).tolist() for end in (leaf.low, leaf.high))
                found = f"the observation{leaf.name} {reprlib.repr(array.tolist())}"
                raise MisfitError(found, f"It must lie from {low} to {high}.")
            return np.asarray(index, np.int32)
        # One product is the quickest test. A sum of squares that passes has no bad term.
        if array.dtype == np.uint8 or (array.size <= _FEW and np.vdot(array, array) < _LARGEST):
            return array
        if np.count_nonzero(finite := np.abs(array) <= _LARGEST) < array.size:
            found = f"{array[~finite][0]} in its observation{leaf.name}"
            raise MisfitError(found, "It must return finite numbers.")
        return array


def _numbers(leaf: Leaf, part: Any, dtype: Any) -> NDArray[Any]:
    """The part in that type, which must hold it exactly if it is a type for whole numbers."""
    try:
        if dtype is np.float32 or dtype is np.float64 or getattr(part, "dtype", 0) == dtype:
            return np.asarray(part, dtype)
        with np.errstate(invalid="ignore"):
            array = (given := np.asarray(part)).astype(dtype)
    except (TypeError, ValueError, OverflowError):
        found = f"the observation{leaf.name} {reprlib.repr(part)}"
        raise MisfitError(found, f"It must hold numbers, in shape {leaf.shape}.") from None
    if (changed := array != given).any():
        raise MisfitError(
            f"{given[changed][0]} in its observation{leaf.name}",
            f"Its space holds {leaf.dtype}, and that cast would turn it into {array[changed][0]}. "
            "Make the two agree.",
        )
    return array


def require_shape(leaf: Leaf, shape: tuple[int, ...], batch: tuple[int, ...] = ()) -> None:
    if shape != batch + leaf.shape:
        raise MisfitError(
            f"an observation{leaf.name} of shape {shape}",
            f"Its observation_space has shape {leaf.shape}; make them agree.",
        )
