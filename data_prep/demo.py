"""Generated clips of drawn faces. They show the pipeline, and say nothing about real forgeries."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

from relafjax.data import synthetic
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, Clip
from relafjax.system import downloads, locks

PAIRS = {"train": 30, "val": 8, "test": 12}


class Demo(ClipBuilder):
    """People swap faces in pairs, so that nobody is in two splits. Clips that are not in the source are drawn."""

    @classmethod
    def default_source(cls, sources: Mapping[str, str]) -> Path:
        folder = downloads.cache_dir() / "demo"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def list_clips(self) -> Iterator[Clip]:
        splits = itertools.chain.from_iterable([split] * count for split, count in PAIRS.items())
        with locks.held(self.source, on_busy=lambda: None):
            for pair, split in enumerate(splits):
                for target, donor in itertools.permutations((2 * pair, 2 * pair + 1)):
                    yield Clip(self._draw(f"real/{target:03}", target), REAL, split, group=f"pair{pair}")
                    fake = self._draw(f"swap/{target:03}_{donor:03}", target, donor)
                    yield Clip(fake, FAKE, split, "swap", group=f"pair{pair}")

    def _draw(self, name: str, target: int, donor: int | None = None) -> Path:
        path = self.source / f"{name}.mp4"
        if not path.exists():
            synthetic.write_clip(self.source / ".draft.mp4", target, donor)
            path.parent.mkdir(exist_ok=True)
            (self.source / ".draft.mp4").replace(path)
        return path
