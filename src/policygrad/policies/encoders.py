"""From the parts of an observation to one vector of features."""

import math
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.backend.compiler import product
from policygrad.config.algorithm import Algorithm
from policygrad.envs.spaces.layout import Leaf
from policygrad.envs.spaces.observations import Observations
from policygrad.errors import UsageError
from policygrad.policies.networks import orthogonal

_SMALLEST_IMAGE = 20  # the large filters below span this many pixels
_IMAGE_FEATURES = 256
# Each layer's channels and stride. A filter spans two strides each way.
_LARGE_LAYERS, _SMALL_LAYERS = ((16, 4), (32, 2)), ((16, 1), (32, 1))


class Inputs(NamedTuple):
    """What the networks read, for a batch of steps."""

    parts: tuple[Any, ...]
    """One for each encoder. Indices and pixels stay as compact as they were recorded."""
    mask: Any = None
    memory: Array | None = None
    """The policy's, before this step."""


class Numbers(eqx.Module):
    """Box cells, which the policy has standardised."""

    size: int = eqx.field(static=True)

    def __call__(self, part: Array) -> Array:
        return part


class OneHot(eqx.Module):
    sizes: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def __call__(self, indices: Array) -> Array:
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        values = np.concatenate([np.arange(size) for size in self.sizes])
        spread = indices if len(self.sizes) == 1 else indices[:, owners]
        return (spread == values[None]).astype(jnp.float32)


class Pixels(eqx.Module):
    """An image as it is, for a network that does its own seeing."""

    size: int = eqx.field(static=True)

    def __call__(self, images: Array) -> Array:
        return _brightness(images).reshape(len(images), self.size)


class CNN(eqx.Module):
    """Two convolutions and a dense layer, with ReLU."""

    weights: list[Array]
    biases: list[Array]
    order: tuple[int, ...] = eqx.field(static=True)
    """The image's axes as height, width, then whatever counts as channels."""
    strides: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return _IMAGE_FEATURES

    def __call__(self, images: Array) -> Array:
        images = images.transpose(0, *(1 + axis for axis in self.order))
        maps = images.reshape(*images.shape[:3], -1)
        for weight, bias, stride in zip(self.weights, self.biases, self.strides, strict=False):
            maps = jax.nn.relu(_convolve(maps, weight, stride) + bias[None, None, None])
        flat = maps.reshape(len(maps), -1)
        return jax.nn.relu(product(flat, self.weights[-1]) + self.biases[-1][None])


Encoder: TypeAlias = Numbers | OneHot | Pixels | CNN


class Grouping(NamedTuple):
    """The places of an observation's leaves, by what reads them."""

    numbers: tuple[int, ...]
    indices: tuple[int, ...]
    images: tuple[int, ...]


def group(observations: Observations, algorithm: Algorithm) -> Grouping:
    def is_image(leaf: Leaf) -> bool:
        if leaf.sizes or len(leaf.shape) < 2:
            return False
        side = min(leaf.shape[axis] for axis in image_axes(leaf.shape)[:2])
        if algorithm.network == "cnn":
            return side >= 3
        return side >= _SMALLEST_IMAGE and (leaf.dtype == "uint8" or len(leaf.shape) > 2)

    places = range(len(observations.leaves))
    images = tuple(place for place in places if is_image(observations.leaves[place]))
    if algorithm.network == "cnn" and not images:
        raise UsageError("The cnn network needs a Box observation of 3 × 3 cells or more.")
    indices = tuple(place for place in places if observations.leaves[place].sizes)
    rest = (place for place in places if place not in images + indices)
    return Grouping(
        tuple(place for place in rest if observations.leaves[place].size), indices, images
    )


def make_encoders(
    observations: Observations, grouping: Grouping, algorithm: Algorithm, rng: np.random.Generator
) -> tuple[Encoder, ...]:
    numbers, indices, images = (
        [observations.leaves[place] for place in places] for places in grouping
    )
    encoders: list[Encoder] = [Numbers(sum(leaf.size for leaf in numbers))] * bool(numbers)
    encoders += [OneHot(tuple(size for leaf in indices for size in leaf.sizes))] * bool(indices)
    flatten = algorithm.network == "mlp" or algorithm.own_network
    encoders += [Pixels(leaf.size) if flatten else _make_cnn(leaf.shape, rng) for leaf in images]
    return tuple(encoders)


def encode(encoders: tuple[Encoder, ...], inputs: Inputs) -> Array:
    features = [encoder(part) for encoder, part in zip(encoders, inputs.parts, strict=True)]
    return jnp.concatenate(features, axis=1)


def image_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Height and width are the two longest neighbouring axes, so channels may come first."""
    first = max(range(len(shape) - 1), key=lambda axis: min(shape[axis], shape[axis + 1]))
    return first, first + 1, *range(first), *range(first + 2, len(shape))


def _make_cnn(shape: tuple[int, ...], rng: np.random.Generator) -> CNN:
    order = image_axes(shape)
    sides, channels = (
        np.array([shape[axis] for axis in order[:2]]),
        math.prod(shape[axis] for axis in order[2:]),
    )
    layers = _LARGE_LAYERS if sides.min() >= _SMALLEST_IMAGE else _SMALL_LAYERS
    shapes = []
    for width, stride in layers:
        shapes.append((4 * stride**2 * channels, width))
        sides, channels = -(-sides // stride) - 1, width
    shapes.append((int(sides.prod()) * channels, _IMAGE_FEATURES))
    weights = [orthogonal(each, 2**0.5, rng) for each in shapes]
    biases = [np.zeros(width, np.float32) for _, width in shapes]
    strides = tuple(stride for _, stride in layers)
    return CNN(jax.device_put(weights), jax.device_put(biases), order, strides)


def _brightness(images: Array) -> Array:
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images


def _convolve(maps: Array, weight: Array, stride: int) -> Any:
    """With filters of two strides each way. Edges are padded to whole strides, so none is lost.

    Each stride × stride block becomes one cell, and the filter is then a matrix product on four
    cells. On a CPU that is twenty times as fast as XLA's convolution and its gradient.
    """
    count, height, width, channels = maps.shape
    maps = jnp.pad(maps, ((0, 0), (0, -height % stride), (0, -width % stride), (0, 0)))
    rows, columns = maps.shape[1] // stride, maps.shape[2] // stride
    blocks = maps.reshape(count, rows, stride, columns, stride * channels).swapaxes(2, 3)
    blocks = blocks.reshape(count, rows, columns, -1)
    top, bottom = blocks[:, :-1], blocks[:, 1:]
    corners = [top[:, :, :-1], top[:, :, 1:], bottom[:, :, :-1], bottom[:, :, 1:]]
    patches = _brightness(jnp.stack(corners, axis=3).reshape(-1, len(weight)))
    by_corner = weight.reshape(blocks.shape[-1], 4, -1).swapaxes(0, 1).reshape(weight.shape)
    return product(patches, by_corner).reshape(count, rows - 1, columns - 1, -1)
