"""What a run tells its `progress` function."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    steps: int
    total_steps: int
    seconds: float
    """Spent training in this process, without compiling or evaluating."""
    training_return: float | None
    """The sampled policy's mean over its latest episodes, once one has ended."""
    resumed_from: int = 0

    @property
    def steps_per_second(self) -> float:
        return (self.steps - self.resumed_from) / self.seconds if self.seconds else 0.0
