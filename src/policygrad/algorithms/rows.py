"""Work on some rows of a flat batch, at a cost that follows their number and not the padding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from policygrad.backend.jit import unrolling

_SHUFFLE_ROUNDS = 24


class Rows(eqx.Module):
    """The row numbers `index[:count]`."""

    index: Array
    count: Any

    @staticmethod
    def where(mask: Array, *, full: bool = False) -> "Rows":
        """`full` promises that it holds everywhere, which lets loops have a known length."""
        if full:
            return Rows(jnp.arange(mask.size, dtype=jnp.int32), mask.size)
        place = jnp.cumsum(mask, dtype=jnp.int32) - 1
        numbers = jnp.arange(mask.size, dtype=jnp.int32)
        index = (
            jnp.zeros_like(numbers).at[jnp.where(mask, place, mask.size)].set(numbers, mode="drop")
        )
        return Rows(index, place[-1] + 1)

    def part(self, number: Array | int, size: int) -> "Rows":
        """The `number`th run of `size` rows."""
        if isinstance(self.count, int) and self.count % size == 0:  # none is short, or needs a mask
            return Rows(jax.lax.dynamic_slice_in_dim(self.index, number * size, size), size)
        places = number * size + jnp.arange(size)
        return Rows(
            self.index.at[places].get(mode="clip"), jnp.clip(self.count - number * size, 0, size)
        )

    def dealt(self, number: Any, shards: int) -> "Rows":
        """The rows of one shard. They are dealt in turn, so that padding leaves no shard idle."""
        places = number + shards * jnp.arange(-(-self.index.size // shards))
        count = (self.count - number + shards - 1) // shards
        return Rows(self.index.at[places].get(mode="clip"), count)

    def parts(self, size: int) -> Any:
        return (self.count + size - 1) // size

    def mask(self) -> Any:
        if isinstance(self.count, int) and self.count == self.index.size:
            return jnp.ones(self.count, bool)
        return jnp.arange(self.index.size) < self.count

    def take(self, samples: Any) -> Any:
        return jax.tree.map(lambda x: x.at[self.index].get(mode="promise_in_bounds"), samples)

    def shuffled(self, draws: Array) -> "Rows":
        """The swap-or-not shuffle (Hoang, Morris and Rogaway), which needs no sort.

        Each round pairs place x with pivot − x, and swaps each pair on the toss of a coin.
        """
        count = jnp.maximum(self.count, 1).astype(jnp.uint32)

        def swap(places: Array, draw: tuple[Array, Array]) -> tuple[Array, None]:
            pivot, salt = draw
            partners = jnp.where(places > pivot, pivot + count, pivot) - places
            coins = (jnp.maximum(places, partners) ^ salt) * jnp.uint32(0x9E3779B1)
            coins = (coins ^ (coins >> 15)) * jnp.uint32(0x85EBCA6B)
            return jnp.where(coins >> 31 == 1, partners, places), None

        places = jnp.minimum(jnp.arange(self.index.size, dtype=jnp.uint32), count - 1)
        rounds = draws[:, 0] % count, draws[:, 1]
        places, _ = jax.lax.scan(swap, places, rounds, unroll=unrolling(_SHUFFLE_ROUNDS))
        return Rows(self.index.at[places].get(mode="promise_in_bounds"), self.count)


class Spans(NamedTuple):
    """Runs of evenly spaced rows, such as episodes or batches of them."""

    first: Any
    length: Any
    stride: int = 1

    def map_sums(
        self, function: Callable[[Rows], Any], finish: Callable[[Any], Array], chunk: int
    ) -> Array:
        """For one span at a time, `finish` the sum of `function` over chunks of its rows."""

        def of_span(span: tuple[Array, Array]) -> Array:
            first, length = span

            def term(number: Array | int) -> Any:
                places = jnp.minimum(number * chunk + jnp.arange(chunk), length - 1)
                return function(Rows(first + self.stride * places, length - number * chunk))

            return finish(_add_up(term, (length + chunk - 1) // chunk))

        results: Array = jax.lax.map(of_span, (self.first, self.length))
        return results


def shuffle_draws(key: Array, shuffles: int) -> Array:
    """The randomness for several calls of `Rows.shuffled`, one in each row."""
    return jax.random.bits(key, (shuffles, _SHUFFLE_ROUNDS, 2), jnp.uint32)


def sum_over(rows: Rows, function: Callable[[Rows], Any], chunk: int) -> Any:
    """Add up `function` over chunks of the rows."""
    if rows.index.size <= chunk:
        return function(rows)
    return _add_up(lambda number: function(rows.part(number, chunk)), rows.parts(chunk))


def _add_up(term: Callable[[Array | int], Any], count: Array) -> Any:
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
    return jax.lax.fori_loop(
        0, count, lambda number, total: jax.tree.map(jnp.add, total, term(number)), zero
    )


def map_rows(
    rows: Rows, function: Callable[[Rows], Array], chunk: int, first: Any = 0, stride: int = 1
) -> Array:
    """One number from `function` for each row in every `stride`th chunk, and 0 for the rest."""
    size = rows.index.size
    chunk = min(chunk, size)

    def fill(number: Array, results: Array) -> Array:
        part = rows.part(first + stride * number, chunk)
        return results.at[jnp.where(part.mask(), part.index, size)].set(function(part), mode="drop")

    turns = (rows.parts(chunk) - first + stride - 1) // stride
    results: Array = jax.lax.fori_loop(0, turns, fill, jnp.zeros(size, jnp.float32))
    return results
