"""`policygrad tune`."""

import dataclasses
import shlex
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from policygrad.cli.common import running, show, stem_for
from policygrad.cli.options import JSON, flags
from policygrad.cli.train import ALGO, STEPS
from policygrad.config.algorithm import Algorithm
from policygrad.config.train import TrainConfig
from policygrad.config.tune import JOB_SETTINGS, TuneConfig, plan_search
from policygrad.runs.pages.numbers import score

if TYPE_CHECKING:
    from policygrad.training.tuning.loop import Tuned

_RESULTS = ("found", "trials", "search_return", "returns", "default_returns", "gain", "gain_error")


def _hidden(option: click.Option) -> click.Option:
    option.hidden = True
    return option


@click.command(
    params=[
        click.Argument(["env"]),
        ALGO,
        *flags(TuneConfig, {"tune": {}}),
        *flags(TrainConfig, STEPS, JOB_SETTINGS),
        JSON,
        *map(_hidden, flags(Algorithm, {})),
    ]
)
def tune(env: str, algo: str | None, as_json: bool, **settings: Any) -> None:
    """Search for good settings, and save them for train --config.

    ENV is as for train. Any of train's algorithm settings can be given too, and then stays fixed.
    Run it again to resume, or in more processes to share the trials. Defaults are in brackets.
    """
    search = plan_search(env, algo, settings)
    stem = stem_for(env, search.algo)
    search = dataclasses.replace(
        search,
        storage=search.storage or Path("runs", f"{stem}.trials"),
        out=search.out or Path(f"{stem}.toml"),
    )
    with running():
        from policygrad.training.tuning.loop import Searcher

        tuned = Searcher(search).run()
    result = {"config": str(tuned.path)} | {name: getattr(tuned, name) for name in _RESULTS}
    show(as_json, result, _summary(tuned, search))


def _summary(tuned: "Tuned", search: TuneConfig) -> str:
    settings = "\n".join(f"  {name} = {value}" for name, value in tuned.found.items())
    return f"""
Tuned {search.algo} on {search.env} in {tuned.trials} trials
  Winner    {score(fmean(tuned.returns))} (mean of {len(tuned.returns)} fresh seeds)
  Defaults  {score(fmean(tuned.default_returns))} (on the same seeds)
  Gain      {score(tuned.gain)} ± {score(tuned.gain_error)} (standard error)
  Saved in  {tuned.path}

{settings or "The winner did no better, so the file keeps the defaults."}

Train with it:
  {shlex.join(["policygrad", "train", "--config", str(tuned.path)])}"""
