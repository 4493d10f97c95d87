"""Trains many seeds of a compiled task as one `vmap`, which is what suits a GPU."""

import time
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from policygrad.backend import trees
from policygrad.backend.jit import jit
from policygrad.training.agent import as_rows, collect_and_update
from policygrad.training.collect.compiled import CompiledCollector
from policygrad.training.loop import Trainer

_advance = jit(jax.vmap(collect_and_update, (None, 0, 0)))


def train_together(trainers: list[Trainer]) -> None:
    """A seed that has finished is asked for no steps, and so stays as it is."""
    with ExitStack() as stack:
        for trainer in trainers:
            stack.enter_context(trainer.running(alone=False))
        collector = trainers[0].agent.collector
        assert isinstance(collector, CompiledCollector)
        states = _stacked([trainer.state for trainer in trainers])
        states, _ = _advance(collector.rollouts, states, np.zeros(len(trainers), np.int32))
        jax.block_until_ready(states)  # that call compiled it
        while (stops := np.array([each.next_stop() for each in trainers], np.int32)).any():
            started = time.perf_counter()
            states, logs = _advance(collector.rollouts, states, stops)
            on_host = jax.device_get(jax.tree.map(trees.unkeyed, (states, logs)))
            seconds = time.perf_counter() - started
            for number in np.flatnonzero(stops):
                state, log = jax.tree.map(itemgetter((number, ...)), on_host)
                trainers[number].record(state, as_rows(*log), seconds)


def _stacked(states: list[Any]) -> Any:
    columns = zip(*map(jax.tree.leaves, states), strict=True)
    arrays = (trees.keyed(np.stack(list(map(trees.numbers, c))), c[0]) for c in columns)
    return jax.tree.unflatten(jax.tree.structure(states[0]), arrays)
