"""What is kept of sampled gradients, whether they come from an environment or a language model."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygrad.stats.tally import Floats, Summary, Tally

ROUNDING_BLUR = 1e-5
_CLOUD = 200


def trusted(tally: Tally, returns: Tally, blur: float = 0.0) -> Summary:
    """A rare reward that was seen seldom, or never, makes every spread look too small."""
    summary, of_returns = tally.summary(), returns.summary()
    freedom = min(summary.freedom, of_returns.freedom) if of_returns.variance else 0.0
    return dataclasses.replace(summary, freedom=freedom, blur=blur)


class Cloud:
    """Keeps the first estimates' coordinates along the reference, and across it."""

    def __init__(self, direction: Floats) -> None:
        self._along = direction / (np.linalg.norm(direction) or 1.0)
        self._axes: NDArray[Any] | None = None
        self._points: list[Floats] = []

    def add(self, estimates: NDArray[Any]) -> None:
        if self._axes is None:
            rows = estimates[:8].reshape(-1, estimates.shape[-1]).astype(np.float64)
            rows -= np.outer(rows @ self._along, self._along)
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
            across = np.linalg.eigh(rows @ rows.T)[1][:, -1] @ rows
            across /= np.linalg.norm(across) or 1.0
            self._axes = np.column_stack([self._along, across]).astype(np.float32)
        if room := _CLOUD - sum(map(len, self._points)):
            self._points.append(estimates[:room] @ self._axes)

    def points(self) -> Floats:
        return np.concatenate(self._points)
