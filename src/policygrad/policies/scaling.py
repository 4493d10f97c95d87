"""Brings observations to a useful size before any network sees them."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from policygrad.policies.encoders import image_axes


def split_origin(value: NDArray[np.float64]) -> NDArray[np.float32]:
    """Two float32 arrays whose sum is the value, to 48 bits."""
    high = value.astype(np.float32)
    return np.stack([high, (value - high).astype(np.float32)])


class Narrowed:
    """A view of arrays on the host, with each float64 one centred and then cast to float32."""

    def __init__(self, arrays: Sequence[NDArray[Any]], origins: Sequence[Any]) -> None:
        self.arrays, self._wide = list(arrays), []
        for place, (array, origin) in enumerate(zip(arrays, origins, strict=False)):
            if array.dtype == np.float64:
                self.arrays[place] = np.empty(array.shape, np.float32)
                self._wide.append((array, origin, self.arrays[place]))
        self.refresh()

    def refresh(self) -> None:
        for array, origin, narrow in self._wide:
            np.subtract(array, origin, out=narrow)


def no_peak(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A 0 for each channel of an image."""
    sides = image_axes(shape)[:2]
    return np.zeros([1 if axis in sides else size for axis, size in enumerate(shape)], np.float32)


def raised_peak(peak: Array, images: Array) -> Array:
    """The largest size of a pixel in each channel, with these images counted in."""
    largest = jnp.abs(images).max(axis=0).astype(jnp.float32)
    return jnp.maximum(peak, largest.max(axis=image_axes(largest.shape)[:2], keepdims=True))


def stretched(images: Array, peak: Array) -> Array:
    """With each channel's peak near 1, or near 255 in uint8, which stays as compact as it was."""
    if images.dtype != jnp.uint8:
        return images / jnp.where(peak > 0, peak, 1)[None]
    gain = jnp.where(peak > 0, jnp.floor(255 / peak), 1)[None]
    return jnp.minimum(images, jnp.floor(255 / gain).astype(jnp.uint8)) * gain.astype(jnp.uint8)
