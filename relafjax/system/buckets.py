"""The errors of Cloud Storage's client libraries, many of which are not `OSError`s."""

import contextlib
import traceback
from collections.abc import Iterator

from relafjax.errors import UserError, first_line

CLIENTS = ("gcsfs", "google.auth", "google.api_core", "google.cloud")


def is_failure(error: BaseException) -> bool:
    """Known by where it was raised, since gcsfs also uses `ValueError`, and lets aiohttp's errors through."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return not isinstance(error, FileNotFoundError) and any(module.startswith(CLIENTS) for module in modules)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns each into an `OSError` of one line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) and "gcsfs" in str(error):
            raise UserError('A gs:// path needs gcsfs: pip install ".[gcs]".') from error
        if isinstance(error, OSError | UserError) or not is_failure(error):
            raise
        raise OSError(f"Cloud Storage: {first_line(error)}") from error
