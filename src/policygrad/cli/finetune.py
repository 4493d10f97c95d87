"""`policygrad finetune`."""

import os
import shlex
from typing import TYPE_CHECKING, Any

import click

from policygrad.cli.common import attended, show, speaking, stem_for
from policygrad.cli.options import JSON, flags
from policygrad.config.finetune import ESTIMATORS, FinetuneConfig, plan_finetuning
from policygrad.config.rendezvous import launched_as
from policygrad.runs.pages.numbers import score

if TYPE_CHECKING:
    from policygrad.lm.loop import Finetuned


@click.command(
    params=[
        click.Argument(["model"], required=False),
        *flags(FinetuneConfig, {"finetune": {}}),
        JSON,
    ],
    epilog="\b\nEstimators:\n"
    + "\n".join(
        f"  {name:23}{'unbiased' if estimator.unbiased == 'always' else 'biased'}"
        for name, estimator in ESTIMATORS.items()
    ),
)
def finetune(model: str | None, as_json: bool, **settings: Any) -> None:
    """Fine-tune a language model on a reward.

    MODEL is a Hugging Face name or folder. Defaults are in brackets.
    """
    tuning = plan_finetuning(model, settings)
    method = tuning.estimator.name
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for PyTorch, so fewer faults
    stem, is_main = stem_for(tuning.model, method), not launched_as()
    with speaking(), attended(tuning, stem, is_main=is_main) as (tuning, display):
        from policygrad.lm.loop import Finetuner

        run = Finetuner(tuning, progress=display).run()
    if not is_main:
        return
    names = ("steps", "resumed_from", "train_seconds", "reward_start", "reward_end", "kl")
    result = {"run": str(run.path), "estimator": method}
    show(as_json, result | {name: getattr(run, name) for name in names}, _summary(run, tuning))


def _summary(run: "Finetuned", tuning: FinetuneConfig) -> str:
    method = tuning.estimator.name + " (biased)" * (tuning.estimator.unbiased == "never")
    where = "held-out prompts" if tuning.eval_prompts else "first and last tenth of the updates"
    kl = "not measured" if run.kl is None else f"{score(run.kl)} nats from the starting model"
    updates = f"{run.steps:,}"
    if run.resumed_from:
        updates += f", the last {run.steps - run.resumed_from:,}"
    return f"""
Fine-tuned {tuning.model} with {method}
  Reward    {score(run.reward_start)} to {score(run.reward_end)} ({where})
  KL        {kl}
  Updates   {updates} in {run.train_seconds:.1f} s
  Saved in  {run.path}

Use it from Python:
  model = transformers.AutoModelForCausalLM.from_pretrained({str(run.path)!r})
Plot how it learned, with sample completions:
  {shlex.join(["policygrad", "report", str(run.path)])}"""
