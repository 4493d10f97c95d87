"""`Agent`, and the parts of an update that a user can replace."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pytest
import scipy.integrate
import scipy.stats
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from toys import ROOT, Walk

import policygrad as pg
from policygrad import cli, estimators
from policygrad.policies.distributions import Beta, SquashedGaussian

SMALL = {"n_envs": 4, "n_steps": 16, "batch_size": 32, "n_epochs": 2, "net_arch": [8]}
PARTS = ROOT / "examples" / "parts"


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def updated(env=None, **settings):
    """The states before and after one update, and its metrics."""
    agent = pg.Agent(env or Walk(continuous=True), **SMALL | settings)
    before, batch = agent.collect(agent.init())
    return before, *agent.update(before, batch)


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")])
def test_a_loop_of_your_own_ends_where_train_does(env):
    with pg.Agent(env, **SMALL, total_steps=300, seed=3) as agent:
        state = agent.init()
        while state.steps < 300:
            state, metrics = agent.update(*agent.collect(state))
    run = pg.train(env, **SMALL, total_steps=300, seed=3, eval_episodes=1)
    assert_allclose(flat(state.policy), flat(run.policy), atol=1e-5)
    assert metrics["entropy"] == pytest.approx(run.metrics["entropy"][-1])


def test_the_update_is_pure_and_leaves_out_rows_that_are_not_valid():
    agent = pg.Agent(Walk(), **SMALL)
    state, batch = agent.collect(agent.init())
    first, again = agent.update(state, batch)[0], jax.jit(agent.update)(state, batch)[0]
    assert_allclose(flat(first.policy), flat(again.policy), atol=1e-6)
    assert (state.steps, first.steps) == (0, 64)
    assert agent.update(state, batch._replace(valid=batch.valid.at[:, 0].set(False)))[0].steps == 48
    with pytest.raises(pg.UsageError, match="out is a setting of train"):
        pg.Agent(Walk(), out="r")


def test_a_preset_and_the_same_parts_given_by_hand_agree():
    _, preset, _ = updated(lr_schedule="constant", ent_coef=0.1)
    _, by_hand, _ = updated(
        objective=lambda new, old, advantages: estimators.clipped(
            new, old, advantages, clip_range=0.2
        ),
        extra_loss=lambda step: -0.1 * step.distribution.entropy(),
        optimizer=optax.adam(1e-3, eps=1e-5),
        critic_optimizer=optax.adam(3e-3, eps=1e-5),
    )
    assert_allclose(*(flat((each.policy, each.critic)) for each in (preset, by_hand)), atol=1e-6)


def test_schedules_count_optimiser_steps():
    def first_only(value):
        return lambda steps: jnp.where(steps == 0, value, 0.0)

    rates = {"learning_rate": first_only(0.5), "critic_learning_rate": first_only(0.25)}
    before, after, metrics = updated(**rates, clip_range=first_only(1e9))
    # Adam's first step moves each weight by its rate.
    assert abs(flat(after.policy.actor) - flat(before.policy.actor)).max() == pytest.approx(
        0.5, 1e-3
    )
    assert abs(flat(after.critic) - flat(before.critic)).max() == pytest.approx(0.25, 1e-3)
    assert (metrics["clip_fraction"], after.optimizer_steps.tolist()) == (0, [4, 4])
    with pytest.raises(pg.UsageError, match="not the progress remaining"):
        updated(learning_rate=lambda progress_remaining: 3e-4 * progress_remaining)


def test_target_kl_stops_the_policys_steps_and_not_the_critics():
    for target, steps in [(1e-5, 1), (1e9, 4)]:
        _, after, _ = updated(learning_rate=0.1, target_kl=target)
        assert (after.actor_optimizer.count, after.critic_optimizer.count) == (steps, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda new, old, advantages: new.mean()}, "one term for each step"),
        ({"extra_loss": lambda step: (0.0, {"entropy": 1.0})}, "cannot log 'entropy'"),
        ({"extra_loss": lambda step: step.actions}, r"extra_loss has shape \(\d+, 1\)"),
        ({"optimizer": optax.adam}, "must be an Optax optimiser"),
        ({"optimizer": optax.adam(1), "learning_rate": 1}, "brings its own rate"),
        ({"env": Walk(), "distribution": "beta"}, "the actions are discrete"),
        ({"share_encoder": True}, "has no CNN"),
    ],
)
def test_a_part_that_does_not_fit_is_named(settings, message):
    with pytest.raises(pg.UsageError, match=message):
        updated(**settings)


@pytest.mark.parametrize(("kind", "outputs"), [(SquashedGaussian, [0.4]), (Beta, [1.5, -0.5])])
def test_a_bounded_distribution_agrees_with_integrals_of_its_density(kind, outputs):
    def at(count, shift=0.0):
        return kind(jnp.tile(jnp.array(outputs) + shift, (count, 1)), jnp.full((count, 1), -0.5))

    grid = np.linspace(-1, 1, 20_001)[1:-1]
    ours, theirs = (np.array(at(len(grid), shift).log_prob(grid[:, None])) for shift in (0.0, 0.3))
    density = np.exp(ours)
    found = [1, at(1).entropy()[0], at(1).kl(at(1, 0.3))[0]]
    terms = [density, -density * ours, density * (ours - theirs)]
    assert_allclose(found, scipy.integrate.trapezoid(terms, grid), atol=1e-3)
    samples = jax.jit(kind.sample)(at(5000), jax.random.normal(jax.random.key(0), (5000, 1)))
    below = scipy.integrate.cumulative_trapezoid(density, grid, initial=0)
    assert scipy.stats.kstest(samples[:, 0], lambda x: np.interp(x, grid, below)).pvalue > 1e-3


def test_a_run_of_own_parts_resumes_loads_measures_and_exports():
    own = {
        "distribution": f"{PARTS}/distribution.py:Adaptive",
        "objective": f"{PARTS}/objective.py:penalised",
        "extra_loss": f"{PARTS}/extra_loss.py:gentle",
        "optimizer": f"{PARTS}/optimizer.py:decaying",
        "critic_network": f"{PARTS}/networks.py:critic",
        "ent_coef": optax.linear_schedule(0.1, 0, 8),
    }
    settings = SMALL | own | {"total_steps": 192, "eval_episodes": 1, "max_episode_steps": 9}
    whole = pg.train("Pendulum-v1", **settings)
    pg.train("Pendulum-v1", **settings, out="r", callback=lambda _: False)
    resumed = pg.train("Pendulum-v1", **settings, out="r", resume=True)
    assert_array_equal(flat(resumed.policy), flat(whole.policy))
    assert_array_equal(resumed.metrics["effort"], whole.metrics["effort"])

    with pytest.raises(pg.UsageError, match="Name it again: --distribution"):
        pg.load("r")
    with pytest.raises(pg.UsageError, match="never runs code"):
        pg.train(config="r/settings.toml")
    named = {"distribution": own["distribution"]}
    assert pg.measure("r", **named, estimators="reward-to-go", batches=3).parameters == 51
    pg.export("r", "p.onnx", **named)


@pytest.mark.parametrize("name", ["squashed", "beta"])
def test_a_named_distribution_is_saved_and_exported(name):
    run = pg.train(Walk(continuous=True), **SMALL, distribution=name, total_steps=1, out="r")
    pg.export("r", "p.onnx")
    observations = np.float32([[0, 0], [1, 3]])
    (actions,) = onnxruntime.InferenceSession("p.onnx").run(None, {"observation": observations})
    assert_allclose(actions, run.policy.predict(observations)[0], atol=1e-5)


def test_a_critic_has_its_own_shape():
    state = pg.Agent(Walk(), **SMALL, critic_net_arch=[5, 3], critic_activation="relu").init()
    actor, critic = state.policy.actor.network, state.critic.network
    assert ([len(bias) for bias in critic.biases], critic.activation) == ([5, 3, 1], "relu")
    assert ([len(bias) for bias in actor.biases], actor.activation) == ([8, 3], "tanh")


def test_a_shared_encoder_gets_the_gradients_of_both_losses():
    env = runpy.run_path(PARTS / "shared_encoder.py")["WhichHalf"]
    plain = {"optimizer": "sgd", "learning_rate": 1, "n_epochs": 1, "batch_size": 64}
    steps = []
    for vf_coef in (0, 1, 2):
        agent = pg.Agent(env, **SMALL | plain, share_encoder=True, vf_coef=vf_coef)
        state = agent.init()
        critic = jax.tree.map(lambda weight: weight + 0.1, state.critic)
        state, batch = agent.collect(type(state)(**vars(state) | {"critic": critic}))
        moved = agent.update(state, batch)[0].policy.actor.encoders
        steps.append(flat(moved) - flat(state.policy.actor.encoders))
    assert state.critic.encoders == ()
    assert abs(steps[0]).max() > 0
    assert abs(steps[1] - steps[0]).max() > 1e-3
    assert_allclose(steps[2] - steps[1], steps[1] - steps[0], atol=1e-5)


@pytest.mark.slow
def test_two_devices_share_a_shared_encoders_minibatches(monkeypatch):
    env = runpy.run_path(PARTS / "shared_encoder.py")["WhichHalf"]
    monkeypatch.setattr("policygrad.training.placement.cores", lambda: 2)
    monkeypatch.setattr("policygrad.backend.collectives.MESSAGE_COST", 0)
    pair, alone = (
        updated(env, share_encoder=True, device="cpu", devices=count)[1] for count in (None, 1)
    )
    assert len(pair.steps.sharding.device_set) == 2
    assert_allclose(flat(pair.policy), flat(alone.policy), atol=1e-4)


@pytest.mark.slow
def test_the_example_loop_ends_with_the_weights_of_train(monkeypatch):
    monkeypatch.setattr("policygrad.training.placement.cores", lambda: 2)
    state = runpy.run_path(ROOT / "examples" / "own_loop.py")["state"]
    assert_array_equal(flat(state.policy), flat(pg.train("CartPole-v1", total_steps=40_000).policy))


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(PARTS.glob("*.py")), ids=lambda path: path.stem)
def test_each_example_learns(example):
    run = runpy.run_path(example, run_name="__main__")["run"]
    first = next(value for value in run.metrics["episode_return"] if not np.isnan(value))
    assert run.return_mean > first + 0.2 * abs(first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.ppo(vf_coef=0.5), "critic_learning_rate sets its pace"),
        (lambda: pg.train("CartPole-v1", n_timesteps=1), "Stable-Baselines3. Use total_steps"),
        (lambda: pg.ppo(policy_kwargs={}), "net_arch, critic_net_arch"),
        (lambda: pg.finetune("m", num_generations=4), "TRL. Use group_size"),
    ],
)
def test_other_libraries_settings_are_translated(call, message):
    with pytest.raises(pg.UsageError, match=message):
        call()


def test_other_libraries_flags_are_translated(capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "CartPole-v1", "--n-timesteps", "5"])
    assert "Use total_steps" in capsys.readouterr().err


def test_help_lists_every_setting_with_its_default():
    assert inspect.signature(pg.ppo).parameters["n_epochs"].default == 8
    assert inspect.signature(pg.finetune).parameters["group_size"].default == 8
    assert "eval_every: Evaluate after" in pg.train.__doc__


def test_generated_files_are_up_to_date():
    for path, contents in runpy.run_path(ROOT / "scripts" / "generate.py")["FILES"].items():
        assert path.read_text("utf-8") == contents(), "Run python scripts/generate.py"


@pytest.mark.slow
def test_mypy_checks_settings(monkeypatch):
    Path("user.py").write_text(
        "import policygrad as pg\n"
        "print(pg.train('E', pg.ppo(net_arch=[8], gamma=0.9), total_steps=1e6, out='r').policy)\n"
        "print(pg.train('E', seeds=2).runs, pg.tune('E', trials=3), pg.finetune('m', lora=True))\n"
        "pg.ppo(gama=0.9)\n"
        "pg.ppo(activation='tahn')\n"
        "pg.measure('E', batches='many')\n"
    )
    # Following the imports into JAX and PyTorch would take minutes.
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    flags = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *flags, "user.py"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["4", "5", "6"]
