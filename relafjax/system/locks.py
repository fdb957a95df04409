"""One writer to a folder at a time. A lock never outlives a holder that was killed."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
from etils import epath

from relafjax.system import storage

RENEW_SECONDS = 5.0
MISSED_RENEWALS = 6  # after which a lease's holder is taken to be dead


@contextlib.contextmanager
def held(folder: epath.PathLike, on_busy: Callable[[], object]) -> Iterator[None]:
    """Holds a folder's lock. If another has it, calls `on_busy`, and waits unless that raises."""
    folder = epath.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (_lease if storage.is_remote(folder) else _file_lock)(folder / ".lock", on_busy):
        yield


@contextlib.contextmanager
def _file_lock(path: epath.Path, on_busy: Callable[[], object]) -> Iterator[None]:
    lock = filelock.FileLock(Path(path))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_busy()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(path: epath.Path, on_busy: Callable[[], object]) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file, and others watch for it to stop changing."""
    name, finished = uuid.uuid4().hex, threading.Event()

    def read() -> str:
        with contextlib.suppress(FileNotFoundError):
            return path.read_text()
        return ""

    def renew() -> None:
        while not finished.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                storage.write_text(path, f"{name} {time.time()}")

    seen, unchanged, told = read(), 0, False
    while seen != name:
        if not seen or unchanged >= MISSED_RENEWALS:
            storage.write_text(path, name)  # Of two that claim it at once, the later one wins.
        time.sleep(RENEW_SECONDS if seen else RENEW_SECONDS / 2)
        previous, seen = seen, read()
        unchanged = unchanged + 1 if seen == previous else 0
        if seen not in ("", name, previous) and not told:
            on_busy()
            told = True
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        path.unlink(missing_ok=True)
