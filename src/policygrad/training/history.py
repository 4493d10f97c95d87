"""The training log."""

from collections import deque

import numpy as np

from policygrad.runs.logs import Log

_RECENT_EPISODES = 30


class History:
    def __init__(self, metrics: list[str]) -> None:
        """`metrics` begins with a batch's steps, its episodes and their mean return."""
        self.steps, self._names = 0, ["steps", *metrics[1:]]
        self.log = Log(self._names, counts=["episodes"])
        self.latest: dict[str, float] = {}
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_EPISODES)

    def add(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        rows[:, 0] = self.steps + np.cumsum(rows[:, 0])
        self.log.add(rows)
        self.steps = int(rows[-1, 0])
        self.latest = dict(zip(self._names, rows[-1].tolist(), strict=True))
        self.latest |= {"steps": self.steps, "episodes": int(rows[-1, 1])}
        self._note(rows[:, 1], rows[:, 2])

    def recall(self) -> None:
        """Take in the rows that the log has read from its file."""
        columns = self.log.columns()
        self._note(columns["episodes"], columns["episode_return"])

    def recent_return(self) -> float | None:
        """Over the fewest latest batches that hold enough episodes."""
        count = total = 0.0
        for episodes, mean in reversed(self._recent):
            count, total = count + float(episodes), total + float(episodes) * float(mean)
            if count >= _RECENT_EPISODES:
                break
        return total / count if count else None

    def _note(self, episodes: np.ndarray, returns: np.ndarray) -> None:
        ended = np.flatnonzero(episodes)[-_RECENT_EPISODES:]
        self._recent.extend(zip(episodes[ended], returns[ended], strict=True))
