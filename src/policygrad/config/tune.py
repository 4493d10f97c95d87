"""The settings of `tune`, and the ranges that it searches. They load no JAX and no Optuna."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from policygrad.config.algorithm import Algorithm, inapplicable
from policygrad.config.settings import NAME, checked, declared, path, refuse_unknown, setting, whole
from policygrad.config.train import PLAY_SETTINGS, TrainConfig, plan
from policygrad.errors import UsageError

JOB_SETTINGS = ("total_steps", *PLAY_SETTINGS, "eval_episodes", "device", "devices")
"""Those of `train` that every trial is given."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False


# Real settings are a program's inputs. The others make at most six programs, which are all kept.
_RANGES = {
    "learning_rate": Range(1e-4, 1e-2, log=True),
    "critic_learning_rate": Range(3e-4, 1e-2, log=True),
    "target_kl": Range(2e-3, 0.1, log=True),
    "gamma": Range(0.9, 0.9995),
    "gae_lambda": Range(0.7, 1.0),
    "clip_range": Range(0.1, 0.4),
    "ent_coef": Range(1e-5, 0.05, log=True),
    "log_std_init": Range(-2.0, 1.0),
}
_BATCH_SIZES = (64, 256)


@dataclass(frozen=True)
class TuneConfig:
    env: Any
    algo: str
    fixed: dict[str, Any]
    """The settings of `train` that were given."""
    trials: int = setting(whole(1, 10**5), "How many trials to run, counting earlier ones.", 40)
    seeds: int = setting(whole(1, 1000), "How many runs a trial has, unless it is pruned.", 3)
    fresh_seeds: int = setting(
        whole(2, 1000), "How many runs compare the winner with the defaults.", 5
    )
    storage: Any = setting(
        dataclasses.replace(NAME, metavar="FILE|URL", annotation="str | Path"),
        "Where trials are kept: a file, by default under runs/, or a database.",
    )
    out: Path | None = setting(path("FILE.toml"), "Where to write the best settings.")

    def plan(self, settings: Mapping[str, Any]) -> tuple[TrainConfig, Algorithm]:
        return plan(self.env, self.algo, {**self.fixed, **settings})

    def ranges(
        self, algorithm: Algorithm, *, continuous: bool
    ) -> dict[str, Range | tuple[int, ...]]:
        """Of the settings that apply to the fitted algorithm, and were not given."""
        size, name = (
            (algorithm.episodes, "episodes")
            if algorithm.episodes
            else (algorithm.n_steps, "n_steps")
        )
        shapes = {name: (size // 4, size, 4 * size), "batch_size": _BATCH_SIZES}
        left_out = {*self.fixed, *inapplicable(algorithm), *["log_std_init"] * (not continuous)}
        left_out |= set() if algorithm.optimizer == "natural" else {"target_kl"}
        return {name: each for name, each in (_RANGES | shapes).items() if name not in left_out}


def plan_search(env: Any, algo: str | None, settings: Mapping[str, Any]) -> TuneConfig:
    if isinstance(algo, Algorithm):
        raise UsageError("Name the algorithm, and pass any settings to keep fixed beside it.")
    refuse_unknown(settings, [*declared(TuneConfig), *JOB_SETTINGS, *declared(Algorithm)], "tune")
    own = {name: value for name, value in settings.items() if name in declared(TuneConfig)}
    fixed = {key: value for key, value in settings.items() if key not in own and value is not None}
    return TuneConfig(env, plan(env, algo, fixed)[1].name, fixed, **checked(TuneConfig, own))
