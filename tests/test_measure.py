"""`measure`, from its settings to its figures."""

import json
import math
import tracemalloc
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from toys import MDPS, Scripted, Walk

import policygrad as pg
from policygrad.cli import main
from policygrad.config.measure import MeasureConfig, find_estimators
from policygrad.estimators import LADDER, reward_to_go, total_return
from policygrad.measuring import gradients
from policygrad.measuring.episodes import Sampler
from policygrad.measuring.exact import solve_subject
from policygrad.measuring.measure import measure_subject
from policygrad.measuring.subject import find_subject

FIGURES = ("bias_sq", "variance", "mse", "cosine")
NO_CRITIC = "total-return,reward-to-go,mean-baseline,mean-baseline-naive,immediate-reward"


def mdp(name, **changes):
    return pg.FiniteMDP(**json.loads((MDPS / f"{name}.json").read_text()) | changes)


def assert_near(figure, truth, errors=4):
    reach = figure.high - figure.value if truth > figure.value else figure.value - figure.low
    assert abs(figure.value - truth) <= errors / 1.96 * reach + 1e-9, (figure, truth)


@pytest.mark.parametrize("name", ["delayed", "offset-rewards", "three-state", "to-go-loses"])
def test_the_reference_values(name, capsys):
    main(["measure", f"{MDPS / name}.json", "--episodes", "4", "--gae-lambda", "0.5", "--json"])
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    expected = json.loads((MDPS / "expected" / f"{name}.json").read_text())
    assert found["reference"] == "exact"
    for key in expected.keys() - {"estimators"}:
        assert_allclose(found[key], expected[key], rtol=1e-8, atol=1e-9)
    gradient = np.ravel(expected["gradient"])
    for estimator, figures in expected["estimators"].items():
        row = found["estimators"][estimator]
        assert row["method"] == "enumerated"
        assert row["verdict"] == ("biased" if figures["bias_sq"] else "unbiased")
        for key, value in figures.items():
            assert_allclose(row[key], value, rtol=1e-8, atol=1e-9, err_msg=f"{estimator} {key}")
        if "mean-baseline" not in estimator:
            mean, sizes = np.ravel(figures["mean"]), np.arange(1, 10**6)
            spread = np.sqrt(mean @ mean + 4 * figures["variance"] / sizes)
            enough = sizes[mean @ gradient / np.linalg.norm(gradient) / spread >= 0.9]
            assert row["episodes_needed"] == (enough[0] if len(enough) else None)


@pytest.mark.parametrize(
    ("name", "rung"), [("delayed", "mean-baseline"), ("to-go-loses", "optimal-baseline")]
)
def test_episodes_needed_is_the_smallest_batch_of_a_coupled_estimator(name, rung):
    def alignment(size):
        measured = pg.measure(problem, estimators=rung, episodes=size)
        assert measured[rung].method == "enumerated"
        return (1 + measured[rung].variance.value / measured.gradient_sq.value) ** -0.5

    problem = mdp(name, **({"horizon": 1} if name == "to-go-loses" else {}))
    value, low, high = pg.measure(problem, estimators=rung, episodes=2)[rung].episodes_needed
    assert low == value == high > 2
    assert alignment(value - 1) < 0.9 <= alignment(value)


def test_no_rung_is_sure_to_lower_variance():
    measured = pg.measure(
        mdp("to-go-loses"), episodes=1, estimators=["reward-to-go", "total-return"]
    )
    assert [found.variance.value for found in measured.estimators.values()] == pytest.approx(
        [51.125, 1.375]
    )


def test_rounding_is_not_reported_as_variance():
    found = pg.measure(mdp("to-go-loses"), episodes=1, estimators="td-exact")["td-exact"]
    assert found.variance.value == found.mse.value == 0


def test_value_targets_from_one_state():
    def targets(**changes):
        problem = mdp("three-state", initial=[1, 0, 0], **changes)
        return pg.measure(problem, estimators="td").value_targets

    found = targets()
    assert [found[name].verdict for name in ("mc", "td-exact", "td")] == ["unbiased"] * 2 + [
        "biased"
    ]
    variances = [found[name].variance.value for name in ("mc", "td-exact", "td")]
    assert_allclose(variances, [1.305, 0.171, 0.721], atol=5e-4)
    assert found["td"].bias.value == pytest.approx(-0.768, abs=5e-4)
    assert targets(critic=[15, 5, 25])["td"].variance.value == pytest.approx(50.47, abs=5e-3)


def test_a_mean_of_monte_carlo_targets_varies_as_one_over_n():
    subject = find_subject(mdp("three-state", initial=[1, 0, 0]), {}, np.random.SeedSequence(0))
    returns = (
        Sampler(subject.task, subject.policy, np.random.SeedSequence(1)).take(32_000).returns(1)
    )
    for size in (1, 16):
        assert_near(pg.stats.variance(returns.reshape(-1, size).mean(axis=1)), 1.305 / size)


@pytest.mark.parametrize("reference", ["exact", "sampled"])
@pytest.mark.parametrize("settings", [{}, {"gamma": 0.6}, {"max_episode_steps": 3}], ids=str)
def test_sampling_agrees_with_enumeration(reference, settings):
    subject = find_subject(mdp("delayed"), settings, np.random.SeedSequence(0))
    exact, wanted = solve_subject(subject), find_estimators((*NO_CRITIC.split(","), "td", "gae"))
    truth, sampled = (
        measure_subject(
            subject,
            known,
            MeasureConfig(episodes=4, batches=batches),
            wanted,
            np.random.SeedSequence(0),
        )
        for known, batches in [(exact, None), (exact if reference == "exact" else None, 3001)]
    )
    assert sampled.reference == reference
    assert_near(sampled.expected_return, truth.expected_return.value)
    assert_near(sampled.constant_baseline.optimum, truth.constant_baseline.optimum.value)
    assert sampled.constant_baseline[1:] == pytest.approx(truth.constant_baseline[1:], rel=0.1)
    for name, found in sampled.estimators.items():
        assert (found.method, truth[name].method) == ("sampled", "enumerated")
        assert found.verdict != "biased" or truth[name].verdict == "biased"
        for figure in FIGURES:
            assert_near(getattr(found, figure), getattr(truth[name], figure).value)
    assert sampled["immediate-reward"].verdict == "biased"
    for name in ("mc", "td"):
        assert_near(sampled.value_targets[name].bias, truth.value_targets[name].bias.value)
    # The reference stays undiscounted, so that discounting shows as bias.
    assert (truth["reward-to-go"].verdict == "biased") == ("gamma" in settings)


def test_the_plotted_curves_are_what_measuring_there_gives():
    small, large = (pg.measure(mdp("delayed"), estimators=NO_CRITIC, episodes=n) for n in (4, 64))
    for name, found in small.estimators.items():
        assert found.mse_by_episodes[64] == pytest.approx(large[name].mse.value)


class Quadratic:
    """One step that pays −(a − 1)²."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-np.inf, np.inf, (1,))
    max_episode_steps = 1

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        return state, -((action[0] - 1) ** 2), jnp.array(True)

    def observe(self, state):
        return state


def test_a_gaussian_policy_has_the_closed_form_gradient():
    # J = −(μ − 1)² − σ², so at μ = 0 and σ = 1 the slopes are 2 in μ and −2 in log σ.
    subject = find_subject(
        Quadratic(), {"net_arch": (), "log_std_init": 0.0}, np.random.SeedSequence(0)
    )
    episodes = Sampler(subject.task, subject.policy, np.random.SeedSequence(1)).take(100_000)
    engine = gradients.Gradients(subject.policy, np.random.default_rng(0), may_fold=False)
    estimates = engine.estimates(episodes, episodes.steps.reward[None], 100)[:, 0]
    errors = estimates.std(axis=0) / len(estimates) ** 0.5
    assert np.all(abs(estimates.mean(axis=0) - [0, 2, -2]) <= 4 * errors)


def own_to_go(batch):
    return reward_to_go(batch.rewards, batch.terminated, batch.truncated).at[0].add(3.0)


def centred(batch):
    returns = total_return(batch.rewards)
    return returns - jnp.mean(returns, axis=1, keepdims=True)


def per_step(batch):
    return total_return(batch.rewards) / batch.valid.sum(axis=0, keepdims=True)


def test_users_estimators():
    wanted = [own_to_go, centred, per_step, "mean-baseline-naive"]
    exact = pg.measure(mdp("to-go-loses"), estimators=wanted, episodes=4)
    assert [found.verdict for found in exact.estimators.values()] == ["unbiased"] + ["biased"] * 3
    # `centred` does not declare that it couples episodes.
    assert exact["centred"].variance == pytest.approx(exact["mean-baseline-naive"].variance)
    sampled = pg.measure(mdp("to-go-loses"), estimators=wanted[:3], episodes=4, batches=5000)
    verdicts = [found.verdict for found in sampled.estimators.values()]
    assert verdicts == ["no bias found", "biased", "biased"]
    assert_near(sampled["centred"].variance, exact["centred"].variance.value)
    with pytest.raises(pg.UsageError, match="not finite"):
        pg.measure(mdp("to-go-loses"), estimators=lambda batch: batch.rewards / 0)


def test_a_table_too_large_to_enumerate_is_sampled_against_the_exact_gradient():
    measured = pg.measure("FrozenLake-v1", estimators="reward-to-go,advantage-exact", net_arch=[16])
    assert measured.reference == "exact"
    assert measured.expected_return.value == pytest.approx(0.01394, rel=0.01)
    assert "too large to enumerate" in str(measured)
    assert measured["advantage-exact"].verdict == "no bias found"
    assert measured["advantage-exact"].variance.high < measured["reward-to-go"].variance.low / 20


def test_a_network_is_enumerated_too():
    measured = pg.measure(
        "CliffWalking-v1", max_episode_steps=3, estimators=NO_CRITIC, net_arch=[8]
    )
    assert [found.verdict for found in measured.estimators.values()] == ["unbiased"] * 3 + [
        "biased"
    ] * 2


def test_a_reward_that_was_never_seen_gives_no_verdict():
    problem = mdp("to-go-loses", reward=[[0, 1], [0, 0]], logits=[[20, 0], [0, 0]])
    measured = pg.measure(problem, estimators="total-return,value-baseline", batches=50)
    for found in measured.estimators.values():
        assert found.verdict == "too few episodes to tell"
        assert math.isnan(found.episodes_needed.value)
        assert found.variance.high == math.inf
    assert measured.recommendation is None
    assert "too few episodes to tell" in str(measured).splitlines()[-2]


def test_a_gradient_of_zero():
    measured = pg.measure(mdp("delayed", reward=[[0.1, 0.1]] * 3), estimators="reward-to-go")
    row = measured.to_dict()["estimators"]["reward-to-go"]
    assert (row["cosine"], row["episodes_needed"], row["bias_sq"]) == (None, None, 0)
    assert str(measured).endswith("the true gradient is 0.")


def test_a_saved_run_brings_its_critic_and_discount():
    run = pg.train(Walk(), pg.ppo(net_arch=[8], gamma=0.9), total_steps=4000, out="run")
    settings = {"estimators": "gae", "batches": 30}
    measured = pg.measure(run, **settings)
    assert (measured.gamma, measured.critics) == (0.9, {"V": "from the run"})
    assert "discounting" in str(measured)
    assert pg.measure("run", env=Walk(), **settings)["gae"].mse == measured["gae"].mse
    assert "fitted" in pg.measure(run, gamma=1, **settings).critics["V"]
    for mistake, message in [({}, "Name it again"), ({"net_arch": [4]}, "its own policy")]:
        with pytest.raises(pg.UsageError, match=message):
            pg.measure("run", **mistake)


def test_episodes_come_whole_and_in_the_order_that_they_began():
    lengths = iter([70] + [2] * 15)

    def make():
        length = next(lengths) if started else 1
        return Scripted(lambda _, count: (np.zeros(1), 1.0, count == length, False, {}))

    started = False
    subject = find_subject(
        make, {"normalize_observations": False, "workers": 0}, np.random.SeedSequence(0)
    )
    started = True
    sampler = Sampler(subject.task, subject.policy, np.random.SeedSequence(0))
    assert sampler.take(3).returns(1).tolist() == [70, 2, 2]
    assert sampler.take(600).lengths.tolist() == [2] * 523 + [70] + [2] * 76


def test_a_host_environment():
    measured = pg.measure(
        lambda: gym.make("CartPole-v1"), estimators="value-baseline", batches=20, net_arch=[8]
    )
    assert measured.reference == "sampled"
    assert_near(measured.expected_return, 22.2)
    assert measured["value-baseline"].cosine.high > 0.99


@pytest.mark.slow
def test_folding_keeps_the_figures(monkeypatch):
    def measure():
        return pg.measure("CartPole-v1", estimators="reward-to-go", batches=30, net_arch=[128, 128])

    folded = measure()
    monkeypatch.setattr(gradients, "MOST_COORDINATES", 10**6)
    whole = measure()
    assert (folded.folded, whole.folded) == (True, False)
    error = math.sqrt(2 / 16_381)
    assert folded.gradient_sq.value == pytest.approx(whole.gradient_sq.value, rel=4 * error)
    found, true = (each["reward-to-go"].variance.value for each in (folded, whole))
    assert found == pytest.approx(true, rel=4 * error)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_batches():
    def peak(batches):
        tracemalloc.start()
        pg.measure("CartPole-v1", estimators="reward-to-go", batches=batches, net_arch=[8])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    pg.measure("CartPole-v1", estimators="reward-to-go", batches=200, net_arch=[8])
    assert peak(2000) < 1.5 * peak(200)


def test_the_recommendation_gives_no_untried_flags():
    measured = pg.measure(mdp("delayed"), estimators="total-return,gae,immediate-reward,td-exact")
    estimator, gae_lambda, episodes = measured.recommendation
    assert estimator == "gae"
    assert episodes == measured.lambdas[gae_lambda].episodes_needed.value
    assert episodes == min(found.episodes_needed.value for found in measured.lambdas.values())
    assert "--estimator" not in str(measured)
    assert measured.to_dict()["recommendation"]["flags"] == ""


def test_the_report_stands_alone_and_escapes_names():
    name = "<script>alert(1)</script>$x^$"
    hostile = pg.estimators.Estimator(LADDER["reward-to-go"].credit, name=name)
    Path("<b>&.json").write_text((MDPS / "delayed.json").read_text())
    measured = pg.measure("<b>&.json", estimators=[hostile, "td"])
    measured.report("report.html")
    page = Path("report.html").read_text("utf-8")
    assert page.count("<svg") == 5
    for html in (page, measured._repr_html_(), measured.plot()._repr_svg_()):
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert "<b>" not in html
    assert "src=" not in page
    assert page.count('href="') == page.count('href="#')


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("CliffWalking-v1", {}, "Set --max-episode-steps"),
        ("CartPole-v1", {"estimators": "q-exact"}, "needs a finite problem"),
        ("CartPole-v1", {"estimators": "td-exct"}, "Did you mean 'td-exact'"),
        ("CartPole-v1", {"estimators": ","}, "one estimator or more"),
        (
            "CartPole-v1",
            {"estimators": [lambda b: b.rewards, lambda b: -b.rewards]},
            "Two estimators",
        ),
        ("CartPole-v1", {"estimators": "mean-baseline", "episodes": 1}, "2 or more"),
        ("CartPole-v1", {"batches": 2}, "batches must be"),
        ("CartPole-v1", {"learning_rate": 1}, "measure --help"),
        ("CartPole-v1", {"env": "Acrobot-v1"}, "no run folder"),
        ("Pendulum-v1", {"episodes": 60_000}, "Lower episodes"),
        (MDPS / "delayed.json", {"net_arch": [8]}, "softmax"),
        (MDPS / "missing", {}, "no run folder"),
        (MDPS, {}, "no saved run"),
    ],
)
def test_mistakes(target, settings, message):
    with pytest.raises(pg.UsageError, match=message):
        pg.measure(target, **settings)
