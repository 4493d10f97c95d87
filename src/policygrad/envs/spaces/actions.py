"""From a policy's sample to the environment's action, and from its mask to the policy's.

A sample is one vector: the index of each discrete choice, then each Box cell in units of [−1, 1].
"""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from policygrad.envs.spaces.layout import Layout, Leaf, MisfitError

NOTHING_ALLOWED = "a mask that forbids every action", "Allow one, or end the episode."

_NO_BOUND = 1e30  # some environments write "none" as the largest float
_NO_INTEGER_BOUND = 2**31 - 1


class _Cells(NamedTuple):
    place: slice
    scale: NDArray[np.float64]
    centre: NDArray[np.float64]
    low: NDArray[Any]
    high: NDArray[Any]


@dataclass(frozen=True)
class Actions(Layout):
    role = "action"

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options of each discrete choice."""
        return tuple(size for leaf in self.leaves for size in leaf.sizes)

    @cached_property
    def options(self) -> int:
        return sum(self.choices)

    @cached_property
    def continuous(self) -> int:
        return sum(leaf.size for leaf in self.leaves if leaf.kind == "Box")

    @property
    def bounded(self) -> bool:
        """Whether every Box cell has both of its bounds."""
        ends = (end for leaf in self.leaves for end in (*leaf.low, *leaf.high))
        return all(abs(end) < _NO_BOUND for end in ends)

    @property
    def sample_size(self) -> int:
        return len(self.choices) + self.continuous

    @property
    def outputs(self) -> int:
        """A logit for each option, then a mean for each Box cell."""
        return self.options + self.continuous

    def from_samples(self, samples: Any, *, exact: bool = False) -> list[Any]:
        """Each leaf's part of a batch of actions: exact in NumPy, else in 32 bits unless asked."""
        on_host = isinstance(samples, np.ndarray)
        xp, exact = np if on_host else array_namespace(samples), exact or on_host
        parts = []
        for leaf, cells, limits in zip(self.leaves, self._cells, self._limits, strict=True):
            place, scale, centre, low, high = cells
            integer = not leaf.dtype.startswith("float")
            dtype = leaf.dtype if exact else np.int32 if integer else np.float32
            part = samples[:, place]
            if leaf.kind != "Box":
                part = part.astype(np.int32).astype(dtype) + low.astype(dtype)
            else:
                real = np.float64 if exact else np.float32
                part = part * np.asarray(scale, real) + np.asarray(centre, real)
                part = xp.round(part) if integer else part
                least, most = limits[exact]
                part = xp.minimum(xp.maximum(part, least), most).astype(dtype)
                if integer and exact:  # past 2⁵³, only an integer can hold the bounds
                    part = xp.minimum(xp.maximum(part, low), high)
            parts.append(part.reshape(len(samples), *leaf.shape))
        return parts

    def mask(self, given: Any, xp: Any = np, batch: tuple[int, ...] = ()) -> Any:
        """One flag for each option, from a flat mask or from one in the shape of the space."""
        if getattr(given, "shape", None) == (*batch, self.options):
            return given.astype(bool)
        try:
            if self.tree is not None and (isinstance(given, Mapping) or _has_parts(given)):
                pairs = zip(self.leaves, self.split(given), strict=True)
                parts = [_flags(part, leaf, xp, batch) for leaf, part in pairs if leaf.sizes]
            else:
                parts = [_flags(given, self.leaves[0] if self.tree is None else None, xp, batch)]
            flags = parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-1)
        except (TypeError, ValueError):
            flags = None
        if flags is None or flags.shape != (*batch, self.options):
            raise MisfitError(
                f"the action mask {reprlib.repr(given)}",
                f"It must hold one flag for each of the {self.options} discrete options.",
            )
        return flags

    def blocked(self, masks: Any) -> Any:
        """Whether some choice has no option left."""
        if len(self.choices) == 1:
            return ~masks.any(axis=-1)
        ends = list(accumulate(self.choices))
        seen = masks.cumsum(axis=-1)[..., np.array(ends) - 1]
        return (seen[..., 0] == 0) | (seen[..., 1:] == seen[..., :-1]).any(axis=-1)

    @cached_property
    def _cells(self) -> list[_Cells]:
        cells, taken = [], {False: 0, True: len(self.choices)}
        for leaf in self.leaves:
            is_box = leaf.kind == "Box"
            place = slice(taken[is_box], taken[is_box] + leaf.size)
            taken[is_box] = place.stop
            low, high = (np.array([end], leaf.dtype) for end in (leaf.low, leaf.high))
            start, end = low.astype(np.float64), high.astype(np.float64)
            largest = _NO_BOUND if leaf.dtype.startswith("float") else _NO_INTEGER_BOUND
            # A cell with one bound starts at 0, or at that bound if 0 is beyond it.
            nearest = np.clip(0.0, start, end)
            bounded = (np.maximum(-start, end) < largest) | (end / 2 - start / 2 < largest / 4)
            start, end = np.where(bounded, start, nearest - 1), np.where(bounded, end, nearest + 1)
            cells.append(_Cells(place, (end - start) / 2, (end + start) / 2, low, high))
        return cells

    @cached_property
    def _limits(self) -> list[dict[bool, tuple[NDArray[Any], NDArray[Any]]]]:
        """Exact or not, bounds that stay in the space when a clipped number is cast."""
        limits: list[dict[bool, Any]] = []
        for leaf, cells in zip(self.leaves, self._cells, strict=True):
            low, high = cells.low.astype(np.float64), cells.high.astype(np.float64)
            if leaf.dtype.startswith("float"):
                most = float(np.finfo(leaf.dtype).max)
                low, high, narrow = np.maximum(low, -most), np.minimum(high, most), np.inf
            else:
                high, narrow = np.where(high >= 2.0**53, np.nextafter(high, 0), high), 2**31 - 128
            start, end = np.maximum(low, -narrow), np.minimum(high, narrow)
            limits.append({True: (low, high), False: (_inwards(start, end), _inwards(end, start))})
        return limits


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple) and not all(map(np.isscalar, mask))


def _flags(given: Any, leaf: Leaf | None, xp: Any, batch: tuple[int, ...]) -> Any:
    if given is None:
        return xp.ones((*batch, sum(leaf.sizes) if leaf else 0), bool)
    if _has_parts(given):
        return xp.concatenate([_flags(part, None, xp, batch) for part in given], axis=-1)
    flags = xp.asarray(given).reshape(*batch, -1)
    if leaf and leaf.kind == "MultiBinary" and flags.shape[-1] == leaf.size:
        # Gymnasium's form: 0 and 1 fix a bit, and 2 leaves it free.
        return xp.stack([flags != 1, flags != 0], axis=-1).reshape(*batch, -1)
    return flags != 0


def _inwards(bound: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float32]:
    """The bound in float32, rounded towards the other so that clipped actions stay inside."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
        outside = np.where(bound < other, rounded < bound, rounded > bound)
        return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)
