"""An estimator as it is measured: with its critic and its λ, run on many batches at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from policygrad.config.algorithm import Algorithm
from policygrad.errors import UsageError
from policygrad.estimators import Batch, Estimator
from policygrad.measuring.critics import Valuer
from policygrad.measuring.episodes import Episodes
from policygrad.stats.tally import Floats

Source: TypeAlias = Literal["v", "q", "exact"]
Layout: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
"""Regroups an array's last axis, which holds episodes, as [batches, episodes of a batch]."""


@dataclass(frozen=True, eq=False)
class Probe:
    estimator: Estimator
    algorithm: Algorithm
    source: Source | None
    ours: bool = True
    """Runs on NumPy arrays of any number of batches, and its declarations are tested."""

    @property
    def unbiased(self) -> bool:
        """Whether its mean is known to be the reference."""
        claim = self.estimator.unbiased
        holds = claim == "always" or (claim == "with the true critic" and self.source == "exact")
        return self.ours and holds and self.algorithm.gamma == 1

    @property
    def fewest_episodes(self) -> int:
        return max(self.estimator.baseline.min_episodes, 1)

    @property
    def may_couple(self) -> bool:
        """Whether an episode's weights may depend on the rest of its batch."""
        return not self.ours or self.fewest_episodes > 1

    def weigh(self, arrays: Mapping[str, Any]) -> Floats:
        """Weights of shape [T, batches, N], from `Batch` fields of that shape."""
        if self.ours:
            return np.asarray(self._weights(arrays))
        with jax.enable_x64():
            weights = np.asarray(self._compiled(arrays))
        if not np.isfinite(weights).all():
            raise UsageError(
                f"The estimator {self.estimator.name} returned a weight that is not finite. "
                "Check it for a division by 0, as in a batch whose returns are all equal."
            )
        return weights

    def _weights(self, arrays: Mapping[str, Any]) -> Any:
        settings = self.algorithm
        batch = Batch(
            **arrays,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            td_steps=settings.td_steps,
        )
        return self.estimator(batch, discount_steps=settings.discount_steps)

    @cached_property
    def _compiled(self) -> Callable[[Mapping[str, Any]], Any]:
        # As in training, a user's function gets one batch of JAX arrays.
        return jax.jit(jax.vmap(self._weights, in_axes=-2, out_axes=-2))


class Columns:
    """Some episodes, one to a column, with all that a probe may read about them."""

    def __init__(
        self,
        episodes: Episodes,
        valuers: Mapping[Source, Valuer],
        score_norms: Floats | None,
        limit: int | None,
    ) -> None:
        self.episodes, self._valuers, self.score_norms = episodes, valuers, score_norms
        self._longest = int(episodes.lengths.max())
        self._padded = limit or 1 << self._longest.bit_length()
        self._made: dict[tuple[Source | None, int], dict[str, Any]] = {}

    def rows(self, probe: Probe) -> int:
        """A user's function sees the padding that it would see in training."""
        return self._longest if probe.ours else self._padded

    def weights(self, probe: Probe, layout: Layout) -> Floats:
        rows = self.rows(probe)
        arrays = dict(self._fields(None, rows))
        if probe.source:
            arrays |= self._fields(probe.source, rows)
        if probe.estimator.baseline.score_norms:
            arrays["score_norms"] = self.score_norms
        return probe.weigh({name: layout(array) for name, array in arrays.items()})

    def _fields(self, source: Source | None, rows: int) -> dict[str, Any]:
        if (source, rows) not in self._made:
            steps = self.episodes.steps
            if source is None:
                flags = {name: getattr(steps, name) for name in _FROM_THE_RECORD}
                flat = {"rewards": steps.reward, **flags}
            else:
                flat = self._valuers[source].values(steps)._asdict()
            self._made[source, rows] = {
                name: self.episodes.to_columns(array, rows)
                for name, array in flat.items()
                if array is not None
            }
        return self._made[source, rows]


_FROM_THE_RECORD = ("terminated", "truncated", "valid", "step")


def in_batches(size: int) -> Layout:
    return lambda array: array.reshape(*array.shape[:-1], -1, size)
