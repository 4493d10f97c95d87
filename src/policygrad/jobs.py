"""The settings of a training run that are not part of its algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policygrad.algorithms import DEFAULT_STEPS, Algorithm, configure
from policygrad.errors import UsageError
from policygrad.settings import (
    KEYWORDS,
    POSITIVE,
    Kind,
    checked,
    declared,
    refuse_unknown,
    setting,
    whole,
)

EPISODE_COUNT = whole(1, 10**6)


@dataclass(frozen=True)
class Job:
    total_steps: int = setting(whole(1, 2 * 10**9), "Environment steps to train for.")
    seed: int = setting(whole(0, 2**32 - 1), "Seeds everything in the run.", 0)
    out: Path | None = setting(
        Kind("DIR", "a folder's path", lambda path: Path(path).expanduser()),
        "A new or empty folder for the run; without it, one under runs/.",
    )
    env_kwargs: dict[str, Any] | None = setting(KEYWORDS, "Keyword arguments for the environment.")
    max_episode_steps: int | None = setting(whole(1, 10**9), "Sets the time limit.")
    eval_episodes: int = setting(EPISODE_COUNT, "Episodes in the final evaluation.", 30)
    workers: int | None = setting(
        whole(0, 1024),
        "Processes that step a Gymnasium environment: 0 for this one. Without it, the fastest.",
    )
    worker_timeout: float = setting(
        POSITIVE, "Seconds before a silent worker counts as stuck.", 60.0
    )


def plan(algorithm: Algorithm | str | None, settings: Mapping[str, Any]) -> tuple[Job, Algorithm]:
    """Check the settings, and sort them into the job's and the algorithm's."""
    refuse_unknown(settings, declared(Job) | declared(Algorithm))
    for_job = {name: value for name, value in settings.items() if name in declared(Job)}
    for_algorithm = {name: value for name, value in settings.items() if name not in for_job}
    if not isinstance(algorithm, Algorithm):
        algorithm = configure(algorithm, for_algorithm)
    elif for_algorithm:
        names = ", ".join(for_algorithm)
        raise UsageError(f"Pass {names} to {algorithm.name}(...), with its other settings.")
    for_job = checked(Job, for_job)
    for_job.setdefault("total_steps", DEFAULT_STEPS[algorithm.name])
    return Job(**for_job), algorithm
