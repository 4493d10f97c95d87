"""Sampled statistics: every probe on the same episodes, a bounded number of them at a time."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygrad.estimators import CREDITS, Baseline, Batch, Estimator, leave_one_out_mean
from policygrad.measuring.batch_size import Observed
from policygrad.measuring.critics import Valuer
from policygrad.measuring.episodes import Episodes, Sampler, rows_at_once
from policygrad.measuring.gradients import Gradients
from policygrad.measuring.lineup import Lineup
from policygrad.measuring.probes import Columns, Probe, Source, in_batches
from policygrad.measuring.subject import Subject
from policygrad.measuring.tallies import ROUNDING_BLUR, Cloud, trusted
from policygrad.stats.tally import Floats, Summary, Tally

REFERENCE_FACTOR = 4
"""The reference takes this many episodes for each one that the estimators get."""

_POOL = 64
_MOST_OUTPUTS, _MOST_CELLS = 2**23, 2**22


def _value_and_mean(credit: Any, batch: Batch) -> Any:
    # V does not know the time, and the other episodes at the same step make up for that.
    rest = credit - batch.values
    return batch.values + leave_one_out_mean(rest, batch.valid)


_REFERENCE = Estimator(CREDITS["reward-to-go"], Baseline(_value_and_mean, critic="v"))


@dataclass(frozen=True)
class Reference:
    gradient: Summary
    expected_return: Summary
    first_value: Summary
    """What value targets are held against: 0 where each state's true value is taken off already."""


@dataclass(frozen=True)
class Sampled:
    observed: dict[Probe, Observed]
    clouds: dict[Probe, Floats]
    target_errors: dict[Probe, Summary]
    norms: Summary
    """Of each episode's ‖U‖² and ‖U‖² (R − b), b being the lineup's constant."""


@dataclass(frozen=True)
class Sampling:
    subject: Subject
    sampler: Sampler
    gradients: Gradients
    valuers: Mapping[Source, Valuer]
    mean_length: float
    advance: Callable[[int], object]
    """Is told of each number of episodes that is done."""

    def reference(self, batches: int, size: int) -> Reference:
        """An unbiased estimate of the gradient of the undiscounted return."""
        algorithm = self.subject.algorithm
        probe = Probe(_REFERENCE, dataclasses.replace(algorithm, gamma=1.0), "v")
        gradient, returns, discounted = Tally(), Tally(), Tally()
        for episodes in self._chunks(batches, size, 1, [probe]):
            columns = Columns(episodes, self.valuers, None, None)
            weights = episodes.from_columns(columns.weights(probe, in_batches(size)))
            gradient.add(self.gradients.estimates(episodes, weights[None], size)[:, 0])
            returns.add(episodes.returns(1.0))
            discounted.add(episodes.returns(algorithm.gamma))
        summary = trusted(gradient, returns, self.gradients.blur)
        return Reference(summary, trusted(returns, returns), trusted(discounted, returns))

    def estimators(
        self,
        lineup: Lineup,
        batches: int,
        size: int,
        direction: Floats,
        first_values: Floats | None,
    ) -> Sampled:
        """`direction` is the reference's, and `first_values` holds V_0 where it is known."""
        affordable = 4 * rows_at_once(self.subject.policy) / self.mean_length
        probes, together = lineup.gradient_probes, math.ceil(min(_POOL, affordable) / size)
        views = [(probe, size) for probe in probes]
        views += [(probe, size * together) for probe in probes if probe.may_couple and together > 1]
        tallies: dict[object, Tally] = defaultdict(Tally)
        cloud = Cloud(direction)
        for episodes in self._chunks(batches, size, together, [probe for probe, _ in views]):
            norms, limit = self.gradients.score_norms(episodes), self.subject.task.max_episode_steps
            columns = Columns(episodes, self.valuers, norms, limit)
            weights = np.stack(
                [
                    episodes.from_columns(columns.weights(probe, in_batches(seen)))
                    for probe, seen in views
                ]
            )
            wanted = batches - tallies[views[0]].count  # the last pool may hold more
            estimates = self.gradients.estimates(episodes, weights, size)[:wanted]
            for place, view in enumerate(views):
                tallies[view].add(estimates[:, place])
            cloud.add(estimates[:, : len(probes)])

            kept, states = slice(wanted * size), episodes.steps.observation
            truths = 0.0 if first_values is None else first_values[states[episodes.firsts]]
            for probe in lineup.value_targets.values():
                targets = columns.weights(probe, in_batches(1))[0, :, 0]
                tallies[probe].add((targets - truths)[kept])
            centred = columns.weights(lineup.constant, in_batches(1))[0, :, 0]
            tallies["norms"].add(np.column_stack([norms, norms * centred])[kept])
            tallies["returns"].add(episodes.returns(1.0)[kept])

        returns = tallies["returns"]
        found = {view: trusted(tallies.pop(view), returns, self.gradients.blur) for view in views}
        pool = size * together
        return Sampled(
            {
                probe: Observed(found[probe, size], size, found.get((probe, pool)), pool)
                for probe in probes
            },
            dict(zip(probes, cloud.points().swapaxes(0, 1), strict=True)),
            {
                probe: trusted(tallies[probe], returns, ROUNDING_BLUR)
                for probe in lineup.value_targets.values()
            },
            trusted(tallies["norms"], returns),
        )

    def _chunks(
        self, batches: int, size: int, together: int, probes: list[Probe]
    ) -> Iterator[Episodes]:
        """The batches, in whole pools of `together`, and as many at once as memory allows."""
        limit = 0 if all(probe.ours for probe in probes) else self.subject.task.max_episode_steps
        at_once = min(
            0.8 * rows_at_once(self.subject.policy) / (size * self.mean_length),
            _MOST_OUTPUTS / (len(probes) * self.gradients.coordinates),
            _MOST_CELLS / (size * (limit or 1)),
        )
        # A power of two, so that another seed's slightly longer episodes need no new program.
        at_once = together << max(int(at_once / together).bit_length() - 1, 0)
        for first in range(0, batches, at_once):
            count = min(at_once, batches - first)
            yield self.sampler.take(size * together * math.ceil(count / together))
            self.advance(count * size)
