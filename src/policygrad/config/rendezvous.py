"""Where the processes of one run meet, as flags, Slurm or a launcher tell it."""

import ipaddress
import os
import re
from typing import Any

from policygrad.config.settings import Kind
from policygrad.errors import UsageError, logger

_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that Linux hands out by itself


def _read_address(value: Any) -> str:
    text = str(value).strip()
    if text.lower() == "slurm":
        return "slurm"
    parts = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d+)", text)
    if not (parts and 0 < int(parts[1]) < 2**16):
        raise ValueError
    return text


ADDRESS = Kind("HOST:PORT|slurm", "HOST:PORT, such as node1:7000, or slurm", _read_address, "str")


def with_rendezvous(settings: dict[str, Any]) -> dict[str, Any]:
    """A job's settings, with Slurm's part filled in."""
    if settings.get("coordinator") == "slurm":
        settings = settings | _from_slurm()
    given = [name in settings for name in ("coordinator", "processes", "process_id")]
    if any(given) and not all(given):
        raise UsageError("coordinator, processes and process_id go together. Give all three.")
    if any(given) and settings["process_id"] >= settings["processes"]:
        raise UsageError(f"process_id counts from 0, so it must be below {settings['processes']}.")
    return settings


def own_gpus(count: int) -> list[int] | None:
    """This process's, where Slurm shows it those of its neighbours too. None stands for all."""
    if "SLURM_LOCALID" not in os.environ or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    first, listed = int(os.environ["SLURM_LOCALID"]) * count, os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        shown = len(listed.split(","))
        if shown <= count:
            return None
        first %= shown - shown % count
    return list(range(first, first + count))


def require_reachable(host: str, address: str) -> None:
    """Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which no other can reach."""
    if not ipaddress.ip_address(address).is_loopback or host.strip("[]") in (address, "localhost"):
        return
    cause = (
        f"On this machine {host} resolves to {address}, so no other machine can join. Give "
        "coordinator as this machine's address on the network, with processes and process_id."
    )
    if int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        raise UsageError(cause)
    logger.warning(cause)


def launched_as() -> int | None:
    """This process's number, if `accelerate launch` or `torchrun` started it with others."""
    return int(os.environ.get("RANK", 0)) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else None


def _from_slurm() -> dict[str, Any]:
    try:
        nodes, job, step, tasks, rank = (
            os.environ[f"SLURM_{name}"]
            for name in ("STEP_NODELIST", "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID")
        )
    except KeyError as missing:
        raise UsageError(f"{missing.args[0]} is not set. Start this with srun.") from None
    # The first of a list such as gpu[03-05,09],gpu12.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
    port = _FIRST_PORT + (int(job) * 16 + int(step)) % _PORTS
    return {"coordinator": f"{first}:{port}", "processes": int(tasks), "process_id": int(rank)}
