"""Where format version 1 put its records. It knew files by their sizes and times, not by their content."""

import hashlib
import os

from etils import epath

from relafjax.records.request import Request, files_of
from relafjax.system import storage


def folder_of(request: Request) -> epath.Path:
    key = hashlib.sha256(storage.digest([1, 1, request.settings]).encode())
    for clip in (*request.clips, *request.missing):
        key.update(ascii((clip.key, clip.label, clip.group, list(map(_state, files_of(clip))))).encode())
    return request.home / f"{request.split}-{key.hexdigest()[:16]}"


def _state(path: os.PathLike[str]) -> tuple[object, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, UnicodeError):  # The locale may be unable to spell it.
        return ()
    return os.path.basename(path), status.st_size, status.st_mtime_ns, os.access(path, os.R_OK)  # noqa: PTH119
