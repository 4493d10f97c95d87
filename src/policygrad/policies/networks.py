"""The networks. They start from NumPy, which spares a run the compiling of its initialisers."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from policygrad import usercode
from policygrad.backend.compiler import precision, product
from policygrad.config.algorithm import Algorithm
from policygrad.errors import UsageError


class MLP(eqx.Module):
    weights: list[Array]
    biases: list[Array]
    """Empty in a table of logits, which is one layer on one-hot states."""
    activation: str = eqx.field(static=True)

    @property
    def memory_size(self) -> int:
        return 0

    def __call__(self, inputs: Array) -> Array:
        """[batch, inputs] to [batch, outputs]."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            inputs = getattr(jax.nn, self.activation)(product(inputs, weight) + bias[None])
        outputs = product(inputs, self.weights[-1])
        return outputs + self.biases[-1][None] if self.biases else outputs


class GRU(eqx.Module):
    """A gated recurrent unit, then an MLP that sees both it and the input."""

    entry: MLP
    recurrence: Array
    head: MLP

    @property
    def memory_size(self) -> int:
        return len(self.recurrence)

    def unroll(self, inputs: Array, memory: Array, starts: Array) -> tuple[Array, Array]:
        """From [steps, batch, inputs], the outputs and the last memory. A start clears it."""
        steps, batch = starts.shape

        def advance(memory: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            entered, start = row
            memory = jnp.where(start[:, None], 0.0, memory)
            gates, proposal = jnp.split(entered, [2 * self.memory_size], axis=1)
            held, recalled = jnp.split(product(memory, self.recurrence), [gates.shape[1]], axis=1)
            reset, keep = jnp.split(jax.nn.sigmoid(gates + held), 2, axis=1)
            memory = keep * memory + (1 - keep) * jnp.tanh(proposal + reset * recalled)
            return memory, memory

        # Only the recurrence has to go step by step.
        flat = inputs.reshape(steps * batch, -1)
        entered = self.entry(flat).reshape(steps, batch, -1)
        memory, memories = jax.lax.scan(advance, memory, (entered, starts))
        outputs = self.head(jnp.concatenate([flat, memories.reshape(steps * batch, -1)], axis=1))
        return outputs.reshape(steps, batch, -1), memory


class _Fixed:
    """What is not trained in a user's module. Compared by identity, since it may hold anything."""

    def __init__(self, rest: Any) -> None:
        self.rest = rest


class Own(eqx.Module):
    """A user's Equinox module, which takes one example at a time."""

    trained: list[Array]
    fixed: _Fixed = eqx.field(static=True)
    memory_size: int = eqx.field(static=True)

    def __call__(self, inputs: Array) -> Array:
        outputs: Array = self._batched(inputs)
        return outputs

    def unroll(self, inputs: Array, memory: Array, starts: Array) -> tuple[Array, Array]:
        def advance(memory: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            outputs, memory = self._batched(row[0], jnp.where(row[1][:, None], 0.0, memory))
            return memory, outputs

        memory, outputs = jax.lax.scan(advance, memory, (inputs, starts))
        return outputs, memory

    def _batched(self, *inputs: Array) -> Any:
        structure, untrained = self.fixed.rest
        module = eqx.combine(jax.tree.unflatten(structure, self.trained), untrained)
        with jax.default_matmul_precision(precision()):
            return jax.vmap(lambda *example: module(*example))(*inputs)


Network: TypeAlias = MLP | GRU | Own


def make_network(
    inputs: int, outputs: int, algorithm: Algorithm, head_gain: float, rng: np.random.Generator
) -> Network:
    if algorithm.own_network:
        return _make_own(algorithm.network, inputs, outputs, rng)
    if algorithm.network != "gru":
        return make_mlp(inputs, outputs, algorithm, head_gain, rng)
    size = algorithm.memory_size
    blocks = [orthogonal((size, size), 1.0, rng) for _ in range(3)]
    # The gate that keeps the memory starts more open in some units, for a range of time spans.
    bias = np.concatenate([np.zeros(size), np.linspace(-1, 3, size), np.zeros(size)])
    entry = orthogonal((inputs, 3 * size), 3**0.5, rng)
    return GRU(
        MLP(
            [jax.device_put(entry)], [jax.device_put(bias.astype(np.float32))], algorithm.activation
        ),
        jax.device_put(np.concatenate(blocks, axis=1)),
        make_mlp(inputs + size, outputs, algorithm, head_gain, rng),
    )


def make_mlp(
    inputs: int, outputs: int, algorithm: Algorithm, head_gain: float, rng: np.random.Generator
) -> MLP:
    shapes = list(pairwise([inputs, *algorithm.net_arch, outputs]))
    gains = [2**0.5] * len(algorithm.net_arch) + [head_gain]
    weights = [orthogonal(shape, gain, rng) for shape, gain in zip(shapes, gains, strict=True)]
    biases = [np.zeros(width, np.float32) for _, width in shapes]
    return MLP(jax.device_put(weights), jax.device_put(biases), algorithm.activation)


def orthogonal(
    shape: tuple[int, int], gain: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q = q * np.sign(np.diag(r))
    return np.ascontiguousarray(gain * (q if q.shape == shape else q.T), np.float32)


def _make_own(wanted: Any, inputs: int, outputs: int, rng: np.random.Generator) -> Own:
    make: Callable[..., Any] = usercode.loaded(wanted)
    if isinstance(make, eqx.Module):
        raise UsageError("network takes a class, or a function (inputs, outputs, key) to a module.")
    module = make(inputs, outputs, key=jax.random.key(rng.integers(2**32, dtype=np.uint32)))
    weights, untrained = eqx.partition(module, eqx.is_inexact_array)
    trained, structure = jax.tree.flatten(weights)
    if not trained:
        raise UsageError("The network has no weights. Make it an equinox.Module that holds them.")
    size = getattr(module, "memory_size", 0)
    own = Own(
        [jnp.asarray(leaf, jnp.float32) for leaf in trained], _Fixed((structure, untrained)), size
    )

    examples = [jnp.zeros((1, width), jnp.float32) for width in (inputs, size)[: 1 + bool(size)]]
    found = [leaf.shape[1:] for leaf in jax.tree.leaves(jax.eval_shape(own._batched, *examples))]
    if found != (expected := [(outputs,), (size,)][: len(examples)]):
        raise UsageError(
            f"The network returns arrays of shapes {found}, but must return {expected}."
        )
    return own
