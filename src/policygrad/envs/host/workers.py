"""Worker processes, each stepping several copies on arrays in shared memory."""

import mmap
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import Connection, Pipe
from typing import Any

from policygrad.envs.host.buffers import SharedBuffers, Start
from policygrad.envs.host.local import LocalPool
from policygrad.envs.host.wrappers import Env
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError, WorkerError

STEP = DONE = b""
_START_FACTOR = 5  # making and first resetting an environment may take this many timeouts
_SECONDS_TO_CLOSE, _SECONDS_AWAKE = 2.0, 0.001


def stay_awake(pipe: "Connection[Any, Any]") -> None:
    """Wait a moment for a message without sleeping, since waking a core can outlast a step."""
    deadline = time.perf_counter() + _SECONDS_AWAKE
    while time.perf_counter() < deadline and not _is_ready(pipe, 0):
        os.sched_yield()


def _is_ready(pipe: "Connection[Any, Any]", milliseconds: int) -> bool:
    """`select` fails past 1,024 open files, and the pipe's own `poll` is slow."""
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return bool(poller.poll(milliseconds))


class WorkerPool:
    can_wait = True

    def __init__(
        self,
        make: bytes,
        spaces: Spaces,
        copies: int,
        workers: int,
        timeout: float,
        make_here: Callable[[int], Env] | None = None,
    ):
        """With `make_here`, this process is the first worker, and does not sleep between steps."""
        self._timeout = timeout
        self._here: LocalPool | None = None
        self._workers: list[tuple[subprocess.Popen[bytes], Connection[Any, Any]]] = []
        shares = list(pairwise(copies * number // workers for number in range(workers + 1)))
        own = shares.pop(0)[1] if make_here else 0
        try:
            # A file without a name: nothing is left behind, however this process ends.
            with tempfile.TemporaryFile() as file:

                def allocate(size: int) -> mmap.mmap:
                    file.write(bytes(size))
                    file.flush()
                    return mmap.mmap(file.fileno(), size)

                self.buffers = SharedBuffers(spaces, copies, allocate)
                self._workers.extend(_launch(file.fileno()) for _ in shares)
            jobs = [pickle.dumps((make, spaces, copies, share, not make_here)) for share in shares]
            self._send(jobs)
            if make_here:
                self._here = LocalPool.made(make_here, range(own), spaces, self.buffers)
            self._wait(_START_FACTOR * timeout)
        except BaseException:
            self.close()
            raise

    def reset(self, starts: Mapping[int, Start]) -> None:
        self._send([pickle.dumps(starts)] * len(self._workers))
        if self._here:
            self._here.reset(starts)
        self._wait(_START_FACTOR * self._timeout)

    def step(self) -> None:
        self._send([STEP] * len(self._workers))
        if self._here:
            self._here.step()
            stay_awake(self._workers[-1][1])
        self._wait(self._timeout)

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for process, _ in self._workers:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            with suppress(ProcessLookupError):  # the whole group, with whatever it has started
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            assert process.stdin is not None
            process.stdin.close()
        self._workers.clear()
        if self._here:
            self._here.close()

    def _send(self, messages: list[bytes]) -> None:
        for (_, pipe), message in zip(self._workers, messages, strict=True):
            with suppress(OSError):  # a dead worker is named below
                pipe.send_bytes(message)

    def _wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for number in range(len(self._workers)):
            if (reply := self._reply(number, deadline, timeout)) != DONE:
                problem = pickle.loads(reply)
                if isinstance(problem, UsageError):
                    raise problem
                raise WorkerError(f"Worker {number} failed.\n\n{problem}")

    def _reply(self, number: int, deadline: float, timeout: float) -> bytes:
        process, pipe = self._workers[number]
        # In short waits: a process that the worker started may hold its pipe open after its death.
        while not _is_ready(pipe, 200) and process.poll() is None:
            if time.monotonic() > deadline:
                os.killpg(process.pid, signal.SIGKILL)
                raise WorkerError(
                    f"Worker {number} has not answered for {timeout:g} s. If the environment is "
                    "just that slow, raise worker_timeout."
                )
        with suppress(EOFError, OSError):
            if process.returncode is None or pipe.poll():
                return pipe.recv_bytes()
        code = process.wait()
        how = f"was killed by {signal.strsignal(-code)!r}, and has" if code < 0 else "ended with"
        raise WorkerError(f"Worker {number} {how} exit code {code}.")


def _launch(memory: int) -> tuple["subprocess.Popen[bytes]", "Connection[Any, Any]"]:
    """A new interpreter. A fork would inherit JAX's threads, and `spawn` reruns the script."""
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "policygrad.envs.host.worker",
                str(theirs.fileno()),
                str(memory),
            ],
            stdin=subprocess.PIPE,  # its closing tells even a stuck worker that we have died
            stdout=2,
            pass_fds=(theirs.fileno(), memory),
            start_new_session=True,  # so that Ctrl-C reaches only this process
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
    return process, ours
