"""Decides in how many copies an environment can run, and whether they may move to workers."""

from dataclasses import replace
from functools import partial

from gymnasium.utils import EzPickle

from policygrad.envs.host.generators import SeedingEveryGenerator
from policygrad.envs.host.pickling import is_patched, shared_state
from policygrad.envs.host.sources import Factory, Given
from policygrad.envs.host.trial import step_seconds, try_copies
from policygrad.envs.host.wrappers import Env, layers
from policygrad.envs.task import Task
from policygrad.errors import UsageError, logger

_USE_A_FUNCTION = "Leave n_envs out, or pass a function that makes one copy."


def with_copies(task: Task, wanted: int | None, *, exactly: bool = True) -> Task:
    """The task made ready to run in that many copies in this process.

    Without a number, it gets only one copy unless a trial shows that several are as good. With
    `exactly`, evaluation adds no copy to that number where it can do without.
    """
    source = task.source
    if isinstance(source, Given) and not task.varied and (wanted or 1) > 1:
        source = _deep_copies(task.name, source.envs[0])
        task = replace(task, source=source)
    if task.compiled or not isinstance(source, Factory) or source.copies or wanted == 1:
        return task
    if task.worker_config.workers:  # each of them holds the trial
        return replace(task, has_spare=True)
    may_move = task.worker_config.workers is None and bool(task.worker_config.steps)
    if task.stateless:
        return _timed(task, step_seconds(source.take(), task.spaces)) if may_move else task

    first = source.take()
    code = source.make, [type(layer) for layer in layers(first)]
    before = shared_state(code) if may_move and not is_patched(first) else None
    verdict, unused = try_copies(first, source.make, task.spaces)
    source.unused.extend([unused] if unused else [])
    if verdict.doubt and not wanted:
        hint = " n_envs asks for more." * (not (verdict.disturbed or unused))
        logger.warning(f"{task.name} runs as one copy, since {verdict.doubt}.{hint}")
        return replace(task, source=replace(source, copies=1))
    if verdict.disturbed or unused:
        raise UsageError(
            f"{task.name} cannot run as {wanted} copies in one process, since {verdict.doubt}. "
            "Leave n_envs out, or give each copy a process of its own with workers."
        )
    if verdict.repeated:
        logger.warning(
            f"The {wanted} copies of {task.name} go through the same episodes, whatever their "
            "seeds. Leave n_envs out to get more varied ones."
        )
    has_spare = not (wanted and exactly and verdict.replays)
    task = replace(task, varied=verdict.varied, has_spare=has_spare and not verdict.varied)
    # A copy that changes its class or a module would change only those of its own process.
    may_move = before is not None and before == shared_state(code) and not verdict.uses_globals
    return _timed(task, verdict.step_seconds) if may_move else task


def _timed(task: Task, seconds: float) -> Task:
    return replace(task, worker_config=replace(task.worker_config, step_seconds=seconds))


def _deep_copies(name: str, env: Env) -> Factory:
    if any(isinstance(layer, EzPickle) for layer in layers(env)):
        raise UsageError(
            f"{name} is an instance whose copies would be made again from its arguments, without "
            f"what has changed since. {_USE_A_FUNCTION}"
        )
    try:
        return Factory(
            partial(SeedingEveryGenerator.copy_of, env), [SeedingEveryGenerator.copy_of(env)]
        )
    except Exception as error:
        raise UsageError(f"{name} cannot be copied: {error}. {_USE_A_FUNCTION}") from None
