"""`policygrad export`."""

import click

from policygrad.cli.common import running, show
from policygrad.cli.options import BEST, JSON, OWN_CODE


@click.command(
    params=[
        click.Argument(["run"]),
        click.Argument(["file"], metavar="FILE.onnx"),
        BEST,
        *OWN_CODE,
        JSON,
    ]
)
def export(run: str, file: str, best: bool, as_json: bool, **code: str | None) -> None:
    """Write a saved policy as ONNX: from raw observations to greedy actions."""
    with running():
        from policygrad.deploy import export as exporting

        signature = exporting.export(run, file, best=best, **code)._asdict()
    result = {
        side: {name: port._asdict() for name, port in ports.items()}
        for side, ports in signature.items()
    }
    lines = [
        f"  {side[:-1]:8}{name}: {dtype} [{', '.join(map(str, ('batch', *shape)))}]"
        for side, ports in signature.items()
        for name, (dtype, shape) in ports.items()
    ]
    show(as_json, {"file": file, **result}, "\n".join([f"Wrote {file}", *lines]))
