"""The program that a worker process runs."""

import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym

from policygrad.errors import UsageError
from policygrad.hosting.board import Board
from policygrad.hosting.checked import Env, LocalPool
from policygrad.hosting.workers import DONE, STEP, stay_awake


def serve(pipe: "Connection[Any, Any]", memory: int) -> None:
    package, spaces, copies, (first, last) = pickle.loads(pipe.recv_bytes())
    make, board = _unpacked(package), Board(spaces, copies, lambda size: mmap.mmap(memory, size))
    with closing(LocalPool([make() for _ in range(first, last)], spaces, board, first)) as pool:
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


def _unpacked(package: bytes) -> Callable[[], Env]:
    specs, function = pickle.loads(package)
    # Importing the environment's package may register those ids again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    make: Callable[[], Env] = pickle.loads(function)
    for name, spec in specs.items():
        with suppress(Exception):
            gym.registry[name] = pickle.loads(spec)
    return make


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
