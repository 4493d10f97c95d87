"""Gives each process's bytes to all of them, as one of JAX's collectives."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

_LENGTH_BYTES, _NARROWEST, _WIDEST_KEPT = 8, 2**12, 2**20


class Exchange:
    """Rows must be equally wide, and a round costs more than padding. So they only widen."""

    def __init__(self, devices: list[Any]) -> None:
        """One from each process."""
        mesh = Mesh(np.array(devices), ("processes",))
        self._apart, self._width = NamedSharding(mesh, P("processes")), _NARROWEST
        self._gather = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, P()))

    def __call__(self, message: bytes) -> list[bytes]:
        own = len(message).to_bytes(_LENGTH_BYTES) + message
        rows = self._round(own, self._width)
        ends = [_LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES].tobytes()) for row in rows]
        if max(ends) > self._width:
            width = 1 << (max(ends) - 1).bit_length()  # each is a program to compile
            rows, self._width = self._round(own, width), min(width, _WIDEST_KEPT)
        return [row[_LENGTH_BYTES:end].tobytes() for row, end in zip(rows, ends, strict=True)]

    def _round(self, own: bytes, width: int) -> np.ndarray:
        row = np.frombuffer(own[:width].ljust(width), np.uint8)[None]
        shape = self._apart.mesh.size, width
        return np.asarray(
            self._gather(jax.make_array_from_callback(shape, self._apart, lambda _: row))
        )
