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

from policygrad.algorithms import NETWORK, NETWORK_SETTINGS, PRESETS, Algorithm
from policygrad.envs.task import EnvLike, Task, find_task
from policygrad.errors import UsageError, writing
from policygrad.policies.critics import ScaledCritic, make_critic
from policygrad.policies.policy import Policy, make_policy
from policygrad.settings import checked
from policygrad.spaces import Spaces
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
        "spaces": policy.spaces.to_dict(),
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
    with writing(folder):
        _write_arrays(folder / POLICY, policy)
        if critic is not None:
            _write_arrays(folder / CRITIC, critic)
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


def load(run: str | Path, network: Any = None) -> Policy:
    """The policy in a run folder. Where its network was your own code, name that again."""
    with _reading(run):
        spaces = Spaces.from_dict(describe(run)["spaces"])
    policy: Policy = _filled(run, POLICY, make_policy(spaces, networks(run, network), _rng()))
    return policy


def load_critic(run: str | Path, policy: Policy, algorithm: Algorithm) -> ScaledCritic | None:
    if (kind := describe(run).get("critic")) is None:
        return None
    blank = ScaledCritic(
        make_critic(kind, policy, algorithm, _rng()), jax.device_put(np.float32(1))
    )
    critic: ScaledCritic = _filled(run, CRITIC, blank)
    return critic


def networks(run: str | Path, network: Any) -> Algorithm:
    """An algorithm with the run's settings for its networks."""
    with _reading(run):
        settings = describe(run)["settings"]
        saved = checked(Algorithm, {name: settings[name] for name in NETWORK_SETTINGS})
    algorithm = dataclasses.replace(PRESETS["ppo"], **saved)
    if algorithm.own_network and network is None:
        raise UsageError(
            f"{run} has a network of your own code, which a run folder never runs. Name it again: "
            f"--network {algorithm.network}, or network= in Python."
        )
    if algorithm.own_network:
        return dataclasses.replace(algorithm, network=NETWORK.check("network", network))
    if network not in (None, algorithm.network):
        raise UsageError(f"{run} has a built-in network, and brings it along. Leave network out.")
    return algorithm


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


def _named(tree: Any) -> dict[str, Any]:
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def _write_arrays(path: Path, tree: Any) -> None:
    path.write_bytes(safetensors.numpy.save(jax.device_get(_named(tree))))


def _filled(run: str | Path, file: str, blank: Any) -> Any:
    """The blank network, with the file's arrays in place of its own."""
    with _reading(run):
        arrays, wanted = safetensors.numpy.load((Path(run) / file).read_bytes()), _named(blank)
    if jax.tree.map(np.shape, arrays) != jax.tree.map(np.shape, wanted):
        raise UsageError(f"The weights in {Path(run) / file} do not fit the network's shapes.")
    leaves = [arrays[name] for name in wanted]
    return jax.tree.unflatten(jax.tree.structure(blank), jax.device_put(leaves))


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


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
