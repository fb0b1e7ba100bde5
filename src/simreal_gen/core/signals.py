"""Defers Ctrl-C and SIGTERM, so that a command can stop at a safe point."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# `timeout` and some terminals deliver one request twice, so a quick repeat is not a second one.
_REPEAT_AFTER_S = 3


class Interrupted(KeyboardInterrupt):
    """A command was told to stop. Its message says what was kept."""

    def __init__(self, message: str = "Stopped.", signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    """Records the first signal. A later one, or any in `at_once`, raises `Interrupted`."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._received_at = 0.0
        self._at_once = False

    def is_set(self) -> bool:
        return self.signal_number != 0

    def receive(self, signal_number: int, _frame: Any) -> None:
        first = not self.is_set()
        if first:
            self.signal_number, self._received_at = signal_number, time.monotonic()
        if (first and self._at_once) or time.monotonic() - self._received_at > _REPEAT_AFTER_S:
            raise Interrupted(signal_number=signal_number)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let the first signal raise at once, during a long step that is safe to interrupt."""
        if self.is_set():
            raise Interrupted(signal_number=self.signal_number)
        self._at_once = True
        try:
            yield
        except Exception as error:
            # Native code may turn the interruption into an error of its own, as imports do.
            if self.is_set():
                raise Interrupted(signal_number=self.signal_number) from error
            raise
        finally:
            self._at_once = False


@contextmanager
def stop_request() -> Iterator[StopRequest]:
    """Handle SIGINT and SIGTERM within the block. Outside the main thread it does nothing."""
    request, before = StopRequest(), {}
    if threading.current_thread() is threading.main_thread():
        before = {n: signal.signal(n, request.receive) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
