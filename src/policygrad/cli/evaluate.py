"""`policygrad eval`."""

from typing import Any

import click

from policygrad.cli.common import running, score_line, show
from policygrad.cli.options import BEST, JSON, OWN_CODE, flags
from policygrad.config.train import PLAY_SETTINGS, TrainConfig
from policygrad.runs.pages.numbers import score


@click.command(
    "eval",
    params=[
        click.Argument(["run"]),
        click.Option(["--env"], metavar="ENV", help="Needed where it is your code. [the run's]"),
        *OWN_CODE,
        BEST,
        click.Option(
            ["--episodes"],
            metavar="N",
            default=str(TrainConfig.eval_episodes),
            help=f"Episodes to play. [{TrainConfig.eval_episodes}]",
        ),
        click.Option(["--sample"], is_flag=True, help="Sample actions; do not take the likeliest."),
        click.Option(["--video"], metavar="FILE", help="Film an episode, as .gif or .mp4."),
        *flags(TrainConfig, {}, PLAY_SETTINGS),
        JSON,
    ],
)
def evaluate(run: str, as_json: bool, **settings: Any) -> None:
    """Score a saved policy. Settings that are left out are the run's."""
    with running():
        from policygrad.deploy import scoring

        scores = scoring.evaluate(run, **settings)
    result = {
        "episodes": len(scores.returns),
        "return_mean": scores.mean,
        "return_std": scores.std,
        "return_interval": scores.interval,
        "unfinished_episodes": scores.unfinished,
    }
    lines = [f"Return {score_line(scores, 'sampled' if settings['sample'] else 'greedy')}"]
    if scores.interval:
        low, high = map(score, scores.interval)
        lines.append(f"95% confidence interval of the mean: {low} to {high}")
    if settings["video"]:
        lines.append(f"The video is in {settings['video']}")
    show(as_json, result, "\n".join(lines))
