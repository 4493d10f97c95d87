"""What `measure CartPole-v1` does, as a plain PyTorch loop. `measure_speed.py` times it.

It fits both critics, samples the reference, and takes one backward pass for each estimator and
batch. It calls the same array functions for the weights, and skips the intervals and the plots.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

from policygrad.estimators import LADDER, Batch, leave_one_out_mean, reward_to_go

LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.99, 1.0)


def network(outputs, head_gain):
    layers = [nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)]
    for layer, gain in zip(layers[::2], (2**0.5, 2**0.5, head_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


class Loop:
    def __init__(self, copies, seed):
        """`copies` is 1 to play one episode at a time, or more to share the policy's calls."""
        torch.manual_seed(seed)
        self.envs = [gym.make("CartPole-v1") for _ in range(copies)]
        for number, env in enumerate(self.envs):
            env.reset(seed=seed * copies + number)
        self.policy, self.mean, self.deviation = network(2, 0.01), 0.0, 1.0
        seen = self.play(16)
        seen = seen["features"][seen["valid"]].numpy()
        self.mean, self.deviation = seen.mean(axis=0), seen.std(axis=0)

    def features(self, observations):
        return torch.from_numpy((np.stack(observations) - self.mean) / self.deviation)

    @torch.no_grad()
    def play(self, count):
        """Whole episodes, one to a column."""
        episodes = []
        while len(episodes) < count:
            playing = {env: ([env.reset()[0]], []) for env in self.envs[: count - len(episodes)]}
            while playing:
                logits = self.policy(self.features([seen[-1] for seen, _ in playing.values()]))
                actions = torch.multinomial(logits.softmax(-1), 1)[:, 0].tolist()
                for (env, (seen, taken)), action in zip(
                    list(playing.items()), actions, strict=True
                ):
                    observation, _, terminated, truncated, _ = env.step(action)
                    seen.append(observation)
                    taken.append(action)
                    if terminated or truncated:
                        episodes.append(playing.pop(env))
        valid = pad_sequence([torch.ones(len(taken), dtype=torch.bool) for _, taken in episodes])
        return {
            "features": pad_sequence([self.features(seen[:-1]) for seen, _ in episodes]),
            "actions": pad_sequence([torch.tensor(taken) for _, taken in episodes]),
            "valid": valid,
            "ended": valid & ~torch.cat([valid[1:], torch.zeros_like(valid[:1])]),
        }

    def fit(self, outputs, played):
        valid, ended = played["valid"], played["ended"]
        targets = reward_to_go(valid.float(), ended, ended)[valid]
        features, actions = played["features"][valid], played["actions"][valid] % outputs
        critic, scale = network(outputs, 0.0), targets.square().mean().sqrt()
        optimizer = torch.optim.Adam(critic.parameters())
        for epoch in range(6):
            optimizer.param_groups[0]["lr"] = 3e-3 * (1 - epoch / 6) ** 2
            for rows in torch.randperm(len(targets)).split(256):
                predictions = critic(features[rows]).gather(1, actions[rows, None])[:, 0]
                optimizer.zero_grad()
                (predictions - targets[rows] / scale).square().mean().backward()
                optimizer.step()
        return torch.no_grad()(lambda features: scale * critic(features))

    def forward(self, played):
        valid = played["valid"]
        table = self.policy(played["features"][valid]).log_softmax(-1)
        return table.gather(1, played["actions"][valid, None])[:, 0]

    def gradient(self, log_probs, weights):
        parts = torch.autograd.grad(
            log_probs @ weights, self.policy.parameters(), retain_graph=True
        )
        return parameters_to_vector([part.contiguous() for part in parts]).double()

    def measure(self, batches, size):
        """Each estimator's bias² and variance."""
        separate = self.play(2**15 // 22)
        v, q = self.fit(1, separate), self.fit(2, separate)

        reference = 0.0
        for _ in range(batches):
            played = self.play(4 * size)
            valid, ended = played["valid"], played["ended"]
            rest = reward_to_go(valid.float(), ended, ended) - v(played["features"])[..., 0]
            weights = rest - leave_one_out_mean(rest, valid)
            reference += self.gradient(self.forward(played), weights[valid]) / (4 * size * batches)

        runs = {name: (estimator, 0.95) for name, estimator in LADDER.items()}
        runs |= {value: (LADDER["gae"], value) for value in LAMBDAS}
        sums, squares = dict.fromkeys(runs, 0.0), dict.fromkeys(runs, 0.0)
        for _ in range(batches):
            played = self.play(size)
            features, valid, ended = played["features"], played["valid"], played["ended"]
            log_probs, owner = self.forward(played), valid.nonzero()[:, 1]
            scores = [self.gradient(log_probs, (owner == i).float()) for i in range(size)]
            table = q(features)
            values = {
                None: None,
                "v": v(features)[..., 0],
                "q": (self.policy(features).detach().softmax(-1) * table).sum(-1),
            }
            for name, (estimator, gae_lambda) in runs.items():
                now = values[estimator.critic]
                batch = Batch(
                    valid.float(),
                    ended,
                    torch.zeros_like(ended),
                    valid,
                    values=now,
                    next_values=None if now is None else now.roll(-1, 0),
                    q_values=table.gather(2, played["actions"][..., None])[..., 0],
                    score_norms=torch.stack(scores).square().sum(1).float(),
                    gae_lambda=gae_lambda,
                )
                estimate = self.gradient(log_probs, estimator(batch)[valid]) / size
                sums[name] += estimate
                squares[name] += estimate @ estimate

        found = {}
        for name in runs:
            mean = sums[name] / batches
            variance = float(squares[name] - batches * mean @ mean) / (batches - 1)
            found[name] = float((mean - reference).square().sum()) - variance / batches, variance
        return found
