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
    or_code,
    real,
    setting,
    whole,
)
from policygrad.errors import UsageError, unknown
from policygrad.estimators import BASELINES, CREDITS, LADDER, Baseline, Credit, Estimator, constant

MAX_BATCH_STEPS = 2**24
_MAX_BATCH_BYTES, _LATE_STEP = 2**31, 10**9
_NETWORKS = ("mlp", "gru", "cnn")
NETWORK_SETTINGS = (
    "network",
    "memory_size",
    "net_arch",
    "activation",
    "log_std_init",
    "normalize_observations",
    "distribution",
)
POLICY_CODE = ("network", "distribution")
"""Where these are the user's own, a saved policy opens only if they are named again."""
CRITIC_SETTINGS = ("critic_network", "critic_net_arch", "critic_activation", "share_encoder")
SCHEDULED = ("learning_rate", "critic_learning_rate", "clip_range", "ent_coef")
CODE_SETTINGS = (
    *SCHEDULED,
    "estimator",
    "objective",
    "extra_loss",
    "optimizer",
    "critic_optimizer",
    "network",
    "critic_network",
    "distribution",
)
"""Those that may be the user's own code."""

_FUNCTION = "Callable[..., Any]"
_ACTIVATION = choice("tanh", "relu")
_ESTIMATOR = dataclasses.replace(NAME, annotation=f"str | Estimator | Credit | {_FUNCTION}")
_BASELINE = dataclasses.replace(NAME, annotation="str | float | Baseline")
_NO_VALUE = Kind("FILE.py:NAME", "", choice().read, "")


def _or_own(kind: Kind, annotation: str = _FUNCTION) -> Kind:
    return or_code(kind, "your own, as FILE.py:NAME or a Python object", annotation)


def _or_schedule(kind: Kind) -> Kind:
    return or_code(kind, "a schedule", "Callable[[Any], Any]")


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

    estimator: Estimator = setting(
        _ESTIMATOR, "How each step's advantage is estimated: a rung's name, or your own."
    )
    baseline: str | float | Baseline | None = setting(
        _BASELINE, f"Replaces the estimator's baseline: {', '.join(BASELINES)}, or a number."
    )
    gamma: float = setting(between(0, 1), "The discount. A Monte Carlo estimator makes it 1.", 0.99)
    gae_lambda: float = setting(between(0, 1), "The λ of GAE, and of λ value targets.", 0.95)
    td_steps: int = setting(
        whole(1, 10**6), "How many rewards the n-step estimator adds before it bootstraps.", 5
    )
    discount_steps: bool = setting(SWITCH, "Multiply the advantage of step t by γ^t.", False)
    value_target: str = setting(
        choice("mc", "td", "lambda"),
        "What the critic is fitted to. A Monte Carlo estimator makes it mc.",
        "lambda",
    )

    n_envs: int = setting(whole(1, 2**20), "How many copies of the environment are stepped.", 16)
    n_steps: int = setting(whole(1, 2**20), "How many steps each copy adds to a batch.", 128)
    episodes: int | None = setting(
        whole(1, 2**20),
        "Make a batch of this many whole episodes, in place of n_steps. It is 16 where the "
        "estimator needs whole episodes.",
    )

    objective: Any = setting(
        _or_own(choice("score", "ratio", "clipped")),
        "What the policy climbs. Your own takes log_probs, old_log_probs and advantages.",
        "score",
    )
    extra_loss: Any = setting(
        _or_own(_NO_VALUE), "A function of LossInputs whose result is added to the policy's loss."
    )
    clip_range: Any = setting(
        _or_schedule(POSITIVE), "How far the clipped objective lets a probability ratio move.", 0.2
    )
    ent_coef: Any = setting(_or_schedule(NON_NEGATIVE), "The weight of the entropy bonus.", 0.0)
    normalize_advantage: bool = setting(SWITCH, "Standardise each batch's advantages.", False)

    optimizer: Any = setting(
        _or_own(choice("adam", "sgd", "natural"), "GradientTransformation"),
        "The policy's optimiser, or any from Optax. sgd is the plain step, and natural is TRPO's.",
        "adam",
    )
    critic_optimizer: Any = setting(
        _or_own(choice("adam"), "GradientTransformation"),
        "The critic's optimiser. It is Adam, or the policy's if that is from Optax.",
    )
    target_kl: float | None = setting(
        POSITIVE,
        "Stop a batch's epochs once the policy's KL passes 1.5 times this. Under TRPO, it limits "
        "the natural step.",
    )
    learning_rate: Any = setting(
        _or_schedule(NON_NEGATIVE), "The policy's learning rate. A Q critic makes it 0.0003.", 1e-3
    )
    critic_learning_rate: Any = setting(
        _or_schedule(NON_NEGATIVE), "The critic's learning rate.", 1e-3
    )
    lr_schedule: str = setting(
        choice("linear", "constant"),
        "Whether rates that are numbers fall to 0 over the run. sgd makes it constant.",
        "linear",
    )
    max_grad_norm: float = setting(
        LIMIT, "Clip each network's gradient to this length. sgd turns that off.", 0.5
    )
    n_epochs: int = setting(
        whole(1, 1000), "How many passes are made over a batch. Under TRPO, only the critic's.", 1
    )
    batch_size: int | None = setting(
        whole(1, MAX_BATCH_STEPS), "The steps in a minibatch. Without it, the whole batch is one."
    )

    network: Any = setting(
        _or_own(choice(*_NETWORKS)),
        "The networks. Without it, images get a CNN and the rest an MLP.",
    )
    memory_size: int = setting(whole(1, 4096), "The units in the gru network's memory.", 64)
    bptt_steps: int = setting(
        whole(1, 2**20), "How many steps a memory's gradient spans. Whole episodes are not cut.", 32
    )
    net_arch: tuple[int, ...] = setting(WIDTHS, "The widths of the hidden layers.", (64, 64))
    activation: str = setting(_ACTIVATION, "The activation of the hidden layers.", "tanh")
    critic_network: Any = setting(_or_own(choice("mlp")), "The critic's network, if it differs.")
    critic_net_arch: tuple[int, ...] | None = setting(
        WIDTHS, "The critic's widths, if they differ."
    )
    critic_activation: str | None = setting(_ACTIVATION, "The critic's activation, if it differs.")
    share_encoder: bool = setting(SWITCH, "Let the policy and the critic share one CNN.", False)
    vf_coef: float = setting(NON_NEGATIVE, "The weight of the critic's loss on a shared CNN.", 0.5)
    distribution: Any = setting(
        _or_own(choice("gaussian", "squashed", "beta")),
        "The distribution of Box actions.",
        "gaussian",
    )
    log_std_init: float = setting(
        between(-10, 5), "A Gaussian's first log deviation, where the action's bounds are ±1.", -0.7
    )
    normalize_observations: bool = setting(SWITCH, "Standardise Box observations.", True)
    normalize_returns: bool = setting(SWITCH, "Learn in units of the typical return.", True)

    @property
    def own_network(self) -> bool:
        return self.network is not None and _is_own(self.network)

    @property
    def own_networks(self) -> bool:
        """Whether the policy's network or the critic's is the user's."""
        return self.own_network or self.for_critic().own_network

    @property
    def critics_optimizer(self) -> Any:
        """The optimiser that the critic ends up with."""
        return self.critic_optimizer or (self.optimizer if _is_own(self.optimizer) else "adam")

    def for_critic(self) -> "Algorithm":
        """The algorithm with the critic's settings for a network in place of the policy's."""
        own = {
            name: getattr(self, f"critic_{name}") for name in ("network", "net_arch", "activation")
        }
        return dataclasses.replace(self, **{k: v for k, v in own.items() if v is not None})


def _is_own(part: Any) -> bool:
    return not isinstance(part, str) or usercode.names_code(part)


def checked_schedule(name: str, schedule: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Refuse a schedule for Stable-Baselines3, whose argument falls from 1 to 0."""
    first, second, late = (float(schedule(steps)) for steps in (0, 1, _LATE_STEP))
    if first < second and math.isclose(late - first, _LATE_STEP * (second - first), rel_tol=0.01):
        raise UsageError(
            f"{name} grows to {late:.3g}. A schedule takes the number of optimiser steps so far, "
            "as in Optax, and not the progress remaining. A plain number falls to 0."
        )
    return schedule


def most_steps(observation_bytes: int) -> int:
    """The most steps that fit in one batch, given a step's size in bytes."""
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
        target_kl=0.01,
        n_epochs=8,
        batch_size=256,
    ),
}
DEFAULT_STEPS = {"ppo": 250_000, "a2c": 2_000_000, "reinforce": 4_000_000, "trpo": 250_000}


def configure(
    preset: str | None,
    settings: Mapping[str, Any],
    beneath: tuple[str | None, Mapping[str, Any]] = (None, {}),
) -> Algorithm:
    """The preset with these settings. Without a preset, the estimator picks its own.

    `beneath` is a file's preset and settings. If the others make one of those irrelevant, as
    `--algo a2c` does `clip_range`, it is ignored.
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
    if algorithm.optimizer == "natural":
        implied["target_kl"] = PRESETS["trpo"].target_kl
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
    shared = algorithm.share_encoder and "one optimiser trains both networks (vf_coef weighs them)"
    brings_rate = "an Optax optimiser brings its own rate"
    objective = "your own" if _is_own(algorithm.objective) else f"the {algorithm.objective}"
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
        "critic_learning_rate": no_critic
        or shared
        or (
            _is_own(algorithm.critics_optimizer)
            and f"{brings_rate}, or give critic_optimizer='adam'"
        ),
        "critic_optimizer": no_critic or shared,
        **dict.fromkeys(CRITIC_SETTINGS, no_critic),
        "vf_coef": not algorithm.share_encoder
        and "the critic has an optimiser of its own, so critic_learning_rate sets its pace",
        "log_std_init": algorithm.distribution == "beta"
        and "the beta distribution has no deviation",
        "clip_range": algorithm.objective != "clipped"
        and f"{objective} objective does not use it (ppo's does)",
        "batch_size": one_step,
        "learning_rate": (algorithm.optimizer == "natural" and "target_kl sets the natural step")
        or (_is_own(algorithm.optimizer) and brings_rate),
        "target_kl": algorithm.optimizer != "natural" and one_step,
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

    if algorithm.share_encoder and (algorithm.network == "gru" or algorithm.optimizer == "natural"):
        raise UsageError("share_encoder works neither with a memory nor with the natural step.")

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
