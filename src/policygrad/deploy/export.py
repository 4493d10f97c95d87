"""`export`: a policy as one ONNX file, from raw observations to the environment's actions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.envs.spaces import MASK_KEY
from policygrad.envs.spaces.layout import Layout
from policygrad.errors import optional
from policygrad.files import output_file, write_whole
from policygrad.policies.policy import Policy, choose
from policygrad.runs.saved import load


class Port(NamedTuple):
    """An input or output of the file. Each has a batch axis before this shape."""

    dtype: str
    shape: tuple[int, ...]


class Signature(NamedTuple):
    inputs: dict[str, Port]
    outputs: dict[str, Port]


def export(
    policy: Policy | str | Path,
    file: str | Path,
    *,
    network: Any = None,
    distribution: Any = None,
    best: bool = False,
) -> Signature:
    """Write the greedy policy, or a run folder's, for onnxruntime. Returns what the file takes.

    The file is written only if it gives the actions of `predict` on some random observations.
    """
    path = output_file(file, ".onnx")
    optional("onnx", "onnx")
    optional("onnxruntime", "onnx")
    from policygrad.deploy.onnx_check import require_same_actions
    from policygrad.deploy.onnx_graph import to_onnx

    if not isinstance(policy, Policy):
        policy = load(policy, network, distribution=distribution, best=best)
    acting, signature = policy, _signature(policy)
    with jax.enable_x64():  # actions are then as exact as NumPy's
        model = to_onnx(lambda inputs: _act(acting, inputs), *signature)
    model.metadata_props.add(key="spaces", value=json.dumps(acting.spaces.to_dict()))
    contents = model.SerializeToString()
    require_same_actions(acting, contents, list(signature.inputs))
    write_whole(path, contents)
    return signature


def _signature(policy: Policy) -> Signature:
    spaces = policy.spaces
    inputs, outputs = _ports(spaces.observations), _ports(spaces.actions)
    if spaces.masks in ("info", "method"):
        inputs[MASK_KEY] = Port("bool", (spaces.actions.options,))
    if size := policy.actor.network.memory_size:
        inputs |= {"state": Port("float32", (size,)), "episode_start": Port("bool", ())}
        outputs["next_state"] = inputs["state"]
    return Signature(inputs, outputs)


def _ports(layout: Layout) -> dict[str, Port]:
    def names(tree: Any, name: str) -> list[str]:
        if tree is None:
            return [name]
        return [each for key, branch in tree[1:] for each in names(branch, f"{name}.{key}")]

    pairs = zip(names(layout.tree, layout.role), layout.leaves, strict=True)
    return {name: Port(leaf.dtype, leaf.shape) for name, leaf in pairs}


def _act(policy: Policy, inputs: Mapping[str, Any]) -> list[Any]:
    """For one observation."""
    observations, actions = policy.spaces.observations, policy.spaces.actions
    parts = [inputs[name] for name in _ports(observations)]
    mask, memory = inputs.get(MASK_KEY), inputs.get("state")
    if policy.spaces.masks == "observation":
        mask = actions.mask(observations.join(parts)[MASK_KEY], jnp)
    if memory is not None:
        memory = jnp.where(inputs["episode_start"], np.float32(0), memory)
    pairs = zip(parts, observations.host_dtypes, strict=True)
    parts = [part.astype(dtype) if dtype is np.float64 else part for part, dtype in pairs]
    seen = observations.traced(policy.centred(parts), jnp), mask, memory
    observation, mask, memory = jax.tree.map(lambda array: array[None], seen)
    with jax.enable_x64(False):  # as in training, for whatever the network draws or makes
        samples, memory = choose(policy, observation, mask, memory, None)
    outputs = jax.tree.leaves((actions.from_samples(samples, exact=True), memory))
    return [output[0] for output in outputs]
