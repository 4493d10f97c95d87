"""`policygrad train`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from policygrad.cli.common import attended, running, score_line, show, stem_for
from policygrad.cli.options import JSON, flags
from policygrad.config.algorithm import (
    DEFAULT_STEPS,
    POLICY_CODE,
    PRESETS,
    Algorithm,
    configure,
    inapplicable,
)
from policygrad.config.train import TrainConfig, plan
from policygrad.estimators import LADDER
from policygrad.runs.pages.numbers import score
from policygrad.usercode import names_code, runs_code

if TYPE_CHECKING:
    from policygrad.training.run import Run
    from policygrad.training.seeds import Runs

_OF_ANY = (
    "steps",
    "compile_seconds",
    "train_seconds",
    "steps_per_second",
    "return_mean",
    "return_std",
    "training_return",
    "unfinished_episodes",
)
_OF_ONE_RUN = ("stopped_by", "resumed_from", "restarted_episodes", "best_steps", "best_return")
_BY_PRESET = ("n_steps", "learning_rate", "target_kl")
_LISTED = 10
STEPS = {name: {"total_steps": steps} for name, steps in DEFAULT_STEPS.items()}
ALGO = click.Option(
    ["--algo"],
    metavar="|".join(PRESETS),
    help="[ppo; or, given --estimator, reinforce for a Monte Carlo one and a2c for the others]",
)


def _defaults(preset: str) -> dict[str, Any]:
    algorithm = configure(preset, {})
    return vars(algorithm) | {name: None for name in inapplicable(algorithm) if name in _BY_PRESET}


@click.command(
    params=[
        click.Argument(["env"], required=False),
        ALGO,
        *flags(TrainConfig, STEPS),
        JSON,
        *flags(Algorithm, {name: _defaults(name) for name in PRESETS}),
    ],
    epilog="\b\nEstimators, and when each is unbiased:\n"
    + "\n".join(f"  {name:23}{estimator.unbiased}" for name, estimator in LADDER.items()),
)
def train(env: str | None, algo: str | None, as_json: bool, **settings: Any) -> None:
    """Train a policy, score it and save it.

    ENV is a Gymnasium id, module:Id, file.py:factory or an MDP file. It may be left to --config.
    Defaults are in brackets.
    """
    job, algorithm = plan(env, algo, settings)
    stem, is_main = stem_for(job.env, algorithm.name), not job.process_id
    with running(), attended(job, stem, is_main=is_main) as (job, display):
        from policygrad.training.entry import carry_out
        from policygrad.training.seeds import Runs

        done = carry_out(job, algorithm, progress=display)
    if not is_main:
        return
    if isinstance(done, Runs):
        value, *interval = done.return_iqm
        result = _result(done, done.runs[0]) | {
            "return_iqm": value,
            "return_interval": interval if len(done.runs) > 1 else None,
            "runs": [_result(run, run) | _figures(run, _OF_ONE_RUN) for run in done.runs],
        }
        show(as_json, result, _seeds_summary(done))
    else:
        show(as_json, _result(done, done) | _figures(done, _OF_ONE_RUN), _summary(done))


def _result(done: "Run | Runs", example: "Run") -> dict[str, Any]:
    return {
        "run": str(done.path),
        "env": example.env,
        "algo": example.algorithm.name,
        "estimator": example.algorithm.estimator.name,
        "collector": "compiled" if example.compiled else "host",
        "device": example.device,
        **_figures(done, _OF_ANY),
    }


def _figures(done: "Run | Runs", names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(done, name) for name in names}


def _timing(done: "Run | Runs") -> str:
    return f"in {done.train_seconds:.1f} s, after {done.compile_seconds:.1f} s compiling"


def _seeds_summary(done: "Runs") -> str:
    first, (value, low, high) = done.runs[0], done.return_iqm
    interval = f"; 95% interval {score(low)} to {score(high)}" * (len(done.runs) > 1)
    scores = ", ".join(score(run.return_mean) for run in done.runs[:_LISTED])
    return f"""
Trained {len(done.runs)} seeds of {first.algorithm.name} on {first.env}
  Return    {score(value)} (interquartile mean of the greedy policies{interval})
  Seeds     {scores}{", ..." * (len(done.runs) > _LISTED)}
  Steps     {done.steps:,} {_timing(done)}
  Device    {first.device}
  Saved in  {done.path}, a folder for each seed

Plot how they learned:
  {shlex.join(["policygrad", "report", str(done.path)])}"""


def _summary(run: "Run") -> str:
    evaluate = ["policygrad", "eval", str(run.path), "--episodes", "100"]
    if runs_code(run.env):
        evaluate += ["--env", run.env]
    load = repr(str(run.path))
    for name in POLICY_CODE:
        if names_code(code := str(getattr(run.algorithm, name))):
            evaluate += [f"--{name}", code]
            load += f", {name}={code!r}"
    remembers = run.policy.actor.network.memory_size
    arguments = "obs" + ", state" * bool(remembers)
    arguments += ", action_masks=mask" * (run.policy.spaces.masks in ("info", "method"))
    where = "compiled" if run.compiled else "stepped in Python"
    steps = f"{run.steps:,}" + " (target reached)" * (run.stopped_by == "target_return")
    if run.resumed_from:
        steps += f", the last {run.steps - run.resumed_from:,}"
    best = ""
    if run.best_steps:
        best = (
            f"\n  Best      {score(run.best_return)} at step {run.best_steps:,} (--best takes it)"
        )
    return f"""
Trained {run.algorithm.name} with {run.algorithm.estimator.name} on {run.env} ({where})
  Return    {score_line(run.evaluation, "greedy")}{best}
  Training  {score(run.training_return)} (sampled policy, latest episodes)
  Steps     {steps} {_timing(run)}
  Device    {run.device}
  Saved in  {run.path}

Score it on more episodes:
  {shlex.join(evaluate)}
Use it from Python:
  action, {"state" if remembers else "_"} = policygrad.load({load}).predict({arguments})
Plot how it learned:
  {shlex.join(["policygrad", "report", str(run.path)])}"""
