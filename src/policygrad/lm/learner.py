"""One update of a language model, and what it keeps between updates."""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from policygrad.errors import DivergedError, UsageError
from policygrad.lm.launch import take_leaders
from policygrad.lm.rollouts import Rollout, RolloutGenerator
from policygrad.runs.checkpoints import read_checkpoint
from policygrad.runs.folder import CHECKPOINT, reading

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")
_ORDER, _DRAWS = 0, 1


class Learner:
    """Its random numbers follow from the seed and the step, so it has no random state to save."""

    def __init__(self, generator: RolloutGenerator, prompt_count: int) -> None:
        self.generator, self.steps, self._prompt_count = generator, 0, prompt_count
        self._weights = generator.policy.parameters
        self._optimizer = torch.optim.Adam(self._weights.values(), fused=True)
        self._start = _fingerprint(generator.policy.model)

    def collect(self) -> Rollout:
        tuning, count = self.generator.tuning, self._prompt_count
        places = self.steps * tuning.n_prompts + np.arange(tuning.n_prompts)
        chosen = [_order(tuning.seed, count, place // count)[place % count] for place in places]
        rng = np.random.default_rng([tuning.seed, _DRAWS, self.steps])
        draws = rng.random((tuning.max_new_tokens, tuning.n_prompts * tuning.group_size))
        return self.generator.play(np.repeat(chosen, tuning.group_size), draws, self.steps)

    def differentiate(self, rollout: Rollout) -> float:
        """Leave the loss's gradient on the weights, before clipping, and return its norm."""
        tuning, count = self.generator.tuning, len(rollout.texts)
        groups = np.arange(count).reshape(-1, tuning.group_size)
        # Divided by completions, never by tokens, which would favour some lengths.
        weights = rollout.weights(tuning.estimator, groups, tuning.kl_coef) / count
        self._optimizer.zero_grad()
        self.generator.differentiate(rollout.completions, weights)
        gradients = [each.grad for each in self._weights.values() if each.grad is not None]
        norm = float(torch.nn.utils.get_total_norm(gradients))
        if not np.isfinite(norm):
            raise DivergedError(
                f"Training diverged after update {self.steps:,}: the gradient is no longer finite. "
                "Lower learning_rate, or scale the rewards down."
            )
        return norm

    def step(self, norm: float) -> float:
        """Returns the rate that it used."""
        tuning = self.generator.tuning
        rate = tuning.learning_rate
        if tuning.lr_schedule == "linear":
            rate *= 1 - self.steps / tuning.total_steps
        if norm > tuning.max_grad_norm:
            weights = self._weights.values()
            torch.nn.utils.clip_grads_with_norm_(weights, tuning.max_grad_norm, torch.tensor(norm))
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.steps += 1
        return rate

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"steps": np.array(self.steps), "start": np.array(self._start)} | {
            name: tensor.detach().cpu().numpy() for name, tensor in self._tensors()
        }

    def restore(self, run: Path) -> None:
        arrays = read_checkpoint(run)
        with reading(run, CHECKPOINT), torch.no_grad():
            if arrays["start"] != self._start:
                raise UsageError(
                    f"{run} began from other weights than this model's, and its KL penalty needs "
                    "those. Give the starting model, freshly loaded."
                )
            self.steps = int(arrays["steps"])
            for name, weight in self._weights.items():
                saved = arrays.pop(f"weights.{name}", None)
                if saved is None or saved.shape != weight.shape:
                    raise UsageError(f"The weights in {run / CHECKPOINT} do not fit the model.")
                weight.copy_(torch.from_numpy(saved))
                if f"step.{name}" in arrays:
                    self._optimizer.state[weight] = {
                        part: torch.from_numpy(arrays.pop(f"{part}.{name}")).to(weight.device)
                        for part in _MOMENTS
                    }

    def follow_leader(self) -> None:
        """Take on what process 0 has restored."""
        process_group, state = self.generator.process_group, self._optimizer.state
        begun = [weight in state for weight in self._weights.values()]
        steps, *flags = process_group.broadcast_numbers(self.steps, *begun)
        self.steps = int(steps)
        if process_group.size == 1 or not steps:
            return
        for weight, has_moments in zip(self._weights.values(), flags, strict=True):
            if has_moments and not process_group.is_main:
                blanks = (
                    weight.new_zeros((), dtype=torch.float32),
                    *map(torch.zeros_like, [weight] * 2),
                )
                state[weight] = dict(zip(_MOMENTS, blanks, strict=True))
        take_leaders(tensor for _, tensor in self._tensors())

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name, weight in self._weights.items():
            yield f"weights.{name}", weight
            for part, tensor in self._optimizer.state.get(weight, {}).items():
                yield f"{part}.{name}", tensor


def _fingerprint(model: Any) -> int:
    """Of the first few numbers in each of its own tensors."""
    weights = (each for name, each in model.named_parameters() if "lora_" not in name)
    sample = torch.cat([each.detach().ravel()[:256].float().cpu() for each in weights])
    return zlib.crc32(sample.numpy().tobytes())


@lru_cache(2)
def _order(seed: int, count: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(count)
