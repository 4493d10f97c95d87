"""The program that a worker process runs."""

import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

from policygrad.envs.host.buffers import SharedBuffers
from policygrad.envs.host.local import LocalPool
from policygrad.envs.host.pickling import unpacked
from policygrad.envs.host.sources import Factory
from policygrad.envs.host.trial import try_copies
from policygrad.envs.host.workers import DONE, STEP, stay_awake
from policygrad.errors import UsageError


def serve(pipe: "Connection[Any, Any]", memory: int) -> None:
    package, spaces, copies, (first, last), untried = pickle.loads(pipe.recv_bytes())
    factory = Factory(unpacked(package))
    buffers = SharedBuffers(spaces, copies, lambda size: mmap.mmap(memory, size))
    if untried and last - first > 1:
        verdict, unused = try_copies(factory.take(), factory.make, spaces)
        factory.unused.extend([unused] if unused else [])
        if verdict.disturbed:
            raise UsageError(
                f"Copies of the environment cannot share a worker: {verdict.doubt}. Set n_envs "
                "to the number of workers."
            )
    with closing(LocalPool.made(factory.take, range(first, last), spaces, buffers)) as pool:
        while True:
            try:
                pipe.send_bytes(DONE)
                stay_awake(pipe)
                message = pipe.recv_bytes()
            except (EOFError, OSError):
                return
            if message == STEP:
                pool.step()
            else:
                pool.reset(pickle.loads(message))


def _die_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection: "Connection[Any, Any]" = Connection(int(sys.argv[1]))
    try:
        serve(connection, int(sys.argv[2]))
    except Exception as error:
        # As text, since the error itself may not survive pickling.
        problem = (
            error if type(error).__module__ == UsageError.__module__ else traceback.format_exc()
        )
        with suppress(OSError):
            connection.send_bytes(pickle.dumps(problem))
