"""Copies of a Gymnasium environment in this process, with what they return checked and copied."""

import reprlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policygrad.envs.host.buffers import GOES_ON, Reseed, SharedBuffers, Start
from policygrad.envs.host.generators import Generators, seed_globals
from policygrad.envs.host.wrappers import Env, episode_report, recorded_so_far, recorder_of
from policygrad.envs.spaces import MASK_KEY, Spaces
from policygrad.envs.spaces.actions import NOTHING_ALLOWED
from policygrad.envs.spaces.layout import MisfitError
from policygrad.errors import BadOutputError, UsageError

_LARGEST = float(np.finfo(np.float32).max)
_FOUR_VALUES = "Gymnasium's step returns observation, reward, terminated, truncated and info."


def episode_seeds(seed: np.random.SeedSequence, count: int, *, evaluation: bool) -> list[int]:
    """Training's seeds are even and evaluation's are odd, so the two never meet."""
    return [int(word) // 4 * 2 + evaluation for word in seed.generate_state(count)]


def unpack_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise MisfitError("no (observation, info) pair", "Gymnasium's reset returns both.")
    return result[0], result[1]


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    if not isinstance(result, (tuple, list)):
        raise MisfitError(reprlib.repr(result), _FOUR_VALUES)
    if len(result) != 5:
        raise MisfitError(f"{len(result)} values", _FOUR_VALUES)
    return tuple(result)


def checked_reward(reward: Any) -> float:
    try:
        number = float(reward if isinstance(reward, float) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise MisfitError(f"{reward!r} in its reward", "It must be one number.") from None
    if not abs(number) <= _LARGEST:
        raise MisfitError(f"{number} in its reward", "It must return finite numbers.")
    return number


def checked_view(
    spaces: Spaces, observation: Any, mask: Any, *, live: bool, batch: tuple[int, ...] = ()
) -> list[NDArray[Any]]:
    """The observation's leaves, then any mask. A final state needs none."""
    arrays = spaces.observations.pack(observation, batch)
    if spaces.masks is None:
        if mask is not None and spaces.actions.choices:
            raise MisfitError("its first action mask", "Give one from the first reset on.")
        return arrays
    if spaces.masks == "observation":
        mask = observation[MASK_KEY]
    if mask is None and live:
        raise MisfitError("no action mask", "Having given one, it must give one for every state.")
    actions = spaces.actions
    flags = np.ones(actions.options, bool) if mask is None else actions.mask(mask)
    if live and (
        actions.blocked(flags) if len(actions.choices) > 1 else not np.count_nonzero(flags)
    ):
        raise MisfitError(*NOTHING_ALLOWED)
    return [*arrays, flags]


class LocalPool:
    """It steps the copies whose rows in the buffers begin at `first`."""

    can_wait = True

    def __init__(
        self,
        envs: list[Env],
        spaces: Spaces,
        buffers: SharedBuffers,
        first: int = 0,
        *,
        owned: bool = True,
    ) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError(
                "The function returns the same environment each time. It must make a new one."
            )
        self.buffers, self._spaces, self._owned = buffers, spaces, owned
        self._envs, self._steps = (
            dict(enumerate(envs, first)),
            dict.fromkeys(range(first, first + len(envs)), 0),
        )
        # Gymnasium holds a Discrete as a NumPy scalar, and all else as an array.
        self._actions: list[tuple[Any, NDArray[Any]]] = [
            ((lambda part: part) if leaf.kind == "Discrete" and not leaf.shape else np.array, array)
            for leaf, array in zip(spaces.actions.leaves, buffers.actions, strict=True)
        ]
        if spaces.masks == "method":
            self._ask = {
                copy: env.get_wrapper_attr("action_masks") for copy, env in self._envs.items()
            }
        self._recorders = {copy: recorder_of(env) for copy, env in self._envs.items()}
        self._generators: dict[int, Generators] = {}

    @classmethod
    def made(
        cls, make: Callable[[int], Env], copies: range, spaces: Spaces, buffers: SharedBuffers
    ) -> Self:
        """Make a copy for each of those rows. If one cannot be made, the others are closed."""
        with ExitStack() as stack:
            envs = [stack.enter_context(make(copy)) for copy in copies]
            pool = cls(envs, spaces, buffers, copies.start)
            stack.pop_all()
        return pool

    def reset(self, starts: Mapping[int, Start]) -> None:
        copies = sorted(self._envs.keys() & starts.keys())
        if copies and isinstance(first := starts[copies[0]], int | Reseed):
            seed_globals(first.seed if isinstance(first, Reseed) else first)
        for copy in copies:
            try:
                self.buffers.report[copy] = 0, GOES_ON * self._reset(copy, starts[copy])
            except MisfitError as misfit:
                raise BadOutputError(copy, self._steps[copy], *misfit.args) from None

    def step(self) -> None:
        playing = self.buffers.playing.tolist()
        for copy in self._envs:
            try:
                if playing[copy]:
                    self._step(copy)
            except MisfitError as misfit:
                raise BadOutputError(copy, self._steps[copy], *misfit.args) from None

    def close(self) -> None:
        for env in self._envs.values() if self._owned else ():
            env.close()

    def _reset(self, copy: int, start: Start) -> bool:
        """Returns whether a wrapper kept the reset from the recorder, whose episode goes on."""
        env, recorder, saved = self._envs[copy], self._recorders[copy], self.buffers.generators
        if generators := self._generators.get(copy):
            if isinstance(start, bytes):
                generators.restore(start)
            elif isinstance(start, Reseed):
                generators.seed_saved(start.seed)
        if generators and not isinstance(start, int):
            saved[copy] = np.frombuffer(generators.state(saved.shape[1]), np.uint8)
        else:
            saved[copy] = 0
        length = recorded_so_far(recorder)[1] if recorder else 0
        result = unpack_reset(env.reset(seed=start if isinstance(start, int) else None))
        for array, part in zip(
            self.buffers.current, self._view(copy, *result, live=True), strict=True
        ):
            array[copy] = part
        if not generators:  # the first reset is what makes most of them
            self._generators[copy] = Generators(env)
        return bool(length) and recorded_so_far(recorder)[1] >= length

    def _end(self, copy: int, info: Any) -> None:
        buffers, recorder, report = self.buffers, self._recorders[copy], episode_report(info)
        if recorder and not report:
            # An outer wrapper ended it. Only the reset shows whether the recorder's episode did.
            so_far = recorded_so_far(recorder)
            buffers.report[copy] = (0, GOES_ON) if self._reset(copy, None) else so_far
            return
        buffers.report[copy] = np.ravel([report["r"], report["l"]]) if report else 0
        if buffers.restarts[copy]:
            self._reset(copy, None)

    def _step(self, copy: int) -> None:
        buffers = self.buffers
        self._steps[copy] += 1
        parts = [make(array[copy]) for make, array in self._actions]
        result = self._envs[copy].step(self._spaces.actions.join(parts))
        observation, reward, terminated, truncated, info = unpack_step(result)
        buffers.reward[copy] = checked_reward(reward)
        buffers.terminated[copy], buffers.truncated[copy] = bool(terminated), bool(truncated)
        ended = bool(terminated or truncated)
        # Copied now, since an environment may write every observation into the same array.
        for place, part in enumerate(self._view(copy, observation, info, live=not ended)):
            buffers.current[place][copy] = buffers.successor[place][copy] = part
        if ended:
            self._end(copy, info)

    def _view(self, copy: int, observation: Any, info: Any, *, live: bool) -> list[NDArray[Any]]:
        if self._spaces.masks == "method":
            mask = self._ask[copy]()
        else:
            mask = info.get(MASK_KEY) if info else None
        return checked_view(self._spaces, observation, mask, live=live)
