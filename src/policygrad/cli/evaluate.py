"""`policygrad eval`."""

from typing import Any

import click

from policygrad.cli.common import running, score_line, show
from policygrad.cli.options import JSON, flags
from policygrad.jobs import EPISODE_COUNT, Job
from policygrad.settings import checked


@click.command(
    "eval",
    params=[
        click.Argument(["run"]),
        click.Option(["--env"], metavar="ENV", help="Needed where it is your code. [the run's]"),
        click.Option(["--network"], metavar="FILE.py:NAME", help="Needed where it is your code."),
        click.Option(
            ["--episodes"],
            metavar="N",
            default=str(Job.eval_episodes),
            help=f"Episodes to play. [{Job.eval_episodes}]",
        ),
        click.Option(["--sample"], is_flag=True, help="Sample actions; do not take the likeliest."),
        *flags(Job, {}, ["seed", "env_kwargs", "max_episode_steps", "workers", "worker_timeout"]),
        JSON,
    ],
)
def evaluate(
    run: str,
    env: str | None,
    network: str | None,
    episodes: str,
    sample: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score a saved policy. Settings that are left out are the run's."""
    count = EPISODE_COUNT.check("episodes", episodes)
    given = checked(Job, settings)
    with running():
        from policygrad import evaluation, runs

        policy, task = runs.load(run, network), runs.load_task(run, env, given)
        seed = given.get("seed", runs.describe(run)["seed"])
        task = task.staffed(given.get("workers", 0), Job(**given).worker_timeout, 0)
        scores = evaluation.evaluate(policy, task, count, seed, sample=sample)
    result = {"episodes": count, "return_mean": scores.mean, "return_std": scores.std}
    show(as_json, result, f"Return {score_line(scores, 'sampled' if sample else 'greedy')}")
