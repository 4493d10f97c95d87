"""The settings of `finetune`, and its estimators. They load no PyTorch."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from array_api_compat import array_namespace

from policygrad import usercode
from policygrad.config.algorithm import find_estimator
from policygrad.config.files import plain, read_settings
from policygrad.config.rendezvous import launched_as
from policygrad.config.settings import (
    LIMIT,
    NAME,
    NON_NEGATIVE,
    POSITIVE,
    SWITCH,
    TEXT,
    Kind,
    borrowed,
    checked,
    choice,
    declared,
    kinds,
    refuse_unknown,
    setting,
    whole,
)
from policygrad.config.train import UNRECORDED, TrainConfig
from policygrad.errors import UsageError
from policygrad.estimators import (
    CREDITS,
    LADDER,
    Baseline,
    Batch,
    Credit,
    Estimator,
    leave_one_out_mean,
    optimal_baseline,
)
from policygrad.estimators.arrays import Array, where

_LEAST_DEVIATION = 1e-4


def _held(credit: Array, batch: Batch) -> Array:
    """A finished completion keeps its last credit, so a longer one is not compared with 0."""
    xp = array_namespace(credit)
    last = xp.sum(where(batch.terminated, credit, 0.0), axis=0, keepdims=True)
    return where(batch.valid, credit, last)


def _standardized(batch: Batch) -> Array:
    returns = CREDITS["total-return"].compute(batch)
    xp = array_namespace(returns)
    deviation = xp.std(returns, axis=-1, keepdims=True, correction=1)
    return (returns - xp.mean(returns, axis=-1, keepdims=True)) / (deviation + _LEAST_DEVIATION)


_GROUP_MEAN = Baseline(
    lambda credit, batch: leave_one_out_mean(_held(credit, batch)), min_episodes=2, adds_bias=False
)
_GROUP_OPTIMAL = Baseline(
    lambda credit, batch: optimal_baseline(_held(credit, batch), batch.score_norms),
    min_episodes=2,
    score_norms=True,
    adds_bias=False,
)
_WITHIN_A_GROUP = Baseline(lambda credit, batch: 0.0, min_episodes=2, adds_bias=False)

ESTIMATORS = {
    **{name: LADDER[name] for name in ("total-return", "reward-to-go", "probability-until-now")},
    "rloo": Estimator(CREDITS["reward-to-go"], _GROUP_MEAN, "rloo"),
    "optimal-baseline": Estimator(CREDITS["reward-to-go"], _GROUP_OPTIMAL, "optimal-baseline"),
    "grpo": Estimator(Credit(_standardized, unbiased="never"), _WITHIN_A_GROUP, "grpo"),
}
"""Each sees one prompt's completions as a batch of whole episodes."""


def _anything(metavar: str) -> Kind:
    return dataclasses.replace(NAME, metavar=metavar)


@dataclass(frozen=True)
class FinetuneConfig:
    model: Any = None
    prompts: Any = setting(_anything("FILE"), "A .txt, .jsonl or .csv file.")
    reward: Any = setting(_anything("FILE.py:FUNCTION"), "Scores completions, as in TRL.")
    total_steps: int = setting(whole(1, 10**8), "How many updates to make.", 100)
    seed: int = borrowed(TrainConfig, "seed")
    config: Path | None = borrowed(TrainConfig, "config")
    out: Path | None = borrowed(TrainConfig, "out")
    resume: bool = borrowed(TrainConfig, "resume")
    eval_prompts: Any = setting(
        _anything("FILE"), "Prompts that are only scored, before and after."
    )
    eval_samples: int = setting(whole(1, 1024), "How many completions each of those gets.", 4)
    eval_every: int | None = setting(whole(1, 10**8), "Also score them after this many updates.")

    estimator: Any = setting(NAME, "How tokens are weighted: a name, or your own.", "rloo")
    n_prompts: int = setting(whole(1, 4096), "How many prompts an update has.", 4)
    group_size: int = setting(whole(1, 1024), "How many completions each prompt gets.", 8)
    kl_coef: float = setting(NON_NEGATIVE, "β of the KL penalty to the starting model.", 0.05)
    max_new_tokens: int = setting(whole(1, 2**17), "The longest completion.", 64)
    temperature: float = setting(
        POSITIVE, "The temperature of the policy and the starting model.", 1.0
    )
    chat: bool | None = setting(SWITCH, "Use the chat template; by default, if there is one.")

    learning_rate: float = setting(NON_NEGATIVE, "Adam's first rate. LoRA makes it 0.0003.", 2e-5)
    lr_schedule: str = setting(
        choice("linear", "constant"), "Whether the rate falls to 0.", "linear"
    )
    max_grad_norm: float = setting(LIMIT, "Clip the gradient to this length.", 1.0)
    lora: bool = setting(SWITCH, "Train low-rank adapters, and not the full weights.", False)
    lora_rank: int = setting(whole(1, 1024), "The rank of those adapters.", 16)

    device: str | None = setting(
        dataclasses.replace(TEXT, metavar="NAME"), "cpu, cuda:0, ...; by default a GPU, if any."
    )
    precision: str = setting(
        choice("float32", "bfloat16"), "The precision of matrix products.", "float32"
    )
    micro_batch_tokens: int | None = setting(
        whole(1, 2**24),
        "Tokens differentiated at once, to bound memory: 512, or more on a large GPU.",
    )
    trust_remote_code: bool = setting(SWITCH, "Run code that comes with the model.", False)
    checkpoint_seconds: float = borrowed(TrainConfig, "checkpoint_seconds", 300.0)
    tensorboard: bool = borrowed(TrainConfig, "tensorboard")


FREE_SETTINGS = (
    "prompts",  # their contents are compared instead
    "eval_prompts",
    "eval_every",
    "device",
    "micro_batch_tokens",
    "trust_remote_code",
    "checkpoint_seconds",
    "tensorboard",
)
SAMPLING_SETTINGS = (
    "prompts",
    "reward",
    "group_size",
    "max_new_tokens",
    "temperature",
    "chat",
    "lora",
    "lora_rank",
    "device",
    "precision",
    "trust_remote_code",
)
"""Those that `measure` takes too."""


def plan_finetuning(model: Any, settings: Mapping[str, Any]) -> FinetuneConfig:
    refuse_unknown(settings, declared(FinetuneConfig), "finetune")
    given = checked(FinetuneConfig, settings) | ({} if model is None else {"model": model})
    if "config" in given:
        known = {"model": TEXT, **kinds(FinetuneConfig)}
        code = ("reward", "estimator", "trust_remote_code")
        given = read_settings(given["config"], known, given, code) | given
    for name, example in [
        ("model", "distilbert/distilgpt2"),
        ("prompts", "--prompts prompts.txt"),
        ("reward", "--reward rewards.py:score"),
    ]:
        if name not in given:
            raise UsageError(f"Name the {name}, as in {example}")
    if "lora_rank" in given and not given.get("lora"):
        raise UsageError("lora_rank does not apply without lora. Leave it out.")
    if given.get("lora"):
        given.setdefault("learning_rate", 3e-4)
    if "eval_every" in given and "eval_prompts" not in given:
        raise UsageError("eval_every needs eval_prompts.")
    if launched_as():  # process 0 keeps the folder
        given |= {"out": None, "resume": False}
    tuning = FinetuneConfig(**given)
    estimator = find_sequence_estimator(tuning.estimator)
    if tuning.group_size < estimator.baseline.min_episodes:
        raise UsageError(
            f"{estimator.name} compares a prompt's completions with each other. "
            f"Set group_size to {estimator.baseline.min_episodes} or more."
        )
    return dataclasses.replace(tuning, estimator=estimator)


def find_sequence_estimator(wanted: Any) -> Estimator:
    estimator = find_estimator(wanted, ESTIMATORS)
    if estimator.critic:
        raise UsageError(f"{estimator.name} needs a critic, and a language model has none here.")
    return estimator


def recorded(tuning: FinetuneConfig) -> dict[str, Any]:
    """Every setting in JSON's types."""
    settings = {name: value for name, value in vars(tuning).items() if name not in UNRECORDED}
    name = tuning.estimator.name
    is_ours = ESTIMATORS.get(name) is tuning.estimator
    settings["estimator"] = name if is_ours else usercode.stand_in(name)
    settings["lora_rank"] = tuning.lora_rank if tuning.lora else None
    for source in ("prompts", "eval_prompts"):
        if not isinstance(settings[source], str | Path | None):
            settings[source] = usercode.stand_in()
    return {name: plain(value) for name, value in settings.items()}
