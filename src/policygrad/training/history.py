"""The training log, and the progress reports drawn from it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from policygrad.training.metrics import Metrics

_RECENT_EPISODES = 30


@dataclass(frozen=True)
class Progress:
    steps: int
    total_steps: int
    seconds: float
    """Spent training, without compiling."""
    training_return: float | None
    """The sampled policy's mean over its latest episodes, once one has ended."""

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.seconds if self.seconds else 0.0


class History:
    def __init__(self) -> None:
        self.steps = 0
        self._blocks: list[np.ndarray] = []
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_EPISODES)

    def add(self, rows: np.ndarray) -> None:
        self._blocks.append(rows)
        columns = Metrics(*rows.T)
        self.steps += int(columns.batch_steps.sum(dtype=np.int64))
        ended = columns.episodes > 0
        self._recent.extend(
            zip(columns.episodes[ended], columns.episode_return[ended], strict=True)
        )

    def recent_return(self) -> float | None:
        """Over the fewest latest batches that hold enough episodes."""
        count = total = 0.0
        for episodes, mean in reversed(self._recent):
            count, total = count + float(episodes), total + float(episodes) * float(mean)
            if count >= _RECENT_EPISODES:
                break
        return total / count if count else None

    def columns(self) -> dict[str, np.ndarray]:
        columns = Metrics(*np.concatenate(self._blocks).T)._asdict()
        steps = np.cumsum(columns.pop("batch_steps"), dtype=np.int64)
        return {"steps": steps, **columns, "episodes": columns["episodes"].astype(np.int64)}
