"""Where the processes of one run meet, as flags, Slurm or a launcher tell it."""

import os
import re
from typing import Any

from policygrad.errors import UsageError
from policygrad.settings import Kind

_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that Linux hands out by itself


def _read_address(value: Any) -> str:
    text = str(value).strip()
    if text.lower() == "slurm":
        return "slurm"
    parts = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d+)", text)
    if not (parts and 0 < int(parts[1]) < 2**16):
        raise ValueError
    return text


ADDRESS = Kind("HOST:PORT|slurm", "HOST:PORT, such as node1:7000, or slurm", _read_address)


def with_meeting(settings: dict[str, Any]) -> dict[str, Any]:
    """A job's settings, with Slurm's part filled in."""
    if settings.get("coordinator") == "slurm":
        settings = settings | _from_slurm()
    given = [name in settings for name in ("coordinator", "processes", "process_id")]
    if any(given) and not all(given):
        raise UsageError("coordinator, processes and process_id go together. Give all three.")
    if any(given) and settings["process_id"] >= settings["processes"]:
        raise UsageError(f"process_id counts from 0, so it must be below {settings['processes']}.")
    return settings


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
