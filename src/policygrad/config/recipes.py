"""Settings that were tuned for one task. They are data, in recipes.toml."""

import tomllib
from importlib.resources import files
from typing import Any

from policygrad.errors import UsageError


def recipes() -> dict[str, dict[str, dict[str, Any]]]:
    """By environment, then by algorithm, with the best one first."""
    return tomllib.loads(files("policygrad.config").joinpath("recipes.toml").read_text("utf-8"))


def find_recipe(env: Any, preset: str | None) -> dict[str, Any]:
    """Its settings, with `algo`."""
    known = recipes()
    if not isinstance(env, str) or env not in known:
        raise UsageError(f"There is no recipe for this environment, only for {', '.join(known)}.")
    preset = str(preset or next(iter(known[env]))).lower()
    if preset not in known[env]:
        raise UsageError(f"{env} has no recipe for {preset}, only for {', '.join(known[env])}.")
    return {"algo": preset, **known[env][preset]}
