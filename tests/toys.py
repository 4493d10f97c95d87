"""Small environments and helpers whose right answers are known by hand."""

import dataclasses
import socket
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import policygrad as pg
from policygrad.algorithms.state import initial_state
from policygrad.algorithms.update import update
from policygrad.backend.processes import ALONE
from policygrad.config.train import TrainConfig
from policygrad.envs.spaces import describe_spaces
from policygrad.envs.task import find_task
from policygrad.policies.policy import make_policy
from policygrad.training.agent import advance
from policygrad.training.collect.compiled import CompiledCollector, raise_fault
from policygrad.training.collect.host import HostCollector
from policygrad.training.devices import executor_for
from policygrad.training.placement import place
from policygrad.training.setup import Setup

ROOT = Path(__file__).parent.parent
MDPS = ROOT / "tests" / "data" / "mdps"
COLLECTORS = {"compiled": CompiledCollector, "host": HostCollector}


class Counter:
    """Counts 0, 1, 2, 3 and pays 1 a step. The third step ends it, in the way asked for."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2)

    def __init__(self, ending="terminated", pay=1.0):
        self.terminates, self.pay = ending != "truncated", pay
        self.max_episode_steps = 10 if ending == "terminated" else 3

    def reset(self, key):
        return jnp.zeros(())

    def step(self, count, action, key):
        return count + 1, jnp.asarray(self.pay), (count == 2) & self.terminates

    def observe(self, count):
        return count[None]


class Walk:
    """Deterministic: moves by its action, and ends past 2 or at the time limit."""

    observation_space = Box(-np.inf, np.inf, (2,))
    max_episode_steps = 7

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 2, ()) if continuous else Discrete(3, start=-1)

    def reset(self, key):
        return jnp.zeros(2)

    def step(self, state, action, key):
        place = state[0] + action
        return jnp.stack([place, state[1] + 1]), place - 0.5 * action, place > 2

    def observe(self, state):
        return state


class RichWalk(Walk):
    """The same walk with nested spaces, and a mask that forbids going below −1."""

    observation_space = Dict(place=Box(-np.inf, np.inf, ()), more=Tuple([Discrete(9, start=1)]))

    def __init__(self):
        self.action_space = Dict(move=Discrete(3, start=-1), flair=Box(0, 1, (2,)))

    def step(self, state, action, key):
        return super().step(state, action["move"], key)

    def observe(self, state):
        return {"place": state[0], "more": (1 + state[1].astype(int),)}

    def action_mask(self, state):
        return jnp.array([state[0] > -1, True, True])


class Scripted(gym.Env):
    """A Gymnasium environment whose step is `script(steps in all, steps in the episode)`."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, script):
        self.script, self.total, self.seeds = script, 0, []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.total, self.count = self.total + 1, self.count + 1
        return self.script(self.total, self.count)


class Mixed(gym.Env):
    """Two images, a float64 number and a constant. A stored run was trained on exactly this."""

    observation_space = Dict(
        board=Box(0, 1, (20, 20, 1), np.uint8),
        depth=Box(0, 3, (20, 20, 1)),
        price=Box(0, 200, (1,), np.float64),
        still=Box(0, 1, (1,)),
    )
    action_space = Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        return self.show(), float(action[0]), self.np_random.random() < 0.2, False, {}

    def show(self):
        board = (self.np_random.random((20, 20, 1)) < 0.02).astype(np.uint8)
        price, still = self.np_random.uniform(99, 101, 1), np.zeros(1, np.float32)
        return {"board": board, "depth": board * np.float32(3), "price": price, "still": still}


def policy_for(observations, actions, masks=None, **settings):
    spaces = describe_spaces(observations, actions, masks)
    return make_policy(spaces, pg.ppo(**settings), np.random.default_rng(0))


def learn(state, experience):
    """One update, which does not count on every row being valid."""
    return update(state, experience, executor_for(state, experience, full=False))


class Collecting:
    """One of the two collectors, which keeps its own position."""

    def __init__(self, kind, task, algorithm, seed):
        placement = place(
            TrainConfig(total_steps=1, device="cpu", devices=1), algorithm, task, ALONE
        )
        self.agent, self.position = pg.Agent.of(None, Setup(task, algorithm, None, placement)), None
        self.agent.collector = COLLECTORS[kind](task, algorithm, np.random.SeedSequence(seed))

    def collect(self, policy):
        self.position, batch = self.agent.collector.collect(self._position(policy), policy)
        return batch

    def advance(self, state, until):
        state = dataclasses.replace(state, position=self._position(state.policy))
        state, rows = advance(self.agent, state, until)
        self.position = state.position
        raise_fault(self.position)
        return state, rows

    def _position(self, policy):
        return self.position or self.agent.collector.start(policy)


def set_up(env, algorithm, collector="compiled", total_steps=10**6, seed=0):
    task, rng = find_task(env), np.random.default_rng(seed)
    state = initial_state(make_policy(task.spaces, algorithm, rng), algorithm, total_steps, rng)
    return Collecting(collector, task, algorithm, seed), state


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
