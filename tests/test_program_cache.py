"""Programs that the command line keeps: they are reused, and never when they are stale."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from policygrad.backend import program_cache
from policygrad.backend.jit import jit
from policygrad.envs.tables import Outcomes, TableEnv
from policygrad.estimators import LADDER, Batch


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "_folder", tmp_path / "kept")
    with jax.default_device("cpu"):
        yield tmp_path / "kept"


@pytest.fixture
def traces(monkeypatch):
    seen, stored = [], program_cache._stored
    monkeypatch.setattr(program_cache, "_stored", lambda *given: seen.append(1) or stored(*given))
    return seen


def call(function, *inputs):
    """As a new process would, with no program in memory."""
    return jit(Partial.__call__)(Partial(function), *inputs)


def reward_in(reward):
    one = np.ones((1, 1, 1))
    env = TableEnv(np.ones(1), Outcomes(one, 0 * one.astype(int), reward * one, one > 0), None)
    return call(env.step, (0, 0), 0, jax.random.key(0))[1]


def test_a_program_is_reused_until_its_environment_changes(traces):
    assert [reward_in(reward) for reward in (3, 3, 4, 3, 4)] == [3, 3, 4, 3, 4]
    assert len(traces) == 2


def test_functions_that_differ_only_in_what_they_enclose_are_told_apart(traces):
    flags, rewards = np.zeros((3, 1), bool), np.ones((3, 1), np.float32)
    batch = Batch(rewards, flags, flags, ~flags, None, rewards, 2 * rewards, gae_lambda=1.0)
    for name in ["td", "gae", "td", "gae"]:
        np.testing.assert_allclose(call(LADDER[name], batch), LADDER[name](batch))
    assert len(traces) == 2


def test_shapes_settings_and_our_own_code_are_in_the_key(traces, monkeypatch):
    assert [call(jax.numpy.sum, np.ones(size)) for size in (2, 3, 2)] == [2, 3, 2]
    with jax.numpy_rank_promotion("allow"):
        call(jax.numpy.sum, np.ones(2))
    monkeypatch.setattr(program_cache, "_code", lambda: "another release")
    call(jax.numpy.sum, np.ones(2))
    assert len(traces) == 4


def test_a_users_code_is_never_kept(folder):
    assert call(lambda number: 2 * number, 1) == 2
    assert not folder.exists()


def test_a_damaged_file_is_replaced(folder, traces):
    reward_in(3)
    (path,) = folder.iterdir()
    contents = path.read_bytes()
    path.write_bytes(contents[:-40] + bytes(40))
    assert reward_in(3) == reward_in(3) == 3
    assert len(traces) == 2


def test_the_folder_is_bounded(folder, traces, monkeypatch):
    reward_in(0)
    monkeypatch.setattr(program_cache, "_MOST_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    for reward in (1, 2, 3, 3):
        reward_in(reward)
    assert (len(list(folder.iterdir())), len(traces)) == (2, 4)


def test_a_loaded_programs_results_can_be_traced_again(traces):
    for _ in range(2):
        result = call(jax.lax.cumsum, np.ones(3, np.float32))
    assert len(traces) == 1
    assert jax.typeof(result) == jax.typeof(jax.numpy.ones(3))
    assert jax.lax.fori_loop(0, 2, lambda _, __: jax.numpy.zeros(3), result).tolist() == [0, 0, 0]
