"""One whole PPO update, against the same update written in PyTorch from the papers."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import policygrad as pg
from policygrad.algorithms.rows import Rows, shuffle_draws
from policygrad.backend import collectives
from policygrad.training import placement

SETTINGS = {"n_envs": 4, "n_steps": 60, "batch_size": 80, "n_epochs": 3, "net_arch": [16]}
SETTINGS |= {"gamma": 0.9, "gae_lambda": 0.8, "clip_range": 0.05, "ent_coef": 0.3}
SETTINGS |= {"learning_rate": 0.02, "critic_learning_rate": 0.01, "max_grad_norm": 0.2}
SETTINGS |= {"lr_schedule": "constant", "normalize_observations": False}


def tensor(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64)


def weights_of(module):
    return [tensor(each).requires_grad_() for each in jax.tree.leaves(module)]


def mlp(weights, inputs):
    first, second, first_bias, second_bias = weights[:4]
    return torch.tanh(inputs @ first + first_bias) @ second + second_bias


def targets_by_hand(batch, critic):
    """GAE, and the root mean square of the running discounted return."""
    gamma, decay = SETTINGS["gamma"], SETTINGS["gamma"] * SETTINGS["gae_lambda"]
    reward, ended = tensor(batch.reward), tensor(batch.terminated | batch.truncated)
    with torch.no_grad():
        now, later = (mlp(critic, tensor(x))[..., 0] for x in (batch[0], batch.next_observation))
    errors = reward + gamma * later * (1 - tensor(batch.terminated)) - now
    advantages, running = torch.zeros(len(reward) + 1, 4), torch.zeros(len(reward) + 1, 4)
    for t in reversed(range(len(reward))):
        advantages[t] = errors[t] + decay * (1 - ended[t]) * advantages[t + 1]
    for t in range(len(reward)):
        running[t + 1] = reward[t] + gamma * running[t] * (1 - ended[t - 1] if t else 0)
    return (
        advantages[:-1].ravel(),
        (advantages[:-1] + now).ravel(),
        running[1:].square().mean() ** 0.5,
    )


def update_by_hand(state, batch, minibatches):
    actor, critic = weights_of(state.policy.actor), weights_of(state.critic)
    advantages, targets, scale = targets_by_hand(batch, critic)
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    observations, actions = (tensor(x).flatten(0, 1) for x in (batch.observation, batch.action))
    old_log_probs, clipped = tensor(batch.log_prob).ravel(), []
    optimizers = [
        torch.optim.Adam(weights, SETTINGS[rate], eps=1e-5)
        for weights, rate in [(actor, "learning_rate"), (critic, "critic_learning_rate")]
    ]
    for rows in minibatches:
        outputs = mlp(actor, observations[rows])
        if len(actor) == 5:
            normal = torch.distributions.Normal(outputs, actor[4].exp())
            policy, taken = torch.distributions.Independent(normal, 1), actions[rows]
        else:
            policy, taken = torch.distributions.Categorical(logits=outputs), actions[rows, 0]
        ratio = (policy.log_prob(taken) - old_log_probs[rows]).exp()
        near = ratio.clamp(1 - SETTINGS["clip_range"], 1 + SETTINGS["clip_range"])
        surrogate = torch.minimum(ratio * advantages[rows], near * advantages[rows])
        loss = -(surrogate + SETTINGS["ent_coef"] * policy.entropy()).mean()
        errors = mlp(critic, observations[rows])[:, 0] - targets[rows] / scale
        (loss + errors.square().mean() / 2).backward()
        for optimizer, weights in zip(optimizers, (actor, critic), strict=True):
            torch.nn.utils.clip_grad_norm_(weights, SETTINGS["max_grad_norm"])
            optimizer.step()
            optimizer.zero_grad()
        clipped.append((near != ratio).double().mean())
    return actor + critic, float(np.mean(clipped))


@pytest.mark.parametrize(("env", "devices"), [("CartPole-v1", 1), ("Pendulum-v1", 2)])
def test_an_update_matches_pytorchs(env, devices, monkeypatch):
    monkeypatch.setattr(placement, "cores", lambda: devices)
    monkeypatch.setattr(collectives, "MESSAGE_COST", 0)
    agent = pg.Agent(env, **SETTINGS, max_episode_steps=25, device="cpu")
    state = agent.init()
    assert len(state.steps.sharding.device_set) == devices
    # The critic starts at 0, which would hide a mistake in bootstrapping.
    critic = jax.tree.map(lambda weight: weight + 0.1, state.critic)
    state, batch = agent.collect(type(state)(**vars(state) | {"critic": critic}))

    draws = shuffle_draws(jax.random.split(state.key, 3)[2], SETTINGS["n_epochs"])
    orders = [np.array(Rows.where(batch.valid.ravel()).shuffled(each).index) for each in draws]
    expected, clip_fraction = update_by_hand(state, batch, np.reshape(orders, (-1, 80)))
    after, metrics = agent.update(state, batch)
    for ours, theirs in zip(
        jax.tree.leaves((after.policy.actor, after.critic)), expected, strict=True
    ):
        assert_allclose(ours, theirs.detach(), atol=2e-5)
    assert 0.1 < clip_fraction == pytest.approx(float(metrics["clip_fraction"]), abs=0.005)
