"""Runs an exported policy beside `predict`, on random observations like those of training."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from policygrad.envs.spaces import MASK_KEY
from policygrad.errors import UsageError
from policygrad.policies.policy import Policy

_MOST_ROWS, _FEWEST_ROWS, _BYTES = 512, 16, 2**21
_TOLERANCE = 1e-3  # of the spread of an output
_NEAR_TIES = 1  # rows in which rounding may tip a discrete choice
_ADVICE = "Write the network with plain float32 operations."


def require_same_actions(policy: Policy, model: bytes, inputs: list[str]) -> None:
    spaces, rng = policy.spaces, np.random.default_rng(0)
    rows = int(np.clip(_BYTES // spaces.step_bytes, _FEWEST_ROWS, _MOST_ROWS))
    parts = _observations(policy, rows, rng)
    feed = dict(zip(inputs, parts, strict=False))
    masks = None
    if spaces.masks in ("info", "method"):
        masks = feed[MASK_KEY] = np.ones((rows, spaces.actions.options), bool)
    if (state := policy.blank_memory(rows)) is not None:
        state = feed["state"] = rng.uniform(-1, 1, state.shape).astype(np.float32)
        feed["episode_start"] = np.zeros(rows, bool)
    actions, state = policy.predict(spaces.observations.join(parts), state, action_masks=masks)
    expected: list[Any] = [*spaces.actions.split(actions), *[state] * (state is not None)]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        found = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(
            None, feed
        )
    except Exception as error:  # its errors share no other base
        cause = str(error).splitlines()[0]
        raise UsageError(
            f"onnxruntime cannot run the exported network: {cause} {_ADVICE}"
        ) from None
    differing = np.zeros(rows, bool)
    for ours, theirs in zip(expected, found, strict=True):
        slack = _TOLERANCE * np.ptp(ours) + 1e-6 * np.abs(ours) if ours.dtype.kind == "f" else 0
        differing |= ~np.isclose(theirs, ours, 0, slack, equal_nan=True).reshape(rows, -1).all(
            axis=1
        )
    if differing.sum() > _NEAR_TIES:
        raise UsageError(
            f"The exported network acts differently from the policy on {differing.sum()} of "
            f"{rows} observations, so it was not written. {_ADVICE}"
        )


def _observations(policy: Policy, rows: int, rng: np.random.Generator) -> list[NDArray[Any]]:
    leaves, moments, first = policy.spaces.observations.leaves, policy.observation_moments, 0
    parts = []
    for place, leaf in enumerate(leaves):
        shape = rows, *leaf.shape
        values: NDArray[Any]
        if policy.spaces.masks == "observation" and leaf.name.startswith(f"[{MASK_KEY!r}]"):
            values = np.ones(shape)
        elif leaf.sizes:
            values = rng.integers(leaf.low, leaf.high, (rows, leaf.size), endpoint=True)
        elif place in policy.grouping.images:
            peak = np.asarray(policy.peaks[place]) if policy.peaks else 0
            values = rng.random(shape) * np.where(peak, peak, 255 if leaf.dtype == "uint8" else 1)
        else:
            values = rng.standard_normal((rows, leaf.size))
            if moments is not None:
                own = slice(first, first + leaf.size)
                values = values * np.sqrt(moments.variance[own]) + np.asarray(moments.mean[own])
            values = values.reshape(shape) + policy.host_origins[place]
        first += leaf.size * (place in policy.grouping.numbers)
        if np.dtype(leaf.dtype).kind in "iu" and not leaf.sizes:
            values = np.clip(values.round(), np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
        parts.append(values.reshape(shape).astype(leaf.dtype))
    return parts
