"""The settings as types. Do not edit: `scripts/generate.py` writes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    from optax import GradientTransformation

    from policygrad.estimators import Baseline, Credit, Estimator


class AlgorithmSettings(TypedDict, total=False):
    estimator: str | Estimator | Credit | Callable[..., Any] | None
    baseline: str | float | Baseline | None
    gamma: float | None
    gae_lambda: float | None
    td_steps: float | None
    discount_steps: bool | None
    value_target: Literal["mc", "td", "lambda"] | None
    n_envs: float | None
    n_steps: float | None
    episodes: float | None
    objective: Literal["score", "ratio", "clipped"] | Callable[..., Any] | None
    extra_loss: Callable[..., Any] | None
    clip_range: float | Callable[[Any], Any] | None
    ent_coef: float | Callable[[Any], Any] | None
    normalize_advantage: bool | None
    optimizer: Literal["adam", "sgd", "natural"] | GradientTransformation | None
    critic_optimizer: Literal["adam"] | GradientTransformation | None
    target_kl: float | None
    learning_rate: float | Callable[[Any], Any] | None
    critic_learning_rate: float | Callable[[Any], Any] | None
    lr_schedule: Literal["linear", "constant"] | None
    max_grad_norm: float | None
    n_epochs: float | None
    batch_size: float | None
    network: Literal["mlp", "gru", "cnn"] | Callable[..., Any] | None
    memory_size: float | None
    bptt_steps: float | None
    net_arch: Sequence[int] | int | None
    activation: Literal["tanh", "relu"] | None
    critic_network: Literal["mlp"] | Callable[..., Any] | None
    critic_net_arch: Sequence[int] | int | None
    critic_activation: Literal["tanh", "relu"] | None
    share_encoder: bool | None
    vf_coef: float | None
    distribution: Literal["gaussian", "squashed", "beta"] | Callable[..., Any] | None
    log_std_init: float | None
    normalize_observations: bool | None
    normalize_returns: bool | None


class PlaySettings(TypedDict, total=False):
    seed: float | None
    env_kwargs: Mapping[str, Any] | None
    max_episode_steps: float | None
    workers: float | None
    worker_timeout: float | None


class FinetuneSettings(TypedDict, total=False):
    prompts: Any
    reward: Any
    total_steps: float | None
    seed: float | None
    config: str | Path | None
    out: str | Path | None
    resume: bool | None
    eval_prompts: Any
    eval_samples: float | None
    eval_every: float | None
    estimator: Any
    n_prompts: float | None
    group_size: float | None
    kl_coef: float | None
    max_new_tokens: float | None
    temperature: float | None
    chat: bool | None
    learning_rate: float | None
    lr_schedule: Literal["linear", "constant"] | None
    max_grad_norm: float | None
    lora: bool | None
    lora_rank: float | None
    device: str | None
    precision: Literal["float32", "bfloat16"] | None
    micro_batch_tokens: float | None
    trust_remote_code: bool | None
    checkpoint_seconds: float | None
    tensorboard: bool | None


class AgentSettings(AlgorithmSettings, PlaySettings, total=False):
    total_steps: float | None
    recipe: bool | None
    start_from: str | Path | None
    device: Literal["cpu", "gpu"] | None
    devices: float | None


class TrainSettings(AgentSettings, total=False):
    config: str | Path | None
    out: str | Path | None
    resume: bool | None
    eval_episodes: float | None
    eval_every: float | None
    target_return: float | None
    checkpoint_seconds: float | None
    tensorboard: bool | None
    coordinator: str | None
    processes: float | None
    process_id: float | None


class TuneSettings(AlgorithmSettings, PlaySettings, total=False):
    trials: float | None
    seeds: float | None
    fresh_seeds: float | None
    storage: str | Path | None
    out: str | Path | None
    total_steps: float | None
    eval_episodes: float | None
    device: Literal["cpu", "gpu"] | None
    devices: float | None


class MeasureSettings(PlaySettings, total=False):
    gae_lambda: float | None
    td_steps: float | None
    discount_steps: bool | None
    network: Literal["mlp", "gru", "cnn"] | Callable[..., Any] | None
    memory_size: float | None
    net_arch: Sequence[int] | int | None
    activation: Literal["tanh", "relu"] | None
    log_std_init: float | None
    normalize_observations: bool | None
    distribution: Literal["gaussian", "squashed", "beta"] | Callable[..., Any] | None
    estimators: Any
    episodes: float | None
    batches: float | None
    gamma: float | None
    env: Any
    prompts: Any
    reward: Any
    group_size: float | None
    max_new_tokens: float | None
    temperature: float | None
    chat: bool | None
    lora: bool | None
    lora_rank: float | None
    device: str | None
    precision: Literal["float32", "bfloat16"] | None
    trust_remote_code: bool | None
