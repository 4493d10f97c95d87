"""The command line. JAX or PyTorch is imported only once a command has checked its settings."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from policygrad.cli.evaluate import evaluate
from policygrad.cli.export import export
from policygrad.cli.finetune import finetune
from policygrad.cli.measure import measure
from policygrad.cli.report import report
from policygrad.cli.train import train
from policygrad.cli.tune import tune
from policygrad.config.translations import translation
from policygrad.errors import UsageError, WorkerError, exit_status


@click.group(
    commands=[train, evaluate, measure, report, export, tune, finetune],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="policygrad")
def policygrad() -> None:
    """Policy gradients, from REINFORCE to PPO. Start with: policygrad train CartPole-v1"""


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # the process is ours, and collecting JAX's objects is a tenth of a run
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        policygrad.main(arguments, prog_name="policygrad", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        advice = isinstance(error, click.NoSuchOption) and translation(error.option_name)
        _fail(UsageError(advice or error.format_message()))
    except (UsageError, WorkerError) as error:
        _fail(error)
    except click.Abort:
        sys.exit(exit_status(KeyboardInterrupt()))


def _fail(error: Exception) -> NoReturn:
    # A worker's traceback keeps its lines.
    message = " ".join(str(error).split()) if isinstance(error, UsageError) else error
    click.echo(f"Error: {message}", err=True)
    sys.exit(exit_status(error))
