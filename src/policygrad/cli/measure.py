"""`policygrad measure`."""

from pathlib import Path
from typing import Any

import click

from policygrad.algorithms import NETWORK_SETTINGS, Algorithm
from policygrad.cli.common import running, show
from policygrad.cli.options import JSON, flags
from policygrad.errors import UsageError
from policygrad.estimators import LADDER
from policygrad.jobs import Job
from policygrad.surveys import (
    ESTIMATOR_SETTINGS,
    EXACT_RUNGS,
    JOB_SETTINGS,
    Survey,
    check_settings,
)

_OWN: dict[str, dict[str, Any]] = {"measure": {}}


@click.command(
    params=[
        click.Argument(["target"]),
        *flags(Survey, _OWN),
        *flags(Algorithm, _OWN, ESTIMATOR_SETTINGS),
        click.Option(["--report"], metavar="FILE.html", help="Write a page with plots."),
        JSON,
        *flags(Job, _OWN, JOB_SETTINGS),
        *flags(Algorithm, _OWN, NETWORK_SETTINGS),
    ],
    epilog=f"Estimators: {', '.join(LADDER)}.\n\n"
    f"With a transition table, also: {', '.join(EXACT_RUNGS)}.",
)
def measure(target: str, report: str | None, as_json: bool, **settings: Any) -> None:
    """Measure estimators' bias, variance and error, and recommend one.

    TARGET is a run folder, or an environment as for train. Defaults are in brackets; a run's own
    settings take their place.
    """
    check_settings(settings)
    if report is not None:
        _check_report(Path(report).expanduser())
    with running():
        from policygrad.display import counting
        from policygrad.measuring import measure as measuring

        with counting("episodes") as progress:
            measured = measuring.measure(target, progress=progress, **settings)
    show(as_json, measured.to_dict(), str(measured))
    if report is not None:
        measured.report(report)
        click.echo(f"The report is in {report}", err=True)


def _check_report(file: Path) -> None:
    """Before the work is done, and so that a slip cannot overwrite the target."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is a web page, so its name must end in .html, unlike {file}.")
    if not file.parent.is_dir():
        raise UsageError(f"Cannot write to {file}: there is no folder {file.parent}.")
