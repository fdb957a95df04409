"""A dataset's name, as users write it: `NAME[/CONFIG][+PERTURBATION][@SOURCE]`."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from relafjax.errors import UserError

_FORM = re.compile(r"([^@]+?\.py|[^/+@]+)(?:/([^@]*?))?(?:\+([a-z]+)(\d+))?(?:@(.+))?", re.DOTALL)


class DatasetName(NamedTuple):
    builder: str  # a built-in one's name, or a file
    config: str = ""
    perturbation: str = ""
    level: int = 0
    source: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _FORM.fullmatch(text)):
            raise UserError(f"'{text}' is not a dataset's name. The form is NAME[/CONFIG][@SOURCE].")
        builder, config, perturbation, level, source = parts.groups("")
        return cls(builder, config, perturbation, int(level or 0), source)

    def __str__(self) -> str:
        perturbation = self.perturbation and f"{self.perturbation}{self.level}"
        marked = zip("/+@", (self.config, perturbation, self.source), strict=True)
        return self.builder + "".join(mark + part for mark, part in marked if part)

    @property
    def source_key(self) -> str:
        """The key under a config's `sources` that says where it lies."""
        return Path(self.builder).stem

    def clean(self) -> Self:
        return self._replace(perturbation="", level=0)

    def anywhere(self) -> Self:
        """Without any path."""
        return self._replace(builder=Path(self.builder).name, source="")
