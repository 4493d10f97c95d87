"""What the commands share: the setting in which they run a policy, and how they answer."""

import dataclasses
import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from policygrad.config.finetune import FinetuneConfig
from policygrad.config.train import TrainConfig
from policygrad.errors import WorkerError
from policygrad.runs.pages.numbers import score

if TYPE_CHECKING:
    from policygrad.cli.display import ProgressDisplay
    from policygrad.policies.evaluation import Evaluation

Plan = TypeVar("Plan", TrainConfig, FinetuneConfig)

_CACHE_BYTES = 3 * 2**27  # with `program_cache`'s, 512 MB


@contextmanager
def running() -> Iterator[None]:
    """For a command that uses JAX: turn the compilation cache on."""
    import jax
    import platformdirs

    from policygrad.backend import program_cache

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("policygrad"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    sys.path.append("")  # so that module:Id finds a module in the working folder
    with speaking(), program_cache.turned_on():
        yield


@contextmanager
def speaking() -> Iterator[None]:
    """Show the library's notices, and keep what other code prints, in C too, out of stdout."""
    logger, handler = logging.getLogger("policygrad"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        logger.removeHandler(handler)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a live display puts its own in place.
        sys.stderr.write(f"{record.getMessage()}\n")


@contextmanager
def attended(
    job: Plan, stem: str, *, is_main: bool
) -> Iterator[tuple[Plan, "ProgressDisplay | None"]]:
    """The job with a folder, by default under runs/, and a display. Only process 0 gets those.

    An interrupted run is told how to go on.
    """
    if not is_main:
        yield job, None
        return
    from policygrad.cli.display import ProgressDisplay
    from policygrad.runs.folder import CHECKPOINT, numbered_folder

    out = job.out
    chosen = nullcontext(out) if out else numbered_folder(Path("runs"), stem, latest=job.resume)
    with chosen as folder:
        try:
            with ProgressDisplay(updates=isinstance(job, FinetuneConfig)) as display:
                yield dataclasses.replace(job, out=folder), display
        except (KeyboardInterrupt, SystemExit, WorkerError):
            if any(folder.rglob(CHECKPOINT)):
                flags = "--resume" if out else f"--resume --out {shlex.quote(str(folder))}"
                click.echo(f"Stopped, and saved in {folder}. {flags} continues it.", err=True)
            raise


def stem_for(subject: str, method: str) -> str:
    name = re.sub(r"\.(json|py)\b", "", Path(subject).name)
    return re.sub(r"[^\w.-]+", "-", f"{name}-{method}")


def show(as_json: bool, result: Mapping[str, Any], summary: str) -> None:
    click.echo(json.dumps(result) if as_json else summary)


def score_line(evaluation: "Evaluation", policy: str) -> str:
    line = (
        f"{score(evaluation.mean)} ± {score(evaluation.std)} "
        f"({policy} policy, mean ± deviation of {len(evaluation.returns)} episodes)"
    )
    if evaluation.unfinished:
        line += f", with {evaluation.unfinished} cut short"
    return line
