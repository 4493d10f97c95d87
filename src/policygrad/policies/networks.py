"""The networks. They start from NumPy, which spares a run the compiling of its initialisers."""

from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from policygrad.algorithms import Algorithm


class MLP(eqx.Module):
    weights: list[Array]
    biases: list[Array]
    """Empty in a table of logits, which is one layer on one-hot states."""
    activation: str = eqx.field(static=True)

    def __call__(self, inputs: Array) -> Array:
        """[batch, inputs] to [batch, outputs]."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            inputs = getattr(jax.nn, self.activation)(_product(inputs, weight) + bias[None])
        outputs = _product(inputs, self.weights[-1])
        return outputs + self.biases[-1][None] if self.biases else outputs


def _product(left: Array, right: Array) -> Array:
    """A matrix product in full precision. A GPU otherwise keeps three digits of each factor."""
    return jnp.matmul(left, right, precision="highest")


def make_mlp(
    inputs: int, outputs: int, algorithm: Algorithm, head_gain: float, rng: np.random.Generator
) -> MLP:
    shapes = list(pairwise([inputs, *algorithm.net_arch, outputs]))
    gains = [2**0.5] * len(algorithm.net_arch) + [head_gain]
    weights = [_orthogonal(shape, gain, rng) for shape, gain in zip(shapes, gains, strict=True)]
    biases = [np.zeros(width, np.float32) for _, width in shapes]
    return MLP(jax.device_put(weights), jax.device_put(biases), algorithm.activation)


def _orthogonal(
    shape: tuple[int, int], gain: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q = q * np.sign(np.diag(r))
    return np.ascontiguousarray(gain * (q if q.shape == shape else q.T), np.float32)
