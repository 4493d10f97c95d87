"""The run folder: what was asked for, the networks, and the training log. Nothing in it is code."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from policygrad.envs.task import EnvLike, Task, find_task
from policygrad.errors import UsageError, writing
from policygrad.policies.critics import ScaledCritic, critic_type
from policygrad.policies.moments import Moments
from policygrad.policies.networks import MLP
from policygrad.policies.policy import Actor, Policy
from policygrad.policies.spaces import BoxSpace, DiscreteSpace, Space
from policygrad.usercode import runs_code

FORMAT = 1
DESCRIPTION, METRICS = "run.json", "metrics.csv"
POLICY, CRITIC = "policy.safetensors", "critic.safetensors"


@contextmanager
def numbered_folder(parent: Path, stem: str) -> Iterator[Path]:
    """A new folder `stem-N`, which goes again if nothing is put in it."""
    made_parent = not parent.exists()
    with writing(parent):
        parent.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = parent / f"{stem}-{number}"
            with suppress(FileExistsError):
                folder.mkdir()
                break
    try:
        yield folder
    finally:
        with suppress(OSError):  # rmdir refuses a folder that holds anything
            folder.rmdir()
            if made_parent:
                parent.rmdir()


@contextmanager
def claim(folder: Path, policy: Policy, description: Mapping[str, Any]) -> Iterator[None]:
    """Take a new or empty folder for a run, and give it back if no policy gets saved."""
    contents = {
        "format": FORMAT,
        **description,
        "observation_space": dataclasses.asdict(policy.observation_space),
        "action_space": dataclasses.asdict(policy.action_space),
        "activation": policy.actor.network.activation,
    }
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and is never overwritten. Name a new folder.")
        with (folder / DESCRIPTION).open("x", encoding="utf-8") as file:
            json.dump(contents, file, indent=2, default=repr)
    try:
        yield
    finally:
        if not (folder / POLICY).exists():
            (folder / DESCRIPTION).unlink(missing_ok=True)


def save(
    folder: Path, policy: Policy, critic: ScaledCritic | None, metrics: Mapping[str, np.ndarray]
) -> None:
    arrays = _layers(policy.actor.network)
    if policy.actor.log_std is not None:
        arrays["log_std"] = policy.actor.log_std
    if policy.observation_moments is not None:
        arrays |= {f"observation.{k}": v for k, v in vars(policy.observation_moments).items()}
    with writing(folder):
        _write_arrays(folder / POLICY, arrays)
        if critic is not None:
            _write_arrays(folder / CRITIC, _layers(critic.critic.network) | {"scale": critic.scale})
        formats = ["%d" if column.dtype.kind == "i" else "%.7g" for column in metrics.values()]
        table = np.column_stack(list(metrics.values()))
        np.savetxt(folder / METRICS, table, formats, ",", header=",".join(metrics), comments="")


def describe(run: str | Path) -> dict[str, Any]:
    with _reading(run):
        description = dict(json.loads((Path(run) / DESCRIPTION).read_bytes()))
        if description["format"] > FORMAT:
            raise UsageError(
                f"{run} has a later format than this policygrad's. Upgrade to open it."
            )
    return description


def load(run: str | Path) -> Policy:
    """The policy in a run folder."""
    description = describe(run)
    with _reading(run):
        arrays = _read_arrays(Path(run) / POLICY)
        moments = None
        if "observation.mean" in arrays:
            moments = Moments(*(arrays[f"observation.{k}"] for k in ("count", "mean", "variance")))
        return Policy(
            Actor(_network(arrays, description["activation"]), arrays.get("log_std")),
            moments,
            _space(description["observation_space"]),
            _space(description["action_space"]),
        )


def load_critic(run: str | Path, policy: Policy) -> ScaledCritic | None:
    description = describe(run)
    if (kind := description.get("critic")) is None:
        return None
    with _reading(run):
        arrays = _read_arrays(Path(run) / CRITIC)
        network = _network(arrays, description["activation"])
        return ScaledCritic(critic_type(kind, policy)(network), arrays["scale"])


def load_task(run: str | Path, env: EnvLike | None, given: Mapping[str, Any]) -> Task:
    """The run's environment, or the one named in its place. Given settings beat the run's."""
    saved = describe(run)
    if env is None and (saved["env"] is None or runs_code(saved["env"])):
        raise UsageError(
            f"{run} was trained on your own code, which a run folder never runs. "
            f"Name it again: --env {saved['env'] or 'file.py:factory'}"
        )
    settings = {**saved, **given}
    return find_task(env or saved["env"], settings["env_kwargs"], settings["max_episode_steps"])


def _layers(network: MLP) -> dict[str, jax.Array]:
    weights = {f"weight.{i}": weight for i, weight in enumerate(network.weights)}
    return weights | {f"bias.{i}": bias for i, bias in enumerate(network.biases)}


def _network(arrays: Mapping[str, jax.Array], activation: str) -> MLP:
    layers = range(sum(name.startswith("weight.") for name in arrays))
    weights, biases = ([arrays[f"{kind}.{i}"] for i in layers] for kind in ("weight", "bias"))
    return MLP(weights, biases, activation)


def _write_arrays(path: Path, arrays: Mapping[str, jax.Array]) -> None:
    path.write_bytes(safetensors.numpy.save(jax.device_get(arrays)))


def _read_arrays(path: Path) -> dict[str, jax.Array]:
    return dict(jax.device_put(safetensors.numpy.load(path.read_bytes())))


def _space(fields: dict[str, Any]) -> Space:
    if "start" in fields:
        return DiscreteSpace(**fields)
    shape, low, high = (tuple(fields[name]) for name in ("shape", "low", "high"))
    return BoxSpace(shape, fields["dtype"], low, high)


@contextmanager
def _reading(run: str | Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(
            f"{run} holds no saved run ({error.filename}: {error.strerror})."
        ) from None
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise UsageError(f"{run} is damaged: {error}.") from None
