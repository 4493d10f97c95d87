"""Opens a run of `train`: its policy, its critic and its environment."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from policygrad import usercode
from policygrad.backend import trees
from policygrad.backend.processes import Arrays
from policygrad.config.algorithm import (
    CRITIC_SETTINGS,
    NETWORK_SETTINGS,
    POLICY_CODE,
    PRESETS,
    Algorithm,
)
from policygrad.config.files import DESCRIPTION
from policygrad.config.settings import checked
from policygrad.config.train import TrainConfig
from policygrad.envs.spaces import Spaces
from policygrad.envs.task import EnvLike
from policygrad.errors import UsageError
from policygrad.policies.critics import ScaledCritic, make_critic, scaled
from policygrad.policies.moments import Moments
from policygrad.policies.policy import Policy, make_policy
from policygrad.runs.checkpoints import read_checkpoint, under
from policygrad.runs.folder import CHECKPOINT, describe, reading

Tree = TypeVar("Tree")


def load(
    run: str | Path, network: Any = None, *, distribution: Any = None, best: bool = False
) -> Policy:
    """Open the latest policy in a run folder, or with `best` the one that scored highest.

    A run folder never runs code. If the network or the distribution was your own, name it again.
    """
    return SavedRun(run).policy({"network": network, "distribution": distribution}, best=best)


class SavedRun:
    def __init__(self, run: str | Path) -> None:
        self.path = Path(run).expanduser()
        description = describe(self.path, "train")
        self.settings: dict[str, Any] = description["settings"]
        with reading(self.path, DESCRIPTION):
            self.spaces = Spaces.from_dict(description["spaces"])
            self.critic_kind = description["critic"]
        self.seed: int = self.checked(TrainConfig, ["seed"]).get("seed", 0)

    def checked(self, holder: type, names: Any) -> dict[str, Any]:
        """Those of the settings that were set, and not to a Python object."""
        values = {name: self.settings.get(name) for name in names}
        return checked(holder, {k: v for k, v in values.items() if not usercode.is_stand_in(v)})

    def networks(self, code: Mapping[str, Any]) -> Algorithm:
        """An algorithm with the run's settings for its networks. `code` names the user's again."""
        shape = self.checked(Algorithm, NETWORK_SETTINGS + CRITIC_SETTINGS)
        for name in POLICY_CODE:
            saved, given = self.settings.get(name), code.get(name)
            if self.is_own(name) and given is None:
                raise UsageError(
                    f"{self.path} has a {name} of your own code, which a run folder never runs. "
                    f"Name it again: --{name} {usercode.hint(saved)}, or {name}= in Python."
                )
            if not self.is_own(name) and given not in (None, shape.get(name, "gaussian")):
                raise UsageError(
                    f"{self.path} has a built-in {name}, and brings it along. Leave {name} out."
                )
            shape |= checked(Algorithm, {name: given})
        if self.is_own("critic_network"):
            shape["critic_network"] = code.get("critic_network")
        return dataclasses.replace(PRESETS["ppo"], **shape)

    def is_own(self, name: str) -> bool:
        """Whether that setting was the user's own code."""
        saved = self.settings.get(name)
        return usercode.is_stand_in(saved) or usercode.names_code(str(saved))

    def policy(self, code: Mapping[str, Any], *, best: bool = False) -> Policy:
        part = "standing.best" if best else "policy"
        algorithm, arrays = self.networks(code), read_checkpoint(self.path, f"{part}.")
        if best and not arrays:
            raise UsageError(
                f"{self.path} has no best policy, since it has not been evaluated during "
                "training. eval_every does that."
            )
        blank = make_policy(self.spaces, algorithm, network_rng(self.seed))
        return restored(self.path, blank, under(part, arrays))

    def critic(self, policy: Policy, algorithm: Algorithm) -> ScaledCritic | None:
        if self.critic_kind is None or (
            self.is_own("critic_network") and not algorithm.critic_network
        ):
            return None
        critic = make_critic(self.critic_kind, policy, algorithm, network_rng(self.seed))
        blank = {"critic": critic, "return_moments": Moments.empty()}
        parts: Any = restored(
            self.path, blank, read_checkpoint(self.path, *(f"{name}." for name in blank))
        )
        return scaled(parts["critic"], policy, parts["return_moments"])

    def environment(self, env: EnvLike | None, given: Mapping[str, Any]) -> EnvLike:
        """The one named in place of the run's, or the run's where that is safe to make."""
        saved, keywords = str(self.settings.get("env")), self.settings.get("env_kwargs")
        if env is None and (usercode.is_stand_in(saved) or usercode.runs_code(saved)):
            raise UsageError(
                f"{self.path} was trained on your own code, which a run folder never runs. "
                f"Name it again: --env {usercode.hint(saved)}"
            )
        if env is None and usercode.is_stand_in(keywords) and "env_kwargs" not in given:
            raise UsageError(
                f"The env_kwargs of {self.path} held a Python object, and could not be saved. "
                "Give them again."
            )
        return saved if env is None else env

    def play_settings(self, env: EnvLike) -> dict[str, Any]:
        """Those that the run gave its environment, as far as they suit this one."""
        can_be_made = isinstance(env, str | Path) or callable(env)
        return self.checked(TrainConfig, ["env_kwargs"] * can_be_made + ["max_episode_steps"])


def restored(run: Path, blank: Tree, arrays: Arrays) -> Tree:
    """The blank with the checkpoint's arrays in place of its own."""

    def as_saved(path: Any, part: Any) -> Any:
        if not isinstance(part, Policy):
            return part
        start = f"{trees.name_of(path)}." * bool(path)
        has = {name[len(start) :].partition(".")[0] for name in arrays if name.startswith(start)}
        return part.with_parts(origins="origins" in has, peaks="peaks" in has)

    blank = jax.tree.map_with_path(as_saved, blank, is_leaf=lambda part: isinstance(part, Policy))
    try:
        return trees.filled(blank, arrays)
    except trees.MismatchError as error:
        raise UsageError(
            f"The arrays in {run / CHECKPOINT} do not fit the network: {error}."
        ) from None


def network_rng(seed: int) -> np.random.Generator:
    """The same when loading, for whatever a user's network draws at the start and never trains."""
    return np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
