"""A nested space as a flat list of arrays, and the way back."""

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from policygrad.errors import UsageError

_MOST_VALUES = 2**17


class MisfitError(ValueError):
    """A value that does not fit its space. Its arguments are what was found, and the fix."""


@dataclass(frozen=True)
class Leaf:
    name: str
    """Its place in the space, as in `['arm'][0]`."""
    kind: str
    shape: tuple[int, ...]
    dtype: str
    low: tuple[Any, ...] = ()
    high: tuple[Any, ...] = ()
    """Each cell's least and greatest value. A Box of observations keeps none."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many values each cell can take, where it is discrete."""
        if self.kind == "Box":
            return ()
        return tuple(high - low + 1 for low, high in zip(self.low, self.high, strict=True))


@dataclass(frozen=True)
class Layout:
    leaves: tuple[Leaf, ...]
    tree: Any
    """None for a leaf. Otherwise "Dict" or "Tuple", then a (key, tree) pair for each part."""

    role: ClassVar[str]

    @classmethod
    def of(cls, space: gym.Space[Any]) -> Self:
        leaves: list[Leaf] = []

        def walk(part: gym.Space[Any], name: str) -> Any:
            if isinstance(part, spaces.Dict):
                keys = sorted(part.spaces, key=str)
                return "Dict", *((key, walk(part[key], f"{name}[{key!r}]")) for key in keys)
            if isinstance(part, spaces.Tuple):
                return "Tuple", *((i, walk(each, f"{name}[{i}]")) for i, each in enumerate(part))
            leaves.append(_leaf(part, name, cls.role))
            return None

        tree = walk(space, "")
        if not sum(leaf.size for leaf in leaves):
            raise UsageError(f"The {cls.role} space is empty. It must hold a number or more.")
        return cls(tuple(leaves), tree)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        leaves = (Leaf(**{k: _frozen(v) for k, v in leaf.items()}) for leaf in fields["leaves"])
        return cls(tuple(leaves), _frozen(fields["tree"]))

    def split(self, value: Any) -> list[Any]:
        """The value's part for each leaf, whatever order its keys came in."""
        if self.tree is None:
            return [value]
        try:
            return list(_parts(self.tree, value))
        except (KeyError, IndexError, TypeError):
            names = ", ".join(leaf.name for leaf in self.leaves)
            found = f"the {self.role} {reprlib.repr(value)}"
            raise MisfitError(found, f"Its space has the parts {names}.") from None

    def join(self, parts: Sequence[Any]) -> Any:
        return parts[0] if self.tree is None else _joined(self.tree, iter(parts))


def _leaf(space: gym.Space[Any], name: str, role: str) -> Leaf:
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, spaces.Box | spaces.MultiBinary) and role == "observation":
        return Leaf(name, "Box", shape, dtype)
    if isinstance(space, spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Leaf(name, "Box", shape, dtype, low, high)
    if isinstance(space, spaces.MultiBinary):
        cells = math.prod(shape)
        return Leaf(name, "MultiBinary", shape, dtype, (0,) * cells, (1,) * cells)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        low = tuple(np.ravel(space.start).tolist())
        high = tuple(start + count - 1 for start, count in zip(low, counts, strict=True))
        if sum(counts) > _MOST_VALUES:
            raise UsageError(
                f"The {role} space{name} has {sum(counts):,} values, and each would need its own "
                f"weights. The limit is {_MOST_VALUES:,}; a Box has none."
            )
        return Leaf(name, "Discrete", shape, dtype, low, high)
    advice = " gymnasium.wrappers.FilterObservation can drop it." * bool(
        role == "observation" and name
    )
    raise UsageError(
        f"The {role} space{name} is a {type(space).__name__}, which has no fixed size. Use Box, "
        f"Discrete, MultiDiscrete, MultiBinary, Dict and Tuple.{advice}"
    )


def _parts(tree: Any, value: Any) -> Iterator[Any]:
    if tree is None:
        yield value
    else:
        for key, branch in tree[1:]:
            yield from _parts(branch, value[key])


def _joined(tree: Any, parts: Iterator[Any]) -> Any:
    if tree is None:
        return next(parts)
    values = {key: _joined(branch, parts) for key, branch in tree[1:]}
    return values if tree[0] == "Dict" else tuple(values.values())


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
