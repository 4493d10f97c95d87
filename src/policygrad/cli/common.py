"""What the commands share: the setting in which they run a policy, and how they answer."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from policygrad.evaluation import Evaluation

_CACHE_BYTES = 2**29


@contextmanager
def running() -> Iterator[None]:
    """Turn the compilation cache on, and keep what an environment prints out of stdout."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("policygrad"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    sys.path.append("")  # so that module:Id finds a module in the working folder
    with redirect_stdout(sys.stderr):
        yield


def show(as_json: bool, result: Mapping[str, Any], summary: str) -> None:
    click.echo(json.dumps(result) if as_json else summary)


def score_line(evaluation: "Evaluation", policy: str) -> str:
    from policygrad.display import figure
    from policygrad.envs.task import LONGEST_EPISODE

    line = (
        f"{figure(evaluation.mean)} ± {figure(evaluation.std)} "
        f"({policy} policy, mean ± deviation of {len(evaluation.returns)} episodes)"
    )
    if evaluation.unfinished:
        line += (
            f"\n{evaluation.unfinished} did not end, and were cut at {LONGEST_EPISODE:,} steps. "
            "--max-episode-steps sets a time limit."
        )
    return line
