"""An algorithm is a value: estimator + batch shape + objective + update rule + networks."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from policygrad import usercode
from policygrad.config.settings import (
    LIMIT,
    NAME,
    NON_NEGATIVE,
    POSITIVE,
    SWITCH,
    WIDTHS,
    Kind,
    between,
    checked,
    choice,
    declared,
    real,
    setting,
    whole,
)
from policygrad.errors import UsageError, unknown
from policygrad.estimators import BASELINES, CREDITS, LADDER, Baseline, Credit, Estimator, constant

MAX_BATCH_STEPS = 2**24
_MAX_BATCH_BYTES = 2**31
_NETWORKS = ("mlp", "gru", "cnn")
NETWORK_SETTINGS = (
    "network",
    "memory_size",
    "net_arch",
    "activation",
    "log_std_init",
    "normalize_observations",
)


def _read_network(value: Any) -> Any:
    if callable(value) or usercode.names_code(str(value)):
        return value
    return choice(*_NETWORKS).read(value)


NETWORK = Kind(
    "|".join(_NETWORKS), f"one of {', '.join(_NETWORKS)}, or FILE.py:NAME", _read_network
)


@dataclass(frozen=True)
class Algorithm:
    """Every choice that shapes learning. Make one with `ppo`, `a2c`, `reinforce` or `trpo`."""

    name: str
    per: Literal["episode", "step"]
    """Average over episodes in the reward's units, or over steps in units of the return scale."""
    preset: str = "ppo"
    """The preset that it was made from, whatever its `name` has become."""
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """The settings that were chosen, as opposed to left to their defaults."""

    estimator: Estimator = setting(NAME, "One of those below, or FILE.py:NAME.")
    baseline: str | float | Baseline | None = setting(
        NAME, f"Replaces the estimator's baseline: {', '.join(BASELINES)}, or a number."
    )
    gamma: float = setting(between(0, 1), "Discount: 1 under a Monte Carlo estimator.", 0.99)
    gae_lambda: float = setting(between(0, 1), "λ of GAE and of λ value targets.", 0.95)
    td_steps: int = setting(whole(1, 10**6), "Rewards before the n-step estimator bootstraps.", 5)
    discount_steps: bool = setting(SWITCH, "Give step t the factor γ^t.", False)
    value_target: str = setting(
        choice("mc", "td", "lambda"),
        "What the critic is fitted to: mc under a Monte Carlo estimator, else lambda.",
        "lambda",
    )

    n_envs: int = setting(whole(1, 2**20), "Environment copies.", 16)
    n_steps: int = setting(whole(1, 2**20), "Steps of each copy in a batch.", 128)
    episodes: int | None = setting(
        whole(1, 2**20), "Whole episodes in a batch, in place of n_steps: 16 where needed."
    )

    objective: str = setting(choice("score", "ratio", "clipped"), "What a step climbs.", "score")
    clip_range: float = setting(POSITIVE, "ε of the clipped objective.", 0.2)
    ent_coef: float = setting(NON_NEGATIVE, "Weight of the entropy bonus.", 0.0)
    normalize_advantage: bool = setting(SWITCH, "Standardise each batch's weights.", False)

    optimizer: str = setting(
        choice("adam", "sgd", "natural"),
        "The policy's. sgd is the plain step θ ← θ + α·ĝ, and natural is TRPO's.",
        "adam",
    )
    target_kl: float = setting(POSITIVE, "The natural step's limit on its KL, at the start.", 0.01)
    learning_rate: float = setting(
        NON_NEGATIVE, "The policy's α at the start: 0.0003 under a Q critic.", 1e-3
    )
    critic_learning_rate: float = setting(
        NON_NEGATIVE, "The critic's, which always uses Adam.", 1e-3
    )
    lr_schedule: str = setting(
        choice("linear", "constant"), "Rates fall to 0, or stay, as under sgd.", "linear"
    )
    max_grad_norm: float = setting(
        LIMIT,
        "Clips each network's gradient. Off under sgd.",
        0.5,
    )
    n_epochs: int = setting(whole(1, 1000), "Passes over a batch: under trpo, the critic's.", 1)
    batch_size: int | None = setting(
        whole(1, MAX_BATCH_STEPS), "Steps in a minibatch; without it, the whole batch."
    )

    network: Any = setting(
        NETWORK, "Or FILE.py:NAME. Without it, images get a CNN and the rest an MLP."
    )
    memory_size: int = setting(whole(1, 4096), "Units in the gru network's memory.", 64)
    bptt_steps: int = setting(
        whole(1, 2**20), "Steps that a memory's gradient spans; whole episodes are never cut.", 32
    )
    net_arch: tuple[int, ...] = setting(WIDTHS, "Hidden layers of policy and critic.", (64, 64))
    activation: str = setting(choice("tanh", "relu"), "Of the hidden layers.", "tanh")
    log_std_init: float = setting(
        between(-10, 5), "A Gaussian policy's first log deviation; bounds are ±1.", -0.7
    )
    normalize_observations: bool = setting(SWITCH, "Standardise Box observations.", True)
    normalize_returns: bool = setting(SWITCH, "Learn in units of the typical return.", True)

    @property
    def own_network(self) -> bool:
        return self.network not in (None, *_NETWORKS)


def most_steps(observation_bytes: int) -> int:
    """That a batch may hold."""
    return min(MAX_BATCH_STEPS, _MAX_BATCH_BYTES // observation_bytes)


PRESETS = {
    "ppo": Algorithm(
        "ppo",
        per="step",
        estimator=LADDER["gae"],
        gamma=0.995,
        objective="clipped",
        normalize_advantage=True,
        critic_learning_rate=3e-3,
        n_epochs=8,
        batch_size=256,
    ),
    "a2c": Algorithm(
        "a2c",
        per="step",
        preset="a2c",
        estimator=LADDER["gae"],
        n_steps=16,
        critic_learning_rate=3e-3,
    ),
    "reinforce": Algorithm(
        "reinforce",
        per="episode",
        preset="reinforce",
        estimator=LADDER["total-return"],
        episodes=16,
        max_grad_norm=math.inf,
    ),
    "trpo": Algorithm(
        "trpo",
        per="step",
        preset="trpo",
        estimator=LADDER["gae"],
        gamma=0.995,
        objective="ratio",
        normalize_advantage=True,
        optimizer="natural",
        n_epochs=8,
        batch_size=256,
    ),
}
DEFAULT_STEPS = {"ppo": 250_000, "a2c": 2_000_000, "reinforce": 4_000_000, "trpo": 250_000}


def ppo(**settings: Any) -> Algorithm:
    """Several epochs of minibatch steps on the clipped objective, with GAE."""
    return configure("ppo", settings)


def a2c(**settings: Any) -> Algorithm:
    """One step on each short rollout, with GAE."""
    return configure("a2c", settings)


def reinforce(**settings: Any) -> Algorithm:
    """The textbook algorithm: one step on each batch of whole episodes, with the total return."""
    return configure("reinforce", settings)


def trpo(**settings: Any) -> Algorithm:
    """One natural-gradient step on each batch, within a limit on its KL, with GAE."""
    return configure("trpo", settings)


def configure(
    preset: str | None,
    settings: Mapping[str, Any],
    beneath: tuple[str | None, Mapping[str, Any]] = (None, {}),
) -> Algorithm:
    """The preset with these settings. Without a preset, the estimator picks its own.

    `beneath` is a file's preset and settings. Those that the others leave no use for are dropped.
    """
    given, filed = _read(settings), _read(beneath[1])
    preset = preset or beneath[0]
    if filed:
        moot = set(inapplicable(_composed(preset, filed | given)))
        moot -= inapplicable(_composed(beneath[0] or preset, filed)).keys()
        given = {name: value for name, value in filed.items() if name not in moot} | given
    algorithm = _composed(preset, given)
    _refuse_nonsense(algorithm, given)
    return algorithm


def validated(algorithm: Algorithm) -> Algorithm:
    """Check what `dataclasses.replace` has changed, as if its preset had been given that too."""
    made = _composed(algorithm.preset, algorithm.given)
    values = {name: getattr(algorithm, name) for name in declared(Algorithm)}
    changed = {name: value for name, value in values.items() if value != getattr(made, name)}
    if (
        "baseline" in algorithm.given
        and getattr(algorithm.estimator, "name", 0) == made.estimator.name
    ):
        del changed["estimator"]  # a change of baseline makes a new object each time
    if not changed:
        return algorithm
    again = configure(algorithm.preset, {**algorithm.given, **changed})
    whole_batch: Any = {"batch_size": None} if algorithm.batch_size is None else {}
    return dataclasses.replace(again, name=algorithm.name, per=algorithm.per, **whole_batch)


def rung_of(algorithm: Algorithm) -> str | None:
    """The name of its estimator, before any change of baseline, unless that is a user's own."""
    estimator = algorithm.estimator
    rung = LADDER.get(estimator.name.partition(" (baseline ")[0])
    if rung is None or rung.credit != estimator.credit:
        return None
    return rung.name if algorithm.baseline is not None or rung is estimator else None


def _read(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = checked(Algorithm, settings)
    if "estimator" in given:
        given["estimator"] = find_estimator(given["estimator"])
    return given


def _composed(preset: str | None, given: Mapping[str, Any]) -> Algorithm:
    if "estimator" in given:
        preset = preset or ("reinforce" if given["estimator"].credit.monte_carlo else "a2c")
    preset = str(preset or "ppo").lower()
    if preset not in PRESETS:
        raise unknown("algorithm", preset, PRESETS)
    algorithm = dataclasses.replace(PRESETS[preset], given=given, **given)
    if "baseline" in given:
        algorithm = dataclasses.replace(
            algorithm, estimator=_with_baseline(algorithm.estimator, given["baseline"])
        )
    return dataclasses.replace(algorithm, **_implied(algorithm, given))


def find_estimator(
    wanted: str | Estimator | Credit | Callable[..., Any], named: Mapping[str, Estimator] = LADDER
) -> Estimator:
    if isinstance(wanted, str):
        if wanted.lower() in named:
            return named[wanted.lower()]
        if not usercode.names_code(wanted):
            raise unknown("estimator", wanted, named)
        wanted = usercode.load(wanted)
    if isinstance(wanted, Estimator):
        return wanted
    credit = Credit(wanted) if callable(wanted) else wanted
    if not isinstance(credit, Credit):
        raise UsageError(f"estimator must be a name, an Estimator or a function, not {wanted!r}.")
    return Estimator(credit, name=getattr(credit.compute, "__name__", "custom"))


def _with_baseline(estimator: Estimator, wanted: Any) -> Estimator:
    if isinstance(wanted, Baseline):
        baseline, wanted = wanted, "custom"
    elif isinstance(wanted, str) and wanted in BASELINES:
        baseline = BASELINES[wanted]
    else:
        number = real(f"one of {', '.join(BASELINES)}, or a number", math.isfinite)
        baseline = constant(number.check("baseline", wanted))
    return Estimator(estimator.credit, baseline, f"{estimator.name} (baseline {wanted})")


def _implied(algorithm: Algorithm, given: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults that follow from the other settings."""
    implied: dict[str, Any] = {}
    if algorithm.estimator.credit.monte_carlo:
        implied |= {"gamma": 1.0, "value_target": "mc"}
    if (
        algorithm.episodes
        or algorithm.estimator.whole_episodes
        or given.get("value_target") == "mc"
    ):
        implied["episodes"] = algorithm.episodes or PRESETS["reinforce"].episodes
        implied["n_envs"] = min(algorithm.n_envs, implied["episodes"])
    if algorithm.optimizer == "sgd":
        implied |= {"lr_schedule": "constant", "max_grad_norm": math.inf}
    if algorithm.estimator.critic == "q":
        implied["learning_rate"] = 3e-4  # all the signal is the critic's, so it has to stay ahead
    return {name: value for name, value in implied.items() if name not in given}


def inapplicable(algorithm: Algorithm) -> dict[str, str]:
    """The settings that it has no use for, each with the reason."""
    estimator, episodes = algorithm.estimator, algorithm.episodes
    ours = estimator.credit in CREDITS.values()  # a user's own credit may read any setting
    uses_lambda = estimator.credit == CREDITS["lambda"] or (
        estimator.critic and algorithm.value_target == "lambda"
    )
    no_critic = not estimator.critic and f"{estimator.name} has no critic"
    one_step = algorithm.objective == "score" and (
        f"{algorithm.name} takes one step a batch, since its score objective holds only for the "
        "policy that collected it (ppo takes several)"
    )
    reasons_against = {
        "n_steps": episodes
        and f"{algorithm.name} with {estimator.name} learns from whole episodes here "
        "(episodes sets how many)",
        "gae_lambda": ours
        and not uses_lambda
        and f"neither {estimator.name} nor its value target uses λ",
        "td_steps": ours
        and estimator.credit != CREDITS["n-step"]
        and f"it is for the n-step estimator, not {estimator.name}",
        "value_target": no_critic,
        "critic_learning_rate": no_critic,
        "clip_range": algorithm.objective != "clipped"
        and f"the {algorithm.objective} objective does not clip (ppo's does)",
        "batch_size": one_step,
        "learning_rate": algorithm.optimizer == "natural" and "target_kl sets the natural step",
        "target_kl": algorithm.optimizer != "natural" and "it is for the natural step of trpo",
        "memory_size": algorithm.network != "gru" and "it is for the gru network",
        "bptt_steps": (episodes and "whole episodes are differentiated through all their steps")
        or (
            algorithm.network != "gru" and not algorithm.own_network and "the network has no memory"
        ),
    }
    return {name: reason for name, reason in reasons_against.items() if reason}


def _refuse_nonsense(algorithm: Algorithm, given: Mapping[str, Any]) -> None:
    estimator, episodes, unused = algorithm.estimator, algorithm.episodes, inapplicable(algorithm)
    for name, reason in unused.items():
        if name in given:
            raise UsageError(f"{name} does not apply: {reason}. Leave it out.")
    if "batch_size" in unused and (algorithm.n_epochs > 1 or algorithm.batch_size):
        raise UsageError(f"n_epochs and minibatches do not apply: {unused['batch_size']}.")

    steps = algorithm.n_envs * algorithm.n_steps
    if episodes:
        if episodes < estimator.baseline.min_episodes:
            raise UsageError(
                f"{estimator.name} compares episodes with each other. "
                f"Set episodes to {estimator.baseline.min_episodes} or more."
            )
        if algorithm.n_envs > episodes:
            raise UsageError(
                f"A batch of {episodes} episodes cannot keep {algorithm.n_envs} copies busy. "
                "Lower n_envs or raise episodes."
            )
    elif steps > MAX_BATCH_STEPS:
        raise UsageError(f"n_envs × n_steps is {steps:,}. Keep it to {MAX_BATCH_STEPS:,} or less.")
    elif (algorithm.batch_size or 0) > steps and algorithm.batch_size != PRESETS["ppo"].batch_size:
        raise UsageError(
            f"batch_size {algorithm.batch_size} is more than a whole batch. "
            f"Keep it to n_envs × n_steps = {steps} or less."
        )
    elif algorithm.normalize_advantage and steps == 1:
        raise UsageError("A batch of one step cannot be standardised. Raise n_envs or n_steps.")
