"""Turns Ctrl-C and a scheduler's signals into a request that the loop honours at a safe point."""

import contextlib
import signal
import threading
from collections.abc import Iterator

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)
_received: list[int] = []


class Stopped(KeyboardInterrupt):
    """A signal ended the run. By the time that it leaves the loop, the run is saved."""

    def __init__(self, number: int):
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


def _note(number: int, _: object) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt  # A second Ctrl-C does not wait.
    _received.append(number)


def check() -> None:
    if _received:
        raise Stopped(_received[0])


@contextlib.contextmanager
def deferred(checked: bool = True) -> Iterator[None]:
    """Within this, signals wait for `check`. If `checked`, leaving checks too."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) is _note:
        yield
        return
    # Under nohup, SIGHUP stays ignored.
    nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    previous = {n: signal.signal(n, _note) for n in SIGNALS if not (nohup and n == signal.SIGHUP)}
    try:
        yield
        if checked:
            check()
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _received.clear()
