"""A ready-made vector environment, in any autoreset mode, behind the same buffers as any pool."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from numpy.typing import NDArray

from policygrad.envs.host.buffers import GOES_ON, SharedBuffers, Start
from policygrad.envs.host.generators import seed_globals
from policygrad.envs.host.local import checked_reward, checked_view, unpack_reset, unpack_step
from policygrad.envs.host.wrappers import episode_report
from policygrad.envs.spaces import MASK_KEY, Spaces
from policygrad.envs.spaces.layout import MisfitError
from policygrad.errors import BadOutputError, UsageError

_ENOUGH_LOST_FINALS = 32

# Without shared memory, a copy of an AsyncVectorEnv that has just ended spends its next step on a
# reset, even if it has been reset since. These are such copies, whichever pool last stepped them.
_RESET_DUE: "weakref.WeakKeyDictionary[Any, NDArray[np.bool_]]" = weakref.WeakKeyDictionary()


def autoreset_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # ALE's vector environments all write their mode into one `metadata`.
    own = getattr(envs.unwrapped, "autoreset_mode", None)
    try:
        return AutoresetMode(own or envs.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise UsageError(
            "The vector environment does not say when it resets, and a guess would corrupt episode "
            'ends. Set its metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
        ) from None


def all_copies_have(envs: VectorEnv[Any, Any, Any], attribute: str) -> bool:
    """False where the vector environment has no way to ask its copies."""
    ask = getattr(envs.unwrapped, "call", None)
    return bool(ask and all(ask("has_wrapper_attr", attribute)))


def seeded_reset(envs: VectorEnv[Any, Any, Any], seed: int | None) -> Any:
    if seed is not None:
        seed_globals(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
        return envs.reset(seed=seed)


class VectorPool:
    can_wait = False

    def __init__(self, envs: VectorEnv[Any, Any, Any], spaces: Spaces) -> None:
        self._envs, self._spaces = envs, spaces
        self._mode, self.buffers = autoreset_mode(envs), SharedBuffers(spaces, envs.num_envs)
        self._all, self._steps = np.ones(envs.num_envs, bool), np.zeros(envs.num_envs, int)
        self._ended = ~self._all
        self._lost_finals: int | None = 0 if self._mode is AutoresetMode.SAME_STEP else None
        """Endings whose final observation looked overwritten. None once one has not."""
        inner = envs.unwrapped
        self._forgets_resets = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        self._is_recorded = all_copies_have(envs, "episode_lengths")

    def reset(self, starts: Mapping[int, Start]) -> None:
        self._ended, seed = _RESET_DUE.get(self._envs.unwrapped, ~self._all), starts[min(starts)]
        self.buffers.report[:] = 0
        self._begin(self._all, seeded_reset(self._envs, seed if isinstance(seed, int) else None))

    def step(self) -> None:
        buffers, mode = self.buffers, self._mode
        # Under NEXT_STEP, the call after an ending only resets.
        buffers.stepped[:] = stepped = (
            ~self._ended if mode is AutoresetMode.NEXT_STEP else self._all
        )
        self._steps += stepped
        result = self._envs.step(
            self._spaces.actions.join([part.copy() for part in buffers.actions])
        )
        observations, rewards, terminated, truncated, info = self._read(0, unpack_step, result)
        buffers.terminated[:] = np.logical_and(stepped, terminated)
        buffers.truncated[:] = np.logical_and(stepped, truncated)
        self._ended = ended = buffers.terminated | buffers.truncated
        if self._forgets_resets:
            _RESET_DUE[self._envs.unwrapped] = ended
        if ended.any():
            self._note_reports(info)
        buffers.reward[:] = np.where(stepped, rewards, 0.0)
        for copy in np.flatnonzero(~(abs(buffers.reward) < 1e38)):
            self._read(copy, checked_reward, rewards[copy])

        restarted = mode is AutoresetMode.SAME_STEP
        is_watched = self._lost_finals is not None and ended.any()
        before = [array.copy() for array in buffers.current] if is_watched else []
        self._write(self._all, observations, info, live=self._all if restarted else ~ended)
        for successor, current in zip(buffers.successor, buffers.current, strict=True):
            successor[:] = current
        if restarted:
            for copy in np.flatnonzero(ended):
                mask = _row(info.get("final_info", {}).get(MASK_KEY), copy)
                view = self._view(copy, info["final_obs"][copy], mask, live=False)
                for successor, part in zip(buffers.successor, view, strict=True):
                    successor[copy] = part
                if is_watched:
                    self._check_final(copy, before)
        elif mode is AutoresetMode.DISABLED and ended.any():
            self._begin(ended, self._envs.reset(options={"reset_mask": ended.copy()}))

    def close(self) -> None:
        """It stays open, for evaluation and for its owner."""

    def _check_final(self, copy: Any, before: list[NDArray[Any]]) -> None:
        """Gymnasium resets before it copies the final observation, which a time limit needs."""
        leaves = len(self._spaces.observations.leaves)
        final, first, last = (
            [array[copy].tobytes() for array in arrays[:leaves]]
            for arrays in (self.buffers.successor, self.buffers.current, before)
        )
        if final != first or self._lost_finals is None:
            self._lost_finals = None
        elif final != last and not self.buffers.terminated[copy]:
            self._lost_finals += 1
            if self._lost_finals == _ENOUGH_LOST_FINALS:
                raise UsageError(
                    "Every final observation equals the next episode's first, as happens under "
                    "SAME_STEP where an environment writes every observation into one array. "
                    "Return a new array each time, or use the NEXT_STEP mode."
                )

    def _note_reports(self, info: Any) -> None:
        buffers, info = self.buffers, info if "episode" in info else info.get("final_info", {})
        buffers.report[:] = 0
        buffers.report[:, 1] = GOES_ON * (
            self._is_recorded & buffers.terminated & ~buffers.truncated
        )
        if report := episode_report(info):
            given = info.get("_episode", self._all)
            buffers.report[given] = np.transpose([report["r"], report["l"]])[given]

    def _begin(self, copies: NDArray[np.bool_], result: Any) -> None:
        observations, info = self._read(0, unpack_reset, result)
        self._write(copies, observations, info, live=copies)

    def _write(self, copies: NDArray[np.bool_], observations: Any, info: Any, live: Any) -> None:
        masks, given = info.get(MASK_KEY), info.get(f"_{MASK_KEY}", self._all)
        if self._spaces.masks == "method":
            inner: Any = self._envs.unwrapped
            masks, given = list(inner.call("action_masks")), self._all
        if self._spaces.masks is None:
            try:
                view = checked_view(
                    self._spaces, observations, masks, live=True, batch=copies.shape
                )
            except MisfitError:
                pass  # found again below, with its copy
            else:
                for current, part in zip(self.buffers.current, view, strict=True):
                    current[copies] = part[copies]
                return
        for copy in np.flatnonzero(copies):
            mask = _row(masks, copy) if given[copy] else None
            view = self._view(copy, _row(observations, copy), mask, live=live[copy])
            for current, part in zip(self.buffers.current, view, strict=True):
                current[copy] = part

    def _view(self, copy: Any, observation: Any, mask: Any, *, live: bool) -> Any:
        return self._read(copy, lambda: checked_view(self._spaces, observation, mask, live=live))

    def _read(self, copy: Any, check: Any, *returned: Any) -> Any:
        try:
            return check(*returned)
        except MisfitError as misfit:
            raise BadOutputError(int(copy), int(self._steps[copy]), *misfit.args) from None


def _row(batch: Any, copy: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, copy) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, copy) for part in batch)
    return None if batch is None else batch[copy]
