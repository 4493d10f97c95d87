"""A policy: from raw observations to the environment's actions."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from policygrad.backend.jit import bound
from policygrad.config.algorithm import Algorithm
from policygrad.envs.spaces import MASK_KEY, Spaces
from policygrad.envs.spaces.actions import NOTHING_ALLOWED, Actions
from policygrad.envs.spaces.layout import Layout, MisfitError
from policygrad.errors import UsageError
from policygrad.policies.distributions import (
    Distribution,
    distribution_of,
    find_distribution,
    host_noise,
)
from policygrad.policies.encoders import Encoder, Grouping, Inputs, encode, group, make_encoders
from policygrad.policies.moments import Moments
from policygrad.policies.networks import GRU, MLP, Network, make_network
from policygrad.policies.scaling import Narrowed, no_peak, raised_peak, split_origin, stretched

_FEATURE_LIMIT = 10.0


class Actor(eqx.Module):
    """The trained part of a policy: θ."""

    network: Network
    log_std: Array | None
    encoders: tuple[Encoder, ...]
    actions: Actions = eqx.field(static=True)
    continuous: Any = eqx.field(static=True)
    """The class of the distribution over the action's Box cells."""

    def __call__(self, inputs: Inputs) -> Distribution:
        return self.step(inputs)[0]

    def step(self, inputs: Inputs) -> tuple[Distribution, Array | None]:
        """For one step of each copy, with the memory after it."""
        features, memory = encode(self.encoders, inputs), inputs.memory
        if memory is None:
            assert not isinstance(self.network, GRU)
            outputs = self.network(features)
        else:
            assert not isinstance(self.network, MLP)
            going_on = jnp.zeros((1, len(memory)), bool)
            (outputs,), memory = self.network.unroll(features[None], memory, going_on)
        return distribution_of(
            self.actions, self.continuous, outputs, self.log_std, inputs.mask
        ), memory

    def replay(self, inputs: Inputs, starts: Array) -> Distribution:
        """For windows of steps, [windows, steps], each from the memory at its first."""
        assert inputs.memory is not None
        assert not isinstance(self.network, MLP)
        parts = tuple(part.swapaxes(0, 1).reshape(-1, *part.shape[2:]) for part in inputs.parts)
        features = encode(self.encoders, Inputs(parts)).reshape(*starts.T.shape, -1)
        outputs, _ = self.network.unroll(features, inputs.memory, starts.T)
        return distribution_of(
            self.actions, self.continuous, outputs.swapaxes(0, 1), self.log_std, inputs.mask
        )


# Not an Equinox module, whose methods take as long to look up as `predict` takes to run.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """Turns raw observations into the environment's actions. `load` and `train` give one."""

    actor: Actor
    observation_moments: Moments | None
    spaces: Spaces = dataclasses.field(metadata={"static": True})
    grouping: Grouping = dataclasses.field(metadata={"static": True}, repr=False)
    origins: dict[int, Array] | None = None
    """By leaf, what is taken off a wide number before float32 rounds it: a first observation."""
    peaks: dict[int, Array] | None = None
    """By leaf, the largest pixel so far in each channel of an image."""

    def inputs(self, observation: Any, mask: Any = None, memory: Any = None) -> Inputs:
        """From a batch of steps as the record keeps them."""
        leaves, parts = jax.tree.leaves(observation), []
        if self.grouping.numbers:
            numbers = self._numbers(observation)
            if self.observation_moments is not None:
                numbers = self.observation_moments.standardize(numbers)
                numbers = jnp.clip(numbers, -_FEATURE_LIMIT, _FEATURE_LIMIT)
            parts.append(numbers)
        if self.grouping.indices:
            parts.append(_side_by_side([leaves[place] for place in self.grouping.indices]))
        for place in self.grouping.images:
            parts.append(
                stretched(leaves[place], self.peaks[place]) if self.peaks else leaves[place]
            )
        return Inputs(tuple(parts), mask, memory)

    def blank_memory(self, copies: int) -> NDArray[np.float32] | None:
        size = self.actor.network.memory_size
        return np.zeros((copies, size), np.float32) if size else None

    def having_seen(self, observation: Any, valid: Array) -> "Policy":
        """The policy with these observations added to its running statistics."""
        moments, peaks, leaves = self.observation_moments, self.peaks, jax.tree.leaves(observation)
        if moments is not None:
            moments = moments.merge(Moments.of(self._numbers(observation), valid))
        peaks = peaks and {place: raised_peak(peak, leaves[place]) for place, peak in peaks.items()}
        return dataclasses.replace(self, observation_moments=moments, peaks=peaks)

    def centred_on(self, arrays: Sequence[NDArray[Any]]) -> "Policy":
        """The untrained policy with its origins at one observation, as `pack` gives it."""
        places = self.grouping.numbers if self.observation_moments is not None else ()
        wide = [place for place in places if arrays[place].dtype == np.float64]
        origins = {place: jax.device_put(split_origin(arrays[place])) for place in wide}
        return dataclasses.replace(self, origins=origins or None)

    def with_parts(self, *, origins: bool, peaks: bool) -> "Policy":
        """A blank for a saved policy that has or lacks those parts."""
        policy, layout = self, self.spaces.observations
        if origins and not self.origins:
            pairs = zip(layout.leaves, layout.host_dtypes, strict=True)
            policy = self.centred_on([np.zeros(leaf.shape, dtype) for leaf, dtype in pairs])
        return dataclasses.replace(
            policy, origins=policy.origins if origins else None, peaks=self.peaks if peaks else None
        )

    def narrowed(self, arrays: Sequence[NDArray[Any]]) -> Narrowed:
        """From a batch of each leaf as `pack` gives it, to those that the record keeps."""
        return Narrowed(arrays, self.host_origins)

    def centred(self, parts: Sequence[Array]) -> list[Array]:
        """What `narrowed` takes off one observation, inside a compiled program."""
        origins = self.origins or {}
        return [
            part - origins[place][0] - origins[place][1] if place in origins else part
            for place, part in enumerate(parts)
        ]

    def predict(
        self,
        observation: Any,
        state: ArrayLike | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, NDArray[np.float32] | None]:
        """The action for one observation, or the actions for a batch, as in Stable-Baselines3.

        With a memory, pass back the `state` that this returns. None or `episode_start` clears it.
        """
        try:
            batch, arrays, mask = self._read(observation, action_masks)
        except MisfitError as misfit:
            raise UsageError("predict got {}. {}".format(*misfit.args)) from None
        memory = self.blank_memory(len(arrays[0]))
        if memory is not None and state is not None:
            if np.shape(state) != memory.shape:
                raise UsageError(f"state has shape {np.shape(state)}, but needs {memory.shape}.")
            starts = np.reshape(False if episode_start is None else episode_start, (-1, 1))
            memory = np.where(starts, memory, np.asarray(state, np.float32))
        rng = None if deterministic else self._rng
        actions, layout = self.spaces.actions, self.spaces.observations
        if batch == (0,):
            return actions.join(actions.from_samples(np.zeros((0, actions.sample_size)))), memory
        parts, memory = self.act(layout.recorded(self.narrowed(arrays).arrays), mask, memory, rng)
        if not batch:
            pairs = zip(actions.leaves, parts, strict=True)
            parts = [part[0] if leaf.kind == "Discrete" else part[0, ...] for leaf, part in pairs]
        return actions.join(parts), memory

    def act(
        self, observation: Any, mask: Any, memory: Any, rng: np.random.Generator | None
    ) -> tuple[list[NDArray[Any]], NDArray[np.float32] | None]:
        """Each leaf of a batch of actions, and the new memory. Greedy without `rng`."""
        count = len(observation[0] if isinstance(observation, tuple) else observation)
        noise = rng and host_noise(self.spaces.actions, rng, count)
        samples, memory = self._choose(observation, mask, memory, noise)
        parts = self.spaces.actions.from_samples(np.asarray(samples))
        return parts, None if memory is None else np.array(memory)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @cached_property
    def _choose(self) -> Callable[..., Any]:
        return bound(choose, self)

    @cached_property
    def host_origins(self) -> list[Any]:
        """Each leaf's origin in float64, or 0."""
        origins = {
            place: np.asarray(pair, np.float64) for place, pair in (self.origins or {}).items()
        }
        places = range(len(self.spaces.observations.leaves))
        return [origins[place].sum(axis=0) if place in origins else 0.0 for place in places]

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng()

    def _numbers(self, observation: Any) -> Array:
        leaves = jax.tree.leaves(observation)
        return _side_by_side([leaves[place].astype(jnp.float32) for place in self.grouping.numbers])

    def _read(self, observation: Any, given: Any) -> tuple[tuple[int, ...], list[Any], Any]:
        """The batch's shape, which is () for one observation, its arrays and its mask."""
        observations, actions = self.spaces.observations, self.spaces.actions
        is_pair = isinstance(observation, tuple) and len(observation) == 2
        if is_pair and isinstance(observation[1], dict) and not _is_tuple_of_two(observations):
            raise MisfitError("an (observation, info) pair", "Pass only its first part.")
        try:
            first = np.shape(observations.split(observation)[0])
        except MisfitError:
            raise
        except ValueError:  # it is ragged, which `pack` says below
            first = ()
        if first == (0,) and observations.tree is None:
            observation = np.zeros(first := (0, *observations.leaves[0].shape))
        batch = first[:1] if first[1:] == observations.leaves[0].shape else ()
        arrays = observations.pack(observation, batch)
        if given is None and self.spaces.masks == "observation":
            given = observation[MASK_KEY]
        if given is None and self.spaces.masks:
            raise UsageError(
                "This policy was trained with action masks, and knows nothing of forbidden "
                "actions. Pass action_masks."
            )
        mask = None if given is None else actions.mask(given, np, batch)
        if mask is not None and actions.blocked(mask).any():
            raise MisfitError(*NOTHING_ALLOWED)
        if not batch:
            arrays, mask = [array[None] for array in arrays], None if mask is None else mask[None]
        return batch, arrays, mask


def choose(policy: Policy, observation: Any, mask: Any, memory: Any, noise: Array | None) -> Any:
    """A batch of samples, which are greedy without noise, and the memory after them."""
    distribution, memory = policy.actor.step(policy.inputs(observation, mask, memory))
    return distribution.mode() if noise is None else distribution.sample(noise), memory


def make_policy(spaces: Spaces, algorithm: Algorithm, rng: np.random.Generator) -> Policy:
    actions, grouping = spaces.actions, group(spaces.observations, algorithm)
    encoders = make_encoders(spaces.observations, grouping, algorithm, rng)
    features = sum(encoder.size for encoder in encoders)
    distribution = find_distribution(algorithm.distribution, actions)
    outputs = actions.options + actions.continuous * getattr(distribution, "outputs_per_cell", 1)
    network = make_network(features, outputs, algorithm, 0.01, rng)
    log_std = moments = None
    if actions.continuous:
        log_std = jax.device_put(np.full(actions.continuous, algorithm.log_std_init, np.float32))
    if grouping.numbers and algorithm.normalize_observations:
        moments = Moments.empty(encoders[0].size)
    leaves, actor = (
        spaces.observations.leaves,
        Actor(network, log_std, encoders, actions, distribution),
    )
    peaks = {place: jax.device_put(no_peak(leaves[place].shape)) for place in grouping.images}
    return Policy(actor, moments, spaces, grouping, peaks=peaks or None)


def _is_tuple_of_two(layout: Layout) -> bool:
    """Whether its own observations are pairs that end in a dict."""
    tree: Any = layout.tree or []
    return len(tree) == 3 and tree[0] == "Tuple" and (tree[2][1] or [None])[0] == "Dict"


def _side_by_side(arrays: list[Array]) -> Array:
    return jnp.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
