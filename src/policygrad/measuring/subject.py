"""Turns whatever is to be measured into a task, a frozen policy and what is known about them."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from policygrad import runs
from policygrad.algorithms import PRESETS, Algorithm
from policygrad.envs.mdp import FiniteMDP
from policygrad.envs.tables import TableEnv, table_of
from policygrad.envs.task import EnvLike, Task, find_task
from policygrad.errors import UsageError
from policygrad.evaluation import require_fit
from policygrad.measuring.episodes import Sampler
from policygrad.policies.critics import ScaledCritic
from policygrad.policies.networks import MLP
from policygrad.policies.policy import Actor, Policy, make_policy
from policygrad.policies.spaces import describe_spaces
from policygrad.settings import declared
from policygrad.surveys import ESTIMATOR_SETTINGS, POLICY_SETTINGS
from policygrad.training.loop import Run

Target: TypeAlias = EnvLike | Run

_EPISODES_TO_NORMALISE = 16
# Its loss is the plain score function, with no entropy bonus.
_PLAIN = dataclasses.replace(PRESETS["reinforce"], gamma=1.0, value_target="mc", episodes=None)


@dataclass(frozen=True)
class Subject:
    name: str
    task: Task
    policy: Policy
    origin: str
    """Where the policy comes from, in words."""
    algorithm: Algorithm
    """Holds the estimators' settings, and the shape of a critic that has to be fitted."""
    critic: ScaledCritic | None = None
    mdp: FiniteMDP | None = None
    """Where the policy and the critic are this one's tables."""


def find_subject(target: Target, given: Mapping[str, Any], seed: np.random.SeedSequence) -> Subject:
    chosen = {name: given[name] for name in declared(Algorithm) if name in given}
    is_folder = isinstance(target, str | Path) and Path(target).expanduser().is_dir()
    if isinstance(target, Run) or is_folder:
        _refuse(given, POLICY_SETTINGS, "a run has its own policy")
        return _trained(target, given, chosen)
    _refuse(given, ("env",), "it names a saved run's environment, and the target is no run folder")
    if isinstance(target, str | Path) and _looks_like_a_folder(str(target)):
        raise UsageError(f"There is no run folder {target}.")

    task = _with_table(find_task(target, given.get("env_kwargs"), given.get("max_episode_steps")))
    algorithm = dataclasses.replace(_PLAIN, **chosen)
    spaces = describe_spaces(task.observation_space, task.action_space)
    if isinstance(mdp := task.compiled, FiniteMDP):
        _refuse(given, POLICY_SETTINGS, "an MDP's policy is the softmax of its logits")
        table = MLP([jax.device_put(mdp.logits.astype(np.float32))], [], algorithm.activation)
        policy = Policy(Actor(table, None), None, *spaces)
        return Subject(task.name, task, policy, "the softmax of its logits", algorithm, mdp=mdp)

    network_seed, sampler_seed = seed.spawn(2)
    policy = make_policy(*spaces, algorithm, np.random.default_rng(network_seed))
    if policy.observation_moments is not None:  # training has statistics after its first batch
        with closing(Sampler(task, policy, sampler_seed)) as sampler:
            seen = sampler.take(_EPISODES_TO_NORMALISE).steps.observation
        size = 1 << len(seen).bit_length()  # few shapes, so few programs
        padded = np.resize(seen, (size, *seen.shape[1:]))
        policy = _having_seen(policy, padded, np.arange(size) < len(seen))
    widths = "×".join(map(str, algorithm.net_arch)) or "linear"
    return Subject(task.name, task, policy, f"an untrained {widths} network", algorithm)


def _trained(run: Any, given: Mapping[str, Any], chosen: dict[str, Any]) -> Subject:
    if isinstance(run, Run):
        _refuse(given, ("env", "env_kwargs", "max_episode_steps"), "a Run has its environment")
        task, policy, critic, saved = run.task, run.policy, run.critic, vars(run.algorithm)
        origin = "the trained policy"
    else:
        folder = Path(run).expanduser()
        policy, task = runs.load(folder), runs.load_task(folder, given.get("env"), given)
        critic, saved = runs.load_critic(folder, policy), runs.describe(folder)["settings"]
        origin = f"the policy of {run}"
        require_fit(policy, task)
    kept = {name: saved[name] for name in ("gamma", "activation", *ESTIMATOR_SETTINGS)}
    algorithm = dataclasses.replace(_PLAIN, net_arch=tuple(saved["net_arch"]), **kept | chosen)
    if algorithm.gamma != saved["gamma"]:
        critic = None  # it predicts another return
    return Subject(task.name, _with_table(task), policy, origin, algorithm, critic)


def _with_table(task: Task) -> Task:
    """The task run from its transition table, where it has one."""
    if task.compiled is None:
        with task.make() as env:
            task = dataclasses.replace(task, compiled=table_of(env))
    if isinstance(task.compiled, TableEnv) and task.max_episode_steps is None:
        raise UsageError(
            f"{task.name} has no time limit, and its exact gradient needs one. "
            "Set --max-episode-steps, for example to 100."
        )
    return task


def _looks_like_a_folder(name: str) -> bool:
    path = Path(name)
    return len(path.parts) > 1 and path.parent.is_dir() and not path.suffix and ":" not in name


def _refuse(given: Mapping[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if name in given:
            raise UsageError(f"{name} does not apply: {reason}. Leave it out.")


_having_seen = jax.jit(Policy.having_seen)
