"""`policygrad train`."""

import dataclasses
import shlex
from typing import TYPE_CHECKING, Any

import click

from policygrad.algorithms import DEFAULT_STEPS, PRESETS, Algorithm, configure
from policygrad.cli.common import run_folder, running, score_line, show
from policygrad.cli.options import JSON, flags
from policygrad.estimators import LADDER
from policygrad.jobs import Job, plan
from policygrad.pages.numbers import score
from policygrad.usercode import runs_code

if TYPE_CHECKING:
    from policygrad.training.run import Run

_ALGO = click.Option(
    ["--algo"],
    metavar="|".join(PRESETS),
    help="[ppo; or, given --estimator, reinforce for a Monte Carlo one and a2c for the others]",
)


def _defaults(preset: str) -> dict[str, Any]:
    algorithm = configure(preset, {})
    return vars(algorithm) | ({"n_steps": None} if algorithm.episodes else {})


@click.command(
    params=[
        click.Argument(["env"], required=False),
        _ALGO,
        *flags(Job, {name: {"total_steps": steps} for name, steps in DEFAULT_STEPS.items()}),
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
    with running(), run_folder(job.out, job.env, algorithm.name, resume=job.resume) as out:
        from policygrad.display import ProgressDisplay
        from policygrad.training.loop import Trainer

        with ProgressDisplay() as display:
            run = Trainer(dataclasses.replace(job, out=out), algorithm, progress=display).run()
    result = {
        "run": str(run.path),
        "env": run.env,
        "algo": algorithm.name,
        "estimator": algorithm.estimator.name,
        "collector": "compiled" if run.compiled else "host",
        "steps": run.steps,
        "stopped_by": run.stopped_by,
        "resumed_from": run.resumed_from,
        "restarted_episodes": run.restarted_episodes,
        "compile_seconds": run.compile_seconds,
        "train_seconds": run.train_seconds,
        "steps_per_second": run.steps_per_second,
        "return_mean": run.return_mean,
        "return_std": run.return_std,
        "training_return": run.training_return,
        "best_steps": run.best_steps,
        "best_return": run.best_return,
    }
    show(as_json, result, _summary(run))


def _summary(run: "Run") -> str:
    evaluate = ["policygrad", "eval", str(run.path), "--episodes", "100"]
    if runs_code(run.env):
        evaluate += ["--env", run.env]
    load = repr(str(run.path))
    if run.algorithm.own_network:
        evaluate += ["--network", run.algorithm.network]
        load += f", network={run.algorithm.network!r}"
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
  Steps     {steps} in {run.train_seconds:.1f} s, after {run.compile_seconds:.1f} s compiling
  Saved in  {run.path}

Score it on more episodes:
  {shlex.join(evaluate)}
Use it from Python:
  action, {"state" if remembers else "_"} = policygrad.load({load}).predict({arguments})
Plot how it learned:
  {shlex.join(["policygrad", "report", str(run.path)])}"""
