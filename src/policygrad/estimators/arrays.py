"""What NumPy, PyTorch and JAX must each do in their own way, and the flag helpers built on it."""

from functools import partial
from typing import Any, TypeAlias

from array_api_compat import array_namespace, device, is_jax_array, is_torch_array

from policygrad.errors import UsageError

Array: TypeAlias = Any
"""A NumPy, PyTorch or JAX array. Time is axis 0."""


def require_shapes(**arrays: Array) -> None:
    """Each array must broadcast to the first one's shape, or the result would silently grow."""
    (first, wanted), *others = (
        (name, tuple(getattr(array, "shape", ()))) for name, array in arrays.items()
    )
    for name, shape in others:
        pairs = zip(reversed(shape), reversed(wanted), strict=False)
        if len(shape) > len(wanted) or any(size not in (1, whole) for size, whole in pairs):
            raise UsageError(
                f"{name} has shape {shape}, and {first} has {wanted}. Make them agree."
            )


def backward_sum(terms: Array, factors: Array) -> Array:
    """Solve x_t = terms_t + factors_t · x_{t+1}, with x = 0 after the last row."""
    xp = array_namespace(terms, factors)
    terms, factors = xp.broadcast_arrays(terms, xp.astype(factors, terms.dtype))

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        now = row[0] + row[1] * later
        return now, now

    total = xp.zeros_like(terms[0])
    if is_jax_array(terms):
        import jax

        # An accelerator pays for each launch, and rows that are unrolled share them.
        scan = partial(jax.lax.scan, step, total, (terms, factors), reverse=True)
        return jax.lax.platform_dependent(cpu=scan, default=partial(scan, unroll=32))[1]
    totals = []
    for t in reversed(range(terms.shape[0])):
        total, _ = step(total, (terms[t], factors[t]))
        totals.append(total)
    return xp.stack(totals[::-1])


def stop_gradient(array: Array) -> Array:
    if is_jax_array(array):
        import jax

        return jax.lax.stop_gradient(array)
    return array.detach() if is_torch_array(array) else array


def where(flags: Array, chosen: Array | float, other: Array | float) -> Array:
    """`where` that also takes flags stored as 0 and 1."""
    return array_namespace(flags).where(flags != 0, chosen, other)


def continues(terminated: Array, truncated: Array, like: Array) -> Array:
    """1 where the next row belongs to the same episode, else 0, in the dtype of `like`."""
    xp = array_namespace(terminated, truncated, like)
    return xp.astype((terminated == 0) & (truncated == 0), like.dtype)


def row_numbers(like: Array) -> Array:
    """0, 1, 2, ... down axis 0, shaped to broadcast against `like`."""
    xp = array_namespace(like)
    numbers = xp.arange(like.shape[0], dtype=like.dtype, device=device(like))
    return xp.reshape(numbers, (-1,) + (1,) * (like.ndim - 1))


def shift_up(array: Array, rows: int) -> Array:
    """Row t of the result is row t + `rows` of `array`, and 0 past its end."""
    xp = array_namespace(array)
    return xp.concat([array[rows:], xp.zeros_like(array[:rows])])
