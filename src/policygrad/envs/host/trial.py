"""A few dozen steps on two spare copies, to see whether an environment can be run in copies.

The steps are always the same, so the verdict does not depend on how fast they are.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeReward
from numpy.typing import NDArray

from policygrad.envs.host.buffers import SharedBuffers, Start
from policygrad.envs.host.generators import global_state, globals_kept
from policygrad.envs.host.local import LocalPool
from policygrad.envs.host.wrappers import Env, layers
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError

Trace = list[NDArray[np.float64]]
"""What a copy showed and paid, after each reset and step."""

_STEPS, _LONGEST_EPISODE = 8, 4
_FIRST_EPISODES, _CONFIRMING_EPISODES, _MANY_VALUES = 2, 10, 6
_OTHER_SEED, _TIMED_STEPS = 1000, 16


@dataclass(frozen=True)
class Verdict:
    doubt: str | None = None
    """Why several copies would not be as good as one, as a clause about the environment."""
    disturbed: bool = False
    """Whether stepping one copy changes another, so that they cannot share a process."""
    repeated: bool = False
    """Whether the copies all go through the same episodes."""
    varied: bool = False
    """Whether each copy is made with a problem of its own."""
    uses_globals: bool = False
    replays: bool = False
    """Whether its saved generators and the same actions give an episode again."""
    step_seconds: float = 0.0


def make_copy(make: Callable[[], Env], number: int) -> tuple[Env, bool]:
    """Make a copy, and say whether that drew from a global generator.

    They follow the copy's number, so a problem that is drawn here is the same in every command.
    """
    with globals_kept(number):
        before = global_state()
        return make(), global_state() != before


def try_copies(first: Env, make: Callable[[], Env], spaces: Spaces) -> tuple[Verdict, Env | None]:
    """Judge by `first` and a second copy. Both are then closed, or else `first` is handed back."""
    try:
        second, drew = make_copy(make, 1)
    except Exception as error:
        return Verdict(f"making a second copy of it fails ({error})"), first
    if second.unwrapped is first.unwrapped:
        return Verdict("its function returns the same environment each time"), first
    try:
        with globals_kept():
            return _judge(_Copy(first, spaces), _Copy(second, spaces), drew), None
    except UsageError:  # training will meet it too, and say where
        return Verdict(), None
    except Exception as error:
        return Verdict(f"it fails beside a second copy ({error})"), None
    finally:
        for env in (second, first):
            with suppress(Exception):  # the other may have closed what they share
                env.close()


def step_seconds(env: Env, spaces: Spaces) -> float:
    """Play a few steps on a spare copy, and close it. Returns the time of a typical one."""
    with env, globals_kept(), suppress(UsageError):
        copy = _Copy(env, spaces)
        list(copy.seeded_episodes(0, _TIMED_STEPS, longest=_TIMED_STEPS))
        return float(np.median(copy.seconds))
    return 0.0


class _Copy:
    def __init__(self, env: Env, spaces: Spaces) -> None:
        self.env, self.uses_globals = env, False
        self.seconds: list[float] = []
        self._spaces, self._buffers = spaces, SharedBuffers(spaces, 1)
        self._pool = LocalPool([env], spaces, self._buffers)
        self._buffers.restarts[:] = False
        # Rewards that are scaled by running statistics never repeat, and that does no harm.
        self._pays_alike = not any(isinstance(layer, NormalizeReward) for layer in layers(env))

    def seeded_episodes(
        self, seed: int, steps: int = _STEPS, longest: int = _LONGEST_EPISODE
    ) -> Iterator[NDArray[np.float64]]:
        """A trace of that many steps, in short episodes that are each seeded."""
        length = longest
        for step in range(steps):
            if length == longest or self._buffers.terminated[0] or self._buffers.truncated[0]:
                length = 0
                yield self._reset(seed + step)
            length += 1
            yield self._step(seed + step)

    def first_steps(self, *starts: Start) -> NDArray[np.float64]:
        """A row for each start: how that episode begins, always under the same action."""
        return np.array([np.append(self._reset(start), self._step(0)) for start in starts])

    def latest_start(self) -> bytes:
        return bytes(self._buffers.generators[0])

    def _reset(self, start: Start) -> NDArray[np.float64]:
        self._pool.reset({0: start})
        if isinstance(start, int):
            after = global_state()
            with globals_kept(start):
                self.uses_globals |= after != global_state()
        return self._shown(0.0)

    def _step(self, seed: int) -> NDArray[np.float64]:
        actions, rng, buffers = self._spaces.actions, np.random.default_rng(seed), self._buffers
        scores = 1 + rng.random(actions.options)
        scores *= buffers.current[-1][0] if self._spaces.masks else 1
        choices = np.split(scores, np.cumsum(actions.choices, dtype=int))[:-1]
        sample = [*map(np.argmax, choices), *rng.uniform(-1, 1, actions.continuous)]
        buffers.post(actions.from_samples(np.array([sample], np.float32)))
        before, started = global_state(), time.perf_counter()
        self._pool.step()
        self.seconds.append(time.perf_counter() - started)
        self.uses_globals |= global_state() != before
        return self._shown(buffers.reward[0] * self._pays_alike)

    def _shown(self, reward: float) -> NDArray[np.float64]:
        return np.concatenate([[reward], *(array.ravel() for array in self._buffers.current)])


def _judge(first: _Copy, second: _Copy, drew: bool) -> Verdict:
    alone, attributes = list(first.seeded_episodes(0)), _attributes(first.env)
    if not _same(alone, _beside(first, second)):
        if not _same(alone, list(first.seeded_episodes(0))):
            return Verdict("its seed does not decide its episodes", repeated=_repeat(first, second))
        # Box2D strays now and then by itself, where a neighbour would disturb every time.
        if not _same(alone, _beside(first, second)):
            return Verdict("stepping one copy of it changes another", disturbed=True)

    # An attribute that changes by itself, such as a clock's, says nothing about the problem.
    attributes = dict(attributes.items() & _attributes(first.env).items())
    theirs, differing = list(second.seeded_episodes(0)), _attributes(second.env)
    names = [name for name, value in attributes.items() if differing.get(name, value) != value]
    if drew or names or not _same(alone, theirs):
        how = f"differ in `{names[0]}`" if names else "may each hold another problem"
        return Verdict(f"its copies {how}", varied=True)
    if _repeat(first, second):
        return Verdict("its copies go through the same episodes", repeated=True)
    episode = first.first_steps(None)
    replays = np.array_equal(episode, first.first_steps(first.latest_start()))
    uses_globals, seconds = first.uses_globals, float(np.median(first.seconds))
    return Verdict(
        uses_globals=uses_globals, replays=replays and not uses_globals, step_seconds=seconds
    )


def _beside(first: _Copy, second: _Copy) -> Trace:
    """The first copy's trace while the second takes turns with it, on other episodes."""
    trace, others = [], second.seeded_episodes(_OTHER_SEED)
    for shown in first.seeded_episodes(0):
        trace.append(shown)
        with globals_kept():
            next(others, None)
    return trace


def _repeat(first: _Copy, second: _Copy) -> bool:
    """Whether something changes from episode to episode, and alike under different seeds."""
    for count in (_FIRST_EPISODES, _CONFIRMING_EPISODES):
        # Seeded episodes show nothing where a seed rewinds the environment.
        ours = first.first_steps(0, *[None] * (count - 1))
        theirs = second.first_steps(_OTHER_SEED, *[None] * (count - 1))
        alike = (ours == theirs).all(axis=0)
        values = 1 + np.count_nonzero(np.diff(np.sort(ours[:, alike], axis=0), axis=0), axis=0)
        if values.max(initial=1) == 1:
            return False
    return bool(alike.all() or values.max() >= _MANY_VALUES)


def _same(ours: Trace, theirs: Trace) -> bool:
    if len(ours) != len(theirs):
        return False
    # A physics engine may round differently after a reset, by a little of what its numbers move.
    return bool(np.all(np.abs(np.subtract(ours, theirs)) <= 1e-4 * np.ptp(ours, axis=0)))


def _attributes(env: Env) -> dict[str, Any]:
    """A digest of each attribute that holds numbers, or an array of anything but objects."""
    digests = {}
    for name, value in vars(env.unwrapped).items():
        if isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
            with suppress(Exception):  # such as a ragged list
                if (array := np.asarray(value)).dtype != object:
                    digests[name] = hash(array.tobytes())
    return digests
