"""A language model's gradients, folded one tensor at a time."""

import numpy as np
import torch
from numpy.typing import NDArray

from policygrad.lm.policy import Completions
from policygrad.lm.rollouts import RolloutGenerator
from policygrad.measuring.sketch import fold

_NEGLIGIBLE = 1e-9


class LanguageGradients:
    def __init__(self, generator: RolloutGenerator, most: int, rng: np.random.Generator) -> None:
        self._generator, self._weights = generator, list(generator.policy.parameters.values())
        self.parameters = sum(weight.numel() for weight in self._weights)
        self.folds, self._width = self.parameters > most, min(self.parameters, most)
        self._signs = [
            torch.from_numpy(2 * rng.integers(2, size=weight.numel(), dtype=np.int8) - 1).to(
                weight.device
            )
            for weight in self._weights * self.folds
        ]

    def gradient(
        self, completions: Completions, weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Σ w_t ∇log π, through the function that training uses."""
        self._generator.policy.model.zero_grad()
        self._generator.differentiate(completions, weights)
        folded, offset = np.zeros(self._width), 0
        for place, weight in enumerate(self._weights):
            if weight.grad is not None:
                flat, weight.grad = weight.grad.reshape(-1), None
                if self.folds:
                    flat.mul_(self._signs[place])
                folded -= np.roll(fold(flat, self._width).cpu().numpy(), offset)
            offset += weight.numel()
        return folded

    def gradients(
        self, completions: Completions, weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """For many sets of weights, [sets, T, completions].

        A completion's sets span few directions, and just one if it is paid only at its end. Each
        direction takes one backward pass.
        """
        found = np.zeros((len(weights), self._width))
        for column in np.flatnonzero(weights.any(axis=(0, 1))):
            own, alone = weights[:, :, column], np.zeros(weights.shape[1:])
            lengths = np.linalg.norm(own, axis=1, keepdims=True)
            _, sizes, directions = np.linalg.svd(own / np.where(lengths, lengths, 1), False)
            for direction in directions[sizes > _NEGLIGIBLE]:
                alone[:, column] = direction
                found += np.outer(own @ direction, self.gradient(completions, alone))
        return found
