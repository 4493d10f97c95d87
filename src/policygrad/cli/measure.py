"""`policygrad measure`."""

from typing import Any

import click

from policygrad.cli.common import running, show
from policygrad.cli.options import JSON, flags
from policygrad.config.algorithm import NETWORK_SETTINGS, Algorithm
from policygrad.config.finetune import ESTIMATORS, SAMPLING_SETTINGS, FinetuneConfig
from policygrad.config.measure import (
    ESTIMATOR_SETTINGS,
    EXACT_RUNGS,
    MeasureConfig,
    check_settings,
)
from policygrad.config.train import PLAY_SETTINGS, TrainConfig
from policygrad.estimators import LADDER
from policygrad.files import output_file

_OWN: dict[str, dict[str, Any]] = {"measure": {}}


@click.command(
    params=[
        click.Argument(["target"]),
        *flags(MeasureConfig, _OWN),
        *flags(Algorithm, _OWN, ESTIMATOR_SETTINGS),
        click.Option(["--report"], metavar="FILE.html", help="Write a page with plots."),
        JSON,
        *flags(TrainConfig, _OWN, PLAY_SETTINGS),
        *flags(Algorithm, _OWN, NETWORK_SETTINGS),
        *flags(FinetuneConfig, _OWN, SAMPLING_SETTINGS),
    ],
    epilog=f"Estimators: {', '.join(LADDER)}.\n\n"
    f"With a transition table, also: {', '.join(EXACT_RUNGS)}.\n\n"
    f"For a language model: {', '.join(ESTIMATORS)}.",
)
def measure(target: str, report: str | None, as_json: bool, **settings: Any) -> None:
    """Measure estimators' bias, variance and error, and recommend one.

    TARGET is a run folder, an environment as for train, or a language model with --prompts and
    --reward. Defaults are in brackets; a run's own settings take their place.
    """
    check_settings(settings)
    if report is not None:
        output_file(report, ".html", ".htm")
    with running():
        from policygrad.cli.display import counting
        from policygrad.measuring import measure as measuring

        with counting("episodes") as progress:
            measured = measuring.measure(target, progress=progress, **settings)
    show(as_json, measured.to_dict(), str(measured))
    if report is not None:
        measured.report(report)
        click.echo(f"The report is in {report}", err=True)
