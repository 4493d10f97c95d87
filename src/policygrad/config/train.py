"""The settings of a training run that are not part of its algorithm, and where all come from."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policygrad import usercode
from policygrad.config.algorithm import (
    CODE_SETTINGS,
    DEFAULT_STEPS,
    PRESETS,
    Algorithm,
    configure,
    inapplicable,
    rung_of,
    validated,
)
from policygrad.config.files import plain, read_settings
from policygrad.config.recipes import find_recipe
from policygrad.config.rendezvous import ADDRESS, with_rendezvous
from policygrad.config.settings import (
    KEYWORDS,
    NON_NEGATIVE,
    POSITIVE,
    SWITCH,
    TEXT,
    checked,
    choice,
    declared,
    kinds,
    path,
    real,
    refuse_unknown,
    setting,
    whole,
)
from policygrad.errors import UsageError
from policygrad.estimators import Baseline

EPISODE_COUNT = whole(1, 10**6)
UNRECORDED = ("config", "out", "resume", "recipe", "seeds")
_HARDWARE = ("device", "devices", "coordinator", "processes", "process_id")

_STEPS = whole(1, 2 * 10**9)
_EVALUATIONS_FOR_A_TARGET = 20


@dataclass(frozen=True)
class TrainConfig:
    env: Any = None
    total_steps: int = setting(_STEPS, "How many environment steps to train for.")
    seed: int = setting(whole(0, 2**32 - 1), "Seeds everything in the run.", 0)
    seeds: int | None = setting(whole(1, 10**4), "Train this many runs, from that seed upwards.")
    recipe: bool = setting(SWITCH, "Start from the settings tuned for this environment.", False)
    config: Path | None = setting(path("FILE"), "A TOML file of settings. Flags override it.")
    out: Path | None = setting(
        path("DIR"), "A new or empty folder for the run. The command line picks one under runs/."
    )
    resume: bool = setting(SWITCH, "Continue the run in that folder, if there is one.", False)
    start_from: Path | None = setting(path("RUN"), "Begin with a saved run's weights.")
    env_kwargs: dict[str, Any] | None = setting(KEYWORDS, "Keyword arguments for the environment.")
    max_episode_steps: int | None = setting(whole(1, 10**9), "The time limit of an episode.")
    eval_episodes: int = setting(EPISODE_COUNT, "How many episodes an evaluation plays.", 30)
    eval_every: int | None = setting(_STEPS, "Evaluate after this many steps, and keep the best.")
    target_return: float | None = setting(
        real("a number", math.isfinite), "Stop once an evaluation reaches this mean."
    )
    checkpoint_seconds: float = setting(NON_NEGATIVE, "The seconds between checkpoints.", 30.0)
    tensorboard: bool = setting(SWITCH, "Also log for TensorBoard, in the run folder.", False)
    workers: int | None = setting(
        whole(0, 1024),
        "How many processes step a Gymnasium environment. 0 keeps it in this one. Without it, "
        "they are used where they are faster and change no result.",
    )
    worker_timeout: float = setting(
        POSITIVE, "Seconds before a silent worker counts as stuck.", 60.0
    )
    device: str | None = setting(
        choice("cpu", "gpu"), "Where to learn. By default, wherever is faster."
    )
    devices: int | None = setting(
        whole(1, 256), "Shard copies and minibatches over this many devices in each process."
    )
    coordinator: str | None = setting(
        ADDRESS, "Train with other processes, and meet them at this address of process 0."
    )
    processes: int = setting(whole(1, 4096), "How many processes train together.", 1)
    process_id: int = setting(whole(0, 4095), "This process's number. Process 0 saves.", 0)

    @property
    def evaluation_period(self) -> int | None:
        if self.eval_every or self.target_return is None:
            return self.eval_every
        return max(self.total_steps // _EVALUATIONS_FOR_A_TARGET, 1)


PLAY_SETTINGS = ("seed", "env_kwargs", "max_episode_steps", "workers", "worker_timeout")
"""Those of any command that plays episodes."""
AGENT_SETTINGS = ("total_steps", *PLAY_SETTINGS, "recipe", "start_from", "device", "devices")
FREE_SETTINGS = (
    "eval_episodes",
    "eval_every",
    "target_return",
    "checkpoint_seconds",
    "tensorboard",
    "workers",
    "worker_timeout",
)
"""They leave what is learned alone, so they may change when a run resumes."""


def plan(
    env: Any, algorithm: Algorithm | str | None, settings: Mapping[str, Any]
) -> tuple[TrainConfig, Algorithm]:
    """Check the settings, add the file's, and sort them into the job's and the algorithm's."""
    refuse_unknown(settings, declared(TrainConfig) | declared(Algorithm))
    for_job, for_algorithm = _sorted(settings)
    for_job = checked(TrainConfig, for_job)
    filed = {}
    if "config" in for_job:
        known = {"env": TEXT, "algo": choice(*PRESETS), **kinds(TrainConfig), **kinds(Algorithm)}
        given, code = {**settings, "env": env}, ("env", *CODE_SETTINGS)
        filed = read_settings(for_job["config"], known, given, code, PRESETS)
    filed_env = filed.pop("env", None)
    if (env := filed_env if env is None else env) is None:
        raise UsageError("Name an environment, as in: policygrad train CartPole-v1")
    if (filed | for_job).get("recipe"):
        if isinstance(algorithm, Algorithm):
            raise UsageError("A recipe brings its own algorithm. Pass only a name, or nothing.")
        filed = find_recipe(env, algorithm or filed.get("algo")) | filed
    preset = filed.pop("algo", None)
    job_defaults, algorithm_defaults = _sorted(filed)

    if not isinstance(algorithm, Algorithm):
        algorithm = configure(algorithm, for_algorithm, (preset, algorithm_defaults))
    elif for_algorithm or algorithm_defaults:
        names = ", ".join(for_algorithm | algorithm_defaults)
        raise UsageError(f"Pass {names} to {algorithm.name}(...), with its other settings.")
    else:
        algorithm = validated(algorithm)
    job_defaults.setdefault("total_steps", DEFAULT_STEPS[algorithm.preset])
    job = TrainConfig(env, **with_rendezvous(job_defaults | for_job))
    if job.process_id:
        job = dataclasses.replace(job, out=None, resume=False)
    return job, algorithm


def plan_agent(
    env: Any, algorithm: Algorithm | str | None, settings: Mapping[str, Any]
) -> tuple[TrainConfig, Algorithm]:
    for name in settings.keys() & declared(TrainConfig).keys() - set(AGENT_SETTINGS):
        raise UsageError(f"{name} is a setting of train. With an Agent, that is up to your loop.")
    return plan(env, algorithm, settings)


def recorded(job: TrainConfig, algorithm: Algorithm) -> dict[str, Any]:
    """Every setting in JSON's types, and None for one that does not apply."""
    settings = {"env": job.env, "algo": algorithm.preset}
    settings |= {
        name: getattr(job, name)
        for name in declared(TrainConfig)
        if name not in UNRECORDED + _HARDWARE
    }
    settings |= {name: getattr(algorithm, name) for name in declared(Algorithm)}
    settings |= dict.fromkeys(inapplicable(algorithm))
    settings["estimator"] = rung_of(algorithm) or usercode.stand_in(algorithm.estimator.name)
    if isinstance(algorithm.baseline, Baseline):
        settings["baseline"] = usercode.stand_in()
    return {name: plain(value) for name, value in settings.items()}


def _sorted(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    for_job = {name: value for name, value in settings.items() if name in declared(TrainConfig)}
    return for_job, {name: value for name, value in settings.items() if name not in for_job}
