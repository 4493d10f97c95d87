"""Lets Ctrl-C, SIGTERM and SIGHUP end a run at once, but not while it saves."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    getattr(signal, "SIGHUP", signal.SIGTERM): signal.SIG_DFL,  # Windows has none
}


class Interrupts:
    """Within it, SIGTERM and SIGHUP raise SystemExit. A program's own handlers are left alone."""

    def __init__(self) -> None:
        self._taken: dict[int, Any] = {}
        self._received: int | None = None
        self._held = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number, default in _DEFAULTS.items():
                handler = signal.getsignal(number)
                if handler == default or isinstance(getattr(handler, "__self__", None), Interrupts):
                    self._taken[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._taken.items():
            signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        before, self._held = self._held, True
        try:
            yield
        finally:
            self._held = before
        self.check()

    def check(self) -> None:
        """Raise it again, in case an environment or a finaliser swallowed it."""
        if self._held:
            return
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        if self._received is not None:
            raise SystemExit(128 + self._received)

    def _receive(self, number: int, _: object) -> None:
        is_first, self._received = self._received is None, number
        # A scheduler may signal both the job and its group, and the second must not stop the save.
        if is_first or number == signal.SIGINT:
            self.check()
