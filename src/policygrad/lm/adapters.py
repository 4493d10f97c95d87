"""Adds LoRA adapters to a model, or gets those that it came with ready to train."""

from typing import Any

import torch
import transformers

from policygrad.config.finetune import FinetuneConfig
from policygrad.errors import UsageError, optional

_MAMBA_KERNEL_INPUTS = ["out_proj", "conv1d", "dt_proj"]


def with_adapters(model: Any, tuning: FinetuneConfig) -> Any:
    peft, rank = optional("peft", "text"), tuning.lora_rank
    if hasattr(model, "peft_config"):
        raise UsageError("lora does not apply: the model has adapters already. Leave it out.")
    # Mamba reads the weights of these layers directly, so an adapter on one would be skipped.
    is_mamba = any("Mamba" in type(each).__name__ for each in model.modules())
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=_MAMBA_KERNEL_INPUTS if is_mamba else None,
        fan_in_fan_out=any(isinstance(each, transformers.Conv1D) for each in model.modules()),
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(tuning.seed)
        try:
            return peft.get_peft_model(model, config)
        except ValueError as error:
            raise UsageError(f"lora does not apply to this model: {error}") from None


def make_trainable(model: Any) -> None:
    """Thaw adapters that were loaded for inference, and hold what is trained in 32 bits or more."""
    configs = getattr(model, "peft_config", {})
    if any(config.is_prompt_learning for config in configs.values()):
        raise UsageError(
            "The model has a learned prompt or prefix, whose extra tokens would shift every "
            "log-probability. Use LoRA adapters instead."
        )
    if configs and not any(weight.requires_grad for weight in model.parameters()):
        for layer in model.modules():
            if hasattr(layer, "adapter_layer_names"):
                layer.set_adapter(layer.active_adapters)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights:
        raise UsageError("The model's weights are all frozen. Call its requires_grad_() first.")
    for weight in weights:  # or small steps would round away
        weight.data = weight.data.to(torch.promote_types(weight.dtype, torch.float32))
