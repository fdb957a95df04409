"""Turns SIGTERM, a preemption notice or Ctrl-C into a stop between two steps."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

from relafjax.errors import UserError


class Preempted(UserError):
    """Training was asked to stop, and has saved its state."""

    exit_status = 128 + signal.SIGTERM


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """A function to call after every step. It says when to stop, at the same step on all hosts."""
    if jax.process_count() > 1:
        yield multihost_utils.reached_preemption_sync_point  # JAX listens for SIGTERM on every host
        return

    requested = threading.Event()
    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.getsignal(number) for number in signals}

    def request(number: int, _: object) -> None:
        requested.set()
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, previous[signal.SIGINT])

    for number in signals:
        signal.signal(number, request)
    try:
        yield lambda step: requested.is_set()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
