"""Gets a model and its tokenizer ready, and turns prompts into tokens."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.activations import NewGELUActivation
from transformers.utils import find_adapter_config_file

from policygrad.config.finetune import FinetuneConfig
from policygrad.errors import UsageError, logger, optional
from policygrad.lm.adapters import make_trainable, with_adapters
from policygrad.lm.contexts import Whole, sampling_context, scoring_context
from policygrad.lm.policy import LanguagePolicy
from policygrad.lm.prompts import Prompt

_FEWEST_TOKENS, _MOST_TOKENS = 512, 8192
_WORDS = "The words of a user"


def load_tokenizer(tuning: FinetuneConfig) -> Any:
    if not isinstance(tuning.model, str | Path):
        raise UsageError("A model that is already loaded needs its tokenizer: pass tokenizer=.")
    with _loading(tuning) as name:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=tuning.trust_remote_code)


def load_policy(tuning: FinetuneConfig, tokenizer: Any) -> LanguagePolicy:
    model, device = tuning.model, find_device(tuning)
    if isinstance(model, str | Path):
        model = _load_model(tuning)
    elif not (tuning.lora or hasattr(model, "peft_config")):
        model = model.to(torch.promote_types(model.dtype, torch.float32))  # or steps round away
    _fuse_activations(model)
    if tuning.lora:
        model = with_adapters(model, tuning)
    make_trainable(model)
    model = model.to(device).eval()  # dropout would make training see another policy than sampling
    ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
    sampling, scoring = sampling_context(model), scoring_context(model)
    if sampling is Whole:
        logger.warning(
            "This model's cache does not give its true logits, so each token is sampled from a "
            "whole new pass. Time grows with the square of max_new_tokens."
        )
    elif scoring is Whole:
        logger.info("This model's cache has no gradient, so each completion rereads its prompt.")
    return LanguagePolicy(
        model,
        sampling,
        scoring,
        ends,
        tuning.temperature,
        tuning.micro_batch_tokens or _micro_batch_tokens(model),
        tuning.precision == "bfloat16",
    )


def frozen_copy(model: Any) -> Any:
    return copy.deepcopy(model).requires_grad_(False)


def _templated(content: Any, tokenizer: Any) -> str:
    messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
    return str(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def encode(
    prompts: list[Prompt], tokenizer: Any, model: Any, tuning: FinetuneConfig
) -> list[list[int]]:
    has_template = bool(tokenizer.chat_template)
    chat = has_template if tuning.chat is None else tuning.chat
    if chat and not has_template:
        raise UsageError("chat does not apply: the model has no chat template. Leave it out.")
    # A text that holds what the template puts after a user's words has been through it already.
    texts, turn_end = [], chat and _templated(_WORDS, tokenizer).rpartition(_WORDS)[2].strip()
    for prompt in prompts:
        text = prompt.content
        if chat:
            if not (isinstance(text, str) and turn_end and turn_end in text):
                text = _templated(text, tokenizer)
        elif not isinstance(text, str):
            raise UsageError(f"No chat template is in use, and {prompt} is a conversation.")
        texts.append(text)
    # A template writes its own special tokens.
    encoded: list[list[int]] = tokenizer(
        texts, add_special_tokens=not chat, verbose=False
    ).input_ids
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    for prompt, ids in zip(prompts, encoded, strict=True):
        if not ids:
            raise UsageError(f"The tokenizer makes no tokens of {prompt}.")
        if context and 0 < context < len(ids) + tuning.max_new_tokens:
            raise UsageError(
                f"There are {len(ids):,} tokens in {prompt}. With {tuning.max_new_tokens:,} new "
                f"ones that is past the model's context of {context:,}. Shorten it, or lower "
                "max_new_tokens."
            )
    _require_one_rope(
        model.config.get_text_config(), list(map(len, encoded)), tuning.max_new_tokens
    )
    return encoded


def _require_one_rope(config: Any, lengths: list[int], new_tokens: int) -> None:
    """LongRoPE encodes every position anew once a batch's longest row passes a set length."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        switch = (
            rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
        )
        if min(lengths) - 1 <= switch < max(lengths) + new_tokens - 1:
            raise UsageError(
                f"This model changes how it encodes positions past {switch:,} tokens (LongRoPE), "
                "so a completion's probability would depend on the others in its batch. Keep "
                f"prompts and max_new_tokens within {switch:,}, or make every prompt longer."
            )


@contextmanager
def quietly() -> Iterator[None]:
    """Without the progress bars that transformers draws for reading and writing weights."""
    logging: Any = transformers.logging
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def _load_model(tuning: FinetuneConfig) -> Any:
    frozen_in_16_bits = tuning.lora and tuning.precision == "bfloat16"
    options = {
        "dtype": torch.bfloat16 if frozen_in_16_bits else torch.float32,
        "trust_remote_code": tuning.trust_remote_code,
    }
    with _loading(tuning) as name:
        if find_adapter_config_file(name) is None:
            return AutoModelForCausalLM.from_pretrained(name, **options).requires_grad_()
        if tuning.lora:
            raise UsageError(f"{name} is itself an adapter. Leave lora out, or resume that run.")
        peft = optional("peft", "text")
        base = peft.PeftConfig.from_pretrained(name).base_model_name_or_path
        model = AutoModelForCausalLM.from_pretrained(base, **options)
        return peft.PeftModel.from_pretrained(model, name).merge_and_unload().requires_grad_()


def _micro_batch_tokens(model: Any) -> int:
    """On a GPU, small passes spend their time on launches. So they take up to half of its room."""
    if model.device.type != "cuda":
        return _FEWEST_TOKENS
    config = model.config.get_text_config()
    # Weights come with a gradient, two moments and a reference.
    room = torch.cuda.get_device_properties(model.device).total_memory - 20 * model.num_parameters()
    numbers = 4 * config.vocab_size + 40 * config.hidden_size * config.num_hidden_layers
    return int(min(max(room // (2 * 4 * numbers), _FEWEST_TOKENS), _MOST_TOKENS))


def _fuse_activations(model: Any) -> None:
    """The GPT-2 family spells this function out in eight steps, and keeps the result of each."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, torch.nn.GELU(approximate="tanh"))


def find_device(tuning: FinetuneConfig) -> torch.device:
    if tuning.device is None:
        if not isinstance(tuning.model, str | Path):
            return torch.device(tuning.model.device)
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, dtype=torch.float64, device=tuning.device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(f"Cannot use the device {tuning.device}: {error}") from None


@contextmanager
def _loading(tuning: FinetuneConfig) -> Iterator[str]:
    # An adapter records this name, and must find its base from any working folder.
    folder = Path(tuning.model).expanduser()
    try:
        with quietly():
            yield str(folder.resolve() if folder.is_dir() else tuning.model)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        cause = str(error).strip().split("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "it comes with code of its own. If you trust that, give --trust-remote-code."
        raise UsageError(
            f"Cannot load {tuning.model} as a causal language model: {cause}"
        ) from None
