"""The one exception that the command line shows as a message instead of a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(Exception):
    """Something that the user can put right. The message names the cause."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def unknown(kind: str, name: object, known: Iterable[object]) -> UserError:
    """The error for a name that is not one of `known`."""
    choices = [str(choice) for choice in known]
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")


class Problems:
    """Gathers the errors of several checks, so that the user hears of them all at once."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    @contextlib.contextmanager
    def check(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if str(error) not in self._messages:
                self._messages.append(str(error))

    def raise_any(self) -> None:
        if len(self._messages) == 1:
            raise UserError(self._messages[0])
        if self._messages:
            raise UserError("\n  - ".join([f"{len(self._messages)} things to put right first:", *self._messages]))
