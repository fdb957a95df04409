"""Training curves, kept for the report and written as TensorBoard events."""

import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from relafjax.runs.folder import History
from relafjax.system import hosts, storage


class Curves:
    """Adds to `history`, on every host. Only the leader writes events."""

    def __init__(self, folder: epath.Path, history: History, step: int) -> None:
        self._folder, self._history, self._start = folder, history, step
        self._events: EventsWriter | None = None
        self._local = tempfile.TemporaryDirectory() if storage.is_remote(folder) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()
        if self._local:
            self._local.cleanup()

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._history.setdefault(name, []).append([step, value])
        if not hosts.is_leader():
            return
        events = self._events or self._open()
        for name, value in values.items():
            events.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
        events.flush()
        for path in Path(self._local.name).iterdir() if self._local else ():
            storage.write_bytes(self._folder / path.name, path.read_bytes())

    def _open(self) -> EventsWriter:
        folder = Path(self._local.name if self._local else self._folder)
        folder.mkdir(parents=True, exist_ok=True)
        # Unlike SummaryWriter, this has no thread to hang on a full disk.
        self._events = EventsWriter(str(folder.absolute() / "events"), f".{uuid.uuid4().hex[:6]}")
        # Tells TensorBoard to forget what a killed run logged after its last checkpoint.
        restart = SessionLog(status=SessionLog.START)
        self._events.write_event(Event(wall_time=time.time(), step=self._start + 1, session_log=restart))
        return self._events
