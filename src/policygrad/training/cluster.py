"""Joins the other processes of a run, through `jax.distributed`."""

import atexit
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax

from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.rendezvous import own_gpus, require_reachable
from policygrad.config.train import TrainConfig
from policygrad.errors import UsageError, WorkerError, exit_status, logger
from policygrad.training.exchange import Exchange

_SECONDS_TO_JOIN, _SECONDS_SILENT = 300, 20


@contextmanager
def joined(job: TrainConfig) -> Iterator[ProcessGroup]:
    if job.coordinator is None:
        yield ALONE
        return
    process_group = _join(job.coordinator, job.processes, job.process_id, job.devices or 1)
    try:
        yield process_group
    except BaseException as error:
        # JAX would wait at exit for the others, which wait for this one. A closed socket ends them.
        atexit.register(_exit_at_once, error)
        if isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "Gloo" in str(error):
            raise WorkerError("Another process of this run has ended.") from None
        raise


@cache
def _join(coordinator: str, processes: int, rank: int, devices: int) -> ProcessGroup:
    # These are private to JAX, so only a run in several processes depends on them.
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    if xla_bridge.backends_are_initialized():
        raise UsageError("A process can join others only once, and before it first uses JAX.")
    here = _address_towards(coordinator, binds=rank == 0)
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    logger.info(f"Process {rank} of {processes} is waiting for the others at {coordinator}.")
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        local_device_ids=own_gpus(devices),
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        initialization_timeout=_SECONDS_TO_JOIN,
        heartbeat_timeout_seconds=_SECONDS_SILENT,
    )
    # Left to itself, Gloo listens on whatever address this machine's name has.
    client: Any = distributed.global_state.client
    gloo = _jax.make_gloo_tcp_collectives(client, hostname=here)
    xla_bridge.register_backend_factory("cpu", partial(xla_bridge.make_cpu_client, gloo))
    firsts = [jax.local_devices(process, "cpu")[0] for process in range(processes)]
    return ProcessGroup(rank, processes, Exchange(firsts))


def _address_towards(coordinator: str, *, binds: bool) -> str:
    """This machine's, on the way to the coordinator. Finding it sends nothing."""
    host, _, port = coordinator.rpartition(":")
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port)[0]
        if binds:  # XLA would crash on an address that it cannot have, and share one in use
            require_reachable(host, str(address[0]))
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise UsageError(
            f"Cannot use the coordinator {coordinator}: {error.strerror}. It must be an address "
            "of process 0's machine, with a free port."
        ) from None


def _exit_at_once(error: BaseException) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_status(error))
