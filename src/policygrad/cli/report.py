"""`policygrad report`."""

import click

from policygrad.cli.common import show
from policygrad.cli.options import JSON


@click.command(
    params=[
        click.Argument(["runs"], metavar="RUN...", nargs=-1, required=True),
        click.Option(["--out"], metavar="FILE.html", default="report.html", help="[report.html]"),
        JSON,
    ]
)
def report(runs: tuple[str, ...], out: str, as_json: bool) -> None:
    """Plot runs side by side, on one page.

    Runs that differ only in their seed form a band. A folder of runs stands for all of them.
    """
    from policygrad.runs.report import page

    file = page.report(runs, out)
    show(as_json, {"report": str(file)}, f"The report is in {file}")
