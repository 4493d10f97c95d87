"""Environments: the compiled protocol, those that implement it, and finding one by name."""

from policygrad.envs.mdp import FiniteMDP
from policygrad.envs.protocol import AsGymnasium, CompiledEnv

__all__ = ["AsGymnasium", "CompiledEnv", "FiniteMDP"]
