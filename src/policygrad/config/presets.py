"""The famous algorithms. Each is a set of defaults for the same parts."""

from typing import Unpack

from policygrad.config.algorithm import Algorithm, configure
from policygrad.config.keywords import AlgorithmSettings
from policygrad.config.signatures import takes


@takes("AlgorithmSettings")
def ppo(**settings: Unpack[AlgorithmSettings]) -> Algorithm:
    """PPO takes several epochs of minibatch steps on the clipped objective, with GAE."""
    return configure("ppo", settings)


@takes("AlgorithmSettings")
def a2c(**settings: Unpack[AlgorithmSettings]) -> Algorithm:
    """A2C takes one step on each short rollout, with GAE."""
    return configure("a2c", settings)


@takes("AlgorithmSettings")
def reinforce(**settings: Unpack[AlgorithmSettings]) -> Algorithm:
    """REINFORCE takes one step on each batch of whole episodes, weighted by the total return."""
    return configure("reinforce", settings)


@takes("AlgorithmSettings")
def trpo(**settings: Unpack[AlgorithmSettings]) -> Algorithm:
    """TRPO takes one natural-gradient step on each batch, within a limit on its KL, with GAE."""
    return configure("trpo", settings)
