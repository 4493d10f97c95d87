"""Turns whatever is to be measured into a task, a frozen policy and what is known about them."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from policygrad.config.algorithm import NETWORK_SETTINGS, POLICY_CODE, PRESETS, Algorithm
from policygrad.config.measure import ESTIMATOR_SETTINGS
from policygrad.config.settings import declared
from policygrad.config.train import TrainConfig
from policygrad.envs.copies import with_copies
from policygrad.envs.host.sources import Factory, Given
from policygrad.envs.mdp import FiniteMDP
from policygrad.envs.tables import TableEnv, table_of
from policygrad.envs.task import EnvLike, Task, find_task
from policygrad.errors import UsageError
from policygrad.measuring.episodes import Sampler, padded
from policygrad.policies.critics import ScaledCritic
from policygrad.policies.evaluation import require_fit
from policygrad.policies.networks import MLP
from policygrad.policies.policy import Policy, make_policy
from policygrad.runs.saved import SavedRun
from policygrad.training.run import Run

Target: TypeAlias = EnvLike | Run

_EPISODES_TO_NORMALISE, _TYPICAL_STEPS = 16, 2**18
# Its loss is the plain score function, with no entropy bonus.
_PLAIN = dataclasses.replace(PRESETS["reinforce"], gamma=1.0, value_target="mc", episodes=None)


@dataclass(frozen=True)
class Subject:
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
        # A folder may need its own network named again.
        fixed = tuple(name for name in NETWORK_SETTINGS if not (is_folder and name in POLICY_CODE))
        _refuse(given, fixed, "a run has its own policy")
        return _trained(target, given, chosen)
    _refuse(given, ("env",), "it names a saved run's environment, and the target is no run folder")
    if isinstance(target, str | Path) and _looks_like_a_folder(str(target)):
        raise UsageError(f"There is no run folder {target}.")

    task = _ready(find_task(target, given.get("env_kwargs"), given.get("max_episode_steps")), given)
    algorithm = dataclasses.replace(_PLAIN, **chosen)
    network_seed, sampler_seed = seed.spawn(2)
    policy = make_policy(task.spaces, algorithm, np.random.default_rng(network_seed))
    if isinstance(mdp := task.compiled, FiniteMDP):
        _refuse(given, NETWORK_SETTINGS, "an MDP's policy is the softmax of its logits")
        table = MLP([jax.device_put(mdp.logits.astype(np.float32))], [], algorithm.activation)
        policy = dataclasses.replace(policy, actor=dataclasses.replace(policy.actor, network=table))
        return Subject(task, policy, "the softmax of its logits", algorithm, mdp=mdp)

    if policy.observation_moments is not None or policy.peaks:  # as after training's first batch
        with closing(Sampler(task.briefly(), policy, sampler_seed, centre=True)) as sampler:
            policy = sampler.policy
            seen = sampler.take(_EPISODES_TO_NORMALISE).steps
        size = 1 << len(seen.valid).bit_length()  # few shapes, so few programs
        policy = _having_seen(policy, *padded((seen.observation, seen.valid), size))
    origin = f"an untrained {'×'.join(map(str, algorithm.net_arch)) or 'linear'} network"
    origin += " with a memory" * (algorithm.network == "gru")
    origin += " on pixels" * bool(policy.grouping.images)
    if algorithm.own_network:
        origin = "your own network, untrained"
    return Subject(task, policy, origin, algorithm)


def _trained(run: Any, given: Mapping[str, Any], chosen: dict[str, Any]) -> Subject:
    if isinstance(run, Run):
        _refuse(given, ("env", "env_kwargs", "max_episode_steps"), "a Run has its environment")
        task, policy, critic, shape = run.task, run.policy, run.critic, run.algorithm
        saved = vars(shape)
        origin = "the trained policy"
    else:
        folder = SavedRun(run)
        policy, shape = folder.policy(given), folder.networks(given)
        env = folder.environment(given.get("env"), given)
        played = folder.play_settings(env) | dict(given)
        keywords, limit = played.get("env_kwargs"), played.get("max_episode_steps")
        task = find_task(env, keywords, limit, like=policy.spaces)
        critic = folder.critic(policy, shape)
        saved = vars(_PLAIN) | folder.checked(Algorithm, ("gamma", *ESTIMATOR_SETTINGS))
        origin = f"the policy of {run}"
        require_fit(policy.spaces, task)
    kept = {name: saved[name] for name in ("gamma", *ESTIMATOR_SETTINGS)}
    kept |= {name: getattr(shape, name) for name in NETWORK_SETTINGS}
    algorithm = dataclasses.replace(_PLAIN, **kept | chosen)
    if algorithm.gamma != saved["gamma"]:
        critic = None  # it predicts another return
    policy = dataclasses.replace(policy, spaces=task.spaces)  # it may give masks in another way
    return Subject(_ready(task, given), policy, origin, algorithm, critic)


def _ready(task: Task, given: Mapping[str, Any]) -> Task:
    """The task run from its transition table, where it has one."""
    if task.compiled is None and isinstance(source := task.source, Factory | Given):
        if isinstance(source, Factory) and not source.unused:
            source.unused.append(source.take())
        env = source.unused[0] if isinstance(source, Factory) else source.envs[0]
        table = None if task.varied else table_of(env, task.spaces.masks)
        task = dataclasses.replace(task, compiled=table)
    if isinstance(task.compiled, TableEnv) and task.max_episode_steps is None:
        raise UsageError(
            f"{task.name} has no time limit, and its exact gradient needs one. "
            "Set --max-episode-steps, for example to 100."
        )
    timeout = given.get("worker_timeout", TrainConfig.worker_timeout)
    return with_copies(task.with_workers(given.get("workers"), timeout, _TYPICAL_STEPS), None)


def _looks_like_a_folder(name: str) -> bool:
    path = Path(name)
    return len(path.parts) > 1 and path.parent.is_dir() and not path.suffix and ":" not in name


def _refuse(given: Mapping[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if name in given:
            raise UsageError(f"{name} does not apply: {reason}. Leave it out.")


_having_seen = jax.jit(Policy.having_seen)
