"""The one exception that the command line shows as a message instead of a traceback."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator


class UserError(Exception):
    """Something that the user can put right. The message names the cause."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    line = (str(error).strip() or type(error).__name__).splitlines()[0]
    line = re.split(r" \[(?:source locations|tensorstore_spec)", line)[0]
    return line if len(line) <= 240 else f"{line[:80]}...{line[-150:]}"  # The cause tends to come last.


def unknown(kind: str, name: object, known: Iterable[object]) -> UserError:
    """The error for a name that is not one of `known`."""
    choices = [str(choice) for choice in known]
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")


class Problems:
    """Gathers the errors of several checks, so that the user hears of them all at once."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextlib.contextmanager
    def check(self, unless: type[UserError] | tuple[()] = ()) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if isinstance(error, unless):
                raise
            if str(error) not in self.messages:
                self.messages.append(str(error))

    def raise_any(self) -> None:
        if len(self.messages) == 1:
            raise UserError(self.messages[0])
        if self.messages:
            raise UserError("\n  - ".join([f"{len(self.messages)} things to put right first:", *self.messages]))
