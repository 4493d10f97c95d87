"""`evaluate`: a policy's score, and a video of it."""

from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from policygrad.config.keywords import PlaySettings
from policygrad.config.settings import checked, refuse_unknown
from policygrad.config.signatures import takes
from policygrad.config.train import EPISODE_COUNT, PLAY_SETTINGS, TrainConfig
from policygrad.deploy.video import film
from policygrad.envs.task import EnvLike, find_task
from policygrad.errors import UsageError
from policygrad.files import output_file
from policygrad.policies.evaluation import Evaluation, play
from policygrad.policies.policy import Policy
from policygrad.runs.saved import SavedRun


@takes("PlaySettings")
def evaluate(
    policy: Policy | str | Path,
    env: EnvLike | None = None,
    *,
    episodes: int = TrainConfig.eval_episodes,
    sample: bool = False,
    video: str | Path | None = None,
    best: bool = False,
    network: Any = None,
    distribution: Any = None,
    **settings: Unpack[PlaySettings],
) -> Evaluation:
    """Score a policy, or a run folder's, with greedy or sampled actions.

    A folder brings its environment, unless that is your own code. `video` names a .gif or .mp4
    file for one episode. `settings` are `seed`, `env_kwargs`, `max_episode_steps` and `workers`.
    """
    refuse_unknown(settings, PLAY_SETTINGS, "eval")
    episodes, given = EPISODE_COUNT.check("episodes", episodes), checked(TrainConfig, settings)
    file = None if video is None else output_file(video, ".gif", ".mp4")
    if not isinstance(policy, Policy):
        saved, code = SavedRun(policy), {"network": network, "distribution": distribution}
        policy, env = saved.policy(code, best=best), saved.environment(env, given)
        given = {"seed": saved.seed} | saved.play_settings(env) | given
    elif env is None or best or network or distribution:
        raise UsageError(
            "With a policy, give env. best, network and distribution are for a run folder."
        )
    job = TrainConfig(env, **given)
    if file:
        film(policy, job, file, sample=sample)
    task = find_task(env, job.env_kwargs, job.max_episode_steps, twin=False, like=policy.spaces)
    with closing(task):
        with_workers = task.with_workers(job.workers or 0, job.worker_timeout, 0)
        return play(policy, with_workers, episodes, job.seed, sample=sample)
