"""`policygrad eval`."""

from typing import Any

import click

from policygrad.cli.common import running, score_line, show
from policygrad.cli.options import JSON, flags
from policygrad.errors import UsageError
from policygrad.jobs import EPISODE_COUNT, Job
from policygrad.settings import checked
from policygrad.usercode import runs_code


@click.command(
    "eval",
    params=[
        click.Argument(["run"]),
        click.Option(["--env"], metavar="ENV", help="Needed where it is your code. [the run's]"),
        click.Option(
            ["--episodes"],
            metavar="N",
            default=str(Job.eval_episodes),
            help=f"Episodes to play. [{Job.eval_episodes}]",
        ),
        click.Option(["--sample"], is_flag=True, help="Sample actions; do not take the likeliest."),
        *flags(Job, {}, ["seed", "env_kwargs", "max_episode_steps"]),
        JSON,
    ],
)
def evaluate(
    run: str, env: str | None, episodes: str, sample: bool, as_json: bool, **settings: Any
) -> None:
    """Score a saved policy. Settings that are left out are the run's."""
    count = EPISODE_COUNT.check("episodes", episodes)
    given = checked(Job, settings)
    with running():
        from policygrad import evaluation, runs
        from policygrad.envs.task import find_task

        policy, saved = runs.load(run), runs.describe(run)
        if env is None and (saved["env"] is None or runs_code(saved["env"])):
            raise UsageError(
                f"{run} was trained on your own code, which a run folder never runs. "
                f"Name it again: --env {saved['env'] or 'file.py:factory'}"
            )
        settings = saved | given
        task = find_task(env or saved["env"], settings["env_kwargs"], settings["max_episode_steps"])
        scores = evaluation.evaluate(policy, task, count, settings["seed"], sample=sample)
    result = {"episodes": count, "return_mean": scores.mean, "return_std": scores.std}
    show(as_json, result, f"Return {score_line(scores, 'sampled' if sample else 'greedy')}")
