"""The one place that knows Gymnasium's spaces. It loads no JAX, so that workers can use it."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import gymnasium as gym

from policygrad.envs.spaces.actions import Actions
from policygrad.envs.spaces.observations import Observations

MaskSource: TypeAlias = Literal["observation", "info", "method"]
MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Spaces:
    """A hashable description of what an environment gives and takes."""

    observations: Observations
    actions: Actions
    masks: MaskSource | None = None
    skips_normalizer: bool = False
    """Whether observations are taken from inside the environment's `NormalizeObservation`."""

    @property
    def step_bytes(self) -> int:
        """About what a step takes in a batch: its observation, or a number for each option."""
        return max(self.observations.nbytes, 4 * self.actions.options)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Spaces":
        observations = Observations.from_dict(fields["observations"])
        actions, skips = Actions.from_dict(fields["actions"]), fields.get("skips_normalizer", False)
        return Spaces(observations, actions, fields["masks"], skips)


def describe_spaces(
    observations: gym.Space[Any], actions: gym.Space[Any], masks: MaskSource | None = None
) -> Spaces:
    """A mask in the observation is found here. Masks count only where an action is discrete."""
    if isinstance(observations, gym.spaces.Dict) and MASK_KEY in observations.spaces:
        masks = "observation"
    described = Actions.of(actions)
    return Spaces(Observations.of(observations), described, masks if described.choices else None)
