"""What decides a clip's crops: which frames, which detector, and which framing."""

import dataclasses
import random

from relafjax.errors import UserError, unknown
from relafjax.system import downloads

DETECTORS = ("dlib", "yunet")
PUBLISHED_CROPS = ("deepfakebench", "gend")  # each with its authors' way to resize, which ready-made crops get too
CROPS = ("aligned", "square", "template", *PUBLISHED_CROPS)
MAX_FRAMES = 1000
SCORED_FRAMES = 32  # of a user's video


@dataclasses.dataclass(frozen=True)
class Sampling:
    """`frames` frames, `random` or `even`, from a clip's first `window` (0: from all of it)."""

    frames: int = 50
    window: int = 300
    spacing: str = "random"

    def __post_init__(self) -> None:
        if not 1 <= self.frames <= MAX_FRAMES:
            raise UserError(f"The number of frames must be from 1 to {MAX_FRAMES}, not {self.frames}.")
        if self.spacing not in ("random", "even"):
            raise unknown("frame spacing", self.spacing, ("random", "even"))

    def limit(self, count: int) -> int:
        return min(count, self.window or count)

    def positions(self, count: int, key: str) -> list[int]:
        """Which of a clip's `count` frames to read, in order. The clip's key fixes a random choice."""
        count = self.limit(count)
        if count <= self.frames:
            return list(range(count))
        if self.spacing == "random":
            # Only `random()` is promised to stay the same between versions of Python.
            draw = random.Random(key.encode(errors="surrogateescape")).random
            return sorted(sorted(range(count), key=lambda _: draw())[: self.frames])
        if self.frames == 1:
            return [count // 2]
        return [index * (count - 1) // (self.frames - 1) for index in range(self.frames)]


def sampling_to_score(frames: int = SCORED_FRAMES) -> Sampling:
    return Sampling(frames, window=0, spacing="even")


@dataclasses.dataclass(frozen=True)
class FaceSettings:
    detector: str = "dlib"
    crop: str = "aligned"
    size: int = 299

    def __post_init__(self) -> None:
        if self.detector not in DETECTORS:
            raise unknown("face detector", self.detector, DETECTORS)
        if self.crop not in CROPS:
            raise unknown("crop", self.crop, CROPS)
        if self.detector == "dlib" and self.crop not in ("aligned", "square"):
            raise UserError(f"The {self.crop} crops need YuNet's landmarks, which dlib lacks. Use the yunet detector.")

    def fetch_models(self) -> None:
        """Gets the files that these settings need, or says where to get them."""
        if self.detector == "yunet":
            downloads.YUNET.path()
        elif self.crop == "aligned":
            downloads.LANDMARKS.path()
