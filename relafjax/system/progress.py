"""Progress bars that suit both a terminal and a log file."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _Lines(tqdm):
    """A whole line now and then, where a bar cannot be redrawn."""

    def display(self, *_: Any, **__: Any) -> bool:
        if self.n < self.total:
            print(self, file=sys.stderr)
        return True

    def clear(self, *_: Any, **__: Any) -> None:
        pass


def progress_bar(title: str, total: int, unit: str, initial: int = 0, leave: bool = True) -> tqdm:
    quiet = not logging.getLogger("relafjax").isEnabledFor(logging.INFO)
    shared: dict[str, Any] = {"desc": title, "total": total, "unit": unit, "initial": initial, "disable": quiet}
    if sys.stderr.isatty():
        return tqdm(**shared, leave=leave, dynamic_ncols=True, delay=0.5)
    return _Lines(**shared, leave=False, ncols=0, mininterval=15, maxinterval=60, delay=15, miniters=1, position=1)


def say(text: str, file: Any) -> None:
    """Prints above the bars instead of through them."""
    if sys.stderr.isatty():
        tqdm.write(text, file=file)
    else:
        print(text, file=file)
    file.flush()


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), sys.stderr)
