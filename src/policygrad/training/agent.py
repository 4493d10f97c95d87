"""`Agent`: an environment and an algorithm, as the three steps that every training loop takes."""

import dataclasses
from functools import partial
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.algorithms.metrics import METRICS
from policygrad.algorithms.state import AgentState, initial_state
from policygrad.algorithms.update import update
from policygrad.backend.jit import jit
from policygrad.backend.processes import ALONE
from policygrad.config.algorithm import Algorithm
from policygrad.config.keywords import AgentSettings
from policygrad.config.signatures import takes
from policygrad.config.train import TrainConfig, plan_agent
from policygrad.envs.task import EnvLike
from policygrad.errors import DivergedError, UsageError
from policygrad.policies.policy import make_policy
from policygrad.runs.saved import network_rng
from policygrad.training.checkpoint import started_from
from policygrad.training.collect import Collector, make_collector
from policygrad.training.collect.compiled import CompiledCollector, collect
from policygrad.training.collect.rollouts import Rollouts
from policygrad.training.devices import executor_for
from policygrad.training.setup import Setup, set_up

_MOST_UPDATES_A_CALL = 512


class Agent:
    """Trains a policy one step at a time, in a loop of your own. `train` is built on it.

    `env` and `algorithm` are as for `train`. Call `init` once, and then `collect` and `update` in
    turn. With the same settings, that ends with the same weights as `train`. Use the agent in a
    `with` block, or call `close`, to close the environment's copies.
    """

    collector: Collector

    @takes("AgentSettings")
    def __init__(
        self,
        env: EnvLike,
        algorithm: Algorithm | str | None = None,
        **settings: Unpack[AgentSettings],
    ) -> None:
        job, algorithm = plan_agent(env, algorithm, settings)
        self._job, self._setup = job, set_up(job, algorithm, ALONE, steered=True)

    @classmethod
    def of(cls, job: TrainConfig, setup: Setup) -> Self:
        agent = cls.__new__(cls)
        agent._job, agent._setup = job, setup
        return agent

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm, with the number of copies that the environment turned out to allow."""
        return self._setup.algorithm

    def init(self) -> AgentState:
        """Make the networks, reset the environment's copies, and return the first state."""
        job, (task, algorithm, origin, placement) = self._job, self._setup
        with placement.at_home():
            rng = network_rng(job.seed)
            policy = make_policy(task.spaces, algorithm, rng)
            self._close_copies()
            seed = np.random.SeedSequence(job.seed).spawn(2)[1]
            self.collector = make_collector(task, algorithm, seed, placement.process_group)
            policy = self.collector.centred(policy)
            state = placement.put(initial_state(policy, algorithm, job.total_steps, rng))
            state = started_from(origin, state, algorithm) if origin else state
            return dataclasses.replace(state, position=self.collector.start(state.policy))

    def collect(self, state: AgentState) -> tuple[AgentState, Experience]:
        """Play one batch with the state's policy. Returns the state after it, and the batch.

        A compiled environment lives in the state. Any other is stepped as a side effect.
        """
        if not hasattr(self, "collector"):
            raise UsageError("The agent has no open environment. Call init first.")
        with self._setup.placement.at_home():
            position, batch = self.collector.collect(state.position, state.policy)
        return dataclasses.replace(state, position=position), batch

    def update(self, state: AgentState, batch: Experience) -> tuple[AgentState, dict[str, Array]]:
        """Learn from a batch. Returns the new state and a dict of metrics, and changes nothing.

        It is a pure function, so it also works inside `jax.jit` and `jax.vmap`.
        """
        is_known = not isinstance(batch.valid, jax.core.Tracer)
        full = is_known and not self.algorithm.episodes and bool(np.asarray(batch.valid).all())
        with self._setup.placement.at_home():
            return _UPDATE[full](state, batch)

    def close(self) -> None:
        """Close the copies of the environment that the agent has made."""
        self._close_copies()
        self._setup.task.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_copies(self) -> None:
        if collector := vars(self).pop("collector", None):
            collector.close()


def prepare(agent: Agent, state: AgentState) -> list[str]:
    """Compile what `advance` will run, and return the names of the metrics in its rows."""
    if isinstance(agent.collector, CompiledCollector):
        return _ordered(advance_compiled(agent.collector.rollouts, state, np.int32(0))[1][0])
    batch = agent.collector.prepare(state.policy)
    return _ordered(jax.block_until_ready(_UPDATE[agent.collector.fills_batches](state, batch)[1]))


def advance(agent: Agent, state: AgentState, until: int) -> tuple[AgentState, np.ndarray]:
    """Collect and update once, or on a compiled environment as often as fits in one program.

    No update starts once `until` steps are reached. Returns a row of metrics for each.
    """
    if isinstance(agent.collector, CompiledCollector):
        state, log = advance_compiled(agent.collector.rollouts, state, np.int32(until))
        return state, as_rows(*log)
    state, metrics = _UPDATE[agent.collector.fills_batches](*agent.collect(state))
    return state, np.array([[np.asarray(metrics[name]) for name in _ordered(metrics)]])


def as_rows(metrics: dict[str, Any], updates: Any) -> np.ndarray:
    return np.stack([np.asarray(metrics[name])[: int(updates)] for name in _ordered(metrics)], 1)


def require_finite(state: AgentState, steps: int) -> None:
    if not state.finite:
        raise DivergedError(
            f"Training diverged after step {steps:,}: the weights are no longer finite. Lower "
            "learning_rate, or scale the rewards down."
        )


def _ordered(metrics: dict[str, Any]) -> list[str]:
    return [*METRICS, *sorted(metrics.keys() - METRICS)]


def _update(state: AgentState, batch: Experience, *, full: bool) -> tuple[AgentState, Any]:
    return update(state, batch, executor_for(state, batch, full=full))


_UPDATE = {full: jit(partial(_update, full=full)) for full in (False, True)}


def collect_and_update(rollouts: Rollouts, state: AgentState, until: Any) -> tuple[AgentState, Any]:
    """The training loop inside one program. Returns a log of the metrics, and its length."""

    def once(state: AgentState) -> tuple[AgentState, dict[str, Array]]:
        position, batch = collect(rollouts, state.position, state.policy)
        # XLA would otherwise fuse the two, and round differently than in a loop of one's own.
        state, batch = (
            dataclasses.replace(state, position=position),
            jax.lax.optimization_barrier(batch),
        )
        return _update(state, batch, full=rollouts.episodes is None)

    # Only an extra loss brings names of its own, and finding them takes a second trace.
    names = sorted(jax.eval_shape(once, state)[1] if state.algorithm.extra_loss else METRICS)

    def unfinished(carry: tuple[Any, ...]) -> Any:
        state, _, updates = carry
        healthy = state.finite & jnp.isfinite(state.position.fault.value)
        return healthy & (state.steps < until) & (updates < _MOST_UPDATES_A_CALL)

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        (state, metrics), (log, updates) = once(carry[0]), carry[1:]
        return state, log.at[updates].set(jnp.stack([metrics[n] for n in names])), updates + 1

    log = jnp.zeros((_MOST_UPDATES_A_CALL, len(names)), jnp.float32)
    state, log, updates = jax.lax.while_loop(unfinished, iterate, (state, log, 0))
    return state, (dict(zip(names, log.T, strict=True)), updates)


advance_compiled = jit(collect_and_update)
